"""``check`` and ``compare`` on a model that ``solve`` refuses. They can disagree, and never agree."""

import json

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from matplotlib import pyplot

import bothways as bw
from bothways._cli import main

SHAPE = (4, 500)
REFUSED = {"max_bytes": 1}
PASSED = "solve has no exact answer, but the draws pass the tests that need only the density"


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 3)
        pm.Poisson("y", rate, observed=[1, 4, 2])
        pm.Deterministic("total", pm.Normal("x", rate, 0.3) + pm.Poisson("k", 4))
    return model


def exact_draws(shape=SHAPE, seed=0):
    rng = np.random.default_rng(seed)
    rate, k = rng.gamma(9, 1 / 6, shape), rng.poisson(4, shape)
    x = rng.normal(rate, 0.3)
    return {"rate": rate, "x": x, "k": k, "total": x + k}


@pytest.fixture(scope="module")
def report(model):
    return bw.compare(model, exact_draws(), **REFUSED)


def test_right_draws_are_inconclusive_and_the_report_says_why(report):
    assert (report.verdict, report.reason, report.bound) == ("inconclusive", PASSED, np.inf)
    passed, refusal = report.findings
    assert all(words in passed for words in ("chains' health", "model's density", "total is its formula"))
    assert "max_bytes=1; raise it" in refusal and "calibrate" in report.advice


@pytest.mark.slow
def test_no_tolerance_earns_agreement(model):
    assert bw.compare(model, exact_draws(), tolerance=1e6, **REFUSED).verdict == "inconclusive"


FAULTS = {
    "a lost Jacobian": lambda d: {"rate": d["rate"] * 8 / 9, "x": d["x"] - d["rate"] / 9},
    "a lost dependence": lambda d: {"rate": d["rate"][::-1]},
    "outside the support": lambda d: {"rate": np.where(np.arange(500) == 7, -1, d["rate"])},
    "a fractional count": lambda d: {"k": d["k"] + 0.25},
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_wrong_draws_disagree(model, fault):
    draws = {name: values for name, values in exact_draws().items() if name != "total"}
    report = bw.compare(model, draws | fault(draws), **REFUSED)
    assert report.verdict == "disagree" and "sampler is at fault" in report.advice


def test_a_column_that_is_not_its_formula_disagrees(model):
    draws = exact_draws()
    report = bw.compare(model, draws | {"total": draws["x"]}, **REFUSED)
    assert report.verdict == "disagree" and "its formula gives" in report.reason


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (lambda x: x + np.arange(4)[:, None], "R-hat"),
        (lambda x: 0 * x + 0.5, "never changed"),
        (lambda x: np.where(np.arange(500) == 7, np.nan, x), "NaN"),
    ],
)
def test_unhealthy_chains_contradict_nothing(model, x, words):
    draws = exact_draws()
    report = bw.compare(model, {"rate": draws["rate"], "k": draws["k"], "x": x(draws["x"])}, **REFUSED)
    assert report.verdict == "inconclusive" and words in report.reason


def test_chosen_variables_are_only_known_to_be_healthy(model):
    report = bw.compare(model, {"x": exact_draws()["x"]}, variables="x", **REFUSED)
    assert report.verdict == "inconclusive" and "could not be checked" in report.reason
    assert report.findings[0] == "Passed: the chains' health."


@pytest.mark.slow
def test_check_takes_the_users_sampler_and_puts_a_contradiction_to_a_second_round(model):
    def right(model, draws, chains, seed):
        return exact_draws((chains, draws), seed)

    def wide(model, draws, chains, seed):
        exact = right(model, draws, chains, seed)
        return {"rate": exact["rate"], "k": exact["k"], "x": 1.3 * exact["x"] - 0.3 * exact["rate"]}

    reports = [bw.check(model, sampler=sampler, seed=1, **REFUSED) for sampler in (right, wide)]
    assert [(r.verdict, r.settings["rounds"]) for r in reports] == [("inconclusive", 1), ("disagree", 2)]


@pytest.mark.slow
def test_check_runs_pymc():
    with pm.Model() as model:
        pm.Normal("x", shape=2)
    report = bw.check(model, seed=1, **REFUSED)
    assert report.reason == PASSED and report.settings["sampler"].startswith("PyMC")


