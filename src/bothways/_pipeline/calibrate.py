"""Simulation-based calibration of a whole fitting routine."""

import inspect
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bothways._assertions.simulation.calibration import STATISTICS, UNIT, Calibration
from bothways._assertions.simulation.features import reworded
from bothways._core.draws import Coords, Draws, Points, Variable
from bothways._core.errors import BothwaysError
from bothways._core.places import place
from bothways._core.progress import Update, progress
from bothways._core.text import counted
from bothways._formats.draws.reading import read
from bothways._judge.thinning import MOST_KEPT, lowest_ess, thinned
from bothways._model.simulation.audit import DistributionAudit
from bothways._model.simulation.simulator import Simulator, simulator
from bothways._pipeline.blame import ChainRunner, with_blame_confirmed
from bothways._pipeline.executors import checked_executor, results_as_finished
from bothways._pipeline.replicates import (
    FIRST_AUDIT,
    affordable_model,
    checked_settings,
    planned_count,
    report_of_replicates,
    until_decided,
    with_model_cleared,
)
from bothways._report.figures.ranks import rank_panels
from bothways._report.report import Report
from bothways._sampled.kernels import rows
from bothways._sampled.step_methods import DefaultFit

FIRST_LOOK = 120  # Fits.
_DEFAULT_ESS = 20  # At which the default fit stops.
_AT_OWN_DATA = 2  # The most draws at the observed data, for each that was ranked.
_TASK = 8  # Fits that travel to a worker together.
_BATCH = 2048  # Fits that are handed out at once.
_RANKED = 128  # Fits that are ranked at once.
_BATCH_VALUES = 2 * 10**7  # In either, which holds fewer fits of a large model.


def calibrate(
    model: Any,
    fit: Callable[..., Any] | None = None,
    *,
    seed: int | None = None,
    alpha: float = 0.001,
    tolerance: float = 0.2,
    max_seconds: float = 600.0,
    executor: Executor | None = None,
    progressbar: bool = True,
) -> Report:
    """Test a whole fitting routine: on simulated data, the true values must rank evenly in its draws.

    Parameters
    ----------
    model
        A ``pm.Model`` that can be simulated, a Bambi model or a problem. Its observed data are replaced.
    fit
        A function ``fit(data, rng)`` of a dict of the observed variables. It returns draws of every free
        variable, in any form that ``compare`` takes. By default, a short chain of PyMC's step methods.
    seed
        The same seed gives the same report on any executor, unless time runs out.
    alpha
        The highest acceptable chance of a wrong "disagree", over all quantities and looks.
    tolerance
        For "agree", the mean of every rank statistic must be shown to be within this many of its sds. That is
        about a shift of as many posterior sds, or a relative error of that size in a posterior sd.
    max_seconds
        No fit begins after this, and the verdict is the one reached so far.
    executor
        A ``concurrent.futures.Executor`` or a Dask client. By default, this process.
    progressbar
        Whether to show progress on a terminal.

    Returns
    -------
    Report
        The verdict and its grounds. It holds no draws, and its ``plot`` shows the ranks.

    Raises
    ------
    BothwaysError
        If every fit fails, or one returns draws that cannot be used.
    TooLarge
        If the fits that the tolerance needs would not fit in memory.

    Examples
    --------
    This fit is right, since the posterior of ``mu`` has mean y / 2 and variance 1 / 2.

    >>> import pymc as pm, bothways as bw
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu"), 1, observed=0.5)
    >>> def fit(data, rng):
    ...     return {"mu": rng.normal(data["y"] / 2, 0.5**0.5, size=(1, 100))}
    >>> print(bw.calibrate(model, fit, seed=1).verdict)
    agree
    """
    settings = checked_settings(seed, alpha, tolerance, max_seconds, UNIT)
    deadline = time.monotonic() + settings["max_seconds"]
    executor = checked_executor(executor)
    name = "PyMC's sampler" if fit is None else _name_of(fit)
    model = affordable_model(model, len(STATISTICS), settings, FIRST_LOOK)
    simulated = simulator(model)
    audit = DistributionAudit(simulated)
    audit.extend(FIRST_AUDIT, deadline)
    rng, ties_rng = np.random.default_rng(settings["seed"]).spawn(2)
    evidence = Calibration(simulated, settings["tolerance"], ties_rng)
    wanted = {free: Variable(simulated.shapes[free]) for free in simulated.free}
    routine = _Routine(
        DefaultFit(model, _is_long_enough) if fit is None else fit, name, wanted, simulated.coords
    )
    with progress(planned_count(evidence.quantities, settings, FIRST_LOOK), shown=progressbar) as update:
        fits = _Fits(routine, simulated, evidence, rng, executor, deadline, update)
        record = until_decided(evidence, fits.extend, settings, first=FIRST_LOOK, deadline=deadline)
    record = with_model_cleared(record, audit, evidence.count, deadline)
    advice = "Check the fit's updates with conditionals or check_kernel, and then its warm-up."
    record = reworded(record, "fit", "is not calibrated", advice)
    if fit is not None:  # PyMC's sampler reads the model's own constants.
        chains = ChainRunner(fits.repeated, _AT_OWN_DATA * sum(evidence.kept))
        record = with_blame_confirmed(record, model, evidence.features, chains, settings, deadline)
    ranked_in = counted(evidence.count, "fit")
    if evidence.kept:
        ranked_in += f", each thinned to about {np.median(evidence.kept):.0f} independent draws"
    report = report_of_replicates(
        f"Calibration of {name}, on replicates of the model",
        record,
        settings | {"sampler": name, "replicates": evidence.count, "failures": len(evidence.failures)},
        f"The true values were ranked in {ranked_in}. "
        "Calibration is an average over the prior, and vouches for no one data set.",
    )
    panels = partial(rank_panels, evidence.features.names, evidence.ranks)
    return replace(report, divergences=fits.divergences, _make_panels=panels)


