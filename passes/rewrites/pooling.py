"""Sliding reductions and their gradients, as slices and selects that XLA fuses and vectorises."""

import itertools
import math

from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.ops.windows import Window, slide
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.matching import combiner_of, is_all, is_elementwise
from lazyhlo.passes.framework.rules import Family
from lazyhlo.passes.rewrites.algebra import plain_combiner
from lazyhlo.passes.rewrites.windows import Grid, padded_for, shifted_slices

family = Family()

_MOST_TAPS = 32
# Each pass of a cumulative sum adds this many shifted copies. Past the longest, XLA's own tree is faster.
_RADIX, _LONGEST_SCAN = 4, 4096
# Below this many elements the time goes into starting kernels, and XLA's form has fewer.
_LEAST_ELEMENTS = 2048


def _moving(windows: list[Window]) -> dict[int, Window]:
    return {axis: window for axis, window in enumerate(windows) if window[1:] != (1, 1, 1, 1, 0, 0)}


def _windows_of(op: ops.ReduceWindowOp) -> dict[int, Window] | None:
    """The windows that are more than one element, if the rules can rewrite `op`."""
    x = op.operands[0]
    is_large = (
        tensor_of(op.results[0]).size and max(tensor_of(x).size, tensor_of(op.results[0]).size) >= _LEAST_ELEMENTS
    )
    if not is_large or not plain_combiner(op):
        return None
    # XLA sums 16-bit floats in f32.
    if tensor_of(x).dtype in ("f16", "bf16") and plain_combiner(op) in (ops.AddOp, ops.MultiplyOp):
        return None
    return _moving(slide(shape_of(x), op.window_dimensions, op.attrs, ("base_dilations", "window_dilations")))


@family.rule(ops.ReduceWindowOp)
def scan_by_shifts(op: ops.ReduceWindowOp, build: Build) -> SSAValue | None:
    """A cumulative sum, product or extreme combines copies that are shifted by 1, 4, 16, ... places."""
    windows = _windows_of(op)
    if not windows or len(windows) > 1:
        return None
    ((axis, window),), (x, neutral) = windows.items(), op.operands
    size, combiner = window.base, combiner_of(op.regions[0])
    if window[1:5] != (size, 1, 1, 1) or sorted(window[5:]) != [0, size - 1] or size > _LONGEST_SCAN:
        return None
    reach = 1
    while reach < size:
        shifts = [shift if window.low else -shift for shift in range(0, min(reach * _RADIX, size), reach)]
        x = build.fold(combiner, [build.pad(x, neutral, {axis: (shift, -shift, 0)}) for shift in shifts])
        reach *= _RADIX
    return x


@family.rule(ops.ReduceWindowOp)
def pool_as_reduction(op: ops.ReduceWindowOp, build: Build) -> SSAValue | None:
    """A window that covers its whole dimensions is a reduction."""
    windows = _windows_of(op)
    if not windows or any((each.size, *each[3:]) != (each.base, 1, 1, 0, 0) for each in windows.values()):
        return None
    x, neutral = op.operands
    return build.reshape(build.reduce(combiner_of(op.regions[0]), x, neutral, windows), shape_of(op.result))


@family.rule(ops.ReduceWindowOp)
def pool_by_slices(op: ops.ReduceWindowOp, build: Build) -> SSAValue | None:
    """Pooling combines shifted slices. A large window is taken one axis at a time."""
    windows = _windows_of(op)
    if windows is None or any(window.size > _MOST_TAPS for window in windows.values()):
        return None
    (x, neutral), combiner = op.operands, combiner_of(op.regions[0])
    x, grids = padded_for(build, x, neutral, windows), {axis: Grid.by_taps(each) for axis, each in windows.items()}
    is_small = math.prod(window.size for window in windows.values()) <= _MOST_TAPS // 2
    for together in [grids] if is_small else [{axis: grid} for axis, grid in grids.items()]:
        x = build.fold(combiner, [shifted for _, shifted in shifted_slices(build, x, together)])
    return x


