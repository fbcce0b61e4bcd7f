"""More and more weighted draws, until each law's confidence bound is small enough.

A random step gives the weighted points, and every other variable is drawn given each. So any function of
the variables has a law. Its error is Student's multiple of the replicates' standard error, at a level that
Bonferroni's rule shares among all the figures of the answer. That rests on weights with a light tail, which
the shape of a generalised Pareto law confirms.

Reference: Vehtari, Simpson, Gelman, Yao and Gabry, "Pareto smoothed importance sampling" (2024).
"""

import math
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from bothways._core.errors import Intractable, listing
from bothways._core.marginal import SamplingErrors
from bothways._exact.graph.budget import OverBudget
from bothways._exact.graph.expr.nodes import Values
from bothways._exact.graph.grids import FIRST_COUNT, REPLICATES, Resolution, WeightedDraws
from bothways._exact.graph.posterior import bounds
from bothways._exact.graph.posterior.bounds import MAX_PARETO_K, TOLERABLE
from bothways._exact.graph.posterior.estimate import Estimate
from bothways._exact.graph.posterior.joint import Posterior, at_rows
from bothways._exact.graph.posterior.moments import FarField, diverges_along_coordinates, far_fields
from bothways._exact.graph.posterior.queries import Query, query_of, query_of_law
from bothways._exact.graph.posterior.refinement import Refinement
from bothways._exact.graph.posterior.tallies import Tally
from bothways._exact.graph.posterior.weighted_query import WeightedQuery
from bothways._exact.graph.protocol import NamedLaw, NotConverged
from bothways._exact.pareto import pareto_k

# What can be done without may take this share of the time that is left, since the audit comes after it.
_POLISHING_TIME = 0.6
# Heavy weights have until this level to show a light tail.
_LAST_HEAVY = 4
# What is optional is taken to need no more than so many levels fewer than the variables did.
_LEVELS_SPARED = 2
# An inner step is drawn up to so many times at each point.
_MOST_COPIES = 4
# The most numbers that are tallied at once, and the bytes that each of them then takes.
_WIDEST_BATCH, _BYTES_PER_NUMBER = 2**22, 100
# Mass that cannot be weighed may lie so many sds from the mean.
_LOST_LEVERAGE = 5
# Joint draws are accepted under a bound that is found to clip half of this share of the mass.
_CLIPPED_MASS = 0.002

AnyQuery = Query | WeightedQuery


def query_for(law: NamedLaw, posterior: Posterior) -> AnyQuery:
    """Return how to find a law: by weighted draws if it rests on a random step, and otherwise on grids."""
    if any(step.is_random for step in posterior.steps_behind(law.parameters)):
        return WeightedQuery(law, posterior)
    return query_of(law.parameters[0], posterior) if law.family == "point" else query_of_law(law, posterior)


def started(
    posterior: Posterior, queries: Mapping[str, AnyQuery], required: Collection[str]
) -> "Refinement | Weighing":
    """Return the first level of some queries that have the same parts."""
    if gridded := {name: query for name, query in queries.items() if isinstance(query, Query)}:
        return Refinement(posterior, next(iter(gridded.values())).parts, gridded, required)
    weighted = {name: query for name, query in queries.items() if isinstance(query, WeightedQuery)}
    return Weighing(posterior, weighted, required)


