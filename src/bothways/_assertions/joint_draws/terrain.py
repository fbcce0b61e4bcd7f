"""Peaks, valleys and masses of a density, found with nothing but its values."""

import numpy as np
from scipy import optimize, special

from bothways._assertions.joint_draws.frames import LogDensity

VALLEY = 1.0  # Nats below the way on both sides.
LEAST_MASS = 0.003  # Of a mode that may not be missed, against that of the one which most draws are in.
FARTHEST = 3000  # In sds, along a ray.
_STEP, _MOST_STEPS = 1e-4, 60  # Of a difference, in sds, and of a climb.
_POLISHES = 3
_OFFSETS = np.append(0, np.geomspace(1e-9, 1e3, 80))  # In sds, at which a mode's width is measured.
# Of the way between two points. They crowd at its ends, since a narrow mode may stand beside a wide one.
_SHARES = np.r_[0, special.expit(np.linspace(-7, 7, 29)), 1]


class Terrain:
    """A density, with an axis of one sd for each coordinate. Those that are ``whole`` take only integers."""

    def __init__(self, log_density: LogDensity, axes: np.ndarray, whole: np.ndarray) -> None:
        self._log_density, self.axes, self.whole = log_density, axes, whole
        units = np.eye(len(whole))
        strides = [
            2**power * units[i]
            for i in np.flatnonzero(whole)
            for power in range(1 + int(np.log2(axes[i, i])))
        ]
        self._strides = np.reshape([*strides, *(-stride for stride in strides)], (-1, len(whole)))

    def at(self, points: np.ndarray) -> np.ndarray:
        """The log density. Far out, underflow can make it infinite, which shows no mass."""
        logs = self._log_density(self.rounded(points)) if len(points) else np.zeros(0)
        return np.where(logs < np.finfo(float).max, logs, -np.inf)

    def rounded(self, points: np.ndarray) -> np.ndarray:
        return np.where(self.whole, np.round(points), points)

    def valleys(self, points: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The depth of the valley on the straight way from each point to its partner, and its share of it."""
        dither = np.zeros(len(self.whole))  # Integers change one after another, and not all half way.
        dither[self.whole] = np.linspace(-0.5, 0.5, self.whole.sum() + 2)[1:-1]
        logs = np.array([self.at(points + share * (others - points) + dither) for share in _SHARES])
        rim = np.minimum(np.maximum.accumulate(logs), np.maximum.accumulate(logs[::-1])[::-1])
        depths = np.nan_to_num(rim - logs)
        return depths.max(axis=0), _SHARES[depths.argmax(axis=0)]

    def climbed(self, start: np.ndarray) -> np.ndarray:
        """The peak above a point at which the density is not zero."""
        point = self._glided(self.rounded(start), self.axes[~self.whole])
        moved = self._stepped(point)
        return point if moved is point else self._glided(moved, self.axes[~self.whole])

    def polished(self, peak: np.ndarray) -> np.ndarray:
        """The same, by axes as long as the mode is wide there. A climb stalls in the neck of a funnel."""
        for _ in range(_POLISHES):
            peak = self._glided(peak, self._local(peak)[~self.whole])
        return peak

    def log_mass(self, point: np.ndarray, *, is_peak: bool = False) -> float:
        """The mass of the mode around a point, as its height times its width along each axis.

        That holds at any point of a mode whose axes are independent. A peak's correlations count too.
        """
        local = self._local(point)
        slant = self._slant(point, 0.1 * local[~self.whole]) if is_peak and not self.whole.all() else 0.0
        return float(self.at(point[None])[0] + np.linalg.slogdet(local)[1] + slant)

    def _glided(self, start: np.ndarray, axes: np.ndarray) -> np.ndarray:
        if not len(axes):
            return start
        floor, steps = self.at(start[None])[0], np.vstack([np.zeros_like(start), _STEP * axes])

        def depth(z: np.ndarray) -> tuple[float, np.ndarray]:
            logs = self.at(start + z @ axes + steps)
            if not np.isfinite(logs[0]):
                return 1 - floor, np.zeros_like(z)
            return -logs[0], np.nan_to_num((logs[0] - logs[1:]) / _STEP, posinf=0, neginf=0)

        options = {"maxfun": _MOST_STEPS, "gtol": 1e-3, "ftol": 1e-12}
        found = optimize.minimize(depth, np.zeros(len(axes)), jac=True, method="L-BFGS-B", options=options)
        return start + found.x @ axes if np.isfinite(found.x).all() and -found.fun > floor else start

    def _stepped(self, point: np.ndarray) -> np.ndarray:
        """Uphill by the best change of one integer, again and again."""
        height = self.at(point[None])[0]
        for _ in range(_MOST_STEPS if len(self._strides) else 0):
            if (logs := self.at(point + self._strides)).max() <= height:
                break
            point, height = point + self._strides[logs.argmax()], logs.max()
        return point

    def _local(self, point: np.ndarray) -> np.ndarray:
        """The axes, each as long as the mode is wide along it."""
        found = []
        for axis, is_whole in zip(self.axes, self.whole, strict=True):
            offsets = np.unique(np.round(_OFFSETS * axis.max())) / axis.max() if is_whole else _OFFSETS
            found.append(axis * (self._width(point, axis, offsets) + self._width(point, -axis, offsets)))
        return np.array(found)

    def _width(self, point: np.ndarray, axis: np.ndarray, offsets: np.ndarray) -> float:
        logs = self.at(point + offsets[:, None] * axis)
        has_fallen = logs < np.maximum.accumulate(logs) - VALLEY
        is_next_mode = np.logical_or.accumulate(np.append(False, has_fallen[:-1] & (logs[1:] > logs[:-1])))
        shares = np.where(is_next_mode, 0, np.exp(np.minimum(logs - logs[0], 100)))
        return float(np.diff(offsets) @ (shares[1:] + shares[:-1]) / 2)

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
