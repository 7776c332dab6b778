import inspect

import array_api_strict
import numpy as np
import pytest
from numpy_agreement import assert_all_agree, assert_expressions_agree

import lazyhlo
import lazyhlo.numpy as xp

RNG = np.random.default_rng(0)
SQUARE = RNG.normal(size=(2, 4, 4))
ARRAYS = {
    "x": RNG.normal(size=(2, 3, 4)).astype(np.float32),
    "v": np.array([3.0, np.nan, -0.0, 1.0, 3.0, 0.0, -np.inf]),
    "i": RNG.integers(-100, 100, (3, 4)).astype(np.int8),
    "u": np.array([250, 3, 250, 0], np.uint8),
    "b": np.array([[True, False, True], [False, False, True]]),
    "z": RNG.normal(size=(3, 4)) + 1j * RNG.normal(size=(3, 4)),
    "s": np.array(2.5),
    "none": np.zeros((0, 3), np.float32),
    "m": SQUARE,
    "spd": SQUARE @ SQUARE.mT + np.eye(4),
    "four": RNG.normal(size=(2, 3, 2, 4)),
    "large": np.where(np.arange(100_000) == 777, np.nan, 1).astype(np.float32),
}

# Expressions are separated by semicolons. After `=>` comes NumPy's spelling, where it has another.
TABLES = {
    "creation": """
        xp.arange(5); xp.arange(2, 11, 3); xp.arange(5, -5, -2); xp.arange(3, 1); xp.arange(0, 1, 0.1)
        xp.arange(4, dtype=xp.float32); xp.arange(250, 256, dtype=xp.uint8); xp.arange(2**62, 2**62 + 3)
        xp.linspace(0, 1, 5); xp.linspace(-1, 1j, 4, endpoint=False); xp.linspace(2, 3, 1); xp.linspace(2, 3, 0)
        xp.linspace(0, 9, 4, dtype=xp.float32); xp.linspace(0, 10, 6, dtype=xp.int32); xp.zeros(3)
        xp.ones((2, 0), dtype=xp.int8); xp.full((2, 2), 7); xp.full(2, 1.5, dtype=xp.float32); xp.full((), True)
        xp.full((2, 4), u); xp.empty(2) => xp.zeros(2); xp.empty_like(i) => xp.zeros_like(i); xp.zeros_like(x)
        xp.ones_like(b, dtype=xp.complex64); xp.full_like(i, 3); xp.eye(3); xp.eye(2, 4, k=1)
        xp.eye(2, k=2**40, dtype=xp.bool); xp.tril(x); xp.triu(i, k=-1); xp.meshgrid(u, v)
        xp.meshgrid(u, v, indexing="ij"); xp.asarray([[1, 2], [3, 4]]); xp.asarray(1.5); xp.asarray([])
        xp.asarray([s, 2 * s]); xp.asarray([[s, 1]]); xp.asarray(i, dtype=xp.float32); xp.asarray(2**63)
        xp.array([1, 2], dtype=xp.uint8); xp.from_dlpack(np.eye(2)); xp.astype(x, xp.int32); xp.astype(z, xp.bool)
        xp.astype(i, xp.uint8); x.astype(float); xp.asarray(range(3))
        xp.astype(u - 100.5, xp.int8) => (u - 100.5).astype(int).astype(xp.int8)
        xp.astype(i * 1.0, xp.uint32) => i.astype(xp.uint32); xp.astype(i * 1.0, xp.uint64) => i.astype(xp.uint64)
    """,
    "manipulation": """
        xp.reshape(x, (4, -1)); xp.reshape(s, [1, 1]); xp.broadcast_to(u, (2, 4)); xp.broadcast_arrays(x, u, s)
        xp.concat([i, z]); xp.concat((x, x), axis=-1); xp.concat([i, u], axis=None); xp.stack([u, i[0]], axis=1)
        xp.expand_dims(i, axis=-1); xp.expand_dims(i, (0, 3)); xp.squeeze(x[:1], axis=0); xp.flip(x); xp.flip(x, axis=1)
        xp.moveaxis(x, 0, -1); xp.moveaxis(x, (0, 1), (2, 0)); xp.permute_dims(x, (2, 0, 1)); xp.matrix_transpose(x)
        xp.repeat(i, 2); xp.repeat(i, 2, axis=1); xp.repeat(i, xp.asarray([2, 0, 1]), axis=0)
        xp.repeat(none, 2, axis=0); xp.roll(x, 5); xp.roll(x, (1, -2), axis=(0, 2)); xp.roll(i, 1, axis=(0, 1))
        xp.roll(none, 1, axis=0); xp.tile(u, (2, 2)); xp.unstack(i, axis=1); xp.unstack(none); xp.split(x, 2, axis=-1)
        xp.split(u, [1, 9]); xp.swapaxes(x, 0, -1); xp.ravel(i); xp.take(x, xp.asarray([2, -1]), axis=1)
        xp.take(u, [0, 3]); xp.take(u, 1); xp.take_along_axis(i, xp.argsort(i, stable=True), axis=-1)
        xp.take_along_axis(i, xp.asarray([[-1, 0, 1, 2]]), axis=0)
    """,
    "reductions": """
        xp.sum(x); xp.sum(x, axis=(0, -1), keepdims=True); xp.sum(i); xp.sum(u); xp.sum(b, axis=0); xp.sum(none, axis=0)
        xp.sum(u, dtype=xp.uint8); xp.sum(x, axis=()); xp.prod(u[:3]); xp.prod(none); xp.prod(z, axis=1); xp.sum(s)
        xp.max(x, axis=1); xp.min(i); xp.max(v); xp.min(v); xp.max(b); xp.max(none, axis=1); xp.max(large)
        xp.sum(xp.maximum(large, 0)); xp.sum(xp.minimum(0, large)); xp.min(large); xp.mean(x, axis=0); xp.mean(i)
        xp.mean(b); xp.mean(z); xp.mean(none); xp.mean(xp.full(9000, 60, dtype=xp.float16))
        xp.var(x, axis=-1, correction=1); xp.std(i); xp.var(z); xp.std(x, axis=(0, 1), keepdims=True)
        xp.var(s, correction=1); xp.cumulative_sum(u); xp.cumulative_sum(i, axis=1, include_initial=True)
        xp.cumulative_prod(x, axis=0); xp.cumulative_prod(u, include_initial=True); xp.cumsum(b); xp.cumprod(i[0])
        xp.cumulative_sum(none, axis=0); xp.all(b, axis=0); xp.any(x, axis=(1, 2)); xp.all(none); xp.any(none)
        xp.all(v); xp.all(z * 1j - z.real * 1j); xp.diff(x); xp.diff(i, n=2, axis=0); xp.diff(b)
        xp.diff(i, prepend=i, append=z); xp.diff(v, append=1.0); xp.diff(u, prepend=0)
    """,
    "searching": """
        xp.argmax(x); xp.argmin(i, axis=0, keepdims=True); xp.argmax(v); xp.argmin(v); xp.argmax(u); xp.argmax(b)
        xp.argmax(large); xp.count_nonzero(b, axis=1); xp.count_nonzero(v); xp.nonzero(b); xp.sort(x, axis=0)
        xp.sort(v); xp.argsort(v, stable=True); xp.sort(z); xp.sort(u, descending=True) => xp.sort(u)[::-1]
        xp.argsort(u, descending=True) => xp.asarray([0, 2, 1, 3]); xp.searchsorted(xp.sort(v), v)
        xp.searchsorted(xp.sort(u), i, side="right"); xp.searchsorted(u, u, sorter=xp.argsort(u))
        xp.searchsorted(u[:1], 3); xp.isin(i, i[0]); xp.isin(v, v, invert=True); xp.isin(3, u); xp.unique_all(u)
        xp.unique_counts(v); xp.unique_inverse(i); xp.unique_values(u) => xp.unique(u)
    """,
    "products": """
        xp.matmul(x, m); x @ u; u @ x.mT; i @ i.T; none @ x; xp.tensordot(x, z); xp.tensordot(x, i, axes=([1], [0]))
        xp.tensordot(u, u, axes=0); xp.vecdot(z, z); xp.vecdot(x, i, axis=-2); xp.dot(i, u)
        xp.einsum("bij,kj->bik", x, i); xp.linalg.outer(u, v); xp.linalg.cross(x, i, axis=-2); xp.linalg.matmul(m, m)
        xp.linalg.vecdot(x, u); xp.linalg.tensordot(x, i); xp.linalg.matrix_transpose(z)
    """,
    "linalg": """
        xp.linalg.cholesky(spd); xp.linalg.cholesky(xp.triu(spd), upper=True); xp.linalg.cholesky(xp.tril(spd))
        xp.linalg.det(m); xp.linalg.det(i[:, :3]); xp.linalg.slogdet(m); xp.linalg.slogdet(z[:, :3]); xp.linalg.inv(m)
        xp.linalg.eigvalsh(m); xp.linalg.eigh(spd).eigenvalues; abs(xp.linalg.eigh(spd).eigenvectors)
        xp.sort(abs(xp.linalg.eigvals(m))); abs(xp.linalg.eig(z[:, :3]).eigenvectors); xp.linalg.diagonal(x, offset=1)
        xp.linalg.trace(i); xp.linalg.trace(x, offset=-1); xp.linalg.solve(m, spd); xp.linalg.solve(m, u)
        xp.linalg.pinv(z); xp.linalg.pinv(m, rtol=0.5); xp.linalg.matrix_rank(m)
        xp.linalg.matrix_rank(m * 1e-9, rtol=0.5); xp.linalg.matrix_rank(xp.ones((3, 4))); xp.linalg.matrix_power(m, 3)
        xp.linalg.matrix_power(i[:, :3], -2); xp.linalg.matrix_power(i[:, :3], 0); xp.linalg.qr(m.mT[..., :3])
        xp.linalg.qr(z, mode="complete").R; xp.linalg.svd(z, full_matrices=False).S; abs(xp.linalg.svd(m).U)
        xp.linalg.svdvals(i); xp.linalg.vector_norm(x)
        [xp.linalg.vector_norm(z, axis=1, ord=p) for p in (0, 1, 3, -1, xp.inf, -xp.inf)]; xp.linalg.vector_norm(i)
        xp.linalg.vector_norm(x, axis=(0, 2), keepdims=True); xp.linalg.vector_norm(large, ord=xp.inf)
        xp.linalg.norm(x); [xp.linalg.matrix_norm(m, ord=p) for p in ("fro", "nuc", 1, -1, 2, -2, xp.inf)]
        xp.linalg.norm(z, 2); xp.linalg.norm(x, 1, axis=(2, 0), keepdims=True); xp.linalg.norm(x, axis=-1)
        xp.linalg.norm(u, 1)
    """,
    "fft": """
        xp.fft.fft(z); xp.fft.fft(i, n=6, axis=0); xp.fft.ifft(z, norm="ortho"); xp.fft.rfft(x, n=3); xp.fft.irfft(z)
        xp.fft.irfft(z, n=7, axis=0, norm="forward"); xp.fft.hfft(z); xp.fft.hfft(z, n=5, norm="ortho"); xp.fft.ihfft(m)
        xp.fft.ihfft(m, n=5, norm="forward"); xp.fft.fftn(z); xp.fft.ifftn(z, s=(2, -1), axes=(1, 0)); xp.fft.rfftn(m)
        xp.fft.irfftn(z); xp.fft.irfftn(z, s=(4, 5), axes=(0, 1)); xp.fft.fftn(four); xp.fft.rfftn(four, norm="ortho")
        xp.fft.irfftn(four * 1j + four); xp.fft.fftfreq(5); xp.fft.fftfreq(6, d=0.1); xp.fft.rfftfreq(7, d=2)
        xp.fft.fftfreq(4, dtype=xp.float32) => xp.fft.fftfreq(4).astype(xp.float32); xp.fft.fftshift(i)
        xp.fft.ifftshift(x, axes=1); xp.fft.fftshift(x, axes=(0, -1))
    """,
    "methods": """
        x.sum(0); x.mean(axis=1, keepdims=True); x.std(ddof=1); x.var(); x.max(-1); i.min(); u.prod(); b.all(); b.any(1)
        x.argmax(1); x.argmin(); x.argsort(); u.cumsum(); x.cumprod(0); x.reshape(6, 4); x.reshape((-1,)); x.T; x.mT
        x.transpose(1, 0, 2); x.transpose((2, 0, 1)); x.transpose(); u.transpose(0); x.swapaxes(0, 1); x.flatten()
        x.ravel(); x[:1].squeeze(); u.repeat(2); z.conj(); z.real; z.imag; x.clip(0, 1); x.round(1); i.dot(u)
        u.take([1]); b.nonzero(); x.copy(); list(i); np.sum(x, axis=0); np.mean(x); np.std(x); np.max(x)
        np.reshape(x, (4, 6)); np.transpose(x)
    """,
}


