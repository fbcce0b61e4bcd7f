"""Moments that do not exist must not be given, and those that do must not be withheld."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bothways as bw

from specimens.solver.fault_checks import assert_moments, grid, moments


def test_a_risk_ratio_over_an_empty_cell_has_no_mean():
    """The denominator is Beta(1, 21), whose density at 0 is positive."""
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1, shape=2)
        pm.Binomial("y", 20, p, observed=[5, 0])
        pm.Deterministic("ratio", p[0] / p[1])
    assert not np.isfinite(bw.solve(model).posterior["ratio"].mean())


def test_the_mean_rate_of_the_pumps_has_no_mean():
    """Near 0, beta's density goes as beta ** (10 alpha - 0.9), so 1 / beta has no mean if alpha < 0.09."""
    hours = np.array([94.3, 15.7, 62.9, 126, 5.24, 31.4, 1.05, 1.05, 2.1, 10.5])
    with pm.Model() as model:
        alpha, beta = pm.Exponential("alpha", 1), pm.Gamma("beta", 0.1, 1)
        pm.Deterministic("mean_rate", alpha / beta)
        rate = pm.Gamma("rate", alpha, beta, shape=10)
        pm.Poisson("failures", rate * hours, observed=[5, 1, 5, 14, 3, 19, 1, 1, 4, 22])
    assert not np.isfinite(bw.solve(model).posterior["mean_rate"].mean())


@pytest.mark.parametrize(
    "function",
    [
        lambda: 1 / pm.Exponential("x", 1),
        lambda: pt.exp(pm.Gamma("x", 3, 0.9)),
        lambda: pm.StudentT("x", nu=2) ** 2,
        lambda: pm.Gamma("a", 3, 1) / pm.HalfNormal("b"),
    ],
    ids=["reciprocal", "exponential", "square", "ratio"],
)
def test_a_function_with_too_heavy_a_tail_has_no_mean(function):
    with pm.Model() as model:
        pm.Deterministic("f", function())
    assert not np.isfinite(bw.solve(model).posterior["f"].mean())


@pytest.mark.parametrize(("successes", "trials"), [(8, 10), (8000, 10_000), (3, 3)])
def test_odds_under_a_normal_prior_have_moments(successes, trials):
    with pm.Model() as model:
        b = pm.Normal("b")
        pm.Binomial("y", trials, logit_p=b, observed=successes)
        pm.Deterministic("odds", pt.exp(b))
    x, logs = grid(-10, 1, 2, 12)
    logs += stats.norm.logpdf(x) + stats.binom.logpmf(successes, trials, special.expit(x))
    assert_moments(bw.solve(model), "odds", *moments(np.exp(x), logs))


def test_an_odds_ratio_in_a_regression_has_moments():
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Binomial("y", 10, logit_p=a + b * np.arange(2), observed=[3, 7])
        pm.Deterministic("ratio", pt.exp(b))
    x, logs = grid(-9, 9, panels=20)
    logs += stats.norm.logpdf(x)
    controls = logs + stats.binom.logpmf(3, 10, special.expit(x))
    logs = controls[:, None] + logs + stats.binom.logpmf(7, 10, special.expit(x[:, None] + x))
    assert_moments(bw.solve(model), "ratio", *moments(np.exp(x), logs))


@pytest.mark.parametrize("level", [0.0, 1e6])
def test_a_fixed_element_beside_a_conjugate_one_has_no_spread(level):
    with pm.Model() as model:
        pm.Deterministic("levels", pt.stack([np.float64(level), pm.Beta("x", 2, 3)]))
    exact = bw.solve(model)
    assert_moments(exact, "levels", np.array([level, 0.4]), np.array([0, 0.2]))
    assert not exact.untested


def test_a_reference_level_in_a_regression_has_no_spread():
    with pm.Model() as model:
        effect = pm.Deterministic("effect", pt.concatenate([np.zeros(1), pm.Normal("b", shape=2)]))
        pm.Poisson("y", pt.exp(effect), observed=[1, 3, 5])
    x, logs = grid(-9, 5)
    figures = [moments(x, logs + stats.norm.logpdf(x) + stats.poisson.logpmf(y, np.exp(x))) for y in (3, 5)]
    exact = bw.solve(model)
    assert_moments(exact, "effect", *np.transpose([(0, 0), *figures]))
    assert not exact.untested
