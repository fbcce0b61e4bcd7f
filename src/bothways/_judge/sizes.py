"""The ESS alone of many functions of one set of draws, for a report's tables. No verdict rests on it.

The numbers are those of ``estimates.effective_sizes``, which also works out all else that a verdict needs.
"""

from collections.abc import Callable

import numpy as np

from bothways._core.draws import Draws
from bothways._judge import weights
from bothways._judge.convergence import ess, halves
from bothways._judge.estimates import BLOCKS, LEAST_BLOCKS, effective_sizes

# From (chain, draw, element) values to the ESS of each element's mean.
EssFunction = Callable[[np.ndarray], np.ndarray]


def ess_function_for(draws: Draws) -> EssFunction:
    """Return the function that gives the ESS of any functions of these draws, or NaN if one never moved."""
    draw_weights = draws.weights
    chains, length = draws.shape
    is_nested = weights.live_points(draw_weights) is not None
    if draws.independent or draws.ensemble or length < LEAST_BLOCKS or is_nested:
        return lambda values: effective_sizes([values], draws)
    copies = weights.copies(draws)
    block_length = max(1, min(draws.count // BLOCKS, length // LEAST_BLOCKS))
    best_efficiency = 1.0 if draw_weights is None else weights.kish_ess(draw_weights) / draws.count

    def mean(rows: np.ndarray) -> np.ndarray:
        return rows.mean(axis=(1, 2), keepdims=True)

    @np.errstate(all="ignore")
    def sizes(values: np.ndarray) -> np.ndarray:
        errors = np.moveaxis(values, 2, 0).astype(float, order="C")
        errors -= errors[:, :1, :1].copy()
        if draw_weights is None:
            errors -= mean(errors)
            variance = noise = mean(errors**2)
        else:
            errors -= mean(errors * draw_weights)
            variance = mean(errors**2 * draw_weights)
            errors *= draw_weights
            noise = mean(errors**2)
        errors /= np.sqrt(noise)
        blocks = errors[:, :, length % block_length :].reshape(len(errors), chains, -1, block_length)
        means = blocks @ np.full(block_length, 1 / block_length)
        ess_of_errors = np.fmin(ess(halves(means)) / means.var(axis=(1, 2)), draws.count)
        return ess_of_errors * np.minimum(variance / noise, best_efficiency).ravel() / copies

    return sizes
