import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import STEP, write
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

import lazyhlo
from lazyhlo.extend import flops
from lazyhlo.ir.errors import Position
from lazyhlo.tools.profiling.hlo import read_instructions
from lazyhlo.tools.profiling.results import Entry, Profile
from lazyhlo.tools.profiling.timeline import Span, share_time

X = np.full((128, 128), 0.01, np.float32)
PRODUCT = 2 * 128**3
NO_REWRITES = "infer-shapes,canonicalize,dce"
HLO = """HloModule lazyhlo

%fused (p: f32[100,8], i: s32[]) -> f32[1,8] {
  %p = f32[100,8]{1,0} parameter(0)
  %i = s32[] parameter(1)
  %row = f32[1,8]{1,0} dynamic-slice(%p, %i, %i), dynamic_slice_sizes={1,8}
  ROOT %negate = f32[1,8]{1,0} negate(%row), metadata={source_file="-" source_line=7 source_column=1}
}

%body (t: (f32[100,8], s32[])) -> (f32[100,8], s32[]) {
  %t = (f32[100,8]{1,0}, s32[]) parameter(0)
  %all = f32[100,8]{1,0} get-tuple-element(%t), index=0
  %at = s32[] get-tuple-element(%t), index=1
  %read = f32[1,8]{1,0} fusion(%all, %at), kind=kLoop, calls=%fused
  %write = f32[100,8]{1,0} dynamic-update-slice(%all, %read, %at, %at)
  ROOT %next = (f32[100,8]{1,0}, s32[]) tuple(%write, %at)
}

ENTRY %main (a: (f32[100,8], s32[])) -> (f32[100,8], s32[]) {
  %a = (f32[100,8]{1,0}, s32[]) parameter(0)
  ROOT %loop = (f32[100,8]{1,0}, s32[]) while(%a), body=%body
}
"""


def profiled(function, *inputs, **options):
    text = jax.jit(function, **options).lower(*inputs).as_text(debug_info=True)
    executable = lazyhlo.compile(lazyhlo.parse(text), NO_REWRITES)
    return lazyhlo.profile(executable, *inputs, runs=2), executable


def entries_of(profile, op):
    return sorted((entry for entry in profile.entries if entry.op == op), key=lambda entry: entry.position)


def source_of(entry):
    return Path(entry.position.file).read_text().splitlines()[entry.position.line - 1].strip()


def test_each_moment_counts_once():
    named = read_instructions(HLO)
    loop, read, write_ = named["loop"], named["read"], named["write"]
    spans = [Span(loop, 0, 10), Span(read, 1, 5), Span(write_, 3, 6), Span(read, 8, 9)]
    assert share_time(spans) == {loop: 4, read: 4, write_: 2}


def test_a_slice_and_an_update_move_only_their_part():
    named = read_instructions(HLO)
    assert (named["read"].bytes_moved(), named["write"].bytes_moved()) == (32 + 4 + 32, 32 + 4 + 32)


def test_ops_in_loops_and_branches_count_for_the_trips_that_ran():
    def program(x, trips):
        y = lax.fori_loop(0, trips, lambda _, y: y @ x, x)
        return lax.cond(trips > 99, lambda: y @ y, lambda: jnp.tanh(y))

    profile, _ = profiled(program, X, np.int32(7))
    (product,) = entries_of(profile, "lazy.dot_general")
    assert (product.calls, product.flops, product.bytes) == (7, 7 * PRODUCT, 7 * 3 * X.nbytes)
    assert source_of(product).startswith("y = lax.fori_loop") and product.seconds > 0
    assert [entry.flops for entry in entries_of(profile, "lazy.while")] == [0]
    for totals in (profile.entries, profile.by_op(), profile.by_line(), profile.by_scope()):
        seconds = [total.seconds for total in totals]
        assert seconds == sorted(seconds, reverse=True) and sum(seconds) == pytest.approx(profile.seconds)


