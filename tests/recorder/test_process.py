"""What lazy tensors leave of the process as it was: its collector, and its forked children."""

import gc
import threading

import pytest
from recorder_probes import output_of, start_python

from lazyhlo.ir.xdsl_adapter import paused_gc


def test_a_forked_worker_raises_and_the_collector_stays_as_it_was():
    source = """
        import gc, multiprocessing, threading
        before = gc.get_threshold(), gc.isenabled()
        import jax, numpy as np
        import lazyhlo, lazyhlo.numpy as xp

        def fresh():
            return float(xp.tanh(xp.asarray(np.ones((300, 300), np.float32))).sum())

        uses = [
            fresh,
            lambda: float(xp.ones(3).sum()),
            lambda: np.asarray(x),
            lambda: np.asarray(pending),
            lambda: executable(np.ones(4, np.float32)),
            lazyhlo.mark_step,
        ]

        def use(what):
            return uses[what]() if isinstance(what, int) else float(what.sum())

        fork = multiprocessing.get_context("fork")
        with fork.Pool(1) as pool:
            assert abs(pool.apply_async(fresh).get(200) - 90000 * np.tanh(1)) < 100
        x = xp.asarray(np.ones(4, np.float32))
        executable = lazyhlo.compile(lazyhlo.parse(jax.jit(lambda a: -a).lower(np.ones(4, np.float32)).as_text()))
        inside, released = threading.Event(), threading.Event()
        stall = lazyhlo.kernel(lambda a: (inside.set(), released.wait(), a)[2], lambda a: a)
        pending, task = x + 1, x + 2
        task.block_until_ready()
        # The fork comes while another thread is in a step.
        stepper = threading.Thread(target=lambda: np.asarray(stall(x)), daemon=True)
        stepper.start()
        inside.wait()
        with fork.Pool(1) as pool:
            released.set()
            for what in [*range(len(uses)), task]:
                try:
                    pool.apply_async(use, (what,)).get(100)
                except lazyhlo.Error as error:
                    print("forked" in str(error))
        stepper.join()
        print(pending.tolist() == [2] * 4, (gc.get_threshold(), gc.isenabled()) == before)
    """
    assert output_of(start_python(source))[0].split() == ["True"] * 9


@pytest.mark.parametrize("is_enabled", [True, False])
def test_a_pause_that_ends_in_an_error_restores_the_collector(monkeypatch, is_enabled):
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    try:
        (gc.enable if is_enabled else gc.disable)()
        with pytest.raises(KeyboardInterrupt), paused_gc(), paused_gc():
            assert not gc.isenabled()
            raise KeyboardInterrupt
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_a_pause_keeps_what_another_thread_does_to_the_collector():
    paused, seen = threading.Event(), []

    def switch_off():
        paused.wait()
        seen.append(gc.isenabled())
        gc.disable()

    other = threading.Thread(target=switch_off)
    other.start()
    try:
        with paused_gc():
            paused.set()
            other.join()
        assert (seen, gc.isenabled()) == ([True], False)
    finally:
        gc.enable()
