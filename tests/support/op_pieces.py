"""Running an op whole, in pieces along an index, and padded along one, to check its dimension rule."""

import math

import numpy as np
from xdsl.ir import SSAValue

import lazyhlo
from lazyhlo.ir import dtypes
from lazyhlo.ir.builder import GraphBuilder
from lazyhlo.ir.dimensions import Role, dimension_of
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.resizing import rebuild
from lazyhlo.tools.fuzzing import numpy_ops
from lazyhlo.tools.fuzzing.oracle import evaluate

# Neither NumPy's rules nor the reference interpreter have these.
_BY_XLA = ("top_k", "einsum", "torch_index_select", "batch_norm", "fft", "cholesky", "triangular_solve", "chlo_")
_BY_XLA += ("dot ", "broadcast ")


def check_rule(op, arrays, rng):
    """Compare the whole with its pieces and with its padded form along each index. Gives the roles that it tried."""
    rule, whole, tried = op.dimension_rule(), _run(op, arrays, {}), set()
    for index in rule.indices:
        if index.can_cut and index.size > 1:
            cut = int(rng.integers(1, index.size))
            _compare(_in_pieces(op, rule, index, arrays, [range(cut), range(cut, index.size)]), whole, rule, index)
            tried.add(index.role)
        if rule.padding(index) is not None and index.size:
            _compare(_padded(op, rule, index, arrays, whole, rng), whole, rule, index)
            tried.add(index.role)
    return tried


def random_array(type_, rng):
    """Small integers, so that sums are exact in any order."""
    low = 0 if type_.dtype in dtypes.UNSIGNED | dtypes.BOOL else -2
    return rng.integers(low, 2 if dtypes.BITS[type_.dtype] < 4 else 5, type_.shape).astype(dtypes.NUMPY[type_.dtype])


def _in_pieces(op, rule, index, arrays, spans):
    results = []
    for span in spans:
        pieces = [
            _along(x, axes, index, lambda x, axis, span=span: x.take(span, axis))
            for x, axes in zip(arrays, rule.operands, strict=True)
        ]
        so_far = results[-1] if results and index.role is Role.REDUCED else None
        results.append(_run(op, pieces, {index: len(span)}, span.start, so_far))
    if index.role is Role.REDUCED:
        return results[-1]
    return [_join(parts, axes, index, spans) for *parts, axes in zip(*results, rule.results, strict=True)]


def _join(parts, axes, index, spans):
    dimension = dimension_of(index, axes)
    if dimension is None:
        np.testing.assert_array_equal(*parts)
        return parts[0]
    split = [_unmerged(part, axes, index, len(span)) for part, span in zip(parts, spans, strict=True)]
    return _merged(np.concatenate(split, dimension + 1), dimension)


def _padded(op, rule, index, arrays, whole, rng):
    fills, operands = rule.padding(index), list(op.operands)

    def pad(number):
        x, fill = arrays[number], fills.get(number)
        if fill is None:
            fill = np.nan if x.dtype.kind in "fc" else rng.integers(0, 2)
        else:
            fill = arrays[operands.index(fill)] if isinstance(fill, SSAValue) else fill.to_array()
        return lambda x, axis: np.concatenate([x, *[np.full_like(x.take([0], axis), fill)] * 2], axis)

    longer = [_along(x, rule.operands[number], index, pad(number)) for number, x in enumerate(arrays)]
    results = _run(op, longer, {index: index.size + 2})
    if index.role is Role.SLIDING:
        return [result[tuple(map(slice, true.shape))] for result, true in zip(results, whole, strict=True)]
    return [
        _along(result, axes, index, lambda x, axis: x.take(range(index.size), axis), index.size + 2)
        for result, axes in zip(results, rule.results, strict=True)
    ]


def _along(x, axes, index, change, size=None):
    """Apply `change(array, axis)` to `x` with `index` as an axis of its own."""
    dimension = dimension_of(index, axes)
    if dimension is None:
        return x
    return _merged(change(_unmerged(x, axes, index, size or index.size), dimension + 1), dimension)


def _unmerged(x, axes, index, size):
    dimension = dimension_of(index, axes)
    at, sizes = axes[dimension].index(index), [each.size for each in axes[dimension]]
    three = math.prod(sizes[:at]), size, math.prod(sizes[at + 1 :])
    return x.reshape(*x.shape[:dimension], *three, *x.shape[dimension + 1 :])


def _merged(x, dimension):
    return x.reshape(*x.shape[:dimension], math.prod(x.shape[dimension : dimension + 3]), *x.shape[dimension + 3 :])


def _compare(results, whole, rule, index):
    for result, true in zip(results, whole, strict=True):
        assert (result.shape, result.dtype) == (true.shape, true.dtype), f"{index} of {rule}"
        wide = [x.astype(np.complex128) for x in (result, true)]
        np.testing.assert_allclose(*wide, rtol=1e-5, atol=1e-5, err_msg=f"{index} of {rule}")


def _run(op, arrays, sizes, start=0, so_far=None):
    b, inputs = GraphBuilder(), []

    def parameter(x):
        inputs.append(np.array(x, order="C"))
        return b.parameter(x.shape, x.dtype)

    def emit(record, *operands, **fields):
        results = b.op(record, *operands, **fields)
        return results if isinstance(results, tuple) else [results]

    operands = [*map(parameter, arrays)]
    starts = {index: b.constant(start, "i32") for index in sizes if start}
    results = rebuild(emit, op, operands, sizes, starts=starts, so_far=so_far and [*map(parameter, so_far)])
    graph = b.finish(*results)
    if op.name == "lazy.ragged_dot":
        return [_ragged_dot(op.attrs, *arrays).astype(dtypes.NUMPY[tensor_of(results[0]).dtype])]
    if f"{op.name} ".removeprefix("lazy.").startswith(_BY_XLA):
        return [np.asarray(result) for result in lazyhlo.compile(graph)(*inputs)]
    return evaluate(graph, inputs)


def _ragged_dot(attrs, lhs, rhs, sizes):
    """For one vector of group sizes, along a free or a contracting dimension. XLA has none for the CPU."""
    (ragged,), edges = attrs.lhs_ragged_dimensions, np.cumsum([0, *sizes])
    position = np.indices(lhs.shape)[ragged]
    groups = [lhs * ((edges[group] <= position) & (position < edges[group + 1])) for group in range(len(sizes))]
    product = numpy_ops.RULES["dot_general"]
    if not attrs.rhs_group_dimensions:
        return np.stack([product(attrs, group, rhs) for group in groups])
    (axis,) = attrs.rhs_group_dimensions
    parts = [product(attrs, group, rhs.take([number], axis)) for number, group in enumerate(groups)]
    return sum(parts).squeeze(lhs.ndim - 1)
