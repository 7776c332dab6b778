"""A 64-bit operand stays 64 bits wide, and changes nothing that does not depend on it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lazyhlo

KEY = jax.random.key(0)
LABELS, DATA = np.array([2, 0, 1]), np.array([1 / 3, 1e-50, 2.0])


def unrelated(key):
    def body(carry, key):
        return carry, jax.random.uniform(key)

    return [
        jax.random.normal(key, (3,)),
        jax.random.bernoulli(key, 0.5, (32,)),
        jax.random.randint(key, (3,), 0, 1000),
        jax.random.bits(key),
        jax.lax.scan(body, None, jax.random.split(key))[1],
        jnp.zeros(2) / np.sqrt(2),
        jnp.arange(3).sum(),
    ]


@pytest.mark.parametrize(
    ("operand", "use"),
    [
        (LABELS, lambda x: x * 3),
        (LABELS + 2**40, lambda x: x.max() + np.int64(2**41)),
        (DATA, lambda x: x * 0.1 + np.sqrt(2) * x),
    ],
)
@pytest.mark.parametrize("is_closed_over", [False, True])
def test_the_rest_is_as_under_jax_jit(operand, use, is_closed_over):
    tensor = lazyhlo.asarray(operand)
    if is_closed_over:
        result, rest = lazyhlo.jit(lambda key: (use(jnp.asarray(tensor)), unrelated(key)))(KEY)
    else:
        result, rest = lazyhlo.jit(lambda key, x: (use(x), unrelated(key)))(KEY, tensor)
    lazyhlo.mark_step()
    assert result.dtype == operand.dtype
    np.testing.assert_allclose(result, use(operand), rtol=1e-15)
    for ours, theirs in zip(rest, jax.jit(unrelated)(KEY), strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol=1e-6, strict=True)


def test_labels_leave_a_model_in_32_bits():
    def loss(logits, labels, smoothing):
        targets = jax.nn.one_hot(labels, 3) * (1 - smoothing)
        return -(targets * jax.nn.log_softmax(logits / np.sqrt(2))).sum(), (logits.argmax(1) == labels).sum()

    function, logits = jax.value_and_grad(loss, has_aux=True), np.eye(3, dtype=np.float32)
    ours, theirs = (jax.tree.leaves(jit(function)(logits, LABELS, 0.1)) for jit in (lazyhlo.jit, jax.jit))
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(np.asarray(one), other, rtol=1e-6, strict=True)


def test_a_loop_that_starts_from_a_default_dtype_takes_either_width():
    def total(rows, labels):
        return jax.lax.scan(lambda carry, row: ((carry + row).astype(row.dtype), None), jnp.zeros(3), rows)[0][labels]

    for dtype in (np.float32, np.float64):
        rows = np.stack([DATA, DATA]).astype(dtype)
        np.testing.assert_array_equal(np.asarray(lazyhlo.jit(total)(rows, LABELS)), rows.sum(0)[LABELS], strict=True)


def test_a_64_bit_kernel_leaves_the_draws_alone():
    third = lazyhlo.kernel(lambda x: x.astype(float) / 3, lambda x: jax.ShapeDtypeStruct(x.shape, np.float64))
    result, noise = lazyhlo.jit(lambda key, x: (third(x), jax.random.normal(key)))(KEY, np.float32(1))
    assert (float(result), noise.dtype) == (1 / 3, np.float32)
    np.testing.assert_allclose(noise, jax.random.normal(KEY), rtol=1e-6)


@pytest.mark.parametrize("use", [jnp.add, lambda x, n: jnp.clip(x, max=n)])
def test_an_integer_argument_that_the_dtype_cannot_hold_is_refused(use):
    function, pixels = lazyhlo.jit(use), np.array([0, 9], np.uint8)
    np.testing.assert_array_equal(function(pixels, 5), use(pixels, 5))
    with pytest.raises(OverflowError, match="256 is out of range for uint8"):
        function(pixels, 256)
