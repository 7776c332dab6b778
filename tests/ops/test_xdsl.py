"""The dialect under xDSL's own tools: verify, traits, symbols, the generic form and PDL."""

import io
from dataclasses import dataclass

import numpy as np
import pytest
from op_listings import listed_uses
from xdsl.dialects import pdl
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import CallableOpInterface, Commutative, SymbolTable, is_side_effect_free
from xdsl.transforms.apply_pdl import ApplyPDLPass
from xdsl.transforms.common_subexpression_elimination import cse
from xdsl.utils.exceptions import ParseError, VerifyException

import lazyhlo
from lazyhlo.extend import GraphBuilder, apply_passes, graph_of, ops
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.text.printer import print_module
from lazyhlo.ir.verifier import ensure_types
from lazyhlo.passes.analysis.effects import ops_with_effects
from lazyhlo.passes.framework.manager import new_context
from lazyhlo.tools.fuzzing.oracle import evaluate


def by_xdsl(text):
    context = new_context()
    context.get_optional_dialect("pdl") or context.load_dialect(pdl.PDL)
    return Parser(context, text).parse_module()


def generic(module):
    stream = io.StringIO()
    Printer(stream, print_generic_format=True).print_op(module)
    return stream.getvalue()


def the(module, record):
    return next(op for op in module.walk() if type(op) is record)


@pytest.mark.parametrize("use", listed_uses(), ids=lambda use: use.record.name)
def test_every_op_verifies_and_survives_the_generic_form_and_xdsls_attributes(use):
    module = lazyhlo.parse(use.lazy_text())
    module.verify()
    assert str(lazyhlo.parse(generic(module))) == str(module)
    op = next(op for op in module.walk() if getattr(op, "attrs", None) is use.attrs)
    attributes = {field.name: held for field in op.fields if (held := op.get_attr_or_prop(field.name)) is not None}
    again = op.create(
        operands=op.operands,
        result_types=op.result_types,
        attributes=attributes,
        regions=[region.clone() for region in op.regions],
    )
    stated = {name: value for name, value in op.attrs.as_keywords().items() if value is not None}
    assert stated.items() <= again.attrs.as_keywords().items()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%z = lazy.add %x, %y", "cannot broadcast"),
        ("%n = lazy.negate %x\n%z = lazy.add %n, %y", "cannot broadcast"),
        ("%z = lazy.negate %x -> tensor<3xf32>", "declares result 0"),
        ("%z = lazy.call @missing(%x)", "no lazy.func of that name"),
    ],
)
def test_verify_refuses(body, message):
    module = by_xdsl(f"lazy.graph @main(%x: tensor<2xf32>, %y: tensor<3xf32>) {{\n{body}\nlazy.return %z\n}}")
    with pytest.raises(VerifyException, match=message):
        module.verify()


def test_xdsls_parser_checks_declared_results():
    with pytest.raises(ParseError, match="declares result 0"):
        by_xdsl("lazy.graph @main(%x: tensor<2xf32>) -> tensor<f32> {\nlazy.return %x\n}")


def test_an_op_in_no_graph_verifies_itself():
    b = GraphBuilder()
    op = ops.AddOp.build(x := b.parameter([2]), x)
    op.verify()
    op.rhs = b.parameter([3])
    with pytest.raises(VerifyException, match="cannot broadcast"):
        op.verify()


PROGRAM = """\
lazy.mesh @grid {mesh = <["a"=1]>}
lazy.graph @main(%p: tensor<i1>, %x: tensor<f32> {donatable}) sync = step {
  %pure = lazy.call @quiet(%x)
  %again = lazy.call @quiet(%x)
  %called = lazy.call @outer(%x)
  %twice = lazy.call @outer(%x)
  %held = lazy.if %p then() {
    %y = lazy.call @noisy(%x)
    lazy.return %y
  } else() {
    lazy.return %x
  }
  %token = lazy.create_token
  lazy.return %pure, %again, %called, %twice, %held
}
lazy.func @quiet(%v: tensor<f32>) {
  %w = lazy.custom_call @f(%v) -> tensor<f32>
  lazy.return %w
}
lazy.func @outer(%v: tensor<f32>) {
  %w = lazy.call @noisy(%v)
  lazy.return %w
}
lazy.func @noisy(%v: tensor<f32>) {
  %w = lazy.custom_call @f(%v) {has_side_effect = true} -> tensor<f32>
  lazy.return %w
}
"""


def test_effects_are_seen_through_regions_and_calls():
    ensure_types(module := lazyhlo.parse(PROGRAM))
    found = [op.results[0].name_hint for op in graph_of(module).body.ops if op.has_effects(op.attrs)]
    assert found == ["called", "twice", "held", "token"]
    inside = [op for op in module.walk() if isinstance(op, LazyOp) and op.results]
    assert {op for op in inside if not is_side_effect_free(op)} == ops_with_effects(module)
    cse(module)
    assert (str(module).count("call @quiet"), str(module).count("call @outer")) == (1, 2)


