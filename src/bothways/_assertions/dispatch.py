"""The statement of a problem of any family, of a PyMC model, or of a claim."""

from functools import singledispatch
from typing import Any

from bothways._assertions.claims import of_claim
from bothways._assertions.families import of_conjugate, of_exact
from bothways._assertions.learned import of_learned
from bothways._assertions.models import of_model
from bothways._assertions.networks import of_network
from bothways._assertions.statement import Inquiry, Statement
from bothways._core.errors import BothwaysError
from bothways._exact.learned import LearnedExact
from bothways._exact.network.solution import NetworkExact
from bothways._exact.solution import Conjugate, Exact
from bothways._exact.solve import solve
from bothways._problems.claim import Claim, is_model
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
        limits = {"max_seconds": inquiry.max_seconds, **inquiry.options}
        return of_model(solve(problem, progressbar=inquiry.progressbar, **limits), problem, inquiry)
    return _of_answer(solve(problem, **inquiry.options), problem, inquiry)


@singledispatch
def _of_answer(exact: object, problem: object, inquiry: Inquiry) -> Statement:
    raise BothwaysError(f"solve must return a bothways.Exact for a {type(problem).__name__}")


_of_answer.register(Exact, of_exact)
_of_answer.register(Conjugate, of_conjugate)
_of_answer.register(LearnedExact, of_learned)
_of_answer.register(NetworkExact, of_network)
