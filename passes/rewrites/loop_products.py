"""A loop's small products, as large ones outside it: a recurrent layer's input projection and its two gradients.

A product of a few rows spends its time packing the other operand, and one that sums over a few rows spends it writing
its result. The price is a stack of values, one for each trip.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import BlockArgument, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.types import Tensor, types_of
from lazyhlo.ir.xdsl_adapter import erase_op, ops_of
from lazyhlo.passes.analysis.cost import LoopCounter, counter_of
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.matching import has_note, is_inside, made_by, note, only_user
from lazyhlo.passes.framework.rules import Family
from lazyhlo.passes.rewrites.factors import Factor, contract, factors_of, is_plain, result_labels
from lazyhlo.passes.rewrites.folding import value_of
from lazyhlo.passes.rewrites.loops import is_plain_loop, rebuilt

family = Family()

# With more rows than this, a product runs at full speed as it is.
_MOST_ROWS = 64
_LEAST_TRIPS, _MOST_TRIPS = 4, 100_000
# The new stacks may take this share of the bytes that the program stores for the loop anyway.
_MEMORY_SHARE, _LEAST_ROOM = 0.4, 2**20
_TRIP, _BATCHED = 1000, "batched"
_RELABELLING = (ops.ReshapeOp, ops.TransposeOp)


@family.rule(ops.WhileOp)
def batch_loop_products(op: ops.WhileOp, build: Build) -> Sequence[SSAValue] | None:
    """Products of each trip's input are made before the loop, and products that it only sums or stacks after it."""
    counter = None if has_note(op, _BATCHED) else counter_of(op)
    if not counter or not _LEAST_TRIPS <= counter.trips <= _MOST_TRIPS or not is_plain_loop(op):
        return None
    if not any(isinstance(inner, ops.DotGeneralOp) for inner in ops_of(op.regions[1].block)):
        return None
    note(op, _BATCHED)
    return _Batching(op, counter, build).run()


def _is_parameter(value: SSAValue) -> bool:
    return isinstance(value, BlockArgument) and not isinstance(value.block.parent_op(), LazyOp)


class _Output(NamedTuple):
    """The variable at `place` is computed after the loop by `finish`, from the stacks of the `needed` values."""

    place: int
    needed: list[SSAValue]
    finish: Callable[[], SSAValue]


