"""Whatever the prover claims of a random expression must hold when the expression is evaluated."""

import numpy as np
import pytest

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.forms import Domain, Log, Prover
from bothways._exact.graph.expr.nodes import Node, constant, elementwise

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZE, POINTS = 2, 40
SOURCE, OTHER, FLAG = (Node("input", (), (SIZE,)) for _ in range(3))
LEAVES = [SOURCE] * 5 + [OTHER, FLAG] + [constant(np.full(SIZE, x)) for x in (0.0, 1.0, 1.0, -1.0, 0.6)]


def expression(rng, depth):
    if not depth or rng.random() < 0.15:
        return LEAVES[rng.integers(len(LEAVES))]
    a, b = expression(rng, depth - 1), expression(rng, depth - 1)
    options = [
        *(elementwise(kind, a, b) for kind in ("add", "sub", "mul", "truediv")),
        *(elementwise(kind, a) for kind in ("neg", "log", "log", "sqr", "sqrt", "reciprocal")),
        elementwise("log1p", a, kernel=np.log1p),
        elementwise("abs", a, kernel=np.abs),
        elementwise("sub", constant(1.0), a),
        elementwise("switch", FLAG, a, b),
        elementwise("switch", elementwise("gt", a, b, kernel=np.greater), a, OTHER),
        nodes.take(nodes.join([a, b]), rng.integers(2 * SIZE, size=SIZE)),
        nodes.broadcast(nodes.reduction("sum", a), (SIZE,)),
    ]
    return options[rng.integers(len(options))]


def statistic(function, x):
    if isinstance(function, Log):
        return np.log(x if function is Log.VALUE else 1 - x)
    return x**function


def assert_linear(values, statistics, x):
    design = np.hstack([np.ones((POINTS, 1)), *(statistic(function, x) for _, function in statistics)])
    design /= np.abs(design).max(axis=0)
    values = values[:, np.isfinite(values).all(axis=0)]
    fitted = design @ np.linalg.lstsq(design, values)[0]
    np.testing.assert_allclose(fitted, values, atol=1e-8 * (1 + np.abs(values).max(initial=0)))


@pytest.mark.parametrize("domain", [Domain.POSITIVE, Domain.UNIT])
def test_every_claim_holds(domain):
    rng, claims = np.random.default_rng(0), 0
    for _ in range(600):
        node = expression(rng, 3)
        form = Prover({SOURCE: domain}, {FLAG})(node)
        x = rng.uniform(0.01, 0.99 if domain is Domain.UNIT else 4, (POINTS, SIZE))
        inputs = {SOURCE: x[:, None], OTHER: rng.normal(size=(1, 1, SIZE)), FLAG: np.array([[[0.0, 1.0]]])}
        values = nodes.rows(nodes.Program([node])(inputs)[0], POINTS)
        claims += form.is_smooth and not form.is_constant
        if form.terms is not None:
            assert_linear(values, form.terms, x)
        if form.logs is not None:
            assert_linear(np.log(np.abs(values)), form.logs, x)
        if form.places is not None:
            elements, exponents = form.places[:, 0]
            assert_linear(values / x[:, elements.astype(int)] ** exponents, (), x)
    assert claims > 150
