"""What was done to meet a budget, and the error when nothing was enough."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lazyhlo.ir.errors import Error, Position, plural
from lazyhlo.ir.sizes import show_size
from lazyhlo.passes.analysis.liveness import LiveValue

_SHOWN = 5


class SplitRegion(NamedTuple):
    """Ops that run in a loop over pieces, described by the largest value that now never exists whole."""

    name: str
    """The model's scope, or else the op."""
    type: str
    bytes: int
    dimension: int
    size: int
    """Of the index that is cut: the value's dimension, or a factor of it."""
    pieces: int
    ops: int
    position: Position | None

    def __str__(self) -> str:
        place = f" at {self.position}" if self.position else ""
        cut = f"{self.pieces} pieces of an index of {self.size} in dimension {self.dimension} of {self.type}"
        return f"{show_size(self.bytes):>9}  {self.name}{place}: {plural(self.ops, 'op')} in {cut}"

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"position": self.position and str(self.position)}


_LISTS: dict[str, Any] = {"split": SplitRegion} | dict.fromkeys(("recomputed", "offloaded", "host_state"), LiveValue)


@dataclass(frozen=True)
class PlanReport:
    budget: int
    peak_bytes: int
    unplanned_peak_bytes: int
    flops: int
    """lazyhlo's own count, in which the body of a loop counts once for each trip."""
    unplanned_flops: int
    stages: int = 0
    """The pieces that XLA is made to run in order. There are none if the program fitted as it was."""
    recomputed: Sequence[LiveValue] = ()
    """Largest first, as are the others. A value is listed once for each time."""
    offloaded: Sequence[LiveValue] = ()
    """Values that wait on the host during a step."""
    host_state: Sequence[LiveValue] = ()
    """Parameters that are now passed, and whose updates are returned, in host memory."""
    split: Sequence[SplitRegion] = ()
    transferred_bytes: int = 0
    compilations: int = 0
    is_estimated: bool = False
    """Whether the unplanned peak is lazyhlo's own figure, because that program was not compiled."""

    @property
    def extra_flops(self) -> float:
        """As a share of the unplanned program's."""
        return max(0, self.flops - self.unplanned_flops) / max(self.unplanned_flops, 1)

    def __str__(self) -> str:
        budget, peak = show_size(self.budget), show_size(self.peak_bytes)
        split = (
            [f"split: {plural(len(self.split), 'region')}", *(f"  {region}" for region in self.split)]
            if self.split
            else []
        )
        if not self.stages:
            return "\n".join([f"the program fits the budget of {budget} as it is, with a peak of {peak}", *split])
        before = "about " * self.is_estimated + show_size(self.unplanned_peak_bytes)
        lines = [
            f"the peak went from {before} to {peak} for a budget of {budget}, "
            f"in {plural(self.stages, 'stage')}, for {self.extra_flops:.1%} more flops"
            + (f" and {show_size(self.transferred_bytes)} of transfers" if self.transferred_bytes else "")
        ]
        lines += split
        groups = {"recomputed": self.recomputed, "offloaded": self.offloaded, "kept on the host": self.host_state}
        for verb, values in groups.items():
            if values:
                total = show_size(sum(value.bytes for value in values))
                lines += [f"{verb}: {plural(len(values), 'value')}, {total}", *_largest(values)]
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        lists = {name: [value.to_json() for value in getattr(self, name)] for name in _LISTS}
        return vars(self) | lists | {"extra_flops": self.extra_flops}

    @staticmethod
    def from_fields(fields: dict[str, Any]) -> "PlanReport":
        """Read back `vars(plan)` after its trip through JSON, which turns each tuple into a list."""
        lists: dict[str, Any] = {
            name: [kind._make([*rest, position and Position(*position)]) for *rest, position in fields[name]]
            for name, kind in _LISTS.items()
        }
        return PlanReport(**(fields | lists))


class BudgetError(Error):
    """No plan that was found fits the budget."""

    def __init__(
        self, budget: int, smallest_peak: int, fixed_bytes: int, at_peak: Sequence[LiveValue], hint: str = ""
    ) -> None:
        self.budget, self.smallest_peak, self.at_peak = budget, smallest_peak, at_peak
        self.fixed_bytes = fixed_bytes
        head = (
            f"the program does not fit the memory budget of {show_size(budget)}: the smallest peak reached is "
            f"{show_size(smallest_peak)} ({smallest_peak} bytes), of which parameters and results take "
            f"{show_size(fixed_bytes)}{hint}. The largest values at that peak:"
        )
        super().__init__("\n".join([head, *_largest(at_peak)]))


def _largest(values: Sequence[LiveValue]) -> list[str]:
    rest = [f"  and {len(values) - _SHOWN} more"] if len(values) > _SHOWN else []
    return [f"  {value}" for value in values[:_SHOWN]] + rest
