"""However tight the plan, on whichever platform, the results are those of the unplanned graph."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import stablehlo_of

import lazyhlo
from lazyhlo.extend import aliases, apply_passes
from lazyhlo.passes.framework.target import describe
from lazyhlo.passes.planning.planner import Planner

SIDE = 48
OPERATIONS = [
    lambda a, b: jnp.tanh(a @ b / 7),
    lambda a, b: jnp.sin(a) * b,
    lambda a, b: a.T + b,
    lambda a, b: jax.nn.softmax(a) + b,
    lambda a, b: jnp.where(jnp.tri(SIDE, dtype=bool), a, b),
    lambda a, b: jnp.concatenate([a[:9], b[9:]]),
    lambda a, b: a.at[3].set(b[5]),
    lambda a, b: sum(jax.lax.optimization_barrier((a, b))),
    lambda a, b: jax.lax.scan(lambda row, other: (jnp.tanh(row * other + a[0]),) * 2, a[1], b)[1],
    lambda a, b: jax.lax.cond(a[0, 0] > 0, lambda: jnp.cos(a @ b / 7), lambda: a - b),
]


def random_step(seed):
    def loss(weights):
        choose, values = random.Random(seed), list(weights)
        for _ in range(8):
            values.append(choose.choice(OPERATIONS)(values[-1], choose.choice(values)))
        return jnp.sum(jnp.sin(values[-1]))

    def step(*weights):
        value, gradients = jax.value_and_grad(loss)(weights)
        return *(weight - 0.1 * gradient for weight, gradient in zip(weights, gradients, strict=True)), value

    return step


@pytest.mark.parametrize("seed", range(4))
def test_the_smallest_plan_keeps_every_result(seed):
    step, weights = random_step(seed), np.random.default_rng(seed).standard_normal((3, SIDE, SIDE), np.float32)
    target = describe(("cpu", "tpu")[seed % 2])
    graph = lazyhlo.parse(stablehlo_of(step, *weights))
    module = apply_passes(graph, "inline,default,join-branches,split-barriers", donate="all")
    # The CPU runs an accelerator's transfers too, although they save nothing there.
    plan = Planner(module, target, aliases(module)).plan(0)
    assert plan.stage_count > 1
    for actual, expected in zip(lazyhlo.compile(plan.write())(*weights), jax.jit(step)(*weights), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)
