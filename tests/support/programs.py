"""Small programs, and plain jaxlib to compare lazyhlo with."""

import subprocess
import sys

import jax
import numpy as np
from jax._src.lib import xla_client
from jax.extend.backend import get_compile_options

import lazyhlo
from lazyhlo.passes.framework.manager import run_passes
from lazyhlo.passes.pipeline import as_pipeline


def stablehlo_of(function, *args, **jit_options):
    return jax.jit(function, keep_unused=True, **jit_options).lower(*args).as_text()


def after(pipeline, text):
    module = lazyhlo.parse(text)
    run_passes(module, as_pipeline(pipeline).passes)
    return module


def run_on_jaxlib(text, *arrays):
    device = jax.devices("cpu")[0]
    loaded = device.client.compile_and_load(text, xla_client.DeviceList((device,)), get_compile_options(1, 1))
    with jax.enable_x64(True):
        return [np.asarray(result) for result in loaded.execute([jax.device_put(x, device) for x in arrays])]


def bits(arrays):
    return [(np.asarray(x).dtype, np.shape(x), np.asarray(x).tobytes()) for x in arrays]


def many_parameters(count, attributes=lambda index: ""):
    """Lazy text that adds each of `count` parameters to itself."""
    parameters = ", ".join(f"%p{index}: tensor<4xf32> {attributes(index)}" for index in range(count))
    body = "".join(f"%r{index} = lazy.add %p{index}, %p{index}\n" for index in range(count))
    return f"lazy.graph @main({parameters}) {{\n{body}lazy.return {', '.join(f'%r{i}' for i in range(count))}\n}}"


def in_new_process(code, *args):
    done = subprocess.run([sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout
