"""`torch.save`, `torch.load`, `pickle`, `copy.deepcopy` and storages' methods, which all expect real memory."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import UntypedStorage

from lazyhlo.frontend.torch.errors import DeviceError
from lazyhlo.frontend.torch.host.torch_adapter import DEVICE, NAME
from lazyhlo.frontend.torch.tensor.storage import new_tensor, replace_contents
from lazyhlo.frontend.torch.tensor.strides import View


def _restore(data: UntypedStorage, location: str) -> UntypedStorage | None:
    if location.partition(":")[0] != NAME:
        return None
    storage = _bytes_of(data).to(DEVICE).untyped_storage()
    storage.is_untyped = True
    return storage


def adopt_type(storage: UntypedStorage, view: View) -> None:
    """A loaded storage is bytes. It takes the type of the first tensor set to it, or every op would reinterpret it."""
    if not vars(storage).pop("is_untyped", False) or storage.nbytes() % view.dtype.itemsize:
        return
    data = torch.empty(0, dtype=view.dtype, device="cpu").set_(storage.cpu())
    if view.is_dense and view.offset == 0 and view.extent == len(data):
        data = data.as_strided(view.shape, view.strides)
    replace_contents(storage, data.to(DEVICE).untyped_storage())


def _set_from_file(storage: UntypedStorage, *args: Any) -> UntypedStorage:
    return storage.copy_(UntypedStorage(storage.nbytes())._set_from_file(*args))


def _byteswap(storage: UntypedStorage, itemsize: int) -> None:
    swapped = storage.cpu()
    swapped._byteswap(itemsize)
    storage.copy_(swapped)


def _bytes_of(storage: UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _new(cls: type[UntypedStorage], *args: Any, **kwargs: Any) -> UntypedStorage:
    """PyTorch would call the device's allocator, and crash for the lack of one."""
    device = kwargs.get("device")
    if device is None or torch.device(device).type != NAME:
        return _allocate(cls, *args, **kwargs)
    return _bytes_of(_allocate(cls, *args)).to(device).untyped_storage()


def _resize(storage: UntypedStorage, nbytes: int) -> UntypedStorage:
    if nbytes != storage.nbytes():
        raise DeviceError("a storage on the lazyhlo device cannot be resized; resize or drop its tensor")
    return storage


def _byte(storage: UntypedStorage, index: Any) -> Any:
    if isinstance(index, slice):
        raise DeviceError("a storage on the lazyhlo device cannot be sliced; slice its tensor")
    return _bytes_of(storage)[index].item()


_allocate = UntypedStorage.__new__
_METHODS: dict[str, Callable[..., Any]] = {
    "clone": lambda storage: new_tensor(storage.layout, storage.node).untyped_storage(),
    "new": lambda _storage: UntypedStorage(device=DEVICE),
    "resize_": _resize,
    "__getitem__": _byte,
    "_byteswap": _byteswap,
    "_write_file": lambda storage, *args: storage.cpu()._write_file(*args),
    "_set_from_file": _set_from_file,
}


def _by_device(elsewhere: Callable[..., Any], on_device: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(elsewhere)
    def method(storage: UntypedStorage, *args: Any) -> Any:
        return (on_device if storage.device == DEVICE else elsewhere)(storage, *args)

    return method


def register() -> None:
    # Ahead of PyTorch's own entry for outside devices, at 23, which needs an allocator.
    torch.serialization.register_package(19, lambda _storage: None, _restore)
    UntypedStorage.__new__ = staticmethod(_new)
    for name, on_device in _METHODS.items():
        setattr(UntypedStorage, name, _by_device(getattr(UntypedStorage, name), on_device))
