"""Whether results are right, against references that are not XLA."""

import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import lazyhlo
import lazyhlo.numpy as xp
from lazyhlo.ir.errors import Error, plural
from lazyhlo.ir.sizes import show_size
from lazyhlo.passes.framework.requests import OutOfMemoryError
from lazyhlo.runtime.targets import as_target
from lazyhlo.tools.checking.machine import usage
from lazyhlo.tools.checking.outcomes import Outcome, Setup, Stage, Verdict, require, require_close
from lazyhlo.tools.checking.programs import floats, normal
from lazyhlo.tools.fuzzing.campaign import fault_in
from lazyhlo.tools.fuzzing.known_faults import CASES
from lazyhlo.tools.fuzzing.programs import Recipe

_FUZZING_SECONDS = 40
# float32 is off by about 1e-6 in the product below, TF32 by 3e-4 and bf16 by 2e-3.
_FLOAT32_ERROR = 2e-5
# JAX exports these only when told to, since another version may not read them.
_UNSTABLE_SOLVERS = ("cuhybrid_eig_real", "hiphybrid_eig_real", "cusolver_geev_ffi", "hipsolver_geev_ffi")


def random_programs(setup: Setup) -> Outcome:
    end, faults, tried = time.monotonic() + _FUZZING_SECONDS, [], 0
    with jax.default_matmul_precision("highest"):
        while tried < setup.size(6, 100, 100) and time.monotonic() < end:
            print(recipe := Recipe.of(tried), flush=True)
            if fault := fault_in(recipe, partial(_run, setup)):
                faults.append(f"{recipe}: {fault}")
            tried += 1
    require(not faults, f"{len(faults)} of {tried} random programs are wrong: {'; '.join(faults[:3])}")
    return Outcome(f"{plural(tried, 'random program')} agree with the oracle", {"programs": tried})


def known_faults(setup: Setup) -> Outcome:
    wrong = []
    with jax.default_matmul_precision("highest"):
        for name, case in CASES.items():
            print(name, flush=True)
            try:
                if not case.is_met_by(_run(setup, case.stablehlo(), case.inputs, False)):
                    wrong.append(f"{name} ({case.fault})")
            except Error as error:
                wrong.append(f"{name} ({case.fault}: {error.message})")
    require(not wrong, f"{len(wrong)} of {len(CASES)} programs are wrong: {', '.join(wrong)}")
    return Outcome(f"{len(CASES)} programs that plain XLA can get wrong are right", {"programs": len(CASES)})


def _run(setup: Setup, text: str, inputs: list[Any], is_donated: bool) -> list[Any]:
    executable = lazyhlo.compile(lazyhlo.parse(text), target=setup.target, donate="all" if is_donated else ())
    return list(map(np.asarray, executable(*inputs)))


def precision(setup: Setup) -> Outcome:
    lazyhlo.configure(target=setup.target)
    a, b = normal([(512, 512)] * 2)
    right = [a.astype(np.float64) @ b]
    errors = {"array_api": require_close("the array API", [xp.asarray(a) @ xp.asarray(b)], right, _FLOAT32_ERROR)}
    product = lazyhlo.jit(jnp.matmul)
    errors["jit"] = require_close("jit", [product(a, b)], right, 0.02)
    with jax.default_matmul_precision("highest"):
        errors["jit_highest"] = require_close("jit at the highest precision", [product(a, b)], right, _FLOAT32_ERROR)
    shown = "a float32 product is off by {array_api:.0e}; under jit by {jit:.0e}, or {jit_highest:.0e} at 'highest'"
    return Outcome(shown.format(**errors), errors)


def callbacks(setup: Setup) -> Outcome:
    lazyhlo.configure(target=setup.target)
    seen: list[Any] = []

    @lazyhlo.jit
    def calling(x: jax.Array) -> jax.Array:
        jax.debug.callback(seen.append, x.sum(), ordered=True)
        return jax.pure_callback(_checked_root, floats(4), x) + 1

    x = calling(xp.asarray(np.array([0, 1, 4, 9], np.float32)))
    lazyhlo.mark_step()
    require_close("the callbacks", [x, np.array(seen)], [[1, 2, 3, 4], [14]], 0)
    if setup.target == "tpu":
        return Outcome("JAX's callbacks run inside a step")
    x -= 2
    failing = lazyhlo.kernel(_checked_root, lambda spec: spec)(x)
    try:
        lazyhlo.mark_step()
    except Error as error:
        require("is negative" in error.message, f"a kernel's error was lost: {error.message}")
    else:
        raise Verdict(f"a kernel raised, but the step gave {failing}")
    require_close("after a kernel has raised", [x], [[-1, 0, 1, 2]], 0)
    return Outcome("callbacks and kernels run inside a step, and one that raises loses nothing")


def _checked_root(x: Any) -> Any:
    if np.min(x) < 0:
        raise ValueError("a number is negative")
    return np.sqrt(x)


def exports(setup: Setup) -> Stage:
    """Export here and run in another process, where JAX has not prepared the solvers by lowering them."""
    name = as_target(setup.target).description.export_name
    has_eig = setup.target != "tpu"

    def solving(a: jax.Array) -> list[jax.Array]:
        branch = jax.lax.platform_dependent(a, default=jnp.negative, **{name: jnp.positive})
        results = [branch, jnp.cumsum(a, 0), jnp.linalg.solve(a, a.T), jnp.linalg.eigvalsh(a + a.T)]
        return [*results, jnp.sort(abs(jnp.linalg.eigvals(a)))] if has_eig else results

    (a,) = normal([(16, 16)])
    a += 4 * np.eye(16, dtype=np.float32)
    right = [a, np.cumsum(a, 0), np.linalg.solve(a, a.T), np.linalg.eigvalsh(a + a.T)]
    right += [np.sort(abs(np.linalg.eigvals(a)))] * has_eig
    unchecked = list(map(jax.export.DisabledSafetyCheck.custom_call, _UNSTABLE_SOLVERS))
    export = jax.export.export(jax.jit(solving), platforms=sorted({name, "cpu", "cuda"}), disabled_checks=unchecked)
    return partial(_run_export, setup, bytes(export(a).serialize()), a, right)


def _run_export(setup: Setup, data: bytes, a: Any, right: list[Any]) -> Outcome:
    require_close("the export", lazyhlo.compile(lazyhlo.parse(data), target=setup.target)(a), right, 1e-3)
    return Outcome("an export for several platforms takes its branch, and its solvers agree with NumPy")


def out_of_memory(setup: Setup) -> Outcome:
    lazyhlo.configure(target=setup.target)
    count = usage(setup).limit // 2**34 + 2
    w = xp.asarray(np.zeros(count, np.float32))
    w += 1
    excess = [xp.broadcast_to(w[index], (2**16, 2**16)) for index in range(count)]
    asked = show_size(count * 2**34)
    try:
        lazyhlo.mark_step()
        excess[0].block_until_ready()
    except (MemoryError, OutOfMemoryError):
        require_close("after the failure", [w], [np.ones(count)], 0)
        return Outcome(f"a step of {asked} is refused, and its donated input survives")
    raise Verdict(f"a step of {asked} raised no error")
