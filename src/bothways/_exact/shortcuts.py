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
from bothways._exact.solution import Conjugate, ValuesByName
from bothways._exact.solve import solve
from bothways._problems import values
from bothways._problems.data import DataProblem, first_rows, row_count, with_data

METHODS = ["ML", "MAP", "Bayes"]

# The point estimate with which each method predicts. Full Bayes has None, since it averages over all.
PointEstimates = dict[str, ValuesByName | None]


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
    level
        The probability in each predictive interval.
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
    """Set maximum likelihood (ML) and the posterior mode (MAP) beside full Bayes.

    The two shortcuts predict with one value of the parameters. Full Bayes averages over the posterior.

    Parameters
    ----------
    problem
        A ``GaussianMean``, ``LinearRegression``, ``BetaBinomial``, ``GammaPoisson`` or ``LearnedNetwork``.
    held_out
        Data on which to score predictions, in place of the problem's own ``held_out`` and in the same form.
    level
        The probability in each predictive interval.

    Returns
    -------
    Shortcuts
        Each method's ``estimates``, its predictive ``intervals``, and its ``log_predictive_density`` on the
        held-out data. It prints as tables.

    Examples
    --------
    After three successes in three trials, ML rules out a failure:

    >>> import bothways as bw
    >>> result = bw.shortcuts(bw.BetaBinomial(3, 3), held_out=(0, 1))
    >>> result.estimates
        ML  MAP  Bayes
    p  1.0  1.0    0.8
    >>> result.log_predictive_density.round(2).to_dict()
    {'ML': -inf, 'MAP': -inf, 'Bayes': -1.61}
    """
    tail = (1 - values.fraction("level", level)) / 2
    _require_data(problem)
    exact = solve(problem)
    points: PointEstimates = {"ML": exact._mle, "MAP": exact.map, "Bayes": None}
    notes = []
    if isinstance(exact._mle, str):
        notes.append(f"There is no unique ML estimate: {exact._mle}.")
        points["ML"] = {name: np.full(np.shape(value), np.nan) for name, value in exact.map.items()}

    intervals = _predictive_intervals(exact, points, tail)
    if held_out is None:
        held_out = problem.held_out
    scores = None if held_out is None else _mean_log_scores(exact, points, with_data(problem, held_out))
    return Shortcuts(_estimates(exact)[METHODS], intervals, scores, level, tuple(notes))


def estimate_path(problem: Any, *, steps: int = 30) -> pd.DataFrame:
    """Return the estimates as the rows of data arrive, along which the Bayesian estimate approaches ML.

    Parameters
    ----------
    problem
        A problem with data, as for ``shortcuts``. Its rows are taken in order.
    steps
        The most values of ``n``, the number of rows seen. With fewer rows than this, ``n`` takes every value
        from 0. Otherwise it is spaced geometrically from 1. It always ends at all the rows.

    Returns
    -------
    pandas.DataFrame
        It is indexed by ``n`` and ``parameter``. The columns are ``ML``, ``MAP``, ``Bayes`` (the posterior
        mean), and the ``lower`` and ``upper`` ends of the central 95% posterior interval. An estimate that is
        not unique is NaN. An ``n`` at which a flat prior has no posterior yet is left out.

    Examples
    --------
    >>> import bothways as bw
    >>> problem = bw.GaussianMean([2.0, 4.0, 3.0], noise_sd=1, prior_mean=0, prior_sd=1)
    >>> path = bw.estimate_path(problem).xs("mu", level="parameter")
    >>> path["ML"].tolist(), path["Bayes"].tolist()
    ([nan, 2.0, 3.0, 3.0], [0.0, 1.0, 2.0, 2.25])
    """
    _require_data(problem)
    rows = row_count(problem)
    steps = values.integer("steps", steps, least=2)
    if rows < steps:
        earlier_sizes = list(range(rows))
    else:
        earlier_sizes = np.geomspace(1, rows, steps).round().astype(int)[:-1].tolist()
    tables = {}
    for size in earlier_sizes:
        try:
            tables[size] = _estimates(solve(first_rows(problem, size)))
        except BothwaysError:
            continue
    tables[rows] = _estimates(solve(problem))
    return pd.concat(tables, names=["n", "parameter"])


def _require_data(problem: Any) -> None:
    if not isinstance(problem, DataProblem):
        raise BothwaysError(f"ML and MAP estimates need a problem with data, not a {type(problem).__name__}")


def _predictive_intervals(exact: Conjugate, points: PointEstimates, tail: float) -> pd.DataFrame:
    """Return each method's interval for each new observation, with the probability ``tail`` past each end."""
    ends, names = {}, []
    if exact._predicts:
        for method, point in points.items():
            law = exact.predictive() if point is None else exact._observation(point, exact._new_inputs())
            ends[method, "lower"] = np.ravel(law.ppf(tail))
            ends[method, "upper"] = np.ravel(law.isf(tail))
            names = element_names("y_new", Frozen(law).shape)
    return pd.DataFrame(ends, index=names)


def _mean_log_scores(exact: Conjugate, points: PointEstimates, held_out: DataProblem) -> pd.Series | None:
    """Return each method's mean log density of the rows of ``held_out``, or None if it has no rows."""
    if not row_count(held_out):
        return None
    means = {method: exact._log_score(held_out, point).mean() for method, point in points.items()}
    return pd.Series(means, name="mean log density")


def _estimates(exact: Conjugate) -> pd.DataFrame:
    """Return each method's estimate and the 95% posterior interval, with a row for each element."""
    blocks, names = [], []
    for name, distribution in exact.posterior.items():
        marginal = law_of(name, distribution).marginal
        assert marginal
        mle = np.nan if isinstance(exact._mle, str) else exact._mle[name]
        columns = np.broadcast_arrays(
            mle, exact.map[name], marginal.mean(), marginal.ppf(0.025), marginal.ppf(0.975)
        )
        blocks.append(np.reshape(columns, (len(columns), -1)).T)
        names += exact._names(name, marginal.shape)
    return pd.DataFrame(np.concatenate(blocks), index=names, columns=[*METHODS, "lower", "upper"])
