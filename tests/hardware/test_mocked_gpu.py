"""What a GPU needs, shown without one."""

import dataclasses
import gc
import types
import weakref
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import xla_bridge
from jax.sharding import NamedSharding, PartitionSpec
from recorder_probes import assert_all, counting, filled
from xdsl.dialects.builtin import StringAttr
from xdsl.passes import ModulePass

import lazyhlo
import lazyhlo.numpy as xp
from lazyhlo.passes.framework.target import target
from lazyhlo.runtime import jax_adapter, room, targets
from lazyhlo.runtime.executable import Executable
from lazyhlo.runtime.lazy import cache, compiled_steps


def device_of(tensor):
    (device,) = tensor.block_until_ready().sharding.device_set
    return device


def ops_for_gpu(tensor):
    return str(tensor._node.origin.body("gpu").module)


@pytest.fixture
def copies(monkeypatch):
    monkeypatch.setattr(compiled_steps, "relocated", spy := mock.Mock(wraps=compiled_steps.relocated))
    return spy


def test_tensors_follow_jaxs_default_device():
    first, other = jax.devices("cpu")[0], jax.devices("cpu")[3]
    assert device_of(filled(1) + 1) == first
    with jax.default_device(other):
        assert device_of(filled(1)) == device_of(filled(1) + 1) == other
    assert device_of(filled(1) + 1) == first


def test_the_platform_of_jaxs_default_device_is_the_target_until_one_is_named(mock_gpu, monkeypatch):
    monkeypatch.setattr(jax_adapter, "default_device", lambda: types.SimpleNamespace(platform="gpu"))
    which = lazyhlo.jit(lambda x: jax.lax.platform_dependent(x, cpu=lambda a: a + 1, cuda=lambda a: a + 2))
    on_gpu = which(filled(0))
    assert device_of(on_gpu) == mock_gpu
    assert_all(on_gpu, 2)
    with lazyhlo.configure(target="cpu"):
        assert_all(which(filled(0)), 1)
        with lazyhlo.configure(target=None):
            assert_all(which(filled(0)), 2)


def test_a_mesh_decides_the_target_until_one_is_named(mock_gpu, mesh, monkeypatch):
    monkeypatch.setattr(jax_adapter, "default_device", lambda: types.SimpleNamespace(platform="gpu"))
    split = lazyhlo.shard(np.ones(4, np.float32), NamedSharding(mesh, PartitionSpec("data")))
    assert_all(split + 1, 2)
    with lazyhlo.configure(target="gpu"), pytest.raises(lazyhlo.Error, match="cpu devices, but the target is gpu"):
        np.asarray(split + 1)


def test_a_default_device_of_an_unknown_platform_is_not_replaced_in_silence(monkeypatch):
    monkeypatch.setattr(jax_adapter, "default_device", lambda: types.SimpleNamespace(platform="METAL"))
    with lazyhlo.configure(), pytest.raises(lazyhlo.Error, match=r"default device is on METAL.*name the target cpu"):
        filled(1)


@pytest.mark.parametrize("make", [np.ones, jnp.ones], ids=["uploaded", "borrowed"])
def test_data_crosses_to_the_target_once(mock_gpu, copies, make):
    original = make((4, 4), np.float32)
    weights = lazyhlo.asarray(original)
    lazyhlo.configure(target="gpu")
    x = filled(1, (1, 4))
    with counting() as loop:
        for _ in range(4):
            x = x @ weights
            lazyhlo.mark_step()
    assert (copies.call_count, device_of(weights)) == (1, mock_gpu) and loop["compiles"] <= 1
    assert_all(x, 4**4)
    weights += 1
    lazyhlo.mark_step()
    assert_all(weights, 2)
    assert_all(original, 1)


