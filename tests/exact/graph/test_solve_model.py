"""``solve`` on PyMC models: each rule, their compositions, and what the answer offers."""

import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bothways as bw
from bothways._core.marginal import Marginal

from specimens.compositions import composition, error_of
from specimens.corpora import collection, distance, real_error

MODELS = sorted((Path(__file__).parents[3] / "models").glob("*.toml"))
RNG = np.random.default_rng


def assert_same(law, expected, tolerance=1e-9):
    """In the mean, the sd and some quantiles, to within so many sds."""
    levels = np.array([0.01, 0.2, 0.55, 0.99]).reshape(-1, *(1 for _ in np.shape(law.mean())))
    for read in (lambda d: d.mean(), lambda d: d.std(), lambda d: d.ppf(levels)):
        assert np.all(np.abs(read(law) - read(expected)) <= tolerance * expected.std())


@pytest.mark.slow
def test_the_textbook_models_lie_within_their_stated_errors(shared):
    module, expected = collection("textbook", shared / "models")
    for name, build in module["MODELS"].items():
        exact, known = bw.solve(build()), expected[name]
        assert real_error(exact, known["variables"]) <= exact.error + known["accuracy"], name
        assert exact.error < (1e-3 if name == "bioassay" else 1e-6), name  # Its ratio has a pole.
        if known["log_evidence"] is None:
            assert exact.log_evidence is None
        else:
            assert abs(exact.log_evidence - known["log_evidence"]) <= exact.log_evidence_error + 1e-8, name
    for name, cause in {"improper_slope": "improper", "unknown_mixture": "more modes"}.items():
        with pytest.raises(bw.Intractable, match=cause):
            bw.solve(module["REFUSED"][name]())


@pytest.mark.parametrize("name", ["arma-arma11", "gp_pois_regr-gp_regr", "kilpisjarvi_mod-kilpisjarvi"])
@pytest.mark.slow
def test_posteriordb_matches_its_reference_draws(shared, name):
    module, expected = collection("posteriordb", shared / "models")
    laws = bw.solve(module["MODELS"][name]()).posterior
    found = {key: {"mean": law.mean(), "sd": law.std()} for key, law in laws.items()}
    assert distance(found, expected[name]["variables"]) < 0.04  # Four of the reference's standard errors.


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.slow
def test_random_compositions_lie_within_their_stated_errors(seed):
    model, known = composition(seed)
    exact = bw.solve(model)
    assert error_of(exact, known) <= exact.error + 1e-9
    assert exact.error <= 1e-6


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_the_model_of_a_problem_has_the_problems_answer(path):
    problem = bw.load(path)
    direct, exact = bw.solve(problem), bw.solve(bw.build_model(problem))
    assert exact.log_evidence == pytest.approx(direct.log_evidence, abs=1e-8)
    assert exact.error < 1e-8 and exact.posterior
    for name, law in exact.posterior.items():
        expected = direct.posterior[name]
        if isinstance(problem, bw.Network):
            assert_allclose(law.pmf(range(len(expected))), list(expected.values()), atol=1e-12)
        elif hasattr(expected, "cov"):
            assert_same(law, stats.norm(expected.mean, np.sqrt(np.diag(expected.cov))), 1e-8)
        else:
            assert_same(law, expected)


def test_a_posterior_with_a_name_is_scipys_and_is_printed():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 2), observed=[1, 0, 4, 2])
        pm.Categorical("c", pm.Dirichlet("share", [1, 1, 1]), observed=[0, 2, 2])
        pm.Normal("n", 1, tau=pm.Gamma("precision", 3, 1, shape=2), observed=[[0.0, 3], [2, 1]])
    exact = bw.solve(model)
    assert exact.error == 0 and exact.posterior["rate"].dist.name == "gamma"
    assert set(exact.methods.values()) == {"conjugate"}
    for line in ("rate ~ Gamma(shape 9, rate 6)", "Dirichlet([2, 1, 3])", "Gamma(shape [4, 4], rate [2, 3])"):
        assert line in str(exact)


