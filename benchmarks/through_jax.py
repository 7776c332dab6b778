"""How much of the gain of `optimize` a Flax model keeps when it goes back into plain `jax.jit` through `to_jax`."""

from typing import Any

import flax.linen as nn
import jax
import numpy as np
from side_by_side import median_seconds, options, print_table

import lazyhlo


class InvertedResiduals(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.Conv(32, (3, 3), 2)(x)
        for _ in range(4):
            wide = nn.relu(nn.Conv(128, (1, 1))(x))
            x += nn.Conv(32, (1, 1))(nn.relu(nn.Conv(128, (3, 3), feature_group_count=128)(wide)))
        return nn.Dense(10)(x.mean((1, 2)))


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(4):
            x += nn.MultiHeadDotProductAttention(4)(nn.LayerNorm()(x))
            x += nn.Dense(x.shape[-1])(nn.gelu(nn.Dense(4 * x.shape[-1])(nn.LayerNorm()(x))))
        return x


def compare(title: str, plain: Any, rewritten: Any, arguments: tuple[Any, ...], seconds: float) -> None:
    compiled, leaves = lazyhlo.compile(lazyhlo.trace(plain, *arguments)), jax.tree.leaves(arguments)
    plain, rewritten = jax.jit(plain), jax.jit(rewritten)
    systems = {
        "jax.jit": lambda: jax.block_until_ready(plain(*arguments)),
        "lazyhlo.compile": lambda: jax.block_until_ready(compiled(*leaves)),
        "to_jax": lambda: jax.block_until_ready(rewritten(*arguments)),
    }
    print_table(title, "ms", {name: 1e3 * time for name, time in median_seconds(systems, seconds).items()}, ["to_jax"])


def gradient(apply: Any) -> Any:
    return jax.grad(lambda params, x: (apply(params, x) ** 2).mean())


def main() -> None:
    seconds = options(__doc__).seconds
    for model, shape in ((InvertedResiduals(), (8, 56, 56, 3)), (Encoder(), (8, 128, 128))):
        x = jax.device_put(np.random.default_rng(0).normal(size=shape).astype(np.float32))
        name, arguments = type(model).__name__, (jax.jit(model.init)(jax.random.key(0), x), x)
        rewritten = lazyhlo.to_jax(model.apply)
        compare(f"{name}, forward", model.apply, rewritten, arguments, seconds)
        compare(f"{name}, gradient", gradient(model.apply), gradient(rewritten), arguments, seconds)


if __name__ == "__main__":
    main()
