"""A traced op is all the work for one signature of one op, done once: a traced function, and where its results go.

The function takes whole storages. It reads each argument's view, applies the rule, and writes mutated arguments back
through their views, so that a call is one entry on the tape however its arguments are strided.
"""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import torch
from jax import Array

from lazyhlo.frontend.templates.lookup import OpenCall, instantiate
from lazyhlo.frontend.templates.sizes import Values, resolved, resolved_text
from lazyhlo.frontend.templates.template import Instance
from lazyhlo.frontend.torch.aten import checks
from lazyhlo.frontend.torch.aten.table import Cast, NotRecordable, Spec, convert, math_dtype
from lazyhlo.frontend.torch.dispatch import open_sizes, precision, recorder
from lazyhlo.frontend.torch.dispatch.modes import TAPE, Mode
from lazyhlo.frontend.torch.dispatch.recorder import Traced
from lazyhlo.frontend.torch.dispatch.results import UNKNOWN, common_dtype, dense_layout, meta_result
from lazyhlo.frontend.torch.dispatch.signatures import (
    DESCRIPTIVE,
    CallSignature,
    DeviceTensor,
    HostTensor,
    Number,
    Operand,
    Operator,
    operands_of,
    substitute,
)
from lazyhlo.frontend.torch.tensor import strides
from lazyhlo.frontend.torch.tensor.dtypes import numpy_dtype, torch_dtype
from lazyhlo.frontend.torch.tensor.strides import Layout, View, contiguous_strides, layout_of
from lazyhlo.runtime.lazy.fragments import Fragment

_UNCAST = frozenset({"index", "indices", "mask", "condition"})


@dataclass(slots=True, weakref_slot=True)
class TracedOp:
    """An op that is ready to record. Its function takes the operands, then a seed if `seeded`.

    It gives the new results, then the written storages, then a condition for each of `failures`.
    """

    function: Traced
    seeded: bool
    # Each result's layout, or None for a result that is None.
    results: Sequence[Any]
    returns_tuple: bool
    writes: Sequence[str]
    failures: list[checks.Failure]
    # Whether all that it does is to make one tensor, or to update one in place.
    is_simple: bool


def trace_op(operator: Operator, call: CallSignature, mode: Mode) -> TracedOp:
    """Trace the op's rule for this signature. Raise NotRecordable if the op has to run on CPU."""
    meta = UNKNOWN if operator.rule.checks_itself else meta_result(operator, call)
    function = _Function(operator, call, () if meta is UNKNOWN else meta.views, meta is not UNKNOWN and meta.is_tuple)
    instance = function.instance() if mode is TAPE else None
    if instance is None:
        traced = mode.trace(function.compute, function.types(), operator.name)
    else:
        traced = recorder.recording(instance, function.fragment)
    learnt, values = (instance.template.notes, instance.values) if instance else (function, ())
    results = [function.layout_at(position, made, values) for position, made in enumerate(learnt.results)]
    failures = [checks.Failure(error, resolved_text(message, values)) for error, message in learnt.failures]
    seeded, returns_tuple, writes = learnt.seeded, learnt.returns_tuple, learnt.writes
    simple = len(results) + len(writes) == 1 and not (returns_tuple or seeded or failures or None in results)
    return TracedOp(traced, seeded, results, returns_tuple, writes, failures, simple)


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _fit(value: Any, shape: Sequence[int], dtype: torch.dtype) -> Array:
    value = convert(value, numpy_dtype(dtype))
    if _squeezed(value.shape) != _squeezed(shape):
        raise NotRecordable
    return value.reshape(shape)


