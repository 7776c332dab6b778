"""From a graph to an executable: passes, lowering, XLA."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jaxlib
from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.errors import Error, excerpt
from lazyhlo.ir.module import copy_module
from lazyhlo.ir.sizes import parse_size
from lazyhlo.ir.verifier import ensure_types, verify
from lazyhlo.ir.xdsl_adapter import paused_gc
from lazyhlo.lowering import mlir
from lazyhlo.lowering.emitter import lower
from lazyhlo.passes.fit_memory import ChosenPlan, FitMemory
from lazyhlo.passes.framework.donation import Donation, mark_donated
from lazyhlo.passes.framework.manager import Observer, run_lowering, run_passes
from lazyhlo.passes.framework.target import targeting
from lazyhlo.passes.guard_xla import GuardXla
from lazyhlo.passes.guards.faults import guarding_options
from lazyhlo.passes.pipeline import PipelineLike, as_pipeline
from lazyhlo.passes.planning.planner import Draft
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.budget import OutOfMemoryError, compile_within
from lazyhlo.runtime.executable import Executable
from lazyhlo.runtime.export_platforms import settle_platform
from lazyhlo.runtime.heap import release_free_memory
from lazyhlo.runtime.host_transfers import host_callbacks
from lazyhlo.runtime.interface import Interface
from lazyhlo.runtime.support import check_support
from lazyhlo.runtime.targets import Target, as_target

_OUT_OF_MEMORY = re.compile("(?i)ran out of memory|exceeded hbm")
# Otherwise the TPU compiler moves a load from the host back across every barrier, to just after the store.
_KEEP_TRANSFERS = {"xla_disable_hlo_passes": "pipelining-optimizations"}
_LARGE_PROGRAM_BYTES = 100_000
_HINTS = {
    re.compile("more parameters"): "add tuplify-params to the pipeline, or lower its threshold",
    _OUT_OF_MEMORY: "a memory budget makes lazyhlo recompute or offload to fit",
    re.compile("(?i)no registered implementation|custom call .* not found"): "its handler is not registered here",
}


def compile(
    graph: ModuleOp,
    passes: PipelineLike = None,
    target: str | Target = "cpu",
    donate: Donation = (),
    memory_budget: int | str | None = None,
) -> Executable:
    """Run the passes on a copy of `graph`, lower it, and compile it with XLA."""
    if not isinstance(graph, ModuleOp):
        raise Error(f"compile takes a graph from lazyhlo.load or lazyhlo.parse, not a {type(graph).__name__}")
    pipeline = as_pipeline(passes)
    budget = None if memory_budget is None else parse_size(memory_budget)
    builder = Builder(as_target(target))
    with paused_gc():
        verify(graph)
        module = copy_module(graph)
        mark_donated(module, donate)
        return compile_in_place(module, pipeline, builder, budget)


def compile_in_place(
    module: ModuleOp, passes: PipelineLike, builder: "Builder", budget: int | None = None
) -> Executable:
    """`compile` for a valid module that the caller gives up."""
    with targeting(builder.target.description):
        return _compile(module, passes, builder, budget)


def _compile(module: ModuleOp, passes: PipelineLike, builder: "Builder", budget: int | None) -> Executable:
    settle_platform(module, builder.target)
    steps = as_pipeline(passes).passes
    budgets = {index: parse_size(step.budget) for index, step in enumerate(steps) if isinstance(step, FitMemory)}
    first = min(budgets, default=len(steps))
    run_passes(module, steps[:first], builder.observers)
    if budget is None and not budgets:
        return builder.build(module)
    smallest = min([*budgets.values(), *([] if budget is None else [budget])])
    later, platform = [step for step in steps[first:] if not isinstance(step, FitMemory)], builder.target.platform
    ensure_types(module)

    def build(draft: Draft | None) -> Executable:
        copy = copy_module(module)
        if draft is None and not budgets:
            return builder.build(copy)
        run_passes(copy, [ChosenPlan(smallest, platform, draft), *later], builder.observers)
        return builder.build(copy, _KEEP_TRANSFERS if draft and draft.has_transfers and platform == "tpu" else None)

    return compile_within(module, smallest, platform, build)


@dataclass(frozen=True)
class Builder:
    """Guards and lowers a module whose passes have run, and hands it to XLA."""

    target: Target
    observers: Sequence[Observer] = ()
    callbacks: Sequence[Callable[..., Any]] = ()
    """The Python functions that the program's callback custom calls name by index."""
    keepalives: Sequence[object] = ()
    """The objects whose addresses the program holds. The executable keeps them, so that no other gets their address."""

    def build(self, module: ModuleOp, xla_options: Mapping[str, Any] | None = None) -> Executable:
        with targeting(self.target.description):
            run_passes(module, [GuardXla()], self.observers)
        xla_options = {**guarding_options(self.target.platform, jaxlib.__version__), **(xla_options or {})}
        text = run_lowering(module, lower, self.observers)
        check_support(module, self.target, len(self.callbacks), bool(self.keepalives))
        interface = Interface.of(module)
        devices = self.target.first(interface.device_count)
        options = jax_adapter.compile_options(devices, interface.tupled, interface.free_results(), xla_options)
        if "lapack_" in text:
            jax_adapter.load_lapack()
        try:
            if self.target.is_compile_only:
                compiled = jax_adapter.compile_only(mlir.parse_text(text, "<stablehlo>"), devices, options)
            else:
                callbacks = host_callbacks(module, self.callbacks, devices[0].client)
                compiled = jax_adapter.compile_and_load(text, devices, options, callbacks)
        except (RuntimeError, ValueError, Error) as error:
            raise self._explain(error, module) from None
        if len(text) > _LARGE_PROGRAM_BYTES:
            release_free_memory()
        executable = Executable(compiled, text, interface, self.target)
        executable.graph, executable.keepalives = module, self.keepalives
        return executable

    def _explain(self, error: Exception, module: ModuleOp) -> Error:
        # If StableHLO's own verifier objects, it can say at which op.
        try:
            mlir.parse_text(lower(module, locations=True), "<stablehlo>", keep_locations=True)
        except Error as located:
            return located
        message = str(error).strip()
        hint = next((f"; {hint}" for pattern, hint in _HINTS.items() if pattern.search(message)), "")
        reason = excerpt(" ".join(message.partition("\n\n")[0].split()), 600).rstrip(".")
        kind = OutOfMemoryError if _OUT_OF_MEMORY.search(message) else Error
        return kind(f"XLA cannot compile the program for {self.target.name}: {reason}{hint}")
