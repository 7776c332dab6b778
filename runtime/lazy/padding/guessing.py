"""Guessing which numbers of a step will change, from dimensions of its inputs that are known to.

A wrong guess costs a compilation and nothing else, because every later step is checked number by number.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from xdsl.ir import Block, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.dimensions import Index
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.outline import Place
from lazyhlo.runtime.lazy.padding.variables import FIXED, Vector

Dimension = tuple[SSAValue, int]
# Slices and joins change a length by a token or two.
_NEAR = 2
# A step that takes more single rows than this goes through all of a tensor's.
_MOST_INDICES = 16


def guessed_labels(
    places: Sequence[Place | None], counts: Sequence[int], graph_ops: Sequence[LazyOp], seeds: Iterable[Dimension]
) -> Vector:
    """A variable for each value that is found where the seeds reach. `counts` says how many places each node has."""
    changing = _changing(graph_ops, set(seeds))
    indices = _indices(graph_ops)
    labels, known = np.full(len(places), FIXED), dict[Hashable, int]()
    for start, stop in pairwise(accumulate(counts, initial=0)):
        own = {number: place for number in range(start, stop) if (place := places[number])}
        sizes = {place.number for place in own.values() if (place.owner, place.position) in changing}
        for number, place in own.items():
            if place[:3] in indices:
                labels[number] = known.setdefault(place, len(known))
            elif sizes and _will_change(place, changing, sizes):
                # A constant may equal a size by chance.
                key = place if isinstance(place.owner, ops.ConstantOp) else place.number
                labels[number] = known.setdefault(key, len(known))
    return labels


def _indices(graph_ops: Sequence[LazyOp]) -> set[tuple[Any, str | None, int]]:
    """The places that say which one row an op reads or writes. A token's or an expert's is another one each time."""
    found = set[tuple[Any, str | None, int]]()
    for op in graph_ops:
        if isinstance(op, ops.SliceOp):
            found.update((op, "start_indices", at) for at in _single_rows(op.result, op.operand))
        elif isinstance(op, ops.DynamicUpdateSliceOp):
            found.update((op.start_indices[at].owner, "value", 0) for at in _single_rows(op.update, op.operand))
    return found if len(found) <= _MOST_INDICES else set()


def _single_rows(part: SSAValue, whole: SSAValue) -> list[int]:
    return [at for at, size in enumerate(tensor_of(part).shape) if size == 1 < _size((whole, at))]


def _will_change(place: Place, changing: set[Dimension], sizes: set[int]) -> bool:
    """`sizes` are those of the changing dimensions in the place's own node."""
    owner, attribute, at, number = place
    if attribute is None:
        return (owner, at) in changing
    if isinstance(owner, ops.SliceOp | ops.PadOp):
        return number != 0 and not changing.isdisjoint([(owner.operands[0], at), (owner.result, at)])
    return abs(number) > 1 and any(abs(abs(number) - size) <= 1 for size in sizes)


def _changing(graph_ops: Sequence[LazyOp], seeds: set[Dimension]) -> set[Dimension]:
    """What the seeds reach, and what has one of their sizes and owes it to no input, as an `arange` does."""
    links = _Links(graph_ops)
    sizes = set(map(_size, seeds))
    changing = links.spread(seeds, sizes)
    for dimension in list(links.indices_of):
        if dimension in links.indices_of and _size(dimension) in sizes:
            apart = links.spread({dimension}, set(sizes))
            if not any(map(_is_given, apart)):
                changing |= apart
    return changing


def _is_given(dimension: Dimension) -> bool:
    """Whether it is an input's, or the length of a join or of a part, which no index links to its operands'."""
    owner, at = dimension[0].owner, dimension[1]
    if isinstance(owner, ops.SliceOp):
        return _size((owner.operand, at)) != _size(dimension)
    return isinstance(owner, Block) or (isinstance(owner, ops.ConcatenateOp) and owner.dimension == at)


def _size(dimension: Dimension) -> int:
    value, at = dimension
    return tensor_of(value).shape[at]


class _Links:
    """Which dimensions run over the same index of an op."""

    def __init__(self, graph_ops: Sequence[LazyOp]) -> None:
        self.members: dict[Hashable, list[Dimension]] = defaultdict(list)
        self.indices_of: dict[Dimension, list[tuple[LazyOp, Index, bool]]] = defaultdict(list)
        """Each with whether the dimension merges several. It has only the dimensions that no spread has reached."""
        for op in graph_ops:
            rule = op.dimension_rule()
            for value, axes in zip((*op.operands, *op.results), (*rule.operands, *rule.results), strict=True):
                for at, indices in enumerate(axes):
                    for index in indices:
                        self.members[op, index].append((value, at))
                        self.indices_of[value, at].append((op, index, len(indices) > 1))

    def spread(self, reached: set[Dimension], sizes: set[int]) -> set[Dimension]:
        """Add the dimensions that are linked to these, in either direction, and add their sizes to `sizes`."""
        waiting = list(reached)
        while waiting:
            size = _size(dimension := waiting.pop())
            for op, index, is_merged in self.indices_of.pop(dimension, ()):
                if is_merged and index.size not in sizes:
                    continue
                for other in self.members[op, index]:
                    theirs = _size(other)
                    is_alike = abs(theirs - size) <= _NEAR or isinstance(op, ops.ReshapeOp)
                    if is_alike and theirs > 1 and other not in reached:
                        reached.add(other)
                        waiting.append(other)
                        sizes.add(theirs)
        return reached
