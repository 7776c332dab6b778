"""The form of a rewrite rule.

    family = Family()

    @family.rule(ops.NegateOp)
    def cancel_negations(op, build):
        "-(-x) = x"
        return inner.operand if (inner := made_by(op.operand, ops.NegateOp)) else None

A rule gives the values that replace its op's results, or None to leave the op alone. One that changes the graph in
another way, or removes its op, gives `CHANGED`. It builds nothing before it knows that it applies.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lazyhlo.ir.op import LazyOp

CHANGED = ()
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    records: tuple[type[LazyOp], ...]
    """It is offered the ops of these classes and their subclasses. With none it takes the module, and gives a count."""
    function: Callable[..., Any]
    for_extras: bool = False
    """Whether it is offered the ops that have extra attributes, in place of the others. Most rules would drop them."""

    @property
    def name(self) -> str:
        return self.function.__name__.replace("_", "-")

    @property
    def summary(self) -> str:
        return " ".join((self.function.__doc__ or "").partition("\n\n")[0].split())


@dataclass(eq=False)
class Family:
    """Rules that belong together. They are tried in the order of their definitions."""

    rules: list[Rule] = field(default_factory=list)

    def rule(self, *records: type[LazyOp], for_extras: bool = False) -> Callable[[_Function], _Function]:
        def register(function: _Function) -> _Function:
            self.rules.append(Rule(records, function, for_extras))
            return function

        return register

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)