def test_an_unknown_precision_gives_a_gamma_and_a_students_t():
    y = np.array([1.0, 2.5, 0.5, 4.0])
    with pm.Model() as model:
        tau = pm.Gamma("tau", 2, 3)
        pm.Normal("y", pm.Normal("mu", 0, tau=tau), tau=tau, observed=y)
    exact, rate = bw.solve(model), 3 + (y @ y - y.sum() ** 2 / 5) / 2
    assert exact.error == 0 and exact.posterior["mu"].dist.name == "t"
    assert_same(exact.posterior["tau"], stats.gamma(4, scale=1 / rate))
    assert_same(exact.posterior["mu"], stats.t(8, 1.6, np.sqrt(rate / 20)))
    assert_same(exact.predictive("y"), stats.t(8, 1.6, np.sqrt(rate / 4 * 1.2)))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: pt.switch(x > 0.9, 2.0, 0.0),
        lambda x: pt.switch(abs(x - 0.41) < 0.02, 1.0, 0.0),
        lambda x: 3 * pt.exp(-((x - 0.3) ** 2) / 2e-4),
        lambda x: pt.log(x + 1e-3),
        lambda x: pm.logp(pm.Bernoulli.dist(2 * x), 1),
    ],
)
def test_a_pair_that_is_nearly_conjugate_is_not_taken_for_one(change):
    with pm.Model() as model:
        x = pm.Beta("x", 3, 2)
        pm.Potential("change", change(x))
    assert bw.solve(model).methods["x"] == "quadrature"


def test_a_condition_on_a_gaussian_variable_is_not_ignored():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("limit", pm.distributions.dist_math.check_parameters(-(x**2) / 2, x < 1))
    exact = bw.solve(model)
    assert_same(exact.posterior["x"], stats.truncnorm(-np.inf, 2**0.5, scale=0.5**0.5), exact.error)


def test_a_linear_gaussian_network():
    with pm.Model() as model:
        x1 = pm.Normal("x1", pm.Normal("x0", 10, 100), 0.15**0.5)
        pm.Normal("z", pt.stack([x1, pm.Normal("x2", x1, 0.15**0.5)]), 0.1, observed=[50.486, 50.963])
    exact = bw.solve(model)
    moments = [(exact.posterior[name].mean(), exact.posterior[name].std()) for name in ("x0", "x2")]
    assert_allclose(moments, [(50.513413, 0.399261), (50.934939, 0.097014)], atol=1e-6)
    assert exact.log_evidence == pytest.approx(-6.308348, abs=1e-6)


def test_a_quadratic_is_gaussian_however_it_is_written():
    matrix, slope = np.array([[2.0, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]]), np.array([1.0, -2, 0.5])
    with pm.Model() as model:
        x = pm.Flat("x", shape=3)
        steps = pytensor.scan(
            lambda new, old: old / 2 + new, [x], [pt.zeros((), "float64")], return_updates=False
        )
        pm.Potential("form", slope @ x - x @ matrix @ x / 2)
        pm.Potential("cross", -(x[0] * (x[1] + 1) / 4 + pt.mean(steps**2)))
        pm.Potential("pieces", -pt.switch([True, False], x[:2] ** 2, 0)[[0, 0, 1]] * [1, 2, 3])
    loop = np.array([[1, 0, 0], [0.5, 1, 0], [0.25, 0.5, 1]])
    total = matrix + 2 / 3 * loop.T @ loop + [[6, 0.25, 0], [0.25, 0, 0], [0, 0, 0]]
    exact, covariance = bw.solve(model), np.linalg.inv(total)
    assert exact.methods["x"] == "Gaussian"
    assert_same(
        exact.posterior["x"], stats.norm(covariance @ (slope - [0.25, 0, 0]), np.sqrt(np.diag(covariance)))
    )


@pytest.mark.parametrize("declared", ["variance", "precision"])
def test_a_mean_and_a_variance_for_each_group(declared):
    y = RNG(0).normal(size=(4, 12)) * np.geomspace(0.01, 100, 12)
    with pm.Model() as model:
        v = (
            pm.InverseGamma("v", 3, 2, shape=12)
            if declared == "variance"
            else 1 / pm.Gamma("v", 3, 2, shape=12)
        )
        pm.Normal("y", pm.Normal("mu", 0, pt.sqrt(v), shape=12), pt.sqrt(v), observed=y)
    exact, rate = bw.solve(model), 2 + ((y**2).sum(axis=0) - y.sum(axis=0) ** 2 / 5) / 2
    law = stats.invgamma(5, scale=rate) if declared == "variance" else stats.gamma(5, scale=1 / rate)
    assert_same(exact.posterior["v"], law)
    assert_same(exact.posterior["mu"], stats.t(10, y.sum(axis=0) / 5, np.sqrt(rate / 25)))
    assert_same(exact.predictive("y"), stats.t(10, y.sum(axis=0) / 5, np.sqrt(rate / 5 * 1.2)))
    evidence = stats.multivariate_t(shape=(np.eye(4) + 1) * 2 / 3, df=6).logpdf(y.T).sum()
    assert exact.log_evidence == pytest.approx(evidence, abs=1e-8)


