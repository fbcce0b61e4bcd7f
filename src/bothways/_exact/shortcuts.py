"""What ML and MAP cost: they predict with one value of θ, where full Bayes averages over all of them.

Reference: Bishop, Pattern Recognition and Machine Learning (2006), sections 1.2.5 and 1.2.6.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bothways._core.errors import BothwaysError
from bothways._core.laws import law_of
from bothways._core.marginals import Frozen
from bothways._core.text import element_names, printable
from bothways._exact.solution import Conjugate, Values
from bothways._exact.solve import solve
from bothways._problems import values
from bothways._problems.data import DataProblem, first_rows, row_count, with_data

METHODS = ["ML", "MAP", "Bayes"]


@dataclass(frozen=True, eq=False, repr=False)
class Shortcuts:
    """ML, MAP and full Bayes side by side. An estimate that is not unique is NaN.

    Attributes
    ----------
    estimates
        A row per parameter and a column per method. "Bayes" is the posterior mean.
    intervals
        A row per new observation, and the lower and upper ends of each method's predictive interval.
    log_predictive_density
        Each method's mean over the held-out rows; None if there are none.
    notes
        Why an estimate is missing.
    """

    estimates: pd.DataFrame
    intervals: pd.DataFrame
    log_predictive_density: pd.Series | None
    level: float
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        parts = {"Estimates": self.estimates, f"{100 * self.level:g}% predictive intervals": self.intervals}
        if self.log_predictive_density is not None:
            parts["Held-out data (higher is better)"] = self.log_predictive_density.to_frame().T
        tables = [
            f"{title}\n{table.rename(index=printable).to_string(float_format='{:.6g}'.format, max_rows=20)}"
            for title, table in parts.items()
            if len(table)
        ]
        return "\n\n".join([*tables, *self.notes])


def shortcuts(problem: Any, *, held_out: Any = None, level: float = 0.95) -> Shortcuts:
    """Set the ML and MAP shortcuts beside full Bayes.

    Parameters
    ----------
    problem
        A problem with data.
    held_out
        Data on which to score predictions, in place of the problem's own ``held_out``.
    level
        The probability in each predictive interval.
    """
    tail = (1 - values.fraction("level", level)) / 2
    exact = solve(_with_rows(problem))
    points: dict[str, Values | None] = {"ML": exact._mle, "MAP": exact.map, "Bayes": None}
    notes = []
    if isinstance(exact._mle, str):
        notes.append(f"There is no unique ML estimate: {exact._mle}.")
        points["ML"] = {name: np.full(np.shape(value), np.nan) for name, value in exact.map.items()}

    ends, names = {}, []
    for method, point in points.items() if exact._predicts else ():
        d = exact.predictive() if point is None else exact._observation(point, exact._new_inputs())
        ends[method, "lower"], ends[method, "upper"] = np.ravel(d.ppf(tail)), np.ravel(d.isf(tail))
        names = element_names("y_new", Frozen(d).shape)

    held_out, scores = problem.held_out if held_out is None else held_out, None
    if held_out is not None and row_count(other := with_data(problem, held_out)):
        means = {method: exact._log_score(other, point).mean() for method, point in points.items()}
        scores = pd.Series(means, name="mean log density")
    return Shortcuts(_estimates(exact)[METHODS], pd.DataFrame(ends, index=names), scores, level, tuple(notes))


def estimate_path(problem: Any, *, steps: int = 30) -> pd.DataFrame:
    """The estimates as the rows of data arrive, along which the Bayesian estimate approaches ML.

    The result is indexed by ``n``, the rows seen, and ``parameter``. Its columns are ML, MAP, Bayes (the
    posterior mean), and the lower and upper ends of the 95% posterior interval. There are at most
    ``steps`` values of ``n``, spaced geometrically. Any that leave a flat prior improper are left out.
    """
    rows, steps = row_count(_with_rows(problem)), values.whole("steps", steps, least=2)
    sizes = range(rows) if rows < steps else np.geomspace(1, rows, steps).round().astype(int)[:-1].tolist()
    tables = {}
    for size in sizes:
        try:
            tables[size] = _estimates(solve(first_rows(problem, size)))
        except BothwaysError:
            continue
    tables[rows] = _estimates(solve(problem))
    return pd.concat(tables, names=["n", "parameter"])


def _with_rows(problem: Any) -> Any:
    if not isinstance(problem, DataProblem):
        raise BothwaysError(f"ML and MAP estimates need a problem with data, not a {type(problem).__name__}")
    return problem


def _estimates(exact: Conjugate) -> pd.DataFrame:
    parts, names = [], []
    for name, distribution in exact.posterior.items():
        d = law_of(name, distribution).marginal
        assert d
        mle = np.nan if isinstance(exact._mle, str) else exact._mle[name]
        columns = np.broadcast_arrays(mle, exact.map[name], d.mean(), d.ppf(0.025), d.ppf(0.975))
        parts.append(np.reshape(columns, (5, -1)).T)
        names += exact._names(name, d.shape)
    return pd.DataFrame(np.concatenate(parts), index=names, columns=[*METHODS, "lower", "upper"])
