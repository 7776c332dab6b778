"""Steps whose sizes change run on a few executables, and their padding never shows."""

import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import lazyhlo
import lazyhlo.numpy as xp
from lazyhlo.tools.fuzzing.changing_sizes import fault_at_some_size
from lazyhlo.tools.fuzzing.programs import Recipe

LENGTHS = (5, 9, 6, 13, 8, 4)


def data(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def compiles():
    return lazyhlo.metrics()["compiles"]


def poisoned(x, poison):
    """`x`, with `poison` in the padding that the step gives it."""
    return xp.where(xp.asarray(np.ones(x.shape, bool)), xp.asarray(x), poison)


def softmax(np_, x):
    weights = np_.exp(x - np_.max(x, axis=0, keepdims=True))
    return weights / np_.sum(weights, axis=0, keepdims=True)


ARRAY_PROGRAMS = {
    "mean and variance": lambda np_, x: np_.mean(x) + np_.var(x, axis=0),
    "softmax": softmax,
    "product over the length": lambda np_, x: x.T @ x,
    "products of a whole and of its start": lambda np_, x: (y := np_.exp(x)).T @ y + y[:-1].T @ y[:-1],
    "products of a whole and of its other split": lambda np_, x: (
        (y := np_.exp(x)).T @ y + (z := np_.reshape(y, (3, -1))) @ z.T
    ),
    "argmin": lambda np_, x: np_.argmin(x, axis=0),
    "merge, then slice": lambda np_, x: np_.reshape(x.T, (-1,))[2:-1],
    "split the other way": lambda np_, x: np_.reshape(x, (3, -1)),
    "join": lambda np_, x: np_.concat([x, x[:2], 2 * x]),
    "last rows": lambda np_, x: x[-2:],
    "flip": lambda np_, x: np_.flip(x, axis=0),
    "roll": lambda np_, x: np_.roll(x, 2, axis=0),
    "sort": lambda np_, x: np_.sort(x, axis=0),
    "cumulative sum": lambda np_, x: np_.cumulative_sum(x, axis=0),
    "triangle": lambda np_, x: np_.tril(x @ x.T),
}


@pytest.mark.parametrize("name", ARRAY_PROGRAMS)
def test_array_programs_compile_twice_for_many_lengths_and_equal_numpy(name):
    program, before = ARRAY_PROGRAMS[name], compiles()
    for length in LENGTHS:
        x = data(length, 3)
        np.testing.assert_allclose(program(xp, poisoned(x, np.nan)), program(np, x), rtol=1e-4, atol=1e-5)
    assert compiles() - before == 2


def convolved(x, padding):
    kernel = jnp.arange(18.0).reshape(2, 3, 3) / 9
    loss = lambda x, w: jnp.sum(lax.conv_general_dilated(x.T[None], w, (2,), padding) ** 2)  # noqa: E731
    return jax.grad(loss, (0, 1))(x, kernel)


JAX_PROGRAMS = {
    "random numbers": lambda x: jax.random.bits(jax.random.key(3), x.T.shape),
    "top k": lambda x: lax.top_k(x.T, 3),
    "gather that clamps": lambda x: x.at[jnp.array([0, 7, 99])].get(mode="clip"),
    "scatter that drops": lambda x: x.at[jnp.arange(len(x)) * 2].add(x, mode="drop"),
    "write a part": lambda x: x.at[1:].set(x[:-1]),
    "slice that clamps": lambda x: lax.dynamic_slice_in_dim(x, (x[0, 0] * 0).astype(int) + 6, 3),
    "scan over the length": lambda x: lax.scan(lambda c, row: (c * 0.5 + row, c), x[0], x, reverse=True),
    "branch": lambda x: lax.cond(x.sum() > 0, lambda: x - x.mean(), lambda: x[::-1]),
    "convolution's gradients": lambda x: convolved(x, [(1, 1)]),
    "convolution that keeps the size": lambda x: convolved(x, "SAME"),
    "convolution of infinity": lambda x: jax.grad(
        lambda w: lax.conv(x.at[-1, 0].set(jnp.inf).T[None], w, (1,), "VALID").sum()
    )(jnp.ones((1, 3, 3))),
    "pooling's gradient": jax.grad(lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (3, 1), (1, 1), "SAME").sum()),
}


