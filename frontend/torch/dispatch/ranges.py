"""`torch.arange`. Its bounds decide its length, so they would be constants, and each new position would compile."""

from collections.abc import Callable
from typing import Any

import torch

from lazyhlo.frontend.torch.aten.rules import RULES
from lazyhlo.frontend.torch.dispatch.kernel import recorded_if_covered
from lazyhlo.frontend.torch.torch_adapter import DEVICE, Op

_OP = torch.ops.aten.arange.start_step
_constant = recorded_if_covered(_OP, RULES["arange.start_step"])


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
