"""Verification and shape inference, which are one walk: a program is valid when every rule can be applied."""

from itertools import chain
from operator import attrgetter, countOf

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from lazyhlo.ir.aliasing import check_signature
from lazyhlo.ir.attrs import Attrs, AttrsAttr
from lazyhlo.ir.errors import Error, plural
from lazyhlo.ir.functions import FunctionOp, GraphOp
from lazyhlo.ir.limits import MAX_REGION_DEPTH
from lazyhlo.ir.module import callees_first, graph_of, walk
from lazyhlo.ir.op import LazyOp, infer, region_type
from lazyhlo.ir.ops.structure import OpaqueOp, ReturnOp
from lazyhlo.ir.partitioning import check_shardings
from lazyhlo.ir.signature import SignatureAttr
from lazyhlo.ir.types import UNKNOWN, FunctionType, Type, UnknownType, type_of, types_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of, position_of, set_type, type_attr_of


def verify(module: ModuleOp, *, assign_types: bool = False) -> dict[str, FunctionType]:
    """Raise `Error` at the first invalid op. Gives the type of each function, the graph included."""
    graph_of(module)
    for op in ops_of(module.body.block):
        if not isinstance(op, FunctionOp) and not (isinstance(op, LazyOp) and not op.results and not op.operands):
            raise Error(f"{op.name} must be inside a graph or a function", position_of(op))
    return _verify_functions(module, assign_types)


def verify_for_xdsl(op: LazyOp | FunctionOp) -> None:
    """What `op.verify()` checks. An op checks itself if its types are known, and the graph checks the whole program.

    Other dialects' ops, such as PDL patterns, may stand beside the graph.
    """
    try:
        check_structure(op)
        if isinstance(op, LazyOp):
            operands, regions = types_of(op.operands), tuple(map(region_type, op.regions))
            if not op.callee and UNKNOWN not in chain(operands, *chain(*regions)):
                _Checker(assign_types=False).check_results(op, operands, regions)
        elif isinstance(op, GraphOp) and isinstance(module := op.parent_op(), ModuleOp):
            # xDSL has not come to the functions after the graph yet.
            for other in walk(module):
                check_structure(other)
            _verify_functions(module, assign_types=False)
    except Error as error:
        raise VerifyException(str(error) if error.position != position_of(op) else error.message) from error


def check_structure(op: Operation) -> None:
    """Check what the builders and the parser of lazy text ensure, but xDSL's generic constructor does not."""
    if not isinstance(op, LazyOp | FunctionOp):
        return
    wanted: dict[str, type] = {"attrs": AttrsAttr} if isinstance(op, LazyOp) else {"sym_name": StringAttr}
    if isinstance(op, GraphOp):
        wanted["signature"] = SignatureAttr
    if isinstance(op, LazyOp) and "attrs" not in op.properties:
        Attrs.of(type(op), {})
    if {name: type(value) for name, value in op.properties.items()} != wanted:
        raise Error(f"{op.name} needs the properties {', '.join(wanted)}, and no others", position_of(op))
    if isinstance(op, LazyOp) and op.attrs.record is not type(op):
        raise Error(f"{op.name} has the attributes of {op.attrs.record.name}", position_of(op))
    if any(len(region.blocks) != 1 for region in op.regions) or (isinstance(op, FunctionOp) and len(op.regions) != 1):
        raise Error(f"{op.name} needs one block in each region", position_of(op))


def _verify_functions(module: ModuleOp, assign_types: bool) -> dict[str, FunctionType]:
    graph, checker = graph_of(module), _Checker(assign_types)
    for function in callees_first(module):
        if function.sym_name == "main" and function is not graph:
            raise Error("only the graph may be called @main", position_of(function))
        type_ = checker.check_block(function.body, function, depth=0)
        if isinstance(function, GraphOp):
            graph_type = type_
        else:
            checker.functions[function.sym_name] = type_
    check_signature(graph, graph_type)
    check_shardings(module, graph, graph_type)
    return checker.functions | {graph.sym_name: graph_type}


def ensure_types(module: ModuleOp) -> int:
    """Infer the result types that are missing, and give their number. A pass that reads types calls this first."""
    results = chain.from_iterable(map(attrgetter("results"), walk(module)))
    missing = countOf(map(type, map(type_attr_of, results)), UnknownType)
    if missing:
        _verify_functions(module, assign_types=True)
    return missing


