"""Each call of a jitted function sees the state that the plain function would."""

import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from recorder_probes import addresses, assert_all, counting, filled, next_line

import lazyhlo
import lazyhlo.numpy as xp

PRELUDE = """
import collections, dataclasses, functools, random, types
import jax, jax.numpy as jnp, numpy as np, lazyhlo, lazyhlo.numpy as xp
def ones(): return xp.asarray(np.ones(2, np.float32))
"""
# Each defines `f`, and gives a statement that changes what `f` returns.
CHANGES = {
    "global": ("w = ones(); f = lambda x: x * w", "w = w + 1"),
    "number": ("rate = 0.5; f = lambda x: x * rate", "rate /= 2"),
    "flag": ("on = True; f = lambda x: x if on else -x", "on = not on"),
    "dict": ("p = {'a': [ones()]}; f = lambda x: x * p['a'][0]", "p['a'][0] = p['a'][0] + 1"),
    "new tree": ("p = {'a': ones()}; f = lambda x: x * sum(p.values())", "p = jax.tree.map(lambda w: w * 3, p)"),
    "built key": ("p = {'b': 1, 'w0': 2}; f = lambda x: x * p['b'] * p[f'w{len(x) - 2}']", "p['w0'] += 1"),
    "key in a variable": ("p = {'a': 1, 'b': 2}; k = 'b'; f = lambda x: x * p['a'] * p[k]", "p[k] += 1"),
    "one key and all": ("p = {'a': 1, 'b': 2}; f = lambda x: x * p['a'] * sum(p.values())", "p['b'] += 1"),
    "new key": ("p = {'a': 1}; f = lambda x: x * p['a'] * p.get('b', 1)", "p['b'] = 2"),
    "new attribute": ("c = types.SimpleNamespace(); f = lambda x: x * getattr(c, 'k', 1)", "c.k = 2"),
    "all fields": (
        "@dataclasses.dataclass\nclass C: a: int = 1\nc = C(); f = lambda x: x * sum(dataclasses.astuple(c))",
        "c.a += 1",
    ),
    "protocol": ("class C:\n k = 1\n def __iter__(c): yield c.k\nc = C(); f = lambda x: x * sum(c)", "c.k += 1"),
    "function's attribute": ("f = lambda x: x * f.k; f.k = 1", "f.k += 1"),
    "longer list": ("layers = [2.0]; f = lambda x: x * sum(layers)", "layers.append(1.0)"),
    "long list": ("table = [1.0] * 99; f = lambda x: x * table[50]", "table[50] += 1"),
    "attribute": ("c = types.SimpleNamespace(k=1); f = lambda x: x * c.k", "c.k += 1"),
    "class data": ("class C: k = 1\nc = C(); f = lambda x: x * c.k", "c.k += 1"),
    "method": (
        "class M:\n __slots__ = ['w']\n def g(self): return self.w\n def f(self, x): return x * self.g()\n"
        "m = M(); m.w = ones(); f = m.f",
        "m.w = m.w * 2",
    ),
    "cell": (
        "def make():\n w = ones()\n def step():\n  nonlocal w\n  w = w + 1\n return (lambda x: x * w), step\n"
        "f, step = make()",
        "step()",
    ),
    "under grad": ("w = ones(); g = lambda x: (x * w).sum(); f = jax.grad(lambda x: g(x))", "w = w + 1"),
    "scan body": ("k = 1; body = lambda c, x: (c, x * k); f = lambda x: jax.lax.scan(body, 0, x)[1]", "k += 1"),
    "function": ("g = jnp.sin; f = lambda x: g(x)", "g = (lambda h: lambda x: h(x) + 1)(g)"),
    "two names": ("w = v = ones(); f = lambda x: x * w + v", "w = w + 1"),
    "name and default": ("w = ones(); f = lambda x, v=w: x * w + v", "w = w + 1"),
    "transposed": ("w = ones(); f = lambda x: x * w.T", "w = w + 1"),
    "new shape": ("w = ones(); f = lambda x: x * len(w)", "w = xp.concat([w, w])"),
    "read": ("w = ones(); f = lambda x: x * np.median(w)", "w += 1"),
    "read of an op": ("w = ones() * 2; f = lambda x: x * float(w.sum())", "w[0] += 1"),
    "view": ("w = ones(); v = w[:1]; f = lambda x: x * v", "w += 1"),
    "JAX array": ("w = jnp.ones(2); f = lambda x: x * w", "w = w + 1"),
    "NumPy array": ("a = np.ones(2); f = lambda x: x * a", "a[1] += 1"),
    "large NumPy array": ("a = np.ones(1000); f = lambda x: x * jnp.sum(a)", "a[7] += 1"),
    "partial": ("a = np.ones(2, 'f4'); f = functools.partial(jnp.multiply, a)", "a += 1"),
}
# Each defines an `f` that gives something new at each call.
STATEFUL = {
    "generator": "rng = xp.random.default_rng(0); f = lambda x: x + rng.normal(size=2, dtype=xp.float32)",
    "shared generator": "xp.random.seed(0); f = lambda x: x + xp.random.random(2, xp.float32)",
    "NumPy's generator": "rng = np.random.default_rng(0); f = lambda x: x + rng.random()",
    "NumPy's shared one": "np.random.seed(0); f = lambda x: x + np.random.rand()",
    "Python's": "random.seed(0); f = lambda x: x + random.random()",
    "iterator": "numbers = iter(range(9)); f = lambda x: x + next(numbers)",
    "number": "n = 0\ndef f(x):\n global n\n n += 1\n return x * n",
    "tensor": "w = ones()\ndef f(x):\n global w\n w = w + 1\n return x * w",
}


