"""Which steps are chosen, and that the answer through them is right."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bothways as bw
from bothways._exact.graph.model.ranges import first_states
from bothways._exact.graph.planner import make_plan

from specimens.solver.fault_checks import assert_moments, grid, moments
from specimens.solver.graphs import factor_graph


def planned(model):
    graph, budget = factor_graph(model)
    with np.errstate(all="ignore"):
        return make_plan(replace(graph, states=first_states(graph, budget)), budget)[0]


def rows(plan):
    return [(choice.method, *choice.names) for choice in plan.choices]


def test_a_plan_prints_as_a_table():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("theta", pm.Normal("mu"), pm.HalfNormal("tau"), shape=3), observed=[1, 2, 3])
    lines = [line.split(maxsplit=2) for line in str(planned(model)).splitlines()]
    assert lines == [
        ["step", "method", "variables"],
        ["1", "Gaussian", "mu, theta"],
        ["2", "quadrature", "tau"],
    ]


def test_eight_independent_parts_are_eight_lines_and_no_refusal():
    with pm.Model() as model:
        for k in range(8):
            pm.Binomial(f"y{k}", 9, logit_p=pm.Logistic(f"x{k}", 0, 1), observed=k)
    assert rows(planned(model)) == [("quadrature", f"x{k}") for k in range(8)]
    exact = bw.solve(model)
    assert exact.log_evidence == pytest.approx(-8 * np.log(10), abs=exact.log_evidence_error)
    for k in range(8):  # The log odds of a beta law.
        mean, variance = special.psi(k + 1) - special.psi(10 - k), special.polygamma(1, [k + 1, 10 - k]).sum()
        assert_moments(exact, f"x{k}", mean, np.sqrt(variance), 1e-12)


def test_each_independent_part_has_its_own_steps():
    with pm.Model() as model:
        pm.Normal("a", pm.Normal("m"), pm.HalfNormal("s"), observed=[1.0, 2])
        pm.Normal("b", pm.Normal("n"), pm.HalfNormal("t"), observed=[0.5, -2])
    expected = [("Gaussian", "m"), ("quadrature", "s"), ("Gaussian", "n"), ("quadrature", "t")]
    assert rows(planned(model)) == expected


def test_a_contrast_across_two_parts_is_a_mixture_of_normals():
    data = {"a": np.array([1.0, 2, 1.4]), "b": np.array([0.5, -2, 0.1])}
    with pm.Model() as model:
        for name, y in data.items():
            pm.Normal(name, pm.Normal(f"mean_{name}"), pm.HalfNormal(f"sd_{name}"), observed=y)
        pm.Deterministic("contrast", model["mean_a"] - model["mean_b"])
        pm.Deterministic("is_greater", model["mean_a"] > model["mean_b"])
    sd, log_weights = grid(0.02, 7)
    parts = []
    for y in data.values():
        logs = [stats.multivariate_normal(cov=s**2 * np.eye(3) + 1).logpdf(y) for s in sd]
        parts.append((y.sum() / (3 + sd**2), sd**2 / (3 + sd**2), logs + log_weights - sd**2 / 2))
    (m1, v1, w1), (m2, v2, w2) = parts
    mean, spread = moments(m1[:, None] - m2, w1[:, None] + w2)
    within = moments(v1[:, None] + v2, w1[:, None] + w2)[0]
    chance = moments(stats.norm.cdf((m1[:, None] - m2) / np.sqrt(v1[:, None] + v2)), w1[:, None] + w2)[0]
    exact = bw.solve(model)
    assert exact.methods["contrast"] == "Gaussian" and exact.error <= 1e-6
    assert_moments(exact, "contrast", mean, np.sqrt(spread**2 + within))
    assert exact.posterior["is_greater"].mean() == pytest.approx(chance, abs=1e-6)


def test_elimination_stacks_on_the_factor_that_conjugacy_leaves():
    y = np.arange(30) % 10
    with pm.Model() as model:
        kind = pm.Bernoulli("kind", 0.4, shape=30)
        pm.Binomial("y", 9, pm.Beta("p", 1 + 5 * kind, 2), observed=y)
    assert rows(planned(model)) == [("conjugate", "p"), ("summed out", "kind")]
    odds = 0.4 / 0.6 * stats.betabinom.pmf(y, 9, 6, 2) / stats.betabinom.pmf(y, 9, 1, 2)
    chance, exact = odds / (1 + odds), bw.solve(model)
    assert exact.error == 0
    np.testing.assert_allclose(exact.posterior["kind"].mean(), chance)
    np.testing.assert_allclose(
        exact.posterior["p"].mean(), chance * (6 + y) / 17 + (1 - chance) * (1 + y) / 12
    )


def test_a_small_variable_is_held_back_so_that_groups_fall_apart():
    y = np.sin(np.arange(40.0)).reshape(4, 10)
    with pm.Model() as model:
        sd = pm.InverseGamma("variance", 3, 2, shape=10) ** 0.5
        pm.Normal("y", pm.Normal("mean", pm.Normal("centre"), sd, shape=10), sd, observed=y)
    assert rows(planned(model)) == [("Gaussian", "mean"), ("conjugate", "variance"), ("quadrature", "centre")]
    centre, log_weights = grid(-3, 3)
    groups = stats.multivariate_t(shape=(np.eye(4) + 1) * 2 / 3, df=6).logpdf(y.T - centre[:, None, None])
    assert_moments(
        bw.solve(model), "centre", *moments(centre, groups.sum(axis=1) - centre**2 / 2 + log_weights)
    )
