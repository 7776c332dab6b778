"""The line of source that a position names."""

import linecache
import os

from lazyhlo.ir.errors import Position

_LARGEST_FILE = 2**26


def source_line(position: Position) -> str | None:
    """A program can name any path as a location, so only Python and MLIR sources are opened."""
    file = position.file
    is_source = file.endswith((".py", ".mlir")) and os.path.isfile(file) and os.path.getsize(file) <= _LARGEST_FILE
    # A notebook keeps its cells in this cache.
    if not is_source and file not in linecache.cache:
        return None
    return linecache.getline(file, position.line).rstrip() or None
