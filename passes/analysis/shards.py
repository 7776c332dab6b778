"""The bytes that each value takes on one device, from carrying shardings forward through the dimension rules."""

import math
import re
from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.dimensions import Index, shapes_of
from lazyhlo.ir.module import functions_of, graph_of
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.partitioning import meshes_of, partition_count
from lazyhlo.ir.sharding import parse_sharding, shard_counts
from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of
from lazyhlo.passes.analysis.cost import results_of

# Into how many parts each dimension is split. A value that is whole has no entry.
Splits = dict[int, int]
_SHARDY_SHARDING = re.compile(r"<(?:@|mesh<[^>]*>)[^>]*>")
_GSPMD_TILES = re.compile(r"devices=\[([0-9,]+)\]")


class Shards:
    def __init__(self, module: ModuleOp) -> None:
        self._splits: dict[SSAValue, Splits] = {}
        self._devices = partition_count(module)
        if self._devices > 1:
            self._meshes, self._functions = meshes_of(module), functions_of(module)
            self._visited: set[Block] = set()
            graph = graph_of(module)
            for argument, port in zip(graph.body.args, graph.signature.parameters, strict=True):
                self._state(argument, port.sharding)
            self._visit(graph.body)
            for value, port in zip(graph.returned, graph.signature.results, strict=True):
                self._state(value, port.sharding)

    def bytes_of(self, value: SSAValue) -> int:
        splits = self._splits.get(value)
        return type_of(value).nbytes // math.prod(splits.values()) if splits else type_of(value).nbytes

    def splits_of(self, value: SSAValue) -> Splits:
        return self._splits.get(value, {})

    def _state(self, value: SSAValue, text: str | None) -> None:
        type_ = type_of(value)
        if not text or not isinstance(type_, Tensor):
            return
        if sharding := parse_sharding(text):
            counts = shard_counts(sharding, self._meshes, type_)
        else:
            counts = [int(count) for tiles in _GSPMD_TILES.findall(text) for count in tiles.split(",")][: type_.rank]
        self._splits[value] = {dimension: count for dimension, count in enumerate(counts) if count > 1}

    def _pass_on(self, sources: Sequence[SSAValue], targets: Sequence[SSAValue]) -> None:
        for source, target in zip(sources, targets, strict=True):
            if self._splits.get(source):
                self._splits[target] = self._splits[source]

    def _visit(self, block: Block) -> None:
        self._visited.add(block)
        for op in ops_of(block):
            if isinstance(op, ops.ShardingConstraintOp):
                self._state(op.result, op.attrs.sharding)
            elif isinstance(op, ops.CustomCallOp) and op.call_target_name == "Sharding" and len(op.results) == 1:
                # This is how GSPMD writes a constraint.
                self._state(op.result, dict(op.attrs.extra).get("mhlo.sharding"))
            elif isinstance(op, ops.ManualComputationOp):
                for result, text in zip(op.results, _SHARDY_SHARDING.findall(op.out_shardings), strict=False):
                    self._state(result, text)
            elif op.callee:
                body = self._functions[getattr(op.attrs, op.callee)].body
                if body not in self._visited:
                    self._pass_on(operands_of(op), body.args)
                    self._visit(body)
                self._pass_on(results_of(body), op.results)
            elif isinstance(op, ops.WhileOp | ops.IfOp | ops.CaseOp):
                body = op.regions[-1].block
                self._pass_on(operands_of(op)[: len(body.args)], body.args)
                for region in op.regions:
                    self._visit(region.block)
                self._pass_on(results_of(body), op.results)
            elif any(map(self._splits.get, operands_of(op))):
                self._propagate(op)

    def _propagate(self, op: LazyOp) -> None:
        rule = op.dimension_rule()
        parts: dict[Index, int] = {}
        for operand, axes in zip(operands_of(op), rule.operands, strict=True):
            for dimension, count in self._splits.get(operand, {}).items():
                parts = _share_out(count, axes[dimension]) | parts
        for result, axes, shape in zip(op.results, rule.results, shapes_of(op.results), strict=True):
            splits = self._splits[result] = Splits()
            for dimension, indices in enumerate(axes):
                count = _gather_up(parts, indices)
                if count > 1 and shape[dimension] % count == 0 and math.prod(splits.values()) * count <= self._devices:
                    splits[dimension] = count


def _share_out(count: int, indices: Sequence[Index]) -> dict[Index, int]:
    """The parts of each index of a dimension in `count` parts. One is split only once those before it are used up."""
    parts = {}
    for index in indices:
        share = count if len(indices) == 1 else math.gcd(count, index.size)
        if share > 1:
            parts[index] = share
        if share != index.size:
            break
        count //= share
    return parts


def _gather_up(parts: dict[Index, int], indices: Sequence[Index]) -> int:
    """The parts of a dimension that merges `indices`: the inverse of `_share_out`."""
    count = 1
    for index in indices:
        count *= parts.get(index, 1)
        if parts.get(index, 1) != index.size:
            break
    return count
