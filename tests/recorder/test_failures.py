import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback
from jax.sharding import NamedSharding, PartitionSpec
from recorder_probes import addresses, assert_all, counting, filled, next_line
from xdsl.passes import ModulePass

import lazyhlo
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.lazy import compiled_steps


@dataclass(frozen=True)
class Refuse(ModulePass):
    name = "refuse"

    def apply(self, ctx, op):
        raise lazyhlo.Error("refused")


def broken(x):
    raise ValueError("bad batch")


def same(spec):
    return spec


def test_a_step_that_does_not_compile_loses_nothing():
    w = filled(1)
    w += 1
    with lazyhlo.configure(passes=[Refuse()]), pytest.raises(lazyhlo.Error, match="refused"):
        lazyhlo.mark_step()
    with counting() as retry:
        lazyhlo.mark_step()
    assert retry["executions"] == 1
    assert_all(w, 2)


def test_a_kernel_that_raises_spoils_only_what_needs_it():
    calls = []
    w, kept, given_up = filled(1), filled(5), filled(6)
    w += 1
    line = next_line()
    failed = lazyhlo.kernel(broken, same)(kept)
    later = lazyhlo.kernel(lambda x: calls.append(x) or x, same)(failed)
    given_up = given_up + failed
    with pytest.raises(lazyhlo.Error, match="the kernel broken raised ValueError: bad batch") as error:
        lazyhlo.mark_step()
    assert str(error.value).startswith(line)
    assert isinstance(error.value.__cause__, ValueError)
    assert not calls
    assert_all(w, 2)
    assert_all(kept, 5)
    with pytest.raises(lazyhlo.Error, match="bad batch"):
        np.asarray(later)
    w += 1
    lazyhlo.mark_step()
    assert_all(w, 3)
    with pytest.raises(lazyhlo.Error, match="bad batch"):
        np.asarray(given_up)


def failing_once(error=OSError):
    failures = [error("busy")]

    def flaky(x):
        if failures:
            raise failures.pop()
        return x

    return flaky


def in_a_loop(function):
    return lazyhlo.jit(lambda x: jax.lax.fori_loop(0, 2, lambda _, y: jax.pure_callback(function, y, y), x))


def before_a_loop(function):
    kernel = lazyhlo.kernel(function, same)
    until_positive = lazyhlo.jit(lambda x: jax.lax.while_loop(lambda y: y.sum() <= 0, lambda y: y * 2, x))
    return lambda x: until_positive(kernel(x))


CALLERS = {
    "kernel": lambda function: lazyhlo.kernel(function, same),
    "pure": lambda function: lazyhlo.jit(lambda x: jax.pure_callback(function, x, x)),
    "ordered": lambda function: lazyhlo.jit(lambda x: io_callback(function, x, x, ordered=True)),
    "in a loop": in_a_loop,
    "before a loop": before_a_loop,
}


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("caller", CALLERS)
def test_an_update_whose_callback_raised_can_be_tried_again(mesh, caller, is_split):
    call = CALLERS[caller](failing_once())
    w, v = filled(4, (8, 2)), filled(1, (8, 2))
    if is_split:
        w, v = (lazyhlo.shard(each, NamedSharding(mesh, PartitionSpec("data"))) for each in (w, v))
    # The doubling could take the old buffer before the callback runs.
    w, v = w * 2, v + 1
    w = w - 0.5 * call(w)
    with pytest.raises(lazyhlo.Error, match="busy"):
        lazyhlo.mark_step()
    w, v = w - 0.5 * call(w), v + 1
    lazyhlo.mark_step()
    assert_all(w, 2)
    assert_all(v, 3)


@pytest.mark.parametrize("caller", ["kernel", "pure", "ordered", "before a loop"])
def test_a_step_whose_callback_does_not_raise_reuses_its_buffers_and_copies_none(monkeypatch, caller):
    monkeypatch.setattr(compiled_steps, "relocated", lambda *arguments, copy: pytest.fail("a buffer was copied"))
    call, w = CALLERS[caller](np.abs), filled(8, (4, 4))
    before = addresses(w)
    for _ in range(2):
        w = w - 0.5 * call(w)
        lazyhlo.mark_step()
        assert addresses(w) == before
    assert_all(w, 2)


