"""What the manager gives a pass, and what it does around one."""

from dataclasses import dataclass, field
from pathlib import Path

import jaxlib
import numpy as np
import pytest
from xdsl.passes import ModulePass

import lazyhlo
from lazyhlo.extend import apply_passes, graph_of, measure, ops, target
from lazyhlo.ir.module import walk
from lazyhlo.ir.text.printer import print_module
from lazyhlo.passes.dce import DeadCodeElimination
from lazyhlo.passes.framework.built_in import BUILT_IN, built_in_pass
from lazyhlo.passes.framework.dumps import Dumper, DumpOptions
from lazyhlo.passes.framework.manager import run_passes
from lazyhlo.passes.framework.reproducer import reproducers_at
from lazyhlo.passes.framework.saved_module import SavedModule
from lazyhlo.runtime import jax_adapter

UPDATE = """lazy.graph @main(%w: tensor<64xf32>, %p: tensor<i1>) {
  %g = lazy.if %p then() {
    %s = lazy.call @f(%w)
    lazy.return %s
  } else() {
    lazy.return %w
  }
  %new = lazy.subtract %w, %g
  lazy.return %new
}
lazy.func @f(%v: tensor<64xf32>) {
  %r = lazy.sine %v
  lazy.return %r
}"""


@dataclass(frozen=True)
class Does(ModulePass):
    name = "does"
    action: object = None
    seen: list = field(default_factory=list)

    def apply(self, ctx, op):
        self.seen.append(self.action(op))


@pytest.fixture
def compilations(monkeypatch):
    texts, compile_and_load = [], jax_adapter.compile_and_load
    monkeypatch.setattr(jax_adapter, "compile_and_load", lambda *a: texts.append(a[0]) or compile_and_load(*a))
    return texts


def first(module, record):
    return next(op for op in walk(module) if isinstance(op, record))


def test_each_file_in_passes_is_a_pass_of_its_name_and_has_a_lit_test():
    assert [built_in_pass(name).name for name in BUILT_IN] == list(BUILT_IN)
    tested = {path.stem for path in (Path(__file__).parents[1] / "lit/passes").glob("*.mlir")}
    assert {"fit-memory", "cse"} <= set(BUILT_IN) <= tested


def test_a_pass_sees_the_target_wherever_it_runs():
    probe, graph = Does(lambda module: target()), lazyhlo.parse(UPDATE)
    lazyhlo.compile(graph, [probe])
    apply_passes(graph, [probe], target="tpu:v5e")
    with lazyhlo.configure(passes=[probe, "default"]):
        float(lazyhlo.asarray(1.0) + 2)
    version = tuple(map(int, jaxlib.__version__.split(".")[:3]))
    assert [(seen.platform, seen.jaxlib) for seen in probe.seen] == [(name, version) for name in ("cpu", "tpu", "cpu")]


def test_a_measurement_is_of_the_whole_pipeline_and_is_not_compiled_again(compilations):
    probe = Does(measure)
    executable = lazyhlo.compile(lazyhlo.parse(UPDATE), [probe, "default"], donate=[0])
    (measured,) = probe.seen
    assert (measured.memory, measured.aliases) == (executable.memory, {0: 0})
    assert measured.memory.alias_bytes == 256 and len(compilations) == 1
    assert measured.seconds() > 0


def test_a_pass_measures_in_a_lazy_step_but_not_where_nothing_is_compiled():
    probe = Does(measure)
    with lazyhlo.configure(passes=[probe, "default"]):
        np.asarray(lazyhlo.asarray(np.ones(25, np.float32)) * 3)
    apply_passes(lazyhlo.parse(UPDATE), [probe])
    assert probe.seen[0].memory.output_bytes == 100 and probe.seen[1] is None


def test_a_pass_that_does_not_repeat_itself_cannot_break_a_budget():
    def return_more(module):
        graph = graph_of(module)
        if fickle.seen:
            graph.body.insert_op_before(
                large := ops.IotaOp.build(shape=[10**4], dtype="f32", iota_dimension=0), graph.terminator
            )
            graph.terminator.operands = [large.result]

    fickle = Does(return_more)
    with pytest.raises(lazyhlo.Error, match=r"above the memory budget of 10\.0 kB"):
        lazyhlo.compile(lazyhlo.parse(UPDATE), ["fit-memory{budget=10kB}", fickle])


def test_an_outside_pass_moves_a_result_only_on_purpose():
    def skip_reshape(module):
        first(module, ops.ReshapeOp).result.replace_all_uses_with(graph_of(module).body.args[0])

    def offload(module):
        end = graph_of(module).terminator
        end.parent.insert_op_before(away := ops.TransferOp.build(*end.operands, space="pinned_host"), end)
        end.operands = away.results

    graph = lazyhlo.parse("""lazy.graph @main(%h: tensor<4xf32> {memory = pinned_host}) {
      %same = lazy.reshape %h {shape = [4]}
      lazy.return %same
    }""")
    for action, space in (skip_reshape, "device"), (offload, "pinned_host"):
        (result,) = lazyhlo.compile(graph, [Does(action), "default"])(np.ones(4, np.float32))
        assert result.sharding.memory_kind == space


CHANGES = {
    "an operand": lambda module: first(module, ops.SubtractOp).operands.__setitem__(1, graph_of(module).body.args[0]),
    "an op that is never inserted": lambda module: ops.NegateOp.build(graph_of(module).body.args[0]),
    "a region's op": lambda module: first(module, ops.IfOp).regions[1].block.last_op.detach(),
    "a parameter": lambda module: graph_of(module).body.insert_arg(graph_of(module).body.args[1].type, 0),
    "the signature": lambda module: graph_of(module).update_signature(tupled=True),
    "a note": lambda module: first(module, ops.SineOp).attributes.update(note=graph_of(module).body.args[0].type),
    "a function": lambda module: module.body.block.erase_op(module.body.block.last_op),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_saved_module_notices_a_change_and_comes_back_without_it(change):
    module = apply_passes(lazyhlo.parse(UPDATE), "infer-shapes")
    text, saved = print_module(module, locations=True), SavedModule(module)
    assert saved.is_unchanged()
    CHANGES[change](module)
    assert not saved.is_unchanged()
    assert print_module(saved.restore(), locations=True) == text


def test_verify_each_names_the_built_in_pass_that_breaks_the_ir(monkeypatch, tmp_path):
    def broken(self, ctx, op):
        first(op, ops.SubtractOp).operands[1] = graph_of(op).body.args[1]

    monkeypatch.setattr(DeadCodeElimination, "apply", broken)
    dumper, path = Dumper(DumpOptions(verify_each=True)), tmp_path / "before.mlir"
    with reproducers_at(str(path)), pytest.raises(lazyhlo.Error, match=r"(?s)dce left invalid IR.*--verify-each"):
        run_passes(lazyhlo.parse(UPDATE), [DeadCodeElimination()], [dumper])
    assert str(lazyhlo.load(path)) == str(lazyhlo.parse(UPDATE))
