"""Reporting on the code of an outside pass: its file, and the line at which it failed."""

import os
import sys
from types import ModuleType
from typing import Any

from lazyhlo.ir.errors import Error, Position, excerpt
from lazyhlo.ir.user_code import is_library, position_in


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
    position, entry = None, error.__traceback__
    while entry:
        if not is_library(entry.tb_frame.f_globals.get("__name__")):
            position = position_in(entry.tb_frame.f_code, entry.tb_lasti)
        entry = entry.tb_next
    if isinstance(error, Error):
        return error.message, error.position or position
    text = excerpt(" ".join(str(error).split()), 400)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__, position
