"""The rewrite driver: it applies rules and xDSL's patterns until none applies.

Ops are visited in program order. After a rewrite, the new ops, the users of the new values, and the ops that lost a
user are visited again.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from lazyhlo.ir import ops
from lazyhlo.ir.errors import Error
from lazyhlo.ir.module import functions_of, walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.types import types_of
from lazyhlo.ir.xdsl_adapter import erase_op, name_of, operands_of, ops_of, position_of, set_name
from lazyhlo.passes.analysis.effects import ops_with_effects
from lazyhlo.passes.framework.building import Build
from lazyhlo.passes.framework.rewriting import has_fixed_regions
from lazyhlo.passes.framework.rules import Rule
from lazyhlo.passes.framework.statistics import count

# Rules that undo each other would never stop. The built-in ones stay below five rewrites an op.
_MOST_REWRITES_FOR_AN_OP, _LEAST_ALLOWANCE = 100, 20_000
_WIDE_RETURN = 64


def rewrite(
    module: ModuleOp,
    rules: Iterable[Rule | RewritePattern],
    remove_unused: bool = True,
    start_at: tuple[type[Operation], ...] | None = None,
) -> int:
    """Rewrite `module`, whose types must be known, to a fixed point. Gives the number of rewrites.

    With `start_at`, an op of another class is visited only after a rewrite beside it.
    """
    driver = _Driver(module, list(rules), remove_unused)
    driver.revisit(op for op in reversed(driver.every_op) if start_at is None or isinstance(op, start_at))
    with _narrow_returns([] if driver.patterns else functions_of(module).values()):
        return driver.run()


class _Driver:
    def __init__(self, module: ModuleOp, rules: Sequence[Rule | RewritePattern], remove_unused: bool) -> None:
        self.rules = [rule for rule in rules if isinstance(rule, Rule)]
        self.patterns = [rule for rule in rules if not isinstance(rule, Rule)]
        self.remove_unused = remove_unused
        self.rules_for: dict[tuple[type, bool], list[Rule]] = {}
        self.effects = ops_with_effects(module)
        self.every_op = every_op = [op for function in functions_of(module).values() for op in walk(function)]
        self.closed = {inner for op in every_op if op.regions and has_fixed_regions(op) for inner in walk(op)}
        """The ops that are erased, or that may not be touched."""
        self.waiting: list[Any] = []
        self.is_waiting: set[Operation] = set()
        self.allowance = _LEAST_ALLOWANCE + _MOST_REWRITES_FOR_AN_OP * len(every_op)

    def run(self) -> int:
        rewrites = 0
        while self.waiting:
            op = self.waiting.pop()
            self.is_waiting.discard(op)
            if op.parent is None or op in self.closed:
                continue
            if self.remove_unused and self.is_unused(op):
                self.erase(op)
            elif name := self.try_rules(op) or (self.patterns and self.try_patterns(op)):
                rewrites += 1
                if rewrites > self.allowance:
                    raise Error(f"the rewrites never end: {name} still applies after {rewrites:,}", position_of(op))
        return rewrites

    def try_rules(self, op: Any) -> str | None:
        kind = type(op), isinstance(op, LazyOp) and bool(op.attrs.extra)
        if kind not in self.rules_for:
            offered = [rule for rule in self.rules if isinstance(op, rule.records) and rule.for_extras == kind[1]]
            self.rules_for[kind] = offered
        if not self.rules_for[kind] or op in self.effects:
            return None
        build, sources = Build(op), operands_of(op)
        for rule in self.rules_for[kind]:
            values = rule.function(op, build)
            if values is not None:
                self.accept(op, rule, [values] if isinstance(values, SSAValue) else values, sources)
                self.revisit([each for made in build.made for each in (made, *(made.regions and walk(made)))][::-1])
                return rule.name
        return None

    def accept(self, op: LazyOp, rule: Rule, values: Sequence[SSAValue], sources: Sequence[SSAValue]) -> None:
        count(rule.name)
        if not values:
            self.revisit([*_users(op.results), op])
            self.release(sources)
            return
        if types_of(values) != types_of(op.results):
            wanted, given = (", ".join(map(str, types_of(side))) for side in (op.results, values))
            raise Error(f"the rule {rule.name} gives {given} in place of {wanted}", position_of(op))
        self.revisit(_users(op.results))
        for old, new in zip(op.results, values, strict=True):
            old.replace_all_uses_with(new)
            if name_of(old) and isinstance(new, OpResult) and not name_of(new):
                set_name(new, name_of(old))
        self.erase(op)

    def try_patterns(self, op: Operation) -> str | None:
        rewriter = PatternRewriter(op)
        rewriter.operation_insertion_handler.append(self.inserted)
        rewriter.operation_modification_handler.append(
            lambda changed: self.revisit([changed, *_users(changed.results)])
        )
        rewriter.operation_removal_handler.append(self.close)
        for pattern in self.patterns:
            pattern.match_and_rewrite(op, rewriter)
            if rewriter.has_done_action:
                self.revisit([op])
                return type(pattern).__name__
        return None

    def inserted(self, op: Any) -> None:
        # Nothing is known of the effects of an op that an outside pattern made, so it is never taken for unused.
        if not isinstance(op, LazyOp) or op.regions or op.takes_any_type or op.has_effects(op.attrs):
            self.effects.update([op, *_around(op)])
        self.revisit([op, *walk(op)])

    def close(self, op: Operation) -> None:
        inner = walk(op) if op.regions else []
        self.closed.update(inner)
        self.revisit(_producers(value for each in (op, *inner) for value in operands_of(each)))

    def is_unused(self, op: Operation) -> bool:
        for result in op.results:
            if result.first_use is not None:
                return False
        return bool(op.results) and op not in self.effects and op not in self.closed

    def erase(self, op: Operation) -> None:
        """Erase `op`, and at once all that only it used, so that rules can count a value's users."""
        dead = [op]
        while dead:
            op = dead.pop()
            if op.parent is None:
                continue
            inner = walk(op) if op.regions else []
            self.closed.update(inner)
            producers = _producers(value for each in (op, *inner) for value in operands_of(each))
            erase_op(op)
            self.revisit(producers)
            if self.remove_unused:
                dead += filter(self.is_unused, producers)

    def release(self, values: Iterable[SSAValue]) -> None:
        for producer in _producers(values):
            if self.remove_unused and self.is_unused(producer):
                self.erase(producer)

    def revisit(self, changed: Iterable[Operation]) -> None:
        for op in changed:
            if op not in self.is_waiting:
                self.is_waiting.add(op)
                self.waiting.append(op)


def _users(values: Iterable[SSAValue]) -> list[Operation]:
    return [use.operation for value in values for use in value.uses]


def _producers(values: Iterable[SSAValue]) -> list[Operation]:
    return [value.op for value in values if isinstance(value, OpResult)]


def _around(op: Any) -> Iterator[Operation]:
    while op := op.parent_op():
        yield op


@contextmanager
def _narrow_returns(functions: Iterable[Any]) -> Iterator[None]:
    """Return each value by an op of its own for a while, in no block.

    xDSL rebuilds an op's operands for each one that is replaced, which is quadratic in the results of a training step.
    """
    ends = [ops_of(function.body)[-1] for function in functions]
    holders = {end: [*map(ops.ReturnOp.build, end.operands)] for end in ends if len(end.operands) > _WIDE_RETURN}
    for end in holders:
        end.operands = ()
    try:
        yield
    finally:
        for end, held in holders.items():
            end.operands = [holder.operands[0] for holder in held]
            for holder in held:
                holder.drop_all_references()
