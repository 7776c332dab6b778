"""What each pass changed, and what that did to memory and flops."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir.module import copy_module, functions_of, walk
from lazyhlo.ir.text.printer import print_module, value_names
from lazyhlo.ir.types import UNKNOWN, type_of
from lazyhlo.passes.analysis.dataflow import flops, liveness
from lazyhlo.passes.framework.manager import Observer, PassRun

VALUE_NAME = re.compile(r"(%[\w$.#]+)")
KEPT, ADDED, REMOVED = 0, 1, 2
_LONGEST_LINE = 600
_FUNCTION_START = re.compile(r"\s*lazy\.(graph|func) ")


class Figures(NamedTuple):
    ops: int
    flops: int
    peak_bytes: int
    live_bytes: list[int]


@dataclass(frozen=True)
class Entry:
    name: str
    seconds: float | None
    figures: Figures | None
    counters: Counter[str]
    rows: list[tuple[int, str]] | None
    """Each line with its mark, or None if the pass changed nothing."""
    figures_before: Figures | None = None


class _Version(NamedTuple):
    module: ModuleOp
    lines: list[str]
    keys: list[Hashable]
    figures: Figures


class History(Observer):
    def __init__(self, title: str) -> None:
        self.title = title
        self.entries: list[Entry] = []
        self.latest: _Version | None = None
        # A pass may run others, so several can be under way.
        self.inputs_of: dict[PassRun, _Version] = {}

    def start(self, module: ModuleOp) -> _Version:
        """Note the module that a pass is about to change. A pass may run others on a copy."""
        if self.latest is None or self.latest.module is not module:
            self.latest = self._version(module)
        if not self.entries:
            self.entries.append(Entry("input", None, self.latest.figures, Counter(), _all_kept(self.latest.lines)))
        return self.latest

    def before(self, run: PassRun) -> None:
        self.inputs_of[run] = self.start(run.module)

    def after(self, run: PassRun) -> None:
        old = self.inputs_of.pop(run)
        if run.stablehlo is not None:
            self.entries.append(Entry(run.name, run.seconds, None, run.counters, _all_kept(_lines(run.stablehlo))))
            return
        new = self._version(run.module)
        rows = None if old.lines == new.lines else list(_changes(old, new))
        self.entries.append(Entry(run.name, run.seconds, new.figures, run.counters, rows, old.figures))
        self.latest = new

    def add_text(self, name: str, text: str) -> None:
        self.entries.append(Entry(name, None, None, Counter(), _all_kept(_lines(text))))

    def _version(self, module: ModuleOp) -> _Version:
        lines = _lines(print_module(module))
        figures = self.latest.figures if self.latest and self.latest.lines == lines else _figures(module)
        return _Version(module, lines, _keys(module, lines), figures)


def typed(module: ModuleOp) -> ModuleOp:
    """The module, or a copy if it leaves out types, since looking at it would fill them in."""
    is_typed = all(type_of(result) is not UNKNOWN for op in walk(module) for result in op.results)
    return module if is_typed else copy_module(module)


def _figures(module: ModuleOp) -> Figures:
    module = typed(module)
    live = liveness(module)
    return Figures(len(walk(module)), flops(module), live.peak_bytes, live.live_bytes)


def _lines(text: str) -> list[str]:
    half = _LONGEST_LINE // 2
    lines = text.rstrip("\n").split("\n")
    return [line if len(line) <= _LONGEST_LINE else f"{line[:half]} ... {line[-half:]}" for line in lines]


def _all_kept(lines: list[str]) -> list[tuple[int, str]]:
    return [(KEPT, line) for line in lines]


def _keys(module: ModuleOp, lines: list[str]) -> list[Hashable]:
    """Lines with values in place of their names, because removing one op renumbers all that follow."""
    functions = iter(functions_of(module).values())
    values: dict[str, SSAValue] = {}
    keys: list[Hashable] = []
    seen: Counter[Hashable] = Counter()
    for line in lines:
        if _FUNCTION_START.match(line):
            values = {name: value for value, name in value_names(next(functions)).items()}
        pieces = tuple([values.get(piece, piece) for piece in VALUE_NAME.split(line)])
        # A closing brace belongs to the line before it.
        key = (pieces, keys[-1] if line.strip() == "}" else None)
        seen[key] += 1
        keys.append((key, seen[key]))
    return keys


def _changes(old: _Version, new: _Version) -> Iterator[tuple[int, str]]:
    place = {key: index for index, key in enumerate(old.keys)}
    shared = [(place[key], index) for index, key in enumerate(new.keys) if key in place]
    old_from = new_from = 0
    for old_at, new_at in [*_longest_rising(shared), (len(old.lines), len(new.lines))]:
        yield from ((REMOVED, line) for line in old.lines[old_from:old_at])
        yield from ((ADDED, line) for line in new.lines[new_from:new_at])
        yield from ((KEPT, line) for line in new.lines[new_at : new_at + 1])
        old_from, new_from = old_at + 1, new_at + 1


def _longest_rising(pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The most lines that kept their order. difflib would take quadratic time over thousands of scattered changes."""
    tails: list[int] = []
    lengths = []
    for value, _ in pairs:
        length = bisect_left(tails, value)
        tails[length : length + 1] = [value]
        lengths.append(length + 1)
    chosen: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tails) - len(chosen):
            chosen.append(pair)
    return chosen[::-1]
