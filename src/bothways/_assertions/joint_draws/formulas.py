"""A check that each column of a ``Deterministic`` is its formula of the free variables in the same draw.

The column less the formula should be zero in every draw, up to rounding, so there is no Monte Carlo error.
This catches a derived column that was computed wrongly, misnamed, or put in another order.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bothways._assertions.joint_draws.heights import nudged, refuse_unless_finite
from bothways._assertions.plan import CheckOptions, ElementLabeller
from bothways._core import stack
from bothways._core.assertion import Assertion, Direct, Outcome, Outcomes, Part, Status, Untestable, Witness
from bothways._core.draws import Draws, Points, PrintPrecision
from bothways._core.findings import Blamed
from bothways._core.quantities import NEAREST_ZERO, portions

if TYPE_CHECKING:
    from bothways._model.density import ModelDensity

# Gives a named Deterministic at some values of the free variables, or raises Untestable.
Formula = Callable[[str, Points], np.ndarray]

_LEAST_ERROR = 1e-3  # In sds of the column. Another program's arithmetic is allowed this much.
_RELATIVE_ERROR = 1e-5  # And this much, as in single precision.
_VALUES_AT_ONCE = 250_000
_MOST_DOUBTED = 16  # Draws of one batch, for which the rounding of the free variables is tried as an excuse.
_NUDGES = 64  # Of each such draw.
_ADVICE = (
    "The column is at fault, whatever the free variables are. Check how it was computed, named or ordered."
)


class _WrongValue(NamedTuple):
    """An entry of a column, by its row in a batch and its flat element, beside the formula's value."""

    row: int
    element: int
    stored: float
    true: float


def of_formulas(model: Any, labels: ElementLabeller, options: CheckOptions) -> dict[str, Assertion]:
    """Return, by name, an assertion for each Deterministic of a PyMC model that may be in the draws."""
    from bothways._model.density import ModelDensity
    from bothways._model.graphs import ModelGraphs

    free = [variable.name for variable in model.free_RVs]
    derived = [variable.name for variable in model.deterministics]
    return of_derived(cache(lambda: ModelDensity(ModelGraphs(model))), free, derived, labels, options)


def of_derived(
    density: Callable[[], "ModelDensity"],
    free: Sequence[str],
    derived: Sequence[str],
    labels: ElementLabeller,
    options: CheckOptions,
) -> dict[str, Assertion]:
    """Return, by name, an assertion for each of the ``derived`` variables, given a model's compiled graphs.

    There are none unless the draws are the user's, and all the ``free`` variables are asked about.
    """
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
    name: str, formula: Formula, free: Sequence[str], labels: ElementLabeller, rng: np.random.Generator
) -> Assertion:
    def run(draws: Draws, earlier: Outcomes) -> Outcome:
        for needed in (name, *free):
            if needed not in draws.posterior:
                raise Untestable("the draws lack it" if needed == name else f"the draws lack {needed}")
        points = {
            variable: values.reshape(draws.count, *values.shape[2:])
            for variable, values in draws.posterior.items()
            if variable in (name, *free)
        }
        values_per_draw = sum(values[0].size for values in points.values())
        column = points.pop(name)
        for rows in portions(draws.count, max(_MOST_DOUBTED, _VALUES_AT_ONCE // values_per_draw)):
            batch = {variable: values[rows] for variable, values in points.items()}
            if wrong := _first_wrong(name, formula, batch, column[rows], draws, rng):
                refuse_unless_finite({name: np.array(wrong.stored)})
                chain, draw = divmod(rows.start + wrong.row, draws.shape[1])
                label = labels(name, column.shape[1:])[wrong.element]
                cause = (
                    f"{label} is {wrong.stored:.6g} in chain {chain}, draw {draw}, "
                    f"but its formula gives {wrong.true:.6g}"
                )
                return Outcome(Status.CONTRADICTED, cause, advice=_ADVICE, blames=Blamed.DRAWS)
        return Outcome(Status.CONFIRMED, f"{name} is its formula")

    test = Direct(run, Witness.ANSWER)
    return Assertion(f"that {name} is its formula", Part.POSTERIOR, test, required=False)


def _first_wrong(
    name: str, formula: Formula, points: Points, column: np.ndarray, draws: Draws, rng: np.random.Generator
) -> _WrongValue | None:
    """Return an entry of a batch that no rounding can excuse: neither its own, nor the free variables'."""
    true = formula(name, points)
    if true.squeeze().shape != column.squeeze().shape:
        cause = f"each draw of {name} has shape {column.shape[1:]}, but its formula gives {true.shape[1:]}"
        raise Untestable(cause, "Reshape that column, or leave it out.", Status.UNDECIDED)
    stored, true = (np.asarray(values, float).reshape(len(column), -1) for values in (column, true))
    errors = np.abs(stored - true)
    allowed = _allowed_errors(stored, true, draws.print_precision.get(name, PrintPrecision()))
    has_finite_inputs = np.all(
        [np.isfinite(values).reshape(len(values), -1).all(axis=1) for values in points.values()], axis=0
    )
    differs = has_finite_inputs[:, None] & np.isfinite(true) & ~(errors <= allowed)  # A stored NaN differs.
    for row in rng.permutation(np.flatnonzero(differs.any(axis=1)))[:_MOST_DOUBTED]:
        copies = {variable: np.repeat(values[[row]], _NUDGES, axis=0) for variable, values in points.items()}
        nearby = formula(name, nudged(copies, draws.print_precision, rng))
        changes = np.abs(np.asarray(nearby, float).reshape(_NUDGES, -1) - true[row])
        from_inputs = 3 * np.nan_to_num(changes, nan=np.inf).max(axis=0)
        is_wrong = differs[row] & ~(errors[row] <= allowed[row] + from_inputs)
        if is_wrong.any():
            element = int(is_wrong.argmax())
            return _WrongValue(int(row), element, stored[row, element], true[row, element])
    return None


def _allowed_errors(stored: np.ndarray, true: np.ndarray, print_precision: PrintPrecision) -> np.ndarray:
    """Return how far arithmetic and printing may have moved each entry of a (draw, element) column."""
    low, high = np.quantile(np.nan_to_num(true), [0.16, 0.84], axis=0, method="lower")
    absolute = _LEAST_ERROR * (high - low) / 2 + 2 * print_precision.error(stored) + NEAREST_ZERO
    # Far from zero, a relative error could swamp a column's spread, so the size that counts has a ceiling.
    ceiling = 1e3 * (high - low) + 0.1 * np.abs(stored) * (high == low)
    return absolute + _RELATIVE_ERROR * np.minimum(np.abs(stored), ceiling)
