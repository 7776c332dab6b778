"""JAX's `Lowered` and `Exported`, as a graph that takes the flat arguments of the function, unused ones too."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import jax

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.errors import Error, excerpt, plural
from lazyhlo.ir.module import Module, graph_of
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.signature import Port
from lazyhlo.ir.types import Tensor
from lazyhlo.lowering.reading.importer import import_mlir
from lazyhlo.lowering.reading.sources import Shapes, read_program
from lazyhlo.passes.settle_platform import restrict_to_platforms
from lazyhlo.runtime import jax_adapter


def read_exported(data: bytes, file: str, input_shapes: Shapes | None) -> Module:
    try:
        exported = jax.export.deserialize(bytearray(data))
    except Exception as error:  # A damaged flatbuffer can fail in any way.
        raise Error(f"{file} is a jax.export that is cut off or cannot be read: {excerpt(str(error), 200)}") from None
    return _import_exported(exported, file, input_shapes)


def import_from_jax(program: Any, input_shapes: Shapes | None) -> Module:
    if isinstance(program, jax.export.Exported):
        return _import_exported(program, program.fun_name, input_shapes)
    module, (kept, token_count) = import_mlir(program.compiler_ir()), jax_adapter.kept_arguments(program)
    _restore_unused(module, jax.tree.leaves(program.in_avals), kept, token_count, None)
    return module


def _import_exported(exported: Any, file: str, input_shapes: Shapes | None) -> Module:
    avals, kept = exported.in_avals, exported.module_kept_var_idx
    # The module takes a platform index if it was made for several, then tokens, then the arguments that it uses.
    has_platform_index = len(exported.platforms) > 1
    token_count = len(exported.ordered_effects)
    module_shapes = None
    if input_shapes is not None:
        if len(input_shapes) != token_count + len(avals):
            raise Error(f"{file} takes {plural(token_count + len(avals), 'input')}, but got {len(input_shapes)}")
        input_shapes = input_shapes[token_count:]
        module_shapes = [*[()] * (has_platform_index + token_count), *(input_shapes[index] for index in kept)]
    module = read_program(exported.mlir_module_serialized, file, input_shapes=module_shapes)
    if has_platform_index:
        _replace_platform_argument(module, exported.platforms)
    if not any(check == jax.export.DisabledSafetyCheck.platform() for check in exported.disabled_safety_checks):
        restrict_to_platforms(module, exported.platforms)
    _restore_unused(module, avals, kept, token_count, input_shapes)
    return module


def _restore_unused(
    module: Module, avals: Sequence[Any], kept: Collection[int], token_count: int, input_shapes: Shapes | None
) -> None:
    """Add the parameters that JAX dropped because nothing reads them."""
    graph = graph_of(module)
    ports = list(graph.signature.parameters)
    for index in sorted(set(range(len(avals))) - set(kept)):
        type_ = _unused_parameter_type(avals[index], index, input_shapes)
        graph.body.insert_arg(type_.attr, token_count + index)
        ports.insert(token_count + index, Port())
    graph.signature = replace(graph.signature, parameters=tuple(ports))


def _replace_platform_argument(module: Module, platforms: tuple[str, ...]) -> None:
    graph = graph_of(module)
    argument, first = graph.body.args[0], graph.body.first_op
    assert first is not None
    fields: dict[str, Any] = {"platforms": ",".join(platforms), "dtype": tensor_of(argument).dtype}
    graph.body.insert_op_before(index := ops.PlatformIndexOp.build(location=graph.location, **fields), first)
    argument.replace_all_uses_with(index.result)
    graph.body.erase_arg(argument)
    graph.update_signature(parameters=graph.signature.parameters[1:])


def _unused_parameter_type(aval: Any, index: int, input_shapes: Shapes | None) -> Tensor:
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        aval = jax.eval_shape(jax.random.key_data, aval)
    dynamic = [axis for axis, size in enumerate(aval.shape) if not isinstance(size, int)]
    if dynamic and input_shapes is None:
        raise Error(f"dimension {dynamic[0]} of parameter {index} is dynamic; give the inputs so that it is known")
    return Tensor(input_shapes[index] if dynamic and input_shapes else aval.shape, dtypes.from_numpy(aval.dtype))
