"""Cutting units into parts that can be called one after another.

Each value gets a *level*. What a unit takes from another is one level later. Within an even level a tower's layers run
from first to last, as in a forward pass, and within an odd one from last to first. A part is a unit's ops of one level.
A cut goes only through values that XLA would store anyway, and each part repeats the other ops that it needs.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xdsl.ir import Block, BlockArgument, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.functions import FuncOp
from lazyhlo.ir.module import copy_op, graph_of
from lazyhlo.ir.xdsl_adapter import append_op, ops_of
from lazyhlo.passes.analysis.likeness import inputs_of
from lazyhlo.passes.layers.keeping import Needs, repeated_ops, stored_ops
from lazyhlo.passes.layers.units import Result, Source, Unit

# An encoder and a decoder, forward, backward and with an update, take about twelve.
MOST_LEVELS = 32
_Caller = Callable[[FuncOp, Sequence[SSAValue]], Sequence[SSAValue]]


class Part(NamedTuple):
    level: int
    unit: Unit
    function: FuncOp
    inputs: list[SSAValue]
    """The unit's values that it takes: parameters, and outputs of earlier parts."""
    outputs: list[SSAValue]
    positions: list[int]
    """Which of the unit's results its first outputs are."""


def cut(units: Sequence[Unit]) -> list[Part] | None:
    """The parts in the order of running, if there is one."""
    levels = earliest_levels(units)
    if levels is None:
        return None
    due = {unit: [levels[value] for value in graph_of(unit.module).returned] for unit in units}
    _put_off_updates(units[0], due)
    return sorted((part for unit in units for part in _parts(unit, levels, due[unit])), key=lambda part: part.level)


def _put_off_updates(rest: Unit, due: dict[Unit, list[int]]) -> None:
    """A result that waits for no layer comes last, when the layers have read the parameter that it may overwrite."""
    last = max(level + (unit is not rest) for unit, levels in due.items() for level in levels)
    read = {source for unit in due for sources in unit.sources for source in sources}
    due[rest] = [level if level or Result(rest, 0, at) in read else last for at, level in enumerate(due[rest])]


def earliest_levels(units: Sequence[Unit]) -> dict[SSAValue, int] | None:
    """The first level at which each value can be had, or None if the layers wait for each other in no simple order."""
    levels = defaultdict[SSAValue, int](int)
    graphs = {unit: graph_of(unit.module) for unit in units}
    wiring = {unit: [(inputs_of(op), op.results) for op in ops_of(graphs[unit].body)[:-1]] for unit in units}
    returned = {unit: graphs[unit].returned for unit in units}

    def arrival(unit: Unit, sources: Sequence[Source]) -> int:
        results = [(copy, source) for copy, source in enumerate(sources) if isinstance(source, Result)]
        ready = [(levels[returned[source.unit][source.position]], copy, source) for copy, source in results]
        level = max([at + (source.unit is not unit) for at, _, source in ready], default=0)
        gaps = [copy - source.copy for at, copy, source in ready if source.unit is unit and at == level]
        is_in_time = all(gap < 0 if level % 2 else gap > 0 for gap in gaps)
        return level + (not is_in_time)

    has_changed = True
    while has_changed:
        has_changed = False
        for unit in units:
            for parameter, sources in zip(graphs[unit].body.args, unit.sources, strict=True):
                if (level := arrival(unit, sources)) > MOST_LEVELS:
                    return None
                if level > levels[parameter]:
                    levels[parameter], has_changed = level, True
            for inputs, results in wiring[unit]:
                levels.update(dict.fromkeys(results, max(map(levels.__getitem__, inputs), default=0)))
    return levels


