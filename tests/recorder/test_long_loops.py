import gc
import sys

import jax
import numpy as np
from recorder_probes import addresses, assert_all, counting, filled

import lazyhlo
from lazyhlo.runtime.lazy import pacing
from lazyhlo.runtime.lazy.tape import MAX_PENDING_OPS, THREAD


def test_twenty_thousand_steps_compile_once_and_leave_memory_flat():
    def footprint():
        gc.collect()
        return np.array([sys.getallocatedblocks(), len(jax.live_arrays())])

    w, g = filled(0, dtype=np.float64), filled(1, dtype=np.float64)
    home = addresses(w)
    with counting() as loop:
        for step in range(20_000):
            w = w - float(step) * g
            lazyhlo.mark_step()
            if step == 1000:
                early = footprint()
    assert all(footprint() - early < [500, 2])
    assert (loop["compiles"], addresses(w)) == (1, home)
    assert_all(w, -sum(range(20_000)))


def test_a_hundred_thousand_ops_without_a_step_stay_bounded():
    x, one, longest = filled(0), filled(1), 0
    with counting() as loop:
        for _ in range(50_000):
            x = x * one
            x = x + one
            longest = max(longest, len(THREAD.tape.entries))
        assert_all(x, 50_000)
    assert longest <= MAX_PENDING_OPS + 1
    assert loop["compiles"] <= 4


def test_a_long_chain_is_dropped_without_overflowing_the_stack():
    x = filled(0)
    with counting() as chain:
        for _ in range(MAX_PENDING_OPS // 2):
            x = -x
        del x
        lazyhlo.mark_step()
    assert chain["executions"] == 0


def test_tensors_that_are_dropped_never_force_a_step():
    x = filled(1)
    with counting() as loop:
        for _ in range(2 * MAX_PENDING_OPS):
            y = x + x
    assert loop["executions"] == 0
    assert len(THREAD.tape.entries) <= MAX_PENDING_OPS + 1
    assert_all(y, 2)


def test_batches_do_not_pile_up_in_a_pending_graph(monkeypatch):
    monkeypatch.setattr(pacing, "MAX_PENDING_BYTES", 16 * 4096)
    total, before, most = filled(0, (1024,)), len(jax.live_arrays()), 0
    for _ in range(200):
        total = total + filled(1, (1024,))
        most = max(most, len(jax.live_arrays()) - before)
    assert most < 30
    assert_all(total, 200)


def test_auto_step_finds_the_outer_loop():
    lazyhlo.configure(auto_step=True)
    weights, expected = [filled(1), filled(2), filled(3)], np.array([1.0, 2.0, 3.0])
    with counting() as loop:
        for _ in range(300):
            x = filled(0)
            for w in weights:
                x = x + w
            weights = [w - x * 0.001 for w in weights]
            expected -= expected.sum() * 0.001
    assert loop["executions"] > 20
    assert loop["compiles"] <= 3
    assert loop["aliased_bytes"] >= 48 * loop["executions"]
    np.testing.assert_allclose([np.asarray(w)[0] for w in weights], expected, atol=1e-4)


def test_auto_step_ends_each_call_of_a_large_jitted_step():
    def update(w):
        for _ in range(40):
            w = w + 1
        return w

    lazyhlo.configure(auto_step=True)
    step, w = lazyhlo.jit(update), filled(0)
    with counting() as loop:
        for _ in range(10):
            w = step(w)
        assert_all(w, 400)
    assert (loop["compiles"], loop["executions"], loop["aliased_bytes"]) == (1, 10, 160)


def test_with_auto_step_a_read_ends_the_step():
    lazyhlo.configure(auto_step=True)
    w = filled(0)
    home = addresses(w)
    with counting() as loop:
        for step in range(5):
            loss = w.sum()
            w = w + 1
            assert float(loss) == 4 * step
    assert (loop["compiles"], loop["executions"], addresses(w)) == (1, 5, home)
