"""Sums, means and maxima of bags of embeddings."""

import jax
import jax.numpy as jnp
from jax import Array

from lazyhlo.frontend.torch.aten.checks import require, require_in_range
from lazyhlo.frontend.torch.aten.table import NotRecordable, Spec, rule

_SUM, _MEAN, _MAX = range(3)


@rule("_embedding_bag _embedding_bag_forward_only", uncast=("offsets",), scratch=True)
def embedding_bag(
    weight: Array,
    indices: Array,
    offsets: Array,
    _scale_by_frequency: bool,
    mode: int,
    _sparse: bool,
    sample_weights: Array | None,
    _include_last_offset: bool,
    padding: int,
    *,
    out: Spec,
) -> tuple[Array, ...]:
    count, positions = out.shape[0], jnp.arange(indices.size)
    require((offsets[:1] == 0) & (offsets <= indices.size), "offsets must start at 0 and lie within the indices")
    require(offsets[:-1] <= offsets[1:], "offsets must not decrease")
    # With `include_last_offset`, the indices after it get the number `count`, and are in no bag.
    bags = (jnp.searchsorted(offsets, positions, side="right") - 1).astype(indices.dtype)
    rows = weight.at[require_in_range(indices, weight.shape[0])].get(mode="fill")
    counted = jnp.where(indices == padding, count, bags)
    sizes = jax.ops.segment_sum(jnp.ones_like(indices), counted, count)
    if mode != _MAX:
        total = jax.ops.segment_sum(rows if sample_weights is None else rows * sample_weights[:, None], counted, count)
        return total / jnp.maximum(sizes, 1)[:, None] if mode == _MEAN else total, bags, sizes, sizes
    largest = jax.ops.segment_max(rows, counted, count)
    first = jax.ops.segment_min(jnp.where(rows == largest[bags], positions[:, None], indices.size), counted, count)
    return jnp.where(sizes[:, None] > 0, largest, 0), bags, sizes, indices.at[first].get(mode="fill", fill_value=0)


@rule("_embedding_bag_backward", uncast=("offsets", "offset2bag", "bag_size", "maximum_indices"))
def embedding_bag_backward(
    grad: Array,
    indices: Array,
    _offsets: Array,
    bags: Array,
    sizes: Array,
    winners: Array,
    rows: int,
    scale_by_frequency: bool,
    mode: int,
    sparse: bool,
    sample_weights: Array | None,
    padding: int,
) -> Array:
    if sparse or scale_by_frequency:
        raise NotRecordable
    zeros = jnp.zeros((rows, grad.shape[1]), grad.dtype)
    if mode == _MAX:
        return zeros.at[winners, jnp.arange(grad.shape[1])].add(jnp.where(sizes[:, None] > 0, grad, 0))
    shares = (grad / jnp.maximum(sizes, 1)[:, None] if mode == _MEAN else grad)[bags]
    shares = shares if sample_weights is None else shares * sample_weights[:, None]
    return zeros.at[jnp.where((indices == padding) | (bags == len(grad)), rows, indices)].add(shares, mode="drop")
