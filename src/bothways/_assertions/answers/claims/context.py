"""What the assertions of one claim share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bothways._assertions.answers import networks
from bothways._assertions.density import joint
from bothways._assertions.laws.blocks import marginals_in
from bothways._assertions.plan import CheckOptions, SampledSide
from bothways._assertions.reference import BRIEF, PATIENT, Reference
from bothways._core.assertion import Assertion, Direct, Outcome, Part, Witness
from bothways._core.draws import Coords, Draws, Points, Shape
from bothways._core.marginal import Marginal
from bothways._problems.claim import Claim, ValidatedClaim, validated
from bothways._problems.network import Network


@dataclass(frozen=True, eq=False, kw_only=True)
class ClaimContext:
    """A claim, the means of testing it, and the two density checks from which other assertions follow.

    Attributes
    ----------
    claim, claimed
        The claim as the user holds it, and its validated form.
    side
        Returns the sampled side, which is built when it is first needed.
    reference
        What ``solve`` gives for the model, as a third opinion.
    named
        The variables that have a claimed law or claimed moments.
    shapes
        Returns the shape of each variable. It builds the sampled side, if there is a model.
    states
        The labels of each variable's states in a network. It is empty for any other model.
    marginals
        The marginal of each variable, where the claimed laws give one.
    joint_laws
        The claimed laws whose product is the joint of all free variables. It is empty if there are no such
        laws, or if the model is not going to be run.
    log_density
        The claim's own ``log_density``, made to take many points at once; None if it has none.
    density_check
        The assertion that this is the model's density; None if there is none.
    product_check
        The assertion that the product of the claimed laws is the model's density.
    """

    claim: Claim
    claimed: ValidatedClaim
    options: CheckOptions
    coords: Coords
    side: SampledSide
    reference: Reference
    named: Sequence[str]
    shapes: Callable[[], Mapping[str, Shape]]
    states: Mapping[str, tuple[str, ...]]
    marginals: Mapping[str, Marginal]
    joint_laws: joint.Blocks
    log_density: Callable[[Points], np.ndarray] | None
    density_check: Assertion | None
    product_check: Assertion


def context_of(claim: Claim, options: CheckOptions) -> ClaimContext:
    """Return what a claim's assertions share. Nothing is solved or sampled."""
    model = claim.model
    claimed = validated(claim)
    coords = claimed.coords
    with_laws = [name for names in claimed.laws for name in names]
    named = list(dict.fromkeys([*with_laws, *claim.moments]))
    side = options.side(claim, named)

    def shapes() -> Mapping[str, Shape]:
        return dict.fromkeys(named, ()) if model is None else side().target.shapes

    marginals = marginals_in(claimed.laws, shapes)
    if isinstance(model, Network):
        states = model.states
        probe = networks.probe_of(model, side, options)
    else:
        states = {}
        probe = joint.probe_of(claimed.laws, side, options, explore=True)

    log_density = density_check = None
    if claim.log_density:
        log_density = partial(joint.log_density_at_each, claim.log_density, states)
        density_check = joint.of_density(log_density, side, probe, kernel=True)

    unrounded = _unrounded_laws(claimed)
    product_check = joint.of_product(unrounded, side, probe, independent=claim.independent, required=False)
    joint_laws: joint.Blocks = {}
    if model is not None and options.runs_model and unrounded:
        joint_laws = joint.joint_blocks(unrounded, side().target, independent=claim.independent)

    # Draws test these parts less sharply than solve does, so it is worth more of the time.
    needs_solve = claimed.rounding.is_stated or claim.log_evidence is not None or bool(claim.predictive)
    return ClaimContext(
        claim=claim,
        claimed=claimed,
        options=options,
        coords=coords,
        side=side,
        reference=Reference(lambda: model, options, PATIENT if needs_solve else BRIEF),
        named=named,
        shapes=shapes,
        states=states,
        marginals=marginals,
        joint_laws=joint_laws,
        log_density=log_density,
        density_check=density_check,
        product_check=product_check,
    )


def against_solve(
    context: ClaimContext, subject: str, compare: Callable[[Draws], Outcome], part: Part = Part.POSTERIOR
) -> list[Assertion]:
    """Return the assertion that ``subject`` is what ``solve`` gives, or none if the claim has no model."""
    if context.claim.model is None:
        return []
    test = Direct(lambda draws, earlier: compare(draws), Witness.ANSWER)
    return [Assertion(f"{subject} against solve", part, test, required=False)]


def element_labels(context: ClaimContext, name: str, exact: Marginal, size: int) -> list[str]:
    """Return names for ``size`` elements of a variable: by its exact shape if that fits, or else in a row."""
    shape = exact.shape if math.prod(exact.shape) == size else (size,)
    return context.coords.names(name, shape)


def _unrounded_laws(claimed: ValidatedClaim) -> joint.Blocks:
    """Return the laws that may stand for a density. Probabilities that are said to be rounded may not."""
    if not claimed.rounding.is_stated:
        return claimed.laws
    return {names: law for names, law in claimed.laws.items() if law.source is not None}
