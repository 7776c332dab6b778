"""An executable as bytes: a line of JSON, and then what XLA gives, or the bytes of each part."""

import json
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from lazyhlo.ir.errors import Error
from lazyhlo.passes.planning.report import PlanReport
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.executable import Executable
from lazyhlo.runtime.interface import Interface
from lazyhlo.runtime.parts import Call, ExecutableInParts
from lazyhlo.runtime.targets import Target


def serialize(executable: Executable) -> bytes:
    """The executable as bytes, which only the same lazyhlo and jaxlib on the same kind of machine can read back."""
    header = {"interface": executable.interface.to_json(), "plan": executable.plan and vars(executable.plan)}
    if isinstance(executable, ExecutableInParts):
        parts, calls, results = executable.compiled
        contents = [*map(serialize, parts)]
        header |= {"parts": [*map(len, contents)], "calls": calls, "results": results}
    else:
        header["stablehlo"] = executable.stablehlo
        try:
            contents = [jax_adapter.serialize_executable(executable.compiled)]
        except RuntimeError as error:
            raise Error(f"this executable cannot be serialised: {error}") from None
    return b"".join([json.dumps(header).encode(), b"\n", *contents])


def deserialize(data: bytes, target: Target, callbacks: Sequence[Callable[..., Any]] = ()) -> Executable:
    """Load what `serialize` gave.

    The caller must have checked that `data` is whole and its own: XLA runs what it finds there.
    """
    line, _, contents = data.partition(b"\n")
    header = json.loads(line)
    interface = Interface.from_json(header["interface"])
    executable: Executable
    if "parts" in header:
        bounds = pairwise(accumulate(header["parts"], initial=0))
        parts = [deserialize(contents[start:stop], target, callbacks) for start, stop in bounds]
        executable = ExecutableInParts(parts, [Call(*call) for call in header["calls"]], header["results"], interface)
    else:
        devices = target.first(interface.device_count)
        options = jax_adapter.compile_options(devices, interface.tupled, interface.free_results(), {})
        jax_adapter.load_solvers(header["stablehlo"])
        try:
            compiled = jax_adapter.deserialize_executable(contents, devices, options, callbacks)
        except RuntimeError as error:
            raise Error(f"this executable cannot be loaded: {error}") from None
        executable = Executable(compiled, header["stablehlo"], interface, target)
    executable.plan = header["plan"] and PlanReport.from_fields(header["plan"])
    return executable
