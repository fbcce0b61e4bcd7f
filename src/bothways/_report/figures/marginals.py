"""The numbers behind the plots of single scalars: a density over the draws, and the gap between two CDFs."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from bothways._core.draws import Draws
from bothways._core.empirical import Empirical
from bothways._core.marginal import Marginal
from bothways._core.marginals import each
from bothways._core.quantities import flat
from bothways._judge.blocks import parts
from bothways._report.figures.panels import Panel

Labels = Mapping[str, Sequence[str]]
Chosen = Collection[str] | None  # Variables or single elements. None leaves the choice to the misfit.
Reference = Callable[[str, np.ndarray], Marginal | Empirical]  # Of some elements of a variable.

MOST_WORST, MOST_CHOSEN = 2, 12  # Scalars in one figure.
_LEVELS = np.linspace(0.005, 0.995, 100)
_BINS = 40


def of_exact(
    draws: Draws,
    marginals: Mapping[str, Marginal],
    labels: Labels,
    table: pd.DataFrame,
    chosen: Chosen = None,
) -> list[Panel]:
    """For the chosen continuous elements, or else for those that fit worst."""
    smooth = {name: names for name, names in labels.items() if not marginals[name].discrete}
    return _panels(
        draws,
        lambda name, places: each(marginals[name], len(labels[name])).elements(places),
        smooth,
        table,
        chosen,
    )


def of_two(
    first: Draws, second: Draws, labels: Labels, table: pd.DataFrame, chosen: Chosen = None
) -> list[Panel]:
    """The same, with a second sampler's draws in the place of the exact answer."""
    smooth = {
        name: names
        for name, names in labels.items()
        if (first.posterior[name] % 1 > 0).any() and np.isfinite(second.posterior[name]).all()
    }
    return _panels(first, partial(_law, second), smooth, table, chosen)


def among(saved: Sequence[Panel], chosen: Chosen) -> list[Panel]:
    """Those of a loaded report's panels that show some chosen variables."""
    scalars = [panel for panel in saved if panel["kind"] in ("density", "ecdf")]
    return [panel for panel in scalars if any(is_of(panel["name"], name) for name in chosen or ())]


def is_of(scalar: str, name: str) -> bool:
    """Whether a scalar goes by a name, or is an element or a state of the variable that does."""
    return scalar == name or scalar.startswith((f"{name}[", f"{name}="))


def _law(draws: Draws, name: str, places: np.ndarray) -> Empirical:
    return Empirical(flat(draws.posterior[name])[..., places], draws.weights)


@np.errstate(all="ignore")
def _panels(
    draws: Draws, reference: Reference, labels: Labels, table: pd.DataFrame, chosen: Chosen
) -> list[Panel]:
    scalars = []
    for name, names in labels.items():
        places = np.flatnonzero([chosen is None or name in chosen or each in chosen for each in names])
        values = draws.posterior[name]
        if len(places) and values.size and np.isfinite(values).all():
            # The quantiles of the draws say as much as all their ranks, for far fewer evaluations.
            for part in parts(places, draws.count):
                cuts = _law(draws, name, part).ppf(_LEVELS[:, None])
                misfits = np.abs(_LEVELS[:, None] - reference(name, part).cdf(cuts)).max(axis=0)
                scalars += [(name, i, misfit) for i, misfit in zip(part.tolist(), misfits, strict=True)]
    if chosen is None or len(scalars) > MOST_CHOSEN:
        scalars.sort(key=lambda scalar: -scalar[2])
    panels: list[Panel] = []
    for name, i, _ in scalars[: MOST_WORST if chosen is None else MOST_CHOSEN]:
        one, label = reference(name, np.array([i])), labels[name][i]
        own, cuts = _law(draws, name, np.array([i])), one.ppf(_LEVELS[:, None])
        panels += _density(label, own, one)
        gap = (own.cdf(cuts) - one.cdf(cuts))[:, 0]
        # The table's ESS is that of the weaker side, and two sides have up to twice the variance.
        ess = table.ess[table.variable == name].min() / (2 if isinstance(one, Empirical) else 1)
        band = 3 * np.sqrt(_LEVELS * (1 - _LEVELS) / ess)
        panels.append({"kind": "ecdf", "name": label, "levels": _LEVELS, "gap": gap, "band": band})
    return panels


def _density(name: str, own: Empirical, reference: Marginal | Empirical) -> Iterator[Panel]:
    tail = 0.002 if reference.kurtosis() < 30 else 0.03  # A heavy tail would squeeze all the rest.
    ends = np.array([law.ppf(np.array([[tail], [1 - tail]])) for law in (own, reference)])
    x = np.linspace(ends.min(), ends.max(), 5 * _BINS + 1)
    edges = x[::5]

    def heights(law: Empirical) -> np.ndarray:
        return np.diff(law.cdf(edges[:, None])[:, 0]) / np.diff(edges)

    if (np.diff(edges) > 0).all():
        if isinstance(reference, Empirical):
            exact = np.interp(x, (edges[1:] + edges[:-1]) / 2, heights(reference))
        else:
            exact = np.exp(reference.log_density(x[:, None]))[:, 0]
        yield {"kind": "density", "name": name, "x": x, "exact": exact, "sampled": heights(own)}
