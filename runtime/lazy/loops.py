"""Finding the user's loop in a stream of recorded ops.

A loop compiles only once if every cut falls at the same place in it. That place, the anchor, is one op on one line.
Of all the places that come round again, one in the outermost loop takes the longest to.
"""

from collections.abc import Hashable

from lazyhlo.runtime.lazy.nodes import Node

_MAX_PLACES = 1 << 16


class LoopFinder:
    def __init__(self, shortest: int, longest: int) -> None:
        """The pieces between cuts are to have this many ops."""
        self.shortest, self.longest = shortest, longest
        self.since_cut = 0
        self._clock = self._period = 0
        self._anchor: Hashable = None
        self._last_seen: dict[Hashable, int] = {}

    def cuts_before(self, node: Node) -> bool:
        place = (id(node.origin), id(node.code), node.offset)
        period = self._clock - self._last_seen.get(place, self._clock)
        if period > self._period and (period <= self.longest or not self._period):
            self._anchor, self._period = place, period
        if len(self._last_seen) > _MAX_PLACES:
            self._last_seen.clear()
        self._last_seen[place] = self._clock
        self._clock += node.origin.size
        is_cut = self.since_cut >= (self.shortest if place == self._anchor else self.longest)
        if is_cut and place != self._anchor:
            # The program has left that loop.
            self._anchor, self._period = None, 0
        self.since_cut = node.origin.size + (0 if is_cut else self.since_cut)
        return is_cut

    def rewind(self) -> None:
        """Keep the anchor, to go over the same ops again."""
        self.since_cut = 0
        self._last_seen.clear()
