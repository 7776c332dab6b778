"""Noticing a tensor that grows, such as a text's tokens or their cache of keys, before its step has come twice."""

from collections import defaultdict
from typing import Any

from lazyhlo.ir import dtypes
from lazyhlo.ir.caches import Cache
from lazyhlo.ir.types import Tensor
from lazyhlo.runtime.lazy.assembly import Boundary
from lazyhlo.runtime.lazy.nodes import Result
from lazyhlo.runtime.lazy.padding.padded_steps import Seeds
from lazyhlo.runtime.lazy.structure import Structure

# A shorter dimension is more likely to be a batch.
SHORTEST_PROMPT = 4
_GROWN = Cache[frozenset[str]](8)
"""For each length that a tensor has lately grown from, the dtypes of those tensors."""


def growing_dimensions(structure: Structure, boundary: Boundary) -> Seeds:
    """Those of the inputs that the step gives back one longer, if other steps have begun that. Call it once a step.

    One step that does so may only be adding a column to a table. It is a loop if the tensor has just grown to its
    length, or if one of another dtype has just grown from it, as tokens do before their keys.
    """
    longer = _lengthened(structure, boundary)
    grown = {(type_.shape[at], type_.dtype) for _, type_, at in longer}
    is_loop = any(
        size >= SHORTEST_PROMPT and (_GROWN.get(size - 1) or (_GROWN.get(size) or {dtype}) != {dtype})
        for size, dtype in grown
    )
    for size, dtype in grown:
        _GROWN.put(size, (_GROWN.get(size) or frozenset()) | {dtype})
    numbers = {index: number for number, index in enumerate(boundary.buffers)}
    seeds = [(numbers[index], at) for index, type_, at in longer if index in numbers and type_.shape[at] > 1]
    if not (is_loop and seeds):
        return []
    lengths = {size + more for size, _ in grown for more in (0, 1)}
    return [*seeds, *dimensions_of_length(input_types(structure, boundary), lengths, set())]


def _lengthened(structure: Structure, boundary: Boundary) -> list[tuple[int, Tensor, int]]:
    """Each node from which an op makes a result of the step that is one longer, with its type and that dimension."""
    origins: Any = structure.origins
    made = defaultdict(set)
    for index, type_ in zip(boundary.results, boundary.result_types, strict=True):
        op = structure.operands[index][0] if isinstance(origins[index], Result) else index
        made[op].add((type_.dtype, type_.shape))
    return [
        (operand, type_, at)
        for op, results in made.items()
        for operand in structure.operands[op]
        if ((type_ := origins[operand].type).dtype, type_.shape) not in results
        for at, size in enumerate(type_.shape)
        if (type_.dtype, (*type_.shape[:at], size + 1, *type_.shape[at + 1 :])) in results
    ]


def input_types(structure: Structure, boundary: Boundary) -> list[Tensor]:
    origins: Any = structure.origins
    return [origins[index].type for index in boundary.buffers]


def dimensions_of_length(types: list[Tensor], lengths: set[int], fixed: set[Tensor]) -> Seeds:
    """The dimensions that have one of these lengths and could be a text's, but for those of the `fixed` types."""
    return [
        (number, at)
        for number, type_ in enumerate(types)
        for at, size in enumerate(_possible_lengths(type_))
        if size in lengths and size >= SHORTEST_PROMPT and type_ not in fixed
    ]


def _possible_lengths(type_: Tensor) -> tuple[int, ...]:
    """Its dimensions without those that are more likely to count features, as all of a weight's do."""
    if type_.dtype not in dtypes.FLOAT:
        return type_.shape
    return type_.shape[:-1] if type_.rank > 2 else ()
