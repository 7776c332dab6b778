"""Constraints that many families share. Each message follows the op's name."""

from collections.abc import Iterable, Sequence
from typing import Any

from lazyhlo.ir import dtypes
from lazyhlo.ir.errors import ConstraintError, plural, require
from lazyhlo.ir.op import Operands
from lazyhlo.ir.types import FunctionType, Tensor, Type, show_types

# XLA does its index arithmetic in int64, so larger sizes, strides and paddings could overflow there.
MAX_EXTENT = 2**60

NUMBER = dtypes.ALL - dtypes.BOOL
INEXACT = dtypes.FLOAT | dtypes.COMPLEX
BITWISE = dtypes.BOOL | dtypes.INTEGER

_KINDS = (
    ("boolean", dtypes.BOOL),
    ("integer", dtypes.INTEGER),
    ("signed integer", dtypes.SIGNED),
    ("unsigned integer", dtypes.UNSIGNED),
    ("floating-point", dtypes.FLOAT),
    ("complex", dtypes.COMPLEX),
)


def describe_dtypes(allowed: frozenset[str]) -> str:
    """A set of dtypes in words: "integer or floating-point"."""
    words = []
    for word, kind in _KINDS:
        if kind <= allowed:
            words.append(word)
            allowed -= kind
    *others, last = words + sorted(allowed)
    return f"{', '.join(others)} or {last}" if others else last


def check_dtype(what: str, tensor: Tensor, allowed: frozenset[str]) -> None:
    if tensor.dtype not in allowed:
        raise ConstraintError(f"needs {describe_dtypes(allowed)} elements in {what}, but has {tensor}")


def check_same_dtype(what: str, tensors: Sequence[Tensor]) -> None:
    if len({tensor.dtype for tensor in tensors}) > 1:
        raise ConstraintError(f"needs one element type for {what}, but has {show_types(tensors)}")


def check_same_shape(what: str, tensors: Sequence[Tensor]) -> None:
    if len({tensor.shape for tensor in tensors}) > 1:
        raise ConstraintError(f"needs one shape for {what}, but has {show_types(tensors)}")


def check_type(what: str, given: Type, wanted: Type) -> None:
    require(given is wanted, f"needs {what} to be {wanted}, but it is {given}")


def check_scalar(what: str, tensor: Tensor) -> None:
    require(tensor.rank == 0, f"needs {what} to be a scalar, but it is {tensor}")


def check_index_vector(what: str, tensor: Tensor, length: int) -> None:
    check_dtype(what, tensor, dtypes.INTEGER)
    check_type(what, tensor, tensor.with_shape([length]))


def check_some_operands(operands: Operands, least: int = 1) -> None:
    require(len(operands) >= least, f"takes at least {plural(least, 'operand')}, but has {len(operands)}")


def check_length(name: str, values: Sequence[Any], wanted: int) -> None:
    require(len(values) == wanted, f"needs {plural(wanted, 'value')} in {name}, but has {len(values)}")


def check_at_least(name: str, values: Sequence[int], least: int) -> None:
    require(all(value >= least for value in values), f"needs {name} to be at least {least}, but has {list(values)}")


def check_extents(name: str, values: Sequence[int]) -> None:
    require(all(abs(value) <= MAX_EXTENT for value in values), f"has {name} {list(values)}, beyond the limit of 2^60")


def check_dimension(name: str, dimension: int, tensor: Tensor) -> None:
    require(0 <= dimension < tensor.rank, f"has {name} = {dimension}, but {tensor} has rank {tensor.rank}")


def check_dimensions(name: str, dimensions: Sequence[int], rank: int, of: object) -> None:
    """Check that `dimensions` are distinct dimensions of `of`, which has the given rank."""
    in_range = all(0 <= dimension < rank for dimension in dimensions)
    require(in_range, f"has {name} = {list(dimensions)}, but {of} has rank {rank}")
    require(len(set(dimensions)) == len(dimensions), f"repeats a dimension in {name} = {list(dimensions)}")


def check_sorted(name: str, dimensions: Sequence[int]) -> None:
    require(list(dimensions) == sorted(dimensions), f"needs {name} in increasing order, but has {list(dimensions)}")


def check_region(name: str, region: FunctionType, inputs: Sequence[Type], outputs: Sequence[Type] | None) -> None:
    for verb, given, wanted in (("take", region.inputs, inputs), ("return", region.outputs, outputs)):
        if wanted is not None and given != tuple(wanted):
            raise ConstraintError(f"needs its {name} to {verb} ({show_types(wanted)}), not ({show_types(given)})")


def check_reducer(name: str, region: FunctionType, inputs: Sequence[Tensor]) -> list[str]:
    """Check that `region` combines two sets of scalars into one. Gives the dtypes in which it accumulates."""
    scalars = [output for output in region.outputs if isinstance(output, Tensor) and output.rank == 0]
    fits = len(scalars) == len(region.outputs) == len(inputs)
    require(fits, f"needs its {name} to return {plural(len(inputs), 'scalar')}, not ({show_types(region.outputs)})")
    check_region(name, region, scalars * 2, None)
    for tensor, scalar in zip(inputs, scalars, strict=True):
        require(_widens(tensor.dtype, scalar.dtype), f"cannot accumulate {tensor} in its {name}'s {scalar.dtype}")
    return [scalar.dtype for scalar in scalars]


def _widens(source: str, target: str) -> bool:
    same_kind = any(source in kind and target in kind for _, kind in _KINDS)
    return same_kind and dtypes.BITS[source] <= dtypes.BITS[target]


def sizes_at(tensor: Tensor, dimensions: Iterable[int]) -> list[int]:
    return [tensor.shape[dimension] for dimension in dimensions]


def sizes_except(shape: Sequence[int], dimensions: Sequence[int]) -> list[int]:
    return [size for dimension, size in enumerate(shape) if dimension not in dimensions]


def resized(tensor: Tensor, dimension: int, size: int) -> Tensor:
    return tensor.with_shape((*tensor.shape[:dimension], size, *tensor.shape[dimension + 1 :]))
