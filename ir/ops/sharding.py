"""Meshes of devices, and what a program says about how its values are split over them."""

from xdsl.traits import SymbolOpInterface

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dimensions import DimensionRule, aligned
from lazyhlo.ir.fields import Field, MlirText
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.custom_call import TargetName
from lazyhlo.ir.sharding import Mesh, ShardingField

_MESH_PREFIX = "#sdy.mesh"


class MeshField(Field[Mesh]):
    def coerce(self, value: object) -> Mesh:
        return Mesh.parse(str(value).removeprefix(_MESH_PREFIX))

    def to_mlir(self, value: Mesh) -> str:
        return f"{_MESH_PREFIX}{value}"


class MeshOp(LazyOp):
    """Names the axes of a grid of devices. It stands beside the graph."""

    name = "lazy.mesh"
    more_traits = (SymbolOpInterface(),)
    counterpart = "sdy.mesh"
    arity = 0
    sym_name = TargetName()
    mesh = MeshField()
    lead = "sym_name"
    effectful = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return ()


class ShardingConstraintOp(LazyOp):
    """The same value, split over a mesh in the given way."""

    name = "lazy.sharding_constraint"
    counterpart = "sdy.sharding_constraint"
    operand = Operand()
    sharding = ShardingField()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return operands

    def dimension_rule(self) -> DimensionRule:
        return aligned(self)


class ReshardOp(ShardingConstraintOp):
    """The same value, moved between devices so that it is split in the given way."""

    name = "lazy.reshard"
    counterpart = "sdy.reshard"


class ManualComputationOp(LazyOp):
    """JAX's `shard_map`: its body sees one shard of each operand. It declares its result types, which are global."""

    name = "lazy.manual_computation"
    counterpart = "sdy.manual_computation"
    in_shardings = MlirText()
    out_shardings = MlirText()
    manual_axes = MlirText()
    region_names = ("body",)
    takes_any_type = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return None
