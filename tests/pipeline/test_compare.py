"""Anyone's draws, in any container."""

import tracemalloc

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bothways as bw
from bothways import _cli
from bothways._core import containers

from specimens.problems import FRED, MIDGE, MODELS, ar1, midge_draws

DRAWS = midge_draws(ar1(0, 0.3))
QUIET = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1, "cores": 1, "chains": 4}


def test_every_container_gives_the_same_report(tmp_path):
    dataset = containers.dataset(DRAWS)
    container = containers.container({"posterior": dataset})
    container.to_netcdf(str(tmp_path / "draws.nc"), engine="h5netcdf")
    dataset.to_netcdf(tmp_path / "flat.nc", engine="h5netcdf")
    forms = [dataset, dataset.transpose(), container, xr.DataTree.from_dict({"posterior": dataset})]
    forms += [tmp_path / "draws.nc", str(tmp_path / "flat.nc"), {"mu": DRAWS["mu"].tolist()}]
    assert all(bw.compare(MIDGE, form) == bw.compare(MIDGE, DRAWS) for form in forms)


def test_network_draws_may_be_indices_or_labels():
    posterior = bw.sample(FRED, seed=1)["posterior"]
    labels = {name: np.array(FRED.states[name])[posterior[name]] for name in posterior.data_vars}
    assert bw.compare(FRED, labels) == bw.compare(FRED, posterior)
    bw.compare(FRED, labels).require_agreement()


@pytest.mark.parametrize("method", ["NUTS", "Metropolis", "Slice", "nutpie"])
@pytest.mark.slow
def test_real_samplers_agree_with_the_right_answer_and_not_with_a_wrong_one(method):
    with bw.build_model(MIDGE):
        if method == "nutpie":
            pytest.importorskip("nutpie")
            draws = pm.sample(nuts_sampler="nutpie", **QUIET)
        else:
            draws = pm.sample(3000 if method == "Metropolis" else 1000, step=getattr(pm, method)(), **QUIET)
    report = bw.compare(MIDGE, draws)
    report.require_agreement()
    assert report.divergences == (0 if method in ("NUTS", "nutpie") else None)
    assert bw.compare(bw.GaussianMean(MIDGE.data + 0.015, noise_sd=0.13), draws).verdict == "disagree"


def test_one_chain_of_a_numpy_sampler():
    rng, mu, chain = np.random.default_rng(0), 1.8, []

    def log_joint(mu):
        return -(((MIDGE.data - mu) / 0.13) ** 2).sum() / 2 - ((mu - 1.9) / 0.95) ** 2 / 2

    for step in rng.normal(0, 0.1, 12_000):
        mu += step * (-rng.exponential() < log_joint(mu + step) - log_joint(mu))
        chain.append(mu)
    bw.compare(MIDGE, {"mu": [chain]}).require_agreement()


@pytest.mark.parametrize(("count", "verdict"), [(3, "agree"), (300, "inconclusive")])
def test_divergences_are_reported_and_many_forbid_agreement(count, verdict):
    diverging = np.arange(4000).reshape(4, 1000) < count
    report = bw.compare(MIDGE, {"posterior": DRAWS, "sample_stats": {"diverging": diverging}})
    assert (report.verdict, report.divergences) == (verdict, count)
    assert f"{count} divergences" in str(report)


def test_predictive_draws_are_tested_when_present_and_listed_when_absent():
    noise = 0.13 * ar1(1, 0)
    assert "predictive draws" in " ".join(bw.compare(MIDGE, DRAWS).untested)
    bw.compare(MIDGE, {**DRAWS, "y_new": DRAWS["mu"] + noise}).require_agreement()
    assert bw.compare(MIDGE, {**DRAWS, "y_new": DRAWS["mu"] + 1.2 * noise}).verdict == "disagree"


