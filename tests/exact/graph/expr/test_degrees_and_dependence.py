"""The analyses on graphs that are built by hand."""

import math

import numpy as np
import pytest
from scipy import sparse

from bothways._exact.graph.expr import dependence, nodes
from bothways._exact.graph.expr.degrees import Degrees
from bothways._exact.graph.expr.nodes import Node, elementwise

X, A, B = (Node("input", (), (2,)) for _ in range(3))
SHIFTED = elementwise("add", X, A)


@pytest.mark.parametrize(
    ("node", "degree", "coefficient_inputs"),
    [
        (A, 0, set()),
        (SHIFTED, 1, set()),
        (elementwise("mul", SHIFTED, B), 1, {B}),
        (elementwise("truediv", SHIFTED, B), 1, {B}),
        (elementwise("switch", B, X, A), 1, {B}),
        (elementwise("sqr", SHIFTED), 2, {A}),
        (elementwise("mul", SHIFTED, X), 2, {A}),
        (elementwise("exp", SHIFTED), math.inf, {A}),
    ],
)
def test_the_inputs_of_the_coefficients(node, degree, coefficient_inputs):
    degrees = Degrees([X])
    assert degrees(node) == degree
    assert degrees.coefficient_inputs(node) == coefficient_inputs
    assert degrees.varies(node) == bool(coefficient_inputs)


@pytest.mark.parametrize("limits", [{}, {"MAX_FLAGS": 1}, {"FLAGS_PER_MATRIX": 0, "FLAGS_PER_ENTRY": 1e-9}])
@pytest.mark.parametrize("sources", [[X], [A], [A, X], [B], []])
def test_a_blockwise_node_follows_its_pattern(sources, limits, monkeypatch):
    for name, limit in limits.items():
        monkeypatch.setattr(dependence, name, limit)
    pattern = np.random.default_rng(1).random((6, 7)) < 0.5
    detail = nodes.Blockwise(lambda: sparse.csr_array(pattern))
    node = Node("blockwise", [X, nodes.constant(np.ones(3)), A], (2, 3), detail=detail)
    columns = {X: pattern[:, :2], A: pattern[:, 5:], B: np.zeros((6, 2), bool)}
    expected = np.hstack([pattern[:, :0], *(columns[source] for source in sources)])
    np.testing.assert_array_equal(dependence.dependence([node], sources)[0].toarray(), expected)


def test_a_long_chain_is_followed_without_flags(monkeypatch):
    monkeypatch.delattr(dependence, "_spread")
    z, steps = Node("input", (), (100_001,)), np.arange(100_000)
    (pattern,) = dependence.dependence(
        [elementwise("sub", nodes.take(z, steps + 1), nodes.take(z, steps))], [z]
    )
    np.testing.assert_array_equal(pattern.indices.reshape(-1, 2), steps[:, None] + [0, 1])


def test_columns_in_one_row_differ_in_colour():
    pattern = sparse.csr_array(np.random.default_rng(2).random((30, 40)) < 0.08)
    colour = dependence.colours(pattern)
    assert colour.max() < 20
    for row, columns in zip(pattern.toarray(), dependence.slots(pattern, colour), strict=True):
        assert sorted(columns[columns >= 0]) == np.flatnonzero(row).tolist()
