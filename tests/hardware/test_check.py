"""`lazyhlo-check`: it passes here, it reports what goes wrong, and its checks can fail."""

import json
import os
import sys
import time
from functools import partial

import jax
import numpy as np
import pytest
from commands import shell

import lazyhlo
from lazyhlo.cli import check
from lazyhlo.extend import apply_passes
from lazyhlo.passes.framework.target import TargetDescription
from lazyhlo.runtime import compiler
from lazyhlo.tools.checking import budgets, checks, decisions, rates, results
from lazyhlo.tools.checking.isolation import run_isolated
from lazyhlo.tools.checking.machine import Usage
from lazyhlo.tools.checking.outcomes import Outcome, Setup, Verdict, require_close

COMMAND = f"{sys.executable} -m lazyhlo.cli.check"
QUICK = Setup("cpu", is_quick=True)


@pytest.fixture(autouse=True)
def _restore_settings():
    with lazyhlo.configure():
        yield


@pytest.mark.slow
def test_it_passes_on_the_cpu():
    status, out, err = shell(f"{COMMAND} --target cpu --quick --report json")
    assert (status, err) == (0, ""), out
    report = json.loads(out)
    assert report["passed"] and report["machine"]["versions"]["jax"] == jax.__version__
    assert [each["name"] for each in report["checks"]] == list(checks.CHECKS)
    others = {each["name"] for each in report["checks"] if each["status"] != "passed"}
    assert {"host-memory", "offloading"} <= others <= {"host-memory", "offloading", "pytorch"}


def test_absent_hardware_is_one_sentence():
    status, out, err = shell(f"{COMMAND} --target gpu", JAX_PLATFORMS="cpu")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "JAX finds no GPU on this machine" in err and "lazyhlo[cuda]" in err


def test_a_broken_installation_is_one_sentence(tmp_path):
    (tmp_path / "jax.py").write_text("raise RuntimeError('jaxlib is too old')")
    status, out, err = shell(f"PYTHONPATH={tmp_path}:$PYTHONPATH {COMMAND}")
    assert (status, out, err.count("\n")) == (1, "", 1) and "jaxlib is too old" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "cuda"], "unknown target 'cuda'"),
        (["--target", ""], "unknown target ''"),
        (["--target", "tpu:v5e"], "compile-only"),
        (["--only", "rates,orcale"], "did you mean 'oracle'"),
    ],
)
def test_bad_usage(arguments, message, capsys):
    assert check.main(arguments) == 2
    assert message in capsys.readouterr().err


def test_a_failure_is_shown_with_its_output_and_the_other_checks_go_on(monkeypatch, capsys):
    found = iter(
        [
            Outcome("cpu", {"target": "cpu", "versions": {"jax": "1"}}),
            Outcome("it broke", {"output": "first\nlast"}, "failed"),
            Outcome("it is right"),
        ]
    )
    monkeypatch.setattr(checks, "run_isolated", lambda stage, seconds: next(found))
    assert check.main(["--only", "guards,rates"]) == 1
    assert capsys.readouterr().out.splitlines() == [
        "target    cpu",
        "versions  jax=1",
        "",
        "guards  failed  0 s  it broke",
        "rates   passed  0 s  it is right",
        "",
        "the last output of guards:",
        "  first",
        "  last",
        "",
        "1 passed, 1 failed, 0 not applicable",
    ]


@pytest.mark.parametrize(
    ("stage", "seconds", "summary", "output"),
    [
        (partial(int, "x"), 120, "ValueError: invalid literal", "Traceback"),
        (os.abort, 120, "the process crashed: Abort", "Fatal Python error"),
        (partial(os._exit, 3), 120, "the process crashed: exit 3", ""),
        (partial(time.sleep, 600), 0.1, "it did not end in time", ""),
    ],
)
def test_an_error_a_crash_or_a_hang_costs_only_its_check(stage, seconds, summary, output):
    outcome = run_isolated(stage, seconds)
    assert outcome.status == "failed" and outcome.summary.startswith(summary)
    assert output in outcome.figures.get("output", "")


def failure_of(stage):
    with pytest.raises(Verdict) as verdict:
        stage()
    assert verdict.value.outcome.status == "failed"
    return verdict.value.outcome.summary


@pytest.mark.parametrize("given", [[1, np.nan], [1, 2.1], [[1, 2]]])
def test_a_result_that_is_not_close_fails(given):
    assert "result 0" in failure_of(lambda: require_close("it", [given], [[1, 2]], 0.01))


def test_aliasing_fails_if_no_buffer_is_reused():
    lazyhlo.configure(aliasing=False)
    assert failure_of(partial(decisions.aliasing, QUICK)) == "an update got a new buffer"


def test_the_guards_fail_without_their_compile_options(monkeypatch):
    monkeypatch.setattr(results, "CASES", {name: results.CASES[name] for name in ("quotient", "byte as an index")})
    monkeypatch.setattr(compiler, "guarding_options", lambda platform, version: {})
    assert failure_of(partial(results.known_faults, QUICK)) == "1 of 2 programs are wrong: quotient (simplifier)"


def test_host_memory_fails_if_the_device_holds_the_result(mock_gpu, monkeypatch):
    def all_arrays(setup):
        return Usage(sum(each.nbytes for each in jax.live_arrays()), 0, 0)

    monkeypatch.setattr(decisions, "usage", all_arrays)
    assert "in pinned_host takes 16.8 MB of the device" in failure_of(
        partial(decisions.host_memory, Setup("gpu", True))
    )


def test_an_accelerators_rates_are_fields_of_its_description(mock_gpu):
    outcome = rates.rates(Setup("gpu", is_quick=True))
    description = eval(f"TargetDescription('gpu', 'cuda', {outcome.summary})", {"TargetDescription": TargetDescription})
    assert description.is_measured and len(outcome.figures) == 4
    assert all(getattr(description, name) == rate > 0 for name, rate in outcome.figures.items())


def test_the_offloading_check_has_a_program_that_only_offloading_fits(mock_gpu):
    graph, state = budgets.large_state(Setup("gpu", is_quick=True))
    budget = int(0.7 * state * 2**25)
    planned = apply_passes(graph, f"default,fit-memory{{budget={budget} platform=gpu}}", donate=range(state))
    assert "pinned_host" in str(planned)
