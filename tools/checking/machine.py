"""The hardware and software under test, and what its allocator says."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import Any, NamedTuple

import lazyhlo
from lazyhlo.runtime.room import capacity
from lazyhlo.runtime.targets import with_default_device
from lazyhlo.tools.checking.outcomes import NOT_APPLICABLE, Outcome, Setup, Verdict

_PACKAGES = re.compile("jax|(libtpu|numpy|torch|xdsl)$")
_SETTINGS = re.compile("XLA_(FLAGS|PYTHON_CLIENT_)|JAX_(PLATFORMS|ENABLE_X64|DEFAULT_)|NVIDIA_TF32_OVERRIDE")
_STATUS = Path("/proc/self/status")


class Usage(NamedTuple):
    """A device's memory, in bytes."""

    in_use: int
    peak: int
    """Since the process started."""
    limit: int


def describe(name: str | None) -> Outcome:
    target = with_default_device(name)
    (device,) = target.first(1)
    installed = {each.name or "": each for each in importlib.metadata.distributions()}
    packages = {package: installed[package].version for package in sorted(installed) if _PACKAGES.match(package)}
    figures = {
        "target": target.name,
        "device": device.device_kind,
        "devices": len(target.devices),
        "runtime": " ".join(device.client.platform_version.split()),
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "versions": {"lazyhlo": lazyhlo.__version__, "python": platform.python_version(), **packages},
        "environment": {variable: value for variable, value in os.environ.items() if _SETTINGS.match(variable)},
    }
    return Outcome(target.name, figures)


def device_of(setup: Setup) -> Any:
    return with_default_device(setup.target).first(1)[0]


def usage(setup: Setup) -> Usage:
    """The allocator's own figures. XLA's for the CPU keeps none, so there they are the process's resident memory."""
    if stats := device_of(setup).memory_stats():
        # A TPU counts a program's temporaries apart, as reserved.
        peak = stats["peak_bytes_in_use"] + stats.get("peak_bytes_reserved", 0)
        return Usage(stats["bytes_in_use"], peak, stats["bytes_limit"])
    if setup.target != "cpu" or not _STATUS.exists():
        raise Verdict("this allocator keeps no figures", NOT_APPLICABLE)
    kibibytes = dict(re.findall(r"(Vm\w+):\s*([0-9]+)", _STATUS.read_text()))
    return Usage(1024 * int(kibibytes["VmRSS"]), 1024 * int(kibibytes["VmHWM"]), capacity())
