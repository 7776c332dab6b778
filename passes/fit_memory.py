"""Reorder, recompute and offload values until the graph fits a memory budget.

    %a = lazy.exponential %x                    %a = lazy.exponential %x
    %b = ... %a ...             becomes         %b = ... %a ...
    %c = lazy.add %a, %b                        %d = lazy.exponential %x
                                                %c = lazy.add %d, %b

The ops are then grouped into stages that XLA must run in order. A graph that fits is left alone. On its own the pass
goes by the model in `analysis/liveness.py`; `lazyhlo.compile` holds it to the compiler's figures.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from lazyhlo.ir.module import graph_of
from lazyhlo.ir.sizes import parse_size
from lazyhlo.ir.verifier import ensure_types
from lazyhlo.passes.analysis.liveness import MemoryModel
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.target import target_for
from lazyhlo.passes.planning.plan import BudgetError
from lazyhlo.passes.planning.planner import Draft, Planner


@dataclass(frozen=True)
class FitMemory(ModulePass):
    """Recompute and offload values until the graph fits a memory budget."""

    name = "fit-memory"
    budget: int | str
    platform: str | None = None

    def __post_init__(self) -> None:
        parse_size(self.budget)
        target_for(self.name, self.platform)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ensure_types(op)
        budget, planner = parse_size(self.budget), Planner(op, target_for(self.name, self.platform))
        inlined = planner.plain.scheduler
        peaks = MemoryModel(op).timeline(graph_of(op).body).peak, inlined.model.timeline(inlined.graph.body).peak
        if inlined.fixed_bytes + min(peaks) <= budget:
            return
        draft = planner.draft(budget)
        if draft.peak_bytes > budget:
            raise BudgetError(budget, draft.peak_bytes, draft.fixed_bytes, draft.at_peak())
        _adopt(op, draft)


class ChosenPlan(FitMemory):
    """The pass as the runtime runs it, with a plan that is already made. None leaves the module alone."""

    def __init__(self, budget: int, platform: str, draft: Draft | None) -> None:
        super().__init__(budget, platform)
        self.draft = draft

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.draft:
            _adopt(op, self.draft)


def _adopt(module: ModuleOp, draft: Draft) -> None:
    """Replace the contents of `module` by the planned ones."""
    block = draft.write().body.detach_block(0)
    module.body.detach_block(0)
    module.body.add_block(block)
    parts = list(draft.schedule.with_inner())
    count("values recomputed", len(draft.recomputed()))
    count("stages", sum(len(part.stages) for part in parts))
