"""The marginal of every variable and ``Deterministic``, and the errors of the whole answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph.expr.nodes import Node, Program, ancestors
from bothways._exact.graph.model.factor_graph import GraphVariable
from bothways._exact.graph.posterior.estimate import Estimate
from bothways._exact.graph.posterior.joint import IndependentPart, Posterior
from bothways._exact.graph.posterior.laws import PosteriorLaw
from bothways._exact.graph.posterior.limits import limits
from bothways._exact.graph.posterior.weighing import AnyQuery, query_for, started
from bothways._exact.graph.protocol import NamedLaw

# A Deterministic is found along with the variables if all such take no more work than this, for one point, or
# than the variables themselves. Any other waits until the answer is safe.
_LIGHT_WORK = 2e4
# Each of those that wait may then take this share of the time that is left.
_OPTIONAL_TIME = 0.6
# A rim must be widened if what lies past it could move a moment by more than this, in sds.
_NOTHING = 1e-12
# Or by more than this, if quadrature leaves an error of its own.
_NOTHING_BESIDE_GRID = 2e-7
_LEAST_VARIANCE = 1e-6


@dataclass(frozen=True)
class Marginals:
    """Finished laws by name, each with its error, and why each other ``Deterministic`` is left out.

    Attributes
    ----------
    posterior
        At the resolutions that the variables needed.
    waiting
        The names of the ``Deterministic`` variables that have not been tried yet.
    """

    posterior: Posterior
    estimates: Mapping[str, Estimate]
    omitted: Mapping[str, str]
    log_evidence_error: float
    waiting: tuple[str, ...] = ()
    floors: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def variables(self) -> dict[str, GraphVariable]:
        return {variable.name: variable for variable in self.posterior.graph.variables}

    @cached_property
    def laws(self) -> dict[str, PosteriorLaw]:
        names = [
            name for name in (*self.variables, *self.posterior.graph.deterministics) if name in self.estimates
        ]
        return {name: self._finished(name) for name in names}

    @property
    def error(self) -> float:
        return max((law.error for law in self.laws.values()), default=0.0)

    @cached_property
    def variables_error(self) -> float:
        return max((self.estimates[name].error for name in self.variables), default=0.0)

    @cached_property
    def draw_error(self) -> float:
        """A bound on the error of joint draws, in probability."""
        estimates = [self.estimates[name] for name in self.variables]
        return max((each.draw_error or each.error for each in estimates), default=0.0)

    def method(self, name: str) -> str:
        """Return how a law was found, in the user's words."""
        node = (
            self.variables[name].coordinate
            if name in self.variables
            else self.posterior.graph.deterministics[name]
        )
        steps, query = (
            [step for step in self.posterior.steps if step.touches(node)],
            self.estimates[name].query,
        )
        if name not in self.variables and (random := [part[0] for part in query.parts if part[0].is_random]):
            return random[0].method
        is_named = query.pointwise is not None and query.pointwise.family != "point" and not query.has_grid
        if steps and (name in self.variables or is_named):
            return steps[0].method
        return "summed out" if all(source.is_integer for source in node.inputs) else "quadrature"

    def without(self, reasons: Mapping[str, str]) -> "Marginals":
        estimates = {name: estimate for name, estimate in self.estimates.items() if name not in reasons}
        return replace(self, estimates=estimates, omitted={**self.omitted, **reasons})

    def with_the_rest(self) -> "Marginals":
        """Return these with the ``Deterministic`` variables that waited, as far as time allows."""
        estimates, omitted, posterior = dict(self.estimates), dict(self.omitted), self.posterior
        for name in self.waiting:
            try:
                with posterior.budget.share(_OPTIONAL_TIME):
                    posterior.budget.begin("integrating", [name])
                    query = _query(posterior.graph.deterministics[name], posterior)
                    refinement = started(posterior, {name: query}, ())
                    refinement.run()
                estimates |= refinement.estimates
                omitted |= refinement.failures
            except Intractable as error:
                omitted[name] = str(error)
        return replace(self, estimates=estimates, omitted=omitted, waiting=())

    def with_only(self, name: str, node: Node) -> "Marginals":
        """Return the variables' marginals, and that of one more function of them if it can be found."""
        posterior = replace(self.posterior, graph=replace(self.posterior.graph, deterministics={name: node}))
        estimates = {variable: self.estimates[variable] for variable in self.variables}
        return Marginals(posterior, estimates, {}, self.log_evidence_error, (name,)).with_the_rest()

    def _finished(self, name: str) -> PosteriorLaw:
        """A law is no better than the variables' are, but for sampled ones that it does not depend on."""
        graph, estimate, floor = self.posterior.graph, self.estimates[name], self.floors.get(name, 0.0)
        others = [self.estimates[variable] for variable in self.variables]
        errors = [other.error for other in others if estimate.sampling_errors or not other.sampling_errors]
        node = self.variables[name].value if name in self.variables else graph.deterministics[name]
        return estimate.finished(max([floor, *errors]), limits(node, graph))


