"""Ops that all the processes of a group run together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.errors import ConstraintError, excerpt, require
from lazyhlo.ir.fields import Flag, FromResult, Int, IntRows, optional
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.constraints import (
    check_at_least,
    check_dimension,
    check_reducer,
    check_some_operands,
    check_type,
    resized,
)
from lazyhlo.ir.ops.tokens import CHANNEL, check_pairs, check_process_ids
from lazyhlo.ir.types import Tensor

_MESH_AXES = "#stablehlo.replica_group_mesh_axes<"
# It fills the rows of `replica_groups` when the groups differ in size.
_NO_PROCESS = -1


@dataclass(frozen=True, kw_only=True)
class ReplicaGroups(IntRows):
    """One row of process ids for each group, or the MLIR text that names the groups by a mesh's axes."""

    columns_when_empty: int = 0

    def coerce(self, value: Any) -> Any:
        return self.read(value) if isinstance(value, str) else super().coerce(value)

    def read(self, text: str) -> Any:
        return text if text.startswith(_MESH_AXES) else super().coerce(super().read(text))

    def show(self, value: Any) -> str:
        return value if isinstance(value, str) else super().show(value)

    def from_mlir(self, text: str) -> Any:
        return text if text.startswith(_MESH_AXES) else super().from_mlir(text)

    def to_mlir(self, value: Any) -> str:
        return value if isinstance(value, str) else super().to_mlir(value)


