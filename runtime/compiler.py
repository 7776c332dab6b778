"""From a graph to an executable: passes, lowering, XLA."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jaxlib
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from lazyhlo.ir import ops
from lazyhlo.ir.errors import Error, excerpt
from lazyhlo.ir.module import copy_module, walk
from lazyhlo.ir.parts import is_in_parts
from lazyhlo.ir.sizes import parse_budget, show_size
from lazyhlo.ir.verifier import verify
from lazyhlo.ir.xdsl_adapter import paused_gc
from lazyhlo.lowering import mlir
from lazyhlo.lowering.emitter import lower
from lazyhlo.passes.alias_buffers import AliasBuffers
from lazyhlo.passes.dce import DeadCodeElimination
from lazyhlo.passes.fit_memory import run_within_budget, with_budget
from lazyhlo.passes.framework.donation import Donation, mark_donated
from lazyhlo.passes.framework.manager import Observer, PassRun, run_lowering, run_passes
from lazyhlo.passes.framework.requests import Measurement, OutOfMemoryError
from lazyhlo.passes.framework.target import targeting
from lazyhlo.passes.guard_xla import GuardXla
from lazyhlo.passes.guards.faults import guarding_options
from lazyhlo.passes.optimize import with_tuning
from lazyhlo.passes.pipeline import PipelineLike, as_pipeline
from lazyhlo.passes.planning.report import PlanReport
from lazyhlo.passes.settle_platform import SettlePlatform, names_platforms
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.budgets import budget_in_bytes
from lazyhlo.runtime.executable import Executable
from lazyhlo.runtime.heap import release_free_memory
from lazyhlo.runtime.host_transfers import host_callbacks
from lazyhlo.runtime.interface import Interface
from lazyhlo.runtime.llvm_flags import llvm_flags
from lazyhlo.runtime.parts import ExecutableInParts, separate
from lazyhlo.runtime.programs import is_from_jax, parse
from lazyhlo.runtime.progress import showing_progress
from lazyhlo.runtime.support import check_support
from lazyhlo.runtime.targets import Target, as_target
from lazyhlo.runtime.timing import fastest_run

_OUT_OF_MEMORY = re.compile("(?i)out of memory|exceeded hbm")
_LARGE_PROGRAM_BYTES = 100_000
_HINTS = {
    re.compile("more parameters"): "add tuplify-params to the pipeline, or lower its threshold",
    _OUT_OF_MEMORY: "a memory budget makes lazyhlo recompute or offload to fit",
    re.compile(
        "(?i)no registered implementation|no FFI handler|custom call .* not found"
    ): "its handler is not registered here",
}


def compile(
    graph: ModuleOp,
    passes: PipelineLike = None,
    target: str | Target = "cpu",
    donate: Donation = (),
    memory_budget: int | str | None = None,
    tune: bool = False,
) -> Executable:
    """Run the passes on a copy of `graph`, lower it, and compile it with XLA."""
    if is_from_jax(graph):
        graph = parse(graph)
    if not isinstance(graph, ModuleOp):
        raise Error(f"compile takes a graph from lazyhlo.load or lazyhlo.parse, not a {type(graph).__name__}")
    pipeline = with_tuning(as_pipeline(passes).passes, tune)
    budget = None if memory_budget is None else parse_budget(memory_budget)
    compiler = Compiler(as_target(target))
    with paused_gc():
        verify(graph)
        module = copy_module(graph)
        mark_donated(module, donate)
        return compile_in_place(module, pipeline, compiler, budget)


def compile_in_place(
    module: ModuleOp, passes: PipelineLike, compiler: "Compiler", budget: int | str | None = None
) -> Executable:
    """`compile` for a valid module that the caller gives up."""
    first = [SettlePlatform()] if names_platforms(module) else []
    size = budget_in_bytes(budget, module, compiler.target, has_arguments=False)
    pipeline = [*first, *with_budget(as_pipeline(passes).passes, size)]
    with showing_progress() as observers:
        compiler = replace(compiler, observers=[*compiler.observers, *observers])
        runs = run_within_budget(module, pipeline, compiler.run_passes)
        executable = compiler.build(module)
    executable.plan = plan = next((run.report for run in runs if isinstance(run.report, PlanReport)), None)
    if plan and executable.memory.peak_bytes > plan.budget:
        raise Error(
            f"the program takes {show_size(executable.memory.peak_bytes)}, above the memory budget of "
            f"{show_size(plan.budget)}: a pass after fit-memory did not repeat what it did when the plan was measured"
        )
    return executable


@dataclass(frozen=True)
class Compiler:
    """Runs passes for one target, and has XLA compile what they make."""

    target: Target
    observers: Sequence[Observer] = ()
    callbacks: Sequence[Callable[..., Any]] = ()
    """The Python functions that the program's callback custom calls name by index."""
    keepalives: Sequence[object] = ()
    """The objects whose addresses the program holds. The executable keeps them, so that no other gets their address."""
    _measured: dict[object, Any] = field(default_factory=dict, repr=False, compare=False)
    """What XLA gave for each program that a pass measured, so that the one which it chooses is not compiled again."""

    def run_passes(
        self, module: ModuleOp, passes: Sequence[ModulePass], later: Sequence[ModulePass] = ()
    ) -> list[PassRun]:
        """Run passes that see this target and can measure on it. `later` are those that will run after them."""
        with targeting(self.target.description):
            return run_passes(module, passes, self.observers, self._measure, later)

    def build(self, module: ModuleOp, xla_options: Mapping[str, Any] | None = None) -> Executable:
        """Guard, lower and compile a module whose passes have run."""
        return self._build(module, xla_options or {}, is_measurement=False)

    def _measure(self, module: ModuleOp) -> Measurement:
        executable = replace(self, observers=())._build(module, {}, is_measurement=True)
        executable.graph = None
        ports = enumerate(executable.interface.parameters)
        aliases = {index: port.alias for index, port in ports if port.alias is not None}
        return Measurement(executable.memory, aliases, partial(fastest_run, executable))

    def _build(self, module: ModuleOp, xla_options: Mapping[str, Any], is_measurement: bool) -> Executable:
        if not is_in_parts(module):
            return self._build_whole(module, xla_options, is_measurement)
        graphs, calls, results = separate(module)
        parts = []
        for graph in graphs:
            self.run_passes(graph, [DeadCodeElimination(), AliasBuffers()])
            parts.append(self._build_whole(graph, xla_options, is_measurement))
            parts[-1].graph = None
        executable = ExecutableInParts(parts, calls, results, Interface.of(module))
        executable.graph, executable.keepalives = module, self.keepalives
        return executable

    def _build_whole(self, module: ModuleOp, xla_options: Mapping[str, Any], is_measurement: bool) -> Executable:
        self.run_passes(module, [GuardXla()])
        xla_options = {**self._options_for(module), **xla_options}
        text = run_lowering(module, lower, self.observers)
        check_support(module, self.target, len(self.callbacks), bool(self.keepalives))
        interface = Interface.of(module)
        key = text, tuple(xla_options.items())
        compiled = self._measured.get(key) or self._compile(module, text, interface, xla_options)
        if is_measurement:
            self._measured[key] = compiled
        executable = Executable(compiled, text, interface, self.target)
        executable.graph, executable.keepalives = module, self.keepalives
        return executable

    def _options_for(self, module: ModuleOp) -> dict[str, str]:
        options = guarding_options(self.target.platform, jaxlib.__version__)
        keeping = self.target.description.options_to_keep_transfers
        if keeping and any(isinstance(op, ops.TransferOp) and op.attrs.keep for op in walk(module)):
            options.update(keeping)
        return options

    def _compile(self, module: ModuleOp, text: str, interface: Interface, xla_options: Mapping[str, Any]) -> Any:
        devices = self.target.first(interface.device_count)
        options = jax_adapter.compile_options(devices, interface.tupled, interface.free_results(), xla_options)
        if self.target.platform == "cpu":
            options = jax_adapter.with_llvm_flags(options, llvm_flags(module))
        jax_adapter.load_solvers(text)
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
        return compiled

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
