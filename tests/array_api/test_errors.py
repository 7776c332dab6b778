import pickle

import jax
import numpy as np
import pytest

import lazyhlo
import lazyhlo.numpy as xp

# NumPy refuses each of these too, and our error must be of the built-in class that NumPy's is.
AS_IN_NUMPY = """
    x + v; x @ x; x @ 2; xp.vecdot(x, v); xp.tensordot(x, v, axes=1); xp.reshape(x, (4, 2)); xp.reshape(x, (-1, -1))
    xp.reshape(x, (2.5, 2)); xp.sum(x, axis=2); xp.sum(x, axis=(0, 0)); xp.mean(x, axis=-3); xp.max(x[:0])
    xp.argmin(x[:0]); xp.concat([x, v]); xp.concat([]); xp.stack([x, x.T]); xp.stack([x], axis=3); xp.squeeze(x, axis=0)
    xp.flip(x, axis=2); xp.expand_dims(x, axis=4); xp.permute_dims(x, (0, 0)); xp.moveaxis(x, 2, 0)
    xp.broadcast_to(x, (3,)); v.mT; xp.broadcast_arrays(x, v); xp.roll(x, 1, axis=2); xp.repeat(v, -1)
    xp.repeat(v, [1, 2]); xp.tile(v, (-1,)); xp.sort(x, axis=2); xp.where(x > 0, x, v); xp.cumulative_sum(x)
    xp.diff(x, n=-1); xp.diff(x, axis=2); xp.nonzero(v[0]); xp.searchsorted(v, v, side="up")
    xp.take_along_axis(x, i[None] + 4, axis=1); xp.take(x, [0], axis=2); xp.take(v, v); xp.zeros(-1); xp.zeros(2.5)
    xp.ones(2, dtype="float33"); xp.full(2, 300, dtype=xp.int8); xp.eye(-1); xp.linspace(0, 1, -1)
    xp.asarray([[1], [2, 3]]); xp.asarray(300, dtype=xp.uint8); xp.asarray([1], copy=False)
    xp.asarray([1j], dtype=float); xp.zeros(2, device="moon"); xp.meshgrid(v, indexing="z"); xp.arange(0, xp.inf)
    xp.arange(0, xp.nan); xp.iinfo(x.dtype); i + 300; i ** -1; 2 ** (i - 9); x & x; -(x > 0); (x > 0) - (x > 0)
    xp.floor(x * 1j); x + 10**400; x << 1; i.__iadd__(0.5); i.__itruediv__(2); v.__iadd__(x[:, :1]); x[0, 0, 0]
    x[..., ...]; x[1.5]; x["a"]; x[v]; x[::0]; x[1.5:]; x[v > 0]; x[[0, 1], [0, 1, 2]]; x.__setitem__(0, v)
    x.__setitem__(x > 0, v); i.__setitem__(0, 300); v.__setitem__(0, 1j); bool(x); float(x); x.item(); len(v[0, ...])
    iter(v[0, ...]); [1][xp.asarray(0.0)]; int(xp.asarray(xp.nan)); xp.linalg.inv(x); xp.linalg.det(v)
    xp.linalg.solve(x[:, :2], v); xp.linalg.qr(x, mode="q"); xp.linalg.cross(v, v); xp.linalg.outer(x, v)
    xp.linalg.matrix_norm(x, ord=3); xp.linalg.matrix_power(x, 2); xp.einsum("ij,j", x, v); xp.fft.fft(v, n=0)
    xp.fft.fft(v, axis=1); xp.fft.fft(v, norm="up"); xp.fft.rfft(v * 1j); xp.fft.fftfreq(2.5); xp.random.default_rng(-1)
    rng.integers(3, 3); rng.integers(0, 300, dtype=xp.int8); rng.normal(0, -1); rng.random(-1)
    rng.choice(3, 4, replace=False); rng.normal(v, 1, 3); rng.random(2, dtype=xp.int8)
    rng.choice(2, p=[-1, 2]); rng.choice(2, 2, replace=False, p=[1, 0]); np.add(x, v)
    rng.choice(4, p=-v); rng.choice(4, p=v * xp.nan); xp.linalg.inv(x[:, :2]); xp.linalg.solve(x[:, :2], v[:2] * 0)
    xp.linalg.cholesky(xp.stack([xp.eye(2), -xp.eye(2)])); xp.linalg.matrix_power(x[:, :2], -1)
    xp.linalg.matrix_rank(x * xp.nan); xp.broadcast_to(v, (2, 4)).__iadd__(1); xp.linalg.diagonal(x).__setitem__(0, 1)
    x.imag.__setitem__(0, 1)
"""
ONLY_OURS = {
    "xp.asarray('a')": TypeError,
    "xp.asarray([None], dtype=float)": TypeError,
    "xp.exp(None)": TypeError,
    "xp.astype(x * 1j, xp.float32)": TypeError,
    "xp.arange(0, 5, 0)": ValueError,
    "xp.arange(300, dtype=xp.uint8)": OverflowError,
    "xp.clip(i, np.int64(300))": OverflowError,
    "xp.clip(i, None, xp.arange(3) * -100)": OverflowError,
    "xp.sum(x, axis={0})": TypeError,
    "xp.sum(x, axes=0)": TypeError,
    "np.add(x, 1, out=x)": TypeError,
    "x.sum(out=np.zeros(()))": TypeError,
    "x.__array_namespace__(api_version='1999.12')": ValueError,
}
BUILT_IN = (ValueError, TypeError, IndexError, OverflowError, np.linalg.LinAlgError, np.exceptions.AxisError)


def names(module):
    arrays = {"x": np.ones((2, 3), np.float32), "v": np.ones(4), "i": np.arange(3, dtype=np.int8)}
    return {"xp": module, "np": np, "rng": module.random.default_rng(0)} | {
        k: module.asarray(v) for k, v in arrays.items()
    }


@pytest.mark.parametrize(
    "text", [*(text.strip() for text in AS_IN_NUMPY.strip().replace("\n", ";").split(";")), *ONLY_OURS]
)
def test_is_raised_at_the_users_line(text):
    if text in ONLY_OURS:
        classes = [ONLY_OURS[text]]
    else:
        with pytest.raises(BUILT_IN) as theirs:
            eval(text, names(np))
        classes = [cls for cls in BUILT_IN if isinstance(theirs.value, cls)]
    with pytest.raises(lazyhlo.Error) as ours:
        eval(compile("\n\n" + text, "user.py", "eval"), names(xp))
    assert str(ours.value).startswith("user.py:3:")
    assert all(isinstance(ours.value, cls) for cls in classes)


def test_a_message_names_the_op_and_its_operands():
    with pytest.raises(ValueError, match=r"matmul\(float64\[2, 3\], float32\[4, 5\]\): .* 3 != 4"):
        xp.ones((2, 3)) @ xp.ones((4, 5), xp.float32)


def test_an_error_survives_pickling():
    with pytest.raises(lazyhlo.Error) as caught:
        xp.sum(xp.ones(2), axis=1)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (type(caught.value), str(caught.value))


@pytest.mark.parametrize("call", ["xp.add(x, y)", "np.add(x, y)", "jax.tree.map(xp.add, x, y)"])
def test_an_error_names_the_users_line_through_any_library(call):
    names = {"x": xp.ones(2), "y": xp.ones(3), "xp": xp, "np": np, "jax": jax}
    with pytest.raises(lazyhlo.Error, match=r"^user\.py:2:1: error: "):
        exec(compile(f"\n{call}", "user.py", "exec"), names)
