"""The integers that a count is summed over, against plain sums."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bothways as bw
from bothways._exact.graph.model import ranges

from specimens.solver.fault_checks import assert_moments, moments
from specimens.solver.graphs import factor_graph


@pytest.mark.parametrize(("period", "chance"), [(10, 0.01), (100, 0.001), (1000, 0.0005)])
def test_a_count_that_is_only_multiples_of_some_number(period, chance):
    with pm.Model() as model:
        pm.Potential("only", pt.switch(pt.eq(pm.Geometric("n", chance) % period, 0), 0, -np.inf))
    n = np.arange(period, 200_000, period)
    assert_moments(bw.solve(model), "n", *moments(n, stats.geom.logpmf(n, chance)))


def test_a_window_between_the_rungs_of_the_ladder_counts():
    with pm.Model() as model:
        count = pm.Poisson("n", 3)
        pm.Potential("bonus", pt.switch((count >= 500) & (count <= 503), 2060.0, 0))
    n = np.arange(600)
    log_masses = stats.poisson.logpmf(n, 3) + 2060 * ((n >= 500) & (n <= 503))
    assert_moments(bw.solve(model), "n", *moments(n, log_masses))


def test_data_that_only_a_far_window_explains_are_possible():
    with pm.Model() as model:
        count = pm.Geometric("n", 1e-4)
        pm.Uniform("y", count - 2, count + 2, observed=54321.5)
    n = np.arange(54320, 54324)
    assert_moments(bw.solve(model), "n", *moments(n, stats.geom.logpmf(n, 1e-4)))


def test_a_sum_that_diverges_only_far_out_is_refused():
    with pm.Model() as model:
        pm.Potential("growth", 1e-6 * pm.Geometric("n", 0.5).astype("float64") ** 2)
    with pytest.raises(bw.Intractable, match="improper"):
        bw.solve(model)


def test_the_rim_is_where_possible_values_were_cut_off():
    with pm.Model() as model:
        pm.Poisson("n", 3)
    graph, _ = factor_graph(model)
    states = ranges._marked(graph.variables[0], np.r_[0:6, 20:26, 40])
    assert states.values[states.is_rim].tolist() == [4, 5, 20, 21, 24, 25, 40]
