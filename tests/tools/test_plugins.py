import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from commands import STEP, SUBTRACT_TO_ADD, shell, write, write_pass
from xdsl.passes import ModulePass

import lazyhlo
from lazyhlo.extend import apply_passes, load_plugin
from lazyhlo.passes.framework import registry
from lazyhlo.passes.pipeline import as_pipeline

SCALE = """
from lazyhlo.extend import Float32, LazyOp, ops, require
import numpy as np

class ScaleOp(LazyOp):
    name = "mine.scale"
    arity = 1
    fields = (Float32("by"),)

    @classmethod
    def rule(cls, operands, attrs, regions):
        require(operands[0].dtype == "f32", f"needs f32, but has {operands[0]}")
        return operands

    @classmethod
    def decompose(cls, emit, operands, attrs):
        return emit(ops.MultiplyOp, *operands, *emit(ops.ConstantOp, value=np.float32(attrs.by)))
"""
SCALED = "lazy.graph @main(%x: tensor<2xf32>) {\n  %y = mine.scale %x {by = 1.5}\n  lazy.return %y\n}"


@dataclass(frozen=True)
class Options(ModulePass):
    name = "options"
    scale: float = 1.0
    label: str = ""
    axes: tuple[int, ...] = ()

    def apply(self, ctx, op):
        pass


def test_a_pattern_from_a_file_runs_and_its_ops_inherit_locations(cli):
    write_pass("""
if isinstance(op, ops.SubtractOp):
    negated = ops.NegateOp.build(op.operands[1])
    rewriter.replace(op, [negated, ops.AddOp.build(op.operands[0], negated.result)])
    count("subtractions")
""")
    _, out, err = cli(
        "opt", write("a.mlir", STEP), "--load", "mine.py", "-p", "mine", "--print-locations", "--statistics"
    )
    assert re.findall(r'lazy\.(negate|add|subtract).*"a.mlir":(\d+)', out) == [("negate", "4"), ("add", "4")]
    assert "1  subtractions" in err
    assert "A pass from outside." in cli("opt", "--load", "mine.py", "--list-passes").out


@pytest.mark.parametrize("properties", ["{}", "op.properties"])
def test_ops_made_with_xdsls_create_lower_as_what_they_are(cli, properties):
    write_pass(f"""
if op.name == "lazy.subtract":
    rewriter.replace(op, ops.AddOp.create(operands=op.operands, result_types=op.result_types, properties={properties}))
""")
    load_plugin("mine.py")
    result, _ = lazyhlo.compile(lazyhlo.parse(STEP), passes="mine")(*np.ones((2, 4), np.float32), 2.0)
    assert result.tolist() == [3] * 4


def test_an_outside_op_parses_verifies_and_runs(cli):
    np.savez("in.npz", np.float32([2, 4]))
    assert "[3, 6]" in cli("run", write("a.mlir", SCALED), "--load", write("scale.py", SCALE), "--inputs", "in.npz").out
    assert "b.mlir:2:8: error: mine.scale needs f32" in cli("opt", write("b.mlir", SCALED.replace("f32", "i32"))).err


def test_named_pipelines_and_files_of_a_package(cli):
    os.mkdir("pack")
    write("pack/__init__.py", "")
    os.rename(write_pass(SUBTRACT_TO_ADD), "pack/passes.py")
    write("pack/all.py", 'from .passes import Mine\nPIPELINES = {"both": ["cse", Mine()], "loop": "cse,loop"}')
    out = cli("opt", write("a.mlir", STEP), "--load", "pack/all.py", "--load", "pack/passes.py", "-p", "both,mine").out
    assert "lazy.add" in out and out.count("lazy.multiply") == 1
    assert "contains itself" in cli("opt", "a.mlir", "-p", "loop").err


def test_an_installed_package_brings_passes_and_ops(cli):
    os.mkdir("mine-1.dist-info")
    write("mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    write("mine-1.dist-info/entry_points.txt", "[lazyhlo.plugins]\na = mine\nb = scale\nc = absent\n")
    write_pass(SUBTRACT_TO_ADD), write("scale.py", SCALE), write("a.mlir", STEP), write("b.mlir", SCALED)
    status, out, err = shell("lazyhlo-opt a.mlir -p mine && lazyhlo-opt b.mlir", PYTHONPATH=os.getcwd())
    assert status == 0 and "lazy.add" in out and "mine.scale" in out
    assert "the plug-in 'c' is left out" in err


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot load bad.py: No such file"),
        ("x = (\n", "bad.py:1:5: error: cannot load bad.py: SyntaxError"),
        ("\n1 / 0\n", "bad.py:2:1: error: cannot load bad.py: ZeroDivisionError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("PIPELINES = {'cse': 'dce'}", "'cse', which lazyhlo has"),
        ("PIPELINES = {'mine': 'dce'}", "defined twice"),
        (SCALE.replace("mine.scale", "lazy.add"), "lazy.add, which lazyhlo has"),
    ],
)
def test_a_bad_file_is_an_error(cli, source, message):
    if source:
        write("bad.py", source)
    status, _, err = cli("opt", write("a.mlir", STEP), "--load", write_pass("pass"), "--load", "bad.py")
    assert status == 1 and message in err


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("{}['oops']", r"mine.py:13:13: error: the pass mine failed: KeyError: 'oops'"),
        ("op.operands = [op.result, op.result]", r"a.mlir:4:8: error: the pass mine left invalid IR: operand 0"),
        ("rewriter.erase(op, safe_erase=False)", r"a.mlir:6:3: error: the pass mine left invalid IR"),
    ],
)
def test_a_failing_pass_is_named_and_its_reproducer_replays_it(cli, action, message):
    write_pass(f"if isinstance(op, ops.SubtractOp):\n    {action}")
    status, _, err = cli("opt", write("a.mlir", STEP), "--load", "mine.py", "-p", "cse,mine,dce", "-o", "out")
    assert status == 1 and message in err and not os.path.exists("out")
    command = err.splitlines()[-1].split()
    assert Path(command[1]).read_text().count("lazy.multiply") == 1
    status, _, err = shell(" ".join(command))
    assert status == 1 and message in err and "Traceback" not in err


