import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import STEP, SUBTRACT_TO_ADD, write, write_pass
from jax.sharding import PartitionSpec
from programs import stablehlo_of

from lazyhlo.runtime import jax_adapter
from lazyhlo.tools.numerics import checker

X = np.linspace(0.1, 2, 12, dtype=np.float32).reshape(3, 4)
TO_RECIPROCAL = """
if isinstance(op, ops.DivideOp):
    one = ops.ConstantOp.build(value=np.float32(ONE))
    inverse = ops.DivideOp.build(one.result, op.operands[1])
    rewriter.replace(op, [one, inverse, ops.MultiplyOp.build(op.operands[0], inverse.result)])
"""


def verify(cli, text, rewrite, *flags, pipeline="canonicalize,mine,cse,dce"):
    write_pass(rewrite)
    return cli("run", write("a.mlir", text), "--load", "mine.py", "-p", pipeline, "--verify-numerics", *flags)


def with_constant(op, constant, type_="f32"):
    return f"""lazy.graph @main(%x: tensor<{type_}>) {{
      %c = lazy.constant dense<{constant}> : tensor<{type_}>
      %y = lazy.{op} %x, %c
      lazy.return %y
    }}"""


def test_it_names_the_pass_and_the_first_value_and_the_reproducer_replays_it(cli):
    text = STEP.replace("lazy.tanh %again", "lazy.tanh %n").replace("%n, %m", "%m")
    status, out, err = verify(cli, text, SUBTRACT_TO_ADD, "--output", "out", "--seed", "3")
    assert (status, out) == (1, "")
    headline = next(line for line in err.splitlines() if "error:" in line)
    assert headline.startswith("a.mlir:4:8: error: the pass mine changes result 0 on random inputs")
    assert "the first value that differs is %n (lazy.subtract), which the pass turns into %n (lazy.add)" in err
    assert headline in cli("run", *err.splitlines()[-1].split()[1:]).err


def test_a_pass_that_runs_others_is_checked_from_its_own_input(cli):
    rewrite = f"""
from lazyhlo.passes.dce import DeadCodeElimination
from lazyhlo.passes.framework.requests import run_nested
{SUBTRACT_TO_ADD}
if op.name == "lazy.return":
    run_nested(op.get_toplevel_object(), [DeadCodeElimination()])
"""
    status, _, err = verify(cli, STEP, rewrite, pipeline="infer-shapes,mine")
    assert status == 1 and "the pass mine changes result 0" in err


def test_swapped_operands_are_blamed_on_their_op(cli):
    err = verify(
        cli, STEP, "if op.name in ('lazy.subtract', 'lazy.multiply'):\n    op.operands = op.operands[::-1]"
    ).err
    assert "the first value that differs is %n (lazy.subtract): element [0]" in err


@pytest.mark.parametrize(
    ("text", "operand", "message"),
    [
        (with_constant("add", 0.0), 0, "was 0.0 and is now -0.0"),
        (with_constant("multiply", 0.0), 1, "and is now 0.0"),
        (with_constant("maximum", "0x7F800000"), 1, "was nan and is now inf"),
        (with_constant("maximum", 0, "i32"), 0, "negative integers: it was 0 and is now -"),
    ],
)
def test_faults_that_only_special_values_show(cli, text, operand, message):
    rewrite = f"if len(op.operands) == 2:\n    rewriter.replace(op, [], [op.operands[{operand}]])"
    status, _, err = verify(cli, text, rewrite)
    assert status == 1 and "the pass mine changes" in err and message in err
    assert verify(cli, text, rewrite, "--no-special-values").status == 0


def test_rounding_is_allowed_even_where_the_program_magnifies_it(cli):
    text = stablehlo_of(lambda x, y: (x / 3 * 3 - x) * 1e7 + y, X, X)
    status, _, err = verify(cli, text, TO_RECIPROCAL.replace("ONE", "1"))
    assert status == 0 and "mine: equal within rounding" in err
    assert verify(cli, text, TO_RECIPROCAL.replace("ONE", "1"), "--tolerance", "0").status == 1


def test_a_small_fault_is_not_taken_for_rounding(cli):
    text, rewrite = stablehlo_of(lambda x: x / 3, X), TO_RECIPROCAL.replace("ONE", "1.0001")
    assert verify(cli, text, rewrite).status == 1
    assert verify(cli, text, rewrite, "--tolerance", "1e-3").status == 0


def test_a_fault_inside_a_loop_inside_a_function(cli):
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, y: jnp.sin(y) - x, x))
    err = verify(cli, stablehlo_of(lambda x: loop(x) * 2, X), SUBTRACT_TO_ADD).err
    assert re.search(r"first value that differs is %\d+ \(lazy.subtract in @", err)


def test_a_pass_that_makes_a_loop_endless(cli):
    text = stablehlo_of(lambda x: jax.lax.while_loop(lambda y: y > 0, lambda y: y - 1, x), np.float32(0))
    status, _, err = verify(cli, text, SUBTRACT_TO_ADD, "--no-special-values")
    assert status == 1 and "the pass mine breaks the program: on random inputs, a loop has not ended" in err


