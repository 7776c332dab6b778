"""How long a region's pieces are: as given, or as long as pays within the room that a budget leaves."""

import math
from dataclasses import replace

from lazyhlo.ir.xdsl_adapter import operands_of
from lazyhlo.passes.analysis.liveness import Timeline
from lazyhlo.passes.analysis.tasks import is_fusible
from lazyhlo.passes.framework.target import target
from lazyhlo.passes.planning.regions import Piece, Region, Regions
from lazyhlo.passes.planning.timing import SECONDS_TO_START

# A length that divides the size needs no second loop for the rest, which is worth pieces this much shorter.
_SHORTEST_EVEN = 0.5
CACHED_PIECE = 2**24
"""A larger piece leaves the cache, and is worth that only where each trip has much to read or add again."""
# The share of a loop's time that may go to what each trip repeats: reading whole values, and starting kernels.
_NEGLIGIBLE_SHARE = 0.03
# Shares of the room: what a loop may take from values that can be recomputed, and what it gets in any case.
_FAIR_SHARE, _LEAST_SHARE = 1 / 2, 1 / 8


def piece_length(region: Region, piece_bytes: int) -> int:
    """The longest pieces in which no op of `region` takes more than `piece_bytes`."""
    longest = max(1, min(region.size * piece_bytes // region.heaviest, region.size // 2))
    even = range(longest, math.ceil(_SHORTEST_EVEN * longest) - 1, -1)
    return next((length for length in even if region.size % length == 0), longest)


class Room:
    """The bytes that the temporaries of one block may take, shared out among its loops."""

    def __init__(self, regions: Regions, size: int) -> None:
        self.regions, self.size = regions, size
        graph = regions.graph
        sizes = [0 if value in regions.virtual else size for value, size in zip(graph.values, graph.sizes, strict=True)]
        timeline = Timeline(replace(graph, sizes=sizes), [replace(task, scratch=0) for task in graph.tasks])
        self.spare = size - timeline.peak
        """What is left if every value that stays whole is kept."""

    def for_a_body(self, held: int = 0) -> int:
        """The room inside a loop that cannot run without `held` bytes of whole values."""
        return int(max(self.spare, _FAIR_SHARE * (self.size - held), _LEAST_SHARE * self.size))

    def piece_bytes(self, region: Region) -> int:
        """The most bytes that one op of `region` should take."""
        regions, rates = self.regions, target()
        bytes_of = regions.facts.bytes_of
        whole = {value for value, _ in region.inputs} | {value for sink in region.sinks for value in sink.op.results}
        parts = max(map(bytes_of, regions.accumulated(region)), default=0)
        room = self.for_a_body(sum(map(bytes_of, whole & regions.stored))) - parts
        live, stored = self._pieces_if_whole(region)
        flops = sum(regions.facts.costs.of_op(step.op) for step in region.steps)
        work = flops * rates.bytes_per_second / rates.flops_per_second + 2 * sum(stored)
        again = regions.moved_again(region) + len(stored) * SECONDS_TO_START * rates.bytes_per_second
        paying = max(CACHED_PIECE, region.heaviest * again / (_NEGLIGIBLE_SHARE * work + 1))
        return int(min(paying, max(room, _LEAST_SHARE * self.size) * region.heaviest / max(live, region.heaviest)))

    def _pieces_if_whole(self, region: Region) -> tuple[int, list[int]]:
        """The bytes that one trip over the whole index would hold at once, and those of each stored value."""
        regions, cuts, bytes_of = self.regions, self.regions.cuts, self.regions.facts.bytes_of
        steps, sinks = region.in_order(), set(region.sinks)
        behind: dict[Piece, set[Piece]] = {}
        spans: dict[Piece, list[int]] = {}
        live = [0] * len(steps)
        for time, step in enumerate(steps):
            reads = list(zip(operands_of(step.op), cuts.of_operands(step), strict=True))
            sources = {source for piece in reads for source in behind.get(piece, ())}
            for source in sources:
                spans[source][1] = time
            if step.op in regions.scratch and not is_fusible(step.op):
                # It is not fused with a slice of a whole value either.
                sliced = sum(bytes_of(piece[0]) for piece in reads if piece[1] and piece in region.inputs)
                live[time] += max(sliced, regions.scratch[step.op])
            for piece in zip(step.op.results, cuts.of_results(step), strict=True):
                if piece[1] and (step in sinks or (piece[0] in regions.stored and piece[0] not in regions.generated)):
                    behind[piece], spans[piece] = {piece}, [time, time]
                else:
                    behind[piece] = sources
        for (value, _), (first, last) in spans.items():
            for time in range(first, last + 1):
                live[time] += bytes_of(value)
        return max(live), [bytes_of(value) for value, _ in spans]
