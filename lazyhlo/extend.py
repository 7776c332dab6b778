"""What a pass, an op or an analysis from outside lazyhlo is written with. It loads neither JAX nor PyTorch."""

from lazyhlo.ir import ops
from lazyhlo.ir.builder import GraphBuilder
from lazyhlo.ir.dimensions import DimensionRule, Role
from lazyhlo.ir.errors import require
from lazyhlo.ir.fields import Bool, Float32, Int, Ints, String
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.names import is_named, parameters, scope_of
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.operands import Operand, OperandGroup
from lazyhlo.ir.resizing import rebuild
from lazyhlo.ir.types import Tensor
from lazyhlo.passes.analysis.dataflow import aliases, flops, liveness, to_networkx
from lazyhlo.passes.framework.manager import apply_passes
from lazyhlo.passes.framework.registry import load_plugin
from lazyhlo.passes.framework.requests import measure
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.target import target
from lazyhlo.tools.lit_support import configure_lit

__all__ = [
    "Bool",
    "DimensionRule",
    "Float32",
    "GraphBuilder",
    "Int",
    "Ints",
    "LazyOp",
    "Operand",
    "OperandGroup",
    "Role",
    "String",
    "Tensor",
    "aliases",
    "apply_passes",
    "configure_lit",
    "count",
    "flops",
    "graph_of",
    "is_named",
    "liveness",
    "load_plugin",
    "measure",
    "ops",
    "parameters",
    "rebuild",
    "require",
    "scope_of",
    "target",
    "tensor_of",
    "to_networkx",
]
