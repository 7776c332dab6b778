import pytest
from xdsl.pattern_rewriter import RewritePattern, op_type_rewrite_pattern

import lazyhlo
from lazyhlo.extend import apply_passes, ops
from lazyhlo.passes.canonicalize import EXACT_RULES
from lazyhlo.passes.framework.driver import rewrite
from lazyhlo.passes.framework.rules import Family


def typed(body, parameters="%x: tensor<4xf32>"):
    return apply_passes(lazyhlo.parse(f"lazy.graph @main({parameters}) {{\n{body}\n}}"), "infer-shapes")


class AbsToNegations(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.AbsOp, rewriter):
        first = ops.NegateOp.build(op.operand)
        rewriter.replace(op, [first, ops.NegateOp.build(first.result)])


def test_rules_and_patterns_feed_each_other_to_a_fixed_point():
    family = Family()

    @family.rule(ops.SignOp)
    def sign_to_abs(op, build):
        return build(ops.AbsOp, op.operand)

    graph = typed("%a = lazy.sign %x\n%b = lazy.sign %a\nlazy.return %b")
    assert rewrite(graph, [*family, AbsToNegations(), *EXACT_RULES]) == 6
    assert str(graph).splitlines()[-2].strip() == "lazy.return %x" and "negate" not in str(graph)


def test_rules_that_undo_each_other_are_an_error():
    family = Family()

    @family.rule(ops.AddOp)
    def commute(op, build):
        return build(ops.AddOp, op.rhs, op.lhs)

    with pytest.raises(lazyhlo.Error, match="never end: commute"):
        rewrite(typed("%a = lazy.add %x, %x\nlazy.return %a"), family)


def test_a_rule_that_changes_a_type_is_an_error():
    family = Family()

    @family.rule(ops.AbsOp)
    def narrow(op, build):
        return build.convert(op.operand, "f16")

    with pytest.raises(lazyhlo.Error, match="narrow gives tensor<4xf16> in place of tensor<4xf32>"):
        rewrite(typed("%a = lazy.abs %x\nlazy.return %a"), family)


def test_many_results_keep_their_order():
    body = "".join(f"%a{i} = lazy.negate %x{i % 2}\n%b{i} = lazy.negate %a{i}\n" for i in range(100))
    graph = typed(f"{body}lazy.return {', '.join(f'%b{i}' for i in range(100))}", "%x0: tensor<f32>, %x1: tensor<f32>")
    rewrite(graph, EXACT_RULES)
    assert f"lazy.return {', '.join(['%x0, %x1'] * 50)}\n" in str(graph)


def test_an_unused_op_with_effects_stays():
    call = "%a = lazy.custom_call @log(%x) {has_side_effect = true} -> tensor<f32>"
    graph = typed(f"{call}\n%b = lazy.abs %x\nlazy.return %x")
    rewrite(graph, EXACT_RULES)
    assert "@log" in str(graph) and "abs" not in str(graph)
