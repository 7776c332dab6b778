import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import pytest
from programs import after, stablehlo_of

import lazyhlo
from lazyhlo.lowering.emitter import lower
from lazyhlo.passes.guards.faults import FAULTS, faults_of
from lazyhlo.tools.fuzzing.campaign import through_plain_xla
from lazyhlo.tools.fuzzing.known_faults import CASES

# One only costs time, one is a race, and two are a GPU's. They have tests of their own.
WITHOUT_CASES = ("dropped-barrier", "batched-solvers", "approximate-division", "integer-convolution")
ON_PLAIN_JAXLIB = """
import sys
from lazyhlo.tools.fuzzing.campaign import through_plain_xla
from lazyhlo.tools.fuzzing.known_faults import CASES
case = CASES[sys.argv[1]]
text = case.stablehlo()
print("started", flush=True)
through_plain_xla(text, case.inputs, False)
"""


@pytest.mark.parametrize("pipeline", ["default", ""])
@pytest.mark.parametrize("name", CASES)
def test_lazyhlo_is_right(name, pipeline):
    case = CASES[name]
    assert case.is_met_by(lazyhlo.compile(lazyhlo.parse(case.stablehlo()), pipeline, donate="all")(*case.inputs))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.crashes])
def test_a_guarded_program_can_be_guarded_again(name):
    case = CASES[name]
    guarded = after("guard-xla{platform=gpu}", case.stablehlo())
    assert case.is_met_by(lazyhlo.compile(guarded, "")(*case.inputs))


def shows_in_plain_jaxlib(name):
    case = CASES[name]
    if not case.crashes:
        return not case.is_met_by(through_plain_xla(case.stablehlo(), case.inputs, False))
    done = subprocess.run([sys.executable, "-c", ON_PLAIN_JAXLIB, name], capture_output=True, text=True, timeout=300)
    return "started" in done.stdout and done.returncode < 0


@pytest.mark.skipif(jaxlib.__version__ != "0.10.2", reason="only the oldest jaxlib has every fault")
@pytest.mark.parametrize("fault", [fault.name for fault in FAULTS if fault.name not in WITHOUT_CASES])
def test_plain_jaxlib_has_the_fault(fault):
    assert any(shows_in_plain_jaxlib(name) for name, case in CASES.items() if case.fault == fault)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("seed", range(6))
def test_padding_of_doubles_gives_nan_where_written_zeros_do(seed, dtype):
    rng = np.random.default_rng(seed)
    strides, spreads, dilations = (rng.integers(1, 3, 2).tolist() for _ in range(3))
    edges = [tuple(pair) for pair in rng.integers(-1, 3, (2, 2)).tolist()]
    x, kernel = rng.random((2, 4, 6, 5)).astype(dtype), rng.random((6, 2, 2, 2)).astype(dtype)
    kernel[tuple(rng.integers(2, size=4))] = np.inf

    def convolved(x, kernel, edges=edges, spreads=spreads):
        return jax.lax.conv_general_dilated(x, kernel, strides, edges, spreads, dilations, feature_group_count=2)

    def written(x, kernel):
        amounts = [(0, 0, 0)] * 2 + [(*pair, step - 1) for pair, step in zip(edges, spreads, strict=True)]
        return convolved(jax.lax.pad(x, dtype(0), amounts), kernel, "VALID", None)

    with jax.enable_x64(True):
        texts = [stablehlo_of(each, x, kernel) for each in (convolved, written)]
    given, wanted = (np.asarray(lazyhlo.compile(lazyhlo.parse(text), "")(x, kernel)[0]) for text in texts)
    np.testing.assert_array_equal(np.isnan(given), np.isnan(wanted))
    np.testing.assert_allclose(given[np.isfinite(wanted)], wanted[np.isfinite(wanted)])


@pytest.mark.parametrize("pipeline", ["default", ""])
def test_an_infinity_meets_no_hole_of_a_kernel_that_is_larger_than_its_input(pipeline):
    x, kernel = np.float32([[[np.inf]]]), np.float32([[[1, 2, 3]]])
    text = stablehlo_of(lambda x, k: jax.lax.conv_general_dilated(x, k, (1,), [(2, 4)], None, (2,)), x, kernel)
    np.testing.assert_array_equal(lazyhlo.compile(lazyhlo.parse(text), pipeline)(x, kernel)[0], [[[np.inf, 0, np.inf]]])


def test_a_guard_is_tied_to_its_platform_and_versions():
    def guarded(platform, version=(0, 10, 2)):
        return {fault.name for fault in faults_of(platform, version)}

    assert guarded("cpu", (0, 12, 2)) < guarded("cpu") and guarded("tpu") < guarded("cpu") & guarded("gpu")
    assert "simplifier" in guarded("gpu") and "library-reductions" not in guarded("gpu")


