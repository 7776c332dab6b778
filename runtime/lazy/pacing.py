"""Ending steps that the user does not end: for `auto_step`, for a front end, and to bound the pending graph."""

from itertools import pairwise

from lazyhlo.runtime.lazy import steps
from lazyhlo.runtime.lazy.configuration import current_settings
from lazyhlo.runtime.lazy.loops import LoopFinder
from lazyhlo.runtime.lazy.nodes import Node
from lazyhlo.runtime.lazy.tape import MAX_PENDING_OPS, THREAD, Tape

MAX_PENDING_BYTES = 256 * 2**20
"""Of inputs that only the pending graph still needs."""
MIN_AUTO_STEP_OPS = 64
MIN_FORCED_STEP_OPS = 1024
# Stands in a tape's `loop` while its step is due to end. Any `mark_step` clears that.
_DUE = LoopFinder(0, 0)


def end_before_next_op() -> None:
    """Have this thread's step end when it next records an op, unless something ends it sooner."""
    THREAD.tape.loop, THREAD.tape.room = _DUE, 0


def call_off_end() -> None:
    """Undo `end_before_next_op`."""
    if THREAD.tape.loop is _DUE:
        THREAD.tape.loop = None


def pace(tape: Tape, node: Node) -> None:
    """Called when the tape has no room left, just before `node` joins it."""
    loop = tape.loop
    if loop is _DUE:
        return steps.mark_step()
    if loop is None:
        if current_settings().auto_step:
            # A read or `mark_step` is the better place, so a program that has them gets longer to reach the next.
            shortest = MAX_PENDING_OPS // 4 if tape.has_stepped else MIN_AUTO_STEP_OPS
            tape.loop = loop = LoopFinder(shortest, MAX_PENDING_OPS)
        elif (pending := _pending_ops(tape)) < MAX_PENDING_OPS * 7 // 8:
            tape.room = MAX_PENDING_OPS - pending - node.origin.size
            return
        else:
            tape.loop = loop = LoopFinder(MIN_FORCED_STEP_OPS, MAX_PENDING_OPS)
            _compute_in_pieces(tape, loop)
    tape.room = 0
    if loop.cuts_before(node):
        if current_settings().auto_step:
            loop.shortest = MIN_AUTO_STEP_OPS
        steps.end_step(tape)


def _pending_ops(tape: Tape) -> int:
    """Count the tape's ops, less its largest fragment, so that one big jitted function never cuts its step."""
    sizes = [node.origin.size for node in steps.sweep(tape)]
    return sum(sizes) - max(sizes, default=0)


def _compute_in_pieces(tape: Tape, loop: LoopFinder) -> None:
    """Compute the tape in pieces that are alike, so that one compilation serves all. The last stays pending."""
    _cuts(tape, loop)
    loop.rewind()
    end_steps_at(tape, _cuts(tape, loop))


def end_steps_at(tape: Tape, cuts: list[int]) -> None:
    """End a step before each of these entries of the tape. What follows the last stays pending."""
    entries, effects = tape.take(), tape.take_effects()
    done = 0
    try:
        for start, done in pairwise([0, *cuts]):
            tape.entries += entries[start:done]
            steps.end_step(tape)
    finally:
        tape.entries += entries[done:]
        tape.effects += [call for call in effects if call.value is None]


def _cuts(tape: Tape, loop: LoopFinder) -> list[int]:
    return [index for index, node in enumerate(steps.sweep(tape)) if node.origin.size and loop.cuts_before(node)]


def note_upload(size: int) -> None:
    """Count uploaded bytes, and end the step if the pending graph keeps too many, as in a loop over batches."""
    tape = THREAD.tape
    tape.uploaded += size
    if tape.uploaded > MAX_PENDING_BYTES // 4:
        tape.uploaded = 0
        if steps.bytes_kept_by(tape) > MAX_PENDING_BYTES:
            steps.end_step(tape)
