"""The dimension rules, by property: an op's pieces join into its result, and its padding does not show."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
from op_example import Example
from op_listings import listed_uses
from op_mutation import mutate
from op_pieces import check_rule, random_array

import lazyhlo
from lazyhlo.extend import DimensionRule, GraphBuilder, LazyOp, Operand, Role, Tensor, graph_of, ops, rebuild, tensor_of
from lazyhlo.ir.op import RECORDS
from lazyhlo.ir.ops.elementwise import ElementwiseOp
from lazyhlo.ir.verifier import ensure_types
from lazyhlo.passes.analysis.shards import Shards
from lazyhlo.tools.fuzzing.numpy_ops import ELEMENTWISE, RULES

LAYOUT = "dimension_numbers = [b, f, 0]x[o, i, 0]->[f, 0, b]"
MORE = [
    "transfer 2x3xf32 {space = pinned_host} => 2x3xf32",
    "constant {value = dense<3.0> : tensor<2x3xf32>} => 2x3xf32",
    "iota {shape = [5, 2], dtype = bf16} => 5x2xbf16",
    "slice 4x1x7xf32 {start_indices = [0, 0, 2], limit_indices = [4, 1, 5], strides = [1, 3, 1]} => 4x1x3xf32",
    "pad 2x3xf32, f32 {edge_padding_low = [0, 1], edge_padding_high = [0, -1], interior_padding = [0, 0]} => 2x3xf32",
    f"convolution 2x6x5xf32, 6x2x3xf32 {{{LAYOUT}, feature_group_count = 3, padding = [[1, 1]]}} => 6x5x2xf32",
    f"convolution 6x2x5xf32, 6x2x3xf32 {{{LAYOUT}, batch_group_count = 3}} => 6x3x2xf32",
    "gather 5x3xf32, 4x2xi32 {offset_dims = [0], collapsed_slice_dims = [0], start_index_map = [0, 1], "
    "index_vector_dim = 1, slice_sizes = [1, 3]} => 3x4xf32",
    "scatter 5x3xf32, 4x2xi32, 4x3xf32 {update_window_dims = [1], inserted_window_dims = [0], "
    "scatter_dims_to_operand_dims = [0, 1], index_vector_dim = 1} | f32, f32 -> f32 => 5x3xf32",
    "select_and_scatter 3x6xf32, 3x3xf32, f32 {window_dimensions = [1, 2], window_strides = [1, 2]} "
    "| f32, f32 -> i1 | f32, f32 -> f32 => 3x6xf32",
]


def op_of(example):
    text = example.lazy_text().replace(" {space = pinned_host}", " to pinned_host")
    ensure_types(module := lazyhlo.parse(text))
    return next(op for op in module.walk() if type(op) is example.record)


def has_rule(record):
    return record.dimension_rule is not LazyOp.dimension_rule


def can_run(example):
    record, name = example.record, example.record.name.removeprefix("lazy.")
    if name == "ragged_dot":
        return not example.attrs.lhs_batching_dimensions
    # The elementwise ops share one rule, so those that NumPy runs stand for the rest.
    return has_rule(record) and (name in ELEMENTWISE or name in RULES or not issubclass(record, ElementwiseOp))


EXAMPLES = [*listed_uses(), *map(Example.read, MORE)]
RUNNABLE = list(filter(can_run, EXAMPLES))


def check(op, seed=0):
    rng = np.random.default_rng(seed)
    arrays = [random_array(tensor_of(operand), rng) for operand in op.operands]
    if isinstance(op, ops.CholeskyOp | ops.TriangularSolveOp):
        arrays[0] = arrays[0] + 20 * np.eye(arrays[0].shape[-1], dtype=arrays[0].dtype)
    if isinstance(op, ops.RaggedDotOp | ops.PowerOp):
        arrays[-1] = abs(arrays[-1])
    return check_rule(op, arrays, rng)


def test_every_rule_is_run():
    records = [record for record in RECORDS.values() if record.__module__.startswith("lazyhlo.") and has_rule(record)]
    # A sharding constraint needs a mesh, and has the rule of a transfer.
    rules = {record.dimension_rule for record in records} - {ops.ShardingConstraintOp.dimension_rule}
    assert rules == {example.record.dimension_rule for example in RUNNABLE}


def test_every_listed_use_has_a_rule_that_covers_its_dimensions():
    for example in EXAMPLES:
        rule = op_of(example).dimension_rule()
        assert [len(axes) for axes in rule.results] == [getattr(type_, "rank", 0) for type_ in example.results]
        assert has_rule(example.record) or all(index.role is Role.WHOLE for index in rule.indices)


@pytest.mark.filterwarnings("ignore:Casting complex")
@pytest.mark.parametrize("example", RUNNABLE, ids=lambda example: example.record.name)
def test_pieces_and_padding_give_the_whole(example):
    check(op_of(example))


@pytest.mark.parametrize(
    "example",
    [each for each in RUNNABLE if each.record.name[5:] in RULES and not issubclass(each.record, ElementwiseOp)],
    ids=lambda example: example.record.name,
)
def test_so_they_do_for_other_attributes_and_shapes(example):
    rng, mutants = random.Random(str(example)), {}
    for _ in range(150):
        mutant = mutate(example, rng)
        try:
            mutant = replace(mutant, results=mutant.infer())
        except lazyhlo.Error:
            continue
        types = mutant.operands + mutant.results
        # NumPy's rules take no empty tensors.
        if all(type_.size and type_.dtype in ("f32", "i32") for type_ in types) and len(mutants) < 8:
            mutants[mutant] = None
    for seed, mutant in enumerate(mutants):
        check(op_of(mutant), seed)


def test_reshapes_that_merge_and_split():
    rng = random.Random(0)

    def shape():
        factors = rng.sample([2, 2, 3, 3, 2, 1], 6)
        cuts = sorted(rng.sample(range(1, 6), rng.randrange(4)))
        return [math.prod(factors[low:high]) for low, high in zip([0, *cuts], [*cuts, 6], strict=True)]

    for _ in range(40):
        b = GraphBuilder()
        check(b.reshape(b.parameter(shape()), shape=shape()).owner)


@pytest.mark.parametrize("dtype", ["f32", "i32", "i1"])
@pytest.mark.parametrize("name", ["add", "multiply", "maximum", "minimum", "and_", "or_", "xor"])
def test_a_reduction_counts_its_initial_value_once(name, dtype):
    b = GraphBuilder()
    dtype = "ui8" if dtype == "f32" and name in ("and_", "or_", "xor") else dtype
    body = b.region([Tensor((), dtype)] * 2, getattr(b, name))
    op = b.reduce(b.parameter([3, 4], dtype), b.parameter([], dtype), dimensions=[1], regions=[body]).owner
    assert op.dimension_rule().combiner.name == f"lazy.{name.rstrip('_')}"
    for seed in range(3):
        assert check(op, seed) == {Role.MAPPED, Role.REDUCED}


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("matmul 2x3xf32, 3x4xf32 => 2x4xf32", "(i, j), (j, k) -> (i, k); j reduced"),
        ("add 2x1xf32, 3xf32 => 2x3xf32", "(i, 1), (j) -> (i, j)"),
        ("reshape 2x3x20xf32 {shape = [6, 4, 5]} => 6x4x5xf32", "(i, j, k*l) -> (i*j, k, l)"),
        ("reshape 6x4xf32 {shape = [4, 6]} => 4x6xf32", "(i*j, k*l) -> (i*m, n*l); j whole; k whole; m whole; n whole"),
        ("iota {shape = [2, 3], dtype = i32} => 2x3xi32", "-> (i, j); i counted"),
        (MORE[5], "(i, j*k, l), (j*m, k, n) -> (j*m, l, i); k reduced; l sliding; n whole"),
        (
            "gather 5x3xf32, 4x1xi32 {offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], "
            "index_vector_dim = 1, slice_sizes = [1, 3]} => 4x3xf32",
            "(i, j), (k, l) -> (k, j); i whole; l whole",
        ),
        (
            "scatter 5x3xf32, 4xi32, 4x3xf32 {update_window_dims = [1], inserted_window_dims = [0], "
            "scatter_dims_to_operand_dims = [0], index_vector_dim = 1} | f32, f32 -> f32 => 5x3xf32",
            "(i, j), (k), (k, j) -> (i, j); i whole; k reduced",
        ),
        ("sort 2x5xf32 | f32, f32 -> i1 => 2x5xf32", "(i, j) -> (i, j); j whole"),
    ],
)
def test_a_rule_is_no_more_cautious_than_it_must_be(line, text):
    assert str(op_of(Example.read(line)).dimension_rule()) == text


def test_rebuild_refuses_a_whole_index_and_operands_of_other_sizes():
    op = op_of(Example.read("reverse 2x3xf32 {dimensions = [1]} => 2x3xf32"))
    rows, columns = op.dimension_rule().indices
    with pytest.raises(lazyhlo.Error, match="cannot resize its whole index 1 from 3 to 2"):
        rebuild(None, op, op.operands, {columns: 2})
    with pytest.raises(lazyhlo.Error, match=r"needs \(tensor<1x3xf32>\) for these sizes"):
        rebuild(None, op, op.operands, {rows: 1})


@pytest.mark.parametrize(("labels", "message"), [("i", "needs a label for each"), ("ji", "dimension of another size")])
def test_a_wrong_rule_is_named(labels, message):
    class Wrong(LazyOp):
        x = Operand()

        def dimension_rule(self):
            return DimensionRule(self, ["ij"], [labels])

    Wrong.name = "my.wrong"
    with pytest.raises(lazyhlo.Error, match=message):
        Wrong.build(GraphBuilder().parameter([2, 3]), result_types=[Tensor([2, 3], "f32")]).dimension_rule()


@pytest.mark.parametrize(
    ("use", "parts"),
    [
        ("lazy.reshape %x {shape = [32, 6]}", 4),
        ("lazy.reshape %x {shape = [2, 4, 24]}", 4),
        ("lazy.reshape %x {shape = [3, 64]}", 1),
        ("lazy.matmul %x, %w", 4),
        ("lazy.slice %x {start_indices = [0, 0, 0], limit_indices = [8, 2, 6], strides = [1, 1, 1]}", 4),
        (
            "lazy.gather %x, %i {offset_dims = [1, 2], collapsed_slice_dims = [0], start_index_map = [0], "
            "index_vector_dim = 1, slice_sizes = [1, 4, 6]}",
            1,
        ),
    ],
)
def test_shardings_follow_the_rules(use, parts):
    module = lazyhlo.parse(f"""module attributes {{mhlo.num_partitions = 4 : i32}} {{
        lazy.mesh @m {{mesh = <["a"=4]>}}
        lazy.graph @main(%x: tensor<8x4x6xf32> {{sharding = <@m, [{{"a"}}, {{}}, {{}}]>}}, %w: tensor<6x8xf32>,
                         %i: tensor<8xi32>) {{
          %y = {use}
          lazy.return %y
        }}
    }}""")
    ensure_types(module)
    (result,) = graph_of(module).returned
    assert Shards(module).bytes_of(result) * parts == tensor_of(result).nbytes


def test_the_result_of_a_shard_map_has_the_sharding_that_it_states():
    rows = '#sdy.sharding_per_value<[<@m, [{"a"}]>]>'
    module = lazyhlo.parse(f"""module attributes {{mhlo.num_partitions = 4 : i32}} {{
        lazy.mesh @m {{mesh = <["a"=4]>}}
        lazy.graph @main(%x: tensor<8xf32>) {{
          %y = lazy.manual_computation %x {{in_shardings = {rows}, out_shardings = {rows},
              manual_axes = #sdy<manual_axes{{"a"}}>}} -> tensor<8xf32> body(%a: tensor<2xf32>) {{
            lazy.return %a
          }}
          lazy.return %y
        }}
    }}""")
    assert Shards(module).bytes_of(graph_of(module).returned[0]) == 8
