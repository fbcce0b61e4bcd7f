"""Faint components that are wide only after some flips, against the sum over every state."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bothways as bw
from bothways._exact.graph.laplace import flips, modes
from bothways._exact.graph.laplace.blends import reach
from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.laplace.strays import Components
from bothways._exact.graph.laplace.widening import faint_terms

from specimens.solver.graphs import factor_graph

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def design(rows, columns):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1))])
    return X, X.sum(axis=1) + rng.normal(size=rows)


def regression(X, y, prior_sds, prior_share=1.0):
    """Return the log weight, the means and the variances of one component, with noise of sd 1."""
    precision = X.T @ X + np.diag(prior_sds**-2.0)
    means = np.linalg.solve(precision, X.T @ y)
    log_evidence = (means @ X.T @ y - np.linalg.slogdet(precision)[1]) / 2 - np.log(prior_sds).sum()
    return np.log(prior_share) + log_evidence, means, np.diag(np.linalg.inv(precision))


def sds_of_mixture(components):
    log_weights, means, variances = map(np.array, zip(*components, strict=True))
    weights = special.softmax(log_weights)
    return np.sqrt(weights @ (variances + (means - weights @ means) ** 2))


def robust_regression(rows, columns, prior_sd):
    """One row in twenty has nothing to do with the coefficients."""
    X, y = design(rows, columns)
    with pm.Model() as model:
        fit = X @ pm.Normal("x", 0, prior_sd, shape=columns)
        pm.Mixture("y", [0.95, 0.05], [pm.Normal.dist(fit), pm.Normal.dist(0, 10, shape=rows)], observed=y)
    return model


def collinear_slabs(columns, slab_sd):
    """Return a regression with a ridge that is long only if two coefficients are in the slab, and its sds."""
    X, y = design(30, columns)
    X[:, 2] = 2.5 * X[:, 1]
    with pm.Model() as model:
        x = pm.NormalMixture("x", [0.99, 0.01], np.zeros(2), [1, slab_sd], shape=columns)
        pm.Normal("y", X @ x, observed=y)
    components = [
        regression(X, y, np.where(is_slab, slab_sd, 1), np.where(is_slab, 0.01, 0.99).prod())
        for is_slab in product([False, True], repeat=columns)
    ]
    return model, sds_of_mixture(components)


def sheets(size, form):
    """Each rotated element has variance 2, and half of that from a faint component."""
    with pm.Model() as model:
        y = stats.ortho_group.rvs(size, random_state=0) @ pm.Flat("x", shape=size)
        if form == "indicators":
            scales = pt.switch(pm.Bernoulli("is_wide", 1e-8, shape=size), 1e4, 1) * np.sqrt(3) / np.pi
            pm.Logistic("zeros", y, scales, observed=np.zeros(size))
        elif form == "kinked":
            components = [pm.Normal.dist(y), pm.Laplace.dist(y, 1e3 / np.sqrt(2))]
            pm.Mixture("zeros", [1 - 1e-6, 1e-6], components, observed=np.zeros(size))
        elif form == "wide outside":
            inner = pm.Mixture.dist([0.7, 0.3], [pm.Normal.dist(y, sd) for sd in (0.5, np.sqrt(2.75))])
            pm.Mixture("zeros", [1 - 1e-8, 1e-8], [inner, pm.Normal.dist(y, 1e4)], observed=np.zeros(size))
        elif form == "wide inside":
            inner = pm.Mixture.dist([1 - 1e-7, 1e-7], [pm.Normal.dist(y, sd) for sd in (1, 1e4)])
            pm.Mixture("zeros", [0.9, 0.1], [pm.Normal.dist(y), inner], observed=np.zeros(size))
        else:
            for i in range(size):
                pm.NormalMixture(f"zero_{i}", [1 - 1e-8, 1e-8], y[i] + np.zeros(2), [1, 1e4], observed=0.0)
    return model


def small_groups(rows, form):
    """Return a regression in which three rows each decide two slanted directions, and its sds.

    The other rows are too many to be outliers together, so the sum over the first six is all that counts.
    """
    rng = np.random.default_rng(0)
    X = np.vstack([[[1, -1, 0]] * 3, [[0, 1, -1]] * 3, np.ones((rows - 6, 3))])
    y = rng.normal(size=rows).clip(-1, 1)
    order = rng.permutation(rows)
    with pm.Model() as model:
        fit = X[order] @ pm.Normal("x", 0, 3000, shape=3)
        if form == "mixture":
            components = [pm.Normal.dist(fit), pm.Normal.dist(0, 15, shape=rows)]
            pm.Mixture("y", [0.99, 0.01], components, observed=y[order])
        else:
            is_outlier = pm.Bernoulli("is_outlier", 0.01, shape=rows)
            if form == "linked indicators":  # The link is too weak to show in the answer.
                pm.Potential("link", 1e-3 * is_outlier[1:] * is_outlier[:-1])
            pm.Normal("y", pt.switch(is_outlier, 0, fit), pt.switch(is_outlier, 15, 1), observed=y[order])
    components = []
    for is_out in map(np.array, product([False, True], repeat=6)):
        shares = np.where(is_out, 0.01 * stats.norm.pdf(y[:6], 0, 15), 0.99 * stats.norm.pdf(y[:6]))
        is_kept = np.append(~is_out, np.ones(rows - 6, bool))
        components.append(regression(X[is_kept], y[is_kept], np.full(3, 3000.0), shares.prod()))
    return model, sds_of_mixture(components)


def searched(model):
    integrand = Integrand(*factor_graph(model))
    return integrand, modes.search(integrand).modes[0]


def test_each_ridge_that_keeps_one_row_is_found():
    integrand, bulk = searched(robust_regression(5, 2, 1000))
    peaks = [peak for _, peak in Components.beyond(bulk, integrand).found if reach(peak, bulk) > 100]
    # Along the ridge of a row, the fit at that row keeps an sd of 1.
    fit_sds = np.array([np.linalg.norm(design(5, 2)[0] @ peak.frame, axis=1) for peak in peaks])
    assert (fit_sds.min(axis=0) == pytest.approx(1, rel=0.05)) and (fit_sds.min(axis=1) > 100).any()


@pytest.mark.parametrize(("rows", "prior_sd"), [(30, 1000), (200, 1000), (12, 1)])
def test_an_ordinary_robust_regression_has_none(rows, prior_sd):
    integrand, bulk = searched(robust_regression(rows, 2, prior_sd))
    assert faint_terms(integrand, bulk.point, bulk.frame) == []


def test_the_ridges_of_small_groups_are_found_among_thousands_of_rows():
    integrand, bulk = searched(small_groups(3000, "mixture")[0])
    peaks = [peak for _, peak in Components.beyond(bulk, integrand).found]
    is_free = np.array(
        [np.linalg.norm([[1, -1, 0], [0, 1, -1]] @ peak.frame, axis=1) > 100 for peak in peaks]
    )
    assert {(True, False), (False, True)} <= set(map(tuple, is_free.tolist()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "form"), [(20, "mixture"), (300, "mixture"), (100, "indicators"), (60, "linked indicators")]
)
def test_small_groups_among_many_rows_count_in_the_sds(monkeypatch, rows, form):
    if form == "indicators":  # As with thousands of them, they cannot be flipped one at a time.
        monkeypatch.setattr(flips, "_MOST_HELD", 0)
    model, sds = small_groups(rows, form)
    law = bw.solve(model).posterior["x"]
    assert sds.min() > 1  # They are under 0.5 in the bulk.
    assert np.abs(law.std() / sds - 1).max() <= law.error


def lone_rows(count):
    """Return a regression in which single rows decide some slanted directions, and its sds."""
    axes = stats.ortho_group.rvs(count + 2, random_state=0)
    X = np.vstack([axes[:count], np.repeat(axes[count:], 25, axis=0)])
    y = np.random.default_rng(0).normal(size=len(X)).clip(-1, 1)
    with pm.Model() as model:
        fit = X @ pm.Normal("x", 0, 5000, shape=count + 2)
        components = [pm.Normal.dist(fit), pm.Normal.dist(0, 15, shape=len(X))]
        pm.Mixture("y", [0.998, 0.002], components, observed=y)
    components = []
    for is_out in map(np.array, product([False, True], repeat=count)):
        shares = np.where(is_out, 0.002 * stats.norm.pdf(y[:count], 0, 15), 0.998 * stats.norm.pdf(y[:count]))
        is_kept = np.append(~is_out, np.ones(50, bool))
        components.append(regression(X[is_kept], y[is_kept], np.full(count + 2, 5000.0), shares.prod()))
    return model, sds_of_mixture(components)


@pytest.mark.slow
def test_ridges_that_are_likely_together_count_in_the_sds():
    model, sds = lone_rows(4)
    law = bw.solve(model).posterior["x"]
    assert np.abs(law.std() / sds - 1).max() <= law.error


def test_too_many_likely_combinations_of_ridges_are_refused():
    with pytest.raises(bw.Intractable, match="too many faint, wide components"):
        bw.solve(lone_rows(7)[0])


def test_the_normaliser_of_a_softmax_is_no_mixture():
    with pm.Model() as model:
        logits = pm.Normal("x", [0, 12], 1, shape=2)
        pm.Potential("choice", logits[1] - pt.logsumexp(logits))
    integrand, bulk = searched(model)
    assert faint_terms(integrand, bulk.point, 10 * bulk.frame) == []


def test_too_many_to_follow_are_refused():
    with pytest.raises(bw.Intractable, match="too many faint, wide components"):
        bw.solve(robust_regression(8, 3, 1000))


@pytest.mark.slow
def test_a_ridge_that_two_flips_open_counts_in_the_sds():
    model, sds = collinear_slabs(7, 1e4)
    law = bw.solve(model).posterior["x"]
    assert sds[1] > 1.2  # It is under 1 in the bulk.
    assert np.abs(law.std() / sds - 1).max() <= law.error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "form"),
    [(6, "indicators"), (9, "scalar mixtures"), (3, "kinked"), (3, "wide outside"), (3, "wide inside")],
)
def test_a_faint_component_counts_however_it_is_written(size, form):
    law = bw.solve(sheets(size, form)).posterior["x"]
    assert np.abs(law.std() / np.sqrt(2) - 1).max() <= law.error


@pytest.mark.slow
def test_a_switchpoint_at_the_start_leaves_the_first_rate_to_its_prior():
    times = np.arange(40)
    y = np.random.default_rng(0).normal(1.3 * (times >= 20))
    with pm.Model() as model:
        x, k = pm.Normal("x", 0, 100, shape=2), pm.DiscreteUniform("k", 0, 39)
        # A t with so many degrees of freedom is normal, but has no closed form.
        pm.StudentT("y", nu=1e7, mu=x[0] + x[1] * (times >= k), observed=y)
    designs = [np.column_stack([np.ones(40), times >= k]) for k in times]
    sds = sds_of_mixture([regression(X, y, np.full(2, 100.0)) for X in designs])
    law = bw.solve(model).posterior["x"]
    assert sds.min() > 1  # They are under 0.4 in the bulk.
    assert np.abs(law.std() / sds - 1).max() <= law.error


@pytest.mark.parametrize("seed", range(3))
def test_an_ordinary_finite_mixture_is_not_refused_for_what_a_quadratic_promises(seed):
    centres = 5.0 * np.arange(3)
    y = np.random.default_rng(seed).normal(np.tile(centres, 10))
    with pm.Model() as model:
        x = pm.Normal("x", 0, 10, shape=3, transform=pm.distributions.transforms.ordered, initval=centres)
        pm.NormalMixture("y", np.full(3, 1 / 3), x, 1, observed=y)
    integrand, bulk = searched(model)
    assert len(faint_terms(integrand, bulk.point, bulk.frame)) < len(y)
