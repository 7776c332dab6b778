"""Adding a fragment to the pending graph. Nothing is built or computed here."""

import sys
from collections.abc import Iterable
from weakref import ref

from lazyhlo.ir.user_code import user_frame
from lazyhlo.runtime.jax_adapter import tracing_options
from lazyhlo.runtime.lazy.fragments import Fragment
from lazyhlo.runtime.lazy.nodes import Call, Node
from lazyhlo.runtime.lazy.pacing import pace
from lazyhlo.runtime.lazy.tape import THREAD


def put_on_tape(fragment: Fragment, *operands: Node) -> Node:
    """Record a call of `fragment`, and return its only result. The operands have the types it was traced for."""
    if not fragment.is_simple:
        return put_all_on_tape(fragment, operands)[0]
    if fragment.options is not None and fragment.options != tracing_options():
        fragment = fragment.variant()
    node = Node()
    node.origin = fragment
    node.operands = operands
    node.type = fragment.type
    node.value = None
    frame = user_frame(sys._getframe(1))
    node.code = frame.f_code
    node.offset = frame.f_lasti
    tape = THREAD.tape
    tape.room -= fragment.size
    if tape.room < 0:
        pace(tape, node)
    tape.entries.append(ref(node))
    return node


def put_all_on_tape(fragment: Fragment, operands: Iterable[Node]) -> list[Node]:
    """Record a call of `fragment`, and return its results."""
    if fragment.is_simple:
        return [put_on_tape(fragment, *operands)]
    if fragment.options is not None and fragment.options != tracing_options():
        fragment = fragment.variant()
    call = Call()
    call.origin = fragment
    call.operands = (*operands,)
    call.value = None
    call.was_read = call.was_tried = False
    frame = user_frame(sys._getframe(1))
    call.code = code = frame.f_code
    call.offset = offset = frame.f_lasti
    tape = THREAD.tape
    tape.room -= fragment.size
    if tape.room < 0:
        pace(tape, call)
    nodes = []
    for origin in fragment.results:
        node = Node()
        node.origin = origin
        node.operands = (call,)
        node.type = origin.type
        node.value = None
        node.code, node.offset, node.index = code, offset, origin.index
        nodes.append(node)
    call.results = list(map(ref, nodes))
    # One list operation, so that another thread's step takes the call with all of its results or with none.
    tape.entries.extend([ref(call), *call.results])
    if fragment.has_effects:
        tape.effects.append(call)
    return nodes
