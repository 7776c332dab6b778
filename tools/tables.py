"""Tables of figures, for a terminal and for the page."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[int] = ()
    """The columns that are aligned to the right."""


class Markup(str):
    """HTML that is already escaped."""


def text_table(rows: Iterable[Sequence[str]], numeric: Sequence[int] = ()) -> list[str]:
    """One line for each row, with the columns aligned and the empty ones left out."""
    cells = list(rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if index in numeric else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
            if width
        ).rstrip()
        for row in cells
    ]


def html_table(table: Table) -> str:
    """A `<table>`, in which every cell but a `Markup` is escaped."""

    def cell(tag: str, index: int, text: str) -> str:
        style = ' class="number"' if index in table.numeric else ""
        return f"<{tag}{style}>{text if isinstance(text, Markup) else escape(text)}</{tag}>"

    def row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(cell(tag, index, text) for index, text in enumerate(cells))}</tr>"

    body = "\n".join(row("td", cells) for cells in table.rows)
    return f"<table><thead>{row('th', table.headings)}</thead><tbody>{body}</tbody></table>"


def show_seconds(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} us"
