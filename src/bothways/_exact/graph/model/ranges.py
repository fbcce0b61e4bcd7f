"""The integers that discrete variables are summed over.

A short range is taken whole. A long or endless one is surveyed, with the other variables at typical points,
and every stretch that has mass is kept. What is cut off is marked, and counts in the error.
"""

from collections.abc import Mapping

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph.budget import INSTEAD, Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Program, Values
from bothways._exact.graph.model.factor_graph import FactorGraph, GraphVariable, States
from bothways._exact.graph.model.survey import FactorSurvey, limits

# The most states of all a variable's elements together: in a model that is all discrete, and in any other.
_MOST_STATES, _MOST_WITH_CONTINUOUS, _ALWAYS_ALLOWED = 2**22, 2**17, 2**12
# Before there is a posterior, a survey may be far off, so it may add no more states than this.
_MOST_AT_FIRST = 2**11
# States are kept down to the first of these depths, in nats, at which they are few enough.
_DEPTHS = (36.0, 24.0, 12.0, 4.0)
# So many states at each open end are its rim, in case only every other one is possible.
_RIM = 2
# Each stretch has this many more states on either side.
_MARGIN = 8


def first_states(graph: FactorGraph, budget: Budget) -> dict[GraphVariable, States]:
    """Return states for every discrete variable, given only the starts."""
    states: dict[GraphVariable, States] = {}
    surveyed = []
    for variable in (v for v in graph.variables if v.is_discrete):
        low, high = limits(variable)
        if high - low < _most_states(variable, graph):
            states[variable] = _marked(variable, np.arange(low, high + 1).astype(int))
        else:
            surveyed.append(variable)
    if not surveyed:
        return states
    joint = nodes.total(Program(factor.node for factor in graph.factors)(graph.starts))[:, 0]
    best = np.argsort(-np.nan_to_num(joint, nan=-np.inf), kind="stable")
    for variable in surveyed:
        start = graph.starts[variable.coordinate][0].ravel()
        values = _covered(variable, start - _MARGIN, start + _MARGIN)
        for rows in ([0, best[0]], best):  # The rest are tried if the data are impossible at both.
            survey = FactorSurvey(
                variable, graph, {node: x[rows] for node, x in graph.starts.items()}, budget
            )
            if survey.has_mass:
                values = _first_values(variable, survey)
                break
        states[variable] = _marked(variable, values)
    return states


def extended(graph: FactorGraph, contexts: Values, budget: Budget) -> dict[GraphVariable, States]:
    """Return the states with all that have mass given some points of every coordinate, such as joint draws.

    A count may have mass elsewhere only if another discrete variable changes too. So each point is also
    tried with the others at draws from the prior.
    """
    states = dict(graph.states)
    for variable in (v for v, old in graph.states.items() if old.is_rim.any()):
        count = len(contexts[variable.coordinate])
        mixed = {}
        for other in graph.variables:
            current = contexts[other.coordinate]
            drawn = np.resize(graph.starts[other.coordinate][::-1], current.shape)
            pair = [current, drawn if other.is_discrete else current]
            mixed[other.coordinate] = np.stack(pair, axis=1).reshape(2 * count, *current.shape[1:])
        survey, known = FactorSurvey(variable, graph, mixed, budget), states[variable].values
        if survey.is_rising:
            raise too_many_states(variable, graph)
        if not _holds(known, variable, survey):
            values = _with_mass(known, variable, survey, _most_states(variable, graph), powers=(2, 0))
            states[variable] = _marked(variable, values)
        # The rim of a ragged density says nothing of what lies beyond it.
        is_short = survey.is_ragged and not _holds(states[variable].values, variable, survey, power=0)
        if is_short or survey.has_unswept_mass(_DEPTHS[1]):
            raise too_many_states(variable, graph)
    return states


def widened(graph: FactorGraph, variable: GraphVariable, heavy_rim: np.ndarray) -> States:
    """Return a variable's states with each stretch tripled past some states of its rim, within limits."""
    values = graph.states[variable].values
    starts = np.flatnonzero(np.diff(values, prepend=values[0] - 2) > 1)
    lengths = np.diff(starts, append=len(values))[np.searchsorted(values[starts], heavy_rim, "right") - 1]
    room = max(_most_states(variable, graph) - len(values), 0) // max(len(heavy_rim) // _RIM, 1)
    reach = np.minimum(2 * lengths, room)
    is_open_below, is_open_above = (~np.isin(heavy_rim + sign * _RIM, values) for sign in (-1, 1))
    more = _covered(variable, heavy_rim - reach * is_open_below, heavy_rim + reach * is_open_above)
    return _marked(variable, _union(values, more))


