"""``exact.sample`` for a PyMC model: its container, and its draws against joints that are known."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

import bothways as bw
from bothways._core import stack

EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
DRAWS = 40_000


@pytest.fixture(scope="module")
def schools():
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, dims="school")
        pm.Deterministic("best", theta.max())
        pm.Normal("y", theta, pm.Data("se", ERRORS, dims="school"), observed=EFFECTS, dims="school")
    return model, bw.solve(model)


def drawn(model, count=DRAWS):
    posterior = bw.solve(model).sample(draws=count, chains=1, seed=1)["posterior"]
    return {name: posterior[name].to_numpy()[0] for name in posterior.data_vars}


def assert_follows(values, law):
    assert stats.kstest(values, law.cdf).pvalue > 1e-4


def test_the_container_is_that_of_pm_sample(schools):
    _, exact = schools
    draws = exact.sample(draws=500, chains=3, seed=1)
    posterior = draws["posterior"]
    assert list(posterior.data_vars) == ["mu", "tau", "theta", "best"]
    assert posterior["theta"].dims == ("chain", "draw", "school") and posterior["theta"].shape == (3, 500, 8)
    assert list(posterior["school"].to_numpy()) == list("ABCDEFGH")
    assert np.array_equal(posterior["best"], posterior["theta"].max("school"))  # It has no marginal.
    assert np.array_equal(draws["observed_data"]["y"], EFFECTS)
    assert np.array_equal(draws["constant_data"]["se"], ERRORS)
    assert stack.arviz().summary(draws).loc["theta[A]", "r_hat"] < 1.01


def test_a_seed_fixes_the_draws_whatever_was_asked_before(schools):
    _, exact = schools
    first = exact.sample(seed=3)["posterior"]["tau"].to_numpy()
    exact.predictive("y")
    assert np.array_equal(exact.sample(seed=3)["posterior"]["tau"], first)
    assert not np.array_equal(exact.sample(seed=4)["posterior"]["tau"], first)
    assert len(np.unique(first)) == first.size


def test_the_schools_follow_their_textbook_conditionals(schools):
    draws = drawn(schools[0])
    mu, tau, theta = draws["mu"][:, None], draws["tau"][:, None], draws["theta"]
    precision = 1 / ERRORS**2 + 1 / tau**2
    scores = (theta - (EFFECTS / ERRORS**2 + mu / tau**2) / precision) * np.sqrt(precision)
    assert_follows((scores**2).sum(axis=1), stats.chi2(8))
    assert_follows(draws["tau"], schools[1].posterior["tau"])


def test_its_own_draws_agree_with_it(schools):
    model, exact = schools
    assert bw.compare(model, exact.sample(draws=2500, seed=1)).verdict == "agree"


@pytest.mark.parametrize("dimension", [2, 3, 5])
@pytest.mark.slow
def test_draws_from_a_lattice_have_its_dependence_and_no_extra_spread(dimension):
    """The increments are independent and logistic."""
    with pm.Model() as model:
        x = pm.Flat("x", shape=dimension)
        pm.Potential("steps", pm.logp(pm.Logistic.dist(0, 1), pt.diff(pt.concatenate([[0.0], x]))))
    steps = np.diff(drawn(model)["x"], prepend=0)
    assert_follows(steps.ravel(), stats.logistic())
    assert np.abs(np.corrcoef(steps.T) - np.eye(dimension)).max() < 4.5 / np.sqrt(DRAWS)


def test_draws_fill_a_slanted_edge_and_do_not_cross_it():
    with pm.Model() as model:
        pm.Potential("order", pt.switch(pm.Normal("a") < pm.Normal("b"), 0, -np.inf))
    draws = drawn(model)
    assert_follows(draws["b"] - draws["a"], stats.halfnorm(0, 2**0.5))
    assert_follows(draws["b"] + draws["a"], stats.norm(0, 2**0.5))


def test_draws_leave_a_gap_empty():
    with pm.Model() as model:
        pm.Potential("gap", pt.switch(abs(pm.Normal("x", 0.3)) > 0.5, 0, -np.inf))
    x, law = drawn(model)["x"], stats.norm(0.3)
    assert np.abs(x).min() > 0.5
    assert (
        stats.binomtest(int((x < 0).sum()), DRAWS, law.cdf(-0.5) / (law.cdf(-0.5) + law.sf(0.5))).pvalue
        > 1e-4
    )


@pytest.mark.slow
def test_labels_their_effects_and_their_weight_are_drawn_together():
    y = np.linspace(-4, 4, 15)
    with pm.Model() as model:
        on = pm.Bernoulli("on", pm.Beta("w", 1, 1), shape=15)
        pm.Normal("y", on * pm.Normal("size", 0, 3, shape=15), 1, observed=y)
    draws = drawn(model, 10_000)
    on = draws["on"]
    assert on.dtype.kind == "i"
    assert_follows(stats.beta.cdf(draws["w"], 1 + on.sum(axis=1), 16 - on.sum(axis=1)), stats.uniform())
    assert_follows(((draws["size"] - 0.9 * on * y) / np.where(on, 0.9**0.5, 3)).ravel(), stats.norm())


def test_a_switchpoint_and_its_rates_are_drawn_together():
    y = np.array([5, 4, 6, 1, 3, 0, 1, 0])
    with pm.Model() as model:
        is_early = np.arange(8) < pm.DiscreteUniform("switch", 1, 7)
        pm.Poisson(
            "y", pt.switch(is_early, pm.Exponential("early", 1), pm.Exponential("late", 1)), observed=y
        )
    draws = drawn(model)
    shape, rate = 1 + np.cumsum(y)[draws["switch"] - 1], 1 + draws["switch"]
    assert_follows(stats.gamma.cdf(draws["early"] * rate, shape), stats.uniform())


def test_a_bound_that_another_variable_sets_holds_in_every_draw():
    with pm.Model() as model:
        pm.Uniform("x", 0, pm.Gamma("top", 2, 1))
    draws = drawn(model)
    assert_follows(draws["x"] / draws["top"], stats.uniform())
    assert_follows(draws["top"], stats.gamma(2))


def test_independent_parts_are_drawn_independently():
    with pm.Model() as model:
        pm.Deterministic("gap", pm.Gumbel("a", 0, 1) - pm.Gumbel("b", 0, 1))
    assert_follows(drawn(model)["gap"], stats.logistic())
    exact = bw.solve(model)
    assert exact.posterior["gap"].cdf(1.0) == pytest.approx(stats.logistic.cdf(1), abs=exact.error)
    assert integrate.quad(exact.posterior["gap"].pdf, -1, 1)[0] == pytest.approx(np.tanh(0.5), abs=1e-5)


def test_a_pickled_answer_says_that_it_cannot_be_sampled(schools):
    with pytest.raises(bw.BothwaysError, match="pickled cannot be sampled"):
        pickle.loads(pickle.dumps(schools[1])).sample()
