"""`lazyhlo.shard` for PyTorch's tensors."""

from typing import Any

import torch

from lazyhlo.frontend.torch.dispatch import recorder
from lazyhlo.frontend.torch.dispatch.results import layout_like
from lazyhlo.frontend.torch.dispatch.transfers import node_of
from lazyhlo.frontend.torch.host.backend import device
from lazyhlo.frontend.torch.tensor.storage import new_tensor


class _Shard(torch.autograd.Function):
    """Shards a value, and its gradient in the same way."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, sharding: Any) -> torch.Tensor:
        context.sharding = sharding
        return new_tensor(layout_like(x), recorder.sharded(node_of(x), sharding))

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _Shard.apply(grad, context.sharding), None


def shard(x: torch.Tensor, sharding: Any) -> torch.Tensor:
    return _Shard.apply(x.to(device()), sharding)
