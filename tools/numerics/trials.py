"""Inputs that show the faults which ordinary data hides: signs, scale, zeros, NaN and infinities."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lazyhlo.ir import dtypes

Array = np.ndarray[Any, Any]


class Trial(NamedTuple):
    description: str
    inputs: Callable[[], Sequence[Array]]
    """They are made anew for each run, so that only one set is in memory."""


# What an element is replaced by, with equal chances. None keeps it, with either sign.
_FLOATS: dict[str, tuple[float | None, ...]] = {
    "of both signs": (None,),
    "that hold 0.0 and -0.0": (0.0, -0.0, None),
    "that hold NaN and inf": (np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, None, None),
}
_FEW_ELEMENTS = 64


def special_trials(inputs: Sequence[Array], op_count: int, has_loops: bool) -> list[Trial]:
    kinds = {dtypes.from_numpy(array.dtype) for array in inputs}
    # One draw says little about a scalar, and a small program is cheap to run again.
    is_scarce = any(array.size < _FEW_ELEMENTS for array in inputs)
    is_cheap = sum(array.nbytes for array in inputs) < 2**20
    rounds = min(24, max(1, 1000 // op_count)) if is_scarce and is_cheap else 1

    def trial(description: str, vary: Callable[..., Array], seed: int, *options: Any) -> Trial:
        def draw() -> list[Array]:
            generator = np.random.default_rng(seed)
            return [vary(array, generator, *options) for array in inputs]

        return Trial(f"inputs {description}", draw)

    trials = []
    if kinds & (dtypes.FLOAT | dtypes.COMPLEX):
        trials += [
            trial(name, _vary_floats, seed, choices) for name, choices in _FLOATS.items() for seed in range(rounds)
        ]
        trials += [trial("of a larger scale", _redraw_floats, seed) for seed in range(rounds)]
        trials.append(trial("that are all -0.0", _vary_floats, 0, (-0.0,)))
    if kinds & (dtypes.INTEGER | dtypes.BOOL):
        trials += [trial("with larger and negative integers", _vary_integers, seed) for seed in range(rounds)]
    # As a trip count, such an integer would keep a loop going for years.
    if kinds & dtypes.INTEGER and not has_loops:
        trials += [trial("with integers of every size", _widen_integers, seed) for seed in range(rounds)]
    return trials


def _vary_floats(array: Array, generator: np.random.Generator, choices: Sequence[float | None]) -> Array:
    if dtypes.from_numpy(array.dtype) not in dtypes.FLOAT | dtypes.COMPLEX:
        return array
    varied = np.where(generator.integers(0, 2, array.shape, np.int8), array, -array).astype(array.dtype)
    picks = generator.integers(0, len(choices), array.shape, np.int8)
    with np.errstate(all="ignore"):
        for index, choice in enumerate(choices):
            if choice is not None:
                varied[picks == index] = np.array(choice).astype(array.dtype)
    return varied


def _redraw_floats(array: Array, generator: np.random.Generator) -> Array:
    """Draw the floats among the inputs anew.

    Small inputs can underflow to results that are all zero, and never reach a clamp.
    """
    if dtypes.from_numpy(array.dtype) not in dtypes.FLOAT | dtypes.COMPLEX:
        return array
    with np.errstate(all="ignore"):
        return np.asarray(3 * generator.standard_normal(array.shape, np.float32)).astype(array.dtype)


def _vary_integers(array: Array, generator: np.random.Generator) -> Array:
    name = dtypes.from_numpy(array.dtype)
    if name not in dtypes.INTEGER | dtypes.BOOL:
        return array
    low, high = (0, 2) if name in dtypes.BOOL else (-100, 100)
    return np.asarray(generator.integers(low, high, array.shape, np.int8)).astype(array.dtype)


def _widen_integers(array: Array, generator: np.random.Generator) -> Array:
    """Draw the integers among the inputs from the whole range of their type.

    Only these show a pass that computes in fewer bits, or in floats.
    """
    name = dtypes.from_numpy(array.dtype)
    if name not in dtypes.INTEGER:
        return array
    bits = generator.integers(-(2**63), 2**63, array.shape, np.int64)
    return np.asarray(bits >> generator.integers(64 - dtypes.BITS[name], 64, array.shape)).astype(array.dtype)
