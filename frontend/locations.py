"""Making an error point at the line of the user's program that is running."""

from collections.abc import Iterator
from contextlib import contextmanager

from lazyhlo.ir.errors import Error
from lazyhlo.passes.framework.outside_code import describe_failure
from lazyhlo.runtime.lazy.recording import running_line


class TraceTypeError(Error, TypeError):
    pass


class TraceValueError(Error, ValueError):
    pass


class TraceIndexError(Error, IndexError):
    pass


_COUNTERPARTS: dict[type, type[Error]] = {
    TypeError: TraceTypeError,
    ValueError: TraceValueError,
    IndexError: TraceIndexError,
}


@contextmanager
def user_errors() -> Iterator[None]:
    """JAX's complaints about shapes and types become ours, and can still be caught by their built-in class."""
    try:
        yield
    except Error as error:
        error.position = error.position or running_line()
        raise
    except (TypeError, ValueError, IndexError) as error:
        if type(error) not in _COUNTERPARTS:
            raise
        position = describe_failure(error)[1] or running_line()
        raise _COUNTERPARTS[type(error)](str(error), position) from error
