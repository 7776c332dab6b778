"""A `torch.export` program as a lazy graph."""

from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from jax import Array
from torch.export.graph_signature import InputKind

from lazyhlo.frontend.paths import name_ports
from lazyhlo.frontend.torch.aten.table import NotRecordable, Spec
from lazyhlo.frontend.torch.capture.graphs import GraphFunction, Input, Interpreter, Output
from lazyhlo.frontend.torch.dispatch import recorder
from lazyhlo.frontend.torch.dispatch.results import layout_like
from lazyhlo.frontend.torch.tensor import strides
from lazyhlo.frontend.torch.tensor.dtypes import numpy_dtype, to_numpy
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.names import path_name
from lazyhlo.runtime.assertions import mark_assertions
from lazyhlo.runtime.errors import LazyRuntimeError


class Exported(NamedTuple):
    """The graph's parameters are `state` followed by the program's own tensor inputs."""

    graph: Any
    state: list[np.ndarray]


def from_exported(program: torch.export.ExportedProgram) -> Exported:
    """Turn a `torch.export` program into a lazy graph, for `lazyhlo.compile` or, as `str(graph)`, for `lazyhlo-opt`.

    `state` holds the parameters, buffers and constants, after an int64 seed if the program draws random numbers.
    The graph's results are the new values of whatever the program mutates, then the program's tensor outputs.
    Where PyTorch would raise for a value, such as an index out of range, running the graph raises too.
    """
    if not isinstance(program, torch.export.ExportedProgram):
        raise LazyRuntimeError(f"from_exported needs the result of torch.export.export, not a {type(program).__name__}")
    program = program.run_decompositions({})
    arguments = [_described(node) for node in program.graph.find_nodes(op="placeholder")]
    inputs = [argument for argument in arguments if isinstance(argument, Input)]
    function = GraphFunction(Interpreter(program.graph_module), arguments)

    def main(seed: Array, *bases: Array) -> list[Array]:
        storages = [*bases, *function.compute(seed, *bases)]
        layouts = [given.layout for given in inputs] + function.new_storages
        outputs = (output for output in function.outputs if isinstance(output, Output))
        results = [strides.read(storages[output.storage], layouts[output.storage], output.view) for output in outputs]
        return results + storages[len(storages) - len(function.failures) :]

    seed, types = np.array(0, np.int64), [Spec(x.layout.shape, numpy_dtype(x.layout.dtype)) for x in inputs]
    try:
        graph = recorder.graph_of(lambda *bases: main(jax.numpy.asarray(seed), *bases), types)
    except NotRecordable as error:
        raise LazyRuntimeError(f"the program cannot be one graph: {error} has to run on CPU") from None
    held = {**program.state_dict, **program.constants}
    kinds = InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR
    state = [to_numpy(held[spec.target].cpu()) for spec in program.graph_signature.input_specs if spec.kind in kinds]
    if function.seeded:
        graph, state = recorder.graph_of(main, [Spec((), seed.dtype), *types]), [seed, *state]
    specs = zip(program.graph_signature.input_specs, arguments, strict=True)
    names = [
        f"model.{spec.target}" if spec.kind in kinds else spec.arg.name for spec, x in specs if isinstance(x, Input)
    ]
    name_ports(graph_of(graph), [*["model.seed"] * function.seeded, *map(path_name, names)], [])
    mark_assertions(graph, [failure.message for failure in function.failures])
    return Exported(graph, state)


def _described(placeholder: torch.fx.Node) -> Any:
    value = placeholder.meta.get("val")
    sizes = value.shape if isinstance(value, torch.Tensor) else [value]
    if any(isinstance(size, torch.SymInt) for size in sizes):
        raise LazyRuntimeError(f"input '{placeholder.name}' has a dynamic size; export the program with static shapes")
    if not isinstance(value, torch.Tensor):
        return value
    layout = layout_like(value)
    return Input(layout, layout.whole)
