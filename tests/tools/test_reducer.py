import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import STEP, write
from models import Transformer
from programs import stablehlo_of

import lazyhlo
from lazyhlo.extend import apply_passes, graph_of, ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.types import types_of
from lazyhlo.tools.reduction.search import Reducer, Size

X = np.ones(4, np.float32)


def reduced(module, shows_fault):
    candidates = []

    def test(candidate):
        candidates.append(lazyhlo.parse(str(candidate)))
        return shows_fault(candidates[-1])

    return Reducer(module, test).run(), len(candidates)


def feeds(module, producer, user):
    return any(isinstance(op, user) and any(isinstance(x.owner, producer) for x in op.operands) for op in walk(module))


def test_a_training_step_shrinks_to_its_fault_in_few_tests():
    model = Transformer(layers=1)
    step = lazyhlo.parse(stablehlo_of(model.step, jax.eval_shape(model.initial_state), model.tokens(2, 4)))
    module = apply_passes(step, donate="all")
    assert Size.of(module).ops > 500
    best, count = reduced(module, lambda candidate: feeds(candidate, ops.TanhOp, ops.AddOp))
    assert Size.of(best)[1:] == (2, 1, 2) and count < 60


def test_a_fault_in_a_loop_in_a_function_is_lifted_out():
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, y: jnp.sin(jnp.tanh(y * x)), x))
    best, _ = reduced(lazyhlo.parse(stablehlo_of(lambda x: loop(x) + 1, X)), lambda candidate: "tanh" in str(candidate))
    assert Size.of(best)[1:] == (1, 1, 1)


def test_a_loop_that_the_fault_needs_stays_and_its_body_shrinks():
    text = stablehlo_of(lambda x: jax.lax.while_loop(lambda y: y[0] < 9, lambda y: jnp.exp(jnp.tanh(y * y) + y), x), X)
    best, _ = reduced(lazyhlo.parse(text), lambda candidate: "while" in str(candidate) and "tanh" in str(candidate))
    assert [op.name for op in walk(best) if op.results] == ["lazy.while", "lazy.constant", "lazy.tanh"]


def test_a_test_that_needs_the_parameters_keeps_them():
    module = lazyhlo.parse(STEP)
    types = types_of(graph_of(module).body.args)
    best, _ = reduced(
        module, lambda candidate: "tanh" in str(candidate) and types_of(graph_of(candidate).body.args) == types
    )
    assert Size.of(best) == (1, 1, 1, 3)


def test_the_command(cli):
    status, _, err = cli("reduce", write("a.mlir", STEP), "--test", "grep -q lazy.tanh", "-o", "out")
    assert status == 0 and "reduced to 1 op, 1 parameter, 1 result" in err and "lazy.tanh" in Path("out").read_text()
    assert sorted(os.listdir()) == ["a.mlir", "out"] and os.listdir("..") == ["work"]
    out = cli("reduce", "a.mlir", "--test", "grep -q stablehlo.subtract").out
    assert out.count("stablehlo.") == 1


@pytest.mark.parametrize(("test", "message"), [("echo why; false", "status 1\n  why"), ("./absent", "status 127")])
def test_the_program_itself_must_pass_the_test(cli, test, message):
    status, _, err = cli("reduce", write("a.mlir", STEP), "--test", test, "-o", "out")
    assert status == 1 and message in err and not os.path.exists("out")


def test_a_candidate_that_hangs_the_test_is_rejected(cli):
    write("test.sh", "grep -q tanh $1 || exit 1\ngrep -q multiply $1 || test -e slept || { touch slept; sleep 600; }")
    assert cli("reduce", write("a.mlir", STEP), "--test", "sh test.sh", "--timeout", "2").status == 0
    assert os.path.exists("slept")


def test_an_interrupted_search_saves_the_best_so_far(cli):
    write("test.sh", f"grep -q tanh $1 || exit 1\ngrep -q multiply $1 || kill -TERM {os.getpid()}")
    status, _, err = cli("reduce", write("a.mlir", STEP), "--test", "sh test.sh", "-o", "out")
    assert status == 130 and "stopped at" in err and "tanh" in str(lazyhlo.load("out"))


def test_a_test_that_accepts_anything_is_pointed_out(cli):
    status, _, err = cli("reduce", write("a.mlir", STEP), "--test", "! ./misspelt")
    assert status == 0 and "misspelt" in err.partition("warning: the test accepts an empty program")[2]
    assert "warning" not in cli("reduce", "a.mlir", "--test", "grep -q tanh").err
