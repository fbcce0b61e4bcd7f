"""Many checks at once, on any executor."""

import inspect
import re
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bothways._core.atomic import refuse_unwritable
from bothways._core.errors import BothwaysError
from bothways._core.progress import progress
from bothways._formats.files import load
from bothways._pipeline.check import check
from bothways._pipeline.executors import checked_executor, results_as_finished
from bothways._pipeline.sample import checked_seed
from bothways._problems import values
from bothways._problems.bambi import pymc_model_of
from bothways._report.report import Report, report_of_error


def check_many(
    problems: Iterable[Any],
    *,
    seed: int | None = None,
    alpha: float = 0.001,
    executor: Executor | None = None,
    out: str | PathLike[str] | None = None,
    **options: Any,
) -> list[Report]:
    """Check several problems, and return their reports in order.

    A problem that raises gets an inconclusive report whose ``error`` says why, and the others go on.

    Parameters
    ----------
    problems
        Problems, PyMC or Bambi models, claims or the paths of model files.
    seed
        Each problem's seed follows from this and its place, so every executor gives the same reports.
    alpha
        The highest acceptable chance of any wrong "disagree" in the whole batch.
    executor
        A ``concurrent.futures.Executor``, or a Dask client. By default, this process.
    out
        A folder in which each report is saved as JSON when it is finished.
    options
        Passed to ``check``.

    Returns
    -------
    list of Report
        One for each problem, in order.

    Examples
    --------
    >>> import bothways as bw
    >>> problems = [bw.GaussianMean([1.0, y], noise_sd=1) for y in (2.0, 3.0)]
    >>> [str(report.verdict) for report in bw.check_many(problems, seed=1)]
    ['agree', 'agree']
    """
    if isinstance(problems, Mapping):
        raise BothwaysError("check_many takes a list of problems, not a dict; pass its values()")
    if isinstance(problems, str | bytes | PathLike) or not isinstance(problems, Iterable):
        raise BothwaysError("check_many takes a list of problems; for one problem, use check")
    jobs = [
        (problem, Path(problem).name if isinstance(problem, str | PathLike) else "") for problem in problems
    ]
    return check_named(jobs, seed=seed, alpha=alpha, executor=executor, out=out, **options)


def check_named(
    jobs: list[tuple[Any, str]],
    *,
    seed: int | None,
    alpha: float,
    executor: Executor | None,
    out: Any,
    **options: Any,
) -> list[Report]:
    """Do as ``check_many`` for (problem, name) pairs. A problem may also be a function that loads one."""
    inspect.signature(check).bind(None, **options)  # A misspelt option would otherwise fail every problem.
    share = values.fraction("alpha", alpha) / max(len(jobs), 1)
    seeds = np.random.default_rng(checked_seed(seed)).integers(2**31, size=len(jobs)).tolist()
    executor = checked_executor(executor)
    paths = [] if out is None else _paths(out, [name for _, name in jobs])
    common = {**options, "alpha": share, "progressbar": False}
    tasks = [
        partial(_run, _portable(problem), {**common, "seed": problem_seed})
        for (problem, _), problem_seed in zip(jobs, seeds, strict=True)
    ]
    reports = {}
    with (
        progress(len(jobs), shown=options.get("progressbar", True)) as update,
        # The libraries change the warning filters and put them back, which threads can do out of turn.
        warnings.catch_warnings() if executor else nullcontext(),
        closing(results_as_finished(tasks, executor)) as results,
    ):
        for place, result in results:
            problem, name = jobs[place]
            report = (
                report_of_error(name or type(problem).__name__, result)
                if isinstance(result, Exception)
                else result
            )
            reports[place] = _saved(report, paths[place]) if paths else report
            update(f"checked {len(reports)} of {len(jobs)}", len(reports))
    return [reports[place] for place in range(len(jobs))]


def _paths(out: Any, names: list[str]) -> list[Path]:
    """Return the path of each report. The folder is made and tried first, so no work is lost."""
    if not isinstance(out, str | PathLike):
        raise BothwaysError(f"out must be the path of a folder; got {out!r}")
    try:
        Path(out).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BothwaysError(f"{out}: cannot be made a folder for the reports ({error.strerror})") from None
    paths = []
    for number, name in enumerate(names, 1):
        stem = re.sub(r"[^\w-]", "_", re.sub(r"\.[^:]*", "", name)[:100] or "report")
        paths.append(Path(out, f"{number:0{len(str(len(names)))}}-{stem}.json"))
        refuse_unwritable(paths[-1])
    return paths


def _portable(problem: Any) -> Any:
    """Return what to send to a worker. For a Bambi model, which may not pickle, that is its PyMC model."""
    with suppress(Exception):  # Then check raises it again, for this problem's report alone.
        return pymc_model_of(problem)
    return problem


def _run(problem: Any, options: dict[str, Any]) -> Report:
    if isinstance(problem, str | PathLike):
        problem = load(problem)
    elif inspect.isroutine(problem) or isinstance(problem, partial):  # A PyMC model is callable too.
        problem = problem()
    return check(problem, **options)


def _saved(report: Report, path: Path) -> Report:
    """Save a report. If that fails, return it with the cause as its ``error``."""
    try:
        report.save(path)
    except BothwaysError as error:
        return replace(report, error=str(error))
    return report
