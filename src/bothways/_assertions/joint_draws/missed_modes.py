"""The search for a mode that the draws missed, or visited too seldom for a jump to weigh it.

Climbs start beyond any valley on rays out from the draws, at mirror images of a draw, at states that no draw
has, and far away. No search can promise to find every mode.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import special
from scipy.spatial import distance

from bothways._assertions.joint_draws.frames import LogDensity, axes_of
from bothways._assertions.joint_draws.shells import Stretch, stretches_to_shells
from bothways._assertions.joint_draws.terrain import FARTHEST, LEAST_MASS, VALLEY, Terrain
from bothways._core.assertion import Status, Untestable

_FEW = 0.05  # Of the draws. A mode with more of them is weighed by jumps.
_CHASM = 4  # Nats. Across a shallower valley, short steps weigh a mode.
_NEAREST = 2  # In sds, along a ray.
_EVERY_STATE = 32  # So far along an integer's ray, none is skipped.
_LIKELY_STARTS, _FAR_STARTS, _SLANTED_RAYS = 12, 10, 16
_SAME_PEAK = 0.05  # In sds.
_MEND = (
    "The sampler may not cross between modes; start chains in each. Outside its support, a density is -inf."
)


def searched(
    log_density: LogDensity,
    draws: np.ndarray,
    whole: np.ndarray,
    hints: np.ndarray,
    names: Sequence[str],
    rng: np.random.Generator,
) -> list[Stretch]:
    """Raise ``Untestable`` if some draws of equal weight slight a mode. ``hints`` are more places to look.

    Return the stretches that weigh any shells about the central mode.
    """
    axes = axes_of(draws, whole) * np.where(whole, draws.std(axis=0).round().clip(1), 1)[:, None]
    search = _Search(Terrain(log_density, axes, whole), draws, rng)
    for peak in search.peaks(hints):
        if found := search.slighted(peak):
            peak, share, due = found
            i = int((np.abs(peak - search.centre) / np.linalg.norm(axes, axis=0)).argmax())
            visits = f"with {share:.1%} of the draws, and about {due:.1%} of the mass"
            cause = f"the density has a mode at {names[i]} = {peak[i]:.4g} "
            raise Untestable(cause + (visits if share else "that no draw came near"), _MEND, Status.UNDECIDED)
    return list(stretches_to_shells(search.terrain, draws, search.centre, names))


class _Search:
    def __init__(self, terrain: Terrain, draws: np.ndarray, rng: np.random.Generator) -> None:
        self.terrain, self.draws, self.rng = terrain, draws, rng
        self._origin, self._to_sds = np.median(draws, axis=0), np.linalg.inv(terrain.axes)
        self._places = self._in_sds(draws)
        self._by_distance = draws[np.argsort(np.linalg.norm(self._places, axis=1), kind="stable")]
        self.centre = terrain.climbed(self._by_distance[0])

    def peaks(self, hints: np.ndarray) -> Iterator[np.ndarray]:
        """Those that climbs lead to, other than the central one."""
        terrain, seen = self.terrain, [self.centre]
        far = self._directions(_FAR_STARTS)
        far = self.centre + far * np.geomspace(10, FARTHEST, len(far))[:, None]
        likely = self._highest(np.vstack([hints, self._mirrored(), *self._beyond_valleys()]))
        # First those that a valley parts from every draw, and then those that one parts from the centre.
        lonely = terrain.valleys(likely, self._nearest(likely))[0] > VALLEY
        apart = terrain.valleys(likely, self.centre[None])[0] > _CHASM
        likely = np.vstack([likely[lonely], likely[apart & ~lonely]])
        unseen = self._highest(self._unseen_states())
        starts = likely[:_LIKELY_STARTS], unseen[:_LIKELY_STARTS], self._highest(far), self._by_distance[-3:]
        for start in np.vstack(starts):
            peak = terrain.climbed(start)
            if distance.cdist(self._in_sds(peak[None]), self._in_sds(np.array(seen))).min() > _SAME_PEAK:
                seen.append(peak)
                yield peak

    def slighted(self, peak: np.ndarray) -> tuple[np.ndarray, float, float] | None:
        """The very peak, its share of the draws and the share that is its due, if those are far apart."""
        if self._share(peak, polished=False) >= _FEW:
            return None
        peak = self.terrain.polished(peak)
        if (share := self._share(peak, polished=True)) >= _FEW:
            return None
        due = float(special.expit(self.terrain.log_mass(peak, is_peak=True) - self._usual_log_mass))
        return None if abs(due - share) <= LEAST_MASS + min(due, share) else (peak, share, due)

    @cached_property
    def _usual_log_mass(self) -> float:
        return float(np.median([self.terrain.log_mass(row) for row in self._by_distance[:3]]))

    @cached_property
    def _polished_centre(self) -> np.ndarray:
        return self.terrain.polished(self.centre)

    def _share(self, peak: np.ndarray, *, polished: bool) -> float:
        """Of the draws, in a peak's mode. It is 1 if no chasm parts that from the centre."""
        terrain = self.terrain
        home = terrain.climbed(self._nearest(peak[None])[0])
        homes = [terrain.polished(home), self._polished_centre] if polished else [home, self.centre]
        depths, shares = terrain.valleys(np.array(homes), np.array([peak, peak]))
        if depths[0] > VALLEY and depths[1] > VALLEY:
            return 0.0
        if depths[1] < _CHASM:
            return 1.0
        start, end = self._in_sds(np.array([homes[1], peak]))
        along = (self._places - start) @ (end - start) / np.sum((end - start) ** 2)
        return float(np.mean(along > shares[1]))

    def _in_sds(self, points: np.ndarray) -> np.ndarray:
        return (points - self._origin) @ self._to_sds

    def _nearest(self, points: np.ndarray) -> np.ndarray:
        return self.draws[distance.cdist(self._in_sds(points), self._places).argmin(axis=1)]

    def _highest(self, points: np.ndarray) -> np.ndarray:
        """Those of some points at which the density is not zero, the highest first."""
        points = self.terrain.rounded(points[np.isfinite(points).all(axis=1)])
        logs = self.terrain.at(points)
        return points[np.argsort(-logs, kind="stable")[: np.isfinite(logs).sum()]]

    def _directions(self, count: int) -> np.ndarray:
        """In the real coordinates, if there are any: half of them at random, and the other half opposite."""
        axes = self.terrain.axes[~self.terrain.whole]
        z = self.rng.normal(size=(count // 2 if len(axes) else 0, len(axes)))
        z /= np.linalg.norm(z, axis=1, keepdims=True)
        return np.vstack([z, -z]) @ axes

    def _mirrored(self) -> np.ndarray:
        """The commonest symmetries: changes of sign, swaps of neighbours, reverse order and flipped bits."""
        whole, images = self.terrain.whole, []
        flipped = np.where(whole, 1 - self.centre, self.centre)
        for own in (~whole, whole):
            places, x = np.flatnonzero(own), self.centre[own]
            swaps = [np.r_[x[:i], x[i + 1], x[i], x[i + 2 :]] for i in range(len(x) - 1)]
            changed = np.vstack([-x, x[::-1], x * (1 - 2 * np.eye(len(x))), *swaps])
            images.append(np.tile(self.centre, (len(changed), 1)))
            images[-1][:, places] = changed
        return np.vstack([*images, flipped, np.where(whole, flipped, images[0][:2])])

    def _unseen_states(self) -> np.ndarray:
        """The centre, with one integer just past all its draws. The real coordinates may have to follow."""
        changed = np.eye(len(self.centre), dtype=bool)[self.terrain.whole]
        ends = self.draws.min(axis=0) - 1, self.draws.max(axis=0) + 1
        return np.vstack([np.where(changed, end, self.centre) for end in ends])

    def _beyond_valleys(self) -> Iterator[np.ndarray]:
        """The best place on each ray from the centre at which the density has risen again."""
        axes, whole = self.terrain.axes, self.terrain.whole
        lengths = np.geomspace(_NEAREST, FARTHEST, max(24, 400 // len(axes) ** 2))[:, None]
        rays = [
            lengths * axis for axis in (*axes[~whole], *self._directions(_SLANTED_RAYS)[: _SLANTED_RAYS // 2])
        ]
        for axis in axes[whole]:
            steps = np.union1d(1 + np.arange(_EVERY_STATE), np.round(lengths[lengths < 300] * axis.max()))
            rays.append(steps[:, None] * np.sign(axis))
        for ray in rays:
            for points in (self.centre + ray, self.centre - ray):
                logs = self.terrain.at(points)
                if (has_risen := logs > np.minimum.accumulate(logs)).any():
                    yield points[np.where(has_risen, logs, -np.inf).argmax()]
