"""The numbers behind the plots of single scalars: a density over the draws, and the gap between two CDFs."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from bothways._core.draws import Draws
from bothways._core.empirical import Empirical
from bothways._core.marginal import Marginal
from bothways._core.marginals import flat_marginal
from bothways._core.quantities import flat
from bothways._judge.blocks import parts
from bothways._report.figures.panels import Panel

LabelsByVariable = Mapping[str, Sequence[str]]  # A label for each element of each variable.
Chosen = Collection[str] | None  # Variables or single elements. None asks for those that fit worst.
# Takes a variable's name and flat indices, and returns the law to which those elements' draws are held.
ReferenceLaw = Callable[[str, np.ndarray], Marginal | Empirical]

POINTS_PER_BIN = 5  # At which the exact density is drawn over a histogram.
_BINS = 40
# Scalars in one figure: by default, and if the user chose them.
_MOST_WORST = 2
_MOST_CHOSEN = 12
_LEVELS = np.linspace(0.005, 0.995, 100)
# A histogram leaves out this much probability on each side. A heavy tail would squeeze all the rest, and so
# from this kurtosis on it leaves out more.
_TAIL = 0.002
_HEAVY_TAIL = 0.03
_HEAVY_KURTOSIS = 30


def of_exact(
    draws: Draws,
    marginals: Mapping[str, Marginal],
    labels: LabelsByVariable,
    table: pd.DataFrame,
    chosen: Chosen = None,
) -> list[Panel]:
    """Return a density and an ECDF panel for each chosen continuous element, or for those that fit worst.

    ``table`` is the report's. Its ESS sets the width of the band about each ECDF.
    """
    continuous = {name: elements for name, elements in labels.items() if not marginals[name].discrete}

    def exact_law(name: str, indices: np.ndarray) -> Marginal:
        return flat_marginal(marginals[name], len(labels[name])).elements(indices)

    return _panels(draws, exact_law, continuous, table, chosen)


def of_two(
    first: Draws, second: Draws, labels: LabelsByVariable, table: pd.DataFrame, chosen: Chosen = None
) -> list[Panel]:
    """Return the panels of ``of_exact``, with a second sampler's draws in the place of the exact answer."""
    continuous = {
        name: elements
        for name, elements in labels.items()
        if (first.posterior[name] % 1 > 0).any() and np.isfinite(second.posterior[name]).all()
    }
    return _panels(first, partial(_sampled_law, second), continuous, table, chosen)


def of_saved(saved: Sequence[Panel], chosen: Chosen) -> list[Panel]:
    """Return those of a loaded report's panels that show a scalar of the chosen variables."""
    of_scalars = [panel for panel in saved if panel["kind"] in ("density", "ecdf")]
    return [panel for panel in of_scalars if any(is_part_of(panel["name"], name) for name in chosen or ())]


def is_part_of(scalar: str, name: str) -> bool:
    """Return whether a scalar's label is ``name``, or that of an element or a state of that variable."""
    return scalar == name or scalar.startswith((f"{name}[", f"{name}="))


def _sampled_law(draws: Draws, name: str, indices: np.ndarray) -> Empirical:
    """Return the empirical law of some elements of a variable, by their flat indices."""
    return Empirical(flat(draws.posterior[name])[..., indices], draws.weights)


@np.errstate(all="ignore")
def _panels(
    draws: Draws, reference_law: ReferenceLaw, labels: LabelsByVariable, table: pd.DataFrame, chosen: Chosen
) -> list[Panel]:
    """Return the panels of the chosen scalars in their own order or, if they are too many, of the worst."""
    scalars = list(_misfits(draws, reference_law, labels, chosen))
    if chosen is None or len(scalars) > _MOST_CHOSEN:
        scalars.sort(key=lambda scalar: -scalar[2])
    most_shown = _MOST_WORST if chosen is None else _MOST_CHOSEN
    panels: list[Panel] = []
    for name, index, _ in scalars[:most_shown]:
        label = labels[name][index]
        reference = reference_law(name, np.array([index]))
        sampled = _sampled_law(draws, name, np.array([index]))
        quantiles = reference.ppf(_LEVELS[:, None])
        panels += _density_panel(label, sampled, reference)
        gap = (sampled.cdf(quantiles) - reference.cdf(quantiles))[:, 0]
        ess = table.ess[table.variable == name].min()
        if isinstance(reference, Empirical):
            ess /= 2  # The table's ESS is that of the weaker side, and two have up to twice the variance.
        band = 3 * np.sqrt(_LEVELS * (1 - _LEVELS) / ess)
        panels.append({"kind": "ecdf", "name": label, "levels": _LEVELS, "gap": gap, "band": band})
    return panels


def _misfits(
    draws: Draws, reference_law: ReferenceLaw, labels: LabelsByVariable, chosen: Chosen
) -> Iterator[tuple[str, int, float]]:
    """Yield each chosen element's variable, its flat index, and the largest gap between its two CDFs.

    A variable with no draws, or with any that is not finite, is passed over.
    """
    for name, elements in labels.items():
        is_all_chosen = chosen is None or name in chosen
        indices = np.flatnonzero([is_all_chosen or element in (chosen or ()) for element in elements])
        values = draws.posterior[name]
        if not (len(indices) and values.size and np.isfinite(values).all()):
            continue
        for block in parts(indices, draws.count):
            # The quantiles of the draws say as much as all their ranks, for far fewer evaluations.
            quantiles = _sampled_law(draws, name, block).ppf(_LEVELS[:, None])
            gaps = np.abs(_LEVELS[:, None] - reference_law(name, block).cdf(quantiles)).max(axis=0)
            for index, gap in zip(block.tolist(), gaps, strict=True):
                yield name, index, gap


def _density_panel(label: str, sampled: Empirical, reference: Marginal | Empirical) -> Iterator[Panel]:
    """Yield the panel of a scalar's histogram under its reference density, unless the bins have no width."""
    tail = _TAIL if reference.kurtosis() < _HEAVY_KURTOSIS else _HEAVY_TAIL
    ends = np.array([law.ppf(np.array([[tail], [1 - tail]])) for law in (sampled, reference)])
    x = np.linspace(ends.min(), ends.max(), POINTS_PER_BIN * _BINS + 1)
    edges = x[::POINTS_PER_BIN]
    if not (np.diff(edges) > 0).all():
        return

    def histogram(law: Empirical) -> np.ndarray:
        return np.diff(law.cdf(edges[:, None])[:, 0]) / np.diff(edges)

    if isinstance(reference, Empirical):
        density = np.interp(x, (edges[1:] + edges[:-1]) / 2, histogram(reference))
    else:
        density = np.exp(reference.log_density(x[:, None]))[:, 0]
    yield {"kind": "density", "name": label, "x": x, "exact": density, "sampled": histogram(sampled)}
