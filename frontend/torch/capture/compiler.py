"""`torch.compile(model, backend="lazyhlo")`.

AOTAutograd gives a forward and a backward graph of ATen ops. Each is traced once into one JAX function, and a call
takes one entry on the tape. On the device, the graphs join the pending step like any op. For a model on CPU, each
call copies the inputs in and the results out.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from lazyhlo.frontend.torch.aten.table import NotRecordable, Spec
from lazyhlo.frontend.torch.capture.dynamo_adapter import (
    TracingContext,
    aot_autograd,
    boxed,
    compute_overlapping_tensors,
)
from lazyhlo.frontend.torch.capture.graphs import GraphFunction, Input, Interpreter, Output
from lazyhlo.frontend.torch.dispatch import recorder
from lazyhlo.frontend.torch.dispatch.checking.conditions import settle
from lazyhlo.frontend.torch.host.backend import device
from lazyhlo.frontend.torch.tensor import seeds
from lazyhlo.frontend.torch.tensor.dtypes import numpy_dtype
from lazyhlo.frontend.torch.tensor.storage import new_tensor, view_of
from lazyhlo.frontend.torch.tensor.strides import View
from lazyhlo.frontend.torch.torch_adapter import DEVICE, NAME
from lazyhlo.ir.caches import Cache
from lazyhlo.runtime.errors import CheckError, LazyRuntimeError

Run = Callable[[Sequence[Any]], list[Any]]
# A graph that meets more values of its integer arguments than this is given a counter. Op by op, that is a parameter.
_MOST_CONSTANT_NUMBERS = 4
_MOST_SIGNATURES = 256
# The last two come from ops that fall back to CPU.
_VALUE_FAULTS = CheckError, IndexError, torch.linalg.LinAlgError


def backend(module: torch.fx.GraphModule, example_inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    if settings:
        raise LazyRuntimeError(f"the lazyhlo backend takes no {' or '.join(settings)}; use lazyhlo.configure")
    device()
    capture = aot_autograd(fw_compiler=_compile_forward, bw_compiler=_compile, keep_inference_input_mutations=True)
    compiled = capture(module, example_inputs)

    def call(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except _VALUE_FAULTS:
            # The compiled graph has written nothing. Eager PyTorch makes the writes that come before the failing op.
            with contextlib.suppress(RuntimeError, IndexError):
                return _eagerly(module, arguments)  # Other random numbers may not meet the fault.
            raise

    return call


def _eagerly(module: torch.fx.GraphModule, arguments: Sequence[Any]) -> Any:
    """Run Dynamo's own graph. Its `with` blocks have become pairs of ops, of which an error would skip the second."""
    interpreter, had_gradients = torch.fx.Interpreter(module), torch.is_grad_enabled()
    interpreter.extra_traceback = False
    try:
        return interpreter.run(*arguments)
    except BaseException:
        for value in reversed(interpreter.env.values()):
            if isinstance(value, torch.autocast | torch.inference_mode):
                value.__exit__(None, None, None)
        torch.set_grad_enabled(had_gradients)
        raise


