"""Matching the ops of a tower's layers. A *column* is one op of each layer, all of the same form.

Columns grow from the products, to what they read and to what reads them, which takes in the optimiser's update however
its ops are ordered. Any set of columns gives a right program. A better one leaves less to be compiled beside them.
"""

from collections.abc import Sequence
from functools import cache
from heapq import heappop, heappush
from itertools import accumulate
from operator import attrgetter
from typing import Any

from xdsl.ir import Block, OpResult, SSAValue

from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of
from lazyhlo.passes.analysis.likeness import form_of, inputs_of
from lazyhlo.passes.layers.towers import Tower

Column = tuple[Any, ...]
Values = tuple[SSAValue, ...]
"""One value for each layer."""
# A layer's ops are told from those of the layer before it and the one after.
_LAYERS_IN_WINDOW = 3


def match_columns(block: Block, towers: Sequence[Tower]) -> list[list[Column]]:
    """The columns of each tower, each after those that it reads."""
    index, taken = _Index(block), {op for tower in towers for op in _products(tower)}
    found = []
    for tower in towers:
        taken -= _products(tower)
        tried = []
        # The first layer often needs no gradient of its input. It is left out if the others have ops that it lacks.
        choices = tower, tower[1:], tower[:-1], tower[1:-1]
        for layers in [each for each in choices if len(each) >= _LAYERS_IN_WINDOW]:
            tried.append(growth := _Growth(index, layers, {*taken}))
            if not growth.missed:
                break
        best = min(tried, key=attrgetter("missed"))
        taken = best.taken
        found.append([best.columns[op] for op in sorted(best.columns, key=index.places.__getitem__)])
    return found


def inputs_of_column(column: Column) -> list[Values]:
    return [*zip(*map(inputs_of if column[0].regions else operands_of, column), strict=True)]


def makers_of(values: Sequence[Any]) -> Column | None:
    """The ops of which `values` are the same result."""
    if all(isinstance(value, OpResult) for value in values) and len({value.index for value in values}) == 1:
        return tuple([value.op for value in values])
    return None


def _products(tower: Tower) -> set[Any]:
    return {op for layer in tower for trip in layer for op in trip}


class _Index:
    def __init__(self, block: Block) -> None:
        self.ops = ops_of(block)[:-1]
        self.places = {op: place for place, op in enumerate(self.ops)}
        self.form_of = cache(form_of)
        self.makers = [[value.owner for value in operands_of(op)] for op in self.ops]

    def readers(self, value: SSAValue) -> list[int]:
        return [self.places[use.operation] for use in value.uses if use.operation in self.places]

    def window(self, run: list[Column], layer: int, counted: set[Any]) -> range:
        """The places of one layer's ops in a run. It begins and ends where the fewest bytes pass to a neighbour."""
        firsts, lasts = ([self.places[op] for op in column[layer - 1 : layer + 2]] for column in (run[0], run[-1]))
        is_forward = firsts[0] < firsts[1]
        firsts, lasts = sorted(firsts), sorted(lasts)
        changes = [0] * (lasts[2] - firsts[0] + 2)
        for place in range(firsts[0], lasts[2]):
            for value in self.ops[place].results if self.ops[place] in counted else ():
                end = max([reader for reader in self.readers(value) if reader <= lasts[2]], default=place)
                size = type_.nbytes if isinstance(type_ := type_of(value), Tensor) else 0
                changes[place + 1 - firsts[0]] += size
                changes[end + 1 - firsts[0]] -= size
        passing = dict(enumerate(accumulate(changes), firsts[0]))
        # A norm that ends a layer passes on as much as it gets. It is the layer's last op, and its gradient the first.
        gaps = (range(lasts[at] + 1, firsts[at + 1] + 1)[:: -1 if is_forward else 1] for at in (0, 1))
        return range(*(min(gap, key=passing.__getitem__) for gap in gaps))


