"""Tokens, and the ops that they order: those that talk to the host or to another device."""

from collections.abc import Sequence

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.errors import require
from lazyhlo.ir.fields import Bool, Int, IntRows, Members, MlirText, String, optional
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import Operand, OperandGroup
from lazyhlo.ir.ops.constraints import check_type
from lazyhlo.ir.types import TOKEN, Tensor, show_types

_CHANNEL = Members("channel_handle", prefix="#stablehlo.channel_handle", members=(Int("handle"), Int("type")))
CHANNEL = optional(_CHANNEL)

# XLA allocates a table up to the highest id.
_MOST_PROCESSES = 2**20
_DEVICE_TO_DEVICE, _DEVICE_TO_HOST, _HOST_TO_DEVICE = 1, 2, 3


class AfterAllOp(LazyOp):
    """A token that is ready once all the given ones are."""

    name = "lazy.after_all"
    inputs = OperandGroup()
    takes_any_type = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        for index, operand in enumerate(operands):
            check_type(f"operand {index}", operand, TOKEN)
        return [TOKEN]


class CreateTokenOp(LazyOp):
    """A new token, as older programs spell `after_all` without operands."""

    name = "lazy.create_token"
    arity = 0
    takes_any_type = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return [TOKEN]


class TransmitOp(LazyOp):
    takes_any_type = True
    effectful = True


class InfeedOp(TransmitOp):
    """Takes a token and reads from the infeed queue. It declares its results: tensors, then a token."""

    name = "lazy.infeed"
    token = Operand()
    infeed_config = String(default="")
    layout = optional(MlirText())

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_type("its operand", operands[0], TOKEN)
        return None


class OutfeedOp(TransmitOp):
    """Takes tensors and a token, writes the tensors to the outfeed queue, and gives a token."""

    name = "lazy.outfeed"
    inputs = OperandGroup()
    token = Operand()
    outfeed_config = String(default="")

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        _check_tensors_then_token(operands)
        return [TOKEN]


class ChannelOp(TransmitOp):
    channel_handle = _CHANNEL
    is_host_transfer = Bool(default=False)
    source_target_pairs = optional(IntRows())


class SendOp(ChannelOp):
    """Takes tensors and a token, sends the tensors over a channel, and gives a token."""

    name = "lazy.send"
    inputs = OperandGroup()
    token = Operand()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        _check_tensors_then_token(operands)
        _check_channel(attrs, _DEVICE_TO_HOST)
        return [TOKEN]


class RecvOp(ChannelOp):
    """Takes a token and receives over a channel. It declares its results: tensors, then a token."""

    name = "lazy.recv"
    token = Operand()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_type("its operand", operands[0], TOKEN)
        _check_channel(attrs, _HOST_TO_DEVICE)
        return None


def check_pairs(pairs: Sequence[Sequence[int]]) -> None:
    shown = list(map(list, pairs))
    require(
        all(len(pair) == 2 for pair in pairs), f"needs [source, target] pairs in source_target_pairs, but has {shown}"
    )
    for role, ids in zip(("source", "target"), zip(*pairs, strict=True), strict=False):
        check_process_ids(f"each {role}", ids)
        require(len(set(ids)) == len(ids), f"repeats a {role} in source_target_pairs = {shown}")


def check_process_ids(what: str, ids: Sequence[int]) -> None:
    for id_ in ids:
        require(0 <= id_ < _MOST_PROCESSES, f"needs {what} to be from 0 to {_MOST_PROCESSES - 1}, but has {id_}")


def _check_tensors_then_token(operands: Operands) -> None:
    fits = operands and operands[-1] is TOKEN and all(isinstance(operand, Tensor) for operand in operands[:-1])
    require(fits, f"takes tensors and then a token, but has ({show_types(operands)})")


def _check_channel(attrs: Attrs, host_type: int) -> None:
    wanted, peer = (host_type, "the host") if attrs.is_host_transfer else (_DEVICE_TO_DEVICE, "another device")
    given = attrs.channel_handle[1]
    require(given == wanted, f"needs a channel of type {wanted} to reach {peer}, but has one of type {given}")
    check_pairs(attrs.source_target_pairs or ())