@pytest.mark.parametrize("name", JAX_PROGRAMS)
def test_jitted_programs_give_what_they_do_at_the_exact_size(name):
    function, inputs = lazyhlo.jit(JAX_PROGRAMS[name]), [data(length, 3) for length in LENGTHS]
    before = compiles()
    results = []
    for x in inputs:
        results.append(function(poisoned(x, np.inf)))
        lazyhlo.mark_step()
    assert compiles() - before <= 3
    for x, result in list(zip(inputs, results, strict=True))[-3:]:
        for given, wanted in zip(jax.tree.leaves(result), jax.tree.leaves(jax.jit(JAX_PROGRAMS[name])(x)), strict=True):
            np.testing.assert_allclose(given, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", [1, 3, 7, 8, 12])
def test_random_programs_at_many_sizes_equal_the_oracle(seed):
    assert fault_at_some_size(Recipe.of(seed)) is None


def test_an_export_with_symbolic_sizes_compiles_once_for_a_bucket():
    def attend(x):
        y = jax.nn.softmax(jnp.einsum("bld,bmd->blm", x, x)) @ x + jnp.arange(x.shape[1])[:, None]
        return y.mean(), jnp.cumsum(y, 1)[:, -1]

    shape = jax.export.symbolic_shape("b, n, 4", constraints=["n >= 3"])
    exported = jax.export.export(jax.jit(attend))(jax.ShapeDtypeStruct(shape, np.float32))
    function, before = lazyhlo.jit(jax.export.deserialize(exported.serialize()).call), compiles()
    for sizes in [(2, 5), (3, 9), (2, 7), (5, 11), (6, 3), (4, 4)]:
        results = function(data(*sizes, 4))
        lazyhlo.mark_step()
    assert compiles() - before == 2
    for given, wanted in zip(results, attend(data(4, 4, 4)), strict=True):
        np.testing.assert_allclose(given, wanted, rtol=1e-4)
    with pytest.raises(lazyhlo.Error, match="n >= 3"):
        function(data(2, 2, 4))


def test_a_jitted_function_may_make_numpy_tables_of_its_length():
    function = lazyhlo.jit(lambda x: np.tril(np.ones((len(x), len(x)), np.float32)) @ x * np.float32([1, 2, 3]))
    before = compiles()
    for length in (*LENGTHS, 20):
        x = data(length, 3)
        np.testing.assert_allclose(function(x), np.cumsum(x, 0) * [1, 2, 3], rtol=1e-4, atol=1e-5)
    assert compiles() - before == 3


def test_a_growing_tensor_is_updated_in_place():
    keys, rows = xp.asarray(data(2, 4)), [data(2, 4)]
    for step in range(40):
        if step == 10:
            before = lazyhlo.metrics()
        rows.append(data(1, 4, seed=step))
        keys = xp.concat([keys, xp.asarray(rows[-1])])
        lazyhlo.mark_step()
    after = lazyhlo.metrics()
    assert after["compiles"] == before["compiles"]
    assert after["aliased_bytes"] - before["aliased_bytes"] >= 30 * keys.size * 4
    np.testing.assert_array_equal(keys, np.concatenate(rows))


def test_tables_that_each_gain_a_column_are_not_padded():
    for rows in (30, 30, 30):
        table = xp.concat([xp.asarray(data(rows, 6)), xp.ones((rows, 1), dtype=xp.float32)], axis=1)
        lazyhlo.mark_step()
        other = xp.concat([xp.asarray(data(rows, 6)) * 2, table[:, :1]], axis=1)
        lazyhlo.mark_step()
        assert all(each._node.origin.room is each._node.type for each in (table, other))


def groups(np_, x, lengths):
    total, start = x[0], 0
    for length in lengths:
        rows = x[start : start + length]
        total, start = total + np_.sum(np_.tanh(rows @ x[:3]) * rows, axis=0), start + length
    return total


def test_a_step_with_ever_new_mixes_of_sizes_runs_in_pieces():
    # A mesh that another step has used is no obstacle.
    lazyhlo.shard(xp.ones(2), jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:2], ("x",)), jax.P("x")))
    x, counts = data(30, 3), []
    for lengths in np.random.default_rng(0).integers(0, 5, (30, 6)).tolist():
        total = groups(xp, xp.asarray(x), lengths)
        lazyhlo.mark_step()
        np.testing.assert_allclose(total, groups(np, x, lengths), rtol=1e-4, atol=1e-5)
        counts.append(compiles())
    assert counts[-1] - counts[15] <= 2


