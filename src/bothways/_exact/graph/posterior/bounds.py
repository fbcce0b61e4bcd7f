"""What the errors of weighted draws amount to, and whether more draws are worth their work.

Errors are shaped (figure, element). The figures are the mean, the sd, the probabilities and the quantiles.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

from bothways._exact.graph.grids import REPLICATES
from bothways._exact.graph.posterior.tallies import LEVELS

# The error that is aimed for, and the largest that is still an answer.
AIM, TOLERABLE = 0.02, 0.05
# Quantiles converge most slowly. The answer says so if theirs is not tolerable, and is refused above this.
LOOSEST_QUANTILE = 0.25
# The chance that any figure of an answer is off by more than its stated error.
RISK = 1e-3
# Above the first, weights have no variance. Above the second, weighted means converge too slowly.
FINITE_VARIANCE_K, MAX_PARETO_K = 0.5, 0.7
# With light tails, a moment's error is at most this many times that of a mean of independent weighted draws.
_LIGHT_TAILS = 3.0

# The work that may be spent in all: to better a tolerable error, to save a figure, and to have an answer.
POLISHING_WORK, SAVING_WORK, MOST_WORK = 2e9, 8e9, 3e10
# No error is given up before the first of these levels, and there is none after the second.
_FIRST_HOPELESS, _LAST_LEVEL = 2, 8
# Sobol's points converge faster than independent ones, so this many times the work is not yet hopeless.
_HOPE = 2.0


def multiple(elements: int) -> float:
    """Return the standard errors in a bound on so many elements, which have half of the risk."""
    figures = elements * (len(LEVELS) + 2) + 1
    return float(stats.t.isf(RISK / 4 / figures, REPLICATES - 1))


def light_tailed_error(effective_count: float) -> float:
    """Return the largest standard error, in sds, that a moment has if its tails are light."""
    return _LIGHT_TAILS / math.sqrt(effective_count)


def understatement(pareto_k: float, count: int) -> float:
    """Return how many times too small a standard error may be, if the weights have no variance.

    A weighted mean then converges as count^(k - 1), and not as the square root.
    """
    return float(count ** max(min(pareto_k, MAX_PARETO_K) - FINITE_VARIANCE_K, 0))


def shortfall(errors: np.ndarray) -> float:
    """Return how many times too large some errors are for an answer."""
    return float(max(errors[:3].max(initial=0) / TOLERABLE, errors[3].max(initial=0) / LOOSEST_QUANTILE))


def can_reach(excess: float, level: int, work_until: Callable[[float], float], allowed: float) -> bool:
    """Return whether the levels that some work allows can be hoped to divide an error by ``excess``."""
    if level >= _LAST_LEVEL or work_until(level + 1) > allowed:
        return False
    needed = level + 2 * math.log2(max(excess, 1)) - math.log2(_HOPE)
    return level < _FIRST_HOPELESS or (needed <= _LAST_LEVEL and work_until(needed) <= allowed)


def is_worth_bettering(
    errors: Sequence[np.ndarray], level: int, work_until: Callable[[float], float]
) -> bool:
    """Return whether one more level should be spent on some laws that are already an answer."""
    worst = np.array([each.max(axis=1, initial=0) for each in errors])
    if any(
        can_reach(error / TOLERABLE, level, work_until, SAVING_WORK) for error in worst[worst > TOLERABLE]
    ):
        return True
    return bool(((worst > AIM) & (worst <= TOLERABLE)).any()) and can_reach(
        1, level, work_until, POLISHING_WORK
    )
