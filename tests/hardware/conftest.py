import jax
import pytest

import lazyhlo
from lazyhlo.runtime import targets


@pytest.fixture
def mock_gpu(monkeypatch):
    """The second CPU device stands in for the target `gpu`."""
    device, find = jax.devices("cpu")[1], targets._find_target
    monkeypatch.setattr(
        targets, "_find_target", lambda name: targets.Target(name, (device,)) if name == "gpu" else find(name)
    )
    with lazyhlo.configure():
        yield device
