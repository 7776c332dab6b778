"""The device's one door to the recorder."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import torch

from lazyhlo.frontend import jax_adapter, tracing
from lazyhlo.frontend.torch.aten.table import Spec
from lazyhlo.ir.module import Module
from lazyhlo.runtime.lazy.fragments import Fragment
from lazyhlo.runtime.lazy.inputs import scalar, upload
from lazyhlo.runtime.lazy.metrics import TOTALS
from lazyhlo.runtime.lazy.nodes import Node, Origin
from lazyhlo.runtime.lazy.recording import put_all_on_tape, put_on_tape, running_line, skip_frames_in
from lazyhlo.runtime.lazy.relocation import sharded
from lazyhlo.runtime.lazy.steps import compute, mark_step, read, wait

__all__ = ["Node", "compute", "mark_step", "read", "running_line", "scalar", "sharded", "upload", "wait"]

skip_frames_in(os.path.dirname(torch.__file__))
TOTALS.setdefault("fallbacks", 0)
# What each recorded op computes, for `checking/` to reason about.
JAXPRS: WeakKeyDictionary[Origin, Any] = WeakKeyDictionary()


class Traced(NamedTuple):
    """Two ways to add a traced function to the graph."""

    # Takes the operands and gives the result, for a function that has one.
    one: Callable[..., Any]
    # Takes a list of operands and gives a list of results.
    many: Callable[[Sequence[Any]], Sequence[Any]]


def trace(function: Callable[..., Any], types: Sequence[Spec], name: str) -> Traced:
    def attempt() -> Fragment:
        # The user's rules of promotion are for the user's JAX code.
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            with jax.enable_x64(True), jax_adapter.outside_any_trace():
                staged = tracing.stage(function, types)
            traced = tracing.fragment_of(staged, name, True)
        JAXPRS[traced] = staged.jaxpr
        return traced

    fragment = attempt()
    fragment.follow_options(attempt)
    return Traced(functools.partial(put_on_tape, fragment), functools.partial(put_all_on_tape, fragment))


def graph_of(function: Callable[..., Any], types: Sequence[Spec]) -> Module:
    return tracing.graph_of_function(function, [tracing.type_of_spec(spec) for spec in types])


def count_fallback() -> None:
    TOTALS["fallbacks"] += 1
