"""The four decisions, held against the real TPU compiler. These programs are compiled and never run."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.experimental import pallas as pl
from programs import many_parameters

import lazyhlo

MIB = 2**20
UPDATE = """lazy.graph @main(%w: tensor<512x512xf32>, %g: tensor<512x512xf32>) {
  %n = lazy.subtract %w, %g
  %p = lazy.multiply %w, %g
  %h = lazy.transfer %p to pinned_host
  lazy.return %n, %h
}"""


def test_v3_needs_tupling_past_its_parameter_limit():
    graph = lazyhlo.parse(many_parameters(3348))
    with pytest.raises(lazyhlo.Error, match=r"more parameters \(3348\) than supported.*add tuplify-params"):
        lazyhlo.compile(graph, passes="infer-shapes", target="tpu:v3")
    executable = lazyhlo.compile(graph, target="tpu:v3", donate="all")
    assert executable.tupled and executable.memory.alias_bytes >= 3348 * 16


@pytest.mark.parametrize("threshold", [0, 3200])
@pytest.mark.parametrize("target", ["tpu:v4", "tpu:v5e"])
def test_aliases_and_host_results_are_kept(target, threshold):
    passes = f"place-memory,alias-buffers,tuplify-params{{threshold={threshold}}}"
    memory = lazyhlo.compile(lazyhlo.parse(UPDATE), passes, target, donate="all").memory
    assert (memory.alias_bytes, memory.host_output_bytes) == (MIB, MIB)


def test_a_host_parameter_is_updated_in_host_memory():
    text = """lazy.graph @main(%m: tensor<512x512xf32> {memory = pinned_host}) -> (? {memory = pinned_host}) {
      %n = lazy.add %m, %m
      lazy.return %n
    }"""
    memory = lazyhlo.compile(lazyhlo.parse(text), target="tpu:v5e", donate="all").memory
    assert (memory.host_argument_bytes, memory.host_alias_bytes) == (MIB, MIB)


def test_a_pallas_kernel_is_accepted():
    def double(x_ref, out_ref):
        out_ref[...] = x_ref[...] * 2

    spec = jax.ShapeDtypeStruct((8, 128), np.float32)
    exported = jax.export.export(jax.jit(pl.pallas_call(double, out_shape=spec)), platforms=["tpu"])(spec)
    executable = lazyhlo.compile(lazyhlo.parse(exported.serialize()), target="tpu:v5e")
    assert "tpu_custom_call" in executable.hlo


def test_a_compile_only_program_cannot_run():
    with pytest.raises(lazyhlo.Error, match="compile-only target"):
        lazyhlo.compile(lazyhlo.parse(UPDATE), target="tpu:v5e")(*np.ones((2, 512, 512), np.float32))


def test_a_slice_counts_memory_per_chip():
    text = """lazy.mesh @mesh {mesh = <["data"=16]>}
    lazy.graph @main(%w: tensor<8192x512xf32> {sharding = <@mesh, [{"data"}, {}]>}) {
      %n = lazy.add %w, %w
      lazy.return %n
    }"""
    with pytest.raises(lazyhlo.Error, match="has 4 devices; name a larger slice"):
        lazyhlo.compile(lazyhlo.parse(text), target="tpu:v5e")
    memory = lazyhlo.compile(lazyhlo.parse(text), target="tpu:v5e:4x4", donate="all").memory
    assert (memory.argument_bytes, memory.alias_bytes) == (MIB, MIB)


def test_a_second_process_gets_a_clear_error():
    lazyhlo.compile(lazyhlo.parse(UPDATE), target="tpu:v5e")
    code = f"import lazyhlo\ntry: lazyhlo.compile(lazyhlo.parse({UPDATE!r}), target='tpu:v5e')\n"
    code += "except lazyhlo.Error as error: print(error)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert "another process holds libtpu" in done.stdout, done.stderr
