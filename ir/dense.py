"""Constants, kept as bytes so that every NaN payload and every -0.0 survives."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.ir.errors import Error, excerpt, plural
from lazyhlo.ir.types import Tensor, parse_type

_MOST_ELEMENTS_IN_DECIMAL = 64
_NUMBER = re.compile(r"[^\s,\[\]()]+")
_SPACE = re.compile(r"\s+")


@dataclass(frozen=True, repr=False)
class Dense:
    """The elements of a tensor in row-major order, or a single element if they are all the same."""

    type: Tensor
    data: bytes

    @staticmethod
    def from_bytes(type_: Tensor, data: bytes) -> Dense:
        itemsize = dtypes.ITEMSIZE[type_.dtype]
        if len(data) not in (itemsize, type_.nbytes):
            raise Error(f"a constant of type {type_} needs {plural(type_.nbytes, 'byte')}, but has {len(data)}")
        if (bits := dtypes.BITS[type_.dtype]) < 8:
            data = data.translate(bytes(min(byte, 1) if bits == 1 else byte % 2**bits for byte in range(256)))
        is_splat = data.startswith(memoryview(data)[itemsize:])
        return Dense(type_, b"" if not type_.size else data[:itemsize] if is_splat else data)

    @staticmethod
    def from_array(array: Any) -> Dense:
        array = np.asarray(array)
        dtype = dtypes.from_numpy(array.dtype)
        return Dense.from_bytes(Tensor(array.shape, dtype), array.astype(dtypes.NUMPY[dtype], copy=False).tobytes())

    @staticmethod
    def parse(text: str) -> Dense:
        """Read `dense<ELEMENTS> : TYPE`."""
        colon = text.rfind(":")
        close = text.rfind(">", 0, max(colon, 0))
        if not text.startswith("dense<") or close < 0 or text[close + 1 : colon].strip():
            raise Error(f"expected a constant such as 'dense<[1.0, 2.0]> : tensor<2xf32>', found '{excerpt(text)}'")
        type_ = parse_type(text[colon + 1 :].strip())
        if not isinstance(type_, Tensor):
            raise Error(f"a constant needs a tensor type of static shape, not {type_}")
        if text.startswith('"0x', 6) and text[close - 1] == '"':
            try:
                return Dense.from_bytes(type_, bytes.fromhex(text[9 : close - 1]))
            except ValueError:
                raise Error("a constant's string must hold pairs of hexadecimal digits") from None
        return Dense.from_bytes(type_, _parse_elements(text[6:close], type_))

    @property
    def is_splat(self) -> bool:
        return len(self.data) == dtypes.ITEMSIZE[self.type.dtype]

    def to_array(self) -> np.ndarray[Any, Any]:
        """The elements as a read-only NumPy array, which copies nothing."""
        flat = np.frombuffer(self.data, dtypes.NUMPY[self.type.dtype])
        return np.broadcast_to(flat.reshape(()), self.type.shape) if self.is_splat else flat.reshape(self.type.shape)

    def __repr__(self) -> str:
        if not self.data:
            return f"dense<> : {self.type}"
        if not self.is_splat and self.type.size > _MOST_ELEMENTS_IN_DECIMAL:
            return f'dense<"0x{self.data.hex()}"> : {self.type}'
        component = dtypes.COMPONENT.get(self.type.dtype, self.type.dtype)
        numbers = [show_number(number, component) for number in np.frombuffer(self.data, dtypes.NUMPY[component])]
        return f"dense<{_nest(numbers, () if self.is_splat else self.type.shape, self.type.dtype)}> : {self.type}"


def _nest(numbers: list[str], shape: tuple[int, ...], dtype: str, comma: str = ", ") -> str:
    if dtype in dtypes.COMPLEX:
        numbers = [f"({real}{comma}{imag})" for real, imag in zip(numbers[::2], numbers[1::2], strict=True)]
    for size in reversed(shape):
        numbers = [f"[{comma.join(numbers[at : at + size])}]" for at in range(0, len(numbers), size)]
    return numbers[0]


def show_number(number: Any, dtype: str) -> str:
    """A NumPy scalar as a literal that MLIR reads back to the same bits."""
    if dtype == "i1":
        return "true" if number else "false"
    if dtype in dtypes.INTEGER:
        return str(int(number))
    with np.errstate(all="ignore"):
        value = float(number)
    if not math.isfinite(value):
        return f"0x{number.tobytes()[::-1].hex().upper()}"
    text = repr(value)
    if dtype == "f32":
        shortest = float(np.format_float_scientific(number))
        text = repr(shortest) if np.float32(shortest) == number else text
    return text if "." in text else text.replace("e", ".0e")


def _parse_elements(text: str, type_: Tensor) -> bytes:
    numbers = _NUMBER.findall(text)
    if not numbers and not type_.size:
        return b""
    per_element = 2 if type_.dtype in dtypes.COMPLEX else 1
    shape = type_.shape if "[" in text else ()
    fits = len(numbers) == math.prod(shape) * per_element
    if not fits or _SPACE.sub("", _NUMBER.sub("n", text)) != _nest(["n"] * len(numbers), shape, type_.dtype, ","):
        raise Error(f"the elements '{excerpt(text)}' do not have the shape of {type_}")
    component = dtypes.COMPONENT.get(type_.dtype, type_.dtype)
    return b"".join([parse_number(number, component) for number in numbers])


def parse_number(text: str, dtype: str) -> bytes:
    numpy_dtype, bits = dtypes.NUMPY[dtype], dtypes.BITS[dtype]
    try:
        if dtype in dtypes.FLOAT and not text.startswith("0x"):
            with np.errstate(all="ignore"):
                return np.array(float(text)).astype(numpy_dtype).tobytes()
        value = int(text == "true") if dtype == "i1" and text in ("true", "false") else _parse_integer(text)
    except ValueError:
        raise Error(f"'{excerpt(text)}' is not a number of type {dtype}") from None
    # As in MLIR, a signless integer may be written in its signed or its unsigned range.
    if not (-(2 ** (bits - 1)) if dtype in dtypes.SIGNED else 0) <= value < 2**bits:
        raise Error(f"{excerpt(text)} is out of range for {dtype}")
    return (value % 2**bits).to_bytes(numpy_dtype.itemsize, "little")


def _parse_integer(text: str) -> int:
    return int(text, 16 if "0x" in text else 10)
