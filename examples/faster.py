"""Run one training step of a small mobile network through plain jaxlib and through lazyhlo, and compare the times."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import lazyhlo

WIDTHS = (32, 64, 128)


def loss(blocks: list[tuple[jax.Array, jax.Array]], images: jax.Array) -> jax.Array:
    """Each block is a pointwise convolution, a depthwise one and a max pooling, written with no thought for XLA."""
    x, layout = images, ("NHWC", "HWIO", "NHWC")
    for pointwise, depthwise in blocks:
        x = jax.lax.conv_general_dilated(x, pointwise, (1, 1), "SAME", None, None, layout)
        x = jax.lax.conv_general_dilated(jax.nn.relu(x), depthwise, (1, 1), "SAME", None, None, layout, x.shape[-1])
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return jnp.mean(x * x)


def fastest(function: Callable[[], Any]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    normal = np.random.default_rng(0).normal
    shapes = [[(1, 1, before, width), (3, 3, 1, width)] for before, width in zip((3, *WIDTHS), WIDTHS, strict=False)]
    blocks = [[jnp.asarray(normal(0, 0.2, shape), jnp.float32) for shape in block] for block in shapes]
    images = jnp.asarray(normal(size=(8, 64, 64, 3)), jnp.float32)

    lowered = jax.jit(jax.value_and_grad(loss)).lower(blocks, images)
    plain, ours = lowered.compile(), lazyhlo.compile(lazyhlo.parse(lowered.as_text()))
    runs = [lambda: plain(blocks, images), lambda: ours(*jax.tree.leaves(blocks), images)]
    seconds = list(map(fastest, runs))
    print("The same StableHLO, a mobile network's loss and gradients:\n")
    for name, run, each in zip(("jax.jit", "lazyhlo"), runs, seconds, strict=True):
        print(f"{name}  {1e3 * each:6.1f} ms  loss {float(run()[0]):.6f}")
    print(f"\nlazyhlo is {seconds[0] / seconds[1]:.1f} times as fast.")
    print("Depthwise convolutions gain most, and transformers least: see docs/performance.md.")


if __name__ == "__main__":
    main()
