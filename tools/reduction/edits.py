"""Ways to make a program smaller. Each gives a new module, and leaves the one it was given as it is."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.dense import Dense
from lazyhlo.ir.errors import Error
from lazyhlo.ir.functions import FuncOp, GraphOp
from lazyhlo.ir.module import Module, callees_first, copy_module, copy_op, graph_of, symbols_used, walk
from lazyhlo.ir.signature import Port, Signature
from lazyhlo.ir.types import TOKEN, Tensor, Tuple, Type, type_of
from lazyhlo.ir.xdsl_adapter import erase_op, operands_of, ops_of
from lazyhlo.passes.analysis.tasks import reads_of


def cut_ops(module: Module, removed: Collection[Operation], adds_parameters: bool) -> Module:
    """Remove ops from the graph's body. What they gave becomes parameters, and what only they read, results."""
    draft = _Draft(module)
    graph, gone = draft.graph, {draft.copies[op] for op in removed}
    was_used = _used_values(graph.body)
    draft.keep_results([index for index, value in enumerate(graph.returned) if value.owner not in gone])
    draft.remove(gone, adds_parameters)
    for op in reversed(ops_of(graph.body)):
        if is_constant(op) and op.result in was_used and op.result.first_use is None:
            erase_op(op)
    loose = [value for op in ops_of(graph.body) for value in op.results if value in was_used and not value.first_use]
    draft.add_results([value for value in loose if not isinstance(type_of(value), Tuple)])
    return draft.finish()


def replace_ops(module: Module, removed: Collection[Operation]) -> Module:
    """Remove ops from anywhere. An operand of the right type, or else a constant, stands in for each result."""
    draft = _Draft(module)
    gone = [draft.copies[op] for op in removed]
    for op in gone:
        for result in op.results:
            if twin := next((value for value in operands_of(op) if type_of(value) is type_of(result)), None):
                result.replace_all_uses_with(twin)
    draft.remove(set(gone), adds_parameters=False)
    return draft.finish(sweeps=True)


def drop_results(module: Module, removed: Collection[int]) -> Module:
    draft = _Draft(module)
    draft.keep_results([index for index in range(len(draft.graph.returned)) if index not in removed])
    return draft.finish(sweeps=True)


def drop_parameters(module: Module, removed: Collection[int]) -> Module:
    """The program without these parameters, which must be unused."""
    module = copy_module(module)
    graph = graph_of(module)
    for index in sorted(removed, reverse=True):
        graph.body.erase_arg(graph.body.args[index])
    ports = graph.signature.parameters
    graph.update_signature(parameters=tuple(port for index, port in enumerate(ports) if index not in removed))
    return module


def add_parameter(module: Module) -> Module:
    draft = _Draft(module)
    draft.parameter(Tensor((), "f32"))
    return draft.finish()


def lift(module: Module, block: Block) -> Module:
    """The body of a loop, a branch or a function, as the whole graph."""
    body, mapping = Block(), dict[SSAValue, SSAValue]()
    inside = ops_of(block)
    own = {result for op in inside for result in op.results}
    for value in dict.fromkeys([*block.args, *(read for op in inside for read in reads_of(op) if read not in own)]):
        mapping[value] = body.insert_arg(value.type, len(body.args))
    body.add_ops([copy_op(op, mapping) for op in inside])
    graph = graph_of(module)
    lifted = GraphOp.build(graph.sym_name, body, graph.location)
    members = [lifted if op is graph else copy_op(op, {}) for op in ops_of(module.body.block)]
    return drop_functions(Module(members, module.attributes))


def plain_signature(module: Module) -> Module:
    """The program without donors, aliases, spaces, shardings or tupling."""
    module = copy_module(module)
    graph = graph_of(module)
    graph.signature = Signature((Port(),) * len(graph.body.args), (Port(),) * len(graph.returned))
    return module


