"""A graph of many layers becomes a list of calls of a few parts, each of which is optimised and compiled once."""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.functions import FuncOp
from lazyhlo.ir.module import functions_of, graph_of, walk
from lazyhlo.ir.parts import APART, only_computes
from lazyhlo.ir.types import types_of
from lazyhlo.ir.xdsl_adapter import append_op, erase_op, ops_of
from lazyhlo.passes.analysis.callbacks import is_jax_callback
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.layers.columns import match_columns
from lazyhlo.passes.layers.cutting import MOST_LEVELS, Part, calls_of, cut, earliest_levels
from lazyhlo.passes.layers.towers import find_towers
from lazyhlo.passes.layers.units import Result, Unit, passes_only_tensors, units_of

# Sharing must spare XLA more ops than this, which take about as long as the kernels that it then compiles twice.
_LEAST_SPARED_OPS = 800


def share_layers(module: ModuleOp, optimize: Callable[[ModuleOp], None], most_calls: int, least_layers: int) -> bool:
    """Optimise `module` in parts if it has layers enough. If not, leave it as it is and give False."""
    graph = graph_of(module)
    towers = find_towers(graph.body, least_layers)
    # Each tower is matched against the whole graph. Those in a row, as the experts of layers are, take two levels each.
    if 2 * len(towers) > MOST_LEVELS:
        return False
    # Each run of each layer is a call at least.
    if not 0 < sum(len(layer) for tower in towers for layer in tower) <= most_calls or not _may_be_parted(module):
        return False
    columns = match_columns(graph.body, towers)
    if sum(len(column) - 1 for tower in columns for column in tower) < _LEAST_SPARED_OPS:
        return False
    units, results = units_of(graph, columns)
    if not all(map(passes_only_tensors, units)) or earliest_levels(units) is None:
        return False
    for unit in units:
        optimize(unit.module)
    helpers = [function for unit in units for function in _take_helpers(unit)]
    if (parts := cut(units)) is None or sum(part.unit.copies for part in parts) > most_calls:
        return False
    _install(module, parts, results, helpers)
    count("layers shared", sum(unit.copies for unit in units[1:]))
    return True


def _may_be_parted(module: ModuleOp) -> bool:
    is_one_graph = len(ops_of(module.body.block)) == 1
    return is_one_graph and only_computes(module) and not any(map(is_jax_callback, walk(module)))


def _take_helpers(unit: Unit) -> list[FuncOp]:
    """The functions that rules have added to a unit, under names that no other unit has."""
    for op in walk(unit.module):
        if isinstance(op, ops.CallOp):
            op.attrs = op.attrs.replace(callee=f"{unit.name}.{op.attrs.callee}")
    helpers = [function for function in functions_of(unit.module).values() if isinstance(function, FuncOp)]
    return [FuncOp.build(f"{unit.name}.{old.sym_name}", old.regions[0].detach_block(0)) for old in helpers]


def _install(module: ModuleOp, parts: Sequence[Part], results: Sequence[Result], helpers: Sequence[FuncOp]) -> None:
    body = graph_of(module).body
    for op in reversed(ops_of(body)):
        erase_op(op)

    def call(function: FuncOp, operands: Sequence[SSAValue]) -> Sequence[SSAValue]:
        types = types_of(function.returned)
        append_op(body, op := ops.CallOp.build(*operands, callee=function.sym_name, result_types=types, extra=APART))
        return op.results

    append_op(body, ops.ReturnOp.build(*calls_of(parts, results, call)))
    module.body.block.add_ops([*(part.function for part in parts), *helpers])
