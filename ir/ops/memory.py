"""Moving a value between memory spaces."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dimensions import DimensionRule, aligned
from lazyhlo.ir.fields import Bool, Enum
from lazyhlo.ir.op import Emit, LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.custom_call import CustomCallOp
from lazyhlo.ir.signature import MEMORY_SPACES
from lazyhlo.ir.text.syntax import split_list
from lazyhlo.ir.types import types_of

PLACEMENT_TARGET = "annotate_device_placement"
PLACEMENT_KEY = "_xla_buffer_placement"
KEEP_MARK = "lazy.keep"


class TransferOp(LazyOp):
    """The same value in another memory space. `place-memory` never removes one that has `keep`."""

    name = "lazy.transfer"
    counterpart = None
    operand = Operand()
    space = Enum(choices=MEMORY_SPACES)
    keep = Bool(default=False)
    destination = "space"

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return operands

    @classmethod
    def decompose(cls, emit: Emit, operands: Sequence[SSAValue], attrs: Attrs) -> Sequence[SSAValue]:
        extra = dict(attrs.extra)
        frontend = [*split_list(extra.get("mhlo.frontend_attributes", "{}"), "{"), f'{PLACEMENT_KEY} = "{attrs.space}"']
        extra["mhlo.frontend_attributes"] = f"{{{', '.join(frontend)}}}"
        if attrs.keep:
            extra[KEEP_MARK] = ""
        return emit(
            CustomCallOp,
            *operands,
            call_target_name=PLACEMENT_TARGET,
            has_side_effect=True,
            extra=list(extra.items()),
            result_types=types_of(operands),
        )

    def dimension_rule(self) -> DimensionRule:
        return aligned(self)
