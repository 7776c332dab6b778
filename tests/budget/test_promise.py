"""What a budget promises: the peak, the results, the effects, the report and the error."""

import io
import json
import sys

import architectures
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import after, bits, run_on_jaxlib, stablehlo_of
from xdsl.passes import ModulePass

import lazyhlo
from lazyhlo.passes.analysis.libraries import library_bytes
from lazyhlo.passes.framework.target import target, targeting
from lazyhlo.passes.planning.report import BudgetError
from lazyhlo.runtime import jax_adapter

ROWS = 256
X = np.linspace(-1, 1, ROWS * 64, dtype=np.float32).reshape(ROWS, 64)
W = architectures.normal(64, 64)


def pullback(x, w, cotangent):
    def layers(x):
        for _ in range(10):
            x = jnp.tanh(x @ w)
        return x

    return jax.vjp(layers, x)[1](cotangent)[0]


@pytest.fixture(scope="module")
def graph():
    return lazyhlo.parse(stablehlo_of(pullback, X, W, X))


@pytest.fixture(scope="module")
def plain(graph):
    return lazyhlo.compile(graph)


@pytest.fixture(scope="module")
def budget(plain):
    return plain.memory.peak_bytes - plain.memory.temp_bytes + 7 * X.nbytes


@pytest.fixture(scope="module")
def planned(graph, budget):
    return lazyhlo.compile(graph, memory_budget=budget)


def test_a_program_that_fits_is_left_alone(graph, plain):
    executable = lazyhlo.compile(graph, memory_budget=plain.memory.peak_bytes)
    assert executable.stablehlo == plain.stablehlo
    assert executable.plan.compilations == 1
    assert "as it is" in str(executable.plan)


def test_one_byte_less_is_planned(graph, plain):
    before = str(graph)
    assert lazyhlo.compile(graph, memory_budget=plain.memory.peak_bytes - 1).memory.peak_bytes < plain.memory.peak_bytes
    assert str(graph) == before


@pytest.mark.parametrize("passes", ["", "fit-memory{budget=%d}", "fit-memory{budget=%d},inline,cse,dce,tuplify-params"])
def test_the_budget_holds_whatever_the_pipeline(graph, budget, passes):
    options = {"passes": passes % budget, "memory_budget": "1GB"} if passes else {"passes": "", "memory_budget": budget}
    assert lazyhlo.compile(graph, **options).memory.peak_bytes <= budget


def test_inf_and_nan_in_the_cotangent_change_nothing(plain, planned):
    cotangent = X.copy()
    cotangent[0, 0], cotangent[100], cotangent[-1, -1] = np.nan, np.inf, -np.inf
    (expected,), (actual,) = plain(X, W, cotangent), planned(X, W, cotangent)
    assert np.isfinite(expected).all(axis=1).sum() == ROWS - 3
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def test_the_plan_is_in_the_text_and_needs_no_compiler_option(planned, budget):
    assert bits(run_on_jaxlib(planned.stablehlo, X, W, X)) == bits(planned(X, W, X))
    assert lazyhlo.compile(lazyhlo.parse(planned.stablehlo)).memory.peak_bytes <= budget


def test_a_planned_program_can_be_planned_again(planned):
    tighter = planned.memory.peak_bytes - 1
    again = lazyhlo.compile(lazyhlo.parse(planned.stablehlo), memory_budget=tighter)
    assert again.memory.peak_bytes <= tighter
    np.testing.assert_allclose(again(X, W, X)[0], pullback(X, W, X), rtol=1e-4, atol=1e-6)


def test_the_report_says_what_was_recomputed_and_at_what_cost(plain, planned):
    plan = planned.plan
    assert (plan.unplanned_peak_bytes, plan.peak_bytes) == (plain.memory.peak_bytes, planned.memory.peak_bytes)
    assert plan.extra_flops == pytest.approx(planned.flops / plain.flops - 1, abs=0.02)
    assert "recomputed: " in str(plan)
    assert {"lazy.dot_general"} <= {value["origin"] for value in json.loads(json.dumps(plan.to_json()))["recomputed"]}


def test_an_unmet_budget_names_a_peak_that_can_be_met(graph, planned):
    with pytest.raises(
        BudgetError, match=r"smallest peak reached is .*\n.*tensor<256x64xf32>, \S+ at <text>:\d+"
    ) as raised:
        lazyhlo.compile(graph, memory_budget="1kB")
    smallest = raised.value.smallest_peak
    assert smallest <= planned.memory.peak_bytes
    assert lazyhlo.compile(graph, memory_budget=smallest).memory.peak_bytes <= smallest


def test_a_program_without_temporaries_is_refused_too():
    with pytest.raises(BudgetError, match=r"\(32 bytes\)"):
        lazyhlo.compile(lazyhlo.parse("lazy.graph @main(%x: tensor<4xf32>) {\nlazy.return %x\n}"), memory_budget=0)


def test_a_program_that_the_device_refuses_is_planned(graph, budget, monkeypatch):
    compile_and_load = jax_adapter.compile_and_load

    def on_a_small_device(*arguments):
        compiled = compile_and_load(*arguments)
        if compiled.get_compiled_memory_stats().temp_size_in_bytes > 7 * X.nbytes:
            raise RuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm")
        return compiled

    monkeypatch.setattr(jax_adapter, "compile_and_load", on_a_small_device)
    assert lazyhlo.compile(graph, memory_budget=budget).memory.peak_bytes <= budget


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(graph, budget, monkeypatch, is_terminal):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setattr(sys, "stderr", stream := Stream())
    lazyhlo.compile(graph, memory_budget=budget)
    assert "compiling plan 1" in stream.getvalue() if is_terminal else not stream.getvalue()