@pytest.mark.parametrize("table", TABLES)
def test_agrees_with_numpy(table):
    texts = [text.strip() for text in TABLES[table].replace("\n", ";").split(";") if text.strip()]
    expressions = [tuple(text.split(" => ")) if " => " in text else text for text in texts]
    assert_expressions_agree(expressions, ARRAYS, ulps=1000 if table == "linalg" else 32)


@pytest.mark.parametrize("part", ["", "linalg", "fft"])
def test_has_every_name_and_parameter_of_the_standard(part):
    ours, standard = (getattr(module, part) if part else module for module in (xp, array_api_strict))
    for name in {*standard.__all__, *(["eig", "eigvals"] if part == "linalg" else [])} - {"Device", "__version__"}:
        if "strict" in name.lower():
            continue
        assert name in ours.__all__
        if inspect.isfunction(getattr(standard, name)):
            have = inspect.signature(getattr(ours, name)).parameters
            for position, need in enumerate(inspect.signature(getattr(standard, name)).parameters.values()):
                if need.kind in (need.KEYWORD_ONLY, need.POSITIONAL_OR_KEYWORD):
                    assert have[need.name].kind != need.POSITIONAL_ONLY, (name, need.name)
                if need.kind == need.POSITIONAL_OR_KEYWORD:
                    assert list(have)[position] == need.name, (name, need.name)


