"""Seeded inputs for a program that was given none."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.ir.types import Tensor

Array = np.ndarray[Any, Any]


def random_inputs(types: Sequence[Tensor], seed: int = 0) -> list[Array]:
    """Small and not negative, so that a variance has a root, an index is in range and a loop is short."""
    return [_draw(np.random.default_rng([seed, index]), type_) for index, type_ in enumerate(types)]


def _draw(generator: np.random.Generator, type_: Tensor) -> Array:
    dtype = dtypes.NUMPY[type_.dtype]
    if type_.dtype in dtypes.BOOL | dtypes.INTEGER:
        return np.asarray(generator.integers(0, 2 if dtypes.BITS[type_.dtype] <= 2 else 4, type_.shape, np.int8), dtype)
    real = np.float64 if dtypes.COMPONENT.get(type_.dtype, type_.dtype) == "f64" else np.float32
    values = generator.random(type_.shape, real)
    if type_.dtype in dtypes.COMPLEX:
        values = values + 1j * generator.random(type_.shape, real)
    if type_.rank > 1 and dtypes.BITS[type_.dtype] > 8:
        # A chain of products then stays in range.
        values /= max(1, *type_.shape[-2:]) ** 0.5
    return np.asarray(values, dtype)
