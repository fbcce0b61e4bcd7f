"""The parts of a claim that are held against the model's own log density."""

from collections.abc import Iterator

import numpy as np

from bothways._assertions.answers.claims.context import ClaimContext
from bothways._assertions.density.evidence import of_evidence
from bothways._core.assertion import Assertion, Witness


def of_model_density(context: ClaimContext) -> Iterator[Assertion]:
    """Yield the assertions about the claimed density, the log evidence and the full conditionals."""
    claim = context.claim
    if claim.model is not None:
        if context.density_check:
            yield context.density_check
        # Laws that are not known to give the joint are tried only if the claim has no other density.
        has_only_laws = bool(context.claimed.laws) and not context.density_check
        if context.joint_laws or has_only_laws:
            yield context.product_check
    if claim.log_evidence is not None:
        yield _of_log_evidence(context, claim.log_evidence)
    if claim.conditionals:
        from bothways._assertions.density.conditionals import of_conditionals  # It imports PyMC.

        yield from of_conditionals(claim, context.side(), context.options.rng)


def _of_log_evidence(context: ClaimContext, log_evidence: float) -> Assertion:
    """Return the assertion about the log evidence: the gap between the model and a normalised joint."""
    joint_laws = context.joint_laws

    def is_normalised() -> bool:
        return bool(joint_laws) and all(law.normalised for law in joint_laws.values())

    needs_solve = not joint_laws and context.claim.model is not None
    return of_evidence(
        log_evidence,
        float(context.claimed.rounding(np.array(log_evidence))),
        context.reference,
        normalised=is_normalised,
        by=context.product_check if joint_laws else context.density_check,
        against=Witness.ANSWER if needs_solve else Witness.MODEL,
        standard_error=context.claim.log_evidence_se or 0.0,
    )
