"""Rewrite the forms that XLA is known to miscompile into equal ones that it compiles correctly.

    %y = lazy.dynamic_slice %x, %i      becomes     %wide = lazy.convert %i {dtype = i32}
    with %i of type ui8                             %y = lazy.dynamic_slice %x, %wide

Every compilation ends with this pass, whatever its pipeline: any pass before it may make such a form. The faults are
listed in `guards/faults.py`, together with those that a compile option avoids.
"""

import re
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.errors import UsageError, excerpt
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.typed_pass import TypedPass
from lazyhlo.passes.guards.faults import faults_of
from lazyhlo.passes.planning.platforms import PLATFORMS


@dataclass(frozen=True)
class GuardXla(TypedPass):
    """Rewrite the forms that XLA is known to miscompile."""

    name = "guard-xla"
    platform: str = "cpu"
    jaxlib: str = "0.10.2"
    """The oldest that lazyhlo supports has all the faults."""

    def __post_init__(self) -> None:
        if self.platform not in PLATFORMS:
            known = ", ".join(PLATFORMS)
            raise UsageError(f"guard-xla knows no platform '{excerpt(self.platform)}'; there are: {known}")
        if not re.match(r"[0-9]+\.[0-9]+", self.jaxlib):
            raise UsageError(f"guard-xla takes a version such as jaxlib=\"0.12.2\", not '{excerpt(self.jaxlib)}'")

    def apply_typed(self, op: ModuleOp) -> None:
        for fault in faults_of(self.platform, self.jaxlib):
            if fault.rewrite and (places := fault.rewrite(op)):
                count(fault.name, places)
