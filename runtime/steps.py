"""Reads and barriers. Recording takes no lock; computing takes one, so that a node is computed once."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from weakref import ref

import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.ir.errors import Error
from lazyhlo.ir.signature import DEVICE
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.arguments import await_array, put
from lazyhlo.runtime.assembly import lay_out
from lazyhlo.runtime.callbacks import refuse_in_callback
from lazyhlo.runtime.configuration import DEFAULTS, Settings, current_settings
from lazyhlo.runtime.forks import use_xla
from lazyhlo.runtime.lru import Recent
from lazyhlo.runtime.metrics import TOTALS
from lazyhlo.runtime.nodes import Blame, Buffer, Call, Node, Result, Scalar, buffer_origin, position_of_node
from lazyhlo.runtime.plans import Plan
from lazyhlo.runtime.room import RunError, run_error, translating_xla
from lazyhlo.runtime.scalars import pack
from lazyhlo.runtime.step_mesh import grid_of, grid_of_step, grids_of_nodes
from lazyhlo.runtime.structure import Structure, structure_of
from lazyhlo.runtime.tape import MAX_PENDING_OPS, TAPES, THREAD, Tape, Work, pending_in

_LOCK = threading.RLock()
_PLANS = Recent[Plan]()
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
            failure: BaseException | None = error
        except BaseException:
            for each, work in taken.items():
                each.put_back(work)
            raise
        else:
            failure = None
        if failure is not None:
            _handle_failure(tape, taken, failure, blame, settings)
        if tape.errors:
            raise tape.errors.pop(0)


def _handle_failure(
    tape: Tape, taken: dict[Tape, Work], error: BaseException, blame: Blame, settings: Settings
) -> None:
    """Raise, unless the failure is another thread's. Left on the tape, what failed would fail every later step too."""
    own = taken.pop(tape, Work([], []))
    needed = {*_with_requirements(own.entries), *own.effects}
    has_strangers = False
    for other, work in taken.items():
        has_strangers |= other.hand_back(work, needed, blame)
        own.effects.extend(call for call in work.effects if call in needed)
    own_errors = [each for node, each in blame.items() if node in needed]
    needed.clear()
    blame.clear()
    if own_errors:
        error = own_errors[0]
    elif has_strangers:
        try:
            return _barrier(own.entries, settings, blame)
        except Exception as again:
            error = again
    if _may_be_mended(error, settings):
        earlier = tape.failed[1] if tape.failed else Work([], [])
        tape.failed = (settings.key, Work([entry for entry in earlier.entries if entry()], earlier.effects).then(own))
    else:
        _run_effects(own.effects, settings)
    raise error


def _may_be_mended(error: BaseException, settings: Settings) -> bool:
    """Whether a step did not compile under settings that the user has chosen."""
    return not isinstance(error, RunError) and settings.key != DEFAULTS.key


def _with_requirements(entries: list[ref[Node]]) -> list[Node]:
    nodes = pending_in(entries)
    _add_requirements(nodes, is_read=False)
    return nodes


def _run_effects(calls: list[Call], settings: Settings) -> None:
    """Let those effects of a failed step happen that it never came to, and that can."""
    for call in calls:
        if call.value is None and not call.was_tried:
            with suppress(Error):
                _read([call], [], settings, {})


def _barrier(entries: list[ref[Node]], settings: Settings, blame: Blame) -> None:
    # No variable here or in a caller may refer to a node, or it would count as live.
    nodes = pending_in(entries)
    if not nodes:
        return
    structure = structure_of(nodes)
    if not structure.is_closed:
        del nodes[structure.pending :]
        _add_requirements(nodes, is_read=False)
        structure = structure_of(nodes)
    held = structure.held(nodes)
    plan = _PLANS.get((structure, held, None, settings.key))
    if plan is None and (first := _before_loops(structure, nodes)):
        _read(first, [], settings, blame)
        del first, nodes
        return _barrier(entries, settings, blame)
    if plan is None and (parts := _parts(structure, nodes, held)):
        nodes.clear()
        for part in parts:
            _barrier(part, settings, blame)
        return
    _run(plan, structure, nodes, held, None, settings, blame)


def _before_loops(structure: Structure, nodes: list[Node]) -> list[Node]:
    """The results of callbacks that feed a later loop on a mesh, which get an execution of their own.

    A step on a mesh cannot stop when a callback raises, and the loop might never end on placeholders.
    """
    origins, operands = structure.origins, structure.operands
    if not any(origin.calls_python for origin in origins) or not any(grid_of(each.sharding) for each in origins):
        return []
    looped = [operand for index in structure.order if origins[index].has_loops for operand in operands[index]]
    first = []
    for index in sorted(structure.requirements(looped, set())):
        maker = operands[index][0] if isinstance(origins[index], Result) else index
        if origins[maker].calls_python and not isinstance(nodes[index], Call):
            first.append(nodes[index])
    return first


