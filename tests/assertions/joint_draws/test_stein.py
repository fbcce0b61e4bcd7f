"""Draws against a density alone, where the axes, the scales or the weights could mislead."""

import numpy as np
import pytest
from scipy import signal

import bothways as bw
from bothways._assertions.joint_draws import stein
from bothways._assertions.plan import CheckOptions
from bothways._core.assertion import Assertion, ByDraws, Part
from bothways._core.draws import Draws
from bothways._core.target import Unconstrained
from bothways._judge.record import judge


def judged(log_density, x):
    """The outcome and the table for some draws, by a density that takes many rows at once."""
    size = x.shape[2]
    space = Unconstrained(lambda p: p["x"], log_density, np.zeros(size, bool), [f"x{i}" for i in range(size)])
    test = ByDraws(
        lambda draws: stein.of_density_alone(space, {"x": x.reshape(-1, size)}, draws, CheckOptions(), dict)
    )
    record = judge([Assertion("joint", Part.POSTERIOR, test)], Draws({"x": x}), tolerance=0.2)
    return *record.outcomes.values(), record.table


def normal(x):
    return -(x * x).sum(axis=-1) / 2


def scale_mixture(weight, scale, size):
    """So many coordinates share a scale that is 1 or else ``scale``. Any others are unit normals."""

    def log_density(x):
        unit = normal(x[..., :size])
        other = np.log(weight) + unit / scale**2 - size * np.log(scale)
        return np.logaddexp(np.log1p(-weight) + unit, other) + normal(x[..., size:])

    return log_density


def mixed_draws(share, scale, size, rest=0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 1000, size + rest))
    x[..., :size] *= np.where(rng.random((4, 1000, 1)) < share, scale, 1)
    return x


@pytest.mark.slow
def test_axes_do_not_suit_the_draws_that_step_along_them():
    """Axes fitted to the same draws leave these errors 2.9 MCSEs off on average."""
    noise = np.random.default_rng(0).normal(size=(4, 1200, 150))
    _, table = judged(normal, signal.lfilter([0.6], [1, -0.8], noise, axis=1)[:, 200:])
    inwards = table.loc[[f"flow inwards along x{i}" for i in range(150)]]
    errors = inwards.sampled / inwards.mcse
    assert abs(errors.mean()) < 4 / np.sqrt(150) and errors.std() < 1.25


@pytest.mark.slow
def test_draws_that_are_rightly_far_below_the_rest_contradict_nothing():
    assert judged(scale_mixture(0.03, 5, 100), mixed_draws(0.03, 5, 100))[0].status != "contradicted"


@pytest.mark.parametrize(
    ("scale", "size", "rest"),
    [(1000, 1, 0), (0.003, 1, 3), (8, 10, 0)],
    ids=["a slab", "a spike in one coordinate", "a shared scale"],
)
def test_a_spike_and_a_slab_need_their_weights(scale, size, rest):
    statuses = [
        judged(scale_mixture(0.5, scale, size), mixed_draws(share, scale, size, rest))[0].status
        for share in (0.5, 0.3, 0)
    ]
    assert statuses == ["confirmed", "contradicted", "undecided"]


@pytest.mark.slow
@pytest.mark.parametrize("is_sorted", [False, True], ids=["importance draws", "a nested run"])
def test_weighted_draws_are_held_to_a_density(is_sorted):
    rng = np.random.default_rng(0)
    if is_sorted:  # The prior is uniform on a disc of radius 30, and there are 2,000 live points.
        log_volumes = -rng.exponential(1 / 2000, 30_000).cumsum()
        x = 30 * np.exp(log_volumes / 2 + 2j * np.pi * rng.random(30_000))[None]
        x = np.stack([x.real, x.imag], axis=-1)
        log_weights = normal(x) - np.arange(30_000) / 2000
    else:
        x = rng.normal(0, 1.5, (4, 1000, 2))
        log_weights = normal(x) - normal(x / 1.5)
    claim = bw.Claim(None, log_density=lambda p: -(p["x"] @ p["x"]) / 2)
    assert bw.compare(claim, {"x": x}, log_weights=log_weights).verdict == "agree"
    assert bw.compare(claim, {"x": 1.2 * x}, log_weights=log_weights).verdict == "disagree"
