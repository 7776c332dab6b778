"""A block as XLA will run it: tasks that read and write buffers.

Most ops get no buffer. A *view*, such as a reshape or a broadcast, is read through, and an elementwise op is fused
into its only user. A task is one op that does write a buffer, with those that are fused into it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import functions_of, walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.ops.collectives import CollectiveOp
from lazyhlo.ir.ops.elementwise import ElementwiseOp
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.types import TOKEN, type_of, types_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of
from lazyhlo.passes.analysis.callbacks import is_jax_callback
from lazyhlo.passes.analysis.cost import Costs, is_invariant, results_of
from lazyhlo.passes.analysis.effects import ops_with_effects
from lazyhlo.passes.analysis.shards import Shards

_VIEWS = (ops.ConstantOp, ops.IotaOp, ops.BroadcastInDimOp, ops.BroadcastOp, ops.ReshapeOp, ops.TransposeOp)
_FUSIBLE = (ElementwiseOp, ops.SliceOp, ops.DynamicSliceOp, ops.PadOp, ops.ReverseOp, ops.BitcastConvertOp)
# They work in the buffer of an operand, so one that is a view costs nothing beside the result.
_IN_PLACE = (ops.WhileOp, ops.DynamicUpdateSliceOp, ops.ScatterOp, ops.ConcatenateOp, ops.GatherOp)
_RUN_ONCE = (ops.KernelOp, ops.CallOp, CollectiveOp)
_LAID_OUT = (ops.TransposeOp, ops.BroadcastInDimOp, ops.IotaOp)
_WITH_BODIES = (ops.WhileOp, ops.IfOp, ops.CaseOp, ops.ManualComputationOp)
# In operands of the result's size. A long sum stays in pieces, so that its terms need not all be live at once.
_WIDEST_FUSION = 3.5
_MOST_EFFORT = 4


@dataclass(eq=False)
class Task:
    ops: list[LazyOp]
    """In order, ending in the one that writes the outputs. Views are not listed."""
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    flops: int = 0
    scratch: int = 0
    """The bytes that it needs only while it runs."""
    laid_out: int = 0
    """The part of that which goes to copies of its operands. The rest is for its bodies."""
    has_effects: bool = False
    can_repeat: bool = True
    reusable: tuple[int, ...] = ()
    """The inputs that it could write its output over."""


@dataclass
class TaskGraph:
    """Buffers are numbered, and these lists are indexed by their numbers."""

    block: Block
    tasks: list[Task] = field(default_factory=list)
    values: list[SSAValue] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    """The bytes that a buffer adds to the block's temporaries: none for its arguments and results."""
    producers: list[Task | None] = field(default_factory=list)
    numbers: dict[SSAValue, int] = field(default_factory=dict)
    views: set[Operation] = field(default_factory=set)
    results: set[int] = field(default_factory=set)

    def add_buffer(self, value: SSAValue, size: int = 0, producer: Task | None = None) -> int:
        self.numbers[value] = len(self.values)
        self.values.append(value)
        self.sizes.append(size)
        self.producers.append(producer)
        return self.numbers[value]


class ModuleFacts:
    """What the analyses know of a module, until it is changed."""

    def __init__(self, module: ModuleOp) -> None:
        self.functions = functions_of(module)
        self.effects = ops_with_effects(module)
        self.costs = Costs(module)
        shards = Shards(module)
        self.bytes_of, self.splits_of = shards.bytes_of, shards.splits_of

    def bodies_of(self, op: LazyOp) -> list[Block]:
        """The blocks that `op` runs on whole tensors."""
        if op.callee:
            return [self.functions[getattr(op.attrs, op.callee)].body]
        return [region.block for region in op.regions] if isinstance(op, _WITH_BODIES) else []


def is_fusible(op: Operation) -> bool:
    return isinstance(op, _FUSIBLE)


def reads_of(op: Operation) -> Iterable[SSAValue]:
    """The operands of `op`, and the values that its regions take from outside."""
    if not op.regions:
        return operands_of(op)
    inside = walk(op)
    blocks = {inner.parent for inner in inside}
    captured = [value for inner in inside for value in operands_of(inner) if _block_of(value) not in blocks]
    return dict.fromkeys([*operands_of(op), *captured])


def _block_of(value: SSAValue) -> Block | None:
    return value.owner if isinstance(value.owner, Block) else value.owner.parent


