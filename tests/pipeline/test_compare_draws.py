"""One sampler against another. Its error rates are among the verdict's scenarios."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bothways as bw
from bothways import _cli

from specimens.problems import ar1


def pair(seed, rho=0.0, shape=(4, 1000)):
    x, noise = ar1(seed, 0.2, (2, *shape))
    return {"x": x, "y": rho * x + np.sqrt(1 - rho**2) * noise}


def test_swapping_the_sides_changes_only_the_sign():
    a, b = pair(0), {name: 0.05 + values for name, values in pair(1, shape=(2, 3000)).items()}
    one, other = bw.compare_draws(a, b).table, bw.compare_draws(b, a).table
    np.testing.assert_allclose(one.error, -other.error)
    np.testing.assert_allclose(one[["mcse", "bound", "p_value"]], other[["mcse", "bound", "p_value"]])


def test_both_sides_error_counts():
    a, b = pair(0, shape=(4, 20_000)), pair(1, shape=(4, 50))
    report = bw.compare_draws(a, b)
    assert report.verdict == "inconclusive"
    assert report.table.mcse["mean of x"] == pytest.approx(np.sqrt(1.5 / 200), rel=0.25)


def funnel(seed, *, tied):
    x, noise, other = ar1(seed, 0, (3, 4, 1000))
    return {"x": x, "y": np.exp(x if tied else other) * noise}


def coins(seed, *, lockstep):
    first, second = np.where(ar1(seed, 0, (2, 4, 1000)) > 0, "heads", "tails")
    return {"first": first, "second": first if lockstep else second}


@pytest.mark.parametrize(
    ("a", "right", "wrong"),
    [
        (pair(0, -0.89), pair(1, -0.89), pair(1)),
        (pair(0, 0.999), pair(1, 0.999), pair(1, 0.995)),
        (funnel(0, tied=True), funnel(1, tied=True), funnel(1, tied=False)),
        (coins(0, lockstep=False), coins(1, lockstep=False), coins(1, lockstep=True)),
    ],
)
def test_right_marginals_with_the_wrong_dependence_disagree(a, right, wrong):
    bw.compare_draws(a, right).require_agreement()
    report = bw.compare_draws(a, wrong)
    assert set(report.table.variable[report.table.status == "contradicted"]) == {"dependence"}
    assert report.verdict == "disagree" and "cannot say which" in report.advice and "exact" not in str(report)


def test_one_wrong_pair_among_many_is_found():
    a, b = (np.moveaxis(ar1(seed, 0, (40, 4, 1000)), 0, -1) for seed in (0, 1))
    b[..., 31] = 0.3 * b[..., 7] + np.sqrt(0.91) * b[..., 31]
    assert "x[7] and x[31]" in bw.compare_draws({"x": a}, {"x": b}).reason


def test_heavy_tails_counts_and_constants():
    def draws(seed, scale=1.0, rate=3.0):
        rng = np.random.default_rng(seed)
        z = rng.uniform(1, 2, (4, 1000))
        return {
            "t": scale * rng.standard_cauchy(z.shape),
            "n": rng.poisson(rate, z.shape),
            "one": z * (1 / z),
        }

    bw.compare_draws(draws(0), draws(1)).require_agreement()
    assert bw.compare_draws(draws(0), draws(1, scale=1.4)).verdict == "disagree"
    assert bw.compare_draws(draws(0), draws(1, rate=3.4)).verdict == "disagree"


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        (pair(0), pair(0), "the same chain"),
        (pair(0), {name: values[1:2, :500] for name, values in pair(0).items()}, "the same chain"),
        (pair(0), {**pair(1), "x": np.ones((4, 1000))}, "in b, x never changed"),
        ({**pair(0), "x": np.where(pair(0)["x"] > 3, np.nan, 1.5)}, pair(1), "in a, the draws of x hold NaN"),
        (pair(0), {**pair(1), "divergent__": ar1(0, 0) > 1}, "in b, .* diverged"),
        ({"x": np.ones((4, 1000))}, {"x": np.ones((4, 1000))}, "too few draws left"),
    ],
)
def test_what_shows_nothing_is_inconclusive(a, b, words):
    report = bw.compare_draws(a, b)
    assert report.verdict == "inconclusive" and pd.Series(report.reason).str.contains(words).all()


def test_draws_that_hold_only_remarks_are_inconclusive():
    remarks = np.arange(4000).astype(str).astype(object).reshape(4, 1000) + " seconds"
    report = bw.compare_draws({"time": remarks}, {"time": remarks[::-1]})
    assert report.verdict == "inconclusive"
    assert report.untested == ("time: it holds neither numbers nor states",)


def test_names_labels_and_weights_are_matched_and_the_rest_is_listed():
    def labelled(seed):
        values = np.moveaxis(ar1(seed, 0, (2, 4, 1000)), 0, -1) + np.array([0, 5])
        return xr.Dataset({"x": (("chain", "draw", "crop"), values)}, {"crop": ["oat", "rye"]})

    a = labelled(0).rename(x="theta").assign(extra=lambda d: d.theta.sum("crop"))
    report = bw.compare_draws(a, labelled(1).isel(crop=[1, 0]), names={"theta": "x"})
    assert (report.verdict, report.untested) == ("agree", ("extra: only a has it",))
    assert list(report.distances.index) == ["x[oat]", "x[rye]"]
    with pytest.raises(bw.BothwaysError, match="a has theta, extra, and b has x"):
        bw.compare_draws(a, labelled(1))
    wide = 2 * ar1(2, 0)
    bw.compare_draws(ar1(3, 0), bw.read_draws(wide, log_weights=-3 * wide**2 / 8)).require_agreement()


def test_the_report_has_distances_and_plots_and_can_be_kept(tmp_path):
    a, b = pair(0), {"x": 1.3 * pair(1)["x"], "y": pair(1)["y"]}
    report = pickle.loads(pickle.dumps(bw.compare_draws(a, b)))
    x, other = a["x"].ravel(), b["x"].ravel()
    assert report.distances.kolmogorov["x"] == pytest.approx(stats.ks_2samp(x, other).statistic)
    assert report.distances.wasserstein["x"] == pytest.approx(
        stats.wasserstein_distance(x, other) / other.std()
    )
    assert [axes.get_xlabel() for axes in report.plot(var_names="y").axes] == ["y", "b's ECDF of y"]
    report.save(tmp_path / "two.json")
    assert str(bw.Report.load(tmp_path / "two.json")) == str(report)
    assert bw.compare_draws(a, b, variables=["y"]).verdict == "agree"


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, (name, shift) in enumerate({"a1": 0, "a2": 0, "b": 0, "c": 0.5}.items()):
        pd.DataFrame({"t" if "a" in name else "x": shift + ar1(seed, 0, (3000,))}).to_csv(f"{name}.csv")
    assert (
        _cli.main(["compare-draws", "a1.csv", "a2.csv", "--against", "b.csv", "--name", "t=x", "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["settings"]["chains"] == 2
    assert _cli.main(["compare-draws", "b.csv", "c.csv"]) == 1
    assert _cli.main(["compare-draws", "a1.csv", "a2.csv", "b.csv"]) == 2
    assert "--against" in capsys.readouterr().err
