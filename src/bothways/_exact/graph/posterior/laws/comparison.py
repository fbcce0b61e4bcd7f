"""How far a law moved between two resolutions: its means, its sds, and its quantiles from 1% to 99%."""

from dataclasses import dataclass

import numpy as np

from bothways._exact.graph.posterior.laws.law import ROUNDING_SPREAD, PosteriorLaw
from bothways._exact.graph.posterior.laws.table import FiniteLaw

LEVELS = np.array([0.01, 0.04, 0.16, 0.37, 0.63, 0.84, 0.96, 0.99])  # The cdfs are compared near these.
FAR_TAIL = 0.003  # Beyond this probability, only the cdf is compared, and not the quantile.
# A quantile's error is its probability's over the density, but between modes no density is left to divide by.
MIN_DENSITY = 1e-4
NORMAL_WIDTH = 3.29  # Of the central 90% of a normal law, in sds.
TAIL_UNIT = 0.25  # With no sd, a far quantile is judged against this share of its distance from the median.
DISCRETE_UNIT = 1e-3  # In spacings. A nearly constant discrete variable is judged as a probability is.
ROUNDING_UNIT = 1e-12  # As a share of the mean. In a smaller unit, rounding alone would look like change.
MAX_PROBED_TERMS = 3e5  # Past this much work, only some elements' cdfs are compared.
MIN_PROBED = 8


@dataclass(frozen=True, eq=False)
class Changes:
    """The differences between two answers for one variable.

    Attributes
    ----------
    gaps
        Shaped (3, element): how far the mean and the sd moved, in units of ``scale``, and the larger of how
        far the probabilities and the quantiles did. It is NaN for a moment that does not exist.
    scale
        Shaped (element,), and positive. It is the sd, if there is one.
    leverage
        Shaped (element,). A change in probability moves a quantile by up to this many times as many units.
    is_rough
        Whether a cdf converges slowly and erratically, so that two answers can agree by luck.
    """

    gaps: np.ndarray
    scale: np.ndarray
    leverage: np.ndarray
    is_rough: bool


def changes(old: PosteriorLaw, new: PosteriorLaw, has_sd: np.ndarray) -> Changes:
    """Compare a law with a coarser one. ``has_sd`` says which elements may have an sd, shaped (element,)."""
    with np.errstate(all="ignore"):
        has_sd = (has_sd & np.isfinite(new.variances)) | new.is_constant
        sds, old_sds = np.where(has_sd, np.sqrt(new.variances), np.nan), np.sqrt(old.variances)
        moves = np.abs([new.means - old.means, sds - old_sds])
        is_fixed = new.is_constant & old.is_constant & (moves[0] <= ROUNDING_SPREAD * np.abs(new.means))
        moves[:, is_fixed] = 0

        scale, leverage, cdf_gaps = sds.copy(), np.ones(len(sds)), np.zeros(len(sds))
        is_rough = False
        for element in np.flatnonzero(~(sds > 0) & ~is_fixed).tolist():
            scale[element] = _normal_scale(new, element)[1]
        for element in _probed(new, np.nansum(moves, axis=0) / scale):
            if not is_fixed[element]:
                cdf_gaps[element], scale[element], leverage[element] = _compare(
                    old, new, element, float(sds[element])
                )
                is_rough = is_rough or new.is_rough(element)

        if new.discrete:
            scale = np.fmax(scale, DISCRETE_UNIT * new.spacings())
        sizes = np.where(np.isfinite(new.means) & has_sd, np.abs(new.means), 0)
        scale = np.where(scale > 0, np.fmax(scale, ROUNDING_UNIT * sizes), np.fmax(sizes, old_sds))
        scale = np.where((scale > 0) & np.isfinite(scale) & ~is_fixed, scale, 1.0)
        return Changes(np.vstack([moves / scale, cdf_gaps]), scale, leverage, is_rough)


def _compare(old: PosteriorLaw, new: PosteriorLaw, element: int, sd: float) -> tuple[float, float, float]:
    """Return how far one element's probabilities or quantiles moved, its scale, and its leverage."""
    x = new.states(element) if isinstance(new, FiniteLaw) else np.unique(new.rough_quantiles(element, LEVELS))
    cdf, density = new.evaluate(element, x)
    is_continuous = not (new.discrete or new.is_constant[element])
    if is_continuous and (cdf[0] > 2 * LEVELS[0] or cdf[-1] < 1 - 2 * LEVELS[0]):
        x = np.append(x, new.quantiles(element, LEVELS[[0, -1]]))
        cdf, density = new.evaluate(element, x)
    gaps = np.abs(cdf - old.evaluate(element, x)[0])

    units = np.full(len(x), sd)
    if not sd > 0:
        middle, sd = _normal_scale(new, element)
        units = np.maximum(sd, TAIL_UNIT * np.abs(x - middle))
    if not (is_continuous and sd > 0):
        return gaps.max(), sd, 1.0
    is_central = (cdf > FAR_TAIL) & (cdf < 1 - FAR_TAIL)
    levers = np.where(is_central, 1 / np.fmax(np.fmin(density * units, 1), MIN_DENSITY), 1)
    return (gaps * levers).max(), sd, levers.max()


def _normal_scale(law: PosteriorLaw, element: int) -> tuple[float, float]:
    """Return an element's median, and the sd of a normal law whose central 90% is as wide as its own."""
    low, middle, high = law.rough_quantiles(element, np.array([0.05, 0.5, 0.95]))
    return middle, (high - low) / NORMAL_WIDTH


def _probed(law: PosteriorLaw, moves: np.ndarray) -> np.ndarray:
    """Return the elements whose cdfs to compare: all, or the likely worst and a spread of others."""
    count = max(MIN_PROBED, int(MAX_PROBED_TERMS / law.terms / len(LEVELS)))
    if len(moves) <= count:
        return np.arange(len(moves))
    moved_most, grainiest = (np.argsort(-np.nan_to_num(x))[: count // 3] for x in (moves, law.graininess()))
    spread = np.arange(0, len(moves), 3 * len(moves) // count)
    return np.unique(np.concatenate([moved_most, grainiest, spread]))
