"""Models as people build and use them: named dimensions, predictions, and costly Deterministics."""

import arviz
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr

import bothways as bw

from specimens.solver.fault_checks import assert_log_evidence, assert_moments, moments


@pytest.mark.filterwarnings("ignore")
def test_a_model_written_with_pymc_dims():
    dims = pytest.importorskip("pymc.dims")
    y = np.array([1.0, 2])
    with pm.Model(coords={"group": [0, 1]}) as model:
        a = dims.Normal("a", 0, 1, dims="group")
        dims.Normal("y", a, 1, observed=dims.as_xtensor(y, dims=("group",)), dims="group")
    assert_moments(bw.solve(model), "a", y / 2, 0.5**0.5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("calls", [1, 2])
def test_the_data_count_once_after_sample_posterior_predictive(calls):
    y = np.array([1.1, 1.9, 3.2])
    groups = {
        "posterior": xr.Dataset({"b": (("chain", "draw"), np.ones((1, 2)))}, {"chain": [0], "draw": [0, 1]}),
        "observed_data": xr.Dataset({"y": ("y_dim_0", y)}),
    }
    draws = arviz.InferenceData(**groups) if arviz.__version__ < "1" else xr.DataTree.from_dict(groups)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b"), 1, observed=y)
        for _ in range(calls):
            pm.sample_posterior_predictive(draws, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"})
    assert_moments(bw.solve(model), "b", y.sum() / 4, 0.5)


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_a_prediction_has_one_element_for_each_new_row(rows):
    with pm.Model() as model:
        x, b = pm.Data("x", np.arange(5.0)), pm.Normal("b", 0, 5, shape=2)
        pm.Normal("y", b[0] + b[1] * x, pm.LogNormal("s", 0, 0.5), observed=[0.8, 2.1, 2.7, 4.4, 4.9])
    exact = bw.solve(model)
    intercept, slope = exact.posterior["b"].mean()
    mean = exact.predictive("y", data={"x": np.full(rows, 5.0)}).mean()
    assert np.shape(mean) == (rows,)
    assert mean == pytest.approx(intercept + 5 * slope, abs=10 * exact.error + 1e-9)


def test_new_rows_may_come_in_a_dataframe():
    """The slope's posterior mean is 14 / 15."""
    with pm.Model() as model:
        x = pm.Data("x", [1.0, 2, 3])
        pm.Normal("y", pm.Normal("slope") * x, 1, observed=[1.0, 2, 3], shape=x.shape)
    law = bw.solve(model).predictive("y", data=pd.DataFrame({"x": [0.0, 15.0]}))
    assert law.mean() == pytest.approx([0, 14], abs=1e-9)


@pytest.mark.slow
def test_a_plateau_on_a_disc_has_its_log_evidence():
    """The likelihood is 10 on the unit disc, and 1 on the rest of a square of area 36."""
    with pm.Model() as model:
        x = pm.Uniform("x", -3, 3, shape=2)
        pm.Potential("plateau", pt.switch(pt.sum(x**2) < 1, np.log(10), 0.0))
    assert_log_evidence(bw.solve(model), np.log1p(np.pi / 4))


@pytest.mark.slow
def test_a_costly_deterministic_does_not_cost_the_answer():
    """A Gaussian process written out by hand, whose predictive covariance has 2,500 elements."""
    x, new = np.linspace(-3, 3, 6), np.linspace(-4, 4, 50)
    y = np.sin(x) + np.random.default_rng(0).normal(0, 0.3, len(x))
    with pm.Model() as model:
        height, decay, noise = (pm.LogNormal(name, -0.5, 0.5) for name in ("height", "decay", "noise"))

        def kernel(a, b):
            return height * pt.exp(-decay * np.subtract.outer(a, b) ** 2)

        covariance = pt.fill_diagonal(kernel(x, x), height + noise)
        pm.MvNormal("y", np.zeros(len(x)), covariance, observed=y)
        gain = kernel(new, x) @ pm.math.matrix_inverse(covariance)
        pm.Deterministic("new_mean", gain @ y)
        pm.Deterministic("new_covariance", kernel(new, new) - gain @ kernel(x, new))
    z, weights = np.polynomial.hermite_e.hermegauss(24)
    h, d, n = (values[..., None, None] for values in np.ix_(*[np.exp(z / 2 - 0.5)] * 3))
    matrices = h * np.exp(-d * np.subtract.outer(x, x) ** 2) + n * np.eye(len(x))
    logs = sum(np.ix_(*[np.log(weights)] * 3))
    logs = logs - (np.linalg.slogdet(matrices)[1] + np.linalg.solve(matrices, y) @ y) / 2
    exact = bw.solve(model)
    for name, values in [("height", h), ("decay", d), ("noise", n)]:
        assert_moments(exact, name, *moments(values[..., 0, 0], logs), accuracy=1e-5)
    assert "new_covariance" in exact.posterior or any("new_covariance" in note for note in exact.untested)
