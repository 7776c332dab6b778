"""The base of the built-in passes that read result types."""

from abc import abstractmethod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from lazyhlo.ir.verifier import ensure_types


class TypedPass(ModulePass):
    """It leaves no type missing, so the manager spares the next one the search for them."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ensure_types(op)
        self.apply_typed(op)

    @abstractmethod
    def apply_typed(self, op: ModuleOp) -> None:
        """`apply`, for a module in which every result has its type."""
