"""Reads and barriers. Recording takes no lock; computing takes one, so that a node is computed once."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from weakref import ref

import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.ir.caches import Cache
from lazyhlo.ir.errors import Error
from lazyhlo.ir.signature import DEVICE
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.arguments import await_array, put
from lazyhlo.runtime.errors import RunError
from lazyhlo.runtime.forks import use_xla
from lazyhlo.runtime.lazy.callbacks import refuse_in_callback
from lazyhlo.runtime.lazy.compiled_steps import CompiledStep
from lazyhlo.runtime.lazy.configuration import DEFAULTS, Settings, current_settings
from lazyhlo.runtime.lazy.initial_state import settle_initial_state
from lazyhlo.runtime.lazy.metrics import TOTALS
from lazyhlo.runtime.lazy.nodes import Blame, Buffer, Call, Node, Scalar, buffer_origin, padded_origin, position_of_node
from lazyhlo.runtime.lazy.padding.families import known_bucket, new_bucket
from lazyhlo.runtime.lazy.padding.pieces import is_expected, pieces_of
from lazyhlo.runtime.lazy.padding.requests import Piece, Request
from lazyhlo.runtime.lazy.portions import add_requirements, before_loop, by_mesh, with_requirements
from lazyhlo.runtime.lazy.rooms import copy_in_room, elements_of
from lazyhlo.runtime.lazy.skipping import find_last_updates, find_skips, note_failure
from lazyhlo.runtime.lazy.structure import structure_of
from lazyhlo.runtime.lazy.tape import MAX_PENDING_OPS, TAPES, THREAD, Tape, Work, pending_in
from lazyhlo.runtime.room import run_error, translating_xla

_LOCK = threading.RLock()
_STEPS = Cache[CompiledStep](DEFAULTS.cache_size)
_last_results: list[ref[Node]] = []


def mark_step() -> None:
    """End the step: compute every live tensor in one execution, and reuse each buffer that nothing refers to any more.

    It returns without waiting for the device.
    """
    tape = THREAD.tape
    tape.is_independent = tape.has_stepped = True
    # Counting afresh makes any cut in a very long step fall at the same place each time.
    tape.loop, tape.room = None, 0 if current_settings().auto_step else MAX_PENDING_OPS
    end_step(tape)


def end_step(tape: Tape) -> None:
    use_xla()
    refuse_in_callback()
    settings = current_settings()
    with _LOCK:
        if tape.left:
            _skip_failed_updates(tape, [], settings)
        taken: dict[Tape, Work] = {}
        entries: list[ref[Node]] = []
        blame: Blame = {}
        tape.uploaded = 0
        try:
            # It takes over from threads that do not step, such as autograd's, and from those that have ended.
            for each in TAPES[:]:
                if each is tape or not each.is_independent or each.owner() is None:
                    taken[each] = work = each.take_work(settings.key, each is tape)
                    entries += work.entries
            _barrier(entries, settings, blame)
        except Exception as error:
            _handle_failure(tape, taken, error, blame, settings)
        except BaseException:
            for each, work in taken.items():
                each.put_back(work)
            raise
        if tape.errors:
            raise tape.errors.pop(0)


def _handle_failure(
    tape: Tape, taken: dict[Tape, Work], error: BaseException, blame: Blame, settings: Settings
) -> None:
    """Raise, unless the failure is another thread's. Left on the tape, what failed would fail every later step too."""
    own = taken.pop(tape, Work([], []))
    needed = {*with_requirements(own.entries), *own.effects}
    has_strangers = False
    for other, work in taken.items():
        has_strangers |= other.hand_back(work, needed, blame)
        own.effects.extend(call for call in work.effects if call in needed)
    own_errors = [each for node, each in blame.items() if node in needed]
    needed.clear()
    if own_errors:
        error = own_errors[0]
    elif has_strangers:
        blame.clear()
        try:
            return _barrier(own.entries, settings, blame)
        except Exception as again:
            error = again
    if _may_be_mended(error, settings):
        earlier = tape.failed[1] if tape.failed else Work([], [])
        tape.failed = (settings.key, Work([entry for entry in earlier.entries if entry()], earlier.effects).then(own))
    else:
        note_failure(tape, with_requirements(own.entries), blame, error, settings.platform)
        _run_effects(own.effects, settings)
    try:
        raise error
    finally:
        # In a cycle with its traceback, the error would keep the caller's tensors live until the next collection.
        blame.clear()
        del error, own_errors


