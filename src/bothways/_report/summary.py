"""The summary that ArviZ would give of some draws, worked out for a block of scalars at a time.

A block's ``values`` are shaped (scalar, chain, draw). ``ordered`` holds each scalar's draws of all chains in
rising order, shaped (scalar, draw). Arrays are deleted once they have served, to keep the peak of memory low.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from bothways._core import stack
from bothways._core.draws import Draws
from bothways._core.empirical import Empirical
from bothways._core.quantities import flat
from bothways._judge.blocks import Scalars, blocks
from bothways._judge.convergence import LEAST_DRAWS, ess, halves, normal_scores, r_hat
from bothways._judge.sizes import EssFunction, ess_function_for

SummaryColumns = dict[str, np.ndarray]  # By heading, each shaped (scalar,).


@np.errstate(all="ignore")
def summary_of(draws: Draws, states: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Return a row for each element, or for each state of a variable whose draws index its ``states``."""
    names = [name for name, values in draws.posterior.items() if values.size]
    frames = []
    if draws.log_weights is not None:
        sizes = ess_function_for(draws)
        for labels, values in blocks(_scalars(draws, states, names)):
            frames.append(pd.DataFrame(_of_weighted(values, draws, sizes), labels))
    else:
        with_states = [name for name in names if name in states]
        for labels, values in blocks(_scalars(draws, states, with_states)):
            frames.append(pd.DataFrame(_of_states(values), labels))
        numeric = [name for name in names if name not in states]
        for labels, values in blocks(_scalars(draws, states, numeric)):
            frames.append(pd.DataFrame(_of_numbers(values), labels))
    return pd.concat(frames) if frames else pd.DataFrame()


def _scalars(draws: Draws, states: Mapping[str, Sequence[str]], names: Iterable[str]) -> Scalars:
    """Yield the label and the (chain, draw) values of each element, or of each state's indicator."""
    for name in names:
        values = draws.posterior[name]
        if name in states:
            for index, state in enumerate(states[name]):
                yield f"{name}={state}", flat(values)[..., 0] == index
        else:
            labels = draws.coords.names(name, values.shape[2:])
            yield from zip(labels, np.moveaxis(flat(values), 2, 0), strict=True)


def _of_numbers(values: np.ndarray) -> SummaryColumns:
    """Return the columns of the installed ArviZ. A scalar with a NaN has no interval and no diagnostics."""
    style = stack.summary_style()
    ordered = np.sort(values.reshape(len(values), -1))
    mean = values.mean(axis=(1, 2))
    sd = values.std(axis=(1, 2), ddof=1)
    interval = _shortest_interval if style.is_hdi else _central_interval
    ends = interval(ordered, style.probability)
    tails = _quantiles(ordered, [style.tail, 1 - style.tail])
    del ordered
    diagnostics = _diagnostics(values, mean, sd, tails) if values.shape[2] >= LEAST_DRAWS else {}
    has_nan = np.isnan(values).any(axis=(1, 2))
    return {
        "mean": mean,
        "sd": sd,
        **dict(zip(style.ends, np.where(has_nan, np.nan, ends), strict=True)),
        **{name: np.where(has_nan, np.nan, diagnostics.get(name, np.nan)) for name in style.diagnostics},
    }


