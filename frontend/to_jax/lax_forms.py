"""Each op as calls of `jax.lax`. A form takes the op and its operands, and gives None for a use that it lacks."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from lazyhlo.frontend.to_jax.embedding import materialize
from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.op import RECORDS, LazyOp, tensor_of
from lazyhlo.ir.ops.windows import slide
from lazyhlo.passes.framework.matching import combiner_of, is_all

Form = Callable[..., Any]
FORMS: dict[type[LazyOp], Form] = {}

_SAME_NAME = (
    "abs acos acosh asin asinh atan atan2 atanh bessel_i1e cbrt ceil clamp complex conj cosh digamma erf erf_inv erfc "
    "floor imag is_finite lgamma log logistic polygamma real rsqrt select shift_left shift_right_arithmetic "
    "shift_right_logical sign sinh sqrt square tan tanh zeta"
)
_ELEMENTWISE: dict[str, Form] = {name: getattr(lax, name) for name in _SAME_NAME.split()} | {
    "add": lambda x, y: lax.bitwise_or(x, y) if x.dtype == bool else lax.add(x, y),
    "multiply": lambda x, y: lax.bitwise_and(x, y) if x.dtype == bool else lax.mul(x, y),
    "power": lambda x, y: lax.pow(x, y) if jnp.issubdtype(x.dtype, jnp.inexact) else None,
    "real": jnp.real,
    "imag": jnp.imag,
    "subtract": lax.sub,
    "divide": lax.div,
    "remainder": lax.rem,
    "maximum": lax.max,
    "minimum": lax.min,
    "negate": lax.neg,
    "fma": lambda x, y, z: x * y + z,
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
    "xor": lax.bitwise_xor,
    "not": lax.bitwise_not,
    "popcnt": lax.population_count,
    "count_leading_zeros": lax.clz,
    "exponential": lax.exp,
    "exponential_minus_one": lax.expm1,
    "exp2": lax.exp2,
    "log_plus_one": lax.log1p,
    "log2": jnp.log2,
    "sine": lax.sin,
    "cosine": lax.cos,
    "chlo_tan": lax.tan,
    "round_nearest_afz": lax.round,
    "round_nearest_even": jnp.round,
    "materialize": materialize,
    # Inside `jax.jit` the caller chooses where values live.
    **dict.fromkeys(["transfer", "sharding_constraint", "reshard"], lambda x: x),
}
_COMBINERS: dict[Any, Form] = {
    ops.AddOp: lax.add,
    ops.MultiplyOp: lax.mul,
    ops.MaximumOp: lax.max,
    ops.MinimumOp: lax.min,
    ops.AndOp: lax.bitwise_and,
    ops.OrOp: lax.bitwise_or,
    ops.XorOp: lax.bitwise_xor,
}
_SCATTERS: dict[Any, Form] = {
    ops.AddOp: lax.scatter_add,
    ops.MultiplyOp: lax.scatter_mul,
    ops.MaximumOp: lax.scatter_max,
    ops.MinimumOp: lax.scatter_min,
}


def _ignoring_op(function: Form) -> Form:
    return lambda op, *operands: function(*operands)


def _dtype(op: Any) -> Any:
    return dtypes.NUMPY[tensor_of(op.results[0]).dtype]


FORMS |= {RECORDS[f"lazy.{name}"]: _ignoring_op(function) for name, function in _ELEMENTWISE.items()}
FORMS |= {
    ops.IotaOp: lambda op: lax.broadcasted_iota(_dtype(op), op.shape, op.iota_dimension),
    ops.ReshapeOp: lambda op, x: lax.reshape(x, op.shape),
    ops.TransposeOp: lambda op, x: lax.transpose(x, op.permutation),
    ops.ReverseOp: lambda op, x: lax.rev(x, op.dimensions),
    ops.ConcatenateOp: lambda op, *parts: lax.concatenate(parts, op.dimension),
    ops.SliceOp: lambda op, x: lax.slice(x, op.start_indices, op.limit_indices, op.strides),
    ops.DynamicSliceOp: lambda op, x, *at: lax.dynamic_slice(x, at, op.slice_sizes, allow_negative_indices=False),
    ops.DynamicUpdateSliceOp: lambda op, x, y, *at: lax.dynamic_update_slice(x, y, at, allow_negative_indices=False),
    ops.BitcastConvertOp: lambda op, x: lax.bitcast_convert_type(x, _dtype(op)),
    ops.ReducePrecisionOp: lambda op, x: lax.reduce_precision(x, op.exponent_bits, op.mantissa_bits),
    ops.TopKOp: lambda op, x: list(lax.top_k(x, op.k)),
    ops.FftOp: lambda op, x: lax.fft(x, lax.FftType[op.fft_type], op.fft_length),
    ops.OptimizationBarrierOp: lambda op, *values: list(lax.optimization_barrier(values)),
    ops.TupleOp: lambda op, *values: [values],
    ops.GetTupleElementOp: lambda op, values: [values[op.attrs.index]],
    # JAX orders effects by itself, so a token is the empty tree.
    **dict.fromkeys([ops.AfterAllOp, ops.CreateTokenOp], lambda op, *tokens: [None]),
}


def _form(*records: type[LazyOp]) -> Callable[[Form], Form]:
    def register(function: Form) -> Form:
        FORMS.update(dict.fromkeys(records, function))
        return function

    return register


@_form(ops.ConstantOp)
def _constant(op: Any) -> Any:
    value = op.attrs.value
    if value.is_splat and value.type.size > 1:
        return lax.broadcast(value.to_array().flat[:1].reshape(()), value.type.shape)
    return value.to_array()


@_form(ops.BroadcastInDimOp)
def _broadcast(op: Any, x: Any) -> Any:
    order = np.argsort(op.broadcast_dimensions).tolist()
    return lax.broadcast_in_dim(lax.transpose(x, order), op.shape, sorted(op.broadcast_dimensions))


@_form(ops.ConvertOp)
def _convert(op: Any, x: Any) -> Any:
    drops_imaginary = jnp.iscomplexobj(x) and not jnp.issubdtype(_dtype(op), jnp.complexfloating)
    return lax.convert_element_type(jnp.real(x) if drops_imaginary else x, _dtype(op))


@_form(ops.CompareOp)
def _compare(op: Any, x: Any, y: Any) -> Any:
    return None if op.compare_type == "TOTALORDER" else getattr(lax, op.comparison_direction.lower())(x, y)


@_form(ops.PadOp)
def _pad(op: Any, x: Any, fill: Any) -> Any:
    return lax.pad(x, fill, list(zip(op.edge_padding_low, op.edge_padding_high, op.interior_padding, strict=True)))


def _precision(op: Any) -> Any:
    return tuple(lax.Precision[name] for name in op.precision_config or ("DEFAULT", "DEFAULT"))


@_form(ops.DotGeneralOp)
def _dot(op: Any, x: Any, y: Any) -> Any:
    if op.algorithm:
        return None
    summed = op.lhs_contracting_dimensions, op.rhs_contracting_dimensions
    batch = op.lhs_batching_dimensions, op.rhs_batching_dimensions
    return lax.dot_general(x, y, (summed, batch), _precision(op), _dtype(op))


@_form(ops.ConvolutionOp)
def _convolution(op: Any, x: Any, kernel: Any) -> Any:
    spatial = [str(axis) for axis in range(x.ndim - 2)]
    layouts = zip(op.dimension_numbers, ("bf", "oi", "bf"), strict=True)
    numbers = lax.ConvDimensionNumbers(*(tuple(map(labels.index, [*own, *spatial])) for labels, own in layouts))
    if op.window_reversal:
        kernel = lax.rev(kernel, np.compress(op.window_reversal, numbers.rhs_spec[2:]).tolist())
    # JAX cannot transpose a convolution whose result is wider than its operands.
    return lax.conv_general_dilated(
        *(lax.convert_element_type(each, jnp.promote_types(each.dtype, _dtype(op))) for each in (x, kernel)),
        window_strides=op.window_strides or [1] * len(spatial),
        padding=op.padding or [(0, 0)] * len(spatial),
        lhs_dilation=op.lhs_dilation,
        rhs_dilation=op.rhs_dilation,
        dimension_numbers=numbers,
        feature_group_count=op.feature_group_count,
        batch_group_count=op.batch_group_count,
        precision=_precision(op),
    ).astype(_dtype(op))


@_form(ops.CholeskyOp)
def _cholesky(op: Any, a: Any) -> Any:
    if op.lower:
        return lax.linalg.cholesky(jnp.tril(a) + jnp.tril(a, -1).mT.conj(), symmetrize_input=False)
    return lax.linalg.cholesky(jnp.triu(a, 1) + jnp.triu(a).mT.conj(), symmetrize_input=False).mT.conj()


@_form(ops.TriangularSolveOp)
def _triangular_solve(op: Any, a: Any, b: Any) -> Any:
    turns = {"transpose_a": op.transpose_a != "NO_TRANSPOSE", "conjugate_a": op.transpose_a == "ADJOINT"}
    return lax.linalg.triangular_solve(
        a, b, left_side=op.left_side, lower=op.lower, unit_diagonal=op.unit_diagonal, **turns
    )


def _vectors_last(indices: Any, axis: int, batching: Sequence[int]) -> tuple[Any, tuple[int, ...]]:
    """The indices with their vectors along the last axis, as JAX needs, and where the batching axes are then."""
    moved = jnp.expand_dims(indices, -1) if axis == indices.ndim else jnp.moveaxis(indices, axis, -1)
    return moved, tuple(each - (each > axis) for each in batching)


@_form(ops.GatherOp)
def _gather(op: Any, x: Any, indices: Any) -> Any:
    indices, batching = _vectors_last(indices, op.index_vector_dim, op.start_indices_batching_dims)
    numbers = lax.GatherDimensionNumbers(
        op.offset_dims, op.collapsed_slice_dims, op.start_index_map, op.operand_batching_dims, batching
    )
    return lax.gather(x, indices, numbers, op.slice_sizes, indices_are_sorted=op.indices_are_sorted, mode="clip")


@_form(ops.ScatterOp)
def _scatter(op: Any, x: Any, indices: Any, *updates: Any) -> Any:
    block = op.regions[0].block
    overwrites = tuple(block.last_op.operands) == (block.args[1],)
    scatter = lax.scatter if overwrites else _SCATTERS.get(combiner_of(op.regions[0]))
    if len(updates) > 1 or scatter is None or x.dtype != _dtype(op) or x.dtype == bool:
        return None
    indices, batching = _vectors_last(indices, op.index_vector_dim, op.scatter_indices_batching_dims)
    numbers = lax.ScatterDimensionNumbers(
        op.update_window_dims,
        op.inserted_window_dims,
        op.scatter_dims_to_operand_dims,
        op.input_batching_dims,
        batching,
    )
    promises = {"indices_are_sorted": op.indices_are_sorted, "unique_indices": op.unique_indices}
    return scatter(x, indices, updates[0], numbers, mode="drop", **promises)


def reduction(op: Any, operands: Sequence[Any], body: Callable[..., list[Any]]) -> list[Any]:
    """A `reduce` or a `reduce_window`. JAX has good derivatives for the combiners that it knows by their identity."""
    count, types = len(op.results), [dtypes.NUMPY[tensor_of(result).dtype] for result in op.results]
    converted = [x if x.dtype == type_ else x.astype(type_) for x, type_ in zip(operands, types * 2, strict=True)]
    if not any(jnp.issubdtype(type_, jnp.inexact) for type_, x in zip(types, op.results, strict=True) if x.first_use):
        converted = [lax.stop_gradient(x) if isinstance(x, jax.core.Tracer) else x for x in converted]
    known = _COMBINERS.get(combiner_of(op.regions[0]))
    if known and not (types[0] == np.bool_ and known in (lax.add, lax.mul)):
        inputs, initial, combine = *converted, known
    else:
        inputs, initial, combine = converted[:count], converted[count:], lambda left, right: body(*left, *right)
    if isinstance(op, ops.ReduceOp):
        return jax.tree.leaves(lax.reduce(inputs, initial, combine, op.dimensions))
    windows = _windows(op, operands[0], ("base_dilations", "window_dilations"))
    return jax.tree.leaves(lax.reduce_window(inputs, initial, combine, *windows))


def _windows(op: Any, x: Any, dilations: Sequence[str] = ()) -> list[tuple[Any, ...]]:
    windows = slide(x.shape, op.window_dimensions, op.attrs, dilations)
    rows = [(each.size, each.stride, (each.low, each.high), each.base_dilation, each.dilation) for each in windows]
    return list(zip(*rows, strict=True)) or [()] * 5


@_form(ops.SelectAndScatterOp)
def _pooling_gradient(op: Any, x: Any, source: Any, initial: Any) -> Any:
    select = op.regions[0].block
    test = select.last_op.operands[0].owner
    is_plain = isinstance(test, ops.CompareOp) and tuple(test.operands) == tuple(select.args)
    if not (is_plain and combiner_of(op.regions[1]) is ops.AddOp and is_all(op.init_value, 0)):
        return None
    if test.comparison_direction not in ("GE", "LE") or not jnp.issubdtype(x.dtype, jnp.floating):
        return None
    start, pick = (-np.inf, lax.max) if test.comparison_direction == "GE" else (np.inf, lax.min)
    return jax.vjp(lambda x: lax.reduce_window(x, np.array(start, x.dtype), pick, *_windows(op, x)), x)[1](source)[0]
