"""`kernel`: a NumPy function or a Pallas kernel as one node of the graph, built from shapes and dtypes alone."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from lazyhlo.frontend import jax_adapter
from lazyhlo.frontend.array_api.tensor import LazyTensor
from lazyhlo.frontend.complaints import user_errors
from lazyhlo.frontend.handles import as_node, require_width
from lazyhlo.frontend.jit.widths import canonical
from lazyhlo.frontend.tracing import needs_x64, spec_of, trace, type_of_spec
from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.caches import Cache
from lazyhlo.ir.errors import Error, excerpt, plural
from lazyhlo.ir.types import Tensor, show_types
from lazyhlo.runtime.lazy.fragments import Body, Fragment, module_of
from lazyhlo.runtime.lazy.inputs import scalar
from lazyhlo.runtime.lazy.precautions import row_major
from lazyhlo.runtime.lazy.recording import put_all_on_tape

MAX_SIGNATURES = 256


def kernel(function: Callable[..., Any], shapes: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function`, from NumPy arrays to one array or a tuple of them, an op on lazy tensors.

    `shapes` takes a `jax.ShapeDtypeStruct` for each argument, and returns that of the result, or a tuple of them.
    The function must be pure: it runs inside the executable, and only when its result is needed.
    One that `pallas_call` or `jax.jit` made is compiled with the step instead.
    """
    for role, value in (("function", function), ("shapes", shapes)):
        if not callable(value):
            raise Error(f"kernel takes a function as `{role}`, not {excerpt(repr(value))}")
    name = getattr(function, "__name__", None) or type(function).__name__
    known = Cache[tuple[Fragment, bool]](MAX_SIGNATURES)

    @functools.wraps(function, updated=())
    def call(*arguments: Any) -> Any:
        if not jax_adapter.is_outside_any_trace():
            return _call_in_trace(function, shapes, name, arguments)
        nodes = [scalar(value) if type(value) in (bool, int, float, complex) else as_node(value) for value in arguments]
        types = tuple([node.type for node in nodes])
        if (entry := known.get(types)) is None:
            with user_errors():
                declared, is_single = _declared_types(shapes, name, types)
                entry = known.put(types, (_fragment(function, name, types, declared), is_single))
        results = tuple(map(LazyTensor._of, put_all_on_tape(entry[0], nodes)))
        return results[0] if entry[1] else results

    return call


def _declared_types(shapes: Callable[..., Any], name: str, types: Sequence[Tensor]) -> tuple[list[Tensor], bool]:
    """The result types, and whether there is one that is not in a tuple."""
    with jax.enable_x64(True):
        declared = shapes(*map(spec_of, types))
    is_single = not isinstance(declared, tuple | list)
    specs = [declared] if is_single else declared
    if not specs or not all(hasattr(spec, "shape") and hasattr(spec, "dtype") for spec in specs):
        raise Error(
            f"the shapes of the kernel {name} must be a jax.ShapeDtypeStruct or a tuple of them, "
            f"not {excerpt(repr(declared))}"
        )
    return [type_of_spec(spec) for spec in specs], is_single


def _fragment(function: Callable[..., Any], name: str, types: Sequence[Tensor], declared: list[Tensor]) -> Fragment:
    if isinstance(function, jax.stages.Wrapped):
        fragment = trace(function, types, name, x64=needs_x64([*types, *declared]))
        if list(fragment.types) != declared:
            raise Error(
                f"the kernel {name} gives ({show_types(fragment.types)}), but declared ({show_types(declared)})"
            )
        return fragment
    callbacks = [functools.partial(_run, function, name, declared)]

    def lower(platform: str) -> Body:
        if platform == "tpu":
            raise Error(f"the kernel {name} is a Python function, which cannot run on a TPU; write it in Pallas")
        layouts = [("operand_layouts", row_major(types)), ("result_layouts", row_major(declared))]
        fields: dict[str, Any] = {
            "kernel": re.sub(r"\W", "", name) or "kernel",
            "handler": f"xla_ffi_python_{platform}_callback",
        }
        build = functools.partial(ops.KernelOp.build, callback=0, result_types=declared, extra=layouts, **fields)
        return Body(module_of(types, build), callbacks)

    fragment = Fragment(name, declared, lower)
    fragment.is_kernel = True
    return fragment


def _run(function: Callable[..., Any], name: str, declared: Sequence[Tensor], *arrays: Any) -> tuple[Any, ...]:
    # XLA lends its buffers for the call only, and the function may keep or change what it is given.
    returned = function(*map(np.array, arrays))
    is_one = not isinstance(returned, tuple) and not (isinstance(returned, list) and len(declared) > 1)
    results = [returned] if is_one else returned
    if len(results) != len(declared):
        raise Error(f"the kernel {name} returned {plural(len(results), 'result')}, but declared {len(declared)}")
    results = [np.asarray(result, order="C") for result in results]
    for index, (result, type_) in enumerate(zip(results, declared, strict=True)):
        dtype = dtypes.NUMPY[type_.dtype]
        if (result.shape, result.dtype) != (type_.shape, dtype):
            which = f" as result {index}" if len(results) > 1 else ""
            raise Error(
                f"the kernel {name} returned {_described(result)}{which}, but declared {_described(spec_of(type_))}"
            )
    return tuple(results)


def _described(array: Any) -> str:
    if array.dtype not in dtypes.NUMPY.values():
        return "None" if array.shape == () and array.item() is None else f"an array of dtype {array.dtype}"
    return f"{type_of_spec(array)} ({array.dtype} of shape {array.shape})"


def _call_in_trace(
    function: Callable[..., Any], shapes: Callable[..., Any], name: str, arguments: Sequence[Any]
) -> Any:
    if isinstance(function, jax.stages.Wrapped):
        return function(*arguments)
    declared, is_single = _declared_types(shapes, name, [type_of_spec(jax.typeof(value)) for value in arguments])
    require_width(declared)
    run = functools.partial(_run, function, name, declared)
    specs = tuple(map(canonical, map(spec_of, declared)))
    results = jax.pure_callback(run, specs, *arguments, vmap_method="sequential")
    return results[0] if is_single else results
