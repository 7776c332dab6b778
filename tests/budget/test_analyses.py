import architectures
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from programs import after, stablehlo_of

from lazyhlo.passes.analysis.cost import module_flops
from lazyhlo.passes.analysis.liveness import analyse_liveness

MATRIX = np.ones((64, 64), np.float32)
PRODUCT_FLOPS = 2 * 64**3


def test_flops_agree_with_xla_on_a_step_without_loops():
    step = architectures.Step(architectures.chain)
    lowered = step.function.lower(*step.arguments)
    counted = lowered.cost_analysis()
    expected = counted["flops"] + counted["transcendentals"]
    assert module_flops(after("infer-shapes", lowered.as_text())) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("start", "stop"), [(0, 7), (3, 12), (5, 5)])
def test_a_loop_body_counts_once_for_each_trip(start, stop):
    square = jax.jit(lambda x: x @ x)

    def repeat(x):
        return jax.lax.while_loop(lambda s: s[0] < stop, lambda s: (s[0] + 1, square(s[1])), (start, x))[1]

    assert module_flops(after("infer-shapes", stablehlo_of(repeat, MATRIX))) // PRODUCT_FLOPS == stop - start


def test_the_dearest_branch_counts():
    text = stablehlo_of(lambda x: jax.lax.cond(x[0, 0] > 0, lambda: x @ x @ x, lambda: x @ x), MATRIX)
    assert module_flops(after("infer-shapes", text)) // PRODUCT_FLOPS == 2


def test_the_peak_names_its_values_inside_calls_too():
    text = """lazy.graph @main(%x: tensor<64x64xf32>) {
      %a = lazy.matmul %x, %x
      %turned = lazy.transpose %a {permutation = [1, 0]}
      %b = lazy.call @f(%a)
      %c = lazy.add %turned, %b
      lazy.return %c
    }
    lazy.func @f(%y: tensor<64x64xf32>) {
      %inner = lazy.matmul %y, %y
      %z = lazy.matmul %inner, %y
      lazy.return %z
    }"""
    liveness = analyse_liveness(after("infer-shapes", text))
    assert [live // MATRIX.nbytes for live in liveness.live_bytes] == [3, 3, 5, 4, 2]
    assert liveness.ops[liveness.peak_index].name == "lazy.call"
    lines = {value.name: value.position.line for value in liveness.at_peak}
    assert lines == {"%x": 1, "%a": 2, "%b": 10, "%c": 5, "%inner in @f": 9}
    assert sum(value.bytes for value in liveness.at_peak) == liveness.peak_bytes


def test_bytes_are_counted_for_one_device(mesh):
    def product(x, w):
        return jnp.tanh((x @ w).T) @ x

    rows, whole = NamedSharding(mesh, PartitionSpec(("data", "model"))), NamedSharding(mesh, PartitionSpec())
    liveness = analyse_liveness(
        after("infer-shapes", stablehlo_of(product, MATRIX, MATRIX, in_shardings=(rows, whole)))
    )
    assert {value.bytes for value in liveness.at_peak if value.origin == "lazy.tanh"} == {MATRIX.nbytes // 8}
    assert liveness.fixed_bytes == MATRIX.nbytes // 8 + 2 * MATRIX.nbytes


def test_a_materialized_value_has_one_buffer_and_ends_a_fusion():
    def temporaries(middle):
        text = f"""lazy.graph @main(%x: tensor<64x64xf32>) {{
          %a = {middle}
          %stored = lazy.materialize %a
          %b = lazy.add %stored, %x
          lazy.return %b
        }}"""
        liveness = analyse_liveness(after("infer-shapes", text))
        return liveness.peak_bytes - liveness.fixed_bytes

    assert temporaries("lazy.exponential %x") == temporaries("lazy.matmul %x, %x") == MATRIX.nbytes
