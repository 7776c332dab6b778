"""Step time and measured peak RSS against the memory budget, beside plain JAX and `jax.checkpoint` on every block.

    python benchmarks/memory_budget.py [--plot memory_budget.png] [--models transformer resnet] [--programs FILE:N ...]

`FILE:N` is a StableHLO training step whose first N arguments are its state. Each measurement has a process of its own,
which loads an executable that was compiled elsewhere, so that its peak RSS is the step's and not the compiler's.
"""

import argparse
import json
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import serialize_executable

import lazyhlo
from lazyhlo.ir import dtypes
from lazyhlo.ir.sizes import parse_size
from lazyhlo.runtime.executable import Executable
from lazyhlo.runtime.heap import release_free_memory
from lazyhlo.runtime.serializing import deserialize, serialize
from lazyhlo.runtime.targets import as_target

CLASSES = 64
PEERS = {"jax.jit": False, "jax.checkpoint": True}


class Row(NamedTuple):
    system: str
    budget: int | None
    peak: int
    flops: float
    compile_seconds: float
    step_seconds: float
    rss: int


def flax_model(name: str, checkpointed: bool) -> tuple[Any, Any, Any]:
    """The model, a batch and its labels, the last two as shapes."""
    import flax.linen as nn

    class Attention(nn.Module):
        @nn.compact
        def __call__(self, x: jax.Array) -> jax.Array:
            causal = jnp.tri(x.shape[1], dtype=bool)
            x = x + nn.SelfAttention(num_heads=4)(nn.LayerNorm()(x), mask=causal)
            return x + nn.Sequential([nn.LayerNorm(), nn.Dense(512), nn.gelu, nn.Dense(128)])(x)

    class Residual(nn.Module):
        @nn.compact
        def __call__(self, x: jax.Array) -> jax.Array:
            y = x
            for _ in range(2):
                y = nn.Conv(32, (3, 3))(nn.relu(nn.GroupNorm(4)(y)))
            return x + y

    wrap: Callable[[Any], Any] = nn.remat if checkpointed else lambda block: block
    if name == "transformer":
        layers = [nn.Embed(CLASSES, 128), *(wrap(Attention)() for _ in range(8)), nn.Dense(CLASSES)]
        return nn.Sequential(layers), *[jax.ShapeDtypeStruct((8, 256), np.int32)] * 2
    layers = [nn.Conv(32, (3, 3)), *(wrap(Residual)() for _ in range(10)), lambda x: x.mean((1, 2)), nn.Dense(CLASSES)]
    return (
        nn.Sequential(layers),
        jax.ShapeDtypeStruct((32, 32, 32, 3), np.float32),
        jax.ShapeDtypeStruct((32,), np.int32),
    )


def lowered_step(name: str, checkpointed: bool) -> tuple[Any, int]:
    """A flat AdamW step, and how many of its arguments are the state."""
    import optax

    model, batch, labels = flax_model(name, checkpointed)
    optimiser = optax.adamw(1e-3)
    weights = jax.eval_shape(model.init, jax.random.key(0), batch)
    state, tree = jax.tree.flatten((weights, jax.eval_shape(optimiser.init, weights)))

    def step(*arguments: jax.Array) -> list[jax.Array]:
        (weights, moments), (x, y) = tree.unflatten(arguments[:-2]), arguments[-2:]
        entropy = optax.softmax_cross_entropy_with_integer_labels
        loss, gradients = jax.value_and_grad(lambda w: entropy(model.apply(w, x), y).mean())(weights)
        updates, moments = optimiser.update(gradients, moments, weights)
        return [*jax.tree.leaves((optax.apply_updates(weights, updates), moments)), loss]

    return jax.jit(step, donate_argnums=range(len(state)), keep_unused=True).lower(*state, batch, labels), len(state)


def measure(executable: Any, types: Sequence[Any], state: int, steps: int) -> tuple[float, int]:
    is_ours = isinstance(executable, Executable)
    saved = serialize(executable) if is_ours else serialize_executable.serialize(executable)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job")
        path.write_bytes(pickle.dumps((saved, types, state, steps)))
        output = subprocess.run([sys.executable, __file__, "--worker", path], stdout=subprocess.PIPE, check=True).stdout
    seconds, rss = json.loads(output)
    return seconds, rss


def work(path: Path) -> None:
    saved, types, state, steps = pickle.loads(path.read_bytes())
    if isinstance(saved, bytes):
        step: Any = deserialize(saved, as_target("cpu"))
        # The first call would ask for the compiler's figures, which takes megabytes that are not the step's.
        assert step.memory.peak_bytes
    else:
        step = serialize_executable.deserialize_and_load(*saved)
    release_free_memory()
    idle, random = resident_bytes("VmRSS"), np.random.default_rng(0)
    with jax.enable_x64(True):
        arrays = [jax.device_put((0.02 * random.random(shape)).astype(dtype)) for shape, dtype in types]
    # What NumPy took to make the inputs is not the step's.
    jax.block_until_ready(arrays)
    release_free_memory()
    Path("/proc/self/clear_refs").write_text("5")
    times = []
    for _ in range(1 + steps):
        start = time.perf_counter()
        arrays[:state] = jax.block_until_ready(step(*arrays))[:state]
        times.append(time.perf_counter() - start)
    print(json.dumps([min(times[1:]), resident_bytes("VmHWM") - idle]))