def test_a_long_loop_is_run_whole(cli, monkeypatch):
    monkeypatch.setattr(checker, "_MOST_STEPS_IN_LOOPS", 100)
    text = stablehlo_of(lambda x: jax.lax.fori_loop(0, 1000, lambda _, y: y - x, x), X)
    status, _, err = verify(cli, text, SUBTRACT_TO_ADD)
    assert status == 1 and "running the program whole" in err and "the pass mine changes result 0" in err


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ("donatable=True, alias=0", [], "donates parameter 0 and makes an alias with result 0, which is unsafe"),
        ("donatable=True", ["--donate", "1"], "before the pass, the parameter is not donatable"),
        ("alias=0", ["--donate", "1"], "left invalid IR: the alias of parameter 0 with result 0 is unsafe"),
    ],
)
def test_an_unsafe_alias(cli, change, flags, message):
    rewrite = f"""
if op.name == "lazy.graph":
    from dataclasses import replace
    first, *rest = op.signature.parameters
    op.update_signature(parameters=(replace(first, {change}), *rest), sync="step")
"""
    status, _, err = verify(cli, STEP, rewrite, *flags)
    assert status == 1 and "the pass mine" in err and message in err


def test_it_checks_the_executable_against_the_ops_one_at_a_time(cli, monkeypatch):
    text = write(
        "a.mlir", stablehlo_of(lambda x, s: (x / s).astype(jnp.int32), np.full(64, 41, np.float32), np.float32(41))
    )
    np.savez("in.npz", np.full(64, 41, np.float32), np.float32(41))
    flags = ["--verify-numerics", "--inputs", "in.npz", "--tolerance", "0", "--output", "out.npz"]
    compile_options = jax_adapter.compile_options
    with monkeypatch.context() as unguarded:
        unguarded.setattr(jax_adapter, "compile_options", lambda *arguments: compile_options(*arguments[:3], {}))
        status, out, err = cli("run", text, *flags)
    assert (status, out) == (1, "") and not Path("out.npz").exists()
    assert re.search(r"a.mlir:\d+:\d+: error: XLA's executable changes result 0 .* was 1 and is now 0; 64 of 64", err)
    status, _, err = cli("run", text, *flags)
    assert status == 0 and "the executable: equal within rounding" in err


def test_a_reduction_that_uses_an_outer_constant(cli):
    text = """lazy.graph @main(%x: tensor<4xf32>) {
      %zero = lazy.constant dense<0.0> : tensor<f32>
      %sum = lazy.reduce %x, %zero {dimensions = [0]} body(%a: tensor<f32>, %b: tensor<f32>) {
        %positive = lazy.maximum %b, %zero
        %c = lazy.subtract %a, %positive
        lazy.return %c
      }
      lazy.return %sum
    }"""
    assert "the first value that differs is %sum (lazy.reduce)" in verify(cli, text, SUBTRACT_TO_ADD).err


def test_correct_passes_keep_every_bit(cli, mesh):
    def program(x, index):
        def loss(x):
            pooled = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2), (1, 2), "VALID")
            return jax.nn.logsumexp(jax.lax.cond(index > 1, jnp.sin, jnp.tanh, pooled.T.T))

        summed = jax.shard_map(
            lambda y: jax.lax.psum(y, "model"),
            mesh=mesh,
            in_specs=PartitionSpec(None, "model"),
            out_specs=PartitionSpec(),
        )
        return jax.grad(loss)(x), summed(x), jnp.sort(x)[index], jnp.fft.fft(x), x.astype(jnp.bfloat16) + 0

    text = write("a.mlir", stablehlo_of(program, X, np.int32(0)))
    status, _, err = cli("run", text, "--verify-numerics", "--donate", "0", "-p", "inline,default,erase-shapes")
    assert status == 0 and "inline: the same bits" in err and "cse: the same bits" in err and "whole" not in err


@pytest.mark.parametrize("user", [jax.jit(jnp.sin), lambda x: jax.lax.fori_loop(0, 2, lambda _, y: jnp.sin(y), x)])
def test_a_wrong_operand_is_named_before_the_ops_that_it_is_passed_to(cli, user):
    err = verify(cli, stablehlo_of(lambda x, y: user(x - y), X, X), SUBTRACT_TO_ADD).err
    assert re.search(r"first value that differs is %\d+ \(lazy.subtract\)", err)


@pytest.mark.parametrize(("dtype", "narrow"), [("i32", "i16"), ("i64", "i32"), ("i32", "f32")])
def test_a_pass_that_computes_integers_in_fewer_bits(cli, dtype, narrow):
    rewrite = f"""
if isinstance(op, ops.MaximumOp):
    down = ops.ConvertOp.build(op.result, dtype="{narrow}")
    up = ops.ConvertOp.build(down.result, dtype="{dtype}")
    op.parent.insert_ops_after([down, up], op)
    op.parent.last_op.operands = up.results
"""
    status, _, err = verify(cli, with_constant("maximum", 0, dtype), rewrite)
    assert status == 1 and "changes result 0 on inputs with integers of every size" in err
