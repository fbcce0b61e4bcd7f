"""Grouped quadrature, against brute force on fine grids."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.dist_math import check_parameters
from scipy import special, stats

import bothways as bw
from bothways._exact.graph.expr.nodes import Program
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.methods import grouped
from bothways._exact.graph.posterior import refinement

from specimens.solver.graphs import factor_graph

LEVELS = np.array([0.02, 0.3, 0.7, 0.98])
Y = np.array([0.0, 0.0, 1.0, 3.0, 9.0, 40.0])
END_GAP = (1 / np.polynomial.legendre.leggauss(8)[0][-1] - 1) / 2
SIGNS = np.array([1, -1, 1, 1, -1, -1])


def fine_rule(low, high, cuts=(), panels=400):
    """Return Gauss-Legendre nodes and weights on many panels, which end at some cuts."""
    ends = np.unique([*np.sinh(np.linspace(np.arcsinh(low), np.arcsinh(high), panels)), *cuts])
    nodes, weights = np.polynomial.legendre.leggauss(8)
    halves = np.diff(ends)[:, None] / 2
    return (ends[:-1, None] + halves * (1 + nodes)).ravel(), (halves * weights).ravel()


def assert_law(law, values, masses, error):
    """Hold a law's mean and sd to values and their masses, which broadcast to (..., element)."""
    values, masses = (x.reshape(-1, x.shape[-1]) for x in np.broadcast_arrays(values, masses))
    mean = (masses * values).sum(axis=0)
    sd = np.sqrt((masses * (values - mean) ** 2).sum(axis=0))
    assert (np.abs(law.mean() - mean) <= error * sd).all() and (np.abs(law.std() - sd) <= error * sd).all()


def assert_cdf(law, nodes, masses, error):
    """Compare at the ends of the reference's panels, where its cdf is exact."""
    below = masses.reshape(-1, 8, masses.shape[1]).sum(axis=1).cumsum(axis=0)
    ends = nodes[7::8] + (nodes[7::8] - nodes[::8]) * END_GAP
    panels = (below[:, None] < LEVELS[:, None]).sum(axis=0)
    assert np.abs(law.cdf(ends[panels]) - np.take_along_axis(below, panels, 0)).max() <= error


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
    pm.Potential("bonus", 8.0 * ((u > Y / 8 - 1e-3) & (u < Y / 8 + 1e-3)))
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


@pytest.mark.parametrize(
    "is_inside",
    [
        lambda u: u * (2.6 - u) > 1.69 - 1e-8,
        lambda u: pt.log(u**2) - u / 0.65 > np.log(1.69) - 2 - 1e-8 / 1.69,
    ],
    ids=["parabola", "other curve"],
)
def test_a_window_is_found_where_a_margin_only_dips_past_zero(is_inside):
    """Each margin is positive within 1e-4 of 1.3. The potential is 0 for negative values."""
    with pm.Model() as model:
        u = pm.Normal("u", shape=6)
        pm.Potential("bonus", 4.0 * (is_inside(u) & (u > 0)))
    exact, chance = bw.solve(model), np.diff(stats.norm.cdf([1.3 - 1e-4, 1.3 + 1e-4]))[0]
    assert exact.methods["u"] == "grouped quadrature"
    assert abs(exact.log_evidence - 6 * np.log1p(np.expm1(4) * chance)) <= exact.log_evidence_error


def test_a_hole_that_a_check_leaves_in_a_concave_density_counts():
    with pm.Model() as model:
        u = pm.Normal("u", shape=6)
        pm.Potential("hole", check_parameters(-(u**2) / 2, abs(u - 1) > 1e-3))
    exact, hole = bw.solve(model), np.diff(stats.norm.cdf([0.999, 1.001], scale=0.5**0.5))[0]
    assert abs(exact.log_evidence - 6 * np.log((1 - hole) / 2**0.5)) <= exact.log_evidence_error


