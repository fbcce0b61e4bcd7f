"""Tasks give the same results in any process, and a failure costs only its own task."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import bothways as bw
from bothways._pipeline.executors import results_as_finished
from bothways._pipeline.workers import Workers


@pytest.fixture(scope="module")
def worker():
    with Workers(1) as workers:
        yield workers


def results(tasks, executor):
    return [result for _, result in sorted(results_as_finished(tasks, executor), key=lambda pair: pair[0])]


def test_a_dead_worker_costs_only_its_own_task(worker):
    before, dead, after = results([os.getpid, partial(os._exit, 1), os.getpid], worker)
    assert "its process died" in str(dead)
    assert isinstance(after, int) and len({before, after, os.getpid()}) == 3


def test_a_task_that_raises_or_cannot_travel_costs_only_itself(worker):
    tasks = [lambda: 1 / 0, partial(str, threading.Lock()), threading.Lock, lambda: "fine"]
    raised, unsent, unreturned, fine = results(tasks, worker)
    assert isinstance(raised, ZeroDivisionError) and "in <lambda>" in raised.__notes__[0]
    assert isinstance(unsent, TypeError) and isinstance(unreturned, TypeError) and fine == "fine"


def test_a_worker_uses_the_latest_registration_for_a_class_or_its_base(worker):
    class Base:
        pass

    class Family(Base):
        pass

    for answer in ("first try", "corrected"):
        bw.solve.register(Base, lambda problem, answer=answer: answer)
        assert results([lambda: bw.solve(Family())], worker) == [answer]


def test_threads_leave_the_registered_function_as_it_was():
    class Family:
        pass

    mine = bw.solve.register(Family, lambda problem: 7)
    with ThreadPoolExecutor(1) as threads:
        assert results([lambda: bw.solve(Family())], threads) == [7]
    assert bw.solve.dispatch(Family) is mine