def _parts(unit: Unit, earliest: dict[SSAValue, int], due: Sequence[int]) -> list[Part]:
    """`due` has the level at which each of the unit's results is given."""
    graph = graph_of(unit.module)
    stored = stored_ops(graph.body)
    if unit.copies > 1:
        weights = {x for x, sources in zip(graph.body.args, unit.sources, strict=True) if _are_inputs(sources)}
        stored -= repeated_ops(graph.body, stored, _place(unit, earliest, due, stored)[2], weights)
    members, kept, _ = _place(unit, earliest, due, stored)
    positions = defaultdict[int, list[int]](list)
    for position, level in enumerate(due):
        positions[level].append(position)
    parts: list[Part] = []
    for level in sorted({*members, *positions}):
        outputs = [graph.returned[position] for position in positions[level]]
        results = {*outputs}
        outputs += [value for value in reversed(kept[level]) if value not in results]
        function, inputs = _function(f"{unit.name}.{len(parts)}", members[level][::-1], outputs)
        parts.append(Part(level, unit, function, inputs, outputs, positions[level]))
    return parts


def _place(
    unit: Unit, earliest: dict[SSAValue, int], due: Sequence[int], stored: set[Any]
) -> tuple[dict[int, list[Any]], dict[int, list[SSAValue]], Needs]:
    """Each level's ops and the values that it keeps for others, both from last to first, and where each is needed."""
    graph = graph_of(unit.module)
    chained = [x for x, sources in zip(graph.body.args, unit.sources, strict=True) if _is_chained(unit, sources)]
    forward = min(map(earliest.__getitem__, chained), default=0)
    needed_at = defaultdict[SSAValue, set[int]](set)
    for value, level in zip(graph.returned, due, strict=True):
        needed_at[value].add(level)
    members, kept = defaultdict[int, list[Any]](list), defaultdict[int, list[SSAValue]](list)
    for op in reversed(ops_of(graph.body)[:-1]):
        levels = {level for value in op.results for level in needed_at[value]}
        if levels and op in stored:
            # What the forward pass could compute waits until it is needed. Later work runs at once, to free its inputs.
            home = min(levels) if earliest[op.results[0]] <= forward else earliest[op.results[0]]
            kept[home] += [value for value in op.results if needed_at[value] - {home}]
            levels = {home}
        for level in levels:
            members[level].append(op)
        for value in inputs_of(op):
            needed_at[value] |= levels
    return members, kept, needed_at


def _are_inputs(sources: Sequence[Source]) -> bool:
    return all(isinstance(source, BlockArgument) for source in sources)


def _is_chained(unit: Unit, sources: Sequence[Source]) -> bool:
    return any(isinstance(source, Result) and source.unit is unit for source in sources)


def _function(name: str, members: list[Any], outputs: list[SSAValue]) -> tuple[FuncOp, list[SSAValue]]:
    own = {*members}
    read = dict.fromkeys([*(value for op in members for value in inputs_of(op)), *outputs])
    inputs = [value for value in read if value.owner not in own]
    body = Block(arg_types=[value.type for value in inputs])
    mapping = dict[SSAValue, SSAValue](zip(inputs, body.args, strict=True))
    for op in members:
        append_op(body, copy_op(op, mapping))
    append_op(body, ops.ReturnOp.build(*map(mapping.__getitem__, outputs)))
    return FuncOp.build(name, body), inputs


def calls_of(parts: Sequence[Part], results: Sequence[Result], call: _Caller) -> list[SSAValue]:
    """Run `call(function, operands)` for each part and layer, and give the values of `results`."""
    known: dict[tuple[Unit, int, SSAValue] | Result, SSAValue] = {}

    def operand(unit: Unit, copy: int, value: SSAValue) -> SSAValue:
        if not isinstance(value, BlockArgument):
            return known[unit, copy, value]
        source = unit.sources[value.index][copy]
        return known[source] if isinstance(source, Result) else source

    for level, unit, function, inputs, outputs, positions in parts:
        for copy in range(unit.copies)[:: -1 if level % 2 else 1]:
            given = call(function, [operand(unit, copy, value) for value in inputs])
            known |= {(unit, copy, value): each for value, each in zip(outputs, given, strict=True)}
            known |= {Result(unit, copy, position): each for position, each in zip(positions, given, strict=False)}
    return [known[result] for result in results]
