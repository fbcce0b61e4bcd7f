"""Claims in the forms that people have, and the third opinion on them."""

import math

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bothways as bw

from specimens import faults
from specimens.problems import FRED, MIDGE, ar1, midge_draws

SHAPE = (4, 1000)
modern = pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="needs SciPy 1.16")


def alone(make, *args, **options):
    with pm.Model() as model:
        make("x", *args, **options)
    return model


def cut_inverse_gamma(name):
    x = pm.Uniform(name, 0, 2)
    pm.Potential("density", -6 * pm.math.log(x) - 2.475 / x)


FORMS = {
    "Normal": (lambda: alone(pm.Normal, [1, 2], 3), lambda off: stats.Normal(mu=[1, 2 + 3 * off], sigma=3)),
    "Mixture": (
        lambda: alone(pm.NormalMixture, [0.3, 0.7], [0, 3], 1),
        lambda off: stats.Mixture(
            [stats.Normal(), stats.Normal(mu=3.0, sigma=1)], weights=[0.3 + off, 0.7 - off]
        ),
    ),
    "truncate": (
        lambda: alone(cut_inverse_gamma),
        lambda off: stats.truncate(stats.make_distribution(stats.invgamma)(a=5 + 3 * off) * 2.475, 0, 2),
    ),
    "Binomial": (lambda: alone(pm.Binomial, 9, 0.3), lambda off: stats.Binomial(n=9, p=0.3 + off)),
}


@modern
@pytest.mark.parametrize("form", FORMS)
def test_scipys_newer_distributions(form):
    model, law = FORMS[form][0](), FORMS[form][1]
    draws = {"x": law(0).icdf(np.random.default_rng(0).random(SHAPE + (2,) * (form == "Normal")))}
    for off, verdict in ((0, "agree"), (0.25, "disagree")):
        assert bw.check_density(bw.Claim(model, {"x": law(off)}, independent=True), seed=1).verdict == verdict
        assert bw.compare(bw.Claim(None, {"x": law(off)}), draws).verdict == verdict


@modern
def test_a_newer_distribution_with_no_mean_is_judged_by_its_quantiles():
    law = stats.make_distribution(stats.t)(df=1.0) * 2
    report = bw.compare(
        bw.Claim(None, {"x": law}), {"x": 2 * np.random.default_rng(0).standard_cauchy(SHAPE)}
    )
    assert report and "mean of x" not in report.table.index


def test_one_law_stands_for_every_element():
    law, model = stats.norm(2, 3**0.5), alone(pm.Normal, 2, 3**0.5, shape=10)
    bw.check_density(bw.Claim(model, {"x": law}, independent=True), seed=1).require_agreement()
    draws = law.rvs((*SHAPE, 10), random_state=0)
    bw.compare(bw.Claim(None, {"x": law}), {"x": draws}).require_agreement()
    draws[..., 9] += 0.5
    assert "x[9]" in bw.compare(bw.Claim(None, {"x": law}), {"x": draws}).reason


def test_one_predictive_law_is_held_to_every_element():
    y = np.random.default_rng(0).normal(size=(*SHAPE, 300))
    claim, posterior = bw.Claim(None, predictive={"y": stats.norm()}), {"mu": ar1(0, 0)}
    bw.compare(claim, {"posterior": posterior, "posterior_predictive": {"y": y}}).require_agreement()
    y[..., 250] *= 1.3
    assert "y[250]" in bw.compare(claim, {"posterior": posterior, "posterior_predictive": {"y": y}}).reason


@pytest.mark.parametrize(("covariance", "verdict"), [(1, "agree"), (0.7, "disagree")])
def test_a_joint_law_under_a_tuple_of_names(covariance, verdict):
    with pm.Model() as model:
        pm.Normal("b", pm.Normal("a"), 1, shape=2)
    law = stats.multivariate_normal(np.zeros(3), [[2, covariance, 1], [covariance, 2, 1], [1, 1, 1]])
    claim, z = bw.Claim(model, {("b", "a"): law}), np.random.default_rng(0).normal(size=(*SHAPE, 3))
    assert bw.check_density(claim, seed=1).verdict == verdict
    assert bw.compare(claim, {"a": z[..., 0], "b": z[..., :1] + z[..., 1:]}).verdict == verdict
    with pytest.raises(bw.BothwaysError, match="has 2 elements, but those variables have 3"):
        bw.check_density(bw.Claim(model, {("a", "b"): stats.multivariate_normal([0, 0])}))


