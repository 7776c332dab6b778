"""Reads what stands between a tensor's square brackets.

A key is split into a `Selection`, which is part of the compiled program, and operands, which are not. Integers and the
starts of slices with both bounds are operands, so `data[i]` and `data[i : i + 32]` compile once for every `i`.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.frontend.array_api.bounds import check_index, checked_indices
from lazyhlo.frontend.array_api.operands import as_tensor, scalar
from lazyhlo.frontend.array_api.promotion import CATEGORY
from lazyhlo.frontend.complaints import translated, translating
from lazyhlo.runtime.errors import LazyIndexError

_INDEX = np.dtype(np.int64)
_PLAIN_BOUNDS = frozenset({int, type(None)})


class Selection(NamedTuple):
    """Cut a window out of the tensor, then index the window."""

    starts: tuple[int | None, ...]  # None stands for the next operand.
    extents: tuple[int, ...]
    new_axes: tuple[int, ...]  # Where the window gains an axis of size 1, for None or a boolean scalar.
    # An int is a slice's step. The rest: Ellipsis, "first", "true", "false", and "array" for the next operand.
    selectors: tuple[Any, ...]


def entries_of(key: Any) -> list[Any]:
    """Each entry as None, Ellipsis, a slice, an int, or a NumPy array or tensor of integers or booleans."""
    return [_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]


def _entry(entry: Any) -> Any:
    if entry is None or entry is Ellipsis or type(entry) in (int, slice):
        return entry
    if not isinstance(entry, LazyTensor):
        if not isinstance(entry, bool | np.ndarray) and not hasattr(entry, "shape") and hasattr(entry, "__index__"):
            return operator.index(entry)
        with translating("an index"):
            array = np.asarray(entry)
        entry = array.astype(_INDEX) if isinstance(entry, Sequence) and not array.size else array
    if CATEGORY.get(entry.dtype) not in ("b", "i", "u"):
        raise LazyIndexError(
            f"an index is an integer, a slice, ..., None, or an array of integers or booleans, not {entry.dtype}"
        )
    return int(entry) if isinstance(entry, np.ndarray) and not entry.ndim and not is_mask(entry) else entry


def as_basic(entries: Sequence[Any]) -> tuple[Any, ...] | None:
    """The entries, with nothing in them that can change later, or None if one is an array or a mask.

    An integer tensor of rank 0 counts as an integer, as the scalar that NumPy's `argmax` gives does.
    """
    basic = []
    for entry in entries:
        if type(entry) is slice:
            parts = (entry.start, entry.stop, entry.step)
            if not _PLAIN_BOUNDS.issuperset(map(type, parts)):
                entry = slice(*(None if part is None else operator.index(part) for part in parts))
        elif isinstance(entry, (LazyTensor, np.ndarray)):
            if entry.ndim or is_mask(entry):
                return None
            entry = entry.copy()
        basic.append(entry)
    return tuple(basic)


def is_mask(entry: Any) -> bool:
    return isinstance(entry, (LazyTensor, np.ndarray)) and entry.dtype.kind == "b"


def check_mask(mask: Any, sizes: tuple[int, ...]) -> None:
    if mask.shape != sizes[: mask.ndim]:
        raise LazyIndexError(f"a mask of shape {mask.shape} does not fit axes of sizes {sizes[: mask.ndim]}")


def selection_of(entries: Sequence[Any], shape: tuple[int, ...]) -> tuple[Selection, list[LazyTensor]]:
    """Split a key into its `Selection` and its operands: first the starts, then the arrays. A mask is read."""
    skipped = _skipped_axes(entries, len(shape))
    starts: list[int | None] = []
    extents: list[int] = []
    new_axes: list[int] = []
    selectors: list[Any] = []
    offsets: list[LazyTensor] = []
    arrays: list[LazyTensor] = []

    def keep(count: int) -> None:
        extents.extend(shape[len(starts) : len(starts) + count])
        starts.extend([0] * count)

    for entry in entries:
        axis = len(starts)
        if entry is Ellipsis:
            keep(skipped)
            selectors.append(entry)
        elif entry is None or (is_mask(entry) and not entry.ndim):
            new_axes.append(axis + len(new_axes))
            selectors.append(1 if entry is None else "true" if entry else "false")
        elif type(entry) is int:
            offsets.append(scalar(check_index(entry, axis, shape[axis]), _INDEX))
            starts.append(None)
            extents.append(1)
            selectors.append("first")
        elif type(entry) is slice:
            start, extent, step = _window(entry, shape[axis])
            moves = entry.start is not None and entry.stop is not None and 0 < extent < shape[axis]
            offsets.extend([scalar(start, _INDEX)] if moves else [])
            starts.append(None if moves else start)
            extents.append(extent)
            selectors.append(step)
        elif not is_mask(entry):
            arrays.append(checked_indices(entry, axis, shape[axis]))
            keep(1)
            selectors.append("array")
        else:
            check_mask(entry, shape[axis:])
            arrays.extend(as_tensor(positions) for positions in np.nonzero(np.asarray(entry)))
            keep(entry.ndim)
            selectors.extend(["array"] * entry.ndim)
    keep(len(shape) - len(starts))
    return Selection(tuple(starts), tuple(extents), tuple(new_axes), tuple(selectors)), offsets + arrays


def _skipped_axes(entries: Sequence[Any], rank: int) -> int:
    """How many axes an ellipsis stands for."""
    used = ellipses = 0
    for entry in entries:
        if entry is Ellipsis:
            ellipses += 1
        elif entry is not None:
            used += entry.ndim if is_mask(entry) else 1
    if ellipses > 1:
        raise LazyIndexError("an index can have only one ellipsis (...)")
    if used > rank:
        raise LazyIndexError(f"too many indices: the tensor has {rank} dimensions, but {used} were indexed")
    return rank - used


def _window(entry: slice, size: int) -> tuple[int, int, int]:
    """The lowest position that the slice selects, the extent from there to its highest, and its step."""
    try:
        positions = range(size)[entry]
    except (TypeError, ValueError) as error:
        raise translated(error, "a slice") from None
    if not positions:
        return 0, 0, 1
    first, last = positions[0], positions[-1]
    return min(first, last), abs(last - first) + 1, positions.step if first != last else 1
