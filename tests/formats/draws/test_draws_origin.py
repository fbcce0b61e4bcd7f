"""Draws are judged only at the data that they were made for."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bothways as bw
from bothways._core import containers, stack
from bothways._core.draws import Coords

DOSE, RESPONSE = np.array([0.5, 1.0, 2.0, 2.5]), np.array([0.8, 1.3, 2.1, 3.4])
OTHER = np.array([4.0, 3.0, -2.0, 6.0])
PRECISION = 1 + DOSE @ DOSE
MEAN = DOSE @ RESPONSE / PRECISION
SLOPES = np.random.default_rng(5).normal(MEAN, PRECISION**-0.5, (4, 1000))


@pytest.fixture
def model():
    with pm.Model() as made:
        dose = pm.Data("dose", DOSE)
        pm.Normal("y", pm.Normal("slope") * dose, 1, observed=pm.Data("response", RESPONSE), shape=dose.shape)
    return made


def new_y(dose, noise=1.0):
    return containers.dataset({"y": np.random.default_rng(6).normal(SLOPES[..., None] * dose, noise)})


def recorded(**arrays):
    return containers.dataset(arrays, leading=())


def draws(**groups):
    return containers.container({"posterior": containers.dataset({"slope": SLOPES}), **groups})


def claim_at(model, dose):
    law = stats.norm(MEAN * dose, np.sqrt(1 + dose**2 / PRECISION))
    return bw.Claim(model, predictive=law, predictive_data={"dose": dose})


def is_judged(report):
    return any("predicted y" in quantity for quantity in report.table.index)


@pytest.fixture(params=["container", "read_draws", "netCDF"])
def passed(request, tmp_path):
    def passed(container):
        if request.param == "netCDF":
            container.to_netcdf(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.nc", engine="h5netcdf")
            return path
        return bw.read_draws(container, burn_in=20) if request.param == "read_draws" else container

    return passed


@pytest.mark.parametrize("dose", [OTHER, OTHER[:2]])
@pytest.mark.parametrize("has_record", [True, False])
def test_predictions_at_other_data_are_left_out(model, dose, has_record):
    record = {"predictions_constant_data": recorded(dose=dose)} if has_record else {}
    report = bw.compare(model, draws(predictions=new_y(dose), **record))
    assert report.verdict == "agree" and not is_judged(report)
    assert "y in predictions were not judged" in str(report.findings)


@pytest.mark.parametrize(("noise", "verdict"), [(1, "agree"), (0.6, "disagree")])
def test_they_neither_hide_nor_spoil_the_posterior_predictive(model, passed, noise, verdict):
    idata = draws(
        posterior_predictive=new_y(DOSE, noise),
        predictions=new_y(OTHER),
        predictions_constant_data=recorded(dose=OTHER),
    )
    assert bw.compare(model, passed(idata)).verdict == verdict


@pytest.mark.parametrize(("noise", "verdict"), [(1, "agree"), (0.6, "disagree")])
def test_predictions_at_the_models_data_are_judged(model, noise, verdict):
    idata = draws(predictions=new_y(DOSE, noise), predictions_constant_data=recorded(dose=DOSE))
    assert bw.compare(model, idata).verdict == verdict


@pytest.mark.parametrize(("noise", "verdict"), [(1, "agree"), (0.6, "disagree")])
def test_a_claim_at_new_data_is_held_against_the_predictions_there(model, passed, noise, verdict):
    idata = draws(
        posterior_predictive=new_y(DOSE),
        predictions=new_y(OTHER[:3], noise),
        predictions_constant_data=recorded(dose=OTHER[:3], response=np.zeros(3)),
    )
    assert bw.compare(claim_at(model, OTHER[:3]), passed(idata)).verdict == verdict


def test_a_claim_is_not_held_against_predictions_elsewhere(model):
    idata = draws(predictions=new_y(OTHER), predictions_constant_data=recorded(dose=OTHER))
    report = bw.compare(claim_at(model, OTHER + 1), idata)
    assert report.verdict != "disagree" and "other values of dose" in str(report.findings)


def test_the_labels_of_new_rows_do_not_reorder_the_posterior():
    with pm.Model(coords={"site": ["a", "b"]}) as model:
        level = pm.Normal("level", [0, 5], dims="site")
        pm.Normal("y", level + pm.Data("shift", 0.0), 1, observed=[0, 5], dims="site")
    levels = np.random.default_rng(1).normal([0, 5], 0.5**0.5, (4, 1000, 2))
    groups = {
        "posterior": containers.dataset({"level": levels}, Coords.of_model(model)),
        "predictions": containers.dataset({"y": levels}, Coords({"y": ["site"]}, {"site": ["b", "a"]})),
    }
    bw.compare(model, containers.container(groups)).require_agreement()


@pytest.mark.parametrize(
    ("group", "name"),
    [({"constant_data": {"dose": OTHER}}, "dose"), ({"observed_data": {"y": OTHER}}, "response")],
)
@pytest.mark.parametrize(("shift", "verdict"), [(0, "agree"), (1, "inconclusive")])
def test_a_posterior_at_other_settable_data_is_not_blamed(model, passed, group, name, shift, verdict):
    groups = {key: recorded(**arrays) for key, arrays in group.items()}
    report = bw.compare(
        model, passed(draws(posterior=containers.dataset({"slope": SLOPES + shift}), **groups))
    )
    assert report.verdict == verdict and f"other values of {name} than the model" in str(report.findings)
    assert not shift or (name in report.reason and "pm.set_data" in report.advice)


def test_other_plain_observations_take_the_blame():
    def compared(response):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("slope") * DOSE, 1, observed=response)
        return bw.compare(model, draws(observed_data=recorded(y=RESPONSE[::-1])))

    assert compared(RESPONSE).verdict == "agree"
    report = compared(RESPONSE + 1)
    assert report.verdict == "disagree" and "data are at fault" in report.advice
    assert "sampler" not in report.advice


def test_other_data_in_any_chain_count(model, tmp_path):
    for chain, dose in enumerate((DOSE, OTHER)):
        posterior = containers.dataset({"slope": SLOPES[[chain]] + 1})
        idata = draws(posterior=posterior, constant_data=recorded(dose=dose))
        idata.to_netcdf(tmp_path / f"{chain}.nc", engine="h5netcdf")
    assert bw.compare(model, sorted(tmp_path.iterdir())).verdict == "inconclusive"


@pytest.mark.parametrize(("grid", "verdict"), [(DOSE, "disagree"), (OTHER, "agree"), (OTHER[:2], "agree")])
def test_a_deterministic_of_other_data_is_left_out(model, grid, verdict):
    with model:
        pm.Deterministic("twice", 2 * pm.Deterministic("line", model["slope"] * pm.Data("grid", DOSE)))
    columns = {"slope": SLOPES, "twice": 2 * SLOPES[..., None] * OTHER[: len(grid)]}
    idata = draws(posterior=containers.dataset(columns), constant_data=recorded(grid=grid))
    report = bw.compare(model, idata)
    assert report.verdict == verdict and ("Left out: twice" in str(report.findings)) == (verdict == "agree")
    if grid is OTHER:
        assert bw.compare(model, idata, variables=["slope", "twice"]).verdict == "inconclusive"


@pytest.mark.parametrize(("is_settable", "verdict"), [(True, "inconclusive"), (False, "disagree")])
def test_new_observations_with_no_record_are_judged(is_settable, verdict):
    """They are as PyMC 5 leaves them. Only a predictor that can be set is an excuse."""
    with pm.Model() as model:
        dose = pm.Data("dose", DOSE) if is_settable else DOSE
        pm.Normal("y", pm.Normal("slope") * dose, 1, observed=pm.Data("response", RESPONSE))

    def compared(noise, shift=0):
        new = new_y(DOSE, noise).assign_attrs(inference_library="pymc")
        posterior = containers.dataset({"slope": SLOPES + shift})
        return bw.compare(model, draws(posterior=posterior, posterior_predictive=new))

    assert (right := compared(1)).verdict == "agree" and is_judged(right)
    assert compared(0.6).verdict == verdict
    assert compared(0.6, shift=1).verdict == "disagree"


def test_the_same_data_in_single_precision_or_beside_others_are_taken(model):
    data = recorded(dose=DOSE[:, None], unknown=OTHER)
    idata = draws(constant_data=data, observed_data=recorded(y=RESPONSE.astype("float32")))
    bw.compare(model, idata).require_agreement()


def test_indices_that_stan_counts_from_one_are_the_same_data():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", shape=2)[pm.Data("unit", [0, 1])], 1, observed=[0, 0])
    posterior = containers.dataset({"a": np.random.default_rng(1).normal(0, 0.5**0.5, (4, 1000, 2))})
    groups = {
        "posterior": posterior.assign_attrs(inference_library="cmdstanpy"),
        "constant_data": xr.Dataset({"unit": ("row", [1, 2])}),
    }
    bw.compare(model, containers.container(groups)).require_agreement()


def predict(model, idata, **options):
    with model:
        pm.sample_posterior_predictive(
            idata, extend_inferencedata=True, random_seed=1, progressbar=False, **options
        )


def sampled():
    """Draws with the data beside them, as ``pm.sample`` leaves them."""
    made = {"created_at": "2020-01-01T00:00:00+00:00", "inference_library": "pymc"}
    data = {"constant_data": recorded(dose=DOSE), "observed_data": recorded(y=RESPONSE)}
    return draws(**{name: group.assign_attrs(made) for name, group in data.items()})


@pytest.mark.slow
@pytest.mark.parametrize("predictions", [False, True])
def test_what_pymc_predicts_after_set_data_is_not_blamed(model, predictions):
    idata = sampled()
    pm.set_data({"dose": OTHER}, model=model)
    predict(model, idata, predictions=predictions)
    words = "other values of dose" if predictions or stack.OLD_PYMC else "no longer show at which data"
    for source in (idata, bw.read_draws(idata)):
        report = bw.compare(model, source)
        assert report.verdict == "inconclusive" and words in report.reason
    assert bw.compare(model, idata["posterior"]).verdict == "disagree"
    pm.set_data({"dose": DOSE}, model=model)
    is_recorded = predictions or not stack.OLD_PYMC
    for source in (idata, bw.read_draws(idata)):
        report = bw.compare(model, source)
        assert (report.verdict, is_judged(report)) == (
            ("agree", False) if is_recorded else ("inconclusive", True)
        )


@pytest.mark.slow
@pytest.mark.parametrize("predictions", [False, True])
def test_what_pymc_predicts_at_the_models_data_is_judged(model, predictions):
    predict(model, idata := sampled(), predictions=predictions)
    assert (report := bw.compare(model, idata)).verdict == "agree" and is_judged(report)
    idata["predictions" if predictions else "posterior_predictive"]["y"].values[:] *= 1.5
    is_recorded = predictions or not stack.OLD_PYMC
    assert bw.compare(model, idata).verdict == ("disagree" if is_recorded else "inconclusive")


@pytest.mark.slow
def test_a_model_that_has_predicted_can_still_be_claimed_and_sampled(model):
    """PyMC 5 then lists its observed variable twice."""
    predict(model, idata := sampled())
    law = stats.norm(MEAN * DOSE, np.sqrt(1 + DOSE**2 / PRECISION))
    report = bw.compare(bw.Claim(model, predictive=law), idata)
    assert report.verdict == "agree" and is_judged(report)
    bw.check(model, seed=1, tolerance=0.2).require_agreement()
