"""Writes reach the tensors that they reach in NumPy, and no others."""

import random
import weakref

import numpy as np
import pytest
from recorder_probes import addresses, counting

import lazyhlo
import lazyhlo.numpy as xp

# Each makes a view or a copy of `x`. NumPy says which, and whether it is valid for this `x`.
DERIVATIONS = """
    x[1]; x[-1, ...]; x[1:]; x[::-1]; x[..., ::2]; x[None]; x[...]; x[:, 1]; x[xp.argmax(xp.arange(2))]; x.T; x.mT
    x.reshape(-1); x.reshape(2, -1); x.reshape(-1, 2); x.ravel(); x.flatten(); x.copy(); x.squeeze(); xp.flip(x, axis=0)
    xp.moveaxis(x, 0, -1); xp.expand_dims(x, axis=1); xp.unstack(x)[-1]; xp.split(x, 2, axis=-1)[1]; xp.asarray(x)
    xp.broadcast_to(x, (2, *x.shape)); xp.linalg.diagonal(x); xp.take(x, 0, axis=0); x.real; x.imag
    xp.einsum("ij->ji", x)
"""
WRITES = "x += 3; x *= x; x[0] = 7; x[..., -1] -= 2; x[...] = y; x[[0]] = 5; x[x == 7] = 1; x[::-1] += x"


def choices(table):
    return [text.strip() for text in table.strip().replace("\n", ";").split(";")]


class Machine:
    """Runs one random program on lazy tensors and on NumPy. Dropping a name can leave views without their base."""

    def __init__(self, seed, dtype):
        self.random, self.pairs = random.Random(seed), {}
        self.host = np.arange(16).reshape(2, 2, 4).astype(dtype)
        self.create()

    def pick(self):
        return self.pairs[self.random.choice(sorted(self.pairs))]

    def create(self):
        self.pairs[self.random.choice("abcdef")] = xp.asarray(self.host), self.host.copy()

    def derive(self):
        text, (tensor, array) = self.random.choice(choices(DERIVATIONS)), self.pick()
        try:
            derived = eval(text, {"xp": np, "x": array})
        except (IndexError, ValueError):
            return
        if derived.ndim <= 4:
            # A copy here is always row-major, and NumPy's can take the order of its source.
            derived = derived if np.shares_memory(derived, array) or not derived.flags.writeable else derived.copy()
            self.pairs[self.random.choice("abcdef")] = eval(text, {"xp": xp, "x": tensor}), np.asarray(derived)

    def write(self):
        text, (tensor, array), (other, other_array) = self.random.choice(choices(WRITES)), self.pick(), self.pick()
        if not array.ndim or (" y" in text and (other.shape, other.dtype) != (array.shape, array.dtype)):
            text = "x -= 1"
        if array.dtype.kind != "i":  # Floats must stay exact.
            text = text.replace("*=", "-=")
        if not array.flags.writeable:
            with pytest.raises(lazyhlo.Error, match="read-only"):
                exec(text, {"x": tensor, "y": other})
        elif array.size:
            exec(text, {"x": array, "y": other_array})
            exec(text, {"x": tensor, "y": other})

    def drop(self):
        if len(self.pairs) > 2:
            del self.pairs[self.random.choice(sorted(self.pairs))]

    def check(self):
        lazyhlo.mark_step()
        for tensor, array in self.pairs.values():
            np.testing.assert_array_equal(np.asarray(tensor), array, strict=True)


@pytest.mark.parametrize(("seed", "dtype"), [(0, np.int32), (1, np.int32), (2, np.complex128)])
def test_random_programs_agree_with_numpy(seed, dtype):
    machine = Machine(seed, dtype)
    for _ in range(6):
        actions = [machine.derive, machine.write, machine.drop, machine.create]
        for action in machine.random.choices(actions, [12, 6, 1, 0.5], k=25):
            action()
        machine.check()


@pytest.mark.parametrize(
    "program",
    [
        "for row in x: row += 1",
        "for column in xp.unstack(x, axis=1): column *= column[0]",
        "x[0][1] = 5; x.T[2] = -1; x.reshape(-1)[4] = 9; x[1:][0][::2] += 10",
        "y = x[0, 0]; y += 1; z = x[[0]]; z += 1; x.T.reshape(-1)[0] = 8; x[:, ::2].ravel()[0] = 8",
        "x = x * 1j; x.real = 2; x.imag[0] += 1; x.real += 1",
        "x = x[:, :2] + 0; xp.einsum('ii->i', x)[:] = 9",
        "x, y = x[:, :2], x[:, 1:]; y += 10",
        "x = x * 1j + 2; x, y = x[:, :2], x.imag[:, 1:]; y += 10",
        "x, y = xp.broadcast_to(x[0], (2, 3)), x.T; y[1] = 7",
        "i = xp.asarray(0); y = x[i + 0]; i += 1; y += 1",
        "y = x\nfor _ in range(21): y = y.T[::-1]; y[0] += 1",
    ],
)
def test_programs(program):
    host = np.arange(6.0).reshape(2, 3)
    ours, theirs = {"xp": xp, "x": xp.asarray(host)}, {"xp": np, "x": host}
    exec(program, ours)
    exec(program, theirs)
    np.testing.assert_array_equal(ours["x"], theirs["x"])


def test_reshape_obeys_copy():
    x = xp.zeros((2, 3))
    xp.reshape(x, 6, copy=True)[0] = x.reshape(6, copy=False)[1] = 1
    assert x.tolist() == [[0, 1, 0], [0, 0, 0]]
    with pytest.raises(ValueError, match="copy=False"):
        xp.reshape(x.T, 6, copy=False)


def test_a_view_does_not_keep_its_base():
    x = xp.ones((4, 3)) * 2
    base, row = weakref.ref(x._node), x[0]
    del x
    row += 1
    lazyhlo.mark_step()
    assert base() is None and row.tolist() == [3, 3, 3]


def test_a_loop_with_views_compiles_once_and_updates_in_place():
    w = xp.asarray(np.zeros((4, 4), np.float32))
    transposed, home = w.T, addresses(w)
    lazyhlo.mark_step()
    with counting() as loop:
        for step in range(4):
            w[step] += 1
            w[step][0] = step
            lazyhlo.mark_step()
    assert (loop["compiles"], loop["executions"], addresses(w)) == (1, 4, home)
    assert transposed.tolist() == [[0, 1, 2, 3], *[[1] * 4] * 3]


def test_a_write_leaves_disjoint_views_alone():
    columns = xp.unstack(xp.zeros((3, 3)), axis=1)
    before = columns[1]._node
    columns[0][:] = 1
    assert columns[1]._node is before


def test_a_base_stays_in_its_memory_space():
    x = lazyhlo.to_memory(xp.zeros((2, 2)), "pinned_host")
    x[0][1] = 3
    assert x.memory_kind == "pinned_host" and x.tolist() == [[0, 3], [0, 0]]