@pytest.mark.parametrize("dtype", [np.bool_, np.float64, np.complex128, jnp.bfloat16, jnp.int4, jnp.float8_e4m3fn])
def test_inputs_of_any_dtype_outlive_a_kernel_that_raises(dtype):
    data = (np.arange(6).reshape(2, 3) % 5).astype(dtype)
    choose = lazyhlo.jit(lambda flag, x: jnp.where(flag > 0, x[::-1], x))
    w = choose(lazyhlo.kernel(failing_once(), same)(filled(1, ())), lazyhlo.asarray(data))
    with pytest.raises(lazyhlo.Error, match="busy"):
        lazyhlo.mark_step()
    np.testing.assert_array_equal(np.asarray(w), data[::-1])


def test_a_callback_that_gives_nothing_raises_once_and_spoils_nothing():
    w = lazyhlo.jit(lambda x: (jax.debug.callback(broken, x), x + 1)[1])(filled(1))
    with pytest.raises(lazyhlo.Error, match="bad batch"):
        lazyhlo.mark_step()
    lazyhlo.mark_step()
    assert_all(w, 2)


@pytest.mark.parametrize("end", [lambda x: lazyhlo.mark_step(), np.asarray])
def test_each_effect_of_a_failed_step_happens_once_unless_it_needs_what_failed(end):
    seen = []
    note = lazyhlo.jit(lambda x: jax.debug.callback(lambda value: seen.append(int(value[0])), x))
    note(filled(1))
    failed = before_a_loop(broken)(filled(2))
    note(failed)
    note(filled(3))
    with pytest.raises(lazyhlo.Error, match="bad batch"):
        end(failed)
    lazyhlo.mark_step()
    assert sorted(seen) == [1, 3]


def test_a_step_leaves_out_what_a_read_has_failed_on():
    failed = lazyhlo.kernel(broken, same)(filled(1))
    dependant, w = failed + 1, filled(1) + 1
    with pytest.raises(lazyhlo.Error, match="bad batch"):
        np.asarray(failed)
    with counting() as step:
        lazyhlo.mark_step()
        assert_all(w, 2)
    assert step["executions"] == 1
    with pytest.raises(lazyhlo.Error, match="bad batch"):
        np.asarray(dependant)


def factorise_wrongly(x):
    """LAPACK's handler refuses a matrix of another dtype than its own, and only when it runs."""
    jax_adapter.load_solvers("lapack_")
    results = jax.ShapeDtypeStruct(x.shape, x.dtype), jax.ShapeDtypeStruct((), np.int32)
    return jax.ffi.ffi_call("lapack_dpotrf_ffi", results)(x, uplo=np.uint8(ord("L")))[0].sum()


@pytest.mark.parametrize("shape", [(2, 3), (200, 300)])
def test_a_custom_call_that_reports_an_error_loses_nothing(shape):
    v = filled(1, shape) + 1
    failed = lazyhlo.jit(factorise_wrongly)(v)
    with pytest.raises(lazyhlo.Error, match="failed to run"):
        lazyhlo.mark_step()
    v += 1
    lazyhlo.mark_step()
    assert_all(v, 3)
    with pytest.raises(lazyhlo.Error, match="failed to run"):
        float(failed)


def test_a_library_call_that_has_worked_once_is_trusted(monkeypatch):
    factorise, w = lazyhlo.jit(jnp.linalg.cholesky), lazyhlo.asarray(np.eye(3, dtype=np.float32) * 16)
    for _ in range(2):
        w = factorise(w)
        lazyhlo.mark_step()
        monkeypatch.setattr(compiled_steps, "relocated", lambda *arguments, copy: pytest.fail("a buffer was copied"))
    np.testing.assert_array_equal(w, np.eye(3) * 2)


def test_a_jax_array_that_failed_in_the_background_costs_no_other_tensor():
    failed = lazyhlo.asarray(jax.jit(lambda x: factorise_wrongly(jnp.tanh(x)))(jnp.tanh(jnp.ones((200, 300)))))
    w = filled(1) + 1
    total = w + failed
    with pytest.raises(lazyhlo.Error, match="could not be computed"):
        lazyhlo.mark_step()
    assert_all(w, 2)
    for tensor in failed, total:
        with pytest.raises(lazyhlo.Error, match="could not be computed"):
            jnp.asarray(tensor)


