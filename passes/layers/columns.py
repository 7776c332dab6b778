"""Matching the ops of a tower's layers. A *column* is one op of each layer, all of the same form.

Columns grow from the products, to what they read and to what reads them, which takes in the optimiser's update however
its ops are ordered. Any set of columns gives a right program. A better one leaves less to be compiled beside them.
"""

from collections.abc import Sequence
from functools import cache
from heapq import heappop, heappush
from operator import attrgetter
from typing import Any

from xdsl.ir import Block, OpResult, SSAValue

from lazyhlo.ir.xdsl_adapter import operands_of, ops_of
from lazyhlo.passes.analysis.likeness import form_of, inputs_of
from lazyhlo.passes.layers.towers import VIEWS, Tower

Column = tuple[Any, ...]
Values = tuple[SSAValue, ...]
"""One value for each layer."""


def match_columns(block: Block, towers: Sequence[Tower]) -> list[list[Column]]:
    """The columns of each tower, each after those that it reads."""
    index, taken = _Index(block), {op for tower in towers for op in _products(tower)}
    found = []
    for tower in towers:
        taken -= _products(tower)
        tried = []
        # The first layer often needs no gradient of its input. It is left out if the others have ops that it lacks.
        for layers in (tower, tower[1:], tower[:-1], tower[1:-1]):
            tried.append(growth := _Growth(index, layers, {*taken}))
            if not growth.missed:
                break
        best = min(tried, key=attrgetter("missed"))
        taken = best.taken
        found.append([best.columns[op] for op in sorted(best.columns, key=index.places.__getitem__)])
    return found


def _products(tower: Tower) -> set[Any]:
    return {op for layer in tower for trip in layer for op in trip}


def inputs_of_column(column: Column) -> list[Values]:
    return [*zip(*map(inputs_of if column[0].regions else operands_of, column), strict=True)]


def makers_of(values: Values) -> Column | None:
    """The ops of which `values` are the same result."""
    if all(isinstance(value, OpResult) for value in values) and len({value.index for value in values}) == 1:  # type: ignore[attr-defined]
        return tuple([value.owner for value in values])
    return None


class _Index:
    def __init__(self, block: Block) -> None:
        self.ops = ops_of(block)[:-1]
        self.places = {op: place for place, op in enumerate(self.ops)}
        self.form_of = cache(form_of)


class _Growth:
    """One tower's columns. They are found for a layer in the middle, which has a neighbour on each side."""

    def __init__(self, index: _Index, tower: Tower, taken: set[Any]) -> None:
        self.index, self.taken, self.middle = index, taken, len(tower) // 2
        self.runs = [[*zip(*run, strict=True)] for run in zip(*tower, strict=True)]
        place = index.places.__getitem__
        self.spans = [range(min(map(place, run[0])), max(map(place, run[-1]))) for run in self.runs]
        self.after_products = _products(tower)
        for op in index.ops:
            if any(value.owner in self.after_products for value in operands_of(op)):
                self.after_products.add(op)
        self.columns: dict[Any, Column] = {}
        self.known: dict[SSAValue, Values] = {}
        """For each value that the middle layer computes or gets from a neighbour, that of every layer."""
        self.readers: list[int] = []
        """A heap of the places of the ops that read those."""
        for run in self.runs:
            for column in run:
                self._claim(column)
        self._grow()
        stretches = [sorted(map(place, run[0][self.middle - 1 : self.middle + 1])) for run in self.runs]
        within = [op for start, stop in stretches for op in index.ops[start:stop]]
        self.missed = sum(op in self.after_products and op not in taken for op in within)
        """How many ops of one layer are in no column."""

    def _grow(self) -> None:
        self._claim_sources(self.runs[0])
        self._claim_sources([*self.columns.values()], VIEWS)
        settled = 0
        while settled < len(self.columns):
            while self.readers:
                op = self.index.ops[heappop(self.readers)]
                if op not in self.taken and (column := self._column_of_reader(op)):
                    self._claim(column)
            new, settled = [*self.columns.values()][settled:], len(self.columns)
            self._claim_sources(new)

    def _claim(self, column: Column) -> None:
        self.taken.update(column)
        self.columns[column[self.middle]] = column
        for values in zip(*(op.results for op in column), strict=True):
            self._learn(values)

    def _learn(self, values: Values) -> None:
        self.known[values[self.middle]] = values
        for use in values[self.middle].uses:
            if use.operation in self.index.places:
                heappush(self.readers, self.index.places[use.operation])

    def _claim_sources(self, columns: list[Column], kinds: tuple[type, ...] = (object,)) -> None:
        """Claim the columns of these kinds that `columns` read, and those that they read in turn."""
        waiting = [*columns]
        while waiting:
            for values in inputs_of_column(waiting.pop()):
                maker = values[self.middle].owner
                if maker in self.columns or len({*values}) < len(values):
                    continue
                column = makers_of(values)
                if column and isinstance(maker, kinds) and self._is_free(column):
                    self._claim(column)
                    waiting.append(column)
                elif isinstance(maker, kinds) and maker in self.after_products:
                    self._learn(values)

    def _is_free(self, column: Column) -> bool:
        is_unclaimed = self.taken.isdisjoint(column) and len({*column}) == len(column)
        return is_unclaimed and len({*map(self.index.form_of, column)}) == 1

    def _column_of_reader(self, op: Any) -> Column | None:
        reads = [(at, self.known[value]) for at, value in enumerate(op.operands) if value in self.known]
        # What reads only the layer's output belongs to the next layer.
        if all(self._is_handed_on(values[self.middle]) for _, values in reads):
            return None
        column = []
        for layer, value in enumerate(reads[0][1]):
            alike = [
                user
                for use in value.uses
                if (user := use.operation) in self.index.places
                and user not in self.taken
                and self.index.form_of(user) == self.index.form_of(op)
                and all(operands_of(user)[at] is values[layer] for at, values in reads)
            ]
            if not alike:
                return None
            column.append(op if layer == self.middle else min(alike, key=self.index.places.__getitem__))
        strangers = [
            values[self.middle].owner
            for values in inputs_of_column(tuple(column))
            if values[self.middle] not in self.known and len({*values}) > 1
        ]
        # Within a run, an op that no column has yet is the neighbour's last. Outside, it is likely part of a sum over
        # all layers, for which each would have to wait.
        is_within = any(self.index.places[op] in span for span in self.spans)
        barred = self.taken if is_within else self.after_products
        return tuple(column) if barred.isdisjoint(strangers) and len({*column}) == len(column) else None

    def _is_handed_on(self, value: SSAValue) -> bool:
        users = [use.operation for use in value.uses]
        return value.owner in self.columns and any(op in self.taken and op not in self.columns for op in users)