class _Batching:
    """A stack holds one value of each trip, in the slot that the loop's own stacks use for that trip."""

    def __init__(self, loop: ops.WhileOp, counter: LoopCounter, build: Build) -> None:
        self.loop, self.counter, self.build, self.body = loop, counter, build, loop.regions[1].block
        self.end, self.initial = ops_of(self.body)[-1], tuple(loop.operands)
        outer = {value for inner in walk(loop) for value in inner.operands if not is_inside(value, loop)}
        temporaries = types_of(value for value in {*outer, *loop.results} if not _is_parameter(value))
        nbytes = sum(type_.nbytes for type_ in temporaries if isinstance(type_, Tensor))
        self.room = max(_MEMORY_SHARE * nbytes, _LEAST_ROOM)
        slots = [
            inner.operands[1]
            for inner in ops_of(self.body)
            if isinstance(inner, ops.DynamicSliceOp) and inner.slice_sizes
        ]
        self.slot = next(filter(self.visits_every_slot, slots), None)
        self.stacks: dict[SSAValue, SSAValue] = {}

    def visits_every_slot(self, index: SSAValue) -> bool:
        position, start, step, trips = self.counter
        variable = self.body.args[position]
        visited = value_of(index, {variable: np.arange(start, start + step * trips, step)})
        return visited is not None and visited.shape == (trips,) and np.array_equal(np.sort(visited), np.arange(trips))

    def run(self) -> Sequence[SSAValue] | None:
        if self.slot is None:
            return None
        hoisted = [self.hoist(inner) for inner in ops_of(self.body) if isinstance(inner, ops.DotGeneralOp)]
        spilled: dict[SSAValue, None] = {}
        outputs = []
        for find in (self.summed_output, self.stacked_output):
            for output in filter(None, map(find, range(len(self.loop.results)))):
                new = [
                    value for value in dict.fromkeys(output.needed) if value not in spilled and not self.is_input(value)
                ]
                if self.afford(new):
                    spilled |= dict.fromkeys(new)
                    outputs.append(output)
        return self.finish(list(spilled), outputs) if outputs or any(hoisted) else None

    def afford(self, values: Sequence[SSAValue]) -> bool:
        nbytes = self.counter.trips * sum(tensor_of(value).nbytes for value in values)
        fits = nbytes <= self.room
        self.room -= nbytes * fits
        return fits

    def is_input(self, value: SSAValue) -> bool:
        """Whether `value` is this trip's slot of a stack from outside the loop."""
        op: Any = value.owner
        if isinstance(op, _RELABELLING):
            return self.is_input(op.operand)
        if (
            not isinstance(op, ops.DynamicSliceOp)
            or op.operands[1:2] != (self.slot,)
            or is_inside(op.operand, self.loop)
        ):
            return False
        return op.slice_sizes[0] == 1 and shape_of(op.operand) == (self.counter.trips, *op.slice_sizes[1:])

    def by_weights(self, op: Any) -> tuple[Factor, Factor] | None:
        """The varying factor and the fixed one, if `op` multiplies a few rows by weights from outside the loop."""
        if isinstance(op, ops.DotGeneralOp) and not op.attrs.extra and is_plain(op):
            for varying, fixed in (factors := factors_of(op), factors[::-1]):
                rows = np.prod([size for label, size in varying.sizes().items() if label not in fixed.labels])
                if is_inside(varying.value, self.loop) and not is_inside(fixed.value, self.loop) and rows <= _MOST_ROWS:
                    return varying, fixed
        return None

    def stack_of(self, value: SSAValue) -> SSAValue:
        """The stack of an input, of a value that was spilled, or of what `leaves` finds to be made of those."""
        if value not in self.stacks:
            op, build = value.owner, self.build
            if isinstance(op, ops.DynamicSliceOp | ops.ReshapeOp):
                whole = op.operand if isinstance(op, ops.DynamicSliceOp) else self.stack_of(op.operand)
                stack = build.reshape(whole, [self.counter.trips, *shape_of(value)])
            elif isinstance(op, ops.TransposeOp):
                stack = build.transpose(self.stack_of(op.operand), [0, *(axis + 1 for axis in op.permutation)])
            elif isinstance(op, ops.AddOp):
                stack = build(ops.AddOp, *map(self.stack_of, op.operands))
            else:
                pair = self.by_weights(op)
                assert isinstance(op, ops.DotGeneralOp) and pair
                stack = contract(build, op, self.stacked(pair[0]), pair[1], [_TRIP, *result_labels(op)])
            self.stacks[value] = stack
        return self.stacks[value]

    def stacked(self, factor: Factor) -> Factor:
        return Factor(self.stack_of(factor.value), [_TRIP, *factor.labels])

    def hoist(self, op: ops.DotGeneralOp) -> bool:
        pair = self.by_weights(op)
        if not pair or not self.is_input(pair[0].value) or not self.afford([op.result]):
            return False
        assert self.slot is not None
        stack, inside = self.stack_of(op.result), self.build.before(op)
        op.result.replace_all_uses_with(
            inside.reshape(inside.dynamic_slice(stack, {0: (self.slot, 1)}), shape_of(op.result))
        )
        erase_op(op)
        return True

    def only_update(self, place: int, record: type[Any]) -> Any:
        """The op that makes the next value of a variable which nothing else in the loop reads."""
        update = only_user(self.body.args[place], record)
        is_private = not self.loop.regions[0].block.args[place].first_use
        return (
            update
            if update and is_private and self.end.operands[place] is update.result and update.result.has_one_use()
            else None
        )

    def summed_output(self, place: int) -> _Output | None:
        update = self.only_update(place, ops.AddOp)
        if not update:
            return None
        (term,) = (value for value in update.operands if value is not self.body.args[place])
        turned = made_by(term, ops.TransposeOp)
        product = made_by(turned.operand if turned else term, ops.DotGeneralOp)
        if not product or not is_plain(product) or not all(is_inside(value, self.loop) for value in product.operands):
            return None
        factors = factors_of(product)
        if np.prod([size for label, size in factors[0].sizes().items() if label < 0]) > _MOST_ROWS:
            return None
        wanted = list(turned.permutation) if turned else result_labels(product)

        def finish() -> SSAValue:
            total = contract(self.build, product, self.stacked(factors[0]), self.stacked(factors[1]), wanted)
            return self.build(ops.AddOp, self.initial[place], total)

        return _Output(place, list(product.operands), finish)

    def stacked_output(self, place: int) -> _Output | None:
        update = self.only_update(place, ops.DynamicUpdateSliceOp)
        if not update or update.operand is not self.body.args[place] or update.operands[2:3] != (self.slot,):
            return None
        shape, piece = shape_of(update.result), shape_of(update.update)
        needed = self.leaves(update.update) if (shape, piece[0]) == ((self.counter.trips, *piece[1:]), 1) else None
        return (
            _Output(place, needed, lambda: self.build.reshape(self.stack_of(update.update), shape)) if needed else None
        )

    def leaves(self, value: SSAValue) -> list[SSAValue] | None:
        """If `value` is a sum of products by weights that nothing else reads, the varying factors."""
        op: Any = value.owner
        if not value.has_one_use() or not is_inside(value, self.loop):
            return None
        if pair := self.by_weights(op):
            return [pair[0].value]
        parts = list(map(self.leaves, op.operands)) if isinstance(op, (*_RELABELLING, ops.AddOp)) else [None]
        return None if None in parts else [leaf for part in parts for leaf in part or ()]

    def finish(self, spilled: list[SSAValue], outputs: list[_Output]) -> list[SSAValue]:
        assert self.slot is not None
        inside, count, trips = self.build.before(self.end), len(self.loop.results), self.counter.trips
        empty = [self.build.full([trips, *shape_of(value)], 0, tensor_of(value).dtype) for value in spilled]
        for value, stack in zip(spilled, empty, strict=True):
            variable = self.body.insert_arg(stack.type, len(self.body.args))
            filled = inside.dynamic_update(variable, inside.reshape(value, [1, *shape_of(value)]), {0: self.slot})
            self.end.operands = [*self.end.operands, filled]
        # What the updates are made of is still needed to build their stacks, so they only lose their variables.
        for output in outputs:
            self.body.args[output.place].replace_all_uses_with(self.initial[output.place])
        results = rebuilt(self.loop, self.build, {output.place for output in outputs}, empty)
        self.loop = next(result for result in results if result is not None).owner
        note(self.loop, _BATCHED)
        self.stacks |= zip(spilled, results[count:], strict=True)
        for output in outputs:
            results[output.place] = output.finish()
        return results[:count]