def test_an_unsharded_operand_crosses_to_a_mesh_once_and_its_copy_goes_with_it(mesh, copies):
    x = lazyhlo.shard(np.zeros(6, np.float32), NamedSharding(mesh, PartitionSpec("data")))
    for value in (1, 10):
        step = filled(value, (6,))
        for _ in range(3):
            x = x + step
            lazyhlo.mark_step()
    assert_all(x, 33)
    assert copies.call_count == 2 and step.sharding.num_devices == 1
    copies.reset_mock()
    (copy,) = [weakref.ref(each) for each in jax.live_arrays() if each.shape == (6,) and is_replicated_ten(each)]
    del step
    gc.collect()
    assert copy() is None


def is_replicated_ten(array):
    return array.sharding.num_devices == 8 and array.sharding.is_fully_replicated and np.array(array)[0] == 10


def test_a_callback_is_lowered_for_the_cpu_when_jax_prefers_a_gpu(capsys):
    cpu, cuda = jax.devices("cpu")[0], types.SimpleNamespace(platform="cuda", _raw_platform="cuda")

    def backend_of(device=None):
        return cpu.client if jax.config.jax_default_device == cpu else cuda

    def printing(x):
        jax.debug.print("{}", x)
        return x + 1

    with mock.patch.object(xla_bridge, "get_device_backend", backend_of):
        y = lazyhlo.jit(printing)(filled(1, (2,)))
    assert_all(y, 2)
    assert capsys.readouterr().out == "[1. 1.]\n"


def test_a_kernel_names_the_handler_that_jax_uses_on_a_gpu():
    y = lazyhlo.kernel(np.negative, lambda spec: spec)(filled(1))
    assert "xla_ffi_python_gpu_callback" in ops_for_gpu(y)


def test_an_amd_card_gets_the_rocm_branch(monkeypatch):
    description = targets.Target("gpu", tuple(jax.devices("cpu"))).description
    client = types.SimpleNamespace(platform_version="PJRT C API\nrocm 70000", process_index=lambda: 0)
    device = types.SimpleNamespace(client=client, process_index=0, addressable_memories=list)
    amd = targets.Target("gpu", (device,))
    assert (description.export_name, amd.description.export_name) == ("cuda", "rocm")

    stand_in, find = targets.Target("gpu", tuple(jax.devices("cpu"))), targets._find_target
    monkeypatch.setattr(targets, "_find_target", lambda name: stand_in if name == "gpu" else find(name))
    monkeypatch.setattr(targets.Target, "description", amd.description)
    y = lazyhlo.jit(lambda x: jax.lax.platform_dependent(x, cpu=abs, cuda=jnp.sin, rocm=jnp.cos))(filled(0))
    assert "lazy.cosine" in ops_for_gpu(y) and "lazy.sine" not in ops_for_gpu(y)


