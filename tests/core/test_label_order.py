"""New data go by position, and are refused where their labels say otherwise."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import bothways as bw

SWAPPED = pd.Series([120, 12], ["B", "A"], name="operations")
DAYS = ["2020-01-01", "2020-01-02"]
ROWS = pd.DataFrame({"a": [1.0, 0, 2, -1], "b": [0.0, 1, 1, 3]}).assign(z=lambda rows: rows.a + 10 * rows.b)


def two_hospitals(labels, dims="hospital"):
    with pm.Model(coords={"hospital": labels}) as model:
        operations = pm.Data("operations", [10, 10], dims=dims)
        risk = pm.Beta("risk", 1, 1, dims="hospital")
        pm.Binomial("deaths", operations, risk, observed=[0, 10], dims="hospital")
    return model


def regression(rows):
    with pm.Model(coords={"row": rows.index, "predictor": ["a", "b"]}) as model:
        X = pm.Data("X", rows[["a", "b"]], dims=("row", "predictor"))
        fit = X @ pm.Normal("beta", 0, 1000, dims="predictor")
        pm.Normal("y", fit, 0.01, observed=pm.Data("z", rows.z, dims="row"), shape=X.shape[0])
    return model


def assert_refused(model, name, data, message):
    with pytest.raises(bw.BothwaysError, match=message):
        bw.solve(model).predictive(name, data)
    with pytest.raises(bw.BothwaysError, match=message):
        bw.solve_many(model, [data])
    if isinstance(data, dict):
        with pytest.raises(bw.BothwaysError, match=message):
            bw.Claim(model, predictive=stats.binom(12, 0.5), predictive_data=data)


@pytest.mark.parametrize("dims", ["hospital", None])
@pytest.mark.parametrize("labels", [["A", "B"], [2020, 2021], DAYS])
def test_the_models_labels_are_taken_in_its_order_and_no_other(labels, dims):
    model = two_hospitals(labels, dims)
    ordered = pd.Series([12, 120], pd.to_datetime(DAYS) if labels is DAYS else labels, name="operations")
    assert_allclose(bw.solve(model).predictive("deaths", {"operations": ordered}).mean(), [1, 110])
    swapped = ordered.iloc[::-1]
    for data in ({"operations": swapped}, {"operations": swapped.to_xarray()}, swapped.to_frame()):
        assert_refused(model, "deaths", data, "labels of hospital in another order")


@pytest.mark.parametrize(
    "data",
    [
        {"operations": SWAPPED.iloc[:1]},
        {"operations": SWAPPED.set_axis(["B", "C"])},
        {"operations": xr.DataArray([120, 12], dims="row", coords={"hospital": ("row", ["B", "A"])})},
        SWAPPED.rename_axis("hospital").reset_index(),
        SWAPPED.rename_axis("hospital").to_frame().assign(year=1).set_index("year", append=True),
    ],
)
def test_a_label_is_never_given_another_labels_parameter(data):
    assert_refused(two_hospitals(["A", "B"]), "deaths", data, "labels of hospital in another order")


def test_groups_that_are_numbered_from_zero_are_labels_too():
    data = {"operations": SWAPPED.set_axis([1, 0])}
    assert_refused(two_hospitals([0, 1]), "deaths", data, "labels of hospital in another order")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"X": xr.DataArray(ROWS[["b", "a"]])}, "labels of predictor in another order"),
        ({"X": [ROWS.loc[0, ["b", "a"]]]}, "labels of predictor in another order"),
        ({"X": ROWS.loc[:1, ["a", "b"]].T}, "labels of predictor on axis 0; transpose it"),
        ({"X": xr.DataArray(np.eye(2), dims=("predictor", "row"))}, "transpose it to"),
        ({"X": ROWS[["a", "b"]], "z": ROWS.z.iloc[::-1]}, "X and z have the same row labels in different"),
    ],
)
def test_a_matrix_is_held_to_the_labels_of_both_axes(data, message):
    assert_refused(regression(ROWS), "y", data, message)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([2, 0, 3, 1], range(4)),
        ([1, 2, 3, 4], range(4)),
        (range(4), [2, 0, 3, 1]),
        ([0, 1, 3, 4], [3, 3, 0, 1]),
        (range(4), pd.Index([None, 1, 2, 3], dtype="Int64")),
        (pd.date_range("2020-01-01", periods=4), pd.date_range("2020-01-03", periods=4)),
    ],
    ids=[
        "shuffled training rows",
        "numbered from 1",
        "shuffled new rows",
        "a resample",
        "a gap",
        "a later window",
    ],
)
def test_ordinary_new_rows_go_by_position(old, new):
    model, rows = regression(ROWS.set_axis(old)), ROWS.iloc[::-1].set_axis(new)
    assert_allclose(bw.solve(model).predictive("y", rows).mean(), rows.z, rtol=1e-6)
    assert_allclose(bw.solve_many(model, [rows])[0].posterior["beta"].mean(), [1, 10], rtol=1e-6)


def test_row_numbers_are_not_taken_for_the_labels_of_something_else():
    with pm.Model(coords={"row": range(4), "lag": [1, 2, 3]}) as model:
        X, offset = pm.Data("X", np.ones((4, 3)), dims=("row", "lag")), pm.Data("offset", np.zeros(4))
        pm.Deterministic("lagged", X @ pm.Normal("beta", 1, dims="lag"))
        pm.Deterministic("shifted", offset + pm.Normal("intercept"))
        pm.Normal("y", pm.Normal("effect", dims="row"), observed=pm.Data("z", np.zeros(4), dims="row"))
    exact, numbers = bw.solve(model), pd.Series(np.arange(6.0))
    lags = pd.DataFrame(np.ones((6, 3)), columns=[1, 2, 3])
    assert_allclose(exact.predictive("lagged", {"X": lags[1:4]}).mean(), 3)
    assert_allclose(exact.predictive("shifted", {"offset": numbers[[3, 1, 2]]}).mean(), [3, 1, 2])
    (answer,) = bw.solve_many(model, [{"z": numbers[1:5]}])
    assert_allclose(answer.posterior["effect"].mean(), [0.5, 1, 1.5, 2])


def test_new_data_that_do_not_fit_are_named():
    with pytest.raises(bw.BothwaysError, match=r"deaths, with operations of shape \(3,\)"):
        bw.solve(two_hospitals(["A", "B"])).predictive("deaths", {"operations": [1, 2, 3]})
