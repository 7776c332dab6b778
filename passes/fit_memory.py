"""Reorder, recompute, split and offload values until the graph fits a memory budget.

    %a = lazy.exponential %x                    %a = lazy.exponential %x
    %b = ... %a ...             becomes         %b = ... %a ...
    %c = lazy.add %a, %b                        %d = lazy.exponential %x
                                                %c = lazy.add %d, %b

The ops are then grouped into stages that XLA must run in order. A graph that fits is left alone. The pass holds each
plan to the compiler's figures. Where nothing is compiled it goes by the model in `analysis/liveness.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from lazyhlo.ir.module import copy_module, graph_of
from lazyhlo.ir.result_spaces import result_ports
from lazyhlo.ir.sizes import parse_size
from lazyhlo.passes.alias_buffers import expected_aliases
from lazyhlo.passes.analysis.cost import module_flops
from lazyhlo.passes.analysis.liveness import analyse_liveness
from lazyhlo.passes.canonicalize import Canonicalize
from lazyhlo.passes.cse import CommonSubexpressionElimination
from lazyhlo.passes.dce import DeadCodeElimination
from lazyhlo.passes.features_last import FeaturesLast
from lazyhlo.passes.framework.requests import can_measure, report, run_nested
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.target import target, target_for, targeting
from lazyhlo.passes.framework.typed_pass import TypedPass
from lazyhlo.passes.inline import Inline
from lazyhlo.passes.join_branches import JoinBranches
from lazyhlo.passes.optimize import Optimize
from lazyhlo.passes.planning.fitting import (
    Fitting,
    is_far_too_large,
    least_budget,
    measure_if_possible,
    progress,
    unplanned_account,
)
from lazyhlo.passes.planning.pending import PendingBudget, pending_budget, planning_for
from lazyhlo.passes.planning.planner import Plan, Planner
from lazyhlo.passes.planning.report import BudgetError
from lazyhlo.passes.planning.writing import replace_contents
from lazyhlo.passes.release_stages import ReleaseStages
from lazyhlo.passes.shorten_sums import ShortenSums
from lazyhlo.passes.split_barriers import SplitBarriers

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class FitMemory(TypedPass):
    """Recompute, split and offload values until the graph fits a memory budget."""

    name = "fit-memory"
    runs_in_measurements: ClassVar[bool] = False
    """Each measurement of an earlier pass would cost a whole search."""
    budget: int | str
    platform: str | None = None
    """The platform to plan for. The target's by default."""

    def __post_init__(self) -> None:
        parse_size(self.budget)
        target_for(self.name, self.platform)

    def apply_typed(self, op: ModuleOp) -> None:
        budget = parse_size(self.budget)
        with targeting(target_for(self.name, self.platform)):
            (_fit_by_measuring if can_measure() else _fit_by_model)(op, budget)


def with_budget(passes: Sequence[ModulePass], budget: int | None) -> list[ModulePass]:
    """The pipeline that keeps to `budget` and to its own budgets.

    Its first `fit-memory`, or else a new one at its end, gets the smallest, so that the program is planned only once.
    """
    fitting = {index: pass_ for index, pass_ in enumerate(passes) if isinstance(pass_, FitMemory)}
    if not fitting:
        return [*passes] if budget is None else [*passes, FitMemory(budget)]
    first, budgets = min(fitting), [parse_size(pass_.budget) for pass_ in fitting.values()]
    smallest = min(budgets if budget is None else [*budgets, budget])
    return [*passes[:first], replace(fitting[first], budget=smallest), *passes[first + 1 :]]