def find_tasks(block: Block, facts: ModuleFacts, peak_of: Callable[[Block], int]) -> TaskGraph:
    """Group the ops of `block` into tasks. `peak_of` gives the temporaries of a loop's body, a branch or a function."""
    graph, returned = TaskGraph(block), set(results_of(block))
    body = [op for op in ops_of(block) if not isinstance(op, ops.ReturnOp)]
    # The buffers behind each value, if nothing were fused.
    behind: dict[SSAValue, tuple[SSAValue, ...]] = {}
    reads: dict[Operation, tuple[SSAValue, ...]] = {}
    # The arithmetic that each element of a view takes.
    effort: dict[SSAValue, int] = {}
    for op in body:
        reads[op] = tuple({source: None for value in reads_of(op) for source in behind.get(value, (value,))})
        if isinstance(op, ops.OptimizationBarrierOp) and TOKEN not in types_of(op.results):
            graph.views.add(op)
            behind.update((new, behind.get(old, (old,))) for old, new in zip(operands_of(op), op.results, strict=True))
            continue
        work = is_fusible(op) + sum(effort.get(value, 0) for value in operands_of(op))
        if isinstance(op, ops.MaterializeOp):
            is_view = _is_stored(op.operand)
        else:
            is_view = _is_view(op) or _is_generated(op, reads[op], work)
        if is_view and op.result not in returned:
            graph.views.add(op)
            effort[op.result] = work if type_of(op.result).nbytes > 16 else 0
            behind[op.result] = reads[op]
    returned = {source for value in returned for source in behind.get(value, (value,))}
    for group in _fuse([op for op in body if op not in graph.views], reads, returned, facts):
        root, inner = group[-1], {value for op in group[:-1] for value in op.results}
        sources = {value: None for op in group for value in reads[op] if value not in inner}
        inputs = [graph.numbers[value] if value in graph.numbers else graph.add_buffer(value) for value in sources]
        task = Task(group, tuple(inputs), (), sum(map(facts.costs.of_op, group)), has_effects=root in facts.effects)
        task.can_repeat = not task.has_effects and can_repeat(root)
        bodies = facts.bodies_of(root)
        task.laid_out = (_captured_bytes if bodies else _copied_bytes)(root, graph.views, facts)
        task.scratch = task.laid_out + max(map(peak_of, bodies), default=0)
        sizes = [0 if value in returned or _is_free(value) else facts.bytes_of(value) for value in root.results]
        task.outputs = tuple(map(graph.add_buffer, root.results, sizes, [task] * len(sizes)))
        if all(isinstance(op, ElementwiseOp) for op in group):
            direct = {value for op in group for value in operands_of(op) if value.type is root.result.type}
            task.reusable = tuple(graph.numbers[value] for value in sources if value in direct)
        graph.tasks.append(task)
    graph.results = {graph.numbers[value] for value in returned if value in graph.numbers}
    return graph


def _is_view(op: LazyOp) -> bool:
    if isinstance(op, ops.CustomCallOp):
        return op.attrs.call_target_name == "Sharding" and len(op.results) == 1
    return isinstance(op, _VIEWS) or type(op) in (ops.ShardingConstraintOp, ops.TupleOp, ops.GetTupleElementOp)


def _is_stored(value: SSAValue) -> bool:
    """Whether `value` has a buffer even without a `lazy.materialize`, which is otherwise the op that writes it."""
    source = value.owner
    while isinstance(source, ops.ReshapeOp):
        source = source.operand.owner
    return isinstance(source, ops.MaterializeOp) or not isinstance(source, (*_FUSIBLE, *_VIEWS))


def can_repeat(op: LazyOp) -> bool:
    """Whether a plan may run `op` again: it holds no communication, and calls no Python."""
    if isinstance(op, ops.TransferOp):
        return bool(op.attrs.space == DEVICE)
    return not any(isinstance(inner, _RUN_ONCE) or is_jax_callback(inner) for inner in [op, *walk(op)])


def _is_generated(op: LazyOp, reads: tuple[SSAValue, ...], effort: int) -> bool:
    """Whether `op` needs no buffer: XLA folds it to a scalar, or each user works it out from something far smaller."""
    if not is_fusible(op):
        return False
    type_ = tensor_of(op.result)
    if type_.size == 1:
        return not reads
    return effort <= _MOST_EFFORT and 64 * sum(type_of(value).nbytes for value in reads) < type_.nbytes


