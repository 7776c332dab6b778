"""A concatenation of a stack's rows, as `stack(outputs)` leaves after a loop, takes them all at once."""

from itertools import groupby
from typing import Any

from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.matching import made_by, only_user, users_of
from lazyhlo.passes.rolling.runs import Work


def join_rows(work: Work, stacks: list[SSAValue]) -> None:
    met = set[Any]()
    for join in [join for stack in stacks for join in _joins_of(work, stack, met)]:
        tree: list[Any] = []
        parts, build = _parts(join, tree), Build(join)
        groups = _neighbouring_rows(work, parts, stacks)
        if len(groups) < len(parts):
            joined = [_joined(work, build, group, join.dimension) for group in groups]
            join.result.replace_all_uses_with(build.concatenate(joined, join.dimension))
            for op in tree:
                work.erase(op)


def _joins_of(work: Work, value: SSAValue, met: set[Any]) -> list[Any]:
    """The concatenations that take views of `value`. Of a tree of them, as JAX makes of a long one, the root.

    Those in `met` have led to their root already. A chain of them is as long as the loop.
    """
    found = []
    for user in users_of(value):
        if work.is_view(user):
            found += _joins_of(work, user.result, met)
        elif isinstance(user, ops.ConcatenateOp) and user.parent is work.block and not user.attrs.extra:
            while user not in met:
                met.add(user)
                if _is_branch(user.result):
                    user = only_user(user.result, ops.ConcatenateOp)
                else:
                    found.append(user)
    return found


def _is_branch(value: SSAValue) -> bool:
    inner, outer = made_by(value, ops.ConcatenateOp), only_user(value, ops.ConcatenateOp)
    return bool(inner and outer and inner.dimension == outer.dimension and inner.parent is outer.parent)


def _parts(join: Any, tree: list[Any]) -> list[SSAValue]:
    """The leaves of a tree of concatenations. Its ops are added to `tree`, each before its operands."""
    parts, waiting = [], [join.result]
    while waiting:
        value = waiting.pop()
        if value is join.result or _is_branch(value):
            tree.append(value.owner)
            waiting += reversed(value.owner.operands)
        else:
            parts.append(value)
    return parts


def _neighbouring_rows(work: Work, parts: list[SSAValue], stacks: list[SSAValue]) -> list[list[SSAValue]]:
    """The parts in groups. Those of a group are the same views of rows that follow each other, up or down."""

    def likeness(part: SSAValue) -> Any:
        root, views = work.read_of(part)
        is_row = root in stacks and views and isinstance(views[0], ops.SliceOp) and shape_of(views[0].result)[0] == 1
        return (root, *(view.attrs for view in views[1:])) if is_row else object()

    groups: list[list[SSAValue]] = []
    for _, alike in groupby(parts, likeness):
        first, *others = alike
        groups.append([first])
        for part in others:
            group = groups[-1]
            step = _row(work, part) - _row(work, group[-1])
            if abs(step) == 1 and (len(group) == 1 or step == _row(work, group[1]) - _row(work, group[0])):
                group.append(part)
            else:
                groups.append([part])
    return groups


def _row(work: Work, part: SSAValue) -> int:
    return int(work.read_of(part).views[0].start_indices[0])


def _joined(work: Work, build: Build, group: list[SSAValue], axis: int) -> SSAValue:
    if len(group) == 1:
        return group[0]
    (stack, views), count = work.read_of(group[0]), len(group)
    first, last = _row(work, group[0]), _row(work, group[-1])
    assert stack is not None
    rows = build.slice(stack, {0: range(min(first, last), max(first, last) + 1)})
    rows = build.reshape(build.reverse(rows, [0] if last < first else []), [count, *shape_of(views[0].result)])
    for view in views[1:]:
        rows = _on_each_row(build, view, rows)
    shape = shape_of(group[0])
    rows = build.transpose(rows, [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)])
    return build.reshape(rows, [*shape[:axis], count * shape[axis], *shape[axis + 1 :]])


def _on_each_row(build: Build, view: Any, rows: SSAValue) -> SSAValue:
    shape = [shape_of(rows)[0], *shape_of(view.result)]
    if isinstance(view, ops.ReshapeOp):
        return build.reshape(rows, shape)
    if isinstance(view, ops.TransposeOp):
        return build.transpose(rows, [0, *(axis + 1 for axis in view.permutation)])
    if isinstance(view, ops.BroadcastInDimOp):
        return build.broadcast(rows, shape, [0, *(axis + 1 for axis in view.broadcast_dimensions)])
    if isinstance(view, ops.SliceOp):
        return build.slice(rows, dict(enumerate(map(range, view.start_indices, view.limit_indices, view.strides), 1)))
    return build.like(view, rows)[0]
