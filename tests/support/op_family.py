"""The tests that every family of records gets, from the valid and invalid uses that its test file lists."""

import importlib
import random
import re
from dataclasses import replace

import pytest
from op_example import Example
from op_mutation import complaint, every_dtype, is_in_this_jaxlib, mutate, plausible_results

from lazyhlo.ir.errors import ConstraintError, Error
from lazyhlo.ir.op import RECORDS
from lazyhlo.ir.text.parser import parse_module
from lazyhlo.ir.verifier import verify
from lazyhlo.lowering.emitter import lower
from lazyhlo.lowering.reading.sources import read_program


class Family:
    """Subclassed in `test_NAME.py` for the records of `ir/ops/NAME.py`."""

    valid: tuple[str, ...] = ()
    invalid: tuple[str, ...] = ()
    only_ours: tuple[str, ...] = ()
    """Parts of the messages of constraints that StableHLO's verifier does not check."""
    only_theirs: tuple[str, ...] = ()
    """Parts of the verifier's messages for what our rules leave to it."""

    def pytest_generate_tests(self, metafunc):
        for name, lines in (("valid", self.valid), ("invalid", self.invalid)):
            if name in metafunc.fixturenames:
                examples = list(map(Example.read, lines))
                metafunc.parametrize(name, examples, ids=[example.record.name for example in examples])

    def test_every_record_has_a_valid_use(self):
        module = importlib.import_module(f"lazyhlo.ir.ops.{type(self).__module__.rpartition('test_')[2]}")
        records = {record for record in RECORDS.values() if record.__module__ == module.__name__}
        assert records == {Example.read(line).record for line in self.valid}

    def test_rule_gives_the_result_types(self, valid):
        declared = parse_module(valid.lazy_text())
        verify(declared, assign_types=True)
        if valid.infer() is None:
            with pytest.raises(Error, match="must declare the type of result 0"):
                parse_module(valid.lazy_text(declare=False))
        else:
            inferred = parse_module(valid.lazy_text(declare=False))
            verify(inferred, assign_types=True)
            assert str(inferred) == str(declared)

    def test_lazy_text_round_trips(self, valid):
        text = str(parse_module(valid.lazy_text()))
        again = parse_module(text)
        assert str(again) == text
        assert any(getattr(op, "attrs", None) is valid.attrs for op in again.walk())

    def test_stablehlo_round_trips(self, valid):
        _needs_this_jaxlib(valid)
        lowered = lower(parse_module(valid.lazy_text()))
        imported = read_program(lowered)
        assert "lazy.opaque" not in str(imported)
        # Import may reorder the functions.
        assert sorted(lower(imported).splitlines()) == sorted(lowered.splitlines())

    def test_broken_constraint_is_named(self, invalid):
        with pytest.raises(ConstraintError, match=re.escape(invalid.message)) as raised:
            invalid.infer()
        assert raised.value.message.startswith(f"{invalid.record.name} ")

    def test_stablehlo_accepts_what_the_rule_accepts(self, valid):
        _needs_this_jaxlib(valid)
        for mutant in _mutants(valid):
            if _rejection(mutant) is None:
                typed = replace(mutant, results=mutant.infer() or mutant.results)
                message = complaint(lower(parse_module(typed.lazy_text())))
                assert message is None or any(part in message for part in self.only_theirs), f"{typed}: {message}"

    def test_stablehlo_rejects_what_the_rule_rejects(self, valid):
        _needs_this_jaxlib(valid)
        for mutant in _mutants(valid) if valid.record.counterpart else ():
            message = _rejection(mutant)
            if message and not any(part in message for part in self.only_ours):
                for results in plausible_results(mutant):
                    assert complaint(mutant.stablehlo_text(results)), f"{mutant}: {message}"

    def test_extreme_values_give_an_error_or_a_cost(self, valid):
        rng = random.Random(str(valid))
        for _ in range(200 if valid.record.fields else 20):
            mutant = mutate(mutate(valid, rng, extreme=True), rng, extreme=True)
            if _rejection(mutant) is None:
                signature = (mutant.operands, mutant.attrs, mutant.infer() or mutant.results)
                runs = mutant.record.region_runs(*signature) or [1] * len(mutant.regions)
                assert len(runs) == len(mutant.regions)
                assert min([mutant.record.flops(*signature), *runs]) >= 0


def _needs_this_jaxlib(example):
    if not is_in_this_jaxlib(example):
        pytest.skip(f"this jaxlib has no {example.record.counterpart}")


def _mutants(example):
    rng = random.Random(str(example))
    count = 100 if example.record.fields or example.regions else 10
    return list(dict.fromkeys([*every_dtype(example), *[mutate(example, rng) for _ in range(count)]]))


def _rejection(example):
    try:
        example.infer()
    except Error as error:
        return error.message
    return None
