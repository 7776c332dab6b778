"""Making a loop's first step like its second, so that one executable serves both.

State such as an optimiser's moments enters every later step as a buffer that can be donated. The first step would get
it as pending zeros, or as a JAX array that is only borrowed. Such state is given a buffer of its own beforehand.
"""

import sys
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile
from typing import Any
from weakref import WeakSet

import numpy as np

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.caches import Cache
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.types import Tensor
from lazyhlo.ir.xdsl_adapter import ops_of
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.arguments import await_array, move, put
from lazyhlo.runtime.lazy.configuration import Settings, current_settings
from lazyhlo.runtime.lazy.fragments import Fragment
from lazyhlo.runtime.lazy.nodes import Buffer, Call, Node, Origin, Result, Scalar, buffer_origin, padded_origin, settled
from lazyhlo.runtime.lazy.step_mesh import grid_of
from lazyhlo.runtime.lazy.structure import Structure
from lazyhlo.runtime.room import has_room, is_rationed

_Element = np.ndarray[Any, Any]
# A "first" step that comes more often than this is the body of a loop, which had better be compiled as it is.
_MOST_FIRST_STEPS = 8
# Far more than a compilation takes while the copies are made.
_COMPILER_BYTES = 2**30
_TIMES_SEEN = Cache[int](64)
_DECLARED = WeakSet[Node]()


def _references_to_value(node: Node) -> int:
    return sys.getrefcount(node.value)


_DROPPED = _references_to_value(settled(Origin(), Tensor((), "i1"), object()))


def declare_state(updated: Iterable[Node]) -> None:
    """Say that these nodes hold state, which has just been updated for the first time."""
    settings, seen = current_settings(), set[Node]()
    for last in updated:
        node: Node | None = last
        while node is not None and node.value is None and node not in seen:
            if _element_of(node, settings) is not None:
                _DECLARED.add(node)
                break
            seen.add(node)
            operands = node.operands[0].operands if isinstance(node.origin, Result) else node.operands
            # An update in place has the old value as its first operand.
            node = next((operand for operand in operands if operand.type is last.type), None)


def settle_initial_state(structure: Structure, nodes: list[Node], held: bytes, settings: Settings) -> bool:
    """Give a buffer of its own to the initial state of a step that has no executable. Say whether there was any."""
    if settings.target_in_force.is_compile_only or any(grid_of(origin.sharding) for origin in set(structure.origins)):
        return False
    known = set(_DECLARED)
    declared = [
        index for index in range(structure.pending if known else 0) if nodes[index] in known and not held[index]
    ]
    found = {*declared, *_guess_state(structure, nodes, held, settings)}
    fills = {index: _element_of(nodes[index], settings) for index in found if index < structure.pending}
    found -= {index for index, element in fills.items() if element is None}
    key = structure, held
    if not found or _TIMES_SEEN.put(key, (_TIMES_SEEN.get(key) or 0) + 1) > _MOST_FIRST_STEPS:
        return False
    device = jax_adapter.single_device_sharding(settings.device, DEVICE)
    filled: dict[tuple[Tensor, bytes], Any] = {}
    # XLA copies in the background, while the step is compiled. Close to a limit that could fail unseen.
    may_copy = not is_rationed() or has_room(sum(nodes[index].type.nbytes for index in found) + _COMPILER_BYTES)
    for index in sorted(found):
        node = nodes[index]
        if index in fills:
            origin, kind = buffer_origin(node.type, device, True), (node.type, np.asarray(fills[index]).tobytes())
            if kind in filled and may_copy:
                buffer = move(filled[kind], device, copy=True)
            else:
                buffer = filled[kind] = put(np.full(node.type.shape, fills[index]), device)
        else:
            await_array(node.value, "a JAX array that a lazy tensor was made from")
            old: Any = node.origin
            origin = padded_origin(buffer_origin(node.type, old.sharding, True), node.type, old.room)
            buffer = move(node.value, old.sharding, copy=True)
        node.value, node.origin, node.operands = buffer, origin, ()
    return True


def _guess_state(structure: Structure, nodes: list[Node], held: bytes, settings: Settings) -> list[int]:
    """The fills that open the step and the JAX arrays that the program has dropped, if live results replace them."""
    origins: Any = structure.origins
    pending, inputs = range(structure.pending), range(structure.pending, len(nodes))
    buffers = [index for index in inputs if isinstance(origins[index], Buffer)]
    opening = list(takewhile(lambda index: _is_fill(nodes[index], settings), pending))
    old = [index for index in opening if not isinstance(nodes[index], Call)]
    if settings.aliasing:
        old += [
            index for index in buffers if not origins[index].owned and _references_to_value(nodes[index]) == _DROPPED
        ]
    old = [index for index in old if not held[index]]
    # One tensor alone, or a step without data, is as likely to be an ordinary computation.
    if len(old) < 2 or not buffers:
        return []
    new = [index for index in pending[len(opening) :] if held[index] and not isinstance(nodes[index], Call)]
    lacking = Counter(nodes[index].type for index in old) - Counter(nodes[index].type for index in new)
    state = [index for index in old if nodes[index].type not in lacking]
    return state if len(state) > 1 else []


def _is_fill(node: Node, settings: Settings) -> bool:
    return (_elements_of(node, settings) if isinstance(node, Call) else _element_of(node, settings)) is not None


def _element_of(node: Node, settings: Settings) -> _Element | None:
    """The one element that a pending node holds everywhere, if that is plain to see."""
    is_result = isinstance(node.origin, Result)
    elements = _elements_of(node.operands[0] if is_result else node, settings)
    return elements[node.index if is_result else 0] if elements and node.origin.space == DEVICE else None


def _elements_of(node: Node, settings: Settings) -> list[_Element] | None:
    fragment = node.origin
    if not isinstance(fragment, Fragment) or fragment.has_effects or fragment.is_pinned:
        return None
    graph = graph_of(fragment.body(settings.platform).module)
    known: dict[Any, _Element] = {}
    with np.errstate(all="ignore"):
        for parameter, operand in zip(graph.body.args, node.operands, strict=False):
            if isinstance(operand.origin, Scalar):
                known[parameter] = np.array(operand.value, dtypes.NUMPY[operand.type.dtype])
        for op in ops_of(graph.body)[:-1]:
            if (element := _evaluate(op, known)) is not None:
                known[op.result] = element
    return [known[value] for value in graph.returned] if all(value in known for value in graph.returned) else None


def _evaluate(op: Any, known: dict[Any, _Element]) -> _Element | None:
    if isinstance(op, ops.ConstantOp) and op.value.is_splat:
        return np.frombuffer(op.value.data, dtypes.NUMPY[op.value.type.dtype]).reshape(())
    if not isinstance(op, ops.BroadcastInDimOp | ops.ReshapeOp | ops.TransposeOp | ops.ConvertOp):
        return None
    if op.operand not in known or op.attrs.extra:
        return None
    old, before, after = known[op.operand], tensor_of(op.operand).dtype, tensor_of(op.result).dtype
    if before == after:
        return old
    if old.dtype.kind == "c":
        return None
    new = old.astype(dtypes.NUMPY[after])
    # NumPy and XLA agree on a conversion that is exact, and on rounding a double to a normal float.
    is_rounded = (before, after) == ("f64", "f32") and abs(new) >= np.finfo(np.float32).smallest_normal
    return new if is_rounded or new.item() == old.item() else None
