"""Allocations that fail. None of the large ones is ever made."""

import contextlib
import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from recorder_probes import assert_all, filled, output_of, start_python

import lazyhlo
import lazyhlo.numpy as xp

# A terabyte of complex numbers, in few enough elements for every jaxlib to compile.
HUGE = (2**18, 2**18 - 1)


def huge():
    return xp.broadcast_to(filled(1, (), np.complex128), HUGE)


@contextlib.contextmanager
def short_of_memory():
    with pytest.raises(MemoryError) as error:
        yield
    assert isinstance(error.value, lazyhlo.Error)


@lazyhlo.jit
def with_huge_temporaries(x):
    start = jnp.full(HUGE, x.sum(), np.complex128)
    end = jax.lax.while_loop(lambda y: y[0, 0].real < 0, lambda y: y + y[::-1], start)
    return x + end[1, 1].real


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("excess", [lambda w: huge(), with_huge_temporaries])
def test_a_step_that_cannot_allocate_loses_nothing(mesh, excess, is_split):
    w = filled(1, dtype=np.float64)
    if is_split:
        w = lazyhlo.shard(w, NamedSharding(mesh, PartitionSpec("data")))
    w = w * 2
    kept = excess(w)
    with short_of_memory():
        lazyhlo.mark_step()
    for _ in range(2):
        w += 1
        lazyhlo.mark_step()
    assert_all(w, 4)
    with short_of_memory():
        kept.block_until_ready()


@pytest.mark.parametrize(
    "read",
    [
        np.asarray,
        repr,
        jnp.asarray,
        np.from_dlpack,
        pickle.dumps,
        lambda x: x.__array__(copy=False),
        lambda x: copy.copy(x).tolist(),
    ],
)
def test_every_read_of_what_cannot_be_allocated_raises(read):
    with short_of_memory():
        read(huge())


def test_an_upload_that_cannot_be_allocated_raises():
    with short_of_memory():
        lazyhlo.to_memory(np.broadcast_to(np.complex128(1), HUGE), "device")


def test_a_program_that_cannot_allocate_leaves_its_donated_inputs():
    with jax.enable_x64(True):
        x = jnp.ones(4) * 2
        text = jax.jit(lambda x: (x + 1, jnp.full(HUGE, x[0], np.complex128))).lower(x).as_text()
    with short_of_memory():
        lazyhlo.compile(lazyhlo.parse(text), donate="all")(x)
    assert_all(x, 2)


def test_under_a_limit_a_step_either_runs_or_loses_nothing():
    source = """
        import os, resource
        import numpy as np
        import lazyhlo, lazyhlo.numpy as xp

        def step():
            global w
            w = w + 1
            wide = xp.broadcast_to(w[0], (8 * 2**20,))
            lazyhlo.mark_step()

        w = xp.asarray(np.zeros(2**18, np.float32))
        for count in range(1, 3):
            step()
        outcomes = set()
        for mebibytes in [*range(16, 44, 2), 400]:
            used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
            resource.setrlimit(resource.RLIMIT_AS, (used + mebibytes * 2**20, resource.RLIM_INFINITY))
            try:
                step()
                outcomes.add("ran")
            except MemoryError as error:
                outcomes.add("refused" if isinstance(error, lazyhlo.Error) else "foreign")
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
            count += 1
            assert (np.asarray(w) == count).all()
        print(*sorted(outcomes))
    """
    assert output_of(start_python(source))[0] == "ran refused"
