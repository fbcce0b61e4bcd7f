"""Boxes, Newton's method, the search for modes, transport maps and rays, each on its own."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import bothways as bw
from bothways._exact.graph.laplace import modes
from bothways._exact.graph.laplace.box import Box
from bothways._exact.graph.laplace.newton import Mode, climb, pooled
from bothways._exact.graph.laplace.rays import follow_rays
from bothways._exact.graph.laplace.transport import TransportMap

from specimens.solver.densities import integrand_of, normal_mixture


@pytest.fixture(autouse=True)
def _without_warnings_of_infinities():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(scope="module")
def standard():
    return integrand_of(lambda x: -(x**2).sum() / 2)


def log_determinants(forward, points, step=1e-6):
    columns = [forward(points + move)[0] - forward(points - move)[0] for move in step * np.eye(2)]
    return np.linalg.slogdet(np.stack(columns, axis=2) / (2 * step))[1]


@pytest.mark.parametrize(("low", "high"), [([-1, 2], [3, np.inf]), ([-np.inf, -np.inf], [0.5, np.inf])])
def test_a_box_has_an_inverse_and_a_jacobian(standard, low, high):
    box = Box(standard, np.array(low, float), np.array(high, float))
    inner = np.random.default_rng(0).normal(0, 2, (20, 2))
    outer, log_jacobians = box.forward(inner)
    np.testing.assert_allclose(box.backward(outer), inner, atol=1e-9)
    np.testing.assert_allclose(log_jacobians, log_determinants(box.forward, inner), atol=1e-5)
    assert not len(box.inside(np.array([[4.0, 3.0]])))


def test_a_transport_map_has_an_inverse_and_a_jacobian(standard):
    wide = Mode(np.zeros(2), np.array([[1.0, 0], [0.9, 0.3]]), 0.0, True)
    narrow = Mode(np.array([3.0, -1]), 0.1 * np.eye(2), 1.0, True)
    transport = TransportMap.around([wide, narrow], Box.everything(standard), is_turned=True)
    scores = np.random.default_rng(0).normal(0, 5, (20, 2))
    points, log_jacobians = transport.forward(scores)
    np.testing.assert_allclose(transport.backward(points), scores, atol=1e-3)
    np.testing.assert_allclose(log_jacobians, log_determinants(transport.forward, scores), atol=1e-5)


def test_newton_finds_the_peak_and_its_widths_in_any_units():
    centre, sds = np.array([3e-9, -1e12]), np.array([1e-12, 1e9])
    box = Box.everything(integrand_of(lambda x: -(((x - centre) / sds) ** 2).sum() / 2))
    (mode,) = climb(box, np.zeros((1, 2)), [])
    assert mode.is_settled
    assert mode.distance(centre) < 0.2
    np.testing.assert_allclose(mode.sds, sds, rtol=0.1)


def test_pooled_modes_have_the_moments_of_their_mixture():
    both = pooled([Mode(np.array([place, 0.0]), np.eye(2), 0.0, True) for place in (1, 7)])
    np.testing.assert_allclose(both.point, [4, 0])
    np.testing.assert_allclose(both.sds, [np.sqrt(10), 1])


def test_the_search_finds_a_spike_that_lies_on_no_axis():
    place = np.array([0.7, -0.4, 1.1])
    density = normal_mixture([0.95, 0.05], [np.zeros(3), place], [[1], [1e-3]])
    _, spike = modes.search(integrand_of(density, 3)).modes
    assert spike.distance(place) < 0.5


def test_rays_refuse_a_tail_that_does_not_die_away():
    integrand = integrand_of(lambda x: -pt.log1p((x**2).sum()))
    with pytest.raises(bw.Intractable, match="improper"):
        follow_rays(integrand, np.zeros(2), np.ones(2))


def test_a_ray_across_the_mouth_of_a_funnel_denies_no_moment():
    with pm.Model() as model:
        pm.Logistic("x", 0, pt.exp(pm.Normal("v") / 2))
    exact = bw.solve(model)
    sd = np.pi / np.sqrt(3) * np.exp(1 / 4)
    assert abs(exact.posterior["x"].std() - sd) <= exact.error * sd