def _compile_forward(module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Run:
    facts = TracingContext.get().fw_metadata
    # Tokens that order effects come before the inputs.
    written = [i for i, info in enumerate(facts.input_info, len(facts.tokens)) if info.mutates_data]
    returns_views = bool(facts.num_outputs_aliased_to_inputs)
    # Later results are only saved for the backward graph, so they can stay on the device.
    return _compile(module, example_inputs, facts.num_forward, written, returns_views)


def _compile(
    module: torch.fx.GraphModule,
    _example_inputs: Sequence[Any],
    visible: int | None = None,
    written: Sequence[int] = (),
    returns_views: bool = False,
) -> Run:
    sees_storage = returns_views or any("as_strided" in str(node.target) for node in module.graph.nodes)
    run = _recorded(module, sees_storage, written)
    results = module.graph.output_node().args[0][:visible]
    places = [_place(node) for node in results]
    if any(place is not None for place in (*places, *map(_place, module.graph.find_nodes(op="placeholder")))):
        run = _from_elsewhere(run, places, sees_storage, written)
    return boxed(run)


def _place(node: Any) -> torch.device | None:
    """Where a value of the graph lives, if it is a tensor and that is not the device."""
    value = node.meta.get("val") if isinstance(node, torch.fx.Node) else None
    return value.device if isinstance(value, torch.Tensor) and value.device.type != NAME else None


def _op_by_op(module: torch.fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
    return list(Interpreter(module).run(*arguments))


def _writes_to_shared_storage(arguments: Sequence[Any], written: Sequence[int]) -> bool:
    """Raises if the elements are shared too: the graph was captured without that, and Dynamo has no guard for it."""
    storages = [id(x.untyped_storage()) if isinstance(x, torch.Tensor) else None for x in arguments]
    if len({*storages, None}) == len(storages) - storages.count(None) + 1:
        return False
    pairs = [(i, j) for i in written for j, storage in enumerate(storages) if i != j and storage == storages[i]]
    if any(compute_overlapping_tensors([arguments[i], arguments[j]], symbolic=False) for i, j in pairs):
        raise LazyRuntimeError(
            "a compiled function writes to an input that overlaps another, but was compiled for separate inputs;"
            " clone one of them"
        )
    return bool(pairs)


def _recorded(module: torch.fx.GraphModule, sees_storage: bool, written: Sequence[int]) -> Run:
    runs = Cache[dict[tuple[Any, ...], Run]](_MOST_SIGNATURES)

    def run(arguments: Sequence[Any]) -> list[Any]:
        if written and _writes_to_shared_storage(arguments, written):
            return _op_by_op(module, arguments)  # A trace gives each input a storage of its own.
        key: list[Any] = []
        numbers = []
        for x in arguments:
            if isinstance(x, torch.Tensor):
                # Dynamo's guards have checked the rest, but say nothing of the storage behind a view.
                key += x.untyped_storage().layout, x.shape, x.stride(), x.storage_offset()
            else:
                numbers.append(x)
        by_numbers = runs.get(tuple(key))
        if by_numbers is None and runs.entries and any(map(_is_offset, arguments)):
            # Minibatches cut from one tensor would each be traced and compiled. Their copies are all alike.
            if sees_storage or any(_is_offset(arguments[i]) for i in written):
                return _op_by_op(module, arguments)
            return run([x.clone() if _is_offset(x) else x for x in arguments])
        if by_numbers is None:
            by_numbers = runs.put(tuple(key), {})
        known = by_numbers.get(tuple(numbers))
        if known is None and len(by_numbers) >= _MOST_CONSTANT_NUMBERS:
            return _op_by_op(module, arguments)
        if known is None:
            known = by_numbers[tuple(numbers)] = _trace(Interpreter(module), arguments)
        return known(arguments)

    return run


def _is_offset(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.storage_offset() != 0


def _trace(interpreter: Interpreter, arguments: Sequence[Any]) -> Run:
    described = [Input(x.untyped_storage().layout, View.of(x)) if isinstance(x, torch.Tensor) else x for x in arguments]
    positions = [position for position, x in enumerate(described) if isinstance(x, Input)]
    types = [Spec(described[i].layout.shape, numpy_dtype(described[i].layout.dtype)) for i in positions]
    function = GraphFunction(interpreter, described)
    try:
        traced = recorder.trace(function.compute, [Spec((), np.dtype(np.int64)), *types], "torch.compile")
    except NotRecordable:
        # The graph reads a value or falls back to CPU, so its ops are recorded one by one.
        return functools.partial(_op_by_op, interpreter.module)
    wholes = [described[i].view for i in positions] + [layout.whole for layout in function.new_storages]
    # Most outputs are a tensor that exists anyway: a new storage's own, or an input that is saved.
    outputs = [
        (x, isinstance(x, Output), isinstance(x, Output) and x.view == wholes[x.storage]) for x in function.outputs
    ]
    # An execution that settles a condition computes the graph's results too, so that the graph runs only once. Not so
    # for a whole training step, which mostly updates its inputs: only `sync` can do that in place.
    made = sum(layout.nbytes for layout in function.new_storages)
    updated = sum(described[positions[number]].layout.nbytes for number in function.written)
    early = len(function.new_storages) + len(function.written) if made >= updated else 0

    def run(arguments: Sequence[Any]) -> list[Any]:
        tensors = [arguments[position] for position in positions]
        seed = recorder.scalar(seeds.draw(None) if function.seeded else 0)
        recorded = traced.many([seed, *[tensor.untyped_storage().node for tensor in tensors]])
        if count := len(function.failures):
            settle(recorded[-count:], function.failures, along_with=recorded[:early])
        nodes = iter(recorded)
        tensors += [new_tensor(layout, next(nodes)) for layout in function.new_storages]
        for number in function.written:
            tensors[number].untyped_storage().node = next(nodes)
        return [
            tensors[x.storage] if exists else view_of(tensors[x.storage], x.view) if is_tensor else x
            for x, is_tensor, exists in outputs
        ]

    return run


def _from_elsewhere(run: Run, places: Sequence[torch.device | None], sees_storage: bool, writes: Sequence[int]) -> Run:
    def upload(x: torch.Tensor) -> torch.Tensor:
        if not sees_storage:
            return x.detach().to(DEVICE)
        return view_of(x.new_empty(0).set_(x.untyped_storage()).to(DEVICE), View.of(x))

    def copying(arguments: Sequence[Any]) -> list[Any]:
        if writes:
            _writes_to_shared_storage(arguments, writes)
        moved = [upload(x) if isinstance(x, torch.Tensor) and x.device != DEVICE else x for x in arguments]
        copies = [(x, copy, _node(copy)) for x, copy in zip(arguments, moved, strict=True) if x is not copy]
        results = run(moved)
        written = [(x, copy) for x, copy, before in copies if _node(copy) is not before]
        if written or any(places):
            # One execution computes them all; the copies below then only move data.
            tensors = [x for x in results if isinstance(x, torch.Tensor)] + [copy for _, copy in written]
            recorder.compute([_node(tensor) for tensor in tensors])
        for x, copy in written:
            x.data.copy_(copy)
        fetched: dict[int, torch.Tensor] = {}
        results[: len(places)] = [
            x if place is None else _download(x, place, fetched) for x, place in zip(results, places, strict=False)
        ]
        return results

    return copying


def _download(x: torch.Tensor, place: torch.device, fetched: dict[int, torch.Tensor]) -> torch.Tensor:
    """Copy a result to `place`. Results that share a storage go on sharing one."""
    storage = x.untyped_storage()
    if id(storage) not in fetched:
        fetched[id(storage)] = view_of(x, storage.layout.whole).to(place)
    return view_of(fetched[id(storage)], View.of(x))


def _node(tensor: torch.Tensor) -> Any:
    return tensor.untyped_storage().node
