"""What a check is given, and what it can find."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

PASSED, FAILED, NOT_APPLICABLE = "passed", "failed", "not applicable"
_Size = TypeVar("_Size")


class Setup(NamedTuple):
    target: str
    is_quick: bool

    def size(self, quick: _Size, on_cpu: _Size, on_accelerator: _Size) -> _Size:
        return quick if self.is_quick else on_cpu if self.target == "cpu" else on_accelerator


class Outcome(NamedTuple):
    summary: str
    figures: Mapping[str, Any] = {}
    status: str = PASSED


Stage = Callable[[], "Outcome | Stage"]
"""A check, or its next part. A part that is returned runs in a new process, which nothing has warmed up."""


class Verdict(Exception):
    """Ends a check that has failed, or that can show nothing here."""

    def __init__(self, summary: str, status: str = FAILED) -> None:
        self.outcome = Outcome(summary, {}, status)


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Verdict(otherwise)


def require_close(what: str, given: Sequence[Any], right: Sequence[Any], tolerance: float) -> float:
    """The largest error of any array, as a share of its largest right value. Fail if that is above `tolerance`."""
    errors = []
    for index, pair in enumerate(zip(given, right, strict=True)):
        ours, theirs = map(np.asarray, pair)
        require(ours.shape == theirs.shape, f"{what}: result {index} has the shape {ours.shape}, not {theirs.shape}")
        errors.append(float(abs(ours - theirs).max() / (abs(theirs).max() or 1)))
        require(errors[-1] <= tolerance, f"{what}: result {index} is off by {errors[-1]:.2g}, more than {tolerance:g}")
    return max(errors)
