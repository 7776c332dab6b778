"""Choosing among the platforms that a program was exported for."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.errors import require
from lazyhlo.ir.fields import ResultDtype, String
from lazyhlo.ir.op import Emit, LazyOp, Operands, Regions, Results
from lazyhlo.ir.ops.constants import ConstantOp
from lazyhlo.ir.types import Tensor


class PlatformIndexOp(LazyOp):
    """Which of the comma-separated `platforms` it is compiled for. Lowered without a target, CPU or else the first."""

    name = "lazy.platform_index"
    counterpart = None
    arity = 0
    platforms = String()
    dtype = ResultDtype()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        require(attrs.dtype in ("i32", "i64"), f"needs the dtype i32 or i64, but has {attrs.dtype}")
        return [Tensor((), attrs.dtype)]

    @classmethod
    def decompose(cls, emit: Emit, operands: Sequence[SSAValue], attrs: Attrs) -> Sequence[SSAValue]:
        platforms = attrs.platforms.split(",")
        index = platforms.index("cpu") if "cpu" in platforms else 0
        return emit(ConstantOp, value=np.array(index, dtypes.NUMPY[attrs.dtype]))
