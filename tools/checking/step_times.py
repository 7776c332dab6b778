"""The time of a training step beside `jax.jit`'s. A time never fails a check, but an update that differs does."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

import lazyhlo
from lazyhlo.tools.checking import programs
from lazyhlo.tools.checking.machine import device_of
from lazyhlo.tools.checking.outcomes import Outcome, Setup, require_close
from lazyhlo.tools.tables import show_seconds

_State = TypeVar("_State")
_ROUNDS, _STEPS_IN_A_ROUND = 5, 5
# At JAX's default precision a product on an accelerator keeps 8 or 11 bits of each operand.
_TOLERANCE = 0.05


def transformer(setup: Setup) -> Outcome:
    sizes = setup.size((1, 64, 4, 32), (2, 128, 8, 128), (4, 512, 16, 512))
    return _compare(setup, programs.transformer(*sizes))


def convolutions(setup: Setup) -> Outcome:
    sizes = setup.size((1, 16, 4, 16), (2, 32, 8, 32), (4, 128, 64, 56))
    return _compare(setup, programs.convolutions(*sizes))


def step_seconds(step: Callable[[_State], _State], state: _State, wait: Callable[[_State], object]) -> float:
    """The time of a step in the fastest of a few rounds. Only the end of a round is waited for, as in training."""
    times = []
    for _ in range(_ROUNDS):
        wait(state)
        start = time.perf_counter()
        for _ in range(_STEPS_IN_A_ROUND):
            state = step(state)
        wait(state)
        times.append((time.perf_counter() - start) / _STEPS_IN_A_ROUND)
    return min(times)


def _compare(setup: Setup, training: programs.Training) -> Outcome:
    lazyhlo.configure(target=setup.target)
    device, start = device_of(setup), training.weights
    batch = jax.device_put(training.batch, device)
    graph = programs.graph_of_function(setup, training.step, start, training.batch)
    default, plain = (lazyhlo.compile(graph, name, setup.target, range(len(start))) for name in ("default", "plain"))
    jitted, recorded = jax.jit(training.step, donate_argnums=0), lazyhlo.jit(training.step)
    lazy_batch = lazyhlo.asarray(training.batch)

    def lazily(weights: list[Any]) -> list[Any]:
        weights[:] = recorded(weights, lazy_batch)
        lazyhlo.mark_step()
        return weights

    steps: dict[str, Callable[[Any], Any]] = {
        "jax.jit": lambda weights: jitted(weights, batch),
        "default": lambda weights: default(*weights, batch),
        "plain": lambda weights: plain(*weights, batch),
        "lazy tensors": lazily,
    }
    seconds, updates = {}, {}
    for name, step in steps.items():
        weights = step([lazyhlo.asarray(w) if step is lazily else jax.device_put(w.copy(), device) for w in start])
        updates[name] = [np.array(new) - old for new, old in zip(weights, start, strict=True)]
        require_close(f"{name} beside jax.jit", updates[name], updates["jax.jit"], _TOLERANCE)
        seconds[name] = step_seconds(step, weights, lambda weights: [each.block_until_ready() for each in weights])
    ratios = [f"{name} {seconds[name] / seconds['jax.jit']:.2f}x" for name in steps if name != "jax.jit"]
    return Outcome(f"jax.jit takes {show_seconds(seconds['jax.jit'])}; {', '.join(ratios)}", {"seconds": seconds})
