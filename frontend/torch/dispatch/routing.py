"""Chooses each ATen op's kernel. The first of these that exists wins:

1. a kernel of the device's own, for views, transfers, fused optimisers and the other families in `_OWN`;
2. a rule in `aten/`, for the op itself or for the functional op behind an in-place or `out=` variant;
3. PyTorch's C++ definition by other ops, which serves every device;
4. PyTorch's Python decomposition;
5. the CPU.
"""

import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch

from lazyhlo.frontend.torch.aten.rules import RULES
from lazyhlo.frontend.torch.aten.table import Rule
from lazyhlo.frontend.torch.dispatch import determinants, lengths, optimizers, ranges, selections, transfers, views
from lazyhlo.frontend.torch.dispatch.fallback import call_op, run_on_cpu
from lazyhlo.frontend.torch.dispatch.kernel import Kernel, recorded_if_covered
from lazyhlo.frontend.torch.dispatch.signatures import DESCRIPTIVE
from lazyhlo.frontend.torch.torch_adapter import (
    NAME,
    Op,
    aten_ops,
    decomposition,
    has_kernel,
    schema,
    tree_leaves,
    tree_map_only,
)
from lazyhlo.runtime.errors import LazyRuntimeError

_OWN = {
    op: kernel
    for family in (views, transfers, optimizers, ranges, selections, lengths, determinants)
    for op, kernel in family.KERNELS.items()
}
_FUNCTIONAL_NAMES = {"normal_": "normal_functional", "__ilshift__": "__lshift__", "__irshift__": "__rshift__"}
# Their C++ definitions claim to serve every device, but only call a CPU kernel.
_NOT_PORTABLE = frozenset({"huber_loss_backward", "linalg_lstsq", "logspace", "smooth_l1_loss_backward"})
# With `out=`, these accumulate in its dtype.
_ACCUMULATORS = frozenset({"sum", "nansum", "mean", "prod", "cumsum", "cumprod"})


def kernels() -> Iterator[tuple[Op, Kernel]]:
    ops = list(aten_ops())
    functional = {(_packet(op), _inputs(op)): op for op in ops if not schema(op).is_mutable}
    for op in ops:
        name = _packet(op)
        if schema(op).is_mutable and not _outs(op):
            name = _FUNCTIONAL_NAMES.get(name, name.removesuffix("_"))
        if kernel := _kernel(op, functional.get((name, _inputs(op))) if schema(op).is_mutable else None):
            yield op, kernel


def _packet(op: Op) -> str:
    return str(op.overloadpacket.__name__)


def _inputs(op: Op) -> tuple[tuple[str, str], ...]:
    """What the variants of one overload have in common."""
    kept = (a for a in schema(op).arguments if not a.is_out and (a.name == "generator" or a.name not in DESCRIPTIVE))
    return tuple((argument.name, str(argument.type)) for argument in kept)


def _outs(op: Op) -> list[str]:
    return [argument.name for argument in schema(op).arguments if argument.is_out]


def _rule(op: Op) -> Rule | None:
    rule = RULES.get(op.__name__) or RULES.get(_packet(op))
    return rule if rule and not _outs(op) and (rule.mutates or not schema(op).is_mutable) else None


def _kernel(op: Op, functional: Op | None) -> Kernel | None:
    if op in _OWN:
        return _OWN[op]
    if rule := _rule(op):
        kernel = recorded_if_covered(op, rule)
        return (
            _for_any_device(op, kernel) if _packet(op).endswith("_like") or _packet(op).startswith("new_") else kernel
        )
    shared = functional and _rule(functional)
    if functional and shared:
        if _outs(op):
            return _into_outs(op, functional)
        return recorded_if_covered(op, shared, functional)
    if _serves_every_device(op):
        return None
    if functional and decomposition(functional) and not _serves_every_device(functional):
        return _into_outs(op, functional) if _outs(op) else _into_first(functional)
    decomposed = None if schema(op).is_mutable else decomposition(op)
    return _decomposing(op, decomposed) if decomposed else functools.partial(run_on_cpu, op)


def _serves_every_device(op: Op) -> bool:
    if _packet(op) in _NOT_PORTABLE:
        return False
    # With a CPU kernel beside it, the second kind of definition only calls the op's own `out=` variant.
    return has_kernel(op.name(), "CompositeExplicitAutograd") or (
        has_kernel(op.name(), "CompositeExplicitAutogradNonFunctional") and not has_kernel(op.name(), "CPU")
    )


def _for_any_device(op: Op, kernel: Kernel) -> Kernel:
    """Let a kernel make its result elsewhere, as `zeros_like(x, device="cpu")` does for an `x` on the device."""

    def routed(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        if device is None or device.type == NAME:
            return kernel(x if x.device.type == NAME else x.to(device), *args, **kwargs)
        return op(torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device), *args, **kwargs)

    return routed


def _store(target: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    if not torch.can_cast(result.dtype, target.dtype):
        raise LazyRuntimeError(f"result type {result.dtype} can't be cast to the desired output type {target.dtype}")
    if target.device != result.device:
        raise LazyRuntimeError(f"Expected out tensor to have device {result.device}, but got {target.device} instead")
    return target.copy_(result)


def _into_first(functional: Op) -> Kernel:
    return lambda x, *args, **kwargs: _store(x, call_op(functional, (x, *args), kwargs))


def _into_outs(op: Op, functional: Op) -> Kernel:
    names = _outs(op)
    is_factory = any(argument.name == "device" for argument in schema(functional).arguments)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        outs = [kwargs.pop(name) for name in names]
        if is_factory:
            kwargs["device"] = outs[0].device
        if is_factory or (_packet(op) in _ACCUMULATORS and kwargs.get("dtype") is None):
            kwargs["dtype"] = outs[0].dtype
        for out, result in zip(tree_leaves(outs), tree_leaves(call_op(functional, args, kwargs)), strict=True):
            if result is not None:
                _store(out if out.shape == result.shape else out.resize_(result.shape), result)
        return None if not schema(op).returns else outs[0] if len(outs) == 1 else tuple(outs)

    return kernel


def _decomposing(op: Op, decomposed: Kernel) -> Kernel:
    running = threading.local()

    def kernel(*args: Any, **kwargs: Any) -> Any:
        # Some decompositions end in a primitive that is defined by the very op that they decompose.
        if getattr(running, "now", False):
            return run_on_cpu(op, *args, **kwargs)
        running.now = True
        try:
            result = decomposed(*args, **kwargs)
        finally:
            running.now = False
        if result is NotImplemented:
            return run_on_cpu(op, *args, **kwargs)
        # The op promises new tensors, where a decomposition may hand back an argument or a view of one.
        given = {id(x.untyped_storage()) for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)}
        return tree_map_only(torch.Tensor, lambda x: x.clone() if id(x.untyped_storage()) in given else x, result)

    return kernel
