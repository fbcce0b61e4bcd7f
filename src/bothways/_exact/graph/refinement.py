"""Finer grids, until two in a row agree. The stated error is a multiple of their difference.

It covers means, sds, probabilities and the quantiles from 1% to 99%. To it are added what lies at the edge
of the grid, and what rounding can do.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from bothways._core.errors import Intractable, listing
from bothways._exact.graph.budget import INSTEAD, OverBudget
from bothways._exact.graph.cover import MOST_POINTS
from bothways._exact.graph.lattice import Grid
from bothways._exact.graph.laws import Law, Table
from bothways._exact.graph.outer import SHRINK, Posterior
from bothways._exact.graph.queries import Found, Query

# The error aimed for, by the number of dimensions, and the largest that is still an answer.
_AIM = (1e-6, 1e-6, 1e-6, 1e-3, 1e-2, 1e-2)
_TOLERABLE = 0.03
# What is optional is left out if its error is above both this and that of the free variables.
_TOLERABLE_EXTRA = 0.01
# A moment is withheld if its error is above this and far above that of the probabilities.
_TOLERABLE_MOMENT = 1e-3
_LEAST = 1e-9
# The difference bounds the error if each level has at most 2/3 of the last one's.
_SAFETY = 2.0
_LEVELS = np.array([0.01, 0.04, 0.16, 0.37, 0.63, 0.84, 0.96, 0.99])
# A quantile's error is its probability's over the density, but between modes no density is left to divide by.
_THINNEST = 1e-4
# The numbers that one level may compute to better a tolerable error, or for an optional query.
_POLISH, _EXTRA = 3e9, 1.2e9
# A query with a lattice of its own is not begun if it cannot end in time even at this speed.
_SECONDS_PER_NUMBER = 1e-9
_MOST_PROBED, _MOST_LEVELS = 3e5, 16
# The effect of rounding on a closed form that counts as none.
_ROUNDING = 1e-9


@dataclass
class Track:
    """One query's answers so far. Errors are those of the means, the sds and the probabilities."""

    infinite: np.ndarray
    found: Found | None = None
    gaps: list[np.ndarray] = field(default_factory=list)
    errors: np.ndarray = field(default_factory=lambda: np.full((3, 1), np.inf))
    history: list[float] = field(default_factory=list)
    tail: float = 0.0
    rounding: float = 0.0
    log_total: float = 0.0
    evidence_error: float = 0.0
    failure: str = ""

    @property
    def error(self) -> float:
        return float(self.errors.max(initial=0)) + self.rounding

    def update(self, found: Found, grid: Grid, *, exact: bool, rough: bool) -> None:
        law, dimension, previous = found.law, grid.index.shape[1], self.found
        absent = self.infinite[:2] | ~np.isfinite([law._mean, law._variance])
        self.infinite = np.vstack([absent[0], absent.any(axis=0), self.infinite[2] | absent.any(axis=0)])
        self.found, shift, self.log_total = found, abs(grid.log_total - self.log_total), grid.log_total
        if exact:
            self.errors = np.zeros((3, len(law._mean)))
        elif previous:
            self._compare(previous.law, found, grid, shift, rough)
            # A moment that is far from settled when the probabilities are settled may not exist.
            if len(self.gaps) > 1 and self.errors[2].max() < _AIM[dimension]:
                self.withhold(_TOLERABLE)
            self.history.append(self.error)

    def _compare(self, old: Law, found: Found, grid: Grid, shift: float, rough: bool) -> None:
        new, dimension = found.law, grid.index.shape[1]
        sd = np.where(self.infinite[1], np.nan, np.sqrt(new._variance))
        moves = np.abs([new._mean - old._mean, sd - np.sqrt(old._variance)])
        probabilities, leverage = np.zeros(len(sd)), np.ones(len(sd))
        for element in _probed(new, moves.sum(axis=0) / sd, np.isnan(sd)):
            x = np.unique(new._states[element] if isinstance(new, Table) else new._near(element, _LEVELS))
            cdf, density = new._at(element, x)
            if not new.discrete and (cdf[0] > 2 * _LEVELS[0] or cdf[-1] < 1 - 2 * _LEVELS[0]):
                x = np.append(x, new._quantiles(element, _LEVELS[[0, -1]]))
                cdf, density = new._at(element, x)
            before = old._at(element, x)[0]
            units = sd[element]
            if np.isnan(units):  # Those of the normal law with the same central 90%, or more far out.
                low, middle, high = new._near(element, np.array([0.05, 0.5, 0.95]))
                sd[element] = (high - low) / 3.29
                units = np.maximum(sd[element], np.abs(x - middle) / 4)
            levers = (
                1 / np.fmax(np.fmin(density * units, 1), _THINNEST) if sd[element] and not new.discrete else 1
            )
            levers = np.where((cdf > 0.003) & (cdf < 0.997), levers, 1)
            probabilities[element], leverage[element] = np.max(np.abs(cdf - before) * levers), np.max(levers)
        # A nearly constant discrete variable is judged as a probability is.
        scale = np.fmax(sd, 1e-3 if new.discrete else 1e-9 * np.abs(new._mean) + 1e-300)
        self.gaps.append(np.vstack([moves / scale, np.maximum(probabilities, shift)]))
        gaps = self.gaps[-1]
        if (
            rough := rough or new._rough
        ):  # Errors then fall slowly and erratically, and two levels can agree by luck.
            gaps = 1.5 * np.maximum(gaps, self.gaps[-2] / SHRINK[dimension] if len(self.gaps) > 1 else np.inf)
        beyond = (10 if dimension <= 2 else 1) / grid.fineness.step
        edges = beyond * np.array(
            np.broadcast_arrays(found.edges[1] / scale, found.edges[2] / scale**2, found.edges[0] * leverage)
        )
        counted = np.vstack([~self.infinite[:2], np.ones(len(sd), bool)])
        self.errors = np.where(
            counted, np.nan_to_num(_SAFETY * gaps + edges, nan=np.inf, posinf=np.inf) + _LEAST, 0
        )
        self.tail = np.where(counted, edges, 0).max(initial=0)
        self.evidence_error = (
            _SAFETY * (self.errors[2].max(initial=0) if rough else shift)
            + beyond * found.edges[0].max()
            + _LEAST
        )

    def withhold(self, limit: float) -> None:
        """Give up the moments whose errors are past a limit, and far past the probabilities'."""
        bad = self.errors[:2] > max(limit, 10 * self.errors[2].max(initial=0))
        bad[1] |= bad[0]
        self.infinite = self.infinite | bad[[0, 1, 1]]
        self.errors[:2][bad] = 0

    def law(self) -> Law:
        assert self.found is not None
        law = self.found.law
        law._mean = np.where(self.infinite[0], np.nan, law._mean)
        law._variance = np.where(self.infinite[1], np.nan, law._variance)
        law._has_kurtosis, law.error = ~self.infinite[2], self.error
        return law


