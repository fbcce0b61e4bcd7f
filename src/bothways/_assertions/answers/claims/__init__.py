"""What a ``Claim`` asserts. Every part of it is required.

Each module here makes the assertions of one job, from a ``ClaimContext`` that holds what they share.
"""

from bothways._assertions.answers.claims.against_model import of_model_density
from bothways._assertions.answers.claims.context import context_of
from bothways._assertions.answers.claims.joint import of_joint
from bothways._assertions.answers.claims.posterior import of_posterior
from bothways._assertions.answers.claims.predictive import of_claimed_predictives
from bothways._assertions.answers.claims.wanted import wanted_variables
from bothways._assertions.joint_draws.formulas import of_formulas
from bothways._assertions.laws.predictive import prediction
from bothways._assertions.plan import CheckOptions, TestPlan, title_of
from bothways._core.draws import Variable
from bothways._problems.claim import Claim
from bothways._problems.pymc_models import is_model


def of_claim(claim: Claim, options: CheckOptions) -> TestPlan:
    """Return a claim's plan: the density first, then ``solve`` on what that leaves open, then the draws."""
    context = context_of(claim, options)
    assertions = [
        *of_model_density(context),
        *of_posterior(context),
        *of_joint(context),
        *of_claimed_predictives(context),
    ]
    is_pymc = is_model(claim.model)
    formulas = of_formulas(claim.model, context.coords.names, options) if is_pymc else {}
    return TestPlan(
        title=title_of(claim),
        assertions=[*assertions, *formulas.values()],
        side=context.side,
        about_draws=options.about_draws,
        wanted=dict.fromkeys(formulas, Variable(None, required=False)) | wanted_variables(context),
        predictions={
            name: prediction(name, context.side, claim.predictive_data) for name in claim.predictive
        },
        marginals=context.marginals,
        coords=context.coords,
        labels=context.coords.names,
        problem=None if is_pymc else claim.model,
        log_evidence=context.reference.log_evidence if is_pymc else None,
    )
