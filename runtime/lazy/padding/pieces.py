"""Running a step in pieces when it is never the same twice, but is made of parts that are.

A Python loop over experts is the usual case. An expert with no rows, or with one, does other work than one with more,
so each mix of them would be a step to compile. One expert alone has three forms. Where a step is cut changes no result.

Ops are known from step to step by their *place*: their line, their name and those of the two ops after them. A place is
*ragged* if its ops have several sizes in one step, and not in the same pattern in every step. A step is cut where the
ops at such places go on to another size.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import compress, pairwise
from typing import Any
from weakref import ref

from lazyhlo.ir import dtypes
from lazyhlo.ir.caches import Cache
from lazyhlo.ir.types import Tensor
from lazyhlo.runtime.lazy.nodes import Node, Result
from lazyhlo.runtime.lazy.padding.buckets import Workload
from lazyhlo.runtime.lazy.padding.requests import Piece, Request
from lazyhlo.runtime.lazy.step_mesh import grid_of
from lazyhlo.runtime.lazy.structure import Structure

# A training step may well have three forms at one place: with a mask, without one, and for a batch of one.
_MOST_FORMS = 3
# So many ops in a row at other than ragged places are no part of a loop's trip.
_LEAST_STEADY_OPS = 8
# What it takes to find a piece's executable and to start it.
_SECONDS_FOR_A_PIECE = 3e-4
# With its broadcasts and constants.
_OPS_OF_AN_OPERATOR = 4


class _History:
    """What has been seen of the steps that begin at one line and end at another, and had no executable."""

    def __init__(self, fixed: frozenset[Tensor]) -> None:
        self.fixed = fixed
        self.is_irregular = False
        self.waste = Cache[float](64)
        """The seconds that running in pieces has cost each family."""
        self._forms = Cache[set[int]](2**15)
        self._starts: set[int] = set()
        """The places at which another size has begun. A cut stays there when two neighbours are equal by chance."""

    def ragged(self, places: Sequence[int], origins: Sequence[Hashable], outlines: Sequence[Hashable]) -> set[int]:
        """Note the form of each place, which is the outlines of its different ops. Give the ragged places."""
        found = defaultdict[int, dict[Hashable, Hashable]](dict)
        for place, origin, outline in zip(places, origins, outlines, strict=True):
            found[place][origin] = outline
        ragged = set()
        for place, different in found.items():
            forms = self._forms.get(place) or self._forms.put(place, set())
            if len(forms) <= _MOST_FORMS:
                forms.add(hash(tuple(different.values())))
            if len(forms) > 1:
                ragged.add(place)
                self.is_irregular |= len(forms) > _MOST_FORMS and len(different) > 1
        return ragged

    def cuts(self, places: Sequence[int], names: Sequence[str], own_sizes: dict[int, set[int]]) -> list[int]:
        """The ops before which to cut: the first of each trip, and the first after a loop's last trip."""
        current, stretches = set[int](), list[list[int]]()
        for at, sizes in own_sizes.items():
            if not stretches or at - stretches[-1][-1] > _LEAST_STEADY_OPS:
                stretches.append([])
                current = set()
            elif sizes and current and sizes.isdisjoint(current):
                self._starts.add(places[at])
            current = sizes if places[at] in self._starts else current | sizes
            stretches[-1].append(at)
        cuts = set[int]()
        for stretch in stretches:
            if starts := [at for at in stretch if places[at] in self._starts]:
                cuts.update(stretch[:1], starts, [_end_of_last_trip(stretch, starts, places, names)])
        return sorted(cuts - {0, len(names)})


_HISTORIES = Cache[_History](64)
_COMPILES = Cache[int](1024)


