"""Predictives of mixed, truncated and censored laws, and of a Deterministic, against plain grids."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.mode import Mode
from scipy import special, stats

import bothways as bw

COUNTS, AMOUNTS = np.array([0, 2, 3, 0, 5, 2, 0, 4]), np.array([0, 0.4, 2.5, 0, 1.1, 0.7])
LIKELIHOODS = {
    "truncated Poisson": (lambda m: pm.Truncated.dist(pm.Poisson.dist(m), 2, 6), COUNTS.clip(2, 6)),
    "zero-inflated": (lambda m: pm.ZeroInflatedPoisson.dist(m / (1 + m), m), COUNTS),
    "hurdle count": (lambda m: pm.HurdleNegativeBinomial.dist(m / (1 + m), mu=m, alpha=4), COUNTS),
    "censored count": (lambda m: pm.Censored.dist(pm.Poisson.dist(m), 1, 4), COUNTS.clip(1, 4)),
    "vector mixture": (lambda m: pm.Mixture.dist([0.3, 0.7], pm.Poisson.dist(m * np.array([1, 3]))), COUNTS),
}


def solved(likelihood, data):
    """Return the predictive of one element, with a grid over the mean and its posterior weights."""
    with pm.Model() as model:
        observed = likelihood(pm.LogNormal("m", 0.5, 0.4))
        model.register_rv(
            pm.distributions.shape_utils.change_dist_size(observed, len(data)), "y", observed=data
        )
    grid = np.exp(np.linspace(-3, 4, 141))
    return bw.solve(model).predictive("y"), grid, stats.norm.logpdf(np.log(grid), 0.5, 0.4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_a_compound_count_is_the_sum_over_a_grid_of_pymcs_own_probabilities(kind):
    likelihood, data = LIKELIHOODS[kind]
    law, grid, log_prior = solved(likelihood, data)
    values = np.arange(200)
    means = np.repeat(grid[:, None], len(values), axis=1)
    law_at_grid = likelihood(means[..., None] if "vector" in kind else means)
    logs = pm.logp(law_at_grid, np.broadcast_to(values, means.shape)).eval(mode=Mode("py", None))
    chances = special.softmax(log_prior + logs[:, data].sum(axis=1)) @ np.exp(logs)
    mean = chances @ values
    assert law.shape == data.shape and law.error < 1e-5
    assert_allclose(law.pmf(values[:30, None])[:, 0], chances[:30], atol=law.error + 1e-7)
    assert_allclose([law.mean()[0], law.var()[0]], [mean, chances @ (values - mean) ** 2], rtol=1e-5)
    assert law.ppf(0.6)[0] == np.searchsorted(chances.cumsum(), 0.6)


def test_a_censored_normal_has_atoms_at_its_limits():
    data = AMOUNTS.clip(0, 2)
    law, grid, logs = solved(lambda m: pm.Censored.dist(pm.Normal.dist(m, 1), 0, 2), data)
    terms = [stats.norm.logcdf(0, grid), stats.norm.logsf(2, grid)]
    logs += sum(terms[int(y > 0)] if y in (0, 2) else stats.norm.logpdf(y, grid) for y in data)
    weights, x = special.softmax(logs), np.linspace(0, 2, 4001)
    cdf = stats.norm.cdf(x[:, None], grid) @ weights
    assert_allclose(law.cdf(np.array([[-1e-9], [0], [1], [2]]))[:, 0], [0, cdf[0], cdf[2000], 1], atol=1e-6)
    mean = np.trapezoid(1 - cdf, x)
    assert_allclose([law.mean()[0], law.var()[0]], [mean, np.trapezoid(2 * x * (1 - cdf), x) - mean**2], 1e-5)
    assert_allclose(law.ppf(np.array([[cdf[0] / 2], [cdf[2000]], [0.99]]))[:, 0], [0, 1, 2], atol=1e-5)


def test_a_hurdle_gamma_is_zero_or_else_a_gamma():
    with pm.Model() as model:
        pm.HurdleGamma("y", pm.Beta("psi", 2, 2), alpha=3, beta=pm.Gamma("rate", 4, 2), observed=AMOUNTS)
    law, positive = bw.solve(model).predictive("y"), stats.betaprime(3, 4 + 3 * 4, scale=2 + AMOUNTS.sum())
    assert_allclose(law.cdf(np.array([[0], [1.5]]))[:, 0], 0.4 + 0.6 * positive.cdf([0, 1.5]), atol=law.error)
    assert abs(law.mean()[0] - 0.6 * positive.mean()) < law.error * law.std()[0]


def test_a_mixture_lacks_the_moments_that_a_part_lacks():
    law, *_ = solved(
        lambda m: pm.Mixture.dist([0.9, 0.1], [pm.Normal.dist(m), pm.Cauchy.dist(m, 1)]), AMOUNTS
    )
    assert not np.isfinite(law.mean()).any() and np.isfinite(law.ppf(0.9)).all()


def test_a_limit_of_censoring_that_is_a_variable_is_refused():
    with pytest.raises(bw.Intractable, match="point mass whose place depends on a variable"):
        solved(lambda m: pm.Censored.dist(pm.Normal.dist(), -m, None), AMOUNTS)


@pytest.fixture(scope="module")
def regression():
    with pm.Model(coords={"feature": ["age", "dose"]}) as model:
        x = pm.Data("x", [[1.0, 0], [0, 1], [1, 1]], dims=("row", "feature"))
        offset, b = pm.Data("offset", np.zeros(3)), pm.Normal("b", dims="feature")
        mu = pm.Deterministic("mu", x @ b + offset)
        pm.Deterministic("chance", pm.math.sigmoid(mu))
        pm.Normal("y", mu, observed=[1.0, 2, 3])
    return bw.solve(model)


ROWS = pd.DataFrame({"note": ["a", "b"], "dose": [0.0, 2], "offset": [1.0, 0], "age": [3.0, 0]})
# The posterior of b has the precision [[3, 1], [1, 3]], and the mean (7/8, 11/8).
AT_ROWS = stats.norm([1 + 21 / 8, 22 / 8], np.sqrt([9 * 3 / 8, 4 * 3 / 8]))


@pytest.mark.parametrize(
    "data", [ROWS, {"x": ROWS, "offset": [1, 0]}, {"x": [[3, 0], [0, 2]], "offset": [1, 0]}]
)
def test_a_deterministic_at_new_rows_is_found_by_the_names_of_their_columns(regression, data):
    law = regression.predictive("mu", data)
    assert_allclose([law.mean(), law.std()], [AT_ROWS.mean(), AT_ROWS.std()])
    assert_allclose(regression.predictive("y", data).var(), AT_ROWS.var() + 1)


def test_a_curved_deterministic_at_new_rows_has_its_quantiles(regression):
    law = regression.predictive("chance", ROWS)
    assert_allclose(law.ppf(0.1), special.expit(AT_ROWS.ppf(0.1)), atol=1e-6)
    assert regression.posterior["chance"].shape == (3,)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (ROWS.rename(columns={"offset": "Offset"}), "lacks a column for offset"),
        (ROWS.drop(columns="age"), "lacks a column for age"),
        ({"x": ROWS.drop(columns="age")}, "x lacks a column for age"),
        (ROWS.to_numpy(), "must be a DataFrame, or a dict"),
    ],
)
def test_new_rows_that_lack_a_column_are_refused_by_name(regression, data, message):
    with pytest.raises(bw.BothwaysError, match=message):
        regression.predictive("mu", data)
