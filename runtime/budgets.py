"""The bytes that `memory_budget="auto"` stands for."""

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.errors import Error
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.partitioning import partition_count
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.types import type_of
from lazyhlo.runtime.room import free_main_memory
from lazyhlo.runtime.targets import Target

# The rest is for the executable itself, the libraries and the holes in the allocator's heap.
_USABLE_SHARE = 0.9


def budget_in_bytes(budget: int | str | None, module: ModuleOp, target: Target, has_arguments: bool) -> int | None:
    """`budget`, or for `auto` what the fullest device has free. With `has_arguments` the inputs are there already."""
    if not isinstance(budget, str):
        return budget
    devices, graph = partition_count(module), graph_of(module)
    ports = zip(graph.body.args, graph.signature.parameters, strict=True)
    held = sum(type_of(value).nbytes for value, port in ports if has_arguments and port.memory in (None, DEVICE))
    return int(_USABLE_SHARE * _free_bytes(target, devices)) + held // devices


def _free_bytes(target: Target, devices: int) -> int:
    if target.platform == "cpu":
        return free_main_memory() // devices
    local = [] if target.is_compile_only else target.first(devices)
    figures = [each.memory_stats() or {} for each in local if each.process_index == each.client.process_index()]
    if not figures or not all(each.get("bytes_limit") for each in figures):
        raise Error(f"the target {target.name} does not say how much memory it has free, so give the budget as a size")
    return int(min(each["bytes_limit"] - each["bytes_in_use"] for each in figures))