def test_inspection():
    info = xp.__array_namespace_info__()
    x = xp.ones(2, device=info.default_device())
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is xp
    assert info.devices() == (x.device,) and x.to_device(x.device) is x
    assert info.default_dtypes() == np.__array_namespace_info__().default_dtypes()
    assert info.dtypes(kind=("bool", "integral")) == np.__array_namespace_info__().dtypes(kind=("bool", "integral"))
    assert info.capabilities() == np.__array_namespace_info__().capabilities()
    assert xp.isdtype(xp.bfloat16, "real floating") and not xp.isdtype(xp.bool, ("numeric", xp.int8))
    assert xp.finfo(xp.complex64)[:2] == (32, 2.0**-23) and type(xp.finfo(x).max) is float
    assert xp.iinfo(xp.uint64).max == 2**64 - 1
    assert xp.broadcast_shapes((3, 1), (4,)) == (3, 4)


def test_creation_allocates_nothing():
    executions = lazyhlo.metrics()["executions"]
    assert (xp.zeros((2**20, 2**20)) + xp.arange(2**20)).shape == (2**20, 2**20)
    assert lazyhlo.metrics()["executions"] == executions


def test_new_bounds_and_shifts_compile_nothing():
    compiles = []
    for k in range(4):
        assert_all_agree(
            {"": [module.roll(module.arange(k, k + 5), k) * module.linspace(k, 9, 5) for module in (xp, np)]}
        )
        compiles.append(lazyhlo.metrics()["compiles"])
    assert len(set(compiles)) == 1


def test_a_shift_beyond_32_bits():
    np.testing.assert_array_equal(xp.roll(xp.arange(3), 2**40 + 1), np.roll(np.arange(3), 2**40 + 1))
