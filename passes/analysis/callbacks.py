"""The custom calls by which a program of JAX's calls Python."""

import re

from xdsl.ir import Operation

from lazyhlo.ir import ops
from lazyhlo.ir.op import LazyOp

CALLBACK_INDEX = re.compile(r"\bindex = ([0-9]+)")
_CALLBACK_TARGET = re.compile(r"xla_(ffi_|buffer_)?(partitioned_)?python_\w+_callback")


def is_jax_callback(op: Operation) -> bool:
    return isinstance(op, ops.CustomCallOp) and bool(_CALLBACK_TARGET.match(op.attrs.call_target_name))


def callback_index(op: LazyOp) -> int | None:
    """Which of the program's Python functions one of JAX's callbacks names."""
    match = CALLBACK_INDEX.search(repr(op.attrs))
    return int(match[1]) if match else None
