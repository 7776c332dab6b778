"""What JAX's lowering hands over besides the program: callbacks, and objects that the compiler calls by address."""

import gc
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from recorder_probes import assert_all, counting, filled
from xdsl.ir import Block

import lazyhlo
from lazyhlo.frontend.tracing import trace
from lazyhlo.ir import ops
from lazyhlo.ir.functions import GraphOp
from lazyhlo.ir.module import Module
from lazyhlo.ir.types import Tensor
from lazyhlo.ir.xdsl_adapter import NO_LOCATION
from lazyhlo.lowering import mlir
from lazyhlo.lowering.emitter import lower
from lazyhlo.runtime.host_transfers import host_callbacks
from lazyhlo.runtime.lazy.splicing import Splicer

X = np.arange(8, dtype=np.float32)


def adding(amount, kind):
    def into(context, out, x):
        np.asarray(out)[...] = np.asarray(x) + amount

    def function(x):
        if kind == "buffer":
            return buffer_callback(into, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)
        return {"pure": jax.pure_callback, "io": io_callback}[kind](lambda x: np.asarray(x) + amount, x, x)

    return function


@pytest.mark.parametrize("is_sharded", [False, True])
def test_each_kind_of_callback_calls_its_own_function(is_sharded, mesh):
    x = lazyhlo.shard(X, NamedSharding(mesh, P("data"))) if is_sharded else X
    kinds = ["pure", "buffer", "io", "buffer", "pure"]
    results = [lazyhlo.jit(adding(amount, kind))(x) for amount, kind in enumerate(kinds)]
    lazyhlo.mark_step()
    assert [result.tolist() for result in results] == [(X + amount).tolist() for amount in range(5)]


def test_on_a_tpu_each_callback_gets_channels_of_its_own():
    type_ = Tensor(X.shape, "f32")
    first, second = (trace(adding(amount, kind), [type_]) for amount, kind in [(1, "pure"), (2, "io")])
    block = Block(arg_types=[type_.attr])
    splicer, values = Splicer(block, "tpu"), block.args
    for node, fragment in enumerate([first, second, first]):
        values = splicer.splice(node, fragment, values, NO_LOCATION)
    block.add_op(ops.ReturnOp.build(*values))
    module = Module.of([*splicer.beside, GraphOp.build("main", block)])
    text = mlir.pretty_text(lower(module))
    channels = re.findall(r"handle = (\d+)", text)
    assert len(set(channels)) == 6 and re.findall(r'rendezvous = "(\d+)"', text) == channels

    client = SimpleNamespace(make_python_callback_from_host_send_and_recv=lambda *arguments: arguments)
    tied = host_callbacks(module, [function for _, function in splicer.callbacks], client)
    assert [str(channel) for *_, sent, received, _ in tied for channel in sent + received] == channels
    assert [function(X)[0][0] for function, *_ in tied] == [1, 2, 1]
    assert {shape.dimensions() for _, operands, results, *_ in tied for shape in operands + results} == {X.shape}


def partitioned_scale(factor, sharding):
    """Its partitioned form differs from its plain one, so that a test sees whose `partition` ran."""
    scale = custom_partitioning(lambda x: x)
    scale.def_partition(
        partition=lambda mesh, operands, result: (mesh, lambda x: x * factor, sharding, (sharding,)),
        sharding_rule="i -> i",
    )
    return lambda x: scale(jax.lax.with_sharding_constraint(x, sharding))


def test_a_custom_partitioner_outlives_its_trace_and_stays_off_the_disk(mesh, tmp_path):
    sharding = NamedSharding(mesh, P("data"))
    lazyhlo.configure(cache_dir=tmp_path)
    for factor in (2, 3):
        y = lazyhlo.jit(partitioned_scale(factor, sharding))(X)
        gc.collect()
        assert y.tolist() == (X * factor).tolist()
    assert not list(tmp_path.iterdir())


def inspecting(sharding, seen):
    def function(x):
        x = jax.lax.with_sharding_constraint(x, sharding)
        jax.debug.inspect_array_sharding(x, callback=seen.append)
        return x + 1

    return function


def test_an_inspected_sharding_is_reported(mesh):
    sharding, seen = NamedSharding(mesh, P("model")), []
    y = lazyhlo.jit(inspecting(sharding, seen))(X)
    gc.collect()
    assert y.tolist() == (X + 1).tolist()
    assert seen[0].is_equivalent_to(sharding, 1)


def test_a_file_that_names_a_python_object_is_refused(mesh):
    sharding = NamedSharding(mesh, P("data"))
    for function in (inspecting(sharding, []), partitioned_scale(2, sharding), adding(1, "buffer")):
        with pytest.raises(lazyhlo.Error, match="calls a Python function of the process"):
            lazyhlo.compile(lazyhlo.parse(jax.jit(function).lower(X).as_text()))


def test_a_sharded_step_is_right_with_shardy_switched_off(mesh):
    sharding = NamedSharding(mesh, P("data"))
    total = jax.shard_map(lambda x: jax.lax.psum(x, "data"), mesh=mesh, in_specs=P("data"), out_specs=P())
    jax.config.update("jax_use_shardy_partitioner", False)
    try:
        x = lazyhlo.shard(filled(1, (8,)), sharding)
        scaled = lazyhlo.jit(partitioned_scale(3, sharding))(lazyhlo.jit(adding(1, "pure"))(x))
        with counting() as step:
            y = lazyhlo.jit(total)(scaled) + 1
            lazyhlo.mark_step()
    finally:
        jax.config.update("jax_use_shardy_partitioner", True)
    assert step["executions"] == 1
    assert_all(y, 13)
