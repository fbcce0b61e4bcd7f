"""Gradients by the chain rule match central differences of the plain program."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

from bothways._exact.graph.expr import adjoints, nodes
from bothways._exact.graph.expr.gradient import Gradient
from bothways._exact.graph.expr.nodes import Node, Program, constant, elementwise
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.methods import gaussian

from specimens.solver.graphs import factor_graph

STEP = 1e-6
ROWS = np.random.default_rng(0).normal(size=(12, 3))
GROUP = np.arange(12) % 3


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def differences(outputs, source, values):
    program, slopes = Program(outputs), []
    for shift in STEP * np.eye(source.size).reshape(-1, *source.shape):
        up, down = (nodes.total(program({**values, source: values[source] + h})) for h in (shift, -shift))
        slopes.append((up - down) / (2 * STEP))
    return np.stack(slopes, axis=2).reshape(slopes[0].shape + source.shape)


def assert_matches(outputs, sources, values):
    gradient = Gradient(outputs, sources)
    total, slopes = gradient(values)
    assert np.isfinite(total).all()
    np.testing.assert_allclose(total, nodes.total(Program(outputs)(values)))
    for source, slope in zip(sources, slopes, strict=True):
        np.testing.assert_allclose(slope, differences(outputs, source, values), rtol=1e-5, atol=1e-5)
    return gradient


def drawn(sources):
    rng, leads = np.random.default_rng(1), [(3, 2), (3, 1), (1, 1)]
    return {node: rng.uniform(0.1, 0.9, leads[i % 3] + node.shape) for i, node in enumerate(sources)}


def hierarchy():
    effects = pm.StudentT("effects", pm.Gamma("nu", 2, 1), sigma=pm.HalfNormal("sd"), shape=3)
    score = effects[GROUP] + ROWS @ pm.Normal("slopes", shape=3)
    pm.Binomial("hits", 2, pm.math.invlogit(score), observed=GROUP)
    pm.NegativeBinomial("counts", mu=pt.exp(score), alpha=pm.Exponential("alpha", 1), observed=GROUP)
    pm.OrderedProbit("rating", score, pt.cumsum(pm.HalfNormal("gaps", shape=2)), observed=GROUP)


def mixture():
    weights, means = pm.Dirichlet("weights", np.ones(3)), pm.Normal("means", shape=3)
    pm.NormalMixture("y", weights, means, pm.HalfNormal("sd"), observed=ROWS[:, 0])
    pm.Censored("z", pm.Normal.dist(means), -0.5, 0.5, observed=ROWS.clip(-0.5, 0.5))


def process():
    covariance = pm.gp.cov.Matern32(1, pm.Gamma("length", 2, 1))(ROWS[:, :1]) + pt.eye(12)
    pm.MvNormal("y", pm.Normal("mean", shape=12), covariance, observed=ROWS.T)


def matrices():
    root = pm.Normal("root", shape=(2, 3, 3))
    matrix = root + 3 * np.eye(3)
    upper = pt.linalg.solve_triangular(matrix[0], root[1], lower=False)
    pm.Potential("solves", (pt.linalg.inv(matrix) @ root).sum() + (upper**2).sum())
    pm.Potential("sizes", pt.log(pt.linalg.det(matrix[0])) + pt.linalg.det(matrix).sum())


def kinks():
    x, y = pm.Normal("x", shape=4), pm.Normal("y", shape=4)
    pm.Potential("branch", pt.switch(x > 0.5, pt.sqrt(x - 0.5), pt.log(0.5 - x) * y[0]))
    pm.Potential("flat", pt.sqrt(pt.maximum(x - y, 0)) + pt.clip(x, y / 2, y) + pt.floor(3 * x) * y)
    pm.Potential("extremes", x.max() * y.min() + pt.prod(x * np.array([1, 0, 1, 1])) + y.cumprod())
    pm.Potential("moves", pt.sin(x[[0, 0, 2]].inc(y[:3])) * y[(2 * x).astype(int)])


@pytest.mark.parametrize("build", [hierarchy, mixture, process, matrices, kinks])
def test_a_model_needs_no_differences(build):
    with pm.Model() as model:
        build()
    graph, _ = factor_graph(model)
    outputs, sources = [f.node for f in graph.factors], [v.coordinate for v in graph.variables]
    assert all(adjoints.has_rule(n) for n in nodes.ancestors(outputs) if n.args and not n.is_integer)
    assert_matches(outputs, sources, drawn(sources))


@pytest.mark.parametrize("kind", adjoints._SLOPES)
def test_each_slope(kind):
    kernels = {"sigmoid": special.expit, "exp_ratio": lambda a, b: np.exp(a - b)} | nodes.FUNCTIONS
    kernel = kernels.get(kind) or getattr(np, kind, None) or getattr(special, kind)
    sources = [Node("input", (), shape) for shape in [(2, 3), ()][: len(adjoints._SLOPES[kind])]]
    args = [elementwise("neg", *sources)] if kind == "log1mexp" else sources
    assert_matches([elementwise("sqr", elementwise(kind, *args, kernel=kernel))], sources, drawn(sources))


def test_an_interior_source_is_not_looked_into():
    x, count = Node("input", (), (3,)), Node("input", (), (), is_integer=True)
    inner = nodes.take(x, np.array([2, 2, 0, 1]))
    outputs = [elementwise("mul", inner, inner, count), elementwise("exp", x)]
    values = drawn([inner, x]) | {count: np.array([[2]])}
    _, (by_inner, by_x, by_count) = Gradient(outputs, [inner, x, count])(values)
    np.testing.assert_allclose(by_inner, 4 * values[inner])
    np.testing.assert_allclose(by_x, np.exp(values[x]).repeat(2, axis=1))
    assert not by_count.any()


def test_only_the_outputs_with_no_rule_are_differenced():
    x, y, other = (Node("input", (), (size,)) for size in (300, 500, 300))
    ranked = Node("opaque", [elementwise("mul", x, other)], x.shape, lambda x: np.cumsum(x * x, axis=2) / 300)
    outputs, values = [ranked, elementwise("exp", y), elementwise("log", x)], drawn([other, x, y])
    gradient = assert_matches(outputs, [x, y], values)
    assert 600 < gradient.work / Program([ranked]).work < 610


def test_the_steps_can_be_given():
    x = Node("input", (), (2,))
    cubes = Node("opaque", [x], x.shape, lambda x: x**3)
    _, (slopes,) = Gradient([cubes, constant(1.0)], [x])({x: np.zeros((1, 1, 2))}, [np.array([1.0, 2.0])])
    np.testing.assert_allclose(slopes, [[[1, 4]]])


def test_what_a_step_leaves_is_differenced():
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.HalfNormal("sd"), shape=3)
        pm.Normal("y", effects[GROUP], pm.HalfNormal("noise"), observed=ROWS[:, 0])
    graph, budget = factor_graph(model)
    step = gaussian.match(graph, budget)
    rest = graph.after(step.variables, step.left)
    sources = [v.coordinate for v in rest.variables]
    assert_matches([f.node for f in rest.factors], sources, drawn(sources) | Resolution().values)
