"""CTC loss with its lengths as lists. They become tensors, so that new lengths compile nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lazyhlo.frontend.torch.torch_adapter import DEVICE, Op

aten = torch.ops.aten
_WIDTH_STEP = 16


def _as_tensors(targets: Tensor, frames: Sequence[int], lengths: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The three on the device, with targets that lie end to end put in rows."""
    frame_counts, counts = (torch.tensor(each, dtype=torch.int64, device="cpu") for each in (frames, lengths))
    if targets.dim() == 1 and 0 < len(targets) == sum(lengths):
        columns = torch.arange(-(-max(lengths) // _WIDTH_STEP) * _WIDTH_STEP, device="cpu")
        targets = targets[((counts.cumsum(0) - counts)[:, None] + columns).clamp(0, len(targets) - 1)]
    return targets, frame_counts.to(DEVICE), counts.to(DEVICE)


KERNELS: dict[Op, Callable[..., Any]] = {
    aten._ctc_loss.default: lambda x, *rest: aten._ctc_loss.Tensor(x, *_as_tensors(*rest[:3]), *rest[3:]),
    aten._ctc_loss_backward.default: lambda grad, x, *rest: aten._ctc_loss_backward.Tensor(
        grad, x, *_as_tensors(*rest[:3]), *rest[3:]
    ),
}
