"""Finding the regions of a block that can run in pieces, so that its large values never exist whole.

A large value that can be done without is *virtual*. An op that reads one and gives whole results is a *sink*. A region
is some sinks, cut along one index, with the ops that make the pieces which they read. Sinks share a region, and so
the work, unless one needs all of another's result. Otherwise each region makes the virtual values again: that is how
the backward pass of an attention comes to recompute its scores.
"""

import math
from collections import Counter, deque
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import Block, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.names import scope_of
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.types import type_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of, position_of
from lazyhlo.passes.analysis.tasks import ModuleFacts, find_tasks, is_fusible, reads_of
from lazyhlo.passes.planning.cuts import LAYOUTS, Cut, Cuts, Step
from lazyhlo.passes.planning.report import SplitRegion

Piece = tuple[SSAValue, Cut | None]

_GENERATORS = (ops.IotaOp, ops.BroadcastInDimOp, ops.BroadcastOp)
_DEAR = (ops.DotGeneralOp, ops.DotOp, ops.MatmulOp, ops.ConvolutionOp, ops.SortOp, ops.TopKOp)
# After this many loops have made a value it is kept whole, or a deep chain would cost the square of its length.
_MOST_REPEATS = 4
# Shifted reads of shifted reads multiply the pieces of one value.
_MOST_CUTS = 64
# A generated value is at least this many times as large as all that it is made from.
_GROWTH = 8


@dataclass
class Region:
    size: int
    """Of the index that is cut."""
    sinks: list[Step] = field(default_factory=list)
    steps: dict[Step, None] = field(default_factory=dict)
    """The sinks among them."""
    inputs: dict[Piece, None] = field(default_factory=dict)
    """What it reads of whole values."""
    passed_over: set[Step] = field(default_factory=set)
    """The work of the sinks that could have joined it, but shared nothing with it at the time."""
    heaviest: int = 0
    """The most bytes that one of its ops would take if it ran whole."""

    def in_order(self) -> list[Step]:
        places = {op: place for place, op in enumerate(ops_of(self.sinks[0].op.parent))}
        return sorted(self.steps, key=lambda step: places[step.op])


