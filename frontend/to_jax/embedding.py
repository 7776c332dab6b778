"""Two JAX primitives for what `jax.lax` cannot say: any one op as its StableHLO, and `lazy.materialize`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func
from xdsl.dialects.builtin import ModuleOp

from lazyhlo.frontend.tracing import type_of_spec
from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.errors import Error, Position
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.types import Tensor
from lazyhlo.lowering.emitter import lower
from lazyhlo.passes.framework.target import describe, targeting
from lazyhlo.passes.guard_xla import GuardXla
from lazyhlo.runtime.jax_adapter import load_solvers
from lazyhlo.runtime.lazy.fragments import module_of

_embedded, _materialize = Primitive("lazyhlo_op"), Primitive("lazyhlo_materialize")
_embedded.multiple_results = True


def call_embedded(module: ModuleOp, arrays: Sequence[Any], name: str, position: Position | None) -> list[Any]:
    """Call a module as it is. Under `vmap` that is a loop, and only results that are no floats have a derivative."""
    types = tuple(map(tensor_of, graph_of(module).returned))
    return list(_embedded.bind(*arrays, text=lower(module), types=types, name=name, position=position))


def materialize(array: Any) -> Any:
    return _materialize.bind(array)


def _call(context: Any, *operands: Any, text: str, **_: Any) -> Any:
    load_solvers(text)
    module, outer = ir.Module.parse(text), context.module_context
    results = ir.SymbolTable(module.operation)["main"].type.results
    name = mlir.merge_mlir_modules(outer.module, "lazyhlo", module, dst_symtab=outer.symbol_table)
    return func.CallOp(results, ir.FlatSymbolRefAttr.get(name), list(operands)).results


def _result_types(*_: Any, types: Sequence[Tensor], **__: Any) -> list[Any]:
    return [jax.core.ShapedArray(type_.shape, dtypes.NUMPY[type_.dtype]) for type_ in types]


def _differentiate(arrays: Sequence[Any], tangents: Sequence[Any], **options: Any) -> tuple[Any, Any]:
    results = _embedded.bind(*arrays, **options)
    if any(jnp.issubdtype(result.dtype, jnp.inexact) for result in results):
        way = "give to_jax the JAX function in place of its graph, or write the op with others"
        raise Error(f"JAX cannot differentiate {options['name']}; {way}", options["position"])
    return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]


def _batch(_: Any, arrays: Sequence[Any], axes: Sequence[int | None], **options: Any) -> tuple[Any, Any]:
    mapped = {index: jnp.moveaxis(arrays[index], axis, 0) for index, axis in enumerate(axes) if axis is not None}

    def one(parts: dict[int, Any]) -> Any:
        return _embedded.bind(*(parts.get(index, array) for index, array in enumerate(arrays)), **options)

    results = jax.lax.map(one, mapped) if mapped else one({})
    return results, [0 if mapped else None] * len(results)


def _lower_materialize(context: Any, operand: Any) -> Any:
    (aval,) = context.avals_in
    if not all(isinstance(size, int) for size in aval.shape):
        return [operand]
    module = module_of([type_of_spec(aval)], ops.MaterializeOp.build)
    platform = "cpu" if "cpu" in context.module_context.platforms else "gpu"
    with targeting(describe(platform).with_jaxlib(jaxlib.__version__)):
        GuardXla().apply_typed(module)
    return _call(context, operand, text=lower(module))


_embedded.def_impl(lambda *arrays, **options: jax.jit(lambda *all_: _embedded.bind(*all_, **options))(*arrays))
_embedded.def_abstract_eval(_result_types)
mlir.register_lowering(_embedded, _call)
ad.primitive_jvps[_embedded] = _differentiate
batching.fancy_primitive_batchers[_embedded] = _batch

_materialize.def_impl(lambda array: array)
_materialize.def_abstract_eval(lambda aval: aval)
mlir.register_lowering(_materialize, _lower_materialize)
ad.primitive_jvps[_materialize] = lambda arrays, tangents: (materialize(*arrays), tangents[0])
ad.primitive_transposes[_materialize] = lambda cotangent, _: [cotangent]
batching.defvectorized(_materialize)
