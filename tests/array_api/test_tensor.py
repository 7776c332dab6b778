import copy
import operator
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from recorder_probes import output_of, start_python

import lazyhlo
import lazyhlo.numpy as xp


def test_python_conversions():
    x = xp.asarray([[1.5, -2.0]]) * 1
    assert (float(x[0, 0]), int(x[0, 1]), complex(x[0, 0]), bool(x[0, 0]), x[:, 1].item()) == (1.5, -2, 1.5, True, -2)
    assert operator.index(xp.asarray(2**40)) == 2**40
    assert (len(x), x.tolist(), x.nbytes, 1.5 in x, 7 in x) == (1, [[1.5, -2.0]], 16, True, False)
    assert (f"{x[0, 0]:.2f}", f"{x}", round(x[0, 0])) == ("1.50", "[[ 1.5 -2. ]]", 2)
    assert repr(x) == "LazyTensor([[ 1.5, -2. ]], dtype=float64)"
    assert repr(xp.zeros((0, 2), xp.int8)) == "LazyTensor([], shape=(0, 2), dtype=int8)"
    assert operator.eq(x, None) is False
    with pytest.raises(TypeError):
        hash(x)


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), xp.array, xp.positive],
)
def test_a_copy_is_independent(duplicate):
    x = xp.asarray([2**40, 1]) + 1
    y = duplicate(x)
    x += 1
    y[1] = 0
    lazyhlo.mark_step()
    assert x.tolist() == [2**40 + 2, 3] and y.tolist() == [2**40 + 1, 0]


def test_asarray_copies_only_when_it_must():
    x = xp.ones(2)
    assert xp.asarray(x) is xp.asarray(x, dtype=x.dtype, copy=False) is xp.astype(x, x.dtype, copy=False) is x
    assert xp.asarray(x, copy=True) is not x and xp.astype(x, x.dtype) is not x and xp.clip(x) is not x


def test_dlpack_shares_nothing_that_can_change():
    host = np.arange(4.0)
    x = xp.from_dlpack(host)
    pending = x * 2
    exported, viewed = np.from_dlpack(x), np.from_dlpack(x, copy=False)
    host[0] = exported[1] = 9
    x += 1
    lazyhlo.mark_step()
    assert (x.tolist(), pending.tolist(), viewed.tolist()) == ([1, 2, 3, 4], [0, 2, 4, 6], [0, 1, 2, 3])


def test_dlpack_with_pytorch():
    torch = pytest.importorskip("torch")
    for dtype in (torch.int64, torch.bfloat16):
        back = torch.from_dlpack(xp.from_dlpack(torch.arange(6, dtype=dtype).reshape(2, 3).T) * 2)
        assert back.dtype == dtype and back.tolist() == [[0, 6], [2, 8], [4, 10]]


def test_jax_arrays_are_operands_and_tracers_may_meet_a_tensor():
    x = xp.asarray([1.0, 2.0], xp.float32)
    assert isinstance(x + jnp.ones(2), xp.ndarray)
    assert jax.jit(lambda y, i: (x * y + x[i]).sum())(jnp.ones(2), 1) == 7


def test_other_numpy_functions_read():
    x = xp.asarray([8.0, 27.0])
    np.testing.assert_allclose(np.cbrt(x), [2, 3])
    assert np.add.reduce(x) == 35 and np.median(x) == 17.5 and np.allclose(x, [8, 27])


def test_a_pickled_tensor_has_its_operators_in_a_new_process():
    source = "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1])).sum() + 1)"
    assert output_of(start_python(source, pickle.dumps(lazyhlo.asarray(np.arange(3))).hex()))[0] == "4"
