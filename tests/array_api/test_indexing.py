import numpy as np
import pytest
from numpy_agreement import assert_all_agree

import lazyhlo
import lazyhlo.numpy as xp
from lazyhlo.frontend.array_api.ranges import bounds_of

HOST = np.arange(60, dtype=np.float32).reshape(3, 4, 5)


def random_key(rng):
    """Some of these are invalid."""

    def bound():
        return None if rng.random() < 0.4 else int(rng.integers(-6, 7))

    makers = [
        lambda: int(rng.integers(-4, 4)),
        lambda: slice(bound(), bound(), [None, None, 2, -1, -2][rng.integers(5)]),
        lambda: slice(None),
        lambda: None,
        lambda: ...,
        lambda: rng.integers(-3, 3, [(2,), (2, 1), (), (0,)][rng.integers(4)]).astype(np.int8),
        lambda: rng.random([(3,), (4,), (5,), (3, 4), (4, 5), ()][rng.integers(6)]) < 0.6,
    ]
    return tuple(makers[rng.integers(len(makers))]() for _ in range(rng.integers(0, 5)))


@pytest.mark.parametrize("seed", range(2))
def test_random_keys_read_and_write_as_in_numpy(seed):
    rng = np.random.default_rng(seed)
    x, cases = xp.asarray(HOST), {}
    for _ in range(40):
        key = random_key(rng)
        lazy_key = tuple(xp.asarray(k) if isinstance(k, np.ndarray | np.generic) and seed % 2 else k for k in key)
        try:
            selected = HOST[key]
        except IndexError:
            with pytest.raises(IndexError):
                x[lazy_key]
            continue
        # A value that follows from the position is the same wherever an index repeats.
        value = -selected if rng.random() < 0.6 else -1.5
        written, expected = x.copy(), HOST.copy()
        written[lazy_key], expected[key] = value, value
        cases[repr(key)] = (x[lazy_key], written), (selected, expected)
    assert_all_agree(cases)


@pytest.mark.parametrize(
    "statement",
    [
        "x[x > 30] = 0",
        "x[x[:, 0, 0] > 0] = x[0]",
        "x[x > 30] *= 2",
        "x[x[..., 0] > 30] = [[1, 2, 3, 4, 5]]",
        "x[1] += 1; x[-1, ::2] -= x[0, 0]",
        "x[[0, 0, 2]] = x",
        "x[0, 1] = x[None, None, 2, 2]",
        "x[1:] = x[:-1]",
        "x = x.astype(xp.int8); x[0] = 2.9; x[1] = x[2] / 7",
        "x = x[0, 0, 0] * xp.ones(()); x = xp.asarray(x); x[...] = 4; x[x > 0] = 5",
        "x = x[:, [0, 1], ..., [1, 2]]",
    ],
)
def test_statements(statement):
    ours, theirs = {"xp": xp, "x": xp.asarray(HOST)}, {"xp": np, "x": HOST.copy()}
    exec(statement, ours)
    exec(statement, theirs)
    assert_all_agree({statement: (ours["x"], theirs["x"])})


def test_moving_positions_compile_once():
    x, host, compiles = xp.asarray(HOST), HOST.copy(), []
    for i in range(4):
        for array in (x, host):
            array[i % 3, i] = array[0, i, i : i + 2].sum() + array[np.int64(-1), [i]]
        assert_all_agree({"x": (x, host)})
        compiles.append(lazyhlo.metrics()["compiles"])
    assert len(set(compiles)) == 1


def test_indices_known_to_be_in_range_are_not_read():
    x, rng = xp.asarray(HOST[0, 0]) * 2, xp.random.default_rng(0)
    unknown = xp.astype(x, xp.int32)
    executions = lazyhlo.metrics()["executions"]
    x[xp.argmax(x)], x[xp.argsort(x)[::-1]], x[xp.arange(4) + 1], x[unknown % 5], x[xp.clip(unknown, -5, 4)]
    x[rng.permutation(5)], x[rng.integers(0, 3, (2, 1)) + xp.arange(3)], x[xp.asarray([1, 2]) * 2]
    x[x > 1] = 0
    assert lazyhlo.metrics()["executions"] == executions


def test_bounds_hold():
    rng = np.random.default_rng(0)
    steps = [
        *(lambda x, y: x + y, lambda x, y: x - y, lambda x, y: x * y, lambda x, y: x % y, xp.maximum, xp.minimum),
        *(
            lambda x, y: x.astype(xp.uint8),
            lambda x, y: xp.where(x > y, x, y),
            lambda x, y: xp.argsort(x) - xp.argmax(y),
        ),
        *(lambda x, y: (x * 2.5).astype(xp.int64), lambda x, y: x * 50 - 3),
    ]
    pool = [xp.arange(9, -3, -3), xp.asarray([100, 3, 0, 1], xp.int8), xp.random.default_rng(0).integers(-4, 9, 4)]
    for _ in range(60):
        x, y = (pool[index] for index in rng.integers(len(pool), size=2))
        pool.append(steps[rng.integers(len(steps))](x, y) if x.dtype != xp.uint8 else x.astype(xp.int16))
    claims = [bounds_of(x._node) for x in pool]
    lazyhlo.mark_step()
    for x, (low, high) in zip(pool, claims, strict=True):
        assert low <= min(x.tolist()) and max(x.tolist()) <= high


@pytest.mark.parametrize(
    "index",
    ["3", "-4", "10**18", "[0, 3]", "xp.asarray([-4])", "xp.arange(4)", "xp.arange(3) + 1", "xp.asarray([2**64 - 1])"],
)
def test_an_index_out_of_range_is_an_error(index):
    x, key = xp.asarray(HOST), eval(index)
    with pytest.raises(IndexError, match="out of bounds for axis 0 with size 3"):
        x[key]
    with pytest.raises(IndexError):
        x[key] = 0
    with pytest.raises(IndexError):
        xp.take(x, key, axis=0)
    np.testing.assert_array_equal(x, HOST)


def test_an_assignment_keeps_the_memory_space():
    x = lazyhlo.to_memory(xp.zeros(2), "pinned_host")
    x[1] = 3
    assert x.memory_kind == "pinned_host" and x.tolist() == [0, 3]
