"""Telling a user's Python from the libraries that it calls, so that an op or an error names their line."""

import os
import re
import sys
from types import CodeType, FrameType

from lazyhlo.ir.caches import Cache, memoised
from lazyhlo.ir.errors import Position

_PACKAGES = ("lazyhlo", "xdsl", "numpy", "ml_dtypes", "networkx", "jax", "jaxlib", "torch")
_FRAMEWORKS = ("flax", "optax", "equinox", "haiku", "chex")
_LIBRARIES = {*_PACKAGES, *_FRAMEWORKS, *sys.stdlib_module_names}
_ROOT = re.escape(os.path.dirname(os.path.dirname(__file__)))
_LIBRARY_FILE = re.compile(
    rf"(?:-packages[/\\](?:{'|'.join(_PACKAGES + _FRAMEWORKS)})|^{_ROOT}.(?:frontend|runtime|tools))[/\\]"
)
_MODULES = Cache[bool](4096)


def is_library(module_name: str | None) -> bool:
    """Whether the module is part of lazyhlo or of what that builds on. Code that belongs to no module is the user's."""
    return str(module_name).partition(".")[0] in _LIBRARIES


def is_library_file(path: str) -> bool:
    """`is_library` for a source file, which may be that of another machine."""
    return bool(_LIBRARY_FILE.search(path))


def user_frame(frame: FrameType) -> FrameType:
    """The innermost frame from `frame` outwards that runs the user's code, or else the outermost."""
    known = _MODULES.entries  # Every recorded op comes here, and a call for each frame would show.
    while True:
        try:
            skips = known[frame.f_globals["__name__"]]
        except KeyError:
            # Code that a library has generated belongs to no module, but is named after the library's file.
            name = frame.f_globals.get("__name__")
            skips = _MODULES.put(name, is_library(name)) if name else is_library_file(frame.f_code.co_filename)
        if not skips or (caller := frame.f_back) is None:
            return frame
        frame = caller


def running_line() -> Position:
    """Where the user's program is now."""
    frame = user_frame(sys._getframe(1))
    return position_in(frame.f_code, frame.f_lasti)


def position_in(code: CodeType, offset: int) -> Position:
    """The line and column of the instruction at `offset`."""
    line, _, column, _ = _positions(code)[max(offset, 0) // 2]
    return Position(code.co_filename, line or code.co_firstlineno, (column or 0) + 1)


@memoised(256)
def _positions(code: CodeType) -> list[tuple[int | None, ...]]:
    return list(code.co_positions())
