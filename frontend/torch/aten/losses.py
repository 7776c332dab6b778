"""The losses that training spends its time in. PyTorch's decompositions cover the others."""

import jax.numpy as jnp
from jax import Array, lax

from lazyhlo.frontend.torch.aten.checks import require, require_in_range
from lazyhlo.frontend.torch.aten.table import rule

_NONE, _MEAN, _SUM = range(3)


def _reduced(losses: Array, reduction: int) -> Array:
    return {_NONE: lambda x: x, _MEAN: jnp.mean, _SUM: jnp.sum}[reduction](losses)


def _targets(x: Array, target: Array, weight: Array | None, ignored: int) -> tuple[int, Array, Array, Array]:
    """The axis of the classes, then each sample's class, weight and whether it counts, with that axis put back."""
    axis = min(x.ndim - 1, 1)
    target = target.astype(jnp.int64).reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])
    counts = target != ignored
    classes = jnp.where(counts, target, 0)
    return axis, classes, jnp.where(counts, 1 if weight is None else weight[classes], 0).astype(x.dtype), counts


@rule("nll_loss_forward nll_loss2d_forward", uncast=("target",))
def nll_loss(x: Array, target: Array, weight: Array | None, reduction: int, ignored: int) -> tuple[Array, Array]:
    axis, classes, weights, counts = _targets(x, target, weight, ignored)
    require_in_range(classes, x.shape[axis])
    losses = jnp.where(counts, -jnp.take_along_axis(x, classes, axis, mode="fill") * weights, 0)
    if reduction == _NONE:
        return losses, jnp.zeros((), x.dtype) if axis else weights.sum()
    return losses.sum() / weights.sum() if reduction == _MEAN else losses.sum(), weights.sum()


@rule("nll_loss_backward nll_loss2d_backward", uncast=("target",))
def nll_loss_backward(
    grad: Array, x: Array, target: Array, weight: Array | None, reduction: int, ignored: int, total_weight: Array
) -> Array:
    axis, classes, weights, counts = _targets(x, target, weight, ignored)
    grad = grad.reshape(classes.shape if reduction == _NONE else ())
    share = jnp.where(counts, -weights * (grad / total_weight if reduction == _MEAN else grad), 0)
    # A comparison fuses into the softmax's backward op; a scatter would store a whole tensor of zeros.
    return jnp.where(lax.broadcasted_iota(jnp.int32, x.shape, axis) == classes.astype(jnp.int32), share, 0)


@rule("mse_loss")
def mse_loss(x: Array, target: Array, reduction: int) -> Array:
    return _reduced(jnp.square(x - target), reduction)


@rule("mse_loss_backward")
def mse_loss_backward(grad: Array, x: Array, target: Array, reduction: int) -> Array:
    return (x - target) * grad * (2 / x.size if reduction == _MEAN else 2)


@rule("binary_cross_entropy")
def binary_cross_entropy(x: Array, target: Array, weight: Array | None, reduction: int) -> Array:
    require((x >= 0) & (x <= 1), "all elements of input should be between 0 and 1")
    require((target >= 0) & (target <= 1), "all elements of target should be between 0 and 1")
    losses = (target - 1) * jnp.maximum(jnp.log1p(-x), -100) - target * jnp.maximum(jnp.log(x), -100)
    return _reduced(losses if weight is None else losses * weight, reduction)
