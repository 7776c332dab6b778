"""Each of the four decisions, shown by its effect."""

import re
from typing import Any

import jax
import numpy as np

import lazyhlo
import lazyhlo.numpy as xp
from lazyhlo.frontend.handles import as_node
from lazyhlo.ir.sizes import show_size
from lazyhlo.runtime.lazy.steps import buffer_of
from lazyhlo.tools.checking.machine import usage
from lazyhlo.tools.checking.outcomes import NOT_APPLICABLE, Outcome, Setup, require, require_close
from lazyhlo.tools.checking.programs import floats, graph_of_function

# A TPU v3 refuses this many flat parameters.
_PARAMETERS = 3348


def recording(setup: Setup) -> Outcome:
    lazyhlo.configure(target=setup.target)
    root = lazyhlo.kernel(jax.jit(jax.numpy.sqrt) if setup.target == "tpu" else np.sqrt, lambda spec: spec)
    four, size = xp.asarray(np.float32(4)), 2**27

    def record(count: int) -> Any:
        return root(xp.broadcast_to(four, (count,)) * four) + four

    # The first trace loads parts of JAX, which on the CPU would count as the device's memory.
    require_close("the kernel", [record(4)], [[8] * 4], 0)
    before, executions = usage(setup).peak, lazyhlo.metrics()["executions"]
    pending = record(size // 4)
    recorded = usage(setup).peak - before
    require(lazyhlo.metrics()["executions"] == executions, "recording ran a program")
    require(recorded < size / 8, f"recording took {show_size(recorded)}")
    pending.block_until_ready()
    computed = usage(setup).peak - before
    require(computed > size / 2, f"the allocator shows only {show_size(computed)} for a result of {show_size(size)}")
    summary = f"recording a kernel takes {show_size(recorded)}, and computing it {show_size(computed)}"
    return Outcome(summary, {"recorded_bytes": recorded, "computed_bytes": computed})


def aliasing(setup: Setup) -> Outcome:
    lazyhlo.configure(target=setup.target)
    w: Any = xp.asarray(np.zeros((1024, 1024), np.float32))

    def moves_in_three_steps() -> int:
        nonlocal w
        addresses = [_address(w)]
        for _ in range(3):
            w = w * 2 + 1
            lazyhlo.mark_step()
            addresses.append(_address(w))
        return sum(map(int.__ne__, addresses, addresses[1:]))

    require(moves_in_three_steps() == 0, "an update got a new buffer")
    with lazyhlo.configure(aliasing=False):
        require(moves_in_three_steps() == 3, "without aliasing an update kept its address, so addresses show nothing")
    require_close("the updates", [w], [np.full(w.shape, 63)], 0)
    return Outcome("an update stays at its address, and moves at each step without aliasing")


def _address(tensor: Any) -> int:
    return int(buffer_of(as_node(tensor)).block_until_ready().unsafe_buffer_pointer())


def host_memory(setup: Setup) -> Outcome:
    lazyhlo.configure(target=setup.target)
    x = xp.asarray(np.ones(setup.size(2**22, 2**22, 2**26), np.float32)).block_until_ready()
    before, size = usage(setup).in_use, 4 * x.size
    y = lazyhlo.to_memory(x + x, "pinned_host").block_until_ready()
    space, grown = buffer_of(as_node(y)).sharding.memory_kind, usage(setup).in_use - before
    require(space == "pinned_host", f"the result is in {space} memory")
    require_close("the result, and an op on it", [y, y + x], [np.full(x.shape, 2), np.full(x.shape, 3)], 0)
    if setup.target == "cpu":
        return Outcome("the result is marked pinned_host, but a CPU has only one memory", status=NOT_APPLICABLE)
    summary = f"a result of {show_size(size)} in pinned_host takes {show_size(max(grown, 0))} of the device"
    require(grown < size / 8, summary)
    return Outcome(summary, {"result_bytes": size, "device_bytes": grown})


def tupling(setup: Setup) -> Outcome:
    # XLA takes long over thousands of updates, so the other parameters are handed back as they came.
    stride = setup.size(128, 4, 4)

    def update(*values: Any) -> list[Any]:
        return [value if index % stride else value + value for index, value in enumerate(values)]

    graph = graph_of_function(setup, update, *[floats(4)] * _PARAMETERS)
    executable = lazyhlo.compile(graph, target=setup.target, donate="all")
    entry = executable.hlo.partition("\nENTRY ")[2].partition("\n}")[0]
    count = len(re.findall(r" parameter\([0-9]+\)", entry))
    require(executable.tupled and count == 1, f"the compiled program has {count} parameters, not one tuple")
    inputs = [np.full(4, index, np.float32) for index in range(_PARAMETERS)]
    require_close("the tupled program", executable(*inputs), update(*inputs), 0)
    aliased = executable.memory.alias_bytes
    require(aliased >= 16 * _PARAMETERS, f"only {aliased} of {16 * _PARAMETERS} donated bytes are reused")
    return Outcome(f"{_PARAMETERS:,} parameters travel as one tuple, and keep their aliases")
