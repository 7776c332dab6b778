"""Split programs keep their results, lose their large values, and meet budgets that nothing else does."""

import json
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from architectures import batch, normal
from jax.sharding import NamedSharding, PartitionSpec
from programs import after, stablehlo_of

import lazyhlo
from lazyhlo.ir import ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.types import type_of
from lazyhlo.passes.optimize import Optimize
from lazyhlo.passes.pipeline import as_pipeline
from lazyhlo.passes.planning.report import BudgetError, PlanReport
from lazyhlo.runtime import budgets, jax_adapter


def labels(*shape, below):
    return np.random.default_rng(3).integers(0, below, shape).astype(np.int32)


def with_gradients(loss, count):
    return lambda *arguments: jax.tree.leaves(jax.value_and_grad(loss, range(count))(*arguments))


def attention(length=97, dropout=False):
    def loss(q, k, v):
        scores = jnp.where(jnp.tri(length, dtype=bool), jnp.einsum("bqd,bkd->bqk", q, k), -jnp.inf)
        weights = jax.nn.softmax(scores)
        if dropout:
            weights *= jax.random.bernoulli(jax.random.key(1), 0.8, weights.shape)
        return jnp.sum(jnp.sin(weights @ v))

    return with_gradients(loss, 3), [normal(2, length, 4, seed=seed) * 9 for seed in range(3)]


def attention_with_dropout():
    return attention(96, dropout=True)


def next_token():
    def loss(x, w, bias, tokens):
        logits = (x @ w + bias)[:, :-1].reshape(-1, 200)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), tokens[:, 1:].reshape(-1, 1), 1).mean()

    return with_gradients(loss, 3), [batch(2, 64, 4), normal(4, 200), batch(200), labels(2, 64, below=200)]


def indexed_by_row():
    def loss(x, w, wanted):
        return -jax.nn.log_softmax(x @ w)[jnp.arange(len(x))[::-1], wanted].mean()

    return with_gradients(loss, 2), [batch(130, 4), normal(4, 200), labels(130, below=200)]


def contrastive():
    def loss(a, b):
        scores = a @ b.T
        return jnp.mean(jax.nn.logsumexp(scores, 0) + jax.nn.logsumexp(scores, 1) - 2 * (a * b).sum(1))

    return with_gradients(loss, 2), [batch(150, 4), normal(150, 4)]


def nearest():
    def search(queries, points):
        distances = ((queries[:, None] - points) ** 2).sum(-1)
        return [jnp.sort(distances)[:, :3], distances.argmin(0), distances.argmax(1)]

    return search, [batch(101, 3), normal(160, 3)]


def forces():
    def energy(x):
        squares = ((x[:, None] - x) ** 2).sum(-1) + jnp.eye(len(x))
        return jnp.sum(jnp.triu(jax.lax.rsqrt(squares + 0.1), 1))

    return with_gradients(energy, 1), [batch(140, 3)]


def symmetric():
    def product(x, y):
        kernel = jnp.tanh(x @ y.T)
        return [(kernel + kernel.T) @ x, jnp.abs(kernel[1:] - kernel[:-1]).max(1)]

    return product, [batch(150, 4), normal(150, 4)]


def in_a_loop():
    def relax(x):
        return [jax.lax.fori_loop(0, 3, lambda _, x: jax.nn.softmax(x @ x.T) @ x, x)]

    return relax, [batch(150, 4)]


def diagonal():
    def loss(a, b):
        return jnp.diag(jax.nn.log_softmax(a @ b.T)).mean()

    return with_gradients(loss, 2), [batch(150, 4), normal(150, 4)]


def read_by_a_loop():
    def transport(x, y):
        costs = ((x[:, None] - y) ** 2).sum(-1)

        def balance(_, v):
            return -jax.nn.logsumexp(-jax.nn.logsumexp(v - costs, 1)[:, None] - costs, 0)

        return [jax.lax.fori_loop(0, 3, balance, jnp.zeros(len(y)))]

    return transport, [batch(150, 2), normal(140, 2)]