def three_calls(source, change, wrap):
    names = {"__name__": "program"}
    exec(PRELUDE + source, names)
    function, results = wrap(names["f"]), []
    for _ in range(3):
        results.append(np.asarray(function(jnp.array([1, 2], np.float32))))
        exec(change, names)
    return np.array(results)


@pytest.mark.parametrize(
    ("source", "change"),
    [*CHANGES.values(), *((source, "") for source in STATEFUL.values())],
    ids=[*CHANGES, *STATEFUL],
)
def test_each_call_sees_the_present_state(source, change):
    def eagerly(function):
        return lambda x: jax.disable_jit()(function)(x)

    expected = three_calls(source, change, eagerly)
    assert not np.array_equal(expected[0], expected[1])
    np.testing.assert_allclose(three_calls(source, change, lazyhlo.jit), expected, rtol=1e-6)


def test_a_loop_that_binds_its_weights_anew_traces_once_and_updates_in_place():
    state, traces = {"w": filled(1), "step": 0}, []
    gradient = lazyhlo.jit(lambda x: traces.append(x) or x * state["w"])
    home = addresses(state["w"])
    with counting() as loop:
        for _ in range(3):
            state = {"w": state["w"] + gradient(filled(1)), "step": state["step"] + 1}
            lazyhlo.mark_step()
    assert (len(traces), loop["compiles"], addresses(state["w"])) == (1, 1, home)
    assert_all(state["w"], 8)


def test_state_that_the_result_does_not_depend_on_causes_no_trace():
    class Trainer:
        def __init__(self):
            self.scale, self.step, self.traces, self.data = 2.0, 0, 0, np.zeros(3)

        @lazyhlo.jit(static_argnums=0)
        def apply(self, x):
            self.traces += 1
            noise = xp.random.default_rng(0).random(dtype=xp.float32)
            return x * self.scale / len(self.data) + noise

    trainer = Trainer()
    for size in (1, 2, 1, 2):
        trainer.apply(filled(1, (size,)))
        trainer.step += 1
        trainer.data += 1
        trainer.scale = float("2")
    assert trainer.traces == 2


@pytest.mark.parametrize("statement", ["w += 1", "w += x", "w[0] = 5", "w[1:][0] = 5"])
def test_an_update_of_a_closed_over_tensor_is_refused_at_its_line(statement):
    names = {"w": (w := filled(1))}
    exec(compile(f"def f(x):\n global w\n {statement}\n return x", "user.py", "exec"), names)
    with pytest.raises(lazyhlo.Error, match=r"^user.py:3:.* cannot update a tensor that it closes over"):
        lazyhlo.jit(names["f"])(filled(1))
    assert names["w"] is w
    assert_all(w, 1)


def test_a_function_may_update_its_own_tensors_until_jax_has_used_them():
    w = filled(1)

    def function(x, again):
        own = w.copy()
        own[:] += 1
        result = x * own
        if again:
            lines.append(next_line())
            own += 1
        return result

    lines, function = [], lazyhlo.jit(function, static_argnums=1)
    assert_all(function(filled(3), False), 6)
    with pytest.raises(lazyhlo.Error, match="once JAX has used it") as error:
        function(filled(3), True)
    assert str(error.value).startswith(lines[0])


def test_binding_a_closed_over_name_to_a_traced_value_is_refused():
    names = {"total": filled(0)}
    source = """
        def accumulate(x):
            global total
            total = total + x
    """
    exec(textwrap.dedent(source), names)
    with pytest.raises(lazyhlo.Error, match="accumulate changes `total`"):
        lazyhlo.jit(names["accumulate"])(filled(1))


def test_a_huge_numpy_array_is_read_only_while_a_trace_depends_on_it():
    table = np.zeros(5_000_000, np.float32)
    function = lazyhlo.jit(lambda i: jnp.asarray(table)[i])
    assert float(function(3)) == 0
    with pytest.raises(ValueError, match="read-only"):
        table[3] = 1
    table.flags.writeable = True
    table[3] = 1
    assert float(function(3)) == 1
    del function
    assert table.flags.writeable
