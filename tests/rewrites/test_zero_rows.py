"""Products that leave out a gradient's rows of zeros give NumPy's results, wherever those rows are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lazyhlo

BATCH, LENGTH, WIDTH = 4, 101, 512
TOKENS = BATCH * LENGTH


def step(x, w, dy, mask):
    scores = jnp.einsum("bqf,bkf->bqk", x[..., :4], x[..., :4])
    y, backward = jax.vjp(jnp.matmul, x, w)
    return *backward(dy), y, jnp.exp(scores if mask is None else jnp.where(mask[:, None], scores, 0))


def inputs(live):
    rng = np.random.default_rng(live)
    shapes = (BATCH, LENGTH, WIDTH), (WIDTH, WIDTH), (BATCH, LENGTH, WIDTH)
    x, w, dy = (rng.integers(1, 4, shape).astype(np.float32) for shape in shapes)
    mask = (rng.permutation(TOKENS) < live).reshape(BATCH, LENGTH)
    # Rows that add up to zero, and are not zero.
    dy[..., 1::2] = -dy[..., ::2]
    return x, w, dy * mask[..., None], mask


@pytest.fixture(scope="module")
def executable():
    executable = lazyhlo.compile(lazyhlo.trace(step, *inputs(0)))
    assert executable.stablehlo.count("stablehlo.case") == 2
    return executable


def check(executable, x, w, dy, mask):
    dx, dw, *_ = executable(x, w, dy, mask)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(dx, dy @ w.T)
        np.testing.assert_array_equal(dw, x.reshape(TOKENS, WIDTH).T @ dy.reshape(TOKENS, WIDTH))


# On both sides of each branch's height.
@pytest.mark.parametrize("live", [0, 1, 100, 101, 201, 202, 252, 253, 302, 303, TOKENS - 1, TOKENS])
def test_any_number_of_rows_may_be_zero(executable, live):
    check(executable, *inputs(live))


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("operand", range(3), ids=["input", "weight", "gradient"])
def test_what_is_not_finite_shows_although_it_meets_only_zeros(executable, operand, special):
    arrays = inputs(50)
    last_zero_row = np.argwhere(~arrays[3])[-1]
    arrays[operand][(3, 5) if operand == 1 else (*last_zero_row, 5)] = special
    check(executable, *arrays)


def test_a_model_without_a_mask_for_each_sequence_keeps_its_products():
    *arrays, mask = inputs(0)
    for each in (None, mask[:1]):
        assert "stablehlo.case" not in lazyhlo.compile(lazyhlo.trace(step, *arrays, each)).stablehlo


def test_a_mask_that_no_exp_follows_is_dropout():
    def backward(x, w, dy, mask):
        return *step(x, w, dy, None), jnp.einsum("bqf,bkf->bqk", dy[..., :4], x[..., :4]) * mask[:, None]

    assert "stablehlo.case" not in lazyhlo.compile(lazyhlo.trace(backward, *inputs(0))).stablehlo


def test_a_row_of_zeros_keeps_its_derivative_under_to_jax():
    x, w, dy, mask = inputs(50)
    gradient = jax.grad(lambda dy: lazyhlo.to_jax(step)(x, w, dy, mask)[0].sum())(dy)
    np.testing.assert_array_equal(gradient, np.broadcast_to(w.sum(0), dy.shape))
