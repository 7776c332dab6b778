"""A program that was exported for certain platforms is compiled only for those, and takes the branch of its target."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp, StringAttr

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.errors import Error
from lazyhlo.ir.module import graph_of, module_attributes
from lazyhlo.ir.text.syntax import quote
from lazyhlo.ir.xdsl_adapter import erase_op, ops_of, position_of
from lazyhlo.runtime.targets import Target

_PLATFORMS = "lazy.platforms"


def restrict_to_platforms(module: ModuleOp, platforms: Sequence[str]) -> None:
    module.attributes[_PLATFORMS] = StringAttr(quote(",".join(platforms)))


def settle_platform(module: ModuleOp, target: Target) -> None:
    """Refuse a program that is not for `target`, and turn each `lazy.platform_index` into a constant."""
    graph = graph_of(module)
    if allowed := dict(module_attributes(module)).get(_PLATFORMS):
        _index_among(allowed.strip('"'), target)
    for op in ops_of(graph.body):
        if type(op) is ops.PlatformIndexOp:
            try:
                value = np.array(_index_among(op.attrs.platforms, target), dtypes.NUMPY[op.attrs.dtype])
            except Error as error:
                raise Error(error.message, position_of(op)) from None
            graph.body.insert_op_before(constant := ops.ConstantOp.build(value=value, location=op.location), op)
            op.result.replace_all_uses_with(constant.result)
            erase_op(op)


def _index_among(listed: str, target: Target) -> int:
    name, platforms = target.platform, listed.split(",")
    if name == "gpu":
        name = "rocm" if "rocm" in target.devices[0].client.platform_version.lower() else "cuda"
    if name not in platforms:
        raise Error(
            f"the program was exported for {' and '.join(platforms)}, not for {name}; "
            f"export it again with '{name}' among its platforms"
        )
    return platforms.index(name)
