"""Faults that lie only in a method's sampler, and right answers that a careless audit would doubt."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw
from bothways._exact.graph import solve
from bothways._exact.graph.audit import Audit, AuditFailure
from bothways._exact.graph.audit.marginals import is_misfit
from bothways._exact.graph.posterior.joint import Posterior


def audited_once(monkeypatch, model, spoil=None):
    """Solve with no second attempt, passing every joint draw of x through a function."""
    draw = Posterior.draw

    def spoilt(posterior, count, rng, values=None):
        drawn = draw(posterior, count, rng, values)
        x = next(variable for variable in posterior.graph.variables if variable.name == "x")
        return drawn | {x.value: spoil(drawn[x.value].copy(), rng)}

    if spoil:
        monkeypatch.setattr(Posterior, "draw", spoilt)
    monkeypatch.setattr(solve, "_MOST_AUDITS", 1)
    return bw.solve(model)


def shuffled(x, rng):
    """Every marginal stays right."""
    return rng.permuted(x, axis=0)


def correlated_normals():
    pm.MvNormal("x", np.zeros(3), 0.5 * np.eye(3) + 0.5)


def many_normals():
    pm.Normal("x", shape=2000)


def linked_labels():
    x = pm.Bernoulli("x", 0.5, shape=14)
    pm.Potential("alike", 2.0 * pm.math.eq(x[1:], x[:-1]))


def hierarchy():
    pm.Normal("x", pm.Logistic("centre", 0, 1), 1)


def truncated():
    pm.Laplace("y", pm.Uniform("x", 0, 1, default_transform=None), 1, observed=0.3)


def a_few_outside(x, _):
    x[::100] += 1
    return x


@pytest.mark.parametrize(
    ("case", "spoil"),
    [
        (correlated_normals, shuffled),
        (linked_labels, shuffled),
        (hierarchy, shuffled),
        (many_normals, lambda x, _: 1.02 * x),
        (many_normals, lambda x, _: 0.98 * x),
        (truncated, a_few_outside),
    ],
)
def test_a_fault_in_the_draws_alone_is_caught(monkeypatch, case, spoil):
    with pm.Model() as model:
        case()
    audited_once(monkeypatch, model)
    with pytest.raises(AuditFailure, match="draws of"):
        audited_once(monkeypatch, model, spoil)


def test_draws_that_overflow_raise_no_alarm(monkeypatch):
    with pm.Model() as model:
        pm.InverseGamma("x", 1e-3, 1e-3, shape=3)
    law = audited_once(monkeypatch, model).posterior["x"]
    np.testing.assert_allclose(law.cdf(1e100), stats.invgamma.cdf(1e100, 1e-3, scale=1e-3))


@pytest.fixture
def normal_law(monkeypatch):
    audited = []
    monkeypatch.setattr(solve, "Audit", lambda *args: audited.append(args[0]) or Audit(*args))
    with pm.Model() as model:
        pm.Normal("x", shape=50)
    bw.solve(model)
    return audited[0].laws["x"]


def test_one_element_of_the_wrong_width_is_a_misfit(normal_law):
    draws = np.random.default_rng(1).normal(size=(1024, 50))
    assert not is_misfit(normal_law, draws)
    draws[:, 17] *= 0.5
    assert is_misfit(normal_law, draws)


def test_a_cdf_of_nan_is_a_misfit(monkeypatch, normal_law):
    monkeypatch.setattr(type(normal_law), "cdf", lambda _, x: np.full(np.shape(x), np.nan))
    assert is_misfit(normal_law, np.random.default_rng(1).normal(size=(1024, 50)))
