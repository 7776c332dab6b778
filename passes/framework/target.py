"""What a pass knows of the machine and the compiler that its module is for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class TargetDescription:
    platform: str
    jaxlib: tuple[int, ...] = (0, 10, 2)
    """The compiler's version. Where there is no compiler it is the oldest supported one, which has all the faults."""


DESCRIPTIONS = {platform: TargetDescription(platform) for platform in ("cpu", "gpu", "tpu")}

_target: ContextVar[TargetDescription] = ContextVar("target", default=DESCRIPTIONS["cpu"])


def target() -> TargetDescription:
    """The target of the pass that is running."""
    return _target.get()


@contextmanager
def targeting(description: TargetDescription) -> Iterator[None]:
    token = _target.set(description)
    try:
        yield
    finally:
        _target.reset(token)
