"""A multi-start search for a mode that the draws missed, or visited too seldom for a jump to weigh it.

Draws from one mode of several pass every local test. So climbs start beyond any valley on rays out from the
draws, at mirror images of a draw, at states that no draw has, and far away. If the draws are right, each peak
has about the share of them that its estimated mass is due. That estimate is rough, so a mismatch withholds
"agree" and contradicts nothing. No search can promise to find every mode.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.spatial import distance

from bothways._assertions.joint_draws.frames import RowLogDensity, axes_of
from bothways._assertions.joint_draws.shells import Stretch, stretches_to_shells
from bothways._assertions.joint_draws.terrain import FARTHEST, LEAST_MASS, VALLEY, Terrain
from bothways._core.assertion import Status, Untestable

_FEW = 0.05  # Of the draws. A mode with more of them is weighed by jumps.
_CHASM = 4  # Nats. Across a shallower valley, short steps weigh a mode.
_NEAREST = 2  # In sds, along a ray.
_FARTHEST_INTEGER = 300  # In sds, along an integer's ray.
_EVERY_STATE = 32  # So far along an integer's ray, none is skipped.
_LIKELY_STARTS = 12  # Of climbs: beyond valleys, and as many again at unseen states.
_FAR_STARTS = 10
_OUTER_STARTS = 3  # The draws that are farthest from the rest.
_SLANTED_RAYS = 16  # In random directions, besides those along the axes.
_SAME_PEAK = 0.05  # In sds.
_ADVICE = (
    "The sampler may not cross between modes; start chains in each. Outside its support, a density is -inf."
)


class _SlightedMode(NamedTuple):
    """A peak whose share of the draws is far from its share of the mass."""

    peak: np.ndarray
    share_of_draws: float
    share_of_mass: float


def search_for_modes(
    log_density: RowLogDensity,
    draws: np.ndarray,
    is_integer: np.ndarray,
    hints: np.ndarray,
    names: Sequence[str],
    rng: np.random.Generator,
) -> list[Stretch]:
    """Raise ``Untestable`` if some draws slight a mode, and else return stretches that weigh any shells.

    ``draws`` are of equal weight, shaped (draw, coordinate). ``hints`` are more places to look, and ``names``
    are those of the coordinates.
    """
    integer_sds = draws.std(axis=0).round().clip(1)
    axes = axes_of(draws, is_integer) * np.where(is_integer, integer_sds, 1)[:, None]
    search = _ModeSearch(Terrain(log_density, axes, is_integer), draws, rng)
    for peak in search.other_peaks(hints):
        if mode := search.slighted_mode(peak):
            farthest = int((np.abs(mode.peak - search.centre) / np.linalg.norm(axes, axis=0)).argmax())
            cause = f"the density has a mode at {names[farthest]} = {mode.peak[farthest]:.4g} "
            if mode.share_of_draws:
                cause += f"with {mode.share_of_draws:.1%} of the draws, "
                cause += f"and about {mode.share_of_mass:.1%} of the mass"
            else:
                cause += "that no draw came near"
            raise Untestable(cause, _ADVICE, Status.UNDECIDED)
    return list(stretches_to_shells(search.terrain, draws, search.centre, names))


class _ModeSearch:
    """A search around some draws. Its ``centre`` is the peak above the draw that is nearest their median."""

    def __init__(self, terrain: Terrain, draws: np.ndarray, rng: np.random.Generator) -> None:
        self.terrain = terrain
        self._draws = draws
        self._rng = rng
        self._origin = np.median(draws, axis=0)
        self._whitening = np.linalg.inv(terrain.axes)
        self._whitened_draws = self._whitened(draws)
        self._by_distance = draws[np.argsort(np.linalg.norm(self._whitened_draws, axis=1), kind="stable")]
        self.centre = terrain.climb(self._by_distance[0])

    def other_peaks(self, hints: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each peak that a climb leads to, other than the centre."""
        seen = [self.centre]
        for start in self._starts(hints):
            peak = self.terrain.climb(start)
            if distance.cdist(self._whitened(peak[None]), self._whitened(np.array(seen))).min() > _SAME_PEAK:
                seen.append(peak)
                yield peak

    def slighted_mode(self, peak: np.ndarray) -> _SlightedMode | None:
        """Return the mode at a peak, if it has few draws and its mass is far from their share."""
        if self._share_of_draws(peak, polish=False) >= _FEW:
            return None
        peak = self.terrain.polish(peak)
        share = self._share_of_draws(peak, polish=True)
        if share >= _FEW:
            return None
        mass = float(special.expit(self.terrain.log_mass(peak, is_peak=True) - self._central_log_mass))
        if abs(mass - share) <= LEAST_MASS + min(mass, share):  # They are within about a factor of two.
            return None
        return _SlightedMode(peak, share, mass)

    @cached_property
    def _central_log_mass(self) -> float:
        return float(np.median([self.terrain.log_mass(row) for row in self._by_distance[:3]]))

    @cached_property
    def _polished_centre(self) -> np.ndarray:
        return self.terrain.polish(self.centre)

    def _starts(self, hints: np.ndarray) -> np.ndarray:
        """Return the points to climb from, shaped (start, coordinate), the most promising first."""
        directions = self._random_directions(_FAR_STARTS)
        far = self.centre + directions * np.geomspace(10, FARTHEST, len(directions))[:, None]
        likely = self._highest_first(np.vstack([hints, self._mirror_images(), *self._beyond_valleys()]))
        # First those that a valley parts from every draw, and then those that one parts from the centre.
        is_lonely = self.terrain.valleys(likely, self._nearest_draws(likely))[0] > VALLEY
        is_apart = self.terrain.valleys(likely, self.centre[None])[0] > _CHASM
        likely = np.vstack([likely[is_lonely], likely[is_apart & ~is_lonely]])
        unseen = self._highest_first(self._unseen_states())
        return np.vstack(
            [
                likely[:_LIKELY_STARTS],
                unseen[:_LIKELY_STARTS],
                self._highest_first(far),
                self._by_distance[-_OUTER_STARTS:],
            ]
        )

    def _share_of_draws(self, peak: np.ndarray, *, polish: bool) -> float:
        """Return the share of the draws in a peak's mode, or 1 if no chasm parts that from the centre."""
        neighbour = self.terrain.climb(self._nearest_draws(peak[None])[0])  # The peak of the nearest draw.
        centre = self.centre
        if polish:
            neighbour, centre = self.terrain.polish(neighbour), self._polished_centre
        depths, fractions = self.terrain.valleys(np.array([neighbour, centre]), np.array([peak, peak]))
        from_neighbour, from_centre = depths
        if from_neighbour > VALLEY and from_centre > VALLEY:
            return 0.0
        if from_centre < _CHASM:
            return 1.0
        start, end = self._whitened(np.array([centre, peak]))
        along = (self._whitened_draws - start) @ (end - start) / np.sum((end - start) ** 2)
        return float(np.mean(along > fractions[1]))

    def _whitened(self, points: np.ndarray) -> np.ndarray:
        """Return some points in sds from the draws' median."""
        return (points - self._origin) @ self._whitening

    def _nearest_draws(self, points: np.ndarray) -> np.ndarray:
        return self._draws[distance.cdist(self._whitened(points), self._whitened_draws).argmin(axis=1)]

    def _highest_first(self, points: np.ndarray) -> np.ndarray:
        """Return those of some points at which the density is not zero, the highest first."""
        points = self.terrain.rounded(points[np.isfinite(points).all(axis=1)])
        logs = self.terrain.log_density(points)
        return points[np.argsort(-logs, kind="stable")[: np.isfinite(logs).sum()]]

    def _random_directions(self, count: int) -> np.ndarray:
        """Return steps of one sd in any real coordinates. The second half are the first half negated."""
        axes = self.terrain.axes[~self.terrain.is_integer]
        z = self._rng.normal(size=(count // 2 if len(axes) else 0, len(axes)))
        z /= np.linalg.norm(z, axis=1, keepdims=True)
        return np.vstack([z, -z]) @ axes

    def _mirror_images(self) -> np.ndarray:
        """Return the centre under the commonest symmetries of its reals, of its integers, and of both."""
        is_integer = self.terrain.is_integer
        of_reals = _symmetric_images(self.centre, ~is_integer)
        of_integers = _symmetric_images(self.centre, is_integer)
        flipped = np.where(is_integer, 1 - self.centre, self.centre)
        # Flipped bits may go with reals that are negated or reversed, as when two labels are switched.
        return np.vstack([of_reals, of_integers, flipped, np.where(is_integer, flipped, of_reals[:2])])

    def _unseen_states(self) -> np.ndarray:
        """Return the centre with each integer in turn just past its draws. The reals may have to follow."""
        is_changed = np.eye(len(self.centre), dtype=bool)[self.terrain.is_integer]
        ends = self._draws.min(axis=0) - 1, self._draws.max(axis=0) + 1
        return np.vstack([np.where(is_changed, end, self.centre) for end in ends])

    def _beyond_valleys(self) -> Iterator[np.ndarray]:
        """Yield the best place on each ray from the centre at which the density has risen again."""
        axes, is_integer = self.terrain.axes, self.terrain.is_integer
        # In few dimensions there are few rays, so each can have many points.
        lengths = np.geomspace(_NEAREST, FARTHEST, max(24, 400 // len(axes) ** 2))[:, None]
        slanted = self._random_directions(_SLANTED_RAYS)[: _SLANTED_RAYS // 2]
        rays = [lengths * axis for axis in (*axes[~is_integer], *slanted)]
        for axis in axes[is_integer]:
            far_steps = np.round(lengths[lengths < _FARTHEST_INTEGER] * axis.max())
            steps = np.union1d(1 + np.arange(_EVERY_STATE), far_steps)
            rays.append(steps[:, None] * np.sign(axis))
        for ray in rays:
            for points in (self.centre + ray, self.centre - ray):
                logs = self.terrain.log_density(points)
                has_risen = logs > np.minimum.accumulate(logs)
                if has_risen.any():
                    yield points[np.where(has_risen, logs, -np.inf).argmax()]


def _symmetric_images(point: np.ndarray, is_changed: np.ndarray) -> np.ndarray:
    """Return copies of a point with some coordinates changed.

    They are all negated, then reversed, then negated one by one, and then each is swapped with the next.
    """
    x = point[is_changed]
    one_negated = x * (1 - 2 * np.eye(len(x)))
    swaps = [np.r_[x[:i], x[i + 1], x[i], x[i + 2 :]] for i in range(len(x) - 1)]
    changed = np.vstack([-x, x[::-1], one_negated, *swaps])
    images = np.tile(point, (len(changed), 1))
    images[:, is_changed] = changed
    return images