def resident_bytes(field: str) -> int:
    """Linux only. `ru_maxrss` will not do: it starts from the peak of the parent process."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peer_rows(name: str, steps: int) -> Iterator[Row]:
    for system, checkpointed in PEERS.items():
        lowered, state = lowered_step(name, checkpointed)
        start = time.perf_counter()
        compiled = lowered.compile()
        seconds, memory = time.perf_counter() - start, compiled.memory_analysis()
        peak = (
            memory.argument_size_in_bytes
            + memory.output_size_in_bytes
            - memory.alias_size_in_bytes
            + memory.temp_size_in_bytes
        )
        types = [(info.shape, info.dtype) for info in jax.tree.leaves(lowered.args_info)]
        yield Row(
            system, None, peak, compiled.cost_analysis()["flops"], seconds, *measure(compiled, types, state, steps)
        )


def budget_rows(graph: Any, state: int, budgets: Sequence[float | str], steps: int) -> Iterator[Row]:
    """A row without a budget, and one for each of `budgets`: a size, or a share of the first row's peak."""

    def row(budget: int | None) -> Row:
        start = time.perf_counter()
        executable = lazyhlo.compile(graph, donate=range(state), memory_budget=budget)
        seconds = time.perf_counter() - start
        types = [(type_.shape, dtypes.NUMPY[type_.dtype]) for type_ in executable.interface.parameter_types]
        figures = executable.memory.peak_bytes, executable.flops, seconds
        return Row("lazyhlo", budget, *figures, *measure(executable, types, state, steps))

    yield (plain := row(None))
    for budget in budgets:
        try:
            yield row(parse_size(budget) if isinstance(budget, str) else int(budget * plain.peak))
        except lazyhlo.Error as error:
            print(str(error).partition(", of which")[0])


def print_table(name: str, rows: Iterator[Row]) -> list[Row]:
    """The ratios are to the first row."""
    print(f"\n{name:16}{'budget MB':>10}{'peak MB':>9}{'RSS MB':>8}{'step ms':>9}{'step':>7}{'flops':>7}{'compile':>9}")
    done: list[Row] = []
    for row in rows:
        done.append(row)
        first, budget = done[0], f"{row.budget / 1e6:.0f}" if row.budget else "-"
        print(
            f"{row.system:16}{budget:>10}{row.peak / 1e6:9.0f}{row.rss / 1e6:8.0f}{row.step_seconds * 1e3:9.0f}"
            f"{row.step_seconds / first.step_seconds:7.2f}{row.flops / first.flops:7.2f}"
            f"{row.compile_seconds / first.compile_seconds:9.1f}",
            flush=True,
        )
    return done


def plot(tables: dict[str, list[Row]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5 * len(tables), 7), layout="constrained")
    grid = figure.subplots(2, len(tables), squeeze=False, sharex="col")
    for (name, rows), panels in zip(tables.items(), grid.T, strict=True):
        ours = [row for row in rows if row.system not in PEERS]
        for panel, field, scale, label in zip(
            panels, ("step_seconds", "rss"), (1e3, 1e-6), ("step, ms", "peak RSS over idle, MB"), strict=True
        ):
            budgets = [(row.budget or row.peak) / 1e6 for row in ours]
            panel.plot(budgets, [scale * getattr(row, field) for row in ours], "o-", label="lazyhlo")
            for peer, colour in zip([row for row in rows if row.system in PEERS], ("C1", "C2"), strict=False):
                panel.axhline(scale * getattr(peer, field), color=colour, linestyle=":")
                panel.plot(peer.peak / 1e6, scale * getattr(peer, field), "s", color=colour, label=peer.system)
            panel.set(ylabel=label, ylim=(0, 1.1 * scale * max(getattr(row, field) for row in rows)))
        panels[0].set_title(name)
        panels[0].legend()
        panels[1].set_xlabel("budget, MB (without one: the compiler's peak)")
    figure.savefig(path)
    print(f"\nwrote {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="*", choices=["transformer", "resnet"], default=["transformer", "resnet"])
    parser.add_argument("--programs", nargs="*", default=[], metavar="FILE:N")
    parser.add_argument(
        "--shares", nargs="+", type=float, default=[0.7, 0.4, 0.2], help="budgets, of the unplanned peak"
    )
    parser.add_argument("--steps", type=int, default=3, help="the steps to time; the fastest counts")
    parser.add_argument("--plot", type=Path, default=Path("memory_budget.png"))
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options.worker)
    tables = {}
    for name in options.models:
        lowered, state = lowered_step(name, checkpointed=False)
        ours = budget_rows(lazyhlo.parse(lowered.as_text()), state, options.shares, options.steps)
        tables[name] = print_table(name, chain(peer_rows(name, options.steps), ours))
    for program in options.programs:
        file, _, count = program.rpartition(":")
        if not count.isdigit() or not Path(file).is_file():
            parser.error(f"'{program}' is not FILE:N, a program and the number of its state arguments")
        tables[file] = print_table(
            Path(file).stem, budget_rows(lazyhlo.load(file), int(count), options.shares, options.steps)
        )
    if tables:
        plot(tables, options.plot)


if __name__ == "__main__":
    main()
