"""Densities that have a conjugate form on part of their support only."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bothways as bw

from specimens.solver.fault_checks import assert_log_evidence, assert_moments, grid, moments


@pytest.mark.parametrize("unit", [1, 1e-9, 1e7])
def test_a_gamma_prior_on_a_laplace_location(unit):
    y = np.array([0.11, 0.14, 0.09, 0.12, 0.13])
    with pm.Model() as model:
        pm.Laplace("y", pm.Gamma("level", 2, 1 / unit), 0.02 * unit, observed=y * unit)
    x, logs = grid(0, *np.sort(y), 0.5)
    logs += stats.gamma.logpdf(x, 2) + stats.laplace.logpdf(y[:, None], x, 0.02).sum(axis=0)
    assert_moments(bw.solve(model), "level", *moments(x * unit, logs))


@pytest.mark.parametrize("exposure", [1e12, 1e-8])
def test_a_background_spoils_the_gamma_form_in_any_units(exposure):
    y = np.array([12, 15, 9])
    with pm.Model() as model:
        pm.Poisson("y", 3.0 + exposure * pm.Exponential("flux", exposure / 20), observed=y)
    x, logs = grid(0, 60)
    logs += stats.expon.logpdf(x, scale=20) + stats.poisson.logpmf(y[:, None], x + 3).sum(axis=0)
    exact = bw.solve(model)
    assert_moments(exact, "flux", *moments(x / exposure, logs))
    assert_log_evidence(exact, special.logsumexp(logs))


@pytest.mark.parametrize(
    "is_above", [lambda x: x / 5000 > 1, lambda x: 0.0002 * x > 1, lambda x: pt.log(x) > np.log(5000)]
)
def test_a_step_counts_in_every_spelling(is_above):
    with pm.Model() as model:
        pm.Potential("step", pt.switch(is_above(pm.Gamma("x", 50, 0.01)), 2.0, 0.0))
    x, logs = grid(0, 5000, 20_000)
    logs += stats.gamma.logpdf(x, 50, scale=100) + 2 * (x > 5000)
    assert_moments(bw.solve(model), "x", *moments(x, logs))


def test_a_reading_that_saturates_far_from_the_prior_is_not_linear():
    with pm.Model() as model:
        pm.Normal("y", pt.minimum(pm.Normal("x", 0, 100), 250.0), 20, observed=245.0)
    x, logs = grid(-200, 250, 1000)
    logs += stats.norm.logpdf(x, 0, 100) + stats.norm.logpdf(245, np.minimum(x, 250), 20)
    assert_moments(bw.solve(model), "x", *moments(x, logs))


def test_only_one_element_of_a_vector_has_a_background():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1e10, shape=2)
        pm.Poisson("y", rate * 1e10 + np.array([0.0, 2.0]), observed=[4, 4])
    x, logs = grid(0, 40)
    logs += stats.gamma.logpdf(x, 2)
    figures = [moments(x / 1e10, logs + stats.poisson.logpmf(4, x + background)) for background in (0, 2)]
    assert_moments(bw.solve(model), "rate", *np.transpose(figures))


@pytest.mark.slow
def test_a_floor_under_a_rate_in_a_hierarchy():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 3, 100 * pm.Gamma("scale", 6, 6))
        pm.Poisson("y", 100 * pt.maximum(rate, 0.03), observed=[2, 4])
    x, logs = grid(0, 3, 40)
    logs += stats.betaprime.logpdf(x, 3, 6, scale=6) + 6 * np.log(np.maximum(x, 3)) - 2 * np.maximum(x, 3)
    assert_moments(bw.solve(model), "rate", *moments(x / 100, logs))
