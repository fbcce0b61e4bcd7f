"""What the exact answer about a bare PyMC model asserts. The question is whether its draws can be trusted."""

import math
from collections.abc import Mapping
from functools import cache, partial
from itertools import accumulate
from typing import TYPE_CHECKING

from bothways._assertions.density import joint
from bothways._assertions.joint_draws.assertion import of_solution
from bothways._assertions.joint_draws.formulas import of_derived
from bothways._assertions.laws import predictive
from bothways._assertions.laws.blocks import marginals_in, of_dependence
from bothways._assertions.laws.marginals import of_variable
from bothways._assertions.plan import CheckOptions, TestPlan
from bothways._assertions.reference import Reference, missed
from bothways._core.assertion import (
    Assertion,
    Direct,
    Outcome,
    Outcomes,
    Part,
    Status,
    Untestable,
    Witness,
    no_test,
)
from bothways._core.draws import Draws, Variable
from bothways._core.findings import Blamed
from bothways._core.laws import Law, law_of
from bothways._core.text import counted
from bothways._exact.interface import joint_of_model, labels_of, model_view

if TYPE_CHECKING:
    import pymc as pm

    from bothways._exact.graph.answer import ModelSolution

# The chains that bothways runs keep at most so many elements of the Deterministics, the smallest first.
_MOST_DERIVED = 2000


def of_model(exact: "ModelSolution", model: "pm.Model | None", options: CheckOptions) -> TestPlan:
    """Its density is the model's own, so comparing the two would prove nothing.

    The model is needed only if bothways is to sample it.
    """
    blocks: joint.Blocks = {(name,): law_of(name, given) for name, given in exact.posterior.items()}
    view = model_view(exact)
    free = list(view.free)
    labels = labels_of(exact)
    too_large = _too_large(
        {name: math.prod(law.shape) for (name,), law in blocks.items() if name not in free}
    )
    side = options.side(model, [name for name in exact.posterior if name not in too_large])
    left_out = [] if options.foreign else too_large
    blocks = {(name,): law for (name,), law in blocks.items() if name not in left_out}
    marginals = marginals_in(blocks, dict)

    def covered(draws: Draws, earlier: Outcomes) -> Outcome:
        if not missed(exact, draws):
            return Outcome(Status.CONFIRMED, "quadrature covers the draws")
        advice = "The exact side is at fault, and not the sampler: solve missed a mode of this model."
        cause = "the draws found mass that quadrature missed"
        return Outcome(Status.CONTRADICTED, cause, advice=advice, blames=Blamed.ANSWER)

    def predictive_law(name: str) -> Law:
        return law_of(name, Reference.asked(partial(exact.predictive, name)))

    def log_evidence(draws: Draws) -> tuple[float, float]:
        if exact.log_evidence is None:
            raise Untestable("solve finds none, as under an improper prior")
        return exact.log_evidence, exact.log_evidence_error

    circular = no_test("they come from the model's own logp", against=Witness.ANSWER)
    unkept = no_test("it has too many elements to keep in every draw", against=Witness.ANSWER)
    whole = (
        Assertion("that quadrature found all the mass", Part.POSTERIOR, Direct(covered, Witness.ANSWER)),
    )
    assertions = [
        *whole,
        *(
            of_variable(name, d, labels, follows_from=whole, required=name in free)
            for name, d in marginals.items()
        ),
        *(Assertion(f"the marginal of {name}", Part.POSTERIOR, unkept, required=False) for name in left_out),
        *of_dependence(blocks, labels, whole),
        *(
            predictive.of_new(name, cache(partial(predictive_law, name)), labels, required=False)
            for name in view.predictable
        ),
        *(
            Assertion(
                sentence.rstrip("."), Part.POSTERIOR, no_test("", against=Witness.ANSWER), required=False
            )
            for sentence in exact.untested
        ),
        Assertion("the density and the log evidence", Part.DENSITY, circular, required=False),
    ]
    chosen = [name for name in (*free, *view.derived) if options.is_about(name)]
    # Given the free variables, the formulas say all that there is to say of the others.
    together = free if set(free) <= set(chosen) else [name for name in chosen if name in exact.posterior]
    if sum(math.prod(blocks[name,].shape) for name in together) > 1:
        drawn = joint_of_model(exact, together, with_density=together == free)
        assertions.append(of_solution(drawn, together, options, follows_from=whole))
    computed = of_derived(view.formulas, free, view.derived, labels, options)
    assertions += computed.values()
    methods = ", ".join(dict.fromkeys(exact.methods.values()))
    wanted = {name: Variable(law.shape, required=name in free) for (name,), law in blocks.items()}
    wanted |= {name: Variable(None, required=False) for name in computed if name not in wanted}
    return TestPlan(
        title=f"PyMC model: {counted(len(free), 'free variable')}, solved by {methods}",
        assertions=assertions,
        side=side,
        about_draws=True,
        wanted=wanted | {name: Variable(None, required=False, predicted=True) for name in view.predictable},
        marginals=marginals,
        coords=view.coords,
        labels=labels,
        log_evidence=log_evidence,
    )


def _too_large(sizes: Mapping[str, int]) -> list[str]:
    """Return the names that there is no room for, once the smaller ones have theirs."""
    names = sorted(sizes, key=sizes.__getitem__)
    totals = accumulate(sizes[name] for name in names)
    return [name for name, total in zip(names, totals, strict=True) if total > _MOST_DERIVED]
