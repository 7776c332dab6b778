"""Reading a program in any of its forms. The form is told from the content, never from the file's name."""

import codecs
import re
from collections.abc import Sequence

from lazyhlo.ir.errors import Error, Position
from lazyhlo.ir.module import Module
from lazyhlo.ir.text.generic import parse_generic
from lazyhlo.ir.text.parser import parse_module
from lazyhlo.ir.text.syntax import STRING
from lazyhlo.lowering.reading.diagnosis import diagnosed

Shapes = Sequence[Sequence[int]]

BYTECODE_MAGIC = b"ML\xefR"
_FIRST_DIALECT = re.compile(
    rf'//[^\n]*+|"(?P<generic>lazy)\.(?:graph|func|mesh)"|"func\.func"|{STRING}|\b(?:(?P<lazy>lazy)\.(?!tupled)\w|func\.func\b)'
)
_HLO_LINE = re.compile(r"^[ \t]*+(?:HloModule\s|ENTRY\s|ROOT\s++%?[\w.-]++\s*+=)", re.MULTILINE)
_BLANK = re.compile(r"(?:\s++|//[^\n]*+)*+")
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def read_program(
    source: str | bytes, file: str = "<text>", *, input_shapes: Shapes | None = None, first_line: int = 1
) -> Module:
    """Read lazy text, HLO text, or StableHLO as text, bytecode or a portable artifact."""
    if isinstance(source, bytes) and source.startswith(BYTECODE_MAGIC):
        from lazyhlo.lowering.reading import child_reader
        from lazyhlo.lowering.reading.dynamic_shapes import import_specialised

        return import_specialised(child_reader.to_generic_text(source, file), file, input_shapes)
    text = decode_text(source, file)
    if _BLANK.fullmatch(text):
        raise Error(f"{file} is empty: it holds no program")
    try:
        if _is_hlo(text):
            return _read_hlo("\n" * (first_line - 1) + text, file, input_shapes)
        if form := _form_of(text):
            return (parse_generic if form == "generic" else parse_module)(text, file, first_line)
        return _read_stablehlo(text, file, input_shapes, first_line)
    except Error as error:
        raise diagnosed(error, text, file, first_line) from error.__cause__


def _read_stablehlo(text: str, file: str, input_shapes: Shapes | None, first_line: int) -> Module:
    # Lazy text must not pay for loading jaxlib.
    from lazyhlo.lowering import mlir
    from lazyhlo.lowering.reading import child_reader
    from lazyhlo.lowering.reading.dynamic_shapes import import_specialised

    child_reader.check_survives_parsing(text, file, first_line)
    generic_text = mlir.generic_text(mlir.parse_text(text, file, first_line))
    try:
        return import_specialised(generic_text, file, input_shapes)
    except Error as error:
        if error.position is None or (error.position.file == file and error.position.line) or "loc(" not in text:
            raise
    # The ops' own locations point into the Python that made them, but the fault is in this file.
    generic_text = mlir.generic_text(mlir.parse_text(mlir.without_locations(text), file, first_line))
    return import_specialised(generic_text, file, input_shapes)


def _read_hlo(text: str, file: str, input_shapes: Shapes | None) -> Module:
    from lazyhlo.lowering.reading.dynamic_shapes import import_specialised
    from lazyhlo.lowering.reading.hlo_ops import simplify_hlo_ops
    from lazyhlo.lowering.reading.hlo_text import hlo_to_generic_text

    module = import_specialised(hlo_to_generic_text(text, file), file, input_shapes)
    simplify_hlo_ops(module, has_tiles=":T(" in text)
    return module


def decode_text(source: str | bytes, file: str) -> str:
    try:
        text = source if isinstance(source, str) else source.decode(_ENCODINGS.get(source[:2], "utf-8"))
    except UnicodeDecodeError as error:
        if b"\0" not in error.object and re.search(rb"func\.|lazy\.", error.object):
            line = error.object.count(b"\n", 0, error.start) + 1
            column = error.start - error.object.rfind(b"\n", 0, error.start)
            raise Error("this is not UTF-8; save the file in that encoding", Position(file, line, column)) from None
        text = "\0"
    if "\0" in text:
        raise Error(f"{file} is a binary file, but not MLIR bytecode, a portable artifact or a jax.export")
    text = text.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _is_hlo(text: str) -> bool:
    return any(word in text for word in ("HloModule", "ENTRY", "ROOT")) and bool(_HLO_LINE.search(text))


def _form_of(text: str) -> str | None:
    """Tell the form of a text: "lazy" or "generic" for the dialect's two, and None for StableHLO."""
    for match in _FIRST_DIALECT.finditer(text):
        if match.lastgroup or match[0].strip('"') == "func.func":
            return match.lastgroup
    return None
