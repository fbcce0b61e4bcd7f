"""Mass that the grid filter could overlook: in another mode, between its nodes, or in one far tail."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bothways as bw
from bothways._exact.graph.expr.nodes import Program
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.methods import chain
from bothways._exact.graph.protocol import conditional_in

from specimens.solver.graphs import factor_graph

normal = stats.norm.logpdf


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def states(first, step, length, start=0.0):
    """Return a chain whose first state has the law ``first``, and whose next has that of ``step``."""

    def logp(x, _):
        return pm.logp(first(), x[0]) + pm.logp(step(x[:-1]), x[1:]).sum()

    options = {"logp": logp, "signature": "(n)->(n)", "initval": np.full(length, start)}
    return pm.CustomDist("x", np.zeros(length), **options)


def walk(sd=1.0, length=8):
    return pm.GaussianRandomWalk("x", sigma=sd, init_dist=pm.Normal.dist(0, 1), shape=length)


def plain_log_evidence(grid, first, link, singles):
    """The singles are shaped (element, node)."""
    moves, weights = np.exp(link), np.exp(singles) * (grid[1] - grid[0])
    masses = np.exp(first) * weights[0]
    for each in weights[1:]:
        masses = masses @ moves * each
    return np.log(masses.sum())


def filter_of(model):
    """Return the filter's own posterior, which no audit has seen."""
    step = chain.match(*factor_graph(model))
    return conditional_in(Program([step.conditional])(Resolution().values)[0])


def one_sign_may_flip():
    """All the signs cannot flip together, but that of the one small reading can."""
    y, grid = np.where(np.arange(21) == 10, 1.5, 9), np.linspace(-6, 6, 601)
    sds = np.where(np.arange(21) == 10, 0.1, 0.5)
    x = states(lambda: pm.Normal.dist(3, 1), lambda x: pm.Normal.dist(2.1 + 0.3 * x, 1), 21, 3.0)
    pm.Normal("y", x**2, sds, observed=y)
    link = normal(grid, 2.1 + 0.3 * grid[:, None])
    return grid, normal(grid, 3), link, normal(y[:, None], grid**2, sds[:, None])


def a_jump_in_a_gap():
    """The state that was not observed lies at the level before the jump, or at that after it."""
    y, grid = np.repeat([0.0, 12.0], 3), np.linspace(-2, 14, 801)
    x = states(lambda: pm.Normal.dist(0, 1), lambda x: pm.StudentT.dist(20, mu=x, sigma=0.1), 7)
    pm.Normal("y", x[[0, 1, 2, 4, 5, 6]], 0.1, observed=y)
    singles = np.insert(normal(y[:, None], grid, 0.1), 3, 0, axis=0)
    return grid, normal(grid), stats.t.logpdf(grid, 20, grid[:, None], 0.1), singles


def a_sign_may_flip_in_many_steps():
    """One step could not cross from 3 to -3, but the twelve between two readings can."""
    x = states(lambda: pm.Normal.dist(3, 0.3), lambda x: pm.Normal.dist(x, 0.5), 25, 3.0)
    pm.Normal("y", x[::12] ** 2, 0.5, observed=np.full(3, 9.0))
    grid = np.linspace(-12, 12, 601)
    singles = normal(9, grid**2, 0.5) * (np.arange(25)[:, None] % 12 == 0)
    return grid, normal(grid, 3, 0.3), normal(grid, grid[:, None], 0.5), singles


def huge_units():
    y, grid = np.sin(np.arange(8)), np.linspace(-12, 12, 401)
    x = states(lambda: pm.Normal.dist(0, 1e9), lambda x: pm.Normal.dist(x, 1e9), 8)
    pm.Potential("readings", pm.logp(pm.StudentT.dist(5), x / 1e9 - y))
    return grid, normal(grid), normal(grid, grid[:, None]), stats.t.logpdf(y[:, None], 5, grid)


@pytest.mark.parametrize(
    "build",
    [
        one_sign_may_flip,
        huge_units,
        *(pytest.param(b, marks=pytest.mark.slow) for b in (a_jump_in_a_gap, a_sign_may_flip_in_many_steps)),
    ],
)
def test_the_integral_holds_every_mode(build):
    with pm.Model() as model:
        log_evidence = plain_log_evidence(*build())
    posterior = filter_of(model)
    assert abs(posterior.log_normaliser.item() - log_evidence) <= posterior.error.item() + 1e-9 < 1e-4


def test_a_faint_and_sharp_step_counts_in_the_error_of_the_evidence():
    with pm.Model() as model:
        pm.Potential("step", 0.01 * pt.sigmoid(30 * (walk()[3] - 0.123)))
    grid = np.linspace(-20, 20, 8001)
    masses = special.softmax(normal(grid, 0, 2))
    log_evidence = np.log(masses @ np.exp(0.01 * special.expit(30 * (grid - 0.123))))
    posterior = filter_of(model)
    assert abs(posterior.log_normaliser.item() - log_evidence) <= posterior.error.item() < 1e-3


SPIKES = {
    "two steps": lambda x: 7 * (pt.sigmoid(1e5 * (x - 0.123)) - pt.sigmoid(1e5 * (x - 0.1232))),
    "a divisor": lambda x: 9 / (1 + 1e14 * (x - 0.123) ** 2),
}


@pytest.mark.parametrize("spike", SPIKES.values(), ids=SPIKES)
def test_a_peak_between_the_nodes_leaves_the_marginals_in_doubt(spike):
    with pm.Model() as model:
        pm.Potential("spike", spike(walk()[3]))
    assert [points.errors.item() for points in filter_of(model).group_points()] == [1]


def test_the_normal_law_that_stands_in_counts_a_soft_wall_in_one_far_tail():
    with pm.Model() as model:
        pm.Potential("wall", -pt.softplus(30 * (walk(1e-4)[0] - 3)))
    posterior = filter_of(model)
    assert abs(posterior.log_normaliser.item()) < 1e-6
    assert stats.norm.sf(3) < posterior.error.item() < 0.01


def test_the_normal_law_does_not_stand_in_at_a_hard_wall():
    with pm.Model() as model:
        pm.Potential("wall", pt.switch(walk(1e-4, 150)[0] < 3.3, 0, -np.inf))
    with pytest.raises(bw.Intractable, match="kink"):
        bw.solve(model)


@pytest.mark.slow
def test_an_angle_that_may_slip_by_whole_turns_is_left_in_doubt():
    with pm.Model() as model:
        pm.Normal("y", pt.sin(walk(0.7)), 0.05, observed=np.full(8, 0.1))
    posterior = filter_of(model)
    assert np.isfinite(posterior.log_normaliser).all() and posterior.error.item() == 1