def test_a_failing_pass_object_raises_error(cli):
    class Raises(ModulePass):
        name = "raises"

        def apply(self, ctx, op):
            raise ValueError("no")

    with pytest.raises(lazyhlo.Error, match="the pass raises failed: ValueError: no") as caught:
        lazyhlo.compile(lazyhlo.parse(STEP), passes=["cse", Raises()])
    assert isinstance(caught.value.__cause__, ValueError)
    with pytest.raises(lazyhlo.Error, match=r"write Raises\(\)"):
        apply_passes(lazyhlo.parse(STEP), [Raises])


@pytest.mark.parametrize("pass_", [Options(), Options(1e-30, 'a "b",  \\c', (1, -2)), Options(2e22, "1.5GiB", (3,))])
def test_options_read_back(monkeypatch, pass_):
    monkeypatch.setitem(registry._outside, "options", (Options, __file__))
    assert as_pipeline(str(as_pipeline(pass_))).passes == (pass_,)
    assert as_pipeline("options{scale=2}").passes == (Options(2.0),)


def test_xdsl_opt_runs_the_dialect_and_the_passes(cli):
    write("a.mlir", STEP.replace("%n, %m", "%n"))
    status, out, err = shell(
        "xdsl-opt a.mlir -p infer-shapes,lazy-canonicalize,lazy-cse,lazy-dce,tuplify-params{threshold=0}"
    )
    assert status == 0, err
    expected = apply_passes(lazyhlo.load("a.mlir"), "canonicalize,cse,dce,tuplify-params{threshold=0}")
    assert str(lazyhlo.parse(out)) == str(expected)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("op.attributes['permutation'] = op.result.type", "op.attrs.replace(permutation=...)"),
        ("op.properties['permutation'] = op.result.type", "op.attrs.replace(permutation=...)"),
        ("op.permutation = (0, 1)", "op.attrs.replace(permutation=...)"),
        ("op.attributes['mhlo.sharding'] = op.result.type", 'extra=[("mhlo.sharding"'),
    ],
)
def test_an_attribute_that_would_be_ignored_is_an_error(cli, action, message):
    write_pass(f"if isinstance(op, ops.TransposeOp):\n    {action}")
    text = SCALED.replace("2xf32", "2x2xf32").replace(
        "mine.scale %x {by = 1.5}", "lazy.transpose %x {permutation = [1, 0]}"
    )
    status, _, err = cli("opt", write("a.mlir", text), "--load", "mine.py", "-p", "mine")
    assert status == 1 and "a.mlir:2:8: error: the pass mine" in err and message in err


def test_an_op_that_is_given_the_attributes_of_another_kind_is_not_merged_with_it(cli):
    write_pass(
        "if isinstance(op, ops.AddOp):\n    op.attrs = op.prev_op.attrs\n    op.attributes['note'] = op.result.type"
    )
    text = STEP.replace("lazy.tanh %again", "lazy.add %w, %d")
    status, out, _ = cli("opt", write("a.mlir", text), "--load", "mine.py", "-p", "mine,cse")
    assert status == 0 and "lazy.add" in out and "lazy.subtract" in out


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("typo", "the pass typo lacks the method apply"),
        ("simple{size=2}", "until its class is a @dataclass"),
        ("broken", "in the pipeline 'broken': unknown pass 'absent'"),
    ],
)
def test_a_slip_in_a_definition_is_named(cli, pipeline, message):
    source = """
from xdsl.passes import ModulePass
class Typo(ModulePass):
    name = "typo"
    def aply(self, ctx, op): pass
class Simple(ModulePass):
    name = "simple"
    size: int = 1
    def apply(self, ctx, op): pass
PIPELINES = {"broken": "cse,absent"}
"""
    status, _, err = cli("opt", write("a.mlir", STEP), "--load", write("slips.py", source), "-p", pipeline)
    assert status == 2 and message in err
    status, out, _ = cli("opt", "--load", "slips.py", "--list-passes")
    assert status == 0 and "tuplify-params" in out


def test_an_op_that_is_built_and_not_inserted_keeps_nothing_alive(cli):
    write_pass("if isinstance(op, ops.TanhOp):\n    ops.AddOp.build(op.result, op.result), op.clone()")
    status, out, _ = cli("opt", write("a.mlir", STEP.replace("%n, %m", "%n")), "--load", "mine.py", "-p", "mine,dce")
    assert status == 0 and "lazy.tanh" not in out and "%again" not in out


def test_run_says_when_a_pass_changes_the_parameters(cli):
    write_pass("""
if op.name == "lazy.graph":
    op.body.insert_arg(op.body.args[0].type, 0)
    op.update_signature(parameters=(op.signature.parameters[0], *op.signature.parameters))
""")
    status, _, err = cli("run", write("a.mlir", STEP), "--load", "mine.py", "-p", "mine")
    assert status == 1 and "the passes change the program's parameters" in err
