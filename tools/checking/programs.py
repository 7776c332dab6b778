"""The programs that the checks compile. A training step takes and gives its weights, and then takes its batch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lazyhlo.ir.module import Module
from lazyhlo.runtime.programs import parse
from lazyhlo.runtime.targets import as_target
from lazyhlo.tools.checking.outcomes import Setup

_RATE = 0.1


def graph_of_function(setup: Setup, function: Callable[..., Any], *examples: Any) -> Module:
    platforms = (as_target(setup.target).description.export_name,)
    traced = jax.jit(function, keep_unused=True).trace(*examples)
    return parse(traced.lower(lowering_platforms=platforms).as_text())


def floats(*shape: int) -> Any:
    return jax.ShapeDtypeStruct(shape, np.float32)


def normal(shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray[Any, Any]]:
    """Seeded weights, scaled so that a product with them keeps its operand's size."""
    draw = np.random.default_rng(0).standard_normal
    return [draw(shape, np.float32) / np.float32(np.prod(shape[:-1]) ** 0.5) for shape in shapes]


class Training(NamedTuple):
    loss: Callable[[list[Array], Array], Array]
    weights: list[Any]
    batch: Any

    def step(self, weights: list[Array], batch: Array) -> list[Array]:
        gradients = jax.grad(self.loss)(weights, batch)
        return [weight - _RATE * gradient for weight, gradient in zip(weights, gradients, strict=True)]


def standardised(x: Array, axis: int) -> Array:
    return (x - x.mean(axis, keepdims=True)) * lax.rsqrt(x.var(axis, keepdims=True) + 1e-5)


def transformer(layers: int, width: int, batch: int, length: int) -> Training:
    """A language model with heads of 32 features and a vocabulary of four times its width."""

    def loss(weights: list[Array], tokens: Array) -> Array:
        x = weights[0][tokens]
        for first in range(1, len(weights), 4):
            into_heads, out_of_heads, up, down = weights[first : first + 4]
            heads = (standardised(x, -1) @ into_heads).reshape(batch, length, -1, 32)
            attended = jax.nn.dot_product_attention(*jnp.split(heads, 3, axis=2), is_causal=True)
            x += attended.reshape(x.shape) @ out_of_heads
            x += jax.nn.gelu(standardised(x, -1) @ up) @ down
        scores = jax.nn.log_softmax(standardised(x, -1) @ weights[0].T)
        return -jnp.take_along_axis(scores[:, :-1], tokens[:, 1:, None], -1).mean()

    layer = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    tokens = np.random.default_rng(0).integers(0, 4 * width, (batch, length), np.int32)
    return Training(loss, normal([(4 * width, width), *layer * layers]), tokens)


def convolutions(blocks: int, channels: int, batch: int, pixels: int) -> Training:
    """Residual blocks of a depthwise, a 1 × 1 and a dense 3 × 3 convolution."""

    def convolve(x: Array, kernel: Array) -> Array:
        layout, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // kernel.shape[2]
        return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout, feature_group_count=groups)

    def loss(weights: list[Array], x: Array) -> Array:
        for first in range(0, len(weights), 3):
            depthwise, pointwise, dense = weights[first : first + 3]
            x += convolve(jnp.tanh(convolve(convolve(x, depthwise), pointwise)), dense)
        return jnp.square(x).mean()

    block = [(3, 3, 1, channels), (1, 1, channels, channels), (3, 3, channels, channels)]
    images = np.random.default_rng(0).standard_normal((batch, pixels, pixels, channels), np.float32)
    return Training(loss, normal(block * blocks), images)
