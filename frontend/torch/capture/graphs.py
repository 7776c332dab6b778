"""Runs a captured FX graph on the device, op by op or as one JAX function."""

import itertools
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import torch
from jax import Array

from lazyhlo.frontend.torch.aten import checks
from lazyhlo.frontend.torch.aten.table import NotRecordable
from lazyhlo.frontend.torch.dispatch import modes
from lazyhlo.frontend.torch.tensor.storage import new_tensor, view_of
from lazyhlo.frontend.torch.tensor.strides import Layout, View, layout_of
from lazyhlo.frontend.torch.torch_adapter import DEVICE, schema
from lazyhlo.ir.names import path_name

aten = torch.ops.aten
# A graph captured on CPU assumes CPU's strides. It is functional, so a copy does as well as a view.
_STRIDE_FREE = {aten.view.default: aten.reshape.default, aten._unsafe_view.default: aten.reshape.default}


def _with_seed(seed: torch.Tensor, op: Any, *args: Any, **kwargs: Any) -> Any:
    modes.current.replayed = (seed + draw for draw in itertools.count())
    try:
        return _call(op, args, kwargs)
    finally:
        modes.current.replayed = None


def _saving_seed(op: Any, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, Any]:
    seed = new_tensor(layout_of((), (), torch.int64), modes.current.mode.seed(None))
    return seed, _with_seed(seed, op, *args, **kwargs)


# A checkpointed random op saves the generator's state for its second run. Here that state is a seed.
_REPLAYING: dict[str, Callable[..., Any]] = {"run_and_save_rng_state": _saving_seed, "run_with_rng_state": _with_seed}


def _call(target: Any, args: Any, kwargs: Any) -> Any:
    if "device" in _keywords(target):
        kwargs = {**kwargs, "device": DEVICE}
    try:
        return _STRIDE_FREE.get(target, target)(*args, **kwargs)
    except NotRecordable:
        raise NotRecordable(target) from None


class Interpreter(torch.fx.Interpreter):
    """Puts every tensor of the graph on the device, wherever it was when the graph was captured."""

    def __init__(self, module: torch.fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        attributes = {node.target: self.fetch_attr(node.target) for node in module.graph.find_nodes(op="get_attr")}
        self.constants = {name: x.detach().cpu() for name, x in attributes.items() if isinstance(x, torch.Tensor)}

    def run_node(self, node: torch.fx.Node) -> Any:
        with jax.named_scope(scope) if (scope := _module_path(node)) else nullcontext():
            return super().run_node(node)

    def get_attr(self, target: str, args: Any, kwargs: Any) -> Any:
        return self.constants[target].to(DEVICE) if target in self.constants else self.fetch_attr(target)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is aten._assert_tensor_metadata.default:
            return None
        if replaying := _REPLAYING.get(target.__name__):
            return replaying(*args, **kwargs)
        return _call(target, args, kwargs)


def _module_path(node: torch.fx.Node) -> str:
    """The module that an op is from, such as `layers/0/mlp`. Dynamo writes that `L['self'].layers[0].mlp`."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = next((path for path, _ in reversed(stack.values())), "")
    parts = path_name(re.sub(r"^[LG]\['\w+'\]", "", path)).split(".")
    return "/".join(part.removeprefix("_") if part[1:].isdigit() else part for part in parts if part != "_modules")


def _keywords(target: Any) -> list[str]:
    arguments = schema(target).arguments if hasattr(target, "overloadpacket") else []
    return [argument.name for argument in arguments if argument.kwarg_only]


class Input(NamedTuple):
    layout: Layout
    view: View


class Output(NamedTuple):
    """A view of storage number `storage`. The inputs' storages come first, then the new ones."""

    storage: int
    view: View


class GraphFunction:
    """A graph as a JAX function from its inputs' storages and a seed to its new and its written storages.

    Its last results are a condition for each of `failures`. Tracing fills in the attributes.
    """

    def __init__(self, interpreter: Interpreter, arguments: Sequence[Any]) -> None:
        self.interpreter, self.arguments = interpreter, arguments
        self.outputs: list[Any] = []
        self.new_storages: list[Layout] = []
        self.written: list[int] = []
        self.failures: list[checks.Failure] = []
        self.seeded = False

    def compute(self, seed: Array, *bases: Array) -> tuple[Array, ...]:
        seed = seed.astype(jnp.uint64)
        with modes.inline(seed), checks.collecting() as collected, torch.no_grad():
            tensors = [
                view_of(new_tensor(given.layout, base), given.view)
                for given, base in zip((x for x in self.arguments if isinstance(x, Input)), bases, strict=True)
            ]
            remaining = iter(tensors)
            results = self.interpreter.run(*(next(remaining) if isinstance(x, Input) else x for x in self.arguments))
            self.seeded = modes.current.seed is not seed
        storages = [tensor.untyped_storage() for tensor in tensors]
        numbers = {id(storage): number for number, storage in enumerate(storages)}
        self.outputs = []
        for result in results:
            if isinstance(result, torch.Tensor):
                storage = result.untyped_storage()
                if numbers.setdefault(id(storage), len(storages)) == len(storages):
                    storages.append(storage)
                result = Output(numbers[id(storage)], View.of(result))
            self.outputs.append(result)
        new = storages[len(bases) :]
        self.new_storages = [storage.layout for storage in new]
        self.written = [number for number, base in enumerate(bases) if storages[number].node is not base]
        self.failures = collected.failures
        nodes = [jnp.asarray(storage.node) for storage in (*new, *(storages[number] for number in self.written))]
        return (*nodes, *collected.conditions)
