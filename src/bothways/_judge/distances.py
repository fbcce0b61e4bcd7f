"""How far each scalar's draws lie from its reference, and how far Monte Carlo noise alone would put them.

The Kolmogorov distance is the largest gap between two CDFs, and the Wasserstein distance the area between
them. Under noise alone the gap is a Brownian bridge over the root of the ESS.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special

from bothways._core.draws import Draws
from bothways._core.empirical import Empirical
from bothways._core.marginal import Marginal
from bothways._core.marginals import Table, each
from bothways._core.quantities import flat
from bothways._judge.blocks import blocks, parts
from bothways._judge.sizes import Sizes, sizes_for

COLUMNS = [
    f"{distance}{suffix}"
    for distance in ("mean_error", "sd_ratio", "kolmogorov", "wasserstein")
    for suffix in ("", "_noise")
]
# Noise is the 95% point: of a normal, of a bridge's largest height, and of its area over that under its sd.
_NORMAL, _HEIGHT, _AREA = 1.96, 1.358, 1.45
_LEVELS = special.ndtr(np.linspace(-5, 5, 161))[:, None]
_EVALUATIONS, _LEAST_POINTS = 200_000, 250  # Of a variable's CDF at its draws: in all, and for each element.

Labels = Mapping[str, Sequence[str]]  # By variable: of its elements, or of its states.


def from_exact(
    draws: Draws, marginals: Mapping[str, Marginal], labels: Labels, states: Labels
) -> pd.DataFrame:
    """A row for each element that has a whole marginal, and for each state of a network's variable."""
    tables = {name: law for name in labels if isinstance(law := marginals[name], Table) and name in states}
    sizes = sizes_for(draws)
    found = list(_of_states(draws, tables, states, sizes))
    for name, names in labels.items():
        marginal, values = marginals[name], flat(draws.posterior[name])
        if name not in tables and (not isinstance(marginal, Table) or marginal.complete):
            elements = each(marginal, len(names))
            for part in parts(np.arange(len(names)), draws.count):
                found.append(_rows(names, part, values, draws, sizes, elements.elements(part)))
    return _joined(found)


def between(first: Draws, second: Draws, labels: Labels, states: Labels) -> pd.DataFrame:
    """The same, of one sampler's draws from another's. The noise is that of both."""
    found, sizes, other_sizes = [], sizes_for(first), sizes_for(second)
    for name, names in labels.items():
        values, others = flat(first.posterior[name]), flat(second.posterior[name])
        if name in states:
            names = [f"{element}={state}" for element in names for state in states[name]]
            values, others = (flat(v[..., None] == np.arange(len(states[name]))) for v in (values, others))
        for part in parts(np.arange(len(names)), max(first.count, second.count)):
            reference = Empirical(others[..., part], second.weights)
            noise = _noise(others[..., part], other_sizes, reference)
            found.append(_rows(names, part, values, first, sizes, reference, noise))
    return _joined(found)


def no_distances() -> pd.DataFrame:
    return pd.DataFrame(columns=COLUMNS, dtype=float).rename_axis("scalar")


def _joined(found: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(found).rename_axis("scalar") if found else no_distances()


def _of_states(
    draws: Draws, tables: Mapping[str, Table], states: Labels, sizes: Sizes
) -> Iterator[pd.DataFrame]:
    """The columns of ``_rows`` in closed form, since an indicator's CDF has only one step."""
    exact = np.concatenate([[], *(table.chances for table in tables.values())])
    indicators = (
        (f"{name}={states[name][int(state)]}", flat(draws.posterior[name])[..., 0] == state)
        for name, table in tables.items()
        for state in table.values
    )
    for names, visits in blocks(indicators):
        chance, exact = exact[: len(names)], exact[len(names) :]
        with np.errstate(all="ignore"):
            share = (visits if draws.weights is None else visits * draws.weights).mean(axis=(1, 2)).clip(0, 1)
            sd, noise = np.sqrt(chance * (1 - chance)), sizes(np.moveaxis(visits, 0, 2)) ** -0.5
            in_sds = np.where(sd > 0, _NORMAL * noise, np.nan)
            figures = [
                *((share - chance) / sd, in_sds),
                *(np.sqrt(share * (1 - share)) / sd, in_sds * np.abs(chance - 0.5) / sd),
                *(np.abs(share - chance), _HEIGHT * noise * 2 * sd),
                *(np.abs(share - chance) / sd, in_sds),
            ]
        yield pd.DataFrame(np.transpose(figures), names, COLUMNS)


@np.errstate(all="ignore")
def _rows(
    names: Sequence[str],
    part: np.ndarray,
    values: np.ndarray,
    draws: Draws,
    sizes: Sizes,
    reference: Marginal | Empirical,
    reference_noise: np.ndarray | float = 0.0,
) -> pd.DataFrame:
    own, count = Empirical(values[..., part], draws.weights), max(_EVALUATIONS // len(names), _LEAST_POINTS)
    of_mean, of_square, of_cdf = np.sqrt(_noise(values[..., part], sizes, own) + reference_noise)
    points = own.sorted.T if draws.count <= count else own.ppf(np.linspace(0, 1, count)[:, None])
    x = np.sort(np.vstack([points, _points(reference, count)]), axis=0)
    at = reference.cdf(x)
    steps = reference.discrete or isinstance(reference, Empirical)
    before = reference.cdf(np.nextafter(x, -np.inf)) if steps else at
    after_gap, before_gap = np.abs(own.cdf(x) - at), np.abs(own.cdf(x, strict=True) - before)

    def area(after: np.ndarray, before: np.ndarray) -> np.ndarray:
        return (np.diff(x, axis=0) * (after[:-1] + before[1:]) / 2).sum(axis=0)

    variance, mean = reference.var(), own.mean()
    sd = np.where(np.isfinite(variance), np.sqrt(variance), np.nan)
    wobble = [np.sqrt(np.clip(chance * (1 - chance), 0, 1)) for chance in (at, before)]
    figures = [
        (mean - reference.mean()) / sd,
        np.where(sd > 0, _NORMAL * of_mean, np.nan),
        np.sqrt(own.var()) / sd,
        _NORMAL * of_square * np.sqrt(reference.kurtosis() + 2) / 2,
        np.maximum(after_gap, before_gap).max(axis=0),
        _HEIGHT * of_cdf * 2 * wobble[0].max(axis=0),
        area(after_gap, before_gap) / sd,
        (_NORMAL if reference.discrete else _AREA) * of_cdf * area(*wobble) / sd,
    ]
    usable = np.isfinite(own.sorted).all(axis=1) & np.isfinite(mean)
    return pd.DataFrame(np.where(usable, figures, np.nan).T, [names[i] for i in part], COLUMNS)


def _points(reference: Marginal | Empirical, count: int) -> np.ndarray:
    if isinstance(reference, Empirical) and reference.sorted.shape[1] <= count:
        return reference.sorted.T
    return reference.ppf(_LEVELS)


@np.errstate(all="ignore")
def _noise(values: np.ndarray, sizes: Sizes, own: Empirical) -> np.ndarray:
    """One over the ESS of each element's mean, of its square, and of its CDF."""
    low, middle, high = own.ppf(np.array([[0.25], [0.5], [0.75]]))
    mean, square = sizes(values), sizes((values - own.mean()) ** 2)
    of_cdf = np.fmin(sizes(values <= middle), sizes((low < values) & (values <= high)))
    # What never moved shows no ESS of its own.
    return 1 / np.where(np.isnan(found := np.array([mean, square, of_cdf])), mean, found)
