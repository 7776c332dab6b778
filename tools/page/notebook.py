"""How a graph and an executable show themselves in a notebook."""

from collections.abc import Mapping
from html import escape

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.errors import excerpt
from lazyhlo.ir.module import graph_of
from lazyhlo.runtime.errors import MissingExtraError
from lazyhlo.tools.page.document import render_page
from lazyhlo.tools.page.history import History

_LONGEST_TEXT = 20_000


def graph_html(module: ModuleOp) -> str:
    """The page for a graph, or its text where the page's libraries are missing."""
    try:
        return _framed(f"@{graph_of(module).sym_name}", module, None)
    except MissingExtraError as error:
        return _plain(excerpt(str(module), _LONGEST_TEXT), f"({error})")


def executable_html(title: str, memory: Mapping[str, int], module: ModuleOp | None, hlo: str) -> str:
    """The page for an executable. One that was read back from a cache has no module, and shows only its memory."""
    figures = [title, *(f"{name}: {size:,}" for name, size in memory.items())]
    try:
        return _plain(*figures) if module is None else _framed(title, module, memory, hlo)
    except MissingExtraError as error:
        return _plain(*figures, f"({error})")


def _plain(*lines: str) -> str:
    return "<pre>{}</pre>".format(escape("\n".join(lines)))


def _framed(title: str, module: ModuleOp, memory: Mapping[str, int] | None, hlo: str | None = None) -> str:
    """The page in a frame, which keeps its script and style apart from the notebook's."""
    page = escape(render_page(History(title), module, memory, hlo=hlo))
    style = "width: 100%; height: 640px; border: 1px solid #d1d5db"
    return f'<iframe title="{escape(title)}" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
