"""A graph as units: one for all layers of each tower, and one for the rest.

A layer's unit holds its forward pass, its backward pass and its update, so that the rules see in it all that they would
see in the whole graph. Units wait for each other in circles, and cannot be called until they are cut.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Attribute, Block, BlockArgument, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.dense import Dense
from lazyhlo.ir.functions import GraphOp
from lazyhlo.ir.module import Module, copy_op
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.ir.xdsl_adapter import append_op, ops_of
from lazyhlo.passes.analysis.likeness import inputs_of
from lazyhlo.passes.layers.columns import Column, Values, inputs_of_column, makers_of
from lazyhlo.passes.rewrites.op_kinds import DEAR, FUSIBLE, GENERATING, TRIGONOMETRIC

_MOST_REPEATED_IN_A_ROW = 8
_START = Tensor((), "i32")

Starts = tuple[int, ...]
"""For each layer, the place of its element in a vector."""


class Result(NamedTuple):
    """A result of one copy of a unit."""

    unit: Unit
    copy: int
    position: int


Source = BlockArgument | Result


@dataclass(eq=False)
class Unit:
    name: str
    copies: int
    body: Block = field(default_factory=Block)
    sources: list[Sequence[Source]] = field(default_factory=list)
    """For each parameter, what each copy gets."""
    results: list[SSAValue] = field(default_factory=list)
    module: Module = field(init=False)

    def new_parameter(self, type_: Attribute) -> SSAValue:
        return self.body.insert_arg(type_, len(self.body.args))

    def add(self, op: Any, inputs: Sequence[SSAValue]) -> Any:
        """Append a copy of `op` that reads `inputs`."""
        given = inputs_of(op)
        captured = dict(zip(given[len(op.operands) :], inputs[len(op.operands) :], strict=True))
        copy = copy_op(op, dict(zip(op.operands, inputs, strict=False)) | captured)
        if len({*given}) < len(given):
            # What is one value in this layer may be two in another.
            copy.operands = inputs[: len(op.operands)]
        append_op(self.body, copy)
        return copy

    def close(self) -> None:
        append_op(self.body, ops.ReturnOp.build(*self.results))
        self.module = Module.of([GraphOp.build("main", self.body)])


def units_of(graph: GraphOp, towers: Sequence[Sequence[Column]]) -> tuple[list[Unit], list[Result]]:
    """The units, of which the rest is first, and where the graph's results come from. The graph stays as it is."""
    rest = _Rest()
    layers = [_Layer(f"layer_{number}", columns, rest) for number, columns in enumerate(towers)]
    wanted = [each for layer in layers for values in layer.parameters for each in values if isinstance(each, SSAValue)]
    rest.copy_needed(graph, wanted)
    for layer in layers:
        layer.unit.sources = [[*map(rest.source_of, values)] for values in layer.parameters]
    results: dict[Result, None] = {}
    for value in graph.returned:
        source = rest.source_of(value)
        # Each of the graph's results needs a buffer of its own.
        results[source if isinstance(source, Result) and source not in results else rest.give(value)] = None
    units = [rest.unit, *(layer.unit for layer in layers)]
    for unit in units:
        unit.close()
    return units, [*results]


