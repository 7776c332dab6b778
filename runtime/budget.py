"""Holding a program to a memory budget: compile, compare with the compiler's figure, plan again."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tqdm import tqdm
from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.errors import Error
from lazyhlo.ir.sizes import show_size
from lazyhlo.passes.analysis.cost import module_flops
from lazyhlo.passes.analysis.liveness import analyse_liveness
from lazyhlo.passes.framework.target import target
from lazyhlo.passes.planning.plan import BudgetError, Plan
from lazyhlo.passes.planning.planner import Draft, Planner
from lazyhlo.runtime.executable import Executable

# With the unplanned program and the planning itself, these take about five plain compilations.
_ATTEMPTS = 3
# Shares of the room for temporaries: what a plan leaves free at least and at most, for the holes in XLA's heap.
_LEAST_MARGIN, _MOST_MARGIN = 0.025, 0.12
# A plan that leaves more than this share unused is worth a second, cheaper one.
_WORTH_ANOTHER_PLAN = 0.15


class OutOfMemoryError(Error):
    """The compiler refused the program because the device is too small."""


class _Attempt(NamedTuple):
    draft: Draft
    aim: float
    executable: Executable | None

    @property
    def peak(self) -> float:
        return self.executable.memory.peak_bytes if self.executable else float("inf")


def compile_within(
    module: ModuleOp, budget: int, platform: str, build: Callable[[Draft | None], Executable]
) -> Executable:
    """`build` compiles a plan for `module`, or the module as it is."""
    layout = "{desc} [{elapsed}]"
    with tqdm(
        desc=f"fitting {show_size(budget)}: compiling", bar_format=layout, disable=None, leave=False, delay=0
    ) as progress:
        return _Fitting(module, budget, platform, build, progress).run()


class _Fitting:
    def __init__(
        self,
        module: ModuleOp,
        budget: int,
        platform: str,
        build: Callable[[Draft | None], Executable],
        progress: "tqdm[None]",
    ) -> None:
        self.module, self.budget, self.platform, self.build, self.progress = module, budget, platform, build, progress
        self.attempts: list[_Attempt] = []

    def run(self) -> Executable:
        plain, flops = self.compile(None), module_flops(self.module)
        peak = plain.memory.peak_bytes if plain else analyse_liveness(self.module).peak_bytes
        report = Plan(self.budget, peak, peak, flops, flops, compilations=1)
        if plain and peak <= self.budget:
            plain.plan = report
            return plain
        self.show(f"the peak is {show_size(peak)}, planning")
        ports = enumerate(plain.interface.parameters if plain else ())
        aliases = {index: port.alias for index, port in ports if port.alias is not None} if plain else None
        self.search(Planner(self.module, target(), aliases), plain)
        best = self.best()
        if best is None or best.executable is None:
            raise self.failure(plain)
        assert best.executable.graph
        report = best.draft.report(report, module_flops(best.executable.graph))
        best.executable.plan = replace(report, peak_bytes=int(best.peak), compilations=1 + len(self.attempts))
        return best.executable

    def search(self, planner: Planner, plain: Executable | None) -> None:
        modelled = planner.plain.scheduler.fixed_bytes
        fixed = _fixed_bytes(plain) if plain else modelled
        room = self.budget - fixed
        # The holes add up to about one buffer.
        scale = room if room > 0 else self.budget
        aim: float | None = (
            modelled + room - min(planner.typical_buffer() + _LEAST_MARGIN * scale, _MOST_MARGIN * scale)
        )
        can_fit = room >= 0 or planner.target.flops_per_host_byte is not None
        while can_fit and aim is not None and len(self.attempts) < _ATTEMPTS:
            self.attempt(planner, aim)
            aim = self.next_aim(planner)
        if not self.best():
            # The same plan whatever the budget, so that the peak which an error names can be asked for.
            self.attempt(planner, 0)

    def attempt(self, planner: Planner, aim: float) -> None:
        draft = planner.draft(aim)
        self.show(f"compiling plan {len(self.attempts) + 1}")
        same = (
            old.executable
            for old in self.attempts
            if old.draft.schedule.stages == draft.schedule.stages and not draft.schedule.inner
        )
        self.attempts.append(_Attempt(draft, aim, next(same, None) or self.compile(draft)))
        if self.attempts[-1].executable:
            self.show(f"plan {len(self.attempts)} has a peak of {show_size(int(self.attempts[-1].peak))}")

    def next_aim(self, planner: Planner) -> float | None:
        """What to ask of the planner's model now, given how far the compiler's figure was from it."""
        draft, aim, executable = self.attempts[-1]
        bound = draft.schedule.bound
        if len(self.attempts) > 1 and self.best():
            return None
        if executable is None:
            return draft.fixed_bytes + 0.7 * bound
        room, used = self.budget - _fixed_bytes(executable), executable.memory.temp_bytes
        if used > room:
            if draft.peak_bytes > aim:
                return None
            # The model may be off by a factor or by a constant. Allow for the worse, and for more at each miss.
            allowed = min(bound * room / max(used, 1), max(bound - (used - room), bound / 2))
            return draft.fixed_bytes + allowed * (1 - 0.025 * len(self.attempts) ** 2)
        extra = draft.schedule.cost / planner.unplanned_cost() - 1
        if used > (1 - _WORTH_ANOTHER_PLAN) * room or extra < 0.02:
            return None
        wanted = (1 - _LEAST_MARGIN) * room
        return draft.fixed_bytes + min(bound * wanted / max(used, 1), bound + wanted - used)

    def best(self) -> _Attempt | None:
        fitting = [attempt for attempt in self.attempts if attempt.peak <= self.budget]
        return min(fitting, key=lambda attempt: attempt.draft.schedule.cost, default=None)

    def compile(self, draft: Draft | None) -> Executable | None:
        try:
            return self.build(draft)
        except OutOfMemoryError:
            return None

    def failure(self, plain: Executable | None) -> BudgetError:
        draft, _, smallest = self.attempts[-1]
        at_peak = draft.at_peak()
        if plain and plain.memory.peak_bytes <= self.attempts[-1].peak:
            smallest, at_peak = plain, analyse_liveness(self.module).at_peak
        if smallest is None:
            return BudgetError(
                self.budget, draft.peak_bytes, draft.fixed_bytes, at_peak, "; the device is too small for it"
            )
        memory = smallest.memory
        is_undonated = not memory.alias_bytes and memory.output_bytes > memory.peak_bytes / 10
        hint = "; results can reuse parameters that are donated" if is_undonated else ""
        return BudgetError(self.budget, memory.peak_bytes, _fixed_bytes(smallest), at_peak, hint)

    def show(self, state: str) -> None:
        self.progress.set_description_str(f"fitting {show_size(self.budget)}: {state}")


def _fixed_bytes(executable: Executable) -> int:
    return executable.memory.peak_bytes - executable.memory.temp_bytes
