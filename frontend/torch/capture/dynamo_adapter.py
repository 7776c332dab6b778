"""The private names of PyTorch's compiler. They stand apart from the device's, since importing Dynamo is slow."""

from collections.abc import Callable
from typing import Any

from torch._C._dynamo.guards import compute_overlapping_tensors
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

__all__ = ["TracingContext", "aot_autograd", "compute_overlapping_tensors"]


def boxed(run: Callable[[list[Any]], list[Any]]) -> Callable[..., list[Any]]:
    """`run` as AOTAutograd likes to call it: with one list of arguments, which is emptied so that they can be freed."""

    def call(arguments: list[Any]) -> list[Any]:
        results = run(arguments)
        arguments.clear()
        return results

    call._boxed_call = True  # type: ignore[attr-defined]
    return call