def test_quantiles_under_a_discrete_global_lie_within_the_stated_error():
    """Only the groups' own grids can make one level finer than the last."""
    counts, states = np.array([0, 1, 3, 5, 2, 4, 4]), np.arange(3)[:, None, None]
    with pm.Model() as model:
        state = pm.Categorical("state", [0.2, 0.3, 0.5])
        pm.Binomial("y", 5, logit_p=pm.Normal("u", state - 1, state + 0.5, shape=7), observed=counts)

    def masses(tops):
        shares, weights = (x[:, None] for x in fine_rule(0, 1, panels=80))
        u = (tops + 25) * shares - 25
        joint = stats.norm.pdf(u, states - 1, states + 0.5) * stats.binom.pmf(counts, 5, special.expit(u))
        return (joint * weights * (tops + 25)).sum(axis=1)

    law, totals = bw.solve(model).posterior["u"], masses(np.full(7, 25.0))
    chances = special.softmax(np.log(totals).sum(axis=1) + np.log([0.2, 0.3, 0.5]))
    for level in (0.01, 0.3, 0.6, 0.99):
        x = law.ppf(level)
        assert (np.abs(chances @ (masses(x) / totals) - level) <= law.error * law.std() * law.pdf(x)).all()


def test_a_moment_that_does_not_exist_is_withheld():
    with pm.Model() as model:
        u = pm.StudentT("u", nu=np.array([0.9, 1.8, 2.0, 3.0, 5.0, 30.0]), shape=6)
        pm.Deterministic("growth", pt.exp(u))
    exact = bw.solve(model)
    law = exact.posterior["u"]
    assert np.isnan(law.mean()[0]) and np.isnan(law.std()[:3]).all()
    assert np.isnan(exact.posterior["growth"].mean()).all()
    assert np.abs(law.mean()[3:]).max() <= 2 * exact.error < 1e-3
    np.testing.assert_allclose(law.std()[3:], np.sqrt([3, 5 / 3, 30 / 28]), rtol=exact.error)
    assert np.abs(law.cdf(2.0) - stats.t.cdf(2, [0.9, 1.8, 2, 3, 5, 30])).max() <= exact.error


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Flat("u", shape=6),
        lambda: pm.Weibull("u", 0.004, 1, shape=6),
        lambda: pm.NormalMixture("u", [0.5, 0.5], [0, 1], [1, 1e-18], shape=6),
    ],
    ids=["improper", "past the least double", "narrower than a double"],
)
def test_what_doubles_cannot_integrate_is_refused(prior):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=prior(), observed=SIGNS > 0)
    with pytest.raises(bw.Intractable):
        bw.solve(model)


SUCCESSES, TRIALS = np.array([0, 2, 3, 3, 4, 5, 7]), 10


def hierarchy(is_centred, mean):
    with pm.Model() as model:
        a, sd = mean(), pm.HalfNormal("sd", 1)
        if is_centred:
            u = pm.Normal("u", a, sd, shape=7)
        else:
            u = pm.Deterministic("u", a + sd * pm.Normal("z", shape=7))
        pm.Binomial("y", TRIALS, pm.Deterministic("p", pm.math.invlogit(u)), observed=SUCCESSES)
    return model


