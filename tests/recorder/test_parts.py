"""Deep models, whose layers are compiled once."""

import signal
import weakref
from contextlib import suppress

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lazyhlo
import lazyhlo.numpy as xp
from lazyhlo.extend import apply_passes
from lazyhlo.ir.builder import GraphBuilder
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.xdsl_adapter import paused_gc
from lazyhlo.passes.analysis.likeness import form_of
from lazyhlo.passes.layers import sharing, towers
from lazyhlo.runtime import parts, room
from lazyhlo.runtime.lazy import compiled_steps, parting, steps
from lazyhlo.runtime.lazy.padding import series
from lazyhlo.tools.fuzzing.oracle import evaluate

IN_PARTS = "infer-shapes,canonicalize,cse,dce,optimize{calls=1000},alias-buffers"
DEPTH, WIDTH = 7, 4


@pytest.fixture(autouse=True)
def small_models_too(monkeypatch):
    monkeypatch.setattr(sharing, "_LEAST_SPARED_OPS", 0)
    monkeypatch.setattr(parting, "_SECONDS_TO_RECORD", 0.1)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.4, shape).astype(np.float32)


def layers(depth=DEPTH, seed=0):
    return [(normal(WIDTH, 6, seed=seed + at), normal(6, WIDTH, seed=seed + at)) for at in range(depth)]


def layer(x, up, down, np=jnp):
    return x + np.tanh(x @ up) @ down


def tower(weights, x, layer=layer):
    for each in weights:
        x = layer(x, *each)
    return x


def training(loss, clip=False):
    def step(weights, x):
        value, gradients = jax.value_and_grad(lambda weights: jnp.mean(loss(weights, x) ** 2))(weights)
        norm = jnp.sqrt(sum(jnp.sum(each**2) for each in jax.tree.leaves(gradients))) if clip else 1
        return jax.tree.map(lambda w, g: w - 0.1 * g / norm, weights, gradients), value

    return step


def normalised(x, up, down):
    return x + jnp.tanh((x - x.mean(-1, keepdims=True)) @ up) @ down


def encoder_and_decoder(weights, x):
    memory = tower(weights[0], x)
    return tower(weights[1], x[:2], lambda y, up, down: layer(y @ memory.T @ memory / 9, up, down))


