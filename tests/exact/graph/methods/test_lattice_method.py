"""The lattice covers all the mass once, and draws from it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bothways as bw
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.laplace import modes
from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.methods.lattice import walls
from bothways._exact.graph.methods.lattice.cover import Cover
from bothways._exact.graph.methods.lattice.draws import LatticeSampler
from bothways._exact.graph.methods.lattice.growth import IndexSet

from specimens.solver.densities import flat_model, integrand_of, normal_mixture, normal_where
from specimens.solver.fault_checks import assert_moments, grid
from specimens.solver.graphs import factor_graph

DRAWS = 100_000


@pytest.fixture(autouse=True)
def _without_warnings_of_infinities():
    with np.errstate(all="ignore"):
        yield


def total(lattices):
    return sum(np.exp(lattice.log_total) for lattice in lattices)


def assert_uniform(levels):
    """Check the whole law, and each tail of 0.1%."""
    assert stats.kstest(levels, "uniform").pvalue > 1e-5
    for is_beyond in (levels < 1e-3, levels > 1 - 1e-3):
        assert stats.binomtest(int(is_beyond.sum()), len(levels), 1e-3).pvalue > 1e-5


def test_an_index_set_finds_its_rows():
    rows = IndexSet(np.array([[0, 1], [-3, 2], [1, 0]]))
    assert rows.find(np.array([[1, 0], [3, -2], [-3, 2]])).tolist() == [2, -1, 1]


@pytest.mark.parametrize(
    ("weight", "mean", "sd"),
    [
        pytest.param(0.05, [0.7, 0.7], [1e-3, 1e-3], id="spike"),
        pytest.param(0.1, [0.5, 0], [1e-3, 1], id="slab"),
        pytest.param(1e-5, [300, 300], [100, 100], id="faint and wide"),
        pytest.param(1e-5, [300, 300, 300], [100, 100, 100], id="faint and wide in three dimensions"),
    ],
)
def test_a_second_component_of_another_scale(weight, mean, sd):
    weights = np.array([1 - weight, weight])
    means, sds = np.array([np.zeros(len(mean)), mean]), np.array([np.ones(len(sd)), sd])
    exact = bw.solve(flat_model(normal_mixture(weights, means, sds), len(mean)))
    centre = weights @ means
    assert_moments(exact, "x", centre, np.sqrt(weights @ (sds**2 + (means - centre) ** 2)), accuracy=1e-9)


@pytest.mark.parametrize("distance", [3, 9, 14, 40])
def test_modes_at_any_distance_are_counted_once(distance):
    cover = Cover(integrand_of(normal_mixture([0.7, 0.3], [[0, 0], [distance, 1]], [[1], [0.5]])))
    assert total(cover.lattices(Resolution(1))) == pytest.approx(1, abs=1e-6)


def test_boxes_add_up_to_their_region():
    cover = Cover(integrand_of(normal_where(lambda x: (abs(x[0]) > 1) & (x[1] > 0.5))))
    assert total(cover.lattices(Resolution(2))) == pytest.approx(
        2 * special.ndtr([-1, -0.5]).prod(), rel=1e-6
    )


def test_a_small_island_that_no_axis_crosses_is_covered():
    def is_inside(x):
        return (abs(x - 1).max() < 0.5) | (abs(x - np.array([-1.5, -0.4])).max() < 0.01)

    cover = Cover(integrand_of(normal_where(is_inside)))
    lattices = cover.lattices(Resolution(1))
    assert any(lattice.holds(np.array([[-1.5, -0.4]]), np.array([-3.04]))[0] for lattice in lattices)


def test_the_sides_of_a_slanted_gap_are_not_taken_for_spikes():
    survey = modes.search(integrand_of(normal_where(lambda x: abs(x[0] + 0.3 * x[1] - 0.2) > 1)))
    assert not any(each.is_flat for _, breaks in walls.find_breaks(survey) for each in breaks)


def test_known_mass_that_no_lattice_reached_counts_as_hidden():
    cover = Cover(integrand_of(normal_mixture([0.7, 0.3], [[0, 0], [40, 0]], [[1], [1]])))
    lattices = cover.lattices(Resolution())
    assert cover.hidden_mass(lattices) < 1e-9
    assert cover.hidden_mass(lattices[:1]) > 0.01


@pytest.mark.parametrize("normal", [[1, 0], [0.8, 0.6], [0.6, 0.48, 0.64]], ids=["wall", "slanted", "plane"])
def test_draws_beside_an_edge(normal):
    cover = Cover(integrand_of(normal_where(lambda x: x @ np.array(normal, float) > 0.5), len(normal)))
    draws = LatticeSampler(cover.lattices(Resolution(1))).draw(np.random.default_rng(0), DRAWS)
    assert_uniform(stats.truncnorm(0.5, np.inf).cdf(draws @ normal))


def test_draws_in_five_dimensions():
    def log_density(x):
        return pm.logp(pm.Logistic.dist(), pt.concatenate([x[:1], x[1:] - x[0] / 2])).sum()

    cover = Cover(integrand_of(log_density, 5))
    draws = LatticeSampler(cover.lattices(Resolution(1))).draw(np.random.default_rng(0), DRAWS)
    assert_uniform(special.expit(draws[:, 0]))
    assert_uniform(special.expit(draws[:, 4] - draws[:, 0] / 2))


def test_a_wedge_gets_a_lattice_of_its_own_shape():
    """The mode of a uniform law's centre and half width lies in the corner between two curved edges."""
    y = np.random.default_rng(3).uniform(2, 5, 12)
    with pm.Model() as model:
        centre, half = pm.Normal("centre", 0, 10), pm.HalfNormal("half", 10)
        pm.Uniform("y", centre - half, centre + half, observed=y)
    (low, low_weights), (high, high_weights) = grid(-70, -3, y.min()), grid(y.max(), 9, 70)
    centres, halves = (high + low[:, None]) / 2, (high - low[:, None]) / 2
    logs = stats.norm(0, 10).logpdf(centres) + stats.norm(0, 10).logpdf(halves) - len(y) * np.log(2 * halves)
    evidence = np.exp(logs + low_weights[:, None] + high_weights).sum()
    (lattice,) = Cover(Integrand(*factor_graph(model))).lattices(Resolution(4))
    assert total([lattice]) == pytest.approx(evidence, rel=0.01)
