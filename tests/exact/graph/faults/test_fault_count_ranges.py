"""Unbounded counts whose mass, or whose function's mass, lies beyond a valley."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bothways as bw

from specimens.solver.fault_checks import assert_chance, assert_moments, moments


@pytest.mark.parametrize("rate", [0.75, 0.25])
def test_an_occupied_site_may_show_nothing(rate):
    """The chance of seeing nothing there is the gamma's moment generating function."""
    with pm.Model() as model:
        count = pm.Poisson("count", pm.Bernoulli("occupied", 0.5) * pm.Gamma("rate", 225, rate))
        pm.Binomial("seen", count, 0.002, observed=[0, 0])
    odds = (1 + (1 - 0.998**2) / rate) ** -225
    assert_chance(bw.solve(model), "occupied", odds / (1 + odds))


@pytest.mark.filterwarnings("ignore")
def test_a_missing_zero_inflated_count_has_two_modes():
    """It is 0 or, with the same chance, negative binomial."""
    y = np.ma.masked_array([500, 0, 520, 0, 0], mask=[0, 1, 0, 0, 0])
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("y", psi=0.5, mu=pm.Gamma("mu", 2, 0.01), observed=y)
    far = stats.nbinom(1022, 2.01 / 3.01)
    mean = far.mean() / 2
    assert_moments(bw.solve(model), "y_unobserved", np.array([mean]), np.sqrt(far.moment(2) / 2 - mean**2))


@pytest.mark.parametrize("power", [1.5, 1.0])
def test_an_exponential_of_a_count_weighs_its_tail(power):
    with pm.Model() as model:
        pm.Deterministic("size", pt.exp(power * pm.Poisson("n", 3).astype("float64")))
    mean, square = np.exp(3 * np.expm1([power, 2 * power]))
    assert_moments(bw.solve(model), "size", mean, np.sqrt(square - mean**2))


def test_the_data_pull_a_count_far_beyond_its_prior():
    y, n = 1000 + np.random.default_rng(0).standard_t(3, 100), np.arange(1, 2000)
    with pm.Model() as model:
        pm.StudentT("y", nu=3, mu=pm.Geometric("n", 0.5), sigma=1, observed=y)
    logs = stats.geom.logpmf(n, 0.5) + stats.t.logpdf(y[:, None], 3, n).sum(axis=0)
    assert_moments(bw.solve(model), "n", *moments(n, logs))


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_mixture_of_distant_poissons(shape):
    weights, means = np.array([0.999, 0.001]), np.array([2.0, 900.0])
    with pm.Model() as model:
        pm.Mixture("n", weights, pm.Poisson.dist(means), shape=shape)
    mean = weights @ means
    assert_moments(
        bw.solve(model), "n", np.full(shape, mean), np.sqrt(weights @ (means + means**2) - mean**2)
    )


def test_a_count_goes_on_after_a_forbidden_stretch():
    with pm.Model() as model:
        count = pm.Geometric("n", 0.01)
        pm.Potential("gap", pt.switch((count > 20) & (count < 300), -np.inf, 0))
    n = np.r_[1:21, 300:6000]
    assert_moments(bw.solve(model), "n", *moments(n, stats.geom.logpmf(n, 0.01)))
