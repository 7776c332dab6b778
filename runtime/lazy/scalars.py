"""How a step's Python scalars reach the device: those of one dtype travel as one vector."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from operator import attrgetter, is_
from typing import Any

import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.lazy.nodes import Node, Scalar
from lazyhlo.runtime.lazy.structure import Structure, picker

# XLA compiles one kernel for many equal updates only if they read the same element. So in a step with more scalars
# than this, equal ones that one line gives to one op share an element, until a later step shows that they can differ.
MAX_SEPARATE_SCALARS = 256
Elements = list[list[int]]
"""For each element of a vector, the nodes that it stands for."""
_value = attrgetter("value")


def pack(structure: Structure, nodes: Sequence[Node], varying: Collection[int]) -> dict[str, Elements]:
    """The vector of each dtype. The nodes in `varying` share with no other."""
    origins = enumerate(structure.origins)
    roles: dict[int, Hashable] = {index: index for index, origin in origins if isinstance(origin, Scalar)}
    if len(roles) > MAX_SEPARATE_SCALARS:
        for user in structure.order:
            for slot, index in enumerate(structure.operands[user]):
                if roles.get(index) == index and index not in varying:
                    node = nodes[user]
                    roles[index] = (id(node.code), node.offset, node.origin.name, slot, repr(nodes[index].value))
    vectors: dict[str, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, role in roles.items():
        vectors[structure.origins[index].type.dtype][role].append(index)  # type: ignore[attr-defined]
    return {dtype: list(elements.values()) for dtype, elements in vectors.items()}


class ScalarVector:
    """A step's scalars of one dtype, on the device. A step with the same as the last one uploads nothing."""

    def __init__(self, elements: Elements, dtype: str, sharding: Any) -> None:
        self.elements, self.dtype, self.sharding = elements, dtypes.NUMPY[dtype], sharding
        self.pick = picker([index for element in elements for index in element])
        self.counts = np.array([len(element) for element in elements])
        self.firsts = np.cumsum(self.counts) - self.counts
        self.aval = jax_adapter.abstract_value((len(elements),), self.dtype, sharding)
        self.values: list[Any] = []
        self.array = np.empty(0, self.dtype)
        self.buffer: Any = None

    def load(self, nodes: list[Node]) -> bool:
        """Bring `buffer` up to date. False if scalars that share an element differ."""
        values = list(map(_value, self.pick(nodes)))
        # Equality cannot tell 0.0 from -0.0, but identity and bytes can.
        if self.values and all(map(is_, values, self.values)):
            return True
        with np.errstate(all="ignore"):
            array = whole = np.array(values, self.dtype)
        if len(whole) > len(self.elements):
            array = whole[self.firsts]
            if array.repeat(self.counts).tobytes() != whole.tobytes():
                return False
        buffer = self.buffer
        if array.tobytes() != self.array.tobytes():
            buffer = jax_adapter.copy_to_devices(array, self.aval, self.sharding)
        self.values, self.array, self.buffer = values, array, buffer
        return True

    def varying(self, nodes: list[Node]) -> set[int]:
        """The nodes that must have an element to themselves from now on."""
        split = [each for each in self.elements if len(each) == 1 or len({repr(nodes[n].value) for n in each}) > 1]
        return {index for element in split for index in element}
