"""What a function does with lazy state while `jit` traces it."""

import threading
from typing import Any

from lazyhlo.runtime.errors import RecordingError
from lazyhlo.runtime.lazy.nodes import Node
from lazyhlo.runtime.lazy.tape import Tape, pending_in


class NeedsX64(Exception):
    """The function being traced has met a 64-bit tensor or kernel, so it must be traced again with x64 on."""


class Watch:
    def __init__(self, narrows: bool) -> None:
        self.narrows = narrows
        """Whether 64-bit tensors and kernels pass for 32-bit ones, since only the trace's dtypes are wanted."""
        self.trace: Any = None
        self.tape = Tape()
        """The lazy ops that the function records, as `w.T` does for a tensor that it closes over."""
        self.sources: set[Node] = set()
        """The values that it has read, copied, or given to a lazy op."""
        self.made: dict[int, Any] = {}
        """The tensors that it has uploaded or copied, by `id`."""
        self.taken: dict[int, Any] = {}
        """The tensors that JAX has taken as constants, by `id`."""
        self.token = object()
        """Marks a generator that the function has seeded itself."""
        self.has_drawn = False
        """Whether it has drawn from any other generator."""

    def note_sources(self, *nodes: Node) -> None:
        """Adds `nodes`, and the operands of the lazy ops so far, since an op forgets those once it is computed."""
        self.sources.update(nodes)
        self.sources.update(operand for node in pending_in(self.tape.entries) for operand in node.operands)

    def check_write(self, tensor: Any) -> None:
        """Raise if `tensor` comes from outside the traced function, where a write would happen only once."""
        if id(tensor) not in self.made and all(entry() is not tensor._node for entry in self.tape.entries):
            raise RecordingError(
                "a function for lazyhlo.jit cannot update a tensor that it closes over; "
                "return the new value, and assign it outside",
            )

    def check_untaken(self, tensor: Any) -> None:
        if id(tensor) in self.taken:
            raise RecordingError(
                "inside lazyhlo.jit, a lazy tensor cannot be updated in place once JAX has used it; "
                "write `x = x + y`, or use jax.numpy",
            )


class _Tracing(threading.local):
    watch: Watch | None = None
    """That of the function which `jit` is tracing in this thread."""
    embedded: list[Any] | None = None
    """The tensors whose values JAX has taken for that function, where they could not become its operands."""
    is_in_to_jax = False
    """Whether `to_jax` is tracing a function on which it will run the configured passes."""

    @property
    def passes_will_run(self) -> bool:
        """Whether the configured passes will see what is traced now, so that running them here would do so twice."""
        return self.watch is not None or self.is_in_to_jax


TRACING = _Tracing()
