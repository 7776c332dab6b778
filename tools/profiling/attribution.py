"""Which op of the program each of XLA's instructions works for, and how many flops it does."""

import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import ops
from lazyhlo.ir.module import callees_first, graph_of, walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.xdsl_adapter import operands_of, position_of
from lazyhlo.passes.analysis.cost import Costs
from lazyhlo.tools.profiling.hlo import Instruction
from lazyhlo.tools.profiling.timeline import enclosing

# The dear opcodes of XLA, and the ops that it makes each from.
_MADE_FROM = {
    "convolution": ("convolution",),
    "dot": ("dot_general", "dot", "convolution"),
    "fft": ("fft",),
    "gather": ("gather",),
    "reduce": ("reduce",),
    "reduce-window": ("reduce_window", "select_and_scatter", "reduce"),
    "scatter": ("scatter", "select_and_scatter"),
    "sort": ("sort", "top_k"),
}
# XLA puts these round an op that it rewrites, and gives them that op's line. They do none of its arithmetic.
_MOVES = frozenset(
    ("bitcast", "broadcast", "concatenate", "constant", "copy", "get-tuple-element", "pad", "reshape", "reverse")
) | {"slice", "transpose", "tuple"}
# How many instructions a search for a neighbour looks at, which keeps the whole linear.
_NEIGHBOURHOOD = 200


class Work(NamedTuple):
    """What one of XLA's instructions did in one run of the program."""

    op: LazyOp | None
    """The op in it with the most flops. If XLA added the instruction, the nearest op."""
    added: str | None
    """XLA's name for an instruction that does the work of no op, such as `copy`."""
    fused: list[LazyOp]
    flops: float
    bytes: float


class _Candidate(NamedTuple):
    """An op that an instruction may have come from, with the numbers of elements that it gives and takes."""

    op: LazyOp
    line: int
    result: int
    operands: list[int]


def attribute(
    module: ModuleOp, instructions: Mapping[str, Instruction], calls: Mapping[Instruction, float]
) -> dict[Instruction, Work]:
    """The work of each instruction in `calls`, which says how often it ran. `module` is the compiled text, imported."""
    op_at = {_line(op): op for op in walk(module) if isinstance(op, LazyOp) and not op.callee}
    flops, copies = Costs(module).of_op, _copies(module)
    sources = {each: op_at[each.line] for each in instructions.values() if each.line in op_at and not each.is_fused}
    _find_lost_ops(instructions, op_at.values(), sources)

    def does_its_op(part: Instruction) -> bool:
        if isinstance(sources.get(part), ops.WhileOp | ops.IfOp | ops.CaseOp):
            return part.opcode in ("while", "conditional")
        return part in sources and (part.opcode not in _MOVES or not flops(sources[part]))

    def ops_in(instruction: Instruction) -> list[LazyOp]:
        return list({sources[part]: None for part in instruction.parts() if does_its_op(part)})

    containers = enclosing(calls)
    members = {each: [] if each in containers else ops_in(each) for each in calls}
    pieces = Counter(op for held in members.values() for op in held)
    work = {}
    for instruction, held in members.items():
        # XLA may cut one op into several instructions, or turn it into a loop. Its flops still count once.
        loops = [each for each in _callers(instruction) if each.opcode == "while" and each in calls]
        added_loops = [each for each in loops if not isinstance(sources.get(each), ops.WhileOp)]
        runs = calls[added_loops[-1] if added_loops else instruction]
        total = runs * sum(flops(op) * min(1, copies[op] / pieces[op]) for op in held)
        moved = 0 if instruction in containers else instruction.bytes_moved() * calls[instruction]
        # Among equals the last wins, and the arithmetic of a scalar index counts for nothing.
        dearest = max(reversed(held), key=lambda op: max(1, flops(op))) if held else sources.get(instruction)
        is_added = not held and not (dearest and instruction in containers)
        added = _main_opcode(instruction) if is_added else None
        lead = dearest or _nearest_op(instruction, sources)
        work[instruction] = Work(lead, added, [op for op in held if op is not lead], total, moved)
    return work


def _line(op: LazyOp) -> int:
    position = position_of(op)
    return position.line if position else 0


def _copies(module: ModuleOp) -> Counter[LazyOp]:
    """How often each op stands in the program once every call is inlined, as XLA does."""
    sites, copies = Counter({graph_of(module).sym_name: 1}), Counter[LazyOp]()
    for function in reversed(callees_first(module)):
        for op in walk(function):
            copies[op] = sites[function.sym_name]
            if op.callee:
                sites[getattr(op.attrs, op.callee)] += copies[op]
    return copies


