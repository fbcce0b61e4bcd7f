"""A compacted graph has the values of the plain one, and costs less where rows repeat."""

import numpy as np
import pymc as pm
import pytest

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.distinct import compacted, compacted_terms, distinct_elements
from bothways._exact.graph.expr.nodes import Node, Program, constant, elementwise, take
from bothways._exact.graph.laplace.integrand import Integrand

from specimens.solver.graphs import factor_graph

ROWS = 60


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def random_graph(rng):
    """Return some inputs, and nodes of ROWS rows that are built from them and from data with few values."""
    inputs = [Node("input", (), shape) for shape in [(), (3,), (20,), (3, 2)]]

    def data(*shape):
        return constant(rng.choice([0.0, -0.0, 1.0, 2.5][: rng.integers(2, 5)], shape))

    def rows_of(node):
        return take(node, rng.integers(min(node.size, rng.choice([2, 4, 1000])), size=(ROWS, 1)))

    def operation(a, b):
        wide = elementwise("sub", a, nodes.reshape(inputs[1], (1, 3))) if a.shape[1] == 1 else a
        above = elementwise("gt", a, constant(0.0), kernel=np.greater, is_integer=True)
        kind = rng.choice(["sum", "max", "logsumexp", "prod"])
        return [
            lambda: elementwise(rng.choice(["add", "mul", "truediv", "maximum"]), a, b),
            lambda: elementwise(rng.choice(["log", "softplus", "neg"]), a),
            lambda: elementwise("switch", above, b, data(ROWS, 1)),
            lambda: elementwise("mul", inputs[0], data(ROWS, 1)),
            lambda: nodes.reduction(kind, wide, [1], keep=True),
            lambda: elementwise("add", nodes.reduction(kind, a, keep=True), b),
            lambda: elementwise("add", nodes.reduction("sum", above, keep=True), b),
            lambda: elementwise("switch", nodes.reduction("any", above, keep=True), a, b),
            lambda: nodes.matmul(data(ROWS, 3), nodes.reshape(inputs[1], (3, 1))),
            lambda: nodes.matmul(wide, take(inputs[3], rng.integers(2, size=(3, 3)))),
            lambda: take(nodes.join([a, data(ROWS), b]), rng.integers(3 * ROWS, size=(ROWS, 1))),
            lambda: Node("cumsum", [a], a.shape, lambda x: x.cumsum(axis=2)),
            lambda: rows_of(a),
            lambda: wide,
        ]

    pool = [rows_of(node) for node in inputs]
    for _ in range(12):
        choices = operation(*(pool[i] for i in rng.integers(len(pool), size=2)))
        pool.append(choices[rng.integers(len(choices))]())
    return inputs, pool


def values_of(sources, rng):
    leads = [(4, 1), (1, 2), (4, 2)]
    return {node: rng.normal(size=leads[i % 3] + node.shape) for i, node in enumerate(sources)}


def assert_same(found, expected):
    np.testing.assert_allclose(*np.broadcast_arrays(found, expected), rtol=1e-10, atol=1e-10)


@pytest.mark.slow
def test_random_graphs_keep_their_values_and_sums():
    changed = 0
    for seed in range(90):
        rng = np.random.default_rng(seed)
        inputs, pool = random_graph(rng)
        outputs, stops = pool[-4:], [node for node in pool[: seed % 3 * 4 : 3] if node.inputs]
        values = values_of([*inputs, *stops], rng)  # A stop's value has nothing to do with its arguments.
        plain, short = Program(outputs)(values), compacted(outputs, stops)
        assert [node.shape for node in short] == [node.shape for node in outputs]
        for found, expected in zip(Program(short)(values), plain, strict=True):
            assert_same(found, expected)
        for found, expected in zip(Program(compacted_terms(outputs, stops))(values), plain, strict=True):
            assert_same(nodes.total([found]), nodes.total([expected]))
        changed += short != outputs
    assert changed > 30


