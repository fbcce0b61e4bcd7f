"""Coordinates in which a posterior is roughly a standard normal, found from the model's own gradient.

Newton's method finds the peak. Its curvature is measured along the current axes, which it then corrects, so
that scales 1e15 apart are resolved over a few steps where one Hessian would lose them to rounding.

Reference: Tierney and Kadane, "Accurate approximations for posterior moments" (1986).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bothways._core.sampler import stop_if_late

_PROBE = 0.3  # In units of the current axes.
_TOGETHER = 250  # Axes probed between looks at the clock.

LogDensityAndGradient = Callable[
    [np.ndarray], tuple[np.ndarray, np.ndarray]
]  # A log density and its gradient, by rows.


@dataclass(frozen=True)
class Whitened:
    """A log density as a function of z, where x = centre + z @ axes."""

    function: LogDensityAndGradient
    centre: np.ndarray
    axes: np.ndarray

    def position(self, z: np.ndarray) -> np.ndarray:
        return self.centre + z @ self.axes

    def __call__(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density and its gradient at each row."""
        logp, gradient = self.function(self.position(z))
        return logp, gradient @ self.axes.T

    def moved(self, z: np.ndarray, stretch: np.ndarray) -> "Whitened":
        """The same density about the point ``z``, with the rows of ``stretch`` as its axes."""
        return Whitened(self.function, self.position(z), stretch @ self.axes)


def at_peak(function: LogDensityAndGradient, start: np.ndarray, deadline: float) -> Whitened | None:
    """The density whitened about a peak; None if no peak is found."""
    identity, origin = np.eye(len(start)), np.zeros(len(start))
    frame = Whitened(function, start, identity)
    for _ in range(int(np.clip(16_000 / len(start), 8, 80))):  # A step costs the cube of the dimension.
        stop_if_late(deadline)
        (height,), (slope,) = frame(origin[None])
        if not np.isfinite([height, *slope]).all():
            return None
        curvature = _curvature(frame, deadline)
        if (lost := ~np.isfinite(curvature).all(axis=1)).any():
            frame = frame.moved(origin, np.diag(np.where(lost, 0.1, 1.0)))
            continue
        signed, directions = np.linalg.eigh(curvature + curvature.T)
        sizes = np.maximum(np.abs(signed) / 2, max(1e-12 * np.abs(signed).max(), 1e-4))
        stretch = (directions / np.sqrt(sizes)).T
        step, gain = _line_search(frame, stretch.T @ (stretch @ slope), height)
        frame = frame.moved(step, stretch)
        if gain < 1e-4 and signed.min() > 1 and signed.max() < 4:
            return frame
    return None


def _curvature(frame: Whitened, deadline: float) -> np.ndarray:
    """Minus the Hessian at the centre, by differences along the axes."""
    rows = []
    for start in range(0, len(frame.axes), _TOGETHER):
        steps = _PROBE * frame.axes[start : start + _TOGETHER]
        change = frame.function(frame.centre - steps)[1] - frame.function(frame.centre + steps)[1]
        rows.append(change @ frame.axes.T / (2 * _PROBE))
        stop_if_late(deadline)
    return np.concatenate(rows)


def _line_search(frame: Whitened, step: np.ndarray, height: float) -> tuple[np.ndarray, float]:
    """The multiple of the step that climbs furthest, and its gain."""
    for powers in ([0, 1, -1, 3, -3, 5], range(-5, -60, -3)):
        trials = np.outer(np.exp2(powers), step)
        gains = np.nan_to_num(frame(trials)[0] - height, nan=-np.inf, posinf=-np.inf)
        if gains.max() >= 0:
            return trials[gains.argmax()], gains.max()
    return np.zeros_like(step), 0.0
