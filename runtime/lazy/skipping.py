"""Letting a loop go on after one of its steps has failed.

    for batch in batches:
        try:
            w = w - lr * gradient(w, batch)
            lazyhlo.mark_step()
        except lazyhlo.Error:
            continue

Run eagerly, the bad batch raises before `w` is assigned. Here `w` names a pending node by then, and every later `w`
would need the bad batch. The next turn of the loop shows which value that node replaced: the same lines make a *twin*
of it, and take the failed node where they took the old value before.

If the loop ends there instead, the turn before shows it: the same instruction made the value that the node replaced.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import NamedTuple
from weakref import ref

from lazyhlo.ir import ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.types import Tensor, types_of
from lazyhlo.runtime.errors import RunError
from lazyhlo.runtime.lazy.fragments import Fragment
from lazyhlo.runtime.lazy.nodes import Buffer, Call, Node, Result
from lazyhlo.runtime.lazy.portions import with_requirements
from lazyhlo.runtime.lazy.structure import structure_of
from lazyhlo.runtime.lazy.tape import TAPES, Tape, pending_in

# From a weight to its next value. AdamW takes two ops, and clipping or a cast a few more.
_LONGEST_UPDATE = 8


class Skip(NamedTuple):
    """What it takes to leave out the update that made `failed`: its `users` get `old` instead."""

    failed: Node
    old: Node
    users: list[Node]

    def apply(self) -> None:
        for user in self.users:
            user.operands = tuple([self.old if operand is self.failed else operand for operand in user.operands])


def note_failure(tape: Tape, left: list[Node], blamed: Collection[Node], error: BaseException, platform: str) -> None:
    """Remember the nodes that a failure has left pending, and which of them need its cause."""
    left = [node for node in left if node.value is None]
    causes = set(blamed) or _suspects(left, error, platform)
    nodes = left[:]
    structure = structure_of(nodes)
    spoilt = structure.dependants(index for index, node in enumerate(nodes) if node in causes)
    for index, node in enumerate(left):
        tape.left[node] = index in spoilt or tape.left.get(node, False)


def _suspects(nodes: list[Node], error: BaseException, platform: str) -> set[Node]:
    """The nodes that may have failed, since XLA does not say: custom calls, or else the largest ops."""
    fragments = {node.origin for node in nodes if isinstance(node.origin, Fragment)}
    inner = {fragment: walk(fragment.body(platform).module) for fragment in fragments}
    if type(error) is RunError:
        found = {each for each in fragments if any(isinstance(op, ops.CustomCallOp) for op in inner[each])}
    else:
        sizes = {each: _largest_result(inner[each]) for each in fragments}
        least = max(sizes.values(), default=0) // 2
        found = {each for each in fragments if sizes[each] > least}
    return {node for node in nodes if node.origin in found}


def _largest_result(inner: Iterable[LazyOp]) -> int:
    return max((each.nbytes for op in inner for each in types_of(op.results) if isinstance(each, Tensor)), default=0)


def find_skips(tape: Tape) -> list[Skip]:
    """The failed updates that a loop has gone on from. The user has let go of both their old and their new value."""
    left = [ref(node) for node in tape.left]
    recorded = [entry for each in TAPES[:] for entry in each.entries[:]]
    if not any(tape.left.get(operand) for node in pending_in(recorded) for operand in node.operands):
        return []
    nodes = with_requirements(left + recorded)
    structure = structure_of(nodes)
    held = {nodes[index] for index, is_held in enumerate(structure.held(nodes)) if is_held}
    spoilt = {node for node in nodes if node.value is None and tape.left.get(node)}
    users: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
    for node in nodes:
        for slot, operand in enumerate(() if node in tape.left else node.operands):
            users[operand].append((node, slot))
    skips = []
    for failed in [node for node in users if node in spoilt and node not in held]:
        for ends in _predecessors(failed, users, held):
            olds = {old for old in ends if old not in spoilt and not isinstance(old, Call) and old.type == failed.type}
            if len(olds) == 1 and not olds & held:
                skips.append(Skip(failed, next(iter(olds)), [user for user, _ in users[failed]]))
            if olds:
                break
    return skips


def _predecessors(failed: Node, users: dict[Node, list[tuple[Node, int]]], held: set[Node]) -> Iterator[list[Node]]:
    """For twins ever further from `failed`: the nodes that stand to it as it stands to a twin."""
    maker = failed.operands[0] if isinstance(failed.origin, Result) else failed
    paths: dict[Node, list[tuple[Hashable, int]]] = {failed: []}
    for _ in range(_LONGEST_UPDATE):
        steps = [
            (user, [(_site(user), slot), *path]) for node, path in paths.items() for user, slot in users.get(node, ())
        ]
        twins = [
            path for user, path in steps if path[0][0] == _site(maker) and (user in held or isinstance(user, Call))
        ]
        yield [end for path in twins if (end := _follow(maker, path))]
        paths = dict(steps)


def _follow(node: Node, path: list[tuple[Hashable, int]]) -> Node | None:
    for site, slot in path:
        if slot >= len(node.operands) or _site(node) != site:
            return None
        node = node.operands[slot]
    return node


def _site(node: Node) -> Hashable:
    """A key that is equal for the ops that one place in the program records, whatever their shapes."""
    if isinstance(node.origin, Result):
        return node.origin.index
    return id(node.code), node.offset, node.origin.name


def find_last_updates(tape: Tape, wanted: list[Node]) -> dict[Node, Node]:
    """The failed updates that the user holds, each with the value that it replaced, if anything needs one of them."""
    recorded = [entry for each in TAPES[:] for entry in each.entries[:]]
    needed = itertools.chain(wanted, *(node.operands for node in pending_in(recorded)))
    if not any(node.value is None and tape.left.get(node) for node in needed):
        return {}
    nodes = with_requirements([*map(ref, tape.left), *recorded])
    held = {nodes[index] for index, is_held in enumerate(structure_of(nodes).held(nodes)) if is_held}
    failed = [node for node in nodes if node in held and node.value is None and tape.left.get(node)]
    pairs = ((node, _made_by_the_turn_before(node)) for node in failed if not isinstance(node, Call))
    return {node: olds[0] for node, olds in pairs if len(olds) == 1 and olds[0] not in held}


def _made_by_the_turn_before(failed: Node) -> list[Node]:
    """The nearest inputs of `failed` that an earlier step has computed for the same instruction."""

    def role(node: Node) -> Hashable:
        return tuple(getattr(node, name, None) for name in ("type", "code", "offset", "index"))

    level, first = {failed}, failed
    for _ in range(_LONGEST_UPDATE):
        level = {operand for node in level for operand in node.operands}
        first = first.operands[0] if first.operands else first
        if olds := [node for node in level if role(node) == role(failed) and _is_of_earlier_step(node)]:
            # One line makes all of a PyTorch optimiser's updates, and each takes its own old value first.
            return [first] if first in olds else olds
    return []


def _is_of_earlier_step(node: Node) -> bool:
    """Whether it has been computed, or another result of its call has, as by a read."""
    call = node.operands[0] if isinstance(node.origin, Result) else None
    results = [entry() for entry in call.results] if isinstance(call, Call) else [node]
    return any(each is not None and isinstance(each.origin, Buffer) for each in results)
