"""A plan is a compiled step, together with which nodes feed it and which nodes it fills in."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import jax
import numpy as np

from lazyhlo.ir.errors import Error, Position, excerpt
from lazyhlo.ir.types import Type
from lazyhlo.ir.xdsl_adapter import paused_gc
from lazyhlo.runtime import jax_adapter, recompiles
from lazyhlo.runtime.arguments import check_alive, move
from lazyhlo.runtime.assembly import Layout, assemble
from lazyhlo.runtime.cache import program_for
from lazyhlo.runtime.callback_ops import callback_results
from lazyhlo.runtime.callbacks import Containment
from lazyhlo.runtime.configuration import Settings
from lazyhlo.runtime.fragments import keepalives_of
from lazyhlo.runtime.metrics import TOTALS
from lazyhlo.runtime.nodes import FINISHED, LOST, Node, buffer_origin
from lazyhlo.runtime.scalars import ScalarVector
from lazyhlo.runtime.step_mesh import Grid, familiar_shardings, grid_of
from lazyhlo.runtime.structure import Structure, picker
from lazyhlo.runtime.targets import as_target

_value = attrgetter("value")


class Plan:
    def __init__(
        self,
        structure: Structure,
        layout: Layout,
        positions: Sequence[Position | None],
        grid: Grid | None,
        settings: Settings,
    ) -> None:
        self.structure, self.layout, self.positions = structure, layout, positions
        target = as_target(settings.target)
        if grid:
            _check_platform(grid, settings)
            target = target.on(target.first(grid.mesh.size) if target.is_compile_only else grid.devices)
        with paused_gc():
            module, callbacks = assemble(structure, layout, positions, grid, settings.platform)
            returned = callback_results(module) if callbacks else {}
            keepalives = keepalives_of(structure.origins, settings.platform)
            program, is_new = program_for(module, [function for _, function in callbacks], keepalives, target, settings)
        self.replays = program.replays
        digests, jax_settings = [replay.digest for replay in self.replays], jax_adapter.compile_settings()
        recompiles.note(recompiles.Sketch(structure, layout, positions, settings, digests, jax_settings), is_new)
        self.executable = executable = program.executable
        self.callbacks = program.callbacks if callbacks else None
        self.callers = [node for node, _ in callbacks]
        self.vectors: list[ScalarVector] = []
        if target.is_compile_only:
            return
        origins = structure.origins
        self.buffers, self.results = picker(layout.buffers), picker(layout.results)
        wanted = executable.parameter_shardings
        self.moves = [
            (parameter, wanted[parameter])
            for parameter, index in enumerate(layout.buffers)
            if not _is_in_place(origins[index], wanted[parameter])
        ]
        self.vectors = [
            ScalarVector(elements, dtype, sharding)
            for (dtype, elements), sharding in zip(layout.scalars.items(), wanted[len(layout.buffers) :], strict=True)
        ]
        shardings = familiar_shardings(executable.result_shardings, layout.result_types, origins, grid)
        self.origins = [buffer_origin(*pair, True) for pair in zip(layout.result_types, shardings, strict=True)]
        self.donated = {index for index, port in enumerate(executable.interface.parameters) if port.alias is not None}
        self.effects = [index for index in structure.order if origins[index].has_effects]
        self.containments = self._containments(returned, grid)
        self.aliased_bytes = executable.memory.alias_bytes + executable.memory.host_alias_bytes

    def is_current(self, settings: Settings) -> bool:
        """Whether the outside passes still make the same of this step."""
        return not self.replays or all(replay.holds_for(settings.pipeline.passes) for replay in self.replays)

    def load_scalars(self, nodes: list[Node]) -> bool:
        """False if the plan counts on some of them being equal, and they are not."""
        return all(vector.load(nodes) for vector in self.vectors) if self.vectors else True

    def run(self, nodes: list[Node]) -> Sequence[Node]:
        """Start the step on the scalars last loaded, and give its results their buffers."""
        executable = self.executable
        if executable.target.is_compile_only:
            raise Error(f"the step was compiled for {executable.target.name}, a compile-only target, and cannot run")
        arguments = list(map(_value, self.buffers(nodes)))
        launched: list[Any] = []
        buffers: list[list[Any]] = []
        try:
            if self.callbacks:
                self.callbacks.begin(self.containments)
                # With its inputs ready, XLA runs a program that has callbacks before it returns.
                jax.block_until_ready(arguments)
            for parameter, sharding in self.moves:
                arguments[parameter] = relocated(arguments[parameter], sharding, copy=parameter in self.donated)
            for vector in self.vectors:
                arguments.append(vector.buffer)
            # Ctrl-C is delivered between bytecodes. Through `map`, none runs between a call and the keeping of its
            # result, so the old buffers are never gone without the new ones being at hand.
            launched.extend(map(executable.launch, (arguments,)))
            results = self._finish(nodes, launched, buffers)
        except BaseException as error:
            self._recover(nodes, launched, buffers, error)
            raise
        if self.callbacks and self.callbacks.failures:
            raise self._callback_error()
        return results

    def _finish(self, nodes: list[Node], launched: list[Any], buffers: list[list[Any]]) -> Sequence[Node]:
        """It may be called again after it has been interrupted."""
        if not buffers:
            buffers.extend(map(launched[0].consume_with_handlers, (self.executable.result_handlers,)))
            TOTALS["executions"] += 1
            TOTALS["aliased_bytes"] += self.aliased_bytes
        results = self.results(nodes)
        updates: Any = zip(results, self.origins, buffers[0], strict=True)
        effects = self.effects
        if self.callbacks:
            jax.block_until_ready(buffers[0])
            if self.callbacks.failures:
                updates, effects = self._unspoilt(nodes, updates)
        for node, origin, buffer in updates:
            node.origin = origin
            node.value = buffer
            node.operands = ()
        for index in effects:
            nodes[index].origin, nodes[index].value, nodes[index].operands = FINISHED, (), ()
        return results

    def _unspoilt(self, nodes: list[Node], updates: Any) -> tuple[list[Any], list[int]]:
        """A result or an effect that needs a failed kernel stays pending."""
        assert self.callbacks
        spoilt = self.structure.dependants(self.callers[index] for index in self.callbacks.failures)
        self._mark_lost(nodes, self._callback_error())
        kept = [update for index, update in zip(self.layout.results, updates, strict=True) if index not in spoilt]
        return kept, [index for index in self.effects if index not in spoilt]

    def _recover(self, nodes: list[Node], launched: list[Any], buffers: list[list[Any]], error: BaseException) -> None:
        has_failed_callback = bool(self.callbacks and self.callbacks.failures)
        is_from_xla = isinstance(error, jax.errors.JaxRuntimeError) or type(error) is ValueError
        if launched and not is_from_xla:
            self._finish(nodes, launched, buffers)
            return
        cause = self._callback_error() if has_failed_callback else error
        if is_from_xla and not has_failed_callback:
            cause = Error(f"the step failed to run: {excerpt(str(error), 600)}")
            for node in self.buffers(nodes):
                if not node.origin.owned:  # type: ignore[attr-defined]
                    check_alive(node.value, "a JAX array that a lazy tensor was made from")
        self._mark_lost(nodes, cause)
        if cause is not error:
            raise cause from cause.__cause__

    def _mark_lost(self, nodes: list[Node], cause: BaseException) -> None:
        reason = f"the step that reused the buffer of its input failed: {cause or type(cause).__name__}"
        for parameter in self.donated:
            node = nodes[self.layout.buffers[parameter]]
            if node.origin is not LOST and node.value.is_deleted():
                node.origin, node.value = LOST, reason

    def _callback_error(self) -> BaseException:
        assert self.callbacks
        index, error = next(iter(self.callbacks.failures.items()))
        if not isinstance(error, Exception):
            return error
        origin: Any = self.structure.origins[self.callers[index]]
        caller = f"the kernel {origin.name}" if origin.is_kernel else f"a callback in {origin.name}"
        message = error.message if isinstance(error, Error) else f"{caller} raised {type(error).__name__}: {error}"
        located = Error(message, self.positions[self.callers[index]])
        located.__cause__ = None if isinstance(error, Error) else error
        return located

    def _containments(self, returned: dict[int, Sequence[Type]], grid: Grid | None) -> dict[int, Containment]:
        """A failed kernel gives placeholders, unless they would reach a loop or another kind of callback.

        On a mesh every callback does: the other devices would wait for the one that failed, until XLA aborts.
        Across processes none does: the others would take the placeholders for results.
        """
        if grid and len({device.process_index for device in grid.devices}) > 1:
            return {}
        origins: Sequence[Any] = self.structure.origins
        unsafe = [
            index
            for index in self.structure.order
            if origins[index].has_loops or (origins[index].calls_python and not origins[index].is_kernel)
        ]
        exposed = self.structure.requirements(unsafe, set()) if self.callers else set()
        return {
            number: Containment(returned.get(number, ()), self.structure, self.callers, node, node in exposed)
            for number, node in enumerate(self.callers)
            if grid or node not in exposed
        }


def _is_in_place(origin: Any, wanted: Any) -> bool:
    """Shards are matched to devices by position, so the order of a mesh's devices counts."""
    if origin.space != wanted.memory_kind:
        return False
    if wanted.num_devices == 1:
        return bool(origin.sharding.device_set == wanted.device_set)
    return grid_of(origin.sharding) == grid_of(wanted) and origin.sharding.is_equivalent_to(wanted, origin.type.rank)


def relocated(array: Any, sharding: Any, copy: bool) -> Any:
    if sharding.is_fully_addressable or not array.is_fully_addressable:
        return move(array, sharding, copy=copy)
    # Under `jax.distributed` each process has this value, and supplies it to its own devices.
    aval = jax_adapter.abstract_value(array.shape, array.dtype, sharding)
    return jax_adapter.copy_to_devices(np.asarray(array), aval, sharding)


def _check_platform(grid: Grid, settings: Settings) -> None:
    if ":" not in settings.target and grid.devices[0].platform != settings.platform:
        raise Error(f"the mesh is made of {grid.devices[0].platform} devices, but the target is {settings.target}")
