"""Operator methods for tensors: the recorder's hot path.

They repeat what `put_on_tape` does, because one more Python call would add a fifth to the cost of an op.
"""

import sys
from collections.abc import Callable
from typing import Any
from weakref import ref

from lazyhlo.frontend.watch import TRACING
from lazyhlo.ir.caches import Cache
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.types import Tensor
from lazyhlo.ir.user_code import user_frame
from lazyhlo.runtime.jax_adapter import tracing_options
from lazyhlo.runtime.lazy.fragments import Fragment
from lazyhlo.runtime.lazy.inputs import integer_range, scalar, scalar_origin
from lazyhlo.runtime.lazy.nodes import Node
from lazyhlo.runtime.lazy.pacing import pace
from lazyhlo.runtime.lazy.recording import put_on_tape
from lazyhlo.runtime.lazy.tape import THREAD

_PYTHON_SCALARS = frozenset({bool, int, float, complex})
_MAX_SIGNATURES, _MAX_PARTNERS = 4096, 1024
_EMPTY: dict[Any, Any] = {}
_getframe = sys._getframe


def unary(build: Callable[[Tensor], Fragment]) -> Callable[[Any], Any]:
    """Make the method for a unary operator. `build` is called once for each operand type."""
    cache = Cache[Fragment](_MAX_SIGNATURES)
    fragments = cache.entries

    def method(self: Any) -> Any:
        operand = self._node
        fragment = fragments.get(operand.type) or cache.put(operand.type, build(operand.type))
        result = type(self)()
        result._node = put_on_tape(fragment, operand)
        return result

    return method


def binary(
    build: Callable[[Tensor, Tensor], Fragment],
    scalar_dtype: Callable[[str, type], str],
    otherwise: Callable[[Any, Any], Any],
    reflected: bool = False,
    in_place: bool = False,
) -> Callable[[Any, Any], Any]:
    """Make the method for a binary operator. `build` is called once for each pair of operand types.

    A Python scalar takes the dtype that `scalar_dtype` gives for the tensor's dtype and its own type. Any other
    operand that is not a tensor goes to `otherwise`.
    """
    # Two look-ups are quicker than one of a pair. A row is for the tensor's own type, and holds an entry for each type
    # of tensor and each class of scalar that it has met.
    cache = Cache[dict[Any, Any]](_MAX_SIGNATURES)
    rows = cache.entries

    def find(own: Tensor, other: Tensor | type) -> Any:
        row = rows.get(own, _EMPTY)
        if other in row:
            return row[other]
        if isinstance(other, type):
            origin = scalar_origin(scalar_dtype(own.dtype, other))
            fits = integer_range(origin.type.dtype)
            found: Any = find(own, origin.type), origin, fits.start, fits.stop
        else:
            found = build(other, own) if reflected else build(own, other)
        newest = list(rows.get(own, _EMPTY).items())[-_MAX_PARTNERS:]
        cache.put(own, dict([*newest, (other, found)]))
        return found

    def method(self: Any, other: Any) -> Any:
        own = self._node
        kind = type(other)
        if kind is type(self):
            operand = other._node
            try:
                fragment = rows[own.type][operand.type]
            except KeyError:
                fragment = None
            # Outside the handler, so that an error about the operands does not drag the KeyError along.
            if fragment is None:
                fragment = find(own.type, operand.type)
        elif kind in _PYTHON_SCALARS:
            known = rows.get(own.type, _EMPTY).get(kind)
            fragment, origin, low, high = known or find(own.type, kind)
            if kind is int and not low <= other < high:
                scalar(other, origin.type.dtype)
            operand = Node()
            operand.origin = origin
            operand.operands = ()
            operand.type = origin.type
            operand.value = other
            kind = type(self)
        else:
            return otherwise(self, other)
        if fragment.options is not None and fragment.options != tracing_options():
            fragment = fragment.variant()
        node = Node()
        node.origin = fragment
        node.operands = (operand, own) if reflected else (own, operand)
        node.type = fragment.type
        node.value = None
        tape = THREAD.tape
        frame = _getframe(1)
        code = frame.f_code
        if code is not tape.user_code:
            frame = user_frame(frame)
            code = tape.user_code = frame.f_code
        node.code = code
        node.offset = frame.f_lasti
        tape.room = room = tape.room - fragment.size
        if room < 0:
            pace(tape, node)
        tape.entries.append(ref(node))
        if in_place:
            # A tensor with views has a weak reference, which is cheaper to ask for than they are.
            if self.__weakref__ is None and own.origin.space == DEVICE and TRACING.watch is None:
                self._node = node
            else:
                self._update(node)
            return self
        result = kind()
        result._node = node
        return result

    return method
