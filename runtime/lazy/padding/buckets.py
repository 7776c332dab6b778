"""The sizes that a step is padded to. They are chosen by estimates of time, never by a clock, so runs repeat."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import combinations_with_replacement

from lazyhlo.runtime.lazy.compile_times import seconds_to_compile

Bounds = tuple[int, ...]
Policy = Callable[["Workload", Sequence[int]], Bounds | None]
_Rounding = Callable[[int], int]
# A part of what recording a step takes anyway. Finding its bucket takes about as long.
_UNNOTICED_SECONDS_FOR_AN_OP, _UNNOTICED_SECONDS_FOR_A_STEP = 1e-6, 1e-4
# A bucket is as coarse as this many steps can afford for the price of one more compilation.
_STEPS_IN_BUCKET, _STEPS_IN_ROOMY_BUCKET = 16, 64
# Sizes that are always this near each other, as are a sequence and its shifted labels, change buckets together.
_NEAR = 8
# A copy in main memory, or over the bus to an accelerator.
HOST_BYTES_PER_SECOND = 1e10


def bucket(size: int, per_octave: int) -> int:
    """Round up to one of `per_octave` evenly spaced sizes between two powers of two."""
    step = max((1 << (size - 1).bit_length()) // (2 * per_octave), 1)
    return -(-size // step) * step


def _at_least(least: int, size: int) -> int:
    return max(bucket(size, 1), least)


_ROOMY = [partial(_at_least, least) for least in (1024, 256, 64, 16)]
_USUAL, _FINE = partial(bucket, per_octave=2), partial(bucket, per_octave=8)
_COARSE_TO_FINE = [*_ROOMY, *(partial(bucket, per_octave=count) for count in (1, 2, 4, 8))]


@dataclass
class Workload:
    """What a step's time depends on."""

    histories: Sequence[Sequence[int]]
    op_count: int = 0
    dimensions: set[int] = field(default_factory=set)
    """The variables that are the size of a dimension."""
    given: set[int] = field(default_factory=set)
    returned: set[int] = field(default_factory=set)
    """Those of parameters, and of results."""
    terms: dict[tuple[int, ...], float] = field(default_factory=lambda: defaultdict(float))
    """The seconds to multiply each product of variables by."""

    @property
    def compile_seconds(self) -> float:
        """Before anything is compiled, it must be taken that no op repeats."""
        return seconds_to_compile(self.op_count, self.op_count)

    def seconds(self, sizes: Sequence[int]) -> float:
        return sum(weight * math.prod([sizes[at] for at in term]) for term, weight in self.terms.items())

    @property
    def unnoticed_seconds(self) -> float:
        return _UNNOTICED_SECONDS_FOR_A_STEP + self.op_count * _UNNOTICED_SECONDS_FOR_AN_OP

    def first_bounds(self, values: Sequence[int]) -> Bounds | None:
        """Bounds with as much room for other sizes as the step can afford, the sizes seen before among them.

        Sizes that change apart, as do the rows of each expert, then need no executable for each mix of buckets. None
        if padding once takes longer than compiling.
        """
        # A step that grows a tensor runs for every token.
        roomy = self.unnoticed_seconds if self.growing() else self.compile_seconds / _STEPS_IN_ROOMY_BUCKET
        covering = self._coarsest(list(map(max, self.histories)), roomy)
        if covering and self.seconds(covering) - self.seconds(values) <= self.compile_seconds / _STEPS_IN_BUCKET:
            return covering
        return self._coarsest(values, roomy)

    def buckets_that_hold(self, values: Sequence[int]) -> Iterator[Bounds]:
        """From the coarsest to the first whose padding goes unnoticed."""
        enough, last = self.seconds(values) + self.unnoticed_seconds, None
        for rounding in _COARSE_TO_FINE:
            if last != (last := self._bounds(values, rounding)):
                yield last
                if self.seconds(last) <= enough:
                    return

    def least_bounds(self, values: Sequence[int]) -> Bounds | None:
        """Those for a step that is short of memory."""
        bounds = self._bounds(values, _FINE)
        return bounds if self.seconds(bounds) - self.seconds(values) <= self.compile_seconds else None

    def _coarsest(self, values: Sequence[int], roomy: float) -> Bounds | None:
        price, exact = self.compile_seconds, self.seconds(values)
        ladder = [*[(each, roomy) for each in _ROOMY], (_USUAL, price / _STEPS_IN_BUCKET), (_FINE, price)]
        for rounding, allowed in ladder:
            if self.seconds(bounds := self._bounds(values, rounding)) - exact <= allowed:
                return bounds
        return None

    def growing(self) -> set[int]:
        """The variables of its growing tensors: those that it returns one longer than it was given."""
        return {at for _, group in self._growth() for at in group}

    def grown_from(self) -> set[int]:
        """The sizes at which those began."""
        return {start for start, _ in self._growth()}

    def _growth(self) -> Iterator[tuple[int, list[int]]]:
        for group in self._groups:
            given = [self.histories[at][0] for at in self.given.intersection(group)]
            if given and any(self.histories[at][0] == min(given) + 1 for at in self.returned.intersection(group)):
                yield min(given), group

    def _bounds(self, values: Sequence[int], rounding: _Rounding) -> Bounds:
        bounds = list(values)
        for group in self._groups:
            # A tensor that grows keeps its bucket from a parameter to a result, so that it is updated in place.
            leader = max(values[at] for at in (self.given | self.returned).intersection(group) or group)
            for at in group:
                bounds[at] = rounding(leader) + max(values[at] - leader, 0)
        for at, (times, factors, more) in self._products.items():
            bounds[at] = max(times * math.prod([bounds[factor] for factor in factors]) + more, values[at])
        return tuple(bounds)

    @cached_property
    def _products(self) -> dict[int, tuple[int, tuple[int, ...], int]]:
        """The sizes within the step that have always been `times * factors + more`, as merged dimensions are."""
        histories, found = self.histories, dict[int, tuple[int, tuple[int, ...], int]]()
        ascending = sorted(self.dimensions, key=lambda at: histories[at][0])
        choices: list[tuple[int, ...]] = [(at,) for at in ascending]
        # Of one sample, too many sizes are products by chance.
        choices += combinations_with_replacement(ascending, 2) if len(histories[0]) > 1 else ()
        alike = defaultdict(list)
        for factors in choices:
            products = [*map(math.prod, zip(*[histories[at] for at in factors], strict=True))]
            alike[_proportions(products)].append((products[0], factors))
        for at in ascending:
            if at in self.given or at in self.returned:
                continue
            size = histories[at][0]
            # A class token comes on top of the patches of an image.
            for mate in found.keys() & next(group for group in self._groups if at in group):
                found[at] = 1, (mate,), size - histories[mate][0]
            for product, factors in alike[_proportions(histories[at])]:
                if size % product == 0 and (size > product or len(factors) > 1):
                    found[at] = size // product, factors, 0
                    break
        return found

    @cached_property
    def _groups(self) -> list[list[int]]:
        groups: list[list[int]] = []
        for at in sorted(self.dimensions):
            for group in groups:
                gaps = {
                    ours - theirs for ours, theirs in zip(self.histories[at], self.histories[group[0]], strict=True)
                }
                if len(gaps) == 1 and abs(gaps.pop()) <= _NEAR:
                    group.append(at)
                    break
            else:
                groups.append([at])
        return groups


def _proportions(sizes: Sequence[int]) -> tuple[int, ...]:
    divisor = math.gcd(*sizes)
    return tuple([size // divisor for size in sizes])
