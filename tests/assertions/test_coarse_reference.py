"""An exact answer that is off by no more than its stated error convicts no right draws."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw
from bothways._assertions.answers import dispatch
from bothways._assertions.laws.marginals import of_variable
from bothways._core.draws import Coords, Draws
from bothways._core.marginals import Frozen
from bothways._judge.record import judge

ERROR = 0.05


def thin_tailed():
    """A unit normal with half its mass past 2.75 sds, as a few thousand weighted points may leave it."""
    edges = np.linspace(-6, 6, 1201)
    middles = (edges[1:] + edges[:-1]) / 2
    heights = stats.norm.pdf(middles) * np.where(np.abs(middles) > 2.75, 0.5, 1)
    return stats.rv_histogram((heights, edges), density=True).freeze()


@pytest.mark.parametrize(
    "law", [stats.norm(ERROR), stats.norm(0, 1 - ERROR), thin_tailed()], ids=["mean", "sd", "tails"]
)
def test_a_marginal_is_allowed_its_error(law):
    draws = Draws({"x": np.random.default_rng(0).normal(size=(4, 25_000))}, independent=True)
    for error, status in ((ERROR, "confirmed"), (0.0, "contradicted")):
        assertion = of_variable("x", Frozen(law, error), Coords().names)
        assert judge([assertion], draws, tolerance=0.3).outcomes[assertion].status == status


@pytest.mark.slow
def test_a_joint_of_resampled_points_is_allowed_its_error(monkeypatch):
    with pm.Model() as model:
        pm.Normal("x", shape=30)
    rng, exact = np.random.default_rng(0), bw.solve(model)
    points = rng.normal(size=(6000, 30))  # Their means are good to 0.05 at 99.9%, all together.
    blurred = replace(exact, posterior={"x": Frozen(stats.norm(points.mean(axis=0)), ERROR)}, error=ERROR)
    monkeypatch.setattr(dispatch, "solve", lambda *_, **__: blurred)
    monkeypatch.setattr(
        type(exact), "_draw_some", lambda _, rng, count, names: {"x": rng.choice(points, count)}
    )
    x = rng.normal(size=(4, 5000, 30))
    assert bw.compare(model, {"x": x}).verdict == "agree"
    x[..., 1] = 0.6 * x[..., 0] + 0.8 * x[..., 1]
    assert bw.compare(model, {"x": x}).verdict == "disagree"