class FirstLevel:
    """The variables' laws, and those of the light ``Deterministic`` variables, at the coarsest resolution."""

    def __init__(self, posterior: Posterior) -> None:
        self._posterior, graph = posterior, posterior.graph
        queries = {variable.name: _query(variable.value, posterior) for variable in graph.variables}
        groups: dict[tuple[IndependentPart, ...], dict[str, AnyQuery]] = {}
        for name, query in queries.items():
            groups.setdefault(query.parts, {})[name] = query
        self._waiting: list[str] = []
        room = max(_LIGHT_WORK, sum(query.work for query in queries.values()), posterior.work_per_pair)
        for name, node in graph.deterministics.items():
            light = _light_query(node, posterior, room)
            if light is None or light.parts not in groups:
                self._waiting.append(name)
                continue
            groups[light.parts][name] = light
            room -= light.work
        self._refinements = {
            parts: started(posterior, group, group.keys() & queries.keys()) for parts, group in groups.items()
        }

    def heavy_rims(self) -> dict[GraphVariable, np.ndarray]:
        """Return the states at the rim of each count beyond which there may be mass that matters."""
        estimates = {name: e for each in self._refinements.values() for name, e in each.estimates.items()}
        heavy = {}
        limit = _NOTHING_BESIDE_GRID if any(step.dimension for step in self._posterior.steps) else _NOTHING
        for variable, states in self._posterior.graph.states.items():
            if states.is_rim.any() and (law := estimates[variable.name].law):
                rim = states.values[states.is_rim]
                masses = law.pmf(rim.reshape(-1, *(1 for _ in law.shape))).reshape(len(rim), -1)
                squares = (rim[:, None] - law.means) ** 2 / np.maximum(law.variances, _LEAST_VARIANCE)
                if (is_heavy := (masses * len(states) * (1 + squares) > limit).any(axis=1)).any():
                    heavy[variable] = rim[is_heavy]
        return heavy

    def refined(self) -> Marginals:
        """Return the marginals, refined until they are good enough.

        Raises
        ------
        Intractable
            If a variable's is not.
        """
        posterior, evidence_error = self._posterior, 0.0
        estimates: dict[str, Estimate] = {}
        omitted: dict[str, str] = {}
        names = {variable.name for variable in posterior.graph.variables}
        for parts, refinement in self._refinements.items():
            refinement.run()
            estimates |= refinement.estimates
            omitted |= refinement.failures
            required = [estimate for name, estimate in refinement.estimates.items() if name in names]
            evidence_error += max(estimate.evidence_error + estimate.rounding for estimate in required)
            if len(parts) == 1:
                posterior = posterior.refined({parts[0][0]: refinement.required_resolution})
        return Marginals(posterior, estimates, omitted, evidence_error, tuple(self._waiting))


def _query(node: Node, posterior: Posterior) -> AnyQuery:
    return query_for(NamedLaw("point", (node,)), posterior)


def _light_query(node: Node, posterior: Posterior, room: float) -> AnyQuery | None:
    """Return a node's query, if it needs no noise, no operation of the user's, and little work."""
    if Program([node]).work > room or any(each.kind == "opaque" for each in ancestors([node])):
        return None
    try:
        query = _query(node, posterior)
    except Intractable:
        return None
    return query if query.work <= room and not query.has_noise else None
