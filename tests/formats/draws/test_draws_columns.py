"""Which columns of someone's draws are parameters, which are weights, and which only describe the run."""

import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bothways as bw
from bothways._core.draws import Variable
from bothways._formats.draws.reading import read

MU = {"mu": Variable()}
NORMAL = np.random.default_rng(3).normal(size=400)


@pytest.mark.parametrize("heading", ["X", "X.1", "...1", "Unnamed: 0", "obs"])
@pytest.mark.parametrize("numbers", [np.arange(1, 401), np.tile(np.arange(0, 1000, 10), 4)])
def test_row_numbers_are_no_parameter(tmp_path, heading, numbers):
    pd.DataFrame({heading: numbers, "mu": NORMAL}).to_csv(tmp_path / "d.csv")
    assert list(read(tmp_path / "d.csv", MU).posterior) == ["mu"]


def test_counts_and_the_models_variables_are_not_row_numbers():
    counts = np.random.default_rng(3).poisson(500, 400)
    assert list(read(pd.DataFrame({"X": counts, "mu": NORMAL}), MU).posterior) == ["mu", "X"]
    assert read(pd.DataFrame({"X": range(400)}), {"X": Variable()}).count == 400


def test_an_unnamed_column_of_fractions_is_not_dropped(tmp_path):
    (tmp_path / "d.csv").write_text(",mu\n0.5,1\n0.25,2\n")
    with pytest.raises(bw.BothwaysError, match="line 1: column 1 has no name"):
        bw.read_draws(tmp_path / "d.csv")


@pytest.mark.parametrize("index", [True, False])
def test_the_column_numbers_of_pandas_are_no_draw(tmp_path, index):
    pd.DataFrame([[0.5, 1.5], [2.5, 3.5]]).to_csv(tmp_path / "d.csv", index=index)
    assert read(tmp_path / "d.csv", MU, names=["a", "mu"]).posterior["mu"].tolist() == [[1.5, 3.5]]


def test_only_the_posterior_of_an_arviz_table_holds_parameters(tmp_path):
    table = pd.DataFrame({"chain": np.repeat([0, 1], 200), "draw": np.tile(range(200), 2)})
    table["posterior", "mu"] = NORMAL
    table["sample_stats", "elapsed"] = np.linspace(0, 9, 400)
    table["sample_stats", "diverging"] = np.arange(400) < 3
    table["log_likelihood", "y[0]", 0] = table["log_likelihood", "y[1]", 1] = -(NORMAL**2)
    table.to_csv(tmp_path / "d.csv")
    for source in (table, tmp_path / "d.csv"):
        draws = read(source, MU)
        assert (list(draws.posterior), draws.shape, draws.divergences) == (["mu"], (2, 200), 3)


@pytest.mark.parametrize("name", ["log_w", "log_weight", "logwt", "sample_weight"])
def test_a_stan_variable_is_a_weight_only_on_request(tmp_path, name):
    path = tmp_path / "fit.csv"
    path.write_text(f"# stan_version_major = 2\nlp__,mu,{name}\n-1,0.5,0.25\n-2,1.5,0.75\n")
    for source in (path, bw.read_draws(path)):
        draws = read(source, MU)
        assert draws.log_weights is None and name in draws.posterior
    assert read(path, MU, names={name: "log_weight"}).log_weights.tolist() == [[0.25, 0.75]]


def test_log_w_in_a_table_is_a_weight_unless_the_table_shows_otherwise():
    table = pd.DataFrame({"mu": np.exp(NORMAL), "log_w": NORMAL[::-1]})
    assert read(table, MU).log_weights is not None
    for other in (table.assign(lp__=-1.0), table.assign(log_w=NORMAL)):
        draws = read(other, MU)
        assert draws.log_weights is None and "log_w was read as a variable" in draws.notes[0]


def dead_points(live=1500, deaths=15_000):
    """A perfect nested run: mu is uniform on (0, 1), and the log likelihood is -20 mu."""
    rng = np.random.default_rng(3)
    alive, births, rows = rng.random(live), np.full(live, -np.inf), []
    for _ in range(deaths):
        worst = alive.argmax()
        rows.append((alive[worst], births[worst]))
        births[worst], alive[worst] = -20 * alive[worst], alive[worst] * rng.random()
    mu, born = np.array([*rows, *zip(alive, births, strict=True)]).T
    return pd.DataFrame({"mu": mu, "logL": -20 * mu, "logL_birth": born})


def test_dead_points_are_weighted_by_their_births():
    points = dead_points().sample(frac=1, random_state=0)
    assert list(read(points, MU).posterior) == ["mu"]
    for scale, verdict in [(1 / 20, "agree"), (1 / 12, "disagree")]:
        assert bw.compare(bw.Claim(None, {"mu": stats.expon(scale=scale)}), points).verdict == verdict
    with pytest.raises(bw.BothwaysError, match="weights cannot be found"):
        read(points.drop(columns="logL"), MU)


def test_a_log_likelihood_is_set_apart_only_in_a_weighted_run():
    table = pd.DataFrame({"mu": NORMAL, "logL": np.sort(NORMAL)})
    assert list(read(table, MU).posterior) == ["mu", "logL"]
    assert list(read(table.assign(weight=0.5), MU).posterior) == ["mu"]


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_store(tmp_path, version):
    pytest.importorskip("zarr")
    axes, mu = ("chain", "draw"), NORMAL.reshape(2, -1)
    groups = {
        "posterior": xr.Dataset({"mu": (axes, mu)}),
        "sample_stats": xr.Dataset({"diverging": (axes, mu > 2)}),
    }
    xr.DataTree.from_dict(groups).to_zarr(tmp_path / "fit", zarr_format=version)
    draws = read(tmp_path / "fit", MU)
    assert (draws.posterior["mu"].tolist(), draws.divergences) == (mu.tolist(), (mu > 2).sum())


def test_a_folder_that_cannot_be_read_says_why(tmp_path, monkeypatch):
    with pytest.raises(bw.BothwaysError, match="is a folder, and no Zarr store"):
        bw.read_draws(tmp_path)
    (tmp_path / "zarr.json").write_text("{")
    with pytest.raises(bw.BothwaysError, match="Zarr store"):
        bw.read_draws(tmp_path)
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(bw.BothwaysError, match="pip install zarr"):
        bw.read_draws(tmp_path)


@pytest.mark.parametrize("log_weights", [None, [0.0, -1.0, -2.0]])
@pytest.mark.parametrize("weights", [[2, 1, 3], [0.2, 0.1, 0.3]])
def test_a_table_of_weights_alone_is_refused(weights, log_weights):
    with pytest.raises(bw.BothwaysError, match="the draws hold no variables, only weights"):
        bw.read_draws(pd.DataFrame({"weight": weights}), log_weights=log_weights)