@pytest.mark.parametrize(
    ("problem", "draws", "words"),
    [
        (MIDGE, {"Mu": DRAWS["mu"]}, "lack a variable.*'mu'"),
        (MIDGE, {"mu": 1.8}, r"draws\[None\]"),
        (MIDGE, {"mu": np.zeros((4, 100, 2))}, "shape"),
        (MIDGE, 1.8, "not a float"),
        (MIDGE, {"mu": np.zeros((4, 0))}, "no draws"),
        (MIDGE, "absent.nc", "absent.nc"),
        (FRED, {"Burglar": [[0, 2]], "Earthquake": [[0, 1]]}, "numbered 0 to 1"),
        (FRED, {"Burglar": [["yes", "No"]], "Earthquake": [[0, 1]]}, "did you mean 'no'"),
        (FRED, {"Burglar": [[True, False]], "Earthquake": [[0, 1]]}, "True or False"),
    ],
)
def test_bad_draws_name_the_cause(problem, draws, words):
    with pytest.raises(bw.BothwaysError, match=words):
        bw.compare(problem, draws)


LINE = bw.LinearRegression(
    [-2, -1, 0, 1, 2], [1, 3, 3, 3, 5], intercept=True, variance_shape=0.001, variance_scale=0.001
)


def test_real_output_gets_its_known_verdict(shared):
    def files(name):
        return sorted((shared / "draws" / name).iterdir())

    report = bw.compare(bw.BetaBinomial(2, 10), files("stan_bernoulli_warmup"), names={"theta": "p"})
    assert (report.verdict, report.settings["draws"]) == ("inconclusive", 1000)
    for scale in ({"sigma": "sd"}, {"tau": "precision"}):
        bw.compare(
            LINE, files("jags_line"), names={"alpha": "w[0]", "beta": "w[1]", **scale}
        ).require_agreement()
    claim = bw.Claim(None, {"x": stats.multivariate_normal([0, 0], [[1, -0.9], [-0.9, 1]])})
    bw.compare(claim, files("cobaya_weighted"), names={"x0": "x[0]", "x1": "x[1]"}).require_agreement()


@pytest.mark.slow
def test_a_subset_is_judged_alone_and_the_report_says_so():
    w = bw.solve(LINE).posterior["w"].rvs((4, 1000), random_state=0)
    for draws in ({"w": w}, {"w": w, "variance": 100 + ar1(0, 0)}):
        report = bw.compare(LINE, draws, variables=["w"])
        assert report.verdict == "agree" and "the marginal of variance" in " ".join(report.untested)
        assert "Only these variables were judged: w." in report.findings
        assert list(report.distances.index) == ["w[0]", "w[1]"] and "<img" in report._repr_html_()
    assert bw.compare(LINE, {"w": w + 1}, variables="w").verdict == "disagree"
    for variables, words in (
        (None, "lack a variable, 'variance'"),
        (["W"], "did you mean 'w'"),
        ([], "at least one"),
    ):
        with pytest.raises(bw.BothwaysError, match=words):
            bw.compare(LINE, {"w": w}, variables=variables)


def test_the_command_takes_several_files_names_and_a_burn_in(tmp_path, capsys):
    files = [str(tmp_path / f"chain{i}.txt") for i in range(4)]
    for file, chain in zip(files, DRAWS["mu"], strict=True):
        np.savetxt(file, np.append(np.linspace(9, 2, 50), chain), header="length")
    command = ["compare", str(MODELS / "gaussian_mean.toml"), *files]
    assert _cli.main(command) == 2
    assert "they have length, and the model has mu" in capsys.readouterr().err
    assert _cli.main([*command, "--name", "length=mu"]) != 0
    assert _cli.main([*command, "--name", "length=mu", "--burn-in", "50", "--variable", "mu"]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(4, 1000, 250), (4, 25_000, 10), (4, 250_000, 1)])
def test_judging_takes_under_ten_times_the_memory_of_the_draws(shape):
    draws = np.random.default_rng(0).normal(size=shape)
    claim = bw.Claim(None, {"x": stats.norm(np.zeros(shape[2]))}, independent=shape[2] > 1)
    bw.compare(claim, {"x": draws[:, :100]})  # Imports take memory too.
    tracemalloc.start()
    try:
        assert bw.compare(claim, {"x": draws}).verdict == "agree"
        assert tracemalloc.get_traced_memory()[1] < 10 * draws.nbytes
    finally:
        tracemalloc.stop()
