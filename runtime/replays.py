"""Finding out whether outside passes still do to a step what they did when it was compiled.

A pass can read anything: a global, a file, the environment. No key covers all that, so each step runs the pass again on
the IR that it first got, and compares what comes out. Built-in passes depend on their options alone, and are left out.
"""

import hashlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from lazyhlo.ir.module import copy_module, walk
from lazyhlo.ir.printer import print_module
from lazyhlo.ir.xdsl_adapter import paused_gc
from lazyhlo.lowering.emitter import lower
from lazyhlo.passes.fit_memory import FitMemory
from lazyhlo.passes.manager import Observer, Stage, run_passes
from lazyhlo.passes.outside_code import is_library
from lazyhlo.passes.registry import is_built_in


class Replay(NamedTuple):
    """One run of the passes at `indices` of a pipeline."""

    before: ModuleOp
    indices: Sequence[int]
    digest: str
    declared: Sequence[Hashable] | None

    def holds_for(self, pipeline: Sequence[ModulePass]) -> bool:
        """Whether these passes of `pipeline` give the same IR as they did then."""
        passes = [pipeline[index] for index in self.indices]
        if self.declared is not None:
            return self.declared == _declared_keys(passes)
        with paused_gc():
            module = copy_module(self.before)
            run_passes(module, passes)
            return digest_of(module) == self.digest


class ReplayRecorder(Observer):
    """Makes a `Replay` of the passes at `indices` for each module that they run on."""

    def __init__(self, pipeline: Sequence[ModulePass], indices: Sequence[int]) -> None:
        self.indices, self.passes = indices, [pipeline[index] for index in indices]
        self.replays: dict[ModuleOp, Replay] = {}

    def before(self, stage: Stage) -> None:
        if self.passes and stage.pass_ is self.passes[0] and stage.module not in self.replays:
            self.replays[stage.module] = Replay(copy_module(stage.module), self.indices, "", None)

    def after(self, stage: Stage) -> None:
        if self.passes and stage.pass_ is self.passes[-1]:
            outcome = {"digest": digest_of(stage.module), "declared": _declared_keys(self.passes)}
            self.replays[stage.module] = self.replays[stage.module]._replace(**outcome)  # type: ignore[arg-type]


def outside_spans(pipeline: Sequence[ModulePass]) -> tuple[list[int], list[int]]:
    """The indices from the first outside pass to the last, before `fit-memory` and after it."""
    planning = [index for index, pass_ in enumerate(pipeline) if isinstance(pass_, FitMemory)]
    first = min(planning, default=len(pipeline))

    def span(indices: range) -> list[int]:
        outside = [index for index in indices if index not in planning and not is_built_in(pipeline[index])]
        return [index for index in indices if outside and outside[0] <= index <= outside[-1] and index not in planning]

    return span(range(first)), span(range(first, len(pipeline)))


def digest_of(module: ModuleOp) -> str:
    """A hash of what `module` computes. What an outside op computes shows only when it is lowered."""
    digest = hashlib.sha256(print_module(module).encode(errors="backslashreplace"))
    if not all(is_library(record.__module__) for record in set(map(type, walk(module)))):
        digest.update(lower(copy_module(module)).encode(errors="backslashreplace"))
    return digest.hexdigest()


def _declared_keys(passes: Sequence[Any]) -> list[Hashable] | None:
    """What each outside pass says that it depends on, if all of them say."""
    outside = [pass_ for pass_ in passes if not is_built_in(pass_)]
    return [pass_.cache_key() for pass_ in outside] if all(hasattr(pass_, "cache_key") for pass_ in outside) else None
