"""Telling a user's Python from the libraries that it calls, so that an error points at their line."""

import os
import sys
import traceback
from types import ModuleType
from typing import Any

from lazyhlo.ir.errors import Error, Position, excerpt

_LIBRARIES = {"lazyhlo", "xdsl", "numpy", "ml_dtypes", "networkx", "jax", "jaxlib", "torch", *sys.stdlib_module_names}


def is_library(module_name: str | None) -> bool:
    return (module_name or "builtins").partition(".")[0] in _LIBRARIES


def source_file(definition: Any) -> str | None:
    """The file of a module, a class or a function. A notebook's cell has none."""
    module = (
        definition if isinstance(definition, ModuleType) else sys.modules.get(getattr(definition, "__module__", ""))
    )
    file = getattr(module, "__file__", None)
    return os.path.abspath(file) if file and os.path.isfile(file) else None


def describe_failure(error: BaseException) -> tuple[str, Position | None]:
    """What was raised, in one line, and the innermost line of the user's own that led to it."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f"{type(error).__name__}: {error.msg}", Position(error.filename, error.lineno, error.offset or 1)
    position = None
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame, summary in zip(frames, traceback.extract_tb(error.__traceback__), strict=False):
        if not is_library(frame.f_globals.get("__name__")):
            position = Position(summary.filename, summary.lineno or 0, (summary.colno or 0) + 1)
    if isinstance(error, Error):
        return error.message, error.position or position
    text = excerpt(" ".join(str(error).split()), 400)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__, position
