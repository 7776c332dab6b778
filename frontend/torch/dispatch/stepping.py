"""Where a step ends when the script does not say.

    after                      the step ends at the next
    an optimiser's step        op or read; or, if the script calls `sync()` itself, as after a backward pass
    a backward pass            read, batch or product, so accumulated gradients take one step a batch
    products without autograd  batch, or use of their first weight, so an evaluation takes one step a batch
    any product                read that needs it, so a logged loss never runs the forward pass twice

A product is an op that multiplies matrices or convolves, and a batch is an upload of more than one number. A step ends
late, at the start of what follows it, so that gradients and logits which the script drops meanwhile are never stored.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet, ref

import torch

from lazyhlo.frontend.torch.torch_adapter import DEVICE, may_be_differentiated
from lazyhlo.runtime.lazy import pacing
from lazyhlo.runtime.lazy.configuration import current_settings
from lazyhlo.runtime.lazy.fragments import Fragment
from lazyhlo.runtime.lazy.nodes import Buffer, Node, Origin
from lazyhlo.runtime.lazy.recording import put_all_on_tape
from lazyhlo.runtime.lazy.steps import mark_step
from lazyhlo.runtime.lazy.tape import THREAD

# A forward pass of two transformer layers, which takes about a second to compile.
_MANY_PRODUCTS = 16


class _Step:
    """What a thread has recorded since its last step ended."""

    def __init__(self, first_entry: ref[Node] | None = None) -> None:
        # Ending a step takes the entries off the tape, so this one is first there for as long as the step lasts.
        self.first_entry = first_entry
        self.products: set[Origin] = set()
        self.results: list[ref[Node]] = []
        self.first_weights = WeakSet[Node]()
        # How many products there are, and the entries of the tape from the first of them to the last.
        self.count = self.start = self.stop = 0
        self.trains = self.updates = self.is_complete = False


class _Thread(threading.local):
    def __init__(self) -> None:
        self.step = _Step()
        self.backward_passes = 0
        # Whether the script called `sync()` after its last update, and so is expected to after the next.
        self.syncs = False
        # The identity of the last optimiser to step, until a backward pass or `sync()` follows.
        self.last_optimizer = 0


_thread = _Thread()


def _step() -> _Step:
    step, entries = _thread.step, THREAD.tape.entries
    first = entries[0] if entries else None
    if step.first_entry is not first:
        step = _thread.step = _Step(first)
    return step


def _has_evaluated(step: _Step) -> bool:
    return bool(step.products) and not step.trains and len(THREAD.tape.entries) >= pacing.MIN_AUTO_STEP_OPS


def _end(step: _Step) -> None:
    """End the step. A large model runs apart from the bookkeeping around it, which varies and would recompile it.

    An example is `Trainer`'s evaluation, which joins each batch's results to all the earlier ones.
    """
    if step.count >= _MANY_PRODUCTS and not step.updates:
        pacing.end_steps_at(THREAD.tape, [step.start] if step.trains else [step.start, step.stop])
    mark_step()


def sync() -> None:
    _thread.syncs, _thread.last_optimizer = True, 0
    mark_step()


def record_product(fragment: Fragment, operands: Sequence[Node]) -> list[Node]:
    """Put a product on the tape, in the step where it belongs."""
    step = _step()
    if not _thread.backward_passes and step.is_complete:
        _end(step)
    elif not _thread.backward_passes and _has_evaluated(step) and any(node in step.first_weights for node in operands):
        if any(result() is not None for result in step.results):
            _end(step)
        else:
            # The script has dropped that pass, as it does the last token of a text that it never reads.
            _thread.step = _Step(step.first_entry)
    results = put_all_on_tape(fragment, operands)
    step = _step()
    step.count, step.stop = step.count + 1, len(THREAD.tape.entries)
    if not step.products:
        step.start = step.stop - len(results) - (not fragment.is_simple)
        step.first_weights.update(node for node in operands if isinstance(node.origin, Buffer))
    step.products.add(fragment)
    step.results += map(ref, results)
    step.trains |= bool(_thread.backward_passes) or may_be_differentiated()
    return results


def before_batch() -> None:
    step = _step()
    if not _thread.backward_passes and (step.is_complete or _has_evaluated(step)):
        _end(step)


def before_read(*nodes: Node) -> None:
    pending = [node for node in nodes if node.value is None]
    if not pending or _thread.backward_passes:
        return
    step = _step()
    # Ending a step between its forward and backward passes stores the activations that a budget is there to avoid.
    may_split = not step.trains or current_settings().memory_budget is None
    if step.is_complete or (may_split and step.products and _needs_product(pending, step)):
        _end(step)


def _needs_product(nodes: Sequence[Node], step: _Step) -> bool:
    waiting, seen = list(nodes), set(nodes)
    while waiting:
        node = waiting.pop()
        if node.origin in step.products:
            return True
        fresh = {operand for operand in node.operands if operand.value is None} - seen
        seen |= fresh
        waiting += fresh
    return False


@contextmanager
def backward_pass(is_final: bool) -> Iterator[None]:
    """Keep a backward pass in one step. It `is_final` if nothing will differentiate or reuse its graph."""
    if _thread.last_optimizer:
        _thread.syncs, _thread.last_optimizer = False, 0
    _thread.backward_passes += 1
    try:
        yield
    finally:
        _thread.backward_passes -= 1
    if is_final and not _thread.backward_passes and THREAD.tape.entries:
        _step().is_complete = True


def before_optimizer(optimizer: torch.optim.Optimizer, *_arguments: Any) -> None:
    if torch.compiler.is_compiling():
        return
    _step().is_complete = False
    # Optimisers that step one after another share a step.
    if _thread.last_optimizer != id(optimizer):
        pacing.call_off_end()


def after_optimizer(optimizer: torch.optim.Optimizer, *_arguments: Any) -> None:
    if torch.compiler.is_compiling() or _thread.backward_passes or not THREAD.tape.entries:
        return
    if any(x.device == DEVICE for group in optimizer.param_groups for x in group["params"]):
        step = _step()
        step.is_complete = step.updates = True
        if not _thread.syncs:
            pacing.end_before_next_op()
        _thread.last_optimizer = id(optimizer)
