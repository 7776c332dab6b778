"""Tensors on the device: plain `torch.Tensor`s over a storage that holds a node instead of memory.

PyTorch keeps a storage's Python object for as long as any tensor uses it. The device gives that object two attributes:
`node`, its value, which it thereby keeps live, and `layout`, which says how that value would lie in memory.
"""

from typing import Any

import torch

from lazyhlo.frontend.torch.tensor.strides import Layout, View
from lazyhlo.frontend.torch.torch_adapter import DEVICE, create_tensor, restride, set_memory


def new_tensor(layout: Layout, node: Any) -> torch.Tensor:
    tensor = create_tensor(layout.shape, layout.dtype)
    storage = tensor.untyped_storage()
    # Libraries tell storages apart by address and size. This address is unique, and no process can map it.
    set_memory(storage, id(storage) << 14 | 1 << 62, layout.nbytes)
    storage.layout = layout
    storage.node = node
    return tensor if layout.is_row_major else restride(tensor, layout.shape, layout.strides, 0)


def view_of(tensor: torch.Tensor, view: View) -> torch.Tensor:
    """Another tensor over the same storage."""
    if view.dtype != tensor.dtype:
        tensor = torch.empty(0, dtype=view.dtype, device=tensor.device).set_(tensor.untyped_storage())
    tensor = restride(tensor, view.shape, view.strides, view.offset - tensor.storage_offset())
    tensor = tensor.conj() if view.conjugated != tensor.is_conj() else tensor
    return torch.ops.aten._neg_view(tensor) if view.negated != tensor.is_neg() else tensor


def replace_contents(storage: torch.UntypedStorage, source: torch.UntypedStorage) -> None:
    set_memory(storage, storage.data_ptr(), source.nbytes())
    storage.layout, storage.node = source.layout, source.node


def adopt_type(storage: torch.UntypedStorage, view: View) -> None:
    """Give a loaded storage, which is bytes, the type of the first tensor set to it, so that ops need not convert."""
    if not vars(storage).pop("is_untyped", False) or storage.nbytes() % view.dtype.itemsize:
        return
    data = torch.empty(0, dtype=view.dtype, device="cpu").set_(storage.cpu())
    if view.is_dense and view.offset == 0 and view.extent == len(data):
        data = data.as_strided(view.shape, view.strides)
    replace_contents(storage, data.to(DEVICE).untyped_storage())
