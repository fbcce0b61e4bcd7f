"""The summary that ArviZ would give of some draws, worked out for a block of scalars at a time."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from bothways._core import stack
from bothways._core.draws import Draws
from bothways._core.empirical import Empirical
from bothways._core.quantities import flat
from bothways._judge.blocks import Scalars, blocks
from bothways._judge.convergence import LEAST_DRAWS, ess, halves, normal_scores, r_hat
from bothways._judge.sizes import Sizes, sizes_for

Columns = dict[str, np.ndarray]


@np.errstate(all="ignore")
def summary_of(draws: Draws, states: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """A row for each element or, where the values are the indices of ``states``, for each state."""
    names = [name for name, values in draws.posterior.items() if values.size]
    if draws.log_weights is not None:
        scalars, sizes = _scalars(draws, states, names), sizes_for(draws)
        parts = [pd.DataFrame(_weighted(values, draws, sizes), index) for index, values in blocks(scalars)]
    else:
        parts = [
            pd.DataFrame(summarise(values), index)
            for summarise, is_labelled in ((_of_states, True), (_of_numbers, False))
            for index, values in blocks(
                _scalars(draws, states, [name for name in names if (name in states) == is_labelled])
            )
        ]
    return pd.concat(parts) if parts else pd.DataFrame()


def _scalars(draws: Draws, states: Mapping[str, Sequence[str]], names: Iterable[str]) -> Scalars:
    for name in names:
        values = draws.posterior[name]
        if name in states:
            yield from (
                (f"{name}={state}", flat(values)[..., 0] == i) for i, state in enumerate(states[name])
            )
        else:
            yield from zip(
                draws.coords.names(name, values.shape[2:]), np.moveaxis(flat(values), 2, 0), strict=True
            )


def _of_numbers(values: np.ndarray) -> Columns:
    style = stack.summary_style()
    ordered = np.sort(values.reshape(len(values), -1))
    mean, sd = values.mean(axis=(1, 2)), values.std(axis=(1, 2), ddof=1)
    ends = (_shortest if style.is_hdi else _central)(ordered, style.probability)
    tails = _quantiles(ordered, [style.tail, 1 - style.tail])
    del ordered
    found = _diagnostics(values, mean, sd, tails) if values.shape[2] >= LEAST_DRAWS else {}
    is_known = ~np.isnan(values).any(axis=(1, 2))
    return {
        "mean": mean,
        "sd": sd,
        **dict(zip(style.ends, np.where(is_known, ends, np.nan), strict=True)),
        **{name: np.where(is_known, found.get(name, np.nan), np.nan) for name in style.diagnostics},
    }


def _diagnostics(values: np.ndarray, mean: np.ndarray, sd: np.ndarray, tails: np.ndarray) -> Columns:
    split = halves(values)
    found = {
        "mcse_mean": sd / np.sqrt(ess(split)),
        "mcse_sd": _mcse_of_sd((values - mean[:, None, None]) ** 2),
        "ess_tail": np.minimum(*(ess(split <= tail[:, None, None]) for tail in tails)),
    }
    rows = split.reshape(len(split), -1)
    order = rows.argsort()
    ordered = np.take_along_axis(rows, order, axis=1)
    scores = normal_scores(ordered, order).reshape(split.shape)
    found["ess_bulk"] = ess(scores)
    if values.shape[1] > 1:
        of_bulk = r_hat(scores)
        del scores
        middle = np.median(values, axis=(1, 2)) if stack.OLD_ARVIZ else _median(ordered)
        ordered = np.abs(ordered - middle[:, None])
        merging = ordered.argsort(kind="stable")  # The distances fall and then rise: two sorted runs.
        ordered = np.take_along_axis(ordered, merging, axis=1)
        order = np.take_along_axis(order, merging, axis=1)
        del merging
        found["r_hat"] = np.fmax(of_bulk, r_hat(normal_scores(ordered, order).reshape(split.shape)))
    return found


def _median(ordered: np.ndarray) -> np.ndarray:
    """Return that of sorted rows of even length, rounded as NumPy's is."""
    half = ordered.shape[1] // 2
    return (ordered[:, half - 1] + ordered[:, half]) / 2


def _mcse_of_sd(squares: np.ndarray) -> np.ndarray:
    return np.sqrt(squares.var(axis=(1, 2)) / ess(halves(squares)) / squares.mean(axis=(1, 2))) / 2


def _quantiles(ordered: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Return NumPy's linear quantiles of sorted rows, shaped (level, scalar)."""
    places = np.multiply(levels, ordered.shape[1] - 1)
    below, above = ordered[:, np.floor(places).astype(int)], ordered[:, np.ceil(places).astype(int)]
    return (below + places % 1 * (above - below)).T


def _central(ordered: np.ndarray, probability: float) -> np.ndarray:
    return _quantiles(ordered, [(1 - probability) / 2, (1 + probability) / 2])


def _shortest(ordered: np.ndarray, probability: float) -> np.ndarray:
    count = ordered.shape[1]
    span = min(int(probability * count), count - 1)
    first = (ordered[:, span:] - ordered[:, : count - span]).argmin(axis=1)
    return ordered[np.arange(len(ordered)), [first, first + span]]


def _of_states(visits: np.ndarray) -> Columns:
    """Ranks and quantiles say nothing more about an indicator, so the plain ESS and R-hat will do."""
    share, unknown = visits.mean(axis=(1, 2)), np.full(len(visits), np.nan)
    sd, is_long = np.sqrt(share * (1 - share)), visits.shape[2] >= LEAST_DRAWS
    size = ess(halves(visits)) if is_long else unknown
    ratio = r_hat(halves(visits)) if is_long and visits.shape[1] > 1 else unknown
    return {"mean": share, "sd": sd, "mcse_mean": sd / np.sqrt(size), "ess_bulk": size, "r_hat": ratio}


def _weighted(values: np.ndarray, draws: Draws, sizes: Sizes) -> Columns:
    """ArviZ's summary knows no weights, and its ESS of resampled draws would count the copies."""
    values = np.moveaxis(values, 0, 2)
    law, size = Empirical(values, draws.weights), sizes(values)
    low, high = law.ppf(np.array([[0.055], [0.945]]))
    sd = np.sqrt(law.var())
    columns = {"mean": law.mean(), "sd": sd, "eti89_lb": low, "eti89_ub": high}
    return columns | {"mcse_mean": sd / np.sqrt(size), "ess_mean": size}
