"""Ops that change which part of which storage a tensor shows. They record nothing unless a storage has to grow."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import is_inference_mode_enabled

from lazyhlo.frontend.torch.dispatch.kernel import always_recorded
from lazyhlo.frontend.torch.tensor.storage import adopt_type, replace_contents
from lazyhlo.frontend.torch.tensor.strides import Ints, View, contiguous_strides
from lazyhlo.frontend.torch.torch_adapter import DEVICE, Op, cpu_kernel, restride
from lazyhlo.ir.caches import memoised

aten = torch.ops.aten
_set, _resize = cpu_kernel(aten.set_.source_Storage_storage_offset), cpu_kernel(aten.resize_.default)
_dense_zeros = always_recorded(aten.empty_strided.default)


def _reserve(storage: torch.UntypedStorage, nbytes: int) -> None:
    if nbytes <= storage.layout.nbytes:
        return
    dtype = storage.layout.dtype
    old = torch.empty(0, dtype=dtype, device=DEVICE).set_(storage)
    grown = torch.cat([old, old.new_zeros(-(-nbytes // dtype.itemsize) - len(old))]).untyped_storage()
    replace_contents(storage, grown)


def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Any) -> torch.Tensor:
    view = View(tuple(size), tuple(stride), 0, options.get("dtype") or torch.get_default_dtype())
    if len(size) == len(stride) and not view.is_dense:
        return torch.zeros(view.extent, dtype=view.dtype, device=DEVICE).as_strided(size, stride)
    return _dense_zeros(size, stride, **options)


def set_storage(
    x: torch.Tensor, storage: Any, offset: int = 0, size: Sequence[int] | None = None, stride: Sequence[int] = ()
) -> torch.Tensor:
    size = [storage.nbytes() // x.element_size()] if size is None else size
    stride = stride or contiguous_strides(size)
    if storage.device == DEVICE:
        view = View(tuple(size), tuple(stride), offset, x.dtype)
        adopt_type(storage, view)
        _reserve(storage, view.extent * x.element_size())
    return _set(x, storage, offset, size, stride)


def resize(x: torch.Tensor, size: Sequence[int], **options: Any) -> torch.Tensor:
    if list(size) != list(x.shape) and 0 not in size:
        _reserve(x.untyped_storage(), (x.storage_offset() + math.prod(size)) * x.element_size())
    return _resize(x, size, **options)


def _memoised(op: Op) -> Callable[..., torch.Tensor]:
    """Make a view op's kernel that remembers its strides. PyTorch's own dispatches again, at twice the cost."""
    own_kernel = cpu_kernel(op)

    @memoised(4096)
    def geometry(shape: Ints, strides: Ints, *args: Any) -> tuple[Ints, Ints, int]:
        return View.of(op(torch.empty_strided(shape, strides, device="meta"), *args))[:3]

    def kernel(x: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        # In inference mode, `restride` would not give the view its base's dispatch keys.
        if kwargs or is_inference_mode_enabled() or x.is_inference():
            return own_kernel(x, *args, **kwargs)
        if args and type(args[0]) is list:
            args = (tuple(args[0]),)
        return restride(x, *geometry(x.shape, x.stride(), *args))

    return kernel


_FREQUENT = (
    aten.t.default,
    aten.transpose.int,
    aten.permute.default,
    aten.view.default,
    aten.expand.default,
    aten.unsqueeze.default,
    aten.select.int,
    aten.slice.Tensor,
)
_ONLY_STRIDES = (
    aten.as_strided.default,
    aten._reshape_alias.default,
    aten.unfold.default,
    aten.view_as_real.default,
    aten.view_as_complex.default,
    aten.set_.source_Tensor,
    aten.is_set_to.default,
)
KERNELS: dict[Op, Callable[..., Any]] = {
    **{op: _memoised(op) for op in _FREQUENT},
    **{op: cpu_kernel(op) for op in _ONLY_STRIDES},
    aten.empty_strided.default: empty_strided,
    aten.set_.default: lambda x: x.set_(x.new_empty(0)),
    aten.set_.source_Storage: set_storage,
    aten.set_.source_Storage_storage_offset: set_storage,
    aten.resize_.default: resize,
}
