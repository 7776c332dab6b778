"""The order in which `optimize` runs the families of rules, and the targets on which each pays."""

from collections import Counter
from collections.abc import Collection
from contextlib import nullcontext, suppress
from enum import Enum
from functools import partial
from types import ModuleType

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.errors import Error, UsageError, did_you_mean, excerpt
from lazyhlo.ir.partitioning import partition_count
from lazyhlo.passes.canonicalize import EXACT_RULES
from lazyhlo.passes.cse import CommonSubexpressionElimination
from lazyhlo.passes.framework.driver import rewrite
from lazyhlo.passes.framework.matching import forget_notes
from lazyhlo.passes.framework.rules import Rule
from lazyhlo.passes.framework.statistics import count, counting_into
from lazyhlo.passes.framework.target import target
from lazyhlo.passes.guards.calls import flatten
from lazyhlo.passes.layers.sharing import share_layers
from lazyhlo.passes.planning.pending import is_short_of_memory
from lazyhlo.passes.rewrites import (
    algebra,
    broadcasts,
    chains,
    convolutions,
    filters,
    folding,
    fusion,
    indexing,
    layouts,
    loop_products,
    loops,
    movement,
    narrow_floats,
    normalization,
    pieces,
    pooling,
    products,
    reductions,
    repeats,
    rows,
    scheduling,
    siblings,
    sorting,
)
from lazyhlo.passes.rewrites.costs import sizing_pieces


class Where(Enum):
    EVERYWHERE = "every target"
    """The rule plainly removes work."""
    CPU = "CPU"
    ONE_CPU = "CPU, unsharded"
    """The rule merges or splits dimensions, which could make the partitioner move data between devices."""


# Each file of rules, and where they pay.
WHERE: dict[ModuleType, Where] = {
    **dict.fromkeys([folding, broadcasts, movement, algebra, sorting], Where.EVERYWHERE),
    **dict.fromkeys([normalization, indexing, loops, narrow_floats, siblings, convolutions], Where.CPU),
    **dict.fromkeys([layouts, pooling, fusion], Where.CPU),
    **dict.fromkeys([pieces, chains, loop_products, products, rows, reductions, scheduling], Where.ONE_CPU),
    **dict.fromkeys([repeats, filters], Where.ONE_CPU),
}
FAMILIES: dict[str, ModuleType] = {file.__name__.rpartition(".")[2].replace("_", "-"): file for file in WHERE}
RULES: dict[str, Rule] = {rule.name: rule for file in WHERE for rule in file.family}

# A plan would have to recompute the stacks that batched products add.
_LEFT_TO_THE_PLANNER = {"roll-loops", "batch-loop-products"}
_NOT_ON_A_MESH = {"overwrite-all"}
_TIDYING = (folding, broadcasts, movement, algebra)
# Each stage runs to a fixed point, together with the tidying rules.
STAGES: tuple[tuple[ModuleType, ...], ...] = (
    (repeats, normalization, indexing, loops),
    # Equal ops are merged by now, so these can tell which values have a single user.
    (chains, loop_products),
    # Only the values that are still large are cut, before any op takes a form that hides its dimensions.
    (pieces, filters, sorting),
    (narrow_floats, siblings, convolutions),
    (products,),
    # The transposes that products and convolutions need are all there, and can cancel.
    (layouts, loops),
    (pooling, rows, reductions),
    (fusion, scheduling),
)


def rules_named(names: Collection[str]) -> set[str]:
    """The rules that have these names, or are of families that have them."""
    for name in names:
        if name not in RULES and name not in FAMILIES:
            raise UsageError(f"optimize has no rule '{excerpt(name)}'{did_you_mean(name, [*RULES, *FAMILIES])}")
    return {*(RULES.keys() & names), *(rule.name for name in FAMILIES.keys() & names for rule in FAMILIES[name].family)}


def run_stages(module: ModuleOp, names: Collection[str], most_calls: int, least_layers: int) -> None:
    """Apply those of the named rules that pay on the target."""
    places, is_whole = {Where.EVERYWHERE}, partition_count(module) == 1
    if target().platform == "cpu":
        places |= {Where.CPU, Where.ONE_CPU} if is_whole else {Where.CPU}
        # XLA will inline the calls too. A program that is too large for that keeps them.
        with counting_into(Counter()), suppress(Error):
            flatten(module)
    if not is_whole:
        names = set(names) - _NOT_ON_A_MESH
    elif Where.ONE_CPU in places and is_short_of_memory(module):
        names = set(names) - _LEFT_TO_THE_PLANNER
    optimize = partial(_run, names=names, places=places)
    with sizing_pieces(module) if Where.ONE_CPU in places else nullcontext():
        if not (most_calls and Where.ONE_CPU in places and share_layers(module, optimize, most_calls, least_layers)):
            optimize(module)


def _run(module: ModuleOp, names: Collection[str], places: set[Where]) -> None:
    def chosen(files: tuple[ModuleType, ...]) -> list[Rule]:
        return [rule for file in files if WHERE[file] in places for rule in file.family if rule.name in names]

    tidying = [*EXACT_RULES, *chosen(_TIDYING)]
    for stage in STAGES:
        rules, changes = chosen(stage), 0
        for rule in rules:
            if not rule.records and (places_changed := rule.function(module)):
                count(rule.name, places_changed)
                changes += places_changed
        local = [rule for rule in rules if rule.records]
        is_tidy = stage is not STAGES[0] and not changes
        start_at = tuple(record for rule in local for record in rule.records) if is_tidy else None
        if local or stage is STAGES[0]:
            changes += rewrite(module, [*tidying, *local], start_at=start_at)
        if changes and stage is not STAGES[-1]:
            with counting_into(Counter()):
                CommonSubexpressionElimination().apply_typed(module)
    forget_notes(module)
