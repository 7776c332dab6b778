"""The kernel that records an op: one pass over the arguments, one look-up, one entry on the tape."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from torch import Tensor, get_default_dtype
from torch.nn import Parameter

from lazyhlo.frontend.torch.aten.rules import RULES
from lazyhlo.frontend.torch.aten.table import Rule
from lazyhlo.frontend.torch.dispatch.fallback import run_on_cpu
from lazyhlo.frontend.torch.dispatch.modes import SCALAR_DTYPES, Mode, current
from lazyhlo.frontend.torch.dispatch.overflow import MAGNITUDES
from lazyhlo.frontend.torch.dispatch.signatures import Operator, describe
from lazyhlo.frontend.torch.dispatch.traced_ops import TracedOp
from lazyhlo.frontend.torch.dispatch.variants import Variants
from lazyhlo.frontend.torch.tensor.dtypes import to_numpy
from lazyhlo.frontend.torch.tensor.storage import new_tensor, view_of
from lazyhlo.frontend.torch.tensor.strides import View
from lazyhlo.frontend.torch.torch_adapter import CpuGenerator, Op, has_kernel
from lazyhlo.ir.caches import Cache
from lazyhlo.runtime.errors import LazyRuntimeError

Kernel = Callable[..., Any]
_PLAIN = frozenset({*SCALAR_DTYPES, list, type(None)})
_MISSING: Any = object()
_MOST_SIGNATURES = 4096


def recording_kernel(operator: Operator, otherwise: Kernel) -> Kernel:
    """Make the kernel that records an op by its rule. `otherwise` gets the calls that the rule does not cover."""
    cache = Cache[TracedOp | None](_MOST_SIGNATURES)
    known = cache.entries
    variants = Variants(operator)
    varying = operator.varying
    names = tuple(operator.defaults)
    # PyTorch conjugates and negates lazily, and applies that before it calls any kernel but these few.
    sees_signs = has_kernel(operator.name, "Conjugate") or has_kernel(operator.name, "Negative")

    def kernel(*args: Any, **kwargs: Any) -> Any:
        mode = current.mode
        key: list[Any] = [mode, get_default_dtype()]
        operands: list[Any] = []
        if kwargs:
            key += kwargs
            _flatten((*args, *kwargs.values()), (*names[: len(args)], *kwargs), varying, key, operands, mode)
        else:
            _flatten(args, names, varying, key, operands, mode)
        if sees_signs:
            for x in args:
                if type(x) not in _PLAIN and isinstance(x, Tensor):
                    key += x.is_conj(), x.is_neg()
        signature = tuple(key)
        traced = known.get(signature, _MISSING)
        if traced is _MISSING:
            traced = cache.put(signature, variants.find(describe(operator, args, kwargs), mode))
        if traced is None:
            return otherwise(*args, **kwargs)
        if not traced.is_simple:
            return _finish(operator, traced, operands, mode, args, kwargs)
        if traced.results:
            return new_tensor(traced.results[0], traced.function.one(*operands))
        args[0].untyped_storage().node = traced.function.one(*operands)
        return args[0]

    return kernel


def recorded_if_covered(op: Op, rule: Rule, functional: Op | None = None) -> Kernel:
    """The kernel that records the calls which `rule` covers, and runs the others on CPU."""
    return recording_kernel(Operator.of(op, rule, functional), partial(run_on_cpu, op))


def always_recorded(op: Op, functional: Op | None = None) -> Kernel:
    """The kernel of an op that falling back to CPU itself relies on."""

    def refuse(*_args: Any, **kwargs: Any) -> None:
        raise LazyRuntimeError(f"the lazyhlo device cannot run {op.name()} with {kwargs}")

    return recording_kernel(Operator.of(op, RULES[(functional or op).overloadpacket.__name__], functional), refuse)


def _flatten(values: Any, names: Any, varying: Any, key: list[Any], operands: list[Any], mode: Mode) -> None:
    """Add the values' signature to `key` and their nodes to `operands`, in step with `signatures.describe`."""
    position = -1
    for value in values:
        position += 1
        kind = type(value)
        if kind is Tensor or kind is Parameter or (kind not in _PLAIN and isinstance(value, Tensor)):
            storage = value.untyped_storage()
            try:
                operands.append(storage.node)
                layout = storage.layout
            except AttributeError:
                operand, layout = _from_host(value, mode)
                operands.append(operand)
            key += layout, value.shape, value.stride(), value.storage_offset(), value.dtype
        elif kind is list or kind is tuple:
            if value and type(value[0]) is int:
                key.append(tuple(value))
            else:
                key += kind, len(value)
                _flatten(value, value, {}, key, operands, mode)
        elif varying and kind in SCALAR_DTYPES and value not in varying.get(names[position], (value,)):
            operands.append(mode.scalar(value))
            key.append((kind, MAGNITUDES[kind](value)))
        elif kind in _PLAIN or not isinstance(value, CpuGenerator):
            key += kind, value


def _from_host(tensor: Tensor, mode: Mode) -> tuple[Any, Any]:
    """The node of a tensor that is not on the device, and what stands for its layout in a signature."""
    if not tensor.is_cpu:
        return None, tensor.device  # `describe` refuses it.
    if tensor.dim():
        return mode.upload(to_numpy(tensor)), tensor.device
    number = tensor.item()
    return mode.scalar(number), MAGNITUDES[type(number)](number)


def _finish(
    operator: Operator, traced: TracedOp, operands: list[Any], mode: Mode, args: Sequence[Any], kwargs: Any
) -> Any:
    if traced.seeded and current.replayed:
        operands.append(next(current.replayed).untyped_storage().node)
    elif traced.seeded:
        operands.append(mode.seed(kwargs.get("generator")))
    recorded = traced.function.many(operands)
    if traced.failures:
        mode.check(list(recorded[-len(traced.failures) :]), traced.failures)
    nodes = iter(recorded)
    if operator.in_place:
        result = args[0]
        result.untyped_storage().node = next(nodes)
    else:
        made = [layout and new_tensor(layout, next(nodes)) for layout in traced.results]
        result = tuple(made) if traced.returns_tuple else made[0]
        if traced.writes:
            _store([args[list(operator.defaults).index(name)] for name in traced.writes], nodes)
    return result


def _store(targets: Sequence[Tensor], nodes: Iterator[Any]) -> None:
    """Give each target's storage its next node. Each node holds one write, so targets in one storage are merged."""
    written: set[int] = set()
    for target, node in zip(targets, nodes, strict=False):
        storage = target.untyped_storage()
        if id(storage) in written:
            target.copy_(view_of(new_tensor(storage.layout, node), View.of(target)))
        else:
            written.add(id(storage))
            storage.node = node
