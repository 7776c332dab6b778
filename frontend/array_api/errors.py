"""Errors that are lazyhlo's, and also the built-in class that code written for NumPy catches."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import numpy as np

from lazyhlo.ir.errors import Error, Position, excerpt
from lazyhlo.runtime.lazy.nodes import position_in
from lazyhlo.runtime.lazy.recording import IS_LIBRARY


class ArrayError(Error):
    """Points at the line of the user's program that is running."""

    def __init__(self, message: str) -> None:
        self.args = (message,)
        self.message = message
        self.position = _user_position()


class ArrayValueError(ArrayError, ValueError):
    pass


class ArrayTypeError(ArrayError, TypeError):
    pass


class ArrayIndexError(ArrayError, IndexError):
    pass


class ArrayOverflowError(ArrayError, OverflowError):
    pass


class ArrayBufferError(ArrayError, BufferError):
    pass


class OperandError(ArrayValueError, ArrayTypeError):
    """JAX refused an operand. It calls many a wrong shape a `TypeError` where NumPy says `ValueError`."""


class AxisError(ArrayValueError, ArrayIndexError, np.exceptions.AxisError):
    pass


class LinAlgError(ArrayValueError, np.linalg.LinAlgError):
    pass


_COUNTERPARTS: dict[type[Exception], type[ArrayError]] = {
    np.exceptions.AxisError: AxisError,
    np.linalg.LinAlgError: LinAlgError,
    OverflowError: ArrayOverflowError,
    IndexError: ArrayIndexError,
    BufferError: ArrayBufferError,
}


@contextmanager
def translating(context: str) -> Iterator[None]:
    """Turns what JAX or NumPy raises about an argument into one of ours, whose message starts with `context`."""
    try:
        yield
    except (ArrayError, ValueError, TypeError, LookupError, ArithmeticError, AttributeError, BufferError) as error:
        raise translated(error, context) from None


def translated(error: Exception, context: str) -> ArrayError:
    reason = error.message if isinstance(error, Error) else str(error) or type(error).__name__
    message = f"{context}: {excerpt(reason, 400)}"
    if isinstance(error, ArrayError):
        return type(error)(message)
    if "is out of bounds for array of dimension" in reason:
        return AxisError(message)
    return next((ours for theirs, ours in _COUNTERPARTS.items() if isinstance(error, theirs)), OperandError)(message)


def _user_position() -> Position:
    frame = sys._getframe(1)
    # Between the user's code and ours there can be JAX's tracing, NumPy's dispatch and `translating`.
    while frame.f_back and (IS_LIBRARY[frame.f_code.co_filename] or _package(frame) in ("jax", "numpy", "contextlib")):
        frame = frame.f_back
    return position_in(frame.f_code, frame.f_lasti)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
