"""What the rules for convolutions and pooling share: ways to read every position of a sliding window."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.ops.windows import Window
from lazyhlo.passes.framework.building import Build, Operand, shape_of


class Grid(NamedTuple):
    """Along one axis, element `(i, j)` of the grid is element `i * outer_step + j * inner_step` of the operand."""

    outer: int
    outer_step: int
    inner: int
    inner_step: int

    @staticmethod
    def by_taps(window: Window) -> "Grid":
        return Grid(window.size, window.dilation, window.positions, window.stride)

    @staticmethod
    def by_positions(window: Window) -> "Grid":
        return Grid(window.positions, window.stride, window.size, window.dilation)

    @property
    def inner_span(self) -> int:
        return (self.inner - 1) * self.inner_step + 1

    @property
    def span(self) -> int:
        return (self.outer - 1) * self.outer_step + self.inner_span


def padded_for(build: Build, x: SSAValue, fill: Operand, windows: Mapping[int, Window]) -> SSAValue:
    """`x` with the padding and the holes of the windows along some of its axes."""
    return build.pad(x, fill, {axis: (each.low, each.high, each.base_dilation - 1) for axis, each in windows.items()})


def shifted_slices(build: Build, x: SSAValue, grids: Mapping[int, Grid]) -> Iterator[tuple[tuple[int, ...], SSAValue]]:
    """For each outer index of the grids, in row-major order, the slice of `x` along their inner indices."""
    for index in itertools.product(*(range(grid.outer) for grid in grids.values())):
        starts = {axis: at * grid.outer_step for at, (axis, grid) in zip(index, grids.items(), strict=True)}
        kept = {
            axis: range(starts[axis], starts[axis] + grid.inner_span, grid.inner_step) for axis, grid in grids.items()
        }
        yield index, build.slice(x, kept)


def stacked_slices(build: Build, x: SSAValue, grids: Mapping[int, Grid], corner: SSAValue | None = None) -> SSAValue:
    """All of `shifted_slices` as one value, whose first dimensions are the outer indices.

    The grids start at `corner`, which has an entry for each, or else at zero.
    """
    outer, rank = [grid.outer for grid in grids.values()], tensor_of(x).rank
    if math.prod(outer) == 1 and corner is None:
        ((_, only),) = shifted_slices(build, x, grids)
        return build.reshape(only, [*outer, *shape_of(only)])
    steps = [grid.outer_step for grid in grids.values()]
    starts = build.constant(np.moveaxis(np.indices(outer), 0, -1) * steps, "i32")
    if corner is not None:
        moved = build(ops.AddOp, starts, build.broadcast(corner, shape_of(starts), [len(outer)]))
        starts = build(ops.MaterializeOp, moved)
    boxes = build(
        ops.GatherOp,
        x,
        starts,
        offset_dims=range(len(outer), len(outer) + rank),
        start_index_map=list(grids),
        index_vector_dim=len(outer),
        slice_sizes=[grids[axis].inner_span if axis in grids else size for axis, size in enumerate(shape_of(x))],
    )
    kept = {len(outer) + axis: range(0, grid.inner_span, grid.inner_step) for axis, grid in grids.items()}
    return build.slice(boxes, kept)


def divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})
