"""Rounding in a model is removed or measured, and never blamed on a formula."""

import math

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors
from scipy import linalg, special, stats

import bothways as bw
from bothways._sampled.sampling import sampling_of

SINGLE = np.array([[3, 1], [1, 7]], "float32")
CASES = {
    "rate": (lambda: pm.Gamma("x", 2, 3), lambda k: stats.gamma(2, scale=k / 3)),
    "precision": (lambda: pm.Normal("x", 1, tau=3.0), lambda k: stats.norm(1, k * 3**-0.5)),
    "logit": (lambda: pm.Bernoulli("x", logit_p=1), lambda k: stats.bernoulli(special.expit(k))),
    "truncated": (
        lambda: pm.Truncated("x", pm.Exponential.dist(3), upper=2),
        lambda k: stats.truncexpon(6 / k, scale=k / 3),
    ),
    "censored": (
        lambda: pm.Censored("y", pm.Exponential.dist(pm.Gamma("x", 2, 3)), upper=3, observed=[1, 3]),
        lambda k: stats.gamma(3, scale=k / 7),
    ),
    "custom": (
        lambda: pm.CustomDist("x", 3, dist=lambda b, size: pm.Normal.dist(size=size) / pt.sqrt(b)),
        lambda k: stats.norm(0, k * 3**-0.5),
    ),
    "power": (
        lambda: pm.CustomDist("x", dist=lambda size: pm.Normal.dist(size=size) ** 2.0, shape=1),
        lambda k: stats.chi2([k]),
    ),
    "sum": (
        lambda: pm.Normal("x", 0, pt.sqrt(SINGLE[0]).sum()),
        lambda k: stats.norm(0, k * (3**0.5 + 1)),
    ),
    "diagonal": (
        lambda: pm.MvNormal("x", [0, 0], chol=pt.diag(pt.stack([pt.sqrt(3), pt.sqrt(2)]))),
        lambda k: stats.multivariate_normal([0, 0], [3 * k, 2]),
    ),
    "covariance": (
        lambda: pm.MvNormal("x", [0, 1], cov=SINGLE),
        lambda k: stats.multivariate_normal([0, 1], k * SINGLE.astype(float)),
    ),
    "softmax": (
        lambda: pm.Categorical("x", logit_p=SINGLE[0]),
        lambda k: special.softmax([3 * k, 1.0]),
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_single_precision_constants_raise_no_alarm_and_hide_no_fault(name):
    build, distribution = CASES[name]
    with pm.Model() as model:
        build()
    bw.check_density(bw.Claim(model, {"x": distribution(1)}), seed=1).require_agreement()
    assert bw.check_density(bw.Claim(model, {"x": distribution(1 + 1e-6)}), seed=1).verdict == "disagree"


def test_constants_inside_a_custom_distribution_stay_as_they_are_and_survive_sampling():
    with pm.Model() as model:
        x = pm.CustomDist("x", dist=lambda size: pt.exp(pm.Normal.dist(1, tau=3, size=size)))
    claim, before = (
        bw.Claim(model, {"x": stats.lognorm(3**-0.5, scale=np.e)}),
        list(ancestors(x.owner.op.inner_outputs)),
    )
    for _ in range(2):
        bw.check_density(claim, seed=1).require_agreement()
    assert list(ancestors(x.owner.op.inner_outputs)) == before
    with pm.Model() as model:
        pm.CustomDist("z", dist=lambda size: pm.Normal.dist(1, tau=3, size=size))
    bw.check(bw.Claim(model, {"z": stats.norm(1, 3**-0.5)}), seed=1).require_agreement()


def rounding_and_error(model, points, exact):
    target = sampling_of(model, "auto", None).target
    return target.rounding(points), np.abs(target.log_joint(points) - exact)


def test_rounding_is_slight_in_an_ordinary_model_with_edges_and_powers():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Categorical("c", [0.1, 0.2, 0.7], observed=2)
        pm.Censored("y", pm.Normal.dist(x**2.0 + pt.floor(x)), upper=0.3, observed=[0.3, -1.5])
    rounding, _ = rounding_and_error(model, {"x": np.array([-1.0, 0.0, 0.7, 2.0])}, 0)
    assert (rounding > 0).all() and (rounding < 1e-11).all()


@pytest.mark.parametrize(("rows", "trials"), [(1, 10**9), (1500, 10**7)])
def test_rounding_covers_the_cancellation_in_huge_counts(rows, trials):
    with pm.Model() as model:
        pm.Binomial("y", trials, pm.Uniform("p"), observed=[3] * rows)
    p = np.linspace(1, 6, 20) / trials
    exact = rows * (math.log(math.comb(trials, 3)) + 3 * np.log(p) + (trials - 3) * np.log1p(-p))
    rounding, error = rounding_and_error(model, {"p": p}, exact)
    assert (error < rounding).all() and (rounding < 1e-2).all()


def test_the_rounding_of_a_wide_model_is_bounded_from_a_few_points(monkeypatch):
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfNormal("rate") * np.arange(1.0, 9) * 1e8, observed=np.arange(1, 9) * 10**8)
    points = {"rate": np.append(1 + np.linspace(-1, 1, 40) * 1e-4, -1)}
    everywhere, _ = rounding_and_error(model, points, 0)
    monkeypatch.setattr("bothways._model.compiled._MOST_SHAKEN", 0)
    few, _ = rounding_and_error(model, points, 0)
    assert (few >= everywhere / 4).all() and few.max() < 100 * everywhere.max() and few[-1] == 0


def test_rounding_covers_an_ill_conditioned_covariance():
    # Pascal's matrix has an integer Cholesky factor, so the exact logp is known. Its condition is 6e10.
    factor = linalg.pascal(11, kind="lower").astype(float)
    with pm.Model() as model:
        pm.MvNormal("f", np.zeros(11), cov=factor @ factor.T / 3)
    z = np.random.default_rng(0).integers(-2, 3, (30, 11))
    exact = stats.norm.logpdf(z, scale=3**-0.5).sum(axis=1)
    rounding, error = rounding_and_error(model, {"f": z @ factor.T}, exact)
    assert error.max() > 1e-10 and (error < rounding).all() and (rounding < 1e-2).all()


def test_rounding_covers_a_model_built_in_single_precision():
    y = np.random.default_rng(0).normal(1000, 1, 20)
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 1000.1, 10), 1.1, observed=y)
    mu = np.linspace(999, 1001, 20)
    exact = stats.norm.logpdf(mu, 1000.1, 10) + stats.norm.logpdf(y, mu[:, None], 1.1).sum(axis=1)
    rounding, error = rounding_and_error(model, {"mu": mu}, exact)
    assert error.max() > 1e-6 and (error < rounding).all() and (rounding < 0.2).all()
