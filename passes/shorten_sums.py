"""Run a product with a long sum as a batch of products with short ones, where a library would copy much for it.

    %z = lazy.dot_general %x, %y        becomes     %parts = lazy.dot_general ... -> tensor<8x64x256xf32>
                                                    %z = lazy.reduce %parts, ... -> tensor<64x256xf32>

The CPU's library packs whole columns of the right operand, outside the compiler's figures. The left operand is copied
instead, which the planner sees, and only where that is the smaller copy.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.partitioning import partition_count
from lazyhlo.passes.analysis.libraries import NEGLIGIBLE_BYTES, packed_bytes
from lazyhlo.passes.framework.building import Build
from lazyhlo.passes.framework.rewriting import sweep
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.typed_pass import TypedPass

# Shorter blocks than the least of these would store many parts.
_BLOCKS = range(4096, 511, -1)


@dataclass(frozen=True)
class ShortenSums(TypedPass):
    """Run products with long sums in blocks, so that the CPU's library copies little."""

    name = "shorten-sums"

    def apply_typed(self, op: ModuleOp) -> None:
        # Cutting a sharded dimension could make the partitioner move data.
        if partition_count(op) == 1:
            count("sums shortened", sweep(graph_of(op).body, _in_blocks))


def _in_blocks(op: LazyOp) -> Sequence[SSAValue] | None:
    if not isinstance(op, ops.DotGeneralOp) or op.lhs_batching_dimensions or op.attrs.extra:
        return None
    left, right, result = (tensor_of(value) for value in (op.lhs, op.rhs, op.result))
    summed = (*op.lhs_contracting_dimensions, *op.rhs_contracting_dimensions)
    if (left.rank, right.rank, summed) != (2, 2, (1, 0)) or result.dtype not in ("f32", "f64") or not result.size:
        return None
    (rows, terms), columns = left.shape, right.shape[1]
    block = next((block for block in _BLOCKS if terms % block == 0), 0)
    if not block or terms <= _BLOCKS[0]:
        return None
    if packed_bytes(op) < max(left.nbytes + terms // block * result.nbytes, NEGLIGIBLE_BYTES):
        return None
    build = Build(op)
    x = build.transpose(build.reshape(op.lhs, [rows, terms // block, block]), [1, 0, 2])
    y = build.reshape(op.rhs, [terms // block, block, columns])
    batch = {"lhs_batching_dimensions": [0], "rhs_batching_dimensions": [0]}
    (parts,) = build.like(op, x, y, **batch, lhs_contracting_dimensions=[2], rhs_contracting_dimensions=[1])
    return [build.sum(parts, [0])]