def _is_free(value: Any) -> bool:
    op = value.owner
    if isinstance(op, ops.WhileOp):
        return value.first_use is None or is_invariant(op, value.index)
    return isinstance(op, ops.TransferOp) and op.attrs.space != DEVICE


def _fuse(
    body: list[LazyOp], reads: dict[Operation, tuple[SSAValue, ...]], returned: set[SSAValue], facts: ModuleFacts
) -> list[list[LazyOp]]:
    """Groups of ops, in the order of their last. An op joins its only user if that is near, or if it grows its data."""
    phases, phase = {}, 0
    for op in body:
        phase += not is_fusible(op)
        phases[op] = phase
    readers: dict[SSAValue, set[LazyOp]] = {}
    groups: dict[LazyOp, list[LazyOp]] = {}
    sources: dict[LazyOp, dict[SSAValue, int]] = {}
    for op in reversed(body):
        # Arguments are there in any case, so reading them later costs nothing.
        root = op
        read: dict[SSAValue, int] = {value: facts.bytes_of(value) for value in reads[op] if isinstance(value, OpResult)}
        is_ending = not is_fusible(op) or isinstance(op, ops.MaterializeOp)
        if not is_ending and op.result not in returned and len(users := readers.get(op.result, set())) == 1:
            (user,) = users
            size = facts.bytes_of(op.result)
            added = sum(count for value, count in read.items() if value not in sources[user]) - size
            is_near = phases[user] == phases[op] and sum(sources[user].values()) + added <= _WIDEST_FUSION * size
            # A fused op runs once for each element that its user writes, so XLA computes a small one beforehand.
            can_fuse = is_fusible(user) and tensor_of(op.result).size >= tensor_of(user.result).size
            if can_fuse and (is_near or added <= size / 10):
                root = user
                del sources[user][op.result]
        sources.setdefault(root, {}).update(read)
        groups.setdefault(root, []).append(op)
        for value in reads[op]:
            readers.setdefault(value, set()).add(root)
    return [group[::-1] for group in reversed(groups.values())]


def _copied_bytes(op: LazyOp, views: set[Operation], facts: ModuleFacts) -> int:
    """The bytes of the operands that XLA must lay out afresh for an op that it cannot fuse them into."""
    if is_fusible(op) or isinstance(op, _IN_PLACE) or _is_view(op):
        return 0
    if isinstance(op, ops.SelectAndScatterOp):
        # XLA:CPU spells out each coordinate of each element of the operand, and twice those of the chosen ones.
        whole, chosen = operands_of(op)[:2]
        elements = [
            facts.bytes_of(value) * tensor_of(value).size // max(type_of(value).nbytes, 1) for value in (whole, chosen)
        ]
        return 4 * tensor_of(whole).rank * (elements[0] + 2 * elements[1])
    return sum(
        facts.bytes_of(operand)
        for index, operand in enumerate(operands_of(op))
        if _is_rearranged(operand, views) or _needs_transposing(op, index)
    )


def _captured_bytes(op: LazyOp, views: set[Operation], facts: ModuleFacts) -> int:
    """The bytes of the views that a loop or a branch reads from outside, which XLA must store for it."""
    captured = set(reads_of(op)).difference(operands_of(op))
    return sum(facts.bytes_of(value) for value in captured if _is_rearranged(value, views))


def _is_rearranged(value: SSAValue, views: set[Operation]) -> bool:
    source: Any = value.owner
    while source in views and isinstance(source, ops.ReshapeOp | ops.MaterializeOp):
        source = operands_of(source)[0].owner
    return source in views and (isinstance(source, _LAID_OUT) or is_fusible(source))


def _needs_transposing(op: Any, index: int) -> bool:
    if isinstance(op, ops.ConvolutionOp):
        layout = op.attrs.dimension_numbers[index]
        return bool(layout[-2:] != ("i", "o") if index else (layout[0], layout[-1]) != ("b", "f"))
    if not isinstance(op, ops.DotGeneralOp):
        return False
    side, rank = ("lhs", "rhs")[index], tensor_of(operands_of(op)[index]).rank
    batch, summed = (tuple(getattr(op.attrs, f"{side}_{role}_dimensions")) for role in ("batching", "contracting"))
    free = tuple(axis for axis in range(rank) if axis not in batch and axis not in summed)
    layouts = [batch + free + summed, batch + summed + free]
    return tuple(range(rank)) not in layouts[: index + 1]
