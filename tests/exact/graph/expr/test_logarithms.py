"""Logarithms far into the tails, against closed forms."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes, scalars
from bothways._exact.graph.expr.tracing import Tracer
from bothways._model.evaluation import interpreting

POINTS = np.array([-900.0, -50, -3, -0.1, 0.4, 2, 45, 600])
LOG_EXPIT, LOG_NDTR = special.log_expit, special.log_ndtr


def log_cloglog(x):
    return np.where(x < -40, x, np.log(-np.expm1(-np.exp(x))))


# Probabilities, with the logarithms of them and of their complements.
LINKS = {
    "sigmoid": (pt.sigmoid, LOG_EXPIT, lambda x: LOG_EXPIT(-x)),
    "copied": (lambda x: pt.sigmoid(x).copy()[::-1][::-1], LOG_EXPIT, lambda x: LOG_EXPIT(-x)),
    "logistic": (lambda x: 1 / (1 + pt.exp(-x)), LOG_EXPIT, lambda x: LOG_EXPIT(-x)),
    "odds": (lambda x: pt.exp(x) / (1 + pt.exp(x)), LOG_EXPIT, lambda x: LOG_EXPIT(-x)),
    "tanh": (lambda x: (1 + pt.tanh(x)) / 2, lambda x: LOG_EXPIT(2 * x), lambda x: LOG_EXPIT(-2 * x)),
    "probit": (pm.math.invprobit, LOG_NDTR, lambda x: LOG_NDTR(-x)),
    "erf": (lambda x: 0.5 + 0.5 * pt.erf(x / np.sqrt(2)), LOG_NDTR, lambda x: LOG_NDTR(-x)),
    "cloglog": (lambda x: 1 - pt.exp(-pt.exp(x)), log_cloglog, lambda x: -np.exp(x)),
    "expm1": (lambda x: -pt.expm1(-pt.exp(x)), log_cloglog, lambda x: -np.exp(x)),
}

POSITIVE = {
    "product": (lambda x: 3 * pt.exp(x) * pt.exp(2 * x) * x**2, lambda x: 3 * x + np.log(3 * x**2)),
    "quotient": (lambda x: pt.sigmoid(x) / pt.exp(2 * x), lambda x: LOG_EXPIT(x) - 2 * x),
    "powers": (lambda x: pt.sqrt(pt.exp(x) ** 5) ** 2, lambda x: 5 * x),
    "softplus": (pt.softplus, lambda x: np.where(x < -40, x, np.log(np.logaddexp(0, x)))),
    "softmax": (lambda x: pt.special.softmax(x, axis=0), special.log_softmax),
    "total": (lambda x: (x**2 * pt.exp(2 * x)).sum(), lambda x: special.logsumexp(2 * x, b=x**2)),
    "likelihood": (lambda x: pt.prod(pt.sigmoid(x)), lambda x: LOG_EXPIT(x).sum()),
    "stacked": (lambda x: pt.stack([pt.exp(x), x**2]), lambda x: np.stack([x, np.log(x**2)])),
    "switch": (lambda x: pt.switch(x < 0, pt.exp(x), x), lambda x: np.where(x < 0, x, np.log(x))),
    "mixture": (
        lambda x: x[4] * pt.exp(-(x**2)) + (1 - x[4]) * pt.exp(-2 * x**2),
        lambda x: np.logaddexp(np.log(0.4) - x**2, np.log(0.6) - 2 * x**2),
    ),
    "negative term": (lambda x: x[2] * pt.exp(x) + 5 * pt.exp(x), lambda x: np.log(2) + x),
    "negative factor": (lambda x: x * pt.exp(x), lambda x: np.log(x) + x),
    "determinant": (lambda x: pt.linalg.det(np.eye(200) * x[-1]), lambda x: 200 * np.log(x[-1])),
}


def assert_equals(expression, reference, finish=lambda node: node):
    x, source = pt.tensor(shape=POINTS.shape), nodes.Node("input", (), POINTS.shape)
    with interpreting(), np.errstate(all="ignore"):
        node = finish(Tracer({x: source}, {}, Budget(1e9, 99))(expression(x)))
        value = nodes.Program([node])({source: POINTS[None, None]})[0][0, 0]
        np.testing.assert_allclose(value, reference(POINTS), rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("name", LINKS)
def test_both_tails_of_a_link(name):
    link, log_chance, log_complement = LINKS[name]
    assert_equals(lambda x: pm.logp(pm.Bernoulli.dist(link(x)), 1), log_chance)
    assert_equals(lambda x: pm.logp(pm.Bernoulli.dist(link(x)), 0), log_complement)
    assert_equals(lambda x: pt.log(1 - link(x)), log_complement)


@pytest.mark.parametrize("name", POSITIVE)
def test_a_logarithm_is_finite_where_its_true_value_is(name):
    expression, reference = POSITIVE[name]
    assert_equals(lambda x: pt.log(expression(x)), reference)


def test_a_poisson_with_an_exposure_is_finite_at_tiny_rates():
    assert_equals(
        lambda x: pm.logp(pm.Poisson.dist(2.5 * pt.exp(x[1:3])), 1),
        lambda x: stats.poisson.logpmf(1, 2.5 * np.exp(x[1:3])),
    )


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        (pt.exp, lambda x: x),
        (lambda x: -x * pt.exp(2 * x), lambda x: np.log(np.abs(x)) + 2 * x),
        (lambda x: x**301 / 3, lambda x: 301 * np.log(np.abs(x)) - np.log(3)),
        (lambda x: x > 0, lambda x: np.where(x > 0, 0, -np.inf)),
        (lambda x: x - 1, lambda x: np.log(np.abs(x - 1))),
    ],
)
def test_the_stable_log_is_that_of_the_absolute_value(expression, reference):
    assert_equals(expression, reference, scalars.stable_log)
