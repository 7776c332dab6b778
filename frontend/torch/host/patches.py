"""Every name that the device replaces in PyTorch or in another library. `docs/pytorch.md` lists the same."""

import functools
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from torch import UntypedStorage

from lazyhlo.frontend.torch.host import device_module, hook_errors, storages
from lazyhlo.frontend.torch.torch_adapter import DEVICE, NAME

Function = Callable[..., Any]
Patch = Callable[[Any], Any]
"""From what a name stands for to what it is to stand for."""


def _printing_from_cpu(format_elements: Function) -> Function:
    return lambda tensor, indent: format_elements(tensor.cpu() if tensor.device.type == NAME else tensor, indent)


def _accepting_the_device(validate: Function) -> Function:
    return lambda device_type: None if device_type == NAME else validate(device_type)


def _on_device(function: Function) -> Patch:
    """Replace a storage's method by `function`, for storages on the device alone."""

    def patch(elsewhere: Function) -> Function:
        @functools.wraps(elsewhere)
        def method(storage: UntypedStorage, *args: Any) -> Any:
            return (function if storage.device == DEVICE else elsewhere)(storage, *args)

        return method

    return patch


def _through_cpu(method: Function) -> Function:
    """Have a method that changes a storage's bytes work on a copy, which is then copied back."""

    def on_copy(storage: UntypedStorage, *args: Any) -> UntypedStorage:
        method(copy := storage.cpu(), *args)
        return storage.copy_(copy)

    return _on_device(on_copy)(method)


PATCHES: dict[str, Patch] = {
    # An exception in a hook would abort the process.
    "torch.autograd:_engine_run_backward": hook_errors.restoring,
    "torch.autograd.graph:_engine_run_backward": hook_errors.restoring,
    # Given the device's name, the transformer layers would take their fused inference path, which needs nested tensors.
    "torch.utils.backend_registration:_privateuse1_backend_name": lambda _: "privateuseone",
    # PyTorch formats a tensor with dozens of small ops, so it moves lazy ones to CPU first, but it knows them by name.
    "torch._tensor_str:_tensor_str": _printing_from_cpu,
    # `torch.accelerator` asks a C++ guard and allocator, and fails an internal assertion for a device without them.
    "torch._C:_accelerator_synchronizeDevice": lambda _: device_module.synchronize,
    "torch._C:_accelerator_isAllocatorInitialized": lambda _: lambda: False,
    # These expect real memory.
    "torch:UntypedStorage.__new__": lambda new: staticmethod(functools.partial(storages.allocate, new)),
    "torch:UntypedStorage.new": _on_device(lambda _: UntypedStorage(device=DEVICE)),
    "torch:UntypedStorage.clone": _on_device(storages.clone),
    "torch:UntypedStorage.resize_": _on_device(storages.resize),
    "torch:UntypedStorage.__getitem__": _on_device(storages.byte_at),
    "torch:UntypedStorage._write_file": _on_device(lambda storage, *args: storage.cpu()._write_file(*args)),
    "torch:UntypedStorage._set_from_file": _through_cpu,
    "torch:UntypedStorage._byteswap": _through_cpu,
    # Hugging Face's `kernels`, which `transformers` consults in `train()` and `eval()`, raises for a device outside its
    # list. For one that it accepts and has no kernel for, it keeps the model's own code. Versions differ in the module.
    "kernels.layer.kernelize:_validate_device_type": _accepting_the_device,
    "kernels._internals.layer.kernelize:_validate_device_type": _accepting_the_device,
}

_waiting = dict(PATCHES)


def apply_patches() -> None:
    """Apply, once each, the patches whose module has been loaded by now. No library is loaded for its patch."""
    for target in list(_waiting):
        module, _, path = target.partition(":")
        if module in sys.modules and (patch := _waiting.pop(target, None)):
            within, _, name = path.rpartition(".")
            owner = pkgutil.resolve_name(f"{module}:{within}")
            # Only PyTorch's version is pinned, and a test holds that it has all of its names.
            if hasattr(owner, name):
                setattr(owner, name, patch(getattr(owner, name)))