class _FitResult(NamedTuple):
    """The draws kept from one fit, shaped (draw, ...); or why it failed, and any error that it raised."""

    kept: Points
    divergences: int | None = None
    failure: str = ""
    error: Exception | None = None


@dataclass(frozen=True)
class _Routine:
    """The fitting routine, with all that a worker needs to run it. It never sees the true values."""

    fit: Callable[..., Any]
    name: str
    wanted: Mapping[str, Variable]
    coords: Coords

    def run(self, jobs: Sequence[tuple[dict[str, Any], int]], until: float) -> list[_FitResult]:
        """Fit each data set with its seed, for as long as the time is before ``until``.

        That is on the wall clock, which alone means the same in another process.
        """
        return [self._fit(data, np.random.default_rng(seed)) for data, seed in jobs if time.time() < until]

    def _fit(self, data: dict[str, Any], rng: np.random.Generator) -> _FitResult:
        def where() -> str:
            return place({name: np.asarray(value)[None] for name, value in data.items()}, 0) or "no data"

        try:
            output = self.fit({name: value.copy() for name, value in data.items()}, rng)
        except Exception as error:
            return _FitResult({}, failure=f"{self.name} raised {error!r} at {where()}", error=error)
        try:
            draws = output if isinstance(output, Draws) else read(output, self.wanted, coords=self.coords)
        except BothwaysError as error:
            raise BothwaysError(
                f"{self.name} returned draws that cannot be used, at {where()}: {error}"
            ) from None
        for name in self.wanted:
            if not np.isfinite(draws.posterior[name]).all():
                return _FitResult({}, failure=f"{self.name} made {name} NaN or infinite at {where()}")
        return _FitResult(thinned(draws, list(self.wanted), rng), draws.divergences)


@dataclass
class _Fits:
    """It runs fits, and hands them to the evidence in the order of their replicates."""

    routine: _Routine
    simulator: Simulator
    evidence: Calibration
    rng: np.random.Generator
    executor: Executor | None
    deadline: float
    update: Update
    divergences: int | None = None
    _done: int = 0

    def extend(self, size: int) -> None:
        """Fit new replicates until ``size`` have been tried in all, or time runs out."""
        simulator, evidence = self.simulator, self.evidence
        elements = sum(math.prod(simulator.shapes[name]) for name in simulator.free)
        batch = min(_BATCH, _BATCH_VALUES // (simulator.size + MOST_KEPT * elements) + _TASK)
        ranked = min(_RANKED, _BATCH_VALUES // (MOST_KEPT * (simulator.size + evidence.quantities)) + 1)
        while time.monotonic() < self.deadline:
            remaining = size - evidence.count - len(evidence.failures)
            if remaining <= 0:
                break
            truths = simulator.draw(min(remaining, batch), self.rng)
            results = self._results(truths)
            failed = [result for result in results.values() if result.failure]
            if failed and len(failed) == len(results) and not evidence.count:
                raise BothwaysError(f"every fit failed: {failed[0].failure}") from failed[0].error
            evidence.failures += [result.failure for result in failed]
            succeeded = [i for i, result in results.items() if not result.failure]
            for start in range(0, len(succeeded), ranked):
                places = succeeded[start : start + ranked]
                true_values = {name: column[places] for name, column in truths.items()}
                evidence.add(true_values, [results[i].kept for i in places])
            counts = [result.divergences for result in results.values() if result.divergences is not None]
            if counts:
                self.divergences = (self.divergences or 0) + sum(counts)

    def repeated(self, data: Points, rng: np.random.Generator) -> Iterator[Points]:
        """Yield the draws of one fit after another, all to the same data, for as long as some succeed."""
        copies = {name: np.repeat(column, _TASK, axis=0) for name, column in data.items()}
        quiet = replace(self, rng=rng, update=lambda *_: None)
        while fitted := [result.kept for result in quiet._results(copies).values() if not result.failure]:
            yield from fitted

    def _results(self, truths: Points) -> dict[int, _FitResult]:
        """Fit the data of some replicates, and return by place those fits that began in time."""
        jobs = [(data, int(self.rng.integers(2**62))) for data in rows(truths, self.simulator.observed)]
        until = time.time() + self.deadline - time.monotonic()
        results: dict[int, _FitResult] = {}
        size = _TASK if self.executor else 1
        tasks = (
            partial(self.routine.run, jobs[start : start + size], until)
            for start in range(0, len(jobs), size)
        )
        with closing(results_as_finished(tasks, self.executor)) as outcomes:
            for number, task_results in outcomes:
                if isinstance(task_results, BothwaysError):
                    raise task_results
                if isinstance(task_results, Exception):
                    raise BothwaysError(
                        f"{self.routine.name} could not be run: {task_results!r}"
                    ) from task_results
                results.update(enumerate(task_results, number * size))
                self._done += len(task_results)
                self.update(f"fitted {self._done:,} replicates", self._done)
        return dict(sorted(results.items()))


def _is_long_enough(draws: Draws) -> bool:
    return lowest_ess(draws, list(draws.posterior)) >= _DEFAULT_ESS


def _name_of(fit: Any) -> str:
    """Return what to call the user's function in messages, having checked that it takes two arguments."""
    try:
        inspect.signature(fit).bind(None, None)
    except TypeError:
        raise BothwaysError("fit must be a function fit(data, rng) that returns draws") from None
    name = getattr(fit, "__name__", "fit")
    return "fit" if name == "<lambda>" else name
