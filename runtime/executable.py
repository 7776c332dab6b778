"""A compiled program, and calling it."""

from __future__ import annotations

import math
import re
import sys
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from itertools import compress, count, filterfalse
from operator import call, is_not
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import dtypes
from lazyhlo.ir.errors import Error, plural
from lazyhlo.ir.module import notebook
from lazyhlo.ir.types import Tensor
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.arguments import admit, check_alive, move
from lazyhlo.runtime.assertions import ASSERTION_TYPE, check_assertions
from lazyhlo.runtime.forks import use_xla
from lazyhlo.runtime.heap import keep_heap_within
from lazyhlo.runtime.huge_pages import HugePages
from lazyhlo.runtime.interface import Interface
from lazyhlo.runtime.room import require_room, run_error, wait_for
from lazyhlo.runtime.targets import Target

_CALL_TARGET = re.compile(r'call_target_name = "([^"]*)')
# Custom calls that report no error: those that the compiler replaces, and Python's, which a step looks after itself.
_HARMLESS_CALL = re.compile(
    r"(Sharding|SPMD\w+|annotate_device_placement|LayoutConstraint|AllocateBuffer|(Approx)?TopK)$"
    r"|(mhlo|stablehlo|xla\.sdy)\.|xla_\w*python_"
)
# Those of JAX's own libraries and of Pallas. They may object to their operands' types, but never to the values.
_LIBRARY_CALL = re.compile(
    r"(lapack|blas|(cu|hip)(solver|blas|sparse|hybrid|dnn)?|mosaic_gpu|triton_kernel)_|__(cudnn|gpu|op)\$"
    r"|tpu_custom_call|(Eigh|Qr|LuDecomposition|ProductOfElementaryHouseholderReflectors)$"
)
_BUFFER_IS_GONE = re.compile("deleted or donated|has been deleted|shards, got")


@dataclass(frozen=True)
class Memory:
    """The compiler's own figures, in bytes on each device."""

    argument_bytes: int
    output_bytes: int
    alias_bytes: int
    temp_bytes: int
    host_argument_bytes: int
    host_output_bytes: int
    host_alias_bytes: int
    host_temp_bytes: int

    @property
    def peak_bytes(self) -> int:
        return self.argument_bytes + self.output_bytes - self.alias_bytes + self.temp_bytes

    def to_json(self) -> dict[str, int]:
        return asdict(self) | {"peak_bytes": self.peak_bytes}


