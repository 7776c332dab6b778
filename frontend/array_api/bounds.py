"""Checking indices and other integers. XLA would clamp or wrap one that is out of range."""

from typing import Any

import numpy as np

from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.frontend.array_api.operands import as_tensor
from lazyhlo.frontend.array_api.ranges import bounds_of
from lazyhlo.runtime.errors import LazyIndexError


def check_index(index: int, axis: int, size: int) -> int:
    """The position that `index` stands for."""
    if not -size <= index < size:
        shown = index if index.bit_length() < 256 else f"of {index.bit_length()} bits"
        raise LazyIndexError(f"index {shown} is out of bounds for axis {axis} with size {size}")
    return index % size


def exceeds(integers: LazyTensor, low: float, high: float) -> bool:
    """Whether any lies outside these limits. They are read unless the ops that make them show that none does."""
    least, greatest = bounds_of(integers._node)
    if not integers.size or (low <= least and greatest <= high):
        return False
    values = np.asarray(integers)
    return int(values.min()) < low or int(values.max()) > high


def checked_indices(indices: Any, axis: int, size: int) -> LazyTensor:
    """Raise if an index is out of range. A tensor is read, unless the ops that make it prove it valid."""
    if isinstance(indices, LazyTensor) and indices._node.value is None:
        low, high = bounds_of(indices._node)
        if -size <= low and high < size:
            return indices
    if indices.size:
        values = np.asarray(indices)
        check_index(int(values.max()), axis, size)
        check_index(int(values.min()), axis, size)
    return as_tensor(indices)
