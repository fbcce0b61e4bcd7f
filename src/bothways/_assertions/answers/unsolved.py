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
from bothways._assertions.plan import CheckOptions, Side, TestPlan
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

_TRIED = 64  # Points, at one of which a model's density must be finite.
_JUDGING = 0.1  # The share of max_seconds that is kept from the flows, for judging them.


def of_unsolved(refusal: Intractable, model: "pm.Model", options: CheckOptions) -> TestPlan:
    """Return the tests that need only the density. ``Intractable`` if the model has none."""
    sampling, is_possible = _examined(options.side(model, ()), options, refusal)
    target, nowhere = sampling.target, _malformed("is not finite at any point that was tried", refusal)
    if not (is_possible or options.foreign):
        raise nowhere
    labels, observed = target.coords.names, list(dict.fromkeys(v.name for v in model.observed_RVs))

    def mixed(draws: Draws, earlier: Outcomes) -> Outcome:
        if not (is_possible or _is_possible_at(target, draws)):
            raise nowhere
        if fault := health.fault_of_chains(draws, [n for n in target.free if options.is_about(n)]):
            return Outcome(Status.UNDECIDED, fault.reason, advice=fault.advice, growth=fault.growth)
        return Outcome(Status.CONFIRMED, "the chains are healthy")

    healthy = Assertion("the chains' health", Part.CHAINS, Direct(mixed, Witness.DRAWS, uses_draws=True))
    balanced = Assertion(
        "the draws against the model's density",
        Part.POSTERIOR,
        ByDraws(partial(_balanced, target, options)),
        needs=(healthy,),
        variables=tuple(target.free),
    )
    lacking = no_test("they need an exact answer", against=Witness.ANSWER)
    computed = of_formulas(model, labels, options)
    return TestPlan(
        title=f"PyMC model: {counted(len(target.free), 'free variable')}, with no exact answer",
        assertions=[
            # It is required and never tested, so the verdict cannot be "agree".
            Assertion("the marginals", Part.POSTERIOR, lacking),
            *(
                Assertion(f"predictive draws of {n}", Part.PREDICTIVE, lacking, required=False)
                for n in observed
            ),
            healthy,
            balanced,
            *computed.values(),
        ],
        side=partial(replace, sampling, draw=partial(_or_failure, sampling.draw)),
        about_draws=True,
        wanted={
            **{name: Variable(target.shapes[name]) for name in target.free},
            **dict.fromkeys(computed, Variable(None, required=False)),
            **dict.fromkeys(observed, Variable(None, required=False, predicted=True)),
        },
        coords=target.coords,
        labels=labels,
        refusal=str(refusal),
    )


def _examined(side: Side, options: CheckOptions, refusal: Intractable) -> tuple[Sampling, bool]:
    """The sampled side, and whether the model's density is finite at its start or near it."""
    try:
        return side(), can_start(side().target, _TRIED, options.rng)
    except BothwaysError:
        raise
    except Exception as error:  # PyMC, and a user's Op, may raise anything.
        raise _malformed(f"cannot be evaluated ({_first_line(error)})", refusal) from error


def _malformed(fault: str, refusal: Intractable) -> Intractable:
    return Intractable(
        f"no draws can be judged, since the model's log density {fault}, and solve refused: {refusal}"
    )


def _first_line(error: Exception) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


def _or_failure(sampler: Sampler, **options: Any) -> Draws:
    """What stopped solve, such as a variable that nothing determines, may stop the sampler too."""
    try:
        return sampler(**options)
    except BothwaysError:
        raise
    except Exception as error:
        raise SamplingFailed(f"sampling failed with {_first_line(error)}") from error


def _is_possible_at(target: Target, draws: Draws) -> bool:
    if not all(name in draws.posterior for name in target.free):
        return False
    points = points_of(draws, {name: target.shapes[name] for name in target.free})
    some = {name: values[:: 1 + draws.count // _TRIED] for name, values in points.items()}
    return bool(np.isfinite(heights(target.unconstrained, some)).any())


def _balanced(target: Target, options: CheckOptions, draws: Draws) -> Iterator[Quantities]:
    """Where nothing else sets a deadline, the flows have ``max_seconds`` of their own."""
    end = min(options.deadline, time.monotonic() + options.max_seconds)
    if options.max_seconds < np.inf:
        options = replace(options, deadline=end - _JUDGING * options.max_seconds)
    return by_density(target, options, draws, explore=dict)
