"""The arithmetic of ops and programs, through calls, with the body of a loop counted once for each trip."""

from functools import cache
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.decomposition import decomposed
from lazyhlo.ir.module import functions_of, graph_of
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.types import Tensor, types_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of

_LINEAR_ALGEBRA = ("lapack_", "blas_", "cusolver_", "cublas_", "hipsolver_")


class Costs:
    """The flops of the ops in one module, whose types must have been inferred."""

    def __init__(self, module: ModuleOp) -> None:
        self._functions = functions_of(module)
        self._of_function: dict[str, int] = {}

    def of_op(self, op: LazyOp) -> int:
        """The flops of one run of `op`. The dearest branch counts, and a loop of unknown length counts once."""
        if op.callee:
            name = getattr(op.attrs, op.callee)
            if name not in self._of_function:
                self._of_function[name] = self.of_block(self._functions[name].body)
            return self._of_function[name]
        if isinstance(op, ops.CustomCallOp):
            return _library_flops(op)
        if _lacks_a_cost(type(op)):
            with decomposed(op) as (parts, results):
                if results is not None:
                    return sum(map(self.of_op, parts))
        signature = types_of(operands_of(op)), op.attrs, types_of(op.results)
        if not op.regions:
            return op.flops(*signature)
        inner = [self.of_block(region.block) for region in op.regions]
        if isinstance(op, ops.IfOp | ops.CaseOp):
            return max(inner)
        if isinstance(op, ops.WhileOp):
            counter = counter_of(op)
            return sum(inner) * (counter.trips if counter else 1)
        runs = op.region_runs(*signature) or [1] * len(inner)
        return op.flops(*signature) + sum(flops * count for flops, count in zip(inner, runs, strict=True))

    def of_block(self, block: Block) -> int:
        return sum(map(self.of_op, ops_of(block)))


@cache
def _lacks_a_cost(record: Any) -> bool:
    """Whether it is an outside op that does not define `flops`."""
    definer = next(each for each in record.__mro__ if "flops" in vars(each))
    return definer is LazyOp and not record.__module__.startswith("lazyhlo.")


def _library_flops(op: ops.CustomCallOp) -> int:
    """A guess: a factorisation or a solve takes about a product's work, and nothing is known of other code."""
    if not op.call_target_name.startswith(_LINEAR_ALGEBRA):
        return 0
    matrices = [type_ for type_ in types_of(operands_of(op)) if isinstance(type_, Tensor) and type_.rank > 1]
    return max((each.size for each in matrices), default=0) * min(matrices[0].shape[-2:] if matrices else [0])


def module_flops(module: ModuleOp) -> int:
    """The flops of one run of the graph, on all devices together."""
    return Costs(module).of_block(graph_of(module).body)


class LoopCounter(NamedTuple):
    """The loop variable at `position` takes the values `start`, `start + step`, ..., `trips` of them."""

    position: int
    start: int
    step: int
    trips: int


# For each comparison, the sign that the step must have, and what makes the bound exclusive.
_BOUNDS = {"LT": (1, 0), "LE": (1, 1), "GT": (-1, 0), "GE": (-1, -1)}


def counter_of(loop: LazyOp) -> LoopCounter | None:
    """The counter of a `lazy.while` that runs from one constant to another."""
    condition, body = (region.block for region in loop.regions)
    test: Any = results_of(condition)[0].owner
    if not isinstance(test, ops.CompareOp) or test.attrs.comparison_direction not in _BOUNDS:
        return None
    variable, bound = operands_of(test)
    if not isinstance(variable, BlockArgument) or variable.block is not condition:
        return None
    position = variable.index
    update: Any = results_of(body)[position].owner
    if not isinstance(update, ops.AddOp | ops.SubtractOp) or operands_of(update)[0] is not body.args[position]:
        return None
    start, stop, step = (_integer(value, loop) for value in (operands_of(loop)[position], bound, update.operands[1]))
    if start is None or stop is None or step is None:
        return None
    step = step if isinstance(update, ops.AddOp) else -step
    sign, beyond = _BOUNDS[test.attrs.comparison_direction]
    return LoopCounter(position, start, step, max(0, -((start - stop - beyond) // step))) if step * sign > 0 else None


def results_of(block: Block) -> tuple[SSAValue, ...]:
    return operands_of(block.last_op) if isinstance(block.last_op, ops.ReturnOp) else ()


def is_invariant(loop: LazyOp, position: int) -> bool:
    body = loop.regions[1].block
    return results_of(body)[position] is body.args[position]


def _integer(value: SSAValue, loop: LazyOp) -> int | None:
    if isinstance(value, BlockArgument) and value.block.parent_op() is loop and is_invariant(loop, value.index):
        value = operands_of(loop)[value.index]
    return constant_integer(value)


def constant_integer(value: SSAValue) -> int | None:
    owner: Any = value.owner
    if isinstance(owner, ops.ConstantOp) and tensor_of(value).rank == 0 and tensor_of(value).dtype in dtypes.INTEGER:
        return int(owner.attrs.value.to_array())
    return None
