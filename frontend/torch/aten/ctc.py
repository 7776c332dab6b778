"""The connectionist temporal classification loss."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lazyhlo.frontend.torch.aten.checks import require
from lazyhlo.frontend.torch.aten.table import Cast, NotRecordable, is_integral, pullback, rule

# The logarithm of zero, but finite, so that no gradient is NaN.
_IMPOSSIBLE = -1e30


def _losses(scores: Array, labels: Array, frames: Array, lengths: Array, blank: int) -> Array:
    labels = jnp.where(jnp.arange(labels.shape[1]) < lengths[:, None], labels, blank)
    states = jnp.full((len(labels), 2 * labels.shape[1] + 1), blank).at[:, 1::2].set(labels)

    def shifted(x: Array, steps: int, filler: Any) -> Array:
        return jnp.pad(x, ((0, 0), (steps, 0)), constant_values=filler)[:, : x.shape[1]]

    may_skip = states != shifted(states, 2, blank)

    def advance(paths: Array, frame: tuple[Array, Array]) -> tuple[Array, None]:
        time, emitted = frame
        skipping = jnp.where(may_skip, shifted(paths, 2, _IMPOSSIBLE), _IMPOSSIBLE)
        arriving = jnp.logaddexp(jnp.logaddexp(paths, shifted(paths, 1, _IMPOSSIBLE)), skipping)
        return jnp.where(time < frames[:, None], jnp.maximum(arriving + emitted, _IMPOSSIBLE), paths), None

    start = jnp.full(states.shape, _IMPOSSIBLE, scores.dtype).at[:, 0].set(0)
    emissions = jnp.take_along_axis(scores, states[None], 2, mode="clip")
    paths, _ = lax.scan(advance, start, (jnp.arange(len(scores)), emissions))
    last, before = (jnp.take_along_axis(x, 2 * lengths[:, None], 1) for x in (paths, shifted(paths, 1, _IMPOSSIBLE)))
    return -jnp.logaddexp(last, before)[:, 0]


@rule("_ctc_loss.Tensor", cast=Cast.NONE, checks_itself=True)
def ctc_loss(scores: Array, targets: Array, frames: Array, lengths: Array, blank: int) -> tuple[Array, Array]:
    fits = scores.ndim == 3 and frames.shape == lengths.shape == scores.shape[1:2] and 0 <= blank < scores.shape[2]
    has_targets = is_integral(targets) and targets.size and targets.shape[:-1] == frames.shape
    if not (fits and has_targets and scores.size and scores.dtype in (np.float32, np.float64)):
        raise NotRecordable
    require((frames >= 0) & (frames <= len(scores)), f"input_lengths must be from 0 to {len(scores)}")
    require((lengths >= 0) & (lengths <= targets.shape[-1]), "target_lengths do not fit the targets")
    losses = _losses(scores, targets, frames, lengths, blank)
    return jnp.where(losses > -_IMPOSSIBLE / 2, jnp.inf, losses), jnp.zeros(0, scores.dtype)


@rule("_ctc_loss_backward.Tensor", cast=Cast.NONE, checks_itself=True)
def ctc_loss_backward(
    grad: Array,
    scores: Array,
    targets: Array,
    frames: Array,
    lengths: Array,
    losses: Array,
    scratch: Array,
    blank: int,
    zero_infinity: bool,
) -> Array:
    if scratch.size:
        raise NotRecordable  # The forward op ran on CPU.
    # PyTorch adds the probabilities, which cancel in the gradient of the `log_softmax` that made the scores.
    result = (
        pullback(lambda x: _losses(x, targets, frames, lengths, blank), scores, grad) + jnp.exp(scores) * grad[:, None]
    )
    result = jnp.where(jnp.isinf(losses)[:, None], 0 if zero_infinity else jnp.nan, result)
    return jnp.where((jnp.arange(len(scores))[:, None] < frames)[..., None], result, 0)
