"""calibrate."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
from matplotlib import pyplot
from scipy import signal

import bothways as bw
from bothways._model.evaluation import interpreting
from bothways._report.figures.ranks import band
from bothways._sampled.step_methods import DefaultFit


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=np.zeros(3))
    return model


def fitting(shift=0.0, width=1.0, rho=0.0, draws=60):
    def fit(data, rng):
        noise = rng.standard_normal(draws) * np.append(1, np.full(draws - 1, (1 - rho**2) ** 0.5))
        return {"mu": data["y"].sum() / 4 + (shift + width * signal.lfilter([1], [1, -rho], noise)) / 2}

    return fit


def calibrate(model, fit, **options):
    return bw.calibrate(model, fit, **{"seed": 1, **options})


@pytest.mark.parametrize("fit", [fitting(), fitting(rho=0.95, draws=1000), fitting(rho=-0.9, draws=400)])
def test_a_right_fit_agrees_whatever_its_autocorrelation(model, fit):
    report = calibrate(model, fit)
    assert report.verdict == "agree", report
    assert "sd of a rank statistic" in report.reason


@pytest.mark.parametrize(
    ("fit", "quantity", "sign"),
    [
        (fitting(shift=0.4), "level of mu", 1),
        (fitting(width=0.7), "spread of mu", -1),
        (fitting(width=1.4, rho=0.9, draws=1000), "spread of mu", 1),
        (lambda data, rng: {"mu": rng.standard_normal(100)}, "level of log likelihood", -1),
        (lambda data, rng: {"mu": np.full(100, data["y"].sum() / 4)}, "level of log joint", 1),
    ],
)
def test_a_wrong_fit_is_caught_even_if_it_is_the_prior(model, fit, quantity, sign):
    report = calibrate(model, fit)
    assert report.verdict == "disagree"
    assert sign * report.table.error[quantity] > 0.2


@pytest.mark.parametrize(
    "noise",
    [
        lambda rng: np.random.default_rng(1).standard_normal(4000),
        lambda rng: np.tile(rng.standard_normal(100), (4, 1)),
    ],
)
def test_a_fixed_or_a_shared_seed_is_no_miscalibration(model, noise):
    assert calibrate(model, lambda data, rng: {"mu": data["y"].sum() / 4 + noise(rng) / 2}).verdict == "agree"


def test_chains_too_short_to_judge_are_inconclusive(model):
    report = calibrate(model, fitting(rho=0.99, draws=100))
    assert report.verdict == "inconclusive"
    assert "ESS" in report.reason


def test_ties_are_allowed_for():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("z", 0.3), 1, observed=0.0)

    def fit(prior):
        def draws(data, rng):
            odds = prior / (1 - prior) * np.exp(data["y"] - 0.5)
            return {"z": (rng.random((1, 80)) < odds / (1 + odds)).astype(int)}

        return draws

    assert calibrate(model, fit(0.3)).verdict == "agree"
    assert calibrate(model, fit(0.6)).verdict == "disagree"


@pytest.mark.slow
def test_fits_that_raise_are_counted(model):
    def failing(limit):
        def fit(data, rng):
            if data["y"][0] > limit:
                raise FloatingPointError("too far")
            return fitting()(data, rng)

        return fit

    seldom, often = calibrate(model, failing(3.9)), calibrate(model, failing(1))
    assert (seldom.verdict, often.verdict) == ("agree", "inconclusive")
    for report in (seldom, often):
        assert f"{report.settings['failures']} of " in report.findings[0]
        assert "FloatingPointError('too far') at y = " in report.findings[0]
    with pytest.raises(bw.BothwaysError, match="every fit failed: fit raised FloatingPointError"):
        calibrate(model, failing(-np.inf))


@pytest.mark.parametrize("made", [{"nu": np.zeros((1, 50))}, {"mu": np.zeros((1, 50, 2))}, None])
def test_unusable_draws_are_an_error_that_names_the_fit_and_the_data(model, made):
    with pytest.raises(bw.BothwaysError, match="fit returned draws that cannot be used, at y = "):
        calibrate(model, lambda data, rng: made)


def test_any_executor_gives_the_same_report(model):
    distributed = pytest.importorskip("distributed")
    here = calibrate(model, fitting(), tolerance=0.4)
    with ThreadPoolExecutor(2) as threads:
        assert calibrate(model, fitting(), tolerance=0.4, executor=threads) == here
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        assert calibrate(model, fitting(), tolerance=0.4, executor=client) == here


@pytest.mark.slow
def test_the_default_fit_follows_its_data_and_forgets_the_last_fit(model):
    fit = DefaultFit(model, lambda draws: draws.count >= 200)
    with interpreting():
        first, other, again = (
            fit({"y": np.full(3, y)}, np.random.default_rng(1)).posterior["mu"] for y in (4.0, -4.0, 4.0)
        )
        assert "PyMC's sampler" in calibrate(model, None, max_seconds=1).title
    assert first.shape == (1, 200)
    assert (first.mean(), first.std(), other.mean()) == pytest.approx((3, 0.5, -3), abs=0.2)
    assert np.array_equal(first, again)


def test_the_band_holds_as_often_as_it_says():
    low, high = band(200, 0.9)
    counts = np.random.default_rng(1).multinomial(200, np.full(50, 0.02), 20_000).cumsum(axis=1)
    assert 0.89 < ((low[1:] <= counts) & (counts <= high[1:])).all(axis=1).mean() < 0.92


def test_a_saved_report_plots_ranks_that_leave_the_band(model, tmp_path):
    calibrate(model, fitting(shift=1)).save(tmp_path / "report.json")
    report = bw.Report.load(tmp_path / "report.json")
    assert any(axes.get_xlabel() == "rank of the true mu" for axes in report.plot().axes)
    pyplot.close("all")
    panel = report._panels[0]
    assert (np.abs(panel["gap"]) > np.abs(panel["band"]).max(axis=0)).any()