class Hierarchy:
    """Brute force over a, sd and the standard scores. Arrays are shaped (a, sd, score, group)."""

    def __init__(self, a, a_weights, scores):
        self.rule = np.polynomial.legendre.leggauss(scores)
        sd, sd_weights = fine_rule(0, 6, [0.01, 0.05], panels=16)
        self.a, self.sd = a[:, None, None, None], sd[:, None, None]
        self.u, joint = self.up_to(8.0)
        self.integrals = joint.sum(axis=2, keepdims=True)
        weights = np.outer(a_weights, sd_weights * stats.halfnorm.pdf(sd))[..., None, None]
        weights = weights * self.integrals.prod(axis=3, keepdims=True)
        self.log_evidence, self.weights = np.log(weights.sum()), weights / weights.sum()
        self.masses = self.weights * joint / self.integrals

    def up_to(self, top):
        shares, weights = self.rule
        half = (np.clip(top, -8, 8) + 8) / 2
        scores = half * (1 + shares[:, None]) - 8
        u = self.a + self.sd * scores
        logs = SUCCESSES * u + TRIALS * special.log_expit(-u) + np.log(special.comb(TRIALS, SUCCESSES))
        return u, np.exp(logs) * stats.norm.pdf(scores) * half * weights[:, None]

    def cdf(self, x):
        below = self.up_to((x - self.a) / self.sd)[1].sum(axis=2, keepdims=True)
        return (self.weights * below / self.integrals).sum(axis=(0, 1, 2))

    def confirm(self, exact, places=(-1.5, -0.8, 0.1)):
        assert abs(exact.log_evidence - self.log_evidence) <= exact.log_evidence_error
        assert_law(exact.posterior["sd"], self.sd, self.weights, exact.error)
        assert_law(exact.posterior["u"], self.u, self.masses, exact.error)
        assert_law(exact.posterior["p"], special.expit(self.u), self.masses, exact.error)
        for x in places:
            assert np.abs(exact.posterior["u"].cdf(x) - (cdf := self.cdf(x))).max() <= exact.error
            assert np.abs(exact.posterior["p"].cdf(special.expit(x)) - cdf).max() <= exact.error


@pytest.fixture(scope="module")
def known_mean():
    return bw.solve(hierarchy(True, lambda: -0.5)), Hierarchy(np.array([-0.5]), np.ones(1), 200)


def test_a_hierarchy_matches_brute_force(known_mean):
    exact, reference = known_mean
    assert exact.methods["u"] == "grouped quadrature" and exact.error < 1e-4
    reference.confirm(exact)


def test_its_predictive_matches_brute_force(known_mean):
    exact, reference = known_mean
    law = exact.predictive("y")
    chances = (reference.masses * stats.binom.pmf(3, TRIALS, special.expit(reference.u))).sum(axis=(0, 1, 2))
    assert np.abs(law.pmf(3) - chances).max() <= law.error


def test_its_laws_invert_and_pickle_and_fit_its_draws(known_mean):
    exact, _ = known_mean
    law = pickle.loads(pickle.dumps(exact)).posterior["u"]
    quantiles = law.ppf(LEVELS[:, None])
    np.testing.assert_allclose(law.cdf(quantiles) - LEVELS[:, None], 0, atol=1e-7)
    slopes = (law.cdf(quantiles[0] + 1e-4) - law.cdf(quantiles[0] - 1e-4)) / 2e-4
    np.testing.assert_allclose(law.pdf(quantiles[0]), slopes, rtol=1e-3)
    draws = exact.sample(draws=4000, chains=1, seed=1)["posterior"]["u"].values[0]
    for column in law.elements(np.array([0, 6])).cdf(draws[:, [0, 6]]).T:
        assert stats.kstest(column, "uniform").pvalue > 1e-4


@pytest.mark.slow
def test_a_hierarchy_that_is_not_centred_matches_it_too(known_mean):
    known_mean[1].confirm(bw.solve(hierarchy(False, lambda: -0.5)))


@pytest.mark.slow
def test_the_neck_of_a_funnel_lies_within_the_stated_error(monkeypatch):
    """Much of the mass has an sd below the spacing of the points. The aim is lowered, to save time."""
    monkeypatch.setattr(refinement, "_GROUPED_AIMS", [1e-3] * 6)
    exact, a = bw.solve(hierarchy(True, lambda: pm.Normal("a", 0, 1))), np.linspace(-3.5, 2.5, 100)
    assert exact.error < 1e-3
    Hierarchy(a, stats.norm.pdf(a) * (a[1] - a[0]), 60).confirm(exact, places=[-0.8])


