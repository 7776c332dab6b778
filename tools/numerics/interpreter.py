"""Running a graph one op at a time.

A whole program gives XLA room to fuse and simplify. That changes rounding between two correct versions, and hides
faults such as dropping `+ 0.0`, which XLA does itself. One op at a time, the bits depend on the graph alone.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.errors import Error, excerpt
from lazyhlo.ir.module import functions_of, graph_of, walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of, position_of
from lazyhlo.tools.numerics.single_ops import Step, Value

Array = np.ndarray[Any, Any]
# It sees each op with the values of its operands and results, and gives the results to go on with.
Watcher = Callable[[LazyOp, list[Value], list[Value]], list[Value]]
# It sees each op with the values of its operands, before any op of its regions or its callee runs.
EntryWatcher = Callable[[LazyOp, list[Value]], None]

_IDENTITIES = (ops.TransferOp, ops.ShardingConstraintOp, ops.OptimizationBarrierOp, ops.ReturnOp)


class Evaluator(Protocol):
    def step(self, op: LazyOp, module: ModuleOp) -> Step:
        """A function from the values so far to the results of `op`."""


class TooLongError(Error):
    """A run took more steps than it was allowed."""


class Interpreter:
    """Runs a module one op at a time. Its types must be known, and it must not change any more."""

    def __init__(self, module: ModuleOp, compiler: Evaluator) -> None:
        self.module, self.compiler = module, compiler
        self.functions = functions_of(module)
        self.steps: dict[Operation, Step] = {}
        self.last_uses: dict[Block, list[tuple[LazyOp, list[SSAValue]]]] = {}
        self.watcher: Watcher | None = None
        self.on_entry: EntryWatcher | None = None
        self.steps_in_loops = self.limit = 0

    def run(
        self, inputs: Sequence[Array], limit: int, watcher: Watcher | None = None, on_entry: EntryWatcher | None = None
    ) -> list[Array]:
        """Run the graph on `inputs`, and give its results.

        `limit` bounds `steps_in_loops`, because a wrong pass or an odd input can make a loop endless.
        """
        self.watcher, self.on_entry, self.limit, self.steps_in_loops = watcher, on_entry, limit, 0
        try:
            return [np.asarray(result) for result in self.run_block(graph_of(self.module).body, inputs, {})]
        except RuntimeError as error:
            raise Error(f"the program failed to run: {excerpt(' '.join(str(error).split()), 400)}") from None

    def run_block(self, block: Block, arguments: Sequence[Value], values: dict[SSAValue, Value]) -> list[Value]:
        if block not in self.last_uses:
            self.last_uses[block] = _last_uses(block)
        values.update(zip(block.args, arguments, strict=True))
        results: list[Value] = []
        for op, dying in self.last_uses[block]:
            operands = [values[operand] for operand in operands_of(op)]
            if self.on_entry:
                self.on_entry(op, operands)
            results = self._run_op(op, operands, values)
            if self.watcher:
                results = self.watcher(op, operands, results)
            values.update(zip(op.results, results, strict=False))
            for value in dying:
                del values[value]
        return results

    def _run_op(self, op: LazyOp, operands: list[Value], values: dict[SSAValue, Value]) -> list[Value]:
        if isinstance(op, _IDENTITIES):
            return operands
        if isinstance(op, ops.ConstantOp):
            return [np.array(op.attrs.value.to_array())]
        if isinstance(op, ops.TupleOp):
            return [tuple(operands)]
        if isinstance(op, ops.GetTupleElementOp):
            return [operands[0][op.attrs.index]]
        if op.callee:
            return self.run_block(self.functions[getattr(op.attrs, op.callee)].body, operands, {})
        if isinstance(op, ops.WhileOp):
            return self._run_loop(op, operands, values)
        if isinstance(op, ops.IfOp | ops.CaseOp):
            index = int(np.asarray(operands[0]))
            index = 1 - index if isinstance(op, ops.IfOp) else index if 0 <= index < len(op.regions) else -1
            return self.run_block(op.regions[index].block, (), values)
        if op not in self.steps:
            self.steps[op] = self.compiler.step(op, self.module)
        return self.steps[op](values)

    def _run_loop(self, loop: LazyOp, state: list[Value], values: dict[SSAValue, Value]) -> list[Value]:
        condition, body = (region.block for region in loop.regions)
        while np.asarray(self.run_block(condition, state, values)[0]):
            state = self.run_block(body, state, values)
            self.steps_in_loops += len(self.last_uses[condition]) + len(self.last_uses[body])
            if self.steps_in_loops > self.limit:
                raise TooLongError(f"a loop has not ended after {self.limit:,} ops", position_of(loop))
        return state


def _last_uses(block: Block) -> list[tuple[LazyOp, list[SSAValue]]]:
    """Each op, with the block's values that nothing reads after it."""
    body = ops_of(block)
    own = {*block.args, *(result for op in body for result in op.results)}
    found = []
    for op in reversed(body):
        touched = [value for inner in [op, *(walk(op) if op.regions else ())] for value in operands_of(inner)]
        dying = own.intersection([*touched, *op.results])
        own -= dying
        found.append((op, list(dying)))
    return found[::-1]
