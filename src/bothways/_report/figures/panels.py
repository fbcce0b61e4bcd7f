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

Panel = dict[str, Any]  # The numbers of one plot. Its "kind" says how it is drawn.
MarginalsByName = Mapping[str, Marginal]

MOST_POINTS = 500  # Of the data, in one plot.
_MOST_SAVED_NODES = 1200  # A larger network's report holds no graph.
_CURVE_POINTS = 160  # Along a regression's one input.
_MOST_DRAWS = 8000  # For the sampled predictive band of a regression.
_POINTS_AT_ONCE = 20  # At which new observations are drawn.


def panels(problem: object, marginals: MarginalsByName, draws: Draws) -> list[Panel]:
    """Return the panels that suit a problem's family: a graph, a fitted curve, or estimates as data grow."""
    unweighted = draws.resampled().posterior
    is_usable = all(values.size and np.isfinite(values).all() for values in unweighted.values())
    with np.errstate(all="ignore"):
        return _of_family(problem, marginals, unweighted if is_usable else {})


@singledispatch
def _of_family(problem: object, marginals: MarginalsByName, draws: Arrays) -> list[Panel]:
    """Return one family's panels. ``draws`` have equal weights, and are empty if they cannot be plotted."""
    return []


@_of_family.register
def _of_data(problem: DataProblem, marginals: MarginalsByName, draws: Arrays) -> list[Panel]:
    return [_path_panel(problem)] if row_count(problem) > 1 else []


@_of_family.register
def _of_regression(problem: LinearRegression, marginals: MarginalsByName, draws: Arrays) -> list[Panel]:
    has_fit = row_count(problem) > 0 and set(solve(problem).map) <= set(draws)
    fit = [_regression_panel(problem, draws)] if has_fit else []
    return fit + _of_data(problem, marginals, draws)


@_of_family.register
def _of_learned(problem: LearnedNetwork, marginals: MarginalsByName, draws: Arrays) -> list[Panel]:
    try:
        new_case = solve(problem).predictive()
    except TooLarge:
        return _of_data(problem, marginals, draws)
    return [_graph_panel(new_case.problem, new_case.posterior), *_of_data(problem, marginals, draws)]


@_of_family.register
def _of_new_case(problem: NewCase, marginals: MarginalsByName, draws: Arrays) -> list[Panel]:
    """Return a graph alone. A new case stands in for a learned network too slow to solve at each size."""
    return [_graph_panel(problem.problem, problem.posterior)]


@_of_family.register
def _of_network(problem: Network, marginals: MarginalsByName, draws: Arrays) -> list[Panel]:
    if len(problem.states) > _MOST_SAVED_NODES:
        return []
    chances = {}
    for name, marginal in marginals.items():
        if isinstance(marginal, Table):
            states = [problem.states[name][int(index)] for index in marginal.values]
            chances[name] = dict(zip(states, marginal.chances, strict=True))
    return [_graph_panel(problem, chances)]


def _graph_panel(network: Network, chances: Mapping[str, Mapping[str, float]]) -> Panel:
    """Return a network's nodes as ``graph.Drawing`` takes them, with the states that have ``chances``."""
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
    """Return a plot's ``axis``, ``data`` and points ``x``, and the inputs at those, shaped (point, input).

    The axis is the input if only one varies, and otherwise the MAP fit.
    """
    shown = np.unique(np.linspace(0, row_count(problem) - 1, MOST_POINTS).astype(int))
    inputs = problem.X[shown]
    if problem.predict_at is not None:
        inputs = np.vstack([inputs, problem.predict_at])
    varying = np.flatnonzero(np.ptp(inputs, axis=0))
    if len(varying) == 1:
        axis = "x"
        low, high = inputs.min(axis=0), inputs.max(axis=0)
        margin = (high - low) / 20
        curve_inputs = np.linspace(low - margin, high + margin, _CURVE_POINTS)
        data_x = problem.X[shown, varying[0]]
        curve_x = curve_inputs[:, varying[0]]
    else:
        axis = "MAP fit"
        weights = exact.map["w"]
        by_fit = np.argsort(design_matrix(problem, inputs) @ weights)
        stride = 1 + len(inputs) // MOST_POINTS
        curve_inputs = inputs[by_fit][::stride]
        data_x = problem.design[shown] @ weights
        curve_x = design_matrix(problem, curve_inputs) @ weights
    return {"axis": axis, "data": [data_x, problem.y[shown]], "x": curve_x}, curve_inputs


def _regression_panel(problem: LinearRegression, draws: Arrays) -> Panel:
    """Return the ML and MAP curves, and the exact and sampled 95% predictive bands, shaped (2, point)."""
    exact = solve(problem)
    family = conjugate_view(exact)
    axis_and_data, inputs = regression_axis(problem, exact)
    design = design_matrix(problem, inputs)
    predictive = exact.predictive(inputs)
    stride = 1 + draws["w"][..., 0].size // _MOST_DRAWS
    thinned = {name: draws[name][:, ::stride] for name in exact.map}
    rng = np.random.default_rng(0)
    sampled_ends = []
    for rows in portions(len(design), _POINTS_AT_ONCE):
        new_y = family.observation(thinned, design[rows]).rvs(random_state=rng)
        sampled_ends.append(np.quantile(new_y, [0.025, 0.975], axis=(0, 1)))
    return {
        "kind": "regression",
        **axis_and_data,
        "ml": None if family.mle is None else design @ family.mle["w"],
        "map": design @ exact.map["w"],
        "exact": predictive.interval(0.95),
        "sampled": np.hstack(sampled_ends),
    }


def _path_panel(problem: DataProblem) -> Panel:
    """Return the estimates of a problem's first parameter after each of some numbers ``n`` of rows."""
    path = estimate_path(problem, steps=20)
    name = path.index.get_level_values("parameter")[0]
    # The prior, at n = 0, is left out. A wide one would flatten all the rest.
    estimates = path.xs(name, level="parameter").loc[1:]
    return {
        "kind": "path",
        "name": name,
        "n": estimates.index.to_numpy(),
        **{column: estimates[column].to_numpy() for column in estimates},
    }
