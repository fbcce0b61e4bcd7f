"""A discrepancy in a person's terms. A usual slip is named only when undoing it makes the numbers fit."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bothways._exact import marginals
from bothways._judge.density import Points

_LEVELS = np.array([0.16, 0.5, 0.84])
_SCALE_SLIPS: dict[str, Callable[[Any], Any]] = {
    "a variance was given where the sd belongs": np.sqrt,
    "a rate was given where SciPy takes a scale, 1 / rate": lambda scale: 1 / scale,
    "a precision was given where the sd belongs": lambda scale: scale**-0.5,
    "the square root was taken once too often": np.square,
}


def from_draws(names: list[str], distribution: Any, draws: np.ndarray, *, suggest: bool) -> list[str]:
    """How the worst element of a continuous distribution differs from its draws, going by quantiles."""
    d = marginals.elementwise(distribution)
    if d is None or marginals.is_discrete(d):
        return []
    d = marginals.element(d, slice(None))
    sampled = np.quantile(
        draws.reshape(draws.shape[0] * draws.shape[1], -1)[:, : len(names)], _LEVELS, axis=0
    )
    width = (sampled[2] - sampled[0]) / 2
    claimed = d.ppf(_LEVELS[:, None])
    misfit = np.nan_to_num(np.abs(claimed - sampled).max(axis=0) / width)
    i = int(misfit.argmax())
    ratio = (claimed[2, i] - claimed[0, i]) / 2 / width[i]
    found = _in_words(names[i], claimed[1, i] - sampled[1, i], width[i], ratio, least=0.05, beside="draws")

    def fits(other: Any) -> bool:
        return bool((np.abs(other.ppf(_LEVELS[:, None]) - sampled) / width).max() < min(0.1, misfit[i] / 4))

    return found + slips(d, fits) if found and suggest else found


def from_densities(name: str, distribution: Any, points: Points, gaps: np.ndarray) -> list[str]:
    """The same for one scalar, from a parabola through model minus exact, which resolves far smaller errors."""
    if (
        not marginals.is_elementwise(distribution)
        or marginals.is_discrete(distribution)
        or points[name][0].size > 1
    ):
        return []
    low, middle, high = np.ravel(distribution.ppf([0.1587, 0.5, 0.8413]))
    width = (high - low) / 2
    z = (points[name].ravel() - middle) / width
    if (kept := np.isfinite(gaps) & (np.abs(z) < 2.5)).sum() < 8:
        return []
    parabola = np.polynomial.Polynomial.fit(z[kept], gaps[kept], 2).convert()
    slope, bend = np.append(parabola.coef, [0, 0])[1:3]
    if bend >= 0.5 or np.std(gaps[kept] - parabola(z[kept])) > 0.2 * np.std(gaps[kept]):
        return []
    ratio = math.sqrt(1 - 2 * bend)
    shift, least = -slope / ratio**2 * width, max(abs(slope), abs(bend)) / 10 / max(ratio, 1) ** 2
    return _in_words(name, shift, width / ratio, ratio, least=least, beside="model")


def slips(distribution: Any, fits: Callable[[Any], bool]) -> list[str]:
    """The first usual slip whose undoing fits."""
    for words, mended in _mended(distribution) if marginals.is_elementwise(distribution) else ():
        if not np.isnan(mended.support()).any() and fits(mended):
            return [f"The numbers fit if {words}."]
    return []


def of_evidence(claimed: float, error: float) -> list[str]:
    """How a log evidence is wrong."""
    true, halves = claimed - error, error / (math.log(2 * math.pi) / 2)
    found = [
        f"The log evidence is too {'high' if error > 0 else 'low'} by {abs(error):.7g}: it is {true:.10g}."
    ]
    if abs(claimed + true) < 1e-5:
        found.append("Its sign is reversed.")
    elif round(halves) and abs(halves - round(halves)) < 1e-5:
        found.append(f"That is {abs(round(halves))} × log(2π) / 2: check the normaliser's sign and power.")
    return found


def _in_words(name: str, shift: float, sd: float, ratio: float, *, least: float, beside: str) -> list[str]:
    parts = []
    if abs(shift / sd) > least:
        parts.append(
            f"shifted {'up' if shift > 0 else 'down'} by {abs(shift):.3g} ({abs(shift / sd):.2g} sd)"
        )
    if abs(np.log(ratio)) > least:
        factor = max(ratio, 1 / ratio)
        digits = max(3, 2 - math.floor(math.log10(factor - 1))) if factor < math.inf else 3
        parts.append(f"too {'wide' if ratio > 1 else 'narrow'} by a factor of {factor:.{digits}g}")
    return [f"Beside the {beside}, the exact {name} is {' and '.join(parts)}."] if parts else []


def _mended(d: Any) -> Iterator[tuple[str, Any]]:
    given = marginals.parameters(d)
    family = marginals.family(d)
    for words, undo in _SCALE_SLIPS.items():
        if "scale" in given and ("rate" in words) != (family in ("norm", "t")):
            yield words, d.dist(**{**given, "scale": undo(np.asarray(given["scale"], float))})
    if family in ("gamma", "invgamma") and "loc" in given and "scale" not in given:
        for value in (given["loc"], 1 / np.asarray(given["loc"], float)):
            yield (
                "the second argument was taken as loc; name it, as scale=1 / rate",
                d.dist(given["a"], scale=value),
            )
    if family in ("gamma", "invgamma", "beta"):
        shapes = ["a", "b"] if family == "beta" else ["a"]
        for step, word in ((-1, "high"), (1, "low")):
            words = f"the shape is too {word} by 1, as from a Jacobian or a prior term gained or lost"
            yield words, d.dist(**{**given, **{key: np.add(given[key], step) for key in shapes}})
    if family == "beta":
        yield "the two shapes are swapped", d.dist(**{**given, "a": given["b"], "b": given["a"]})
