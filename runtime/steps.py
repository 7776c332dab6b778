"""Reads and barriers. Recording takes no lock; computing takes one, so that a node is computed once."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from weakref import ref

import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.ir.errors import Error, excerpt
from lazyhlo.ir.signature import DEVICE
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.arguments import check_alive
from lazyhlo.runtime.assembly import lay_out
from lazyhlo.runtime.callbacks import refuse_in_callback
from lazyhlo.runtime.configuration import DEFAULTS, Settings, current_settings
from lazyhlo.runtime.lru import Recent
from lazyhlo.runtime.metrics import TOTALS
from lazyhlo.runtime.nodes import LOST, Buffer, Call, Node, Scalar, buffer_origin, position_of_node
from lazyhlo.runtime.plans import Plan
from lazyhlo.runtime.scalars import pack
from lazyhlo.runtime.step_mesh import grid_of_step, grids_of_nodes
from lazyhlo.runtime.structure import Structure, structure_of
from lazyhlo.runtime.tape import MAX_PENDING_OPS, TAPES, THREAD, Tape, pending_in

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
    refuse_in_callback()
    settings = current_settings()
    with _LOCK:
        entries: list[ref[Node]] = []
        effects: list[Call] = []
        executions = TOTALS["executions"]
        tape.uploaded = 0
        try:
            # It takes over from threads that do not step, such as autograd's, and from those that have ended.
            for each in TAPES[:]:
                if each is tape or not each.is_independent or each.owner() is None:
                    if each.effects:
                        effects += each.take_effects()
                    if each.failed and each.failed[0] != settings.key:
                        entries, effects, each.failed = entries + each.failed[1], each.failed[2] + effects, None
                    entries += each.take()
            _barrier(entries, settings)
        except Exception:
            # They stay pending, and a read will try again. Left on the tape, they would fail every later step too.
            if TOTALS["executions"] == executions and settings.key != DEFAULTS.key:
                _, earlier, calls = tape.failed or (None, [], [])
                tape.failed = (settings.key, [entry for entry in earlier if entry()] + entries, calls + effects)
            raise
        except BaseException:
            tape.entries[:0] = entries
            tape.effects[:0] = [call for call in effects if call.value is None]
            raise


def _barrier(entries: list[ref[Node]], settings: Settings) -> None:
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
    if plan is None and (parts := _parts(structure, nodes, held)):
        nodes.clear()
        for part in parts:
            _barrier(part, settings)
        return
    _run(plan, structure, nodes, held, None, settings)


def _parts(structure: Structure, nodes: list[Node], held: bytes) -> list[list[ref[Node]]] | None:
    """The live nodes in groups, if they cannot all be in one execution: some are lost, or on other meshes."""
    if _spread_losses(structure, nodes):
        return [[ref(node) for node in nodes[: structure.pending]]]
    grids = grids_of_nodes(structure, [position_of_node(node) for node in nodes[: structure.pending]])
    if len(set(grids) - {None}) < 2:
        return None
    groups = defaultdict(list)
    for index in structure.order:
        if held[index]:
            groups[grids[index]].append(ref(nodes[index]))
    return list(groups.values())


def _spread_losses(structure: Structure, nodes: list[Node]) -> bool:
    lost = [index for index, origin in enumerate(structure.origins) if origin is LOST]
    for index in structure.dependants(lost).difference(lost) if lost else ():
        nodes[index].origin, nodes[index].value, nodes[index].operands = LOST, nodes[lost[0]].value, ()
    return bool(lost)


def _run(
    plan: Plan | None, structure: Structure, nodes: list[Node], held: bytes, roots: int | None, settings: Settings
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
    _last_results[:] = map(ref, plan.run(nodes)[-2:])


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
    refuse_in_callback()
    settings = current_settings()
    if settings.auto_step:
        mark_step()
    with _LOCK:
        while nodes := [node for node in roots if node.value is None]:
            _read(nodes, settings)


def _read(nodes: list[Node], settings: Settings) -> None:
    roots = len(nodes)
    _add_requirements(nodes, is_read=True)
    if THREAD.tape.effects and any(node.origin.has_effects for node in nodes):
        # Effects happen in the order of recording, so the earlier ones come along.
        nodes[roots:] = [call for call in THREAD.tape.take_effects() if call.value is None]
        _add_requirements(nodes, is_read=True)
    structure = structure_of(nodes)
    held = structure.held(nodes)
    plan = _PLANS.get((structure, held, roots, settings.key))
    if plan is None and (parts := _parts(structure, nodes, held)):
        if len(parts) > 1:
            _read(nodes[:1], settings)
        return
    _run(plan, structure, nodes, held, roots, settings)


def buffer_of(node: Node) -> Any:
    """The buffer itself, which the caller must not keep."""
    if node.value is None:
        compute([node])
    origin = node.origin
    if origin is LOST:
        raise Error(f"this tensor's value is lost, because {node.value}", position_of_node(node))
    if isinstance(origin, Scalar):
        sharding = jax_adapter.single_device_sharding(current_settings().device, DEVICE)
        with np.errstate(all="ignore"):
            array = np.array(node.value, dtypes.NUMPY[origin.type.dtype])
        return jax_adapter.copy_to_devices(array, jax_adapter.abstract_value((), array.dtype, sharding), sharding)
    if not origin.owned:  # type: ignore[attr-defined]
        check_alive(node.value, "the JAX array that this tensor was made from")
    return node.value


def read(node: Node) -> np.ndarray[Any, Any]:
    """A copy of the value. A view would pin the buffer, and XLA would then copy it instead of reusing it."""
    buffer = buffer_of(node)
    try:
        return np.array(buffer)
    except RuntimeError as error:
        raise Error(f"this tensor cannot be read: {excerpt(str(error), 600)}", position_of_node(node)) from None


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
    try:
        for node in nodes:
            buffer_of(node).block_until_ready()
    except RuntimeError as error:
        raise Error(f"the step failed to run: {excerpt(str(error), 600)}") from None


def sweep(tape: Tape) -> list[Node]:
    """The tape's pending nodes. It forgets the others."""
    with _LOCK:
        nodes = pending_in(tape.entries)
        tape.entries[:] = map(ref, nodes)
        return nodes


def bytes_kept_by(tape: Tape) -> int:
    """The size of the buffers that only the tape's pending nodes still need."""
    with _LOCK:
        nodes = sweep(tape)
        structure = structure_of(nodes)
        held = structure.held(nodes)
    pairs = zip(structure.origins, held, strict=True)
    return sum(origin.type.nbytes for origin, is_held in pairs if isinstance(origin, Buffer) and not is_held)
