import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import networkx
import numpy as np
import pytest
from commands import write
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

import lazyhlo
from lazyhlo import extend as ex
from lazyhlo.extend import Builder, Tensor, apply_passes, as_pass, graph_of, ops, parameters, rule

X = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)
TEXT = """lazy.graph @main(%w: tensor<4x4xf32>, %x: tensor<4x4xf32>) {
  %h = lazy.matmul %x, %w loc("body")
  %y = lazy.tanh %h loc("head")
  lazy.return %y, %h
}"""


def run(passes, *inputs, text=TEXT):
    return lazyhlo.compile(lazyhlo.parse(text), [passes, "default"])(*inputs)


def test_a_rule_sees_one_form_and_may_be_written_in_jax():
    @rule(ops.DotGeneralOp)
    def as_sum(op, b):
        b.negate(op.lhs)
        return b.add(b.jax(lambda x, w: jnp.sum(x[:, :, None] * w, 1), op.lhs, op.rhs), 1)

    graph = apply_passes(lazyhlo.parse(TEXT), [as_sum])
    assert {ex.scope_of(op) for op in graph_of(graph).body.ops} == {"body", "head", ""} and "dot" not in str(graph)
    np.testing.assert_allclose(run(as_sum, X, X)[1], X @ X + 1, atol=1e-6)


def test_a_function_with_options_a_pattern_and_regions(cli):
    source = """
from lazyhlo.extend import *

@as_pass
def repeat_head(module, trips=2, where=("head",)):
    for op in [op for op in module.walk() if isinstance(op, ops.TanhOp) and is_named(op, *where)]:
        replace(op, *Builder(op).repeat(trips, [op.operand], lambda b, trip, x: [b.jax(lambda x: x * 2, x)]))
"""
    out = cli("opt", write("a.mlir", TEXT), "--load", write("repeats.py", source), "-p", "repeat-head{trips=3}").out
    graph = lazyhlo.parse(out)
    assert [ex.trip_count(op) for op in graph.walk() if op.regions and hasattr(op, "attrs")] == [3]
    np.testing.assert_allclose(lazyhlo.compile(graph)(X, X)[0], 8 * X @ X, atol=1e-5)
    network = ex.to_networkx(graph)
    (inner,) = [name for name, node in network.nodes.items() if node["kind"] == "lazy.multiply"]
    assert network.nodes[inner]["scope"] == "head" and networkx.is_directed_acyclic_graph(network)
    assert networkx.has_path(network, "%w", inner) and networkx.has_path(network, inner, network.graph["results"][0])

    class DropTanh(RewritePattern):
        def match_and_rewrite(self, op, rewriter):
            if isinstance(op, ops.TanhOp):
                rewriter.replace(op, [], [op.operand])

    assert as_pass(DropTanh()).name == "drop-tanh"
    np.testing.assert_allclose(run(as_pass(DropTanh()), X, X)[0], X @ X, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda op, b: 3, "returns 3; it must return a value for each result"),
        (lambda op, b: b.negate(op.result), "builds on the result of the lazy.tanh that it replaces"),
        (lambda op, b: b.convert(op.operand, "f16"), "gives tensor<4x4xf16> in place of tensor<4x4xf32>"),
        (lambda op, b: b.tanh(op.operand), "never ends"),
        (lambda op, b: ops.SineOp.build(op.operand), "in no block"),
        (lambda op, b: b.cosin(op.operand), "did you mean 'cosine'"),
    ],
)
def test_a_wrong_rule_is_told_what_is_wrong(function, message):
    with pytest.raises(lazyhlo.Error, match=re.escape(message)):
        apply_passes(lazyhlo.parse(TEXT), [rule(ops.TanhOp)(function)])


def test_queries():
    graph = lazyhlo.parse(jax.jit(lambda x: jax.jit(jnp.sin)(x) + jnp.full((400, 4, 4), 3.0)).lower(X))
    (call,) = [op for op in graph.walk() if isinstance(op, ops.CallOp)]
    total = graph_of(graph).returned[0].owner
    assert isinstance(ex.callee_of(call).returned[0].owner, ops.SineOp) and ex.callee_of(total) is None
    assert ex.constant_of(total.lhs) is None and (ex.constant_of(total.rhs) == np.full((400, 4, 4), 3)).all()


def test_parameters_and_results_are_added_removed_and_merged():
    @as_pass
    def merge(module):
        both = ex.add_parameter(module, Tensor((2, 4, 4), "f32"), "both")
        for index, old in enumerate(graph_of(module).body.args[:2]):
            old.replace_all_uses_with(Builder.after(both).jax(lambda x: x[index], both))  # noqa: B023
            ex.remove_parameter(old)
        ex.remove_result(module, 0)
        ex.add_result(module, both, "again")

    product, again = run(merge, np.stack([X, X.T]))
    np.testing.assert_allclose(product, X.T @ X, atol=1e-6)
    assert again.shape == (2, 4, 4)
    with pytest.raises(lazyhlo.Error, match=r"the parameter w is still read by lazy.matmul"):
        run(as_pass(lambda module: ex.remove_parameter(parameters(module)["w"])))


@dataclass(frozen=True)
class Halve(ModulePass):
    name = "halve"

    def apply(self, ctx, op):
        for value in graph_of(op).body.args:
            ex.retype(value, Tensor(ex.tensor_of(value).shape, "f16"))


def test_a_new_type_is_carried_through_loops_and_calls():
    def function(x):
        return jax.lax.fori_loop(0, 3, lambda _, y: jax.jit(jnp.sin)(y) * x, x)

    (result,) = lazyhlo.compile(lazyhlo.parse(jax.jit(function).lower(X)), [Halve()])(X.astype(np.float16))
    assert result.dtype == np.float16 == lazyhlo.to_jax(function, [Halve()])(X).dtype
    np.testing.assert_allclose(result, function(X), atol=3e-3)
    with lazyhlo.configure(passes=[Halve(), "default"]), pytest.raises(lazyhlo.Error, match="change the parameters"):
        np.asarray(lazyhlo.jit(function)(X))


def test_what_is_marked_once_is_right_in_place_and_can_be_split_off():
    def marking(name):
        @as_pass
        def store_transposed(module):
            op = graph_of(module).body.first_op
            b = Builder(op)
            op.rhs = b.transpose(b.once(b.transpose(parameters(module)[name], [1, 0]), "w.transposed"), [1, 0])

        return store_transposed

    wanted = np.tanh(X.T @ X)
    np.testing.assert_allclose(run(marking("w"), X, X.T)[0], wanted, atol=1e-6)
    prepare, step = ex.split_once(apply_passes(lazyhlo.parse(TEXT), [marking("w")]), "w")
    assert list(parameters(step)) == ["w.transposed", "x"] and str(step).count("lazy.transpose") == 1
    np.testing.assert_allclose(lazyhlo.compile(step)(*lazyhlo.compile(prepare)(X), X.T)[0], wanted, atol=1e-6)
    with pytest.raises(lazyhlo.Error, match="cannot be computed once: it depends on x"):
        ex.split_once(apply_passes(lazyhlo.parse(TEXT), [marking("x")]), "w")
