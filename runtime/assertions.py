"""Results that a program asserts to be true. StableHLO cannot raise, so the executable looks at them after the run."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.errors import Error
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.signature import Port
from lazyhlo.ir.text.syntax import quote, unquote
from lazyhlo.ir.types import Tensor, Type
from lazyhlo.runtime.room import wait_for

_MARK = "lazy.assert"
ASSERTION_TYPE = Tensor((), "i1")


def mark_assertions(module: ModuleOp, messages: Sequence[str]) -> None:
    """Make the graph's last results assertions, one for each message."""
    graph = graph_of(module)
    ports = graph.signature.results[: len(graph.returned) - len(messages)]
    graph.update_signature(results=(*ports, *(Port(extra=((_MARK, quote(message)),)) for message in messages)))


def count_plain_results(ports: Sequence[Port], types: Sequence[Type]) -> int:
    """How many results come before the assertions."""
    messages = [dict(port.extra).get(_MARK) for port in ports]
    count = messages.count(None)
    for message, type_ in zip(messages[count:], types[count:], strict=True):
        if message is None:
            raise Error(f"the results that have {_MARK} must come after all others")
        if type_ != ASSERTION_TYPE or not (message.startswith('"') and message.endswith('"')):
            raise Error(f"{_MARK} takes a string, on a result of type {ASSERTION_TYPE}; this has {message} on {type_}")
    return count


def check_assertions(ports: Sequence[Port], values: Sequence[Any]) -> None:
    """Wait for the run, and raise the message of the first assertion that is false."""
    for port, value in zip(ports, wait_for(values), strict=True):
        if not value:
            raise Error(unquote(dict(port.extra)[_MARK]))
