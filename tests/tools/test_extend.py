import networkx
import numpy as np
import pytest
from commands import STEP

import lazyhlo
from lazyhlo.extend import GraphBuilder, Tensor, aliases, apply_passes, flops, liveness, to_networkx


def test_a_built_graph_runs():
    b = GraphBuilder()
    x, w = b.parameter((2, 3), name="x"), b.parameter((3, 4), np.float32)
    y = b.tanh(b.matmul(x, w))
    first = b.finish(y)
    scalar = Tensor((), "f32")
    total = b.reduce(y, b.constant(0, "f32"), dimensions=[1], regions=[b.region([scalar, scalar], b.add)])
    inputs = np.arange(6, dtype=np.float32).reshape(2, 3) / 9, np.ones((3, 4), np.float32)
    (result,) = lazyhlo.compile(b.finish(total))(*inputs)
    np.testing.assert_allclose(result, np.tanh(inputs[0] @ inputs[1]).sum(1), rtol=1e-5)
    assert "lazy.matmul %x" in str(first) and "reduce" not in str(first)


def test_the_builders_errors_name_the_python_line():
    b = GraphBuilder()
    x = b.parameter((2, 3))
    with pytest.raises(lazyhlo.Error, match=r"test_extend.py:\d+:1: error: lazy.matmul contracts"):
        b.matmul(x, x)
    with pytest.raises(lazyhlo.Error, match=r"operand 1 of lazy.add is a float"):
        b.add(x, 1.0)
    with pytest.raises(lazyhlo.Error, match="unknown dtype"):
        b.parameter((), "f33")
    with pytest.raises(AttributeError, match="did you mean 'multiply'"):
        b.multipy(x, x)
    with pytest.raises(lazyhlo.Error, match="before its definition"):
        GraphBuilder().finish(x)


def test_the_analyses():
    graph = lazyhlo.parse(STEP)
    after = apply_passes(graph, donate=[0])
    assert str(graph) == str(lazyhlo.parse(STEP))
    assert (aliases(graph), aliases(after)) == ({}, {0: 0})
    assert flops(graph) - flops(after) == 4
    assert liveness(graph).fixed_bytes - liveness(after).fixed_bytes == 16
    network = to_networkx(after)
    assert networkx.ancestors(network, "%m") == {"%d", "%0", "%rate", "%g"} and network.graph["results"] == ["%n", "%m"]
    node = network.nodes["%n"]
    assert (node["kind"], node["bytes"], node["flops"], node["position"].line) == ("lazy.subtract", 16, 4, 4)