def test_an_indicator_for_each_of_forty_effects_under_a_hierarchy():
    y = RNG(0).normal(size=40) * 2
    with pm.Model() as model:
        on = pm.Bernoulli("on", pm.Beta("w", 1, 1), shape=40)
        pm.Normal("y", pm.Deterministic("effect", on * pm.Normal("size", 0, 3, shape=40)), 1, observed=y)
    exact, (nodes, weights) = bw.solve(model), special.roots_sh_legendre(30)
    slab = nodes[:, None] * stats.norm.pdf(y, 0, 10**0.5)
    both = slab + (1 - nodes[:, None]) * stats.norm.pdf(y)
    evidence = weights @ both.prod(axis=1)
    included = (weights * both.prod(axis=1)) @ (slab / both) / evidence
    assert exact.log_evidence == pytest.approx(np.log(evidence), abs=exact.log_evidence_error)
    assert_allclose(exact.posterior["on"].mean(), included, atol=exact.error)
    assert_allclose(exact.posterior["effect"].mean(), 0.9 * y * included, atol=exact.error)


def test_a_cubic_in_uncentred_years_keeps_its_digits():
    years, y = np.arange(1990.0, 2021), RNG(0).normal(size=31)
    with pm.Model() as model:
        pm.Normal("y", pm.Deterministic("fit", np.vander(years, 4) @ pm.Flat("b", shape=4)), 1, observed=y)
    exact, basis = bw.solve(model), np.linalg.qr(np.vander(years - 2005, 4))[0]
    assert exact.error < 1e-5
    assert_same(
        exact.posterior["fit"], stats.norm(basis @ basis.T @ y, np.linalg.norm(basis, axis=1)), exact.error
    )


def test_a_count_with_no_bound_is_summed_as_far_as_it_has_mass():
    with pm.Model() as model:
        pm.Binomial("seen", pm.Poisson("n", 3), 0.2, observed=150)  # Far beyond the prior.
        pm.Poisson("m", pm.math.switch(pm.Bernoulli("many", 0.5), 900, 2))
    exact = bw.solve(model)
    assert_same(exact.posterior["n"], stats.poisson(2.4, loc=150))
    assert exact.posterior["m"].mean() == pytest.approx(451, abs=1e-8)


def test_deterministics_of_variables_that_rules_integrate_out():
    with pm.Model() as model:
        x, p, z = (
            pm.Normal("x", 1, 0.5, shape=2),
            pm.Beta("p", [3, 5], [4, 2]),
            pm.Bernoulli("z", 0.3, shape=40),
        )
        share = pm.Dirichlet("share", [2, 3, 4])
        pm.Deterministic("growth", pt.exp(x))
        pm.Deterministic("square", (2 * x[0] - 2) ** 2)
        pm.Deterministic("odds", p[0] / (1 - p[0]))
        pm.Deterministic("better", p[1] > p[0])
        pm.Deterministic("pair", share[0] + share[2])
        pm.Deterministic("count", pt.eq(z, 0).sum())
        pm.Deterministic("both", z[0] * z[1])
        pm.Deterministic("hard", pt.prod(z + x[0]))
    exact = bw.solve(model)
    laws = {"growth": stats.lognorm(0.5, scale=np.e), "square": stats.chi2(1), "odds": stats.betaprime(3, 4)}
    laws |= {"pair": stats.beta(6, 3), "count": stats.binom(40, 0.7), "both": stats.bernoulli(0.09)}
    laws["better"] = stats.bernoulli(
        integrate.quad(lambda t: stats.beta.cdf(t, 3, 4) * stats.beta.pdf(t, 5, 2), 0, 1)[0]
    )
    assert exact.error < 1e-6
    for name, law in laws.items():
        assert_same(exact.posterior[name], law, exact.error)
    assert "hard" not in exact.posterior and exact.untested[0].startswith("hard is left out")


def regression():
    with pm.Model(coords={"term": ["level", "slope"]}) as model:
        x = pm.Data("x", [0.0, 1, 2, 3, 4])
        b, sigma = pm.Normal("b", 0, 5, dims="term"), pm.LogNormal("sigma", 0, 0.5)
        pm.Normal("y", b[0] + b[1] * x, sigma, observed=[0.8, 2.1, 2.7, 4.4, 4.9])
    return model


