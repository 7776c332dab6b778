"""XLA's HLO text loads, before optimisation and after it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lazyhlo
from lazyhlo.ir.xdsl_adapter import position_of

X = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)


def run(text, *arrays):
    return [np.asarray(result) for result in lazyhlo.compile(lazyhlo.parse(text))(*arrays)]


def entry(*lines):
    return (
        "\n  ".join(["HloModule m\nENTRY e (x: f32[2,3]) -> f32[2,3] {", "x = f32[2,3] parameter(0)", *lines]) + "\n}\n"
    )


def shuffle(x, xp):
    return xp.tanh(x.reshape(2, 4, 2, 4).transpose(2, 0, 3, 1).reshape(4, 16)).sum(0)


@pytest.mark.parametrize("is_optimised", [False, True])
def test_a_dump_gives_numpys_results_and_keeps_its_alias(is_optimised):
    def step(w, x):
        doubled = jax.lax.fori_loop(0, 3, lambda _, y: 2 * y.T, x)
        return w - x.T @ doubled, shuffle(x, jnp), jax.lax.top_k(x, 2)[0]

    lowered = jax.jit(step, donate_argnums=0).lower(X, X)
    graph = lazyhlo.parse(lowered.compile().as_text() if is_optimised else lowered.as_text("hlo", debug_info=True))
    assert "lazy.opaque" not in str(graph)
    executable = lazyhlo.compile(graph)
    assert executable.memory.alias_bytes == X.nbytes
    expected = X - X.T @ (8 * X.T), shuffle(X, np), np.sort(X)[:, :-3:-1]
    for result, wanted in zip(executable(X, X), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)


def test_a_bitcast_keeps_the_order_of_memory():
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    text = """ENTRY %main.1 (x: f32[2,3,4]) -> (f32[2,2,6], s32[24]) {
      %x = f32[2,3,4]{2,1,0} parameter(0), metadata={op_name="x" unheard_of=1}
      %turned = f32[2,3,4]{1,0,2} copy(%x)
      %a = f32[2,2,6]{0,2,1} bitcast(%turned)
      %b = s32[24]{0} bitcast(%turned)
      ROOT %both = (f32[2,2,6]{0,2,1}, /*index=1*/s32[24]{0}) tuple(%a, %b)
    }"""
    stored = x.transpose(2, 0, 1).reshape(-1)
    first, second = run(text, x)
    assert first.tolist() == stored.reshape(2, 6, 2).transpose(2, 0, 1).tolist()
    assert second.tolist() == stored.view(np.int32).tolist()


def test_only_the_entry_is_main_and_ops_keep_their_line():
    callee = "main {\n  a = f32[2,3] parameter(0)\n  ROOT b = f32[2,3] negate(a)\n}\nENTRY"
    text = entry("y = f32[2,3] call(x), to_apply=main", "ROOT z = f32[2,3] add(y, y)").replace("ENTRY", callee)
    assert run(text, X[:2, :3])[0].tolist() == (-2 * X[:2, :3]).tolist()
    assert position_of(next(op for op in lazyhlo.parse(text).walk() if op.name == "lazy.add")) == ("<text>", 9, 21)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = f32[2,3] add(x, absent)", "4:23: .*instruction does not exist: absent"),
        ("y = f32[2,3] frobnicate(x)", "4:16: .*Unknown opcode"),
        ("y = f32[2,3] transpose(x), dimensions={0,7}", "4:16: .*permutation"),
        ("y = f32[7] reshape(x)", "[45]:.*invalid HLO"),
        ("y = f32[5] bitcast(x)", "4:14: .*6 != 5 elements"),
        ("y = f32[3,2]{1,0:T(2,128)} bitcast(x)", "4:30: .*tiled layout"),
        ("y = f32[64] constant({...})", "4:24: .*elided"),
    ],
)
def test_bad_hlo_is_refused_at_its_line(line, message):
    with pytest.raises(lazyhlo.Error, match=f"^<text>:{message}"):
        lazyhlo.parse(entry(line, "z = f32[2,3] negate(x)", "ROOT r = f32[2,3] abs(z)"))


def test_sharded_hlo_loads_only_before_it_is_partitioned(mesh):
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    lowered = jax.jit(lambda x: x.sum(0), in_shardings=sharding).lower(X)
    np.testing.assert_allclose(run(lowered.as_text("hlo"), X)[0], X.sum(0), rtol=1e-5, atol=1e-5)
    with pytest.raises(lazyhlo.Error, match="already partitioned"):
        lazyhlo.parse(lowered.compile().as_text())
