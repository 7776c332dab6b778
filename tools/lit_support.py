"""The lit configuration, for lazyhlo's own tests and for those of a project that uses it."""

import atexit
import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
from typing import Any

# Matches a place in a shell command where no quote is open.
OUTSIDE_QUOTES = r"""(?=(?:[^"']|"[^"]*"|'[^']*')*$)"""

_INHERITED = ("PYTHONPATH", "HOME", "XLA_FLAGS", "JAX_PLATFORMS", "JAX_NUM_CPU_DEVICES", "CUDA_VISIBLE_DEVICES")


def tool_environment() -> dict[str, str]:
    """The environment variables with which this Python's commands run, whether or not it is activated."""
    inherited = {name: value for name, value in os.environ.items() if name in _INHERITED or name.startswith("TPU_")}
    return inherited | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])}


def configure_lit(config: Any) -> None:
    """Call this in a `lit.cfg.py`, and every `.mlir` file below it is a test that can run lazyhlo's commands."""

    from lit.formats import ShTest

    config.name = "lazyhlo" if config.name == "<unnamed>" else config.name
    config.test_format = ShTest()
    config.suffixes = {".mlir"}
    config.excludes = {"Inputs"}
    config.environment.update(tool_environment())
    config.substitutions += [(r"(?<![\w./-])FileCheck\b", "filecheck"), ("%python", shlex.quote(sys.executable))]
    # lit puts paths in as they are, and a folder's name may hold a space.
    config.substitutions += [(rf"%{letter}\b{OUTSIDE_QUOTES}", f'"%{letter}"') for letter in "sSpt"]
    # lit would leave its scratch files among the tests.
    config.test_exec_root = tempfile.mkdtemp(prefix="lazyhlo-lit-")
    atexit.register(shutil.rmtree, config.test_exec_root, ignore_errors=True)
