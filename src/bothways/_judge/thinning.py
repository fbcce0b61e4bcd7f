"""A few nearly independent draws from one fit, among which a true value can be ranked.

There is an ESS to find for each of thousands of fits, and ArviZ takes longer over one than many fits do.

Reference: Geyer, "Practical Markov chain Monte Carlo" (1992), for the initial positive sequence.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bothways._core.draws import Draws, Points

SPACING = 2  # Effective draws for each one kept. What correlation is left is near exp(-4).
MOST_KEPT = 40  # More would hardly sharpen a rank.
_MOST_EXAMINED = 1000  # Draws. Longer chains are thinned to about this first.
_CLIPPED = 0.1  # The share of each tail that is pulled in, so that no outlier rules the correlations.


def thinned(draws: Draws, names: Sequence[str], rng: np.random.Generator) -> Points:
    """Return evenly spaced draws of some variables, as many as the lowest ESS allows, shaped (draw, ...).

    Weighted draws are resampled instead.
    """
    chains, length = draws.shape
    if chains > 1 and length > 1 and all(np.array_equal(*draws.posterior[name][:2]) for name in names):
        # Chains that shared a seed are one chain.
        log_weights = None if draws.log_weights is None else draws.log_weights[:1]
        draws = Draws({name: draws.posterior[name][:1] for name in names}, log_weights=log_weights)
    ess = lowest_ess(draws, names)
    if draws.log_weights is None:
        count = int(np.clip(ess / SPACING, 1, MOST_KEPT))
        # Without a random start, a fit with a fixed seed would lend the same random numbers to every rank.
        places = (np.arange(count) * draws.count + rng.integers(draws.count)) // count
    else:
        weights = special.softmax(draws.log_weights.ravel())
        count = int(np.clip(min(ess, 1 / (weights @ weights)) / SPACING**2, 1, MOST_KEPT))
        places = rng.choice(len(weights), count, p=weights)
    return {name: draws.posterior[name][places // length, places % length] for name in names}


def lowest_ess(draws: Draws, names: Sequence[str]) -> float:
    """Return the lowest ESS of any element of some variables, leaving any weights aside."""
    stride = min(max(draws.count // _MOST_EXAMINED, 1), draws.shape[1])
    arrays = [draws.posterior[name][:, ::stride] for name in names]
    values = np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=-1, dtype=float)
    is_still = values.min(axis=(0, 1)) == values.max(axis=(0, 1))
    if not is_still.all():
        return _lowest_ess_of_moving(values[..., ~is_still])
    # Data can settle an integer beyond doubt, but a real number that never changes is one draw.
    return draws.count if (values == values.round()).all() else 1


def _lowest_ess_of_moving(values: np.ndarray) -> float:
    """Return the lowest ESS among (chain, draw, element) values and their distances from the median."""
    chains, length, _ = values.shape
    ordered = np.sort(values.reshape(chains * length, -1), axis=0)
    cut = int(_CLIPPED * len(ordered))
    low, median, high = ordered[cut], ordered[len(ordered) // 2], ordered[-1 - cut]
    clipped = np.where(low < high, values.clip(low, high), values)  # A rare state must not be clipped away.
    series = np.concatenate([clipped, np.abs(clipped - median)], axis=-1)
    # About the mean of all chains, so that chains which differ count as correlated.
    spectrum = np.fft.rfft(series - series.mean(axis=(0, 1)), 2 * length, axis=1)
    power = (spectrum.real**2 + spectrum.imag**2).sum(axis=0)
    covariance = np.fft.irfft(power, axis=0)[: length + length % 2]  # Shaped (lag, series).
    pairs = covariance[::2] + covariance[1::2]
    initial_sum = (pairs * np.logical_and.accumulate(pairs > 0)).sum(axis=0)
    is_varying = covariance[0] > 0
    autocorrelation_times = 2 * initial_sum[is_varying] / covariance[0, is_varying] - 1
    return chains * length / np.max(autocorrelation_times, initial=1)
