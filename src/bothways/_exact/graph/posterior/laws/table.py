"""The law of a variable that takes separate values."""

from collections.abc import Sequence

import numpy as np

from bothways._exact.graph.posterior.laws.law import PosteriorLaw


class FiniteLaw(PosteriorLaw):
    """Each element has a vector of values, and a vector of their probabilities in any unit."""

    discrete = True

    def __init__(
        self, shape: tuple[int, ...], values: Sequence[np.ndarray], probabilities: Sequence[np.ndarray]
    ) -> None:
        self._states, self._probabilities = [], []
        means, variances = np.empty((2, len(values)))
        is_constant = np.empty(len(values), bool)
        for element, (states, masses) in enumerate(zip(values, probabilities, strict=True)):
            states, masses = _in_order(np.asarray(states, float), masses / np.sum(masses))
            self._states.append(states)
            self._probabilities.append(masses)
            states, masses = states[masses > 0], masses[masses > 0]
            means[element], variances[element] = _moments(states, masses)
            is_constant[element] = len(states) == 1
        super().__init__(shape, means, variances, is_constant)

    def states(self, element: int) -> np.ndarray:
        """Return the values of one element, in rising order."""
        return self._states[element]

    def spacings(self) -> np.ndarray:
        return np.array([np.diff(states).min(initial=1.0) for states in self._states])

    def quantiles(self, element: int, levels: np.ndarray) -> np.ndarray:
        is_held = self._probabilities[element] > 0
        cdf = np.cumsum(self._probabilities[element][is_held])
        return self._states[element][is_held][np.searchsorted(cdf[:-1], levels)]

    def rough_quantiles(self, element: int, levels: np.ndarray) -> np.ndarray:
        return self.quantiles(element, levels)

    def _evaluate(self, element: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        states, masses = self._states[element], self._probabilities[element]
        passed = np.searchsorted(states, x, side="right")
        cdf = np.concatenate([[0], np.cumsum(masses[:-1]), [1]])
        return cdf[passed], np.where(states[passed - 1] == x, masses[passed - 1], 0)

    def _standard_fourth_moments(self) -> np.ndarray:
        parts = zip(self._states, self._probabilities, self.means, np.sqrt(self.variances), strict=True)
        return np.array([p[p > 0] @ ((states[p > 0] - mean) / sd) ** 4 for states, p, mean, sd in parts])


def _in_order(states: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct states in rising order, and the mass of each."""
    if (states[:-1] < states[1:]).all():
        return states, masses
    states, inverse = np.unique(states, return_inverse=True)
    return states, np.bincount(inverse, masses)


def _moments(states: np.ndarray, masses: np.ndarray) -> tuple[float, float]:
    """Return the mean and the variance. Sums are taken about the likeliest state, to keep their digits."""
    if not len(states):
        return np.nan, np.nan
    likeliest = states[masses.argmax()]
    origin = likeliest if np.isfinite(likeliest) else 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        mean = origin + masses @ (states - origin)
        return mean, (masses * (states - mean)) @ (states - mean)
