"""What an ``Exact`` asserts: that of a built-in family, or of one that the user registered."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from bothways._assertions.density import joint
from bothways._assertions.density.evidence import of_evidence
from bothways._assertions.joint_draws import assertion as joint_draws
from bothways._assertions.laws import predictive
from bothways._assertions.laws.blocks import marginals_in, of_dependence, of_independence
from bothways._assertions.laws.dependence import Piece
from bothways._assertions.laws.marginals import of_variable
from bothways._assertions.plan import CheckOptions, TestPlan, title_of
from bothways._assertions.reference import Reference
from bothways._core.assertion import Assertion, ByDraws, Direct, Part, no_test
from bothways._core.draws import Draws, Variable
from bothways._core.errors import TooLarge
from bothways._core.laws import Joint, law_of
from bothways._core.marginals import Frozen
from bothways._core.quantities import LEAST_SD, Quantities, flat
from bothways._core.text import element_names, with_enough_digits
from bothways._exact.interface import conjugate_view, joint_of, labels_of
from bothways._exact.solution import Conjugate, Exact
from bothways._judge import density

_MOST_PREDICTED = 2000  # Rows of predict_at.
_EXAMPLE_DRAWS = 2000  # Exact draws, from which the variance of an integrand is taken. It only sets a scale.


def of_exact(exact: Exact, problem: object, options: CheckOptions, *, built_in: bool = False) -> TestPlan:
    """Return the plan for an answer's density, log evidence, MAP, marginals and dependence.

    Only if it is ``built_in`` is its joint known to be normalised, and to give its marginals.
    """
    blocks: joint.Blocks = {(name,): law_of(name, law) for name, law in exact.posterior.items()}
    marginals = marginals_in(blocks, dict)
    side = options.side(problem, list(exact.posterior))
    labels = labels_of(exact)
    draw = joint_of(exact).draw if isinstance(exact, Conjugate) else None
    probe = joint.probe_of(blocks, side, options, explore=not built_in, draw=draw)
    if exact.log_density:
        log_density = partial(joint.log_density_at_each, exact.log_density, {})
        density_check = joint.of_density(log_density, side, probe, kernel=not built_in)
    else:
        density_check = joint.of_product(blocks, side, probe, independent=False, required=False)
    # The user of a built-in family claimed no density, evidence or MAP, so an untested one is only listed.
    density_check = replace(density_check, required=density_check.required and not built_in)
    assertions = [density_check]
    needs = (density_check,) if built_in else ()
    if exact.log_evidence is not None:

        def is_normalised() -> bool:
            return built_in or (not exact.log_density and all(law.normalised for law in blocks.values()))

        reference = Reference(lambda: side().target.model, options)
        evidence = of_evidence(exact.log_evidence, 0.0, reference, normalised=is_normalised, by=density_check)
        assertions.append(replace(evidence, required=not built_in, needs=needs))
    if exact.map:
        peak = Direct(lambda draws, earlier: density.check_map(side().target, exact.map, side().optimum))
        assertions.append(Assertion("the MAP", Part.DENSITY, peak, required=not built_in, needs=needs))
    # A Deterministic's marginal does not follow from a lone free variable's.
    do_marginals_follow = built_in or (len(blocks) == 1 and not exact.log_density)
    premises = [density_check] if do_marginals_follow else []
    assertions += [
        of_variable(name, marginal, labels, follows_from=premises, typed=not built_in)
        for name, marginal in marginals.items()
    ]
    assertions += of_dependence(blocks, labels, premises, options)
    # The tests of one scalar, or of one multivariate law, leave no dependence untested.
    is_self_contained = len(blocks) == 1 and all(
        isinstance(law, Joint) or math.prod(law.shape) == 1 for law in blocks.values()
    )
    if options.about_draws and exact.log_density and not built_in and not is_self_contained:
        assertions.append(joint_draws.of_model(side, options, tied_by=density_check, required=True))
    return TestPlan(
        title=title_of(problem),
        assertions=assertions,
        side=side,
        about_draws=options.about_draws,
        wanted={name: Variable(law.shape) for (name,), law in blocks.items()},
        marginals=marginals,
        labels=labels,
        problem=problem,
    )


def of_conjugate(exact: Conjugate, problem: object, options: CheckOptions) -> TestPlan:
    """Return the plan for a built-in family: that of ``of_exact``, with its joint and its predictive.

    The predictive is tested twice: as an integral over the posterior draws, and on predictive draws.
    """
    plan = of_exact(exact, problem, options, built_in=True)
    assertions = list(plan.assertions)
    density_check = assertions[0]
    names = tuple(exact.posterior)
    if options.about_draws and (len(names) > 1 or len(plan.marginals[names[0]].shape) > 1):
        independence = of_independence(partial(_independent_pieces, exact), names, [density_check])
        assertions.append(replace(independence, name="the joint", required=False))
    if not conjugate_view(exact).has_predictive:
        lacking = no_test("the problem has no predict_at")
        assertions.append(Assertion("the predictive", Part.PREDICTIVE, lacking, required=False))
        return replace(plan, assertions=assertions)
    law = law_of("y_new", exact.predictive())
    size = math.prod(law.shape)
    if size > _MOST_PREDICTED:
        raise TooLarge(f"predict_at has {size:,} rows, and at most {_MOST_PREDICTED:,} can be checked")
    integrals = cache(lambda: list(_predictive_integrals(exact)))
    assertions += [
        Assertion(
            "the predictive integral", Part.PREDICTIVE, ByDraws(lambda _: integrals()), variables=names
        ),
        predictive.of_predictive("y_new", lambda: law, element_names, required=False),
    ]
    return replace(
        plan,
        assertions=assertions,
        wanted={**plan.wanted, "y_new": Variable(None, required=False, predicted=True)},
        predictions={"y_new": predictive.prediction("y_new", plan.side)},
    )


def example_draws(exact: Conjugate) -> Draws:
    """Return one chain of exact draws, with a fixed seed."""
    drawn = joint_of(exact).draw(np.random.default_rng(0), _EXAMPLE_DRAWS)
    return Draws({name: values[None] for name, values in drawn.items()})


def _independent_pieces(exact: Conjugate, draws: Draws) -> list[Piece]:
    """Return functions of the draws, each with its law, whose rows the family's joint makes independent."""
    labels = labels_of(exact)
    pieces = []
    for name, (values, law) in conjugate_view(exact).factors(draws.posterior).items():
        row_size = values.shape[-1] if values.ndim > 2 else 1
        pieces.append(Piece(labels(name, values.shape[2:]), flat(values), law, row_size))
    return pieces