def skip_over(first):
    """`%first` is needed at the start and at the end, and only without it does the middle fit in 64 kB."""
    return f"""lazy.graph @main(%x: tensor<64x64xf32>, %low: tensor<f32>, %shape: tensor<2xi64>) {{
      %first = {first}
      %a = lazy.matmul %first, %x
      %b = lazy.matmul %a, %x
      %c = lazy.matmul %b, %x
      %d = lazy.matmul %c, %first
      lazy.return %d
    }}"""


def test_a_pure_op_is_repeated():
    assert str(after("fit-memory{budget=66kB}", skip_over("lazy.exponential %x"))).count("lazy.exponential") == 2


@pytest.mark.parametrize(
    "first",
    [
        "lazy.rng %low, %low, %shape {rng_distribution = NORMAL, shape = [64, 64]}",
        "lazy.custom_call @log(%x) {has_side_effect = true} -> tensor<64x64xf32>",
        "lazy.kernel @mine(%x) -> tensor<64x64xf32>",
        'lazy.opaque "my.op"(%x) -> tensor<64x64xf32>',
    ],
)
def test_an_effect_is_never_repeated(first):
    with pytest.raises(BudgetError):
        after("fit-memory{budget=66kB}", skip_over(first))


def test_of_two_values_the_cheaper_is_recomputed():
    text = """lazy.graph @main(%x: tensor<64x64xf32>) {
      %dear = lazy.matmul %x, %x
      %cheap = lazy.exponential %x
      %a = lazy.matmul %dear, %cheap
      %b = lazy.matmul %a, %x
      %c = lazy.matmul %b, %x
      %d = lazy.matmul %c, %dear
      %e = lazy.matmul %d, %cheap
      lazy.return %e
    }"""
    planned = str(after("fit-memory{budget=82kB}", text))
    assert (planned.count("lazy.exponential"), planned.count("lazy.dot_general")) == (2, 6)


@pytest.mark.parametrize("passes", [None, "fit-memory{budget=1GB},default,fit-memory{budget=2GB}"])
def test_nothing_is_compiled_but_what_the_report_counts(graph, budget, monkeypatch, passes):
    calls, compile_and_load = [], jax_adapter.compile_and_load
    monkeypatch.setattr(jax_adapter, "compile_and_load", lambda *a: calls.append(a) or compile_and_load(*a))
    plan = lazyhlo.compile(graph, passes, memory_budget=budget).plan
    assert plan.stages and len(calls) <= plan.compilations <= 4


def test_the_platform_option_is_honoured_in_a_compilation():
    graph = lazyhlo.parse(skip_over("lazy.exponential %x"))
    with pytest.raises(BudgetError):
        lazyhlo.compile(graph, ["fit-memory{budget=1 platform=tpu}", probe := Texts()])
    assert "optimization_barrier" in probe.texts[-1] and "planned_stage" not in probe.texts[-1]


class Texts(ModulePass):
    name = "texts"

    def __init__(self):
        self.texts = []

    def apply(self, ctx, op):
        self.texts.append(str(op))


def test_a_pure_custom_call_is_repeated_but_a_callback_is_not():
    solve = "lazy.custom_call @lapack_strsm_ffi(%x, %x) -> tensor<64x64xf32>"
    assert str(after("fit-memory{budget=66kB}", skip_over(solve))).count("@lapack_strsm_ffi") == 2
    with pytest.raises(BudgetError):
        after("fit-memory{budget=66kB}", skip_over(solve.replace("lapack_strsm_ffi", "xla_ffi_python_cpu_callback")))


def test_what_a_library_copies_counts_against_the_budget():
    text = """lazy.graph @main(%x: tensor<256x8xf32>, %y: tensor<256x8192xf32>) {
      %z = lazy.dot_general %x, %y {lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0]}
      lazy.return %z
    }"""
    graph = lazyhlo.parse(text)
    peak = lazyhlo.compile(graph, "plain").memory.peak_bytes
    with pytest.raises(BudgetError, match="a library copies") as raised:
        lazyhlo.compile(graph, "plain", memory_budget=peak)
    assert raised.value.smallest_peak > 1.5 * peak
    assert lazyhlo.compile(graph, "plain", memory_budget=raised.value.smallest_peak).plan.peak_bytes == peak


def test_a_long_sum_is_packed_whole_only_by_the_newer_library(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 4)

    def packed(terms, version):
        text = f"""lazy.graph @main(%x: tensor<64x{terms}xf32>, %y: tensor<{terms}x65536xf32>) {{
          %z = lazy.dot_general %x, %y {{lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]}}
          lazy.return %z
        }}"""
        with targeting(target().with_jaxlib(version)):
            return library_bytes(after("infer-shapes", text)) / (4 * terms * 65536)

    assert packed(8192, "0.12.2") == 1
    assert 0 < packed(8192, "0.10.2") == packed(4096, "0.12.2") < 1


def test_the_smallest_peak_is_not_above_that_of_no_plan():
    def table(a, b):
        return jnp.cumsum(jnp.cumsum(a @ b.T, 0), 1).max()

    graph = lazyhlo.parse(stablehlo_of(table, X[:, :4], X[:, :4]))
    with pytest.raises(BudgetError) as raised:
        lazyhlo.compile(graph, memory_budget="20kB")
    assert raised.value.smallest_peak <= lazyhlo.compile(graph).memory.peak_bytes
