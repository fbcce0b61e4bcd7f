"""A claim's marginals, multivariate laws, moments and probabilities.

Each is tested on the draws, and also follows from a sharper test if there is one: the density check if the
claimed laws give the whole joint, and otherwise a comparison with ``solve``.
"""

from collections.abc import Iterator
from functools import partial

from bothways._assertions.answers import networks
from bothways._assertions.answers.claims.context import ClaimContext, against_solve, element_labels
from bothways._assertions.laws.blocks import of_dependence
from bothways._assertions.laws.marginals import of_moments, of_variable
from bothways._assertions.reference import same_law, same_moments
from bothways._core.assertion import Assertion, ByDraws, Outcome, Part
from bothways._core.draws import Draws
from bothways._core.laws import Law
from bothways._problems.claim_forms import shape_of_moments


def of_posterior(context: ClaimContext) -> Iterator[Assertion]:
    """Yield the assertions about the marginals, the dependence within each law, the moments and events."""
    claimed = context.claimed
    for name in context.marginals:
        yield from _of_marginal(context, name)
    for names, law in claimed.laws.items():
        premises = [context.product_check] if names in context.joint_laws else []
        yield from of_dependence({names: law}, context.coords.names, premises, context.options)
    for name in context.claim.moments:
        yield from _of_moments(context, name)
    for event, given, probability in claimed.probabilities:
        yield from networks.of_probability(
            claimed.model, event, given, probability, claimed.rounding, context.reference
        )


def _of_marginal(context: ClaimContext, name: str) -> Iterator[Assertion]:
    is_in_joint = any(name in names for names in context.joint_laws)
    if is_in_joint:
        premises = [context.product_check]
    else:
        premises = against_solve(context, f"the marginal of {name}", partial(_same_marginal, context, name))
        yield from premises
    yield of_variable(
        name,
        context.marginals[name],
        context.coords.names,
        follows_from=premises,
        typed=True,
        rounding=context.claimed.rounding,
        states=context.states.get(name, ()),
    )


def _of_moments(context: ClaimContext, name: str) -> Iterator[Assertion]:
    subject = f"the moments of {name}"
    premises = against_solve(context, subject, partial(_same_moments, context, name))
    yield from premises
    moments = context.claim.moments[name]
    test = ByDraws(partial(of_moments, name, moments, context.coords.names, context.claimed.rounding))
    yield Assertion(subject, Part.POSTERIOR, test, follows_from=tuple(premises), variables=(name,))


def _same_marginal(context: ClaimContext, name: str, draws: Draws) -> Outcome:
    """Compare a variable's claimed marginal with the one that ``solve`` gives."""
    exact = context.reference.marginal(name, draws)
    # A variable that is claimed only as part of a joint law has no grid, and so no step.
    step = context.claimed.laws.get((name,), Law(None)).step
    return same_law(
        Law(context.marginals[name], step=step),
        exact,
        partial(element_labels, context, name, exact),
        context.claimed.rounding,
        context.states.get(name, ()),
    )


def _same_moments(context: ClaimContext, name: str, draws: Draws) -> Outcome:
    """Compare a variable's claimed moments with those that ``solve`` gives."""
    moments = context.claim.moments[name]
    labels = context.coords.names(name, shape_of_moments(moments))
    return same_moments(moments, context.reference.marginal(name, draws), labels, context.claimed.rounding)