@pytest.mark.slow
@pytest.mark.parametrize("is_healthy", [True, False])
def test_the_report_prints_saves_loads_and_plots(model, report, is_healthy, tmp_path):
    report = report if is_healthy else bw.compare(model, exact_draws((4, 10)), **REFUSED)
    for ending in ("json", "html", "nc"):
        report.save(tmp_path / f"report.{ending}")
    loaded = bw.Report.load(tmp_path / "report.json")
    assert loaded == report and str(loaded) == str(report) and "Why solve refused" in str(report)
    assert "Why solve refused" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with xr.open_dataset(tmp_path / "report.nc", group="posterior", engine="h5netcdf") as saved:
        assert saved["rate"].shape == report.draws["posterior"]["rate"].shape
    for each in (report, loaded):
        pyplot.close(figure := each.plot("rate" if is_healthy else None))
        if is_healthy:
            rows = [row.get_text() for row in figure.axes[0].get_yticklabels()]
            assert rows and all("rate" in row or row.endswith("...") for row in rows)
        else:
            assert "too few" in figure.subfigs[0].texts[0].get_text()


def test_the_command_reports_and_exits_as_inconclusive(tmp_path, capsys):
    script, table = tmp_path / "model.py", tmp_path / "draws.csv"
    script.write_text('import pymc as pm\nwith pm.Model() as model:\n    pm.Normal("x")\n')
    np.savetxt(table, np.random.default_rng(0).normal(size=2000), header="x", comments="")
    assert main(["compare", str(script), str(table), "--max-bytes", "1", "--json"]) == 3
    assert json.loads(capsys.readouterr().out)["reason"] == PASSED


def test_an_improper_posterior_is_inconclusive_and_is_named():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + pm.Flat("b"), observed=0.0)
    rng = np.random.default_rng(0)
    a = rng.normal(size=SHAPE).cumsum(axis=1)
    report = bw.compare(model, {"a": a, "b": rng.normal(-a)})
    assert report.verdict == "inconclusive" and "improper" in report.findings[-1]


@pytest.mark.slow
def test_a_model_that_stops_the_sampler_too_gets_a_report():
    with pm.Model() as model:
        pm.Flat("x")
    report = bw.check(model, seed=1)
    assert report.verdict == "inconclusive" and "improper" in report.findings[-1]


def test_right_draws_of_a_point_mass_are_not_contradicted():
    with pm.Model() as model:
        pm.Censored("x", pm.Normal.dist(), lower=0, upper=None, default_transform=None)
    report = bw.compare(model, {"x": np.random.default_rng(0).normal(size=SHAPE).clip(0)})
    assert report.verdict == "inconclusive" and "lie on a point mass" in report.reason


def test_an_angle_has_no_mode_a_turn_away():
    with pm.Model() as model:
        pm.VonMises("x", 0, 2)
    assert (
        bw.compare(model, {"x": np.random.default_rng(0).vonmises(0, 2, SHAPE)}, **REFUSED).reason == PASSED
    )


MALFORMED = {
    "NaN": lambda x: pm.Potential("p", np.nan * x.sum()),
    "impossible data": lambda x: pm.Poisson("y", pm.math.exp(x[0]), observed=-1),
    "out of range": lambda x: pm.Normal("y", x[pm.Data("i", [0, 5])], observed=[1.0, 2.0]),
}


@pytest.mark.parametrize("part", MALFORMED.values(), ids=MALFORMED)
def test_a_model_with_no_density_raises(part):
    with pm.Model() as model:
        part(pm.Normal("x", shape=2))
    with pytest.raises(bw.BothwaysError, match="no draws can be judged"):
        bw.compare(model, {"x": np.random.default_rng(0).normal(size=(*SHAPE, 2))}, **REFUSED)
    with pytest.raises(bw.BothwaysError, match="no draws can be judged"):
        bw.check(model, **REFUSED)


def test_impossible_data_raise():
    with pm.Model() as model:
        pm.Bernoulli("y", 0 * pm.Bernoulli("x", 0.5), observed=1)
    with pytest.raises(bw.ImpossibleEvidence):
        bw.compare(model, {"x": np.zeros(SHAPE, int)})


WIDE_FAULTS = {
    "none": lambda x: x,
    "one element is shifted": lambda x: x + 0.5 * (np.arange(250) == 217),
    "all are faintly shifted": lambda x: x + 0.05,
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", WIDE_FAULTS)
def test_a_fault_is_found_among_hundreds_of_coupled_dimensions(fault):
    """Each element is half of the one before, plus a step from Student's t."""
    with pm.Model() as model:
        x = pm.Flat("x", shape=250)
        pm.Potential("steps", pm.logp(pm.StudentT.dist(5), x - 0.5 * pm.math.concatenate([[0], x[:-1]])))
    x = np.random.default_rng(0).standard_t(5, (4, 500, 250))
    for i in range(1, 250):
        x[..., i] += x[..., i - 1] / 2
    report = bw.compare(model, {"x": WIDE_FAULTS[fault](x)}, **REFUSED)
    assert report.reason == PASSED if fault == "none" else report.verdict == "disagree"
