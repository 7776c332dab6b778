"""Loops whose trips XLA miscounts, and scans on which it aborts."""

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.passes.analysis.cost import counter_of
from lazyhlo.passes.guards.editing import hide_verdict


def hide_conditions(module: ModuleOp) -> int:
    """XLA's formula for the number of trips is right only for a step of 1."""
    loops = [op for op in walk(module) if type(op) is ops.WhileOp and not _counts_up_by_one(op)]
    for loop in loops:
        hide_verdict(loop.regions[0])
    return len(loops)


def _counts_up_by_one(loop: LazyOp) -> bool:
    counter = counter_of(loop)
    return counter is not None and counter.step == 1 and counter.trips > 0


def scan_in_order(module: ModuleOp) -> int:
    scans = [op for op in walk(module) if type(op) is ops.ScanOp and op.attrs.is_associative]
    for scan in scans:
        scan.attrs = scan.attrs.replace(is_associative=None)
    return len(scans)