class _Checker:
    def __init__(self, assign_types: bool) -> None:
        self.assign_types = assign_types
        self.functions: dict[str, FunctionType] = {}
        # The values in scope. xDSL itself checks no dominance.
        self.visible: dict[SSAValue, Type] = {}

    def check_block(self, block: Block, owner: Operation, depth: int) -> FunctionType:
        if depth > MAX_REGION_DEPTH:
            raise Error(f"regions nest deeper than the limit of {MAX_REGION_DEPTH}", position_of(owner))
        visible = self.visible
        outer_count = len(visible)
        inputs = tuple([type_of(argument) for argument in block.args])
        if UNKNOWN in inputs:
            raise Error(f"parameter {inputs.index(UNKNOWN)} of {owner.name} needs a type", position_of(owner))
        visible.update(zip(block.args, inputs, strict=True))
        last = block.last_op
        if not isinstance(last, ReturnOp) and not (isinstance(owner, OpaqueOp) and last is not None):
            raise Error(f"the body of {owner.name} must end with lazy.return", position_of(last or owner))
        type_in_scope = visible.get
        for op in ops_of(block):
            # Nearly every op repeats a use of its rule that is known to give the one type that it has.
            attrs, results = op.properties.get("attrs"), op.results
            if type(attrs) is AttrsAttr and len(results) == 1 and not op.regions and type(op) is attrs.data.record:
                known = attrs.data.inferred.get((tuple(map(type_in_scope, operands_of(op))), ()))
                (result,) = results
                if known and len(known) == 1 and known[0].attr is type_attr_of(result):
                    visible[result] = known[0]
                    continue
            try:
                self.check_op(op, depth)
                if type(op) is ReturnOp and op is not last:
                    raise Error("lazy.return must be the last op of its block")
            except Error as error:
                error.position = error.position or position_of(op)
                raise
        outputs = self.operand_types(last)
        while len(visible) > outer_count:
            visible.popitem()
        return FunctionType(inputs, outputs)

    def operand_types(self, op: Operation) -> tuple[Type, ...]:
        visible = self.visible
        try:
            return tuple(map(visible.__getitem__, operands_of(op)))
        except KeyError:
            index = next(index for index, operand in enumerate(op.operands) if operand not in visible)
            raise Error(f"operand {index} of {op.name} is used before its definition") from None

    def check_op(self, op: Operation, depth: int) -> None:
        if "attrs" not in op.properties or not isinstance(op, LazyOp):
            raise Error(f"{op.name} is not an op record made by its `build` method, so it cannot be in a graph")
        attrs = op.attrs
        operands = self.operand_types(op)
        regions: tuple[FunctionType, ...] = ()
        if op.regions:
            regions = tuple([self.check_block(region.block, op, depth + 1) for region in op.regions])
        if op.callee:
            name = getattr(attrs, op.callee)
            if name not in self.functions:
                raise Error(f"{op.name} names @{name}, but there is no lazy.func of that name")
            if regions:
                raise Error(f"{op.name} takes no regions")
            regions = (self.functions[name],)
        self.check_results(op, operands, regions)

    def check_results(self, op: LazyOp, operands: tuple[Type, ...], regions: tuple[FunctionType, ...]) -> None:
        inferred = infer(op.attrs, operands, regions)
        results = op.results
        if inferred is not None and len(inferred) != len(results):
            raise Error(f"{op.name} gives {plural(len(inferred), 'result')}, but is written with {len(results)}")
        for index, result in enumerate(results):
            self.visible[result] = self.settle(op, result, index, None if inferred is None else inferred[index])

    def settle(self, op: LazyOp, result: SSAValue, index: int, inferred: Type | None) -> Type:
        declared = type_of(result)
        if declared is inferred or (inferred is None and declared is not UNKNOWN):
            return declared
        if inferred is None:
            raise Error(f"{op.name} must declare the type of result {index}, which no rule can derive")
        if declared is not UNKNOWN:
            raise Error(f"{op.name} declares result {index} as {declared}, but its operands give {inferred}")
        if self.assign_types:
            set_type(result, inferred.attr)
        return inferred