class Weighing:
    """Queries that depend on one random step. It has the attributes of a ``Refinement``."""

    def __init__(
        self, posterior: Posterior, queries: Mapping[str, WeightedQuery], required: Collection[str]
    ) -> None:
        self._posterior, self._required, self._active = posterior, set(required), dict(queries)
        behind = posterior.steps_behind([node for each in queries.values() for node in each.program.outputs])
        self._step = next(step for step in behind if step.is_random)
        self._others = [step for step in reversed(behind) if step is not self._step]
        self._at_hand = posterior.resolutions.get(self._step, Resolution(-1)).level
        self._copies, self._point_work = 1, self._step.cost.work
        if len(self._others) == 1 and not self._others[0].is_root:
            ratio = self._others[0].cost.work / sum(query.work for query in queries.values())
            self._copies = int(np.clip(ratio, 1, _MOST_COPIES))
        if (
            not self._required
            and self._work_until(max(self._at_hand - _LEVELS_SPARED, 0)) > bounds.SAVING_WORK
        ):
            raise OverBudget("it has too many elements to weigh")

        self._origin = posterior.log_total([(self._step,)], Resolution())
        self._weights: list[np.ndarray] = []
        self._totals, self._lost, self._inner_error = np.zeros(REPLICATES), 0.0, 0.0
        self._tallies: dict[str, Tally] = {}
        # In sds, and in the unit for want of one.
        self._errors: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._rng, self._level, self._is_finished = np.random.default_rng(0), -1, False
        fields = far_fields({name: query.gridded for name, query in queries.items() if query.gridded})
        self.estimates = {name: _unweighed(query, fields.get(name)) for name, query in queries.items()}
        self.failures: dict[str, str] = {}
        self._advance()

    def run(self) -> None:
        """Add levels until every law is good enough, or can be made no better.

        Raises
        ------
        NotConverged
            If a required law is not good enough.
        """
        while self._active and self._is_worth_going_on():
            is_needed = bool(self._required) and not self._is_tolerable()
            try:
                with nullcontext() if is_needed else self._posterior.budget.share(_POLISHING_TIME):
                    self._advance()
            except OverBudget:
                if is_needed:
                    raise
                break
        self._is_finished = True
        if self._required and not self._is_tolerable():
            raise NotConverged(self._cause(), self._step)
        for name in self._active:
            if self._shortfall(name) > 1:
                self.failures[name] = "importance sampling does not find it accurately enough"
                del self.estimates[name]
            else:
                self.estimates[name] = self._with_sharper_errors(name, self._concluded(name))

    def _with_sharper_errors(self, name: str, concluded: Estimate) -> Estimate:
        """Return an estimate with the bounds that a check needs, each for one kind of figure."""
        rounding = self.estimates[name].rounding
        of_mean, of_sd = self._concluded(name, caps=False).errors[:2].max(axis=1, initial=0) + rounding
        of_chance = self._tallies[name].chance_error(self._multiple(name)) + rounding
        errors = SamplingErrors(float(of_mean), float(of_sd), of_chance)
        return replace(concluded, sampling_errors=errors, draw_error=_CLIPPED_MASS + rounding)

    def _shortfall(self, name: str) -> float:
        return bounds.shortfall(self._concluded(name, caps=False).errors + self.estimates[name].rounding)

    @property
    def _worst_shortfall(self) -> float:
        return max(map(self._shortfall, self._required or self._active))

    def _is_tolerable(self) -> bool:
        is_light = self._pareto_k <= MAX_PARETO_K or not self._required or self._level <= self._at_hand
        return is_light and self._worst_shortfall <= 1

    def _work_until(self, level: float) -> float:
        """Return the work of all the points up to a level."""
        drawn = sum(step.cost.work for step in self._others)
        drawn += self._copies * sum(query.work for query in self._active.values())
        return REPLICATES * FIRST_COUNT * 2**level * (drawn + self._point_work * (level > self._at_hand))

    def _is_worth_going_on(self) -> bool:
        if self._is_tolerable():
            errors = [self.estimates[name].errors + self.estimates[name].rounding for name in self._active]
            return bounds.is_worth_bettering(errors, self._level, self._work_until)
        if self._pareto_k > MAX_PARETO_K and self._level >= _LAST_HEAVY:
            return False
        allowed = bounds.MOST_WORK if self._required else bounds.SAVING_WORK
        return bounds.can_reach(self._worst_shortfall, self._level, self._work_until, allowed)

    def _advance(self) -> None:
        """Add the next level's draws, and update every estimate."""
        resolution = Resolution(self._level + 1)
        # A level doubles the draws, and so at most doubles what is kept of them.
        kept = sum(self._tallies[name].numbers_kept for name in self._active if name in self._tallies)
        self._posterior.budget.hold(2 * kept, f"the weighted draws of {listing(self._active)}")
        batches = self._posterior.root(self._step, resolution).added_draws()
        if not self._tallies:  # The knots of a histogram need all the first level.
            batches = iter([WeightedDraws.joined(list(batches))])
        for draws in batches:
            weights = np.exp(draws.log_weights - self._origin)
            self._weights.append(weights)
            self._point_work = draws.work
            self._totals += np.bincount(draws.replicates, weights, REPLICATES)
            self._lost += np.exp(draws.log_lost - self._origin)
            rows = np.flatnonzero(weights)
            width = self._copies * sum(query.numbers_kept for query in self._active.values())
            room = min(_WIDEST_BATCH, self._posterior.budget.bytes / _BYTES_PER_NUMBER)
            pieces = min(math.ceil(len(rows) * width / room), len(rows)) if self._tallies else 1
            for piece in np.array_split(rows, pieces) if len(rows) and self._active else ():
                self._tally(at_rows(draws.values, piece), weights[piece], draws.replicates[piece])
        weights = np.concatenate(self._weights)
        self._level, self._pareto_k = resolution.level, pareto_k(weights)
        self._effective_count = float(weights.sum() / np.linalg.norm(weights)) ** 2
        self.estimates |= {name: self._updated(name) for name in self._active}
        self.required_resolution = resolution

    def _tally(self, values: Values, weights: np.ndarray, replicates: np.ndarray) -> None:
        drawn = self._completed(values, weights)
        weights, replicates = weights.repeat(self._copies) / self._copies, replicates.repeat(self._copies)
        for name, query in list(self._active.items()):
            try:
                parameters = query.parameters(drawn, weights)
            except Intractable as error:
                if name in self._required or isinstance(error, OverBudget):
                    raise
                self.failures[name] = str(error)
                del self._active[name], self.estimates[name]
                continue
            if name not in self._tallies:
                self._tallies[name] = query.tally(parameters, weights)
            self._tallies[name].add(parameters, weights, replicates)

    def _completed(self, values: Values, weights: np.ndarray) -> Values:
        """Return the random step's values, each repeated for its copies, with draws of the other steps."""
        drawn, count = dict(values), len(weights)
        for step in self._others:
            if step.is_root:
                parts = [self._posterior.root(step).sample(self._rng, count)]
            else:
                parts = []
                for batch, conditional in self._posterior.conditionals(step, drawn, count):
                    self._inner_error += float((weights[batch] * np.fmin(conditional.error, 1)).sum())
                    parts.append(conditional.sample(self._rng, self._copies))
            drawn = {node: x.repeat(self._copies, axis=0) for node, x in drawn.items()}
            for node in parts[0]:
                joined = np.concatenate([part[node] for part in parts])
                drawn[node] = joined.reshape(count * self._copies, 1, *node.shape)
        return drawn

    def _updated(self, name: str) -> Estimate:
        old, total = self.estimates[name], self._totals.sum()
        law = self._tallies[name].law(self._active[name].rows)
        self._errors[name] = self._bounds(name, has_sd=True), self._bounds(name, has_sd=False)
        spread = self._multiple(name) * self._totals.std(ddof=1) * math.sqrt(REPLICATES) / total
        new = replace(
            old,
            law=law,
            rounding=(_LOST_LEVERAGE * self._lost + 2 * self._inner_error) / total,
            evidence_error=-math.log1p(-spread) if spread < 1 else math.inf,
        )
        is_finite = np.isfinite([law.means, law.variances, law.variances])
        return _with_moments(new, old.has_moments & is_finite, *self._errors[name])

    def _bounds(self, name: str, *, has_sd: bool) -> np.ndarray:
        """Return the errors of a law's figures, shaped (figure, element)."""
        tally = self._tallies[name]
        units, errors = tally.errors(self._multiple(name), has_sd=has_sd)
        # Heavy weights mark a tail that the proposal misses, and an sd rests on the tails.
        errors[1] *= bounds.understatement(self._pareto_k, sum(map(len, self._weights)))
        law = tally.law(np.arange(len(units)))
        if field := self.estimates[name].far_field:
            errors[:2] += field.beyond(law, math.log(self._totals.sum())) / [units, units**2]
            errors[:2] += field.unseen(self._effective_count)
        errors[:, law.is_constant & (not law.discrete)] = 0
        return np.where(np.isnan(errors), np.inf, errors)[:, self._active[name].rows.ravel()]

    def _multiple(self, name: str) -> float:
        """Return the standard errors in a bound. The variables have half the risk, and the rest half."""
        graph = self._posterior.graph
        if any(variable.name == name for variable in graph.variables):
            return bounds.multiple(sum(variable.value.size for variable in graph.variables))
        return bounds.multiple(self._active[name].distinct * max(len(graph.deterministics), 1))

    def _concluded(self, name: str, *, caps: bool = True) -> Estimate:
        """Return an estimate without the moments that its tails, and not too few draws, leave too loose.

        Those are looser than the quantiles or, in a discrete law, than light tails would leave them.
        If the last weights have no variance, any sd that is still loose is put down to the tails.
        With ``caps``, an error of the quantiles that is not tolerable is set apart.
        """
        estimate, limit = self.estimates[name], TOLERABLE
        if estimate.law and estimate.law.discrete:
            light_error = bounds.light_tailed_error(self._effective_count)
            limit = max(limit, light_error * self._multiple(name) + estimate.rounding)
        for order in (1, 0):  # Without an sd, the other figures have another unit.
            errors, has_moments = estimate.errors + estimate.rounding, estimate.has_moments.copy()
            is_heavy = order and self._is_finished and self._pareto_k > bounds.FINITE_VARIANCE_K
            by_draws = 0 if is_heavy else errors[3]
            has_moments[order:, errors[order] > np.maximum(by_draws, limit)] = False
            estimate = _with_moments(estimate, has_moments, *self._errors[name])
        if not caps or estimate.error <= TOLERABLE:
            return estimate
        errors = np.minimum(estimate.errors + estimate.rounding, TOLERABLE)
        evidence_error = estimate.evidence_error + estimate.rounding
        return replace(
            estimate,
            errors=errors,
            rounding=0.0,
            evidence_error=evidence_error,
            quantile_error=estimate.error,
        )

    def _cause(self) -> str:
        start = f"importance sampling over {listing(self._step.names)} did not converge"
        if self._pareto_k > MAX_PARETO_K:
            return (
                f"{start}: its weights have too heavy a tail (Pareto k is {self._pareto_k:.2f}), so the "
                "posterior has a funnel, a ridge or a mode that the proposal does not follow"
            )
        names = [name for name in self._active if name in self._required and self._shortfall(name) > 1]
        return f"{start}: the error in {listing(names)} is still {TOLERABLE * self._worst_shortfall:.2g} sd"


def _unweighed(query: WeightedQuery, field: FarField | None) -> Estimate:
    """Return an estimate that knows only which moments the tails allow."""
    is_infinite = np.zeros((3, query.distinct), bool)
    if query.gridded:
        is_infinite = diverges_along_coordinates(query.gridded) | (field.diverges() if field else False)
    return Estimate(query, np.logical_and.accumulate(~is_infinite)[:, query.rows.ravel()], field)


def _with_moments(
    estimate: Estimate, has_moments: np.ndarray, in_sds: np.ndarray, without_sd: np.ndarray
) -> Estimate:
    """Return an estimate that has only some moments, and the errors of the figures that it then has."""
    errors = np.where(has_moments[1], in_sds, without_sd)
    errors[:2][~has_moments[:2]] = 0
    return replace(estimate, has_moments=has_moments, errors=errors)
