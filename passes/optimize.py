"""Give each op the form that runs fastest on the target.

    %y = lazy.convolution %x, %k    with a 1 x 1 kernel    becomes    %y = lazy.dot_general %x, %k

The rules may sum in another order, and nothing else: NaN, infinities, integers, random bits and the choice among ties
stay as they were. They are in `rewrites/`, one family a file, and `rewrites/stages.py` gives their order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from lazyhlo.ir.errors import UsageError
from lazyhlo.passes.framework.typed_pass import TypedPass

FEWEST_LAYERS = 4
"""With fewer, the kernels that several parts each compile cost more than the layers do."""
USUAL_LAYERS = 6
"""With fewer, a program that is compiled once gains too little to make up for parts, which may run slower."""


class Parting(NamedTuple):
    """When a step may be cut into parts that its layers share."""

    most_calls: int
    least_layers: int


@dataclass(frozen=True)
class Optimize(TypedPass):
    """Give each op the form that runs fastest on the target."""

    name = "optimize"
    skip: tuple[str, ...] = ()
    """The rules, or families of them, to leave out."""
    only: tuple[str, ...] = ()
    """If any are named, the only ones to run beside those of `canonicalize`."""
    tune: bool = False
    """Whether to choose among forms by measuring them, and not by the cost model."""
    calls: int | None = None
    """Into how many calls a deep model may be cut, of parts that its layers share. Steps choose their own."""
    layers: int | None = None
    """From how many layers on a model counts as deep. The default is 6, or 4 for a padded step without `calls`."""

    def __post_init__(self) -> None:
        if self.skip or self.only:
            self.rule_names()
        if self.calls is not None and (type(self.calls) is not int or self.calls < 0):
            raise UsageError(f"optimize takes a whole number of calls, 0 or more, not {self.calls}")
        if self.layers is not None and (type(self.layers) is not int or self.layers < FEWEST_LAYERS):
            raise UsageError(f"optimize takes a whole number of layers, {FEWEST_LAYERS} or more, not {self.layers}")

    def rule_names(self) -> set[str]:
        # The rules take a tenth of a second to import, which a command that runs other passes should not pay.
        from lazyhlo.passes.rewrites.stages import RULES, rules_named

        return (rules_named(self.only) if self.only else set(RULES)) - rules_named(self.skip)

    def apply_typed(self, op: ModuleOp) -> None:
        from lazyhlo.passes.rewrites.stages import run_stages

        calls, layers = self.calls or 0, self.layers or USUAL_LAYERS
        optimize = partial(run_stages, names=self.rule_names(), most_calls=calls, least_layers=layers)
        if not self.tune:
            return optimize(op)
        from tqdm import tqdm

        from lazyhlo.passes.rewrites.choices import choosing
        from lazyhlo.passes.rewrites.tuning import Tuner

        with tqdm(desc="tuning", unit=" forms", disable=None, leave=False) as shown, choosing(Tuner(optimize, shown)):
            optimize(op)


def with_parting(passes: Sequence[ModulePass], parting: Parting) -> tuple[ModulePass, ...]:
    """The pipeline for a step that may be cut so, unless the pipeline says how."""
    return tuple(
        replace(pass_, calls=parting.most_calls, layers=pass_.layers or parting.least_layers)
        if isinstance(pass_, Optimize) and pass_.calls is None
        else pass_
        for pass_ in passes
    )


def with_tuning(passes: Sequence[ModulePass], tune: bool) -> tuple[ModulePass, ...]:
    """The pipeline that `tune=True` and `--tune` ask for."""
    if not isinstance(tune, bool):
        raise UsageError(f"tune must be True or False, not a {type(tune).__name__}")
    if tune and not any(isinstance(pass_, Optimize) for pass_ in passes):
        raise UsageError("tuning chooses among the rewrites of optimize, but the pipeline does not hold that pass")
    return tuple(replace(pass_, tune=True) if tune and isinstance(pass_, Optimize) else pass_ for pass_ in passes)