def read_by_a_branch():
    def choose(x, y):
        scores = x @ y.T
        return [jax.lax.cond(x[0, 0] > 0, lambda: scores.max(1), lambda: jnp.tanh(scores).sum(1))]

    return choose, [batch(150, 4), normal(150, 4)]


def pooled():
    def loss(kernel, x):
        y = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        return jnp.sum(jax.lax.reduce_window(y, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") ** 2)

    return with_gradients(loss, 1), [normal(3, 3, 1, 32), batch(10, 8, 8, 1)]


PROGRAMS = [attention, next_token, indexed_by_row, contrastive, nearest, forces, symmetric, in_a_loop, pooled]
PROGRAMS += [diagonal, read_by_a_loop, read_by_a_branch]


def check(executable, function, arguments):
    for actual, expected in zip(executable(*arguments), jax.jit(function)(*arguments), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5 * np.abs(expected).max())


def largest_value(module):
    return max(type_of(value).nbytes for op in walk(module) for value in op.results)


@pytest.mark.parametrize("before", ["inline,plain", "default"])
@pytest.mark.parametrize("program", [*PROGRAMS, attention_with_dropout])
def test_no_large_value_is_left_and_the_results_stay(program, before):
    function, arguments = program()
    text = stablehlo_of(function, *arguments)
    assert largest_value(after(before, text)) > 70_000
    split = after(f"{before},split-ops{{above=40kB}}", text)
    assert largest_value(split) <= 40_000
    check(lazyhlo.compile(split, ""), function, arguments)


def loops_in(module):
    return [op for op in walk(module) if isinstance(op, ops.WhileOp)]


def test_a_loss_and_its_gradient_share_a_loop_so_that_nothing_is_computed_twice():
    def loss(x, w, bias, wanted):
        return -jnp.take_along_axis(jax.nn.log_softmax(x @ w + bias), wanted, 1).mean()

    text = stablehlo_of(with_gradients(loss, 3), batch(256, 8), normal(8, 256), batch(256), labels(256, 1, below=256))
    split = after("default,split-ops{above=128kB}", text)
    assert largest_value(split) < 128_000
    assert str(split).count("lazy.dot_general") == 3


def test_two_towers_share_a_loop():
    def divergence(x, student, teacher):
        guessed, wanted = jax.nn.log_softmax(x @ student), jax.nn.log_softmax(x @ teacher)
        return [(jnp.exp(wanted) * (wanted - guessed)).sum(1)]

    arguments = batch(256, 8), normal(8, 256), normal(8, 256, seed=5)
    split = after("inline,plain,split-ops{above=128kB}", stablehlo_of(divergence, *arguments))
    assert len(loops_in(split)) == 1
    check(lazyhlo.compile(split, ""), divergence, arguments)


@pytest.mark.parametrize("options", ["room=0", "room=1MB piece=1kB"])
def test_a_room_is_positive_and_stands_alone(options):
    with pytest.raises(lazyhlo.Error, match="the room of split-ops"):
        as_pipeline(f"split-ops{{{options}}}")


def test_regions_nest_where_one_index_is_too_short():
    def function(x, y):
        return [jnp.tanh(x[:, :, None, None] * y[:, None] * y[:, :, None]).sum()]

    arguments = batch(6, 6), normal(6, 6)[..., None] * np.ones(6, np.float32)
    split = after("inline,plain,split-ops{above=500}", stablehlo_of(function, *arguments))
    assert any(loops_in(loop) for loop in loops_in(split))
    check(lazyhlo.compile(split, ""), function, arguments)


def test_a_value_of_which_each_trip_reads_a_slice_is_not_made_again():
    def recurrent(x, w):
        return jax.lax.scan(lambda h, row: (jnp.tanh(h + row), None), jnp.zeros(200), x @ w)[0]

    (loop,) = loops_in(
        after("inline,plain,split-ops{above=40kB}", stablehlo_of(recurrent, batch(150, 4), normal(4, 200)))
    )
    assert not any(isinstance(op, ops.DotGeneralOp) for op in walk(loop))


def test_a_narrow_sum_is_not_rounded_for_each_piece():
    def function(x, y):
        return (x @ y).T @ x

    x, y = jnp.ones((2048, 1), jnp.bfloat16), jnp.ones((1, 64), jnp.bfloat16)
    split = after("inline,plain,split-ops{above=16kB piece=256}", stablehlo_of(function, x, y))
    assert loops_in(split)
    assert np.all(np.asarray(lazyhlo.compile(split, "")(x, y)[0], np.float32) == 2048)


def test_indices_out_of_range_are_clamped_and_dropped_as_in_the_whole():
    def function(x, y, rows, columns):
        scores = x @ y
        return [scores.at[rows, columns].get(mode="clip"), scores.at[rows, columns].add(1, mode="drop") @ y.T]

    places = np.array([0, 5, 5, 99, 100, 2**31 - 1, -(2**31), -1], np.int32)
    arguments = batch(100, 4), normal(4, 100), places, places[::-1] % 103
    split = after("inline,plain,split-ops{above=20kB}", stablehlo_of(function, *arguments))
    assert largest_value(split) <= 20_000
    check(lazyhlo.compile(split, ""), function, arguments)


@pytest.mark.parametrize("shape", [(2, 2500), (2500, 2), (2, 1250, 2)])
def test_positions_are_looked_up_in_one_factor_of_a_dimension(shape):
    def function(x, y, places):
        values = (x @ y).reshape(5000, 4)
        changed = values.at[places].add(1, mode="drop").reshape(*shape, 4)
        return [values.at[places, places % 4].get(mode="clip"), jnp.square(changed).sum(-1)]

    places = np.array([0, 5, 5, 2501, 3750, 4999, 5000, 2**31 - 1, -(2**31)], np.int32)
    arguments = batch(*shape, 1), normal(1, 4), places
    split = after("inline,plain,split-ops{above=20kB}", stablehlo_of(function, *arguments))
    assert largest_value(split) <= 20_000
    check(lazyhlo.compile(split, ""), function, arguments)


def test_effects_stay_outside_and_in_order():
    text = """lazy.graph @main(%x: tensor<256x4xf32>, %y: tensor<4x256xf32>) {
      %large = lazy.matmul %x, %y
      %a = lazy.matmul %large, %x
      lazy.custom_call @first(%a) {has_side_effect = true}
      lazy.custom_call @second(%x) {has_side_effect = true}
      %exp = lazy.exponential %large
      %b = lazy.matmul %exp, %x
      lazy.return %b
    }"""
    split = after("split-ops{above=64kB}", text)
    assert re.findall(r"lazy.while|@first|@second", str(split)) == ["lazy.while", "@first", "@second"]


@pytest.fixture(scope="module")
def long_attention():
    function, arguments = attention(512)
    return function, arguments, lazyhlo.parse(stablehlo_of(function, *arguments))


def test_a_budget_below_one_value_is_met_and_reported(long_attention):
    function, arguments, graph = long_attention
    executable = lazyhlo.compile(graph, memory_budget="1MB")
    assert executable.memory.peak_bytes <= 1_000_000
    check(executable, function, arguments)
    plan = executable.plan
    assert plan.is_estimated and plan.compilations <= 2 and "from about " in str(plan)
    assert re.search(r"2.1 MB .* in \d+ pieces of an index of 512 in dimension \d of tensor<2x512x512xf32>", str(plan))
    assert [region["size"] for region in plan.to_json()["split"]] == [512]
    assert PlanReport.from_fields(json.loads(json.dumps(vars(plan)))) == plan


def test_the_smallest_split_plan_can_be_asked_for(long_attention):
    *_, graph = long_attention
    with pytest.raises(BudgetError) as raised:
        lazyhlo.compile(graph, memory_budget=1)
    assert raised.value.smallest_peak < 500_000
    assert lazyhlo.compile(graph, memory_budget=raised.value.smallest_peak).plan.split


def test_a_sharded_index_is_cut_on_each_device_without_gathering_it(mesh):
    def function(x, points):
        return [jax.nn.softmax(x @ points.T) @ points]

    arguments = batch(2048, 4), normal(1024, 4)
    shardings = NamedSharding(mesh, PartitionSpec(("data", "model"))), NamedSharding(mesh, PartitionSpec())
    graph = lazyhlo.parse(stablehlo_of(function, *arguments, in_shardings=shardings))
    executable = lazyhlo.compile(graph, memory_budget="500kB")
    assert executable.plan.split
    assert not re.search("all-gather|all-to-all|collective-permute", executable.hlo)
    check(executable, function, arguments)


def test_a_contrastive_loss_is_split_where_both_sides_are_sharded(mesh):
    function, _ = diagonal()
    arguments, rows = (batch(1024, 4), normal(1024, 4)), NamedSharding(mesh, PartitionSpec("data"))
    graph = lazyhlo.parse(stablehlo_of(function, *arguments, in_shardings=(rows, rows)))
    check(lazyhlo.compile(graph, memory_budget="1MB"), function, arguments)


def test_a_budget_is_met_where_a_loop_of_the_optimiser_hides_the_index(monkeypatch):
    def search(queries, points):
        return [jnp.sort(queries @ points.T)[:, :3]]

    arguments = batch(512, 4), normal(4096, 4)
    monkeypatch.setattr(jax_adapter, "compile_and_load", compiling := mock.Mock(wraps=jax_adapter.compile_and_load))
    executable = lazyhlo.compile(lazyhlo.parse(stablehlo_of(search, *arguments)), memory_budget="2MB")
    assert executable.memory.peak_bytes <= 2_000_000
    assert compiling.call_count == 1
    assert "stablehlo.sort" not in executable.stablehlo
    check(executable, search, arguments)


def test_auto_is_what_the_device_has_free(long_attention, monkeypatch):
    _, arguments, graph = long_attention
    assert not lazyhlo.compile(graph, memory_budget="auto").plan.stages
    monkeypatch.setattr(budgets, "free_main_memory", lambda: 1_000_000)
    plan = lazyhlo.compile(graph, memory_budget="auto").plan
    assert plan.split and plan.peak_bytes <= plan.budget < 1_000_000
    monkeypatch.setattr(budgets, "free_main_memory", lambda: 0)
    with lazyhlo.configure(memory_budget="auto"), pytest.raises(BudgetError):
        np.asarray(lazyhlo.asarray(arguments[0]) + 1)


def test_pieces_are_used_without_a_budget_only_where_they_save_time():
    def similarities(x, y):
        return jnp.exp(x @ y.T).sum(1)

    def repeated_products(x, y):
        scores = x @ y.T
        return (scores / scores.sum(0) / scores.sum()).max(1)

    def regions(function, *shape):
        operand = jax.ShapeDtypeStruct(shape, np.float32)
        module = after("inline,plain", stablehlo_of(function, operand, operand))
        Optimize(only=("pieces",)).apply_typed(module)
        return sum(isinstance(op, ops.WhileOp) for op in walk(module))

    assert regions(similarities, 8192, 16) == 1
    assert regions(similarities, 1024, 16) == 0
    assert regions(repeated_products, 4096, 4096) == 0


@pytest.fixture(scope="module")
def wide_search():
    """Each trip reads 26 MB of points again, so long pieces pay."""
    shapes = [jax.ShapeDtypeStruct((rows, 128), np.float32) for rows in (2048, 50_000)]
    return lazyhlo.parse(stablehlo_of(lambda queries, points: jax.lax.top_k(queries @ points.T, 4), *shapes))


def test_pieces_grow_with_the_budget(wide_search):
    plans = [lazyhlo.compile(wide_search, memory_budget=budget).plan for budget in ("30MB", "36MB", "42MB")]
    pieces = [plan.split[0].pieces for plan in plans]
    assert pieces == sorted(set(pieces), reverse=True)
    assert all(plan.compilations == 1 and plan.unplanned_peak_bytes > 400e6 for plan in plans)


def test_the_optimisers_pieces_are_kept_and_reported_if_they_fit(wide_search):
    executable = lazyhlo.compile(wide_search, memory_budget="100MB")
    assert executable.stablehlo == lazyhlo.compile(wide_search).stablehlo
    assert re.search(r"as it is.*\nsplit: 1 region\n.*tensor<2048x50000xf32>", str(executable.plan))
