"""Matching the ops of a tower's layers. A *column* is one op of each layer, all of the same form.

Columns grow from the products, to what they read and to what reads them, which takes in the optimiser's update however
its ops are ordered. Any set of columns gives a right program. A better one leaves less to be compiled beside them.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from xdsl.ir import Block, OpResult, SSAValue

from lazyhlo.ir.xdsl_adapter import ops_of
from lazyhlo.passes.analysis.likeness import form_of, inputs_of
from lazyhlo.passes.layers.towers import VIEWS, Tower

Column = tuple[Any, ...]
Values = tuple[SSAValue, ...]
"""One value for each layer."""


def match_columns(block: Block, towers: Sequence[Tower]) -> list[list[Column]]:
    """The columns of each tower, each after those that it reads."""
    matcher = _Matcher(block)
    seeds = [[[*zip(*run, strict=True)] for run in zip(*tower, strict=True)] for tower in towers]
    for runs in seeds:
        matcher.column_of |= {op: column for run in runs for column in run for op in column}
    return [matcher.grow(runs) for runs in seeds]


def inputs_of_column(column: Column) -> list[Values]:
    return [*zip(*map(inputs_of, column), strict=True)]


def makers_of(values: Values) -> Column | None:
    """The ops of which `values` are the same result."""
    is_alike = all(isinstance(value, OpResult) and value.index == values[0].index for value in values)  # type: ignore[attr-defined]
    return tuple([value.owner for value in values]) if is_alike else None


class _Matcher:
    def __init__(self, block: Block) -> None:
        self.ops = ops_of(block)[:-1]
        self.places = {op: place for place, op in enumerate(self.ops)}
        self.column_of: dict[Any, Column] = {}
        self.form_of = cache(form_of)

    def grow(self, runs: list[list[Column]]) -> list[Column]:
        columns = [column for run in runs for column in run]
        # A layer in the middle has other layers on both sides, so all of its ops lie within the runs.
        middle = len(columns[0]) // 2
        spans = [
            range(min(self.places[op] for op in run[0]), max(self.places[op] for op in run[-1])) for run in runs
        ]
        columns += self._sources(runs[0])
        columns += self._sources(columns, VIEWS)
        own = {column[middle]: column for column in columns}
        after_products = {op for run in runs for column in run for op in column}
        for op in self.ops:
            makers = [value.owner for value in op.operands]
            if not after_products.isdisjoint(makers):
                after_products.add(op)
            reads = [value for value in op.operands if value.owner in own]
            # What reads only the layer's output belongs to the next layer.
            if op in self.column_of or all(self._is_handed_on(value, own) for value in reads):
                continue
            column = self._counterparts(op, own)
            is_within = any(self.places[op] in span for span in spans)
            # Outside the runs, such an input is likely a sum over all layers, which each would have to wait for.
            is_entangled = not is_within and any(maker in after_products and maker not in own for maker in makers)
            if column and not (is_entangled and _reads_other_layers(column, own, middle, after_products)):
                self._claim(column)
                own[column[middle]] = column
                columns.append(column)
        columns += self._sources(columns)
        return sorted(columns, key=lambda column: self.places[column[middle]])

    def _claim(self, column: Column) -> None:
        self.column_of |= dict.fromkeys(column, column)

    def _is_handed_on(self, value: SSAValue, own: dict[Any, Column]) -> bool:
        return any(use.operation in self.column_of and use.operation not in own for use in value.uses)

    def _sources(self, columns: list[Column], kinds: tuple[type, ...] = (object,)) -> list[Column]:
        """Claim the columns of these kinds that these read, and those that they read in turn."""
        found, waiting = [], [*columns]
        while waiting:
            for column in filter(None, map(makers_of, inputs_of_column(waiting.pop()))):
                is_free = self.column_of.keys().isdisjoint(column) and len({*column}) == len(column)
                if is_free and isinstance(column[0], kinds) and len({*map(self.form_of, column)}) == 1:
                    self._claim(column)
                    found.append(column)
                    waiting.append(column)
        return found

    def _counterparts(self, op: Any, own: dict[Any, Column]) -> Column | None:
        """In each layer, the first op like `op` that reads of its layer what `op` reads of the middle one."""
        reads = [(at, own[value.owner], value.index) for at, value in enumerate(op.operands) if value.owner in own]
        (_, makers, index), form, column = reads[0], self.form_of(op), []
        for layer, maker in enumerate(makers):
            alike = [
                user
                for use in maker.results[index].uses
                if (user := use.operation) in self.places
                and user not in self.column_of
                and self.form_of(user) == form
                and all(user.operands[at] is read[layer].results[result] for at, read, result in reads)
            ]
            if not alike:
                return None
            column.append(op if op in alike else min(alike, key=self.places.__getitem__))
        return tuple(column) if len({*column}) == len(column) else None


def _reads_other_layers(column: Column, own: dict[Any, Column], middle: int, after_products: set[Any]) -> bool:
    """Whether it reads something that products have led to, and that is neither its layer's nor the same for all."""
    return any(
        values[middle].owner in after_products and values[middle].owner not in own and len({*values}) > 1
        for values in inputs_of_column(column)
    )
