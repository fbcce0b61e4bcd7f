"""Each stated law must fit the joint draws, with every ``Deterministic`` computed by PyMC."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import special

from bothways._core.errors import Intractable
from bothways._exact.graph.audit.witness import FALSE_ALARM, AuditedAnswer
from bothways._exact.graph.expr.nodes import Values
from bothways._exact.graph.posterior.laws import PosteriorLaw
from bothways._exact.graph.posterior.marginals import Marginals
from bothways._exact.graph.posterior.refinement import TOLERABLE_OPTIONAL
from bothways._model.graphs import naming_failures

# The draws of these ranks from each end are compared, and those at these shares of the way.
_END_RANKS, _SHARES = np.array([0, 2, 9]), np.array([0.1, 0.3, 0.5, 0.7, 0.9])
# A law whose cdf takes more terms than this is compared at one element and three ranks.
_DEAR_TERMS = 3000
# A draw may differ from the law's own value by these shares of its size and of the spread.
_ROUNDING, _ROUNDING_SDS = 1e-9, 1e-7
# Beyond this size, or below its inverse, a draw or its cdf may have overflowed. It stands for any such value.
_EXTREME = 1e250
# A law that may have missed a narrow interval is held to as many draws as this much work pays for, up to so
# many, in batches. Its error is then no less than they can confirm, to this many standard errors.
_CONFIRMING_WORK, _MOST_CONFIRMING, _BATCH, _STANDARD_ERRORS = 1e9, 2**19, 2**15, 4.0
_CONFIRMED_LEVELS = np.linspace(0.01, 0.99, 15)
_LEAST_SD = 1e-3  # The unit of error for a discrete law that is all but certain.
_TIME = 0.6  # The share of what is left that one Deterministic's audit may take.


def is_misfit(law: PosteriorLaw, draws: np.ndarray) -> bool:
    """Return whether draws, shaped (draw, ...), contradict a law.

    The k-th smallest of n draws lies at a probability that has a beta law, or for a discrete law, around one.
    """
    count, columns = len(draws), draws.reshape(len(draws), -1).astype(float)
    if columns.shape[1] != len(law.means):
        return True
    if not columns.size:
        return False
    elements = _telling_elements(law, columns)
    ranks = np.unique(np.concatenate([_END_RANKS, (_SHARES * count).astype(int), count - 1 - _END_RANKS]))
    if law.terms > _DEAR_TERMS:
        elements, ranks = elements[:1], ranks[[1, len(ranks) // 2, -2]]
    elements = np.unique(elements)

    ordered = np.sort(columns[:, elements], axis=0)
    values = ordered[ranks]
    spread = ordered[-_END_RANKS[-1]] - ordered[_END_RANKS[-1]]
    slack = np.nan_to_num(_ROUNDING * np.abs(values), posinf=0) + np.nan_to_num(
        _ROUNDING_SDS * spread, posinf=0
    )
    lowest = np.minimum(values - slack - 1 / _EXTREME, _EXTREME)
    highest = np.maximum(values + slack + 1 / _EXTREME, -_EXTREME)
    below, above = law.elements(elements).cdf(np.array([lowest, highest]))

    allowed = law.error + _ROUNDING
    least = special.betaincinv(ranks + 1, count - ranks, FALSE_ALARM)[:, None] - allowed
    most = 1 - special.betaincinv(count - ranks, ranks + 1, FALSE_ALARM)[:, None] + allowed
    is_fit = (above >= least) & (below <= most)
    is_fit[-1] |= np.isnan(values[-1])  # NaN sorts last, and rounding may make a stray one.
    return not is_fit.all()


def _telling_elements(law: PosteriorLaw, columns: np.ndarray) -> np.ndarray:
    """Return the elements whose draws are farthest from the law in mean and in variance, and both ends."""
    shifts = np.abs(columns.mean(axis=0) - law.means) / np.sqrt(law.variances)
    log_ratios = np.abs(np.log(columns.var(axis=0) / law.variances))
    shifts[np.isnan(columns).any(axis=0)] = np.inf
    return np.array([np.nan_to_num(shifts).argmax(), np.nan_to_num(log_ratios).argmax(), 0, len(shifts) - 1])


def confirmed_deterministics(
    marginals: Marginals, names: Collection[str], witness: AuditedAnswer, values: Values, count: int
) -> Marginals:
    """Return the marginals without each named ``Deterministic`` that the draws do not confirm."""
    reasons, floors = {}, dict(marginals.floors)
    for name in names:
        if name not in marginals.laws:
            continue
        law = marginals.laws[name]
        try:
            with witness.posterior.budget.share(_TIME):
                if is_misfit(law, _computed(name, witness, values, count)):
                    reasons[name] = "its law does not fit the values that PyMC gives it"
                elif marginals.estimates[name].query.has_hidden_jumps:
                    floors[name] = _confirmed_error(name, law, witness)
        except Intractable as error:
            reasons[name] = str(error)
        if floors.get(name, 0.0) > TOLERABLE_OPTIONAL:
            reasons[name] = "it has jumps that quadrature may step over"
    return replace(marginals, floors=floors).without(reasons)


def _computed(name: str, witness: AuditedAnswer, values: Values, count: int) -> np.ndarray:
    """Return a ``Deterministic`` as PyMC computes it, shaped (point, ...)."""
    natural = {variable.name: values[variable.value][:, 0] for variable in witness.posterior.graph.variables}
    with naming_failures(name):
        computed = witness.density.deterministics([name], natural)[name]
    return np.broadcast_to(computed, (count, *computed.shape[1:]))


def _confirmed_error(name: str, law: PosteriorLaw, witness: AuditedAnswer) -> float:
    """Return the least error of a law's probabilities and mean that many more draws bear out."""
    posterior, rng = witness.posterior, np.random.default_rng(1)
    batches = int(min(_CONFIRMING_WORK / posterior.work, _MOST_CONFIRMING)) // _BATCH
    if TOLERABLE_OPTIONAL * np.sqrt(batches * _BATCH) < _STANDARD_ERRORS:
        return np.inf
    flat = law.elements(np.arange(len(law.means)))
    thresholds = flat.ppf(_CONFIRMED_LEVELS[:, None])
    thresholds = thresholds + _ROUNDING * np.abs(thresholds)

    counts_below = np.zeros(thresholds.shape)
    sums, squares = np.zeros((2, len(law.means)))
    for _ in range(batches):
        values = _computed(name, witness, posterior.draw(_BATCH, rng), _BATCH).reshape(_BATCH, -1)
        counts_below += [(values <= row).sum(axis=0) for row in thresholds]
        sums += (values - law.means).sum(axis=0)
        squares += ((values - law.means) ** 2).sum(axis=0)

    count, stated = batches * _BATCH, flat.cdf(thresholds)
    margins = _STANDARD_ERRORS * np.sqrt(stated * (1 - stated) / count) + _STANDARD_ERRORS**2 / count
    probability_errors = np.abs(counts_below / count - stated) + margins
    sds = np.sqrt(np.maximum(squares / count, _LEAST_SD**2 * law.discrete))
    mean_errors = np.nan_to_num(np.abs(sums) / count / sds) + _STANDARD_ERRORS / np.sqrt(count)
    return float(max(probability_errors.max(initial=0), mean_errors.max(initial=0)))
