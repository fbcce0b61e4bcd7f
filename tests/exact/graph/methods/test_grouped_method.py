"""Grouped quadrature, against brute force on fine grids."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bothways as bw

LEVELS = np.array([0.02, 0.3, 0.7, 0.98])
Y = np.array([0.0, 0.0, 1.0, 3.0, 9.0, 40.0])
SIGNS = np.array([1, -1, 1, 1, -1, -1])


def fine_rule(low, high, cuts=(), panels=400):
    """Return Gauss-Legendre nodes and weights on many panels, which end at some cuts."""
    ends = np.unique([*np.sinh(np.linspace(np.arcsinh(low), np.arcsinh(high), panels)), *cuts])
    nodes, weights = np.polynomial.legendre.leggauss(8)
    halves = np.diff(ends)[:, None] / 2
    return (ends[:-1, None] + halves * (1 + nodes)).ravel(), (halves * weights).ravel()


def assert_law(law, values, masses, error):
    """Hold a law to values and their masses, shaped (node, element), in rising order of the values."""
    values = np.broadcast_to(values, masses.shape)
    mean = (masses * values).sum(axis=0)
    sd = np.sqrt((masses * (values - mean) ** 2).sum(axis=0))
    assert (np.abs(law.mean() - mean) <= error * sd).all() and (np.abs(law.std() - sd) <= error * sd).all()


def assert_cdf(law, nodes, masses, error):
    """Compare at the ends of the reference's panels, where its cdf is exact."""
    below = masses.reshape(-1, 8, masses.shape[1]).sum(axis=1).cumsum(axis=0)
    ends = nodes[7::8] + (nodes[7::8] - nodes[::8]) * END_GAP
    panels = (below[:, None] < LEVELS[:, None]).sum(axis=0)
    assert np.abs(law.cdf(ends[panels]) - np.take_along_axis(below, panels, 0)).max() <= error


END_GAP = (1 / np.polynomial.legendre.leggauss(8)[0][-1] - 1) / 2


def skewed():
    pm.Poisson("y", pt.exp(pm.Normal("u", 0, 6, shape=6)), observed=Y)
    return lambda u: stats.norm.logpdf(u, 0, 6) + Y * u - np.exp(u) - special.gammaln(Y + 1)


def cliff():
    pm.Bernoulli("y", logit_p=50 * pm.Normal("u", 1, 3, shape=6), observed=SIGNS > 0)
    return lambda u: stats.norm.logpdf(u, 1, 3) + special.log_expit(50 * SIGNS * u)


def heavy_tails():
    pm.StudentT("y", nu=2, mu=pm.Cauchy("u", 0, 1, shape=6), sigma=2, observed=Y)
    return lambda u: stats.cauchy.logpdf(u) + stats.t.logpdf(Y, 2, u, 2)


def conflict():
    pm.StudentT("y", nu=20, mu=pm.StudentT("u", nu=20, sigma=0.2, shape=6), sigma=0.2, observed=Y)
    return lambda u: stats.t.logpdf(u, 20, 0, 0.2) + stats.t.logpdf(Y, 20, u, 0.2)


def mirrored():
    pm.Normal("y", pm.Normal("u", 0.3, 3, shape=6) ** 2, 0.5, observed=Y)
    return lambda u: stats.norm.logpdf(u, 0.3, 3) + stats.norm.logpdf(Y, u**2, 0.5)


def spike():
    pm.Cauchy("y", pm.NormalMixture("u", [0.99, 0.01], [0, 2.3], [3, 1e-4], shape=6), 2, observed=Y)
    return lambda u: (
        np.log(0.99 * stats.norm.pdf(u, 0, 3) + 0.01 * stats.norm.pdf(u, 2.3, 1e-4))
        + stats.cauchy.logpdf(Y, u, 2)
    )


def kinked():
    pm.Laplace("y", pm.Laplace("u", 0.5, 2, shape=6), 1.5, observed=Y)
    return lambda u: stats.laplace.logpdf(u, 0.5, 2) + stats.laplace.logpdf(Y, u, 1.5)


def edged():
    u = pm.Normal("u", Y / 4, 1, shape=6)
    pm.Potential("side", pt.switch(SIGNS * u > 0.5, 0, -np.inf))
    return lambda u: np.where(SIGNS * u > 0.5, stats.norm.logpdf(u, Y / 4), -np.inf)


def window():
    u = pm.Logistic("u", 0, 2, shape=6)
    pm.Potential("bonus", 8.0 * (pt.abs(u - Y / 8) < 1e-3))
    return lambda u: stats.logistic.logpdf(u, 0, 2) + 8.0 * (np.abs(u - Y / 8) < 1e-3)


CUTS = np.concatenate([Y, [-0.5, 0.5], Y / 8 - 1e-3, Y / 8 + 1e-3, 2.3 + 1e-4 * np.arange(-8, 9)])
CUTS = np.concatenate([CUTS, np.linspace(-8, 8, 801), np.linspace(8, 45, 371)])


@pytest.mark.parametrize(
    "build", [skewed, cliff, heavy_tails, conflict, mirrored, spike, kinked, edged, window]
)
def test_independent_elements_of_any_shape_lie_within_the_stated_error(build):
    with pm.Model() as model:
        log_density = build()
    nodes, weights = fine_rule(-1e7, 1e7, CUTS)
    with np.errstate(all="ignore"):
        logs = log_density(nodes[:, None]) + np.log(weights)[:, None]
    masses = special.softmax(logs, axis=0)
    exact = bw.solve(model)
    law = exact.posterior["u"]
    assert exact.methods["u"] == "grouped quadrature" and exact.error < 1e-4
    assert abs(exact.log_evidence - special.logsumexp(logs, axis=0).sum()) <= exact.log_evidence_error
    assert_law(law, nodes[:, None], masses, exact.error)
    assert_cdf(law, nodes, masses, exact.error)
    levels = law.cdf(exact.sample(draws=1000, chains=1, seed=1)["posterior"]["u"].values[0])
    assert stats.kstest(levels.ravel(), "uniform").pvalue > 1e-4
