"""One query's law at ever finer resolutions, and its error.

The error is a multiple of the difference between the last two, plus what lies beyond the points and what
rounding can do. It covers means, sds, probabilities, and the quantiles from 1% to 99%.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bothways._core.marginal import SamplingErrors
from bothways._exact.graph.expr.margins import Feature
from bothways._exact.graph.grids import MAX_DEPTH, SHRINKAGE, Resolution, WeightedPoints
from bothways._exact.graph.posterior.laws import PosteriorLaw, changes
from bothways._exact.graph.posterior.moments import FarField
from bothways._exact.graph.posterior.queries import Query, Result
from bothways._exact.graph.posterior.weighted_query import WeightedQuery

# The error that is aimed for, by the number of dimensions, and the largest that is still an answer.
AIMS = (1e-6, 1e-6, 1e-6, 1e-3, 1e-2, 1e-2)
TOLERABLE = 0.03

# The least error of anything that was integrated numerically, and of a sum that was cut off.
_LEAST, _LEAST_CUT = 1e-9, 1e-12
# A difference bounds the error if each level has at most 2/3 of the last one's error.
_SAFETY = 2.0
# With a kink or a jump two levels can agree by luck, so the one before counts too, and this much more.
_ROUGH_SAFETY = 1.5
# A moment is withheld if its error is this many times that of the probabilities, and not small either.
_FAR_WORSE = 10
# Rounding below this counts as none.
_NO_ROUNDING = 1e-9
# A nearly constant discrete variable is judged as a probability is, by taking its sd to be at least this.
_LEAST_DISCRETE_SD = 1e-3
# Refinement has stalled if the error has not fallen by this factor over two levels.
_PROGRESS = 1.2


@dataclass(frozen=True)
class Level:
    """What all the queries on one set of points share.

    Attributes
    ----------
    dimension
        Of the points.
    shift
        Of the log integral since the level before.
    rounding
        The mean relative error that rounding leaves in the closed forms.
    """

    resolution: Resolution
    points: WeightedPoints
    dimension: int
    log_total: float
    shift: float
    rounding: float


@dataclass(frozen=True)
class _LevelComparison:
    """The last two levels of a law, and the gaps between the two before, if there were any."""

    old: PosteriorLaw
    result: Result
    level: Level
    earlier_gaps: np.ndarray | None


@dataclass(frozen=True)
class Estimate:
    """The law of a query so far. Rows of ``errors`` are for the means, the sds and the probabilities.

    Attributes
    ----------
    has_moments
        Of the orders 1, 2 and 4, shaped (order, element).
    tail_error
        The greatest part of an error that comes from beyond the points.
    quantile_error
        Of the quantiles, if it is too large to count in ``errors``.
    sampling_errors, draw_error
        If it comes from weighted draws: its sharper bounds, and the error of joint draws, in probability.
    """

    query: Query | WeightedQuery
    has_moments: np.ndarray
    far_field: FarField | None
    law: PosteriorLaw | None = None
    errors: np.ndarray = field(default_factory=lambda: np.full((3, 1), np.inf))
    tail_error: float = 0.0
    rounding: float = 0.0
    evidence_error: float = np.inf
    quantile_error: float = 0.0
    sampling_errors: SamplingErrors | None = None
    draw_error: float | None = None
    _gaps: np.ndarray | None = None
    _history: tuple[float, ...] = ()
    _comparison: _LevelComparison | None = None

    @property
    def error(self) -> float:
        return float(self.errors.max(initial=0)) + self.rounding

    def is_settled(self, aim: float) -> bool:
        return self.errors.max(initial=0) <= max(aim - self.rounding, self.rounding, aim / 2)

    @property
    def has_stalled(self) -> bool:
        return len(self._history) > 3 and self.error > min(self._history[:-2]) / _PROGRESS

    def missed_variance(self, resolution: Resolution) -> float:
        """Return the greatest share of a variance that faint components hold, where the points do not go."""
        if self.law is None or self.far_field is None:
            return 0.0
        shares = self.far_field.missed(self.law, resolution)[2] / self.law.variances
        return float(np.fmax.reduce(shares[self.has_moments[1]], initial=0))

    def updated(self, result: Result, level: Level) -> Self:
        """Return the estimate after one more level."""
        law = result.law
        is_finite = np.isfinite([law.means, law.variances, law.variances])
        has_moments = np.logical_and.accumulate(self.has_moments & is_finite)
        rounding = level.rounding if level.rounding > _NO_ROUNDING else 0.0
        new = replace(self, law=law, has_moments=has_moments, rounding=rounding)
        if not (level.dimension or self.query.has_grid):
            return new._summed(result)
        if self.law is None:
            return new
        new = new._compared(_LevelComparison(self.law, result, level, self._gaps))
        if new._is_short_of_mass(level):
            return new
        # A moment that is far from settled when the probabilities are settled may not exist.
        if len(self._history) > 1 and new.errors[2].max(initial=0) < AIMS[level.dimension]:
            new = new.withholding(TOLERABLE)
        new = replace(new, _history=(*self._history, new.error))
        if new.has_stalled:  # If only a moment held it up, the rest starts afresh.
            rest = new.withholding(TOLERABLE)
            if rest.error < new.error:
                return replace(rest, _history=(rest.error,))
        return new

    def withholding(self, limit: float) -> Self:
        """Return it without the moments whose errors are past a limit, and far past the probabilities'."""
        errors = np.array(np.broadcast_to(self.errors, self.has_moments.shape))
        is_bad = np.logical_or.accumulate(errors[:2] > max(limit, _FAR_WORSE * errors[2].max(initial=0)))
        errors[:2][is_bad] = 0
        new = replace(self, has_moments=self.has_moments & ~is_bad[[0, 1, 1]], errors=errors)
        if self._comparison and (self.has_moments[1] & is_bad[1] & ~is_bad[0]).any():
            # The other errors were in units of an sd that is now gone, and that may have been vast.
            return new._compared(self._comparison).withholding(limit)
        return new

    def _is_short_of_mass(self, level: Level) -> bool:
        """Return whether a moment lies mostly beyond the points of one axis, which can cheaply go deeper."""
        is_line = level.dimension + self.query.dimension == 1
        can_deepen = level.resolution.depth(level.dimension) < MAX_DEPTH
        return is_line and can_deepen and self.tail_error > TOLERABLE

    def finished(
        self, least_error: float, limits: tuple[ArrayLike, ArrayLike] = (-np.inf, np.inf)
    ) -> PosteriorLaw:
        """Return the law with its error, its limits, and NaN for the moments that it lacks."""
        assert self.law is not None
        low, high = limits
        return self.law.finished(
            error=max(self.error, least_error),
            low=low,
            high=high,
            has_moments=self.has_moments,
            sampling_errors=self.sampling_errors,
        )

    def _summed(self, result: Result) -> Self:
        """Return the estimate of a finite sum, whose only error is in what was cut off."""
        sds = np.fmax(np.sqrt(result.law.variances), _LEAST_DISCRETE_SD)
        errors = self._counted(result.beyond[[1, 2, 0]] / [sds, sds**2, np.ones(len(sds))])
        states = self.query.posterior.graph.states.values()
        least = _LEAST_CUT * any(each.is_rim.any() for each in states)
        return replace(self, errors=errors + least, evidence_error=result.beyond[0].max(initial=0) + least)

    def _compared(self, comparison: _LevelComparison) -> Self:
        result, level = comparison.result, comparison.level
        moved, points = changes(comparison.old, result.law, self.has_moments[1]), level.points
        gaps = np.vstack([moved.gaps[:2], np.maximum(moved.gaps[2], level.shift)])
        bounds, shift = gaps, level.shift
        if points.is_rough or moved.is_rough or self.query.feature >= Feature.KINK:
            earlier = np.inf if comparison.earlier_gaps is None else comparison.earlier_gaps
            shrinkage = SHRINKAGE[max(level.dimension, self.query.dimension)]
            bounds = _ROUGH_SAFETY * np.maximum(gaps, earlier / shrinkage)
        beyond = result.beyond.copy()
        if self.far_field:
            beyond[1:] *= self.far_field.slowness
            beyond[1:] += self.far_field.beyond(result.law, level.resolution.depth(level.dimension))
            beyond += self.far_field.missed(result.law, level.resolution)
        tail = self._counted(
            np.array([beyond[1] / moved.scale, beyond[2] / moved.scale**2, beyond[0] * moved.leverage])
        )
        # Misplaced mass may lie some sds from the mean.
        hidden = points.hidden_mass * np.maximum(moved.leverage, _FAR_WORSE / 2)
        errors = self._counted(_SAFETY * bounds + tail + hidden + _LEAST)
        shift = bounds[2].max(initial=0) if points.is_rough else shift
        evidence_error = _SAFETY * shift + beyond[0].max(initial=0) + points.hidden_mass + _LEAST
        return replace(
            self,
            errors=errors,
            tail_error=tail.max(initial=0),
            evidence_error=evidence_error,
            _gaps=gaps,
            _comparison=comparison,
        )

    def _counted(self, errors: np.ndarray) -> np.ndarray:
        """Return errors with those of absent moments at zero, and unknown ones infinite."""
        is_counted = np.vstack([self.has_moments[:2], np.ones(self.has_moments.shape[1], bool)])
        return np.where(is_counted, np.where(np.isnan(errors), np.inf, errors), 0)
