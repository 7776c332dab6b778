"""Dtypes and data between PyTorch and NumPy."""

import ml_dtypes
import numpy as np
import torch

from lazyhlo.runtime.errors import LazyRuntimeError

_NAMES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64 complex128
    bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"""
_TO_NUMPY = {getattr(torch, name): np.dtype(getattr(ml_dtypes, name, name)) for name in _NAMES.split()}
_TO_TORCH = {numpy: dtype for dtype, numpy in _TO_NUMPY.items()}
DTYPES = tuple(_TO_NUMPY)
# PyTorch converts only NumPy's own dtypes, so the others cross as integers of the same size.
_CARRIERS = {
    dtype: torch.int16 if dtype.itemsize == 2 else torch.int8
    for dtype, numpy in _TO_NUMPY.items()
    if hasattr(ml_dtypes, numpy.name)
}


def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    if dtype not in _TO_NUMPY:
        raise LazyRuntimeError(f"the lazyhlo device has no {dtype}")
    return _TO_NUMPY[dtype]


def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return _TO_TORCH[dtype]


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """A CPU tensor's elements, in its own memory where that is possible."""
    dtype, tensor = numpy_dtype(tensor.dtype), tensor.detach().resolve_conj().resolve_neg()
    # `Tensor.numpy` would forbid resizing the user's tensor from then on.
    return np.from_dlpack(tensor.view(_CARRIERS.get(tensor.dtype, tensor.dtype))).view(dtype)


def from_numpy(array: np.ndarray) -> torch.Tensor:
    dtype = torch_dtype(array.dtype)
    return torch.from_numpy(array.view(numpy_dtype(_CARRIERS.get(dtype, dtype)))).view(dtype)
