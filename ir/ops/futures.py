"""Starting a collective or a slice, and waiting for it later."""

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.errors import require
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.constraints import check_region
from lazyhlo.ir.text.syntax import split_list
from lazyhlo.ir.types import Foreign, parse_type, show_types

_FUTURE = "!stablehlo.future"


class AsyncStartOp(LazyOp):
    """Starts `body`, which holds one collective or slicing op, and gives a future of its results."""

    name = "lazy.async_start"
    region_names = ("body",)
    effectful = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_region("body", regions[0], operands, None)
        require(regions[0].outputs, "needs its body to return something")
        return [Foreign(f"{_FUTURE}<{show_types(regions[0].outputs)}>")]


class AsyncDoneOp(LazyOp):
    """Waits for a future, and gives what it holds."""

    name = "lazy.async_done"
    operand = Operand()
    takes_any_type = True
    effectful = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        text = operands[0].text
        require(text.startswith(f"{_FUTURE}<"), f"takes a future, but has {text}")
        return [parse_type(item) for item in split_list(text.removeprefix(_FUTURE), "<")]
