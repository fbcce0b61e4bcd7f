"""Ops whose shapes, types or options are easy to mistranslate."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bothways as bw

from specimens.solver.fault_checks import assert_log_evidence, assert_moments, grid, moments


def linear_posterior(prior_precision, design, y):
    """Return the means and sds of b, where y ~ N(design @ b, I) and b has a prior mean of 0."""
    covariance = np.linalg.inv(prior_precision + design.T @ design)
    return covariance @ design.T @ y, np.sqrt(np.diag(covariance))


@pytest.mark.parametrize(
    "as_number",
    [
        lambda on: on.astype("int8"),
        lambda on: on.astype("uint8"),
        lambda on: pt.switch(on, 1, 0),
        lambda on: on,
    ],
    ids=["int8", "uint8", "switch", "bool"],
)
@pytest.mark.parametrize("join", [pt.stack, lambda rows: pt.concatenate(rows).reshape((2, 100))])
def test_joined_indicators_keep_their_places(as_number, join):
    t = np.arange(100)
    means = np.array([[t >= s, t >= s + 5] for s in t], dtype=float)
    y = np.random.default_rng(8).normal(means[40])
    with pm.Model() as model:
        s = pm.DiscreteUniform("s", 0, 99)
        pm.Normal("y", join([as_number(t >= s), as_number(t >= s + 5)]), 1, observed=y)
    logs = stats.norm.logpdf(y, means).sum(axis=(1, 2)) - np.log(100)
    exact = bw.solve(model)
    assert_moments(exact, "s", *moments(t, logs))
    assert_log_evidence(exact, special.logsumexp(logs))


@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.parametrize("is_data", [True, False])
def test_a_constant_switch_has_the_shape_of_both_branches(flag, is_data):
    x = np.arange(1.0, 5)
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        mu = pm.Deterministic("mu", pt.switch(pm.Data("has_slope", flag) if is_data else flag, a + b * x, a))
        pm.Normal("total", mu.sum(), 1, observed=8.0)
    rows = np.column_stack([np.ones(4), flag * x])
    total = rows.sum(axis=0)
    covariance = np.linalg.inv(np.eye(2) + np.outer(total, total))
    mean = covariance @ total * 8
    exact = bw.solve(model)
    assert_moments(exact, "a", mean[0], np.sqrt(covariance[0, 0]))
    assert_moments(exact, "mu", rows @ mean, np.sqrt(np.diag(rows @ covariance @ rows.T)))


@pytest.mark.parametrize("is_lower", [True, False])
def test_a_positive_definite_solve_reads_one_triangle(is_lower):
    y, matrix = np.array([1.0, -1]), np.array([[2, 1.5], [1.5, 2]])
    triangle = np.tril(matrix) if is_lower else np.triu(matrix)
    with pm.Model() as model:
        mu = pt.linalg.solve(triangle, pm.Normal("b", shape=2), assume_a="pos", lower=is_lower)
        pm.Normal("y", mu, 0.5, observed=y)
    assert_moments(bw.solve(model), "b", *linear_posterior(np.eye(2), 2 * np.linalg.inv(matrix), 2 * y))


def test_a_triangular_solve_ignores_a_unit_diagonal():
    y = np.array([1.0, -1])
    with pm.Model() as model:
        b = pm.Normal("b", shape=2)
        mu = pt.linalg.solve_triangular(np.array([[5.0, 7], [2, 3]]), b, lower=True, unit_diagonal=True)
        pm.Normal("y", mu, 1, observed=y)
    assert_moments(bw.solve(model), "b", *linear_posterior(np.eye(2), np.array([[1, 0], [-2, 1]]), y))


@pytest.mark.parametrize("alpha", [0.5, -0.3])
def test_a_conditional_autoregression(alpha):
    y, neighbours = np.array([1.0, 2, 3]), np.eye(3, k=1, dtype=int) + np.eye(3, k=-1, dtype=int)
    with pm.Model() as model:
        pm.Normal("y", pm.CAR("a", np.zeros(3), neighbours, alpha, 2.0), 1, observed=y)
    precision = 2 * (np.diag([1, 2, 1]) - alpha * neighbours)
    assert_moments(bw.solve(model), "a", *linear_posterior(precision, np.eye(3), y))


@pytest.mark.parametrize(
    ("family", "law"),
    [
        (lambda a: pm.Beta.dist(a, 1), lambda a: stats.beta(a, 1)),
        (lambda a: pm.Gamma.dist(a, 1), stats.gamma),
    ],
    ids=["beta", "gamma"],
)
def test_a_quantile_function_as_a_deterministic(family, law):
    with pm.Model() as model:
        a = pm.Gamma("a", 2, 1)
        pm.Poisson("y", a, observed=[3, 4])
        pm.Deterministic("median", pm.icdf(family(a), 0.5))
    x, logs = grid(0, 25)
    exact = bw.solve(model)
    assert_moments(exact, "a", 3.0, 1.0)
    assert_moments(exact, "median", *moments(law(x).median(), logs + stats.gamma.logpdf(x, 9, scale=1 / 3)))


def test_a_likelihood_that_depends_on_the_order_of_long_data():
    """The chain flips with chance p, so the posterior is a beta law."""
    flips = np.random.default_rng(1).random(2999) < 0.2

    def logp(value, p):
        steps = pt.switch(pt.eq(value[1:], value[:-1]), pt.log1p(-p), pt.log(p))
        return pt.concatenate([pt.zeros(1), steps])

    with pm.Model() as model:
        pm.CustomDist(
            "y", pm.Beta("p", 1, 1), logp=logp, observed=np.r_[0, flips.cumsum() % 2], dtype="int64"
        )
    law = stats.beta(1 + flips.sum(), 3000 - flips.sum())
    assert_moments(bw.solve(model), "p", law.mean(), law.std())
