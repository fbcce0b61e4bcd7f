"""The distribution of a new observation, at new data."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

from bothways._core.errors import BothwaysError, Intractable
from bothways._exact.graph.expr.nodes import Program
from bothways._model.evaluation import interpreting
from bothways._model.new_data import new_data

from specimens.solver.graphs import reading_of

P = [0.2, 0.3, 0.5]


@pytest.fixture(scope="module")
def reading():
    with pm.Model() as model:
        x, b = pm.Data("x", [0.0, 1, 2, 3]), pm.Normal("b")
        fixed = pm.Normal("fixed", b * x, 2, observed=np.zeros(4))
        pm.Normal("following", b, 2, observed=np.zeros(4), shape=x.shape)
        pm.Normal("chained", fixed, observed=np.zeros(4))
        pm.MvNormal("vectors", b * np.ones(2), [[4, 1], [1, 9]], observed=np.zeros((3, 2)))
        pm.Multinomial("counts", pm.Data("trials", [4, 5]), P, observed=[[1, 1, 2], [0, 0, 5]])
        pm.Categorical("labels", P, observed=[0, 2])
        pm.Dirichlet("shares", np.ones(3), observed=P)
        pm.Mixture("mixed", [0.5, 0.5], [pm.Categorical.dist(P), pm.Poisson.dist(1)], observed=[1])
    return reading_of(model)


def parameters(reading, name, data=None):
    """Return the family, and its parameters where b is 10."""
    with interpreting():
        graph = reading.at()
        prior = reading.observation(name, graph, new_data(reading.graphs, name, data))
    values = Program(prior.parameters)({graph.variables[0].coordinate: np.full((1, 1), 10.0)})
    return prior.family, *(value[0, 0] for value in values)


@pytest.mark.parametrize("x", [[5.0], [5.0, 6], [1.0, 2, 3, 4], [1.0] * 6])
def test_a_new_observation_has_an_element_for_each_new_row(reading, x):
    family, mean, sd = parameters(reading, "fixed", pd.DataFrame({"x": x}))
    assert family == "Normal" and mean.tolist() == [10 * value for value in x] and sd.tolist() == [2] * len(x)
    assert parameters(reading, "following", {"x": x})[1].tolist() == [10] * len(x)


def test_vectors_give_the_marginals_of_their_elements(reading):
    family, mean, sd = parameters(reading, "vectors")
    assert family == "Normal" and mean.tolist() == [[10, 10]] * 3
    assert_allclose(sd, [[2, 3]] * 3)
    family, trials, shares = parameters(reading, "counts", {"trials": [7]})
    assert family == "Binomial" and trials.tolist() == [[7, 7, 7]] and shares.tolist() == [P]
    family, shares = parameters(reading, "labels")
    assert family == "Categorical" and shares.tolist() == [P, P]


@pytest.mark.parametrize(
    ("name", "why"), [("chained", "depends on fixed"), ("shares", "no rule"), ("mixed", "no rule")]
)
def test_what_cannot_be_predicted_says_why(reading, name, why):
    assert name in reading.observed and why in reading.obstacle(name) and not reading.obstacle("fixed")
    with pytest.raises(Intractable, match=f"cannot predict {name}: .*{why}"):
        parameters(reading, name)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("fixed", {"z": [1]}, "pm.Data"),
        ("fixed", {"x": [[1]]}, "must have ndim 1"),
        ("fixed", {"x": ["a"]}, "array of numbers"),
        ("fixed", {"x": [np.nan]}, "no NaN"),
        ("counts", {"trials": [1.5]}, "whole numbers"),
    ],
)
def test_bad_names_and_data_are_refused(reading, name, data, message):
    with pytest.raises(BothwaysError, match=message):
        parameters(reading, name, data)
