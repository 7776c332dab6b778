"""A profile: its entries, their totals by op, line and scope, and those as tables."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lazyhlo.ir.errors import Position, excerpt, plural
from lazyhlo.ir.sizes import show_size
from lazyhlo.tools.tables import Table, html_table, show_seconds, text_table

_ROWS_IN_TEXT, _ROWS_IN_HTML = 15, 200
_FIGURES = ("time", "share", "flops", "bytes", "Gflop/s", "GB/s")


@dataclass(frozen=True)
class Entry:
    """What one op of the graph cost in one run, over all trips of the loops round it."""

    op: str
    """Such as `lazy.convolution`, or `xla.copy` for work that XLA added next to the op at `position`."""
    scope: str | None
    position: Position | None
    types: str
    seconds: float
    flops: int
    bytes: int
    calls: int
    fused: tuple[str, ...]
    """The other kinds of op that XLA fused with this one, and whose cost is included."""
    instructions: tuple[str, ...]
    """Its names in `Executable.hlo`."""

    @property
    def name(self) -> str:
        return self.scope or self.op

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name} | vars(self) | {"position": self.position and str(self.position)}


class Total(NamedTuple):
    name: str
    seconds: float
    flops: int
    bytes: int


@dataclass(frozen=True, repr=False)
class Profile:
    """Where the time of one run goes. Every list is dearest first."""

    entries: list[Entry]
    runs: int

    @property
    def seconds(self) -> float:
        return sum(entry.seconds for entry in self.entries)

    def by_op(self) -> list[Total]:
        return self._totals(lambda entry: entry.op)

    def by_line(self) -> list[Total]:
        return self._totals(lambda entry: _line(entry.position))

    def by_scope(self) -> list[Total]:
        """An op without a scope goes by its own name."""
        return self._totals(lambda entry: entry.name)

    def to_json(self) -> list[dict[str, Any]]:
        return [entry.to_json() for entry in self.entries]

    def summary(self) -> str:
        return f"{show_seconds(self.seconds)} a run, the median of {plural(self.runs, 'traced run')}"

    def html_tables(self) -> dict[str, str]:
        return {title: html_table(table) for title, table in self._tables(_ROWS_IN_HTML)}

    def __repr__(self) -> str:
        lines = [f"profile: {self.summary()}"]
        for title, table in self._tables(_ROWS_IN_TEXT):
            lines += [
                "",
                f"{title}:",
                *(f"  {row}" for row in text_table([table.headings, *table.rows], table.numeric)),
            ]
        return "\n".join(lines)

    def _totals(self, name_of: Callable[[Entry], str]) -> list[Total]:
        groups: dict[str, list[Entry]] = {}
        for entry in self.entries:
            groups.setdefault(name_of(entry), []).append(entry)
        return sorted((_sum(name, group) for name, group in groups.items()), key=lambda total: -total.seconds)

    def _tables(self, most_rows: int) -> Iterator[tuple[str, Table]]:
        if not self.entries:
            return
        views = {"op": self.by_op(), "line": self.by_line()}
        if any(entry.scope for entry in self.entries):
            views["scope"] = self.by_scope()
        numeric = range(len(_FIGURES))
        for heading, totals in views.items():
            rest = totals[most_rows:]
            shown = totals[:most_rows] + ([_sum(f"{len(rest):,} more", rest)] if rest else [])
            rows = [[*self._figures(total), total.name] for total in shown]
            yield f"time by {heading}", Table([*_FIGURES, heading], rows, numeric)
        rows = [
            [*self._figures(entry), f"{entry.calls:,}", entry.op, _line(entry.position), _short(entry.types)]
            for entry in self.entries[:most_rows]
        ]
        yield "the dearest ops", Table([*_FIGURES, "calls", "op", "line", "types"], rows, range(len(_FIGURES) + 1))

    def _figures(self, cost: Entry | Total) -> list[str]:
        rates = [
            f"{amount / cost.seconds / 1e9:,.1f}" if amount and cost.seconds else ""
            for amount in (cost.flops, cost.bytes)
        ]
        share = f"{cost.seconds / (self.seconds or 1):.1%}"
        return [show_seconds(cost.seconds), share, f"{cost.flops:,}", show_size(cost.bytes), *rates]


def _sum(name: str, costs: Sequence[Entry] | Sequence[Total]) -> Total:
    return Total(name, *(sum(getattr(cost, figure) for cost in costs) for figure in Total._fields[1:]))


def _line(position: Position | None) -> str:
    return "unknown" if position is None else f"{position.file}:{position.line}" if position.line else position.file


def _short(types: str) -> str:
    return excerpt(types.replace("tensor<", "").replace(">", "").replace("- ", "-> "), 80)
