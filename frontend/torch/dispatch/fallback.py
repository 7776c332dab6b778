"""Ops that cannot be recorded run on CPU: their inputs are computed and copied there, and their results copied back."""

import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from lazyhlo.frontend.torch.dispatch import recorder
from lazyhlo.frontend.torch.dispatch.modes import current
from lazyhlo.frontend.torch.tensor import seeds
from lazyhlo.frontend.torch.torch_adapter import (
    DEVICE,
    NAME,
    Op,
    accepts_numbers_as_tensors,
    schema,
    tree_leaves,
    tree_map_only,
)
from lazyhlo.runtime.errors import LazyRuntimeError

_counts: Counter[str] = Counter()
_lock = threading.Lock()
# Their schemas do not admit that they update the running statistics.
_UNDECLARED_WRITES = frozenset({"running_mean", "running_var"})


def fallbacks() -> dict[str, int]:
    """How many times each op has run on CPU instead of being recorded, by name."""
    with _lock:
        return dict(_counts)


def call_op(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call `op` with what a kernel was given, where a number may have taken the place of a tensor."""
    passed = {argument.name: value for argument, value in zip(schema(op).arguments, args, strict=False)} | dict(kwargs)
    numbers = [
        argument.name
        for argument in schema(op).arguments
        if str(argument.type) == "Tensor" and isinstance(passed.get(argument.name), bool | int | float | complex)
    ]
    if numbers and not accepts_numbers_as_tensors(op):
        like = next(value for value in passed.values() if isinstance(value, torch.Tensor))
        for name in numbers:
            passed[name] = torch.tensor(passed[name], dtype=torch.result_type(like, passed[name]), device=like.device)
    return op(**passed)


def run_on_cpu(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    arguments = {argument.name: argument for argument in schema(op).arguments}
    passed = dict(zip(arguments, args, strict=False)) | kwargs
    on_device = {id(value): value for value in tree_leaves(passed) if _is_on_device(value)}
    copies = dict(zip(on_device, _copies(list(on_device.values()), schema(op).is_mutable), strict=True))
    on_cpu = tree_map_only(torch.Tensor, lambda tensor: copies.get(id(tensor), tensor), passed)
    if "device" in arguments:
        on_cpu["device"] = torch.device("cpu")
    if "generator" in arguments and passed.get("generator") is None:
        seed = int(next(current.replayed)) if current.replayed else seeds.draw(None)
        on_cpu["generator"] = torch.Generator().manual_seed(seed)
    if any(result.alias_info and not result.alias_info.is_write for result in schema(op).returns):
        raise LazyRuntimeError(f"the lazyhlo device cannot make the view {op.name()}")
    result = _call_widening(op, on_cpu)

    written = {}
    for name, value in passed.items():
        alias = arguments[name].alias_info
        if (alias and alias.is_write) or name in _UNDECLARED_WRITES:
            for tensor in filter(_is_on_device, tree_leaves(value)):
                copy = copies[id(tensor)]
                written[id(copy)] = (tensor if tensor.shape == copy.shape else tensor.resize_(copy.shape)).copy_(copy)
    with _lock:
        _counts[op.name()] += 1
    recorder.count_fallback()
    return tree_map_only(torch.Tensor, lambda t: written[id(t)] if id(t) in written else _to_device(t, op), result)


def _call_widening(op: Op, arguments: dict[str, Any]) -> Any:
    """Call CPU's kernel. If it lacks a half type, as CUDA's seldom does, compute in float32 and round once."""
    try:
        return call_op(op, (), arguments)
    except RuntimeError as error:
        lacking = re.search(r"not implemented for '(Half|BFloat16)'", str(error))
        if not lacking:
            raise
    half = torch.float16 if lacking[1] == "Half" else torch.bfloat16
    narrow = {id(x): x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor) and x.dtype == half}
    wide = {key: x.float() for key, x in narrow.items()}
    result = call_op(op, (), tree_map_only(torch.Tensor, lambda x: wide.get(id(x), x), arguments))
    # The op may have written to its arguments, and may return them.
    given = {id(wide[key]): x.resize_(wide[key].shape).copy_(wide[key]) for key, x in narrow.items()}
    return tree_map_only(
        torch.Tensor, lambda x: given.get(id(x), x.to(half) if x.dtype == torch.float32 else x), result
    )


def _copies(tensors: Sequence[torch.Tensor], keep_sharing: bool) -> Iterator[torch.Tensor]:
    """Copy tensors to CPU. With `keep_sharing`, a write through one copy shows in those that share its storage."""
    users = Counter(id(tensor.untyped_storage()) for tensor in tensors)
    on_cpu: dict[int, torch.UntypedStorage] = {}
    for tensor in tensors:
        storage = tensor.untyped_storage()
        if not keep_sharing or users[id(storage)] == 1 or tensor.is_conj() or tensor.is_neg():
            yield tensor.cpu()
            continue
        if id(storage) not in on_cpu:
            on_cpu[id(storage)] = storage.cpu()
        copy = torch.empty(0, dtype=tensor.dtype, device="cpu")
        yield copy.set_(on_cpu[id(storage)], tensor.storage_offset(), tensor.shape, tensor.stride())


def _is_on_device(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == NAME


def _to_device(tensor: torch.Tensor, op: Op) -> torch.Tensor:
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise LazyRuntimeError(
            f"{op.name()} makes a sparse, nested or quantized tensor, which the lazyhlo device lacks"
        )
    return tensor.to(DEVICE)
