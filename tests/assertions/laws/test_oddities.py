"""Faults in a marginal that its moments and quantiles do not show, each beside a right twin."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw

SHAPE = (4, 2000)
SKEWED = {
    "inverse gamma": stats.invgamma(4.5, scale=3),
    "lognormal": stats.lognorm(1.5),
    "Student's t": stats.t(3),
    "Cauchy": stats.cauchy(),
    "negative binomial": stats.nbinom(0.1, 0.02),
}


def judged(law, draws):
    return bw.compare(bw.Claim(None, {"x": law}), {"x": draws})


def spoiled(draws, count, factor):
    draws = draws.astype(float)
    draws.ravel()[np.random.default_rng(0).choice(np.flatnonzero(draws), count, replace=False)] *= factor
    return draws


@pytest.mark.parametrize("law", SKEWED.values(), ids=SKEWED)
def test_a_few_wild_draws_are_not_agreed_to(law):
    draws = law.rvs(SHAPE, random_state=1)
    assert judged(law, draws).verdict == "agree"
    assert judged(law, spoiled(draws, 8, 1e6)).verdict != "agree"


@pytest.mark.parametrize("factor", [1e6, 1e-6])
def test_one_wild_draw_of_one_element_among_many_is_named(factor):
    law = stats.lognorm(np.full(300, 1.2))
    draws = law.rvs((4, 500, 300), random_state=1)
    draws[2, 77, 290] *= factor
    report = judged(law, draws)
    assert report.verdict == "disagree"
    assert "x[290]" in report.reason


@pytest.mark.parametrize(
    ("law", "saved"),
    [
        (stats.gamma(0.01), np.float32),
        (stats.beta(0.05, 0.05), np.float64),
        (stats.lognorm(1.5), lambda draws: draws.round(2)),
        (stats.poisson(3e7), lambda draws: draws.astype(float).round(-2)),
    ],
    ids=["underflow", "ends", "decimals", "counts to six digits"],
)
def test_rounding_is_no_oddity(law, saved):
    assert judged(law, saved(law.rvs(SHAPE, random_state=1))).verdict == "agree"


def test_wild_draws_are_seen_through_the_error_of_quadrature():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.LogNormal("x", 0, 2), observed=[0.4])
    draws = bw.solve(model).sample(2000, seed=1).posterior["x"].to_numpy()
    assert bw.compare(model, {"x": draws}).verdict == "agree"
    assert bw.compare(model, {"x": spoiled(draws, 8, 1e6)}).verdict != "agree"


WIDE = {
    "SciPy": stats.poisson(700),
    "very wide": stats.nbinom(5, 1e-5),
    "table": dict(enumerate(stats.binom(600, 0.4).pmf(np.arange(601)))),
}
SKIPS = {
    "even": lambda n, rng: n + n % 2 * rng.choice([-1, 1], n.shape),
    "thirds": lambda n, rng: 3 * np.round(n / 3),
    "fractions": lambda n, rng: n + rng.uniform(-0.3, 0.3, n.shape),
    "one fraction": lambda n, rng: n + 0.5 * (np.arange(n.size).reshape(n.shape) == 1234),
}


@pytest.mark.parametrize("skip", SKIPS.values(), ids=SKIPS)
@pytest.mark.parametrize("law", WIDE.values(), ids=WIDE)
@pytest.mark.slow
def test_a_count_that_skips_values_or_falls_between_them_disagrees(law, skip):
    counts = (stats.binom(600, 0.4) if isinstance(law, dict) else law).rvs(SHAPE, random_state=1)
    assert judged(law, counts).verdict == "agree"
    assert judged(law, skip(counts, np.random.default_rng(1))).verdict == "disagree"


def test_a_count_whose_law_skips_values_agrees():
    evens = 2 * np.arange(201)
    law = dict(zip(evens.tolist(), stats.binom(200, 0.5).pmf(evens // 2), strict=True))
    assert judged(law, 2 * stats.binom(200, 0.5).rvs(SHAPE, random_state=1)).verdict == "agree"


def test_a_wide_table_is_held_to_its_mean():
    law = dict.fromkeys(range(3000), 1 / 3000)
    assert judged(law, stats.randint(0, 2500).rvs(SHAPE, random_state=1)).verdict == "disagree"


@pytest.mark.parametrize("law", [stats.norm(), *SKEWED.values()], ids=["normal", *SKEWED])
def test_two_samplers_do_not_agree_if_one_has_wild_draws(law):
    a, b = (law.rvs((4, 1000), random_state=seed) for seed in (1, 2))
    assert bw.compare_draws({"x": a}, {"x": b}).verdict == "agree"
    for first, second in ((spoiled(a, 8, 1e6), b), (b, spoiled(a, 8, 1e6))):
        assert bw.compare_draws({"x": first}, {"x": second}).verdict != "agree"


@pytest.mark.parametrize(("law", "factor"), [(stats.norm(), 30), (stats.lognorm(1), 100)])
def test_two_samplers_seldom_agree_if_moderately_wild_draws_change_the_sd(law, factor):
    """The rate is about 0% for the normal and 8% for the lognormal, whose own tail reaches nearly as far."""
    agreed = 0
    for a, b in law.rvs((10, 2, 4, 1000), random_state=1):
        a = spoiled(a, 8, factor)
        agreed += a.std() > 1.25 * b.std() and bw.compare_draws({"x": a}, {"x": b}).verdict == "agree"
    assert agreed <= 2


def test_a_longer_run_may_reach_farther_and_its_sd_is_not_vouched_for():
    law = SKEWED["Cauchy"]
    a, b = law.rvs((4, 25_000, 2), random_state=1), law.rvs((4, 1000, 2), random_state=2)
    report = bw.compare_draws({"x": a}, {"x": b})
    assert report.verdict == "agree" and "Nothing is shown about those sds" in report.findings[-1]


@pytest.mark.parametrize("skip", ["even", "thirds", "fractions"])
def test_two_samplers_differ_if_one_skips_values(skip):
    a, b = (stats.poisson(700).rvs((4, 1000), random_state=seed) for seed in (1, 2))
    assert bw.compare_draws({"x": a}, {"x": b}).verdict == "agree"
    assert bw.compare_draws({"x": SKIPS[skip](a, np.random.default_rng(1))}, {"x": b}).verdict == "disagree"


@pytest.mark.parametrize("claimed", [["mean"], ["sd"], ["mean", "variance"]])
def test_wild_draws_do_not_widen_the_unit_of_a_claimed_moment(claimed):
    law = stats.lognorm(0.6)
    figures = {"mean": law.mean(), "sd": law.std(), "variance": law.var()}
    claim, draws = (
        bw.Claim(None, moments={"x": {key: figures[key] for key in claimed}}),
        law.rvs(SHAPE, random_state=1),
    )
    assert bw.compare(claim, {"x": draws}).verdict == "agree"
    assert bw.compare(claim, {"x": spoiled(draws, 8, 1e6)}).verdict != "agree"