def pieces_of(request: Request) -> list[tuple[list[ref[Node]], Piece]] | None:
    """The pieces of a step that has no executable, each with its nodes, or None if it is to be compiled whole."""
    structure, nodes, settings = request.structure, request.nodes, request.settings
    origins: Any = structure.origins
    # A budget is planned, and a sharding propagated, over a whole step.
    if request.policy is not Workload.first_bounds or settings.memory_budget is not None:
        return None
    if any(grid_of(origin.sharding) for origin in set(origins)):
        return None
    indices = [index for index in range(structure.pending) if not isinstance(origins[index], Result)]
    ops = [origins[index] for index in indices]
    if len(ops) < _LEAST_STEADY_OPS or any(op.has_effects or op.calls_python for op in ops):
        return None
    lines, names = [(id(nodes[index].code), nodes[index].offset) for index in indices], [op.name for op in ops]
    places = list(map(hash, zip(lines, names, [*names[1:], ""], [*names[2:], "", ""], strict=True)))
    floats = frozenset(t for index in request.boundary.buffers if (t := origins[index].type).dtype in dtypes.FLOAT)
    site = lines[0], lines[-1], settings.key
    history = _HISTORIES.get(site) or _HISTORIES.put(site, _History(floats))
    history.fixed &= floats
    ragged = history.ragged(places, ops, [request.outlines[index] for index in indices])
    if not history.is_irregular or _joins_trips(structure, {*compress(indices, map(ragged.__contains__, places))}):
        return None
    dimensions = {at: _dimensions(nodes[indices[at]]) for at, place in enumerate(places) if place in ragged}
    own_sizes = _own_sizes(places, dimensions, {size for t in history.fixed for size in t.shape if size > 1})
    cuts = history.cuts(places, names, own_sizes)
    # A form that keeps coming back is compiled whole once its pieces have cost as much.
    family = hash(request.family)
    waste = history.waste.put(family, (history.waste.get(family) or 0) + len(cuts) * _SECONDS_FOR_A_PIECE)
    if not cuts or waste > Workload([], _OPS_OF_AN_OPERATOR * len(ops)).compile_seconds:
        return None
    pieces, edges = [], [0, *indices[1:], structure.pending]
    for start, stop in pairwise([0, *cuts, len(ops)]):
        sizes = {size for at in range(start, stop) for size in own_sizes.get(at, ()) if start in own_sizes}
        pieces.append(([*map(ref, nodes[edges[start] : edges[stop]])], Piece(history.fixed, sizes)))
    return pieces


def is_expected(piece: Request) -> bool:
    """Count an exact compilation of a piece. Say whether so few of its forms have come that it is no concern."""
    names = hash(tuple([origin.name for origin in piece.structure.origins]))
    return _COMPILES.put(names, (_COMPILES.get(names) or 0) + 1) <= _MOST_FORMS


def _joins_trips(structure: Structure, ragged: set[int]) -> bool:
    """Whether one op takes the rows of many trips. It has a form for each mix of them, so cuts would not help."""
    return any(len(ragged.intersection(structure.operands[index])) > _MOST_FORMS for index in ragged)


def _end_of_last_trip(stretch: list[int], starts: list[int], places: Sequence[int], names: Sequence[str]) -> int:
    """It ends as the trip before it does, though its last ops have places of their own."""
    end = stretch[-1] + 1
    twin = max([at + 1 for at in stretch[:-1] if places[at] == places[end - 1]], default=len(names))
    while twin < starts[-1] and twin not in starts and end < len(names) and names[twin] == names[end]:
        twin, end = twin + 1, end + 1
    return end


def _dimensions(op: Any) -> list[int]:
    return [size for type_ in (*op.origin.types, *(operand.type for operand in op.operands)) for size in type_.shape]


def _own_sizes(places: Sequence[int], dimensions: dict[int, list[int]], widths: set[int]) -> dict[int, set[int]]:
    """For each of these ops, those of its dimensions in which the ops at its place differ, but for the `widths`."""
    alike = defaultdict(list)
    for at, sizes in dimensions.items():
        alike[places[at], len(sizes)].append(sizes)
    differ = {key: [len(set(column)) > 1 for column in zip(*rows, strict=True)] for key, rows in alike.items()}
    return {at: set(compress(sizes, differ[places[at], len(sizes)])) - widths for at, sizes in dimensions.items()}
