"""A step's executable, together with which nodes feed it and which nodes it fills in."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from lazyhlo.ir.errors import Error, Position
from lazyhlo.ir.xdsl_adapter import paused_gc
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.arguments import await_array, move, put
from lazyhlo.runtime.errors import AllocationError, RunError
from lazyhlo.runtime.interface import Interface
from lazyhlo.runtime.lazy import recompiles
from lazyhlo.runtime.lazy.assembly import Boundary, assemble
from lazyhlo.runtime.lazy.cache import CachedExecutable, executable_for
from lazyhlo.runtime.lazy.callbacks import Report
from lazyhlo.runtime.lazy.configuration import Settings
from lazyhlo.runtime.lazy.fragments import keepalives_of
from lazyhlo.runtime.lazy.metrics import TOTALS
from lazyhlo.runtime.lazy.nodes import FINISHED, Blame, Node, buffer_origin, padded_origin
from lazyhlo.runtime.lazy.parting import parting_for, runs_before_compiling_whole
from lazyhlo.runtime.lazy.precautions import Precautions
from lazyhlo.runtime.lazy.rooms import refit
from lazyhlo.runtime.lazy.scalars import ScalarVector
from lazyhlo.runtime.lazy.splicing import Splicer
from lazyhlo.runtime.lazy.step_mesh import Grid, familiar_shardings, grid_of
from lazyhlo.runtime.lazy.structure import Structure, picker
from lazyhlo.runtime.room import (
    bounded_gpus,
    has_room,
    is_rationed,
    require_gpu_room,
    require_room,
    run_error,
    translating_xla,
)
from lazyhlo.runtime.targets import Target, as_target

_Nodes = Sequence[Node]
_value, _token_of = attrgetter("value"), methodcaller("consume_token")
_XLA_ERRORS = (jax.errors.JaxRuntimeError, ValueError)
# For each device, beyond the compiler's figures: glibc maps 64 MiB for a thread's heap, and 8 for its stack.
_MARGIN_BYTES = 96 * 2**20


class CompiledStep:
    bounds: tuple[int, ...] = ()

    def __init__(
        self,
        structure: Structure,
        boundary: Boundary,
        positions: Sequence[Position | None],
        grid: Grid | None,
        settings: Settings,
        why_exact: str | None = None,
    ) -> None:
        self.structure, self.boundary, self.positions = structure, boundary, positions
        self.settings, self.grid, self.why_exact = settings, grid, why_exact
        self.target = target = _target_of_mesh(grid, settings) if grid else settings.target_in_force
        cached = self._compile(may_be_in_parts=True)
        self.executable = executable = cached.executable
        self.replays = cached.replays
        self.vectors: list[ScalarVector] = []
        if target.is_compile_only:
            return
        origins: Sequence[Any] = structure.origins
        self.buffers, self.results = picker(boundary.buffers), picker(boundary.results)
        wanted = executable.parameter_shardings
        self.moves = [
            (parameter, wanted[parameter])
            for parameter, index in enumerate(boundary.buffers)
            if not _is_in_place(origins[index], wanted[parameter])
        ]
        self.copies = {parameter: WeakKeyDictionary[Node, Any]() for parameter, _ in self.moves}
        """For each of those, the copy that the last run made, for as long as its node lives."""
        self.vectors = [
            ScalarVector(elements, dtype, sharding)
            for (dtype, elements), sharding in zip(
                boundary.scalars.items(), wanted[len(boundary.buffers) :], strict=False
            )
        ]
        self.last_arguments: Sequence[Any] = ()
        self.spared: Sequence[int] = ()
        """The parameters that the executable consumes and the next run must not."""
        self.rooms: Sequence[tuple[int, Any]] = [
            (index, origins[index].type) for index in boundary.buffers if origins[index].room is not origins[index].type
        ]
        """The inputs whose buffers may have other padding than the executable wants, with the type that it wants."""
        shardings = familiar_shardings(executable.result_shardings, boundary.result_types, origins, grid)
        self.origins = [buffer_origin(*pair, True) for pair in zip(boundary.result_types, shardings, strict=True)]
        self.effects = [index for index in structure.order if origins[index].has_effects]
        self.borrowed = [parameter for parameter, index in enumerate(boundary.buffers) if not origins[index].owned]
        self.gpus = bounded_gpus(target.first(executable.interface.device_count))
        self.gpu_bytes = executable.memory.peak_bytes - executable.memory.argument_bytes
        self.runs_in_parts = runs_before_compiling_whole(executable)
        self._run_on(cached)

    def _run_on(self, cached: CachedExecutable) -> None:
        """Take this executable for the runs to come, and all in which a step's parts differ from its whole."""
        executable = cached.executable
        last_results = picker([self.boundary.results[index] for index in executable.last_results])
        donated = {index for index, port in enumerate(executable.interface.parameters) if port.alias is not None}
        # A parameter that is moved is copied on the way, so its node keeps its buffer.
        consumed = donated.difference(parameter for parameter, _ in self.moves)
        self.aliased_bytes = executable.memory.alias_bytes + executable.memory.host_alias_bytes
        # Ctrl-C cannot come between plain assignments.
        self.executable, self.running = executable, cached.callbacks.running
        self.last_results, self.donated, self.consumed = last_results, donated, consumed

    def _compile(self, may_be_in_parts: bool) -> CachedExecutable:
        with paused_gc():
            # The graph is dropped before the collector runs again, so that it is scanned once and not three times.
            cached, is_new = self._find_executable(may_be_in_parts)
        digests, jax_settings = [replay.digest for replay in cached.replays], jax_adapter.compile_settings()
        conditions = digests, jax_settings, self.target, self.bounds, self.why_exact, may_be_in_parts
        sketch = recompiles.Sketch(self.structure, self.boundary, self.positions, self.settings, *conditions)
        recompiles.note(sketch, is_new)
        return cached

    def _find_executable(self, may_be_in_parts: bool) -> tuple[CachedExecutable, bool]:
        structure, boundary, settings = self.structure, self.boundary, self.settings
        grid, target = self.grid, self.target
        module, splicer = assemble(structure, boundary, self.positions, grid, target.platform)
        callbacks = splicer.callbacks
        self.callers = [node for node, _ in callbacks]
        # An outside pass may count on a kernel having the operands that it was called with.
        may_carry = not settings.has_outside_pass
        self.precautions = (
            Precautions(module, structure, boundary, self.callers, grid, may_carry) if callbacks else None
        )
        keepalives = keepalives_of(structure.origins, target.platform)
        functions = [function for _, function in callbacks]
        first = self.prepare(module, splicer, settings)
        recorded = _port_types(Interface.of(module))
        is_padded, may_part = bool(self.bounds), may_be_in_parts and not grid
        parting = parting_for(module, structure.pending, is_padded, target, settings) if may_part else None
        cached, is_new = executable_for(module, functions, keepalives, target, settings, first, parting)
        if not first and _port_types(cached.executable.interface) != recorded:
            way = "keep their types, or run the passes on a graph from lazyhlo.trace"
            raise Error(f"the passes change the parameters or results of a step, whose tensors then do not fit; {way}")
        return cached, is_new

    def prepare(self, module: ModuleOp, splicer: Splicer, settings: Settings) -> Sequence[ModulePass]:
        """Change the assembled graph, or give passes that will."""
        return ()

    def is_current(self, settings: Settings) -> bool:
        """Whether the outside passes still make the same of this step."""
        return not self.replays or all(replay.holds_for(settings.pipeline.passes) for replay in self.replays)

    def load_scalars(self, nodes: list[Node]) -> bool:
        """Load this step's scalars. Return False if the executable assumed that two are equal, and they are not."""
        return all(vector.load(nodes) for vector in self.vectors) if self.vectors else True

    def run(self, nodes: list[Node], blame: Blame) -> Sequence[Node]:
        """Start the step on the scalars last loaded, give its results their buffers, and return some to wait for.

        A step that could fail is waited for, so a node only gets a buffer that will be filled. If it does fail, the
        nodes without a right value stay pending, and `blame` gets the error of each node whose callback raised.
        """
        executable = self.executable
        if executable.target.is_compile_only:
            raise Error(f"the step was compiled for {executable.target.name}, a compile-only target, and cannot run")
        for index, room in self.rooms:
            if nodes[index].origin.room is not room:  # type: ignore[attr-defined]
                refit(nodes[index], room)
        arguments = list(map(_value, self.buffers(nodes)))
        for parameter in self.borrowed:
            await_array(arguments[parameter], "a JAX array that a lazy tensor was made from")
        for parameter in self.spared:
            arguments[parameter] = relocated(arguments[parameter], arguments[parameter].sharding, copy=True)
        for parameter, sharding in self.moves:
            arguments[parameter] = self._fetch(parameter, nodes[self.boundary.buffers[parameter]], sharding)
        for vector in self.vectors:
            arguments.append(vector.buffer)
        arguments += self.last_arguments
        if self.gpus:
            require_gpu_room("the step", self.gpu_bytes, self.gpus, arguments)
        is_contested = require_room("the step", executable.new_bytes)
        executable.prepare_memory(arguments)
        if is_contested or self.precautions or executable.fallible_calls:
            last = self._run_watched(nodes, arguments, blame)
        else:
            last = self._launch(executable.launch, arguments, partial(self._finish, nodes, [], None))
        if self.runs_in_parts is not None:
            self.runs_in_parts -= 1
            if self.runs_in_parts <= 0:
                # The parts go on serving if this fails or is interrupted.
                self.runs_in_parts, self.why_exact = None, None
                with suppress(Error):
                    self._run_on(self._compile(may_be_in_parts=False))
        return last

    def _fetch(self, parameter: int, node: Node, sharding: Any) -> Any:
        """The buffer of a node that is not where the executable wants it. Later steps need not copy it again."""
        if parameter in self.donated:
            return relocated(node.value, sharding, copy=True)
        origin: Any = node.origin
        if sharding.num_devices == origin.sharding.num_devices == 1 and sharding.memory_kind == origin.space:
            moved = relocated(node.value, sharding, copy=False)
            placed = buffer_origin(node.type, sharding, origin.owned)
            node.value, node.origin = moved, padded_origin(placed, node.type, origin.room)
            return moved
        # The user chose this tensor's space or sharding, so it stays there.
        copies = self.copies[parameter]
        if node not in copies:
            copies.clear()
            copies[node] = relocated(node.value, sharding, copy=False)
        return copies[node]

    @staticmethod
    def _launch(launch: Callable[..., Any], arguments: list[Any], finish: Callable[[Any], _Nodes]) -> _Nodes:
        launched: list[Any] = []
        try:
            try:
                # Ctrl-C is delivered between bytecodes. Through `map`, none runs between a call and the keeping of its
                # result, so the old buffers are never gone without the new ones being at hand.
                launched.extend(map(launch, (arguments,)))
                return finish(launched[0])
            except BaseException as error:
                if launched and not isinstance(error, _XLA_ERRORS):
                    finish(launched[0])
                raise
        except _XLA_ERRORS as error:
            raise run_error("the step failed to run", error) from None

    def _finish(self, nodes: list[Node], kept: list[Any], report: Report | None, launched: Any) -> _Nodes:
        """Hand out the results. It may be called again after an interruption, and `kept` has what it took before."""
        if not kept:
            kept.extend(map(launched.consume_with_handlers, (self.executable.result_handlers,)))
            TOTALS["executions"] += 1
            TOTALS["aliased_bytes"] += self.aliased_bytes
        results = self.results(nodes)
        updates: Any = zip(results, self.origins, kept[0], strict=True)
        effects = self.effects
        if report is not None:
            if len(kept) == 1:
                kept.extend(map(_token_of, (launched,)))
            jax.block_until_ready(kept)
            if spoilt := self._spoilt(report):
                updates = [
                    each for index, each in zip(self.boundary.results, updates, strict=True) if index not in spoilt
                ]
                effects = [index for index in effects if index not in spoilt]
        for node, origin, buffer in updates:
            node.origin = origin
            node.value = buffer
            node.operands = ()
        for index in effects:
            nodes[index].origin, nodes[index].value, nodes[index].operands = FINISHED, (), ()
        return self.last_results(nodes)

    def _run_watched(self, nodes: list[Node], arguments: list[Any], blame: Blame) -> _Nodes:
        report = Report(self.precautions.sites if self.precautions else ())
        self._back_up(nodes, arguments)
        launch = partial(self.executable.launch, with_tokens=True)
        try:
            self.running[:] = [report]
            self._launch(launch, arguments, partial(self._finish, nodes, [], report))
        except RunError:
            self._give_up_effects(nodes, report)
            if not report.failures:
                raise
        finally:
            self._restore(nodes, report)
            self.running.clear()
        if not report.failures:
            self.executable.note_success()
            return self.last_results(nodes)
        self._give_up_effects(nodes, report)
        # A callback's traceback refers to the report.
        failures, report.failures, report.saved = report.failures, {}, ()
        for index, error in failures.items():
            if not isinstance(error, Exception):
                raise error
            blame.setdefault(nodes[self.callers[index]], self._callback_error(index, error))
        del failures, error
        raise next(iter(blame.values()))

    def _back_up(self, nodes: list[Node], arguments: list[Any]) -> None:
        """Give a copy of its buffer to each donated input that a failure would cost."""
        executable, precautions = self.executable, self.precautions
        # With its inputs ready, XLA runs a program that has callbacks before it returns.
        with translating_xla("the step failed to run"):
            jax.block_until_ready(arguments)
        margin = _MARGIN_BYTES * executable.interface.device_count + (precautions.recovery_bytes if precautions else 0)
        parameters = self.consumed
        if not (executable.fallible_calls or (is_rationed() and not has_room(executable.new_bytes + margin))):
            parameters = parameters & precautions.at_risk.difference(precautions.carried) if precautions else set()
        for parameter in parameters:
            node = nodes[self.boundary.buffers[parameter]]
            node.value = relocated(node.value, node.origin.sharding, copy=True)
        if parameters:
            require_room("the step", executable.new_bytes)

    def _restore(self, nodes: list[Node], report: Report) -> None:
        """Give the inputs that a failed callback has saved their values back."""
        for parameter, array in zip(self.precautions.carried if self.precautions else (), report.saved, strict=False):
            node = nodes[self.boundary.buffers[parameter]]
            if node.value.is_deleted():
                node.value = put(array, node.origin.sharding)

    def _spoilt(self, report: Report) -> set[int]:
        """The ops that need the results of a callback that failed."""
        if not report.failures or not self.precautions:
            return set()
        return self.structure.dependants(self.callers[index] for index in self.precautions.givers & {*report.failures})

    def _give_up_effects(self, nodes: list[Node], report: Report) -> None:
        """Mark the effects of a failed run that may have happened, or that cannot."""
        untouched = set(self.callers) - {self.callers[index] for index in report.called} - self._spoilt(report)
        for index in set(self.effects) - untouched:
            nodes[index].was_tried = True  # type: ignore[attr-defined]

    def _callback_error(self, index: int, error: Exception) -> Error:
        origin: Any = self.structure.origins[self.callers[index]]
        caller = f"the kernel {origin.name}" if origin.is_kernel else f"a callback in {origin.name}"
        message = error.message if isinstance(error, Error) else f"{caller} raised {type(error).__name__}: {error}"
        kind = AllocationError if isinstance(error, MemoryError) else RunError
        located = kind(message, self.positions[self.callers[index]])
        located.__cause__ = None if isinstance(error, Error) else error
        return located


