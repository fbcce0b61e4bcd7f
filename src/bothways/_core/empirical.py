"""The empirical distribution of some draws, which may be weighted."""

import numpy as np
from numpy.typing import ArrayLike


class Empirical:
    """The distribution of each element of (chain, draw, element) values, with (chain, draw) weights.

    Its methods mean what a ``Marginal``'s do. ``sorted`` holds the draws in rising order, shaped (element,
    draw).

    >>> law = Empirical(np.array([[[3.0], [1.0]]]), np.array([[1.5, 0.5]]))
    >>> law.mean(), law.cdf([2.0]), law.ppf([0.5])
    (array([2.5]), array([0.25]), array([3.]))
    """

    def __init__(self, values: np.ndarray, weights: np.ndarray | None = None) -> None:
        rows = np.asarray(values, float).reshape(-1, values.shape[-1]).T
        if weights is None:  # One share then stands for every draw.
            self.sorted = rows.copy()
            self.sorted.sort()
            self._shares = np.full((1, 1), 1 / rows.shape[1])
            cumulative = np.arange(rows.shape[1] + 1.0)[None] / rows.shape[1]
        else:
            order = rows.argsort(axis=1)
            self.sorted = np.take_along_axis(rows, order, axis=1)
            self._shares = (weights.ravel() / weights.sum())[order]
            cumulative = np.pad(self._shares.cumsum(axis=1), [(0, 0), (1, 0)]).clip(max=1)
        self._cumulative = np.broadcast_to(cumulative, (len(rows), cumulative.shape[1]))

    @property
    def discrete(self) -> bool:
        return bool((self.sorted % 1 == 0).all())

    def mean(self) -> np.ndarray:
        median = self.sorted[:, self.sorted.shape[1] // 2]
        return median + (self._shares * (self.sorted - median[:, None])).sum(axis=1)

    def var(self) -> np.ndarray:
        return (self._shares * (self.sorted - self.mean()[:, None]) ** 2).sum(axis=1)

    def kurtosis(self) -> np.ndarray:
        squares = (self.sorted - self.mean()[:, None]) ** 2 / self.var()[:, None]
        return (self._shares * squares * squares).sum(axis=1) - 3

    def cdf(self, x: ArrayLike, *, strict: bool = False) -> np.ndarray:
        """Return the share of the draws at or below each value or, if ``strict``, below it."""
        elements = zip(self._cumulative, self.sorted, self._by_element(x), strict=True)
        shares = [
            cumulative[draws.searchsorted(cuts, "left" if strict else "right")]
            for cumulative, draws, cuts in elements
        ]
        return np.stack(shares, axis=-1)

    def ppf(self, q: ArrayLike) -> np.ndarray:
        elements = zip(self._cumulative, self.sorted, self._by_element(q), strict=True)
        quantiles = [draws[cumulative[1:-1].searchsorted(levels)] for cumulative, draws, levels in elements]
        return np.stack(quantiles, axis=-1)

    def _by_element(self, x: ArrayLike) -> np.ndarray:
        """Return values broadcast against the elements, with the axis of the elements first."""
        shape = np.broadcast_shapes(np.shape(x), self.sorted.shape[:1])
        return np.moveaxis(np.broadcast_to(x, shape), -1, 0)
