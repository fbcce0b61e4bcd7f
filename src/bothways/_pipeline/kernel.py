"""Checking a transition kernel on a model that has no exact posterior."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bothways._assertions.simulation.features import Features, reworded
from bothways._assertions.simulation.invariance import STATISTICS, UNIT, Invariance
from bothways._assertions.simulation.movement import GOOD_SLOWNESS, MOST_SLOWNESS, STRIDES, slowest
from bothways._core.assertion import Outcome, Status
from bothways._core.draws import Points
from bothways._core.errors import BothwaysError
from bothways._core.interrupts import interruptible
from bothways._core.progress import progress
from bothways._core.text import counted
from bothways._judge.verdict import having
from bothways._model.simulation.audit import DistributionAudit
from bothways._model.simulation.simulator import simulator
from bothways._pipeline.blame import ChainRunner, with_blame_confirmed
from bothways._pipeline.replicates import (
    EARLY_SHARE,
    FIRST_AUDIT,
    affordable_model,
    checked_settings,
    look,
    planned_count,
    report_of_replicates,
    until_decided,
    with_model_cleared,
)
from bothways._problems import values
from bothways._report.report import Report
from bothways._sampled.kernels import TransitionKernel, kernel_of_function
from bothways._sampled.step_methods import is_step_method, kernel_of_step_method

USUAL_STEPS = 4  # For each replicate.
MOST_STEPS = 256
_STEPS_IN_VAIN = 64  # For a kernel too slow for "agree", which may still show a gross fault.
FIRST_LOOK = 2000  # Replicates.
_PATHS = 100  # Replicates, on which movement is measured.
_ELEMENTS_PER_PATH = 4  # A wide model has more of them.
_PATHS_TIME = 0.5  # The share of the time left at which they are stopped.
_AT_OWN_DATA = 16  # The most draws at the observed data, for each replicate that showed a fault.
_STARTS = 16  # Of a chain at the observed data, of which the likeliest is taken.
_BATCH = 2000  # Replicates that are stepped at once.
_BATCH_VALUES = 10**6  # In one batch, which holds fewer replicates of a large model.
_UNMEASURED_GROWTH = 1e6  # If movement was not measured, that outranks any want of replicates as the reason.


@interruptible()
def check_kernel(
    model: Any,
    step: Any,
    *,
    seed: int | None = None,
    alpha: float = 0.001,
    tolerance: float = 0.05,
    max_seconds: float = 110.0,
    steps: int | None = None,
    progressbar: bool = True,
) -> Report:
    """Test that an MCMC transition leaves the joint distribution of parameters and data unchanged.

    Each replicate is drawn from the model, data included, and then takes a few steps. "Agree" shows that the
    kernel has the right stationary distribution, but not that a chain mixes. It is withheld unless those
    steps move far enough, along the direction in which they are slowest, for a fault to show.

    Parameters
    ----------
    model
        A ``pm.Model`` that can be simulated, a Bambi model or a problem. Its observed data are replaced.
    step
        A function ``step(point, data, rng)`` that returns the next point. ``point`` is a dict of the free
        variables on their natural scales, and ``data`` one of the observed variables. Or a PyMC step method,
        its class or a list of them, which runs with tuning off.
    seed
        The same seed gives the same report, unless time runs out.
    alpha
        The highest acceptable chance of a wrong "disagree", over all quantities and looks.
    tolerance
        For "agree", the mean change in every quantity must be shown to be under this many sds of that change.
    max_seconds
        Replicates stop here, with the verdict reached so far.
    steps
        The steps that each replicate takes. By default 4 (1 for a PyMC step method), and up to 256 if some
        direction is slow.
    progressbar
        Whether to show progress on a terminal.

    Returns
    -------
    Report
        The verdict and its grounds. It holds no draws, and its errors are in sds of each quantity's change.

    Raises
    ------
    TooLarge
        If the replicates that the tolerance needs would not fit in memory.

    Examples
    --------
    This Gibbs step is right, since the posterior of ``mu`` has mean y / 2 and variance 1 / 2.

    >>> import pymc as pm, bothways as bw
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu"), 1, observed=0.5)
    >>> def step(point, data, rng):
    ...     return {"mu": rng.normal(data["y"] / 2, 0.5**0.5)}
    >>> print(bw.check_kernel(model, step, seed=1).verdict)
    agree
    """
    settings = checked_settings(seed, alpha, tolerance, max_seconds, UNIT)
    if steps is not None:
        steps = values.integer("steps", steps, least=1)
    deadline = time.monotonic() + settings["max_seconds"]
    model = affordable_model(model, len(STATISTICS), settings, FIRST_LOOK)
    simulated = simulator(model)
    audit = DistributionAudit(simulated)
    audit.extend(FIRST_AUDIT, deadline)
    kernel = (
        kernel_of_step_method(step, model, simulated)
        if is_step_method(step)
        else kernel_of_function(step, simulated)
    )
    default_steps = 1 if kernel.transformed else USUAL_STEPS
    evidence = Invariance(simulated, steps or default_steps)
    total = planned_count(evidence.quantities, settings, FIRST_LOOK)
    rng, steps_rng, paths_rng = np.random.default_rng(settings["seed"]).spawn(3)
    batch = min(_BATCH, _BATCH_VALUES // (evidence.quantities + simulated.size) + 1)

    def extend(size: int) -> None:
        while evidence.count < size and time.monotonic() < deadline:
            update(f"stepped {evidence.count:,} replicates", min(evidence.count, total))
            start = simulated.draw(min(batch, size - evidence.count), rng)
            end = kernel.advance(start, evidence.steps, steps_rng, deadline)
            if not evidence.add(_finished_starts(start, end), end):
                return

    with progress(total, shown=progressbar) as update:
        # A gross fault is caught first, since a long path of such a kernel may drift until it overflows.
        extend(FIRST_LOOK)
        record = look(evidence, settings, EARLY_SHARE)
        if not evidence.stray and not having(record.outcomes, Status.CONTRADICTED):
            update("measuring movement", min(evidence.count, total))
            most = steps or MOST_STEPS
            enough, moving = _enough_steps(
                kernel, evidence.features, evidence.steps, most, paths_rng, deadline
            )
            can_agree = moving.status == Status.CONFIRMED
            if not can_agree:
                enough = steps or min(enough, _STEPS_IN_VAIN)
            evidence.settle(enough, moving)
            record = until_decided(
                evidence, extend, settings, first=FIRST_LOOK, deadline=deadline, can_agree=can_agree
            )
    record = with_model_cleared(record, audit, evidence.count, deadline)
    advice = "Check the updates of those variables and their neighbours, and look for stale values."
    record = reworded(record, "kernel", "does not leave the joint unchanged", advice)
    chains = ChainRunner(partial(_chain, kernel, evidence.steps, deadline), _AT_OWN_DATA * evidence.count)
    return report_of_replicates(
        f"The kernel {kernel.name}, on replicates of the model",
        with_blame_confirmed(record, model, evidence.features, chains, settings, deadline),
        settings | {"sampler": kernel.name, "replicates": evidence.count, "steps": evidence.steps},
        f"{counted(evidence.count, 'replicate')} took {counted(evidence.steps, 'step')} each. "
        "Invariance does not show that the chain mixes.",
    )


def _enough_steps(
    kernel: TransitionKernel,
    features: Features,
    steps: int,
    most: int,
    rng: np.random.Generator,
    deadline: float,
) -> tuple[int, Outcome]:
    """Double the steps until they move well in every direction. Return them, and whether they move enough."""
    until = deadline - (1 - _PATHS_TIME) * (deadline - time.monotonic())
    path = [kernel.simulator.draw(max(_PATHS, len(features.is_integer) // _ELEMENTS_PER_PATH), rng)]
    rivals = kernel.simulator.rivals(path[0], rng)
    good = MOST_SLOWNESS if kernel.transformed else GOOD_SLOWNESS  # The steps of PyMC's methods are dear.
    late = "time ran out before the kernel's movement was measured"
    # The steps at which movement was last measured, and how that came out.
    measured_steps = steps
    outcome = Outcome(Status.UNDECIDED, late, advice="Raise max_seconds.", growth=_UNMEASURED_GROWTH)
    while True:
        try:
            while len(path) <= STRIDES:
                path.append(_stride(kernel, path[-1], steps, rng, until))
        except TimeoutError:
            return measured_steps, outcome
        except BothwaysError as error:
            cause = f"on a path of up to {STRIDES * steps:,} steps, {error}"
            advice = "Mend its arithmetic there, or narrow the priors."
            return measured_steps, Outcome(Status.UNDECIDED, cause, advice=advice, growth=_UNMEASURED_GROWTH)
        movement = slowest(features, path, rivals, steps)
        measured_steps, outcome = steps, movement.outcome
        # Twice the steps at best halve the slowness.
        is_hopeless = movement.slowness * steps > MOST_SLOWNESS * most
        if movement.slowness <= good or is_hopeless or 2 * steps > most:
            return measured_steps, outcome
        path = path[::2]
        steps *= 2


def _stride(
    kernel: TransitionKernel, start: Points, steps: int, rng: np.random.Generator, until: float
) -> Points:
    """Return some replicates after more steps, or raise ``TimeoutError`` once the clock passes ``until``."""
    end = kernel.advance(start, steps, rng, until)
    if time.monotonic() > until:
        raise TimeoutError
    for name in kernel.simulator.free:
        if not np.isfinite(end[name]).all():
            raise BothwaysError(f"{kernel.name} made {name} NaN or infinite")
    return {**start, **{name: end[name] for name in kernel.simulator.free}}  # The stages share their data.


def _chain(
    kernel: TransitionKernel, steps: int, deadline: float, data: Points, rng: np.random.Generator
) -> Iterator[Points]:
    """Yield the states of a chain at some data, or none if no draw of the prior is possible there."""
    simulated = kernel.simulator
    repeated_data = {name: np.repeat(column, _STARTS, axis=0) for name, column in data.items()}
    starts = dict(simulated.rivals({**simulated.draw(_STARTS, rng), **repeated_data}, rng))
    log_joint = np.sum(list(simulated.log_terms(starts).values()), axis=0)
    log_joint = np.nan_to_num(log_joint, nan=-np.inf, neginf=-np.inf)
    state: Points = {name: column[[log_joint.argmax()]] for name, column in starts.items()}
    while log_joint.max() > -np.inf:
        state = {**kernel.advance(state, steps, rng, deadline), **data}
        yield state


def _finished_starts(start: Points, end: Points) -> Points:
    """Return the starts of those replicates that reached an end, which are fewer if time ran out."""
    return {name: column[: len(end[name])] for name, column in start.items()}
