"""Loading a program from a file or from text."""

import os
import stat
import sys
from typing import Any, BinaryIO

from lazyhlo.ir.errors import Error
from lazyhlo.ir.limits import MAX_FILE_BYTES
from lazyhlo.ir.module import Module
from lazyhlo.lowering.reading.sources import BYTECODE_MAGIC, Shapes, read_program
from lazyhlo.passes.framework.registry import load_installed

STDIN = "-"


def load(path: str | os.PathLike[str], *, input_shapes: Shapes | None = None) -> Module:
    """Read lazy text, HLO text, or StableHLO in any of its forms. `input_shapes` settles dynamic dimensions."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"load takes a path, not a {type(path).__name__}; lazyhlo.parse takes text or bytes")
    return read_any(read_file(os.fspath(path)), display_name(os.fspath(path)), input_shapes)


def parse(text: Any, *, input_shapes: Shapes | None = None) -> Module:
    """`load` for a program that is already in memory: text, bytes, or JAX's `Lowered` or `Exported`."""
    if is_from_jax(text):
        from lazyhlo.runtime.exported import import_from_jax

        return import_from_jax(text, input_shapes)
    if not isinstance(text, str | bytes | bytearray):
        raise Error(f"parse takes text or bytes, or JAX's Lowered or Exported, not a {type(text).__name__}")
    _check_size(len(text), "the text")
    return read_any(text if isinstance(text, str) else bytes(text), "<text>", input_shapes)


def is_from_jax(program: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(program, jax.stages.Lowered | jax.export.Exported)


def read_any(source: str | bytes, file: str, input_shapes: Shapes | None = None, first_line: int = 1) -> Module:
    # A jax.export is a flatbuffer without a signature, around a portable artifact.
    if isinstance(source, bytes) and b"\0" in source[:4] and source.find(BYTECODE_MAGIC, 1) > 0:
        from lazyhlo.runtime.exported import read_exported

        return read_exported(source, file, input_shapes)
    try:
        return read_program(source, file, input_shapes=input_shapes, first_line=first_line)
    except Error as error:
        if not error.message.startswith("unknown op"):
            raise
    load_installed()
    return read_program(source, file, input_shapes=input_shapes, first_line=first_line)


def display_name(path: str) -> str:
    return "<stdin>" if path == STDIN else path


def read_file(path: str) -> bytes:
    try:
        if path == STDIN:
            if sys.stdin is None:
                raise ValueError("it is closed")
            return _read_stream(sys.stdin.buffer, display_name(path))
        with open(path, "rb") as stream:
            status = os.fstat(stream.fileno())
            _check_size(status.st_size, path)
            return stream.read() if stat.S_ISREG(status.st_mode) else _read_stream(stream, path)
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {display_name(path)}: {getattr(error, 'strerror', None) or error}") from None


def _read_stream(stream: BinaryIO, name: str) -> bytes:
    chunks, size = [], 0
    while chunk := stream.read(2**24):
        chunks.append(chunk)
        _check_size(size := size + len(chunk), name)
    return b"".join(chunks)


def _check_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise Error(f"{name} is larger than the limit of {MAX_FILE_BYTES // 2**30} GiB")
