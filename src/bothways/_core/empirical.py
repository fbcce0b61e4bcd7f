"""The law that some draws, perhaps weighted, make by themselves."""

import numpy as np
from numpy.typing import ArrayLike


class Empirical:
    """Of each element of (chain, draw, element) values. Its methods are named as a ``Marginal``'s are.

    >>> law = Empirical(np.array([[[3.0], [1.0]]]), np.array([[1.5, 0.5]]))
    >>> law.mean(), law.cdf([2.0]), law.ppf([0.5])
    (array([2.5]), array([0.25]), array([3.]))
    """

    def __init__(self, values: np.ndarray, weights: np.ndarray | None = None) -> None:
        rows = np.asarray(values, float).reshape(-1, values.shape[-1]).T
        if weights is None:  # All draws then have one share.
            self.sorted = rows.copy()
            self.sorted.sort()
            self._shares = np.full((1, 1), 1 / rows.shape[1])
            below = np.arange(rows.shape[1] + 1.0)[None] / rows.shape[1]
        else:
            order = rows.argsort(axis=1)
            self.sorted = np.take_along_axis(rows, order, axis=1)
            self._shares = (weights.ravel() / weights.sum())[order]
            below = np.pad(self._shares.cumsum(axis=1), [(0, 0), (1, 0)]).clip(max=1)
        self._below = np.broadcast_to(below, (len(rows), below.shape[1]))

    @property
    def discrete(self) -> bool:
        return bool((self.sorted % 1 == 0).all())

    def mean(self) -> np.ndarray:
        origin = self.sorted[:, self.sorted.shape[1] // 2]
        return origin + (self._shares * (self.sorted - origin[:, None])).sum(axis=1)

    def var(self) -> np.ndarray:
        return (self._shares * (self.sorted - self.mean()[:, None]) ** 2).sum(axis=1)

    def kurtosis(self) -> np.ndarray:
        squares = (self.sorted - self.mean()[:, None]) ** 2 / self.var()[:, None]
        return (self._shares * squares * squares).sum(axis=1) - 3

    def cdf(self, x: ArrayLike, *, strict: bool = False) -> np.ndarray:
        """The share at or below each value or, if ``strict``, below it."""
        columns = zip(self._below, self.sorted, self._by_element(x), strict=True)
        found = [below[own.searchsorted(at, "left" if strict else "right")] for below, own, at in columns]
        return np.stack(found, axis=-1)

    def ppf(self, q: ArrayLike) -> np.ndarray:
        columns = zip(self._below, self.sorted, self._by_element(q), strict=True)
        return np.stack([own[below[1:-1].searchsorted(at)] for below, own, at in columns], axis=-1)

    def _by_element(self, x: ArrayLike) -> np.ndarray:
        shape = np.broadcast_shapes(np.shape(x), self.sorted.shape[:1])
        return np.moveaxis(np.broadcast_to(x, shape), -1, 0)
