"""Each stated law must fit the joint draws, with every ``Deterministic`` computed by PyMC."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import special

from bothways._core.errors import Intractable
from bothways._exact.graph.audit.witness import Examined, Witness
from bothways._exact.graph.expr.nodes import Values
from bothways._exact.graph.posterior.laws import Law
from bothways._exact.graph.posterior.marginals import Marginals
from bothways._exact.graph.posterior.refinement import TOLERABLE_OPTIONAL
from bothways._model.graphs import naming_failures

# The chance that one comparison doubts a right law.
_FALSE_ALARM = 1e-9
# The draws of these ranks from each end are compared, and those at these shares of the way.
_END_RANKS, _SHARES = np.array([0, 2, 9]), np.array([0.1, 0.3, 0.5, 0.7, 0.9])
# Of a long vector, so many elements are.
_MOST_ELEMENTS = 3
# A law whose cdf takes more terms than this is compared at one element and three ranks.
_DEAR_TERMS = 3000
# A draw may differ from the law's own value by these shares of its size and of the spread.
_ROUNDING, _ROUNDING_SDS = 1e-9, 1e-7
# A law that may have missed a narrow interval is held to as many draws as this much work pays for, up to so
# many, in batches. Its error is then no less than they can confirm, to this many standard errors.
_CONFIRMING_WORK, _MOST_CONFIRMING, _BATCH, _STANDARD_ERRORS = 1e9, 2**19, 2**15, 4.0
_CONFIRMED_LEVELS = np.linspace(0.01, 0.99, 15)
_LEAST_SD = 1e-3
_TIME = 0.6  # The share of what is left that one Deterministic's audit may take.


def misfit(law: Law, draws: np.ndarray) -> bool:
    """Return whether draws, shaped (draw, ...), contradict a law.

    The k-th smallest of n draws lies at a probability that has a beta law, or for a discrete law, around one.
    """
    count, columns = len(draws), draws.reshape(len(draws), -1).astype(float)
    if columns.shape[1] != len(law.means):
        return True
    if not columns.size:
        return False
    # The elements whose draws are farthest from their means go first, then some others.
    scores = np.nan_to_num(np.abs(columns.mean(axis=0) - law.means) / np.sqrt(law.variances), posinf=np.inf)
    chosen = np.unique([scores.argmax(), *np.linspace(0, len(scores) - 1, _MOST_ELEMENTS - 1).astype(int)])
    ranks = np.unique(np.concatenate([_END_RANKS, (_SHARES * count).astype(int), count - 1 - _END_RANKS]))
    if law.terms > _DEAR_TERMS:
        chosen, ranks = scores.argmax(keepdims=True), ranks[[1, len(ranks) // 2, -2]]
    ordered = np.sort(columns[:, chosen], axis=0)
    values, spread = ordered[ranks], ordered[-_END_RANKS[-1]] - ordered[_END_RANKS[-1]]
    slack = _ROUNDING * np.abs(values) + _ROUNDING_SDS * spread
    slack = np.nan_to_num(slack, posinf=0) + np.finfo(float).tiny
    below, above = law.elements(chosen).cdf(np.array([values - slack, values + slack]))
    least = special.betaincinv(ranks + 1, count - ranks, _FALSE_ALARM)[:, None]
    most = 1 - special.betaincinv(count - ranks, ranks + 1, _FALSE_ALARM)[:, None]
    allowed = law.error + _ROUNDING
    return bool(((above < least - allowed) | (below > most + allowed)).any() or np.isnan(values[:-1]).any())


def confirmed_deterministics(
    marginals: Marginals, names: Collection[str], witness: Witness, draws: Examined
) -> Marginals:
    """Return the marginals without each named ``Deterministic`` that the draws do not confirm."""
    reasons, floors = {}, dict(marginals.floors)
    for name in (name for name in names if name in marginals.laws):
        law = marginals.laws[name]
        try:
            with witness.posterior.budget.share(_TIME):
                if misfit(law, _computed(name, witness, draws.values)):
                    reasons[name] = "its law does not fit the values that PyMC gives it"
                elif marginals.estimates[name].query.has_hidden_jumps:
                    floors[name] = _confirmed_error(name, law, witness)
        except Intractable as error:
            reasons[name] = str(error)
        if floors.get(name, 0.0) > TOLERABLE_OPTIONAL:
            reasons[name] = "it has jumps that quadrature may step over"
    return replace(marginals, floors=floors).without(reasons)


def _computed(name: str, witness: Witness, values: Values) -> np.ndarray:
    natural = {variable.name: values[variable.value][:, 0] for variable in witness.posterior.graph.variables}
    with naming_failures(name):
        return witness.density.deterministics([name], natural)[name]


def _confirmed_error(name: str, law: Law, witness: Witness) -> float:
    """Return the least error of a law's probabilities and mean that many more draws bear out."""
    posterior, rng = witness.posterior, np.random.default_rng(1)
    batches = int(min(_CONFIRMING_WORK / posterior.work, _MOST_CONFIRMING)) // _BATCH
    if TOLERABLE_OPTIONAL * np.sqrt(batches * _BATCH) < _STANDARD_ERRORS:
        return np.inf
    flat = law.elements(np.arange(len(law.means)))
    thresholds = flat.ppf(_CONFIRMED_LEVELS[:, None])
    thresholds = thresholds + _ROUNDING * np.abs(thresholds)
    below, total, squares = np.zeros(thresholds.shape), np.zeros(len(law.means)), np.zeros(len(law.means))
    for _ in range(batches):
        values = _computed(name, witness, posterior.draw(_BATCH, rng)).reshape(_BATCH, -1)
        below += [(values <= row).sum(axis=0) for row in thresholds]
        total, squares = (
            total + (values - law.means).sum(axis=0),
            squares + ((values - law.means) ** 2).sum(axis=0),
        )
    count, stated = batches * _BATCH, flat.cdf(thresholds)
    margin = _STANDARD_ERRORS * np.sqrt(stated * (1 - stated) / count) + _STANDARD_ERRORS**2 / count
    sds = np.sqrt(np.maximum(squares / count, _LEAST_SD**2 * law.discrete))
    mean_errors = np.nan_to_num(np.abs(total) / count / sds) + _STANDARD_ERRORS / np.sqrt(count)
    return float(max((np.abs(below / count - stated) + margin).max(), mean_errors.max()))
