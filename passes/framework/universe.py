"""The dialect and the passes, as `xdsl-opt` finds them. It loads this for every run, so the work is put off."""

from collections.abc import Callable
from functools import partial

from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.transforms import get_all_passes
from xdsl.universe import Universe

PASS_NAMES = (
    "infer-shapes",
    "erase-shapes",
    "inline",
    "canonicalize",
    "cse",
    "dce",
    "place-memory",
    "fit-memory",
    "alias-buffers",
    "tuplify-params",
    "guard-xla",
)


def _dialect() -> Dialect:
    from lazyhlo.ir.dialect import lazy_dialect
    from lazyhlo.passes.framework.registry import load_installed

    load_installed()
    return lazy_dialect()


def _pass(name: str, name_in_xdsl: str) -> type[ModulePass]:
    from lazyhlo.passes.framework.registry import BUILT_IN

    return type(BUILT_IN[name].__name__, (BUILT_IN[name],), {"name": name_in_xdsl, "__doc__": BUILT_IN[name].__doc__})


def _passes() -> dict[str, Callable[[], type[ModulePass]]]:
    """A name that xDSL has too would stop every run of `xdsl-opt`, so those get a prefix."""
    taken = get_all_passes()
    spellings = {f"lazy-{name}" if name in taken else name: name for name in PASS_NAMES}
    return {spelling: partial(_pass, name, spelling) for spelling, name in spellings.items()}


UNIVERSE = Universe(all_dialects={"lazy": _dialect}, all_passes=_passes())
