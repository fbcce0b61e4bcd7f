"""A few weighted observations have the likelihood of all, however the data and the model are written."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from bothways._model import sums
from bothways._model.target import ModelTarget

COUNT = 3 * sums.MOST_ROWS
NOISE = np.random.default_rng(1).normal(size=COUNT)
POINTS = {"a": np.array([0.3, 1.0, 2.5])}


def log_likelihood(observe):
    with pm.Model() as model:
        observe(pm.Flat("a", initval=1.0))
    return ModelTarget(model, keep=[], aliases={}).log_joint(POINTS)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # PyTensor 3 wants its generator named.
def test_a_half_normal_with_a_location():
    y = 3 + np.abs(NOISE)
    found = log_likelihood(
        lambda a: pm.modelcontext(None).register_rv(pt.random.halfnormal(a, 1.0, size=COUNT), "y", observed=y)
    )
    assert found == pytest.approx(stats.halfnorm(POINTS["a"]).logpdf(y[:, None]).sum(axis=0), rel=1e-11)


@pytest.mark.parametrize(
    "y",
    [np.append(NOISE, 1e6), 1e-9 * NOISE, NOISE**7, np.append(NOISE, np.zeros(10 * COUNT)), NOISE.round(1)],
)
def test_outliers_ties_and_odd_scales(y):
    found = log_likelihood(lambda a: pm.Normal("y", a, a, observed=y))
    assert found == pytest.approx(
        stats.norm(POINTS["a"], POINTS["a"]).logpdf(y[:, None]).sum(axis=0), rel=1e-11
    )


def test_parameters_that_differ_by_column_are_not_pooled():
    y, means = NOISE.reshape(-1, 2).round(), np.array([0.0, 3.0])
    found = log_likelihood(lambda a: pm.Normal("y", a * pm.Data("means", means), 1, observed=y))
    assert found == pytest.approx([stats.norm(a * means).logpdf(y).sum() for a in POINTS["a"]], rel=1e-11)


def test_a_later_variable_sees_all_the_observations_in_their_order():
    y = NOISE.round(1)
    found = log_likelihood(lambda a: pm.Normal("z", a * pm.Normal("y", a, 1, observed=y), 1, observed=NOISE))
    expected = [(stats.norm(a).logpdf(y) + stats.norm(a * y).logpdf(NOISE)).sum() for a in POINTS["a"]]
    assert found == pytest.approx(expected, rel=1e-11)
