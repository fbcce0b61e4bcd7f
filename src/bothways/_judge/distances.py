"""How far each scalar's draws lie from its reference, and how far Monte Carlo noise alone would put them.

The Kolmogorov distance is the largest gap between two CDFs, and the Wasserstein distance the area between
them. Under noise alone the gap is a Brownian bridge over the root of the ESS. No verdict rests on these.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special

from bothways._core.draws import Draws
from bothways._core.empirical import Empirical
from bothways._core.marginal import Marginal
from bothways._core.marginals import Table, flat_marginal
from bothways._core.quantities import flat
from bothways._judge.blocks import blocks, parts
from bothways._judge.sizes import EssFunction, ess_function_for

COLUMNS = [
    f"{distance}{suffix}"
    for distance in ("mean_error", "sd_ratio", "kolmogorov", "wasserstein")
    for suffix in ("", "_noise")
]
# Noise is stated as the 95% point of one of these.
_NORMAL = 1.96  # A normal's absolute value.
_BRIDGE_HEIGHT = 1.358  # A Brownian bridge's largest height.
_BRIDGE_AREA = 1.45  # Its area, over the area under its sd.

_LEVELS = special.ndtr(np.linspace(-5, 5, 161))[
    :, None
]  # At these quantiles of a reference, CDFs are compared.
_MOST_EVALUATIONS = 200_000  # Of a variable's CDF at its draws, over all its elements.
_LEAST_EVALUATIONS = 250  # The same, for each element.

ElementNamesByVariable = Mapping[
    str, Sequence[str]
]  # The names of each variable's elements, or of its states.


def from_exact(
    draws: Draws,
    marginals: Mapping[str, Marginal],
    labels: ElementNamesByVariable,
    states: ElementNamesByVariable,
) -> pd.DataFrame:
    """Return the distances of draws from exact marginals.

    There is a row for each element whose marginal is complete, and for each state of a network's variable.
    """
    tables = {name: law for name in labels if isinstance(law := marginals[name], Table) and name in states}
    sizes = ess_function_for(draws)
    frames = list(_rows_of_states(draws, tables, states, sizes))
    for name, names in labels.items():
        marginal, values = marginals[name], flat(draws.posterior[name])
        if name not in tables and (not isinstance(marginal, Table) or marginal.complete):
            by_element = flat_marginal(marginal, len(names))
            for places in parts(np.arange(len(names)), draws.count):
                frames.append(_rows(names, places, values, draws, sizes, by_element.elements(places)))
    return _joined(frames)


def between(
    first: Draws, second: Draws, labels: ElementNamesByVariable, states: ElementNamesByVariable
) -> pd.DataFrame:
    """Return the distances of one sampler's draws from another's. The noise is that of both."""
    sizes, second_sizes = ess_function_for(first), ess_function_for(second)
    frames = []
    for name, names in labels.items():
        values, second_values = flat(first.posterior[name]), flat(second.posterior[name])
        if name in states:
            names = [f"{element}={state}" for element in names for state in states[name]]
            indices = np.arange(len(states[name]))
            values = flat(values[..., None] == indices)
            second_values = flat(second_values[..., None] == indices)
        for places in parts(np.arange(len(names)), max(first.count, second.count)):
            reference = Empirical(second_values[..., places], second.weights)
            noise = _inverse_ess(second_values[..., places], second_sizes, reference)
            frames.append(_rows(names, places, values, first, sizes, reference, noise))
    return _joined(frames)


def no_distances() -> pd.DataFrame:
    """Return a table of distances that has no rows."""
    return pd.DataFrame(columns=COLUMNS, dtype=float).rename_axis("scalar")


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames).rename_axis("scalar") if frames else no_distances()


def _rows_of_states(
    draws: Draws, tables: Mapping[str, Table], states: ElementNamesByVariable, sizes: EssFunction
) -> Iterator[pd.DataFrame]:
    """Yield rows for the states' indicators, in closed form, since an indicator's CDF has only one step."""
    exact = np.concatenate([[], *(table.chances for table in tables.values())])
    indicators = (
        (f"{name}={states[name][int(state)]}", flat(draws.posterior[name])[..., 0] == state)
        for name, table in tables.items()
        for state in table.values
    )
    for names, visits in blocks(indicators):
        chance, exact = np.split(exact, [len(names)])
        with np.errstate(all="ignore"):
            weighted = visits if draws.weights is None else visits * draws.weights
            share = weighted.mean(axis=(1, 2)).clip(0, 1)
            sd = np.sqrt(chance * (1 - chance))
            mcse_in_sds = sizes(np.moveaxis(visits, 0, 2)) ** -0.5
            mean_noise = np.where(sd > 0, _NORMAL * mcse_in_sds, np.nan)
            columns = {
                "mean_error": (share - chance) / sd,
                "mean_error_noise": mean_noise,
                "sd_ratio": np.sqrt(share * (1 - share)) / sd,
                "sd_ratio_noise": mean_noise * np.abs(chance - 0.5) / sd,
                "kolmogorov": np.abs(share - chance),
                "kolmogorov_noise": _BRIDGE_HEIGHT * mcse_in_sds * 2 * sd,
                "wasserstein": np.abs(share - chance) / sd,
                "wasserstein_noise": mean_noise,
            }
        yield pd.DataFrame(columns, names)


@np.errstate(all="ignore")
def _rows(
    names: Sequence[str],
    places: np.ndarray,
    values: np.ndarray,
    draws: Draws,
    sizes: EssFunction,
    reference: Marginal | Empirical,
    reference_noise: np.ndarray | float = 0.0,
) -> pd.DataFrame:
    """Return a row for each element at ``places`` among a variable's (chain, draw, element) values.

    ``reference`` is the law of those elements. If it is sampled, ``reference_noise`` is its ``_inverse_ess``.
    """
    sampled = Empirical(values[..., places], draws.weights)
    inverse_ess = _inverse_ess(values[..., places], sizes, sampled) + reference_noise
    mean_noise, square_noise, cdf_noise = np.sqrt(inverse_ess)

    count = max(_MOST_EVALUATIONS // len(names), _LEAST_EVALUATIONS)
    points = sampled.sorted.T if draws.count <= count else sampled.ppf(np.linspace(0, 1, count)[:, None])
    x = np.sort(np.vstack([points, _points_of(reference, count)]), axis=0)
    # A CDF with steps is compared both at each point and just before it.
    cdf_at = reference.cdf(x)
    has_steps = reference.discrete or isinstance(reference, Empirical)
    cdf_before = reference.cdf(np.nextafter(x, -np.inf)) if has_steps else cdf_at
    gap_at = np.abs(sampled.cdf(x) - cdf_at)
    gap_before = np.abs(sampled.cdf(x, strict=True) - cdf_before)
    bridge_sd_at, bridge_sd_before = (np.sqrt(np.clip(cdf * (1 - cdf), 0, 1)) for cdf in (cdf_at, cdf_before))

    def area(at: np.ndarray, before: np.ndarray) -> np.ndarray:
        return (np.diff(x, axis=0) * (at[:-1] + before[1:]) / 2).sum(axis=0)

    variance, mean = reference.var(), sampled.mean()
    sd = np.where(np.isfinite(variance), np.sqrt(variance), np.nan)
    area_factor = _NORMAL if reference.discrete else _BRIDGE_AREA
    columns = {
        "mean_error": (mean - reference.mean()) / sd,
        "mean_error_noise": np.where(sd > 0, _NORMAL * mean_noise, np.nan),
        "sd_ratio": np.sqrt(sampled.var()) / sd,
        "sd_ratio_noise": _NORMAL * square_noise * np.sqrt(reference.kurtosis() + 2) / 2,
        "kolmogorov": np.maximum(gap_at, gap_before).max(axis=0),
        "kolmogorov_noise": _BRIDGE_HEIGHT * cdf_noise * 2 * bridge_sd_at.max(axis=0),
        "wasserstein": area(gap_at, gap_before) / sd,
        "wasserstein_noise": area_factor * cdf_noise * area(bridge_sd_at, bridge_sd_before) / sd,
    }
    is_finite = np.isfinite(sampled.sorted).all(axis=1) & np.isfinite(mean)
    columns = {name: np.where(is_finite, column, np.nan) for name, column in columns.items()}
    return pd.DataFrame(columns, [names[i] for i in places])


def _points_of(reference: Marginal | Empirical, count: int) -> np.ndarray:
    """Return (point, element) values that span a law: its draws if it has at most ``count``, or quantiles."""
    if isinstance(reference, Empirical) and reference.sorted.shape[1] <= count:
        return reference.sorted.T
    return reference.ppf(_LEVELS)


@np.errstate(all="ignore")
def _inverse_ess(values: np.ndarray, sizes: EssFunction, law: Empirical) -> np.ndarray:
    """Return one over the ESS of the mean, of the variance and of the CDF, shaped (3, element).

    ``law`` is the empirical law of the (chain, draw, element) ``values``.
    """
    low, median, high = law.ppf(np.array([[0.25], [0.5], [0.75]]))
    of_mean = sizes(values)
    of_variance = sizes((values - law.mean()) ** 2)
    of_cdf = np.fmin(sizes(values <= median), sizes((low < values) & (values <= high)))
    ess = np.array([of_mean, of_variance, of_cdf])
    return 1 / np.where(np.isnan(ess), of_mean, ess)  # What never moved shows no ESS, and takes the mean's.
