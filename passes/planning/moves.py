"""The ways to free a buffer between two of its uses, and what each gains and costs.

Each step has a price for its memory, which is highest at the peak. A move gains the price of the bytes that it frees,
less that of the inputs which must now stay longer.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.passes.analysis.liveness import Span, Timeline
from lazyhlo.passes.analysis.tasks import Task
from lazyhlo.passes.planning.problem import Problem, is_transfer

_LONGEST_CHAIN = 48
# A long gap spans at least this share of the price of all steps.
_LONG_GAP = 0.1
# Moves are made together only if they cost within this factor of each other, for what they free.
_SHARING_SPREAD = 8
# Shares of what a move frees: one that it must keep, and one that is not worth an effort.
_WORTHWHILE, _NEGLIGIBLE = 0.2, 0.03


class Interval(NamedTuple):
    """A buffer, over the steps from `start` up to but not including `stop`."""

    buffer: int
    start: int
    stop: int


@dataclass
class Move:
    gain: float
    cost: float
    frees: list[Interval]
    holds: list[Interval]
    """The inputs that it reads, and for how much longer that keeps them."""
    inserts: list[tuple[int, Task]]
    """Tasks, each with the step that it goes before."""
    removes: list[int] = field(default_factory=list)

    @property
    def merit(self) -> float:
        return self.gain / (self.cost + 1)


class Market:
    """Finds the moves that lower one timeline towards `limit`."""

    def __init__(self, problem: Problem, timeline: Timeline, limit: float, failures: Counter[int]) -> None:
        """`failures` counts, for each buffer, the rounds that freed it and yet lowered nothing."""
        self.failures = failures
        self.problem, self.timeline, self.sizes = problem, timeline, problem.graph.sizes
        spread = max((timeline.peak - limit) / 3, timeline.peak / 100)
        prices = np.exp((timeline.live - timeline.peak) / spread)
        self.paid: list[float] = [0.0, *np.cumsum(prices).tolist()]
        self.crowded: list[int] = [0, *np.cumsum(timeline.live > limit).tolist()]
        self.best_merit = 0.0

    def moves(self, tolerance: float) -> list[Move]:
        """The moves whose merit is at least `tolerance` times that of the best, best first."""
        # Short gaps come last: they are cheap to close, but closing one mostly opens its neighbour.
        gaps = sorted(self._gaps(), key=lambda pair: -self.price(pair[0]))
        long = [pair for pair in gaps if self.paid[pair[0].stop] - self.paid[pair[0].start] > _LONG_GAP * self.paid[-1]]
        return self._best_moves(long, tolerance) or self._best_moves(gaps, tolerance)

    def _best_moves(self, gaps: list[tuple[Interval, Span]], tolerance: float) -> list[Move]:
        found: list[Move] = []
        sharing: dict[frozenset[int], list[Move]] = defaultdict(list)
        for gap, span in gaps:
            for move in self._moves_for(gap, span, tolerance):
                gross = sum(map(self.price, move.frees))
                if dear := frozenset(held.buffer for held in move.holds if self.price(held) > _WORTHWHILE * gross):
                    sharing[dear].append(move)
                if move.gain > _WORTHWHILE * gross:
                    found.append(move)
                    self.best_merit = max(self.best_merit, move.merit)
        found += filter(None, (self._together(moves) for moves in sharing.values() if len(moves) > 1))
        found.sort(key=lambda move: -move.merit)
        return [move for move in found if move.merit >= tolerance * found[0].merit]

    def price(self, interval: Interval) -> float:
        buffer, start, stop = interval
        if start >= stop:
            return 0.0
        return (self.sizes[buffer] or self.problem.bytes[buffer]) * (self.paid[stop] - self.paid[start])

    def _gaps(self) -> Iterator[tuple[Interval, Span]]:
        crowded, smallest = self.crowded, self.timeline.peak / 5000
        for buffer, spans in enumerate(self.timeline.spans):
            if self.sizes[buffer] > smallest:
                for span in spans:
                    if crowded[span.end] > crowded[span.start]:
                        for before, after in pairwise([span.start, *span.reads]):
                            if crowded[after] > crowded[before + 1]:
                                yield Interval(buffer, before + 1, after), span

    def _moves_for(self, gap: Interval, span: Span, tolerance: float) -> Iterator[Move]:
        producer = self.problem.graph.producers[gap.buffer]
        if producer and producer.can_repeat:
            yield from self._recomputations(gap, span, producer, tolerance)
        if self.problem.target.flops_per_host_byte and isinstance(
            type_of(self.problem.graph.values[gap.buffer]), Tensor
        ):
            yield self._offload(gap, self.problem.target.flops_per_host_byte)

    def _recomputations(self, gap: Interval, span: Span, producer: Task, tolerance: float) -> Iterator[Move]:
        """Moves that recompute a buffer after `gap`. Each adds to the one before the input that is dearest to keep."""
        problem, time = self.problem, gap.stop
        frees = [gap, *self._gaps_at(time, [other for other in producer.outputs if other != gap.buffer])]
        gross = sum(map(self.price, frees))
        # A task that nothing reads before the gap only moves, which costs next to nothing.
        is_moved = gap.start == span.start + 1 and len(producer.outputs) == 1
        moved, cost = ({span.start}, self.sizes[gap.buffer] / 2) if is_moved else (set(), problem.costs[producer])
        cost += self.sizes[gap.buffer] * (8 ** self.failures[gap.buffer] - 1)
        chain, removes, made = [producer], list[int](), set(producer.outputs)
        holds: dict[int, Interval] = {}
        prices: dict[int, float] = {}
        while gross >= tolerance * self.best_merit * cost:
            for buffer in chain[-1].inputs:
                if buffer not in holds and buffer not in made:
                    holds[buffer] = self._hold(buffer, time)
                    prices[buffer] = self.price(holds[buffer])
            inserts = [(time, task) for task in chain]
            yield Move(gross - sum(prices.values()), cost, frees, list(holds.values()), inserts, removes[:])
            dear = [
                buffer for buffer, price in prices.items() if price > _NEGLIGIBLE * gross and self._can_repeat(buffer)
            ]
            if not dear or len(chain) == _LONGEST_CHAIN:
                return
            # The latest first, so that a value is recomputed after all that would share it.
            buffer = max(dear, key=lambda buffer: (prices[buffer] > _WORTHWHILE * gross, buffer))
            task, (earlier, later) = problem.graph.producers[buffer], self._spans_around(buffer, time)
            assert task and earlier
            chain.append(task)
            made.update(task.outputs)
            for output in task.outputs:
                holds.pop(output, None)
                prices.pop(output, None)
            if len(task.outputs) == 1 and moved.issuperset(earlier.reads):
                moved.add(earlier.start)
            elif (
                len(task.outputs) == 1
                and later
                and self.price(Interval(buffer, time, later.start)) < _WORTHWHILE * gross
            ):
                removes.append(later.start)
            else:
                cost += problem.costs[task]

    def _can_repeat(self, buffer: int) -> bool:
        producer = self.problem.graph.producers[buffer]
        return producer is not None and producer.can_repeat

    def _spans_around(self, buffer: int, time: int) -> tuple[Span | None, Span | None]:
        spans = self.timeline.spans[buffer]
        index = 0
        while index < len(spans) and spans[index].start < time:
            index += 1
        return spans[index - 1] if index else None, spans[index] if index < len(spans) else None

    def _gaps_at(self, time: int, buffers: list[int]) -> Iterator[Interval]:
        for buffer in buffers:
            span, _ = self._spans_around(buffer, time)
            if span and span.end >= time and self.sizes[buffer]:
                index = bisect_left(span.reads, time)
                yield Interval(buffer, (span.reads[index - 1] if index else span.start) + 1, time)

    def _hold(self, buffer: int, time: int) -> Interval:
        if self.sizes[buffer]:
            span, _ = self._spans_around(buffer, time)
            assert span
            return Interval(buffer, span.end + 1, time + 1)
        successor = self.problem.overwritten_by.get(buffer)
        writes = [] if successor is None else self.timeline.spans[successor]
        # To read a parameter after its update, XLA keeps a copy from the start.
        return Interval(buffer, 0 if writes and writes[-1].start < time else time, time)

    def _together(self, moves: list[Move]) -> Move | None:
        """Join moves that pay only as one, because they share the price of keeping their inputs."""
        chosen: dict[int, Move] = {}
        rates = [move.cost / (sum(map(self.price, move.frees)) or 1) for move in moves]
        dearest = _SHARING_SPREAD * min(rates)
        for move, rate in zip(moves, rates, strict=True):
            if rate <= dearest:
                chosen.setdefault(move.frees[0].buffer, move)
        frees = list({gap.buffer: gap for move in chosen.values() for gap in move.frees}.values())
        holds = {
            held.buffer: held
            for move in sorted(chosen.values(), key=lambda move: move.frees[0].stop)
            for held in move.holds
        }
        gross = sum(map(self.price, frees))
        gain = gross - sum(map(self.price, holds.values()))
        if len(chosen) < 2 or gain <= _WORTHWHILE * gross:
            return None
        inserts = list(dict.fromkeys(insert for move in chosen.values() for insert in move.inserts))
        removes = [step for move in chosen.values() for step in move.removes]
        return Move(gain, sum(move.cost for move in chosen.values()), frees, list(holds.values()), inserts, removes)

    def _offload(self, gap: Interval, flops_per_host_byte: float) -> Move:
        problem = self.problem
        store, load = problem.transfers_of(gap.buffer)
        twin, spans = store.outputs[0], self.timeline.spans
        is_stored = twin < len(spans) and any(span.start < gap.start for span in spans[twin])
        inserts: list[tuple[int, Task]] = [(gap.stop, load)] if is_stored else [(gap.start, store), (gap.stop, load)]
        cost = sum(problem.costs[task] for _, task in inserts)
        # Transfers hide behind compute until the link to the host is full.
        moved = problem.bytes[gap.buffer] * len(inserts)
        if (self.transferred + moved) * flops_per_host_byte > problem.total_cost:
            cost = moved * flops_per_host_byte
        return Move(self.price(gap), cost, [gap], [], inserts)

    @cached_property
    def transferred(self) -> int:
        return sum(self.problem.bytes[task.inputs[0]] for task in self.timeline.steps if is_transfer(task))
