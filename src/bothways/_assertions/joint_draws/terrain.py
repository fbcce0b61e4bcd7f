"""Peaks, valleys and masses of a density, found from nothing but its values, for the search for modes."""

import numpy as np
from scipy import optimize, special

from bothways._assertions.joint_draws.frames import RowLogDensity

VALLEY = 1.0  # Nats. A dip is a valley if it lies so far below the way on both sides.
LEAST_MASS = 0.003  # Of a mode that may not be missed, against that of the one which most draws are in.
FARTHEST = 3000  # In sds, along a ray.
_DIFFERENCE = 1e-4  # In sds: the step of a finite difference.
_MOST_STEPS = 60  # Of one climb.
_POLISHES = 3  # Climbs, each by the axes that suit the end of the last.
_OFFSETS = np.append(0, np.geomspace(1e-9, 1e3, 80))  # In sds, at which a mode's width is measured.
# Of the way between two points. They crowd at its ends, since a narrow mode may stand beside a wide one.
_FRACTIONS = np.r_[0, special.expit(np.linspace(-7, 7, 29)), 1]


class Terrain:
    """A log density over rows of coordinates, of which some take only integers.

    ``axes`` is shaped (axis, coordinate), and has an axis of one sd for each coordinate.
    """

    def __init__(self, log_density: RowLogDensity, axes: np.ndarray, is_integer: np.ndarray) -> None:
        self._log_density = log_density
        self.axes = axes
        self.is_integer = is_integer
        units = np.eye(len(is_integer))
        ups = []  # Each integer may change by 1, 2, 4 and so on, up to its sd.
        for i in np.flatnonzero(is_integer):
            ups += [2**power * units[i] for power in range(1 + int(np.log2(axes[i, i])))]
        downs = [-step for step in ups]
        self._integer_steps = np.reshape(ups + downs, (-1, len(is_integer)))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Return the log density at each row. Far out, underflow can make it +inf, which shows no mass."""
        logs = self._log_density(self.rounded(points)) if len(points) else np.zeros(0)
        return np.where(logs < np.finfo(float).max, logs, -np.inf)

    def rounded(self, points: np.ndarray) -> np.ndarray:
        """Return some points with their integer coordinates rounded."""
        return np.where(self.is_integer, np.round(points), points)

    def valleys(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the depth of the deepest valley on the line from each start to its end, and where it lies.

        The depth is in nats, and the place is a fraction of the way.
        """
        stagger = np.zeros(len(self.is_integer))  # Integers change one after another, and not all half way.
        stagger[self.is_integer] = np.linspace(-0.5, 0.5, self.is_integer.sum() + 2)[1:-1]
        logs = np.array(
            [self.log_density(starts + fraction * (ends - starts) + stagger) for fraction in _FRACTIONS]
        )
        rim = np.minimum(np.maximum.accumulate(logs), np.maximum.accumulate(logs[::-1])[::-1])
        depths = np.nan_to_num(rim - logs)
        return depths.max(axis=0), _FRACTIONS[depths.argmax(axis=0)]

    def climb(self, start: np.ndarray) -> np.ndarray:
        """Return the peak above a point at which the density is not zero."""
        real_axes = self.axes[~self.is_integer]
        point = self._climb_reals(self.rounded(start), real_axes)
        moved = self._climb_integers(point)
        return point if moved is point else self._climb_reals(moved, real_axes)

    def polish(self, peak: np.ndarray) -> np.ndarray:
        """Return a peak after more climbs, by axes as long as the mode is wide there.

        A climb by the draws' own axes stalls in the neck of a funnel.
        """
        for _ in range(_POLISHES):
            peak = self._climb_reals(peak, self._local_axes(peak)[~self.is_integer])
        return peak

    def log_mass(self, point: np.ndarray, *, is_peak: bool = False) -> float:
        """Return the log mass of the mode around a point, as its height times its width along each axis.

        That holds at any point of a mode whose axes are independent. At a peak, correlations count too.
        """
        axes = self._local_axes(point)
        correction = 0.0
        if is_peak and not self.is_integer.all():
            correction = self._correlation_term(point, 0.1 * axes[~self.is_integer])
        return float(self._height(point) + np.linalg.slogdet(axes)[1] + correction)

    def _height(self, point: np.ndarray) -> float:
        return self.log_density(point[None])[0]

    def _climb_reals(self, start: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """Return where L-BFGS leads along some axes, or the start itself if that is no higher."""
        if not len(axes):
            return start
        start_height = self._height(start)
        stencil = np.vstack([np.zeros_like(start), _DIFFERENCE * axes])

        def loss_and_gradient(z: np.ndarray) -> tuple[float, np.ndarray]:
            logs = self.log_density(start + z @ axes + stencil)
            if not np.isfinite(logs[0]):  # A finite loss, worse than the start's, turns the line search back.
                return 1 - start_height, np.zeros_like(z)
            return -logs[0], np.nan_to_num((logs[0] - logs[1:]) / _DIFFERENCE, posinf=0, neginf=0)

        options = {"maxfun": _MOST_STEPS, "gtol": 1e-3, "ftol": 1e-12}
        result = optimize.minimize(
            loss_and_gradient, np.zeros(len(axes)), jac=True, method="L-BFGS-B", options=options
        )
        is_higher = np.isfinite(result.x).all() and -result.fun > start_height
        return start + result.x @ axes if is_higher else start

    def _climb_integers(self, point: np.ndarray) -> np.ndarray:
        """Return where the best change of one integer leads, again and again; the same object if nowhere."""
        if not len(self._integer_steps):
            return point
        height = self._height(point)
        for _ in range(_MOST_STEPS):
            logs = self.log_density(point + self._integer_steps)
            if logs.max() <= height:
                break
            point, height = point + self._integer_steps[logs.argmax()], logs.max()
        return point

    def _local_axes(self, point: np.ndarray) -> np.ndarray:
        """Return the axes, each as long as the mode around a point is wide along it."""
        axes = []
        for axis, is_integer in zip(self.axes, self.is_integer, strict=True):
            offsets = np.unique(np.round(_OFFSETS * axis.max())) / axis.max() if is_integer else _OFFSETS
            width = self._half_width(point, axis, offsets) + self._half_width(point, -axis, offsets)
            axes.append(axis * width)
        return np.array(axes)

    def _half_width(self, point: np.ndarray, axis: np.ndarray, offsets: np.ndarray) -> float:
        """Return the density's integral along a ray, up to the next mode, over its value at the point."""
        logs = self.log_density(point + offsets[:, None] * axis)
        has_fallen = logs < np.maximum.accumulate(logs) - VALLEY
        is_next_mode = np.logical_or.accumulate(np.append(False, has_fallen[:-1] & (logs[1:] > logs[:-1])))
        ratios = np.where(is_next_mode, 0, np.exp(np.minimum(logs - logs[0], 100)))
        return float(np.diff(offsets) @ (ratios[1:] + ratios[:-1]) / 2)

    def _correlation_term(self, peak: np.ndarray, steps: np.ndarray) -> float:
        """Return what the correlations at a peak add to its log mass, by Laplace's approximation."""
        height = self._height(peak)

        def fall(offsets: np.ndarray) -> np.ndarray:
            return 2 * height - self.log_density(peak + offsets) - self.log_density(peak - offsets)

        curvature = np.array([fall(step + steps) - fall(step - steps) for step in steps]) / 4
        diagonal = np.diag(curvature)
        if not (np.isfinite(curvature).all() and (diagonal > 0).all()):
            return 0.0
        eigenvalues = np.linalg.eigvalsh(curvature / np.sqrt(np.outer(diagonal, diagonal)))
        return float(-np.log(eigenvalues).sum() / 2) if eigenvalues.min() > 0 else 0.0
