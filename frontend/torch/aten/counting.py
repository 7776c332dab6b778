"""Histograms."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from lazyhlo.frontend.torch.aten.checks import require
from lazyhlo.frontend.torch.aten.table import Cast, NotRecordable, is_integral, math_dtype, rule


def _limits(x: Array, low: Any, high: Any, margin: float, dtype: Any) -> tuple[Any, Any]:
    """The range of the bins: that of the data if none is given, and widened by `margin` if it is empty."""
    if low is not None:
        return (low, high) if low != high else (low - margin, high + margin)
    low, high = x.min().astype(dtype), x.max().astype(dtype)
    require(jnp.isfinite(low) & jnp.isfinite(high), "the range of the values is not finite")
    return jnp.where(low == high, low - margin, low), jnp.where(low == high, high + margin, high)


def _counts(x: Array, bin_of: Array, low: Any, high: Any, bins: int, weights: Any) -> Array:
    """Sum `weights` by bin. The last bin includes its upper edge, and NaN is in none."""
    bin_of = jnp.where((x >= low) & (x <= high), jnp.clip(bin_of, 0, bins - 1), bins)
    return jnp.zeros(bins, jnp.result_type(weights)).at[bin_of].add(weights, mode="drop")


@rule("histc", cast=Cast.NONE, static=("min", "max"), checks_itself=True)
def histc(x: Array, bins: int, low: Any, high: Any) -> Array:
    """As on CUDA, `x` may hold integers."""
    if bins < 1 or not -jnp.inf < low <= high < jnp.inf or x.dtype == jnp.bool_ or jnp.iscomplexobj(x):
        raise NotRecordable
    if not x.size:
        return jnp.zeros(bins, x.dtype)
    values = x.ravel().astype(jnp.int64 if is_integral(x) else math_dtype(x.dtype))
    if is_integral(x):
        low, high = int(low), int(high)
    low, high = _limits(values, None if low == high else low, high, 1, values.dtype)
    scaled = (values - low) * bins
    bin_of = scaled // (high - low) if is_integral(x) else (scaled / (high - low)).astype(jnp.int64)
    return _counts(values, bin_of, low, high, bins, jnp.int64(1)).astype(x.dtype)


@rule("histogram.bins_tensor", cast=Cast.NONE, checks_itself=True)
def histogram(x: Array, edges: Array, weight: Array | None, density: bool) -> tuple[Array, Array]:
    is_weighted = weight is None or (weight.shape, weight.dtype) == (x.shape, x.dtype)
    if x.dtype not in (jnp.float32, jnp.float64) or (edges.ndim, edges.dtype) != (1, x.dtype) or not is_weighted:
        raise NotRecordable
    if len(edges) < 2:
        raise NotRecordable
    bin_of = jnp.searchsorted(edges, x.ravel(), "right") - 1
    weights = jnp.int64(1) if weight is None else weight.ravel()
    counts = _counts(x.ravel(), bin_of, edges[0], edges[-1], len(edges) - 1, weights).astype(x.dtype)
    return counts / counts.sum() / jnp.diff(edges) if density else counts, edges


@rule("histogram.bin_ct", cast=Cast.NONE, checks_itself=True)
def even_histogram(x: Array, bins: int, span: Any, weight: Array | None, density: bool) -> tuple[Array, Array]:
    if bins < 1 or is_integral(x) or (span and (len(span) != 2 or not -jnp.inf < span[0] <= span[1] < jnp.inf)):
        raise NotRecordable
    low, high = span or ((None, None) if x.size else (0, 1))
    low, high = _limits(x, low, high, 0.5, x.dtype)
    low, high, index = jnp.asarray(low, x.dtype), jnp.asarray(high, x.dtype), jnp.arange(bins + 1)
    # As `torch.linspace`, which counts the upper half back from the end.
    step = (high - low) / bins
    edges = jnp.where(index < (bins + 1) // 2, low + step * index, high - step * (bins - index))
    return histogram(x, edges.astype(x.dtype), weight, density)
