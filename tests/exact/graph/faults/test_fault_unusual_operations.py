"""Operations on which the solver's translation and the audit's evaluation must both be right."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy import special, stats

import bothways as bw

from specimens.solver.fault_checks import assert_log_evidence, assert_moments, grid, moments


class Doubled(Op):
    """It has a thunk, and no ``perform``."""

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        raise NotImplementedError

    def make_thunk(self, node, storage_map, compute_map, no_recycling, impl=None):
        def thunk():
            storage_map[node.outputs[0]][0] = np.asarray(2 * storage_map[node.inputs[0]][0])

        thunk.lazy = False
        thunk.inputs, thunk.outputs = ([storage_map[v] for v in vs] for vs in (node.inputs, node.outputs))
        return thunk


def log_between(log_cdf, upper, lower):
    return log_cdf(upper) + np.log1p(-np.exp(log_cdf(lower) - log_cdf(upper)))


def ordinal(x):
    return pm.logp(pm.OrderedLogistic.dist(eta=x, cutpoints=np.array([0, 45, 46.0])), 2)


# Each is a Potential on a standard normal variable, and the same in NumPy.
POTENTIALS = {
    "ifelse": (lambda x: pytensor.ifelse(x > 0, -x, 3 * x), lambda x: np.where(x > 0, -x, 3 * x)),
    "thunk": (Doubled(), lambda x: 2 * x),
    "overflow": (
        lambda x: (100 * (x > 0).astype("int8") + np.int8(100)) / 100.0,
        lambda x: np.where(x > 0, -0.56, 1),
    ),
    "far category": (ordinal, lambda x: log_between(special.log_expit, x - 45, x - 46)),
    "far survival": (lambda x: pt.log(1 - pt.sigmoid(x + 50)), lambda x: special.log_expit(-x - 50)),
    "far interval": (
        lambda x: pt.log(pm.math.invprobit(21 - x) - pm.math.invprobit(20 - x)),
        lambda x: log_between(special.log_ndtr, x - 20, x - 21),
    ),
}


@pytest.mark.parametrize("name", POTENTIALS)
def test_a_potential_is_read_and_audited(name):
    potential, reference = POTENTIALS[name]
    with pm.Model() as model:
        pm.Potential("p", potential(pm.Normal("x")))
    x, log_weights = grid(-12, 0, 20)
    log_masses = log_weights + stats.norm.logpdf(x) + reference(x)
    exact = bw.solve(model)
    assert exact.error < 1e-6
    assert_moments(exact, "x", *moments(x, log_masses))
    assert_log_evidence(exact, special.logsumexp(log_masses))


def test_a_matrix_normal_prior_is_gaussian():
    rows, columns = np.array([[1, 0.5, 0], [0.5, 2, 0.2], [0, 0.2, 1]]), np.array([[1, -0.3], [-0.3, 2]])
    y = np.arange(6.0).reshape(3, 2)
    with pm.Model() as model:
        pm.Normal("y", pm.MatrixNormal("x", np.zeros((3, 2)), rowcov=rows, colcov=columns), 1, observed=y)
    covariance = np.linalg.inv(np.linalg.inv(np.kron(rows, columns)) + np.eye(6))
    mean, sd = covariance @ y.ravel(), np.sqrt(covariance.diagonal())
    assert_moments(bw.solve(model), "x", mean.reshape(3, 2), sd.reshape(3, 2))


def test_an_index_beyond_a_table_of_integers_is_undefined():
    with pm.Model() as model:
        k = pm.Categorical("k", [0.2, 0.3, 0.5])
        pm.Normal("y", pt.as_tensor([0, 1])[k], 1, observed=40)
    with pytest.raises(bw.Intractable, match="NaN"):
        bw.solve(model)


def test_an_entry_of_a_table_of_integers_keeps_its_pmf_and_its_type():
    with pm.Model() as model:
        k = pm.Categorical("k", [0.2, 0.3, 0.5])
        pm.Deterministic("entry", pt.as_tensor([7, 4, 7])[k])
        pm.Deterministic("side", pt.as_tensor([7, 4])[(pm.Normal("x") > 0).astype("int64")])
    exact = bw.solve(model)
    assert exact.posterior["entry"].pmf(7) == pytest.approx(0.7)
    assert exact.posterior["side"].pmf(7) == pytest.approx(0.5, abs=exact.error + 1e-9)
    assert exact.sample(draws=5, chains=1, seed=1)["posterior"]["entry"].dtype.kind == "i"


def test_censoring_where_there_is_no_mass_changes_nothing():
    with pm.Model() as model:
        pm.Censored("x", pm.Exponential.dist(2), lower=0, upper=None)
    assert_moments(bw.solve(model), "x", 0.5, 0.5)


def test_squares_that_are_added_into_an_array_are_gaussian():
    with pm.Model() as model:
        totals = pt.inc_subtensor(pt.zeros(2)[[0, 0, 1]], pm.Normal("x", shape=8)[:3] ** 2)
        pm.Potential("p", -totals * np.array([1.5, 4]))
    assert_moments(bw.solve(model), "x", np.zeros(8), np.array([4, 4, 9, 1, 1, 1, 1, 1]) ** -0.5)