def _port_types(interface: Interface) -> tuple[Any, ...]:
    return interface.parameter_types, interface.result_types


def _is_in_place(origin: Any, wanted: Any) -> bool:
    """Whether a buffer is where the executable wants it. The order of a mesh's devices counts."""
    if origin.space != wanted.memory_kind:
        return False
    if wanted.num_devices == 1:
        return bool(origin.sharding.device_set == wanted.device_set)
    return grid_of(origin.sharding) == grid_of(wanted) and origin.sharding.is_equivalent_to(wanted, origin.type.rank)


def relocated(array: Any, sharding: Any, copy: bool) -> Any:
    if sharding.is_fully_addressable or not array.is_fully_addressable:
        return move(array, sharding, copy=copy)
    # Under `jax.distributed` each process has this value, and supplies it to its own devices.
    return put(np.asarray(array), sharding)


def _target_of_mesh(grid: Grid, settings: Settings) -> Target:
    """A step runs on the devices of its mesh, which must be of the target if the user has named one."""
    platform = grid.devices[0].platform
    target = as_target(settings.target or platform)
    if target.is_compile_only:
        return target.on(target.first(grid.mesh.size))
    if platform != target.platform:
        raise Error(f"the mesh is made of {platform} devices, but the target is {target.name}")
    return target.on(grid.devices)
