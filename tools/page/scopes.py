"""What each scope of a model costs, with all that lies within it."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.names import scope_of
from lazyhlo.ir.text.printer import value_names
from lazyhlo.ir.types import type_of
from lazyhlo.ir.xdsl_adapter import ops_of
from lazyhlo.passes.analysis.cost import Costs, counter_of
from lazyhlo.passes.analysis.liveness import Liveness
from lazyhlo.passes.analysis.tasks import reads_of
from lazyhlo.tools.profiling.results import Profile


@dataclass
class ScopeCost:
    ops: int = 0
    flops: int = 0
    seconds: float = 0.0
    parameter_bytes: int = 0
    """Of the graph's parameters that it is the first scope to read."""
    value_bytes: int = 0
    """Of all the values that it computes."""
    peak_bytes: int = 0
    """Of those of its parameters and values that are live at the program's peak."""


def enclosing_scopes(scope: str) -> list[str]:
    """`a/b` gives `a` and `a/b`."""
    return list(accumulate(scope.split("/"), "{}/{}".format)) if scope else []


def scope_costs(module: ModuleOp, live: Liveness, profile: Profile | None) -> dict[str, ScopeCost]:
    """Each scope before those within it, and otherwise in the order of the program. A call counts as one op."""
    costs, flops, graph = defaultdict[str, ScopeCost](ScopeCost), Costs(module), graph_of(module)
    names, at_peak = value_names(graph), {value.name: value.bytes for value in live.at_peak}
    unread = set[SSAValue](graph.body.args)

    def visit(block: Block, runs: int) -> None:
        for op in ops_of(block)[:-1]:
            has_bodies = isinstance(op, ops.WhileOp | ops.IfOp | ops.CaseOp)
            scopes = enclosing_scopes(scope_of(op))
            read = unread.intersection(reads_of(op) if scopes else ())
            unread.difference_update(read)
            own_flops = 0 if has_bodies else runs * flops.of_op(op)
            for cost in map(costs.__getitem__, scopes):
                cost.ops += 1
                cost.flops += own_flops
                cost.parameter_bytes += sum(type_of(value).nbytes for value in read)
                cost.value_bytes += sum(type_of(value).nbytes for value in op.results)
                cost.peak_bytes += sum(at_peak.get(names[value], 0) for value in (*read, *op.results))
            counter = counter_of(op) if isinstance(op, ops.WhileOp) else None
            for region in op.regions if has_bodies else ():
                visit(region.block, runs * (counter.trips if counter else 1))

    visit(graph.body, 1)
    for entry in profile.entries if profile else ():
        for scope in enclosing_scopes(entry.scope or ""):
            costs[scope].seconds += entry.seconds
    first = {scope: index for index, scope in enumerate(costs)}
    return dict(sorted(costs.items(), key=lambda item: [first[scope] for scope in enclosing_scopes(item[0])]))