def _probed(law: Law, moves: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """The elements whose cdfs are compared: all, or the likeliest to be worst and a spread of others."""
    count = max(8, int(_MOST_PROBED / law._terms / len(_LEVELS)))
    if len(moves) <= count:
        return np.arange(len(moves))
    worst = [np.argsort(-np.nan_to_num(x))[: count // 3] for x in (moves, law._graininess())]
    return np.unique(
        np.concatenate([*worst, np.arange(0, len(moves), 3 * len(moves) // count), np.flatnonzero(needed)])
    )


class Refinement:
    """The answers to some queries, of which the required ones decide whether there is an answer at all."""

    def __init__(
        self, posterior: Posterior, queries: Mapping[str, Query], required: Collection[str], level: int = 0
    ) -> None:
        self.posterior, self.required, self.aim = posterior, set(required), _AIM[posterior.dimension]
        self.tracks = {name: Track(np.zeros((3, 1), bool)) for name in queries}
        self._active, self._level, self._seconds = dict(queries), level, 0.0
        grid = posterior.grid(level)
        self._shed(grid, 1)
        for name, infinite in posterior.infinite(self._active).items():
            self.tracks[name].infinite = infinite | queries[name].poles
        self._advance(grid)

    def _shed(self, grid: Grid, growth: float) -> None:
        """Stop the queries that would cost too much on a grid so many times larger."""
        budget, kept = self.posterior.budget, 0.0
        for name, query in list(self._active.items()):
            try:
                numbers, work = (x * growth * len(grid.logs) for x in query.cost(grid))
                budget.hold(kept + 3 * numbers, f"the law of {name}")
                if name not in self.required and work > _EXTRA * (1 if self.tracks[name].gaps else 2):
                    raise OverBudget("it would take too long to integrate accurately")
                budget.tick(ahead=work * _SECONDS_PER_NUMBER * query.numerical)
                kept += numbers
            except Intractable as error:
                self._stop(name, error)

    def _stop(self, name: str, error: Intractable) -> None:
        if name in self.required and self.tracks[name].error > _TOLERABLE:
            raise error
        self.tracks[name].failure = str(error)
        del self._active[name]

    def _advance(self, grid: Grid) -> None:
        posterior, left = self.posterior, self.posterior.budget.left
        answers, rounding = posterior.find(self._active, grid)
        for name, found in answers.items():
            posterior.budget.tick()
            track, query = self.tracks[name], self._active[name]
            if isinstance(found, Intractable):
                track.errors = np.full((3, 1), np.inf)
                self._stop(name, found)
                continue
            track.rounding = rounding if rounding > _ROUNDING else 0.0
            exact = not (posterior.dimension or query.numerical)
            track.update(found, grid, exact=exact, rough=posterior.rough or query.rough)
        self._seconds = left - posterior.budget.left + posterior.seconds

    def _worst(self, names: Collection[str]) -> float:
        return max((self.tracks[name].error for name in names), default=0.0)

    def _is_done(self, name: str) -> bool:
        track = self.tracks[name]
        if (
            len(track.history) > 3 and track.error > min(track.history[:-2]) / 1.2
        ):  # It has stopped improving.
            return name not in self.required or track.error < _TOLERABLE
        return track.errors.max(initial=0) <= max(self.aim - track.rounding, track.rounding, self.aim / 2)

    def run(self) -> dict[str, Track]:
        posterior = self.posterior
        while self._level < _MOST_LEVELS:
            pending = not all(map(self._is_done, self.required & self._active.keys()))
            for name in list(self._active):
                if self._is_done(name) and not (pending and name in self.required):
                    del self._active[name]
            deeper = any(self.tracks[name].tail > self.aim / 4 for name in self._active)
            grid, dimension = posterior.grid(self._level), posterior.dimension
            growth = SHRINK[dimension] ** dimension * (1.5 if deeper else 1.1)
            if not self._active or not self._is_worth(grid, growth):
                break
            try:
                self._level += 1
                grid = posterior.grid(self._level, deeper=deeper)
                self._shed(grid, 1)
                self._advance(grid)
            except OverBudget:
                if self._worst(self.required) > _TOLERABLE:
                    raise
                break
        return self._concluded()

    def _is_worth(self, grid: Grid, growth: float) -> bool:
        """Whether to go on to the next level."""
        posterior, needed = self.posterior, self._worst(self.required) > _TOLERABLE
        if self._level + 1 < posterior.levels:
            return True
        points = growth * len(grid.logs) / posterior.reduced.cases
        if needed and points <= MOST_POINTS:
            posterior.budget.tick(ahead=growth * self._seconds / 2)
            return True
        work = points * max(2 * posterior.reduced.work, 1e4)
        cheap = work < (_POLISH if self.required & self._active.keys() else _EXTRA)
        return not needed and cheap and 2 * growth * self._seconds < posterior.budget.left

    def _concluded(self) -> dict[str, Track]:
        for track in self.tracks.values():
            track.withhold(max(self.aim, _TOLERABLE_MOMENT))
        if (worst := self._worst(self.required)) > _TOLERABLE:
            names = listing(
                name for name in self.tracks if name in self.required and self.tracks[name].error > _TOLERABLE
            )
            if max(track.rounding for track in self.tracks.values()) > _TOLERABLE / 2:
                raise Intractable(self.posterior.reduced.blocks[0].fault())
            raise Intractable(
                f"quadrature over {listing(self.posterior.reduced.names) or names} did not converge: the "
                f"error in {names} is still {worst:.2g} sd. The posterior may be improper, or a long ridge "
                f"or funnel; use narrower priors, or reparametrise. {INSTEAD}"
            )
        for name, track in self.tracks.items():
            if name in self.required or track.error <= max(worst, self.aim, _TOLERABLE_EXTRA):
                track.failure = ""
            else:
                track.failure = track.failure or "its quadrature did not converge"
        return self.tracks
