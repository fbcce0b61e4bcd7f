"""The way in to this folder: it turns a problem, a PyMC model, a claim or an answer into a ``TestPlan``."""

import math
from functools import singledispatch
from typing import Any

from bothways._assertions.answers.claims import of_claim
from bothways._assertions.answers.families import of_conjugate, of_exact
from bothways._assertions.answers.learned import of_learned
from bothways._assertions.answers.models import of_model
from bothways._assertions.answers.networks import of_network
from bothways._assertions.answers.unsolved import of_unsolved
from bothways._assertions.plan import SOLVING_TIME, CheckOptions, TestPlan
from bothways._core.errors import BothwaysError, ImpossibleEvidence, Intractable, OutOfTime
from bothways._exact.learned.answer import LearnedExact
from bothways._exact.network.solution import NetworkExact
from bothways._exact.solution import Conjugate, Exact
from bothways._exact.solve import solve
from bothways._problems.claim import Claim
from bothways._problems.learned import LearnedNetwork
from bothways._problems.network import Network
from bothways._problems.pymc_models import is_model


def plan_tests(problem: Any, options: CheckOptions) -> TestPlan:
    """Return the plan for a claim as it stands, or for a problem or a PyMC model after solving it."""
    subject = problem.model if isinstance(problem, Claim) else problem
    applicable = {"max_bytes"} if is_model(subject) else set()
    if not isinstance(subject, Network) and set(options.solve_options) - applicable:
        raise BothwaysError("method applies only to networks, and max_bytes only to networks and PyMC models")
    if isinstance(problem, Claim):
        return of_claim(problem, options)
    if is_model(problem):
        return _of_bare_model(problem, options)
    limits = options.solve_options
    if isinstance(problem, LearnedNetwork):
        limits = {"max_seconds": options.max_seconds, "progressbar": options.progressbar}
    return _of_answer(solve(problem, **limits), problem, options)


def plan_tests_of_answer(exact: Exact | NetworkExact, options: CheckOptions) -> TestPlan:
    """Return the plan for an answer that ``solve`` has already returned."""
    if options.solve_options:
        raise BothwaysError(
            f"this answer is already solved, so leave out {' and '.join(options.solve_options)}"
        )
    if isinstance(exact, Conjugate | NetworkExact):
        return _of_answer(exact, exact.problem, options)
    from bothways._exact.graph.answer import ModelSolution  # It imports PyMC.

    if isinstance(exact, ModelSolution):
        return of_model(exact, None, options)
    raise BothwaysError("an answer from a family of your own does not hold its problem; give the problem")


def _of_bare_model(model: Any, options: CheckOptions) -> TestPlan:
    """Return the plan for a PyMC model's exact answer or, if ``solve`` refuses it, for its density alone.

    With a deadline, solving leaves some of the time for sampling, which is of use even if solving fails.
    """
    has_deadline = options.deadline < math.inf
    seconds = options.max_seconds * (SOLVING_TIME if has_deadline else 1)
    try:
        exact = solve(model, progressbar=options.progressbar, max_seconds=seconds, **options.solve_options)
    except ImpossibleEvidence:
        raise
    except Intractable as error:
        refusal = error.with_traceback(None)  # Its frames hold the solver's arrays.
    else:
        return of_model(exact, model, options)
    if has_deadline and isinstance(refusal, OutOfTime):
        refusal = OutOfTime(
            f"it would take more than {SOLVING_TIME:.0%} of max_seconds={options.max_seconds:g}; raise it, "
            "or make the model smaller"
        )
    return of_unsolved(refusal, model, options)


@singledispatch
def _of_answer(exact: object, problem: object, options: CheckOptions) -> TestPlan:
    """Return the plan for what ``solve`` gave, by the class of that answer."""
    raise BothwaysError(f"solve must return a bothways.Exact for a {type(problem).__name__}")


_of_answer.register(Exact, of_exact)
_of_answer.register(Conjugate, of_conjugate)
_of_answer.register(LearnedExact, of_learned)
_of_answer.register(NetworkExact, of_network)
