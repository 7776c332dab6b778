"""The commands."""

import sys
from types import TracebackType

_report = sys.excepthook


def _report_unless_interrupted(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Show an uncaught error, but no traceback for Ctrl-C. Ctrl-C can come while a command is still being imported."""
    if kind is not KeyboardInterrupt:
        _report(kind, error, trace)


sys.excepthook = _report_unless_interrupted
