"""ArviZ's convergence diagnostics, for many scalars at once. ArviZ takes them one by one.

Arrays are shaped (scalar, chain, draw), with at least four draws. Every diagnostic splits each chain in two.

Reference: Vehtari, Gelman, Simpson, Carpenter and Bürkner, "Rank-normalization, folding, and localization:
an improved R-hat for assessing convergence of MCMC" (2021).
"""

import math
from functools import lru_cache

import numpy as np
from scipy import fft, special

LEAST_DRAWS = 4
_CONSTANT = 1e-15  # ArviZ takes values that differ by less for constant, and their number for their ESS.
_FIRST_LAGS = 12  # Summed directly. Chains that mix well need no more, and are spared a Fourier transform.
_BLOM = 3 / 8  # The offset of the ranks in normal scores.


def halves(values: np.ndarray) -> np.ndarray:
    """Return the halves of the chains as chains. The middle one of an odd number of draws is left out."""
    half = values.shape[2] // 2
    if values.shape[2] % 2:
        values = np.delete(values, half, axis=2)
    return values.reshape(len(values), -1, half)


def normal_scores(ordered: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the normal quantile of each value's rank, in the values' first order. Ties share their rank.

    ``ordered`` holds the sorted (scalar, draw) values, and ``order`` the place from which each came.
    """
    scores = np.empty(ordered.shape)
    table = _scores_of_ranks(ordered.shape[1])
    for row, places, row_scores in zip(ordered, order, scores, strict=True):
        row_scores[places] = table[::2]
        tied = np.flatnonzero(row[1:] == row[:-1])
        doubled_ranks = row.searchsorted(row[tied]) + row.searchsorted(row[tied], "right")
        row_scores[places[tied]] = row_scores[places[tied + 1]] = table[doubled_ranks - 1]
    return scores


@lru_cache(maxsize=1)
def _scores_of_ranks(count: int) -> np.ndarray:
    """Return the normal scores of the ranks 1, 1.5, 2, ..., ``count``."""
    return special.ndtri((np.arange(2, 2 * count + 1) / 2 - _BLOM) / (count - 2 * _BLOM + 1))


def r_hat(split: np.ndarray) -> np.ndarray:
    """Return the potential scale reduction of chains that are already split."""
    length = split.shape[2]
    between = split.mean(axis=2).var(axis=1, ddof=1)
    within = split.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(between / within + (length - 1) / length)


def ess(split: np.ndarray) -> np.ndarray:
    """Return the ESS of the mean of chains that are already split."""
    split = np.asarray(split, float)
    total, length = split[0].size, split.shape[2]
    means = split.mean(axis=2)
    centred = split - means[:, :, None]
    between = means.var(axis=1, ddof=1)
    is_constant = np.ptp(split, axis=(1, 2)) < _CONSTANT
    lags = range(min(_FIRST_LAGS, length))
    sums = np.column_stack(
        [np.vecdot(centred[..., k:], centred[..., : length - k]).sum(axis=1) for k in lags]
    )
    times, has_ended = _autocorrelation_time(sums / total, between, length)
    is_slow = ~has_ended & ~is_constant
    if is_slow.any():
        covariances = _lagged_sums(centred[is_slow]) / total
        times[is_slow] = _autocorrelation_time(covariances, between[is_slow], length)[0]
    return np.where(is_constant, total, total / np.maximum(times, 1 / math.log10(total)))


def _lagged_sums(centred: np.ndarray) -> np.ndarray:
    """Return the sum over all chains of the products of draws at each lag, shaped (scalar, lag)."""
    size = fft.next_fast_len(2 * centred.shape[2], real=True)
    power = sum(np.abs(fft.rfft(chain, size)) ** 2 for chain in centred.swapaxes(0, 1))
    return fft.irfft(power, size)[:, : centred.shape[2]]


def _autocorrelation_time(
    covariances: np.ndarray, between: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each scalar's time by Geyer's initial monotone sequence, and whether that sequence ended.

    ``covariances`` is shaped (scalar, lag), ``between`` is the variance of the chains' means, and ``length``
    the number of draws in a chain.
    """
    within = covariances[:, :1] * length / (length - 1)
    correlations = 1 - (within - covariances) / (covariances[:, :1] + between[:, None])
    correlations[:, 0] = 1
    most_pairs = max((length - 1) // 2, 1)
    count = min(most_pairs, covariances.shape[1] // 2)
    even = correlations[:, : 2 * count : 2]
    pairs = even + correlations[:, 1 : 2 * count : 2]
    is_last = ~(pairs > 0)
    has_ended = is_last.any(axis=1) | (count == most_pairs)
    is_last[:, -1] = True
    rows, last = np.arange(len(pairs)), is_last.argmax(axis=1)
    pair_sum = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=np.arange(count) < last[:, None])
    last_term = np.where(pairs[rows, last] >= 0, even[rows, last], np.maximum(even[rows, last], 0))
    return np.where(np.isnan(pairs[:, 0]), np.nan, 2 * pair_sum + last_term - 1), has_ended