def _diagnostics(values: np.ndarray, mean: np.ndarray, sd: np.ndarray, tails: np.ndarray) -> SummaryColumns:
    """Return the MCSEs, the bulk and tail ESS and, of several chains, the rank-normalised R-hat.

    ``tails`` holds the two quantiles at which the tail ESS is taken, shaped (2, scalar).
    """
    split = halves(values)
    columns = {
        "mcse_mean": sd / np.sqrt(ess(split)),
        "mcse_sd": _mcse_of_sd((values - mean[:, None, None]) ** 2),
        "ess_tail": np.minimum(*(ess(split <= tail[:, None, None]) for tail in tails)),
    }
    pooled = split.reshape(len(split), -1)
    order = pooled.argsort()
    ordered = np.take_along_axis(pooled, order, axis=1)
    scores = normal_scores(ordered, order).reshape(split.shape)
    columns["ess_bulk"] = ess(scores)
    if values.shape[1] > 1:
        bulk_r_hat = r_hat(scores)
        del scores
        # The folded R-hat is that of the distances from the median, which replace the values in `ordered`.
        median = np.median(values, axis=(1, 2)) if stack.OLD_ARVIZ else _median(ordered)
        ordered = np.abs(ordered - median[:, None])
        by_distance = ordered.argsort(kind="stable")  # They fall and then rise: two sorted runs to merge.
        ordered = np.take_along_axis(ordered, by_distance, axis=1)
        order = np.take_along_axis(order, by_distance, axis=1)
        del by_distance
        folded_r_hat = r_hat(normal_scores(ordered, order).reshape(split.shape))
        columns["r_hat"] = np.fmax(bulk_r_hat, folded_r_hat)
    return columns


def _median(ordered: np.ndarray) -> np.ndarray:
    """Return the medians of sorted rows of even length, rounded as NumPy's are."""
    half = ordered.shape[1] // 2
    return (ordered[:, half - 1] + ordered[:, half]) / 2


def _mcse_of_sd(squares: np.ndarray) -> np.ndarray:
    """Return the MCSE of each scalar's sd by the delta method, from its squared deviations from the mean."""
    return np.sqrt(squares.var(axis=(1, 2)) / ess(halves(squares)) / squares.mean(axis=(1, 2))) / 2


def _quantiles(ordered: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Return NumPy's linear quantiles of sorted rows, shaped (level, scalar)."""
    positions = np.multiply(levels, ordered.shape[1] - 1)
    below = ordered[:, np.floor(positions).astype(int)]
    above = ordered[:, np.ceil(positions).astype(int)]
    return (below + positions % 1 * (above - below)).T


def _central_interval(ordered: np.ndarray, probability: float) -> np.ndarray:
    """Return the ends of the equal-tailed intervals, shaped (2, scalar)."""
    return _quantiles(ordered, [(1 - probability) / 2, (1 + probability) / 2])


def _shortest_interval(ordered: np.ndarray, probability: float) -> np.ndarray:
    """Return the ends of the highest-density intervals, shaped (2, scalar)."""
    count = ordered.shape[1]
    span = min(int(probability * count), count - 1)
    first = (ordered[:, span:] - ordered[:, : count - span]).argmin(axis=1)
    return ordered[np.arange(len(ordered)), [first, first + span]]


def _of_states(visits: np.ndarray) -> SummaryColumns:
    """Return the columns for indicators of states, shaped (state, chain, draw).

    Ranks and quantiles say nothing more about an indicator, so the plain ESS and R-hat will do.
    """
    share = visits.mean(axis=(1, 2))
    sd = np.sqrt(share * (1 - share))
    unknown = np.full(len(visits), np.nan)
    is_long_enough = visits.shape[2] >= LEAST_DRAWS
    sizes = ess(halves(visits)) if is_long_enough else unknown
    r_hats = r_hat(halves(visits)) if is_long_enough and visits.shape[1] > 1 else unknown
    return {"mean": share, "sd": sd, "mcse_mean": sd / np.sqrt(sizes), "ess_bulk": sizes, "r_hat": r_hats}


def _of_weighted(values: np.ndarray, draws: Draws, sizes: EssFunction) -> SummaryColumns:
    """Return the columns for a block of weighted draws, with ArviZ's default interval of 89%.

    ArviZ's summary knows no weights, and its ESS of resampled draws would count the copies.
    """
    values = np.moveaxis(values, 0, 2)
    law = Empirical(values, draws.weights)
    ess_mean = sizes(values)
    low, high = law.ppf(np.array([[0.055], [0.945]]))
    sd = np.sqrt(law.var())
    return {
        "mean": law.mean(),
        "sd": sd,
        "eti89_lb": low,
        "eti89_ub": high,
        "mcse_mean": sd / np.sqrt(ess_mean),
        "ess_mean": ess_mean,
    }
