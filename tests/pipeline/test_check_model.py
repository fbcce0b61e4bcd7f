"""``check`` and ``compare`` on a bare PyMC model, whose draws are what is in question."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw
from bothways._assertions.answers import dispatch
from bothways._core.marginals import Frozen

from specimens.solver.planted import blind_the_audit, hide_places

SHAPE = (4, 1000)


@pytest.fixture(scope="module")
def counties():
    with pm.Model(coords={"county": ["Kent", "Fife"]}) as model:
        theta = pm.Normal("theta", pm.Normal("mu"), dims="county")
        pm.Normal("y", theta, observed=[3.0, -1.0], dims="county")
    return model


def exact_draws():
    covariance = np.linalg.inv([[3, -1, -1], [-1, 2, 0], [-1, 0, 2]])
    z = np.random.default_rng(0).multivariate_normal(covariance @ [0, 3, -1], covariance, SHAPE)
    return {"mu": z[..., 0], "theta": z[..., 1:]}


@pytest.mark.slow
def test_pm_sample_runs_and_the_models_own_density_does_not_count(counties):
    report = bw.check(counties, seed=1, tolerance=0.2)
    report.require_agreement()
    assert report.settings["sampler"].startswith("PyMC's NUTS") and report.density is None
    assert "mean of theta[Fife]" in report.table.index and "theta[Fife]" in report.summary.index
    assert bw.check_density(counties).verdict == "inconclusive"


def test_wrong_draws_are_blamed_on_the_sampler(counties):
    draws = exact_draws()
    bw.compare(counties, draws).require_agreement()
    shifted = bw.compare(counties, {**draws, "theta": draws["theta"] + [0, 0.3]})
    assert "theta[Fife]" in shifted.reason and "sampler is at fault" in shifted.advice
    unlinked = bw.compare(counties, {**draws, "mu": draws["mu"][::-1]})
    assert unlinked.verdict == "disagree" and "sampler is at fault" in unlinked.advice


@pytest.mark.parametrize(("noise", "verdict"), [(1, "agree"), (0.5, "disagree")])
def test_predictive_draws_are_held_to_the_predictive_integral(counties, noise, verdict):
    draws = exact_draws()
    predicted = {"y": np.random.default_rng(1).normal(draws["theta"], noise)}
    assert bw.compare(counties, {"posterior": draws, "posterior_predictive": predicted}).verdict == verdict


def test_the_numerical_error_of_solve_enters_the_bound(counties, monkeypatch):
    exact = bw.solve(counties)
    blurred = {
        name: Frozen(law, error=0.19)
        for name, law in {
            "mu": stats.norm(0.5, 0.5**0.5),
            "theta": stats.norm([1.75, -0.25], 0.625**0.5),
        }.items()
    }
    monkeypatch.setattr(dispatch, "solve", lambda *_, **__: replace(exact, posterior=blurred))
    assert bw.compare(counties, exact_draws()).verdict == "inconclusive"


def test_a_mode_that_quadrature_missed_is_blamed_on_the_exact_side(monkeypatch):
    with pm.Model() as model:
        pm.NormalMixture("x", w=[0.5, 0.5], mu=[0, 77], sigma=[1, 0.001])
    rng = np.random.default_rng(0)
    draws = np.where(rng.random(SHAPE) < 0.5, rng.normal(size=SHAPE), rng.normal(77, 0.001, SHAPE))
    bw.compare(model, {"x": draws}).require_agreement()
    hide_places(monkeypatch, 20)
    blind_the_audit(monkeypatch)
    report = bw.compare(model, {"x": draws})
    assert report.verdict == "disagree" and "exact side is at fault" in report.advice
    claim = bw.Claim(model, moments={"x": {"mean": 38.5}}, decimals=1)
    assert "quadrature missed" in bw.compare(claim, {"x": draws}).untested[0]


def test_one_law_for_all_elements_does_not_let_in_draws_of_another_shape():
    with pytest.raises(bw.BothwaysError, match="shape"):
        bw.compare(
            bw.Claim(bw.GaussianMean([0.0], noise_sd=1), {"mu": stats.norm()}), {"mu": exact_draws()["theta"]}
        )


def test_the_sum_of_a_simplex_is_one_but_for_rounding():
    with pm.Model() as model:
        pm.Deterministic("total", pm.Dirichlet("p", np.array([2.0, 3, 4, 5])).sum())
    p = np.random.default_rng(0).dirichlet([2, 3, 4, 5], SHAPE)
    assert (p.sum(axis=-1) != 1).any()
    assert bw.compare(model, {"p": p, "total": p.sum(axis=-1)}).verdict == "agree"
    assert bw.compare(model, {"p": p, "total": p.sum(axis=-1) + 0.01}).verdict == "disagree"


@pytest.mark.slow
def test_a_deterministic_too_large_for_the_draws_is_left_out_and_the_rest_are_checked():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Deterministic("double", 2 * mu)
        pm.Deterministic("curve", mu * np.linspace(1, 2, 2500))
        pm.Normal("y", mu, observed=[0.3, 1.1])
    report = bw.check(model, seed=1, tolerance=0.2)
    assert report.verdict == "agree", report.reason
    assert "double" in set(report.table.variable)
    assert any("curve" in line and "too many elements" in line for line in report.untested)
