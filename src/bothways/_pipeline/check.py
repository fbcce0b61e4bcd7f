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
from bothways._pipeline.reporting import checked_limits, report_on, solve_options
from bothways._pipeline.rounds import Draw, until_decided
from bothways._pipeline.sample import checked_seed, refuse_if_large, room_for
from bothways._problems import values
from bothways._problems.bambi import pymc_model_of
from bothways._problems.claim import Claim
from bothways._report.report import Report

FIRST_DRAWS = 3000  # In each chain, at a tolerance of 0.1.
LEAST_DRAWS = 1000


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
        The size of the first round. Later ones grow as needed.
    progressbar
        Whether to show progress on a terminal.
    method, max_bytes
        As in ``solve``.
    """
    limits, seconds = checked_limits(alpha, tolerance), values.limit("max_seconds", max_seconds)
    settings = {"seed": checked_seed(seed), **limits, "max_seconds": seconds}
    draws, chains = (
        n if n is None else values.whole(name, n, least=1)
        for name, n in (("draws", draws), ("chains", chains))
    )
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
    plan = _with_model(problem, options)
    judged = partial(judge, plan.assertions, tolerance=limits["tolerance"], deadline=options.deadline)
    if not (plan.uses_draws or plan.about_draws):
        return report_on(plan, judged(Draws({})), settings)

    sampling, sizes = plan.side(), {name: p.size() for name, p in plan.predictions.items()}
    room, count = room_for(sampling, sum(sizes.values())), chains or CHAINS
    if draws is None:
        wanted = FIRST_DRAWS * (0.1 / limits["tolerance"]) ** 2 * CHAINS / count
        wanted = wanted if plan.refusal is None else LEAST_DRAWS  # Then no tolerance can be met.
        draws = int(max(min(wanted, 4 * FIRST_DRAWS, room // count), LEAST_DRAWS))
    refuse_if_large(draws, count, room)
    drawing = partial(_drawing, plan, [name for name, size in sizes.items() if size], chains, rng)
    with progress(None, shown=progressbar) as update:
        record, rounds = until_decided(
            drawing(_as_sampler(sampler, plan) if callable(sampler) else sampling.draw),
            lambda made, level: judged(made, alpha=level),
            size=draws,
            most=room // count,
            alpha=limits["alpha"],
            deadline=options.deadline,
            update=update,
            confirm=drawing(sampling.confirm) if sampling.confirm and not callable(sampler) else None,
            has_answer=plan.refusal is None,
        )
    return report_on(
        plan, record, settings | ({"sampler": record.draws.sampler, "rounds": rounds} if rounds else {})
    )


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
    """
    settings = {"seed": checked_seed(seed)}
    seconds = values.limit("max_seconds", max_seconds)
    plan = _with_model(
        problem,
        CheckOptions(
            rng=np.random.default_rng(settings["seed"]),
            max_seconds=seconds,
            solve_options=solve_options(None, max_bytes),
        ),
    )
    plan = plan.only(lambda assertion: assertion.part == Part.DENSITY, "use check")
    return report_on(replace(plan, about_draws=False), judge(plan.assertions, Draws({})), settings)


def _with_model(problem: Any, options: CheckOptions) -> TestPlan:
    """The statement, wanting every free variable in the shape that the model gives it."""
    if isinstance(problem, Claim) and problem.model is None:
        raise BothwaysError("a claim with no model can only be held against draws; use compare")
    plan = plan_tests(pymc_model_of(problem), options)
    target = plan.side().target
    wanted = {name: Variable(None, required=False) for name in target.free} | dict(plan.wanted)
    for name, variable in wanted.items():
        if (
            variable.predicted
            or variable.observed is not None
            or not (variable.required or name in target.shapes)
        ):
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


def _as_sampler(function: Callable[..., Any], plan: TestPlan) -> Sampler:
    def sampler(
        *, draws: int, chains: int | None, rng: np.random.Generator, deadline: float = math.inf
    ) -> Draws:
        target = plan.side().target
        made = function(target.model, draws=draws, chains=chains or CHAINS, seed=int(rng.integers(2**31)))
        found = read(made, plan.wanted, coords=replace(target.coords, setting=plan.coords.setting))
        return replace(found, sampler=getattr(function, "__name__", "your sampler"))

    return sampler


def _drawing(
    plan: TestPlan, predicted: list[str], chains: int | None, rng: np.random.Generator, sampler: Sampler
) -> Draw:
    """A sampler's draws, with any new observations that it does not make itself."""

    def draw(size: int, deadline: float) -> Draws:
        draws, new = sampler(draws=size, chains=chains, rng=rng, deadline=deadline), {}
        for name in (name for name in predicted if name not in draws.predicted):
            if missing := set(plan.side().target.free) - set(draws.posterior):
                raise BothwaysError(f"the predictive needs draws of every free variable; add {missing.pop()}")
            if all(np.isfinite(column).all() for column in draws.posterior.values()):
                new[name] = plan.predictions[name].draw(draws.posterior, rng)
        return replace(draws, predicted={**draws.predicted, **new})

    return draw