def test_a_whole_quotient_is_exact_where_division_is_not():
    x = np.float32([41, 82, -123, 1, -0.0, "inf", "nan"])
    text = stablehlo_of(lambda x: x / 41, x)
    # Plain XLA multiplies by the reciprocal here, which is as far off as a GPU's division.
    assert through_plain_xla(text, [x], False)[0][0] < 1
    (guarded,) = through_plain_xla(lower(after("guard-xla{platform=gpu}", text)), [x], False)
    assert guarded[:3].tolist() == [1, 2, -3] and np.signbit(guarded[4])
    np.testing.assert_allclose(guarded, x / 41, 1e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.uint64])
def test_integers_are_convolved_exactly_as_doubles(dtype):
    import jax

    x, k = (np.frombuffer(np.random.default_rng(size).bytes(8 * size), dtype)[:size] for size in (40, 5))
    with jax.enable_x64(True):
        text = stablehlo_of(lambda x, k: jax.lax.conv(x[None, None], k[None, None], [1], "VALID")[0, 0], x, k)
    guarded = after("guard-xla{platform=gpu}", text)
    assert all("xf64>" in line for line in str(guarded).splitlines() if "lazy.convolution" in line)
    np.testing.assert_array_equal(lazyhlo.compile(guarded, "")(x, k)[0], np.correlate(x, k))


def test_a_materialized_value_has_a_buffer():
    def temporaries(middle):
        body = f"%a = lazy.negate %x\n%b = lazy.{middle} %a\n%c = lazy.reverse %b {{dimensions = [0]}}\nlazy.return %c"
        return lazyhlo.compile(
            lazyhlo.parse(f"lazy.graph @main(%x: tensor<9999xf32>) {{\n{body}\n}}")
        ).memory.temp_bytes

    assert temporaries("abs") == 0 < temporaries("materialize")


def test_top_k_is_no_whole_sort_without_the_simplifier():
    import jax

    x = np.random.default_rng(0).integers(0, 50, (2, 3, 200)).astype(np.float32)
    executable = lazyhlo.compile(lazyhlo.parse(stablehlo_of(lambda x: jax.lax.top_k(x, 7), x)), "plain")
    assert "TopK" in executable.stablehlo
    np.testing.assert_array_equal(executable(x)[1], np.argsort(-x, kind="stable")[..., :7])


def test_batched_solvers_that_could_run_at_once_take_small_batches():
    import jax.numpy as jnp

    a = np.random.default_rng(0).normal(size=(3, 20, 8, 8)).astype(np.float32)
    a = a @ a.swapaxes(-1, -2) + np.eye(8, dtype=np.float32)
    text = stablehlo_of(lambda a: [jnp.linalg.inv(a), jnp.linalg.cholesky(a), jnp.linalg.eigvalsh(a)], a)
    executable = lazyhlo.compile(lazyhlo.parse(text))
    calls = [line for line in executable.stablehlo.splitlines() if "lapack_" in line]
    assert calls and all("tensor<12x1x8x8xf32>" in call for call in calls)
    for given, right in zip(executable(a), (np.linalg.inv, np.linalg.cholesky, np.linalg.eigvalsh), strict=True):
        np.testing.assert_allclose(given, right(a), 1e-3, 1e-4)


def test_the_docs_list_each_fault():
    page = (Path(__file__).parents[2] / "docs/xla-faults.md").read_text(encoding="utf-8")
    assert re.findall(r"(?m)^\| `([a-z0-9-]+)` \|", page) == [fault.name for fault in FAULTS]


def test_xla_settles_without_its_simplifier():
    x, rows = np.arange(16, dtype=np.float32).reshape(4, 4), np.int32([2, 0, 3, 1])
    graph = lazyhlo.trace(lambda x, rows: -(x.T[:, :, None][:, rows].transpose(1, 2, 0)), x.astype("bfloat16"), rows)
    executable = lazyhlo.compile(graph, "plain")
    assert executable.hlo.count(" transpose(") < 10
    assert np.array_equal(executable(x.astype("bfloat16"), rows)[0], -x[rows, None])


def test_ops_on_empty_tensors_compile_at_sizes_that_xla_hands_to_its_library():
    def function(x):
        none, image = x[:, :0], x.reshape(1, 128, 8, 8)
        products = none @ none.T, none.T @ x, x.T @ none, jnp.einsum("bk,bk->b", none, none)
        convolutions = [
            jax.lax.conv(image[:, :k], jnp.ones((n, k, 3, 3)), (1, 1), "SAME") for n, k in [(64, 0), (0, 128)]
        ]
        return *products, *convolutions, none.sum(1), jnp.sort(none), jnp.cumsum(none, 0), jnp.tanh(none)

    x = np.ones((128, 64), np.float32)
    results = lazyhlo.compile(lazyhlo.trace(function, x))(x)
    assert [each.shape for each in results] == [each.shape for each in jax.eval_shape(function, x)]
    assert not any(np.asarray(each).any() for each in results)
