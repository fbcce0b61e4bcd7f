"""Saying how a wrong marginal or log evidence is wrong, and which known mistake would account for it.

A mistake is named only when undoing it makes the numbers fit. Laws are compared at their median and at the
ends of their central 68%.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import special

from bothways._core.assertion import Explanation
from bothways._core.findings import MarginalDifference
from bothways._core.marginal import Marginal
from bothways._core.marginals import Frozen, flat_marginal

_LEVELS = np.array([0.16, 0.5, 0.84])
_NOTABLE = 0.05  # A shift in sds, or the log of a ratio of widths, that is worth a mention.
_CLOSE_FIT = 0.1  # In sds. Once a mistake is undone, every quantile must be this near the draws'.
# The cells of a quadrature miss the model's mass if one holds this share of it, or the outer two do.
_MOST_IN_ONE_CELL = 0.2
_MOST_IN_END_CELLS = 1e-3
# Mistakes in SciPy's ``scale``, each with the function that undoes it.
_SD_MISTAKES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "a variance was given where the sd belongs": np.sqrt,
    "a precision was given where the sd belongs": lambda scale: scale**-0.5,
    "the square root was taken once too often": np.square,
}
_RATE_MISTAKES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "a rate was given where SciPy takes a scale, 1 / rate": lambda scale: 1 / scale,
}


def from_draws(names: Sequence[str], marginal: Marginal, draws: np.ndarray, *, suggest: bool) -> Explanation:
    """Return how the worst element of a continuous marginal differs from its (chain, draw, ...) draws.

    If ``suggest``, a known mistake that fits is named too.
    """
    if marginal.discrete:
        return Explanation()
    sampled = np.quantile(draws.reshape(-1, len(names)), _LEVELS, axis=0)
    width = (sampled[2] - sampled[0]) / 2
    claimed = flat_marginal(marginal, len(names)).ppf(_LEVELS[:, None])
    errors = np.nan_to_num(np.abs(claimed - sampled).max(axis=0) / width)
    worst = int(errors.argmax())
    misfit = _misfit(names[worst], claimed[:, worst], sampled[:, worst], least=_NOTABLE)

    def fits(mended: Marginal) -> bool:
        gaps = np.abs(flat_marginal(mended, len(names)).ppf(_LEVELS[:, None]) - sampled) / width
        return bool(gaps.max() < min(_CLOSE_FIT, errors[worst] / 4))

    return Explanation(misfit, tuple(notes_on_mistake(marginal, fits)) if misfit and suggest else ())


def from_answer(name: str, claimed: Marginal, true: Marginal) -> MarginalDifference | None:
    """Return how a claimed marginal of one continuous element differs from the one that ``solve`` gives."""
    if claimed.discrete:
        return None
    return _misfit(name, _quantiles(claimed), _quantiles(true), least=_NOTABLE)


def from_density(
    name: str, marginal: Marginal, log_joint: Callable[[np.ndarray], np.ndarray]
) -> MarginalDifference | None:
    """Return how the claimed marginal of a model's only scalar differs from the model's density.

    The model's quantiles are found by quadrature on cells of the claim, far more finely than draws allow.
    """
    if marginal.discrete:
        return None
    claimed = flat_marginal(marginal, 1)
    edges = special.ndtr(np.linspace(-6, 6, 241))  # As levels of the claim's CDF.
    x = claimed.ppf((edges[1:, None] + edges[:-1, None]) / 2)
    log_ratios = np.nan_to_num(log_joint(x) - claimed.log_density(x)[:, 0], nan=-np.inf)
    masses = special.softmax(log_ratios + np.log(np.diff(edges)))
    if not (masses.max() < _MOST_IN_ONE_CELL and masses[0] + masses[-1] < _MOST_IN_END_CELLS):
        return None
    true_levels = np.interp(_LEVELS, np.append(0, masses.cumsum()), edges)
    return _misfit(name, _quantiles(claimed), _quantiles(claimed, true_levels))


def known_mistake(marginal: Marginal, fits: Callable[[Frozen], bool]) -> str:
    """Return, as a clause, the first known mistake whose undoing gives a law that ``fits``; or nothing."""
    if not isinstance(marginal, Frozen):
        return ""
    for mistake, parameters in _undone_mistakes(marginal):
        mended = Frozen(marginal.source.dist(**parameters))
        if not np.isnan(mended.support()).any() and fits(mended):
            return mistake
    return ""


def notes_on_mistake(marginal: Marginal, fits: Callable[[Frozen], bool]) -> list[str]:
    """Return a sentence on the ``known_mistake``, in a list that is empty if there is none."""
    mistake = known_mistake(marginal, fits)
    return [f"The numbers fit if {mistake}."] if mistake else []


def of_evidence(claimed: float, error: float) -> list[str]:
    """Return sentences on how a log evidence is wrong. ``error`` is the claimed value less the true one."""
    true = claimed - error
    direction = "high" if error > 0 else "low"
    notes = [f"The log evidence is too {direction} by {abs(error):.7g}: it is {true:.10g}."]
    multiple = error / (math.log(2 * math.pi) / 2)  # Of a normal's log normaliser.
    if abs(claimed + true) < 1e-5:
        notes.append("Its sign is reversed.")
    elif round(multiple) and abs(multiple - round(multiple)) < 1e-5:
        notes.append(f"That is {abs(round(multiple))} × log(2π) / 2: check the normaliser's sign and power.")
    return notes


def _quantiles(marginal: Marginal, levels: np.ndarray = _LEVELS) -> np.ndarray:
    """Return quantiles of the marginal of one element."""
    return marginal.ppf(levels[:, None])[:, 0]


def _misfit(
    name: str, claimed: np.ndarray, true: np.ndarray, *, least: float | None = None
) -> MarginalDifference | None:
    """Compare two laws' quantiles at ``_LEVELS``, and return None unless they differ by over ``least``.

    With no ``least``, both are taken to be free of noise.
    """
    shift = float(claimed[1] - true[1])
    exact_sd, sd = (float(cuts[2] - cuts[0]) / 2 for cuts in (claimed, true))
    if not (math.isfinite(shift) and 0 < exact_sd < math.inf and 0 < sd < math.inf):
        return None
    offset = abs(shift / sd)
    stretch = abs(math.log(exact_sd) - math.log(sd))
    if least is None:
        least = min(_NOTABLE, max(offset, stretch) / 10)
    if max(offset, stretch) <= least:
        return None
    return MarginalDifference(name, shift if offset > least else 0.0, exact_sd, sd, stretch > least)


def _undone_mistakes(marginal: Frozen) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Yield each known mistake in a SciPy distribution, with the parameters that were then meant."""
    parameters, family = marginal.parameters, marginal.source.dist.name
    if "scale" in parameters:
        mistakes = _SD_MISTAKES if family in ("norm", "t") else _RATE_MISTAKES
        for mistake, undo in mistakes.items():
            yield mistake, {**parameters, "scale": undo(np.asarray(parameters["scale"], float))}
    elif family in ("gamma", "invgamma") and np.all(parameters.get("loc", 0)):
        mistake = "the second argument was taken as loc; name it, as scale=1 / rate"
        for scale in (parameters["loc"], 1 / np.asarray(parameters["loc"], float)):
            yield mistake, {"a": parameters["a"], "scale": scale}
    if family in ("gamma", "invgamma", "beta"):
        shapes = ["a", "b"] if family == "beta" else ["a"]
        for step, direction in ((-1, "high"), (1, "low")):
            mistake = f"the shape is too {direction} by 1, as from a Jacobian or a prior term gained or lost"
            yield mistake, {**parameters, **{shape: np.add(parameters[shape], step) for shape in shapes}}
    if family == "beta":
        yield "the two shapes are swapped", {**parameters, "a": parameters["b"], "b": parameters["a"]}
