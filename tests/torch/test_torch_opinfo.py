"""A seeded part of the OpInfo sweep. `python tests/support/opinfo_sweep.py` runs all of it."""

import random

import pytest
import torch

from lazyhlo.frontend.torch.aten.rules import RULES
from lazyhlo.frontend.torch.dispatch import routing
from lazyhlo.frontend.torch.dispatch.fallback import run_on_cpu
from lazyhlo.frontend.torch.torch_adapter import aten_ops

pytest.importorskip("expecttest")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(("dtype", "count"), [(torch.float32, 40), (torch.int64, 15), (torch.bfloat16, 15)])
def test_samples_agree_with_cpu(device, dtype, count):
    from opinfo_sweep import check, full_name, ops_for

    ops = random.Random(0).sample(ops_for(dtype), count)
    verdicts = {full_name(op): check(op, dtype, limit=2, gradients=dtype == torch.float32) for op in ops}
    assert {name: found for name, found in verdicts.items() if found[0] in ("wrong", "raises")} == {}
    assert sum(verdict == "agrees" for verdict, _ in verdicts.values()) >= 0.6 * count


def test_only_core_ops_whose_shape_depends_on_data_are_left_to_cpu():
    on_cpu = [op for op, kernel in routing.kernels() if getattr(kernel, "func", None) is run_on_cpu]
    assert [op.name() for op in on_cpu if torch.Tag.core in op.tags] == ["aten::nonzero"]


def test_every_rule_names_an_op():
    known = {name for op in aten_ops() for name in (op.__name__, op.overloadpacket.__name__)}
    assert set(RULES) - known == set()
