"""Budgets are met by the compiler's own figure, for few more flops, with the results of plain JAX."""

import re

import architectures
import pytest
from architectures import Step, share_of_temporaries
from jax.sharding import NamedSharding, PartitionSpec


def check_fits(step, share, most_extra_flops):
    budget = share_of_temporaries(step.compile(), share)
    executable = step.compile(budget)
    assert executable.memory.peak_bytes <= budget
    assert executable.plan.extra_flops <= most_extra_flops
    assert executable.plan.compilations <= 4
    step.check(executable)


@pytest.mark.parametrize(
    ("name", "share", "most_extra_flops"),
    [
        ("chain", 0.3, 0.25),
        ("branches", 0.6, 0.05),
        ("unet", 0.6, 0.05),
        ("features_first", 0.6, 0.05),
        ("grouped", 0.6, 0.05),
        ("scanned", 0.15, 0.3),
        ("scanned_backwards", 0.4, 0.05),
        ("lstm", 0.3, 0.35),
        ("conditional", 0.3, 0.25),
    ],
)
def test_architecture(name, share, most_extra_flops):
    check_fits(Step(getattr(architectures, name)), share, most_extra_flops)


@pytest.mark.parametrize("name", ["unet", "features_first"])
def test_planned_convolutions_keep_the_layout_that_the_cpu_runs_fast(name):
    step = Step(getattr(architectures, name))
    plain = step.compile()
    planned = step.compile(share_of_temporaries(plain, 0.6))
    assert planned.plan.stages > 1
    for executable in (plain, planned):
        assert set(re.findall(r"dim_labels=([^,\s]+)", executable.hlo)) == {"b01f_01io->b01f"}


def test_the_body_of_an_accumulation_loop_is_planned():
    check_fits(Step(architectures.chain, micro_batches=3), 0.4, 0.15)


def test_a_sharded_step_fits_on_each_device(mesh):
    shardings = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec(("data", "model")))
    check_fits(Step(architectures.chain, 8, in_shardings=shardings), 0.5, 0.1)


def test_checkpoints_placed_by_hand_are_kept_and_bettered():
    step = Step(architectures.checkpointed)
    executable = step.compile("2.3MB")
    assert executable.memory.peak_bytes <= 2_300_000
    step.check(executable)
