"""A convolution over an input with holes, as convolutions without them.

With holes that spread the input by `d`, the outputs at each phase modulo `d` meet real elements only under every
`d`-th tap. Counted from the kernel's end, phase `p` of output `j` is the sum of tap `p + d * m` times input `j - m`.
Phases with equally many taps make one convolution, and along each axis there are at most two such classes.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.ops.windows import Window
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.rewrites.convolution_parts import Convolution


class _Class(NamedTuple):
    phases: range
    taps: int


def by_phases(conv: Convolution, build: Build) -> SSAValue:
    """`conv` has neither strides nor a dilated kernel."""
    rank, windows = len(conv.spatial), conv.windows
    image = conv.image(build, "b", *conv.spatial, "f")
    kernel = build.reverse(conv.kernel(build, *conv.spatial, "i", "o"), range(rank))

    def assembled(chosen: list[_Class]) -> SSAValue:
        """Gives `[b, j0, p0, j1, p1, ..., o]`."""
        if len(chosen) == rank:
            return _one_class(conv, build, image, kernel, chosen)
        parts = [assembled([*chosen, each]) for each in _classes(windows[len(chosen)])]
        return build.concatenate(parts, 2 + 2 * len(chosen))

    result = assembled([])
    if tensor_of(result).dtype in dtypes.FLOAT:
        axes = [*range(2, 2 * rank + 1, 2), 2 * rank + 1]
        result = build(ops.AddOp, result, build.broadcast(_products_with_holes(conv, build), shape_of(result), axes))
    lengths = [len(_blocks(window)) * window.base_dilation for window in windows]
    result = build.reshape(result, [conv.size("b"), *lengths, conv.size("o")])
    starts = [_first_output(window) % window.base_dilation for window in windows]
    kept = {axis + 1: range(start, start + windows[axis].positions) for axis, start in enumerate(starts)}
    return conv.as_result(build, build.slice(result, kept), ["b", *conv.spatial, "f"])


def _classes(window: Window) -> list[_Class]:
    taps, longer = divmod(window.size, window.base_dilation)
    both = [_Class(range(longer), taps + 1), _Class(range(longer, window.base_dilation), taps)]
    return [each for each in both if each.phases]


def _first_output(window: Window) -> int:
    return window.size - 1 - window.low


def _blocks(window: Window) -> range:
    """The values of `j` that the outputs have."""
    first = _first_output(window)
    return range(first // window.base_dilation, (first + window.positions - 1) // window.base_dilation + 1)


def _one_class(
    conv: Convolution, build: Build, image: SSAValue, kernel: SSAValue, chosen: Sequence[_Class]
) -> SSAValue:
    rank, windows, blocks = len(chosen), conv.windows, list(map(_blocks, conv.windows))
    phases, taps = [len(each.phases) for each in chosen], [each.taps for each in chosen]
    shape = [conv.size("b"), *itertools.chain(*zip(map(len, blocks), phases, strict=True)), conv.size("o")]
    if not all(taps):
        return build.full(shape, 0, tensor_of(image).dtype)
    for axis in reversed(range(rank)):
        kernel = _taps_by_phase(build, kernel, axis, chosen[axis], windows[axis].base_dilation)
    # From [m0, p0, m1, p1, ..., i, group, o] to [*m, i, group, *p, o].
    kernel = build.reshape(kernel, [*shape_of(kernel)[:-1], conv.groups, conv.group_outputs])
    order = [*range(0, 2 * rank + 1, 2), 2 * rank + 1, *range(1, 2 * rank, 2), 2 * rank + 2]
    kernel = build.reshape(build.transpose(kernel, order), [*taps, conv.size("i"), math.prod(phases) * conv.size("o")])
    padding = [
        (each - 1 - js.start, js.stop - window.base) for each, js, window in zip(taps, blocks, windows, strict=True)
    ]
    layouts = (("b", *conv.spatial, "f"), (*conv.spatial, "i", "o"), ("b", *conv.spatial, "f"))
    kernel = build.reverse(kernel, range(rank))
    (result,) = build.like(conv.op, image, kernel, dimension_numbers=layouts, lhs_dilation=None, padding=padding)
    # From [b, *j, group, *p, o] to [b, j0, p0, j1, p1, ..., group, o].
    result = build.reshape(result, [*shape_of(result)[:-1], conv.groups, *phases, conv.group_outputs])
    interleaved = itertools.chain(*zip(range(1, rank + 1), range(rank + 2, 2 * rank + 2), strict=True))
    return build.reshape(build.transpose(result, [0, *interleaved, rank + 1, 2 * rank + 2]), shape)


def _taps_by_phase(build: Build, kernel: SSAValue, axis: int, chosen: _Class, spread: int) -> SSAValue:
    """Split `axis` into the class's taps and its phases."""
    shape, (phases, taps) = shape_of(kernel), chosen
    split = [*shape[:axis], taps, len(phases), *shape[axis + 1 :]]
    if len(phases) == 1 or taps == 1:
        kept = range(phases.start, shape[axis], spread) if len(phases) == 1 else phases
        return build.reshape(build.slice(kernel, {axis: kept}), split)
    whole = build.pad(kernel, 0, {axis: (0, taps * spread - shape[axis], 0)})
    return build.slice(build.reshape(whole, [*shape[:axis], taps, spread, *shape[axis + 1 :]]), {axis + 1: phases})


def _products_with_holes(conv: Convolution, build: Build) -> SSAValue:
    """For each phase and output feature, what the taps that fall on holes add: zero, or NaN if one is not finite."""
    spreads, outputs = [window.base_dilation for window in conv.windows], conv.size("o")
    labels, rank = conv.op.dimension_numbers[1], len(spreads)
    by_tap = build.sum(build(ops.MultiplyOp, conv.op.rhs, 0), [labels.index("i")])
    by_tap = build.arrange(by_tap, [label for label in labels if label != "i"], [*conv.spatial, "o"])
    special = build.reverse(build.convert(build.compare(by_tap, "NE", 0), "i32"), range(rank))
    edges = {axis: (0, -window.size % window.base_dilation, 0) for axis, window in enumerate(conv.windows)}
    special = build.pad(special, 0, edges)
    split = [
        each for size, spread in zip(shape_of(special), spreads, strict=False) for each in (size // spread, spread)
    ]
    in_phase = build.sum(build.reshape(special, [*split, outputs]), range(0, 2 * rank, 2))
    in_all = build.broadcast(build.sum(in_phase, range(rank)), shape_of(in_phase), [rank])
    zeros = build.full(shape_of(in_phase), 0, tensor_of(by_tap).dtype)
    return build(ops.MaterializeOp, build(ops.SelectOp, build.compare(in_all, "GT", in_phase), math.nan, zeros))
