"""Every private name of PyTorch that the device needs, apart from the compiler's. Importing this names the device."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch
from torch._decomp import decomposition_table
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from lazyhlo.frontend.torch.errors import DeviceError
from lazyhlo.frontend.torch.host import device_module, hook_errors

Op: TypeAlias = torch._ops.OpOverload
NAME = "lazyhlo"

if (_owner := torch._C._get_privateuse1_backend_name()) != "privateuseone":
    raise DeviceError(f"PyTorch has room for one outside device, and '{_owner}' has taken it")


class _Guard(torch._C._acc.DeviceGuard):
    # Looking in an instance's dictionary fails while an exception is pending. A slot is found without that.
    __slots__ = ("type_",)

    def __init__(self) -> None:
        super().__init__()
        self.type_ = hook_errors.answering(torch._C._autograd.DeviceType.PrivateUse1)


_setup_privateuseone_for_python_backend(NAME, device_module, device_guard=_Guard())
for _home in (torch.autograd, torch.autograd.graph):
    vars(_home)["_engine_run_backward"] = hook_errors.restoring(_home._engine_run_backward)
# Given this name, the transformer layers would take their fused inference path, which needs nested tensors.
torch.utils.backend_registration._privateuse1_backend_name = "privateuseone"

DEVICE = torch.device(NAME, 0)

create_tensor = torch._C._acc.create_empty_tensor
storage_at = torch._C._construct_storage_from_data_pointer
swap_memory = torch.UntypedStorage._swap_data_ptr_
# `as_strided` with neither dispatch nor checks; its offset is relative to the tensor's own.
restride = torch._C._dynamo.guards._reinterpret_tensor
tree_map_only = torch.utils._pytree.tree_map_only
tree_leaves = torch.utils._pytree.tree_leaves


def schema(op: Op) -> torch.FunctionSchema:
    return op._schema


def aten_ops() -> Iterator[Op]:
    """The overloads that reach a device's kernels: all but those that PyTorch defines by other ops, above autograd."""
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::") and not has_kernel(name, "CompositeImplicitAutograd"):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            yield getattr(getattr(torch.ops.aten, packet), overload or "default")


def has_kernel(name: str, key: str) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, key))


def decomposition(op: Op) -> Callable[..., Any] | None:
    return decomposition_table.get(op)  # type: ignore[no-any-return]


def cpu_kernel(op: Op) -> Callable[..., Any]:
    """For ops whose CPU kernel touches only sizes and strides."""
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    redispatch = op._handle.redispatch_boxed
    return lambda *args, **kwargs: redispatch(keys, *args, **kwargs)


def without_autocast() -> Any:
    return torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1))


def accepts_numbers_as_tensors(op: Op) -> bool:
    return bool(torch._C._should_allow_numbers_as_tensors(op.overloadpacket.__name__))


def print_from_cpu() -> None:
    """PyTorch formats a tensor with dozens of small ops, so it moves lazy ones to CPU first, but knows them by name."""
    on_cpu = torch._tensor_str._tensor_str

    def format_elements(tensor: torch.Tensor, indent: int) -> str:
        return str(on_cpu(tensor.cpu() if tensor.device.type == NAME else tensor, indent))

    torch._tensor_str._tensor_str = format_elements


def serve_accelerator_calls(synchronize: Callable[[], None]) -> None:
    """`torch.accelerator` asks a C++ guard and allocator, and fails an internal assertion for a device without them."""
    vars(torch._C).update(
        _accelerator_synchronizeDevice=lambda _index: synchronize(), _accelerator_isAllocatorInitialized=lambda: False
    )


def hide_from_dynamo(function: Any) -> None:
    """After a graph break Dynamo looks at every Python frame that starts, and would try to compile the kernels."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    function = getattr(function, "func", function)
    frames.set_code_exec_strategy(function.__code__, skip)
    function._torchdynamo_disable = True
