import importlib.util
import os

import pytest

# Wherever libtpu is installed JAX may load it, and it must then ask no metadata server.
if importlib.util.find_spec("libtpu") and not os.environ.get("LAZYHLO_TEST_REAL_TPU"):
    os.environ.update(
        JAX_PLATFORMS="cpu",
        TPU_SKIP_MDS_QUERY="1",
        TPU_WORKER_HOSTNAMES="localhost",
        TPU_ACCELERATOR_TYPE="v5litepod-4",
        TPU_LOG_DIR="disabled",
    )

import jax

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_default_device", "cpu")


@pytest.fixture
def mesh():
    """Eight virtual devices, as data=2 by model=4."""
    import numpy as np

    return jax.sharding.Mesh(np.array(jax.devices("cpu")).reshape(2, 4), ("data", "model"))
