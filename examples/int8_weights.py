"""Store distilgpt2's matrices as int8, calibrated on text. Arguments such as lm_head name those to leave in f32."""

import sys
import timeit
from pydoc_data.topics import topics
from typing import Any

import jax
import jax.numpy as jnp
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import lazyhlo.torch
from lazyhlo import extend as ex


@ex.as_pass
def watch_inputs(module: Any) -> None:  # Adds a result for each matrix: the mean square of what meets each row.
    for name, w in ex.parameters(module).items():
        if dot := ex.only_user(w, ex.ops.DotGeneralOp):
            ex.add_result(module, ex.Builder(dot).jax(lambda x: jnp.mean(x * x, 0), dot.lhs), name)


@ex.as_pass
def quantise(module: Any, squares: Any = None, kept: tuple[str, ...] = ()) -> None:
    for name, w in ex.parameters(module).items():
        if ex.is_named(w, "weight") and not ex.is_named(w, "wpe", *kept) and ex.tensor_of(w).rank == 2:
            b, users = ex.Builder.after(w), ex.users_of(w)
            parts = b.jax(lambda w, seen=squares.get(name): to_int8(w, seen), w)  # noqa: B008
            new = b.jax(lambda q, s, t: q * s * t, *map(b.once, parts, [name, f"{name}.scale", f"{name}.rows"]))
            w.replace_uses_with_if(new, lambda use, users=users: use.operation in users)


def to_int8(w: Any, squares: Any) -> Any:
    boost = 1.0 if squares is None else squares[:, None] ** 0.25 + 1e-6  # Rows that meet large inputs get finer steps.
    scale = jnp.abs(w * boost).max(1 if squares is None else 0, keepdims=True) / 127 + 1e-30
    return jnp.round(w * boost / scale).astype(jnp.int8), scale, 1 / jnp.asarray(boost)


def report(label: str, graph: Any, state: Any, tokens: Any) -> None:
    prepare, run = map(lazyhlo.compile, ex.split_once(graph, "model"))
    inputs = [*(weights := prepare(*state)), tokens.numpy()]
    seconds = min(timeit.repeat(lambda: jax.block_until_ready(run(*inputs)), number=1))
    loss = -jax.nn.log_softmax(run(*inputs)[0][0, :-1])[jnp.arange(tokens.shape[1] - 1), inputs[-1][0, 1:]].mean()
    size, peak = sum(each.nbytes for each in weights), run.memory.peak_bytes
    print(f"{label}: loss {loss:.4f}, weights {size:,} bytes, peak {peak:,} bytes, {seconds * 1e3:.0f} ms")


def compare(model: Any, calibration: Any, tokens: Any, kept: list[str]) -> None:
    graph, state = lazyhlo.torch.from_exported(torch.export.export(model.eval(), (tokens,), {"use_cache": False}))
    watching = ex.apply_passes(graph, [watch_inputs])
    names = [port.name for port in ex.graph_of(watching).signature.results]
    squares = dict(zip(names, lazyhlo.compile(watching)(*state, calibration.numpy()), strict=False))
    report("f32", graph, state, tokens)
    report("int8", ex.apply_passes(graph, [quantise(squares=squares, kept=kept)]), state, tokens)


if __name__ == "__main__":
    text = AutoTokenizer.from_pretrained(MODEL := "distilbert/distilgpt2")(topics["types"][:3000], return_tensors="pt")
    compare(AutoModelForCausalLM.from_pretrained(MODEL), *text.input_ids.split(128, 1)[:2], sys.argv[1:])
