"""What every check imports. It starts no backend, so the checks can be forked from one process that has done it."""

import importlib
from contextlib import suppress

# In a broken installation, the first check meets the same error and reports it.
with suppress(Exception):
    for name in ("lazyhlo.numpy", "lazyhlo.runtime.compiler", "lazyhlo.frontend.jit.function"):
        importlib.import_module(name)
