"""On a TPU a Python callback is no op of its own: the program sends its operands to the host and receives its results.

Each send and receive has a channel, which must be the only one of that number in the program. So these ops are marked
with their callback's index, and the callbacks are tied to channels only once the program is whole.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

from xdsl.ir import Operation

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.runtime import jax_adapter

_MARK = "lazy.callback"
_RENDEZVOUS = re.compile(r'(?<=_xla_host_transfer_rendezvous = ")[0-9]+')


def mark_transfers(root: Operation, channels: Sequence[Collection[int]]) -> None:
    """Mark each send and receive with the index of its callback. `channels` are those of each callback."""
    owners = {channel: index for index, own in enumerate(channels) for channel in own}
    for op in walk(root) if owners else ():
        if isinstance(op, ops.SendOp | ops.RecvOp) and op.attrs.is_host_transfer and _channel(op) in owners:
            _assign(op, owners[_channel(op)], _channel(op))


def transfer_owner(op: Operation) -> int | None:
    """The index of the callback that `op` sends to or receives from, if it does."""
    mark = dict(op.attrs.extra).get(_MARK) if isinstance(op, ops.SendOp | ops.RecvOp) else None
    return None if mark is None else int(mark.partition(" ")[0])


def shift_transfer(op: LazyOp, callbacks: int, channels: int) -> None:
    """Move a marked op past that many callbacks and channels."""
    if (owner := transfer_owner(op)) is not None:
        _assign(op, owner + callbacks, _channel(op) + channels)


def last_channel(root: Operation) -> int:
    return max((_channel(op) for op in walk(root) if transfer_owner(op) is not None), default=0)


def host_callbacks(root: Operation, functions: Sequence[Callable[..., Any]], client: Any) -> list[Any]:
    """What the compiler takes for `functions`: each tied to its channels if it has any, and otherwise as it is."""
    transfers: dict[int, tuple[dict[int, Any], dict[int, Any]]] = defaultdict(lambda: ({}, {}))
    for op in walk(root) if functions else ():
        if (owner := transfer_owner(op)) is not None:
            is_received = isinstance(op, ops.RecvOp)
            type_ = tensor_of(op.results[0] if is_received else op.operands[0])
            transfers[owner][is_received][_channel(op)] = (dtypes.NUMPY[type_.dtype], type_.shape)
    return [
        jax_adapter.callback_on_channels(client, function, *transfers[index]) if index in transfers else function
        for index, function in enumerate(functions)
    ]


def _channel(op: LazyOp) -> int:
    return int(op.attrs.channel_handle[0])


def _assign(op: LazyOp, owner: int, channel: int) -> None:
    attrs = op.attrs.replace(channel_handle=(channel, op.attrs.channel_handle[1]))
    entries = {name: _RENDEZVOUS.sub(str(channel), text) for name, text in attrs.entries()}
    op.attrs = Attrs.read(type(op), entries | {_MARK: f"{owner} : i64"})
