"""Products of vectors, matrices and tensors."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.frontend.array_api.corrections import Array
from lazyhlo.frontend.array_api.manipulation import common
from lazyhlo.frontend.array_api.operands import as_tensor
from lazyhlo.frontend.array_api.recording import record_call, recorded
from lazyhlo.frontend.array_api.views import Way, linked
from lazyhlo.frontend.templates.sizes import require_plain
from lazyhlo.ir.caches import memoised
from lazyhlo.runtime.errors import LazyTypeError


def matrix_product(x1: Array, x2: Array) -> Array:
    if not x1.ndim or not x2.ndim:
        raise ValueError("a scalar has no axis to contract; use * to multiply by one")
    inner = x2.shape[-2 if x2.ndim > 1 else 0]
    if x1.shape[-1] != inner:
        raise ValueError(f"the contracted axes must have one size, but {x1.shape[-1]} != {inner}")
    return jnp.matmul(x1, x2)


@recorded(2)
def dot(x1: Array, x2: Array, /) -> Array:
    return jnp.dot(*common(x1, x2))


@recorded(2)
def tensordot(x1: Array, x2: Array, /, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Array:
    return jnp.tensordot(*common(x1, x2), axes)


@recorded(2)
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    return jnp.vecdot(*common(x1, x2), axis=axis)


@recorded(2)
def outer(x1: Array, x2: Array, /) -> Array:
    return jnp.linalg.outer(*common(x1, x2))


@recorded(2)
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    for x in (x1, x2):
        np.lib.array_utils.normalize_axis_index(axis, x.ndim)
    return jnp.linalg.cross(*common(x1, x2), axis=axis)


def einsum(subscripts: str, /, *operands: Any) -> LazyTensor:
    if not isinstance(subscripts, str) or not operands:
        raise LazyTypeError('einsum takes a string such as "ij,jk->ik", and then its operands')
    result: LazyTensor = record_call(_einsum, [as_tensor(operand) for operand in operands], subscripts=subscripts)
    if len(operands) == 1 and _only_rearranges(subscripts, np.ndim(operands[0])):
        return linked(result, operands[0], _BY_SUBSCRIPTS, (subscripts,))
    return result


@memoised(1024)
def _only_rearranges(subscripts: str, rank: int) -> bool:
    """Whether NumPy gives a view, as it does for "ij->ji" and "ii->i"."""
    sample = np.zeros((1,) * rank)
    try:
        return bool(np.shares_memory(np.einsum(subscripts, sample), sample))
    except ValueError:  # JAX takes some subscripts that NumPy does not.
        return False


def _assign_by_subscripts(whole: Array, part: Array, subscripts: str) -> Array:
    positions = jnp.einsum(subscripts, jnp.arange(whole.size).reshape(whole.shape))
    return whole.ravel().at[positions].set(part, unique_indices=True).reshape(whole.shape)


_BY_SUBSCRIPTS = Way(
    lambda x, subscripts: record_call(_einsum, [x], subscripts=subscripts),
    lambda whole, part, subscripts: record_call(_assign_by_subscripts, [whole, part], subscripts),
    lambda addresses, subscripts: np.einsum(subscripts, addresses),
)


def _einsum(*operands: Array, subscripts: str) -> Array:
    terms = [[*filter(str.isalpha, term)] for term in subscripts.partition("->")[0].split(",")]
    # The cheapest order of the products depends on the sizes. JAX checks only plain ones for a square diagonal.
    if len(operands) > 2 or any(len(set(term)) < len(term) for term in terms):
        require_plain([operand.shape for operand in operands])
    return jnp.einsum(subscripts, *common(*operands))
