"""Finer and finer points, until each query's law stops changing."""

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from bothways._core.errors import Intractable, listing
from bothways._exact.graph.budget import OverBudget
from bothways._exact.graph.expr.margins import Feature
from bothways._exact.graph.expr.nodes import Program
from bothways._exact.graph.grids import SHRINKAGE, Resolution, WeightedPoints
from bothways._exact.graph.posterior.estimate import AIMS, TOLERABLE, Estimate, Level
from bothways._exact.graph.posterior.joint import IndependentPart, Posterior
from bothways._exact.graph.posterior.moments import diverges_along_coordinates, far_fields
from bothways._exact.graph.posterior.queries import Query, Result
from bothways._exact.graph.protocol import NotConverged, conditional_in

# What is optional is left out if its error is above this.
TOLERABLE_OPTIONAL = 0.01

# What is optional and has a kink or a jump aims no lower than this. So does any, on several axes, from this
# level on, since a smooth law would have settled by then.
_ABRUPT_AIM, _LATE = 1e-4, 7
# The aims, by the number of dimensions, if every point takes a quadrature for each of many groups.
_GROUPED_AIMS = (1e-6, 1e-4, 1e-4, 1e-4, 1e-2, 1e-2)
# A moment is withheld in the end if its error is above this, and far above that of the probabilities.
_TOLERABLE_MOMENT = 1e-3
# It may have more error if the rays show it to fall no more than this many times as slowly as the mass.
_MOST_SLOWNESS = 8
# The numbers that one level may compute to better a tolerable error, or for an optional query.
_POLISHING_WORK, _OPTIONAL_WORK = 3e9, 1.2e9
# The level that first gives an optional query an error is worth more, and a late one less.
_FIRST_OPTIONAL_WORK, _LATE_OPTIONAL_WORK = 2.4e9, 3e8
# Such work may take this share of the time that is left, since the audit comes after it.
_POLISHING_TIME = 0.6
# No point costs less than this, for the laws that are made of it.
_LEAST_WORK = 1e4
_MOST_POINTS, _MOST_LEVELS = 1.5e6, 16
# The next level has about this many times more points than its spacing alone would give: as deep, and deeper.
_GROWTH, _GROWTH_DEEPER = 1.1, 1.5
# The points go deeper if what lies beyond them takes this share of the aim.
_TAIL_SHARE = 0.25
_TOO_SLOW = "it would take too long to integrate accurately"


