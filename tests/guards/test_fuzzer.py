import re

import numpy as np

import lazyhlo
from lazyhlo.cli.fuzz import main
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import tensor_of
from lazyhlo.lowering import mlir
from lazyhlo.tools.fuzzing import draws
from lazyhlo.tools.fuzzing.campaign import fault_in, through_lazyhlo
from lazyhlo.tools.fuzzing.oracle import evaluate
from lazyhlo.tools.fuzzing.programs import Recipe


def test_the_oracle_agrees_with_the_reference_interpreter(monkeypatch):
    monkeypatch.setattr(draws, "_TOTAL_SIZES", (6, 24, 40))
    monkeypatch.setattr(draws, "_SIDES", (1, 2, 3, 4))
    compared = 0
    for seed in range(40):
        text, inputs = Recipe.of(seed).build()
        is_small = max(tensor_of(x).size for op in walk(lazyhlo.parse(text)) for x in op.results) <= 200
        # The reference interpreter aborts on batch groups, and takes a total order for a partial one.
        if is_small and not re.search("batch_group_count = (?!1 )|TOTALORDER", text):
            compared += 1
            for given, right in zip(evaluate(lazyhlo.parse(text), inputs), mlir.interpret(text, inputs), strict=True):
                np.testing.assert_allclose(given, right, 1e-4, 1e-4, err_msg=str(seed))
    assert compared >= 20


def test_a_wrong_element_is_found():
    def spoilt(text, inputs, is_donated):
        first, *rest = map(np.array, through_lazyhlo(text, inputs, is_donated))
        first.flat[-1] = 0 if first.flat[-1] else 100
        return [first, *rest]

    assert all("result 0" in fault_in(Recipe.of(seed), spoilt) for seed in range(3))


def test_the_command_counts_its_programs(capsys):
    assert main(["--count", "2", "--seed", "7"]) == 0
    assert capsys.readouterr().out == "2 programs, 0 wrong\n"
