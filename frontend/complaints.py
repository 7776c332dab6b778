"""Turning what JAX or NumPy raises about an operand into an error of ours, at the user's line."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lazyhlo.ir.errors import Error, excerpt
from lazyhlo.ir.user_code import running_line
from lazyhlo.passes.framework.outside_code import describe_failure
from lazyhlo.runtime import errors
from lazyhlo.runtime.errors import RecordingError

_COUNTERPARTS: dict[type[Exception], type[RecordingError]] = {
    np.exceptions.AxisError: errors.AxisError,
    np.linalg.LinAlgError: errors.LinAlgError,
    OverflowError: errors.LazyOverflowError,
    IndexError: errors.LazyIndexError,
    BufferError: errors.LazyBufferError,
}
_IN_USER_CODE = {**_COUNTERPARTS, TypeError: errors.LazyTypeError, ValueError: errors.LazyValueError}


@contextmanager
def user_errors() -> Iterator[None]:
    """Locate what is raised while the user's function is traced. An error of a class of their own stays as it is."""
    try:
        yield
    except Error as error:
        error.position = error.position or running_line()
        raise
    except Exception as error:
        if type(error) not in _IN_USER_CODE:
            raise
        raise _IN_USER_CODE[type(error)](str(error), describe_failure(error)[1]) from error


@contextmanager
def translating(context: str) -> Iterator[None]:
    """Raise any complaint about an argument as `translated` words it."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, BufferError) as error:
        raise translated(error, context) from None


def translated(error: Exception, context: str) -> Error:
    """Our error for a complaint, with a message that starts with `context`. A failed run is no complaint, and stays."""
    if isinstance(error, errors.RunError):
        return error
    reason = error.message if isinstance(error, Error) else str(error) or type(error).__name__
    if isinstance(error, RecordingError):
        kind = type(error)
    elif "is out of bounds for array of dimension" in reason:
        kind = errors.AxisError
    else:
        kind = next((ours for theirs, ours in _COUNTERPARTS.items() if isinstance(error, theirs)), errors.OperandError)
    return kind(f"{context}: {excerpt(reason, 400)}")
