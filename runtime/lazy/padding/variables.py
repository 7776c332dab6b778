"""Which of a step's numbers change from step to step, and which of those change together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Vector = np.ndarray[Any, np.dtype[np.int64]]
FIXED = -1
# Enough to tell two sizes that happen to change alike from two that always do.
_SAMPLES_KEPT = 6


class Variables:
    """A variable stands for numbers that have changed and have always been equal.

    Nothing here is trusted to hold in the next step: `values_in` checks every number.
    """

    def __init__(self, labels: Vector, samples: Sequence[Vector]) -> None:
        self.labels, self._numbers = labels, samples[-1]
        """For each number its variable, or FIXED."""
        self.samples = samples
        self._is_fixed = labels == FIXED
        found, firsts = np.unique(labels, return_index=True)
        self._firsts = firsts[found != FIXED]

    @staticmethod
    def of(numbers: Vector) -> "Variables":
        return Variables(np.full(len(numbers), FIXED), [numbers])

    def __len__(self) -> int:
        return len(self._firsts)

    def values_in(self, numbers: Vector) -> list[int] | None:
        """The value of each variable, or None if other numbers have changed, or some of one variable differ."""
        values = numbers[self._firsts]
        expected = np.where(self._is_fixed, self._numbers, values[self.labels]) if len(values) else self._numbers
        return values.tolist() if np.array_equal(expected, numbers) else None

    def histories(self) -> list[list[int]]:
        """The values that each variable has had."""
        return np.stack([sample[self._firsts] for sample in self.samples], 1).tolist()

    def at(self, numbers: Vector) -> "Variables":
        """The same variables with one more sample, which they describe already."""
        return Variables(self.labels, [*self.samples[-_SAMPLES_KEPT:], numbers])

    def including(self, numbers: Vector) -> "Variables":
        """The fewest variables that describe these numbers too, numbered in the order of their first use."""
        changed = np.flatnonzero(~self._is_fixed | (numbers != self._numbers))
        rows = zip(*(each[changed].tolist() for each in (self.labels, self._numbers, numbers)), strict=True)
        known: dict[tuple[int, ...], int] = {}
        labels = np.full(len(numbers), FIXED)
        labels[changed] = [known.setdefault(row, len(known)) for row in rows]
        return Variables(labels, [*self.samples[-_SAMPLES_KEPT:], numbers])
