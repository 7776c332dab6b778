"""No cache serves an executable or a trace after a change in what it was made from."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from recorder_probes import assert_all, counting, filled
from xdsl.builder import Builder, InsertPoint
from xdsl.passes import ModulePass

import lazyhlo
import lazyhlo.numpy as xp
from lazyhlo.extend import LazyOp, graph_of, ops
from lazyhlo.ir.op import RECORDS
from lazyhlo.runtime import jax_adapter


def append_to_result(module, build):
    end = graph_of(module).body.last_op
    end.operands = [build(Builder(InsertPoint.before(end)).insert, end.operands[0]).result]


@dataclass(frozen=True)
class Offset(ModulePass):
    name = "offset"
    amount: Callable[[], float]

    def apply(self, ctx, op):
        constant = ops.ConstantOp.build(value=np.float32(self.amount()))
        append_to_result(op, lambda insert, value: insert(ops.AddOp.build(value, insert(constant).result)))


@contextlib.contextmanager
def jax_setting(name, value):
    before = jax.config.values[name]
    jax.config.update(name, value)
    try:
        yield
    finally:
        jax.config.update(name, before)


@pytest.mark.parametrize("source", ["list", "file", "environment"])
@pytest.mark.parametrize("place", ["first", "last", "after planning"])
def test_a_step_follows_whatever_a_pass_reads(source, place, tmp_path, monkeypatch):
    cell, path = [0], tmp_path / "amount"
    write, read = {
        "list": (lambda text: cell.append(text), lambda: cell[-1]),
        "file": (path.write_text, path.read_text),
        "environment": (lambda text: monkeypatch.setenv("AMOUNT", text), lambda: os.environ["AMOUNT"]),
    }[source]
    offset = Offset(lambda: float(read()))
    passes = {"first": [offset, "default"], "last": ["default", offset]}.get(place, ["fit-memory{budget=1GB}", offset])
    lazyhlo.configure(passes=passes, cache_dir=tmp_path / "cache")
    with counting() as loop:
        for amount in (5, 5, 7, 7):
            write(str(amount))
            assert_all(-filled(1), amount - 1)
    assert loop["compiles"] == 2
    assert "an outside pass makes something else of it" in lazyhlo.why_recompiled()


def test_the_disk_is_keyed_on_what_a_pass_gave(tmp_path, forget_executables):
    compiles = []
    for amount in (1, 2, 1):
        forget_executables()
        with lazyhlo.configure(passes=[Offset(lambda n=amount: n), "default"], cache_dir=tmp_path), counting() as read:
            assert_all(-filled(1), amount - 1)
        compiles.append(read["compiles"])
    assert compiles == [1, 1, 0]


def test_a_pass_with_a_cache_key_runs_only_when_that_changes():
    runs, amounts = [], [3]

    class Declared(Offset):
        def cache_key(self):
            return amounts[-1]

    lazyhlo.configure(passes=[Declared(lambda: runs.append(None) or amounts[-1]), "default"])
    for amount in (3, 3, 3, 4, 4):
        amounts.append(amount)
        assert_all(-filled(1), amount - 1)
    assert len(runs) == 2


def test_a_step_follows_what_an_outside_op_lowers_to():
    amounts = []

    class ShiftOp(LazyOp):
        name = "stale.shift"
        arity = 1

        @classmethod
        def rule(cls, operands, attrs, regions):
            return operands

        @classmethod
        def decompose(cls, emit, operands, attrs):
            return emit(ops.AddOp, *operands, *emit(ops.ConstantOp, value=np.float32(amounts[-1])))

    class Shift(ModulePass):
        name = "shift"

        def apply(self, ctx, op):
            append_to_result(op, lambda insert, value: insert(ShiftOp.build(value)))

    try:
        lazyhlo.configure(passes=[Shift(), "default"])
        for amount in (2, 9):
            amounts.append(amount)
            assert_all(-filled(1), amount - 1)
    finally:
        del RECORDS[ShiftOp.name]


@pytest.mark.parametrize(
    ("name", "value"), [("jax_disable_most_optimizations", True), ("jax_optimization_level", "O0")]
)
def test_other_compile_options_give_another_executable(name, value, tmp_path, forget_executables):
    def compiles():
        with counting() as read:
            assert_all(-filled(1), -1)
        return read["compiles"]

    lazyhlo.configure(cache_dir=tmp_path)
    with jax_setting(name, value):
        assert [compiles(), compiles()] == [1, 0]
    assert compiles() == 1
    assert name in lazyhlo.why_recompiled()
    forget_executables()
    assert (compiles(), len(list(tmp_path.iterdir()))) == (0, 2)


def test_a_steps_key_has_every_setting_that_the_compile_options_are_made_from(monkeypatch):
    names, read = {id(holder): name for name, holder in jax.config._value_holders.items()}, set()
    for kind in {type(holder) for holder in jax.config._value_holders.values()}:
        spy = lambda holder, value=kind.value: read.add(names.get(id(holder))) or value.__get__(holder)  # noqa: E731
        monkeypatch.setattr(kind, "value", property(spy))
    jax_adapter.compile_options(jax.devices()[:1], False, (), {})
    monkeypatch.undo()
    # The first is overridden, and the others say where JAX keeps files of its own.
    harmless = {"jax_use_shardy_partitioner", "jax_compilation_cache_dir", "jax_enable_compilation_cache"}
    assert read - harmless == set(jax_adapter.COMPILE_SETTINGS)


@pytest.mark.parametrize(
    ("product", "by_default"),
    [(lambda x: x @ x, True), (lambda x: xp.tensordot(x, x, 1), True), (lazyhlo.jit(lambda x: x @ x), False)],
    ids=["@", "xp", "jit"],
)
def test_a_product_has_the_precision_in_force_when_it_is_recorded(product, by_default):
    def is_highest():
        return "HIGHEST" in str(product(filled(1, (3, 3)))._node.origin.body("cpu").module)

    seen = [is_highest()]
    for precision in ("highest", "highest", "tensorfloat32"):
        with jax.default_matmul_precision(precision):
            seen.append(is_highest())
    assert [*seen, is_highest()] == [by_default, True, True, False, by_default]


def test_a_setting_that_changes_no_op_compiles_nothing():
    with counting() as loop:
        assert_all(xp.exp(filled(0, (3, 3)) @ filled(1, (3,))), 1)
        with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
            assert_all(xp.exp(filled(0, (3, 3)) @ filled(1, (3,))), 1)
    assert loop["compiles"] == 1


def test_random_numbers_follow_the_generator_in_force():
    def draw(seed):
        return jax.random.bits(jax.random.key(seed), (4,))

    lazy, drawn = lazyhlo.jit(draw), set()
    for context in (contextlib.nullcontext(), jax.threefry_partitionable(False), jax.default_prng_impl("rbg")):
        with context:
            assert lazy(1).tolist() == draw(1).tolist()
            drawn.add(tuple(lazy(1).tolist()))
    assert len(drawn) == 3