def is_same(old: Mapping[GraphVariable, States], new: Mapping[GraphVariable, States]) -> bool:
    return all(len(old[variable]) == len(new[variable]) for variable in old)


def _most_states(variable: GraphVariable, graph: FactorGraph) -> int:
    most = _MOST_STATES if all(v.is_discrete for v in graph.variables) else _MOST_WITH_CONTINUOUS
    return max(most // max(variable.value.size, 1), _ALWAYS_ALLOWED)


def _first_values(variable: GraphVariable, survey: FactorSurvey) -> np.ndarray:
    """Return the values that have mass or, if they are too many, those around the best."""
    values = _with_mass(np.zeros(0, int), variable, survey, _MOST_AT_FIRST, powers=(0,))
    if len(values):
        return values
    best = np.array([survey.best])
    return _covered(variable, best - _MOST_AT_FIRST // 2, best + _MOST_AT_FIRST // 2)


def _holds(known: np.ndarray, variable: GraphVariable, survey: FactorSurvey, power: int = 2) -> bool:
    """Return whether some values hold all the mass, down to a depth that a new survey would well pass."""
    return not _count_new(known, *_merged(variable, *survey.stretches(_DEPTHS[1], power)))


def _with_mass(
    known: np.ndarray, variable: GraphVariable, survey: FactorSurvey, most: int, powers: tuple[int, ...]
) -> np.ndarray:
    """Return some known values, and those that have mass, as deep as leaves at most so many.

    At each depth, the mass is weighted by the first of the powers of the Deterministics that fits.
    """
    for depth in _DEPTHS:
        for power in powers:
            starts, ends = survey.stretches(depth, power)
            starts, ends = _merged(variable, starts - _MARGIN, ends + _MARGIN)
            if len(known) + _count_new(known, starts, ends) <= most:
                return _union(known, _covered(variable, starts, ends))
    return known


def _count_new(known: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> int:
    """Return how many integers of some disjoint intervals are not among the known ones."""
    inside = np.searchsorted(known, ends.astype(int), "right") - np.searchsorted(known, starts.astype(int))
    return int((ends - starts + 1 - inside).sum())


def _union(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Merge two sorted arrays. For millions of values this is far quicker than NumPy's union."""
    values = np.sort(np.append(a, b), kind="stable")
    return values[np.diff(values, prepend=values[:1] - 1) > 0]


def _marked(variable: GraphVariable, values: np.ndarray) -> States:
    """Return some values as states, with the rim beside each possible value that they lack."""
    low, high = limits(variable)
    is_rim = np.zeros(len(values), bool)
    for step in range(1, _RIM + 1):
        is_joined = np.zeros(len(values) + step, bool)
        is_joined[step:-step] = values[step:] - values[:-step] == step
        is_rim |= ~is_joined[:-step] & (values - step >= low)
        is_rim |= ~is_joined[step:] & (values + step <= high)
    return States(values, is_rim)


def _merged(variable: GraphVariable, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return intervals of integers, within the support, with none overlapping."""
    order = np.argsort(starts)
    starts, ends = np.clip([starts[order], np.maximum.accumulate(ends[order])], *limits(variable))
    is_first = np.append(True, starts[1:] > ends[:-1])[: len(starts)]
    return starts[is_first], ends[np.roll(is_first, -1)]


def _covered(variable: GraphVariable, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    pieces = [np.arange(a, b + 1) for a, b in zip(*_merged(variable, starts, ends), strict=True)]
    return np.concatenate([np.zeros(0), *pieces]).astype(int)


def too_many_states(variable: GraphVariable, graph: FactorGraph) -> Intractable:
    return Intractable(
        f"{variable.name} has mass on more than {_most_states(variable, graph):,} values, or its "
        f"posterior is improper; bound it or make it continuous. {INSTEAD}"
    )