FAILURES = {
    "kernel": lambda: lazyhlo.kernel(broken, same)(filled(1)),
    "loop": lambda: before_a_loop(broken)(filled(1)),
    "effect": lambda: lazyhlo.jit(lambda x: jax.debug.callback(broken, x))(filled(1)),
    "allocation": lambda: lazyhlo.numpy.broadcast_to(filled(1, (), np.complex128), (2**18, 2**18 - 1)),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_reaches_only_the_thread_that_recorded_it(failure):
    w = filled(1)
    with ThreadPoolExecutor(1) as pool:
        kept = pool.submit(FAILURES[failure])
        kept.result()
        for _ in range(2):
            w += 1
            lazyhlo.mark_step()
        with counting() as read:
            assert_all(w, 3)
        assert read["executions"] == 0
        with pytest.raises(lazyhlo.Error, match=r"bad batch|memory"):
            pool.submit(lazyhlo.mark_step).result()
        pool.submit(lazyhlo.mark_step).result()


def test_a_thread_gets_its_own_error_when_another_has_failed_too():
    with ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(FAILURES["kernel"]).result()
        ours = lazyhlo.kernel(failing_once(), same)(filled(1))
        with pytest.raises(lazyhlo.Error, match="busy"):
            lazyhlo.mark_step()
        with pytest.raises(lazyhlo.Error, match="bad batch"):
            pool.submit(np.asarray, theirs).result()
    assert_all(ours, 1)


def test_a_loop_on_a_mesh_ends_when_its_callback_raises(mesh):
    def count_up(x):
        return jax.lax.while_loop(lambda y: jax.pure_callback(broken, y, y).sum() <= 0, lambda y: y + 1, x)

    w = lazyhlo.jit(count_up)(lazyhlo.shard(filled(0, dtype=np.int32), NamedSharding(mesh, PartitionSpec("data"))))
    with pytest.raises(lazyhlo.Error, match="bad batch"):
        np.asarray(w)


def test_a_loop_on_a_mesh_never_starts_on_the_results_of_a_failed_kernel(mesh):
    until_positive = lazyhlo.jit(lambda x: jax.lax.while_loop(lambda y: y.sum() <= 0, lambda y: y * 2, x))
    w = lazyhlo.shard(filled(1, dtype=np.int32), NamedSharding(mesh, PartitionSpec("data")))
    w = w + until_positive(lazyhlo.kernel(failing_once(), same)(w))
    with pytest.raises(lazyhlo.Error, match="busy"):
        lazyhlo.mark_step()
    assert_all(w, 2)


def test_a_kernel_that_failed_once_can_be_read_again():
    failures = [OSError("busy")]

    def flaky(x):
        if failures:
            raise failures.pop()
        return x + 1

    x = filled(1)
    y = lazyhlo.kernel(flaky, same)(x)
    with pytest.raises(lazyhlo.Error, match="busy"):
        lazyhlo.mark_step()
    assert_all(y, 2)


def test_a_loop_never_sees_the_results_of_a_failed_kernel():
    until_positive = lazyhlo.jit(lambda x: jax.lax.while_loop(lambda y: y[0] <= 0, lambda y: y * 2, x))
    w = filled(1)
    w = w + until_positive(lazyhlo.kernel(broken, same)(w))
    with pytest.raises(lazyhlo.Error, match="bad batch"):
        lazyhlo.mark_step()
    with pytest.raises(lazyhlo.Error, match="bad batch"):
        np.asarray(w)
    assert_all(filled(1) + 1, 2)


def test_a_step_that_does_not_compile_keeps_its_effects():
    seen = []
    lazyhlo.jit(lambda x: jax.debug.callback(seen.append, x))(1)
    with lazyhlo.configure(passes=[Refuse()]), pytest.raises(lazyhlo.Error, match="refused"):
        lazyhlo.mark_step()
    lazyhlo.mark_step()
    assert seen == [1]


@pytest.mark.parametrize(
    "call",
    [
        lazyhlo.kernel(broken, same),
        lazyhlo.jit(lambda x: jax.pure_callback(broken, x, x)),
        lazyhlo.jit(lambda x: io_callback(broken, x, x, ordered=True)),
    ],
)
def test_a_callback_that_raises_on_a_mesh_leaves_no_device_waiting(mesh, call):
    until_positive = lazyhlo.jit(lambda x: jax.lax.while_loop(lambda y: y.sum() <= 0, lambda y: y * 2, x))
    w = lazyhlo.shard(filled(1), NamedSharding(mesh, PartitionSpec("data")))
    failed = until_positive(call(w) * w)
    spared = w + 1
    with pytest.raises(lazyhlo.Error, match="bad batch"):
        lazyhlo.mark_step()
    assert_all(spared, 2)
    with pytest.raises(lazyhlo.Error, match="bad batch"):
        np.asarray(failed)


def test_a_kernel_that_computes_lazy_tensors_is_refused():
    other = filled(1)
    y = lazyhlo.kernel(lambda x: x + np.asarray(other + 1), same)(other)
    with pytest.raises(lazyhlo.Error, match="cannot compute lazy tensors"):
        np.asarray(y)


def test_ctrl_c_in_a_kernel_stays_a_keyboard_interrupt():
    interrupts = [KeyboardInterrupt()]

    def interrupted(x):
        if interrupts:
            raise interrupts.pop()
        return x * 2

    x, w = filled(2, (3,)), filled(1)
    y = lazyhlo.kernel(interrupted, same)(x)
    w += 1
    with pytest.raises(KeyboardInterrupt):
        lazyhlo.mark_step()
    lazyhlo.mark_step()
    assert_all(y, 4)
    assert_all(w, 2)


def test_ctrl_c_before_any_instruction_of_a_step_loses_nothing():
    def interrupt_after(count):
        def tracer(frame, event, argument):
            nonlocal count
            frame.f_trace_opcodes = True
            count -= event == "opcode"
            # Python itself never delivers a signal between taking a lock and guarding it.
            if count < 0 and frame.f_code.co_name != "end_step":
                raise KeyboardInterrupt
            return tracer

        return tracer

    w, v = filled(0), filled(0)
    # Python 3.12 reports instructions only if some frame has asked for them before tracing starts.
    sys._getframe().f_trace_opcodes = True
    for step in range(1, 2000):
        w, v = w + 1, v - 1
        sys.settrace(interrupt_after(step - 2) if step > 1 else None)
        try:
            lazyhlo.mark_step()
            was_interrupted = False
        except KeyboardInterrupt:
            was_interrupted = True
        finally:
            sys.settrace(None)
        assert (np.asarray(w)[0], np.asarray(v)[0]) == (step, -step)
        lazyhlo.mark_step()
        if step > 1 and not was_interrupted:
            break
    assert 200 < step < 1999


def test_two_threads_record_and_step_at_once():
    shared = filled(1) + 0
    start = threading.Barrier(2)

    def train(rate):
        w = filled(0)
        lazyhlo.mark_step()
        start.wait()
        for step in range(1, 301):
            w = w + shared * rate
            lazyhlo.mark_step()
            assert np.asarray(w)[0] == step * rate
        return w

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool, counting() as both:
            first, second = pool.map(train, [1.0, 3.0])
    finally:
        sys.setswitchinterval(interval)
    assert_all(first, 300)
    assert_all(second, 900)
    assert both["compiles"] <= 3


def test_a_step_takes_over_what_a_thread_that_never_steps_has_recorded():
    x = filled(1)
    with ThreadPoolExecutor(1) as pool:
        y = pool.submit(lambda: x + 1).result()
        z = y * 2
        with counting() as step:
            lazyhlo.mark_step()
            assert_all(y, 2)
            assert_all(z, 4)
    assert step["executions"] == 1


def test_a_buffer_that_another_thread_still_needs_is_not_donated():
    w = filled(1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lazyhlo.mark_step).result()
        first, second = pool.submit(lazyhlo.jit(lambda x: (x * 10, x * 100)), w).result()
        w = w + first
        lazyhlo.mark_step()
        assert_all(second, 100)
    assert_all(w, 11)
