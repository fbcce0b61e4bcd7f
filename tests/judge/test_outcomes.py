"""The verdict, the blame and what was not checked, as functions of the outcomes; and the rounds."""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw
from bothways._core.assertion import Assertion, ByDraws, Outcome, Part, Status, no_test
from bothways._core.draws import Draws
from bothways._core.errors import SamplingFailed
from bothways._core.quantities import Quantities
from bothways._judge.record import judge
from bothways._judge.verdict import ruling, untested
from bothways._pipeline.rounds import until_decided

from specimens.problems import MIDGE, ar1, midge_draws

KINDS = list(product(Status, (True, False), (ByDraws(list), no_test(""))))


@pytest.mark.parametrize("about_draws", [True, False])
def test_agree_means_that_everything_required_was_tested_and_everything_tested_held(about_draws):
    for kinds in product(KINDS, repeat=3):
        outcomes = {
            Assertion(f"a{i}", Part.POSTERIOR, test, required=required): Outcome(status, f"cause {i}")
            for i, (status, required, test) in enumerate(kinds)
        }
        verdict, statuses = ruling(outcomes, about_draws=about_draws).verdict, [kind[0] for kind in kinds]
        held = all(
            s == Status.CONFIRMED or (s == Status.UNTESTED and not required) for s, required, _ in kinds
        )
        told = any(s == Status.CONFIRMED and (isinstance(t, ByDraws) or not about_draws) for s, _, t in kinds)
        assert (verdict == "agree") == (held and told)
        assert (verdict == "disagree") == (Status.CONTRADICTED in statuses)
        assert len(untested(outcomes)) == statuses.count(Status.UNTESTED)


def mean_is_zero(**slack):
    quantity = Quantities(
        "x", ["mean of x"], lambda draws: draws.posterior["x"][..., None], 0.0, 1.0, **slack
    )
    return [Assertion("x", Part.POSTERIOR, ByDraws(lambda _: [quantity]))]


@pytest.mark.parametrize(
    ("error", "shift", "verdict"),
    [(0, 0.15, "disagree"), (0.15, 0.15, "inconclusive"), (0.15, 0, "inconclusive"), (0.01, 0, "agree")],
)
def test_a_numerical_error_excuses_a_difference_but_earns_no_agreement(error, shift, verdict):
    record = judge(mean_is_zero(reference_error=error), Draws({"x": shift + ar1(0, 0, (4, 5000))}))
    assert ruling(record.outcomes, about_draws=True).verdict == verdict


def test_a_table_with_no_rows_can_be_used_like_any_other():
    table = bw.check_density(MIDGE, seed=1).table
    assert np.allclose(table.sampled, table.exact) and not table.index.str.startswith("mean").any()


def test_judging_counts_against_the_clock():
    record = judge(mean_is_zero(), Draws({"x": ar1(0, 0)}), deadline=0)
    assert "time ran out" in ruling(record.outcomes, about_draws=True).reason


@pytest.mark.parametrize(("second", "verdict"), [(0.5, "disagree"), (0, "agree"), (None, "inconclusive")])
def test_our_own_sampler_never_convicts_alone(second, verdict):
    def shifted(shift):
        def draw(size, deadline):
            if shift is None:
                raise SamplingFailed("time ran out")
            return Draws({"x": shift + ar1(1, 0, (4, size))})

        return draw

    record, _ = until_decided(
        shifted(0.5),
        lambda draws, alpha: judge(mean_is_zero(), draws, alpha=alpha),
        size=2000,
        most=10**6,
        alpha=0.001,
        deadline=math.inf,
        update=lambda *_: None,
        confirm=shifted(second),
    )
    assert ruling(record.outcomes, about_draws=False).verdict == verdict


def sampler_of(**laws):
    def sampler(model, *, draws, chains, seed):
        rng = np.random.default_rng(seed)
        return {name: law.rvs((chains, draws), random_state=rng) for name, law in laws.items()}

    return sampler


@pytest.mark.parametrize("name", ["predictive_rate", "predicted y", "pairs"])
def test_a_variables_name_does_not_shift_the_blame(name):
    with pm.Model() as model:
        pm.Gamma(name, 9, 6)
    claim = bw.Claim(model, {name: stats.gamma(9, scale=1 / 6)})
    report = bw.check(claim, sampler=sampler_of(**{name: stats.gamma(10, scale=1 / 6)}), seed=1)
    assert report.advice == "The densities match, so the formula is right and the sampler is at fault."


@dataclass(frozen=True)
class Chain:
    """a ~ N(0, 1) and b ~ N(a, 1), with an answer of which any part can be changed."""

    changes: tuple = ()


@bw.solve.register
def _(problem: Chain):
    exact = bw.Exact(
        posterior={"a": stats.norm(), "b": stats.norm(0, 2**0.5)},
        log_density=lambda p: -(p["a"] ** 2 + (p["b"] - p["a"]) ** 2) / 2,
    )
    return replace(exact, **dict(problem.changes))


@bw.build_model.register
def _(problem: Chain):
    with pm.Model() as model:
        pm.Normal("b", pm.Normal("a"))
    return model


def test_a_registered_marginal_is_not_vouched_for_by_its_log_density():
    def right(model, *, draws, chains, seed):
        steps = np.random.default_rng(seed).normal(size=(2, chains, draws))
        return dict(zip("ab", steps.cumsum(axis=0), strict=True))

    bw.check(Chain(), sampler=right, seed=1).require_agreement()
    report = bw.check(Chain((("posterior", {"a": stats.norm(), "b": stats.norm()}),)), sampler=right, seed=1)
    assert report.verdict == "disagree" and "derived from it" in report.advice
    assert not bw.check(Chain(), sampler=sampler_of(a=stats.norm(), b=stats.norm(0, 2**0.5)), seed=1)


@pytest.mark.parametrize(("evidence", "verdict"), [(0.0, "agree"), (-math.log(2 * math.pi), "disagree")])
def test_a_registered_log_density_is_not_taken_to_be_normalised(evidence, verdict):
    assert bw.check_density(Chain((("log_evidence", evidence),)), seed=1).verdict == verdict


def test_a_sampler_may_itself_sample_another_problem():
    def nested(model, *, draws, chains, seed):
        bw.sample(bw.GaussianMean([50.0], noise_sd=1), seed=seed, draws=20)
        return midge_draws(ar1(seed, 0, (chains, draws)))

    bw.check(MIDGE, sampler=nested, seed=1).require_agreement()


def test_what_the_users_functions_warn_of_reaches_the_user():
    def overflowing(model, *, draws, chains, seed):
        np.exp(np.array([1000.0]))
        return midge_draws(ar1(seed, 0, (chains, draws)))

    with pytest.warns(RuntimeWarning, match="overflow"):
        bw.check(MIDGE, sampler=overflowing, seed=1)
