"""Budgets that are met by each of the planner's moves, against the allocator's own peak."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import lazyhlo
from lazyhlo.ir.errors import plural
from lazyhlo.ir.module import Module
from lazyhlo.ir.sizes import show_size
from lazyhlo.passes.planning.report import PlanReport
from lazyhlo.runtime.executable import Executable
from lazyhlo.runtime.room import wait_for
from lazyhlo.runtime.serializing import deserialize, serialize
from lazyhlo.runtime.targets import with_default_device
from lazyhlo.tools.checking.machine import usage
from lazyhlo.tools.checking.outcomes import NOT_APPLICABLE, Outcome, Setup, Stage, Verdict, require, require_close
from lazyhlo.tools.checking.programs import floats, graph_of_function, normal, standardised

# Beyond the compiler's figure, an allocator rounds each buffer up, and a process on the CPU loads code and stacks.
_SPARE_SHARE, _SPARE_BYTES = 0.1, 2**25


def recomputing(setup: Setup) -> Stage:
    """A deep network whose layers mix first the features and then the batch, so that it cannot be split."""

    def loss(weights: list[Array], x: Array) -> Array:
        for weight in weights:
            x = jnp.tanh(standardised(x @ weight, 0))
        return jnp.square(x[:, 0] - x[:, 1]).mean()

    width, batch = _sized(setup).size((32, 2**16), (64, 2**16), (256, 2**16))
    graph = _graph(setup, jax.grad(loss), [floats(width, width)] * 12, floats(batch, width))
    return _planned(setup, graph, 0, 0.5, "recomputed value", lambda plan: len(plan.recomputed))


def splitting(setup: Setup) -> Stage:
    """A loss over many classes. Its scores are nearly all of the memory, so recomputing them whole would free none."""

    def loss(weight: Array, x: Array) -> Array:
        return jax.nn.logsumexp(x @ weight, axis=1).mean()

    rows, width, classes = _sized(setup).size((2**13, 32, 2**12), (2**14, 64, 2**12), (2**15, 256, 2**14))
    graph = _graph(setup, jax.grad(loss, (0, 1)), floats(width, classes), floats(rows, width))
    return _planned(setup, graph, 0, 0.2, "split region", lambda plan: len(plan.split))


def offloading(setup: Setup) -> Stage:
    if setup.target == "cpu":
        raise Verdict("a CPU has only one memory, so moving a value to the host frees none", NOT_APPLICABLE)
    graph, state = large_state(setup)
    return _planned(setup, graph, state, 0.7, "offloaded parameter", lambda plan: len(plan.host_state))


def large_state(setup: Setup) -> tuple[Module, int]:
    """A step whose memory is nearly all weights and moments, and the number of those."""

    def loss(weights: list[Array], x: Array) -> Array:
        for weight in weights:
            x = jnp.tanh(x + weight.mean(0))
        return jnp.square(x).mean()

    def step(weights: list[Array], means: list[Array], squares: list[Array], x: Array) -> Any:
        gradients = jax.grad(loss)(weights, x)
        means = jax.tree.map(lambda mean, gradient: 0.9 * mean + gradient, means, gradients)
        squares = jax.tree.map(lambda square, gradient: 0.9 * square + gradient**2, squares, gradients)
        return jax.tree.map(lambda w, mean, square: w - mean / (1 + square**2), weights, means, squares), means, squares

    layers = [floats(2**16, 128)] * 8
    return _graph(setup, step, layers, layers, layers, floats(8, 128)), 3 * len(layers)


def _sized(setup: Setup) -> Setup:
    """On a GPU a library's workspace would be most of a small budget, so there no check of one is quick."""
    return setup._replace(is_quick=setup.is_quick and setup.target == "cpu")


def _graph(setup: Setup, function: Callable[..., Any], *examples: Any) -> Module:
    with jax.default_matmul_precision("highest"):
        return graph_of_function(setup, function, *examples)


def _planned(
    setup: Setup, graph: Module, donated: int, share: float, move: str, count_moves: Callable[[PlanReport], int]
) -> Stage:
    """Compile for a share of the unplanned peak. It runs in a new process, since tuning on a GPU has its own peak."""
    # The optimiser would run large values in pieces by itself.
    compiled = partial(lazyhlo.compile, graph, "optimize{skip=pieces},plain", setup.target, range(donated))
    unplanned = compiled()
    planned = compiled(memory_budget=int(share * unplanned.memory.peak_bytes))
    moves = count_moves(planned.plan)
    require(moves, f"the plan has no {move}: {planned.plan}")
    return partial(_measured, setup, serialize(planned), serialize(unplanned), plural(moves, move))


def _measured(setup: Setup, planned_bytes: bytes, unplanned_bytes: bytes, moves: str) -> Outcome:
    target = with_default_device(setup.target)
    planned, unplanned = (deserialize(data, target) for data in (planned_bytes, unplanned_bytes))
    inputs = normal([type_.shape for type_ in planned.interface.parameter_types])
    idle, budget = usage(setup).in_use, planned.plan.budget

    def run(executable: Executable) -> tuple[int, list[Any]]:
        results = wait_for(executable(*inputs))
        return usage(setup).peak - idle, list(map(np.array, results))

    # A peak never falls, so the smaller one comes first.
    (peak, results), (unplanned_peak, right) = run(planned), run(unplanned)
    summary = (
        f"with {moves}, the peak is {show_size(peak)} for a budget of {show_size(budget)}, "
        f"down from {show_size(unplanned_peak)}"
    )
    require(peak <= budget * (1 + _SPARE_SHARE) + _SPARE_BYTES < unplanned_peak, summary)
    require_close("the planned program", results, right, 2e-3)
    figures = {"budget": budget, "allocator_peak": peak, "compiler_peak": planned.memory.peak_bytes}
    figures |= {"unplanned_allocator_peak": unplanned_peak, "unplanned_compiler_peak": unplanned.memory.peak_bytes}
    return Outcome(summary, figures)
