"""A claim's laws of new observations, held against ``solve`` and against predictive draws."""

from collections.abc import Iterator
from functools import partial

from bothways._assertions.answers.claims.context import ClaimContext, against_solve, element_labels
from bothways._assertions.laws.predictive import of_predictive
from bothways._assertions.reference import same_law
from bothways._core.assertion import Assertion, Outcome, Part, Untestable
from bothways._core.draws import Draws
from bothways._core.laws import Joint, Law


def of_claimed_predictives(context: ClaimContext) -> Iterator[Assertion]:
    """Yield the assertions about each variable whose predictive is claimed."""
    for name, law in context.claimed.predictive_laws.items():
        yield from _of_new_observation(context, name, law)


def _of_new_observation(context: ClaimContext, name: str, law: Law) -> Iterator[Assertion]:
    compare = partial(_same_predictive, context, name, law)
    by_solve = against_solve(context, f"the predictive of {name}", compare, Part.PREDICTIVE)
    yield from by_solve
    # solve speaks of each element alone, so a joint law does not follow from it.
    premises = [] if isinstance(law, Joint) else by_solve
    yield of_predictive(
        name,
        lambda: law,
        context.coords.names,
        required=True,
        follows_from=premises,
        typed=True,
        rounding=context.claimed.rounding,
    )


def _same_predictive(context: ClaimContext, name: str, law: Law, draws: Draws) -> Outcome:
    """Compare the claimed law of each element of a new observation with the one that ``solve`` gives."""
    if law.marginal is None:
        raise Untestable("it has no known marginals")
    exact = context.reference.predictive(name, context.claim.predictive_data, draws)
    labels = partial(element_labels, context, f"predicted {name}", exact)
    return same_law(law, exact, labels, context.claimed.rounding)
