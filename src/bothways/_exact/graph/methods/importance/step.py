"""The step that weighs points, and the posterior that they make."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import special

from bothways._core.errors import listing
from bothways._exact.graph.budget import INSTEAD, Budget, OverBudget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.gradient import Gradient
from bothways._exact.graph.expr.nodes import Values
from bothways._exact.graph.grids import FIRST_COUNT, REPLICATES, Rays, Resolution, WeightedDraws
from bothways._exact.graph.grids import MAX_DIMENSION as MAX_LATTICE_DIMENSION
from bothways._exact.graph.laplace import tails
from bothways._exact.graph.laplace.blends import has_components
from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.methods.importance.adaptation import adapted
from bothways._exact.graph.methods.importance.chart import Chart
from bothways._exact.graph.methods.importance.hierarchy import Hierarchy
from bothways._exact.graph.methods.importance.modes import NoPeak
from bothways._exact.graph.methods.importance.outlying import with_outliers
from bothways._exact.graph.methods.importance.proposal import WORK_PER_AXIS, Proposal, Scramble
from bothways._exact.graph.methods.importance.search import ProposalSearch, search
from bothways._exact.graph.model.factor_graph import FactorGraph
from bothways._exact.graph.protocol import Conditional, Cost, NotConverged, Step

MIN_DIMENSION, MAX_DIMENSION = 4, 128
# A density is dear if one point takes this much work.
_DEAR_WORK = 1.5e4
# An answer takes at least about so many points and gradients. Past this work, it is not tried.
_LEAST_POINTS, _LEAST_GRADIENTS, _MOST_WORK = 25_000, 500, 3e10
# The points that an answer needs grow by a factor of e for each so many dimensions. A step inside it hides
# the gradients and the hierarchy, and counts as so many more.
_AXES_PER_FOLD, _HIDDEN_AXES = 10, 10
# Points are handed on in batches of about so many numbers, or of this share of the memory.
_NUMBERS_AT_ONCE, _BYTES_PER_NUMBER = 2**21, 200
# Of the points that cannot be weighed in a batch, so many are traced back, in so many halvings.
_TRACED, _HALVINGS = 16, 8
# Draws are accepted under the least bound on the weights that leaves only this share of the mass above it.
_EXCESS = 1e-3
# No point is taken to fall where a ray's mass is this many nats down.
_UNREACHED = 2 * tails.NEGLIGIBLE


def match(graph: FactorGraph, budget: Budget) -> Step | None:
    """Offer to integrate a graph that has only continuous coordinates, if a lattice may fail on it.

    That is so in many dimensions and, since a lattice can miss a thin component, for a mixture in a few.
    """
    if any(v.is_discrete or v in graph.held for v in graph.variables):
        return None
    fewest = 2 if has_components(graph) else MIN_DIMENSION
    if not fewest <= sum(variable.coordinate.size for variable in graph.variables) <= MAX_DIMENSION:
        return None
    step = ImportanceStep(graph, budget)
    return step if step.is_root else None


def match_dear(graph: FactorGraph, budget: Budget) -> Step | None:
    """Offer the same in a few dimensions, if the density costs so much that a lattice would be slower."""
    dimension = sum(variable.coordinate.size for variable in graph.variables)
    if not MIN_DIMENSION <= dimension <= MAX_LATTICE_DIMENSION:
        return None
    step = match(graph, budget)
    return step if step and step.cost.work > _DEAR_WORK else None


class ImportanceStep(Step):
    method = "importance sampling"
    tabulates = is_random = True

    def __init__(self, graph: FactorGraph, budget: Budget) -> None:
        super().__init__(graph, graph.variables, budget)
        self.chart = Chart(graph)
        self.integrand = Integrand(self.chart.graph, budget)
        self.dimension = self.integrand.dimension
        self._conditionals: dict[int, WeightedPosterior] = {}

    @property
    def cost(self) -> Cost:
        program = self.integrand.program
        return Cost(self.integrand.work + WORK_PER_AXIS * self.dimension, program.width, program.calls)

    @property
    def difficulty(self) -> float:
        is_hidden = any(node.kind == "blockwise" for node in nodes.ancestors(f.node for f in self.used))
        return math.exp((self.dimension + _HIDDEN_AXES * is_hidden) / _AXES_PER_FOLD)

    @cached_property
    def search(self) -> ProposalSearch:
        self.budget.begin("looking for the modes of", self.names)
        gradient = Gradient(self.integrand.program.outputs, self.integrand.inputs)
        if _LEAST_POINTS * self.integrand.work + _LEAST_GRADIENTS * gradient.work > _MOST_WORK:
            raise OverBudget(
                f"the density of {listing(self.names)} costs too much for importance sampling over "
                f"{self.dimension} dimensions; solve a smaller version of the model. {INSTEAD}"
            )
        try:
            return search(Hierarchy(self.integrand))
        except NoPeak as cause:
            raise self._uncovered(cause) from None

    @cached_property
    def proposal(self) -> Proposal:
        found = self.search
        self.budget.begin("fitting a proposal to", self.names)
        try:
            return with_outliers(adapted(found.proposals), found.outliers)
        except NoPeak as cause:
            raise self._uncovered(cause) from None

    def _uncovered(self, cause: NoPeak) -> NotConverged:
        return NotConverged(f"importance sampling cannot cover {listing(self.names)}: {cause}", self)

    @cached_property
    def scrambles(self) -> list[Scramble]:
        return [Scramble(self.proposal, rng) for rng in np.random.default_rng(0).spawn(REPLICATES)]

    def condition(self, values: Values, points: int) -> Conditional:
        return self.at_level(Resolution.of(values).level)

    def at_level(self, level: int) -> "WeightedPosterior":
        if level not in self._conditionals:
            self._conditionals[level] = WeightedPosterior(self, level)
        return self._conditionals[level]


class WeightedPosterior(Conditional):
    """The points of one level and of all before it. Only their weights are kept."""

    def __init__(self, step: ImportanceStep, level: int) -> None:
        self._step, self._level, self._integrand = step, level, step.integrand
        # Each batch's log weights, and the log of those lost.
        self._weighed: list[tuple[np.ndarray, float]] = []

    def added_draws(self) -> Iterator[WeightedDraws]:
        proposal = self._step.proposal
        self._step.budget.begin("weighing points of", self._step.names)
        for number, (replicates, uniforms) in enumerate(self._batches()):
            if number < len(self._weighed):
                points = proposal.sample(uniforms)[0]
            else:
                points, log_weights = proposal.weighed(uniforms)
                self._weighed.append((np.fmax(log_weights, -np.inf), self._log_lost(points, log_weights)))
            log_weights, log_lost = self._weighed[number]
            rows, probes = np.nonzero(log_weights > -np.inf)
            values = self._values(points[rows, probes])
            yield WeightedDraws(values, log_weights[rows, probes], replicates[rows], log_lost, proposal.work)

    @property
    def _room(self) -> int:
        """How many points are handled at once."""
        proposal = self._step.proposal
        numbers = min(_NUMBERS_AT_ONCE, self._step.budget.bytes / _BYTES_PER_NUMBER)
        return max(1, int(numbers / proposal.columns / proposal.probes))

    def _batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the replicate of each point that this level adds, and its uniform numbers."""
        proposal, scrambles = self._step.proposal, self._step.scrambles
        room = 2 ** int(math.log2(self._room))
        stop = (FIRST_COUNT << self._level) // proposal.probes
        start = stop // 2 if self._level else 0
        length = min(stop - start, room)
        together = min(room // length, REPLICATES)
        for first, at in product(range(0, REPLICATES, together), range(start, stop, length)):
            uniforms = [scramble.uniforms(at, length) for scramble in scrambles[first : first + together]]
            yield np.arange(first, first + together).repeat(length), np.concatenate(uniforms)

    def _log_lost(self, points: np.ndarray, log_weights: np.ndarray) -> float:
        """Return the log total of the weights that are NaN, each taken to be as the nearest that is not."""
        if not len(unknown := points[np.isnan(log_weights)]):
            return -np.inf
        centre, proposal = self._step.search.centre, self._step.proposal
        offsets = np.nan_to_num(unknown[:: 1 + len(unknown) // _TRACED] - centre)[:, None]
        inner, outer = np.zeros((len(offsets), 1, 1)), np.ones((len(offsets), 1, 1))
        for _ in range(_HALVINGS):
            middle = (inner + outer) / 2
            is_known = ~np.isnan(proposal.log_posterior(centre + middle * offsets))[..., None]
            inner, outer = np.where(is_known, middle, inner), np.where(is_known, outer, middle)
        edges = centre + inner * offsets
        logs = np.fmax(proposal.log_posterior(edges) - proposal.log_density(edges), -np.inf)
        logs = np.minimum(logs, np.fmax.reduce(log_weights, axis=None))
        return float(special.logsumexp(logs) + math.log(len(unknown) / len(offsets)))

    @cached_property
    def _log_weights(self) -> np.ndarray:
        """The log mean weight of each point's probes."""
        if sum(each.size for each, _ in self._weighed) < REPLICATES * FIRST_COUNT << max(self._level - 1, 0):
            for _ in self.added_draws():
                pass
        own = [special.logsumexp(each, axis=1) - math.log(each.shape[1]) for each, _ in self._weighed]
        earlier = [self._step.at_level(self._level - 1)._log_weights] if self._level else []
        return np.concatenate([*earlier, *own])

    @cached_property
    def _log_total(self) -> float:
        return float(special.logsumexp(self._log_weights) - math.log(len(self._log_weights)))

    @property
    def log_normaliser(self) -> np.ndarray:
        return np.full((1, 1), self._log_total)

    @property
    def typical(self) -> Values:
        return self._values(self._step.search.centre[None])

    def rays(self) -> Rays:
        rays, proposal = self._step.search.rays, self._step.proposal
        is_heavy = rays.log_masses > -_UNREACHED
        points = self._integrand.vectors(rays.values)[is_heavy.ravel()]
        log_shares = np.full(is_heavy.shape, -np.inf)
        if len(points):
            log_weights = proposal.log_posterior(points) - self._log_total - proposal.log_density(points)
            log_shares[is_heavy] = np.fmax(rays.log_masses[is_heavy] - log_weights[:, 0], -np.inf)
        return replace(rays, values=self._step.chart.outward(rays.values), log_shares=log_shares)

    def log_density(self, values: Values) -> np.ndarray:
        """The answer has no mass where a single point would outweigh all that it has."""
        values = self._step.chart.inward(values)
        points = self._integrand.vectors(values)[0]
        logs = self._integrand(points) - self._log_total
        log_weights = logs - self._step.proposal.log_density(np.nan_to_num(points)[:, None])[:, 0]
        is_covered = log_weights < math.log(REPLICATES * FIRST_COUNT << self._level)
        return np.where(is_covered, logs - self._step.chart.log_jacobian(values), -np.inf)

    def _values(self, points: np.ndarray) -> Values:
        """Return PyMC's coordinates of points that are shaped (point, axis)."""
        return self._step.chart.outward(self._integrand.values(points))

    @cached_property
    def _bound(self) -> float:
        """On the weights, in units of their mean."""
        ordered = -np.sort(-np.exp(self._log_weights - self._log_total))
        excess = np.cumsum(ordered) - ordered * np.arange(1, len(ordered) + 1)
        return float(ordered[np.searchsorted(excess, _EXCESS * len(ordered), "right") - 1])

    def sample(self, rng: np.random.Generator, count: int) -> Values:
        """Accept a point by the mean weight of its probes, and then choose one of those by its own."""
        proposal, accepted, missing = self._step.proposal, [], count
        shared = 1 + sum(node.size for node in proposal.shared)
        while missing > 0:
            size = min(self._room, math.ceil((missing + math.sqrt(missing)) * self._bound))
            uniforms = rng.uniform(np.finfo(float).tiny, 1, (size, proposal.probes, proposal.columns))
            uniforms[..., :shared] = uniforms[:, :1, :shared]
            points, log_weights = proposal.weighed(uniforms)
            totals = np.cumsum(np.nan_to_num(np.exp(log_weights - self._log_total)), axis=1) / proposal.probes
            levels = rng.random((size, 1)) * np.maximum(totals[:, -1:], self._bound)
            rows = np.flatnonzero(levels[:, 0] < totals[:, -1])[:missing]
            accepted.append(points[rows, (totals <= levels).sum(axis=1)[rows]])
            missing -= len(rows)
        return {node: x.swapaxes(0, 1) for node, x in self._values(np.vstack(accepted)).items()}
