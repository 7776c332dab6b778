"""Determinants. Of a contiguous real matrix PyTorch factorises the transpose, and its gradients count on that."""

from collections.abc import Callable
from typing import Any

import torch

from lazyhlo.frontend.torch.aten.rules import RULES
from lazyhlo.frontend.torch.dispatch.kernel import recorded_if_covered
from lazyhlo.frontend.torch.torch_adapter import Op


def _kernel(name: str) -> tuple[Op, Callable[..., Any]]:
    op = getattr(torch.ops.aten, name).default
    record = recorded_if_covered(op, RULES[name])

    def kernel(a: torch.Tensor) -> Any:
        is_square = a.dim() >= 2 and a.size(-1) == a.size(-2)
        return record(a.mT if is_square and a.is_contiguous() and not a.is_complex() else a)

    return op, kernel


KERNELS = dict(map(_kernel, ["_linalg_det", "_linalg_slogdet"]))
