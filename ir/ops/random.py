"""Random numbers."""

from collections.abc import Sequence
from typing import Any

from lazyhlo.ir import dtypes
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.errors import require
from lazyhlo.ir.fields import Enum, ResultDtype, ResultShape
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.constraints import check_at_least, check_dtype, check_index_vector, check_scalar, check_type
from lazyhlo.ir.types import Tensor

_STATE_SIZES = {"THREE_FRY": (2,), "PHILOX": (2, 3), "DEFAULT": (2, 3)}
# XLA aborts on the other dtypes that StableHLO allows.
_DRAWN = frozenset({"bf16", "f16", "f32", "f64", "i32", "i64", "ui32", "ui64"})


class RngBitGeneratorOp(LazyOp):
    """From a state, the next state and a tensor of random bits."""

    name = "lazy.rng_bit_generator"
    initial_state = Operand()
    rng_algorithm = Enum(default="DEFAULT", choices=tuple(_STATE_SIZES))
    shape = ResultShape(result=1)
    dtype = ResultDtype(result=1)

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        (state,) = operands
        states = [Tensor([size], "ui64") for size in _STATE_SIZES[attrs.rng_algorithm]]
        require(
            state in states,
            f"needs a state of {' or '.join(map(str, states))} for {attrs.rng_algorithm}, but has {state}",
        )
        check_at_least("shape", attrs.shape, 0)
        bits = Tensor(attrs.shape, attrs.dtype)
        check_dtype("its result", bits, dtypes.INTEGER | dtypes.FLOAT)
        return [state, bits]

    @classmethod
    def flops(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> int:
        return results[1].size


class RngOp(LazyOp):
    """Draws from a hidden state: `UNIFORM` in `[a, b)`, or `NORMAL` with mean `a` and deviation `b`."""

    name = "lazy.rng"
    a = Operand()
    b = Operand()
    output_shape = Operand()
    rng_distribution = Enum(choices=("UNIFORM", "NORMAL"))
    shape = ResultShape()
    effectful = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        a, b, sizes = operands
        check_scalar("a", a)
        check_type("b", b, a)
        allowed = _DRAWN & dtypes.FLOAT if attrs.rng_distribution == "NORMAL" else _DRAWN
        check_dtype(f"the parameters of {attrs.rng_distribution}", a, allowed)
        check_at_least("shape", attrs.shape, 0)
        check_index_vector("the shape operand", sizes, len(attrs.shape))
        return [a.with_shape(attrs.shape)]

    @classmethod
    def flops(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> int:
        return results[0].size
