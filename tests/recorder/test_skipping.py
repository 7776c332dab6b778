"""Loops that catch the error of a bad batch, each run on lazy tensors and on NumPy."""

import contextlib
import gc

import jax
import numpy as np
import pytest
from recorder_probes import assert_all, counting, filled

import lazyhlo
import lazyhlo.numpy as xp


def checked(batch):
    if (batch < 0).any():
        raise ValueError("bad batch")
    return batch


CHECKED = lazyhlo.kernel(checked, lambda spec: spec)


def descend(state, gradient):
    w, v = state
    return w * 2 - gradient * v, v - gradient


def descend_in_place(state, gradient):
    w, v = state
    v *= 2
    v += gradient * w
    w -= v
    return state


def swap(state, gradient):
    a, b = state
    return b - gradient, a * gradient


def train(update, check, make, batches, end):
    state, errors = (make(np.full(4, 3, np.int32)), make(np.full(4, 5, np.int32))), 0
    for batch in batches:
        try:
            state = update(state, check(make(np.full(4, batch, np.int32))))
            end(state[0])
        except (ValueError, lazyhlo.Error):
            errors += 1
    return [each.tolist() for each in state], errors


@pytest.mark.parametrize("end", [lambda w: lazyhlo.mark_step(), np.asarray])
@pytest.mark.parametrize("update", [descend, descend_in_place, swap])
@pytest.mark.parametrize("batches", [(-1, -2, 3, -4, 5), (1, 2, -3), (1, -2, -3)])
def test_a_loop_that_catches_a_kernels_error_skips_the_batch(update, end, batches):
    lazy = lazyhlo.jit(swap) if update is swap else update
    # The collector must not be needed to let go of what a failure has touched.
    gc.disable()
    try:
        result = train(lazy, CHECKED, lazyhlo.asarray, batches, end)
    finally:
        gc.enable()
    assert result == train(update, checked, np.array, batches, len)


def test_a_loop_skips_a_batch_that_cannot_be_allocated_and_keeps_its_other_updates():
    @lazyhlo.jit
    def gradient(batch):
        pairs = jax.lax.while_loop(lambda y: y[0, 0].real < 0, lambda y: y + y[::-1], batch[:, None] * batch)
        return pairs[1, 1].real

    w, turns = filled(0, dtype=np.float64), filled(0)
    for size in 2, 2**18 - 1, 3:
        turns += 1
        with contextlib.suppress(MemoryError):
            w = w - gradient(xp.full(size, 2, dtype=xp.complex128))
            lazyhlo.mark_step()
    assert_all(w, -8)
    assert_all(turns, 3)


def test_the_steps_after_a_skipped_batch_are_healthy():
    w = filled(0)
    for batch in 1, -1, 2, 3:
        with counting() as step, contextlib.suppress(lazyhlo.Error):
            w = w - CHECKED(filled(batch))
            lazyhlo.mark_step()
    assert step == {**step, "compiles": 0, "executions": 1, "aliased_bytes": 16}
    assert_all(w, -6)


def test_a_failed_tensor_that_no_loop_has_gone_on_from_takes_no_other_value():
    def shifted(x, check=CHECKED):
        return x + check(x)

    def failed(x):
        y = shifted(x)
        with pytest.raises(lazyhlo.Error, match="bad batch"):
            lazyhlo.mark_step()
        return y

    def assert_fails(tensor):
        with pytest.raises(lazyhlo.Error, match="bad batch"):
            np.asarray(tensor)

    argument, result = filled(-1), failed(filled(-1))
    assert_fails(abs(failed(filled(-1))))
    assert_fails(shifted(result, check=abs))
    assert_fails(shifted(failed(argument), check=abs))