@pytest.mark.parametrize(
    "product",
    [
        lambda x: x @ x,
        lambda x: xp.dot(x, x),
        lambda x: xp.einsum("ij,jk", x, x),
        lambda x: xp.vecdot(x, x),
        lambda x: xp.linalg.matrix_power(x, 3),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_the_array_api_keeps_numpys_precision(product, dtype):
    text = ops_for_gpu(product(filled(1, (3, 3), dtype)))
    assert text.count("[HIGHEST, HIGHEST]") == text.count("lazy.dot_general") + text.count("lazy.matmul") > 0


@pytest.mark.parametrize("solver", [jnp.linalg.eigvals, lambda x: jax.lax.linalg.qr(x, pivoting=True)])
def test_the_solvers_that_a_gpu_shares_with_the_host_are_initialised(solver, monkeypatch):
    text = jax.jit(solver).trace(np.eye(3, dtype=np.float32)).lower(lowering_platforms=("cuda",)).as_text()
    monkeypatch.setattr(jax_adapter.gpu_solver, "initialize_hybrid_kernels", initialise := mock.Mock())
    with pytest.raises(lazyhlo.Error, match="its handler is not registered here"):
        lazyhlo.compile(lazyhlo.parse(text), target=targets.Target("gpu", tuple(jax.devices("cpu"))))
    assert initialise.called


@pytest.mark.parametrize(
    "name", ["cusolver_getrf_ffi", "cuhybrid_eig_real", "__cudnn$fmhaSoftmax", "__gpu$xla.gpu.triton"]
)
def test_a_call_into_a_gpu_library_stops_costing_copies_once_it_has_worked(name):
    executable = Executable.__new__(Executable)
    executable.stablehlo = f'call_target_name = "{name}" call_target_name = "mine"'
    executable.note_success()
    assert executable.fallible_calls == {"mine"}


def test_a_step_that_a_gpu_has_no_room_for_is_refused_before_it_takes_its_inputs(monkeypatch):
    stats = {"bytes_limit": 2**24, "bytes_in_use": 2**24 - 2**20}
    client = types.SimpleNamespace(process_index=lambda: 0)
    gpu = types.SimpleNamespace(platform="gpu", client=client, process_index=0, memory_stats=lambda: stats)
    monkeypatch.setattr(compiled_steps, "bounded_gpus", lambda devices: room.bounded_gpus([gpu]))
    w = filled(1, (7,)) + 1
    large = xp.broadcast_to(w[0], (2**20 + 7,))
    with pytest.raises(MemoryError, match=r"the step needs 4\.\d+ MB on the GPU, which has 1\.\d+ MB free"):
        lazyhlo.mark_step()
    stats["bytes_in_use"] = 0
    assert_all(large, 2)
    assert_all(w, 2)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async")
    assert room.bounded_gpus([gpu]) == []


def test_a_program_that_a_gpu_cannot_tune_for_lack_of_memory_gets_advice(monkeypatch):
    message = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 17179869184 bytes."
    monkeypatch.setattr(jax_adapter, "compile_and_load", mock.Mock(side_effect=jax.errors.JaxRuntimeError(message)))
    with pytest.raises(lazyhlo.Error, match="a memory budget makes lazyhlo recompute"):
        lazyhlo.compile(lazyhlo.parse("lazy.graph @main(%x: tensor<4xf32>) {\nlazy.return %x\n}"))


def test_another_topology_has_other_files_in_the_disk_cache(monkeypatch):
    target = targets.as_target("cpu")
    assert jax_adapter.topology_fingerprint(target.devices) is not None
    name = cache._file_name("step", target)
    monkeypatch.setattr(jax_adapter, "topology_fingerprint", lambda devices: 1)
    assert cache._file_name("step", target) != name


def test_a_pass_that_reads_the_target_is_replayed_for_it(mock_gpu, monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class NoteTarget(ModulePass):
        name = "note-target"

        def apply(self, ctx, op):
            op.attributes["my.platform"] = StringAttr(f'"{target().platform}"')

    lazyhlo.configure(target="gpu", passes=[NoteTarget(), "default"])
    monkeypatch.setattr(compiled_steps, "assemble", assemble := mock.Mock(wraps=compiled_steps.assemble))
    for _ in range(3):
        assert_all(-filled(1), -1)
    assert assemble.call_count == 1


@pytest.mark.parametrize(
    "function", [xp.linalg.eig, xp.linalg.svd, xp.linalg.det, lambda x: xp.cumulative_sum(x, axis=0), xp.argsort]
)
def test_what_jax_lowers_for_cuda_goes_through_the_passes(mock_gpu, monkeypatch, function):
    lazyhlo.configure(target="gpu")
    monkeypatch.setattr(jax_adapter, "compile_and_load", compiling := mock.Mock(side_effect=RuntimeError("no GPU")))
    # The error would be StableHLO's own if its verifier objected.
    with pytest.raises(lazyhlo.Error, match="XLA cannot compile the program for gpu: no GPU"):
        jax.tree.leaves(function(filled(1, (4, 4))))[0].block_until_ready()
    assert "lapack" not in compiling.call_args[0][0]
