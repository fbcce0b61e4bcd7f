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
from bothways._assertions.reference import has_missed_mass, refusals_as_untestable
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
    """Return the plan for a solved PyMC model: its marginals, joint, Deterministics and predictives.

    The answer's density is the model's own, so comparing the two would prove nothing. ``model`` is needed
    only if bothways is to sample it.
    """
    laws = {name: law_of(name, law) for name, law in exact.posterior.items()}
    view = model_view(exact)
    free = list(view.free)
    labels = labels_of(exact)
    too_large = _too_large({name: math.prod(law.shape) for name, law in laws.items() if name not in free})
    side = options.side(model, [name for name in laws if name not in too_large])
    left_out = [] if options.foreign else too_large
    blocks: joint.Blocks = {(name,): law for name, law in laws.items() if name not in left_out}
    marginals = marginals_in(blocks, dict)

    coverage_test = Direct(partial(_check_coverage, exact), Witness.ANSWER)
    coverage = Assertion("that quadrature found all the mass", Part.POSTERIOR, coverage_test)
    premises = (coverage,)
    assertions = [coverage]
    for name, marginal in marginals.items():
        assertions.append(of_variable(name, marginal, labels, follows_from=premises, required=name in free))
    for name in left_out:
        assertions.append(
            _untested(f"the marginal of {name}", "it has too many elements to keep in every draw")
        )
    assertions += of_dependence(blocks, labels, premises)
    for name in view.predictable:
        new_law = cache(partial(_predictive_law, exact, name))
        assertions.append(predictive.of_predictive(name, new_law, labels, required=False))
    assertions += [_untested(sentence.rstrip("."), "") for sentence in exact.untested]
    assertions.append(
        _untested("the density and the log evidence", "they come from the model's own logp", Part.DENSITY)
    )

    chosen = [name for name in (*free, *view.derived) if options.is_about(name)]
    # Given the free variables, the formulas say all that there is to say of the others.
    in_joint = free if set(free) <= set(chosen) else [name for name in chosen if name in exact.posterior]
    if sum(math.prod(blocks[name,].shape) for name in in_joint) > 1:
        exact_joint = joint_of_model(exact, in_joint, with_density=in_joint == free)
        assertions.append(of_solution(exact_joint, in_joint, options, follows_from=premises))
    formulas = of_derived(view.formulas, free, view.derived, labels, options)
    assertions += formulas.values()

    methods = ", ".join(dict.fromkeys(exact.methods.values()))
    wanted = {name: Variable(law.shape, required=name in free) for (name,), law in blocks.items()}
    wanted |= {name: Variable(None, required=False) for name in formulas if name not in wanted}
    wanted |= {name: Variable(None, required=False, predicted=True) for name in view.predictable}
    return TestPlan(
        title=f"PyMC model: {counted(len(free), 'free variable')} ({methods})",
        assertions=assertions,
        side=side,
        about_draws=True,
        wanted=wanted,
        marginals=marginals,
        coords=view.coords,
        labels=labels,
        log_evidence=partial(_log_evidence, exact),
    )


def _check_coverage(exact: "ModelSolution", draws: Draws, earlier: Outcomes) -> Outcome:
    """Contradict the exact answer, and not the draws, if they found mass that it lacks."""
    if not has_missed_mass(exact, draws):
        return Outcome(Status.CONFIRMED, "quadrature covers the draws")
    advice = "The exact side is at fault, and not the sampler: solve missed a mode of this model."
    cause = "the draws found mass that quadrature missed"
    return Outcome(Status.CONTRADICTED, cause, advice=advice, blames=Blamed.ANSWER)


def _predictive_law(exact: "ModelSolution", name: str) -> Law:
    with refusals_as_untestable():
        law = exact.predictive(name)
    return law_of(name, law)


def _log_evidence(exact: "ModelSolution", draws: Draws) -> tuple[float, float]:
    """Return the log evidence and a bound on its error."""
    if exact.log_evidence is None:
        raise Untestable("solve finds none, as under an improper prior")
    return exact.log_evidence, exact.log_evidence_error


def _untested(name: str, cause: str, part: Part = Part.POSTERIOR) -> Assertion:
    """Return an assertion that is only to be listed among what was not checked."""
    return Assertion(name, part, no_test(cause, against=Witness.ANSWER), required=False)


def _too_large(sizes: Mapping[str, int]) -> list[str]:
    """Return the Deterministics for which the chains have no room, once the smaller ones have theirs."""
    names = sorted(sizes, key=sizes.__getitem__)
    totals = accumulate(sizes[name] for name in names)
    return [name for name, total in zip(names, totals, strict=True) if total > _MOST_DERIVED]
