"""Linear maps that give one axis after another a new length, as upsampling and adaptive pooling do.

Some pairs of lengths have a quicker way. An `if` in Python would make other ops for them, and a network on images of
changing size would then compile for each mix of such axes. So both ways are recorded, and a select picks one. Where
the sizes are fixed its condition is a constant, and the other way is never compiled.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from lazyhlo.frontend.torch.aten.table import pullback

Way = Callable[[Array], Array]


class Resizing(NamedTuple):
    axis: int
    general: Way
    quick: Way | None = None
    """It gives the right shape at any lengths, and the right values only if the two `lengths` are equal."""
    lengths: tuple[int, int] = (0, 0)

    def chosen(self, apply: Callable[[Way], Array]) -> Array:
        if self.quick is None:
            return apply(self.general)
        return jnp.where(jnp.equal(*map(jnp.asarray, self.lengths)), apply(self.quick), apply(self.general))


def resized(x: Array, resizings: Sequence[Resizing]) -> Array:
    for resizing in resizings:
        x = resizing.chosen(lambda way, x=x: way(x))  # type: ignore[misc]
    return x


def resized_backward(grad: Array, shape: Sequence[int], resizings: Sequence[Resizing]) -> Array:
    """The gradient of `resized` for an operand of this shape."""
    for resizing in reversed(resizings):
        axis = resizing.axis
        operand = jnp.zeros((*grad.shape[:axis], shape[axis], *grad.shape[axis + 1 :]), grad.dtype)
        grad = resizing.chosen(functools.partial(pullback, x=operand, grad=grad))
    return grad


def fitted(x: Array, axis: int, length: int) -> Array:
    """`x` cut or lengthened at the end of an axis."""
    edges = [(0, length - size if at == axis else 0, 0) for at, size in enumerate(x.shape)]
    return lax.pad(x, x.dtype.type(0), edges)