def test_convolutions_keep_their_lines_although_xla_forgets_them():
    def program(x, w):
        first = lax.conv(x, w, (1, 1), "SAME")
        second = lax.conv(jnp.tanh(first), w, (1, 1), "SAME")
        third = lax.conv(jnp.sin(second), w, (2, 2), "SAME")
        return third

    profile, executable = profiled(program, np.ones((2, 8, 16, 16), np.float32), np.ones((8, 8, 3, 3), np.float32))
    found = entries_of(profile, "lazy.convolution")
    assert [source_of(entry).split()[0] for entry in found] == ["first", "second", "third"]
    assert sum(entry.flops for entry in profile.entries) == flops(executable.graph)
    assert all(entry.position for entry in profile.entries)


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (
            jax.grad(lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), (2, 2), "VALID").sum()),
            "select_and_scatter",
        ),
        (lambda x: jnp.cumsum(x, 0), "reduce_window"),
        (lambda x: jnp.fft.fft(x), "fft"),
        (lambda x: x.sum(), "reduce"),
    ],
)
def test_ops_that_xla_rewrites_are_found_again(function, op):
    profile, executable = profiled(function, X)
    assert entries_of(profile, f"lazy.{op}")
    assert sum(entry.flops for entry in profile.entries) == pytest.approx(flops(executable.graph), rel=0.01)


def test_a_fusion_counts_under_its_dearest_op_and_a_shared_function_for_each_call():
    square = jax.jit(lambda x: x @ x)
    profile, _ = profiled(lambda x: jnp.sin(square(square(x))) + 1, X)
    (product,) = entries_of(profile, "lazy.dot_general")
    assert product.calls == 2 and 2 * PRODUCT <= product.flops < 3 * PRODUCT
    assert {"lazy.sine", "lazy.add"} <= {name for entry in profile.entries for name in (entry.op, *entry.fused)}


def test_a_sharded_program_counts_all_devices_together(mesh):
    rows = NamedSharding(mesh, PartitionSpec(("data", "model")))
    profile, _ = profiled(jnp.matmul, X, X, in_shardings=(rows, NamedSharding(mesh, PartitionSpec())))
    (product,) = entries_of(profile, "lazy.dot_general")
    assert (product.calls, product.flops) == (1, PRODUCT)


def test_inputs_are_checked_and_never_donated():
    executable = lazyhlo.compile(lazyhlo.parse(STEP), donate="all")
    inputs = jax.device_put([np.ones(4, np.float32), np.ones(4, np.float32), np.float32(1)], jax.devices()[0])
    assert lazyhlo.profile(executable, *inputs, runs=2).runs == 2 and not any(each.is_deleted() for each in inputs)
    for arguments, options, message in [
        ((executable,), {}, "takes 3 inputs"),
        ((executable, *inputs), {"runs": 0}, "at least 1"),
        ((executable.graph,), {}, "takes an executable"),
    ]:
        with pytest.raises(lazyhlo.Error, match=message):
            lazyhlo.profile(*arguments, **options)


def test_another_trace_is_an_error(tmp_path):
    executable = lazyhlo.compile(lazyhlo.parse("lazy.graph @main(%x: tensor<f32>) { lazy.return %x }"))
    assert "a run" in str(lazyhlo.profile(executable, 1.0, runs=1))
    with jax.profiler.trace(tmp_path), pytest.raises(lazyhlo.Error, match="cannot be traced"):
        lazyhlo.profile(executable, 1.0)


def test_scopes_name_entries_and_get_a_table():
    def entry(scope, seconds):
        return Entry("lazy.add", scope, Position("m.py", 3, 1), "", seconds, 5, 8, 1, (), ())

    profile = Profile([entry(None, 3.0), entry("block/mlp", 2.0), entry("block/mlp", 2.0)], 1)
    assert profile.by_scope() == [("block/mlp", 4.0, 10, 16), ("lazy.add", 3.0, 5, 8)]
    assert "time by scope" in str(profile) and profile.to_json()[1]["name"] == "block/mlp"


def test_the_command(cli):
    entries = json.loads(cli("run", write("a.mlir", STEP), "--profile", "--report", "json").out)["profile"]
    assert all(entry["name"].startswith("lazy.") and entry["seconds"] > 0 for entry in entries)
    assert {entry["position"] for entry in entries} >= {"a.mlir:4:8", "a.mlir:5:8"}
    assert "time by line" in cli("run", write("<b>.mlir", STEP), "--profile", "--html", "page.html").out
    section = Path("page.html").read_text().partition('<section id="time">')[2].partition("</section>")[0]
    assert "&lt;b&gt;.mlir:4" in section and "<b>" not in section
    assert cli("run", "a.mlir", "--profile", "--compile-only").status == 2


def test_a_lazy_step_through_its_dump(cli):
    with lazyhlo.configure(dump_dir="dumps", locations=True):
        x = lazyhlo.asarray(X)
        np.asarray(x @ x)
    entries = json.loads(cli("run", "dumps/graph-000/00-input.mlir", "--profile", "--report", "json").out)["profile"]
    assert any(entry["position"].startswith(__file__) and entry["flops"] == PRODUCT for entry in entries)
