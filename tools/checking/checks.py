"""The list of checks, and running them within the time allowed."""

import pkgutil
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from lazyhlo.ir.errors import Error
from lazyhlo.tools.checking.isolation import run_isolated
from lazyhlo.tools.checking.outcomes import FAILED, Outcome, Setup, Stage

# They are named and not imported, so that the process which runs them loads neither JAX nor PyTorch.
CHECKS = {
    "oracle": "results:random_programs",
    "guards": "results:known_faults",
    "precision": "results:precision",
    "callbacks": "results:callbacks",
    "exports": "results:exports",
    "out-of-memory": "results:out_of_memory",
    "recording": "decisions:recording",
    "aliasing": "decisions:aliasing",
    "host-memory": "decisions:host_memory",
    "tupling": "decisions:tupling",
    "recomputing": "budgets:recomputing",
    "splitting": "budgets:splitting",
    "offloading": "budgets:offloading",
    "rates": "rates:rates",
    "transformer": "step_times:transformer",
    "convolutions": "step_times:convolutions",
    "pytorch": "pytorch:training",
}
# With the time to start and to report, a run stays under eight minutes.
_SECONDS_IN_ALL, _SECONDS_FOR_ONE = 440, 150


class Report(NamedTuple):
    name: str
    outcome: Outcome
    seconds: float


class Session:
    """One run of `lazyhlo-check`. Making it finds the hardware: `target`, or else JAX's default device."""

    def __init__(self, target: str | None, is_quick: bool) -> None:
        self.end = time.monotonic() + _SECONDS_IN_ALL
        found = run_isolated(partial(_call, "machine:describe", target), _SECONDS_FOR_ONE)
        if found.status == FAILED:
            raise Error(f"cannot check {f'the target {target}' if target else 'this machine'}: {found.summary}")
        self.machine = found.figures
        self.setup = Setup(self.machine["target"], is_quick)

    def run(self, names: Sequence[str]) -> Iterator[Report]:
        for name in names:
            start = time.monotonic()
            if start < self.end:
                stage = partial(_call, CHECKS[name], self.setup)
                outcome = run_isolated(stage, min(_SECONDS_FOR_ONE, self.end - start))
            else:
                outcome = Outcome(f"no time was left; run it alone with --only {name}", status=FAILED)
            yield Report(name, outcome, time.monotonic() - start)


def _call(name: str, argument: Any) -> Outcome | Stage:
    return pkgutil.resolve_name(f"{__package__}.{name}")(argument)  # type: ignore[no-any-return]