@pytest.mark.parametrize("family", [stats.wishart, stats.invwishart])
@pytest.mark.slow
def test_wishart_and_inverse_wishart(family):
    scale = np.array([[2, 0.6, 0], [0.6, 1, -0.3], [0, -0.3, 50]])
    draws = {"W": family(9, scale).rvs(SHAPE, random_state=0)}
    bw.compare(bw.Claim(None, {"W": family(9, scale)}), draws).require_agreement()
    for wrong in (family(10, scale), family(9, np.diag(np.diag(scale)))):
        assert bw.compare(bw.Claim(None, {"W": wrong}), draws).verdict == "disagree"


GRID = np.linspace(0, 1, 401)


@pytest.mark.parametrize(
    "form",
    [
        lambda heights: (GRID, heights),
        lambda heights: pd.Series(heights, GRID),
        lambda heights: stats.rv_histogram(((heights[1:] + heights[:-1]) / 2, GRID), density=True),
    ],
    ids=["pair", "Series", "histogram"],
)
def test_a_posterior_on_a_grid(form):
    problem, draws = bw.BetaBinomial(6, 9), {"p": stats.beta(7, 4).rvs(SHAPE, random_state=0)}
    bw.compare(bw.Claim(problem, {"p": form(stats.binom.pmf(6, 9, GRID))}), draws).require_agreement()
    assert (
        bw.compare(bw.Claim(problem, {"p": form(stats.binom.pmf(6, 9, GRID) * GRID**0.2)}), draws).verdict
        == "disagree"
    )


def test_a_grid_has_no_density_to_check():
    report = bw.check_density(
        bw.Claim(bw.BetaBinomial(6, 9), {"p": (GRID, stats.beta(7, 4).pdf(GRID))}), seed=1
    )
    assert report.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("table", "verdict"),
    [
        ([1 / 6, 2 / 6, 3 / 6], "agree"),
        ({2: 0.5}, "agree"),
        ({2: 4 / 9}, "disagree"),
        ({2: 0.505}, "disagree"),
    ],
)
@pytest.mark.slow
def test_a_table_as_a_predictive(table, verdict):
    assert (
        bw.check(bw.Claim(bw.BetaBinomial(1, 1, predict_trials=2), predictive=table), seed=1).verdict
        == verdict
    )


@pytest.mark.parametrize(("noise", "verdict"), [(1, "agree"), (0.8, "disagree")])
def test_a_predictive_at_new_data(noise, verdict):
    with pm.Model() as model:
        x = pm.Data("x", [1.0, 2.0])
        pm.Normal("y", pm.Normal("slope") * x, observed=[1.0, 4.0], shape=x.shape)
    new = np.array([-1.0, 0.0, 5.0])
    law = stats.norm(1.5 * new, np.sqrt(noise + new**2 / 6))
    assert bw.check(bw.Claim(model, predictive=law, predictive_data={"x": new}), seed=1).verdict == verdict
    assert x.get_value().tolist() == [1, 2]


@pytest.mark.parametrize("family", [stats.vonmises, stats.vonmises_line])
@pytest.mark.slow
def test_an_angle_is_right_modulo_a_turn(family):
    model, draws = alone(pm.VonMises, 2.5, 2), {"x": np.random.default_rng(0).vonmises(2.5, 2, SHAPE)}
    for centre, verdict in ((2.5, "agree"), (2.5 - 2 * np.pi, "agree"), (2.4, "disagree")):
        assert bw.check_density(bw.Claim(model, {"x": family(2, loc=centre)}), seed=1).verdict == verdict
    bw.compare(bw.Claim(model, {"x": family(2, loc=2.5)}), draws).require_agreement()


@pytest.mark.parametrize("law", [stats.gamma(0.001), stats.beta(5, 0.01), stats.gamma(0.05)])
def test_draws_that_underflow_onto_an_end_of_the_support_are_not_at_fault(law):
    draws = law.rvs((4, 2000), random_state=0)
    for rounded in (draws, draws.astype(np.float32)):
        bw.compare(bw.Claim(None, {"x": law}), {"x": rounded}).require_agreement()
    wrong = law.dist(*(2 * shape for shape in law.args)).rvs((4, 2000), random_state=0)
    assert bw.compare(bw.Claim(None, {"x": law}), {"x": wrong}).verdict == "disagree"


def test_a_kernel_need_not_know_the_declared_support_but_must_know_the_datas():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfNormal("end", 1, initval=2), observed=[0.4])

    def kernel(point):
        return -(point["end"] ** 2) / 2 - np.log(abs(point["end"]))

    assert bw.check_density(bw.Claim(model, log_density=kernel), seed=1).verdict == "disagree"
    assert bw.check_density(
        bw.Claim(model, log_density=lambda p: -np.inf if 0 < p["end"] < 0.4 else kernel(p)), seed=1
    )


# The third opinion.