def _may_be_mended(error: BaseException, settings: Settings) -> bool:
    """Whether a step did not compile under settings that the user has chosen."""
    return not isinstance(error, RunError) and not settings.are_defaults


def _skip_failed_updates(tape: Tape, wanted: list[Node], settings: Settings) -> None:
    """Try once more the failed updates that the program has gone on from, and leave out those that fail again."""
    for node in [node for node in tape.left if node.value is not None]:
        del tape.left[node]
    if skips := find_skips(tape):
        _attempt([skip.failed for skip in skips], settings)
        for skip in skips:
            if skip.failed.value is None:
                skip.apply()
        del skips, skip
    if updates := find_last_updates(tape, wanted):
        _attempt(list(updates.values()), settings)
        _attempt(list(updates), settings)
        for failed, old in updates.items():
            if failed.value is None and old.value is not None:
                _disown(old)
                failed.value, failed.origin, failed.operands = _padded_buffer_of(old), old.origin, ()


def _run_effects(calls: list[Call], settings: Settings) -> None:
    """Let those effects of a failed step happen that it never came to, and that can."""
    for call in calls:
        if call.value is None and not call.was_tried:
            _attempt([call], settings)


def _attempt(roots: list[Node], settings: Settings) -> None:
    """Compute these nodes if that works. The user has had the error already."""
    blame: Blame = {}
    with suppress(Error):
        while nodes := [node for node in roots if node.value is None]:
            _read(nodes, [], settings, blame)
    blame.clear()


def _barrier(entries: list[ref[Node]], settings: Settings, blame: Blame, piece: Piece | None = None) -> None:
    # No variable here or in a caller may refer to a node, or it would count as live.
    while nodes := pending_in(entries):
        try:
            structure = structure_of(nodes)
            if not structure.is_closed:
                del nodes[structure.pending :]
                add_requirements(nodes, is_read=False)
                structure = structure_of(nodes)
            held = structure.held(nodes)
            request = Request(structure, nodes, held, None, settings, piece)
            step = _compiled_for(request)
            if step is None and piece is None and settle_initial_state(structure, nodes, held, settings):
                continue
            if step is None and (first := before_loop(structure, nodes)):
                nodes[:], first[:] = first, []
                _read(nodes, [], settings, blame)
            elif step is None and (parts := by_mesh(structure, nodes, held)):
                nodes.clear()
                for part in parts:
                    _barrier(part, settings, blame)
                return
            elif step is None and piece is None and (pieces := pieces_of(request)):
                nodes.clear()
                for part, each in pieces:
                    _barrier(part, settings, blame, each)
                return
            else:
                return _run(step, request, blame)
        finally:
            # An error's traceback keeps the list.
            nodes.clear()


def _compiled_for(request: Request) -> CompiledStep | None:
    return _STEPS.get(request.key) or known_bucket(request)


def _run(step: CompiledStep | None, request: Request, blame: Blame) -> None:
    nodes, settings = request.nodes, request.settings
    if step is None and (padded := new_bucket(request)):
        step = padded
    elif step is None or not step.is_current(settings) or not step.load_scalars(nodes):
        varying = {index for vector in step.vectors for index in vector.varying(nodes)} if step else set()
        why_exact = None if request.piece and is_expected(request) else request.why_exact
        step = CompiledStep(*request.blueprint(varying), why_exact)
        _STEPS.limit = settings.cache_size
        _STEPS.put(request.key, step)
        step.load_scalars(nodes)
    else:
        TOTALS["cache_hits"] += 1
    request.structure.runs += 1
    Request.barriers += request.roots is None
    _last_results[:] = map(ref, step.run(nodes, blame))


