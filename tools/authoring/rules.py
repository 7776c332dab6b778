"""The rule form of `optimize`, for outside rules, whose slips get an error that says what to do."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from lazyhlo.ir.errors import Error, UsageError, excerpt
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.xdsl_adapter import position_of
from lazyhlo.passes.framework.building import Build
from lazyhlo.passes.framework.rules import Rule
from lazyhlo.passes.framework.short_passes import as_pass
from lazyhlo.tools.authoring.builder import Builder

# The driver would stop too, but after 20,000 rewrites, each of which may trace a JAX function.
_MOST_GENERATIONS = 200


def rule(*records: type[LazyOp]) -> Callable[[Callable[..., Any]], ModulePass]:
    """Make a pass of `function(op, builder)`, which gives the values that replace the op's results, or None."""
    if not records or not all(isinstance(record, type) and issubclass(record, LazyOp) for record in records):
        raise UsageError("a rule names the classes of its ops, as in @rule(ops.AddOp)")
    return lambda function: as_pass(Rule(records, _checked(function)))


def _checked(function: Callable[..., Any]) -> Callable[..., Any]:
    generations: WeakKeyDictionary[LazyOp, int] = WeakKeyDictionary()

    @wraps(function)
    def checked(op: LazyOp, build: Build) -> Sequence[SSAValue] | None:
        def fault(text: str) -> Error:
            return Error(f"the rule {function.__name__.replace('_', '-')} {text}", position_of(op))

        if (generation := generations.get(op, 0)) > _MOST_GENERATIONS:
            raise fault(f"never ends: it applies again to each {op.name} that it makes; return None for those")
        first = len(build.made)
        answer = function(op, Builder(op, build.made))
        made = build.made[first:]
        if answer is None or answer is False:
            for unused in reversed(made):
                if unused.parent is not None and not any(result.first_use for result in unused.results):
                    unused.parent.erase_op(unused)
            del build.made[first:]
            return None
        values = (
            answer.results if isinstance(answer, Operation) else [answer] if isinstance(answer, SSAValue) else answer
        )
        if not isinstance(values, Sequence) or not all(isinstance(value, SSAValue) for value in values):
            raise fault(f"returns {excerpt(repr(answer))}; it must return a value for each result, or None")
        if not set(op.results).isdisjoint([*values, *(operand for new in made for operand in new.operands)]):
            raise fault(f"builds on the result of the {op.name} that it replaces; copy the op with builder.like")
        if any(isinstance(value, OpResult) and value.op.parent is None for value in values):
            raise fault("returns the result of an op that is in no block; make ops with the builder")
        generations.update(dict.fromkeys(made, generation + 1))
        return values

    return checked