def test_a_product_may_sum_nothing():
    for length in (5, 9, 300):
        x = xp.asarray(data(length, 0))
        np.testing.assert_array_equal(x @ x.T, np.zeros((length, length)))


def test_a_padded_result_leaves_at_its_own_size():
    for length in (5, 7, 6):
        wanted = data(length, 3) * 2
        y = xp.asarray(data(length, 3)) * 2
        lazyhlo.mark_step()
    assert y._node.origin.room.shape[0] > 6
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(y)), wanted)
    np.testing.assert_allclose(xp.fft.rfft(y, axis=0), np.fft.rfft(wanted, axis=0), atol=1e-5)
    np.testing.assert_array_equal(jnp.asarray(y), wanted)


def test_a_borrowed_array_is_left_as_it_was():
    for length in (5, 7, 6):
        given = jnp.asarray(data(length))
        x = xp.asarray(given)
        assert float(xp.max(x)) == given.max()
    np.testing.assert_array_equal(given, data(6))
    np.testing.assert_array_equal(x, data(6))


def test_borrowed_arrays_that_a_read_has_padded_may_become_state():
    for length in (5, 7):
        a, b = xp.asarray(jnp.asarray(data(length))), xp.asarray(jnp.asarray(data(length, seed=1)))
        float(xp.sum(a * b))
    a, b = a + b, a - b
    lazyhlo.mark_step()
    np.testing.assert_allclose(a + b, 2 * data(7), atol=1e-6)


def padded_by_a_step(length):
    for each in (length + 1, length):
        y = xp.asarray(data(each, 3)) * 1
        lazyhlo.mark_step()
    assert y._node.origin.room is not y._node.type
    return y


def test_a_new_step_may_use_a_padded_tensor_in_a_branch():
    function = lazyhlo.jit(lambda x: lax.cond(x[0, 0] < 9, lambda: jnp.exp(x)[1:].sum(), lambda: x[0, 0]))
    assert float(function(padded_by_a_step(7))) == pytest.approx(np.exp(data(7, 3))[1:].sum(), rel=1e-5)


def test_a_kernel_may_take_a_padded_tensor_from_outside():
    y = padded_by_a_step(7)
    add = lambda x: x + np.asarray(jnp.asarray(y))  # noqa: E731
    function = lazyhlo.jit(lambda x: jax.pure_callback(add, jax.ShapeDtypeStruct(x.shape, x.dtype), x))
    np.testing.assert_array_equal(function(data(7, 3)), 2 * data(7, 3))


def test_reading_weights_of_several_shapes_does_not_pad_the_step_that_updates_them():
    weights = [xp.asarray(data(*shape)) for shape in [(4, 6), (6, 9), (9, 3)]]
    for _ in range(3):
        for w in weights:
            float(xp.sum(w))
        weights = [0.5 * w for w in weights]
        del w
        lazyhlo.mark_step()
        assert all(w._node.origin.room is w._node.type for w in weights)


def test_inputs_and_results_that_no_op_works_on_are_not_padded_far():
    for shape in [(3, 4, 5), (4, 5, 6)]:
        wide = xp.asarray(data(shape[0], 50_000))
        zeros, column = xp.zeros(shape), wide[:, 0]
        lazyhlo.mark_step()
    assert max(each._node.value.nbytes for each in (wide, zeros, column)) < 16 * 2**20


