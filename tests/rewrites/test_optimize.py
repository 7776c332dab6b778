from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from programs import stablehlo_of

import lazyhlo
import lazyhlo.extend
from lazyhlo.passes.framework.requests import Measurement
from lazyhlo.passes.rewrites import tuning
from lazyhlo.tools.fuzzing.campaign import fault_in
from lazyhlo.tools.fuzzing.oracle import evaluate
from lazyhlo.tools.fuzzing.programs import Recipe


def numbers(*shape):
    return np.random.default_rng(0).integers(-2, 3, shape).astype(np.float32)


def convolve(x, k, groups=1, stride=1):
    return jax.lax.conv_general_dilated(x, k, (stride, stride), "SAME", feature_group_count=groups)


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_programs_agree_with_the_oracle(first):
    assert [(seed, fault) for seed in range(first, first + 10) if (fault := fault_in(Recipe.of(seed)))] == []


def test_a_sharded_step_is_rewritten_and_right(mesh):
    def gradients(x, dense, depthwise):
        return jax.grad(lambda *all_: convolve(convolve(*all_[:2], stride=2), all_[2], 8).sum(), (0, 1, 2))(
            x, dense, depthwise
        )

    inputs = numbers(4, 3, 10, 10), numbers(8, 3, 3, 3), numbers(8, 1, 3, 3)
    shardings = [NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["data"], ["model"], ["model"])]
    executable = lazyhlo.compile(lazyhlo.parse(stablehlo_of(gradients, *inputs, in_shardings=shardings)))
    assert "feature_group_count = 8" not in executable.stablehlo
    for given, right in zip(
        executable(*inputs), evaluate(lazyhlo.parse(stablehlo_of(gradients, *inputs)), inputs), strict=True
    ):
        np.testing.assert_array_equal(given, right)


def test_a_long_column_keeps_the_accuracy_of_a_tree():
    x = np.full((2**20, 8), 0.1, np.float32)
    (total,) = lazyhlo.compile(lazyhlo.parse(stablehlo_of(lambda x: x.sum(0), x)))(x)
    np.testing.assert_allclose(total, x.sum(0, np.float64), 1e-5)


def test_many_rows_are_ranked_in_pieces():
    x = np.random.default_rng(0).integers(0, 999, (96, 4099)).astype(np.float32)
    executable = lazyhlo.compile(lazyhlo.parse(stablehlo_of(lambda x: jnp.argsort(-x)[:, :5], x)))
    assert "while" in executable.stablehlo and "stablehlo.sort" not in executable.stablehlo
    np.testing.assert_array_equal(executable(x)[0], np.argsort(-x, kind="stable")[:, :5])


def test_a_chain_of_stencils_is_stored_on_the_way():
    def diffuse(u):
        for _ in range(12):
            u = u + jnp.roll(u, 1) - jnp.roll(u, -1)
        return u

    graph = lazyhlo.parse(stablehlo_of(diffuse, numbers(256)))
    assert str(lazyhlo.extend.apply_passes(graph)).count("lazy.materialize") >= 4


def test_an_unknown_rule_is_named_with_a_hint():
    with pytest.raises(lazyhlo.Error, match=r"no rule 'skip-hole'.*skip-holes"):
        lazyhlo.compile(lazyhlo.parse("lazy.graph @main() {\nlazy.return\n}"), "optimize{skip=skip-hole}")


class TestTuning:
    inputs = numbers(2, 32, 24, 24), numbers(32, 32, 3, 3)

    @pytest.fixture(autouse=True)
    def measured(self, tmp_path, monkeypatch):
        """A machine on which the library's convolution is very slow."""
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        calls = Counter()

        def measure(module):
            calls["forms"] += 1
            return Measurement(None, {}, lambda: 1 + 9 * ("lazy.convolution" in str(module)))

        monkeypatch.setattr(tuning, "measure", measure)
        return calls

    def compiled(self, **options):
        return lazyhlo.compile(lazyhlo.parse(stablehlo_of(convolve, *self.inputs)), **options)

    def test_the_faster_form_wins_and_is_not_measured_again(self, measured):
        tuned, forms = self.compiled(tune=True), measured["forms"]
        assert forms >= 2 and "convolution" not in tuned.stablehlo
        assert self.compiled(tune=True).stablehlo == tuned.stablehlo and measured["forms"] == forms
        untuned = self.compiled()
        assert "convolution" in untuned.stablehlo
        np.testing.assert_array_equal(tuned(*self.inputs)[0], untuned(*self.inputs)[0])

    def test_a_damaged_choice_is_made_again(self, measured):
        text, forms = self.compiled(tune=True).stablehlo, measured["forms"]
        for file in tuning.choices_folder().iterdir():
            file.write_bytes(b"\xff")
        assert self.compiled(tune=True).stablehlo == text and measured["forms"] == 2 * forms

    def test_lazy_tensors_can_be_tuned(self, measured):
        with lazyhlo.configure(tune=True):
            np.asarray(lazyhlo.jit(convolve)(*self.inputs))
        assert measured["forms"] >= 2

    def test_it_needs_the_optimiser(self):
        with pytest.raises(lazyhlo.Error, match="does not hold that pass"):
            self.compiled(tune=True, passes="plain")