def drop_functions(module: Module, spared: Collection[str] = ()) -> Module:
    """Remove, in place, the functions that nothing calls."""
    called = set(spared)
    for function in reversed(callees_first(module)):
        if isinstance(function, FuncOp) and function.sym_name not in called:
            erase_op(function)
        else:
            called |= symbols_used(function)
    return module


def is_constant(op: Any) -> bool:
    """Whether an op is a constant, or merely spreads one out."""
    if isinstance(op, ops.BroadcastInDimOp):
        op = operands_of(op)[0].owner
    return isinstance(op, ops.ConstantOp)


def _used_values(block: Block) -> set[SSAValue]:
    return {value for op in ops_of(block) for value in op.results if value.first_use}


class _Draft:
    """A copy that is being edited."""

    def __init__(self, original: Module) -> None:
        self.module = copy_module(original)
        self.graph = graph_of(self.module)
        self.copies = dict(zip(walk(original), walk(self.module), strict=True))
        self.ports = list(self.graph.signature.parameters)
        self.parameter_of_type = {type_of(value): value for value in self.graph.body.args}
        self.was_used = {op for op in self.copies.values() if any(value.first_use for value in op.results)}
        functions = callees_first(self.module)
        called = {name for function in functions for name in symbols_used(function)}
        self.never_called = {function.sym_name for function in functions} - called

    def parameter(self, type_: Type) -> SSAValue:
        self.ports.append(Port())
        return self.graph.body.insert_arg(type_.attr, len(self.ports) - 1)

    def keep_results(self, indices: Sequence[int]) -> None:
        returned, ports = self.graph.returned, self.graph.signature.results
        self.graph.terminator.operands = [returned[index] for index in indices]
        self.graph.update_signature(results=tuple(ports[index] for index in indices))
        moved: dict[int | None, int] = {old: new for new, old in enumerate(indices)}
        self.ports = [replace(port, alias=moved.get(port.alias), prefer=moved.get(port.prefer)) for port in self.ports]

    def add_results(self, values: Sequence[SSAValue]) -> None:
        self.graph.terminator.operands = [*self.graph.returned, *values]
        self.graph.update_signature(results=(*self.graph.signature.results, *[Port()] * len(values)))

    def remove(self, gone: Collection[Operation], adds_parameters: bool) -> None:
        # Users go first, so that only what the remaining ops read needs a stand-in.
        for op in reversed(self.copies.values()):
            if op in gone:
                for result in op.results:
                    if result.first_use:
                        result.replace_all_uses_with(self.stand_in(type_of(result), op, adds_parameters))
                erase_op(op)

    def stand_in(self, type_: Type, anchor: Any, adds_parameters: bool) -> SSAValue:
        if isinstance(type_, Tuple):
            op: Any = ops.TupleOp.build(
                *[self.stand_in(element, anchor, adds_parameters) for element in type_.elements]
            )
        elif adds_parameters:
            return self.parameter(type_)
        elif anchor.parent is self.graph.body and type_ in self.parameter_of_type:
            return self.parameter_of_type[type_]
        elif isinstance(type_, Tensor):
            # Unlike 0 or 1, it is neutral for no arithmetic.
            element = np.array(3 if type_.dtype in dtypes.FLOAT else 1).astype(dtypes.NUMPY[type_.dtype])
            op = ops.ConstantOp.build(value=Dense.from_bytes(type_, element.tobytes()))
        elif type_ is TOKEN:
            op = ops.CreateTokenOp.build()
        else:
            raise Error(f"nothing can stand in for a value of type {type_}")
        anchor.parent.insert_op_before(op, anchor)
        return op.result

    def finish(self, sweeps: bool = False) -> Module:
        """Give the edited module.

        Sweeping removes the ops that the edit left unused. What was unused before may be the fault, and stays.
        """
        for op in reversed(walk(self.module)) if sweeps else ():
            if op in self.was_used and not any(value.first_use for value in op.results):
                erase_op(op)
        self.graph.update_signature(parameters=tuple(self.ports))
        return drop_functions(self.module, self.never_called)