@pytest.mark.parametrize(
    ("parts", "verdict"),
    [
        ({"moments": {"mu": {"mean": 1.8046, "sd": 0.0433}}, "decimals": 4}, "agree"),
        ({"moments": {"mu": {"mean": 1.8047}}, "decimals": 4}, "disagree"),
        ({"moments": {"mu": {"variance": 0.00188}}, "digits": 3}, "disagree"),
        ({"moments": {"mu": {"mean": 1.8046}}}, "agree"),
        ({"moments": {"mu": {"mean": 1.8049}}}, "disagree"),
        ({"posterior": {"mu": stats.norm(1.8046, 0.0433)}, "decimals": 4}, "agree"),
        ({"posterior": {"mu": stats.norm(1.8046, 0.0433)}}, "disagree"),
        ({"posterior": {"mu": stats.t(300, 1.8046421, 0.0432883)}}, "disagree"),
        ({"moments": {"mu": {"mean": 1.8046}}, "log_evidence": 3.003, "digits": 5}, "disagree"),
    ],
)
def test_a_claim_is_held_to_the_digits_that_it_gives_however_few_the_draws(parts, verdict):
    report = bw.compare(bw.Claim(MIDGE, **parts), midge_draws(ar1(0, 0)))
    assert report.verdict == verdict
    assert verdict == "agree" or "claim is at fault" in report.advice


def test_solve_tells_a_wrong_sampler_from_a_wrong_claim():
    claim = bw.Claim(faults.poisson(), moments={"rate": {"mean": 1.5}})
    report = bw.compare(claim, {"rate": stats.gamma(10, scale=1 / 6).rvs(SHAPE, random_state=0)})
    assert report.advice == "The exact answer comes from solve, so the sampler is at fault."


def test_a_mean_that_does_not_exist_is_not_confirmed():
    claim = bw.Claim(alone(pm.Cauchy, 0, 1), moments={"x": {"mean": 0}})
    assert not bw.compare(claim, {"x": np.random.default_rng(0).standard_cauchy(SHAPE)})


def wide_logistic():
    with pm.Model() as model:
        pm.Logistic("x", shape=130)
        pm.Potential("tie", -pm.math.sqrt(1 + (model["x"] ** 2).sum()))
    return model


def test_a_log_evidence_that_nothing_can_test_is_never_agreed_to():
    def log_joint(point):
        return stats.logistic.logpdf(point["x"]).sum() - math.sqrt(1 + (point["x"] ** 2).sum())

    model = wide_logistic()
    assert bw.check_density(bw.Claim(model, log_density=log_joint), seed=1)
    report = bw.check_density(bw.Claim(model, log_density=log_joint, log_evidence=0.0), seed=1)
    assert report.verdict == "inconclusive" and "normalised" in report.reason


def test_a_distribution_that_the_user_wrote_is_not_taken_to_be_normalised():
    class Bell(stats.rv_continuous):
        def _pdf(self, x):
            return np.exp(-(x**2) / 2)

        def _ppf(self, q):
            return stats.norm.ppf(q)

    claim = bw.Claim(alone(pm.Normal), {"x": Bell()}, log_evidence=-math.log(2 * math.pi) / 2)
    assert bw.check_density(claim, seed=1).verdict == "disagree"


EITHER = [{"Burglar": "yes"}, {"Earthquake": "yes"}]


@pytest.mark.slow
@pytest.mark.parametrize(("off", "verdict"), [(0, "agree"), (0.002, "disagree")])
def test_the_probability_of_an_event_is_held_to_both_sides(off, verdict):
    exact, event, given = bw.solve(FRED), {"Burglar": "yes"}, {"Earthquake": "yes"}
    listed = [
        (EITHER, exact.probability(EITHER)),
        (event, given, exact.probability(event, given=given) + off),
    ]
    report = bw.check(bw.Claim(FRED, probabilities=listed), seed=1)
    assert (report.verdict, len(report.table)) == (verdict, 2)


def test_the_probability_of_an_event_catches_a_sampler_that_loses_the_dependence():
    event, given = {"Burglar": "yes"}, {"Earthquake": "yes"}
    claim = bw.Claim(FRED, probabilities=[(event, given, bw.solve(FRED).probability(event, given=given))])
    coins = np.random.default_rng(0).choice(["yes", "no"], (2, *SHAPE))
    report = bw.compare(claim, dict(zip(("Burglar", "Earthquake"), coins, strict=True)))
    assert report.verdict == "disagree" and "sampler is at fault" in report.advice


def test_a_networks_summary_holds_the_share_of_each_state():
    summary = bw.check(FRED, seed=1).summary
    assert summary["mean"]["Burglar=yes"] == pytest.approx(0.4975, abs=4 * summary.mcse_mean["Burglar=yes"])