class Refinement:
    """Queries on the same tabulated parts. The required ones decide whether there is an answer at all.

    Attributes
    ----------
    estimates
        Of the queries that have not failed.
    failures
        Why each other was given up.
    level
        The last that was finished.
    required_resolution
        The last at which the required queries were.
    """

    def __init__(
        self,
        posterior: Posterior,
        parts: tuple[IndependentPart, ...],
        queries: Mapping[str, Query],
        required: Collection[str],
    ) -> None:
        """Find each law at the coarsest level."""
        self._posterior, self._parts, self._required = posterior, parts, set(required)
        self._dimension = sum(part[0].dimension for part in parts)
        self._active = dict(queries)
        self.estimates: dict[str, Estimate] = {}
        self.failures: dict[str, str] = {}
        self._steps = [
            step
            for step in posterior.closed_forms
            if not step.is_root and set(posterior.parts_of([step.conditional])) <= set(parts)
            if not any(later.touches(step.conditional) for later in posterior.closed_forms)
            if any(step.conditional in query.reached for query in queries.values())
        ]
        first = Resolution(dimension=max((part[0].coarseness for part in parts), default=0))
        points = posterior.points(parts, first)
        self._is_rough = points.is_rough
        self._shed(points, first)
        fields = far_fields(self._active)
        for name, query in self._active.items():
            field = fields.get(name)
            is_infinite = diverges_along_coordinates(query) | (field.diverges() if field else False)
            self.estimates[name] = Estimate(query, ~is_infinite, field)
        self.level = self._advance(points, first, None)

    @property
    def aim(self) -> float:
        has_groups = any(step.group_dimension for step in self._steps)
        return max((_GROUPED_AIMS if has_groups else AIMS)[self._dimension], self._posterior.budget.aim)

    def run(self) -> None:
        """Refine until every law is good enough, or can be made no better.

        Raises
        ------
        Intractable
            If a required law is not good enough.
        """
        while self._retire():
            is_needed = self._worst() > TOLERABLE
            try:
                if (resolution := self._next()) is None:
                    break
                with nullcontext() if is_needed else self._posterior.budget.share(_POLISHING_TIME):
                    points = self._posterior.points(self._parts, resolution)
                    self._shed(points, resolution)
                    self.level = self._advance(points, resolution, self.level)
            except Intractable as error:
                if is_needed:
                    raise
                self.failures |= {name: str(error) for name in self._active}
                break
            self._refuse_thin_components()
        self._conclude()

    def _refuse_thin_components(self) -> None:
        """Give way to another method, if a variance rests on what passes between the points of any grid."""
        for name in sorted(self._required & self._active.keys()):
            if self.estimates[name].missed_variance(self.level.resolution) > TOLERABLE:
                cause = f"quadrature cannot follow a faint component that adds much to the variance of {name}"
                raise NotConverged(cause, self._parts[0][0])

    def _worst(self) -> float:
        return max((self.estimates[name].error for name in self._required), default=0.0)

    def _retire(self) -> bool:
        """Stop refining what is good enough, and say whether anything is left."""

        def is_done(name: str) -> bool:
            estimate = self.estimates[name]
            if not (self._dimension or estimate.query.has_grid):
                return True
            has_given_up = estimate.has_stalled and (name not in self._required or estimate.error < TOLERABLE)
            is_late = self.level.resolution.level >= _LATE and self._dimension + estimate.query.dimension > 1
            is_abrupt = name not in self._required and (is_late or estimate.query.feature >= Feature.KINK)
            return has_given_up or estimate.is_settled(max(self.aim, _ABRUPT_AIM * is_abrupt))

        # The required laws go on together, so that all come from the same points.
        is_pending = not all(map(is_done, self._required & self._active.keys()))
        for name in list(self._active):
            if is_done(name) and not (is_pending and name in self._required):
                del self._active[name]
        return bool(self._active)

    def _next(self) -> Resolution | None:
        """Return the next resolution, if it is worth its work."""
        last = self.level.resolution
        is_deeper = any(self.estimates[name].tail_error > _TAIL_SHARE * self.aim for name in self._active)
        growth = SHRINKAGE[self._dimension] ** self._dimension * (_GROWTH_DEEPER if is_deeper else _GROWTH)
        count = growth * len(self.level.points)
        if self._worst() > TOLERABLE:
            is_worth = len(np.unique(self.level.points.index, axis=0)) * growth <= _MOST_POINTS
        else:
            work = count * max(2 * self._posterior.work_per_pair, _LEAST_WORK)
            is_worth = work < (_POLISHING_WORK if self._required & self._active.keys() else _OPTIONAL_WORK)
            is_worth |= last.level + 1 in self._levels_at_hand
        if not is_worth or last.level >= _MOST_LEVELS:
            return None
        resolution = replace(last, level=last.level + 1, extra_depth=last.extra_depth + is_deeper)
        if not self._required & self._active.keys():  # Lay no points that no query could afford.
            fewest = len(self.level.points) * SHRINKAGE[self._dimension] ** self._dimension
            if all(self._is_too_dear(query, fewest, resolution) for query in self._active.values()):
                self.failures |= dict.fromkeys(self._active, _TOO_SLOW)
                return None
        return resolution

    @property
    def _levels_at_hand(self) -> range:
        """Those that an optional query is owed, since the required ones needed them."""
        known = [self._posterior.resolutions.get(part[0], Resolution()).level for part in self._parts]
        return range(1 + (known[0] if len(known) == 1 else 0))

    def _shed(self, points: WeightedPoints, resolution: Resolution) -> None:
        """Stop the queries that would cost too much on some points."""
        kept = 0.0
        for name, query in list(self._active.items()):
            try:
                numbers = len(points) * len(query.noise(resolution)) * query.numbers_kept
                self._posterior.budget.hold(kept + 3 * numbers, f"the law of {name}")
                if name not in self._required and self._is_too_dear(query, len(points), resolution):
                    raise OverBudget(_TOO_SLOW)
                kept += numbers
            except Intractable as error:
                self._stop(name, error)

    def _is_too_dear(self, query: Query, count: float, resolution: Resolution) -> bool:
        """Return whether a level takes too much work, or else the first that would give an error at all."""
        first_judged = (
            1 + (self._is_rough or query.feature >= Feature.KINK) if self._dimension or query.has_grid else 0
        )
        if resolution.level > first_judged:
            allowed = _LATE_OPTIONAL_WORK if resolution.level > _LATE else _OPTIONAL_WORK
            return count * len(query.noise(resolution)) * query.work > allowed
        growth = SHRINKAGE[self._dimension] ** (self._dimension * (first_judged - resolution.level))
        pairs = growth * count * len(query.noise(replace(resolution, level=first_judged)))
        return pairs * query.work > _FIRST_OPTIONAL_WORK

    def _stop(self, name: str, error: Intractable) -> None:
        if name in self._required and (name not in self.estimates or self.estimates[name].error > TOLERABLE):
            raise error
        self.failures[name] = str(error)
        del self._active[name]

    def _advance(self, points: WeightedPoints, resolution: Resolution, last: Level | None) -> Level:
        """Update every active estimate on some points, all or none."""
        results, rounding = self._results(points, resolution)
        log_total = self._posterior.log_total(self._parts, resolution) if self._required else 0.0
        shift = abs(log_total - last.log_total) if last else np.inf
        level = Level(resolution, points, self._dimension, log_total, shift, rounding)
        updated = {}
        for name, result in results.items():
            self._posterior.budget.tick()
            updated[name] = self.estimates[name].updated(result, level)
        self.estimates |= updated
        if self._required & updated.keys():
            self.required_resolution = resolution
        return level

    def _results(self, points: WeightedPoints, resolution: Resolution) -> tuple[dict[str, Result], float]:
        """Return each active query's result on some points, and the mean error of rounding."""
        posterior, weights = self._posterior, np.exp(points.log_weights)
        noises = {name: query.noise(resolution) for name, query in self._active.items()}
        gathered: dict[str, list] = {name: [] for name in self._active}
        shared, fixed = Program(step.conditional for step in self._steps), posterior.fixed(resolution)
        widths = [query.width * len(noises[name]) for name, query in self._active.items()]
        rounding = float(sum(np.max(posterior.root(s).error) for s in posterior.closed_forms if s.is_root))
        for batch in posterior.budget.batches(len(points), max([shared.width, *widths]), shared.calls):
            values = {**fixed, **points[batch].values}
            for node, each in zip(shared.outputs, shared(values), strict=True):
                values[node] = each
                rounding += float((weights[batch] * np.fmin(conditional_in(each).error, 1)).sum())
            for name, query in self._active.items():
                posterior.budget.tick()
                gathered[name].append(query.gather(values, weights[batch], noises[name]))
        results = {}
        for name, query in list(self._active.items()):
            posterior.budget.tick()
            arrays = [np.concatenate(each) for each in zip(*gathered.pop(name), strict=True)]
            try:
                results[name] = query.finish(arrays, points, noises[name], resolution)
            except OverBudget as error:  # The last level's law still stands.
                self._stop(name, error)
            except Intractable as error:
                self.estimates[name] = replace(self.estimates[name], errors=np.full((3, 1), np.inf))
                self._stop(name, error)
        return results, rounding

    def _conclude(self) -> None:
        for name, estimate in self.estimates.items():
            is_sure = (
                estimate.far_field is not None and estimate.far_field.slowness.max(initial=1) < _MOST_SLOWNESS
            )
            limit = TOLERABLE_OPTIONAL if is_sure else _TOLERABLE_MOMENT
            self.estimates[name] = estimate.withholding(max(self.aim, limit))
        if (worst := self._worst()) > TOLERABLE:
            raise self._refusal(worst)
        for name, estimate in list(self.estimates.items()):
            if name in self._required or estimate.error <= max(worst, TOLERABLE_OPTIONAL):
                self.failures.pop(name, None)
            else:
                self.failures.setdefault(name, "its quadrature did not converge")
                del self.estimates[name]

    def _refusal(self, worst: float) -> Intractable:
        closed_forms = self._steps or self._posterior.closed_forms
        if self.level.rounding > TOLERABLE / 2 and closed_forms:
            return Intractable(closed_forms[0].explain_failure())
        names = [
            name
            for name in self.estimates
            if name in self._required and self.estimates[name].error > TOLERABLE
        ]
        over = [name for part in self._parts for step in part for name in step.names]
        cause = (
            f"quadrature over {listing(over or names)} did not converge: the error in {listing(names)} is "
            f"still {worst:.2g} sd. The posterior may be improper, or a long ridge or funnel"
        )
        return NotConverged(cause, self._parts[0][0] if self._parts else closed_forms[0])
