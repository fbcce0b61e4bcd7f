"""Ratios of gamma functions that keep their digits when the arguments are huge.

log Γ(x) is x log x − x and a small remainder. In a log evidence the leading terms all but cancel, so here
they are cancelled by hand, and only remainders and deviances are ever added up.

Reference: Loader, "Fast and accurate computation of binomial probabilities" (2000).
"""

import numpy as np
from scipy import special

Numbers = np.ndarray | float

_STIRLING_FROM = 30.0  # From here, four terms of Stirling's series are right to 1e-16.
_STIRLING = (-1 / 1680, 1 / 1260, -1 / 360, 1 / 12)  # The coefficients, from the highest power down.
_SMALL_COUNTS = np.arange(_STIRLING_FROM)
_SMALL_REMAINDERS = (
    special.gammaln(_SMALL_COUNTS + 1) - special.xlogy(_SMALL_COUNTS, _SMALL_COUNTS) + _SMALL_COUNTS
)


def remainder(x: Numbers) -> np.ndarray:
    """Return log Γ(x) − (x log x − x), for x > 0."""
    small, large = np.minimum(x, _STIRLING_FROM), np.maximum(x, _STIRLING_FROM)
    series = np.log(2 * np.pi / large) / 2 + np.polyval(_STIRLING, large**-2) / large
    return np.where(small < _STIRLING_FROM, special.gammaln(small) - small * np.log(small) + small, series)


def factorial_remainder(n: np.ndarray) -> np.ndarray:
    """Return log n! − (n log n − n), for counts n. Those of small counts come from a table."""
    remainders = np.array(_SMALL_REMAINDERS[np.minimum(n, _SMALL_COUNTS[-1]).astype(int)])
    is_large = n > _SMALL_COUNTS[-1]
    remainders[is_large] = remainder(n[is_large]) + np.log(n[is_large])
    return remainders


def log_rising(x: Numbers, n: Numbers) -> np.ndarray:
    """Return log Γ(x + n) − log Γ(x), for x > 0 and n ≥ 0. Its rounding error grows with n, but not with x.

    >>> float(np.exp(log_rising(3, 2)).round(9)), float((log_rising(1e100, 2) / np.log(10)).round(9))
    (12.0, 200.0)
    """
    x, n = np.asarray(x, float), np.asarray(n, float)
    return x * np.log1p(n / x) - n + n * np.log(x + n) + remainder(x + n) - remainder(x)


def deviance(x: Numbers, mean: Numbers, gap: Numbers | None = None) -> np.ndarray:
    """Return x log(x / mean) − x + mean, for x ≥ 0. Give ``gap``, mean − x, if subtracting would lose it."""
    gap = mean - x if gap is None else gap
    divisor = np.where(x > 0, x, 1)
    # There are two ways to log(mean / x). Well below x, the mean itself has more digits than the gap.
    from_gap = np.log1p(np.maximum(gap / divisor, -0.5))
    from_mean = np.log(np.maximum(mean / divisor, np.finfo(float).tiny))
    return gap - x * np.where(gap > -x / 2, from_gap, from_mean)
