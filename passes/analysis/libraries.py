"""The memory that XLA's libraries take while they run, which the compiler's figures leave out."""

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import tensor_of
from lazyhlo.passes.analysis.shards import Shards
from lazyhlo.passes.framework.target import target

# Eigen packs both operands of a product in blocks of about 320 terms, and keeps three blocks at a time.
_PACKED_TERMS = 960


def library_bytes(module: ModuleOp) -> int:
    """The most that one op takes on one device. A GPU's and a TPU's workspaces are among the compiler's temporaries.

    The CPU gives Eigen the products that sum down the columns of their left operand. The others go to a library that
    packs a tile at a time.
    """
    packed = [0]
    products = [op for op in walk(module) if isinstance(op, ops.DotGeneralOp) and _is_for_eigen(op)]
    if products and target().platform == "cpu":
        bytes_of = Shards(module).bytes_of
        for op in products:
            terms = tensor_of(op.lhs).shape[0]
            packed.append(sum(map(bytes_of, op.operands)) * min(terms, _PACKED_TERMS) // max(terms, 1))
    return max(packed)


def _is_for_eigen(op: ops.DotGeneralOp) -> bool:
    return tensor_of(op.lhs).rank == tensor_of(op.rhs).rank == 2 and tuple(op.lhs_contracting_dimensions) == (0,)
