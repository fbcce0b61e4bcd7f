"""A discrepancy in a person's terms. A usual slip is named only when undoing it makes the numbers fit."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import special

from bothways._core.assertion import Explanation
from bothways._core.findings import Misfit
from bothways._core.marginal import Marginal
from bothways._core.marginals import Frozen, each

_LEVELS = np.array([0.16, 0.5, 0.84])
_NOTABLE = 0.05  # A shift in sds, or the log of a ratio of widths.
_SCALE_SLIPS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "a variance was given where the sd belongs": np.sqrt,
    "a rate was given where SciPy takes a scale, 1 / rate": lambda scale: 1 / scale,
    "a precision was given where the sd belongs": lambda scale: scale**-0.5,
    "the square root was taken once too often": np.square,
}


def from_draws(names: Sequence[str], marginal: Marginal, draws: np.ndarray, *, suggest: bool) -> Explanation:
    """How the worst element of a continuous marginal differs from its draws, going by quantiles."""
    if marginal.discrete:
        return Explanation()
    sampled = np.quantile(draws.reshape(-1, len(names)), _LEVELS, axis=0)
    width = (sampled[2] - sampled[0]) / 2
    claimed = each(marginal, len(names)).ppf(_LEVELS[:, None])
    misfit = np.nan_to_num(np.abs(claimed - sampled).max(axis=0) / width)
    i = int(misfit.argmax())
    found = _misfit(names[i], claimed[:, i], sampled[:, i], least=_NOTABLE)

    def fits(other: Marginal) -> bool:
        gaps = np.abs(each(other, len(names)).ppf(_LEVELS[:, None]) - sampled) / width
        return bool(gaps.max() < min(0.1, misfit[i] / 4))

    return Explanation(found, tuple(slips(marginal, fits)) if found and suggest else ())


def from_answer(name: str, claimed: Marginal, true: Marginal) -> Misfit | None:
    """How a claimed marginal of one continuous element differs from the one that ``solve`` gives."""
    if claimed.discrete:
        return None
    return _misfit(name, *(d.ppf(_LEVELS[:, None])[:, 0] for d in (claimed, true)), least=_NOTABLE)


def from_density(
    name: str, marginal: Marginal, log_joint: Callable[[np.ndarray], np.ndarray]
) -> Misfit | None:
    """The same for a model's only scalar, whose quantiles are found by quadrature, far more finely."""
    if marginal.discrete:
        return None
    d, edges = each(marginal, 1), special.ndtr(np.linspace(-6, 6, 241))
    x = d.ppf((edges[1:, None] + edges[:-1, None]) / 2)
    logs = np.nan_to_num(log_joint(x) - d.log_density(x)[:, 0], nan=-np.inf)
    masses = special.softmax(logs + np.log(np.diff(edges)))
    if not (masses.max() < 0.2 and masses[0] + masses[-1] < 1e-3):  # The cells miss the model's mass.
        return None
    true = d.ppf(np.interp(_LEVELS, np.append(0, masses.cumsum()), edges)[:, None])[:, 0]
    return _misfit(name, d.ppf(_LEVELS[:, None])[:, 0], true)


def slips(marginal: Marginal, fits: Callable[[Frozen], bool]) -> list[str]:
    """The first usual slip whose undoing fits."""
    if not isinstance(marginal, Frozen):
        return []
    for words, parameters in _mended(marginal):
        mended = Frozen(marginal.source.dist(**parameters))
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


def _misfit(name: str, claimed: np.ndarray, true: np.ndarray, *, least: float | None = None) -> Misfit | None:
    """Compare two laws' quantiles at ``_LEVELS``. With no ``least``, both are taken to be free of noise."""
    shift = float(claimed[1] - true[1])
    exact_sd, sd = (float(cuts[2] - cuts[0]) / 2 for cuts in (claimed, true))
    if not (math.isfinite(shift) and 0 < exact_sd < math.inf and 0 < sd < math.inf):
        return None
    offset, stretch = abs(shift / sd), abs(math.log(exact_sd) - math.log(sd))
    least = min(_NOTABLE, max(offset, stretch) / 10) if least is None else least
    if max(offset, stretch) <= least:
        return None
    return Misfit(name, shift if offset > least else 0.0, exact_sd, sd, stretch > least)


def _mended(marginal: Frozen) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    given, family = marginal.parameters, marginal.source.dist.name
    for words, undo in _SCALE_SLIPS.items():
        if "scale" in given and ("rate" in words) != (family in ("norm", "t")):
            yield words, {**given, "scale": undo(np.asarray(given["scale"], float))}
    if family in ("gamma", "invgamma") and np.all(given.get("loc", 0)) and "scale" not in given:
        for value in (given["loc"], 1 / np.asarray(given["loc"], float)):
            yield (
                "the second argument was taken as loc; name it, as scale=1 / rate",
                {"a": given["a"], "scale": value},
            )
    if family in ("gamma", "invgamma", "beta"):
        shapes = ["a", "b"] if family == "beta" else ["a"]
        for step, word in ((-1, "high"), (1, "low")):
            words = f"the shape is too {word} by 1, as from a Jacobian or a prior term gained or lost"
            yield words, {**given, **{key: np.add(given[key], step) for key in shapes}}
    if family == "beta":
        yield "the two shapes are swapped", {**given, "a": given["b"], "b": given["a"]}
