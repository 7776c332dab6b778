"""The errors that are lazyhlo's, and also of the built-in class that code written for NumPy or PyTorch catches."""

import numpy as np

from lazyhlo.ir.errors import Error, Position
from lazyhlo.ir.user_code import running_line


class RunError(Error):
    """A program was compiled, but failed to run."""


class AllocationError(RunError, MemoryError):
    """There is not enough memory."""


class MissingExtraError(Error, ModuleNotFoundError):
    """A feature needs a package that is not installed."""


class RecordingError(Error):
    """An op cannot be recorded as it was called. Its position is by default the user's line that is running."""

    def __init__(self, message: str, position: Position | None = None) -> None:
        super().__init__(message, position or running_line())


class LazyValueError(RecordingError, ValueError):
    pass


class LazyTypeError(RecordingError, TypeError):
    pass


class LazyIndexError(RecordingError, IndexError):
    pass


class LazyOverflowError(RecordingError, OverflowError):
    pass


class LazyBufferError(RecordingError, BufferError):
    pass


class LazyRuntimeError(RecordingError, RuntimeError):
    """PyTorch raises a `RuntimeError` for most faults."""


class OperandError(LazyValueError, LazyTypeError):
    """JAX refused an operand. It calls many a wrong shape a `TypeError` where NumPy says `ValueError`."""


class AxisError(LazyValueError, LazyIndexError, np.exceptions.AxisError):
    pass


class LinAlgError(LazyValueError, np.linalg.LinAlgError):
    pass


class CheckError(LazyRuntimeError):
    """A PyTorch op cannot take the values that it was given."""


class IndexCheckError(CheckError, LazyIndexError):
    """An index is out of range, for which some of PyTorch's ops raise the one class and some the other."""
