"""The limits on time and memory, and models whose variables are empty or bounded by others."""

import tracemalloc

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw
from bothways._exact.graph import answer, solve

from specimens.solver.planted import blind_the_audit, hide_places


def test_an_answer_found_in_time_is_not_lost_to_the_audit(monkeypatch):
    solved = solve._solved

    def at_the_last_moment(graph, bans, budget):
        outcome = solved(graph, bans, budget)
        budget._end -= budget.left
        return outcome

    monkeypatch.setattr(solve, "_solved", at_the_last_moment)
    with pm.Model() as model:
        x = pm.Logistic("x", 0, 1)
        pm.Binomial("y", 8, logit_p=x, observed=4)
        pm.Deterministic("shifted", x + pm.Normal("z") ** 2)
    exact = bw.solve(model)
    assert exact.log_evidence == pytest.approx(-np.log(9), abs=exact.log_evidence_error + 1e-12)


def test_a_large_covariance_is_refused_before_it_is_made():
    x = np.linspace(0, 10, 2000)[:, None]
    with pm.Model() as model:
        process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, pm.Gamma("length", 2, 1)))
        process.marginal_likelihood("y", x, np.sin(x[:, 0]), sigma=pm.HalfNormal("sigma"))
    with pm.Model() as small:
        pm.Normal("x")
    bw.solve(small)  # Importing the solver takes memory too.
    tracemalloc.start()
    try:
        with pytest.raises(bw.Intractable, match="max_bytes"):
            bw.solve(model, max_bytes=5e6)
        assert tracemalloc.get_traced_memory()[1] < 8 * 2000**2
    finally:
        tracemalloc.stop()


def test_a_count_may_set_the_limits_of_a_continuous_variable():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("u", 0, pm.DiscreteUniform("k", 1, 4)), 0.5, observed=2.0)
    k = np.arange(1, 5)
    masses = (stats.norm.cdf(k, 2, 0.5) - stats.norm.cdf(0, 2, 0.5)) / k / 4
    chances, given_k = masses / masses.sum(), stats.truncnorm(-4, (k - 2) / 0.5, 2, 0.5)
    exact = bw.solve(model)
    allowed, u = exact.error + 1e-12, exact.posterior["u"]
    assert exact.log_evidence == pytest.approx(np.log(masses.sum()), abs=exact.log_evidence_error + 1e-12)
    np.testing.assert_allclose(exact.posterior["k"].pmf(k), chances, atol=allowed)
    assert u.mean() == pytest.approx(chances @ given_k.mean(), abs=allowed * u.std())
    for x in (0.9, 1.1, 2.0, 2.7):
        assert u.cdf(x) == pytest.approx(chances @ given_k.cdf(x), abs=allowed)


def test_variables_with_no_coordinates_cost_nothing():
    with pm.Model() as model:
        pm.Normal("none", shape=0)
        pm.Poisson("no_counts", 2, shape=0)
        pm.Beta("no_rates", 1, 1, shape=0)
        pm.Dirichlet("share", [2.0])
        pm.Normal("y", pm.Normal("x"), 1, observed=1.0)
    exact = bw.solve(model)
    assert exact.log_evidence == pytest.approx(stats.norm.logpdf(1, 0, 2**0.5)) and exact.error == 0
    assert exact.posterior["none"].mean().shape == (0,) and exact.posterior["share"].mean() == 1
    assert exact.sample(draws=5, seed=1)["posterior"]["none"].shape == (4, 5, 0)


def test_a_deterministic_needs_no_free_variable():
    with pm.Model() as model:
        pm.Deterministic("twice", 2 * pm.Data("x", [1.0, 2.0]))
    exact = bw.solve(model)
    np.testing.assert_array_equal(exact.posterior["twice"].mean(), [2, 4])
    assert (exact.sample(draws=5, seed=1)["posterior"]["twice"] == [2, 4]).all()


def test_a_deterministic_that_fails_in_a_later_batch_is_left_out_of_the_draws(monkeypatch):
    with pm.Model() as model:
        pm.Deterministic("twice", 2 * pm.Normal("x"))
    exact = bw.solve(model)
    density, calls = exact._source.reading.density, iter(range(2))
    compute = density.deterministics
    monkeypatch.setattr(answer, "_NUMBERS_AT_ONCE", 260)
    monkeypatch.setattr(density, "deterministics", lambda *args: (next(calls), compute(*args))[1])
    with pytest.warns(UserWarning, match="twice is left out"):
        assert list(exact.sample(draws=10, seed=1)["posterior"]) == ["x"]


def test_draws_in_a_spike_that_holds_no_mass_do_not_put_the_answer_at_fault(monkeypatch):
    hide_places(monkeypatch, 20)
    blind_the_audit(monkeypatch)
    with pm.Model() as model:
        pm.NormalMixture("x", [1 - 1e-8, 1e-8], [0, 40], sigma=[1, 1e-8])
    assert not bw.solve(model)._missed({"x": np.array([0.0, 40.0])}).any()
