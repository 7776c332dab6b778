import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from models import Transformer
from programs import after, bits, in_new_process, many_parameters

import lazyhlo
from lazyhlo.ir import dtypes
from lazyhlo.runtime.serializing import deserialize, serialize

ADD = "lazy.graph @main(%a: tensor<4xf32>, %b: tensor<4xf32>) {\n%s = lazy.add %a, %b\nlazy.return %s\n}"
ONES = np.ones(4, np.float32)


def on_host(array):
    return jax.device_put(array, jnp.asarray(array).sharding.with_memory_kind("pinned_host"))


@pytest.fixture(scope="module")
def training_step():
    model = Transformer(layers=1)
    state, tokens = jax.jit(model.initial_state)(), model.tokens(2, 8)
    lowered = jax.jit(model.step).lower(state, tokens)
    return lazyhlo.parse(lowered.as_text()), state, tokens, jax.tree.leaves(lowered.compile()(state, tokens))


@pytest.mark.parametrize("passes", [None, "alias-buffers,tuplify-params{threshold=0}"])
def test_a_training_step_matches_jax_and_reuses_its_state(training_step, passes):
    graph, state, tokens, expected = training_step
    text = str(graph)
    inputs = [jnp.array(leaf) for leaf in jax.tree.leaves(state)]
    pointers = [leaf.unsafe_buffer_pointer() for leaf in inputs]
    executable = lazyhlo.compile(graph, passes=passes, donate=range(len(inputs)))
    assert executable.memory.alias_bytes == sum(leaf.nbytes for leaf in inputs)
    results = executable(*inputs, tokens)
    assert [result.unsafe_buffer_pointer() for result in results[:-1]] == pointers
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)
    assert str(graph) == text


@pytest.mark.parametrize(("count", "tupled"), [(3199, False), (3348, True)])
def test_many_parameters_keep_values_aliases_and_spaces(count, tupled):
    text = many_parameters(count, lambda index: "{memory = pinned_host}" if index == 5 else "")
    text = text.replace("lazy.return", "%h = lazy.transfer %r5 to pinned_host\nlazy.return").replace("%r5,", "%h,")
    executable = lazyhlo.compile(lazyhlo.parse(text), donate="all")
    assert executable.tupled == tupled
    assert ("lazy.tupled" in executable.stablehlo) == tupled
    assert executable.memory.alias_bytes == 16 * count
    results = executable(*(ONES * index for index in range(count)))
    assert [float(np.asarray(result)[0]) for result in results] == [2.0 * index for index in range(count)]
    assert [index for index, result in enumerate(results) if result.sharding.memory_kind != "device"] == [5]


def test_lowered_text_remembers_its_tupling():
    lowered = lazyhlo.compile(lazyhlo.parse(ADD), passes="tuplify-params{threshold=2}").stablehlo
    assert lazyhlo.compile(lazyhlo.parse(lowered), passes="").tupled


@pytest.mark.parametrize("dtype", sorted(dtypes.ALL))
def test_every_dtype_runs_with_its_bits_intact(dtype):
    text = f"lazy.graph @main(%x: tensor<3x{dtype}>) {{\n%y = lazy.reverse %x {{dimensions = [0]}}\nlazy.return %y\n}}"
    x = np.array([1, 1 / 3, 0.5] if dtype in dtypes.FLOAT | dtypes.COMPLEX else [1, 1, 0]).astype(dtypes.NUMPY[dtype])
    assert bits(lazyhlo.compile(lazyhlo.parse(text))(x)) == bits([x[::-1]])
    assert not jax.config.jax_enable_x64


def test_numpy_inputs_are_neither_overwritten_nor_borrowed():
    storage = np.zeros(64, np.float32)
    start = -storage.ctypes.data % 64 // 4
    aligned = storage[start : start + 4]
    (doubled,) = lazyhlo.compile(lazyhlo.parse(ADD), donate=[0])(aligned, ONES)
    (same,) = lazyhlo.compile(lazyhlo.parse("lazy.graph @main(%a: tensor<4xf32>) { lazy.return %a }"), donate=[0])(
        aligned
    )
    assert doubled.tolist() == [1] * 4 and not storage.any()
    aligned += 5
    assert same.tolist() == [0] * 4


