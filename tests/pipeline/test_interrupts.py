"""Ctrl-C ends the whole run, and nothing that it cut short is judged. Work is counted, and never timed."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import Apply, Op

import bothways as bw
from bothways._core import interrupts
from bothways._core.interrupts import interruptible
from bothways._pipeline.executors import results_as_finished
from bothways._sampled.sampler import _maximum
from bothways._sampled.whitening import Whitened

from specimens.problems import MODELS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

PATIENCE = 120  # Seconds, after which a test that waits for something has failed.


@pytest.fixture(autouse=True)
def as_in_a_terminal():
    """A background job starts with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


def press():
    signal.raise_signal(signal.SIGINT)


def throw():
    raise KeyboardInterrupt


def wait_until(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


class Counter(Op):
    """A term of zero in a log density, which counts its evaluations and does something at one of them."""

    count, at, action = 0, 0, None  # On the class, which a compiler does not copy.

    def make_node(self, x):
        return Apply(self, [x], [pt.dscalar()])

    def perform(self, node, inputs, outputs):
        Counter.count += 1
        if Counter.count == Counter.at:
            Counter.action()
        outputs[0][0] = np.zeros(())


def counting_model(at, action):
    Counter.count, Counter.at, Counter.action = 0, at, action
    with pm.Model() as model:
        level = pm.Normal("level")
        pm.Normal("y", level, observed=0.5)
        pm.Potential("counted", Counter()(level))
    return model


def test_a_library_that_catches_keyboard_interrupts_does_not_catch_ctrl_c():
    begun = []
    with pytest.raises(KeyboardInterrupt), interruptible():
        for chain in range(4):
            begun.append(chain)
            with suppress(KeyboardInterrupt):
                press()
    assert begun == [0]


@pytest.mark.parametrize("afterwards", [lambda: "half a run", lambda: 1 / 0], ids=["a result", "an error"])
def test_whatever_is_made_of_ctrl_c_the_block_ends_in_it(afterwards):
    with pytest.raises(KeyboardInterrupt), interruptible(), interruptible():
        with suppress(BaseException):
            press()
        afterwards()


def test_a_lost_interrupt_is_raised_again(monkeypatch):
    monkeypatch.setattr(interrupts, "REPEAT_SECONDS", 0.3)
    reached = []
    with pytest.raises(KeyboardInterrupt), interruptible():
        with suppress(BaseException):
            press()
        with suppress(AssertionError):
            wait_until(lambda: False)
        reached.append("the end")
    assert not reached


def test_nested_blocks_give_back_the_programs_handler_and_leave_no_timer():
    def own(number, frame):
        raise KeyboardInterrupt

    def nested(action):
        with interruptible(), interruptible():
            return action()

    before = signal.signal(signal.SIGINT, own)
    try:
        with pytest.raises(KeyboardInterrupt):
            nested(partial(signal.raise_signal, signal.SIGINT))
        assert signal.getsignal(signal.SIGINT) is own
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(nested, partial(signal.getsignal, signal.SIGINT)).result() is own
        assert all(t.finished.is_set() for t in threading.enumerate() if isinstance(t, threading.Timer))
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_program_that_handles_ctrl_c_itself_is_not_interrupted():
    heard = []
    signal.signal(signal.SIGINT, lambda *_: heard.append("once"))
    with interruptible():
        press()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    assert heard == ["once"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Numba will use object mode")
@pytest.mark.parametrize(("action", "chains"), [(press, 4), (throw, 4), (throw, 1)])
def test_no_chain_of_pymc_runs_on(action, chains):
    """Tuning alone takes over a thousand evaluations in each chain."""
    with pytest.raises(KeyboardInterrupt):
        bw.sample(counting_model(700, action), sampler="pymc", draws=100, chains=chains, seed=1)
    assert 700 <= Counter.count < 760


@pytest.mark.parametrize("action", [press, throw])
def test_an_optimiser_that_is_cut_short_gives_no_optimum(action):
    calls = []

    def quartic(x):
        calls.append(x)
        if len(calls) == 5:
            action()
        return -((x - 3) ** 4).sum(axis=1), -4 * (x - 3) ** 3

    with pytest.raises(KeyboardInterrupt):
        _maximum(Whitened(quartic, np.zeros(1), np.eye(1)))
    assert len(calls) == 5


@pytest.mark.slow
def test_nutpie_is_cancelled(monkeypatch):
    nutpie, jobs = pytest.importorskip("nutpie"), []

    def sample(*args, real=nutpie.sample, **options):
        jobs.append(real(*args, **options))
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        return jobs[0]

    monkeypatch.setattr(nutpie, "sample", sample)
    with pm.Model() as model:
        pm.Normal("x")
    with pytest.raises(KeyboardInterrupt):
        bw.sample(model, sampler="nutpie", draws=2_000_000, seed=1)
    assert jobs[0].is_finished


@pytest.mark.slow
def test_calibration_ends_though_the_fit_catches_ctrl_c():
    fits = []

    def fit(data, rng):
        fits.append(data)
        with suppress(KeyboardInterrupt):  # As pm.sample does.
            if len(fits) == 3:
                press()
        return {"p": rng.random((1, 100))}

    with pytest.raises(KeyboardInterrupt):
        bw.calibrate(bw.BetaBinomial(2, 10), fit, seed=1)
    assert len(fits) == 3


def test_what_a_users_sampler_saves_from_ctrl_c_is_not_judged():
    def sampler(model, draws, chains, seed):
        with suppress(KeyboardInterrupt):  # As pm.sample does.
            press()
        return {"p": np.random.default_rng(seed).beta(3, 9, (chains, draws))}

    with pytest.raises(KeyboardInterrupt):
        bw.check(bw.BetaBinomial(2, 10), sampler=sampler, seed=1)


@contextmanager
def dask(count):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": count, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(processes=False, protocol="inproc://", **options) as client:
        yield client.get_executor(pure=False)


@pytest.mark.parametrize(
    "pool",
    [
        ThreadPoolExecutor,
        pytest.param(
            partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("spawn")),
            marks=pytest.mark.slow,
        ),
        pytest.param(dask, marks=pytest.mark.slow),
    ],
    ids=["threads", "processes", "dask"],
)
def test_tasks_that_have_begun_stop_and_no_other_begins(pool, tmp_path):
    """Only this process is signalled. The executor is the user's, and must still work afterwards."""

    def chain(file, patience=PATIENCE):
        file.write_text("running")
        ending = "stopped"
        try:
            for _ in range(50 * patience):
                with suppress(KeyboardInterrupt):
                    time.sleep(0.02)
            ending = "ran to its end"
        finally:
            file.write_text(ending)

    def states():
        return [file.read_text() for file in tmp_path.iterdir()]

    def press_when_both_run():
        wait_until(lambda: states() == ["running"] * 2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pool(2) as executor:
        threading.Thread(target=press_when_both_run).start()
        with pytest.raises(KeyboardInterrupt):
            list(results_as_finished([partial(chain, tmp_path / str(i)) for i in range(6)], executor))
        assert list(results_as_finished([lambda: "usable"], executor)) == [(0, "usable")]
        wait_until(lambda: set(states()) <= {"stopped", "ran to its end"})
    assert states() == ["stopped"] * 2


def test_an_interrupt_in_a_worker_is_no_failure_of_one_problem():
    with ThreadPoolExecutor(2) as threads, pytest.raises(KeyboardInterrupt):
        bw.check_many([throw, partial(wait_until, bool)], executor=threads)


STUCK = """
import os, pathlib, time
pathlib.Path(f"{os.getpid()}.pid").touch()
try:
    time.sleep(3600)  # Like a compiler, this looks at nothing.
except KeyboardInterrupt:
    pass
import bothways
model = bothways.BetaBinomial(2, 10)
"""


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("jobs", "send", "number", "status"),
    [
        (1, os.killpg, signal.SIGINT, 130),
        (2, os.killpg, signal.SIGINT, 130),
        (2, os.kill, signal.SIGTERM, -signal.SIGTERM),
    ],
)
def test_the_command_ends_with_no_verdict_and_no_orphan(jobs, send, number, status, tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK)
    files = ["stuck.py", "stuck.py", MODELS / "fred.toml"]
    command = [sys.executable, "-m", "bothways", "check", *files, f"--jobs={jobs}", "--out=reports"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, text=True, **pipes) as job:
        try:
            wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == jobs)
            send(job.pid, number)
            out, err = job.communicate(timeout=PATIENCE)
            wait_until(lambda: not any(is_alive(file.stem) for file in tmp_path.glob("*.pid")))
        except BaseException:
            os.killpg(job.pid, signal.SIGKILL)
            raise
    assert (job.returncode, out, list((tmp_path / "reports").iterdir())) == (status, "", [])
    assert number != signal.SIGINT or err == ""
