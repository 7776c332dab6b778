"""`to_memory` and `shard`: where a tensor lives."""

import sys
from typing import Any

import jax
import numpy as np

from lazyhlo.frontend.array_api.tensor import LazyTensor
from lazyhlo.frontend.complaints import user_errors
from lazyhlo.frontend.handles import as_node
from lazyhlo.frontend.tracing import type_of_spec
from lazyhlo.ir.errors import Error
from lazyhlo.runtime.lazy import relocation


def to_memory(x: Any, space: str) -> LazyTensor:
    """The same value in the memory space `device`, `pinned_host` or `unpinned_host`."""
    with user_errors():
        _refuse_tracer(x, "to_memory", "jax.device_put(x, jax.memory.Space.Host)")
        return LazyTensor._of(relocation.moved(as_node(x), space))


def shard(x: Any, sharding: Any) -> Any:
    """The same value, split over devices as the `jax.sharding.NamedSharding` says. `x` may be a PyTorch tensor."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(x, torch.Tensor):
        from lazyhlo.frontend.torch.sharding import shard as shard_on_device

        return shard_on_device(x, sharding)
    with user_errors():
        _refuse_tracer(x, "shard", "jax.lax.with_sharding_constraint")
        if type(x) is np.ndarray:
            return LazyTensor._of(relocation.sharded_upload(x, type_of_spec(x), sharding))
        return LazyTensor._of(relocation.sharded(as_node(x), sharding))


def _refuse_tracer(x: Any, name: str, counterpart: str) -> None:
    if isinstance(x, jax.core.Tracer):
        raise Error(f"{name} takes a lazy tensor; inside a jitted function, use {counterpart}")
