"""`torch.arange`. Its bounds decide its length, so they would be constants, and each new position would compile."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from lazyhlo.frontend.torch.aten.rules import RULES
from lazyhlo.frontend.torch.dispatch.fallback import run_on_cpu
from lazyhlo.frontend.torch.dispatch.kernel import recording_kernel
from lazyhlo.frontend.torch.dispatch.signatures import Operator
from lazyhlo.frontend.torch.torch_adapter import DEVICE, Op

_OP = torch.ops.aten.arange.start_step
_constant = recording_kernel(Operator.of(_OP, RULES["arange.start_step"]), functools.partial(run_on_cpu, _OP))


def arange(start: float, end: float, step: float = 1, **options: Any) -> torch.Tensor:
    if start == 0:
        return _constant(start, end, step, **options)
    result = _OP(start, end, step, dtype=options.get("dtype"), device="meta")
    if not result.is_floating_point():
        start, step = int(start), int(step)
    counting = _constant(
        0, len(result), dtype=torch.float64 if result.is_floating_point() else torch.int64, device=DEVICE
    )
    return (counting * step + start).to(result.dtype)


KERNELS: dict[Op, Callable[..., Any]] = {_OP: arange}
