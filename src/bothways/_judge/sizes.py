"""The ESS alone of many functions of one set of draws, for a report's tables. No verdict rests on it.

The numbers are those of ``estimates.effective_sizes``, which also works out all else that a verdict needs.
"""

from collections.abc import Callable

import numpy as np

from bothways._core.draws import Draws
from bothways._judge import weights
from bothways._judge.convergence import ess, halves
from bothways._judge.estimates import BLOCKS, effective_sizes

Sizes = Callable[[np.ndarray], np.ndarray]  # The ESS of the mean of some (chain, draw, element) values.

_LEAST_BLOCKS = 8  # Of draws in each chain, from whose means the ESS is found.


def sizes_for(draws: Draws) -> Sizes:
    """Return the function for these draws. It gives NaN for what never moved."""
    given, (chains, count) = draws.weights, draws.shape
    if draws.independent or draws.ensemble or count < _LEAST_BLOCKS or weights.live_points(given) is not None:
        return lambda values: effective_sizes([values], draws)
    copies, length = weights.copies(draws), max(1, min(draws.count // BLOCKS, count // _LEAST_BLOCKS))
    most_efficient = 1.0 if given is None else weights.kish(given) / draws.count

    def mean(rows: np.ndarray) -> np.ndarray:
        return rows.mean(axis=(1, 2), keepdims=True)

    @np.errstate(all="ignore")
    def sizes(values: np.ndarray) -> np.ndarray:
        errors = np.moveaxis(values, 2, 0).astype(float, order="C")
        errors -= errors[:, :1, :1].copy()
        errors -= mean(errors if given is None else errors * given)
        spread = noise = mean(errors**2 if given is None else errors**2 * given)
        if given is not None:
            errors *= given
            noise = mean(errors**2)
        errors /= np.sqrt(noise)
        blocks = errors[:, :, count % length :].reshape(len(errors), chains, -1, length)
        means = blocks @ np.full(length, 1 / length)
        found = np.fmin(ess(halves(means)) / means.var(axis=(1, 2)), draws.count)
        return found * np.minimum(spread / noise, most_efficient).ravel() / copies

    return sizes
