"""Replacing a region by a loop over its pieces, which writes or accumulates the results of its sinks."""

import math
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from xdsl.ir import Block, SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.dimensions import Role
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.resizing import rebuild
from lazyhlo.ir.xdsl_adapter import erase_op, operands_of, ops_of
from lazyhlo.passes.analysis.tasks import reads_of
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.planning.cuts import Cut, Cuts, Step
from lazyhlo.passes.planning.regions import Piece, Region


class _Output(NamedTuple):
    value: SSAValue
    cut: Cut | None
    """None if it is accumulated."""
    over: SSAValue | None
    """An input that nothing else reads, and that it overwrites piece by piece."""


def write_loop(region: Region, cuts: Cuts, length: int) -> list[Block]:
    """Put a loop over pieces of `length` in place of the sinks, and another for any rest. Give their bodies."""
    return _Writer(region, cuts).write(length)


class _Writer:
    def __init__(self, region: Region, cuts: Cuts) -> None:
        self.region, self.cuts = region, cuts
        self.order = ops_of(region.sinks[0].op.parent)
        self.steps = region.in_order()
        self.sinks = {step.op: step for step in region.sinks}
        self.outputs = self._find_outputs()
        self.inputs: dict[Piece, SSAValue] = {}

    def write(self, length: int) -> list[Block]:
        last = self.region.sinks[-1].op
        build = Build(last)
        self.inputs = {piece: self._laid_out(build, *piece) for piece in self.region.inputs}
        carried = [self._initial(build, output) for output in self.outputs]
        trips, rest = divmod(self.region.size, length)
        for count, first, each in [(trips, 0, length), *[(1, trips * length, rest)] * bool(rest)]:
            carried = build.repeat(count, carried, partial(self._body, first, each))
        late: set[SSAValue] = set()
        for (value, *_), whole in zip(self.outputs, carried, strict=True):
            new = build.convert(build.reshape(whole, shape_of(value)), tensor_of(value).dtype)
            value.replace_all_uses_with(new)
            late.add(new)
        # What read an earlier sink must now follow the loop, and effects must keep their order.
        effects, is_effect_late = self.cuts.facts.effects, False
        for op in self.order[self.order.index(self.region.sinks[0].op) : self.order.index(last)]:
            if op in self.sinks or not late.isdisjoint(reads_of(op)) or (is_effect_late and op in effects):
                is_effect_late |= op in effects
                late.update(op.results)
                op.detach()
                last.parent.insert_op_before(op, last)
        inside = {step.op for step in self.steps}
        for op in reversed(self.order):
            if op in inside and not any(value.first_use for value in op.results):
                erase_op(op)
        return [op.regions[1].block for op in build.made if isinstance(op, ops.WhileOp)]

    def _find_outputs(self) -> list[_Output]:
        inside, needed = {step.op for step in self.steps}, set[LazyOp]()

        def is_read_outside(value: SSAValue) -> bool:
            users: Any = (use.operation for use in value.uses)
            return any(user not in inside or user in needed for user in users)

        for op, *_ in reversed(self.steps):
            if op not in self.sinks and any(map(is_read_outside, op.results)):
                needed.add(op)
        ways = [value for value, _ in self.region.inputs]
        spare = {piece for piece in self.region.inputs if ways.count(piece[0]) == 1 and not is_read_outside(piece[0])}
        outputs = []
        for step in self.region.sinks:
            for value, cut in zip(step.op.results, self.cuts.of_results(step), strict=True):
                if not cut or is_read_outside(value):
                    over = self._nearest(step, value, cut, spare) if cut else None
                    spare.discard((over, cut))  # type: ignore[arg-type]
                    outputs.append(_Output(value, cut, over))
        return outputs

    def _nearest(self, step: Step, value: SSAValue, cut: Cut, spare: set[Piece]) -> SSAValue | None:
        """The spare input that `value` is most directly made from, as a weight's update is from the weight."""
        fitting = {each for each, its in spare if its == cut and each.type == value.type}
        inside, pending, seen = {each.op for each in self.steps}, deque(operands_of(step.op)), set()
        while pending and fitting:
            operand: Any = pending.popleft()
            if operand in fitting:
                return operand  # type: ignore[no-any-return]
            if operand.owner in inside and operand.owner not in seen:
                seen.add(operand.owner)
                pending += operands_of(operand.owner)
        return None

    def _laid_out(self, build: Build, value: SSAValue, cut: Cut | None) -> SSAValue:
        """`value` with the cut factor as a dimension of its own, which is long enough for every piece."""
        if not cut:
            return value
        factored = build.reshape(value, _factored(shape_of(value), cut))
        beyond = cut.shift + self.region.size - shape_of(factored)[_axis(cut)]
        return build.pad(factored, 0, {_axis(cut): (max(-cut.shift, 0), max(beyond, 0), 0)})

    def _initial(self, build: Build, output: _Output) -> SSAValue:
        value, cut, over = output
        op: Any = value.owner
        type_, number = tensor_of(value), op.results.index(value)
        if cut:
            return self.inputs[over, cut] if over else build.full(_factored(type_.shape, cut), 0, type_.dtype)
        if isinstance(op, ops.ScatterOp):
            return op.inputs[number]  # type: ignore[no-any-return]
        dtype = "f32" if self._is_narrow_sum(op) else type_.dtype
        if isinstance(op, ops.ReduceOp):
            return build.broadcast(build.convert(op.init_values[number], dtype), type_.shape)
        return build.full(type_.shape, 0, dtype)

    def _is_narrow_sum(self, op: LazyOp) -> bool:
        """Whether the total is kept in f32, so that it is not rounded again for each piece."""
        dtype, rule = tensor_of(op.results[0]).dtype, self.cuts.rule(op)
        return dtype in dtypes.FLOAT and dtypes.BITS[dtype] < 32 and bool(rule and rule.combiner is ops.AddOp)

    def _body(self, first: int, length: int, build: Build, trip: SSAValue, *carried: SSAValue) -> list[SSAValue]:
        start = build(ops.MultiplyOp, trip, length)
        here = _Pieces(build, self.cuts, build(ops.AddOp, start, first) if first else start, length)
        totals = {output.value: total for output, total in zip(self.outputs, carried, strict=True)}
        sources = self.inputs | {(over, cut): totals[value] for value, cut, over in self.outputs if over}
        pieces = {(value, cut): here.read(source, cut) for (value, cut), source in sources.items()}
        for step in self.steps:
            op, result_cuts = step.op, self.cuts.of_results(step)
            operands = [pieces[piece] for piece in zip(operands_of(op), self.cuts.of_operands(step), strict=True)]
            if step.along is None or any(result_cuts):
                made = zip(op.results, result_cuts, strict=True)
                pieces.update(zip(made, here.run(step, operands), strict=True))
            elif self._is_narrow_sum(op):
                (part,) = here.run(step, operands, [build.full_like(op.results[0], 0)])
                totals[op.results[0]] = build(ops.AddOp, totals[op.results[0]], build.convert(part, "f32"))
            else:
                so_far = [totals[value] for value in op.results]
                totals.update(zip(op.results, here.run(step, operands, so_far), strict=True))
        return [
            here.write(totals[value], pieces[value, cut], cut) if cut else totals[value]
            for value, cut, _ in self.outputs
        ]


