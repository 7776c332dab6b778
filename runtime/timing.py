"""How long an executable takes, for a pass that chooses by measuring."""

import time

from lazyhlo.runtime.executable import Executable
from lazyhlo.runtime.room import require_room, wait_for
from lazyhlo.runtime.sample_inputs import random_inputs

# The first run also touches new pages, so there are always two.
_LEAST_RUNS, _MOST_RUNS = 2, 20
_ENOUGH_SECONDS = 0.2


def fastest_run(executable: Executable) -> float:
    """The seconds of the fastest of a few runs on seeded inputs, without the time to put those on the device."""
    types = executable.interface.parameter_types
    require_room("the measurement", sum(type_.nbytes for type_ in types) + executable.new_bytes)
    inputs, times = random_inputs(types), list[float]()
    while len(times) < _LEAST_RUNS or (len(times) < _MOST_RUNS and sum(times) < _ENOUGH_SECONDS):
        buffers = wait_for(executable.admit(inputs))
        start = time.perf_counter()
        wait_for(executable.run_unchecked(buffers))
        times.append(time.perf_counter() - start)
    return min(times)
