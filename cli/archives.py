"""Arrays in `.npz` files. Headers are checked against the program before data is read, and nothing is unpickled."""

import ast
import io
import lzma
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.ir.errors import Error, excerpt, plural
from lazyhlo.ir.types import Tensor
from lazyhlo.runtime.programs import STDIN, display_name, read_file

Array = np.ndarray[Any, Any]

_NPY_MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 2**16
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError, OverflowError)


class _Header(NamedTuple):
    name: str
    descr: str
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


class InputArchive:
    """The arrays of a file, in the order it stores them."""

    def __init__(self, path: str) -> None:
        self.name = display_name(path)
        stream = _seekable(path)
        with self._explained():
            start = stream.read(len(_NPY_MAGIC))
            if not start.startswith(b"PK"):
                hint = (
                    "it holds one bare array"
                    if start == _NPY_MAGIC
                    else "it is no zip file"
                    if start
                    else "it is empty"
                )
                raise Error(f"{self.name} is not an .npz archive: {hint}; write one with numpy.savez")
            self._zip = zipfile.ZipFile(stream)
            # A file manager that zips arrays adds folders and notes of its own.
            self._members = [
                member
                for member in self._zip.infolist()
                if not member.filename.endswith(("/", ".DS_Store")) and not member.filename.startswith("__MACOSX/")
            ]
            self._headers = []
            for member in self._members:
                with self._zip.open(member) as data:
                    self._headers.append(self._read_header(data, member))

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [header.shape for header in self._headers]

    def check(self, types: Sequence[Tensor]) -> None:
        if len(types) != len(self._headers):
            holds = plural(len(self._headers), "array")
            raise Error(f"the program takes {plural(len(types), 'input')}, but {self.name} holds {holds}")
        for index, (header, type_) in enumerate(zip(self._headers, types, strict=True)):
            wanted = dtypes.NUMPY[type_.dtype]
            if header.shape != type_.shape:
                found, needed = f"the shape {list(header.shape)}", f"shape {list(type_.shape)}"
            elif header.dtype.newbyteorder("=") != _stored_dtype(wanted):
                is_raw = header.dtype.kind == "V"
                found = (
                    f"raw items of {plural(header.dtype.itemsize, 'byte')}"
                    if is_raw
                    else f"the dtype {header.dtype.name}"
                )
                needed = f"dtype {wanted}" + ("" if _stored_dtype(wanted) == wanted else ", stored as raw bytes")
            else:
                continue
            where = f"input {index} ('{excerpt(header.name)}' in {self.name})"
            raise Error(f"{where} has {found}, but parameter {index} is {type_}, of {needed}")

    def read(self, types: Sequence[Tensor]) -> list[Array]:
        self.check(types)
        arrays = []
        with self._explained():
            for member, type_ in zip(self._members, types, strict=True):
                with self._zip.open(member) as data:
                    header = self._read_header(data, member)
                    flat = np.frombuffer(data.read(), dtypes.NUMPY[type_.dtype])
                if header.descr.startswith(">"):
                    flat = (
                        flat.view(f"u{flat.itemsize}" if header.dtype.kind == "V" else flat.dtype)
                        .byteswap()
                        .view(flat.dtype)
                    )
                arrays.append(flat.reshape(header.shape, order="F" if header.fortran_order else "C"))
        return arrays

    def _read_header(self, data: IO[bytes], member: zipfile.ZipInfo) -> _Header:
        """Read the header of a `.npy` member. NumPy's own reader refuses the header that NumPy writes for f8E5M2."""
        name = member.filename.removesuffix(".npy")
        where = f"'{excerpt(name)}' in {self.name}"
        try:
            major, _ = np.lib.format.read_magic(data)
            length = int.from_bytes(data.read(2 if major == 1 else 4), "little")
            fields = ast.literal_eval(data.read(min(length, _LONGEST_HEADER)).decode("utf-8"))
            descr, shape = fields["descr"], tuple(fields["shape"])
            dtype = np.dtype("V1" if descr == "<f1" else descr)
            if not all(type(size) is int and size >= 0 for size in shape):
                raise ValueError
            header = _Header(name, descr, shape, bool(fields["fortran_order"]), dtype)
        except (ValueError, SyntaxError, TypeError, KeyError, RecursionError):
            raise Error(f"{where} is not a NumPy array, or its header is damaged") from None
        if dtype.hasobject:
            raise Error(f"{where} holds pickled Python objects, which lazyhlo never loads; save arrays of numbers")
        if dtype.names is not None or not isinstance(descr, str):
            raise Error(f"{where} is a structured array; save arrays of numbers")
        size, stored = math.prod(shape) * dtype.itemsize, member.file_size - data.tell()
        if size != stored:
            raise Error(f"{where} is damaged: its shape needs {plural(size, 'byte')}, but it has {stored}")
        return header

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise Error(f"{self.name} is cut off or damaged: {excerpt(str(error) or 'it ends early', 200)}") from None


def write_archive(stream: IO[bytes], arrays: Sequence[Array]) -> None:
    """Write arrays as `numpy.savez` does, but with no time stamps, and also into a pipe or a device."""
    with zipfile.ZipFile(_WriteOnly(stream), "w") as archive:  # type: ignore[call-overload]
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"arr_{index}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array.view(_stored_dtype(array.dtype)), allow_pickle=False)


class _WriteOnly:
    """A stream that hides its `seek`.

    /dev/null and a file opened for appending claim that they can seek, and zipfile would believe them.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self.write, self.flush = stream.write, stream.flush


def _stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.type.__module__ == "numpy" else np.dtype(f"V{dtype.itemsize}")


def _seekable(path: str) -> IO[bytes]:
    if path == STDIN:
        return io.BytesIO(read_file(path))
    try:
        stream = open(path, "rb")  # noqa: SIM115
        if stream.seekable():
            return stream
        with stream:
            return io.BytesIO(stream.read())
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
