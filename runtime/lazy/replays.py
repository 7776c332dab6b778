"""Finding out whether outside passes still do to a step what they did when it was compiled.

A pass can read anything: a global, a file, the environment. No key covers all that, so each step runs the pass again on
the IR that it first got, and compares what comes out. Built-in passes depend on their options alone, and are left out.
"""

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from lazyhlo.ir.module import copy_module, module_attributes, walk
from lazyhlo.ir.text.printer import print_module
from lazyhlo.ir.types import types_of
from lazyhlo.ir.user_code import is_library
from lazyhlo.ir.verifier import ensure_types
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of, paused_gc
from lazyhlo.lowering.emitter import lower
from lazyhlo.passes.fit_memory import FitMemory
from lazyhlo.passes.framework.built_in import is_built_in
from lazyhlo.passes.framework.kept_spaces import keep_result_spaces, result_spaces
from lazyhlo.passes.framework.manager import Observer, PassRun, new_context
from lazyhlo.passes.framework.target import TargetDescription, target, targeting


@dataclass
class Replay:
    """One run of the passes at `indices` of a pipeline."""

    before: ModuleOp
    indices: Sequence[int]
    target: TargetDescription
    digest: str = ""
    """Of what they gave, as are the `contents`, which are quicker to compare."""
    contents: object = None
    declared: Sequence[object] | None = None

    def holds_for(self, pipeline: Sequence[ModulePass]) -> bool:
        """Whether these passes of `pipeline` give the same IR as they did then."""
        passes = [pipeline[index] for index in self.indices]
        if self.declared is not None:
            with targeting(self.target):
                return self.declared == _declared_keys(passes)
        # IR that equals checked IR needs no checks. If a pass fails, compiling the step runs it again and says why.
        with paused_gc(), targeting(self.target), contextlib.suppress(Exception, SystemExit):
            module, context = copy_module(self.before), new_context()
            for pass_ in passes:
                spaces, old_ops = result_spaces(module), None if is_built_in(pass_) else set(walk(module))
                pass_.apply(context, module)
                keep_result_spaces(module, spaces, old_ops)
            return _contents(module) == self.contents
        return False


class ReplayRecorder(Observer):
    """Makes a `Replay` of the passes at `indices` for each module that they run on."""

    def __init__(self, pipeline: Sequence[ModulePass], indices: Sequence[int]) -> None:
        self.indices, self.passes = indices, [pipeline[index] for index in indices]
        self.replays: dict[ModuleOp, Replay] = {}

    def before(self, run: PassRun) -> None:
        if self.passes and run.pass_ is self.passes[0] and run.module not in self.replays:
            self.replays[run.module] = replay = Replay(copy_module(run.module), self.indices, target())
            ensure_types(replay.before)

    def after(self, run: PassRun) -> None:
        if self.passes and run.pass_ is self.passes[-1]:
            replay = self.replays[run.module]
            replay.digest, replay.contents = digest_of(run.module), _contents(run.module)
            replay.declared = _declared_keys(self.passes)


def outside_spans(pipeline: Sequence[ModulePass]) -> tuple[list[int], list[int]]:
    """The indices from the first outside pass to the last, before `fit-memory` and after it."""
    planning = [index for index, pass_ in enumerate(pipeline) if isinstance(pass_, FitMemory)]
    first = min(planning, default=len(pipeline))

    def span(indices: range) -> list[int]:
        outside = [index for index in indices if index not in planning and not is_built_in(pipeline[index])]
        return [index for index in indices if outside and outside[0] <= index <= outside[-1] and index not in planning]

    return span(range(first)), span(range(first, len(pipeline)))


def digest_of(module: ModuleOp) -> str:
    """A hash of what `module` computes, which is the same in every process."""
    text = print_module(module, names=False) + _outside_lowering(module, walk(module))
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _contents(module: ModuleOp) -> object:
    """All that `module` computes, as plain values that later changes to it do not touch."""
    inner = walk(module)
    blocks = [region.block for op in inner for region in op.regions]
    values = [*chain.from_iterable(block.args for block in blocks), *chain.from_iterable(op.results for op in inner)]
    number = dict(zip(values, count())).get
    return (
        [(type(op), *op.properties.items(), len(op.results), len(op.regions)) for op in inner],
        [tuple(map(number, operands_of(op))) for op in inner],
        [(len(block.args), len(ops_of(block))) for block in blocks],
        types_of(values),
        module_attributes(module),
        _outside_lowering(module, inner),
    )


def _outside_lowering(module: ModuleOp, inner: Sequence[Operation]) -> str:
    """The lowered text if there is an outside op among `inner`, since only that shows what one computes."""
    is_built_in_only = all(is_library(record.__module__) for record in set(map(type, inner)))
    return "" if is_built_in_only else lower(copy_module(module))


def _declared_keys(passes: Sequence[Any]) -> list[object] | None:
    """What each outside pass says that it depends on, if all of them say."""
    outside = [pass_ for pass_ in passes if not is_built_in(pass_)]
    return [pass_.cache_key() for pass_ in outside] if all(hasattr(pass_, "cache_key") for pass_ in outside) else None
