import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import pymc as pm
import pytest
from scipy import stats

import bothways as bw

from specimens import faults
from specimens.problems import ASIA, FRED, MIDGE, MODELS


@cache
def own_problems():
    """A family and a distribution that no worker can import, as in a script or a notebook."""

    @dataclass(frozen=True)
    class Streak:
        __qualname__ = "Streak"  # As cloudpickle shortens it.
        wins: int

    @bw.solve.register
    def _(problem: Streak):
        return bw.Exact(posterior={"p": stats.beta(3 + problem.wins, 3)})

    @bw.build_model.register
    def _(problem: Streak):
        with pm.Model() as model:
            pm.Bernoulli("won", pm.Beta("p", 3, 3), observed=[1] * problem.wins)
        return model

    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("mu"), logp=lambda y, mu: -1.5 * (y - mu) ** 2, observed=4.0)
    return Streak(4), bw.Claim(model, {"mu": stats.norm(3, 0.5)})


def problems():
    wrong, impossible = faults.rate_given_for_scale(True), ASIA.given(lung="yes", either="no")
    return [
        MIDGE,
        impossible,
        FRED,
        wrong,
        MODELS / "beta_binomial.toml",
        "absent.toml",
        *own_problems(),
        MIDGE,
    ]


@cache
def here():
    return bw.check_many(problems(), seed=1)


@pytest.mark.slow
def test_one_problems_error_does_not_lose_the_others():
    outcomes = ["error" if report.error else report.verdict for report in here()]
    assert outcomes == ["agree", "error", "agree", "disagree", "agree", "error", *["agree"] * 3]
    assert here()[1].verdict == "inconclusive" and "absent.toml" in here()[5].error


@pytest.mark.slow
def test_alpha_is_shared_and_each_problem_has_its_own_seed():
    first, last = here()[0], here()[-1]
    assert first.settings["alpha"] == 0.001 / 9
    assert first != last
    assert bw.check(MIDGE, seed=last.settings["seed"], alpha=0.001 / 9) == last


@pytest.mark.parametrize("kind", ["threads", "processes"])
@pytest.mark.slow
def test_local_executors_give_the_same_reports(kind):
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(3) if kind == "threads" else ProcessPoolExecutor(2, spawn) as executor:
        assert bw.check_many(problems(), seed=1, executor=executor) == here()


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_reports():
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        assert bw.check_many(problems(), seed=1, executor=client) == here()


def test_each_report_is_written_as_it_finishes(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bw.check_many([MODELS / "fred.toml", interrupt], seed=1, out=tmp_path / "reports")
    assert bw.Report.load(tmp_path / "reports" / "1-fred.json").verdict == "agree"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"out": 5}, "out must be the path of a folder"),
        ({"out": MODELS / "fred.toml"}, "cannot be made a folder"),
        ({"executor": 4}, "executor must be"),
        ({"executor": ThreadPoolExecutor}, "executor must be"),
        ({"problems": {"fred": FRED}}, "not a dict"),
        ({"problems": FRED}, "for one problem, use check"),
        ({"alpha": None}, "alpha"),
    ],
)
def test_a_bad_argument_is_refused_before_any_check(arguments, words):
    with pytest.raises(bw.BothwaysError, match=words):
        bw.check_many(**{"problems": [lambda: pytest.fail("a check began")], **arguments})


def test_a_report_that_could_not_be_saved_is_found_before_any_check(tmp_path):
    (tmp_path / "2-fred.json").mkdir()
    with pytest.raises(bw.BothwaysError, match=r"2-fred\.json: cannot be written \(it is a folder"):
        bw.check_many([lambda: pytest.fail("a check began"), MODELS / "fred.toml"], out=tmp_path)


@pytest.mark.slow
def test_a_bare_model_is_checked_and_not_called():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 2, 2), observed=3)
    assert [report.verdict for report in bw.check_many([model], seed=1)] == ["agree"]
