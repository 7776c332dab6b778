"""Each rule fires on its example in tests/lit/rewrites, and keeps the oracle's results on awkward data."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from xdsl.context import Context

import lazyhlo
from lazyhlo.extend import apply_passes, graph_of, tensor_of
from lazyhlo.ir import dtypes
from lazyhlo.passes.framework.statistics import counting_into
from lazyhlo.passes.framework.target import describe, targeting
from lazyhlo.passes.pipeline import as_pipeline
from lazyhlo.passes.rewrites.stages import RULES, WHERE, Where
from lazyhlo.tools.fuzzing.oracle import evaluate
from lazyhlo.tools.rule_reference import render

ROOT = Path(__file__).parents[2]
EXAMPLES = {
    re.search(r"lazy.graph @([\w.]+)", part)[1]: (re.search(r"-p '(.*?)'", text)[1], part)
    for text in map(Path.read_text, sorted((ROOT / "tests/lit/rewrites").glob("*.mlir")))
    for part in text.split("// -----")
}
SPECIALS = [(), (np.nan,), (np.inf,), (np.inf, -np.inf, -0.0)]


def rule_of(example):
    return example.partition(".")[0].replace("_", "-")


def fired(pipeline, graph):
    counters = Counter()
    with counting_into(counters):
        as_pipeline(pipeline).passes[0].apply(Context(), graph)
    return counters


def awkward_inputs(graph, specials, seed):
    """Small whole numbers, so that there are many ties and sums are exact. Some indices are out of range."""
    rng, inputs = np.random.default_rng(seed), []
    for type_ in map(tensor_of, graph_of(graph).body.args):
        is_float = type_.dtype in dtypes.FLOAT
        array = rng.integers(-3 if is_float else -1, 4 if is_float else 11, type_.shape).astype(
            dtypes.NUMPY[type_.dtype]
        )
        # Each operand in turn, so that the others stay finite.
        if is_float and seed % len(graph_of(graph).body.args) == len(inputs):
            array.flat[rng.integers(0, array.size, len(specials))] = specials
        inputs.append(array)
    return inputs


def test_every_rule_has_an_example():
    # `lazyhlo-opt` does not run this one, which has tests of its own.
    assert {*map(rule_of, EXAMPLES), "skip-zero-rows"} == set(RULES)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_rule_fires_and_keeps_the_results(name):
    pipeline, text = EXAMPLES[name]
    graph = apply_passes(lazyhlo.parse(text), "infer-shapes")
    assert fired(pipeline, graph.clone())[rule_of(name)]
    executable = lazyhlo.compile(graph, [pipeline, "default"])
    for seed in range(max(len(graph_of(graph).body.args), 1)):
        for specials in SPECIALS:
            inputs = awkward_inputs(graph, specials, seed)
            for given, right in zip(executable(*inputs), evaluate(graph, inputs), strict=True):
                np.testing.assert_allclose(
                    np.float64(given), np.float64(right), 1e-5, 1e-5, err_msg=f"{seed} {specials}"
                )


def variants(text):
    """The example in other dtypes, and with each of its sizes as 0 and as 1, wherever that is still a program."""
    text = re.sub(r"//.*", "", text)
    whole = re.sub(r"dense<(-?\d+)\.\d*>", r"dense<\1>", text.replace("0xFF800000", "0"))
    texts = [text.replace("f32>", "f64>").replace("0xFF800000", "0xFFF0000000000000")]
    texts += [whole.replace("f32>", f"{dtype}>") for dtype in ("i32", "ui8")]
    for size in sorted({size for shape in re.findall(r"tensor<([0-9x]+)x", text) for size in shape.split("x")}):
        texts += [re.sub(rf"(?<![\w%.]){size}(?![\d.])|(?<=x){size}(?=x)", new, text) for new in "01"]
    for each in texts:
        with suppress(lazyhlo.Error):
            yield apply_passes(lazyhlo.parse(each), "infer-shapes")


# The oracle has no `top_k`, and is slow on the examples that are large enough for pieces.
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [name for name in EXAMPLES if not re.search("top_k|in_pieces", name)])
def test_other_dtypes_and_sizes_keep_the_results(name):
    pipeline, text = EXAMPLES[name]
    for seed, graph in enumerate(variants(text)):
        inputs = awkward_inputs(graph, (), seed)
        rewritten = apply_passes(graph, [pipeline, "default"])
        try:
            expected = evaluate(graph, inputs)
        except ValueError:  # NumPy has no window that is larger than its input, and no negative power of an integer.
            assert seed
            continue
        for given, right in zip(evaluate(rewritten, inputs), expected, strict=True):
            np.testing.assert_allclose(np.float64(given), np.float64(right), 1e-5, 1e-5, err_msg=str(graph))


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_only_rules_that_remove_work_fire_on_an_accelerator(platform):
    allowed = {rule.name for file, where in WHERE.items() if where is Where.EVERYWHERE for rule in file.family}
    with targeting(describe(platform)):
        seen = {rule for _, text in EXAMPLES.values() for rule in fired("optimize", lazyhlo.parse(text))}
    assert seen & RULES.keys() == allowed


def test_the_page_of_rules_is_current():
    page = (ROOT / "docs/rules.md").read_text(encoding="utf-8")
    assert page == render(), "run: python -m lazyhlo.tools.rule_reference > docs/rules.md"
