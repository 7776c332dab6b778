"""What StableHLO would lose of a JAX function: custom derivatives, `stop_gradient`, callbacks, meshes, LAPACK's rules.

Each such call is marked in the graph, and given back to JAX as it was. A function with a custom derivative shows its
body, as a `lazy.composite`. Once an outside pass has changed that body, the derivative is that of the new one.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params
from jax.interpreters import mlir
from jaxlib.mlir.dialects import stablehlo

from lazyhlo.frontend import jax_adapter
from lazyhlo.frontend.jax_adapter import with_keys, without_keys
from lazyhlo.ir import ops
from lazyhlo.ir.functions import FuncOp
from lazyhlo.ir.module import Module, callees_first, copy_op, symbols_used
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.text.printer import print_module
from lazyhlo.passes.framework.built_in import is_built_in
from lazyhlo.passes.framework.manager import Observer, PassRun

_WITH_BODY = ("custom_jvp_call", "custom_vjp_call", "stop_gradient")
_WITHOUT_BODY = frozenset(
    name
    for names in (
        "pure_callback io_callback debug_callback debug_print ffi_call pallas_call custom_partitioning",
        "shard_map sharding_constraint reshard device_put",
        "psum pmax pmin ppermute all_gather all_to_all reduce_scatter axis_index psum_invariant pvary pbroadcast",
        "cholesky cholesky_update eig eigh geqrf hessenberg householder_product lu qr schur svd triangular_solve",
        "tridiagonal tridiagonal_solve custom_linear_solve linear_call",
        "cumprod cummax cummin cumlogsumexp select_and_gather_add approx_top_k ragged_dot_general",
        "igamma igammac bessel_i0e regularized_incomplete_beta",
    )
    for name in names.split()
)


class Originals(Observer):
    """Marks the calls while JAX lowers a function, and watches what the passes do to their bodies."""

    def __init__(self) -> None:
        self._calls: dict[str, Callable[..., Sequence[Any]]] = {}
        self._bodies: dict[PassRun, dict[str, str]] = {}
        self._rewritten: set[str] = set()

    def lowering_rules(self, jaxpr: Any) -> tuple[tuple[Any, Any], ...]:
        rules: dict[Any, Any] = {jax.lax.logistic_p: lambda context, x, **_: [stablehlo.logistic(x)]}
        for equation in _equations(jaxpr, set()):
            primitive = equation.primitive
            # A product that names its algorithm has no other way back.
            is_special = isinstance(equation.params.get("precision"), jax.lax.DotAlgorithm | jax.lax.DotAlgorithmPreset)
            if primitive.name in _WITH_BODY or primitive.name in _WITHOUT_BODY or is_special:
                rules[primitive] = partial(self._mark, primitive)
        return tuple(rules.items())

    def __call__(self, op: LazyOp) -> Callable[..., Sequence[Any]] | None:
        if isinstance(op, ops.CompositeOp) and op.attrs.decomposition not in self._rewritten:
            return self._calls.get(op.attrs.name)
        return self._calls.get(op.attrs.call_target_name) if isinstance(op, ops.CustomCallOp) else None

    def before(self, run: PassRun) -> None:
        if run.pass_ and not is_built_in(run.pass_):
            self._bodies[run] = _texts(run)

    def after(self, run: PassRun) -> None:
        if (before := self._bodies.pop(run, None)) is not None:
            self._rewritten |= {name for name, text in _texts(run).items() if before.get(name) != text}
            for function in callees_first(run.module)[:-1]:
                if symbols_used(function) & self._rewritten:
                    self._rewritten.add(function.sym_name)

    def _mark(self, primitive: Any, context: Any, *operands: Any, **parameters: Any) -> Any:
        name = f"jax.{primitive.name}_{len(self._calls)}"
        inputs, outputs = context.avals_in, context.avals_out
        original, has_effects = jax_adapter.equation_as_function(primitive, parameters, inputs, outputs)
        self._calls[name] = lambda *arrays: without_keys(original(*with_keys(arrays, inputs)))

        def body(*arrays: Any) -> Any:
            closed = parameters.get("call_jaxpr")
            return (
                without_keys(jax.extend.core.jaxpr_as_fun(closed)(*with_keys(arrays, inputs)))
                if closed
                else list(arrays)
            )

        def marked(*arrays: Any) -> Any:
            if primitive.name in _WITH_BODY and not has_effects:
                return with_keys(jax.lax.composite(body, name)(*without_keys(arrays)), outputs)
            types = jax.eval_shape(without_keys, [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in outputs])
            return with_keys(jax.ffi.ffi_call(name, types, has_side_effect=has_effects)(*without_keys(arrays)), outputs)

        return mlir.lower_fun(marked, multiple_results=True)(context, *operands)


def _equations(jaxpr: Any, seen: set[Any]) -> Iterator[Any]:
    seen.add(jaxpr)
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from () if inner in seen else _equations(inner, seen)


def _texts(run: PassRun) -> dict[str, str]:
    functions = [op for op in run.module.ops if isinstance(op, FuncOp)]
    return {op.sym_name: print_module(Module.of([copy_op(op, {})]), names=False) for op in functions}
