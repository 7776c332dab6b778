"""Ops whose results' sizes depend on values. Each is recorded at its largest size, and only the true size is read."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lazyhlo.frontend.torch.dispatch.fallback import run_on_cpu
from lazyhlo.frontend.torch.torch_adapter import DEVICE, Op

aten = torch.ops.aten
# Slices are sorted by one element at a time, and each such sort has to be compiled.
_MOST_SORT_KEYS = 8


def _runs(items: Tensor, order: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """The first of each run of equal items, taken in `order`; the run that each item is in; and the runs' lengths."""
    ordered = items if order is None else items[order]
    differs = (ordered[1:] != ordered[:-1]).reshape(len(items) - 1, items[0].numel()).any(1)
    is_first = torch.cat([differs.new_ones(1), differs])
    run = is_first.cumsum(0) - 1
    firsts = ordered[(~is_first).argsort(stable=True)]
    lengths = torch.zeros_like(run).index_add_(0, run, torch.ones_like(run))
    inverse = run if order is None else run[order.argsort()]
    count = int(is_first.sum())
    return firsts[:count], inverse, lengths[:count]


def _unique(x: Tensor, sort: bool, with_inverse: bool, with_counts: bool) -> tuple[Tensor, Tensor, Tensor]:
    items = x.flatten()
    values, inverse, counts = _runs(items, items.argsort(stable=True) if sort else None)
    return values, inverse.view(x.shape) if with_inverse else inverse[:0], counts if with_counts else counts[:0]


def unique(x: Tensor, _sorted: bool = True, inverse: bool = False, counts: bool = False) -> tuple[Tensor, ...]:
    return _unique(x, True, inverse, counts)


def unique_consecutive(x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None) -> Any:
    if dim is None:
        return _unique(x, False, inverse, counts)
    return _unique_slices(x, dim, False)


def _unique_slices(x: Tensor, dim: int, sort: bool) -> tuple[Tensor, ...]:
    items, order = x.movedim(dim, 0), None
    if sort:
        order = torch.arange(len(items), device=DEVICE)
        for column in reversed(items.reshape(len(items), -1).unbind(1)):
            order = order[column[order].argsort(stable=True)]
    values, *rest = _runs(items, order)
    return values.movedim(0, dim), *rest


def unique_dim(x: Tensor, dim: int, *options: bool) -> Any:
    if not x.dim() or x.numel() > x.size(dim) * _MOST_SORT_KEYS:
        return run_on_cpu(aten.unique_dim.default, x, dim, *options)
    return _unique_slices(x, dim, True)


def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    is_valid = x.dim() == 1 and x.dtype in _INTEGERS and minlength >= 0
    if not is_valid or (weights is not None and (weights.shape, weights.device) != (x.shape, x.device)):
        return run_on_cpu(aten.bincount.default, x, weights, minlength)
    least, most = torch.stack(x.aminmax()).tolist()
    if least < 0:
        return run_on_cpu(aten.bincount.default, x, weights, minlength)
    if weights is None:
        weights = torch.ones_like(x, dtype=torch.int64)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(max(most + 1, minlength)).index_add_(0, x.long(), weights)


def _for_real_elements(op: Op, kernel: Callable[..., Any]) -> Callable[..., Any]:
    def chosen(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.device == DEVICE and x.numel() and not x.is_complex():
            return kernel(x, *args, **kwargs)
        return run_on_cpu(op, x, *args, **kwargs)

    return chosen


_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_KERNELS: dict[Op, Callable[..., Any]] = {
    aten._unique2.default: unique,
    aten.unique_dim.default: unique_dim,
    aten.unique_consecutive.default: unique_consecutive,
    aten.bincount.default: bincount,
}
KERNELS = {op: _for_real_elements(op, kernel) for op, kernel in _KERNELS.items()}
