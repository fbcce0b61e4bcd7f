"""The numbers behind each plot. They are saved with a report, so that a loaded one can be drawn again."""

from collections.abc import Mapping
from functools import singledispatch
from typing import Any

import numpy as np

from bothways._core.draws import Arrays, Draws
from bothways._core.errors import TooLarge
from bothways._core.marginal import Marginal
from bothways._core.marginals import Table
from bothways._core.quantities import portions
from bothways._exact.interface import conjugate_view
from bothways._exact.learned.new_case import NewCase
from bothways._exact.shortcuts import estimate_path
from bothways._exact.solve import solve
from bothways._problems.data import DataProblem, row_count
from bothways._problems.learned import LearnedNetwork
from bothways._problems.network import Network
from bothways._problems.regression import LinearRegression, design_matrix

Panel = dict[str, Any]

MOST_NODES = 1200
MOST_POINTS = 500
_POINTS_AT_ONCE = 20  # At which new observations are drawn.


Marginals = Mapping[str, Marginal]


def panels(problem: object, marginals: Marginals, draws: Draws) -> list[Panel]:
    """The panels that suit a problem's family."""
    even = draws.resampled().posterior
    usable = all(values.size and np.isfinite(values).all() for values in even.values())
    with np.errstate(all="ignore"):
        return _of_family(problem, marginals, even if usable else {})


@singledispatch
def _of_family(problem: object, marginals: Marginals, draws: Arrays) -> list[Panel]:
    return []


@_of_family.register
def _of_data(problem: DataProblem, marginals: Marginals, draws: Arrays) -> list[Panel]:
    return [_path(problem)] if row_count(problem) > 1 else []


@_of_family.register
def _(problem: LinearRegression, marginals: Marginals, draws: Arrays) -> list[Panel]:
    has_fit = row_count(problem) > 0 and set(solve(problem).map) <= set(draws)
    fit = [_regression(problem, draws)] if has_fit else []
    return fit + _of_data(problem, marginals, draws)


@_of_family.register
def _(problem: LearnedNetwork, marginals: Marginals, draws: Arrays) -> list[Panel]:
    try:
        new_case = solve(problem).predictive()
    except TooLarge:
        return _of_data(problem, marginals, draws)
    return [_graph(new_case.problem, new_case.posterior), *_of_data(problem, marginals, draws)]


@_of_family.register
def _(problem: NewCase, marginals: Marginals, draws: Arrays) -> list[Panel]:
    """It stands in for a learned network that would take too long to solve again at each size."""
    return [_graph(problem.problem, problem.posterior)]


@_of_family.register
def _(problem: Network, marginals: Marginals, draws: Arrays) -> list[Panel]:
    chances = {
        name: {
            problem.states[name][int(state)]: chance
            for state, chance in zip(d.values, d.chances, strict=True)
        }
        for name, d in marginals.items()
        if isinstance(d, Table)
    }
    return [_graph(problem, chances)] if len(problem.states) <= MOST_NODES else []


def _graph(network: Network, chances: Mapping[str, Mapping[str, float]]) -> Panel:
    nodes = [
        {
            "name": name,
            "parents": network.parents[name],
            "observed": network.evidence.get(name),
            "likelihood": network.likelihoods.get(name),
            "states": list(chances.get(name, ())),
            "chances": list(chances.get(name, {}).values()),
        }
        for name in network.states
    ]
    return {"kind": "graph", "nodes": nodes}


def regression_axis(problem: LinearRegression, exact: Any) -> tuple[Panel, np.ndarray]:
    """Return a plot's axis and data, and the inputs at its places ``x``.

    The axis is the input if there is only one, and otherwise the MAP fit.
    """
    shown = np.unique(np.linspace(0, row_count(problem) - 1, MOST_POINTS).astype(int))
    inputs = (
        problem.X[shown] if problem.predict_at is None else np.vstack([problem.X[shown], problem.predict_at])
    )
    if len(varying := np.flatnonzero(np.ptp(inputs, axis=0))) == 1:
        low, high = inputs.min(axis=0), inputs.max(axis=0)
        grid = np.linspace(low - (high - low) / 20, high + (high - low) / 20, 160)
        axis, at, along = "x", problem.X[shown, varying[0]], grid[:, varying[0]]
    else:
        grid = inputs[np.argsort(design_matrix(problem, inputs) @ exact.map["w"])][
            :: 1 + len(inputs) // MOST_POINTS
        ]
        axis, at, along = (
            "MAP fit",
            problem.design[shown] @ exact.map["w"],
            design_matrix(problem, grid) @ exact.map["w"],
        )
    return {"axis": axis, "data": [at, problem.y[shown]], "x": along}, grid


def _regression(problem: LinearRegression, draws: Arrays) -> Panel:
    exact = solve(problem)
    family = conjugate_view(exact)
    frame, grid = regression_axis(problem, exact)
    design, predictive = design_matrix(problem, grid), exact.predictive(grid)
    some = {name: draws[name][:, :: 1 + draws["w"][..., 0].size // 8000] for name in exact.map}
    rng = np.random.default_rng(0)
    ends = [
        np.quantile(family.observation(some, design[run]).rvs(random_state=rng), [0.025, 0.975], axis=(0, 1))
        for run in portions(len(design), _POINTS_AT_ONCE)
    ]
    return {
        "kind": "regression",
        **frame,
        "ml": None if family.mle is None else design @ family.mle["w"],
        "map": design @ exact.map["w"],
        "exact": predictive.interval(0.95),
        "sampled": np.hstack(ends),
    }


def _path(problem: DataProblem) -> Panel:
    path = estimate_path(problem, steps=20)
    name = path.index.get_level_values("parameter")[0]
    first = path.xs(name, level="parameter").loc[1:]  # A wide prior would flatten all the rest.
    return {
        "kind": "path",
        "name": name,
        "n": first.index.to_numpy(),
        **{c: first[c].to_numpy() for c in first},
    }
