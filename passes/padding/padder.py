"""Building the padded graph: which value stands for which, where its padding is, and how to mask or move that."""

import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from xdsl.ir import Block, SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.dense import Dense
from lazyhlo.ir.errors import Error
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.ir.xdsl_adapter import position_of, replace_operands
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.padding.marks import Marks
from lazyhlo.passes.padding.sizes import Axes, Axis, CannotPad, Factor, Product, Size, Within, room_of

Values = Sequence[SSAValue]
Fill = Dense | SSAValue | float


class Padder(Build):
    """Appends ops to a new block. Padding may hold anything, so an op that could see it gets a masked operand."""

    anchor: Any

    def __init__(self, marks: Marks) -> None:
        self.marks, self.made = marks, []
        self.new: dict[SSAValue, SSAValue] = {}
        """The value that stands for each one of the unpadded graph."""
        self.assumptions: dict[Product | Within, None] = {}
        self.merged: dict[Size, Axis] = {}
        """The way in which a reshape first made each size. A tensor that is born with that size is laid out alike."""
        self.fills: dict[SSAValue, Fill] = {}
        """What some values hold in all of their padding."""
        self._axes: dict[SSAValue, Axes] = {}
        self._known = ChainMap[Hashable, SSAValue]()

    @contextmanager
    def within(self, block: Block) -> Iterator[LazyOp]:
        """Append to `block`, and give its terminator, which has no operands yet."""
        outer, known = getattr(self, "anchor", None), self._known
        block.add_op(end := ops.ReturnOp.build())
        self.anchor, self._known = end, known.new_child()
        yield end
        self.anchor, self._known = outer, known

    def remembered(self, key: Hashable, make: Callable[[], SSAValue]) -> SSAValue:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def emit(self, record: type[LazyOp], /, *operands: SSAValue, **fields: Any) -> Sequence[SSAValue]:
        """An op whose regions may be copies from the unpadded graph, and still read its values."""
        results = self.op(record, *operands, **fields)
        for inner in walk(self.made[-1]) if fields.get("regions") else ():
            replace_operands(inner, self.new)
        return results

    def like(self, op: LazyOp, *operands: SSAValue, **changes: Any) -> Sequence[SSAValue]:
        fields = op.attrs.as_keywords() | {"regions": [region.clone() for region in op.regions]} | changes
        return self.emit(type(op), *operands, extra=op.attrs.extra, **fields)

    def constant(self, value: Any, dtype: str) -> SSAValue:
        return self.remembered((repr(value), dtype), lambda: Build.constant(self, value, dtype))

    def axes(self, x: SSAValue) -> Axes:
        type_ = type_of(x)
        return self._axes.get(x) or (None,) * (type_.rank if isinstance(type_, Tensor) else 0)

    def is_padded(self, x: SSAValue) -> bool:
        return any(self._axes.get(x, ()))

    def stand_for(self, old: SSAValue, new: SSAValue) -> None:
        self.new[old] = new
        self._axes[new] = self.axes(new)

    def laid_out(self, x: SSAValue, axes: Iterable[Axis | None]) -> SSAValue:
        """Note where the padding of `x` is."""
        axes = tuple(axes)
        if self._axes.get(x, axes) != axes:
            # The same bytes under another meaning need another name.
            x = self(ops.ReshapeOp, x, shape=shape_of(x))
        self._axes[x] = axes
        for size in (factor for axis in axes if axis for factor in axis.factors if isinstance(factor, Size)):
            self.assume(Within(size, 2, size.bound))
        return x

    def assume(self, assumption: Product | Within) -> None:
        self.assumptions[assumption] = None

    def size_along(self, x: SSAValue, dimension: int) -> Factor:
        axis = self.axes(x)[dimension]
        return axis.size if axis else shape_of(x)[dimension]

    def number(self, factor: Factor) -> SSAValue:
        """A size as an i64 scalar."""
        if not isinstance(factor, Size):
            return self.constant(factor, "i64")
        if not self.is_defined(factor):
            raise Error("a size is needed before it is defined", position_of(self.anchor))
        return self.remembered(factor, lambda: self.convert(self.new.get(factor.scalar, factor.scalar), "i64"))

    def is_defined(self, factor: Factor) -> bool:
        """Whether the ops so far give this size. A graph may state a size after it has used the value that has it."""
        return not isinstance(factor, Size) or factor.scalar in self.new or factor not in self.marks.sizes.values()

    def digits(self, position: SSAValue, radices: Sequence[SSAValue]) -> list[SSAValue]:
        """The index along each of some merged dimensions, from the position in them."""
        found = []
        for radix in reversed(radices[1:]):
            found.append(self(ops.RemainderOp, position, radix))
            position = self(ops.DivideOp, position, radix)
        return [position, *reversed(found)]

    def undigits(self, digits: Sequence[SSAValue], radices: Sequence[SSAValue]) -> SSAValue:
        position = digits[0]
        for digit, radix in zip(digits[1:], radices[1:], strict=True):
            position = self(ops.AddOp, self(ops.MultiplyOp, position, radix), digit)
        return position

    def _indices(self, factors: Sequence[Factor]) -> list[SSAValue]:
        rooms = [room_of([factor]) for factor in factors]
        return [self.reshape(self.iota(rooms, at, "i64"), [math.prod(rooms)]) for at in range(len(rooms))]

    def counting(self, factors: tuple[Factor, ...]) -> SSAValue:
        """For each position of a dimension, the index of the element that is there."""
        return self.undigits(self._indices(factors), [*map(self.number, factors)])

    def is_element(self, x: SSAValue, dimensions: Iterable[int]) -> SSAValue:
        """False where `x` has padding along one of these dimensions."""
        axes, shape = self.axes(x), shape_of(x)
        rows = {at: self.remembered(axis, partial(self._is_below, axis)) for at in dimensions if (axis := axes[at])}
        return self.fold(ops.AndOp, [self.broadcast(row, shape, [at]) for at, row in rows.items()])

    def _is_below(self, axis: Axis) -> SSAValue:
        pairs = zip(self._indices(axis.factors), axis.factors, strict=True)
        return self.fold(ops.AndOp, [self.compare(i, "LT", self.number(f)) for i, f in pairs if isinstance(f, Size)])

    def masked(self, x: SSAValue, dimensions: Iterable[int], fill: Fill) -> SSAValue:
        """`x` with `fill` in its padding along these dimensions."""
        axes = self.axes(x)
        padded = tuple(at for at in dimensions if axes[at])

        def mask() -> SSAValue:
            if isinstance(fill, SSAValue):
                scalar = fill
            elif isinstance(fill, Dense):
                scalar = self(ops.ConstantOp, value=fill)
            else:
                scalar = self.constant(fill, tensor_of(x).dtype)
            chosen = self(ops.SelectOp, self.is_element(x, padded), x, self.broadcast(scalar, shape_of(x)))
            return self.laid_out(chosen, axes)

        return self.remembered((x, padded, fill), mask) if padded and self.fills.get(x) != fill else x

    def resized(self, x: SSAValue, rooms: Mapping[int, int]) -> SSAValue:
        """`x` cut or lengthened at the end of some dimensions. Nothing is noted of the result's padding."""
        shape = shape_of(x)
        x = self.slice(x, {at: range(room) for at, room in rooms.items() if room < shape[at]})
        return self.pad(x, 0, {at: (0, room - shape[at], 0) for at, room in rooms.items() if room > shape[at]})

    def lengthened(self, x: SSAValue, rooms: Mapping[int, int]) -> SSAValue:
        return self.resized(x, {at: room for at, room in rooms.items() if room > shape_of(x)[at]})

    def take(self, x: SSAValue, dimension: int, positions: SSAValue) -> SSAValue:
        shape = shape_of(x)
        return self(
            ops.GatherOp,
            x,
            positions,
            offset_dims=[at for at in range(len(shape)) if at != dimension],
            collapsed_slice_dims=[dimension],
            start_index_map=[dimension],
            index_vector_dim=1,
            slice_sizes=[1 if at == dimension else size for at, size in enumerate(shape)],
        )

    def moved(self, x: SSAValue, dimension: int, old: tuple[Factor, ...], new: tuple[Factor, ...]) -> SSAValue:
        """`x` with the elements of one dimension laid out by other factors."""
        if not any(isinstance(factor, Size) for factor in (*old[1:], *new[1:])):
            return self.resized(x, {dimension: room_of(new)})
        digits = self.digits(self.counting(new), [*map(self.number, old)])
        return self.take(x, dimension, self.undigits(digits, [self.number(room_of([factor])) for factor in old]))

    def arranged(self, x: SSAValue, wanted: Mapping[int, Axis | None]) -> SSAValue:
        """`x` with these layouts of some of its dimensions."""
        for dimension, axis in wanted.items():
            axes = list(self.axes(x))
            if (old := axes[dimension]) == axis:
                continue
            if old is None or axis is None:
                raise CannotPad(*(each.size for each in (old, axis) if each))
            if old.size is not axis.size:
                self.assume(Product(axis.size, (old.size,)))
            axes[dimension] = axis
            if (key := (x, dimension, axis)) not in self._known:
                self._known[key] = self.laid_out(self.moved(x, dimension, old.factors, axis.factors), axes)
            x = self._known[key]
        return x

    def plain(self, x: SSAValue, dimensions: Iterable[int] | None = None) -> SSAValue:
        """`x` with all padding at the end of these dimensions, or of all."""
        axes = self.axes(x)
        chosen = range(len(axes)) if dimensions is None else dimensions
        return self.arranged(x, {at: Axis.plain(axis.size) for at in chosen if (axis := axes[at])})

    def aligned(self, values: Sequence[SSAValue], dimensions: Iterable[int]) -> list[SSAValue]:
        """Values that have the same sizes in these dimensions, with the same layouts there."""
        wanted = {at: roomiest(self.axes(x)[at] for x in values) for at in dimensions}
        return [self.arranged(x, wanted) for x in values]

    def as_index(self, x: SSAValue) -> SSAValue:
        """Indices as i64, in which they can be compared with any size."""
        if tensor_of(x).dtype == "ui64":
            x = self(ops.MinimumOp, x, 2**62)
        return self.convert(x, "i64")

    def from_bits(self, bits: SSAValue, dtype: str) -> SSAValue:
        bits = self.convert(bits, f"i{dtypes.BITS[dtype]}")
        return bits if tensor_of(bits).dtype == dtype else self(ops.BitcastConvertOp, bits, dtype=dtype)


def roomiest(axes: Iterable[Axis | None]) -> Axis | None:
    """The layout to give values that meet. One that a reshape made is likely to be reshaped back."""
    return max(filter(None, axes), key=lambda axis: len(axis.factors), default=None)