class _Function:
    """The JAX function of a traced op. Tracing it also fills in what only the rule knows."""

    def __init__(self, operator: Operator, call: CallSignature, expected: open_sizes.Results, is_tuple: bool) -> None:
        """`expected` is what PyTorch's own kernel gives, if it has one."""
        self.operator, self.rule, self.call = operator, operator.rule, call
        self.expected, self.returns_tuple = expected, is_tuple
        self.known = expected[:1] if self.rule.scratch else expected
        self.results: list[View | None] = []
        self.writes: list[str] = []
        self.failures: list[checks.Failure] = []

    @cached_property
    def seeded(self) -> bool:
        return self.operator.takes("seed")

    def types(self) -> list[Spec]:
        operands = list(operands_of(self.call))
        integers = self.seeded + sum(
            isinstance(operand, DeviceTensor) and bool(operand.sliding) for operand in operands
        )
        return [operand.operand_type for operand in operands] + [Spec((), jnp.dtype("int64"))] * integers

    def instance(self) -> Instance | None:
        """The fragment from a template. The template's `notes` are the function that was traced for it."""
        operator = self.operator
        key, numbers = open_sizes.split(operator, self.call, self.expected)
        key = operator, key, torch.get_default_dtype(), precision.asked()
        return instantiate(operator.name, key, numbers, self._opened, self.fragment)

    def fragment(self) -> Fragment:
        return self.instance() or recorder.fragment_of(self.compute, self.types(), self.operator.name)

    def _opened(self, sizes: Iterator[Any]) -> OpenCall:
        call, expected = open_sizes.joined(self.operator, self.call, self.expected, sizes)
        function = _Function(self.operator, call, expected, self.returns_tuple)
        types = function.types()
        return OpenCall(precision.applied(function.compute, types, self.operator.name), types, function)

    def compute(self, *inputs: Array) -> tuple[Array, ...]:
        remaining = iter(inputs)
        bases = [next(remaining) for _ in operands_of(self.call)]
        seed = next(remaining).astype(jnp.uint64) if self.seeded else None
        out = self._first_result()
        dtype, pending = self._operand_dtype(out), iter(bases)
        sources: dict[str, tuple[DeviceTensor, Array, strides.Offset | None]] = {}

        def load(name: str, operand: Operand) -> Array:
            value = next(pending)
            if isinstance(operand, DeviceTensor):
                offset = strides.Offset(operand.sliding, next(remaining)) if operand.sliding else None
                sources[name] = operand, value, offset
                value = strides.read(value, operand.layout, operand.view, offset)
            elif isinstance(operand, HostTensor):
                value = convert(value, numpy_dtype(operand.view.dtype))
            return value if dtype is None or name in _UNCAST or name in self.rule.uncast else convert(value, dtype)

        arguments = {**self.operator.defaults, **substitute(self.call, load)}
        with checks.collecting() as (conditions, failures):
            values, updates = self._apply_rule(arguments, out=out, seed=seed)
        if self.operator.in_place:
            values, updates = values[:0], {self.call[0][0]: values[0]}
        outputs = self._new_results(values)
        self.writes = list(updates)
        for name, value in updates.items():
            tensor, base, offset = sources[name]
            value = _fit(value, tensor.view.shape, tensor.view.dtype)
            outputs.append(strides.write(base, tensor.layout, tensor.view, value, offset))
        self.failures = [checks.Failure(error, f"{self.operator.name}: {message}") for error, message in failures]
        return (*outputs, *conditions)

    def _first_result(self) -> Spec | None:
        """The type of the first result. Without a meta kernel, the first tensor among the arguments stands in."""
        views = (operand.view for operand in operands_of(self.call) if not isinstance(operand, Number))
        first = next((result for result in (*self.expected, *views) if result is not None), None)
        return None if first is None else Spec(tuple(first.shape), numpy_dtype(first.dtype))

    def _operand_dtype(self, out: Spec | None) -> Any:
        if self.rule.cast is Cast.COMMON:
            return numpy_dtype(common_dtype(self.call[:2]))
        if self.rule.cast is Cast.NONE or out is None:
            return None
        return math_dtype(out.dtype) if self.rule.cast is Cast.MATH else out.dtype

    def _apply_rule(self, arguments: dict[str, Any], **offered: Any) -> tuple[tuple[Any, ...], dict[str, Array]]:
        if self.expected and all(result is not None and 0 in result.shape for result in self.expected):
            return tuple(jnp.zeros(result.shape) for result in self.expected if result), {}
        first = next(iter(arguments.values()))
        if "dim" in arguments and isinstance(first, Array):
            tensors = [name for name, value in self.call if isinstance(value, DeviceTensor | HostTensor)]
            arguments |= {name: jnp.atleast_1d(arguments[name]) for name in tensors}
            if isinstance(arguments["dim"], int):
                arguments["dim"] %= max(first.ndim, 1)
        positional = [value for name, value in arguments.items() if name not in DESCRIPTIVE]
        kinds = [parameter.kind for parameter in inspect.signature(self.rule.function).parameters.values()]
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            del positional[sum(kind < inspect.Parameter.VAR_POSITIONAL for kind in kinds) :]
        returned = self.rule.function(*positional, **{k: v for k, v in offered.items() if self.operator.takes(k)})
        self.returns_tuple |= not self.expected and isinstance(returned, tuple | list)
        values = _as_tuple(returned)
        count = len(values) - len(self.rule.mutates)
        updates = zip(self.rule.mutates, values[count:], strict=True)
        return values[:count], {name: value for name, value in updates if value is not arguments[name]}

    def _new_results(self, values: Sequence[Any]) -> list[Array]:
        self.results, outputs = [], []
        for position, value in enumerate(values):
            if value is None or (position < len(self.known) and self.known[position] is None):
                self.results.append(None)
                continue
            result = self.known[position] if position < len(self.known) else None
            result = result or View(value.shape, (), 0, torch_dtype(value.dtype))
            self.results.append(result)
            outputs.append(_fit(value, result.shape, result.dtype))
        return outputs

    def layout_at(self, position: int, made: View | None, values: Values) -> Layout | None:
        """The layout of a result that the rule has `made`, whose open sizes have these values."""
        if made is None:
            return None
        if position < len(self.known) and (view := self.known[position]):
            return dense_layout(view)
        shape = resolved(made.shape, values)
        return layout_of(shape, contiguous_strides(shape), made.dtype)
