"""A convolution, taken apart for the rules that rewrite it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.ops.windows import Window, slide
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.rewrites.windows import padded_for

_ROLES_SWAPPED = ({"o": "b", "i": "f"}, {"b": "o", "f": "i"}, {"b": "f", "f": "b"})


@dataclass(frozen=True)
class Convolution:
    op: ops.ConvolutionOp
    spatial: list[str]
    windows: list[Window]

    @staticmethod
    def of(op: ops.ConvolutionOp) -> "Convolution":
        spatial = [str(axis) for axis in range(tensor_of(op.lhs).rank - 2)]
        image, kernel = (
            [shape_of(value)[labels.index(label)] for label in spatial]
            for value, labels in zip(op.operands, op.dimension_numbers, strict=False)
        )
        return Convolution(op, spatial, slide(image, kernel, op.attrs, ("lhs_dilation", "rhs_dilation")))

    def size(self, label: str) -> int:
        """Of the kernel's dimension `i` or `o`, or the result's `b`."""
        value, side = (self.op.result, 2) if label == "b" else (self.op.rhs, 1)
        return shape_of(value)[self.op.dimension_numbers[side].index(label)]

    @property
    def groups(self) -> int:
        return self.op.feature_group_count * self.op.batch_group_count

    @property
    def group_outputs(self) -> int:
        return self.size("o") // self.groups

    @property
    def taps(self) -> int:
        return math.prod(window.size for window in self.windows)

    @property
    def positions(self) -> int:
        return math.prod(window.positions for window in self.windows)

    @property
    def flops(self) -> int:
        return 2 * tensor_of(self.op.result).size * self.taps * self.size("i")

    @property
    def has_holes(self) -> bool:
        return any(window.base_dilation > 1 for window in self.windows)

    @property
    def is_depthwise(self) -> bool:
        """Whether each output feature reads one input feature, and few others read that one."""
        return self.size("i") == 1 and self.op.batch_group_count == 1 and self.group_outputs < 8

    @property
    def is_weight_gradient(self) -> bool:
        """Whether the kernel is in truth a batch of images, so that its input features lie outside its positions."""
        if self.groups > 1:
            return self.op.batch_group_count > 1
        if max(self.taps, self.positions) > 16 * min(self.taps, self.positions):
            return self.taps > self.positions
        labels = self.op.dimension_numbers[0]
        return labels[0] == "f" or (labels[0] != "b" and self.taps > self.positions)

    def image(self, build: Build, *labels: str) -> SSAValue:
        return build.arrange(self.op.lhs, self.op.dimension_numbers[0], labels)

    def kernel(self, build: Build, *labels: str) -> SSAValue:
        return build.arrange(self.op.rhs, self.op.dimension_numbers[1], labels)

    def as_result(self, build: Build, value: SSAValue, labels: Sequence[str]) -> SSAValue:
        """The op's result, from a value that has its elements in the order of `labels`."""
        wanted, shape = self.op.dimension_numbers[2], shape_of(self.op.result)
        return build.arrange(build.reshape(value, [shape[wanted.index(label)] for label in labels]), labels, wanted)


def parts_of(op: ops.ConvolutionOp) -> Convolution | None:
    """None unless the rules can rewrite `op`: it is not empty, has a window, and has one dtype that XLA sums in."""
    types = [tensor_of(value) for value in (*op.operands, op.result)]
    is_usual = {type_.dtype for type_ in types} in ({"f32"}, {"f64"}, {"i32"}, {"i64"}) and types[0].rank > 2
    is_indexable = all(0 < type_.size < 2**31 for type_ in types)
    return Convolution.of(op) if is_usual and is_indexable and not any(op.window_reversal or ()) else None


def swap_operands(op: ops.ConvolutionOp, build: Build) -> SSAValue:
    """The result of `op`, which has neither strides nor groups, by sliding its input over its kernel."""
    conv, (first, second, third) = Convolution.of(op), op.dimension_numbers
    windows = conv.windows
    padding = [(each.positions - 1 - each.low, each.dilated_base - each.span + each.low) for each in windows]
    (mirrored,) = build.like(
        op,
        op.rhs,
        op.lhs,
        dimension_numbers=[
            [roles.get(label, label) for label in labels]
            for roles, labels in zip(_ROLES_SWAPPED, (second, first, third), strict=True)
        ],
        padding=padding,
        lhs_dilation=[window.dilation for window in windows],
        rhs_dilation=[window.base_dilation for window in windows],
        precision_config=op.precision_config and op.precision_config[::-1],
    )
    fast = build.reverse(mirrored, [axis for axis, label in enumerate(third) if label.isdigit()])
    has_zeros = any(max(edges) > 0 or window.dilation > 1 for edges, window in zip(padding, windows, strict=True))
    if not has_zeros or tensor_of(op.lhs).dtype not in dtypes.FLOAT | dtypes.COMPLEX:
        return fast

    def unswapped(build: Build) -> Sequence[SSAValue]:
        image = padded_for(build, op.lhs, 0, dict(zip(map(first.index, conv.spatial), windows, strict=True)))
        return build.like(op, image, op.rhs, padding=None, lhs_dilation=None)

    # The zeros around and within the kernel make NaN of an infinity in the input, in results that never read it.
    numbers, true = build.compare(fast, "EQ", fast), build.constant(True, "i1")
    return build.branch(build.reduce(ops.AndOp, numbers, true, range(len(third))), lambda _: [fast], unswapped)[0]