class GroupSize(Int, FromResult):
    """How many processes a group has. Where it spans partitions, that is more than `replica_groups` lists."""

    def from_types(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> int:
        sizes = [sorted(pair) for pair in zip(operands[0].shape, results[0].shape, strict=True)]
        return max((larger // smaller for smaller, larger in sizes if smaller), default=1)


_GROUPS = ReplicaGroups("replica_groups")
_GLOBAL_IDS = optional(Flag("use_global_device_ids"))
_GROUP_SIZE = optional(GroupSize("group_size"))
_DYNAMIC_ROOT = optional(Flag("has_dynamic_root"))


class CollectiveOp(LazyOp):
    effectful = True

    @classmethod
    def has_own_effects(cls, attrs: Attrs) -> bool:
        return attrs.channel_handle is not None


class AllGatherOp(CollectiveOp):
    """Joins each operand along `all_gather_dim` with those of the other processes in the group."""

    name = "lazy.all_gather"
    all_gather_dim = Int()
    replica_groups = _GROUPS
    channel_handle = CHANNEL
    use_global_device_ids = _GLOBAL_IDS
    group_size = _GROUP_SIZE

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_some_operands(operands)
        dimension, count = attrs.all_gather_dim, _group_size(attrs)
        for operand in operands:
            check_dimension("all_gather_dim", dimension, operand)
            require(operand.shape[dimension], f"cannot gather along dimension {dimension} of {operand}, which is empty")
        return [resized(operand, dimension, operand.shape[dimension] * count) for operand in operands]


class AllReduceOp(CollectiveOp):
    """Combines each operand, by `body`, with those of the other processes in the group."""

    name = "lazy.all_reduce"
    replica_groups = _GROUPS
    channel_handle = CHANNEL
    use_global_device_ids = _GLOBAL_IDS
    region_names = ("body",)

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_some_operands(operands)
        _check_groups(attrs, may_differ=True)
        return [operand.with_dtype(*check_reducer("body", regions[0], [operand])) for operand in operands]

    @classmethod
    def region_runs(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> Sequence[int]:
        return [sum(result.size for result in results)]


class CollectiveReduceOp(AllReduceOp):
    """`all_reduce`, with the result only at the group's root. It needs jaxlib 0.12."""

    name = "lazy.collective_reduce"
    has_dynamic_root = _DYNAMIC_ROOT

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return super().rule(_without_roots(operands, attrs), attrs, regions)


class ReduceScatterOp(CollectiveOp):
    """`all_reduce`, after which each process keeps its own part of `scatter_dimension`."""

    name = "lazy.reduce_scatter"
    operand = Operand()
    scatter_dimension = Int()
    replica_groups = _GROUPS
    channel_handle = CHANNEL
    use_global_device_ids = _GLOBAL_IDS
    group_size = _GROUP_SIZE
    region_names = ("body",)

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        (operand,), dimension = operands, attrs.scatter_dimension
        check_dimension("scatter_dimension", dimension, operand)
        require(operand.shape[dimension], f"cannot scatter dimension {dimension} of {operand}, which is empty")
        return [_split(operand, dimension, _group_size(attrs)).with_dtype(*check_reducer("body", regions[0], operands))]

    @classmethod
    def region_runs(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> Sequence[int]:
        return [results[0].size]


class AllToAllOp(CollectiveOp):
    """Splits each operand among the group, and joins the parts that arrive along `concat_dimension`."""

    name = "lazy.all_to_all"
    split_dimension = Int()
    concat_dimension = Int()
    split_count = Int()
    replica_groups = _GROUPS
    channel_handle = CHANNEL

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_some_operands(operands)
        count, joined = attrs.split_count, attrs.concat_dimension
        check_at_least("split_count", [count], 1)
        listed = _check_groups(attrs)
        require(listed in (None, count), f"has split_count = {count}, but groups of {listed}")
        results = []
        for operand in operands:
            check_dimension("split_dimension", attrs.split_dimension, operand)
            check_dimension("concat_dimension", joined, operand)
            part = _split(operand, attrs.split_dimension, count)
            results.append(resized(part, joined, part.shape[joined] * count))
        return results


class CollectiveBroadcastOp(CollectiveOp):
    """The operands of the group's root, which is its first process unless a last operand names it."""

    name = "lazy.collective_broadcast"
    replica_groups = _GROUPS
    channel_handle = CHANNEL
    has_dynamic_root = _DYNAMIC_ROOT

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        _check_groups(attrs, is_partition=False)
        return _without_roots(operands, attrs)


class CollectivePermuteOp(CollectiveOp):
    """Sends the operand from each source to its target. A process that is no target gets zeros."""

    name = "lazy.collective_permute"
    operand = Operand()
    source_target_pairs = IntRows()
    channel_handle = CHANNEL

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_pairs(attrs.source_target_pairs)
        return operands


class ProcessIdOp(LazyOp):
    arity = 0

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return [Tensor((), "ui32")]


class ReplicaIdOp(ProcessIdOp):
    """The number of this process's replica, as a ui32 scalar."""

    name = "lazy.replica_id"


class PartitionIdOp(ProcessIdOp):
    """The number of this process's partition, as a ui32 scalar."""

    name = "lazy.partition_id"


def _check_groups(attrs: Attrs, may_differ: bool = False, is_partition: bool = True) -> int | None:
    """Check `replica_groups`, and give the length of its rows, if any. A partition has each process exactly once."""
    groups = attrs.replica_groups
    if getattr(attrs, _GLOBAL_IDS.name, None):
        channel = attrs.channel_handle
        require(channel and channel[0] > 0, "needs a positive channel handle to go with use_global_device_ids")
        require(groups and groups[0], "needs replica_groups to go with use_global_device_ids")
    if isinstance(groups, str) or not groups:
        return None
    shown = excerpt(_GROUPS.show(groups))
    ids = sorted(id_ for group in groups for id_ in group if id_ != _NO_PROCESS or not may_differ)
    check_process_ids("each id in replica_groups", ids)
    require(len(set(ids)) == len(ids), f"repeats an id in replica_groups = {shown}")
    require(all(max(group, default=_NO_PROCESS) >= 0 for group in groups), f"has an empty group in {shown}")
    require(
        not is_partition or ids[-1] == len(ids) - 1,
        f"needs the ids 0 to {len(ids) - 1} in replica_groups, but has {shown}",
    )
    return len(groups[0])


def _group_size(attrs: Attrs) -> int:
    listed = _check_groups(attrs)
    size = listed if attrs.group_size is None else attrs.group_size
    if size is None:
        raise ConstraintError("needs group_size, because replica_groups does not list the processes")
    check_at_least("group_size", [size], 1)
    spans_partitions = attrs.channel_handle and not attrs.use_global_device_ids
    fits = not listed or (size % listed == 0 if spans_partitions else size == listed)
    require(fits, f"has group_size = {size}, but groups of {listed}")
    return size


def _split(operand: Tensor, dimension: int, count: int) -> Tensor:
    size = operand.shape[dimension]
    require(size % count == 0, f"cannot split dimension {dimension} of {operand} into {count} equal parts")
    return resized(operand, dimension, size // count)


def _without_roots(operands: Operands, attrs: Attrs) -> Operands:
    check_some_operands(operands, 2 if attrs.has_dynamic_root else 1)
    if not attrs.has_dynamic_root:
        return operands
    check_type("the roots", operands[-1], Tensor([len(operands) - 1], "i32"))
    return operands[:-1]
