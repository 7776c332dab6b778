"""lazyhlo's own passes. `passes/fit_memory.py` holds `fit-memory`, so adding a pass is adding a file."""

import importlib
import pkgutil
from functools import cache

from xdsl.passes import ModulePass

from lazyhlo import passes

BUILT_IN = tuple(
    module.name.replace("_", "-")
    for module in pkgutil.iter_modules(passes.__path__)
    if not module.ispkg and module.name != "pipeline"
)


@cache
def built_in_pass(name: str) -> type[ModulePass]:
    """Import the file of a pass in `BUILT_IN`, and give its class."""
    members = vars(importlib.import_module(f"{passes.__name__}.{name.replace('-', '_')}")).values()
    return next(member for member in members if isinstance(member, type) and vars(member).get("name") == name)


def is_built_in(pass_: ModulePass) -> bool:
    return type(pass_).__module__.startswith("lazyhlo.")
