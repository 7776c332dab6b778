"""The budget that a later pass of the running pipeline will plan for."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.contexts import setting

if TYPE_CHECKING:
    from lazyhlo.passes.planning.report import PlanReport, SplitRegion


@dataclass
class PendingBudget:
    """A budget, and what the optimiser has done towards it."""

    bytes: int
    regions: tuple["SplitRegion", ...] = ()
    """Those that the optimiser has split."""
    account: "PlanReport | None" = None
    """The figures of the whole program, if the regions were split for the budget and not for speed."""
    is_planned: bool = False


_pending: ContextVar[PendingBudget | None] = ContextVar("pending", default=None)


def pending_budget() -> PendingBudget | None:
    budget = _pending.get()
    return None if budget is None or budget.is_planned else budget


def is_short_of_memory(module: ModuleOp) -> bool:
    """Whether a memory budget that comes later will need a plan for `module`."""
    if (budget := pending_budget()) is None:
        return False
    from lazyhlo.passes.alias_buffers import expected_aliases
    from lazyhlo.passes.analysis.liveness import analyse_liveness

    return analyse_liveness(module, expected_aliases(module)).peak_bytes > budget.bytes


def planning_for(budget: PendingBudget | None) -> AbstractContextManager[None]:
    return setting(_pending, budget)