class Executable:
    """A compiled program. Call it with NumPy or JAX arrays, and get a tuple of JAX arrays."""

    graph: ModuleOp | None = None
    """The module after its passes. An executable that was read back from bytes has none."""
    plan: Any = None
    """What was done to meet a memory budget, if anything was."""
    keepalives: Sequence[object] = ()
    _has_run = False

    def __init__(self, compiled: Any, stablehlo: str, interface: Interface, target: Target) -> None:
        self.stablehlo = stablehlo
        self.interface = interface
        self.target = target
        self.compiled = compiled
        self._donors = [index for index, port in enumerate(interface.parameters) if port.alias is not None]
        if target.is_compile_only:
            return
        use_xla()
        devices = target.first(interface.device_count)
        is_sharded = len(devices) > 1
        self.parameter_shardings = interface.jax_shardings(
            interface.parameters, devices, is_sharded and compiled.get_parameter_shardings()
        )
        self.result_shardings = interface.jax_shardings(
            interface.results + interface.assertions, devices, is_sharded and compiled.get_output_shardings()
        )
        self.launch = compiled.execute_sharded
        avals = _abstract_values(interface.parameter_types, self.parameter_shardings)
        self._expected = [
            (aval, sharding, jax_adapter.default_layout(aval.shape, aval.dtype, sharding))
            for aval, sharding in zip(avals, self.parameter_shardings, strict=True)
        ]
        result_types = interface.result_types + (ASSERTION_TYPE,) * len(interface.assertions)
        result_avals = _abstract_values(result_types, self.result_shardings)
        self.result_handlers = list(map(jax_adapter.result_handler, result_avals, self.result_shardings))
        # For each parameter, where the next call's argument is likely to be among this call's arguments and results.
        self._successors = list(range(len(avals)))
        for index in self._donors:
            result = interface.parameters[index].alias or 0
            if (result_avals[result], self.result_shardings[result]) == self._expected[index][:2]:
                self._successors[index] = len(avals) + result
        self._known_to_fit: list[weakref.ref[Any]] = []

    @property
    def tupled(self) -> bool:
        """Whether the compiler was given one tuple parameter."""
        return self.interface.tupled

    @property
    def last_results(self) -> Sequence[int]:
        """Results that are there only once all of a run is over. There are two, in case the program drops one."""
        return range(len(self.interface.results))[-2:]

    @cached_property
    def memory(self) -> Memory:
        stats = self.compiled.get_compiled_memory_stats()
        return Memory(*(getattr(stats, field.name.replace("_bytes", "_size_in_bytes")) for field in fields(Memory)))

    @cached_property
    def new_bytes(self) -> int:
        """The main memory that a run takes besides its arguments. A GPU or TPU has memory of its own."""
        return (self.memory.peak_bytes - self.memory.argument_bytes) * self._local_cpus() if self._local_cpus() else 0

    @cached_property
    def huge_pages(self) -> HugePages:
        if not self._local_cpus():
            return HugePages(())
        aliased = {self.interface.parameters[index].alias for index in self._donors}
        results = [
            math.prod(sharding.shard_shape(type_.shape)) * dtypes.NUMPY[type_.dtype].itemsize
            for index, (type_, sharding) in enumerate(
                zip(self.interface.result_types, self.result_shardings, strict=False)
            )
            if index not in aliased
        ]
        return HugePages([self.memory.temp_bytes, *results] * self._local_cpus())

    def prepare_memory(self, arguments: Sequence[Any]) -> None:
        """Call this just before a run. The first one makes the heap keep within the budget, if there is one."""
        if self.plan and not self._has_run and self._local_cpus():
            keep_heap_within(self.plan.budget, self.memory.peak_bytes, self.stablehlo)
        self._has_run = True
        self.huge_pages.request(arguments)

    def _local_cpus(self) -> int:
        devices = self.target.first(self.interface.device_count) if self.target.platform == "cpu" else ()
        return sum(device.process_index == device.client.process_index() for device in devices)

    @cached_property
    def fallible_calls(self) -> set[str]:
        """The targets of the custom calls that may report an error in the next run."""
        return set(filterfalse(_HARMLESS_CALL.match, _CALL_TARGET.findall(self.stablehlo)))

    def note_success(self) -> None:
        """Trust the library calls from now on, since they have worked once."""
        self.fallible_calls = set(filterfalse(_LIBRARY_CALL.match, self.fallible_calls))

    @cached_property
    def flops(self) -> int:
        """XLA's count of the program's flops, in which the body of a loop counts once."""
        return max(0, int((self.compiled.cost_analysis() or {}).get("flops", 0)))

    @property
    def hlo(self) -> str:
        """The program after XLA's own optimisations, as HLO text."""
        return "\n".join(module.to_string() for module in self.compiled.hlo_modules())

    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        buffers = self.admit(arrays)
        is_watched = require_room("the program", self.new_bytes) or self.fallible_calls
        try:
            results = self.run_unchecked(buffers)
        except Error as error:
            if _BUFFER_IS_GONE.search(error.message):
                for index, buffer in enumerate(buffers):
                    check_alive(buffer, f"input {index}")
            if "in the same call to Execute" not in error.message:
                raise
            # Two arrays share one buffer, which only XLA can see.
            self._copy_donors(buffers, self._donors)
            results = self.run_unchecked(buffers)
        if is_watched:
            wait_for(results)
            self.note_success()
        if assertions := self.interface.assertions:
            check_assertions(assertions, results[-len(assertions) :])
            del results[-len(assertions) :]
        if self._donors:
            caller = sys._getframe(1)
            site = (caller.f_code.co_filename, caller.f_lineno)
            for index in self._donors:
                buffers[index].lazyhlo_taken_at = site
        buffers += results
        self._known_to_fit = [*map(weakref.ref, map(buffers.__getitem__, self._successors))]
        return tuple(results)

    def admit(self, arrays: Sequence[Any], keeping: bool = False) -> list[Any]:
        """Check the arguments, and give buffers that are safe to run on. With `keeping`, the run takes no argument."""
        if self.target.is_compile_only:
            raise Error(f"this program was compiled for {self.target.name}, a compile-only target, and cannot run")
        use_xla()
        types, expected = self.interface.parameter_types, self._expected
        if len(arrays) != len(types):
            raise Error(f"the program takes {plural(len(types), 'input')}, but got {len(arrays)}")
        buffers = list(arrays)
        identities = set(map(id, arrays))
        # Asking an array for its type, place and layout takes 0.4 µs, and a step has hundreds. So those that the last
        # call took or gave are known by identity. A reference to one that has died gives None.
        known = self._known_to_fit if id(None) not in identities else None
        for index in compress(count(), map(is_not, arrays, map(call, known))) if known else range(len(arrays)):
            if not jax_adapter.fits(arrays[index], *expected[index]):
                buffers[index] = admit(index, arrays[index], types[index], *expected[index][:2])
        if keeping or self.interface.assertions:
            # A run that fails an assertion gives no results, so it must not take its inputs.
            self._copy_donors(buffers, self._donors)
        elif self._donors and len(identities) < len(buffers):
            # XLA refuses a buffer that is donated and also passed a second time.
            uses = Counter(map(id, buffers))
            self._copy_donors(buffers, [index for index in self._donors if uses[id(buffers[index])] > 1])
        return buffers

    def _copy_donors(self, buffers: list[Any], indices: Sequence[int]) -> None:
        for index in indices:
            check_alive(buffers[index], f"input {index}")
            buffers[index] = move(buffers[index], self.parameter_shardings[index], copy=True)

    def run_unchecked(self, buffers: Sequence[Any]) -> list[Any]:
        """Start the program on buffers that are known to have its parameters' types, spaces and shardings."""
        self.prepare_memory(buffers)
        try:
            return self.launch(buffers).consume_with_handlers(self.result_handlers)  # type: ignore[no-any-return]
        except (RuntimeError, ValueError) as error:
            raise run_error("the program failed to run", error) from None

    def _repr_html_(self) -> str:
        return notebook().executable_html(repr(self), self.memory.to_json(), self.graph, self.hlo)

    def __repr__(self) -> str:
        counts = plural(len(self.interface.parameters), "parameter"), plural(len(self.interface.results), "result")
        return f"<lazyhlo.Executable for {self.target.name}: {', '.join(counts)}>"


def _abstract_values(types: Sequence[Tensor], shardings: Sequence[Any]) -> list[Any]:
    return [
        jax_adapter.abstract_value(type_.shape, dtypes.NUMPY[type_.dtype], sharding)
        for type_, sharding in zip(types, shardings, strict=True)
    ]
