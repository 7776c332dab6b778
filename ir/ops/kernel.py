"""A user's kernel, known to the graph by its name and its types alone."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.fields import Int, String, Symbol, optional
from lazyhlo.ir.op import Emit, LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import OperandGroup
from lazyhlo.ir.ops.custom_call import CustomCallOp

KERNEL_MARK = "lazy.kernel"


class KernelOp(LazyOp):
    """A pure function that is implemented elsewhere. It declares its result types; nothing is allocated for them.

    With `callback`, it is that one of the program's Python functions, which XLA reaches through `handler`.
    """

    name = "lazy.kernel"
    counterpart = None
    inputs = OperandGroup()
    kernel = Symbol()
    callback = optional(Int())
    handler = String(default="xla_ffi_python_cpu_callback")
    lead = "kernel"
    keeps_any_attribute = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return None

    @classmethod
    def decompose(cls, emit: Emit, operands: Sequence[SSAValue], attrs: Attrs) -> Sequence[SSAValue]:
        if attrs.callback is not None:
            index = ("mhlo.backend_config", f"{{index = {attrs.callback} : ui64}}")
            extra = [*attrs.extra, index, ("backend_config", '""')]
            return emit(CustomCallOp, *operands, call_target_name=attrs.handler, extra=extra)
        return emit(CustomCallOp, *operands, call_target_name=attrs.kernel, extra=[*attrs.extra, (KERNEL_MARK, "")])
