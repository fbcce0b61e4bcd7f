"""What a ``Claim`` asserts. Every part of it is required."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial

import numpy as np

from bothways._assertions.answers import networks
from bothways._assertions.density import joint
from bothways._assertions.density.evidence import of_evidence
from bothways._assertions.joint_draws import assertion as joint_draws
from bothways._assertions.joint_draws.formulas import of_formulas
from bothways._assertions.laws import predictive
from bothways._assertions.laws.blocks import marginals_in, of_dependence, of_independence, pieces_of
from bothways._assertions.laws.marginals import of_marginal, of_moments, of_variable, posterior_of
from bothways._assertions.plan import CheckOptions, TestPlan, title_of
from bothways._assertions.reference import BRIEF, PATIENT, Reference, same_law, same_moments
from bothways._core.assertion import (
    Assertion,
    ByDraws,
    Direct,
    Outcome,
    Part,
    Status,
    Untestable,
    Witness,
    no_test,
)
from bothways._core.draws import Draws, Shape, Variable
from bothways._core.laws import Joint, Law
from bothways._core.marginal import Marginal
from bothways._core.quantities import Quantities
from bothways._problems.claim import Claim, is_model
from bothways._problems.names import model_names
from bothways._problems.network import Network

MOST_REFERENCE_ERROR = 0.005  # Of marginals that nobody claimed. More would only stand in the way of a bound.


def of_claim(claim: Claim, options: CheckOptions) -> TestPlan:
    """The density first, then the third opinion on whatever that leaves open, and then the draws."""
    parts = _Parts(claim, options)
    assertions = [*parts.of_model(), *parts.of_posterior(), *parts.of_joint(), *parts.of_predictive()]
    computed = of_formulas(claim.model, parts.labels, options) if is_model(claim.model) else {}
    return TestPlan(
        title=title_of(claim),
        assertions=[*assertions, *computed.values()],
        side=parts.side,
        about_draws=options.about_draws,
        wanted=dict.fromkeys(computed, Variable(None, required=False)) | parts.wanted(),
        predictions={
            name: predictive.prediction(name, parts.side, claim.predictive_data) for name in claim.predictive
        },
        marginals=parts.marginals,
        coords=claim._coords,
        labels=claim._coords.names,
        problem=None if is_model(claim.model) else claim.model,
        log_evidence=parts.reference.log_evidence if is_model(claim.model) else None,
    )


class _Parts:
    """The assertions of one claim, and what they share."""

    def __init__(self, claim: Claim, options: CheckOptions) -> None:
        self.claim, self.options, self.labels = claim, options, claim._coords.names
        self.network = claim.model if isinstance(claim.model, Network) else None
        self.states = self.network.states if self.network else {}
        self.named = list(dict.fromkeys([*(name for names in claim._laws for name in names), *claim.moments]))
        self.side = options.side(claim, self.named)
        precise = claim._rounded or claim.log_evidence is not None or bool(claim.predictive)
        self.reference = Reference(lambda: claim.model, options, PATIENT if precise else BRIEF)
        self.marginals = marginals_in(claim._laws, self._shapes)
        self.probe = (
            networks.probe_of(self.network, self.side, options)
            if self.network
            else joint.probe_of(claim._laws, self.side, options, explore=True)
        )
        self.function = partial(joint.at_each, claim.log_density, self.states) if claim.log_density else None
        self.density = (
            joint.of_density(self.function, self.side, self.probe, kernel=True) if self.function else None
        )
        self.product = joint.of_product(
            self._exact_laws, self.side, self.probe, independent=claim.independent, required=False
        )

    def of_model(self) -> Iterator[Assertion]:
        """What is held against the model's own log density."""
        claim = self.claim
        if self.density and claim.model is not None:
            yield self.density
        if self._whole or (claim._laws and not self.density and claim.model is not None):
            yield self.product
        if claim.log_evidence is not None:
            yield of_evidence(
                claim.log_evidence,
                float(claim._rounding(np.array(claim.log_evidence))),
                self.reference,
                normalised=lambda: bool(self._whole) and all(law.normalised for law in self._whole.values()),
                by=self.product if self._whole else self.density,
                against=Witness.MODEL if self._whole or claim.model is None else Witness.ANSWER,
                standard_error=claim.log_evidence_se or 0.0,
            )
        if claim.conditionals:
            from bothways._assertions.density.conditionals import of_conditionals

            yield from of_conditionals(claim, self.side(), self.options.rng)

    def of_posterior(self) -> Iterator[Assertion]:
        claim, rounding = self.claim, self.claim._rounding
        for name, marginal in self.marginals.items():
            settled = any(name in names for names in self._whole)
            proof = (
                [self.product]
                if settled
                else self._opinion(f"the marginal of {name}", partial(self._same_law, name, marginal))
            )
            yield from [] if settled else proof
            states = self.states.get(name, ())
            yield of_variable(
                name, marginal, self.labels, follows_from=proof, typed=True, rounding=rounding, states=states
            )
        for names, law in claim._laws.items():
            proof = [self.product] * (names in self._whole)
            yield from of_dependence({names: law}, self.labels, proof, self.options)
        for name, moments in claim.moments.items():
            yield from (proof := self._opinion(f"the moments of {name}", partial(self._same_moments, name)))
            test = ByDraws(partial(of_moments, name, moments, self.labels, rounding))
            yield Assertion(
                f"the moments of {name}", Part.POSTERIOR, test, follows_from=tuple(proof), variables=(name,)
            )
        for event, given, chance in claim._events:
            yield from networks.of_probability(claim.model, event, given, chance, rounding, self.reference)

    def of_joint(self) -> Iterator[Assertion]:
        """The draws against a claimed joint. Our own are spared it, where the density check says more."""
        claim, asked, blocks = self.claim, self.options.about_draws, self._whole or self.claim._laws
        if claim.independent and not self._whole and (not blocks or set(self.named) - set(self.marginals)):
            lacking = no_test(
                "it needs the marginal of each variable", "Give those, or leave out independent=True."
            )
            yield Assertion("independence", Part.POSTERIOR, lacking)
        elif claim.independent and (asked or not self._whole) and (len(blocks) > 1 or not self._lone(blocks)):
            names = [name for names in blocks for name in names]
            yield of_independence(
                partial(pieces_of, blocks, self.labels), names, [self.product] * bool(self._whole)
            )
        if self.function and claim.model is None:
            yield joint_draws.of_density(self.function, self.options)
        elif (
            asked
            and not (len(self._whole) == 1 and self._lone(self._whole))
            and (self.density or self._whole)
        ):
            tied = self.density or self.product
            yield joint_draws.of_model(
                self.side, self.options, tied_by=tied, required=tied is self.density, solution=self._solution
            )
            if not all(name in self.marginals for name in self.side().target.free):
                # Exact marginals reach further into the tails than any test of the joint.
                test = ByDraws(self._against_solve)
                yield Assertion(
                    "the draws against solve",
                    Part.POSTERIOR,
                    test,
                    required=False,
                    follows_from=(tied,),
                    needs=(tied,),
                )

    def of_predictive(self) -> Iterator[Assertion]:
        for name, law in self.claim._predictive_laws.items():
            proof = self._opinion(
                f"the predictive of {name}", partial(self._same_predictive, name, law), Part.PREDICTIVE
            )
            yield from proof
            # The third opinion is on each element alone.
            proof = [] if isinstance(law, Joint) else proof
            rounding = self.claim._rounding
            yield predictive.of_new(
                name,
                partial(lambda law: law, law),
                self.labels,
                required=True,
                follows_from=proof,
                typed=True,
                rounding=rounding,
            )

    def wanted(self) -> dict[str, Variable]:
        claim = self.claim
        if self.network:
            mentioned = {
                *self.named,
                *(v for event, given, _ in claim._events for v in event.variables + given.variables),
            }
            return networks.wanted_of(self.network, mentioned.__contains__)
        shapes: dict[str, Shape | None] = {}
        for names, law in claim._laws.items():
            lone = law.shape or (() if claim._is_scalar(names[0]) else None)
            shapes |= {name: self._shapes()[name] if len(names) > 1 else lone for name in names}
        shapes |= {name: next(iter(moments.values())).shape for name, moments in claim.moments.items()}
        aliases = {} if is_model(claim.model) else model_names(shapes)
        free = [v.name for v in claim.model.free_RVs] if is_model(claim.model) else []
        return {
            **dict.fromkeys(free, Variable(None, required=False)),
            **{name: Variable(shape, alias=aliases.get(name)) for name, shape in shapes.items()},
            **{
                name: Variable(None, required=False, predicted=True)
                for name in claim.predictive
                if name not in shapes
            },
        }

    @cached_property
    def _exact_laws(self) -> joint.Blocks:
        """Rounded probabilities are no density."""
        return {
            names: law
            for names, law in self.claim._laws.items()
            if law.source is not None or not self.claim._rounded
        }

    @cached_property
    def _whole(self) -> joint.Blocks:
        """The laws whose product is the joint of all free variables, if there are such."""
        claim = self.claim
        if claim.model is None or not (self.options.runs_model and self._exact_laws):
            return {}
        return joint.joint_blocks(self._exact_laws, self.side().target, independent=claim.independent)

    def _lone(self, blocks: joint.Blocks) -> bool:
        """Whether one law says all there is about its elements' dependence, in a form that draws can test."""
        ((names, law),) = blocks.items() if len(blocks) == 1 else [((), None)]
        if isinstance(law, Joint):
            return law.marginal is not None or "wishart" in law.family
        return law is not None and self.claim._is_scalar(names[0])

    def _shapes(self) -> Mapping[str, Shape]:
        return dict.fromkeys(self.named, ()) if self.claim.model is None else self.side().target.shapes

    def _opinion(
        self, name: str, run: Callable[[Draws], Outcome], part: Part = Part.POSTERIOR
    ) -> list[Assertion]:
        test = Direct(lambda draws, earlier: run(draws), Witness.ANSWER)
        return [Assertion(f"{name} against solve", part, test, required=False)] * (
            self.claim.model is not None
        )

    def _names(self, name: str, exact: Marginal, size: int) -> list[str]:
        return self.labels(name, exact.shape if math.prod(exact.shape) == size else (size,))

    def _same_law(self, name: str, marginal: Marginal, draws: Draws) -> Outcome:
        exact, step = self.reference.marginal(name, draws), self.claim._laws.get((name,), Law(None)).step
        names = partial(self._names, name, exact)
        return same_law(
            Law(marginal, step=step), exact, names, self.claim._rounding, self.states.get(name, ())
        )

    def _same_moments(self, name: str, draws: Draws) -> Outcome:
        moments = self.claim.moments[name]
        names = self.labels(name, next(iter(moments.values())).shape)
        return same_moments(moments, self.reference.marginal(name, draws), names, self.claim._rounding)

    def _same_predictive(self, name: str, law: Law, draws: Draws) -> Outcome:
        if law.marginal is None:
            raise Untestable("it has no known marginals")
        exact = self.reference.predictive(name, self.claim.predictive_data, draws)
        return same_law(law, exact, partial(self._names, f"predicted {name}", exact), self.claim._rounding)

    def _solution(self, draws: Draws) -> joint_draws.ExactJoint | None:
        """What solve gives, if it is good enough to be drawn from."""
        try:
            exact = self.reference.exact(draws)
        except Untestable as untestable:
            if untestable.outcome.status == Status.UNDECIDED:
                raise
            return None
        if is_model(self.claim.model):
            drawn = joint_draws.ExactJoint.of_model(exact, self.side().target.free, is_whole=True)
        else:
            drawn = joint_draws.ExactJoint(exact._draw, 0.0 if self.network else exact.error)
        return drawn if drawn.error <= MOST_REFERENCE_ERROR else None

    def _against_solve(self, draws: Draws) -> Iterator[Quantities]:
        for name in self.side().target.free:
            if name in draws.posterior and name not in self.marginals:
                names, exact = (
                    self.labels(name, draws.posterior[name].shape[2:]),
                    self.reference.marginal(name, draws),
                )
                if exact.error > MOST_REFERENCE_ERROR:
                    raise Untestable(f"solve is good only to {exact.error:.2g} sd")
                yield from of_marginal(
                    name, exact, names, partial(posterior_of, name), draws, states=self.states.get(name, ())
                )
