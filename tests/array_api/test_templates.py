import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from template_agreement import check, outlines, watch

import lazyhlo
import lazyhlo.numpy as xp
from lazyhlo.frontend.array_api import recording
from lazyhlo.frontend.templates.lookup import OpenCall, instantiate
from lazyhlo.frontend.templates.sizes import Log, resolved, resolved_text
from lazyhlo.ir.caches import clear_caches
from lazyhlo.ir.types import Tensor
from lazyhlo.tools.fuzzing.oracle import evaluate

RNG = xp.random.default_rng(0)
# Each takes a tensor of shape (3, n, 6), and n.
CALLS = {
    "arithmetic": lambda x, n: xp.where(x > 0.5, x * 2 - x[0], xp.exp(x) // x) ** 2,
    "functions": lambda x, n: xp.sign(xp.round(xp.log(xp.square(x)))).astype(xp.uint8) % 3,
    "products": lambda x, n: (x @ x.mT, xp.einsum("bij,bik->jk", x, x)),
    "reductions": lambda x, n: (x.sum(1), xp.var(x, axis=1, correction=1.0), x.max(), xp.any(x > 0, axis=1)),
    "positions": lambda x, n: (x.argmax(1), xp.argmin(x), xp.argsort(x, axis=1), xp.sort(x, axis=1, descending=True)),
    "scans": lambda x, n: (xp.cumsum(x, axis=1), xp.cumprod(x, axis=1)),
    "reshapes": lambda x, n: (x.reshape(3 * n, 6), x.reshape(3, -1), x[:, None], xp.broadcast_to(x, (2, 3, n, 6))),
    "slices": lambda x, n: (x[:, -1], x[:, 1:], x[:, : n - 1], x[1, ::-1], x[..., ::2]),
    "joins": lambda x, n: (xp.concat([x, x], axis=1), xp.stack([x, x], axis=2), xp.tile(x, (1, 2, 1))),
    "gathers": lambda x, n: (x[:, [0, 2]], xp.take_along_axis(x, x.argmax(1, keepdims=True), axis=1)),
    "updates": lambda x, n: (x.copy().__setitem__((0, slice(1, None)), 1.0), x.copy().__setitem__([0, 2], 2.0)),
    "random": lambda x, n: (RNG.normal(size=(n, 2)), RNG.random((2, n), xp.float16), RNG.integers(9, size=n)),
    "creation": lambda x, n: (xp.zeros((n, 4)), xp.arange(n), xp.eye(n, 5), xp.tril(x), xp.linspace(0, 1, n)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_template_gives_what_jax_does_at_every_length(monkeypatch, name):
    calls, rng, found = watch(monkeypatch, recording), np.random.default_rng(0), []
    # The first is as long as another axis, and so is the third.
    for length in (6, 11, 3, 17):
        clear_fragments()
        CALLS[name](xp.asarray(rng.random((3, length, 6), np.float32)), length)
        for call in calls:
            check(call, rng)
        found.append(outlines(calls))
        calls.clear()
    assert found[0]
    assert found[1:] == found[:-1]


def clear_fragments():
    """Forget the fragments of exact sizes, and keep the templates."""
    from lazyhlo.frontend.templates.lookup import _FAMILIES

    kept = dict(_FAMILIES.entries)
    clear_caches()
    for key, family in kept.items():
        _FAMILIES.put(key, family)


def test_a_new_shape_is_not_traced_again(monkeypatch):
    def work(length):
        x = xp.asarray(np.ones((length, 5), np.float32))
        return xp.mean(xp.tanh(x @ x.T)[:, -1] + 1)

    work(101)
    monkeypatch.setattr(jax, "jit", None)
    results = [work(length) for length in (102, 300)]
    monkeypatch.undo()
    np.testing.assert_allclose(results, np.tanh(5) + 1, rtol=1e-5)


def test_an_error_names_the_sizes_of_its_own_call_and_spoils_no_other(monkeypatch):
    calls = watch(monkeypatch, recording)
    for left, right in ((71, 72), (73, 74)):
        with pytest.raises(ValueError, match=f"{left} != {right}"):
            xp.hypot(xp.ones(left), xp.ones(right))
    assert xp.hypot(xp.ones(75), xp.ones(75)).shape == (75,)
    assert calls[-1].instance is not None


def test_a_diagonal_must_be_square():
    assert xp.einsum("ii->i", xp.ones((5, 5))).shape == (5,)
    with pytest.raises(ValueError, match="label 'i'"):
        xp.einsum("ii->i", xp.ones((5, 7)))


def test_tracing_holds_no_tensor_until_the_next_collection():
    clear_caches()
    x = xp.asarray(np.ones((7, 9), np.float32))
    node = weakref.ref(x._node)
    gc.disable()
    try:
        xp.sum(x, axis=0)
        del x
        assert node() is None
    finally:
        gc.enable()


def test_plain_jax_never_meets_an_open_size():
    def run(shape):
        return jax.random.normal(jax.random.key(0), shape)

    assert instantiate("f", run, [13, 19], lambda sizes: OpenCall(lambda: run(tuple(sizes)), []), None) is None
    assert jax.jit(run, static_argnums=0)((13, 19)).shape == (13, 19)


def fragment(function, length):
    def opened(sizes):
        return OpenCall(function, [jax.ShapeDtypeStruct(tuple(sizes), np.float32)])

    return instantiate("f", function, [length], opened, None)


BRANCHING = {
    "a comparison": lambda x: x + 1 if x.size > 8 else x - 1,
    "a remainder": lambda x: x.reshape(2, -1) if x.size % 2 == 0 else x,
    "a size that becomes 1": lambda x: jnp.ones((x.size - 1, 2)) * x[:, None].sum(0, keepdims=True),
    "a plain integer": lambda x: sum(x * index for index in range(x.size)),
    "a size as a number": lambda x: x / x.size + x.size**0.5,
    "a cached trace": lambda x: jax.jit(lambda y: y * (2 if y.size == 9 else 3))(x),
}


@pytest.mark.parametrize("name", BRANCHING)
def test_whatever_a_function_asks_of_a_size_is_assumed(name):
    for length in (12, 9, 4, 3, 2, 7, 12, 8, 1):
        x = np.arange(length, dtype=np.float32)
        (found,), expected = evaluate(fragment(BRANCHING[name], length).body("cpu").module, [x]), BRANCHING[name](x)
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_log_replays_arithmetic_and_refuses_sizes_that_answer_otherwise():
    log = Log([10, 4])
    with log.tracing():
        a, b = log.inputs
        sizes = (a * b + 1, 100 // (a - b), [max(a, b), -a % b])
    assert resolved(sizes, log.replay([14, 3 + 1])) == (57, 10, [14, 2])
    assert resolved_text(f"size {sizes[0]}", log.replay([14, 4])) == "size 57"
    assert log.replay([4, 4]) is None
    assert log.replay([4, 10]) is None


def test_types_that_nothing_holds_are_forgotten():
    held, dropped = Tensor((3, 1234567), "f32"), weakref.ref(Tensor((5, 1234567), "f32"))
    for size in range(40_000):
        Tensor((size, 7654321), "f32")
    assert dropped() is None
    assert Tensor((3, 1234567), "f32") is held


def test_settings_of_jax_still_reach_a_template():
    x = lazyhlo.asarray(np.ones((21, 21), np.float32))
    texts = []
    for precision in ("highest", "default"):
        with jax.default_matmul_precision(precision):
            texts.append(str((x @ x)._node.origin.body("cpu").module))
    assert ["HIGHEST" in text for text in texts] == [True, False]