class Regions:
    """The regions of one block. The caller must replace each by a loop before it asks for the next."""

    def __init__(self, block: Block, facts: ModuleFacts, above: int, piece: int, expands_pooling: bool) -> None:
        """Values of more than `above` bytes are large, and should come in pieces of `piece` bytes."""
        self.block, self.facts, self.above, self.piece = block, facts, above, piece
        self.cuts = Cuts(facts)
        self.weight = self.cuts.weight
        self.graph = graph = find_tasks(block, facts, lambda _: 0)
        self.views = graph.views
        self.stored = {value for value, size in zip(graph.values, graph.sizes, strict=True) if size}
        self.scratch = {task.ops[-1]: task.scratch for task in graph.tasks if not facts.bodies_of(task.ops[-1])}
        self.greedy = {
            op
            for op, scratch in self.scratch.items()
            if scratch > above and expands_pooling and isinstance(op, ops.SelectAndScatterOp)
        }
        """The ops that are worth cutting for what they take while they run."""
        self.generated: set[SSAValue] = set()
        self.virtual: set[SSAValue] = set()
        self._obstacles: dict[Piece, frozenset[SSAValue]] = {}
        self._cut_counts = Counter[SSAValue]()
        self._closed = {op for op in ops_of(block) if op.regions and set(reads_of(op)) == set(operands_of(op))}
        """The ops whose regions read nothing from outside, and so need not be searched again."""
        self._find_large_values()

    def __iter__(self) -> Iterator[Region]:
        repeats, waiting = Counter[LazyOp](), set(filter(self._is_sink, ops_of(self.block)))
        while sinks := [op for op in ops_of(self.block) if op in waiting]:
            waiting.remove(sinks[0])
            if region := self._best_region(sinks):
                yield region
                made = {step.op for step in region.steps}
                repeats.update(made)
                worn = [op for op in made if repeats[op] >= _MOST_REPEATS and self.generated.isdisjoint(op.results)]
                if not self.virtual.isdisjoint(results := [value for op in worn for value in op.results]):
                    self.virtual.difference_update(results)
                    waiting = {op for op in (*waiting, *worn) if op.parent and self._is_sink(op)}

    def describe(self, region: Region, length: int) -> SplitRegion:
        """`region` by its largest value, when it is cut into pieces of `length`."""
        step = max(
            region.steps, key=lambda step: (self._load(step) > self.above and self._is_data(step), self._load(step))
        )
        values = zip(step.op.results, self.cuts.of_results(step), strict=True)
        value, cut = max(
            ((value, cut) for value, cut in [*values, *self._pieces_read(step)] if cut),
            key=lambda piece: self.weight(piece[0]),
        )
        maker: Any = step.op
        while isinstance(maker, LAYOUTS) and isinstance(maker.operand.owner, LazyOp):
            maker = maker.operand.owner
        return SplitRegion(
            scope_of(step.op) or scope_of(maker) or maker.name,
            type_of(value).text,
            self.facts.bytes_of(value),
            cut.dimension,
            region.size,
            math.ceil(region.size / length),
            len({step.op for step in region.steps}),
            position_of(step.op),
        )

    def accumulated(self, region: Region) -> list[SSAValue]:
        """The results to which each trip adds a part as large as they are."""
        summed = [step.op for step in region.sinks if not any(self.cuts.of_results(step))]
        return [value for op in summed if not isinstance(op, ops.ScatterOp) for value in op.results]

    def moved_again(self, region: Region) -> int:
        """The bytes that each trip moves however short its piece is."""
        whole = {piece for piece in region.inputs if not piece[1]}
        readers = (step for step in region.steps if not isinstance(step.op, ops.GatherOp | ops.ScatterOp))
        read = [piece[0] for step in readers for piece in self._pieces_read(step) if piece in whole]
        return sum(map(self.facts.bytes_of, read + 3 * self.accumulated(region)))

    def _is_data(self, step: Step) -> bool:
        return self.generated.isdisjoint(step.op.results)

    def _find_large_values(self) -> None:
        body = ops_of(self.block)
        sources: dict[SSAValue, frozenset[SSAValue]] = {}
        for op in body[:-1]:
            is_splat = isinstance(op, ops.ConstantOp) and op.attrs.value.is_splat
            if is_splat or is_fusible(op) or isinstance(op, (*_GENERATORS, *LAYOUTS)):
                behind = frozenset().union(*(sources.get(value, {value}) for value in operands_of(op)))
                if _GROWTH * sum(map(self.weight, behind)) <= self.weight(op.result) and self.cuts.rule(op):
                    sources[op.result] = behind
            large = [value for value in op.results if self.weight(value) > self.above]
            # Another layout of a whole value is not worth a loop.
            if large and not (isinstance(op, LAYOUTS) and op.operand not in self.virtual) and self.cuts.rule(op):
                self.virtual.update(large if len(large) == len(op.results) else ())
        self.generated = set(sources)
        self.cuts.learn_factors(
            op for op in body if op in self.greedy or not self.virtual.isdisjoint([*operands_of(op), *op.results])
        )
        # Last to first, because a value that must be whole makes a sink of its op.
        for op in reversed(body):
            if not self.virtual.issuperset(op.results):
                self.virtual.difference_update(op.results)
            if self._is_sink(op):
                uncut = frozenset(self.virtual.intersection(reads_of(op)))
                options = [self._obstacles_of(step) for step in self.cuts.steps_of(op)]
                self.virtual -= min([uncut, *options], key=self._bytes)

    def _is_sink(self, op: LazyOp) -> bool:
        is_whole = self.virtual.isdisjoint(op.results)
        return is_whole and (op in self.greedy or not self.virtual.isdisjoint(reads_of(op)))

    def _bytes(self, values: frozenset[SSAValue]) -> int:
        return sum(self.weight(value) for value in values if value in self.virtual)

    def _pieces_read(self, step: Step) -> list[Piece]:
        return list(zip(operands_of(step.op), self.cuts.of_operands(step), strict=True))

    def _step_for(self, piece: Piece) -> Step | None:
        value, cut = piece
        if cut:
            return self.cuts.step_for(value, cut)
        return Step(value.owner, None) if value in self.generated and value.owner in self.views else None

    def _obstacles_of(self, step: Step) -> frozenset[SSAValue]:
        """The virtual values, as few bytes as were found, that would have to be whole for `step` to run."""

        def needs(step: Step) -> list[Piece]:
            return [piece for piece in self._pieces_read(step) if piece[0] in self.virtual]

        def joined(pieces: list[Piece]) -> frozenset[SSAValue]:
            return frozenset().union(*map(known.__getitem__, pieces)) & self.virtual

        known, pending = self._obstacles, needs(step)
        while pending:
            piece = value, _ = pending[-1]
            if piece not in known:
                maker = self._step_for(piece) if self._cut_counts[value] < _MOST_CUTS else None
                if maker and (missing := [each for each in needs(maker) if each not in known]):
                    pending += missing
                    continue
                own = frozenset([value])
                known[piece] = min(own, joined(needs(maker)), key=self._bytes) if maker else own
                self._cut_counts[value] += 1
            pending.pop()
        return joined(needs(step))

    def _best_region(self, sinks: list[LazyOp]) -> Region | None:
        """The best region that has the first of `sinks`, if any saves memory."""
        related = self._related(sinks)
        options = {op: [step for step in self.cuts.steps_of(op) if not self._obstacles_of(step)] for op in related}
        if not options[sinks[0]]:
            return None
        bits = {op: 1 << number for number, op in enumerate(related)}
        # For each value, the related sinks that it depends on.
        after: dict[SSAValue, int] = {}
        op: Any = related[0]
        last_effect = 0
        while op is not related[-1]:
            mask = bits.get(op, 0)
            for value in operands_of(op) if op in self._closed else reads_of(op):
                mask |= after.get(value, 0)
            if op in self.facts.effects:
                mask = last_effect = mask | last_effect
            if mask:
                after.update(dict.fromkeys(op.results, mask))
            op = op.next_op
        regions = []
        for first in options[sinks[0]]:
            region = self._grow(first, options, after, shared=())
            # Two towers meet only in a later sink, by when the second one's own sinks have been passed over.
            if not region.passed_over.isdisjoint(region.steps):
                region = min(region, self._grow(first, options, after, region.steps), key=lambda each: -len(each.sinks))
            region.heaviest = max(map(self._load, region.steps), default=0)
            if region.heaviest > self.above:
                regions.append(region)
        return min(regions, key=self._drawbacks, default=None)

    def _grow(
        self, first: Step, options: dict[LazyOp, list[Step]], after: dict[SSAValue, int], shared: Container[Step]
    ) -> Region:
        """The region of `first`, with each later sink that can join it in one of its `options`."""
        region, members = Region(first.size), 0
        for number, steps in enumerate(options.values()):
            fitting = (step for step in (steps if number else [first]) if step.size == region.size)
            if any(self._join(region, step, after, members, shared) for step in fitting):
                members |= 1 << number
            elif not members:
                break
        return region

    def _related(self, sinks: list[LazyOp]) -> list[LazyOp]:
        """The sinks that virtual values connect with the first."""
        seen, pending = {sinks[0]}, [sinks[0]]
        while pending:
            op = pending.pop()
            for value in [*operands_of(op), *op.results]:
                if value in self.virtual and not (value in self.generated and value.owner in self.views):
                    near: set[Any] = {value.owner, *(use.operation for use in value.uses)} - seen
                    seen |= near
                    pending += near
        return [op for op in sinks if op in seen]

    def _join(
        self, region: Region, sink: Step, after: dict[SSAValue, int], members: int, shared: Container[Step]
    ) -> bool:
        """Add `sink` if it shares work with `region` or `shared`, and needs nothing that must follow the loop."""
        steps, inputs, pending = {sink: None}, dict[Piece, None](), deque([sink])
        work = set[Step]()
        while pending:
            for piece in self._pieces_read(pending.popleft()):
                value: Any = piece[0]
                is_late, is_cheap = after.get(value, 0) & members, value in self.generated and value.owner in self.views
                step = self._step_for(piece) if is_late or is_cheap or value in self.virtual else None
                if step and value in self.virtual and not is_cheap:
                    work.add(step)
                if step in region.steps:
                    continue
                if step is None:
                    if is_late or (value in self.virtual and not is_cheap):
                        return False
                    inputs[piece] = None
                elif value not in self.virtual and (isinstance(step.op, _DEAR) or self._is_sink(step.op)):
                    return False
                elif step not in steps:
                    steps[step] = None
                    pending.append(step)
        if members and not any(step in region.steps or step in shared for step in work):
            region.passed_over |= work
            return False
        region.sinks.append(sink)
        region.steps |= steps
        region.inputs |= inputs
        return True

    def _load(self, step: Step) -> int:
        """The bytes that cutting the op of `step` divides."""
        op = step.op
        if op in self.greedy:
            return self.scratch[op]
        made = [value for value in op.results if value in self.virtual and value in self.stored]
        # A virtual view is laid out afresh for an op that cannot be fused with it.
        laid_out = [value for value, cut in self._pieces_read(step) if cut and value in self.virtual]
        return max(map(self.weight, made + laid_out if self.scratch.get(op) else made), default=0)

    def _drawbacks(self, region: Region) -> tuple[float, int, float]:
        """How far its smallest pieces are too large, how few sinks it has, and the bytes that its trips move again."""
        trips = min(region.size, math.ceil(region.heaviest / self.piece))
        again = self.moved_again(region)
        # Of two cuts that are otherwise equal, the one with longer rows is faster.
        strided = sum(
            self.facts.bytes_of(value)
            for step in region.steps
            for value, cut in self._pieces_read(step)
            if cut and cut.dimension == tensor_of(value).rank - 1
        )
        return max(region.heaviest / region.size / self.piece, 1), -len(region.sinks), trips * again + strided / 8
