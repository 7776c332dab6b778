"""The methods of a storage on the device. PyTorch's own expect real memory, as `torch.save` and `pickle` do."""

from collections.abc import Callable
from typing import Any

import torch
from torch import UntypedStorage

from lazyhlo.frontend.torch.tensor.storage import new_tensor
from lazyhlo.frontend.torch.torch_adapter import DEVICE, NAME
from lazyhlo.runtime.errors import LazyRuntimeError


def restore(data: UntypedStorage, location: str) -> UntypedStorage | None:
    """Put a storage that `torch.load` has read on the device, if that is where it belongs."""
    if location.partition(":")[0] != NAME:
        return None
    storage = _bytes_of(data).to(DEVICE).untyped_storage()
    storage.is_untyped = True
    return storage


def allocate(on_cpu: Callable[..., UntypedStorage], cls: type, *args: Any, **kwargs: Any) -> UntypedStorage:
    """Make a storage on any device. `on_cpu` would call this one's allocator, and crash for the lack of one."""
    device = kwargs.get("device")
    if device is None or torch.device(device).type != NAME:
        return on_cpu(cls, *args, **kwargs)
    return _bytes_of(on_cpu(cls, *args)).to(device).untyped_storage()


def clone(storage: UntypedStorage) -> UntypedStorage:
    return new_tensor(storage.layout, storage.node).untyped_storage()


def resize(storage: UntypedStorage, nbytes: int) -> UntypedStorage:
    if nbytes != storage.nbytes():
        raise LazyRuntimeError("a storage on the lazyhlo device cannot be resized; resize or drop its tensor")
    return storage


def byte_at(storage: UntypedStorage, index: Any) -> Any:
    if isinstance(index, slice):
        raise LazyRuntimeError("a storage on the lazyhlo device cannot be sliced; slice its tensor")
    return _bytes_of(storage)[index].item()


def _bytes_of(storage: UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
