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
from bothways._core.draws import Arrays, Draws, Variable
from bothways._core.errors import TooLarge
from bothways._core.laws import Joint, law_of
from bothways._core.marginals import Frozen
from bothways._core.quantities import LEAST_SD, Quantities, flat
from bothways._core.text import element_names, resolved
from bothways._exact.interface import conjugate_view, joint_of, labels_of
from bothways._exact.solution import Conjugate, Exact
from bothways._judge import density

MOST_PREDICTED = 2000  # Rows of predict_at.
_EXAMPLES = 2000  # Exact draws, from which the variance of an integrand is taken. It only sets a scale.


def of_exact(exact: Exact, problem: object, options: CheckOptions, *, built_in: bool = False) -> TestPlan:
    """Only a built-in family's joint is known to be normalised, and to give its marginals."""
    blocks: joint.Blocks = {(name,): law_of(name, given) for name, given in exact.posterior.items()}
    marginals, side = marginals_in(blocks, dict), options.side(problem, list(exact.posterior))
    labels = labels_of(exact)
    draw = joint_of(exact).draw if isinstance(exact, Conjugate) else None
    probe = joint.probe_of(blocks, side, options, explore=not built_in, draw=draw)
    if exact.log_density:
        tied = joint.of_density(
            partial(joint.at_each, exact.log_density, {}), side, probe, kernel=not built_in
        )
    else:
        tied = joint.of_product(blocks, side, probe, independent=False, required=False)
    # The user of a built-in family claimed none of these, so one that cannot be tested is only listed.
    tied = replace(tied, required=tied.required and not built_in)
    assertions, needs = [tied], (tied,) if built_in else ()
    if exact.log_evidence is not None:

        def normalised() -> bool:
            return built_in or (not exact.log_density and all(law.normalised for law in blocks.values()))

        reference = Reference(lambda: side().target.model, options)
        evidence = of_evidence(exact.log_evidence, 0.0, reference, normalised=normalised, by=tied)
        assertions.append(replace(evidence, required=not built_in, needs=needs))
    if exact.map:
        peak = Direct(lambda draws, earlier: density.peak(side().target, exact.map, side().optimum))
        assertions.append(Assertion("the MAP", Part.DENSITY, peak, required=not built_in, needs=needs))
    # A Deterministic's marginal does not follow from a lone free variable's.
    proof = [tied] if built_in or (len(blocks) == 1 and not exact.log_density) else []
    assertions += [
        of_variable(name, marginal, labels, follows_from=proof, typed=not built_in)
        for name, marginal in marginals.items()
    ]
    assertions += of_dependence(blocks, labels, proof, options)
    lone = len(blocks) == 1 and all(
        isinstance(law, Joint) or math.prod(law.shape) == 1 for law in blocks.values()
    )
    if options.about_draws and exact.log_density and not built_in and not lone:
        assertions.append(joint_draws.of_model(side, options, tied_by=tied, required=True))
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
    """The same, with the family's own test of its joint, and its predictive as an integral and as draws."""
    plan = of_exact(exact, problem, options, built_in=True)
    assertions, names = list(plan.assertions), tuple(exact.posterior)
    if options.about_draws and (len(names) > 1 or len(plan.marginals[names[0]].shape) > 1):
        assertions.append(
            replace(
                of_independence(partial(_pieces, exact), names, assertions[:1]),
                name="the joint",
                required=False,
            )
        )
    if not conjugate_view(exact).has_predictive:
        return replace(plan, assertions=[*assertions, _unpredicted()])
    law = law_of("y_new", exact.predictive())
    if (size := math.prod(law.shape)) > MOST_PREDICTED:
        raise TooLarge(f"predict_at has {size:,} rows, and at most {MOST_PREDICTED:,} can be checked")
    integrals = cache(lambda: list(_integrals(exact)))
    assertions += [
        Assertion(
            "the predictive integral", Part.PREDICTIVE, ByDraws(lambda _: integrals()), variables=names
        ),
        predictive.of_new("y_new", lambda: law, element_names, required=False),
    ]
    return replace(
        plan,
        assertions=assertions,
        wanted={**plan.wanted, "y_new": Variable(None, required=False, predicted=True)},
        predictions={"y_new": predictive.prediction("y_new", plan.side)},
    )


def examples_of(exact: Conjugate) -> Arrays:
    """One chain of exact draws."""
    drawn = joint_of(exact).draw(np.random.default_rng(0), _EXAMPLES)
    return {name: values[None] for name, values in drawn.items()}


def _unpredicted() -> Assertion:
    return Assertion(
        "the predictive", Part.PREDICTIVE, no_test("the problem has no predict_at"), required=False
    )


def _pieces(exact: Conjugate, draws: Draws) -> list[Piece]:
    labels = labels_of(exact)
    pieces = []
    for name, (values, law) in conjugate_view(exact).factors(draws.posterior).items():
        names = labels(name, values.shape[2:])
        pieces.append(Piece(names, flat(values), law, values.shape[-1] if values.ndim > 2 else 1))
    return pieces


def _integrals(exact: Conjugate) -> Iterator[Quantities]:
    """P(y_new ≤ c | data) = ∫ P(y_new ≤ c | θ) p(θ | data) dθ, as an average over the draws of θ."""
    family = conjugate_view(exact)
    d, inputs, examples = Frozen(exact.predictive()), family.new_inputs(), Draws(examples_of(exact))
    names, low, high = element_names("y_new", d.shape), d.ppf(0.16), d.ppf(0.84)

    def below(cut: np.ndarray, draws: Draws) -> np.ndarray:
        return flat(family.observation(draws.posterior, inputs).cdf(cut))

    for cut in (low, high) if np.any(low < high) else (low,):
        print_precision = 0 if d.discrete else 4 * np.spacing(np.abs(cut))
        shown = map(partial(resolved, least=4), np.ravel(cut), np.ravel(high - low) / 20)
        yield Quantities(
            "predictive",
            [f"predictive integral P({name} ≤ {value})" for name, value in zip(names, shown, strict=True)],
            partial(below, cut),
            np.ravel(d.cdf(cut)),
            below(cut, examples).var(axis=(0, 1)),
            probability=True,
            least_sd=LEAST_SD,
            resolution=np.ravel(d.cdf(cut + print_precision) - d.cdf(cut - print_precision)) + 1e-9,
        )
