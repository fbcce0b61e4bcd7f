"""Landmarks along a line, against roots that are known."""

import numpy as np
import pytensor.tensor as pt
import pytest

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr.margins import Feature, between, find_landmarks, has_corner, margins
from bothways._exact.graph.expr.nodes import Node, Program
from bothways._exact.graph.expr.tracing import Tracer

GRID = np.concatenate([-np.geomspace(1e13, 1e-13, 40), np.geomspace(1e-13, 1e13, 40)])


def landmarks_of(formula):
    x, source = pt.dscalar(), Node("input", (), ())
    node = Tracer({x: source}, {}, Budget(1e9, 99))(formula(x))
    with np.errstate(all="ignore"):
        landmarks = find_landmarks(margins([node], [source], ()), lambda at: {source: at[:, None]}, GRID, 100)
    return landmarks, lambda at: Program([node])({source: at[:, None]})[0][:, 0]


@pytest.mark.parametrize("unit", [1e-11, 1.0, 1e9])
@pytest.mark.parametrize(
    "inside",
    [
        lambda z: (z > 2.999) & (z < 3.001),
        lambda z: (z >= 2.999) & (z <= 3.001),
        lambda z: abs(z - 3) < 1e-3,
        lambda z: (z - 3) ** 2 < 1e-6,
        lambda z: z * (6 - z) > 9 - 1e-6,
        lambda z: pt.exp(-((z - 3) ** 2)) > np.exp(-1e-6),
    ],
)
def test_a_narrow_window_is_found_however_it_is_written(inside, unit):
    landmarks, value = landmarks_of(lambda x: inside(x / np.float64(unit)))
    is_edge = value(landmarks.below) != value(landmarks.above)
    assert np.array_equal(np.nextafter(landmarks.below, np.inf), landmarks.above)
    assert (landmarks.features[is_edge] == Feature.JUMP).all()
    np.testing.assert_allclose(landmarks.below[is_edge][[0, -1]] / unit, [2.999, 3.001], rtol=1e-7)


@pytest.mark.parametrize(
    ("formula", "feature"),
    [
        (lambda x: pt.maximum(x, 7.0), Feature.KINK),
        (lambda x: abs(x - 7), Feature.KINK),
        (lambda x: pt.max(pt.stack([x, 7.0])), Feature.KINK),
        (lambda x: 1 / (x - 7), Feature.POLE),
        (lambda x: pt.exp(-1e8 * (x - 7) ** 2), Feature.PEAK),
        (lambda x: pt.sign(x - 7), Feature.JUMP),
    ],
)
def test_each_feature_is_told_apart(formula, feature):
    landmarks, _ = landmarks_of(formula)
    assert landmarks.features[np.isclose(landmarks.above, 7, rtol=1e-12)].max() == feature


def test_places_between_two_doubles_split_them_evenly():
    low, high = np.array([1.0, 1e-200, -1e300]), np.array([2.0, 1e200, 1e300])
    places = between(low, high, 3)
    assert (np.diff(np.column_stack([low, places, high])) > 0).all()
    np.testing.assert_allclose(places[0], [1.25, 1.5, 1.75])
    np.testing.assert_allclose(np.log10(places[1]), [-100, 0, 100], atol=0.1)


@pytest.mark.parametrize("unit", [1e-11, 1.0, 1e9])
@pytest.mark.parametrize(
    ("formula", "is_corner"),
    [
        (lambda x: abs(x / (x + 0.7) + 0.7 / (x + 0.7) - 1), False),
        (lambda x: pt.switch(pt.expm1(-100 * x) >= -1, x, 0), False),
        (lambda x: abs(x - 0.5), True),
        (lambda x: abs(1e-12 * (x - 0.5) + 1 - pt.sign(x)), True),
        (lambda x: pt.switch(pt.log(x - 0.5) <= 0, x, 0), True),
        (lambda x: pt.switch(pt.maximum(x - 0.5, 0) > 0, x, 0), True),
    ],
)
def test_a_corner_is_more_than_rounding(formula, is_corner, unit):
    x, source = pt.dscalar(), Node("input", (), ())
    node = Tracer({x: source}, {}, Budget(1e9, 99))(formula(x / np.float64(unit)))
    with np.errstate(all="ignore"):
        assert (
            has_corner([node], {source: unit * np.linspace(0.1, 0.9, 200)[:, None]}, [source], ())
            == is_corner
        )
