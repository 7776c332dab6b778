"""What loading, the default pipeline and lowering cost: beside XLA's compilation, and as programs grow.

    python benchmarks/pipeline.py [PROGRAM.mlir]

Without a program it takes a transformer's training step of about 10,000 ops. Each scaling run is a new process, and
each large run stands amid ten small ones. Both sides then take as long, so a busy spell falls on both alike; the
fastest of a few runs would flatter the small side.
"""

import argparse
import gc
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

import lazyhlo
from lazyhlo.ir import ops
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.module import copy_module, walk
from lazyhlo.ir.op import infer
from lazyhlo.ir.types import Tensor
from lazyhlo.ir.verifier import verify
from lazyhlo.ir.xdsl_adapter import paused_gc
from lazyhlo.lowering.emitter import lower
from lazyhlo.passes.framework.donation import mark_donated
from lazyhlo.passes.framework.manager import run_passes
from lazyhlo.passes.pipeline import as_pipeline

TYPE = "tensor<4xf32>"
ROUNDS = 4


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    # The collector stays on, but the garbage of one measurement is not charged to the next.
    gc.collect()
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def up_to_xla(text: str, keeps_graph: bool = True) -> str:
    """`lazyhlo.compile` verifies the caller's graph and works on a copy. The commands need neither."""
    module = graph = lazyhlo.parse(text)
    with paused_gc():
        if keeps_graph:
            verify(graph)
            module = copy_module(graph)
        mark_donated(module, "all")
        run_passes(module, as_pipeline(None).passes)
        return lower(module)


def beside_xla(program: Path | None) -> None:
    import jax
    from models import Transformer

    from lazyhlo.runtime import jax_adapter

    model = Transformer(layers=14, width=256)
    arguments = jax.eval_shape(model.initial_state), model.tokens(8, 256)
    text = program.read_text() if program else jax.jit(model.step).lower(*arguments).as_text()
    devices = jax.devices("cpu")[:1]
    options = jax_adapter.compile_options(devices, False, (), {})
    lowered = up_to_xla(text)
    works = (
        lambda: up_to_xla(text, keeps_graph=False),
        lambda: up_to_xla(text),
        lambda: jax_adapter.compile_and_load(lowered, devices, options, ()),
    )
    in_place, on_a_copy, xla = np.mean([[timed(work)[0] for work in works] for _ in range(2 * ROUNDS)], axis=0)
    print(f"{len(walk(lazyhlo.parse(text))):,} ops, which XLA compiles in {xla:.2f} s")
    print(f"load, passes and lowering {in_place:.2f} s: {in_place / xla:.0%}")
    print(f"with the copy that lazyhlo.compile makes {on_a_copy:.2f} s: {on_a_copy / xla:.0%}")
    outside_pass(text)


class Nothing(ModulePass):
    name = "nothing"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        pass


def outside_pass(text: str) -> None:
    """What the manager's checks around an outside pass cost."""
    graph, seconds = lazyhlo.parse(text), []
    mark_donated(graph, "all")
    for passes in [[Nothing()], as_pipeline(None).passes] * ROUNDS:
        seconds.append(timed(partial(run_passes, copy_module(graph), passes))[0])
    nothing, default = np.reshape(seconds, (-1, 2)).mean(axis=0)
    print(f"an outside pass that does nothing {nothing:.3f} s: {nothing / default:.0%} of the default pipeline")


def beside_eval_shape() -> None:
    import jax

    attrs, sizes = Attrs.of(ops.MatmulOp, {}), range(1, 501)
    pairs = [(Tensor((size, 8), "f32"), Tensor((8, 4), "f32")) for size in sizes]
    specs = [[jax.ShapeDtypeStruct(type_.shape, "float32") for type_ in pair] for pair in pairs]
    for label in ("new shapes", "shapes seen before"):
        own = timed(lambda: [infer(attrs, pair) for pair in pairs])[0] / len(sizes)
        peer = timed(lambda: [jax.eval_shape(jax.numpy.matmul, *pair) for pair in specs])[0] / len(sizes)
        print(f"one matmul, {label}: {own * 1e6:.2f} us, jax.eval_shape {peer * 1e6:.0f} us: {own / peer:.1%}")


def chain(count: int) -> str:
    names = ("add", "multiply")
    body = "".join(f"%v{n + 1} = stablehlo.{names[n % 2]} %v{n}, %v0 : {TYPE}\n" for n in range(count))
    return f"func.func @main(%v0: {TYPE}) -> {TYPE} {{\n{body}return %v{count} : {TYPE}\n}}"


def parameters(count: int) -> str:
    inputs, results = (", ".join(form.format(n) for n in range(count)) for form in (f"%p{{}}: {TYPE}", "%r{}"))
    body = "".join(f"%r{n} = stablehlo.add %p{n}, %p{n} : {TYPE}\n" for n in range(count))
    types = ", ".join([TYPE] * count)
    return f"func.func @main({inputs}) -> ({types}) {{\n{body}return {results} : {types}\n}}"


SHAPES = {"chain": (chain, 20_000), "parameters": (parameters, 3_000)}


def measure_one(shape: str, count: int) -> tuple[float, float]:
    """Seconds, and MiB of peak RSS."""
    build = SHAPES[shape][0]
    # A new child has not touched the pages of its libraries yet.
    up_to_xla(build(10))
    text = build(count)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = timed(lambda: up_to_xla(text))[0]
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def scaling() -> None:
    for shape, (build, count) in SHAPES.items():
        up_to_xla(build(10))
        sizes = [*[count] * 5, 10 * count, *[count] * 5] * ROUNDS
        with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
            runs = np.array(pool.starmap(measure_one, [(shape, size) for size in sizes], chunksize=1))
        small, large = (runs[np.equal(sizes, size)].mean(axis=0) for size in (count, 10 * count))
        print(
            f"{shape}, {count:,} -> {10 * count:,}: {small[0]:.2f} -> {large[0]:.2f} s ({large[0] / small[0]:.1f}x), "
            f"{small[1]:.0f} -> {large[1]:.0f} MiB ({large[1] / small[1]:.1f}x)"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", nargs="?", type=Path)
    args = parser.parse_args()
    # First, because a process cannot fork once JAX has started its threads.
    scaling()
    beside_xla(args.program)
    beside_eval_shape()


if __name__ == "__main__":
    main()
