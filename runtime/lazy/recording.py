"""Adding a fragment to the pending graph. Nothing is built or computed here."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterable
from types import FrameType
from weakref import ref

from lazyhlo.ir.errors import Position
from lazyhlo.runtime.jax_adapter import tracing_options
from lazyhlo.runtime.lazy.fragments import Fragment
from lazyhlo.runtime.lazy.nodes import Call, Node, position_in
from lazyhlo.runtime.lazy.pacing import pace
from lazyhlo.runtime.lazy.tape import THREAD

_LIBRARIES = [importlib.import_module(name).__path__[0] for name in ("lazyhlo", "lazyhlo.runtime", "lazyhlo.frontend")]


class _IsLibrary(dict[str, bool]):
    def __missing__(self, file: str) -> bool:
        self[file] = found = any(file.startswith(folder + os.sep) for folder in _LIBRARIES)
        return found


IS_LIBRARY = _IsLibrary({contextlib.__file__: True})


def skip_frames_in(directory: str) -> None:
    """An op recorded by code in `directory` takes the line of that code's caller."""
    _LIBRARIES.append(os.fspath(directory).rstrip(os.sep))
    for file in [file for file, is_library in IS_LIBRARY.items() if not is_library]:
        del IS_LIBRARY[file]


def user_frame(frame: FrameType) -> FrameType:
    while IS_LIBRARY[frame.f_code.co_filename] and frame.f_back:
        frame = frame.f_back
    return frame


def running_line() -> Position:
    frame = user_frame(sys._getframe(1))
    return position_in(frame.f_code, frame.f_lasti)


def put_on_tape(fragment: Fragment, *operands: Node) -> Node:
    """The only result of `fragment`. The operands must have the types that it was traced for."""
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
    call.code = frame.f_code
    call.offset = frame.f_lasti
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
        nodes.append(node)
    call.results = list(map(ref, nodes))
    # One list operation, so that another thread's step takes the call with all of its results or with none.
    tape.entries.extend([ref(call), *call.results])
    if fragment.has_effects:
        tape.effects.append(call)
    return nodes
