"""JAX functions that give NumPy's answer where their namesakes in `jax.numpy` give another."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

from lazyhlo.frontend.array_api.promotion import CATEGORY

Array = Any


def floor_divide(x1: Array, x2: Array) -> Array:
    quotient = jnp.floor_divide(x1, x2)
    if CATEGORY[x1.dtype] != "f":
        return jnp.where(x2 == 0, 0, quotient)
    exact = x1 / x2
    return jnp.where(x2 == 0, exact, jnp.copysign(quotient, exact))


def remainder(x1: Array, x2: Array) -> Array:
    result = jnp.remainder(x1, x2)
    return jnp.copysign(result, x2) if CATEGORY[x1.dtype] == "f" else result


def power(base: Array, exponent: Array) -> Array:
    if CATEGORY[base.dtype] in "iu":
        return _integer_power(base, exponent)
    general = jnp.power(base, exponent)
    if exponent.ndim:
        return general
    # The exponent is a parameter. On a scalar condition the compiler branches, and skips the costly general case.
    return jnp.where(exponent == 2, base * base, jnp.where(exponent == 3, base * base * base, general))


def _integer_power(base: Array, exponent: Array) -> Array:
    """Raise to a power by squaring, since `jnp.power` looks only at the exponent's lowest six bits."""

    def square_and_multiply(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        result, square, bits = state
        return jnp.where(bits & 1 == 1, result * square, result), square * square, bits >> 1

    ones = jnp.ones(jnp.broadcast_shapes(base.shape, exponent.shape), base.dtype)
    return lax.while_loop(lambda state: jnp.any(state[2] > 0), square_and_multiply, (ones, base, exponent))[0]


def log2(x: Array) -> Array:
    """A logarithm that is exact at the powers of two. JAX divides two natural ones, so that `floor(log2(8))` is 2."""
    if CATEGORY[x.dtype] != "f":
        return jnp.log2(x)
    wide = _at_least_single(x)
    mantissa, exponent = jnp.frexp(wide)
    return jnp.where(mantissa == 0.5, (exponent - 1).astype(wide.dtype), jnp.log2(wide)).astype(x.dtype)


def log10(x: Array) -> Array:
    """A logarithm that is exact at the powers of ten."""
    if CATEGORY[x.dtype] != "f":
        return jnp.log10(x)
    wide = _at_least_single(x)
    estimate = jnp.log10(wide)
    whole = jnp.round(estimate)
    return jnp.where(jnp.power(10, whole) == wide, whole, estimate).astype(x.dtype)


def _at_least_single(x: Array) -> Array:
    return x.astype(jnp.float32) if x.dtype.itemsize < 4 else x


def reciprocal(x: Array) -> Array:
    return jnp.reciprocal(x) if CATEGORY[x.dtype] in "fc" else jnp.where(jnp.abs(x) == 1, x, 0)


def sign(x: Array) -> Array:
    return jnp.where(x == 0, 0, jnp.sign(x)) if CATEGORY[x.dtype] == "f" else jnp.sign(x)


def round(x: Array, decimals: int) -> Array:
    if CATEGORY[x.dtype] != "f":
        return x if decimals >= 0 else round(x.astype(jnp.float64), decimals).astype(x.dtype)
    if not decimals:
        return jnp.round(x)
    scale = jnp.asarray(10.0 ** abs(decimals), x.dtype)
    return jnp.round(x * scale) / scale if decimals > 0 else jnp.round(x / scale) * scale


def comparison(compare: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """Compares int64 with uint64 exactly, where JAX would round both to float64."""

    def exactly(x1: Array, x2: Array) -> Array:
        if x1.dtype == x2.dtype:
            return compare(x1, x2)
        signs = compare(-(x1 < 0).astype(jnp.int8), -(x2 < 0).astype(jnp.int8))
        return jnp.where((x1 < 0) | (x2 < 0), signs, compare(x1.astype(jnp.uint64), x2.astype(jnp.uint64)))

    return exactly


def with_branch_cut(function: Callable[[Array], Array], on_real_axis: bool) -> Callable[[Array], Array]:
    """The sign of a zero says which side of the cut a complex number is on. JAX ignores it, so mirror that side."""

    def mirrored(z: Array, where: Array) -> Array:
        return jnp.where(where, jnp.conj(z) if on_real_axis else -z, z)

    def corrected(x: Array) -> Array:
        if CATEGORY[x.dtype] != "c":
            return function(x)
        negative = jnp.signbit(x.imag if on_real_axis else x.real)
        return mirrored(function(mirrored(x, negative)), negative)

    return corrected


def convert(x: Array, dtype: Any) -> Array:
    """NumPy's `astype`, but that dropping an imaginary part is an error."""
    if CATEGORY[x.dtype] == "c" and CATEGORY[dtype] not in "bc":
        raise TypeError(f"converting {x.dtype} to {dtype} would drop the imaginary part; take real(x) first")
    if CATEGORY[x.dtype] == "f" and CATEGORY[dtype] in "iu":
        # NumPy goes through a wider signed integer, so 300.0 wraps round in 8 bits where XLA would stop at the end.
        if dtype.itemsize < 4:
            return x.astype(jnp.int32).astype(dtype)
        if CATEGORY[dtype] == "u":
            return jnp.where(x < 0, x.astype(jnp.int64).astype(dtype), x.astype(dtype))
    return jnp.astype(x, dtype)