@family.rule(ops.SelectAndScatterOp)
def unpool_by_selects(op: ops.SelectAndScatterOp, build: Build) -> SSAValue | None:
    """In max pooling's gradient each window notes the tap that it picks, and each element asks the windows over it."""
    windows = _moving(slide(shape_of(op.operand), op.window_dimensions, op.attrs))
    is_sum = combiner_of(op.regions[1]) is ops.AddOp and is_all(op.init_value, 0)
    is_usual = (
        tensor_of(op.result) is tensor_of(op.operand) and tensor_of(op.source).size and is_elementwise(op.regions[0])
    )
    if not (windows and is_sum and is_usual) or tensor_of(op.operand).size < _LEAST_ELEMENTS:
        return None
    if math.prod(each.size for each in windows.values()) > _MOST_TAPS or any(
        min(each[5:]) < 0 for each in windows.values()
    ):
        return None
    # A tap's number has a digit for each axis, with room for those that a stride reaches past the window's end.
    radices = [_overlaps(window) * window.stride for window in windows.values()]
    weights = dict(zip(windows, (math.prod(radices[place + 1 :]) for place in range(len(radices))), strict=True))
    return _gather_from_windows(op, build, windows, _picked_taps(op, build, windows, weights), weights)


def _overlaps(window: Window) -> int:
    """How many windows can cover one element."""
    return -(-window.size // window.stride)


def _picked_taps(
    op: ops.SelectAndScatterOp, build: Build, windows: dict[int, Window], weights: dict[int, int]
) -> SSAValue:
    """For each window the number of the tap that `select` ends with, or -1 if it covers only padding."""
    shape, grids = shape_of(op.source), {axis: Grid.by_taps(window) for axis, window in windows.items()}
    best, picked = None, build.full(shape, -1, "i32")
    is_padded = any(window.low or window.high for window in windows.values())
    for taps, candidate in shifted_slices(build, padded_for(build, op.operand, 0, windows), grids):
        takes = (
            build.full(shape, True, "i1")
            if best is None
            else build(ops.NotOp, *build.apply(op.regions[0], best, candidate))
        )
        if is_padded:
            inside = [
                _is_inside(build, shape, axis, windows[axis], tap) for axis, tap in zip(windows, taps, strict=True)
            ]
            takes = build.fold(ops.AndOp, [build(ops.OrOp, takes, build.compare(picked, "LT", 0)), *inside])
        number = sum(tap * weight for tap, weight in zip(taps, weights.values(), strict=True))
        picked = build(ops.SelectOp, takes, number, picked)
        best = candidate if best is None else build(ops.SelectOp, takes, candidate, best)
    return picked


def _is_inside(build: Build, shape: tuple[int, ...], axis: int, window: Window, tap: int) -> SSAValue:
    at = build(ops.AddOp, build(ops.MultiplyOp, build.iota(shape, axis), window.stride), tap - window.low)
    return build(ops.AndOp, build.compare(at, "GE", 0), build.compare(at, "LT", window.base))


def _gather_from_windows(
    op: ops.SelectAndScatterOp, build: Build, windows: dict[int, Window], picked: SSAValue, weights: dict[int, int]
) -> SSAValue:
    """Each pooled axis is split into blocks of one stride, and a block is covered by the windows that start near it."""
    blocks = {axis: -(-(window.low + window.base) // window.stride) for axis, window in windows.items()}
    edges = {axis: (_overlaps(window) - 1, blocks[axis] - window.positions, 0) for axis, window in windows.items()}
    picked, source = build.pad(picked, -1, edges), build.pad(op.source, 0, edges)
    shape, places = list[int](), list[int]()
    for axis, size in enumerate(shape_of(op.operand)):
        places.append(len(shape))
        shape += [blocks[axis], windows[axis].stride] if axis in windows else [size]
    phases = [build(ops.MultiplyOp, build.iota(shape, places[axis] + 1), weights[axis]) for axis in windows]
    own_tap, terms = build.fold(ops.AddOp, phases), []
    for back in itertools.product(*(range(_overlaps(window)) for window in windows.values())):
        steps = dict(zip(windows, back, strict=True))
        kept = {axis: range(start := edges[axis][0] - step, start + blocks[axis]) for axis, step in steps.items()}
        tap, value = (build.broadcast(build.slice(each, kept), shape, places) for each in (picked, source))
        offset = sum(step * windows[axis].stride * weights[axis] for axis, step in steps.items())
        terms.append(build(ops.SelectOp, build.compare(tap, "EQ", build(ops.AddOp, own_tap, offset)), value, 0))
    merged = [
        blocks[axis] * windows[axis].stride if axis in windows else size
        for axis, size in enumerate(shape_of(op.operand))
    ]
    total = build.reshape(build.fold(ops.AddOp, terms), merged)
    return build.slice(total, {axis: range(window.low, window.low + window.base) for axis, window in windows.items()})
