"""Large values in pieces, where that is faster or a memory budget needs it.

The CPU maps a program's temporaries afresh at each run once they pass 32 MB, and then pays for clearing each page.
Pieces use the same few pages again and stay in the cache, which can be worth more than the work that they repeat.

A budget's pieces are cut here too, before any op takes a form that hides its dimensions, so that the later rules fit
each op to its piece.
"""

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.module import copy_module, graph_of, walk
from lazyhlo.ir.types import types_of
from lazyhlo.passes.framework.rules import Family
from lazyhlo.passes.framework.statistics import counting_into
from lazyhlo.passes.framework.target import target
from lazyhlo.passes.planning.pending import PendingBudget, is_short_of_memory, pending_budget

if TYPE_CHECKING:
    from lazyhlo.passes.planning.report import SplitRegion

family = Family()

# glibc maps and unmaps a block of more than this, where it would keep a smaller one.
_LARGEST_KEPT = 32 * 2**20
# From the system time of training steps on two cores.
_SECONDS_TO_MAP_A_BYTE = 6e-10
# The estimates are rough, so a split program must promise to take at most this share of the time.
_WORTHWHILE = 0.95


@family.rule()
def run_in_pieces(module: ModuleOp) -> int:
    """The ops around large values run in loops over pieces, if the whole program gains by it or a budget needs it."""
    budget = pending_budget()
    is_large = any(type_.nbytes > _LARGEST_KEPT for op in walk(graph_of(module)) for type_ in types_of(op.results))
    regions = _split_for_speed(module) if is_large else ()
    if budget and not regions and is_short_of_memory(module):
        regions = _split_for_budget(module, budget, is_large)
    if budget and regions:
        budget.regions = regions
    return len(regions)


def _split_for_speed(module: ModuleOp) -> tuple["SplitRegion", ...]:
    # Few programs get here, and the planner is slow to import.
    from lazyhlo.passes.planning.sizing import CACHED_PIECE
    from lazyhlo.passes.planning.writing import replace_contents
    from lazyhlo.passes.split_ops import SplitOps

    split = copy_module(module)
    with counting_into(Counter()):
        regions = SplitOps(_LARGEST_KEPT, CACHED_PIECE).split(split)
    if not regions or is_short_of_memory(split) or _seconds(split) > _WORTHWHILE * _seconds(module):
        return ()
    replace_contents(module, split)
    return tuple(sorted(regions, key=lambda region: -region.bytes))


def _split_for_budget(module: ModuleOp, budget: PendingBudget, is_large: bool) -> tuple["SplitRegion", ...]:
    from lazyhlo.passes.alias_buffers import expected_aliases
    from lazyhlo.passes.planning.fitting import form_for, is_far_too_large, unplanned_account
    from lazyhlo.passes.planning.writing import replace_contents

    # The model can be wrong about a small program, which is quickly measured.
    if not is_large and not is_far_too_large(module, budget.bytes):
        return ()
    aliases = expected_aliases(module)
    if not (form := form_for(module, budget.bytes, aliases)):
        return ()
    budget.account = replace(unplanned_account(module, budget.bytes, aliases), recomputed=form.unstacked)
    replace_contents(module, form.scheduler.module)
    return tuple(form.regions)


def _seconds(module: ModuleOp) -> float:
    from lazyhlo.passes.planning.scheduling import Scheduler

    scheduler, body = Scheduler(module, {}, target()), graph_of(module).body
    mapped = scheduler.model.timeline(body).peak
    return scheduler.seconds(body) + (mapped > _LARGEST_KEPT) * mapped * _SECONDS_TO_MAP_A_BYTE
