"""Whether two tensors differ by more than rounding.

No fixed tolerance fits a training step: Adam turns the last bit of a tiny gradient into a visible update. So the
program is asked how sensitive it is, by running it again with the last bit of each rounded value moved at random.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp

Array = np.ndarray[Any, Any]

# What a long sum can lose by another order, which moving last bits does not show.
_RELATIVE_ERROR = {"f32": 1e-5, "f64": 1e-13}
_MARGIN = 8
_ROUNDING_OPS = {
    f"lazy.{name}"
    for name in (
        *("add", "subtract", "multiply", "divide", "power", "sqrt", "rsqrt", "cbrt", "logistic", "tanh", "erf"),
        *("exponential", "exponential_minus_one", "log", "log_plus_one", "sine", "cosine", "tan", "atan2"),
        *("dot", "dot_general", "matmul", "convolution", "fft", "cholesky", "triangular_solve"),
    )
}


def rounds(op: LazyOp) -> bool:
    """Whether an op's result is rounded, and so may be jittered.

    An op such as `maximum` does not, and a gradient compares its result with its operand for equality.
    """
    if op.name in ("lazy.while", "lazy.if", "lazy.case"):
        return False
    return op.name in _ROUNDING_OPS or (bool(op.regions) and any(inner.name in _ROUNDING_OPS for inner in walk(op)))


def jitter(value: Any, seed: int) -> Any:
    """Move each float by one step. Equal ones stay equal, and small whole numbers, which are exact, stay put."""
    array = _as_reals(np.asarray(value))
    if not _is_float(array) or array.itemsize < 2:
        return value
    bits = array.view(f"u{array.itemsize}")
    with np.errstate(all="ignore"):
        hashed = (bits << 1).astype(np.uint64) * np.uint64((0x9E3779B97F4A7C15 * (2 * seed + 1)) % 2**64)
        moved = np.where(hashed >> np.uint64(63), bits + 1, bits - 1).view(array.dtype)
        is_exact = ~np.isfinite(array) | ~np.isfinite(moved) | ((array == np.floor(array)) & (abs(array) < 2**12))
    return np.where(is_exact, array, moved).view(value.dtype).reshape(value.shape)


def without_negative_zero(array: Array) -> Array:
    """The array with 0.0 in place of -0.0. The sign of a zero depends on the order of a sum, and XLA drops `+ 0.0`."""
    return np.where(array == 0, np.zeros_like(array), array)


def same_bits(left: Array, right: Array) -> bool:
    return left.tobytes() == right.tobytes()


@dataclass(frozen=True)
class Slack:
    """How far each element may be from what it was."""

    absolute: float = 0.0
    relative: float = 0.0
    excused: Array | bool = False

    @staticmethod
    def measured(expected: Array, jittered: Sequence[Array]) -> "Slack":
        reals = _as_reals(expected)
        if not _is_float(reals):
            return Slack(excused=np.any([_as_reals(sample) != reals for sample in jittered], axis=0))
        wide, samples = reals.astype(np.float64), np.array([_as_reals(sample) for sample in jittered], np.float64)
        with np.errstate(all="ignore"):
            spread = _largest_finite(samples - wide)
        unstable = np.any(_kind(samples) != _kind(wide), axis=0)
        return Slack(_MARGIN * spread, _relative_error(reals), unstable)

    @staticmethod
    def share_of_largest(expected: Array, share: float | None = None) -> "Slack":
        reals = _as_reals(expected)
        if not _is_float(reals):
            return Slack()
        return Slack((_relative_error(reals) if share is None else share) * _largest_finite(reals.astype(np.float64)))


def describe_difference(expected: Array, actual: Array, slack: Slack) -> str | None:
    """Say how two arrays differ by more than the slack, if they do. NaN equals NaN, and 0.0 differs from -0.0."""
    old, new = _as_reals(expected), _as_reals(actual)
    if _is_float(old):
        with np.errstate(all="ignore"):
            old, new = old.astype(np.float64), new.astype(np.float64)
            is_far = abs(new - old) > slack.absolute + slack.relative * abs(old)
        is_special = ~np.isfinite(old) | ~np.isfinite(new) | ((old == 0) & (new == 0))
        wrong = np.where(is_special, (_kind(old) != _kind(new)) & ~np.asarray(slack.excused), is_far)
    else:
        wrong = (old != new) & ~np.asarray(slack.excused)
    if not wrong.any():
        return None
    wrong = wrong.reshape(expected.size, -1).any(axis=1)
    index = np.unravel_index(wrong.argmax(), expected.shape)
    change = f"was {expected[index]!s} and is now {actual[index]!s}"
    if expected.size == 1:
        return f"it {change}"
    return f"element {list(map(int, index))} {change}; {wrong.sum():,} of {expected.size:,} differ"


def _kind(array: Array) -> Array:
    """A number for each of NaN, inf, -inf, 0.0, -0.0 and all the rest."""
    sign = np.signbit(array)
    return np.select([np.isnan(array), np.isinf(array), array == 0], [1, 2 + sign, 4 + sign], 0)


def _as_reals(array: Array) -> Array:
    flat = np.ascontiguousarray(array).reshape(-1)
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def _is_float(array: Array) -> bool:
    return dtypes.from_numpy(array.dtype) in dtypes.FLOAT


def _relative_error(array: Array) -> float:
    name = dtypes.from_numpy(array.dtype)
    return _RELATIVE_ERROR.get(name) or array.itemsize * float(ml_dtypes.finfo(array.dtype).eps)


def _largest_finite(array: Array) -> float:
    return float(np.max(abs(array), initial=0, where=np.isfinite(array)))
