"""The draws against a claimed joint.

Unless the question is about the draws, they are spared these tests wherever a density check says more.
"""

from collections.abc import Iterator
from functools import partial

from bothways._assertions.answers.claims.context import ClaimContext
from bothways._assertions.density.joint import Blocks
from bothways._assertions.joint_draws import assertion as joint_draws
from bothways._assertions.laws.blocks import of_independence, pieces_of
from bothways._assertions.laws.marginals import of_marginal, posterior_of
from bothways._core.assertion import Assertion, ByDraws, Part, Status, Untestable, no_test
from bothways._core.draws import Draws
from bothways._core.laws import Joint
from bothways._core.quantities import Quantities
from bothways._exact.interface import ExactJoint, joint_of, joint_of_model
from bothways._problems.pymc_models import is_model

MOST_REFERENCE_ERROR = 0.005  # Of marginals that nobody claimed. More would only stand in the way of a bound.


def of_joint(context: ClaimContext) -> Iterator[Assertion]:
    """Yield the assertions that the draws are independent, if that is claimed, and follow the whole joint."""
    if context.claim.independent:
        yield from _of_independence(context)
    if context.log_density and context.claim.model is None:
        yield joint_draws.of_density(context.log_density, context.options)
        return
    has_joint = bool(context.density_check or context.joint_laws)
    if context.options.about_draws and has_joint and not _is_self_contained(context, context.joint_laws):
        yield from _of_model_joint(context)


def _of_independence(context: ClaimContext) -> Iterator[Assertion]:
    laws = context.joint_laws or context.claimed.laws
    if not context.joint_laws:
        has_every_marginal = bool(laws) and all(name in context.marginals for name in context.named)
        if not has_every_marginal:
            advice = "Give those, or leave out independent=True."
            lacking = no_test("it needs the marginal of each variable", advice)
            yield Assertion("independence", Part.POSTERIOR, lacking)
            return
    is_left_to_density_check = bool(context.joint_laws) and not context.options.about_draws
    if is_left_to_density_check or _is_self_contained(context, laws):
        return
    variables = [name for names in laws for name in names]
    premises = [context.product_check] if context.joint_laws else []
    yield of_independence(partial(pieces_of, laws, context.coords.names), variables, premises)


def _of_model_joint(context: ClaimContext) -> Iterator[Assertion]:
    """Yield the assertions that the draws follow the model, to which a density check ties the claim."""
    tie = context.density_check or context.product_check
    yield joint_draws.of_model(
        context.side,
        context.options,
        tied_by=tie,
        required=tie is context.density_check,
        solution=partial(_solved_joint, context),
    )
    if any(name not in context.marginals for name in context.side().target.free):
        # Exact marginals reach further into the tails than any test of the joint.
        test = ByDraws(partial(_unclaimed_marginals, context))
        yield Assertion(
            "the draws against solve", Part.POSTERIOR, test, required=False, follows_from=(tie,), needs=(tie,)
        )


def _is_self_contained(context: ClaimContext, laws: Blocks) -> bool:
    """Return whether there is just one law, and its own tests cover all dependence among its elements."""
    if len(laws) != 1:
        return False
    ((names, law),) = laws.items()
    if isinstance(law, Joint):
        return law.marginal is not None or "wishart" in law.family
    return context.claimed.is_scalar(names[0])


def _solved_joint(context: ClaimContext, draws: Draws) -> ExactJoint | None:
    """Return the joint that ``solve`` gives, or None if it gives none that is good enough to draw from."""
    try:
        exact = context.reference.exact(draws)
    except Untestable as untestable:
        if untestable.outcome.status == Status.UNDECIDED:
            raise
        return None
    model = context.claim.model
    if is_model(model):
        solved = joint_of_model(exact, context.side().target.free, with_density=True)
    else:
        solved = joint_of(exact)
    return solved if solved.error <= MOST_REFERENCE_ERROR else None


def _unclaimed_marginals(context: ClaimContext, draws: Draws) -> Iterator[Quantities]:
    """Yield quantities that hold the draws to ``solve``, for each free variable with no claimed marginal."""
    for name in context.side().target.free:
        if name not in draws.posterior or name in context.marginals:
            continue
        labels = context.coords.names(name, draws.posterior[name].shape[2:])
        exact = context.reference.marginal(name, draws)
        if exact.error > MOST_REFERENCE_ERROR:
            raise Untestable(f"solve is good only to {exact.error:.2g} sd")
        states = context.states.get(name, ())
        yield from of_marginal(name, exact, labels, partial(posterior_of, name), draws, states=states)
