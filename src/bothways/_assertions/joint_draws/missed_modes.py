"""The search for a mode that no draw came near, with nothing but the values of a density.

Climbs start beyond any valley on rays out from the draws, at mirror images of a draw, and far away. A peak
matters if a valley parts it from the draws and it has mass enough. No search can promise to find every mode.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special
from scipy.spatial import distance

from bothways._assertions.joint_draws.frames import LogDensity
from bothways._core.assertion import Status, Untestable

MEND = (
    "The sampler may have missed a mode; start chains in each. Outside its support, a density must be -inf."
)
LEAST_MASS = 0.003  # Against that of the mode which the draws are in.
_VALLEY = 1.0  # Nats below both ends of a straight way.
_NEAREST, _FARTHEST = 2, 3000  # In sds, along a ray.
_LIKELY_STARTS, _FAR_STARTS, _SLANTED_RAYS = 12, 10, 16
_STEP, _MOST_STEPS = 1e-4, 60  # Of a difference, in sds, and of a climb.
_SAME_PEAK = 0.05  # In sds.
_OFFSETS = np.append(0, np.geomspace(1e-4, 1e3, 48))  # In sds, at which a peak's width is measured.
_MOST_DRAWS = 2000  # Among which the nearest is sought.


def refuse_missed(
    log_density: LogDensity,
    vectors: np.ndarray,
    logp: np.ndarray,
    axes: np.ndarray,
    hints: np.ndarray,
    names: Sequence[str],
    rng: np.random.Generator,
) -> None:
    """Raise ``Untestable`` if the draws missed a mode. Climbs go along ``axes``, and try ``hints``."""
    order, search = np.argsort(logp), _Search(log_density, axes, vectors[:: 1 + len(vectors) // _MOST_DRAWS])
    top = vectors[order[-1]]
    far = search.directions(_FAR_STARTS, rng) * np.geomspace(10, _FARTHEST, _FAR_STARTS)[:, None]
    likely = np.vstack([hints, search.mirrored(top), search.beyond_valleys(top, rng)])
    seen = [search.climbed(top)]
    for start in np.vstack([search.most_promising(likely), top + far]):
        peak = search.climbed(start)
        if peak is None or any(search.is_same(peak, other) for other in seen):
            continue
        seen.append(peak)
        nearest = search.nearest(peak[None])[0]
        home = search.climbed(nearest)
        if home is None or not search.is_apart(peak[None], home[None])[0]:
            continue
        usual = np.median([search.log_mass(row) for row in vectors[order[len(order) // 2 :][:3]]])
        if search.log_mass(peak, is_peak=True) > usual + np.log(LEAST_MASS):
            i = int((np.abs(peak - nearest) / np.linalg.norm(axes, axis=0).clip(1e-300)).argmax())
            cause = f"the density has a mode at {names[i]} = {peak[i]:.4g} that no draw came near"
            raise Untestable(cause, MEND, Status.UNDECIDED)


@dataclass
class _Search:
    """A density, an axis of one sd for each real coordinate, and some draws."""

    log_density: LogDensity
    axes: np.ndarray
    draws: np.ndarray

    def __post_init__(self) -> None:
        self._to_sds = np.linalg.pinv(self.axes, rcond=1e-300)

    def at(self, points: np.ndarray) -> np.ndarray:
        return self.log_density(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])

    def directions(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Half of them at random, and the other half opposite."""
        z = rng.normal(size=(count // 2, len(self.axes)))
        return np.vstack([z, -z]) / np.tile(np.linalg.norm(z, axis=1), 2)[:, None] @ self.axes

    def mirrored(self, point: np.ndarray) -> np.ndarray:
        """The commonest symmetries: changes of sign, swaps of neighbours, and the reverse order."""
        real = np.flatnonzero(self.axes.any(axis=0))
        own = point[real]
        swaps = [np.r_[own[:i], own[i + 1], own[i], own[i + 2 :]] for i in range(len(own) - 1)]
        images = np.vstack([-own, own[::-1], own * (1 - 2 * np.eye(len(own))), *swaps])
        points = np.tile(point, (len(images), 1))
        points[:, real] = images
        return points

    def beyond_valleys(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The best place on each ray from a point at which the density has risen again."""
        slanted = self.directions(_SLANTED_RAYS * (len(self.axes) > 1), rng)
        lengths = np.geomspace(_NEAREST, _FARTHEST, max(24, 400 // len(self.axes) ** 2))
        found = [np.empty((0, len(point)))]
        for ray in np.vstack([self.axes, -self.axes, slanted]):
            logs = self.at(points := point + lengths[:, None] * ray)
            if (has_risen := logs > np.minimum.accumulate(logs)).any():
                found.append(points[[np.where(has_risen, logs, -np.inf).argmax()]])
        return np.vstack(found)

    def most_promising(self, points: np.ndarray) -> np.ndarray:
        """The highest of some points that a valley parts from their nearest draw."""
        points = points[np.isfinite(points).all(axis=1)]
        logs = self.at(points)
        points = points[np.argsort(-logs, kind="stable")[: np.isfinite(logs).sum()]]
        return points[self.is_apart(points, self.nearest(points))][:_LIKELY_STARTS] if len(points) else points

    def nearest(self, points: np.ndarray) -> np.ndarray:
        places = ((rows - self.draws[0]) @ self._to_sds for rows in (points, self.draws))
        return self.draws[distance.cdist(*places).argmin(axis=1)]

    def is_same(self, point: np.ndarray, other: np.ndarray | None) -> bool:
        return other is not None and bool(np.linalg.norm((point - other) @ self._to_sds) < _SAME_PEAK)

    def is_apart(self, points: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Whether a valley lies on the straight way from each point to its partner."""
        # Close to each end too, since a narrow mode may stand on the slope of a wide one.
        shares = np.r_[0, special.expit(np.linspace(-7, 7, 21)), 1]
        logs = np.array([self.at(points + share * (others - points)) for share in shares])
        rim = np.minimum(np.maximum.accumulate(logs), np.maximum.accumulate(logs[::-1])[::-1])
        return (logs < rim - _VALLEY).any(axis=0)

    def climbed(self, start: np.ndarray) -> np.ndarray | None:
        """The peak above a point; None if the density is zero there."""
        if not np.isfinite(floor := self.at(start[None])[0]):
            return None
        steps = np.vstack([np.zeros_like(start), _STEP * self.axes])

        def depth(z: np.ndarray) -> tuple[float, np.ndarray]:
            logs = self.at(start + z @ self.axes + steps)
            if not np.isfinite(logs[0]):
                return 1 - floor, np.zeros_like(z)
            return -logs[0], np.nan_to_num((logs[0] - logs[1:]) / _STEP, posinf=0, neginf=0)

        options = {"maxfun": _MOST_STEPS, "gtol": 1e-3, "ftol": 1e-12}
        found = optimize.minimize(
            depth, np.zeros(len(self.axes)), jac=True, method="L-BFGS-B", options=options
        )
        return start + found.x @ self.axes if np.isfinite(found.x).all() else start

    def log_mass(self, point: np.ndarray, *, is_peak: bool = False) -> float:
        """The mass of the mode around a point, as its height times its width along each axis.

        That holds at any point of a mode whose axes are independent. A peak's correlations count too.
        """
        height = self.at(point[None])[0]
        widths = np.array([self._width(point, axis) + self._width(point, -axis) for axis in self.axes])
        slant = self._slant(point, 0.1 * widths[:, None] * self.axes) if is_peak else 0.0
        return float(height + np.log(widths).sum() + slant)

    def _width(self, point: np.ndarray, axis: np.ndarray) -> float:
        logs = self.at(point + _OFFSETS[:, None] * axis)
        has_fallen = logs < np.maximum.accumulate(logs) - _VALLEY
        is_next_mode = np.logical_or.accumulate(np.append(False, has_fallen[:-1] & (logs[1:] > logs[:-1])))
        shares = np.where(is_next_mode, 0, np.exp(logs - logs[0]))
        return float(np.diff(_OFFSETS) @ (shares[1:] + shares[:-1]) / 2)

    def _slant(self, peak: np.ndarray, steps: np.ndarray) -> float:
        """What the correlations at a peak add to its log mass, by Laplace's approximation."""
        height = self.at(peak[None])[0]

        def fall(offsets: np.ndarray) -> np.ndarray:
            return 2 * height - self.at(peak + offsets) - self.at(peak - offsets)

        curvature = np.array([fall(step + steps) - fall(step - steps) for step in steps]) / 4
        if not (np.isfinite(curvature).all() and (np.diag(curvature) > 0).all()):
            return 0.0
        sizes = np.linalg.eigvalsh(curvature / np.sqrt(np.outer(np.diag(curvature), np.diag(curvature))))
        return float(-np.log(sizes).sum() / 2) if sizes.min() > 0 else 0.0
