"""Give each op the form that runs fastest on the target.

    %y = lazy.convolution %x, %k    with a 1 x 1 kernel    becomes    %y = lazy.dot_general %x, %k

The rules may sum in another order, and nothing else: NaN, infinities, integers, random bits and the choice among ties
stay as they were. They are in `rewrites/`, one family a file, and `STAGES` gives their order.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.errors import UsageError, did_you_mean, excerpt
from lazyhlo.passes.framework.typed_pass import TypedPass


@dataclass(frozen=True)
class Optimize(TypedPass):
    """Give each op the form that runs fastest on the target."""

    name = "optimize"
    skip: tuple[str, ...] = ()
    """The rules to leave out."""
    only: tuple[str, ...] = ()
    """If any are named, the rules to run beside those of `canonicalize`."""

    def __post_init__(self) -> None:
        for name in (*self.skip, *self.only):
            from lazyhlo.passes.rewrites.stages import RULES

            if name not in RULES:
                raise UsageError(f"optimize has no rule '{excerpt(name)}'{did_you_mean(name, RULES)}")

    def apply_typed(self, op: ModuleOp) -> None:
        # The rules take a tenth of a second to import, which a command that runs other passes should not pay.
        from lazyhlo.passes.rewrites.stages import RULES, run_stages

        run_stages(op, set(self.only or RULES) - set(self.skip))
