"""Which edits to try, and in what order. A test can take seconds, so each round halves what it tries to remove."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from xdsl.ir import Operation

from lazyhlo.ir import ops
from lazyhlo.ir.errors import Error, plural
from lazyhlo.ir.functions import FunctionOp
from lazyhlo.ir.module import Module, copy_module, graph_of, walk
from lazyhlo.ir.verifier import ensure_types, verify
from lazyhlo.ir.xdsl_adapter import ops_of
from lazyhlo.passes.framework.manager import run_passes
from lazyhlo.passes.inline import Inline
from lazyhlo.tools.reduction import edits

# Gives the module without some of its ops, results or parameters.
Edit = Callable[[Module, Collection[Any]], Module]

_PATTERN_DEPTH = 2
_WITH_BODIES = (ops.WhileOp, ops.IfOp, ops.CaseOp, ops.ManualComputationOp)


class Size(NamedTuple):
    """How large a program is. An edit must lower this, so the search ends."""

    computing_ops: int
    ops: int
    results: int
    parameters: int

    @staticmethod
    def of(module: Module) -> "Size":
        graph, counted = graph_of(module), _ops_in(module)
        computing = sum(not isinstance(op, ops.ConstantOp) for op in counted)
        return Size(computing, len(counted), len(graph.returned), len(graph.body.args))

    def __str__(self) -> str:
        return f"{plural(self.ops, 'op')}, {plural(self.parameters, 'parameter')}, {plural(self.results, 'result')}"


class Reducer:
    """Shrinks a program for as long as it shows a fault.

    `best` always shows the fault, so it can be saved whenever the search is stopped.
    """

    def __init__(self, module: Module, shows_fault: Callable[[Module], bool]) -> None:
        ensure_types(module)
        self.best, self.shows_fault = module, shows_fault
        self.verdicts = {_digest(module): True}

    def run(self) -> Module:
        # A test that passes inputs of its own needs the parameters as they are.
        may_change_parameters = self._holds(edits.add_parameter(self.best))
        before = None
        while before is not self.best:
            before = self.best
            self._try(lambda: edits.drop_functions(copy_module(self.best)))
            cut = partial(edits.cut_ops, adds_parameters=may_change_parameters)
            self._bisect(_computing_ops(self.best), partial(_cut_but_for_producers, cut))
            if may_change_parameters:
                self._drop_parameters()
            self._bisect(range(len(graph_of(self.best).returned)), edits.drop_results)
            if self._inline() or (may_change_parameters and self._lift()):
                continue
            self._bisect(_body(self.best), cut)
            if may_change_parameters:
                self._drop_parameters()
            self._bisect(_ops_in(self.best), edits.replace_ops)
        if self._holds(plain := edits.plain_signature(self.best)):
            self.best = plain
        return self.best

    def _bisect(self, items: Sequence[Any], edit: Edit, all_first: bool = False) -> None:
        base, remaining, removed = self.best, list(items), dict[Any, None]()
        size = len(remaining) if all_first else (len(remaining) + 1) // 2
        while remaining:
            kept: list[Any] = []
            starts = range(0, len(remaining), size)
            for start in starts:
                chunk = remaining[start : start + size]
                # Once the rest is gone, the fault is in this chunk.
                is_all_that_is_left = len(starts) > 1 and start == starts[-1] and not kept and len(chunk) > 1
                if not is_all_that_is_left and self._try(partial(edit, base, removed | dict.fromkeys(chunk))):
                    removed |= dict.fromkeys(chunk)
                else:
                    kept += chunk
            if size == 1:
                return
            remaining, size = kept, (min(size, len(kept)) + 1) // 2

    def _drop_parameters(self) -> None:
        unused = [value.index for value in graph_of(self.best).body.args if value.first_use is None]
        self._bisect(unused, edits.drop_parameters, all_first=True)

    def _inline(self) -> bool:
        """Try the program with its calls inlined.

        It can add ops, but it removes calls, and the next round sees into them.
        """
        if any(isinstance(op, ops.CallOp) for op in walk(self.best)):
            with suppress(Error):
                run_passes(inlined := copy_module(self.best), [Inline()])
                if _digest(edits.drop_functions(inlined)) != _digest(self.best) and self._holds(inlined):
                    self.best = inlined
                    return True
        return False

    def _lift(self) -> bool:
        base, graph = self.best, graph_of(self.best)
        owners = [op for op in walk(base) if isinstance(op, (*_WITH_BODIES, FunctionOp)) and op is not graph]
        return any(self._try(partial(edits.lift, base, region.block)) for op in owners for region in op.regions)

    def _try(self, make: Callable[[], Module]) -> bool:
        try:
            verify(candidate := make())
        except Error:
            return False
        if Size.of(candidate) < Size.of(self.best) and self._holds(candidate):
            self.best = candidate
        return self.best is candidate or _digest(candidate) == _digest(self.best)

    def _holds(self, candidate: Module) -> bool:
        digest = _digest(candidate)
        if digest not in self.verdicts:
            self.verdicts[digest] = self.shows_fault(candidate)
        return self.verdicts[digest]


def _cut_but_for_producers(cut: Edit, module: Module, removed: Collection[Any]) -> Module:
    """Cut ops, but keep those that the others read.

    A pattern spans an op and its producers, which can be far apart. Kept together, they are found by halving.
    """
    kept = {op for op in _computing_ops(module) if op not in removed}
    for _ in range(_PATTERN_DEPTH):
        kept |= {value.owner for op in kept if isinstance(op, Operation) for value in op.operands}
    return cut(module, [op for op in removed if op not in kept])


def _computing_ops(module: Module) -> list[Any]:
    """The ops that the search may remove, which are all but constants.

    A constant stays for as long as one of its users does.
    """
    return [op for op in _body(module) if not edits.is_constant(op)]


def _body(module: Module) -> list[Any]:
    return ops_of(graph_of(module).body)[:-1]


def _ops_in(module: Module) -> list[Any]:
    return [op for op in walk(module) if not isinstance(op, FunctionOp | ops.ReturnOp)]


def _digest(module: Module) -> bytes:
    return hashlib.sha256(str(module).encode("utf-8", "surrogatepass")).digest()
