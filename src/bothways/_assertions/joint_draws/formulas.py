"""That each column of a ``Deterministic`` is its formula of the free variables in the same draw."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from bothways._assertions.joint_draws.heights import nudged, refuse_unless_finite
from bothways._assertions.plan import CheckOptions, Labels
from bothways._core import stack
from bothways._core.assertion import Assertion, Direct, Outcome, Outcomes, Part, Status, Untestable, Witness
from bothways._core.draws import Draws, Grain, Points
from bothways._core.findings import Blamed

if TYPE_CHECKING:
    from bothways._model.density import ModelDensity

Formula = Callable[[str, Points], np.ndarray]  # A Deterministic at some free values. It may be Untestable.

_LEAST_ERROR = 1e-3  # In sds of the column. Another program's arithmetic is allowed this much.
_RELATIVE = 1e-5  # And this much, as in single precision.
_VALUES_AT_ONCE = 250_000
_MOST_DOUBTED, _NUDGES = 16, 64  # Draws of one batch for which rounding is tried as an excuse, and how often.
_MEND = (
    "The column is at fault, whatever the free variables are. Check how it was computed, named or ordered."
)


def of_formulas(model: Any, labels: Labels, options: CheckOptions) -> dict[str, Assertion]:
    """By name, the assertion for each ``Deterministic`` of a PyMC model that may be in the user's draws."""
    from bothways._model.density import ModelDensity
    from bothways._model.graphs import ModelGraphs

    free, derived = ([v.name for v in variables] for variables in (model.free_RVs, model.deterministics))
    return of_derived(cache(lambda: ModelDensity(ModelGraphs(model))), free, derived, labels, options)


def of_derived(
    density: Callable[[], "ModelDensity"],
    free: Sequence[str],
    derived: Sequence[str],
    labels: Labels,
    options: CheckOptions,
) -> dict[str, Assertion]:
    """The same, given the model's graphs and the names of its free variables and ``Deterministic``s."""
    from bothways._model.evaluation import generators, interpreting

    if not (options.foreign and all(map(options.is_about, free))):
        return {}

    def formula(name: str, points: Points) -> np.ndarray:
        try:
            with stack.quietly(), interpreting():
                if not generators([density().graphs.deterministic(name)]):
                    return density().deterministics([name], density().typed(points))[name]
        except Exception as error:  # A user's Op may raise anything.
            raise Untestable(f"it cannot be computed ({error!r})") from None
        raise Untestable("it is random")

    names = filter(options.is_about, derived)
    return {name: _of_formula(name, formula, free, labels, options.rng) for name in names}


def _of_formula(
    name: str, formula: Formula, free: Sequence[str], labels: Labels, rng: np.random.Generator
) -> Assertion:
    def run(draws: Draws, earlier: Outcomes) -> Outcome:
        if missing := [each for each in (name, *free) if each not in draws.posterior]:
            raise Untestable("the draws lack it" if missing[0] == name else f"the draws lack {missing[0]}")
        rows = {
            n: v.reshape(draws.count, *v.shape[2:]) for n, v in draws.posterior.items() if n in (name, *free)
        }
        column = rows.pop(name)
        batch = max(_MOST_DOUBTED, _VALUES_AT_ONCE // sum(v[0].size for v in (column, *rows.values())))
        for start in range(0, draws.count, batch):
            points = {each: values[start : start + batch] for each, values in rows.items()}
            if wrong := _first_wrong(name, formula, points, column[start : start + batch], draws, rng):
                row, element, given, true = wrong
                chain, draw = divmod(start + row, draws.shape[1])
                refuse_unless_finite({name: np.array(given)})
                label = labels(name, column.shape[1:])[element]
                cause = (
                    f"{label} is {given:.6g} in chain {chain}, draw {draw}, but its formula gives {true:.6g}"
                )
                return Outcome(Status.CONTRADICTED, cause, advice=_MEND, blames=Blamed.DRAWS)
        return Outcome(Status.CONFIRMED, f"{name} is its formula")

    return Assertion(
        f"that {name} is its formula", Part.POSTERIOR, Direct(run, Witness.ANSWER), required=False
    )


def _first_wrong(
    name: str, formula: Formula, points: Points, column: np.ndarray, draws: Draws, rng: np.random.Generator
) -> tuple[int, int, float, float] | None:
    """A row and an element that rounding cannot excuse, with the value given and the true one."""
    true = formula(name, points)
    if true.squeeze().shape != column.squeeze().shape:
        cause = f"each draw of {name} has shape {column.shape[1:]}, but its formula gives {true.shape[1:]}"
        raise Untestable(cause, "Reshape that column, or leave it out.", Status.UNDECIDED)
    given, true = (np.asarray(values, float).reshape(len(column), -1) for values in (column, true))
    low, high = np.quantile(np.nan_to_num(true), [0.16, 0.84], axis=0, method="lower")
    allowed = (
        _LEAST_ERROR * (high - low) / 2 + 2 * draws.print_precision.get(name, Grain()).error(given) + 1e-30
    )
    allowed += _RELATIVE * np.minimum(np.abs(given), 1e3 * (high - low) + 0.1 * np.abs(given) * (high == low))
    usable = np.all([np.isfinite(v).reshape(len(v), -1).all(axis=1) for v in points.values()], axis=0)
    differs = usable[:, None] & np.isfinite(true) & ~(np.abs(given - true) <= allowed)
    for row in rng.permutation(np.flatnonzero(differs.any(axis=1)))[:_MOST_DOUBTED]:
        copies = {each: np.repeat(values[[row]], _NUDGES, axis=0) for each, values in points.items()}
        others = np.asarray(formula(name, nudged(copies, draws.print_precision, rng)), float).reshape(
            _NUDGES, -1
        )
        reach = 3 * np.nan_to_num(np.abs(others - true[row]), nan=np.inf).max(axis=0)
        if (wrong := differs[row] & ~(np.abs(given[row] - true[row]) <= allowed[row] + reach)).any():
            element = int(wrong.argmax())
            return int(row), element, given[row, element], true[row, element]
    return None
