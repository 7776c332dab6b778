"""Teaching Flax's serialisation and Orbax about lazy tensors, if and when the program imports them."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from typing import Any

import numpy as np

from lazyhlo.frontend.handles import Handle, as_node
from lazyhlo.runtime.lazy import steps


def _teach_flax(serialization: Any, tensor: type[Handle]) -> None:
    serialization.register_serialization_state(tensor, np.asarray, lambda _, state: tensor._from(state), override=True)


def _teach_orbax(orbax: Any, tensor: type[Handle]) -> None:
    class Handler(orbax.type_handlers.NumpyHandler):  # type: ignore[name-defined]
        """Saves a tensor as a NumPy array, so that the checkpoint also opens without lazyhlo."""

        is_registered = False

        def typestr(self) -> str:
            # Orbax refuses to register a second handler under the same name.
            return super().typestr() if self.is_registered else "lazyhlo"  # type: ignore[no-any-return]

        async def serialize(self, values: Sequence[Any], *rest: Any, **options: Any) -> Any:
            steps.compute(map(as_node, values))
            return await super().serialize(list(map(np.asarray, values)), *rest, **options)

    orbax.type_handlers.register_type_handler(tensor, handler := Handler())
    handler.is_registered = True
    # `StandardCheckpointer` checks the target of a restore against this list, and has no way to extend it.
    orbax.checkpoint_utils.STANDARD_ARRAY_TYPES += (tensor,)


class _AfterImport:
    """Finds modules as Python would, and calls a function on each once it has run."""

    def __init__(self, lessons: dict[str, Callable[[Any, type[Handle]], None]], tensor: type[Handle]) -> None:
        self._lessons, self._tensor, self._sought = lessons, tensor, set[str]()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._lessons or name in self._sought:
            return None
        self._sought.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._sought.discard(name)
        if spec is not None:
            run = spec.loader.exec_module

            def run_and_teach(module: Any) -> None:
                run(module)
                if module.__name__ in self._lessons:
                    self._lessons.pop(module.__name__)(module, self._tensor)

            spec.loader.exec_module = run_and_teach
        return spec  # type: ignore[no-any-return]


def teach_libraries(tensor: type[Handle]) -> None:
    """Importing them here would cost every program seconds."""
    lessons: dict[str, Any] = {"flax.serialization": _teach_flax, "orbax.checkpoint": _teach_orbax}
    for name in lessons.keys() & sys.modules.keys():
        lessons.pop(name)(sys.modules[name], tensor)
    sys.meta_path.insert(0, _AfterImport(lessons, tensor))
