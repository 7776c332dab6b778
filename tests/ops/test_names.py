"""Operands and attributes, read by the names that their records give them."""

import pytest

from lazyhlo.extend import Float32, GraphBuilder, LazyOp, Operand, Tensor, ops
from lazyhlo.ir.op import RECORDS

BUILT_IN = [record for record in RECORDS.values() if record.__module__.startswith("lazyhlo.")]


def values(count):
    b = GraphBuilder()
    return [b.parameter([2, 3]) for _ in range(count)]


@pytest.mark.parametrize("record", BUILT_IN, ids=lambda record: record.name)
def test_every_record_is_exported_and_names_what_it_has(record):
    assert getattr(ops, record.__name__) is record
    assert record.arity in (None, len(record.named_operands))
    for field in record.fields:
        assert field.name in ("name", "callee") or getattr(record, field.name) is field


def test_single_operands_are_read_and_set():
    x, y, z = values(3)
    op = ops.SubtractOp.build(x, y)
    op.rhs = z
    assert (op.lhs, op.rhs) == (x, z)
    assert y.first_use is None


def test_groups_share_what_the_single_operands_leave():
    a, b, indices, c, d = operands = values(5)
    op = ops.ScatterOp.build(*operands, result_types=[])
    assert (op.inputs, op.scatter_indices, op.updates) == ((a, b), indices, (c, d))
    op.updates = [d, c]
    assert tuple(op.operands) == (a, b, indices, d, c)


def test_an_attribute_follows_attrs():
    op = ops.TransposeOp.build(*values(1), permutation=[1, 0])
    assert op.permutation == (1, 0)
    op.attrs = op.attrs.replace(permutation=[0, 1])
    assert op.permutation == (0, 1)


def test_an_outside_record_names_its_own():
    class Scaled(LazyOp):
        x = Operand()
        fields = (Float32("offset", 0),)
        scale = Float32()

    (x,) = values(1)
    op = Scaled.build(x, scale=2, result_types=[Tensor([2, 3], "f32")])
    assert (Scaled.arity, op.x, op.scale, op.attrs.offset) == (1, x, "2.0", 0)
