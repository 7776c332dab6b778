"""The accelerator `"lazyhlo"` for Lightning's `Trainer` and `Fabric`, under each of their package names."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from lazyhlo.frontend.torch.torch_adapter import DEVICE, NAME
from lazyhlo.runtime.errors import LazyRuntimeError


class Accelerator:
    """Lightning's interface, without the base class, which differs between its packages."""

    def setup_device(self, device: torch.device) -> None:
        if device.type != NAME:
            raise LazyRuntimeError(f"the {NAME} accelerator needs a strategy on its device, not on {device}")

    def teardown(self) -> None:
        """There is nothing to release."""

    def get_device_stats(self, device: torch.device) -> dict[str, Any]:
        return dict(torch.accelerator.memory_stats())

    @staticmethod
    def parse_devices(devices: Any) -> int:
        if devices not in (1, "1", -1, "-1", [0], (0,), "0,"):
            raise LazyRuntimeError(f"there is one {NAME} device, so devices={devices!r} cannot be had")
        return 1

    @staticmethod
    def get_parallel_devices(devices: Any) -> list[torch.device]:
        return [DEVICE]

    @staticmethod
    def auto_device_count() -> int:
        return 1

    @staticmethod
    def is_available() -> bool:
        return True

    @staticmethod
    def name() -> str:
        return NAME

    def __reduce__(self) -> tuple[Any, ...]:
        return _make, (type(self).__bases__[1],)


def _make(base: type) -> Accelerator:
    return _deriving_from(base)()  # type: ignore[no-any-return]


def _deriving_from(base: type) -> type:
    return type("LazyhloAccelerator", (Accelerator, base), {})


def registered(package: str, registry: Any) -> Any:
    """Enter the accelerator in the registry of `package`."""
    base = importlib.import_module(f"{package}.accelerators.accelerator").Accelerator
    registry.register(NAME, _deriving_from(base), description="The lazyhlo device")
    return registry


def strategy_on_the_device(choose: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(choose)
    def chosen(connector: Any) -> Any:
        strategy = choose(connector)
        if isinstance(connector.accelerator, Accelerator) and not isinstance(strategy, str):
            return type(strategy)(device=DEVICE)
        return strategy

    return chosen


def precision_on_the_device(choose: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(choose)
    def chosen(connector: Any) -> Any:
        plugin = choose(connector)
        if isinstance(connector.accelerator, Accelerator) and getattr(plugin, "device", None) == "cuda":
            return type(plugin)(plugin.precision, NAME)
        return plugin

    return chosen
