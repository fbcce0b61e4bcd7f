import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache

import faults
import pytest
from specimens import ASIA, FRED, MIDGE, MODELS

import bothways as bw


def problems():
    wrong, impossible = faults.rate_given_for_scale(True), ASIA.given(lung="yes", either="no")
    return [MIDGE, impossible, FRED, wrong, MODELS / "beta_binomial.toml", "absent.toml", MIDGE]


@cache
def here():
    return bw.check_many(problems(), seed=1)


def test_one_problems_error_does_not_lose_the_others():
    outcomes = ["error" if report.error else report.verdict for report in here()]
    assert outcomes == ["agree", "error", "agree", "disagree", "agree", "error", "agree"]
    assert here()[1].verdict == "inconclusive" and "absent.toml" in here()[5].error


def test_alpha_is_shared_and_each_problem_has_its_own_seed():
    first, last = here()[0], here()[-1]
    assert first.settings["alpha"] == 0.001 / 7
    assert first != last
    assert bw.check(MIDGE, seed=last.settings["seed"], alpha=0.001 / 7) == last


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_local_executors_give_the_same_reports(kind):
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(3) if kind == "threads" else ProcessPoolExecutor(2, spawn) as executor:
        assert bw.check_many(problems(), seed=1, executor=executor) == here()


def test_a_dask_cluster_gives_the_same_reports():
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        assert bw.check_many(problems(), seed=1, executor=client.get_executor()) == here()


def test_each_report_is_written_as_it_finishes(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bw.check_many([MODELS / "fred.toml", interrupt], seed=1, out=tmp_path / "reports")
    assert bw.Report.load(tmp_path / "reports" / "1-fred.json").verdict == "agree"
