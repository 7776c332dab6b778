"""The Fourier transform."""

import math
from collections.abc import Sequence
from typing import Any

from lazyhlo.ir import dtypes
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dimensions import DimensionRule, aligned
from lazyhlo.ir.errors import plural, require
from lazyhlo.ir.fields import Enum, Ints
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results, tensor_of
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.complex import ComplexOp
from lazyhlo.ir.ops.constraints import check_at_least, check_dtype, check_extents, check_type
from lazyhlo.ir.types import Tensor


class FftOp(LazyOp):
    """The discrete Fourier transform of the last one to three dimensions. `RFFT` keeps half of the last one."""

    name = "lazy.fft"
    operand = Operand()
    fft_type = Enum(choices=("FFT", "IFFT", "RFFT", "IRFFT"))
    fft_length = Ints()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        (operand,), kind, lengths = operands, attrs.fft_type, attrs.fft_length
        count = len(lengths)
        require(1 <= count <= 3, f"transforms 1 to 3 dimensions, but has fft_length = {list(lengths)}")
        require(count <= operand.rank, f"transforms {plural(count, 'dimension')}, but has {operand}")
        check_at_least("fft_length", lengths, 0)
        check_dtype(f"the operand of {kind}", operand, ComplexOp.accepts if kind == "RFFT" else dtypes.COMPLEX)
        full = operand.shape[:-count] + lengths
        check_extents("fft_length", lengths)
        half = (*full[:-1], full[-1] and full[-1] // 2 + 1)
        wanted = operand.with_shape(half if kind == "IRFFT" else full)
        check_type(f"the operand of {kind} with fft_length = {list(lengths)}", operand, wanted)
        if kind == "RFFT":
            return [Tensor(half, f"complex<{operand.dtype}>")]
        return [Tensor(full, dtypes.COMPONENT[operand.dtype] if kind == "IRFFT" else operand.dtype)]

    @classmethod
    def flops(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> int:
        return 8 * operands[0].size * math.prod(max(length.bit_length() - 1, 0) for length in attrs.fft_length)

    def dimension_rule(self) -> DimensionRule:
        rank = tensor_of(self.operand).rank
        return aligned(self, whole=range(rank - len(self.fft_length), rank))