def _predictive_integrals(exact: Conjugate) -> Iterator[Quantities]:
    """Yield P(y_new ≤ c | data) = ∫ P(y_new ≤ c | θ) p(θ | data) dθ, as an average over the draws of θ.

    The cuts c are the predictive's 16% and 84% quantiles.
    """
    family = conjugate_view(exact)
    law = Frozen(exact.predictive())
    inputs = family.new_inputs()
    examples = example_draws(exact)
    labels = element_names("y_new", law.shape)
    low, high = law.ppf(0.16), law.ppf(0.84)
    label_steps = np.ravel(high - low) / 20  # A cut is shown with the digits to tell so small a change.

    def chance_below(cut: np.ndarray, draws: Draws) -> np.ndarray:
        return flat(family.observation(draws.posterior, inputs).cdf(cut))

    cuts = (low, high) if np.any(low < high) else (low,)
    for cut in cuts:
        float_error = 0 if law.discrete else 4 * np.spacing(np.abs(cut))
        names = [
            f"predictive integral P({label} ≤ {with_enough_digits(value, step, least=4)})"
            for label, value, step in zip(labels, np.ravel(cut), label_steps, strict=True)
        ]
        yield Quantities(
            "predictive",
            names,
            partial(chance_below, cut),
            np.ravel(law.cdf(cut)),
            chance_below(cut, examples).var(axis=(0, 1)),
            probability=True,
            least_sd=LEAST_SD,
            resolution=np.ravel(law.cdf(cut + float_error) - law.cdf(cut - float_error)) + 1e-9,
        )
