"""Acting on a module as soon as it has been imported, without importing it."""

import sys
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(names: Collection[str], action: Callable[[str], None]) -> None:
    """Call `action` with each of these modules' names: now if it is loaded, and after each time that it is run."""
    sys.meta_path.insert(0, _Finder(names, action))
    for name in names:
        if sys.modules.get(name):
            action(name)


class _Finder:
    def __init__(self, names: Collection[str], action: Callable[[str], None]) -> None:
        self.names, self.action = names, action

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.names:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec, self.action)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands for a module's own loader until the module is run."""

    def __init__(self, spec: ModuleSpec, action: Callable[[str], None]) -> None:
        self.spec, self.action = spec, action
        self.loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self.spec.loader = module.__loader__ = self.loader
        self.loader.exec_module(module)
        self.action(self.spec.name)
