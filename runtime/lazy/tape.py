"""What each thread has recorded since its last step."""

import contextlib
import threading
from collections.abc import Callable, Container, Hashable, Iterable
from types import CodeType
from typing import NamedTuple
from weakref import WeakKeyDictionary, ref

from lazyhlo.runtime.lazy.loops import LoopFinder
from lazyhlo.runtime.lazy.nodes import Blame, Call, Node

MAX_PENDING_OPS = 50_000


class Work(NamedTuple):
    """Ops that have been taken off a tape."""

    entries: list[ref[Node]]
    effects: list[Call]

    def then(self, later: "Work") -> "Work":
        return Work(self.entries + later.entries, self.effects + later.effects)


class Tape:
    def __init__(self) -> None:
        self.owner: Callable[[], object] = threading.current_thread
        # The references are weak, so a node that the user drops frees its operands at once.
        self.entries: list[ref[Node]] = []
        # A call with effects must run even when nobody keeps its results.
        self.effects: list[Call] = []
        # The key of the settings under which a step did not compile, and what it held. Other settings may mend it.
        self.failed: tuple[Hashable, Work] | None = None
        # What another thread's step took over and failed on, and the errors of effects that it ran. Both are left for
        # this thread's own next step.
        self.handed_back = Work([], [])
        self.errors: list[BaseException] = []
        # The nodes that failed steps have left pending, and whether each needs what failed.
        self.left = WeakKeyDictionary[Node, bool]()
        # A thread that ends its own steps has none ended for it by another thread.
        self.is_independent = False
        # The code that last recorded an op, which is known not to be a library's.
        self.user_code: CodeType | None = None
        # The rest is for `pacing`, which has another look when the room, counted in ops, runs out.
        self.room = self.uploaded = 0
        self.loop: LoopFinder | None = None
        self.has_stepped = False

    def take(self) -> list[ref[Node]]:
        """Remove the entries, less any that the tape's own thread is adding meanwhile."""
        entries = self.entries[:]
        del self.entries[: len(entries)]
        return entries

    def take_effects(self) -> list[Call]:
        effects = self.effects[:]
        del self.effects[: len(effects)]
        return effects

    def take_work(self, key: Hashable, is_own: bool) -> Work:
        """Remove all that a step is to compute, under the settings with this key."""
        effects = self.take_effects() if self.effects else []
        work = Work(self.take(), effects)
        if is_own and self.handed_back.entries:
            work, self.handed_back = self.handed_back.then(work), Work([], [])
        if self.failed and self.failed[0] != key:
            work, self.failed = self.failed[1].then(work), None
        return work

    def put_back(self, work: Work) -> None:
        self.entries[:0] = work.entries
        self.effects[:0] = [call for call in work.effects if call.value is None]

    def hand_back(self, work: Work, kept: Container[Node], blame: Blame) -> bool:
        """Return to this tape's thread what another's step has failed on, less `kept`. Say whether there was any."""
        nodes = [node for node in pending_in(work.entries) if node not in kept]
        effects = [call for call in work.effects if call not in kept]
        errors = [blame[call] for call in effects if call in blame]
        # An effect happens once, so its error is all that is left of it.
        tried = dependants_in(nodes, [call for call in effects if call.was_tried])
        entries = [entry for entry in self.handed_back.entries if entry()]
        entries += [ref(node) for node in nodes if node not in tried]
        untried = [call for call in effects if call.value is None and call not in tried]
        self.handed_back = Work(entries, self.handed_back.effects + untried)
        self.errors += errors
        return bool(nodes or errors)

    def take_dependants(self, failed: list[Node]) -> Work:
        """Remove the ops that need one of `failed` which is still pending."""
        nodes, effects = pending_in(self.take()), self.take_effects()
        spoilt = dependants_in(nodes, [node for node in failed if node.value is None])
        self.put_back(Work([ref(n) for n in nodes if n not in spoilt], [c for c in effects if c not in spoilt]))
        return Work([ref(n) for n in nodes if n in spoilt], [c for c in effects if c in spoilt])


def dependants_in(nodes: list[Node], sources: Iterable[Node]) -> set[Node]:
    """`sources`, and those of `nodes` that need one. Each of `nodes` comes after its operands, as on a tape."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.operands):
            found.add(node)
    return found


def pending_in(entries: list[ref[Node]]) -> list[Node]:
    return [node for entry in entries if (node := entry()) is not None and node.value is None]


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.tape = Tape()
        # A thread's own values go when it ends, also if Python did not start it.
        self.token = set[None]()
        self.tape.owner = ref(self.token)
        for tape in TAPES[:]:
            if tape.owner() is None and not tape.effects and not pending_in(tape.entries):
                with contextlib.suppress(ValueError):
                    TAPES.remove(tape)
        TAPES.append(self.tape)


TAPES: list[Tape] = []
THREAD = _PerThread()