def test_the_predictive_at_new_data_is_a_ratio_of_evidences():
    exact = bw.solve(regression())

    def evidence(x, y):
        design = np.vander(x, 2)
        law = lambda sigma: stats.multivariate_normal(cov=25 * design @ design.T + sigma**2 * np.eye(len(x)))  # noqa: E731
        return integrate.quad(
            lambda s: stats.lognorm.pdf(s, 0.5) * law(s).pdf(y), 0.02, 30, points=[0.5, 2], epsabs=0
        )[0]

    x, y = [0.0, 1, 2, 3, 4], [0.8, 2.1, 2.7, 4.4, 4.9]
    expected = [evidence([*x, new], [*y, 7]) / evidence(x, y) for new in (5, 9)]
    assert_allclose(exact.predictive("y", data={"x": [5, 9]}).pdf(7), expected, rtol=1e-6)
    assert exact.predictive("y").shape == (5,)


def test_predictives_of_counts():
    with pm.Model() as model:
        pm.Binomial("hits", pm.Data("n", [10, 20]), pm.Beta("p", 2, 2), observed=[3, 8])
        pm.Poisson("events", pm.Gamma("rate", 2, 1, shape=2), observed=[0, 7])
        pm.Poisson("signal", pm.Exponential("source", 1) + pm.Data("background", 0.0), observed=1)
        pm.Categorical("kind", pm.Dirichlet("share", [1, 1, 1]), observed=[0, 2, 2])
    exact, k = bw.solve(model), np.arange(12)[:, None]
    assert_allclose(
        exact.predictive("hits", {"n": [50, 50]}).cdf(3 * k),
        stats.betabinom.cdf(3 * k, [50, 50], 13, 21),
        atol=1e-6,
    )
    assert_allclose(exact.predictive("events").pmf(k), stats.nbinom.pmf(k, [2, 9], 2 / 3), atol=1e-6)
    assert_allclose(exact.predictive("events").ppf(0.9), stats.nbinom.ppf(0.9, [2, 9], 2 / 3))
    assert exact.predictive("signal", {"background": 1}).pmf(0) == pytest.approx(4 / 9 / np.e, abs=1e-6)
    assert_allclose(exact.predictive("kind").pmf(k[:3])[:, 0], [2 / 6, 1 / 6, 3 / 6], atol=1e-6)


def test_a_count_predicted_under_a_hierarchy():
    with pm.Model() as model:
        pm.Binomial(
            "y", 9, pm.Beta("p", 1 + 4 * pm.Bernoulli("high", 0.5), 2, shape=2)[[0, 1, 1]], observed=[7, 2, 3]
        )
    exact, k = bw.solve(model), np.arange(10)
    high = exact.posterior["high"].mean()
    expected = high * stats.betabinom.cdf(k, 9, 10, 15) + (1 - high) * stats.betabinom.cdf(k, 9, 6, 15)
    assert_allclose(exact.predictive("y").cdf(k[:, None])[:, 2], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("yy", None, "did you mean 'y'"),
        ("y", {"X": [1]}, "did you mean 'x'"),
        ("y", {"x": [[1]]}, "must have ndim 1"),
        ("y", {"x": ["a"]}, "array of numbers"),
        ("y", {"x": [np.nan]}, "no NaN"),
    ],
)
def test_bad_requests_to_predict_are_named(name, data, message):
    with pytest.raises(bw.BothwaysError, match=message):
        bw.solve(regression()).predictive(name, data)


def test_the_model_is_neither_changed_nor_kept_and_later_data_change_nothing():
    model = regression()
    before = pytensor.dprint(model.basic_RVs, file="str")
    exact = bw.solve(model)
    first = exact.predictive("y").mean()
    exact.predictive("y", {"x": [7]})
    assert pytensor.dprint(model.basic_RVs, file="str") == before and len(model["x"].get_value()) == 5
    pm.set_data({"x": np.zeros(5)}, model=model)
    assert_allclose(exact.predictive("y").mean(), first)
    watch = weakref.ref(model)
    del model
    gc.collect()
    assert watch() is None


def test_laws_are_consistent_and_pickle_as_plain_arrays():
    exact = bw.solve(regression())
    assert "b[slope]" in str(exact)
    saved = pickle.dumps(exact)
    assert b"pytensor" not in saved and b"pymc" not in saved
    for law in pickle.loads(saved).posterior.values():
        assert isinstance(law, Marginal)
        one, levels = law.elements(np.array([-1])), special.ndtr(np.linspace(-5, 5, 4001))
        x = one.ppf(levels)
        assert_allclose(one.cdf(x), levels, atol=1e-8)
        assert_allclose([one.cdf(value)[0] for value in x[::400]], levels[::400], atol=1e-8)  # With no table.
        assert integrate.simpson(one.pdf(x) * x, x=x) == pytest.approx(one.mean()[0], abs=1e-4)
        assert_allclose(one.cdf([-np.inf, np.inf, np.nan]), [0, 1, np.nan])
    assert exact.posterior["sigma"].support() == (0, np.inf)
