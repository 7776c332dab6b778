"""The dialect and the passes, as `xdsl-opt` finds them. It loads this for every run, so the work is put off."""

from collections.abc import Callable
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.transforms import get_all_passes
from xdsl.universe import Universe

from lazyhlo.passes.framework.built_in import BUILT_IN, built_in_pass


def _dialect() -> Dialect:
    from lazyhlo.ir.dialect import lazy_dialect
    from lazyhlo.passes.framework.registry import load_installed

    load_installed()
    return lazy_dialect()


def _pass(name: str, name_in_xdsl: str) -> type[ModulePass]:
    base = built_in_pass(name)

    def apply(self: ModulePass, ctx: Context, op: ModuleOp) -> None:
        """`xdsl-opt` goes round the manager, which would keep the results in their memory spaces."""
        from lazyhlo.passes.framework.kept_spaces import keep_result_spaces, result_spaces

        spaces = result_spaces(op)
        base.apply(self, ctx, op)
        keep_result_spaces(op, spaces)

    return type(base.__name__, (base,), {"name": name_in_xdsl, "__doc__": base.__doc__, "apply": apply})


def _passes() -> dict[str, Callable[[], type[ModulePass]]]:
    """A name that xDSL has too would stop every run of `xdsl-opt`, so those get a prefix."""
    taken = get_all_passes()
    spellings = {f"lazy-{name}" if name in taken else name: name for name in BUILT_IN}
    return {spelling: partial(_pass, name, spelling) for spelling, name in spellings.items()}


UNIVERSE = Universe(all_dialects={"lazy": _dialect}, all_passes=_passes())
