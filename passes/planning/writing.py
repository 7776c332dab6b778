"""Writing a planned graph so that XLA keeps the plan: it must run the stages in order, and merge nothing across them.

On an accelerator an `optimization_barrier` between each stage and the next does that. XLA:CPU drops barriers before it
schedules (jaxlib 0.10), and fills every buffer that depends on nothing at the very start. So there each stage is a
function that may not be inlined, and each call takes a scalar from the one before. Neither way computes anything with
the program's values, so neither can change a result.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.functions import FuncOp
from lazyhlo.ir.module import Module, copy_op, functions_of, graph_of
from lazyhlo.ir.types import Tensor, type_of, types_of
from lazyhlo.ir.xdsl_adapter import append_op, new_op, operands_of, ops_of, set_name
from lazyhlo.passes.analysis.tasks import Task, reads_of
from lazyhlo.passes.planning.problem import Problem, Transfer

NOT_INLINEABLE = (("mhlo.frontend_attributes", '{inlineable = "false"}'),)
STAGE_PREFIX = "planned_stage_"
_LARGEST_COPIED_CONSTANT = 1024
Values = dict[SSAValue, SSAValue]
Staged = Mapping[Block, tuple[Problem, Sequence[Sequence[Task]]]]


class Stage(NamedTuple):
    tasks: Sequence[Task]
    inputs: list[int]
    outputs: list[int]
    """What it writes for later stages, or as a result."""


def write_module(module: ModuleOp, staged: Staged) -> Module:
    """A copy of `module` in which each block of `staged` runs in the stages given for it."""
    writer = _ModuleWriter(module, staged)
    copies = [writer.copy(op, {}) for op in ops_of(module.body.block)]
    return Module([*copies, *writer.functions], module.attributes)


def replace_contents(module: ModuleOp, source: ModuleOp) -> None:
    """Move the graph and the functions of `source` into `module`, in place of its own."""
    module.body.detach_block(0)
    module.body.add_block(source.body.detach_block(0))


class _ModuleWriter:
    def __init__(self, module: ModuleOp, staged: Staged) -> None:
        self.staged, self.graph = staged, graph_of(module)
        self.functions: list[FuncOp] = []
        taken = functions_of(module)
        self.names = (name for name in (f"{STAGE_PREFIX}{number}" for number in count()) if name not in taken)

    def copy(self, op: Operation, mapping: Values) -> Operation:
        if not any(region.block in self.staged for region in op.regions):
            return copy_op(op, mapping)  # type: ignore[no-any-return]
        regions = [Region(self.copy_block(region.block, dict(mapping))) for region in op.regions]
        operands, types = [mapping[value] for value in operands_of(op)], [value.type for value in op.results]
        copy = new_op(type(op), operands, types, op.properties.copy(), regions, op.location)
        mapping.update(zip(op.results, copy.results, strict=True))
        return copy

    def copy_block(self, block: Block, mapping: Values) -> Block:
        copy = Block(arg_types=[argument.type for argument in block.args])
        for old, new in zip(block.args, copy.args, strict=True):
            mapping[old] = new
            set_name(new, old.name_hint)
        if block in self.staged:
            problem, stages = self.staged[block]
            _BlockWriter(self, problem, copy, mapping).write(stages)
        else:
            for op in ops_of(block):
                append_op(copy, copy_op(op, mapping))
        return copy


class _BlockWriter:
    def __init__(self, module: _ModuleWriter, problem: Problem, block: Block, outer: Values) -> None:
        self.module, self.problem, self.graph, self.block, self.outer = module, problem, problem.graph, block, outer
        self.latest = {number: outer[value] for value, number in self.graph.numbers.items() if value in outer}
        self.positions = {op: position for position, op in enumerate(ops_of(self.graph.block))}
        self.constants: Values = {}

    def write(self, groups: Sequence[Sequence[Task]]) -> None:
        # XLA must still see how a loop counts, so that stays outside the stages.
        counting = dict.fromkeys(task for tasks in groups for task in tasks if self.is_counting(task))
        self.write_tasks(list(counting), self.block, self.latest, self.constant)
        stages = list(self.with_ports([[task for task in tasks if task not in counting] for tasks in groups]))[::-1]
        if self.problem.target.obeys_barriers:
            self.write_between_barriers(stages)
        else:
            turn = self.append(ops.ConstantOp.build(value=np.array(True))).result
            for stage in stages:
                turn = self.write_as_call(stage, turn)
        # An argument that is returned as it came must be seen to be, or a loop would copy it on each trip.
        mapping = {self.graph.values[buffer]: self.latest[buffer] for buffer in self.graph.results} | self.outer
        self.write_ops(ops_of(self.graph.block)[-1:], self.block, mapping, self.constant)

    def is_counting(self, task: Task) -> bool:
        graph = self.graph
        if graph.block is self.module.graph.body or task.has_effects or any(graph.producers[b] for b in task.inputs):
            return False
        return all(_is_index(graph.values[buffer]) for buffer in (*task.inputs, *task.outputs))

    def with_ports(self, groups: Sequence[Sequence[Task]]) -> Iterator[Stage]:
        """The stages of `groups` with the buffers that enter and leave each, the last stage first."""
        needed = set(self.graph.results)
        for tasks in filter(None, reversed(groups)):
            written = dict.fromkeys(buffer for task in tasks for buffer in task.outputs)
            inputs = dict.fromkeys(buffer for task in tasks for buffer in task.inputs if buffer not in written)
            yield Stage(tasks, list(inputs), [buffer for buffer in written if buffer in needed])
            needed.difference_update(written)
            needed.update(inputs)

    def write_between_barriers(self, stages: Sequence[Stage]) -> None:
        for index, stage in enumerate(stages):
            crossing = dict.fromkeys([*stages[index - 1].outputs, *stage.inputs] if index else ())
            if buffers := list(filter(self.takes_barrier, crossing)):
                barrier = self.append(ops.OptimizationBarrierOp.build(*(self.latest[buffer] for buffer in buffers)))
                self.latest.update(zip(buffers, barrier.results, strict=True))
            self.write_tasks(stage.tasks, self.block, self.latest, self.constant)

    def takes_barrier(self, buffer: int) -> bool:
        value = self.graph.values[buffer]
        return isinstance(type_of(value), Tensor) and not _is_index(value) and not _is_small_constant(value)

    def write_as_call(self, stage: Stage, turn: SSAValue) -> SSAValue:
        body, operands = Block(arg_types=[turn.type]), [turn]
        constants: Values = {}

        def parameter(operand: SSAValue) -> SSAValue:
            operands.append(operand)
            return body.insert_arg(operand.type, len(body.args))

        def constant(value: SSAValue) -> SSAValue:
            if value not in constants and _is_small_constant(value):
                append_op(body, copy_op(value.owner, constants))
            return constants.get(value) or constants.setdefault(value, parameter(self.constant(value)))

        values = self.graph.values
        local = {
            b: constant(values[b]) if _is_small_constant(values[b]) else parameter(self.latest[b]) for b in stage.inputs
        }
        self.write_tasks(stage.tasks, body, local, constant)
        results = [body.args[0], *(local[buffer] for buffer in stage.outputs)]
        append_op(body, ops.ReturnOp.build(*results))
        function = FuncOp.build(next(self.module.names), body, self.module.graph.location)
        self.module.functions.append(function)
        call = ops.CallOp.build(
            *operands, callee=function.sym_name, extra=NOT_INLINEABLE, result_types=types_of(results)
        )
        turn, *outputs = self.append(call).results
        self.latest.update(zip(stage.outputs, outputs, strict=True))
        return turn

    def write_tasks(
        self, tasks: Sequence[Task], block: Block, latest: dict[int, SSAValue], constant: Callable[[SSAValue], SSAValue]
    ) -> None:
        values, mapping = self.graph.values, Values()
        for task in tasks:
            if isinstance(task, Transfer):
                transfer = ops.TransferOp.build(latest[task.inputs[0]], space=task.space, keep=True)
                append_op(block, transfer)
                latest[task.outputs[0]] = transfer.result
            else:
                mapping.update((values[buffer], latest[buffer]) for buffer in task.inputs)
                self.write_ops(task.ops, block, mapping, constant)
                latest.update((buffer, mapping[values[buffer]]) for buffer in task.outputs)

    def write_ops(
        self, group: Sequence[Operation], block: Block, mapping: Values, constant: Callable[[SSAValue], SSAValue]
    ) -> None:
        for op in sorted([*self.views_behind(group, mapping), *group], key=self.positions.__getitem__):
            if isinstance(op, ops.ConstantOp) and op in self.graph.views:
                mapping[op.result] = constant(op.result)
            else:
                append_op(block, self.module.copy(op, mapping))

    def views_behind(self, group: Iterable[Operation], known: Values) -> set[Operation]:
        found, pending = set[Operation](), list(group)
        while pending:
            for value in reads_of(pending.pop()):
                view: Any = value.owner
                if view in self.graph.views and value not in known and view not in found:
                    found.add(view)
                    pending.append(view)
        return found

    def constant(self, value: SSAValue) -> SSAValue:
        if value not in self.constants:
            self.append(copy_op(value.owner, self.constants))
        return self.constants[value]

    def append(self, op: Any) -> Any:
        append_op(self.block, op)
        return op


def _is_index(value: SSAValue) -> bool:
    type_ = type_of(value)
    return isinstance(type_, Tensor) and type_.rank == 0 and type_.dtype in dtypes.INTEGER


def _is_small_constant(value: SSAValue) -> bool:
    op = value.owner
    return isinstance(op, ops.ConstantOp) and (
        op.attrs.value.is_splat or type_of(value).nbytes <= _LARGEST_COPIED_CONSTANT
    )
