"""The grid filter, against Kalman's filter and against plain sums on one wide and fine grid."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bothways as bw
from bothways._exact.graph.methods import chain
from bothways._exact.graph.methods.chain import conditional, windows

from specimens.solver.graphs import factor_graph

COUNTS = np.array([0, 0, 1, 0, 3, 9, 4, 20, 2, 0])
READINGS = np.array([0.1, -0.3, 0.2, 7.0, 0.4, 0.2, 0.8, -0.1, 0.0, 1.1])
SQUARES = np.array([16.0, 22.0, 9.0, 0.5, 12.0, 30.0, 25.0, 14.0, 18.0, 20.0])
GRID = np.linspace(-30, 30, 1501)
X = GRID[:, None]


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def plain_filter(first, link, singles, grid=GRID):
    """Return the log evidence and the masses. Those and the singles are shaped (node, element)."""
    moves, weights = np.exp(link), np.exp(singles) * (grid[1] - grid[0])
    before, after = weights * np.exp(first)[:, None], np.ones(weights.shape)
    for t in range(1, weights.shape[1]):
        before[:, t] = before[:, t - 1] @ moves * weights[:, t]
        after[:, -t - 1] = moves @ (after[:, -t] * weights[:, -t])
    return np.log(before[:, -1].sum()), before * after / before[:, -1].sum()


def assert_moments(law, values, masses, error):
    mean = (masses * values).sum(axis=0)
    sd = np.sqrt((masses * (values - mean) ** 2).sum(axis=0))
    assert (np.abs(law.mean() - mean) <= error * sd).all() and (np.abs(law.std() - sd) <= error * sd).all()


def walk(sd, length=10):
    return pm.GaussianRandomWalk("x", sigma=sd, init_dist=pm.Normal.dist(0, 2), shape=length)


def custom(step, length=10, family=pm.Normal, **options):
    """Return a chain whose next state has the law that ``step`` gives."""

    def logp(x, _):
        return pm.logp(family.dist(0.3, 2), x[0]) + pm.logp(step(x[:-1]), x[1:]).sum()

    return pm.CustomDist("x", np.zeros(length), logp=logp, signature="(n)->(n)", **options)


def walk_terms(sd):
    return stats.norm.logpdf(GRID, 0, 2), stats.norm.logpdf(GRID, X, sd)


def counts():
    pm.Poisson("y", pt.exp(walk(1.5)), observed=COUNTS)
    return *walk_terms(1.5), stats.poisson.logpmf(COUNTS, np.exp(X))


def narrow_steps():
    pm.Bernoulli("y", logit_p=walk(0.06), observed=COUNTS > 0)
    return *walk_terms(0.06), special.log_expit(np.where(COUNTS > 0, X, -X))


def outlier():
    """The fourth element has two modes, with a deep valley between them."""
    pm.StudentT("y", nu=6, mu=walk(1.0), sigma=0.15, observed=READINGS)
    return *walk_terms(1.0), stats.t.logpdf(READINGS, 6, X, 0.15)


def unknown_sign():
    """Whole stretches may have either sign."""
    x = custom(lambda x: pm.Normal.dist(x / 2 + 5 * x / (1 + x**2), 2))
    pm.Normal("y", x**2, 2, observed=SQUARES)
    link = stats.norm.logpdf(GRID, X / 2 + 5 * X / (1 + X**2), 2)
    return stats.norm.logpdf(GRID, 0.3, 2), link, stats.norm.logpdf(SQUARES, X**2, 2)


def heavy_steps():
    pm.Normal("y", custom(lambda x: pm.StudentT.dist(3, mu=x, sigma=0.5)), 1, observed=READINGS)
    return stats.norm.logpdf(GRID, 0.3, 2), stats.t.logpdf(GRID, 3, X, 0.5), stats.norm.logpdf(READINGS, X)


def alternating():
    x = pm.AR("x", rho=[-0.8], sigma=0.7, init_dist=pm.Normal.dist(0, 2), shape=10)
    pm.Normal("y", 0, pt.exp(x / 2), observed=READINGS + 0.05)
    link = stats.norm.logpdf(GRID, -0.8 * X, 0.7)
    return stats.norm.logpdf(GRID, 0, 2), link, stats.norm.logpdf(READINGS + 0.05, 0, np.exp(X / 2))


SLOW = [
    pytest.param(build, marks=pytest.mark.slow)
    for build in (narrow_steps, outlier, unknown_sign, heavy_steps)
]


@pytest.mark.parametrize("build", [counts, alternating, *SLOW])
def test_a_short_chain_lies_within_the_stated_error(build):
    with pm.Model() as model:
        log_evidence, masses = plain_filter(*build())
    exact = bw.solve(model)
    law = exact.posterior["x"]
    assert exact.methods["x"] == "grid filter" and exact.error < 1e-4
    assert abs(exact.log_evidence - log_evidence) <= exact.log_evidence_error < 1e-4
    assert_moments(law, X, masses, exact.error)
    draws = exact.sample(draws=300 if build is heavy_steps else 2000, chains=1, seed=1)["posterior"][
        "x"
    ].values[0]
    assert min(stats.kstest(levels, "uniform").pvalue for levels in law.cdf(draws).T) > 1e-4


def test_a_normal_chain_in_disguise_has_kalmans_answer():
    """The states are the exponentials of a linear Gaussian chain."""
    y = np.sin(np.arange(40) / 5)
    with pm.Model() as model:
        options = {"transform": pm.distributions.transforms.log, "initval": np.ones(40)}
        x = custom(lambda x: pm.LogNormal.dist(0.9 * pt.log(x), 0.3), 40, pm.LogNormal, **options)
        pm.Normal("y", pm.Deterministic("level", pt.log(x)), 0.5, observed=y)
    log_evidence, mean, variance = 0, 0.3, 4
    for value in y:
        log_evidence += stats.norm.logpdf(value, mean, np.sqrt(variance + 0.25))
        gain = variance / (variance + 0.25)
        last = stats.norm(mean + gain * (value - mean), np.sqrt(0.25 * gain))
        mean, variance = 0.9 * last.mean(), 0.81 * last.var() + 0.09
    exact, levels = bw.solve(model), np.array([[0.02], [0.5], [0.9]])
    assert exact.methods["x"] == "grid filter" and exact.error < 1e-5
    assert abs(exact.log_evidence - log_evidence) <= exact.log_evidence_error
    assert np.abs(exact.posterior["level"].cdf(last.ppf(levels)) - levels)[:, -1].max() <= exact.error
    assert np.abs(exact.posterior["x"].cdf(np.exp(last.ppf(levels))) - levels)[:, -1].max() <= exact.error


@pytest.mark.slow
def test_the_size_of_the_steps_is_integrated_outside_the_filter():
    with pm.Model() as model:
        x = walk(pm.LogNormal("sd", 0, 0.25))
        pm.Poisson("y", pm.Deterministic("rate", pt.exp(x)), observed=COUNTS)
        pm.Deterministic("rise", x[-1] - x[0])
    grid, sds = np.linspace(-25, 12, 463), np.exp(np.linspace(-1.6, 1.8, 35))
    nodes, singles = grid[:, None], stats.poisson.logpmf(COUNTS, np.exp(grid[:, None]))
    each = [
        plain_filter(stats.norm.logpdf(grid, 0, 2), stats.norm.logpdf(grid, nodes, sd), singles, grid)
        for sd in sds
    ]
    logs = [log for log, _ in each] + stats.norm.logpdf(np.log(sds), 0, 0.25) + np.log(0.1)
    weights = special.softmax(logs)
    masses = np.tensordot(weights, [masses for _, masses in each], 1)
    exact = bw.solve(model)
    assert exact.methods["x"] == "grid filter" and exact.error < 1e-3 and "rise" not in exact.posterior
    assert abs(exact.log_evidence - special.logsumexp(logs)) <= exact.log_evidence_error
    assert_moments(exact.posterior["sd"], sds, weights, exact.error)
    assert_moments(exact.posterior["x"], nodes, masses, exact.error)
    assert_moments(exact.posterior["rate"], np.exp(nodes), masses, exact.error)
    chances = (masses * np.exp(singles)).sum(axis=0)
    assert np.abs(exact.predictive("y").pmf(COUNTS) - chances).max() <= exact.error


def second_order():
    pm.Poisson("y", pt.exp(pm.AR("x", [0.5, 0.2], init_dist=pm.Normal.dist(), shape=10)), observed=COUNTS)


def not_centred():
    pm.Poisson("y", pt.exp(pm.Normal("x", shape=10).cumsum()), observed=COUNTS)


def kinked():
    pm.Laplace("y", walk(1), 1, observed=READINGS)


def spiked():
    pm.Potential("spike", 9 * pt.exp(-1e8 * (walk(1) - 0.123) ** 2))


@pytest.mark.parametrize("build", [second_order, not_centred, kinked, spiked])
def test_it_takes_only_a_smooth_chain_of_neighbours(build):
    with pm.Model() as model:
        build()
    assert chain.match(*factor_graph(model)) is None


def test_the_audit_catches_an_integral_that_depends_on_its_grid(monkeypatch):
    """The spacing is left out of the integral."""
    filtered = windows.filtered

    def faulty(density, places, uniforms):
        logs, *others = filtered(density, places, uniforms)
        return logs - np.log(places[:, 1] - places[:, 0]).sum(axis=1), *others

    monkeypatch.setattr(windows, "filtered", faulty)
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(walk(0.5, 200)), observed=np.tile(COUNTS, 20))
    with pytest.raises(bw.Intractable, match="audit"):
        bw.solve(model)


@pytest.mark.slow
def test_the_audit_catches_draws_from_the_guide_alone(monkeypatch):
    def faulty(self, rng, count):
        return self._graph.values(self._guide.path + self._guide.sds * rng.normal(size=(1, count, 200)))

    monkeypatch.setattr(conditional.ChainPosterior, "sample", faulty)
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(walk(0.1, 200)), observed=np.tile(COUNTS, 20))
    with pytest.raises(bw.Intractable, match="audit"):
        bw.solve(model)
