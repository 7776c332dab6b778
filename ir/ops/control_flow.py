"""Loops, branches, composites and the barrier."""

import re

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dimensions import DimensionRule, shapes_of
from lazyhlo.ir.errors import excerpt, require
from lazyhlo.ir.fields import Int, MlirText, String, Symbol, optional
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import Operand, OperandGroup
from lazyhlo.ir.ops.constraints import check_region, check_type
from lazyhlo.ir.types import TOKEN, Tensor

_DIALECT_AND_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*(\.[A-Za-z0-9_$]+)+")


class WhileOp(LazyOp):
    """Replaces its operands by what `body` makes of them, for as long as `cond` holds."""

    name = "lazy.while"
    region_names = ("cond", "body")
    takes_any_type = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_region("cond", regions[0], operands, [Tensor((), "i1")])
        check_region("body", regions[1], operands, operands)
        return operands


class IfOp(LazyOp):
    """Runs `then` if a boolean scalar is true, and `else` if it is not."""

    name = "lazy.if"
    pred = Operand()
    region_names = ("then", "else")

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_type("its condition", operands[0], Tensor((), "i1"))
        return _branch_results(regions)


class CaseOp(LazyOp):
    """Runs the branch that an i32 scalar numbers, or the last one if that is out of range."""

    name = "lazy.case"
    index = Operand()
    region_names = ("branch",)
    repeats_region = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_type("its index", operands[0], Tensor((), "i32"))
        require(regions, "needs at least one branch")
        return _branch_results(regions)


class CompositeOp(LazyOp):
    """A named op that means the same as calling `decomposition`, unless a compiler knows the name."""

    name = "lazy.composite"
    inputs = OperandGroup()
    # Every op has a `name` of its own, so this one is read as `op.attrs.name`.
    fields = (String("name"),)
    decomposition = Symbol()
    composite_attributes = optional(MlirText())
    version = Int(default=0, width="i32")
    lead = "name"
    callee = "decomposition"
    takes_any_type = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        name = excerpt(attrs.name)
        require(
            _DIALECT_AND_NAME.fullmatch(attrs.name), f"needs a name with a namespace, such as 'my.op', but has '{name}'"
        )
        check_region(f"decomposition @{attrs.decomposition}", regions[0], operands, None)
        return regions[0].outputs


class OptimizationBarrierOp(LazyOp):
    """Gives its operands back. No compiler moves or merges work across it."""

    name = "lazy.optimization_barrier"
    takes_any_type = True
    effectful = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        for operand in operands:
            require(isinstance(operand, Tensor) or operand is TOKEN, f"takes tensors and tokens, but has {operand}")
        return operands

    def dimension_rule(self) -> DimensionRule:
        shapes = enumerate(shapes_of(self.operands))
        labels = [[f"{number}.{dimension}" for dimension in range(len(shape))] for number, shape in shapes]
        return DimensionRule(self, labels, labels)


def _branch_results(regions: Regions) -> Results:
    for index, region in enumerate(regions):
        check_region(f"branch {index}", region, (), regions[0].outputs)
    return regions[0].outputs
