"""Running a pipeline, with observers that can watch each stage."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.passes import ModulePass

from lazyhlo.ir.dialect import lazy_dialect
from lazyhlo.ir.errors import Error, UsageError
from lazyhlo.ir.module import Module, copy_module
from lazyhlo.ir.text.printer import print_module
from lazyhlo.ir.verifier import ensure_types, verify
from lazyhlo.ir.xdsl_adapter import paused_gc
from lazyhlo.passes.framework.adoption import adopt_attributes, adopt_new_ops, drop_stray_uses, wiring_of
from lazyhlo.passes.framework.built_in import is_built_in
from lazyhlo.passes.framework.donation import Donation, mark_donated
from lazyhlo.passes.framework.outside_code import describe_failure
from lazyhlo.passes.framework.registry import LOWERING
from lazyhlo.passes.framework.reproducer import write_reproducer
from lazyhlo.passes.framework.statistics import counting_into
from lazyhlo.passes.framework.target import describe, targeting
from lazyhlo.passes.framework.typed_pass import TypedPass
from lazyhlo.passes.pipeline import PipelineLike, as_pipeline


@dataclass
class Stage:
    """One pass, or the lowering, at work on `module`."""

    name: str
    module: ModuleOp
    pass_: ModulePass | None = None
    seconds: float = 0.0
    counters: Counter[str] = field(default_factory=Counter)
    stablehlo: str | None = None

    def text(self, locations: bool = False) -> str:
        return print_module(self.module, locations=locations) if self.stablehlo is None else self.stablehlo


class Observer:
    def before(self, stage: Stage) -> None:
        pass

    def after(self, stage: Stage) -> None:
        pass


def apply_passes(graph: ModuleOp, passes: PipelineLike = None, donate: Donation = (), target: str = "cpu") -> Module:
    """A copy of `graph` after the passes, as `lazyhlo.compile` would run them for `target`. Nothing is compiled."""
    from importlib.metadata import version

    if not isinstance(graph, ModuleOp):
        raise Error(f"apply_passes takes a graph from lazyhlo.load or lazyhlo.parse, not a {type(graph).__name__}")
    pipeline = as_pipeline(passes)
    if pipeline.lowers:
        raise UsageError(f"apply_passes gives a graph, so it cannot run {LOWERING}; an executable has .stablehlo")
    verify(graph)
    module = copy_module(graph)
    mark_donated(module, donate)
    with targeting(describe(target).with_jaxlib(version("jaxlib"))):
        run_passes(module, pipeline.passes)
    return module


def run_passes(module: ModuleOp, passes: Sequence[ModulePass], observers: Sequence[Observer] = ()) -> None:
    """Change `module`, which must be valid, in place."""
    context = new_context()
    with paused_gc():
        has_types = False
        for pass_ in passes:
            _observed(Stage(pass_.name, module, pass_), observers, partial(_apply, context, has_types))
            has_types = isinstance(pass_, TypedPass) and is_built_in(pass_)


def new_context() -> Context:
    context = Context()
    context.load_dialect(Builtin)
    context.load_dialect(lazy_dialect())
    return context


def run_lowering(module: ModuleOp, lower: Callable[[ModuleOp], str], observers: Sequence[Observer] = ()) -> str:
    """Call `lower` as a stage, so that it is dumped and timed like a pass."""

    def work(stage: Stage) -> None:
        stage.stablehlo = lower(module)

    return _observed(Stage(LOWERING, module), observers, work).text()


def _observed(stage: Stage, observers: Sequence[Observer], work: Callable[[Stage], None]) -> Stage:
    for observer in observers:
        observer.before(stage)
    start = time.perf_counter()
    with counting_into(stage.counters):
        work(stage)
    # An outside pass is timed without the checks around it.
    stage.seconds = stage.seconds or time.perf_counter() - start
    for observer in observers:
        observer.after(stage)
    return stage


def _apply(context: Context, has_types: bool, stage: Stage) -> None:
    assert stage.pass_ is not None
    if not is_built_in(stage.pass_):
        _apply_outside(stage, stage.pass_, context)
        return
    try:
        if has_types and isinstance(stage.pass_, TypedPass):
            stage.pass_.apply_typed(stage.module)
        else:
            stage.pass_.apply(context, stage.module)
    except (Error, MemoryError):
        raise
    except Exception as error:
        reason, position = describe_failure(error)
        raise Error(f"the pass {stage.name} failed: {reason}", position) from error


def _apply_outside(stage: Stage, pass_: ModulePass, context: Context) -> None:
    module = stage.module
    ensure_types(module)
    before, wiring = copy_module(module), wiring_of(module)
    fault, start = "failed", time.perf_counter()
    try:
        pass_.apply(context, module)
        fault, stage.seconds = "left invalid IR", time.perf_counter() - start
        adopt_new_ops(module, wiring)
        adopt_attributes(module)
        verify(module)
        drop_stray_uses(module)
    except (BrokenPipeError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        reason, position = describe_failure(error)
        raise Error(f"the pass {stage.name} {fault}: {reason}{write_reproducer(before, pass_)}", position) from error
