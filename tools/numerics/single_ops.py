"""One op as a compiled program of its own."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.functions import GraphOp
from lazyhlo.ir.module import Module, copy_op, functions_of, module_attributes, symbols_used, walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.ops.elementwise import ElementwiseOp
from lazyhlo.ir.types import Tuple, Type, type_of, types_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of
from lazyhlo.runtime.compiler import Compiler
from lazyhlo.runtime.executable import Executable
from lazyhlo.runtime.targets import Target

# An array, or for a tuple a Python tuple.
Value = Any
Step = Callable[[dict[SSAValue, Value]], list[Value]]

# Below this, optimising the machine code takes longer than running it.
_SMALL_OP_BYTES = 2**20
_QUICK_CODE: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    _QUICK_CODE["xla_cpu_use_fusion_emitters"] = False


class OpCompiler:
    """Compiles single ops.

    Equal ops share one executable, in whichever version of the program they stand, and so give equal bits.
    """

    def __init__(self, target: Target) -> None:
        self.compiler = Compiler(target)
        self.executables: dict[Hashable, Executable] = {}

    def step(self, op: LazyOp, module: ModuleOp) -> Step:
        inlined = [_must_be_constant(op, operand) for operand in operands_of(op)]
        inputs = [operand for operand, is_inlined in zip(operands_of(op), inlined, strict=True) if not is_inlined]
        inputs += [value for value in _captures(op) if not isinstance(value.owner, ops.ConstantOp)]
        types = types_of(inputs), types_of(op.results)
        is_plain = not (op.regions or op.callee or op.attrs.extra or any(inlined))
        program = None if is_plain else program_of(op, inlined, module)
        key = (op.attrs, types) if is_plain else str(program)
        if key not in self.executables:
            is_small = sum(type_.nbytes for group in types for type_ in group) < _SMALL_OP_BYTES
            options = _QUICK_CODE if is_small and self.compiler.target.name == "cpu" else {}
            self.executables[key] = self.compiler.build(program or program_of(op, inlined, module), options)
        executable = self.executables[key]

        def run(values: dict[SSAValue, Value]) -> list[Value]:
            results = iter(executable(*_leaves([values[value] for value in inputs])))
            return [_nest(type_, results) for type_ in types[1]]

        return run


def _must_be_constant(op: LazyOp, operand: SSAValue) -> bool:
    """Whether an operand has to stay a constant in the op's own program.

    XLA reads the shape operands of ops such as `lazy.dynamic_reshape` while it compiles.
    """
    if not isinstance(operand.owner, ops.ConstantOp) or isinstance(op, ElementwiseOp):
        return False
    type_ = operand.owner.attrs.value.type
    return type_.dtype in dtypes.INTEGER and type_.rank > 0 and type_.size <= 128


def _captures(op: LazyOp) -> list[SSAValue]:
    inside = walk(op) if op.regions else []
    defined = {value for inner in inside for value in (*inner.results, *inner.parent.args)}
    return list({value: None for inner in inside for value in operands_of(inner) if value not in defined})


def program_of(op: LazyOp, inlined: Sequence[bool], module: ModuleOp) -> Module:
    body = Block()

    def add(new_op: Any) -> Any:
        body.add_op(new_op)
        return new_op

    def parameter(type_: Type) -> SSAValue:
        if isinstance(type_, Tuple):
            return add(ops.TupleOp.build(*map(parameter, type_.elements))).result
        return body.insert_arg(type_.attr, len(body.args))

    def leaves(value: SSAValue) -> Iterator[SSAValue]:
        type_ = type_of(value)
        if not isinstance(type_, Tuple):
            yield value
        for index in range(len(type_.elements) if isinstance(type_, Tuple) else 0):
            yield from leaves(add(ops.GetTupleElementOp.build(value, index=index)).result)

    def constant(value: SSAValue) -> SSAValue:
        return add(copy_op(value.owner, {})).result

    # Each operand gets a parameter of its own, or XLA would simplify `x - x`.
    operands = [
        constant(operand) if is_inlined else parameter(type_of(operand))
        for operand, is_inlined in zip(operands_of(op), inlined, strict=True)
    ]
    # The body of a reduction may use outer values only if they are constants.
    outer = {
        value: constant(value) if isinstance(value.owner, ops.ConstantOp) else parameter(type_of(value))
        for value in _captures(op)
    }
    copy = copy_op(op, outer)
    copy.operands = operands
    add(ops.ReturnOp.build(*[leaf for result in add(copy).results for leaf in leaves(result)]))
    named = _named_by(op, module)
    is_sharded = any(isinstance(definition, ops.MeshOp) for definition in named)
    definitions = [copy_op(definition, {}) for definition in named]
    return Module.of([*definitions, GraphOp.build("main", body)], module_attributes(module) if is_sharded else ())


def _named_by(op: Operation, module: ModuleOp) -> list[Operation]:
    """The meshes and functions that `op` needs."""
    meshes = {mesh.attrs.sym_name: mesh for mesh in ops_of(module.body.block) if isinstance(mesh, ops.MeshOp)}
    definitions: dict[str, Operation] = {**meshes, **functions_of(module)}
    needed, pending = set[str](), [op]
    while pending:
        names = (symbols_used(pending.pop()) & definitions.keys()) - needed
        needed |= names
        pending += [definitions[name] for name in names]
    # An attribute of a collective can name another mesh of the same devices.
    needed |= meshes.keys() if needed & meshes.keys() else set()
    return [definition for name, definition in definitions.items() if name in needed]


def _leaves(values: Sequence[Value]) -> list[Value]:
    return [leaf for value in values for leaf in (_leaves(value) if isinstance(value, tuple) else (value,))]


def _nest(type_: Type, leaves: Iterator[Value]) -> Value:
    return tuple([_nest(element, leaves) for element in type_.elements]) if isinstance(type_, Tuple) else next(leaves)
