from dataclasses import dataclass

import numpy as np
import pytest
from recorder_probes import assert_all, filled, output_of, start_python
from xdsl.passes import ModulePass

import lazyhlo
from lazyhlo.runtime.lazy import configuration


@dataclass(frozen=True)
class ListOps(ModulePass):
    name = "list-ops"
    seen: list

    def apply(self, ctx, op):
        self.seen.extend(inner.name for inner in op.walk())


def test_a_pass_object_sees_the_step_until_the_block_ends():
    seen = []
    with lazyhlo.configure(passes=["cse", ListOps(seen)]):
        assert_all(filled(2) * 3, 6)
    assert_all(-filled(2), -2)
    assert "lazy.multiply" in seen
    assert "lazy.negate" not in seen


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"aliassing": False}, "did you mean 'aliasing'"),
        ({"auto_step": 5}, "auto_step must be True or False"),
        ({"passes": "nope"}, "unknown pass 'nope'"),
        ({"print_ir_after": "nope"}, "unknown pass 'nope'"),
        ({"target": "cuda"}, "unknown target 'cuda'"),
        ({"memory_budget": "lots"}, "lots"),
        ({"cache_dir": __file__}, "is a file"),
        ({"cache_dir_size": "roomy"}, "roomy"),
        ({"cache_size": 0}, "positive integer"),
    ],
)
def test_a_bad_setting_is_refused_and_changes_nothing(settings, message):
    before = configuration.current_settings()
    with pytest.raises(lazyhlo.Error, match=message):
        lazyhlo.configure(timing=True, **settings)
    assert configuration.current_settings() is before


def test_a_budget_that_cannot_be_met_is_an_error():
    y = filled(1, (1000,)) + 1
    with lazyhlo.configure(memory_budget=100), pytest.raises(lazyhlo.Error, match="budget"):
        np.asarray(y)
    assert_all(y, 2)


def test_each_compilation_dumps_into_its_own_folder(tmp_path):
    lazyhlo.configure(dump_dir=tmp_path)
    assert_all(filled(1) + 1, 2)
    assert_all(-filled(1), -1)
    first, second = sorted(tmp_path.iterdir())
    assert "lazy.add" in (first / "00-input.mlir").read_text()
    assert_all(lazyhlo.compile(lazyhlo.load(second / "00-input.mlir"))(np.ones(4, "f4"))[0], -1)


def test_the_environment_variable_sets_the_same_flags():
    program = "import lazyhlo; print(lazyhlo.asarray([1.0]) + 1)"
    out, err = output_of(start_python(program, LAZYHLO_FLAGS="--print-ir-after cse --print-ir-after=dce --timing"))
    assert (out, err.count("IR Dump After"), "timing report" in err) == ("[2.]", 2, True)


@pytest.mark.parametrize("flags", ["--timeing", "--dump-dir", "--aliasing=maybe", "'"])
def test_a_bad_environment_variable_is_named(monkeypatch, flags):
    monkeypatch.setenv("LAZYHLO_FLAGS", flags)
    monkeypatch.setattr(configuration, "_settings", None)
    with pytest.raises(lazyhlo.Error, match="cannot read LAZYHLO_FLAGS"):
        filled(1)


def test_metrics_gives_a_new_dict():
    lazyhlo.metrics().clear()
    assert lazyhlo.metrics().keys() >= {"compiles", "cache_hits", "executions", "aliased_bytes"}