class _Pieces:
    """Makes the ops of one trip, whose pieces have `length` positions from `start` on."""

    def __init__(self, build: Build, cuts: Cuts, start: SSAValue, length: int) -> None:
        self.build, self.cuts, self.start, self.length = build, cuts, start, length

    def read(self, source: SSAValue, cut: Cut | None) -> SSAValue:
        if not cut:
            return source
        build, at = self.build, cut.dimension
        piece = build.dynamic_slice(source, {_axis(cut): (self._moved(max(cut.shift, 0)), self.length)})
        shape, end = shape_of(piece), _axis(cut) + 1 + (cut.inner > 1)
        return build.reshape(piece, [*shape[:at], math.prod(shape[at:end]), *shape[end:]])

    def write(self, whole: SSAValue, piece: SSAValue, cut: Cut) -> SSAValue:
        factored = self.build.reshape(piece, _factored(shape_of(piece), cut))
        return self.build.dynamic_update(whole, factored, {_axis(cut): self.start})

    def run(self, step: Step, operands: list[SSAValue], so_far: Sequence[SSAValue] | None = None) -> Sequence[SSAValue]:
        op, index = step.op, step.along

        def emit(record: type[LazyOp], *values: SSAValue, **fields: Any) -> Sequence[SSAValue]:
            return self.build.insert(record.build(*values, location=op.location, **fields))

        if index is None:
            return self.build.copy(op, dict(zip(operands_of(op), operands, strict=True)))
        if index.role is Role.COUNTED:
            return [self._count(step)]
        if index.role is Role.SLIDING:
            return [self._slide(step, *operands)]
        if index.role is Role.WHOLE:
            return [self._gather(step, *operands, *so_far) if so_far else self._scatter(step, *operands)]
        return rebuild(emit, op, operands, {index: step.outer * self.length * step.inner}, so_far=so_far)

    def _moved(self, shift: int) -> SSAValue:
        return self.build(ops.AddOp, self.start, shift) if shift else self.start

    def _positions(self, shape: Sequence[int], axis: int, shift: int) -> SSAValue:
        return self.build(ops.AddOp, self.build.iota(shape, axis), self.build.broadcast(self._moved(shift), shape))

    def _count(self, step: Step) -> SSAValue:
        build, type_, at = self.build, tensor_of(step.op.result), step.op.iota_dimension
        factors = [step.outer, self.length, step.inner]
        positions = self._positions(factors, 1, step.shift)
        if step.outer > 1:
            positions = build(ops.AddOp, positions, build(ops.MultiplyOp, build.iota(factors, 0), step.size))
        if step.inner > 1:
            positions = build(ops.AddOp, build(ops.MultiplyOp, positions, step.inner), build.iota(factors, 2))
        row = build.convert(build.reshape(positions, [math.prod(factors)]), type_.dtype)
        return build.broadcast(row, [*type_.shape[:at], *shape_of(row), *type_.shape[at + 1 :]], [at])

    def _slide(self, step: Step, piece: SSAValue, *fill: SSAValue) -> SSAValue:
        """A slice or a pad. The piece was read from the right place, so only the other dimensions are left to do."""
        build, op, cut = self.build, step.op, self.cuts.of_operands(step)[0]
        assert cut
        if isinstance(op, ops.SliceOp):
            return build.slice(piece, {axis: kept for axis, kept in enumerate(op.ranges) if axis != cut.dimension})
        edges = zip(op.edge_padding_low, op.edge_padding_high, op.interior_padding, strict=True)
        piece = build.pad(piece, fill[0], {axis: each for axis, each in enumerate(edges) if axis != cut.dimension})
        is_real = self._is_within(self._positions(shape_of(piece), cut.dimension, cut.shift), step.size)
        return build(ops.SelectOp, is_real, piece, build.broadcast(fill[0], shape_of(piece)))

    def _is_within(self, positions: SSAValue, size: int) -> SSAValue:
        return self.build(ops.AndOp, self.build.compare(positions, "GE", 0), self.build.compare(positions, "LT", size))

    def _local(self, step: Step, indices: SSAValue, mapped: Sequence[int], clamps: bool) -> tuple[SSAValue, SSAValue]:
        """The indices of a gather or a scatter as counted in this piece, and which entries name a position in it."""
        build, shape, vector = self.build, shape_of(indices), step.op.index_vector_dim
        cut, whole = self.cuts.of_operands(step)[0], step.outer * step.size * step.inner
        assert cut
        entries = build.iota(shape, vector) if vector < len(shape) else build.full(shape, 0, "i32")
        is_cut = build.compare(entries, "EQ", list(mapped).index(cut.dimension))
        start = build.broadcast(build.convert(self._moved(cut.shift), tensor_of(indices).dtype), shape)
        bounded = build(ops.MinimumOp, build(ops.MaximumOp, indices, 0), whole - 1)
        middle = build(ops.DivideOp, bounded, step.inner) if step.inner > 1 else bounded
        local = build(ops.SubtractOp, build(ops.RemainderOp, middle, step.size) if step.outer > 1 else middle, start)
        is_here = build(ops.AndOp, is_cut, self._is_within(local, self.length))
        # A gather moves an index into range, and a scatter drops it.
        is_here = is_here if clamps else build(ops.AndOp, is_here, build.compare(bounded, "EQ", indices))
        if step.outer > 1:
            local = build(ops.AddOp, local, build(ops.MultiplyOp, build(ops.DivideOp, middle, step.size), self.length))
        if step.inner > 1:
            within = build(ops.RemainderOp, bounded, step.inner)
            local = build(ops.AddOp, build(ops.MultiplyOp, local, step.inner), within)
        return build(ops.SelectOp, is_here, local, build(ops.SelectOp, is_cut, -1, indices)), is_here

    def _scatter(self, step: Step, piece: SSAValue, indices: SSAValue, updates: SSAValue) -> SSAValue:
        """The updates that belong to other pieces fall outside this one, and are dropped."""
        local, _ = self._local(step, indices, step.op.scatter_dims_to_operand_dims, clamps=False)
        return self.build.like(step.op, piece, local, updates, indices_are_sorted=False, unique_indices=False)[0]

    def _gather(self, step: Step, piece: SSAValue, indices: SSAValue, so_far: SSAValue) -> SSAValue:
        """Each element of the result comes from the one piece that has it."""
        build, op, shape = self.build, step.op, shape_of(so_far)
        local, is_here = self._local(step, indices, op.start_index_map, clamps=True)
        (found,) = build.like(op, piece, local, indices_are_sorted=False)
        if op.index_vector_dim < tensor_of(indices).rank:
            is_here = build.reduce(ops.OrOp, is_here, build.constant(False, "i1"), [op.index_vector_dim])
        batch = [axis for axis in range(len(shape)) if axis not in op.offset_dims]
        return build(ops.SelectOp, build.broadcast(is_here, shape, batch), found, so_far)


def _factored(shape: Sequence[int], cut: Cut) -> list[int]:
    at, outer, inner, _ = cut
    return [*shape[:at], *[outer] * (outer > 1), shape[at] // (outer * inner), *[inner] * (inner > 1), *shape[at + 1 :]]


def _axis(cut: Cut) -> int:
    """Where `_factored` puts the factor that is cut."""
    return cut.dimension + (cut.outer > 1)