def compute(wanted: Iterable[Node]) -> None:
    """Give these nodes values, in one execution that donates nothing."""
    roots = [node for node in dict.fromkeys(wanted) if node.value is None]
    if not roots:
        return
    use_xla()
    refuse_in_callback()
    settings = current_settings()
    if settings.auto_step:
        mark_step()
    tape = THREAD.tape
    with _LOCK:
        if tape.left:
            _skip_failed_updates(tape, roots, settings)
        blame: Blame = {}
        try:
            while nodes := [node for node in roots if node.value is None]:
                _read(nodes, tape.effects, settings, blame)
        except Exception as error:
            if not _may_be_mended(error, settings):
                spoilt = tape.take_dependants(nodes)
                note_failure(
                    tape, with_requirements([*map(ref, roots), *spoilt.entries]), blame, error, settings.platform
                )
                _run_effects(spoilt.effects, settings)
            nodes.clear()
            blame.clear()
            raise
        finally:
            if tape.effects:
                tape.effects[:] = [call for call in tape.effects if call.value is None]


def _read(nodes: list[Node], effects: list[Call], settings: Settings, blame: Blame) -> None:
    """Compute `nodes`, or the part of them that has to come first. All that they need is appended to the list."""
    roots = len(nodes)
    add_requirements(nodes, is_read=True)
    if effects and any(node.origin.has_effects for node in nodes):
        # Effects happen in the order of recording, so the earlier ones come along.
        nodes[roots:] = [call for call in effects if call.value is None]
        add_requirements(nodes, is_read=True)
    structure = structure_of(nodes)
    held = structure.held(nodes)
    request = Request(structure, nodes, held, roots, settings)
    step = _compiled_for(request)
    if step is None and (first := before_loop(structure, nodes)):
        _read(first, [], settings, blame)
    elif step is None and by_mesh(structure, nodes, held):
        _read(nodes[:1], effects, settings, blame)
    else:
        _run(step, request, blame)


def buffer_of(node: Node) -> Any:
    """Compute `node` and return its buffer, which the caller must not keep, or a copy without its padding."""
    buffer = _padded_buffer_of(node)
    return buffer if buffer.shape == node.type.shape else copy_in_room(node, node.type)


def _padded_buffer_of(node: Node) -> Any:
    use_xla()
    if node.value is None:
        compute([node])
    origin = node.origin
    if isinstance(origin, Scalar):
        with np.errstate(all="ignore"):
            array = np.array(node.value, dtypes.NUMPY[origin.type.dtype])
        return put(array, jax_adapter.single_device_sharding(current_settings().device, DEVICE))
    if not origin.owned:  # type: ignore[attr-defined]
        await_array(node.value, "the JAX array that this tensor was made from")
    return node.value


def read(node: Node) -> np.ndarray[Any, Any]:
    """Compute `node` and copy it to the host. A view would pin the buffer, and XLA could not reuse it."""
    buffer = _padded_buffer_of(node)
    try:
        # Reading a buffer whose allocation has failed aborts the process, but waiting for it raises.
        return np.array(elements_of(np.asarray(buffer.block_until_ready()), node.type))
    except (RuntimeError, MemoryError) as error:
        raise run_error("this tensor cannot be read", error, position_of_node(node)) from None


def share(node: Node) -> Any:
    """Compute `node` and return its buffer. The caller may keep it, so it will never be donated."""
    buffer = buffer_of(node)
    if buffer is node.value:
        _disown(node)
    return buffer


def _disown(node: Node) -> None:
    if isinstance(origin := node.origin, Buffer) and origin.owned:
        node.origin = padded_origin(buffer_origin(node.type, origin.sharding, False), node.type, origin.room)


def wait(nodes: Iterable[Node] | None = None) -> None:
    """Block until these nodes are computed or, without any, until the last execution has finished."""
    nodes = [node for entry in _last_results if (node := entry())] if nodes is None else list(nodes)
    compute(nodes)
    with translating_xla("the step failed to run"):
        for node in nodes:
            _padded_buffer_of(node).block_until_ready()


def sweep(tape: Tape) -> list[Node]:
    """The tape's pending nodes. It forgets the others."""
    use_xla()
    with _LOCK:
        nodes = pending_in(tape.entries)
        tape.entries[:] = map(ref, nodes)
        return nodes


def bytes_kept_by(tape: Tape) -> int:
    """The size of the buffers that only the tape's pending nodes still need."""
    use_xla()
    with _LOCK:
        nodes = sweep(tape)
        structure = structure_of(nodes)
        held = structure.held(nodes)
    pairs = zip(structure.origins, held, strict=True)
    return sum(origin.type.nbytes for origin, is_held in pairs if isinstance(origin, Buffer) and not is_held)