def test_symbols_and_traits():
    module = by_xdsl(PROGRAM)
    module.verify()
    assert print_module(module) == str(lazyhlo.parse(PROGRAM)) == str(lazyhlo.parse(generic(module)))
    call = the(module, ops.CallOp)
    function = SymbolTable.lookup_symbol(call, call.get_attr_or_prop("callee"))
    assert function.sym_name == "quiet"
    assert function.get_trait(CallableOpInterface).get_argument_types(function) == tuple(call.operand_types)
    assert SymbolTable.lookup_symbol(call, "grid") is the(module, ops.MeshOp)
    assert ops.AddOp.has_trait(Commutative) and not ops.SubtractOp.has_trait(Commutative)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('#lazy.attrs<"lazy.create_token">', '#lazy.attrs<"lazy.nothing">', "unknown op"),
        ('#lazy.attrs<"lazy.create_token">', '#lazy.attrs<"lazy.after_all">', "has the attributes of"),
        ('sym_name = "quiet"', "sym_name = 1", "needs the properties sym_name"),
        ("step", "walk", "the sync kind"),
        ('"lazy.if"', '"lazy.iff"', "lazy.iff"),
    ],
)
def test_damaged_generic_form_gets_an_error(old, new, message):
    with pytest.raises(lazyhlo.Error, match=message):
        lazyhlo.parse(generic(lazyhlo.parse(PROGRAM)).replace(old, new))


PATTERNS = """
pdl.pattern : benefit(1) {
  %x = pdl.operand
  %y = pdl.operand
  %type = pdl.type
  %greater = pdl.attribute = "GT"
  %old = pdl.operation "lazy.compare"(%x, %y : !pdl.value, !pdl.value) {"comparison_direction" = %greater}
    -> (%type : !pdl.type)
  pdl.rewrite %old {
    %less = pdl.attribute = "LT"
    %new = pdl.operation "lazy.compare"(%y, %x : !pdl.value, !pdl.value) {"comparison_direction" = %less}
    pdl.replace %old with %new
  }
}
pdl.pattern : benefit(1) {
  %x = pdl.operand
  %type = pdl.type
  %swap = pdl.attribute = array<i64: 1, 0>
  %old = pdl.operation "lazy.transpose"(%x : !pdl.value) {"permutation" = %swap} -> (%type : !pdl.type)
  pdl.rewrite %old {
    %new = pdl.operation "lazy.reshape"(%x : !pdl.value) -> (%type : !pdl.type)
    pdl.replace %old with %new
  }
}
pdl.pattern : benefit(1) {
  %x = pdl.operand
  %type = pdl.type
  %scalar = pdl.type
  %two = pdl.attribute = dense<2.0> : tensor<f32>
  %constant = pdl.operation "lazy.constant" {"value" = %two} -> (%scalar : !pdl.type)
  %divisor = pdl.result 0 of %constant
  %old = pdl.operation "lazy.divide"(%x, %divisor : !pdl.value, !pdl.value) -> (%type : !pdl.type)
  pdl.rewrite %old {
    %half = pdl.attribute = dense<0.5> : tensor<f32>
    %made = pdl.operation "lazy.constant" {"value" = %half}
    %factor = pdl.result 0 of %made
    %new = pdl.operation "lazy.multiply"(%x, %factor : !pdl.value, !pdl.value)
    pdl.replace %old with %new
  }
}
"""
MATCHED = """
lazy.graph @main(%x: tensor<1x3xf32>) {
  %two = lazy.constant dense<2.0> : tensor<f32>
  %three = lazy.constant dense<3.0> : tensor<f32>
  %a = lazy.compare %x, %two {comparison_direction = GT}
  %b = lazy.compare %x, %two {comparison_direction = GE}
  %c = lazy.transpose %x {permutation = [1, 0]}
  %d = lazy.transpose %x {permutation = [0, 1]}
  %e = lazy.divide %x, %two
  %f = lazy.divide %x, %three
  lazy.return %a, %b, %c, %d, %e, %f
}
"""


@dataclass(frozen=True)
class Patterns(ApplyPDLPass):
    name = "patterns"

    def apply(self, ctx, op):
        ctx.get_optional_dialect("pdl") or ctx.load_dialect(pdl.PDL)
        super().apply(ctx, op)


def test_pdl_matches_attributes_and_builds_ops(tmp_path):
    (tmp_path / "patterns.mlir").write_text(PATTERNS)
    before = lazyhlo.parse(MATCHED)
    after = apply_passes(before, [Patterns(str(tmp_path / "patterns.mlir"))])
    made = [value.owner for value in graph_of(after).returned]
    assert [op.name[5:] for op in made] == ["compare", "compare", "reshape", "transpose", "multiply", "divide"]
    assert [op.comparison_direction for op in made[:2]] == ["LT", "GE"]
    x = np.float32([[1, 2, 3]])
    for old, new in zip(evaluate(before, [x]), evaluate(after, [x]), strict=True):
        np.testing.assert_array_equal(old, new, strict=True)


def test_xdsl_opt_applies_patterns_that_stand_beside_the_graph(tmp_path, capsys):
    from xdsl.xdsl_opt_main import xDSLOptMain

    (tmp_path / "both.mlir").write_text(PATTERNS + MATCHED)
    xDSLOptMain(args=[str(tmp_path / "both.mlir"), "-p", "infer-shapes,apply-pdl"]).run()
    assert "comparison_direction = LT" in capsys.readouterr().out
