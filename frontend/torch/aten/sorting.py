"""Sorting, selection and search. As in PyTorch, NaN is the largest value."""

import jax.numpy as jnp
from jax import Array, lax

from lazyhlo.frontend.torch.aten.checks import require_in_range
from lazyhlo.frontend.torch.aten.table import Cast, NotRecordable, is_integral, rule, rules


@rule("sort.default", cast=Cast.NONE)
def sort(x: Array, dim: int, descending: bool = False) -> tuple[Array, Array]:
    order = jnp.argsort(x, dim, stable=True, descending=descending)
    return jnp.take_along_axis(x, order, dim, mode="promise_in_bounds"), order


@rule("topk", cast=Cast.NONE)
def topk(x: Array, k: int, dim: int, largest: bool) -> tuple[Array, ...]:
    if largest and not is_integral(x):
        # XLA puts a NaN whose sign bit is set below everything else.
        found = lax.top_k(jnp.moveaxis(jnp.where(jnp.isnan(x), jnp.nan, x), dim, -1), k)
        return tuple(jnp.moveaxis(part, -1, dim) for part in found)
    return tuple(lax.slice_in_dim(part, 0, k, axis=dim) for part in sort(x, dim, largest))


def _median(x: Array, dim: int, *, skip_nan: bool) -> tuple[Array, ...]:
    if x.size == 0:
        raise NotRecordable
    numbers = (x == x).sum(dim, keepdims=True)
    middle = jnp.maximum(numbers - 1, 0) // 2
    if not skip_nan:
        middle = jnp.where(numbers < x.shape[dim], numbers, middle)
    return tuple(jnp.take_along_axis(part, middle, dim) for part in sort(x, dim))


@rule("mode", cast=Cast.NONE)
def mode(x: Array, dim: int) -> tuple[Array, ...]:
    """The least of the most frequent values, and where it last occurs."""
    if x.size == 0:
        raise NotRecordable
    values, order = sort(x, dim)
    position = lax.broadcasted_iota(jnp.int64, x.shape, dim)
    run_start = lax.cummax(jnp.where(values != jnp.roll(values, 1, dim), position, 0), dim)
    best = (position - run_start).argmax(dim, keepdims=True)
    return tuple(jnp.take_along_axis(part, best, dim) for part in (values, order))


@rule("searchsorted", cast=Cast.COMMON, uncast=("sorter",))
def searchsorted(edges: Array, x: Array, _int32: bool, right: bool, side: str | None, sorter: Array | None) -> Array:
    if sorter is not None:
        edges = jnp.take_along_axis(edges, require_in_range(sorter, edges.shape[-1]), -1)
    side = "right" if right else side or "left"
    if edges.ndim == 1:
        return jnp.searchsorted(edges, x, side)
    return jnp.vectorize(lambda row, values: jnp.searchsorted(row, values, side), signature="(n),(m)->(m)")(edges, x)


rules(
    {
        "sort.stable": lambda x, _stable, dim, descending: sort(x, dim, descending),
        "kthvalue": lambda x, k, dim: tuple(lax.index_in_dim(part, k - 1, dim) for part in sort(x, dim)),
        "median.default": lambda x: _median(x.ravel(), 0, skip_nan=False)[0],
        "median.dim": lambda x, dim: _median(x, dim, skip_nan=False),
        "nanmedian.default": lambda x: _median(x.ravel(), 0, skip_nan=True)[0],
        "nanmedian.dim": lambda x, dim: _median(x, dim, skip_nan=True),
    },
    cast=Cast.NONE,
)

rules(
    {
        "bucketize": lambda x, edges, _int32, right: jnp.searchsorted(edges, x, "right" if right else "left"),
        "isin": lambda x, candidates, _unique, invert: jnp.isin(x, candidates, invert=invert),
    },
    cast=Cast.COMMON,
)
