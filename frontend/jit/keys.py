"""JAX's typed PRNG keys, with lazy bits. A key can then pass from one jitted call to the next without being read."""

from typing import Any

from lazyhlo.frontend import jax_adapter
from lazyhlo.frontend.handles import Handle
from lazyhlo.runtime.jax_adapter import single_device_sharding
from lazyhlo.runtime.lazy.configuration import current_settings
from lazyhlo.runtime.lazy.nodes import Node


class _KeyBits(Handle):
    """It stands in for the JAX array inside a key, and computes that array when JAX asks for more than its type."""

    __slots__ = ()

    @property
    def sharding(self) -> Any:
        return self._node.origin.sharding or single_device_sharding(current_settings().device, "device")

    def __getitem__(self, index: Any) -> Any:
        return self._share()[index]

    def __iter__(self) -> Any:
        return iter(self._share())

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return str(self._read())

    def __getattr__(self, name: str) -> Any:
        if name == "_node" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._share(), name)


def lazy_key(impl: Any, bits: Node) -> Any:
    return jax_adapter.PRNGKeyArray(impl, _KeyBits._of(bits))
