"""How a cut along one index passes through an op, from its results to its operands.

The dimension rules say that. A slice, a pad, a gather and a scatter can be cut along some indices that their rules
refuse, by moving the piece or the positions in it.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.dimensions import Axes, DimensionRule, Index, Role
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.ops.reduction import combiner_of
from lazyhlo.ir.types import Tensor, type_of, types_of
from lazyhlo.ir.xdsl_adapter import operands_of
from lazyhlo.passes.analysis.tasks import ModuleFacts, can_repeat, reads_of

LAYOUTS = (ops.ReshapeOp, ops.TransposeOp, ops.MaterializeOp)


class Cut(NamedTuple):
    """A dimension seen as `outer` x some size x `inner`, of which a piece has a part of the middle factor."""

    dimension: int
    outer: int = 1
    inner: int = 1
    shift: int = 0
    """How far the piece lies beyond that of the loop. What then falls outside the value is arbitrary."""


class Step(NamedTuple):
    """An op that runs on pieces. Its index is factored like the dimension of a `Cut`."""

    op: Any
    along: Index | None
    """None if the op is only copied into the loop."""
    outer: int = 1
    inner: int = 1
    shift: int = 0

    @property
    def size(self) -> int:
        assert self.along
        return self.along.size // (self.outer * self.inner)


class Cuts:
    """The ways to cut the ops of one block."""

    def __init__(self, facts: ModuleFacts) -> None:
        self.facts = facts
        self._rules: dict[LazyOp, DimensionRule | None] = {}
        self._makers: dict[tuple[SSAValue, Cut], Step | None] = {}
        self._edges: dict[int, set[int]] = defaultdict(set)
        """For a size, the products of its leading factors that some op or sharding tells apart."""

    def rule(self, op: LazyOp) -> DimensionRule | None:
        """None for an op that must run once and whole."""
        if op not in self._rules:
            values = [*operands_of(op), *op.results]
            is_plain = (
                bool(op.results)
                and op not in self.facts.effects
                and can_repeat(op)
                and not isinstance(op, ops.TransferOp)
                and all(isinstance(type_, Tensor) and type_.size for type_ in types_of(values))
                and all(value in values or isinstance(value.owner, ops.ConstantOp) for value in reads_of(op))
            )
            self._rules[op] = op.dimension_rule() if is_plain else None
        return self._rules[op]

    def weight(self, value: SSAValue) -> int:
        """Its bytes, counting at least four an element: a mask is as much in the way as what it masks."""
        type_ = type_of(value)
        if not isinstance(type_, Tensor) or not type_.size:
            return 0
        return self.facts.bytes_of(value) * max(4 * type_.size, type_.nbytes) // type_.nbytes

    def learn_factors(self, block_ops: Iterable[LazyOp]) -> None:
        """Note how these ops and their shardings factor dimensions, so that `steps_of` offers cuts that fit them."""
        merged = set()
        for op in block_ops:
            if rule := self.rule(op):
                for value, axes in zip([*operands_of(op), *op.results], rule.operands + rule.results, strict=True):
                    merged |= {tuple(index.size for index in indices) for indices in axes if len(indices) > 1}
                    shape = tensor_of(value).shape
                    merged |= {(parts, shape[at] // parts) for at, parts in self.facts.splits_of(value).items()}
        # The second round carries what the first found to the sizes that share a factor with it.
        for sizes in 2 * sorted(merged):
            before, edges = 1, self._edges[math.prod(sizes)]
            for size in sizes:
                own = self._edges[size]
                own |= {edge // before for edge in edges if edge % before == 0 and before * size % edge == 0}
                edges |= {before * edge for edge in (1, *own)}
                before *= size

    def steps_of(self, op: LazyOp) -> Iterator[Step]:
        """Each way to run `op` in pieces that are written or accumulated into whole results."""
        rule = self.rule(op)
        for index in rule.indices if rule else ():
            if _is_cuttable(op, index, rule) or is_looked_up(op, index, rule):
                edges = sorted({1, index.size, *self._edges.get(index.size, ())})
                for outer in edges:
                    for edge in reversed(edges):
                        step = Step(op, index, outer, index.size // edge)
                        if edge > outer and edge % outer == 0 and self._is_allowed(step):
                            yield step

    def step_for(self, value: SSAValue, cut: Cut) -> Step | None:
        """The step that makes a piece of `value`, if its op can."""
        if (value, cut) not in self._makers:
            self._makers[value, cut] = self._find_step(value, cut)
        return self._makers[value, cut]

    def _find_step(self, value: SSAValue, cut: Cut) -> Step | None:
        op: Any = value.owner
        rule = self.rule(op)
        if not rule:
            return None
        indices, before = rule.results[op.results.index(value)][cut.dimension], 1
        if len(indices) == 1 and (_is_moved(op, cut) or is_looked_up(op, indices[0], rule)):
            step = Step(op, indices[0], cut.outer, cut.inner, cut.shift)
            return step if self._is_allowed(step) else None
        size = tensor_of(value).shape[cut.dimension]
        for index in indices:
            after = size // (before * index.size)
            if _is_cuttable(op, index, rule) and cut.outer % before == 0 and cut.inner % after == 0:
                step = Step(op, index, cut.outer // before, cut.inner // after, cut.shift)
                return step if self._is_allowed(step) else None
            before *= index.size
        return None

    def of_operands(self, step: Step) -> list[Cut | None]:
        """None for an operand that each piece reads whole."""
        if step.along is None:
            return [None] * len(step.op.operands)
        rule = self._rules[step.op]
        assert rule
        cuts = [_cut_of(step, axes) for axes in rule.operands]
        if step.along.role is Role.SLIDING and (cut := cuts[0]):
            at, op = cut.dimension, step.op
            moved = op.start_indices[at] if isinstance(op, ops.SliceOp) else -op.edge_padding_low[at]
            cuts[0] = cut._replace(shift=cut.shift + moved)
        return cuts

    def of_results(self, step: Step) -> list[Cut | None]:
        """None for a result that is accumulated."""
        if step.along is None:
            return [None] * len(step.op.results)
        rule = self._rules[step.op]
        assert rule
        return [_cut_of(step, axes) for axes in rule.results]

    def _is_allowed(self, step: Step) -> bool:
        """Whether each device has its share of each piece, so that no data moves between them."""
        assert step.along
        if step.along.role is Role.SLIDING and step.outer * step.inner > 1:
            return False
        values = [*operands_of(step.op), *step.op.results]
        return not any(map(self.facts.splits_of, values)) or all(
            cut.outer % self.facts.splits_of(value).get(cut.dimension, 1) == 0
            for value, cut in zip(values, self.of_operands(step) + self.of_results(step), strict=True)
            if cut
        )


def _cut_of(step: Step, axes: Axes) -> Cut | None:
    for dimension, indices in enumerate(axes):
        if step.along in indices:
            sizes, at = [index.size for index in indices], indices.index(step.along)
            outer, inner = step.outer * math.prod(sizes[:at]), step.inner * math.prod(sizes[at + 1 :])
            return Cut(dimension, outer, inner, step.shift)
    return None


def _is_cuttable(op: LazyOp, index: Index, rule: Any) -> bool:
    if not index.can_cut or not 1 < index.size < 2**31:
        return False
    if index.role is Role.REDUCED and isinstance(op, ops.ScatterOp):
        # Pieces reorder the updates, and of two that overwrite one place the last must still win.
        return bool(op.unique_indices or combiner_of(op.regions[0]))
    if index.role is Role.REDUCED:
        return isinstance(op, ops.ReduceOp) or rule.combiner is ops.AddOp
    is_in_all = all(any(index in indices for indices in axes) for axes in rule.results)
    return is_in_all and (index.role is Role.MAPPED or isinstance(op, ops.IotaOp))


def _is_moved(op: Any, cut: Cut) -> bool:
    """Whether a piece of the result is a piece of the operand from another place."""
    at = cut.dimension
    if isinstance(op, ops.SliceOp):
        return op.strides[at] == 1 and tensor_of(op.operand).shape[at] != tensor_of(op.result).shape[at]
    return (
        isinstance(op, ops.PadOp)
        and not op.interior_padding[at]
        and any((op.edge_padding_low[at], op.edge_padding_high[at]))
    )


def is_looked_up(op: Any, index: Index, rule: Any) -> bool:
    """Whether `op` is a gather or a scatter that picks single positions along `index`."""
    if isinstance(op, ops.GatherOp):
        picked, indices = set(op.start_index_map) & set(op.collapsed_slice_dims), op.start_indices
    elif isinstance(op, ops.ScatterOp) and len(op.results) == 1:
        picked, indices = set(op.scatter_dims_to_operand_dims) & set(op.inserted_window_dims), op.scatter_indices
    else:
        return False
    is_wide = tensor_of(indices).dtype in dtypes.SIGNED and dtypes.BITS[tensor_of(indices).dtype] >= 32
    return is_wide and 1 < index.size < 2**30 and any(rule.operands[0][at] == (index,) for at in picked)
