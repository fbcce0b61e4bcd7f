"""The statement of a problem of any family, of a PyMC model, or of a claim."""

import math
from functools import singledispatch
from typing import Any

from bothways._assertions.claims import of_claim
from bothways._assertions.families import of_conjugate, of_exact
from bothways._assertions.learned import of_learned
from bothways._assertions.models import of_model
from bothways._assertions.networks import of_network
from bothways._assertions.statement import SOLVING_TIME, Inquiry, Statement
from bothways._assertions.unsolved import of_unsolved
from bothways._core.errors import BothwaysError, ImpossibleEvidence, Intractable, OutOfTime
from bothways._exact.learned.answer import LearnedExact
from bothways._exact.network.solution import NetworkExact
from bothways._exact.solution import Conjugate, Exact
from bothways._exact.solve import solve
from bothways._problems.claim import Claim, is_model
from bothways._problems.learned import LearnedNetwork
from bothways._problems.network import Network


def statement_of(problem: Any, inquiry: Inquiry) -> Statement:
    """Solve a problem, or read a claim."""
    subject = problem.model if isinstance(problem, Claim) else problem
    if set(inquiry.options) - ({"max_bytes"} if is_model(subject) else set()) and not isinstance(
        subject, Network
    ):
        raise BothwaysError("method applies only to networks, and max_bytes only to networks and PyMC models")
    if isinstance(problem, Claim):
        return of_claim(problem, inquiry)
    if is_model(problem):
        return _of_bare_model(problem, inquiry)
    options = inquiry.options
    if isinstance(problem, LearnedNetwork):
        options = {"max_seconds": inquiry.max_seconds, "progressbar": inquiry.progressbar}
    return _of_answer(solve(problem, **options), problem, inquiry)


def statement_of_answer(exact: Exact | NetworkExact, inquiry: Inquiry) -> Statement:
    """The same for an answer that ``solve`` has already returned."""
    if inquiry.options:
        raise BothwaysError(f"this answer is already solved, so leave out {' and '.join(inquiry.options)}")
    if isinstance(exact, Conjugate | NetworkExact):
        return _of_answer(exact, exact.problem, inquiry)
    from bothways._exact.graph.answer import ModelSolution  # It imports PyMC.

    if isinstance(exact, ModelSolution):
        return of_model(exact, None, inquiry)
    raise BothwaysError("an answer from a family of your own does not hold its problem; give the problem")


def _of_bare_model(model: Any, inquiry: Inquiry) -> Statement:
    """With a deadline, solving leaves some of the time for sampling, which serves even if it fails."""
    has_deadline = inquiry.deadline < math.inf
    seconds = inquiry.max_seconds * (SOLVING_TIME if has_deadline else 1)
    try:
        exact = solve(model, progressbar=inquiry.progressbar, max_seconds=seconds, **inquiry.options)
    except ImpossibleEvidence:
        raise
    except Intractable as error:
        refusal = error.with_traceback(None)  # Its frames hold the solver's arrays.
    else:
        return of_model(exact, model, inquiry)
    if has_deadline and isinstance(refusal, OutOfTime):
        refusal = OutOfTime(
            f"it would take more than {SOLVING_TIME:.0%} of max_seconds={inquiry.max_seconds:g}; raise it, "
            "or make the model smaller"
        )
    return of_unsolved(refusal, model, inquiry)


@singledispatch
def _of_answer(exact: object, problem: object, inquiry: Inquiry) -> Statement:
    raise BothwaysError(f"solve must return a bothways.Exact for a {type(problem).__name__}")


_of_answer.register(Exact, of_exact)
_of_answer.register(Conjugate, of_conjugate)
_of_answer.register(LearnedExact, of_learned)
_of_answer.register(NetworkExact, of_network)
