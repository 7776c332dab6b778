import subprocess
import sys

import flax.serialization
import numpy as np
import orbax.checkpoint as orbax
import pytest

import lazyhlo


@pytest.fixture
def weights():
    return {"layer": {"w": lazyhlo.asarray(np.arange(3, dtype=np.float32)) + 1}}


def test_flax_saves_and_restores_lazy_tensors(weights):
    restored = flax.serialization.from_bytes(weights, flax.serialization.to_bytes(weights))["layer"]["w"]
    assert type(restored) is type(weights["layer"]["w"]) and np.asarray(restored).tolist() == [1, 2, 3]


@pytest.mark.parametrize("kind", [orbax.StandardCheckpointer, orbax.PyTreeCheckpointer])
def test_orbax_saves_lazy_tensors_and_restores_like_them(kind, weights, tmp_path):
    with kind() as checkpointer:
        checkpointer.save(tmp_path / "step", weights)
    for target in ([], [weights]):
        assert np.asarray(kind().restore(tmp_path / "step", *target)["layer"]["w"]).tolist() == [1, 2, 3]


def test_a_library_may_be_imported_after_the_tensors_were_made():
    program = """
import sys, lazyhlo
x = lazyhlo.asarray([1, 2]) + 1
assert "flax" not in sys.modules
from flax.serialization import msgpack_restore, to_bytes
print(msgpack_restore(to_bytes({"x": x}))["x"])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[2 3]\n"
