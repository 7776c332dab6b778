"""Refuse a program that was exported for other platforms, and take the branch of the target in one for several.

    %i = lazy.platform_index {platforms = "cuda,cpu", dtype = i32}      becomes, on the CPU,    %i = lazy.constant 1

A compilation starts with this pass, whatever its pipeline, if its program names platforms.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.errors import Error, Position
from lazyhlo.ir.module import module_attributes, walk
from lazyhlo.ir.text.syntax import quote
from lazyhlo.ir.xdsl_adapter import erase_op, position_of
from lazyhlo.passes.framework.rewriting import insert_before
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.target import target

_PLATFORMS = "lazy.platforms"


@dataclass(frozen=True)
class SettlePlatform(ModulePass):
    """Take the target's branch in a program that was exported for several platforms."""

    name = "settle-platform"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if allowed := dict(module_attributes(op)).get(_PLATFORMS):
            _index_among(allowed.strip('"'))
        for index in walk(op):
            if type(index) is ops.PlatformIndexOp:
                number = _index_among(index.attrs.platforms, position_of(index))
                value = np.array(number, dtypes.NUMPY[index.attrs.dtype])
                index.result.replace_all_uses_with(insert_before(index, ops.ConstantOp, value=value)[0])
                erase_op(index)
                count("indices settled")


def restrict_to_platforms(module: ModuleOp, platforms: Sequence[str]) -> None:
    module.attributes[_PLATFORMS] = StringAttr(quote(",".join(platforms)))


def names_platforms(module: ModuleOp) -> bool:
    return _PLATFORMS in module.attributes or ops.PlatformIndexOp in map(type, walk(module))


def _index_among(listed: str, position: Position | None = None) -> int:
    name, platforms = target().export_name, listed.split(",")
    if name not in platforms:
        advice = f"export it again with '{name}' among its platforms"
        raise Error(f"the program was exported for {' and '.join(platforms)}, not for {name}; {advice}", position)
    return platforms.index(name)
