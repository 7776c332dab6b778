"""Replacing a run by a `lazy.while`. What differs from trip to trip is worked out from the trip's number."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.passes.analysis.likeness import inputs_of
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.rewrites.op_kinds import GENERATING
from lazyhlo.passes.rolling.runs import Read
from lazyhlo.passes.rolling.traffic import Column, Traffic


def write_loop(traffic: Traffic) -> list[SSAValue]:
    """Put a loop in the place of the run. Gives the stacks from which later ops now slice each trip's values."""
    work, run = traffic.work, traffic.run
    build = Build(work.ops[run.start])
    # A column's last values leave the loop as variables, like those that later trips read.
    kept = {column: run.trips - trips[0] for column, trips in traffic.uses.items() if column not in traffic.stacked}
    initial: dict[tuple[Column, int], SSAValue] = {}
    for column in dict.fromkeys([*traffic.lags, *kept]):
        read = traffic.lags.get(column, 0)
        for lag in range(1, max(read, kept.get(column, 0)) + 1):
            is_read = lag <= read
            initial[column, lag] = traffic.value(column, -lag) if is_read else _empty(build, traffic.value(column, 0))
    rows = {column: traffic.rows_of(column) for column in traffic.stacked}
    empty = [_empty(build, traffic.value(column, 0), max(rows[column]) + 1) for column in rows]

    def body(inside: Build, trip: SSAValue, *variables: SSAValue) -> list[SSAValue]:
        writer = _Body(traffic, build, inside, trip)
        values = writer.write(dict(zip(initial, variables, strict=False)))
        stacks = []
        for column, stack in zip(rows, variables[len(initial) :], strict=True):
            here = _at(inside, work.ops[run.start + column.place])
            row = here.reshape(values[column, 0], [1, *shape_of(stack)[1:]])
            stacks.append(here.dynamic_update(stack, row, {0: writer.index(rows[column])}))
        return [*(values[column, lag - 1] for column, lag in initial), *stacks]

    results = build.repeat(run.trips, [*initial.values(), *empty], body)
    last, stacks = (
        dict(zip(initial, results, strict=False)),
        dict(zip(traffic.stacked, results[len(initial) :], strict=True)),
    )
    replacements = {
        (old := traffic.value(column, trip)): (
            build.reshape(build.slice(stacks[column], {0: range(row := rows[column][trip], row + 1)}), shape_of(old))
            if column in stacks
            else last[column, run.trips - trip]
        )
        for column, trips in traffic.uses.items()
        for trip in trips
    }
    for op in reversed(work.ops[run.start : run.stop]):
        work.erase(op)
    for old, new in replacements.items():
        old.replace_all_uses_with(new)
    return list(stacks.values())


def _empty(build: Build, like: SSAValue, *leading: int) -> SSAValue:
    return build.full([*leading, *shape_of(like)], 0, tensor_of(like).dtype)


class _Located(Build):
    """Gives its ops a location other than its anchor's."""

    location: Any

    def op(self, record: Any, /, *operands: SSAValue, **fields: Any) -> Sequence[SSAValue]:
        return self.insert(record.build(*operands, location=self.location, **fields))


def _at(build: Build, op: Any) -> Build:
    located = _Located(build.anchor)
    located.location = op.location
    return located


class _Body:
    def __init__(self, traffic: Traffic, before: Build, inside: Build, trip: SSAValue) -> None:
        self.traffic, self.before, self.inside, self.trip = traffic, before, inside, trip
        self.views: dict[tuple[Any, ...], SSAValue] = {}
        self.indices: dict[tuple[int, ...], SSAValue] = {}

    def write(self, values: dict[tuple[Column, int], SSAValue]) -> dict[tuple[Column, int], SSAValue]:
        """Write one trip. `values` has those of the trips before it by column and lag, and gets this trip's."""
        work, run = self.traffic.work, self.traffic.run
        for place in range(run.period):
            numbers = range(run.start + place, run.stop, run.period)
            inputs = []
            for reads in zip(*map(work.reads_of, numbers), strict=True):
                source = self.traffic.source_of(reads[-1].root)
                inputs.append(self.read(values[source] if source else reads[-1].root, reads, is_fixed=not source))
            results = self.work([work.ops[number] for number in numbers], inputs)
            values.update({(Column(place, index), 0): result for index, result in enumerate(results)})
        return values

    def work(self, alike: list[Any], inputs: list[SSAValue]) -> Sequence[SSAValue]:
        """One op that stands for these, one from each trip."""
        op = alike[-1]
        if all(other.attrs is op.attrs for other in alike):
            return self.copy(op, inputs)
        here = _at(self.inside, op)
        starts = dict(enumerate(map(self.index, zip(*(other.edge_padding_low for other in alike), strict=True))))
        return [here.dynamic_update(here.broadcast(inputs[1], shape_of(op.result)), inputs[0], starts)]

    def copy(self, op: Any, inputs: list[SSAValue]) -> Sequence[SSAValue]:
        count = len(op.operands)
        results = self.inside.copy(op, dict(zip(inputs_of(op)[count:], inputs[count:], strict=True)))
        # Two operands may be one value in this trip, and differ in others.
        self.inside.made[-1].operands = inputs[:count]
        return results

    def read(self, value: Any, reads: Sequence[Read], is_fixed: bool) -> SSAValue:
        """Apply the views of `reads` to `value`, which stands for their roots. What `is_fixed` is done beforehand."""
        for alike in zip(*(read.views for read in reads), strict=True):
            key = value, *(view.attrs for view in alike)
            is_same = all(view.attrs is alike[0].attrs for view in alike)
            # A broadcast would have to be stored for the loop to read it.
            is_fixed = is_fixed and is_same and not isinstance(alike[0], GENERATING)
            if key not in self.views:
                mapping = dict.fromkeys(alike[0].operands, value)
                build = self.before if is_fixed else self.inside
                self.views[key] = build.copy(alike[0], mapping)[0] if is_same else self.varying_view(alike, value)
            value = self.views[key]
        return value  # type: ignore[no-any-return]

    def varying_view(self, alike: Sequence[Any], operand: SSAValue) -> SSAValue:
        here, shape = _at(self.inside, alike[0]), shape_of(alike[0].result)
        if isinstance(alike[0], ops.ConstantOp):
            return self.look_up(np.stack([view.value.to_array() for view in alike]))
        starts = map(self.index, zip(*(view.start_indices for view in alike), strict=True))
        return here.dynamic_slice(operand, dict(enumerate(zip(starts, shape, strict=True))))

    def index(self, numbers: tuple[int, ...]) -> SSAValue:
        """An index that is each of `numbers` in turn."""
        if numbers not in self.indices:
            first, step, build = numbers[0], numbers[1] - numbers[0], self.inside
            if any(number != first + step * trip for trip, number in enumerate(numbers)):
                index = self.look_up(np.array(numbers, np.int32))
            elif step:
                index = self.trip if step == 1 else build(ops.MultiplyOp, self.trip, step)
                # With its start outside, the loop is like its neighbours, and they can become a loop of loops.
                index = build(ops.AddOp, index, self.before.constant(first, "i32")) if first else index
            else:
                index = self.before.constant(first, "i32")
            self.indices[numbers] = index
        return self.indices[numbers]

    def look_up(self, table: np.ndarray[Any, Any]) -> SSAValue:
        row = self.inside.dynamic_slice(self.before(ops.ConstantOp, value=table), {0: (self.trip, 1)})
        return self.inside.reshape(row, table.shape[1:])