def _parts(structure: Structure, nodes: list[Node], held: bytes) -> list[list[ref[Node]]] | None:
    """The live nodes in groups, if they are on several meshes and so cannot all be in one execution."""
    grids = grids_of_nodes(structure, [position_of_node(node) for node in nodes[: structure.pending]])
    if len(set(grids) - {None}) < 2:
        return None
    groups = defaultdict(list)
    for index in structure.order:
        if held[index]:
            groups[grids[index]].append(ref(nodes[index]))
    return list(groups.values())


def _run(
    plan: Plan | None,
    structure: Structure,
    nodes: list[Node],
    held: bytes,
    roots: int | None,
    settings: Settings,
    blame: Blame,
) -> None:
    if plan is None or not plan.is_current(settings) or not plan.load_scalars(nodes):
        varying = {index for vector in plan.vectors for index in vector.varying(nodes)} if plan else set()
        layout = lay_out(structure, nodes, held, roots, settings.aliasing)
        layout.scalars = pack(structure, nodes, varying)
        positions = [position_of_node(node) for node in nodes[: structure.pending]]
        grid = grid_of_step(structure, grids_of_nodes(structure, positions))
        plan = Plan(structure, layout, positions, grid, settings)
        _PLANS.put((structure, held, roots, settings.key), plan, settings.cache_size)
        plan.load_scalars(nodes)
    else:
        TOTALS["cache_hits"] += 1
    _last_results[:] = map(ref, plan.run(nodes, blame)[-2:])


def _add_requirements(nodes: list[Node], is_read: bool) -> None:
    """Append the pending nodes that these need."""
    seen = set(nodes)
    for node in nodes:
        needed: Iterable[Node] = node.operands
        if isinstance(node, Call):
            # A first read takes only its own results from a call, which leaves the update in a training step to the
            # barrier, where it can be in place. Effects and Python functions must not run twice, though.
            if node.was_read or node.origin.has_effects or node.origin.calls_python:
                needed = [*needed, *pending_in(node.results)]
            node.was_read = node.was_read or is_read
        for other in needed:
            if other.value is None and other not in seen:
                seen.add(other)
                nodes.append(other)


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
        try:
            while nodes := [node for node in roots if node.value is None]:
                _read(nodes, tape.effects, settings, {})
        except Exception as error:
            if not _may_be_mended(error, settings):
                _run_effects(tape.take_dependants(nodes), settings)
            raise
        finally:
            if tape.effects:
                tape.effects[:] = [call for call in tape.effects if call.value is None]


def _read(nodes: list[Node], effects: list[Call], settings: Settings, blame: Blame) -> None:
    """Compute `nodes`, or the part of them that has to come first. All that they need is appended to the list."""
    roots = len(nodes)
    _add_requirements(nodes, is_read=True)
    if effects and any(node.origin.has_effects for node in nodes):
        # Effects happen in the order of recording, so the earlier ones come along.
        nodes[roots:] = [call for call in effects if call.value is None]
        _add_requirements(nodes, is_read=True)
    structure = structure_of(nodes)
    held = structure.held(nodes)
    plan = _PLANS.get((structure, held, roots, settings.key))
    if plan is None and (first := _before_loops(structure, nodes)):
        _read(first, effects, settings, blame)
    elif plan is None and _parts(structure, nodes, held):
        _read(nodes[:1], effects, settings, blame)
    else:
        _run(plan, structure, nodes, held, roots, settings, blame)


def buffer_of(node: Node) -> Any:
    """The buffer itself, which the caller must not keep."""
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
    """A copy of the value. A view would pin the buffer, and XLA would then copy it instead of reusing it."""
    buffer = buffer_of(node)
    try:
        # Reading a buffer whose allocation has failed aborts the process, but waiting for it raises.
        return np.array(buffer.block_until_ready())
    except (RuntimeError, MemoryError) as error:
        failure = run_error("this tensor cannot be read", error)
    failure.position = position_of_node(node)
    raise failure


def share(node: Node) -> Any:
    """The buffer itself. The caller may keep it, so it will never be donated."""
    buffer = buffer_of(node)
    if isinstance(node.origin, Buffer) and node.origin.owned:
        node.origin = buffer_origin(node.type, node.origin.sharding, False)
    return buffer


def wait(nodes: Iterable[Node] | None = None) -> None:
    """Block until these nodes are computed or, without any, until the last execution has finished."""
    nodes = [node for entry in _last_results if (node := entry())] if nodes is None else list(nodes)
    compute(nodes)
    with translating_xla("the step failed to run"):
        for node in nodes:
            buffer_of(node).block_until_ready()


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