def test_any_byte_order_memory_order_and_python_scalars():
    text = "lazy.graph @main(%a: tensor<2x3xf64>, %s: tensor<f64>) {\n%y = lazy.multiply %a, %s\nlazy.return %y\n}"
    executable, x = lazyhlo.compile(lazyhlo.parse(text)), np.arange(6.0).reshape(2, 3)
    for layout in (x.astype(">f8"), np.asfortranarray(x), x[::-1, ::-1], np.broadcast_to(x[0], (2, 3))):
        assert executable(layout, 0.1)[0].tolist() == (layout * 0.1).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ONES,), "takes 2 inputs, but got 1"),
        ((ONES, np.ones(5, np.float32)), r"input 1 has the shape \[5\], but parameter 1 is tensor<4xf32>"),
        ((ONES, np.ones(4)), "input 1 has the dtype float64"),
        ((jnp.ones((2, 2)), ONES), r"input 0 has the shape \[2, 2\]"),
        ((jnp.ones(4, jnp.int32), ONES), "input 0 has the dtype int32"),
        ((ONES, None), "input 1 is a NoneType"),
        ((ONES, np.array([None] * 4)), "input 1 has the dtype object"),
        ((ONES, jax.random.split(jax.random.key(0), 4)), "input 1 is a"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_donated(arguments, message):
    with pytest.raises(lazyhlo.Error, match=message):
        lazyhlo.compile(lazyhlo.parse(ADD), donate="all")(*arguments)
    assert not any(x.is_deleted() for x in arguments if isinstance(x, jax.Array))


def test_a_jax_array_in_another_layout_is_not_misread():
    executable = lazyhlo.compile(lazyhlo.parse(ADD.replace("4x", "2x3x")))
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    (doubled,) = executable(x, x)
    by_columns = jax.jit(lambda y: y + 1, out_shardings=Format(Layout((1, 0)), doubled.sharding))(doubled)
    assert executable(by_columns, x)[0].tolist() == (3 * x + 1).tolist()


def test_tokens_travel_as_empty_arrays():
    text = "lazy.graph @main(%t: !stablehlo.token) {\n%u = lazy.after_all %t\nlazy.return %u\n}"
    executable = lazyhlo.compile(lazyhlo.parse(text), donate="all")
    assert np.asarray(executable(*executable(np.zeros(0, bool)))[0]).shape == (0,)


def test_a_collective_over_absent_devices_is_refused():
    text = ADD.replace("lazy.add %a, %b", "lazy.collective_permute %a {source_target_pairs = [[0, 5]]}")
    with pytest.raises(lazyhlo.Error, match=r"2:6: error: .* involves process 5, but the program runs on 1 device"):
        lazyhlo.compile(lazyhlo.parse(text))


@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_a_result_that_was_donated_is_refused(shape):
    executable = lazyhlo.compile(lazyhlo.parse(ADD.replace("4x", "2x2x") if shape[1:] else ADD), donate=[0])
    ones = ONES.reshape(shape)
    (x,) = executable(ones, ones)
    executable(x, ones)
    with pytest.raises(lazyhlo.Error, match="input 0 was donated to the call at"):
        executable(x, ones)


def test_a_warm_call_checks_what_the_last_call_did_not_take_or_give():
    executable = lazyhlo.compile(lazyhlo.parse(ADD.replace("4x", "2x2x")), donate=[0])
    ones = ONES.reshape(2, 2)
    (x,) = executable(ones, ones)
    for wrong, message in [(None, "is a NoneType"), (jnp.ones(4), "has the shape")]:
        with pytest.raises(lazyhlo.Error, match=f"input 1 {message}"):
            executable(x, wrong)
    constant = jnp.array(ones)
    (x,) = executable(*executable(x, constant), constant)
    constant.delete()
    with pytest.raises(lazyhlo.Error, match="input 1 was deleted"):
        executable(x, constant)
    assert x.tolist() == [[4, 4], [4, 4]]
    gone = weakref.ref(x)
    del x
    gc.collect()
    assert gone() is None


def test_one_buffer_as_two_arguments():
    executable, x = lazyhlo.compile(lazyhlo.parse(ADD), donate="all"), jnp.array(ONES)
    assert executable(x, x)[0].tolist() == [2] * 4
    twin = jax.device_put(x, x.sharding)
    assert twin is not x and twin.unsafe_buffer_pointer() == x.unsafe_buffer_pointer()
    assert executable(x, twin)[0].tolist() == [2] * 4


def test_a_consumed_buffer_names_the_call_that_took_it():
    executable, x, kept = lazyhlo.compile(lazyhlo.parse(ADD), donate=[0]), jnp.array(ONES), jnp.array(ONES)
    executable(x, ONES)
    with pytest.raises(lazyhlo.Error, match=r"input 1 was donated to the call at .*test_execution.py:\d+"):
        executable(kept, x)
    assert kept.tolist() == [1] * 4


def test_an_unpaired_donor_stays_valid():
    a, b = jnp.array(ONES), jnp.array(ONES)
    lazyhlo.compile(lazyhlo.parse(ADD), donate="all")(a, b)[0].block_until_ready()
    assert a.is_deleted() and b.tolist() == [1] * 4


@pytest.mark.parametrize("passes", [None, ""])
@pytest.mark.parametrize("space", ["pinned_host", "unpinned_host"])
def test_a_result_is_created_in_its_space(space, passes):
    declared = ADD.replace(") {\n", f") -> (? {{memory = {space}}}) {{\n")
    transferred = ADD.replace("lazy.return %s", f"%h = lazy.transfer %s to {space}\nlazy.return %h")
    for text in (declared, transferred):
        executable = lazyhlo.compile(lazyhlo.parse(text), passes=passes)
        (result,) = executable(ONES, ONES)
        assert result.sharding.memory_kind == space and np.asarray(result).tolist() == [2] * 4
        assert executable.compiled.get_output_memory_kinds() == [[space]]


def test_an_argument_in_the_wrong_space_is_moved():
    text = "lazy.graph @main(%a: tensor<4xf32> {memory = pinned_host}, %b: tensor<4xf32>) {\n"
    text += "%s = lazy.add %a, %b\n%h = lazy.transfer %s to pinned_host\nlazy.return %h\n}"
    executable = lazyhlo.compile(lazyhlo.parse(text), donate=[0])
    assert executable.interface.parameters[0].alias == 0
    for a, b in (
        (jnp.array(ONES), on_host(ONES)),
        (ONES, jax.device_put(ONES, jax.devices()[3])),
        (on_host(ONES), ONES),
    ):
        assert np.asarray(executable(a, b)[0]).tolist() == [2] * 4


def test_a_kernel_of_a_tebibyte_is_inferred_without_allocation():
    code = """
import resource, sys, lazyhlo
from lazyhlo.passes.framework.manager import run_passes
from lazyhlo.passes.pipeline import as_pipeline
resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33))
graph = lazyhlo.parse('''lazy.graph @main(%x: tensor<f32>) {
  %k = lazy.kernel @flash(%x) -> tensor<524288x524288xf32>
  %y = lazy.add %k, %x
  lazy.return %y
}''')
run_passes(graph, as_pipeline(None).passes)
print(graph, [name for name in ("jax", "jaxlib", "torch") if name in sys.modules])
"""
    printed = in_new_process(code)
    assert "%y = lazy.add %k, %0 -> tensor<524288x524288xf32>" in printed and printed.endswith("[]\n")


def test_a_huge_tensor_compiles_or_is_refused_but_never_crashes():
    graph = lazyhlo.parse(ADD.replace("4x", "524288x524288x"))
    if jax.__version_info__ < (0, 11):
        assert lazyhlo.compile(graph).memory.output_bytes == 2**40
    else:
        with pytest.raises(lazyhlo.Error, match=r"cannot compile 2\^36 elements"):
            lazyhlo.compile(graph)


def test_a_serialised_executable_reads_back():
    executable = lazyhlo.compile(after("tuplify-params{threshold=0}", ADD), donate=[0])
    again = deserialize(serialize(executable), executable.target)
    assert (again.interface, again.memory) == (executable.interface, executable.memory)
    assert again(ONES, ONES)[0].tolist() == [2] * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"donate": [2]}, "index 2 is out of range: the graph has 2 parameters"),
        ({"donate": [-1]}, "index -1 is out of range"),
        ({"donate": "1-0"}, "cannot read the donation"),
        ({"passes": "infer-shape"}, "did you mean 'infer-shapes'"),
        ({"passes": "cse{fast=true}"}, "cse has no option 'fast'"),
        ({"passes": "lower-to-stablehlo,cse"}, "must come last"),
        ({"target": "npu"}, "unknown target 'npu'"),
        ({"memory_budget": "12 parsecs"}, "cannot read the size"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(lazyhlo.Error, match=message):
        lazyhlo.compile(lazyhlo.parse(ADD), **options)
