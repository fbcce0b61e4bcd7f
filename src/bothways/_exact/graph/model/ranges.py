"""The integers that discrete variables are summed over.

A short range is taken whole. A long or endless one is surveyed on a geometric ladder of values, with the
other variables at typical points, so that a valley does not end it. Each local peak of the ladder is closed
in on, and every stretch that has mass is kept. What is cut off is marked, and counts in the error.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bothways._core.errors import Intractable
from bothways._exact.graph.budget import INSTEAD, Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.nodes import Program, Values
from bothways._exact.graph.expr.scalars import stable_log
from bothways._exact.graph.model.factor_graph import FactorGraph, States, Variable

# The most states of all a variable's elements together: in a model that is all discrete, and in any other.
_MOST_STATES, _MOST_WITH_CONTINUOUS, _ALWAYS_ALLOWED = 2**22, 2**17, 2**12
# Before there is a posterior, a survey may be far off, so it may add no more states than this.
_MOST_AT_FIRST = 2**11
# The ladder's rungs are every integer up to 32, and then about a tenth apart.
_FARTHEST = 2.0**44
LADDER = np.unique(np.append(np.arange(32), np.geomspace(32, _FARTHEST, 280).round()))
# States are kept down to the first of these depths, in nats, at which they are few enough.
_DEPTHS = (36.0, 24.0, 12.0, 4.0)
# So many peaks of each ladder are closed in on, by trying so many values a round.
_PEAKS, _TRIALS, _MOST_ROUNDS = 3, 9, 24
# A survey has as many contexts as this much work pays for, and at least two.
_SURVEY_WORK = 5e7
# So many states at each open end are its rim, in case only every other one is possible.
_RIM = 2
_LARGEST_LOG = 700.0
# Each stretch has this many more states on either side.
_MARGIN = 8


def first_states(graph: FactorGraph, budget: Budget) -> dict[Variable, States]:
    """Return states for every discrete variable, given only the starts."""
    states: dict[Variable, States] = {}
    surveyed = []
    for variable in (v for v in graph.variables if v.is_discrete):
        low, high = _limits(variable)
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
            survey = _Survey(variable, graph, {node: x[rows] for node, x in graph.starts.items()}, budget)
            if survey.has_mass:
                values = survey.states(np.zeros(0, int), _MOST_AT_FIRST, tilted=False)
                break
        states[variable] = _marked(variable, values)
    return states


def extended(graph: FactorGraph, contexts: Values, budget: Budget) -> dict[Variable, States]:
    """Return the states with all that have mass given some points of every coordinate, such as joint draws.

    A count may have mass elsewhere only if another discrete variable changes too. So each point is also
    tried with the others at draws from the prior.
    """
    states = dict(graph.states)
    for variable in (v for v, old in graph.states.items() if old.is_rim.any()):
        count = len(contexts[variable.coordinate])
        mixed = {}
        for other in graph.variables:
            own = contexts[other.coordinate]
            drawn = np.resize(graph.starts[other.coordinate][::-1], own.shape)
            pair = [own, drawn if other.is_discrete else own]
            mixed[other.coordinate] = np.stack(pair, axis=1).reshape(2 * count, *own.shape[1:])
        survey = _Survey(variable, graph, mixed, budget)
        known = states[variable].values
        if not survey.is_within(known):
            states[variable] = _marked(
                variable, survey.states(known, _most_states(variable, graph), tilted=True)
            )
    return states


def widened(graph: FactorGraph, variable: Variable, heavy_rim: np.ndarray) -> States:
    """Return a variable's states with each stretch tripled past some states of its rim, within limits."""
    values = graph.states[variable].values
    starts = np.flatnonzero(np.diff(values, prepend=values[0] - 2) > 1)
    lengths = np.diff(starts, append=len(values))[np.searchsorted(values[starts], heavy_rim, "right") - 1]
    room = max(_most_states(variable, graph) - len(values), 0) // max(len(heavy_rim) // _RIM, 1)
    reach = np.minimum(2 * lengths, room)
    is_open_below, is_open_above = (~np.isin(heavy_rim + sign * _RIM, values) for sign in (-1, 1))
    more = _covered(variable, heavy_rim - reach * is_open_below, heavy_rim + reach * is_open_above)
    return _marked(variable, np.union1d(values, more))


