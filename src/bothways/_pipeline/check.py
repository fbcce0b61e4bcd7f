"""The whole job: solve, check the density, and sample until there is a verdict."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bothways._assertions.answers.dispatch import plan_tests
from bothways._assertions.plan import CheckOptions, TestPlan
from bothways._core.assertion import Part
from bothways._core.draws import Draws, Variable
from bothways._core.errors import BothwaysError, unknown
from bothways._core.interrupts import interruptible
from bothways._core.progress import progress
from bothways._core.sampler import CHAINS, Sampler
from bothways._formats.draws.reading import read
from bothways._judge.record import judge
from bothways._pipeline.arguments import checked_limits, solve_options
from bothways._pipeline.reporting import report_with_plots
from bothways._pipeline.rounds import DrawRound, until_decided
from bothways._pipeline.sample import checked_seed, refuse_if_large, room_for
from bothways._problems import values
from bothways._problems.bambi import pymc_model_of
from bothways._problems.claim import Claim
from bothways._report.report import Report

# The draws in each chain of the first round, unless the user says.
_USUAL_DRAWS = 3000  # For a tolerance of 0.1 and the usual number of chains.
_LEAST_DRAWS = 1000
_MOST_DRAWS = 12_000


@interruptible()
def check(
    problem: Any,
    *,
    seed: int | None = None,
    alpha: float = 0.001,
    tolerance: float = 0.1,
    max_seconds: float = 110.0,
    sampler: str | Callable[..., Any] = "auto",
    draws: int | None = None,
    chains: int | None = None,
    progressbar: bool = True,
    method: str | None = None,
    max_bytes: float | None = None,
) -> Report:
    """Answer a problem exactly and by MCMC, and say whether the answers agree.

    If ``solve`` refuses a PyMC model, the draws are held against its density alone. The verdict is then
    "disagree" or "inconclusive", and the report says why it refused.

    Parameters
    ----------
    problem
        A problem, a ``pm.Model`` or a ``Claim``.
    seed
        The same seed gives the same report, unless time runs out.
    alpha
        The highest acceptable chance of a wrong "disagree", over all quantities and rounds.
    tolerance
        For "agree", every error must be shown to be under this many posterior sds.
    max_seconds
        Solving, sampling and judging stop here, with the verdict reached so far.
    sampler
        A name, as for ``sample``, or your own function. That is called as
        ``sampler(model, draws=, chains=, seed=)``, and returns anything that ``compare`` takes.
    draws, chains
        The draws in each chain of the first round, and the number of chains. Later rounds grow as needed.
    progressbar
        Whether to show progress on a terminal.
    method, max_bytes
        As in ``solve``.

    Returns
    -------
    Report
        The verdict and its grounds, with the draws of the last round. It is true only for "agree".

    Examples
    --------
    >>> import bothways as bw
    >>> report = bw.check(bw.BetaBinomial(2, 10), seed=1)
    >>> print(report.verdict)
    agree
    >>> float(report.table.exact["mean of p"])
    0.25
    """
    limits = checked_limits(alpha, tolerance)
    seconds = values.limit("max_seconds", max_seconds)
    settings = {"seed": checked_seed(seed), **limits, "max_seconds": seconds}
    if draws is not None:
        draws = values.integer("draws", draws, least=1)
    if chains is not None:
        chains = values.integer("chains", chains, least=1)
    rng, points_rng = np.random.default_rng(settings["seed"]).spawn(2)
    options = CheckOptions(
        rng=points_rng,
        sampler="auto" if callable(sampler) else sampler,
        foreign=callable(sampler),
        deadline=time.monotonic() + seconds,
        solve_options=solve_options(method, max_bytes),
        max_seconds=seconds,
        progressbar=progressbar,
    )
    plan = _plan_with_model(problem, options)
    judge_plan = partial(judge, plan.assertions, tolerance=limits["tolerance"], deadline=options.deadline)
    if not (plan.uses_draws or plan.about_draws):
        return report_with_plots(plan, judge_plan(Draws({})), settings)

    sampling = plan.side()
    prediction_sizes = {name: prediction.size() for name, prediction in plan.predictions.items()}
    room = room_for(sampling, sum(prediction_sizes.values()))
    chain_count = chains or CHAINS
    if draws is None:
        # With no exact answer, no number of draws would meet the tolerance.
        has_answer = plan.refusal is None
        draws = _first_draws(limits["tolerance"], chain_count, room) if has_answer else _LEAST_DRAWS
    refuse_if_large(draws, chain_count, room)

    predicted = [name for name, size in prediction_sizes.items() if size]
    rounds_of = partial(_rounds_of, plan, predicted, chains, rng)
    if callable(sampler):
        draw, confirm = rounds_of(_as_sampler(sampler, plan)), None
    else:
        draw = rounds_of(sampling.draw)
        confirm = rounds_of(sampling.confirm) if sampling.confirm else None
    with progress(None, shown=progressbar) as update:
        record, rounds = until_decided(
            draw,
            lambda round_draws, level: judge_plan(round_draws, alpha=level),
            size=draws,
            most=room // chain_count,
            alpha=limits["alpha"],
            deadline=options.deadline,
            update=update,
            confirm=confirm,
            has_answer=plan.refusal is None,
        )
    if rounds:
        settings |= {"sampler": record.draws.sampler, "rounds": rounds}
    return report_with_plots(plan, record, settings)


@interruptible()
def check_density(
    problem: Any, *, seed: int | None = None, max_seconds: float = 120.0, max_bytes: float | None = None
) -> Report:
    """Check only the density, full conditionals, the log evidence and the MAP, which need no chain.

    The verdict is "inconclusive" if the answer gives none of them.

    Parameters
    ----------
    problem
        A problem or a ``Claim``.
    seed
        The same seed gives the same report.
    max_seconds, max_bytes
        As in ``solve``, if a PyMC model must be solved for its log evidence.

    Returns
    -------
    Report
        The verdict and its grounds. Its ``density`` holds the figures of the density check.

    Examples
    --------
    One observation of 0.5 with sd 1, under a standard normal prior, gives a posterior variance of 0.5.

    >>> import pymc as pm, bothways as bw
    >>> from scipy import stats
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu"), 1, observed=0.5)
    >>> print(bw.check_density(bw.Claim(model, {"mu": stats.norm(0.25, 0.5**0.5)}), seed=1).verdict)
    agree
    >>> print(bw.check_density(bw.Claim(model, {"mu": stats.norm(0.25, 0.5)}), seed=1).verdict)
    disagree
    """
    settings = {"seed": checked_seed(seed)}
    seconds = values.limit("max_seconds", max_seconds)
    options = CheckOptions(
        rng=np.random.default_rng(settings["seed"]),
        max_seconds=seconds,
        solve_options=solve_options(None, max_bytes),
    )
    plan = _plan_with_model(problem, options).only(
        lambda assertion: assertion.part == Part.DENSITY, "use check"
    )
    return report_with_plots(replace(plan, about_draws=False), judge(plan.assertions, Draws({})), settings)


def _plan_with_model(problem: Any, options: CheckOptions) -> TestPlan:
    """Return the plan of tests, which wants every free variable in the shape that the model gives it."""
    if isinstance(problem, Claim) and problem.model is None:
        raise BothwaysError("a claim with no model can only be held against draws; use compare")
    plan = plan_tests(pymc_model_of(problem), options)
    target = plan.side().target
    wanted = {name: Variable(None, required=False) for name in target.free} | dict(plan.wanted)
    for name, variable in wanted.items():
        if variable.predicted or variable.observed is not None:
            continue
        if name not in target.shapes and not variable.required:
            continue
        if name not in target.shapes:
            raise unknown("variable", name, target.shapes, where="the model lacks a variable")
        actual, shape = target.shapes[name], variable.shape
        if shape is None:
            wanted[name] = replace(variable, shape=actual)
        elif actual != shape and not math.prod(actual) == 1 == math.prod(shape):
            raise BothwaysError(
                f"{name} has shape {actual} in the model, but {shape} in the answer; "
                "give the distribution parameters of the variable's shape"
            )
    return replace(plan, wanted=wanted)


def _first_draws(tolerance: float, chains: int, room: int) -> int:
    """Return the draws in each chain that should meet a tolerance, within the ``room`` for draws in all."""
    enough = _USUAL_DRAWS * (0.1 / tolerance) ** 2 * CHAINS / chains
    return int(max(min(enough, _MOST_DRAWS, room // chains), _LEAST_DRAWS))


def _as_sampler(function: Callable[..., Any], plan: TestPlan) -> Sampler:
    """Wrap a user's ``function(model, draws=, chains=, seed=)``, and read whatever it returns."""

    def sampler(
        *, draws: int, chains: int | None, rng: np.random.Generator, deadline: float = math.inf
    ) -> Draws:
        target = plan.side().target
        output = function(target.model, draws=draws, chains=chains or CHAINS, seed=int(rng.integers(2**31)))
        loaded = read(output, plan.wanted, coords=replace(target.coords, setting=plan.coords.setting))
        return replace(loaded, sampler=getattr(function, "__name__", "your sampler"))

    return sampler


def _rounds_of(
    plan: TestPlan, predicted: list[str], chains: int | None, rng: np.random.Generator, sampler: Sampler
) -> DrawRound:
    """Return a function that runs a sampler, and adds any new observations that it does not make itself."""

    def draw(size: int, deadline: float) -> Draws:
        draws = sampler(draws=size, chains=chains, rng=rng, deadline=deadline)
        observations = dict(draws.predicted)
        for name in predicted:
            if name in observations:
                continue
            if missing := set(plan.side().target.free) - set(draws.posterior):
                raise BothwaysError(f"the predictive needs draws of every free variable; add {missing.pop()}")
            if all(np.isfinite(column).all() for column in draws.posterior.values()):
                observations[name] = plan.predictions[name].draw(draws.posterior, rng)
        return replace(draws, predicted=observations)

    return draw
