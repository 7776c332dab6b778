"""Gathers and scatters that a cheaper op can do, and a description of those that pick whole rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.types import types_of
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.matching import is_elementwise, made_by
from lazyhlo.passes.framework.rules import Family
from lazyhlo.passes.rewrites.folding import value_of

family = Family()


class Rows(NamedTuple):
    """`indices` picks along `axis` of `table`. The table's other dimensions are `within` of what is picked."""

    table: SSAValue
    axis: int
    indices: SSAValue
    vector_axis: int
    within: Sequence[int]

    @staticmethod
    def gathered(value: SSAValue) -> "Rows | None":
        op = made_by(value, ops.GatherOp)
        if not op or op.operand_batching_dims or op.collapsed_slice_dims != op.start_index_map:
            return None
        return Rows._of(op.operand, op.start_index_map, op.start_indices, op.index_vector_dim, op.offset_dims, value)

    @staticmethod
    def scattered(op: ops.ScatterOp) -> "Rows | None":
        axes = op.scatter_dims_to_operand_dims
        if len(op.results) > 1 or op.input_batching_dims or op.inserted_window_dims != axes:
            return None
        table, indices, updates = op.operands
        is_uniform = tensor_of(table).dtype == tensor_of(op.result).dtype
        return (
            Rows._of(table, axes, indices, op.index_vector_dim, op.update_window_dims, updates) if is_uniform else None
        )

    @staticmethod
    def _of(
        table: SSAValue,
        axes: Sequence[int],
        indices: SSAValue,
        vector_axis: int,
        within: Sequence[int],
        picked: SSAValue,
    ) -> "Rows | None":
        rest = [size for axis, size in enumerate(shape_of(table)) if axis not in axes]
        is_whole = len(axes) == 1 and rest == [shape_of(picked)[axis] for axis in within] and tensor_of(table).size
        is_wide = tensor_of(indices).dtype in ("i32", "i64") and tensor_of(table).size < 2**31
        return Rows(table, axes[0], indices, vector_axis, within) if is_whole and is_wide else None

    @property
    def repeats(self) -> float:
        """How often each row is picked, on average."""
        return max(tensor_of(self.indices).size, 1) / shape_of(self.table)[self.axis]

    def split(self, labels: Sequence[int]) -> tuple[list[int], list[int]]:
        """Of the labels of what is picked, those that the indices have, and those that the table has."""
        return [label for axis, label in enumerate(labels) if axis not in self.within], [
            labels[axis] for axis in self.within
        ]

    def with_row(self, labels: Sequence[int], row: int) -> list[int]:
        return [*labels[: self.axis], row, *labels[self.axis :]]

    def clamped(self, build: Build) -> "Rows":
        """The indices as a gather takes them. A scatter would drop those out of range."""
        last = shape_of(self.table)[self.axis] - 1
        return self._replace(indices=build(ops.MinimumOp, build(ops.MaximumOp, self.indices, 0), last))

    def gather(self, build: Build, table: SSAValue) -> SSAValue:
        """The same rows along the first dimension of another table. The indices' dimensions come first."""
        first = self._index_rank()
        return build(
            ops.GatherOp,
            table,
            self.indices,
            offset_dims=range(first, first + tensor_of(table).rank - 1),
            collapsed_slice_dims=[0],
            start_index_map=[0],
            index_vector_dim=self.vector_axis,
            slice_sizes=[1, *shape_of(table)[1:]],
        )

    def sum_by_row(self, build: Build, values: SSAValue) -> SSAValue:
        """The inverse of `gather`: for each row, the sum of the `values` that have its index."""
        first, dtype = self._index_rank(), tensor_of(values).dtype
        zeros = build.full([shape_of(self.table)[self.axis], *shape_of(values)[first:]], 0, dtype)
        scalars = [tensor_of(values).with_shape(())] * 2
        return build(
            ops.ScatterOp,
            zeros,
            self.indices,
            values,
            update_window_dims=range(first, tensor_of(values).rank),
            inserted_window_dims=[0],
            scatter_dims_to_operand_dims=[0],
            index_vector_dim=self.vector_axis,
            regions=[build.region(scalars, lambda build, a, b: [build(ops.AddOp, a, b)])],
        )

    def _index_rank(self) -> int:
        rank = tensor_of(self.indices).rank
        return rank - (self.vector_axis < rank)


def _is_simple(op: ops.ScatterOp) -> bool:
    """Whether it has one input of the result's type, which is not empty, and a body that can run on arrays."""
    is_uniform = types_of(op.results) == types_of(op.operands[:1]) and tensor_of(op.operands[-1]).size > 0
    return is_uniform and is_elementwise(op.regions[0])


@family.rule(ops.ScatterOp)
def scatter_as_update(op: ops.ScatterOp, build: Build) -> SSAValue | None:
    """A scatter of one box at a constant place, such as `x.at[2:5].add(y)`, is an update of a slice."""
    if not _is_simple(op) or op.input_batching_dims:
        return None
    (x, indices, updates), axes = op.operands, op.scatter_dims_to_operand_dims
    if tensor_of(indices).size != len(axes) or not axes or (start := value_of(indices)) is None:
        return None
    sizes = iter([shape_of(updates)[axis] for axis in op.update_window_dims])
    box = [1 if axis in op.inserted_window_dims else next(sizes) for axis in range(tensor_of(x).rank)]
    starts = dict(zip(axes, map(int, np.ravel(start)), strict=True))
    if not all(0 <= at <= min(shape_of(x)[axis] - box[axis], 2**31 - 1) for axis, at in starts.items()):
        return None
    old = build.slice(x, {axis: range(at := starts.get(axis, 0), at + size) for axis, size in enumerate(box)})
    (new,) = build.apply(op.regions[0], old, build.reshape(updates, box))
    return build.dynamic_update(x, new, {axis: build.constant(at, "i32") for axis, at in starts.items()})


@family.rule(ops.ScatterOp)
def scatter_as_select(op: ops.ScatterOp, build: Build) -> SSAValue | None:
    """Scattering one element into each row of a constant, as a loss's gradient does, is a select."""
    if not _is_simple(op) or not made_by(op.operands[0], ops.BroadcastInDimOp):
        return None
    (x, indices, updates), shape = op.operands, shape_of(op.result)
    rows = sorted(op.input_batching_dims)
    others = [axis for axis in range(len(shape)) if axis not in rows]
    places = [op.scatter_indices_batching_dims[op.input_batching_dims.index(axis)] for axis in rows]
    count, dtype = math.prod(shape[axis] for axis in rows), tensor_of(indices).dtype
    is_one_each = tensor_of(indices).size == tensor_of(updates).size == count and places == sorted(places)
    if (
        not is_one_each
        or list(op.scatter_dims_to_operand_dims) != others
        or len(others) != 1
        or dtypes.BITS[dtype] < 32
    ):
        return None
    at, new = (
        build.broadcast(build.reshape(each, [shape[axis] for axis in rows]), shape, rows) for each in (indices, updates)
    )
    is_hit = build.compare(at, "EQ", build.iota(shape, others[0], dtype))
    return build(ops.SelectOp, is_hit, *build.apply(op.regions[0], x, new), x)
