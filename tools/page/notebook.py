"""How a graph and an executable show themselves in a notebook."""

from collections.abc import Mapping
from html import escape

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.module import graph_of
from lazyhlo.tools.page.document import render_page
from lazyhlo.tools.page.history import History


def graph_html(module: ModuleOp) -> str:
    return _framed(f"@{graph_of(module).sym_name}", module, None)


def executable_html(title: str, memory: Mapping[str, int], module: ModuleOp | None) -> str:
    """An executable that was read back from a cache has no module."""
    if module is not None:
        return _framed(title, module, memory)
    rows = "".join(f"<tr><td>{name}</td><td>{size:,}</td></tr>" for name, size in memory.items())
    return f"<code>{escape(title)}</code><table>{rows}</table>"


def _framed(title: str, module: ModuleOp, memory: Mapping[str, int] | None) -> str:
    """The frame keeps the page's script and style apart from the notebook's."""
    page = escape(render_page(History(title), module, memory))
    style = "width: 100%; height: 640px; border: 1px solid #d1d5db"
    return f'<iframe title="{escape(title)}" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