def test_tensors_that_lie_idle_lose_their_padding():
    inputs = [xp.asarray(data(2 + at % 20, 256)) for at in range(200)]
    results = []
    for x in inputs:
        results.append(x * 2)
        lazyhlo.mark_step()
    assert results[-1]._node.value.nbytes > 10 * results[-1].size * 4
    assert all(each._node.value.shape == each.shape for each in inputs[:50] + results[:50])
    np.testing.assert_array_equal(results[7], 2 * data(9, 256))


def test_a_product_of_two_sizes_has_room_whenever_they_do():
    before = compiles()
    for shape in [(13, 20), (15, 17), (40, 50), (60, 61)]:
        x = data(*shape)
        place = int(xp.argmax(xp.concat([xp.zeros(1, dtype=xp.float32), xp.reshape(xp.asarray(x), (-1,))])))
        assert place == x.argmax() + 1
    assert compiles() - before == 2


def test_a_bucket_allows_for_all_the_sizes_of_a_product():
    for sizes in [(3, 4, 5, 6, 7, 8), (4, 5, 6, 7, 8, 9)]:
        y = xp.tensordot(xp.asarray(data(*sizes[:4])), xp.asarray(data(*sizes[2:])))
        lazyhlo.mark_step()
    assert 4 < y._node.origin.room.shape[0] < 16


def test_pad_shapes_off_compiles_each_size():
    before = compiles()
    with lazyhlo.configure(pad_shapes=False):
        for length in LENGTHS:
            float(xp.sum(xp.asarray(data(length))))
    assert compiles() - before == len(LENGTHS)


def test_a_size_that_cannot_be_padded_stays_exact_beside_one_that_can():
    before = compiles()
    for rows, length in [(3, 6), (5, 7), (4, 6), (6, 6), (7, 6), (2, 7), (3, 7)]:
        x = data(rows, length)
        np.testing.assert_allclose(xp.fft.rfft(xp.asarray(x)), np.fft.rfft(x), atol=1e-5)
    assert compiles() - before == 4


def test_sizes_that_were_equal_by_chance_may_part():
    for rows, columns in [(4, 4), (6, 6), (5, 9), (9, 5), (7, 7)]:
        x = data(rows, columns)
        np.testing.assert_allclose(xp.mean(xp.asarray(x), axis=0), x.mean(0), atol=1e-6)


def test_a_size_that_was_guessed_to_change_stays_padded_when_another_does():
    def padded(length):
        x = xp.asarray(data(length)) + 1
        lazyhlo.mark_step()
        return x

    tensors, before = [padded(length) for length in (4, 7, 10, 8)][1:], compiles()
    for other in (data(3, 20), data(3, 30)):
        for x in tensors:
            assert float(xp.max(x) + xp.max(xp.asarray(other))) == data(*x.shape).max() + 1 + other.max()
    assert compiles() - before == 2


def test_a_size_that_stops_changing_gets_an_exact_executable():
    for length in [5, *[7] * 800]:
        y = xp.asarray(np.ones(length, np.float32)) + 1
        lazyhlo.mark_step()
    assert y._node.origin.room is y._node.type
    assert "stopped changing" in lazyhlo.why_recompiled()


def test_a_long_loop_gets_the_finer_buckets_that_pay():
    weights, rooms, before = xp.asarray(data(512, 2048)), [], compiles()
    for step in range(120):
        y = xp.asarray(np.ones((260 + step * 7 % 27, 512), np.float32)) @ weights
        lazyhlo.mark_step()
        rooms.append(y._node.origin.room.shape[0])
    assert rooms[1] == 384 and rooms[-1] == 288 and compiles() - before <= 4


def test_a_finer_bucket_does_not_pad_a_size_that_changed_only_in_a_short_batch():
    weights = xp.asarray(data(128, 128))
    for batch, length in [(33, 380), (33, 370), (20, 370), *[(33, 200 + step * 7 % 50) for step in range(70)]]:
        y = xp.asarray(np.ones((batch, length, 128), np.float32)) @ weights
        lazyhlo.mark_step()
    assert y._node.origin.room.shape == (33, 256, 128)
    np.testing.assert_allclose(y[-1, -1], data(128, 128).sum(0), atol=1e-3)


