"""Where ops go: onto the tape, or into the JAX trace of a whole graph.

`torch.compile` and `torch.export` run a captured graph on tensors whose storages hold JAX tracers. The same kernels
then add to that one trace, so a graph has exactly the device's semantics and takes one entry on the tape.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import torch

from lazyhlo.frontend.torch.aten import checks
from lazyhlo.frontend.torch.aten.random import random_bits
from lazyhlo.frontend.torch.aten.table import NotRecordable, Spec
from lazyhlo.frontend.torch.dispatch import precision, recorder, stepping
from lazyhlo.frontend.torch.dispatch.checking.conditions import settle
from lazyhlo.frontend.torch.tensor import seeds

SCALAR_DTYPES = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


@dataclass(frozen=True, eq=False, slots=True)
class Mode:
    trace: Callable[[Callable[..., Any], Sequence[Spec], str], recorder.Traced]
    scalar: Callable[[Any], Any]
    upload: Callable[[np.ndarray], Any]
    read: Callable[[Any], np.ndarray]
    seed: Callable[[torch.Generator | None], Any]
    check: Callable[[list[Any], list[checks.Failure]], None]


def _trace_inline(function: Callable[..., Any], types: Sequence[Spec], name: str) -> recorder.Traced:
    jitted = jax.jit(function, inline=True)
    precision.applied(jitted.eval_shape, types, name)(*types)
    inlined = precision.applied(jitted, types, name)
    return recorder.Traced(lambda *operands: inlined(*operands)[0], lambda operands: inlined(*operands))


def _read(node: recorder.Node) -> np.ndarray:
    stepping.before_read(node)
    return recorder.read(node)


def _read_inline(_node: Any) -> NoReturn:
    raise NotRecordable


def _seed_inline(generator: torch.Generator | None) -> jax.Array:
    if generator is not None:
        raise NotRecordable
    current.seed = random_bits(current.seed, ())
    return ~current.seed.astype(jnp.int64)


TAPE = Mode(
    trace=recorder.trace,
    scalar=recorder.scalar,
    upload=recorder.upload,
    read=_read,
    seed=lambda generator: recorder.scalar(seeds.draw(generator)),
    check=settle,
)
INLINE = Mode(
    trace=_trace_inline,
    scalar=lambda value: SCALAR_DTYPES[type(value)](value),
    upload=np.array,
    read=_read_inline,
    seed=_seed_inline,
    check=checks.pass_on,
)


class _Current(threading.local):
    mode = TAPE
    seed: Any = None
    # While set, random ops take their seeds from these tensors, so that they can be repeated.
    replayed: Iterator[torch.Tensor] | None = None


current = _Current()


@contextlib.contextmanager
def inline(seed: jax.Array) -> Iterator[None]:
    outer = current.mode, current.seed
    current.mode, current.seed = INLINE, seed
    try:
        yield
    finally:
        current.mode, current.seed = outer
