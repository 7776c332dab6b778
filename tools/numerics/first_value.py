"""The first value that a pass changed. The ops that the pass left in place tie the two versions together."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from lazyhlo.ir.errors import Error, Position
from lazyhlo.ir.functions import FunctionOp, GraphOp
from lazyhlo.ir.module import Module, copy_op, graph_of, walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.signature import Port, Signature
from lazyhlo.ir.text.printer import value_names
from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.ir.verifier import ensure_types
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of, position_of
from lazyhlo.tools.numerics.interpreter import Array, Interpreter
from lazyhlo.tools.numerics.rounding import Slack, describe_difference

_MOST_BYTES_KEPT = 2**29


class Snapshot:
    """A copy of a module as it is now, which remembers what it is a copy of."""

    def __init__(self, module: ModuleOp) -> None:
        mapping: dict[SSAValue, SSAValue] = {}
        self.module = Module([copy_op(op, mapping) for op in ops_of(module.body.block)], module.attributes)
        self.copies: dict[Operation, Any] = dict(zip(walk(module), walk(self.module), strict=True))
        self.operands = {op: operands_of(op) for op in self.copies}
        ensure_types(self.module)
        self.graph = graph_of(self.module)
        self.signature = signature = self.graph.signature
        self.graph.signature = Signature((Port(),) * len(signature.parameters), (Port(),) * len(signature.results))
        self.code = hashlib.sha256(str(self.module).encode("utf-8", "surrogatepass")).digest()
        """Equal for versions that differ in their signature alone."""
        self.graph.signature = signature


class Site(NamedTuple):
    """An operand or a result of an op that both versions have."""

    index_among_values: int
    old: SSAValue
    new: SSAValue


def first_changed_value(
    before: Snapshot,
    after: Snapshot,
    interpreter: Callable[[Snapshot], Interpreter],
    inputs: Sequence[Array],
    limit: int,
) -> tuple[str, Position | None] | None:
    """Describe and locate the first value that differs between two versions of a program, if one can be found.

    Three runs, so that only digests and the first few values that differ are ever in memory.
    """
    sites = {
        op: _sites(op, before, after) for op in before.copies.keys() & after.copies.keys() if isinstance(op, LazyOp)
    }

    def visit(version: Snapshot, see: Callable[[Hashable, Site, Array], None]) -> None:
        at_copy, visits = {version.copies[op]: found for op, found in sites.items()}, Counter[Site]()

        def look(op: LazyOp, values: list[Any], first: int = 0) -> None:
            for site in at_copy.get(op, ()):
                if 0 <= site.index_among_values - first < len(values):
                    visits[site] += 1
                    see((site, visits[site]), site, np.asarray(values[site.index_among_values - first]))

        def watch(op: LazyOp, operands: list[Any], results: list[Any]) -> list[Any]:
            look(op, results, first=len(operands))
            return results

        with suppress(Error):
            interpreter(version).run(inputs, limit, watch, on_entry=look)

    digests: dict[Hashable, bytes] = {}
    changed: dict[Hashable, tuple[Site, Array]] = {}
    originals: dict[Hashable, Array] = {}
    room = _MOST_BYTES_KEPT

    def keep_digest(key: Hashable, site: Site, array: Array) -> None:
        digests[key] = _digest(array)

    def keep_changed(key: Hashable, site: Site, array: Array) -> None:
        nonlocal room
        if room > 0 and key in digests and digests[key] != _digest(array):
            changed[key], room = (site, array), room - array.nbytes

    def keep_original(key: Hashable, site: Site, array: Array) -> None:
        if key in changed:
            originals[key] = array

    visit(before, keep_digest)
    visit(after, keep_changed)
    visit(before, keep_original)
    # A value that is merely rounded another way is named only if there is nothing worse.
    for share in (None, 0.0):
        for key, (site, array) in changed.items():
            if how := describe_difference(originals[key], array, Slack.share_of_largest(originals[key], share)):
                old, new = _describe(site.old), _describe(site.new)
                becomes = "" if old == new else f", which the pass turns into {new}"
                return f"{old}{becomes}: {how}", position_of(_op_of(site.old))
    return None


def _sites(op: LazyOp, before: Snapshot, after: Snapshot) -> list[Site]:
    old, new = before.copies[op], after.copies[op]
    old_operands, new_operands = before.operands[op], after.operands[op]
    if (len(old_operands), len(old.results)) != (len(new_operands), len(new.results)):
        return []
    known = set(old_operands)

    def candidates() -> Iterator[Site]:
        # Operands that were swapped, or that are read another way now, show in the op's result.
        for index, operand in enumerate(new_operands if old.attrs is new.attrs else ()):
            if operand is not old_operands[index] and (operand not in known or not op.results):
                yield Site(index, old.operands[index], new.operands[index])
        for index, pair in enumerate(zip(old.results, new.results, strict=True), len(new_operands)):
            yield Site(index, *pair)

    return [
        site
        for site in candidates()
        if isinstance(type_of(site.old), Tensor) and type_of(site.old) is type_of(site.new)
    ]


def _digest(array: Array) -> bytes:
    return hashlib.sha1(array.tobytes(), usedforsecurity=False).digest()


def _op_of(value: SSAValue) -> Any:
    return value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()


def _describe(value: SSAValue) -> str:
    function = _op_of(value)
    while not isinstance(function, FunctionOp):
        function = function.parent_op()
    origin = value.owner.name if isinstance(value.owner, Operation) else "a parameter"
    place = "" if isinstance(function, GraphOp) else f" in @{function.sym_name}"
    return f"{value_names(function)[value]} ({origin}{place})"