@pytest.mark.slow
def test_many_groups_match_brute_force():
    """The points are thinned, and groups that have the same count must have the same law."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(rng.normal(0.5, 0.8, 150)))
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("a"), pm.HalfNormal("sd"), shape=150)
        pm.Poisson("y", pt.exp(u), observed=counts)
    a, sd = np.linspace(-0.6, 1.5, 60)[:, None, None, None], np.linspace(0.25, 1.8, 60)[:, None, None]
    u, weights = fine_rule(-12, 5, panels=30)
    distinct, back, repeats = np.unique(counts, return_inverse=True, return_counts=True)
    joint = (
        stats.norm.pdf(u[:, None], a, sd) * stats.poisson.pmf(distinct, np.exp(u)[:, None]) * weights[:, None]
    )
    logs = np.log(joint.sum(axis=2)) @ repeats + (stats.norm.logpdf(a) + stats.halfnorm.logpdf(sd))[..., 0, 0]
    masses = np.einsum("as,asug->ug", special.softmax(logs), joint / joint.sum(axis=2, keepdims=True))[
        :, back
    ]
    exact = bw.solve(model)
    assert exact.error < 1e-4
    assert_law(exact.posterior["u"], u[:, None], masses, exact.error)
    assert_cdf(exact.posterior["u"].elements(np.arange(5)), u, masses[:, :5], exact.error)


@pytest.mark.slow
def test_a_kink_in_a_global_is_not_left_to_thinned_points():
    """The mean of a sum must be the sum of the means."""
    rng = np.random.default_rng(1)
    counts = rng.binomial(4, special.expit(rng.normal(1, 1, 100)))
    with pm.Model() as model:
        sd, z = pm.HalfNormal("sd"), pm.Normal("z", shape=100)
        pm.Binomial("y", 4, logit_p=1 + sd * z, observed=counts)
        pm.Deterministic("total", z + pm.Deterministic("gap", abs(sd - 1)))
    laws = bw.solve(model).posterior
    assert np.abs(laws["total"].mean() - laws["z"].mean() - laws["gap"].mean()).max() <= 1e-5


COVARIANCE = np.array([[1.0, 0.4], [0.4, 0.5]])
COUNTS, X = np.array([[0, 0, 0], [1, 2, 9], [4, 3, 0], [2, 2, 2]]), np.array([-1.0, 0.3, 1.0])


@pytest.mark.slow
@pytest.mark.parametrize("is_centred", [True, False])
def test_intercepts_and_slopes_match_brute_force(is_centred):
    with pm.Model() as model:
        if is_centred:
            u = pm.MvNormal("u", np.zeros(2), COVARIANCE, shape=(4, 2))
        else:
            u = pm.Deterministic("u", pm.Normal("z", shape=(4, 2)) @ np.linalg.cholesky(COVARIANCE).T)
        pm.Poisson("y", pt.exp(u[:, :1] + u[:, 1:] * X), observed=COUNTS)
    nodes, weights = fine_rule(-8, 6, panels=30)
    pairs = np.stack(np.meshgrid(nodes, nodes, indexing="ij"), axis=2)
    logs = stats.poisson.logpmf(COUNTS, np.exp(pairs[..., :1] + pairs[..., 1:] * X)[:, :, None]).sum(axis=3)
    logs += (stats.multivariate_normal(cov=COVARIANCE).logpdf(pairs) + np.log(np.outer(weights, weights)))[
        ..., None
    ]
    masses, exact = special.softmax(logs, axis=(0, 1)), bw.solve(model)
    assert exact.error < 1e-4
    assert abs(exact.log_evidence - special.logsumexp(logs, axis=(0, 1)).sum()) <= exact.log_evidence_error
    for axis in range(2):
        law = exact.posterior["u"].elements(2 * np.arange(4) + axis)
        assert_law(law, nodes[:, None], masses.sum(axis=1 - axis), exact.error)
        assert_cdf(law, nodes, masses.sum(axis=1 - axis), exact.error)


@pytest.mark.slow
def test_probit_latents_give_the_probit_posterior():
    x, y = np.linspace(-2, 2, 8), np.array([0, 0, 1, 0, 1, 0, 1, 1])
    with pm.Model() as latent:
        z = pm.Normal("z", pm.Normal("b", 0, 2) * x, 1, shape=8)
        pm.Potential("side", pt.switch(pt.eq(z > 0, y), 0, -np.inf))
    with pm.Model() as direct:
        pm.Bernoulli("y", pm.math.invprobit(pm.Normal("b", 0, 2) * x), observed=y)
    exact, reference = bw.solve(latent), bw.solve(direct)
    law, expected = exact.posterior["b"], reference.posterior["b"]
    assert abs(exact.log_evidence - reference.log_evidence) <= exact.log_evidence_error + 1e-8
    assert np.abs(law.ppf(LEVELS) - expected.ppf(LEVELS)).max() <= (exact.error + reference.error) * law.std()
    assert np.abs(exact.posterior["z"].cdf(0.0) - (1 - y)).max() <= exact.error


def test_the_error_at_each_point_is_true_from_the_neck_to_the_mouth():
    """The last rows of the data belong to no group, and one group has none."""
    with pm.Model() as model:
        effects = pt.concatenate([pm.Normal("u", 1, pm.HalfNormal("sd"), shape=7)[:6], np.zeros(2)])
        pm.Bernoulli("y", logit_p=effects, observed=np.append(SIGNS > 0, [0, 1]))
    graph, budget = factor_graph(model)
    sds = np.exp(np.linspace(-20, 9, 30))
    with np.errstate(all="ignore"):
        step = grouped.match(graph, budget)
        values = {graph.variables[0].coordinate: np.log(sds)[:, None], **Resolution().values}
        conditional = Program([step.conditional])(values)[0].conditional
        logs, errors = conditional.log_normaliser[:, 0], conditional.error
    for sd, log, error in zip(sds, logs, errors, strict=True):
        z, weights = fine_rule(-9, 9, np.clip((np.linspace(-40, 40, 81) - 1) / sd, -9, 9), panels=40)
        chances = (weights * stats.norm.pdf(z)) @ special.expit(SIGNS * (1 + sd * z[:, None]))
        assert abs(log - np.log(chances).sum() - 2 * np.log(0.5)) <= error + 1e-12 and error < 1e-4


def test_a_model_that_a_lattice_can_take_keeps_its_route():
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("u", shape=2)), observed=[1, 4])
    assert bw.solve(model).methods["u"] == "quadrature"


@pytest.mark.slow
def test_it_stacks_on_a_closed_form():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m", 0, 2, shape=6), pm.LogNormal("s", shape=6), observed=Y / 4)
    logs, weights = (x[:, None] for x in fine_rule(-10, 10, panels=40))
    variances = 4 + np.exp(2 * logs)
    masses = weights * stats.norm.pdf(logs) * stats.norm.pdf(Y / 4, 0, np.sqrt(variances))
    exact, masses = bw.solve(model), masses / masses.sum(axis=0)
    assert exact.methods == {"m": "Gaussian", "s": "grouped quadrature"}
    assert_law(exact.posterior["s"], np.exp(logs), masses, exact.error)
    law = exact.posterior["m"]
    assert (np.abs(law.mean() - (masses * Y / variances).sum(axis=0)) <= exact.error * law.std()).all()


def test_groups_are_found_far_above_where_the_search_starts():
    """Newton's first step from a rate of 1 overshoots a count of a million by far."""
    counts = np.array([[3, 8], [2e4, 5e4], [1e6, 3e6]])
    with pm.Model() as model:
        level, rise = (pm.Flat(name, shape=3) for name in ("level", "rise"))
        pm.Poisson("y", pt.exp(pt.stack([level, level + rise], axis=1)), observed=counts)
    exact = bw.solve(model)
    assert exact.methods["rise"] == "grouped quadrature"
    law, digammas = exact.posterior["rise"], special.digamma(counts)
    assert np.all(np.abs(law.mean() - (digammas[:, 1] - digammas[:, 0])) <= exact.error * law.std())
