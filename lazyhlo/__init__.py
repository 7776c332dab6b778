"""lazyhlo: a lazy-tensor compiler whose every decision is a Python pass.

Each public name is imported on first use, so that running passes on lazy text never loads JAX.
"""

import importlib
import os
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Error": "lazyhlo.ir.errors",
    "Executable": "lazyhlo.runtime.executable",
    "asarray": "lazyhlo.numpy",
    "clear_caches": "lazyhlo.ir.caches",
    "compile": "lazyhlo.runtime.compiler",
    "configure": "lazyhlo.runtime.lazy.configuration",
    "jit": "lazyhlo.frontend.jit.function",
    "kernel": "lazyhlo.frontend.kernel",
    "load": "lazyhlo.runtime.programs",
    "mark_step": "lazyhlo.runtime.lazy.steps",
    "metrics": "lazyhlo.runtime.lazy.metrics",
    "parse": "lazyhlo.runtime.programs",
    "profile": "lazyhlo.tools.profiling.profiler",
    "shard": "lazyhlo.frontend.placement",
    "to_jax": "lazyhlo.frontend.to_jax.function",
    "to_memory": "lazyhlo.frontend.placement",
    "trace": "lazyhlo.frontend.jit.graphs",
    "why_recompiled": "lazyhlo.runtime.lazy.recompiles",
}
__all__ = sorted(_HOMES)

# In a checkout the subpackages stand beside this folder, and it hides an installed copy from `python -m`.
if not os.path.isdir(os.path.join(__path__[0], "ir")) and os.path.isdir(os.path.join(__path__[0], "..", "lowering")):
    __path__.append(os.path.dirname(__path__[0]))


def __getattr__(name: str) -> Any:
    if name == "numpy":
        return importlib.import_module("lazyhlo.numpy")
    if name not in _HOMES:
        raise AttributeError(f"module 'lazyhlo' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