def skipping(weights, x):
    """Each layer of the second half also reads one of the first."""
    seen = []
    for each in weights:
        x = layer(x, *each) + (seen.pop() if len(seen) > len(weights) // 2 else 0)
        seen.append(x)
    return x


def every_output(weights, x):
    outputs = [x := layer(x, *each) for each in weights]
    return outputs, outputs[-1], outputs[2], weights[3][0]


def looping(x, up, down):
    return jax.lax.fori_loop(0, 2, lambda _, y: jnp.sin(y) + x, layer(x, up, down))


def by_name(weights, x):
    return tower([weights[f"layer_{at}"] for at in range(len(weights))], x)


PROGRAMS = {
    "forward": (tower, layers()),
    "training": (training(tower), layers()),
    "no gradient for the first input": (training(lambda w, x: tower(w, x, normalised)), layers()),
    "clipping": (training(tower, clip=True), layers()),
    "sorted by name": (training(by_name, clip=True), {f"layer_{at}": each for at, each in enumerate(layers(12))}),
    "two batches": (training(lambda w, x: tower(w, x) + tower(w, jnp.cos(x))), layers()),
    "checkpointed": (training(lambda w, x: tower(w, x, jax.checkpoint(layer))), layers()),
    "two towers": (training(encoder_and_decoder), (layers(), layers(seed=20))),
    "results that repeat": (every_output, layers()),
    "a loop in each layer": (lambda w, x: tower(w, x, looping), layers()),
    "square products": (training(tower), [(normal(4, 4, seed=at), normal(4, 4, seed=9 + at)) for at in range(7)]),
}


def compiled_and_checked(function, weights):
    x = normal(3, WIDTH)
    graph, inputs = lazyhlo.trace(function, weights, x), jax.tree.leaves((weights, x))
    executable = lazyhlo.compile(graph, IN_PARTS, donate="all")
    for got, wanted in zip(executable(*inputs), evaluate(graph, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max())
    return executable


@pytest.mark.parametrize("name", PROGRAMS)
def test_layers_share_parts_and_compute_the_same(name):
    executable = compiled_and_checked(*PROGRAMS[name])
    assert len(executable.called_parts) >= len(set(executable.called_parts)) + DEPTH - 2


def test_layers_that_read_far_back_compute_the_same():
    assert compiled_and_checked(training(skipping), layers(14)).memory.alias_bytes


def test_what_is_compiled_does_not_grow_with_depth():
    shallow, deep = (compiled_and_checked(training(tower), layers(depth)) for depth in (8, 32))
    assert deep.stablehlo.count("\n") == shallow.stablehlo.count("\n")
    assert deep.memory.alias_bytes == 32 * 2 * WIDTH * 6 * 4
    assert deep.memory.temp_bytes > 3 * shallow.memory.temp_bytes


def kept_by_a_layer(activation):
    """How many values of the hidden size a layer's forward part gives."""
    loss = training(lambda w, x: tower(w, x, lambda x, up, down: x + activation(x @ up) @ down))
    called = compiled_and_checked(loss, layers()).called_parts
    forward = next(part for part in called if called.count(part) > 1)
    return sum(type_.size == 3 * 6 for type_ in forward.interface.result_types)


def test_what_is_quick_to_make_again_is_not_kept():
    assert kept_by_a_layer(jax.nn.silu) == 1


def test_what_is_slow_to_make_again_is_kept():
    assert kept_by_a_layer(lambda h: h * jnp.sin(h)) == 2


def test_what_is_compared_with_its_maximum_is_kept():
    def shifted(h):
        return (y := h * 1.7 + h * h) - y.max(-1, keepdims=True)

    assert kept_by_a_layer(shifted) == 2


def test_no_more_calls_are_made_than_allowed():
    graph = lazyhlo.trace(training(tower), layers(), normal(3, WIDTH))
    assert "lazy.apart" in str(apply_passes(graph, "optimize{calls=17}"))
    assert "lazy.apart" not in str(apply_passes(graph, "optimize{calls=13}"))


def last_step():
    return [*steps._STEPS.entries.values()][-1]


def decay(weights, x):
    """One step, op by op, which reads each weight before it replaces it."""
    module = np if isinstance(x, np.ndarray) else xp
    x = tower(weights, x, lambda *each: layer(*each, np=module))
    weights[:] = [(up * 0.9 + module.mean(x), down * 0.9) for up, down in weights]
    return x


def run_beside_numpy(lengths, depth=DEPTH):
    wanted = layers(depth)
    weights = jax.tree.map(lazyhlo.asarray, wanted)
    for length in lengths:
        x = normal(length, WIDTH)
        y = decay(weights, lazyhlo.asarray(x))
        lazyhlo.mark_step()
        np.testing.assert_allclose(y, decay(wanted, x), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(weights[-1][0], wanted[-1][0], rtol=1e-4, atol=1e-5)


def grown(before):
    return {name: value - before[name] for name, value in lazyhlo.metrics().items()}


def test_a_step_in_parts_is_one_compilation_and_one_execution():
    before = lazyhlo.metrics()
    run_beside_numpy([3, 3, 3])
    assert isinstance(last_step().executable, parts.ExecutableInParts)
    assert (grown(before)["compiles"], grown(before)["executions"]) == (1, 3)
    assert grown(before)["aliased_bytes"] >= 3 * DEPTH * 2 * WIDTH * 6 * 4


@pytest.mark.parametrize("lengths", [[3] * 6, [3, 5, 7, 6, 9, 10, 11, 2]], ids=["exact", "padded"])
def test_a_step_that_has_run_often_is_compiled_whole(lengths, monkeypatch):
    real = compiled_steps.runs_before_compiling_whole
    monkeypatch.setattr(compiled_steps, "runs_before_compiling_whole", lambda each: real(each) and 3)
    before = lazyhlo.metrics()
    run_beside_numpy(lengths)
    assert grown(before)["compiles"] == 2 + (len(set(lengths)) > 1)
    assert "in parts" in lazyhlo.why_recompiled()


@pytest.mark.parametrize("depth", [3, 4, 5])
def test_a_padded_step_is_in_parts_from_fewer_layers_on(depth):
    run_beside_numpy([3, 5, 7, 6], depth)
    padded = [*series._KEPT.entries][-1]
    assert isinstance(padded.executable, parts.ExecutableInParts) == (depth >= 4)
    assert not isinstance(last_step().executable, parts.ExecutableInParts)


def test_four_unlike_layers_still_share_a_bucket():
    def unlike(weights, x):
        for (up, down), activation in zip(weights, (jnp.tanh, jnp.sin, jax.nn.relu, jax.nn.gelu), strict=True):
            x = activation(x @ up @ down)
        return x

    before, function = lazyhlo.metrics(), lazyhlo.jit(unlike)
    for length in range(3, 9):
        assert np.asarray(function(layers(4), lazyhlo.asarray(normal(length, WIDTH)))).shape == (length, WIDTH)
    assert grown(before)["compiles"] == 2


@pytest.mark.parametrize("least", [4, 6])
@pytest.mark.parametrize("kinds", [2, 6])
def test_the_backward_pass_has_the_trips_of_the_forward_pass(kinds, least):
    def alternating(weights, x):
        for at, each in enumerate(weights):
            x = layer(x, *each)
            # This op shows only in the forward pass.
            x = x if at % kinds else x + 1
        return x

    weights = layers(24)
    graph = apply_passes(lazyhlo.trace(training(alternating), weights, normal(3, WIDTH)), "canonicalize,cse,dce")
    (found,) = towers.find_towers(graph_of(graph).body, least)
    forward, backward = found[0]
    assert len(found) >= 11 and len(backward) == 2 * len(forward)


def test_a_step_with_many_activations_stays_in_parts(monkeypatch):
    executable = compiled_and_checked(training(tower), layers())
    assert parting.runs_before_compiling_whole(executable) > 0
    monkeypatch.setattr(parting, "_MOST_TEMPORARY_BYTES", executable.memory.temp_bytes - 1)
    assert parting.runs_before_compiling_whole(executable) is None


def test_the_parts_go_on_serving_if_the_whole_does_not_compile(monkeypatch):
    def refuse(*arguments):
        if not arguments[-1]:
            raise lazyhlo.Error("no whole step")
        return real(*arguments)

    real = compiled_steps.executable_for
    monkeypatch.setattr(compiled_steps, "executable_for", refuse)
    monkeypatch.setattr(compiled_steps, "runs_before_compiling_whole", lambda _: 2)
    run_beside_numpy([3] * 4)
    assert isinstance(last_step().executable, parts.ExecutableInParts) and last_step().runs_in_parts is None


def test_parts_come_back_from_disk(tmp_path, forget_executables):
    lazyhlo.configure(cache_dir=tmp_path)
    run_beside_numpy([3])
    forget_executables()
    before = lazyhlo.metrics()
    run_beside_numpy([3, 3])
    assert isinstance(last_step().executable, parts.ExecutableInParts)
    assert grown(before)["compiles"] == 0


@pytest.mark.parametrize("settings", [{"memory_budget": "1GB"}, {"passes": "plain"}, {"passes": "optimize{calls=0}"}])
def test_some_settings_keep_a_step_whole(settings):
    lazyhlo.configure(**settings)
    run_beside_numpy([3])
    assert not isinstance(last_step().executable, parts.ExecutableInParts)


def test_a_quick_step_is_not_worth_many_calls(monkeypatch):
    monkeypatch.setattr(parting, "_SECONDS_TO_RECORD", 1e-5)
    run_beside_numpy([3])
    assert not isinstance(last_step().executable, parts.ExecutableInParts)


@pytest.mark.parametrize("free", [100, 10**6])
def test_a_step_near_a_memory_limit_stays_whole(free, monkeypatch):
    monkeypatch.setattr(parting, "NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(parting, "is_rationed", lambda: True)
    monkeypatch.setattr(parting, "has_room", lambda size: size <= free)
    run_beside_numpy([3])
    assert isinstance(last_step().executable, parts.ExecutableInParts) == (free > 100)


def test_an_interruption_between_parts_loses_no_state(monkeypatch):
    wanted, x = layers(), normal(3, WIDTH)
    weights = jax.tree.map(lazyhlo.asarray, wanted)
    decay(weights, lazyhlo.asarray(x))
    lazyhlo.mark_step()
    for part in set(last_step().executable.called_parts):
        # Once before each part's first call, so also after weights have been overwritten.
        signals = [signal.SIGINT]
        monkeypatch.setattr(
            part.huge_pages, "request", lambda _, left=signals: left and signal.raise_signal(left.pop())
        )
    decay(weights, lazyhlo.asarray(x))
    with pytest.raises(KeyboardInterrupt):
        lazyhlo.mark_step()
    decay(wanted, x), decay(wanted, x)
    for got, expected in zip(*map(jax.tree.leaves, (weights, wanted)), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def test_memory_that_is_taken_during_the_forward_pass_costs_no_weight(monkeypatch):
    weights = jax.tree.leaves(jax.tree.map(jnp.array, layers()))
    executable = compiled_and_checked(training(tower), layers())
    monkeypatch.setattr(room, "NEGLIGIBLE_BYTES", 0)
    for module in (room, parts):
        monkeypatch.setattr(module, "is_rationed", lambda: True)
    forward = executable.called_parts[3].huge_pages
    monkeypatch.setattr(forward, "request", lambda _: monkeypatch.setattr(room, "has_room", lambda size: False))
    with pytest.raises(MemoryError, match="more than this process may still allocate"):
        executable(*weights, normal(3, WIDTH))
    assert not any(each.is_deleted() for each in weights)


def test_many_towers_in_a_row_are_not_matched(monkeypatch):
    def experts(weights, x):
        for each in weights:
            x = sum(layer(x, *pair) for pair in each) / 7
        return x

    monkeypatch.setattr(sharing, "match_columns", None)
    weights = [[(normal(WIDTH, width), normal(width, WIDTH))] * 7 for width in range(5, 22)]
    graph = lazyhlo.trace(experts, jax.tree.map(np.copy, weights), normal(3, WIDTH))
    assert len(towers.find_towers(graph_of(graph).body, 6)) == 17
    assert "lazy.apart" not in str(apply_passes(graph, "optimize{calls=1000}"))


def test_an_interruption_between_parts_keeps_no_array_alive(monkeypatch):
    executable = compiled_and_checked(tower, layers())
    signals, x = [signal.SIGINT], jnp.ones((3, WIDTH))
    request = executable.called_parts[-1].huge_pages
    monkeypatch.setattr(request, "request", lambda _: signals and signal.raise_signal(signals.pop()))
    alive = weakref.ref(x)
    with paused_gc():
        with suppress(KeyboardInterrupt):
            executable(*jax.tree.leaves(layers()), x)
        del x
        assert not signals and alive() is None


def test_two_inputs_may_share_a_buffer():
    weights, x = layers(), normal(3, WIDTH)
    weights[0] = weights[-1]
    executable = compiled_and_checked(training(tower), weights)
    wanted = executable(*jax.tree.leaves((weights, x)))
    arrays = jax.tree.map(jnp.array, weights)
    arrays[0] = [jax.make_array_from_single_device_arrays(w.shape, w.sharding, [w]) for w in arrays[-1]]
    for got, expected in zip(executable(*jax.tree.leaves((arrays, x))), wanted, strict=True):
        np.testing.assert_array_equal(got, expected)


def test_layers_are_alike_when_they_hold_long_stretches_of_like_products(monkeypatch):
    monkeypatch.setattr(towers, "_MOST_TRIED", 4)
    graph, results = GraphBuilder(), []
    for size, at in [(size, at) for size, length in [(1, 13), (2, 7), (9, 1)] for at in range(length)] * 7:
        factors = graph.parameter((2, size), "f32"), graph.parameter((size, 2), "f32")
        product = graph.dot_general(*factors, lhs_contracting_dimensions=(1,), rhs_contracting_dimensions=(0,))
        results.append(graph.tanh(product) if at % 2 else product)
    found = towers.find_towers(graph_of(graph.finish(*results)).body, 6)
    assert {len({tuple(form_of(op) for trip in layer for op in trip) for layer in each}) for each in found} == {1}


SINE = "lazy.func @f(%x: tensor<4xf32>) {\n %0 = lazy.sine %x\n lazy.return %0\n}\n"


def by_hand(ahead="", port="", functions=""):
    call = "%y = lazy.call @f(%x) {lazy.apart}\n lazy.return %y"
    return f"{functions}\n{SINE}lazy.graph @main(%x: tensor<4xf32> {port}) {{\n {ahead}\n {call}\n}}"


def function(name, body):
    return f"lazy.func @{name}(%x: tensor<4xf32>) {{\n {body}\n lazy.return %0\n}}\n"


BY_HAND = {
    "a part calls another": (
        by_hand("%0 = lazy.call @g(%x) {lazy.apart}", functions=function("g", "%0 = lazy.call @f(%x)")),
        True,
    ),
    "a tuple": (
        by_hand("%0 = lazy.call @g(%x) {lazy.apart}", functions=function("g", "%0 = lazy.tuple %x")),
        False,
    ),
    "a token": (by_hand("%0 = lazy.call @g(%x) {lazy.apart}", functions=function("g", "%0 = lazy.after_all")), False),
    "host memory": (by_hand(port="{memory = pinned_host}"), False),
    "a mesh": (by_hand(port='{sharding = <@m, [{"a"}]>}', functions='lazy.mesh @m {mesh = <["a"=2]>}'), False),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_calls_that_cannot_run_apart_are_compiled_whole(name):
    text, is_in_parts = BY_HAND[name]
    executable = lazyhlo.compile(lazyhlo.parse(text), "infer-shapes")
    assert isinstance(executable, parts.ExecutableInParts) == is_in_parts
    np.testing.assert_allclose(executable(x := normal(4))[0], np.sin(x), rtol=1e-6)


def test_a_deleted_input_costs_no_other():
    calls = "%0 = lazy.call @f(%x) {lazy.apart}\n %1 = lazy.call @f(%y) {lazy.apart}\n lazy.return %0, %1"
    graph = lazyhlo.parse(f"{SINE}lazy.graph @main(%x: tensor<4xf32>, %y: tensor<4xf32>) {{\n {calls}\n}}")
    executable = lazyhlo.compile(graph, "infer-shapes,alias-buffers", donate="all")
    x, y = executable(normal(4), normal(4))
    y.delete()
    with pytest.raises(lazyhlo.Error, match="input 1 was deleted"):
        executable(x, y)
    assert not x.is_deleted()


@pytest.mark.parametrize("option", ["calls=-1", "calls=true", "layers=3", "layers=true"])
def test_a_bad_number_of_calls_or_layers_is_refused(option):
    with pytest.raises(lazyhlo.Error, match=option.partition("=")[0]):
        lazyhlo.configure(passes=f"optimize{{{option}}}")


def test_a_program_in_parts_says_that_it_cannot_be_profiled():
    with pytest.raises(lazyhlo.Error, match="in parts cannot be profiled"):
        lazyhlo.profile(compiled_and_checked(tower, layers()), *jax.tree.leaves(layers()), normal(3, WIDTH))