class _Layer:
    def __init__(self, name: str, columns: Sequence[Column], rest: _Rest) -> None:
        self.unit = Unit(name, len(columns[0]))
        self.parameters: dict[Values | Starts, SSAValue] = {}
        self._copies: dict[Column, Any] = {}
        self._positions: dict[SSAValue, int] = {}
        for column in columns:
            self._copy(column, _MOST_REPEATED_IN_A_ROW)
            rest.claimed |= {op: (self, column, layer) for layer, op in enumerate(column)}

    def result(self, column: Column, layer: int, index: int) -> Result:
        value = self._copies[column].results[index]
        if value not in self._positions:
            self._positions[value] = len(self.unit.results)
            self.unit.results.append(value)
        return Result(self.unit, layer, self._positions[value])

    def _copy(self, column: Column, depth: int) -> None:
        self._copies[column] = self.unit.add(column[0], [self._read(each, depth) for each in inputs_of_column(column)])

    def _read(self, values: Values, depth: int) -> SSAValue:
        column = makers_of(values)
        if column and column not in self._copies:
            if len({*column}) == 1 and depth and _is_free(column[0]):
                self._copy(column, depth - 1)
            elif all(map(_is_element, column)) and len({op.operand for op in column}) == 1:
                # Each layer has a seed of its own in the step's vector, and each slice would be a kernel.
                (vectors,), starts = inputs_of_column(column), tuple([op.start_indices[0] for op in column])
                operands = self._read(vectors, depth), self._parameter(starts, _START.attr)
                self._copies[column] = ops.DynamicSliceOp.build(*operands, slice_sizes=(1,))
                append_op(self.unit.body, self._copies[column])
        if column in self._copies:
            return self._copies[column].results[values[0].index]  # type: ignore[attr-defined, no-any-return]
        return self._parameter(values, values[0].type)

    def _parameter(self, given: Values | Starts, type_: Attribute) -> SSAValue:
        if given not in self.parameters:
            self.parameters[given] = self.unit.new_parameter(type_)
        return self.parameters[given]


def _is_element(op: Any) -> bool:
    return isinstance(op, ops.SliceOp) and not op.attrs.extra and tensor_of(op.result).shape == (1,)


def _is_free(op: Any) -> bool:
    """Whether each layer had better repeat an op that all share, since XLA would give it no buffer."""
    if isinstance(op, (*GENERATING, ops.ReshapeOp)) or _is_element(op):
        return True
    return (isinstance(op, ops.ConvertOp) and tensor_of(op.result).size == 1) or _is_generated(op, depth=4)


def _is_generated(op: Any, depth: int) -> bool:
    """Whether a few cheap ops make it from constants, as they do a causal mask."""
    is_cheap = isinstance(op, FUSIBLE) and not isinstance(op, (*DEAR, *TRIGONOMETRIC))
    return is_cheap and all(depth and _is_generated(value.owner, depth - 1) for value in op.operands)


class _Rest:
    def __init__(self) -> None:
        self.unit = Unit("rest", 1)
        self.claimed: dict[Any, tuple[_Layer, Column, int]] = {}
        self._values: dict[SSAValue | int, SSAValue] = {}
        self._given: dict[SSAValue | int, Result] = {}

    def copy_needed(self, graph: GraphOp, wanted: Sequence[SSAValue]) -> None:
        needed = {value.owner for value in (*wanted, *graph.returned)}
        own = [op for op in ops_of(graph.body)[:-1] if op not in self.claimed]
        for op in reversed(own):
            if op in needed:
                needed.update(value.owner for value in inputs_of(op))
        for op in filter(needed.__contains__, own):
            copy = self.unit.add(op, [*map(self._read, inputs_of(op))])
            self._values.update(zip(op.results, copy.results, strict=True))

    def source_of(self, value: Any) -> Source:
        if isinstance(value, BlockArgument):
            return value
        if isinstance(value, int) and value not in self._values:
            append_op(self.unit.body, constant := ops.ConstantOp.build(value=Dense.from_array(np.int32(value))))
            self._values[value] = constant.result
        elif not isinstance(value, int) and value.owner in self.claimed:
            layer, column, number = self.claimed[value.owner]
            return layer.result(column, number, value.index)
        return self._given.get(value) or self._given.setdefault(value, self.give(value))

    def give(self, value: SSAValue) -> Result:
        self.unit.results.append(self._read(value))
        return Result(self.unit, 0, len(self.unit.results) - 1)

    def _read(self, value: SSAValue) -> SSAValue:
        if value not in self._values:
            self._values[value] = self.unit.new_parameter(value.type)
            self.unit.sources.append([self.source_of(value)])
        return self._values[value]


def passes_only_tensors(unit: Unit) -> bool:
    return all(isinstance(type_of(value), Tensor) for value in (*unit.body.args, *unit.results))
