"""What can be asked of a PyMC model's draws when ``solve`` refuses the model.

The chains must be healthy, the draws in balance with the model's density, and each ``Deterministic`` its
formula. Draws can fail these tests. Passing them all does not show that they follow the posterior.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bothways._assertions.joint_draws.assertion import by_density
from bothways._assertions.joint_draws.formulas import of_formulas
from bothways._assertions.joint_draws.heights import heights, points_of
from bothways._assertions.joint_draws.spaces import can_start
from bothways._assertions.plan import CheckOptions, SampledSide, TestPlan
from bothways._core.assertion import (
    Assertion,
    ByDraws,
    Direct,
    Outcome,
    Outcomes,
    Part,
    Status,
    Witness,
    no_test,
)
from bothways._core.draws import Draws, Variable
from bothways._core.errors import BothwaysError, Intractable, SamplingFailed
from bothways._core.quantities import Quantities
from bothways._core.sampler import Sampler, Sampling
from bothways._core.target import Target
from bothways._core.text import counted
from bothways._judge import health

if TYPE_CHECKING:
    import pymc as pm

_TRIED_POINTS = 64  # At one of which a model's density must be finite.
_JUDGING_TIME = 0.1  # The share of max_seconds that is kept back from Stein's identities, for judging them.


def of_unsolved(refusal: Intractable, model: "pm.Model", options: CheckOptions) -> TestPlan:
    """Return a plan of the tests that need only the density. Raise ``Intractable`` if the model has none."""
    sampling, is_possible = _examine_density(options.side(model, ()), options, refusal)
    target = sampling.target
    nowhere_finite = _no_density_error("is not finite at any point that was tried", refusal)
    if not (is_possible or options.foreign):  # A user's draws may yet show where it is finite.
        raise nowhere_finite
    labels = target.coords.names
    observed = list(dict.fromkeys(variable.name for variable in model.observed_RVs))

    def check_health(draws: Draws, earlier: Outcomes) -> Outcome:
        if not (is_possible or _is_possible_at(target, draws)):
            raise nowhere_finite
        if fault := health.fault_of_chains(draws, [name for name in target.free if options.is_about(name)]):
            return Outcome(Status.UNDECIDED, fault.reason, advice=fault.advice, growth=fault.growth)
        return Outcome(Status.CONFIRMED, "the chains are healthy")

    health_test = Direct(check_health, Witness.DRAWS, uses_draws=True)
    healthy = Assertion("the chains' health", Part.CHAINS, health_test)
    balanced = Assertion(
        "the draws against the model's density",
        Part.POSTERIOR,
        ByDraws(partial(_of_balance, target, options)),
        needs=(healthy,),
        variables=tuple(target.free),
    )
    lacking = no_test("they need an exact answer", against=Witness.ANSWER)
    formulas = of_formulas(model, labels, options)
    return TestPlan(
        title=f"PyMC model: {counted(len(target.free), 'free variable')}, with no exact answer",
        assertions=[
            # It is required and never tested, so the verdict cannot be "agree".
            Assertion("the marginals", Part.POSTERIOR, lacking),
            *(
                Assertion(f"predictive draws of {name}", Part.PREDICTIVE, lacking, required=False)
                for name in observed
            ),
            healthy,
            balanced,
            *formulas.values(),
        ],
        side=partial(replace, sampling, draw=partial(_sample_or_fail, sampling.draw)),
        about_draws=True,
        wanted={
            **{name: Variable(target.shapes[name]) for name in target.free},
            **dict.fromkeys(formulas, Variable(None, required=False)),
            **dict.fromkeys(observed, Variable(None, required=False, predicted=True)),
        },
        coords=target.coords,
        labels=labels,
        refusal=str(refusal),
    )


def _examine_density(side: SampledSide, options: CheckOptions, refusal: Intractable) -> tuple[Sampling, bool]:
    """Return the sampled side, and whether the model's density is finite at its start or near it."""
    try:
        return side(), can_start(side().target, _TRIED_POINTS, options.rng)
    except BothwaysError:
        raise
    except Exception as error:  # PyMC, and a user's Op, may raise anything.
        raise _no_density_error(f"cannot be evaluated ({_first_line(error)})", refusal) from error


def _no_density_error(fault: str, refusal: Intractable) -> Intractable:
    """Return the error for a model that has neither an exact answer nor a usable density."""
    return Intractable(
        f"no draws can be judged, since the model's log density {fault}, and solve refused: {refusal}"
    )


def _first_line(error: Exception) -> str:
    """Return the name of an error's class, and the first line of its message if it has one."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


def _sample_or_fail(sampler: Sampler, **options: Any) -> Draws:
    """Run a sampler, and turn any error from outside bothways into ``SamplingFailed``.

    What stopped ``solve``, such as a variable that nothing determines, may stop the sampler too.
    """
    try:
        return sampler(**options)
    except BothwaysError:
        raise
    except Exception as error:
        raise SamplingFailed(f"sampling failed with {_first_line(error)}") from error


def _is_possible_at(target: Target, draws: Draws) -> bool:
    """Return whether the model's density is finite at any of some evenly spaced draws."""
    if not all(name in draws.posterior for name in target.free):
        return False
    points = points_of(draws, {name: target.shapes[name] for name in target.free})
    stride = 1 + draws.count // _TRIED_POINTS
    thinned = {name: values[::stride] for name, values in points.items()}
    return bool(np.isfinite(heights(target.unconstrained, thinned)).any())


def _of_balance(target: Target, options: CheckOptions, draws: Draws) -> Iterator[Quantities]:
    """Return the quantities that hold the draws against the density alone.

    Where nothing sets an earlier deadline, they have ``max_seconds`` of their own.
    """
    end = min(options.deadline, time.monotonic() + options.max_seconds)
    if options.max_seconds < np.inf:
        options = replace(options, deadline=end - _JUDGING_TIME * options.max_seconds)
    return by_density(target, options, draws, explore=dict)
