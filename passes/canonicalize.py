"""Bring ops into one form, and simplify them in ways that keep every bit of every result.

    %a = lazy.transpose %x {permutation = [1, 0]}
    %b = lazy.transpose %a {permutation = [1, 0]}       %b becomes %x

The rules are in `rewrites/forms.py` and `rewrites/identities.py`. `dce` removes what becomes unused.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.passes.framework.driver import rewrite
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.typed_pass import TypedPass
from lazyhlo.passes.rewrites import forms, identities

EXACT_RULES = (*forms.family, *identities.family)


@dataclass(frozen=True)
class Canonicalize(TypedPass):
    """Simplify ops in ways that keep every bit of every result."""

    name = "canonicalize"

    def apply_typed(self, op: ModuleOp) -> None:
        count("ops simplified", rewrite(op, EXACT_RULES, remove_unused=False))