def _callers(instruction: Instruction) -> Iterator[Instruction]:
    while instruction.caller:
        yield (instruction := instruction.caller)


def _main_opcode(instruction: Instruction) -> str:
    opcodes = [part.opcode for part in instruction.parts()]
    return max(reversed(opcodes), key=lambda opcode: (opcode not in _MOVES, opcode == "transpose", opcode != "bitcast"))


def _inputs(instruction: Instruction) -> list[Instruction]:
    if instruction.is_fused:
        return instruction.bodies[0][-1:]
    return (
        instruction.caller.operands
        if instruction.opcode == "parameter" and instruction.caller
        else instruction.operands
    )


def _outputs(instruction: Instruction) -> list[Instruction]:
    users = instruction.users or (instruction.caller.users if instruction.caller else [])
    return [part for user in users for part in user.parts()]


def _reached(
    start: Instruction, step: Callable[[Instruction], list[Instruction]], sources: Mapping[Instruction, LazyOp]
) -> Iterator[LazyOp]:
    """The ops that `step` leads to from `start`, through instructions that have none, nearest first."""
    seen, queue = {start}, deque([start])
    while queue and len(seen) < _NEIGHBOURHOOD:
        for other in step(queue.popleft())[:_NEIGHBOURHOOD]:
            if other in sources and other.opcode != "constant":
                yield sources[other]
            elif other not in seen:
                seen.add(other)
                queue.append(other)


def _nearest_op(instruction: Instruction, sources: Mapping[Instruction, LazyOp]) -> LazyOp | None:
    """The op that an added instruction serves. One that changes a layout serves the product next to it."""
    own = [sources[each] for each in (*instruction.parts(), *_callers(instruction)) if each in sources]
    beside = [next(_reached(instruction, step, sources), None) for step in (_outputs, _inputs)]
    products = [op for op in (*own, *beside) if isinstance(op, ops.ConvolutionOp | ops.DotGeneralOp)]
    return next(filter(None, (*products, *own, *beside)), None)


def _find_lost_ops(
    instructions: Mapping[str, Instruction], program: Iterable[LazyOp], sources: dict[Instruction, LazyOp]
) -> None:
    """Add to `sources` the dear instructions that lost their line, as a convolution does whose layout XLA changes.

    Each gets the op of a fitting kind that best matches its sizes, and that stands between its neighbours' ops.
    """
    dear = [each for each in instructions.values() if each.opcode in _MADE_FROM]
    taken = Counter((sources[each], each.opcode) for each in dear if each in sources)
    kinds = {name for names in _MADE_FROM.values() for name in names}
    candidates: dict[tuple[str, int], list[_Candidate]] = {}
    for op in program:
        if (name := op.name.removeprefix("lazy.")) in kinds:
            result = sum(tensor_of(value).size for value in op.results)
            candidate = _Candidate(op, _line(op), result, [tensor_of(value).size for value in operands_of(op)])
            for size in {result, *candidate.operands} - {1}:
                candidates.setdefault((name, size), []).append(candidate)

    def rivals(instruction: Instruction, sizes: Iterable[int]) -> list[_Candidate]:
        names = _MADE_FROM[instruction.opcode]
        return [rival for size in sizes for name in names for rival in candidates.get((name, size), ())]

    def match(instruction: Instruction) -> None:
        after = max(map(_line, _reached(instruction, _inputs, sources)), default=0)
        before = min(map(_line, _reached(instruction, _outputs, sources)), default=sys.maxsize)
        sizes = {operand.elements for operand in instruction.operands}

        def misfit(rival: _Candidate) -> tuple[int, ...]:
            # XLA cuts a long reduction into steps, of which only the last keeps the line.
            uses = 0 if rival.line == before and rival.op.name == "lazy.reduce" else taken[rival.op, instruction.opcode]
            unlike = (rival.result != instruction.elements) + sum(size not in sizes for size in rival.operands)
            return uses, unlike, not after < rival.line <= before, abs(rival.line - after)

        if best := min(rivals(instruction, {instruction.elements, *sizes}), key=misfit, default=None):
            sources[instruction] = best.op
            taken[best.op, instruction.opcode] += 1

    def changed_size(instruction: Instruction) -> bool:
        return all(rival.result != instruction.elements for rival in rivals(instruction, [instruction.elements]))

    for instruction in sorted((each for each in dear if each not in sources), key=changed_size):
        match(instruction)
