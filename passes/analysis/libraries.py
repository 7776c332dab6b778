"""The memory that XLA's libraries take while they run, which the compiler's figures leave out."""

import math
import os
from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import tensor_of
from lazyhlo.passes.analysis.shards import Shards
from lazyhlo.passes.framework.target import target

NEGLIGIBLE_BYTES = 2**22
"""A process's resident memory moves by this much from one run to the next."""
# Eigen packs both operands of a product in blocks of about 320 terms, and keeps three blocks at a time.
_PACKED_TERMS = 960
# YNNPACK packs all terms of 64 columns of the right operand on each thread, and glibc may keep a second such block.
_PACKED_COLUMNS = 128
# It packs nothing for this few rows. From jaxlib 0.12 on it packs all columns of a sum somewhat above 4,096 terms.
_MOST_UNPACKED_ROWS, _LONG_SUM = 16, 5000


def library_bytes(module: ModuleOp) -> int:
    """The most that one op takes on one device. A GPU's and a TPU's workspaces are among the compiler's temporaries."""
    products = [op for op in walk(module) if isinstance(op, ops.DotGeneralOp) and tensor_of(op.result).size]
    if not products or target().platform != "cpu":
        return 0
    bytes_of = Shards(module).bytes_of
    most = max(packed_bytes(op, bytes_of) for op in products)
    return most if most >= NEGLIGIBLE_BYTES else 0


def packed_bytes(op: ops.DotGeneralOp, bytes_of: Callable[[SSAValue], int] = lambda x: tensor_of(x).nbytes) -> int:
    """What the CPU copies for `op`: Eigen if it sums down the columns of the left operand, and else YNNPACK."""
    left, right = tensor_of(op.lhs), tensor_of(op.rhs)
    terms = max(math.prod(left.shape[axis] for axis in op.lhs_contracting_dimensions), 1)
    batch = math.prod(left.shape[axis] for axis in op.lhs_batching_dimensions)
    if left.rank == right.rank == 2 and tuple(op.lhs_contracting_dimensions) == (0,):
        return sum(map(bytes_of, op.operands)) * min(terms, _PACKED_TERMS) // terms
    if left.size <= _MOST_UNPACKED_ROWS * batch * terms:
        return 0
    columns, is_all = right.size // terms, terms > _LONG_SUM and target().jaxlib >= (0, 12)
    packed = columns if is_all else min(columns, _PACKED_COLUMNS * (os.cpu_count() or 1))
    return bytes_of(op.rhs) * packed // max(columns, 1)