class _Growth:
    """One tower's columns. They are found for a layer in the middle, which has a neighbour on each side."""

    def __init__(self, index: _Index, tower: Tower, taken: set[Any]) -> None:
        self.index, self.taken, self.middle = index, taken, len(tower) // 2
        self.after_products = _products(tower)
        for op, makers in zip(index.ops, index.makers, strict=True):
            if not self.after_products.isdisjoint(makers):
                self.after_products.add(op)
        runs = [[*zip(*run, strict=True)] for run in zip(*tower, strict=True)]
        place = index.places.__getitem__
        self.spans = [range(min(map(place, run[0])), max(map(place, run[-1]))) for run in runs]
        self.within = {index.ops[at] for run in runs for at in index.window(run, self.middle, self.after_products)}
        self.columns: dict[Any, Column] = {}
        self.known: dict[SSAValue, Values] = {}
        """For each value that the middle layer computes or gets from a neighbour, that of every layer."""
        self.readers: list[int] = []
        """A heap of the places of the ops that read those."""
        for run in runs:
            for column in run:
                self._claim(column)
        self._grow()
        self.missed = len((self.within & self.after_products) - taken)
        """How many ops of one layer are in no column."""

    def _grow(self) -> None:
        settled = 0
        while settled < len(self.columns):
            new, settled = [*self.columns.values()][settled:], len(self.columns)
            for column in new:
                self._claim_sources(column)
            while self.readers and settled == len(self.columns):
                op = self.index.ops[heappop(self.readers)]
                if op not in self.taken and self._may_be_own(op) and (found := self._column_of_reader(op)):
                    self._claim(found)

    def _may_be_own(self, op: Any) -> bool:
        is_in_a_run = op in self.after_products and any(self.index.places[op] in span for span in self.spans)
        return op in self.within or not is_in_a_run

    def _claim(self, column: Column) -> None:
        self.taken.update(column)
        self.columns[column[self.middle]] = column
        for values in zip(*(op.results for op in column), strict=True):
            self._learn(values)

    def _learn(self, values: Values) -> None:
        if values[self.middle] not in self.known:
            self.known[values[self.middle]] = values
            for place in self.index.readers(values[self.middle]):
                heappush(self.readers, place)

    def _claim_sources(self, column: Column) -> None:
        for values in inputs_of_column(column):
            maker = values[self.middle].owner
            if maker in self.columns or len({*values}) < len(values):
                continue
            if (makers := makers_of(values)) and self._may_be_own(maker) and self._is_free(makers):
                self._claim(makers)
            elif maker in self.after_products:
                self._learn(values)

    def _is_free(self, column: Column) -> bool:
        is_unclaimed = self.taken.isdisjoint(column) and len({*column}) == len(column)
        return is_unclaimed and len({*map(self.index.form_of, column)}) == 1

    def _column_of_reader(self, op: Any) -> Column | None:
        """In each layer, the first op like `op` that reads of that layer what `op` reads of the middle one."""
        reads = [(at, self.known[value]) for at, value in enumerate(op.operands) if value in self.known]
        column, form = [], self.index.form_of(op)
        for layer, value in enumerate(reads[0][1]):
            alike = (
                user
                for user in map(self.index.ops.__getitem__, sorted(self.index.readers(value)))
                if user not in self.taken
                and self.index.form_of(user) == form
                and all(operands_of(user)[at] is values[layer] for at, values in reads)
            )
            column.append(op if layer == self.middle else next(alike, None))
        if None in column or len({*column}) < len(column):
            return None
        # Outside the runs, a stranger is likely part of a sum over all layers, for which each would have to wait.
        inputs = () if op in self.within else inputs_of_column(tuple(column))
        strangers = [each[self.middle] for each in inputs if each[self.middle] not in self.known and len({*each}) > 1]
        return None if any(value.owner in self.after_products for value in strangers) else tuple(column)