def run_within_budget(
    module: ModuleOp, passes: Sequence[ModulePass], run: Callable[[ModuleOp, Sequence[ModulePass]], _Result]
) -> _Result:
    """`run` the pipeline. If it optimises and then misses its budget, start again with less of the optimiser.

    The first try lets the optimiser cut pieces to suit the budget. The second leaves that to the planner, and the third
    does not optimise, since a faster form can take more memory. The error is that of the lower peak of these two,
    which are the same for every budget.
    """
    fit = next((pass_ for pass_ in passes if isinstance(pass_, FitMemory)), None)
    place = passes.index(fit) if fit else 0
    plain = [pass_ for pass_ in passes[:place] if not isinstance(pass_, Optimize)]
    if not fit or len(plain) == place:
        return run(module, passes)
    original, errors = copy_module(module), list[BudgetError]()
    suited = PendingBudget(parse_size(fit.budget))
    for pipeline, pending in ((passes, suited), (passes, PendingBudget(0)), ([*plain, *passes[place:]], None)):
        if errors and pending:
            continue
        try:
            with planning_for(pending):
                return run(module, pipeline)
        except BudgetError as error:
            errors += [] if pending and pending.regions else [error]
        replace_contents(module, copy_module(original))
        module.attributes = original.attributes.copy()
    raise min(errors, key=lambda error: error.smallest_peak)


def _fit_by_measuring(module: ModuleOp, budget: int) -> None:
    earlier = pending_budget() or PendingBudget(budget)
    earlier.is_planned = True
    is_compiled = not earlier.account and not is_far_too_large(module, budget)
    with progress(budget, "compiling"):
        unplanned = measure_if_possible(module) if is_compiled else None
    aliases = unplanned.aliases if unplanned else expected_aliases(module)
    account = earlier.account or unplanned_account(module, budget, aliases, unplanned)
    account = replace(account, budget=budget, split=earlier.regions, compilations=int(is_compiled))
    if unplanned is None or least_budget(module, unplanned) > budget:
        original = copy_module(module)
        _prepare(module)
        fitting = Fitting(Planner(module, target(), aliases), budget, unplanned)
        best = fitting.search()
        if best is None or best.measured is None:
            raise fitting.failure(original)
        account = replace(
            best.plan.describe(account),
            peak_bytes=best.measured.memory.peak_bytes,
            flops=module_flops(best.module),
            compilations=account.compilations + len(fitting.attempts),
        )
        _adopt(module, best.plan, best.module)
    report(account)


def _fit_by_model(module: ModuleOp, budget: int) -> None:
    aliases = expected_aliases(module)
    if _fits(module, aliases, budget):
        return
    _prepare(module)
    if _fits(module, aliases, budget):
        return
    plan = Planner(module, target(), aliases).plan(budget)
    if plan.peak_bytes > budget:
        raise BudgetError(budget, plan.peak_bytes, plan.fixed_bytes, plan.at_peak())
    _adopt(module, plan, plan.write())


def _fits(module: ModuleOp, aliases: Mapping[int, int], budget: int) -> bool:
    return analyse_liveness(module, aliases).peak_bytes <= budget


def _prepare(module: ModuleOp) -> None:
    """Bring the module into the form that the planner works on, which is flat."""
    passes: list[ModulePass] = [ReleaseStages(), Inline(), Canonicalize(), CommonSubexpressionElimination()]
    passes += [DeadCodeElimination(), JoinBranches(), SplitBarriers()]
    if target().needs_features_last:
        passes.append(FeaturesLast())
    if target().platform == "cpu":
        passes.append(ShortenSums())
    run_nested(module, passes)
    # A stage hides the transfer that would say where a result is.
    graph = graph_of(module)
    graph.update_signature(results=result_ports(graph))


def _adopt(module: ModuleOp, plan: Plan, planned: ModuleOp) -> None:
    """Give `module` the contents of `planned`, which `plan` wrote."""
    count("values recomputed", len(plan.recomputed()))
    count("regions split", len(plan.form.regions))
    count("stages", plan.stage_count)
    # The planner tried these on copies. They run again so that dumps and checks see each alone.
    run_nested(module, plan.form.rewrites)
    replace_contents(module, planned)