@pytest.mark.filterwarnings("error")
def test_sizes_that_each_last_long_draw_no_warning():
    for length in range(5, 17):
        x = xp.asarray(data(length))
        for _ in range(500):
            y = x + 1
            lazyhlo.mark_step()
        assert y._node.origin.room is y._node.type


def test_two_sizes_that_each_come_again_are_not_padded():
    for length in (8, 8, 8, 5, 5, 8, 5):
        y = xp.asarray(data(length)) + 1
        lazyhlo.mark_step()
        assert y._node.origin.room is y._node.type


@pytest.mark.parametrize("split, most", [(("data", None), 2), ((None, "data"), 6)])
def test_on_a_mesh_a_size_is_padded_unless_it_is_split(mesh, split, most):
    sharding, before = jax.sharding.NamedSharding(mesh, jax.P(*split)), compiles()
    for length in (6, 16, 14, 8, 12):
        y = softmax(xp, lazyhlo.shard(xp.asarray(data(4, length)), sharding).T)
        lazyhlo.mark_step()
        np.testing.assert_allclose(y, softmax(np, data(4, length).T), rtol=1e-5)
        assert jnp.asarray(y).shape == (length, 4)
    assert compiles() - before == most


def test_a_budget_that_only_the_exact_size_meets_is_met():
    with lazyhlo.configure(memory_budget=2 * 4 * 1100 * 1000):
        for length in (1000, 1030, 1050):
            assert float((xp.asarray(np.ones((length, 1000), np.float32)) + 1)[-1, -1]) == 2
            y = xp.asarray(np.ones((length, 1000), np.float32)) + 1
            assert np.asarray(y).sum() == 2000 * length


def test_a_budget_that_only_a_tight_bucket_meets_is_met_by_one():
    before = compiles()
    with lazyhlo.configure(memory_budget=200_000):
        for length in range(113, 121):
            assert np.asarray(xp.asarray(np.ones((length, 100), np.float32)) + 1).sum() == 200 * length
    assert compiles() - before == 2


def test_buckets_come_from_the_disk_cache(tmp_path, forget_executables):
    def run():
        before = compiles()
        for length in LENGTHS:
            assert float(xp.sum(xp.asarray(np.ones(length, np.float32)))) == length
        return compiles() - before

    with lazyhlo.configure(cache_dir=tmp_path):
        assert run() == 2
        forget_executables()
        assert run() == 0


def test_the_dumps_show_the_pass(capsys):
    with lazyhlo.configure(print_ir_before="pad-shapes", print_ir_after="pad-shapes"):
        for length in (5, 7, 6):
            assert float(xp.sum(xp.asarray(np.ones(length, np.float32)))) == length
    before, after = capsys.readouterr().err.split("After pad-shapes")
    assert "lazy.bound" in before and "lazy.select" in after and "lazy.bound" not in after


def test_a_loop_that_goes_on_compiling_says_why_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for length in range(4, 18):
            np.asarray(xp.fft.rfft(xp.asarray(data(length))))
    (warning,) = caught
    assert warning.filename == __file__
    assert "rfft, from" in str(warning.message) and "cannot be padded" in str(warning.message)
    assert "Pad or crop" in str(warning.message)


def test_so_does_one_whose_first_op_has_no_operand():
    with pytest.warns(RuntimeWarning, match="rfft, from .* cannot be padded.* Pad or crop"):
        for length in range(4, 18):
            np.asarray(xp.fft.rfft(xp.cos(xp.arange(length, dtype=xp.float32))))


def test_a_read_that_comes_twice_in_each_step_is_padded_from_its_second_size():
    before = compiles()
    for length in LENGTHS:
        x = xp.asarray(data(length))
        assert float(xp.max(x)) == float(xp.max(x)) == data(length).max()
        y = x + 1
        lazyhlo.mark_step()
    assert compiles() - before == 4 and y.shape == (length,)