def is_same(old: Mapping[Variable, States], new: Mapping[Variable, States]) -> bool:
    return all(len(old[variable]) == len(new[variable]) for variable in old)


def _limits(variable: Variable) -> tuple[float, float]:
    return float(variable.support.low.min(initial=np.inf)), float(variable.support.high.max(initial=-np.inf))


def _most_states(variable: Variable, graph: FactorGraph) -> int:
    most = _MOST_STATES if all(v.is_discrete for v in graph.variables) else _MOST_WITH_CONTINUOUS
    return max(most // max(variable.value.size, 1), _ALWAYS_ALLOWED)


def _marked(variable: Variable, values: np.ndarray) -> States:
    low, high = _limits(variable)
    is_rim = np.zeros(len(values), bool)
    for step in (*range(-_RIM, 0), *range(1, _RIM + 1)):
        is_rim |= (low <= values + step) & (values + step <= high) & ~np.isin(values + step, values)
    return States(values, is_rim)


def _merged(variable: Variable, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return intervals of integers, within the support, with none overlapping."""
    order = np.argsort(starts)
    starts, ends = np.clip([starts[order], np.maximum.accumulate(ends[order])], *_limits(variable))
    is_first = np.append(True, starts[1:] > ends[:-1])[: len(starts)]
    return starts[is_first], ends[np.roll(is_first, -1)]


def _covered(variable: Variable, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    pieces = [np.arange(a, b + 1) for a, b in zip(*_merged(variable, starts, ends), strict=True)]
    return np.concatenate([np.zeros(0), *pieces]).astype(int)


@dataclass(frozen=True)
class _Profile:
    """Values of a variable in rising order, shaped (context, value, element), and the log density there."""

    values: np.ndarray
    logs: np.ndarray
    log_sizes: np.ndarray  # Of the largest Deterministic, which may weigh the tail.


class _Survey:
    """The factors that touch each element of a variable, as all its elements move together."""

    def __init__(self, variable: Variable, graph: FactorGraph, contexts: Values, budget: Budget) -> None:
        self._variable, self._budget, self._limits = variable, budget, _limits(variable)
        factors = nodes.join([factor.node for factor in graph.touching([variable])])
        sizes = [
            stable_log(node) for node in graph.deterministics.values() if variable.coordinate in node.inputs
        ]
        self._program = Program([factors, nodes.join([nodes.constant([0.0]), *sizes])])
        self._members = sparse.csr_array(dependence([factors], [variable.coordinate])[0], dtype=float)
        count = max(2, int(_SURVEY_WORK / (len(LADDER) * 2 * (_PEAKS + 2) * self._program.work)))
        self._contexts = {node: x[:count] for node, x in contexts.items() if node is not variable.coordinate}
        own = nodes.flat(contexts[variable.coordinate])[:count].astype(float)
        offsets = np.append(-LADDER[:0:-1], LADDER)
        rungs = np.unique(np.clip(offsets + np.clip(0, *self._limits), *self._limits))
        ladder = self._profile(np.broadcast_to(rungs[:, None], (len(own), len(rungs), own.shape[2])))
        centres = np.concatenate([own, self._peaks(ladder)], axis=1)
        around = [self._profile(centres[:, [i]] + offsets[:, None]) for i in range(centres.shape[1])]
        self._profiles = [ladder, *around]
        self.has_mass = any((profile.logs > -np.inf).any() for profile in self._profiles)

    def is_within(self, known: np.ndarray) -> bool:
        """Return whether some states hold all the mass, down to a depth that a new survey would well pass."""
        starts, ends = _merged(self._variable, *self._stretches(_DEPTHS[1], 2, margin=0))
        inside = np.searchsorted(known, ends, "right") - np.searchsorted(known, starts)
        return bool((inside == ends - starts + 1).all())

    def states(self, known: np.ndarray, most: int, *, tilted: bool) -> np.ndarray:
        """Return some known states, and those that have mass, as deep as leaves at most so many."""
        for depth in _DEPTHS:
            for power in (2, 0) if tilted else (0,):
                starts, ends = _merged(self._variable, *self._stretches(depth, power))
                inside = np.searchsorted(known, ends, "right") - np.searchsorted(known, starts)
                if len(known) + (ends - starts + 1 - inside).sum() <= most:
                    return np.union1d(known, _covered(self._variable, starts, ends))
        if len(known):
            return known
        ladder = self._profiles[-_PEAKS]
        best = ladder.values.ravel()[ladder.logs.argmax(keepdims=True).ravel()]
        return _covered(self._variable, best - most // 2, best + most // 2)

    def _stretches(self, depth: float, power: int, margin: int = _MARGIN) -> tuple[np.ndarray, np.ndarray]:
        """Return intervals that hold the density, and its product with a power of the Deterministics."""
        starts, ends = [], []
        for tilt in {0, power}:
            heights = [p.logs + tilt * np.minimum(p.log_sizes, _LARGEST_LOG) for p in self._profiles]
            tops = np.max([each.max(axis=(0, 1)) for each in heights], axis=0)
            for profile, logs in zip(self._profiles, heights, strict=True):
                is_heavy = (logs > tops - depth) & (profile.logs > -np.inf)
                is_joined = is_heavy[:, :-1] & is_heavy[:, 1:]
                starts += [profile.values[is_heavy] - margin, profile.values[:, :-1][is_joined]]
                ends += [profile.values[is_heavy] + margin, profile.values[:, 1:][is_joined]]
        return np.concatenate(starts), np.concatenate(ends)

    def _peaks(self, ladder: _Profile) -> np.ndarray:
        """Return the best few local peaks of each ladder, shaped (context, peak, element)."""
        logs = np.pad(ladder.logs, [(0, 0), (1, 1), (0, 0)], constant_values=-np.inf)
        is_peak = (logs[:, 1:-1] > logs[:, :-2]) & (logs[:, 1:-1] >= logs[:, 2:])
        rungs = np.argsort(-np.where(is_peak, ladder.logs, -np.inf), axis=1, kind="stable")[:, :_PEAKS]
        last = ladder.values.shape[1] - 1
        low, best, high = (
            np.take_along_axis(ladder.values, np.clip(rungs + k, 0, last), 1) for k in (-1, 0, 1)
        )
        for _ in range(_MOST_ROUNDS):
            if (high - low).max() <= 2:
                break
            trials = np.sort(np.concatenate([np.linspace(low, high, _TRIALS).round(), best[None]]), axis=0)
            flat = trials.swapaxes(0, 1).reshape(len(low), -1, low.shape[2])
            heights = self._profile(flat).logs.reshape(len(low), len(trials), *low.shape[1:]).swapaxes(0, 1)
            best = np.take_along_axis(trials, heights.argmax(axis=0)[None], 0)[0]
            step = np.ceil((high - low) / (_TRIALS - 1))
            low, high = np.maximum(low, best - step), np.minimum(high, best + step)
        return best

    def _profile(self, values: np.ndarray) -> _Profile:
        values, coordinate = np.clip(values, *self._limits), self._variable.coordinate
        logs, log_sizes = np.empty(values.shape), np.empty((*values.shape[:2], 1))
        for batch in self._budget.batches(values.shape[1], len(values) * self._program.width):
            probes = values[:, batch].astype(int).reshape(len(values), -1, *coordinate.shape)
            terms, sizes = self._program({**self._contexts, coordinate: probes})
            totals = terms.reshape(-1, terms.shape[2]) @ self._members
            logs[:, batch] = totals.reshape(*terms.shape[:2], -1)
            log_sizes[:, batch] = np.fmax.reduce(sizes, axis=2, keepdims=True)
        return _Profile(values, np.nan_to_num(logs, nan=-np.inf, posinf=-np.inf, neginf=-np.inf), log_sizes)


def too_many_states(variable: Variable, graph: FactorGraph) -> Intractable:
    return Intractable(
        f"{variable.name} has mass on more than {_most_states(variable, graph):,} values, or its "
        f"posterior is improper; bound it or make it continuous. {INSTEAD}"
    )