def test_a_scaled_effect_is_a_take_of_a_short_product():
    sd, effects = Node("input", (), ()), Node("input", (), (5,))
    (short,) = compacted([elementwise("mul", sd, take(effects, np.arange(100) % 5))])
    assert (short.kind, short.args[0].kind, short.args[0].size) == ("take", "mul", 5)


def test_a_graph_without_repeats_is_left_alone():
    outputs = [elementwise("exp", elementwise("mul", Node("input", (), ()), constant(np.arange(100.0))))]
    assert compacted(outputs) == compacted_terms(outputs) == outputs


def test_an_opaque_node_keeps_its_identity():
    box = Node("opaque", [Node("input", (), (20,))], (20,), lambda x: np.sort(x, axis=2))
    (short,) = compacted_terms([elementwise("exp", take(box, np.arange(200) % 2))])
    assert short.size == 2
    assert box in nodes.ancestors([short])


def test_an_index_that_varies_keeps_its_own_row():
    """The rows share their index, and differ only in the table that it reads."""
    table = np.arange(80.0).reshape(40, 2)
    with pm.Model() as model:
        state = pm.Bernoulli("state", 0.5)
        pm.Normal("y", pm.Data("table", table)[np.arange(40), state.repeat(40)], observed=np.zeros(40))
    graph, _ = factor_graph(model)
    outputs, values = [f.node for f in graph.factors], {graph.variables[0].coordinate: np.array([[0, 1]])}
    assert_same(nodes.total(Program(compacted_terms(outputs))(values)), nodes.total(Program(outputs)(values)))


def test_an_ordinal_regression_costs_what_its_distinct_rows_do():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        cuts = pm.Normal("cuts", [-1, 0, 1])
        score = rng.integers(2, size=(3000, 2)) @ pm.Normal("slopes", shape=2)
        pm.OrderedLogistic("rating", score, cuts, observed=rng.integers(4, size=3000))
    graph, budget = factor_graph(model)
    integrand, plain = Integrand(graph, budget), Program(factor.node for factor in graph.factors)
    points = rng.normal(size=(50, 5))
    terms = plain(integrand.values(points))
    assert 0 < np.isfinite(integrand(points)).sum() < len(points)  # The cuts are often out of order.
    assert_same(integrand(points), nodes.total(terms)[:, 0])
    assert_same(integrand.count_impossible(points), nodes.total([~np.isfinite(x) for x in terms])[:, 0])
    assert integrand.program.work < plain.work / 100


def test_the_distinct_elements_give_back_the_whole():
    effects, rng = Node("input", (), (5,)), np.random.default_rng(0)
    groups, doses = rng.integers(5, size=ROWS), rng.integers(1, 3, size=ROWS)
    node = elementwise("mul", take(effects, groups), constant(doses * 1.0))
    distinct, places = distinct_elements(node)
    few, whole = Program([distinct, node])({effects: rng.normal(size=(3, 1, 5))})
    assert distinct.size == len(set(zip(groups, doses, strict=True)))
    np.testing.assert_array_equal(few[..., places], whole)
    assert distinct_elements(elementwise("mul", node, constant(rng.normal(size=ROWS)))) is None


def test_a_tall_matrix_has_the_values_of_plain_broadcasting():
    means, rng = Node("input", (), (3,)), np.random.default_rng(0)
    y, at = rng.normal(size=(nodes.TALL_ROWS, 1)), rng.normal(size=(4, 2, 3))
    squares = elementwise("sqr", elementwise("sub", constant(y), means))
    outputs = [nodes.reshape(squares, (squares.size,)), nodes.reduction("logsumexp", squares, [1])]
    flat, sums = Program(outputs)({means: at})
    plain = (y - at[:, :, None]) ** 2
    np.testing.assert_array_equal(flat, plain.reshape(4, 2, -1))
    np.testing.assert_allclose(sums, np.logaddexp.reduce(plain, axis=3))
