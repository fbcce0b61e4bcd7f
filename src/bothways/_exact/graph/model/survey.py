"""Where a count has mass, given some points of the other variables.

The count is tried on a geometric ladder of values, so that a valley does not end it, and at each root of the
graph's margins, so that a narrow window is not stepped over. Each local peak is closed in on. A density that
may rise and fall without end, as one with a remainder does, is also tried at every integer of a long stretch.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.margins import Margin, find_landmarks, is_ragged, margins
from bothways._exact.graph.expr.nodes import Program, Values
from bothways._exact.graph.expr.scalars import stable_log
from bothways._exact.graph.model.factor_graph import FactorGraph, GraphVariable

# The ladder's rungs are every integer up to 32, and then about a tenth apart.
_FARTHEST = 2.0**44
LADDER = np.unique(np.append(np.arange(32), np.geomspace(32, _FARTHEST, 280).round()))
_OFFSETS = np.append(-LADDER[:0:-1], LADDER)
# So many peaks of each ladder are closed in on, by trying so many values a round.
_PEAKS, _TRIALS, _MOST_ROUNDS = 3, 9, 24
# A survey has as many contexts as this much work pays for, and at least two.
_SURVEY_WORK = 5e7
# So many roots are followed, of the margins that take no more than this work at one value.
_MOST_ROOTS, _MARGIN_WORK = 64, 1e4
# Near this number, neighbouring doubles are neighbouring integers.
_UNIT_SPACING = 1.5 * 2.0**52
# A ragged density is tried at as many integers on either side as this much work pays for, within limits.
_SWEEP_WORK, _SHORTEST_SWEEP, _LONGEST_SWEEP = 1e8, 2**8, 2**18
# A sweep has so many contexts. What lies in its outer quarters may go on beyond it.
_SWEEP_CONTEXTS, _INNER_SHARE = 2, 0.5
_LARGEST_LOG = 700.0


@dataclass(frozen=True)
class _Profile:
    """Values of a variable in rising order, shaped (context, value, element), and the log density there."""

    values: np.ndarray
    logs: np.ndarray
    log_sizes: np.ndarray  # Of the largest Deterministic, which may weigh the tail.


def limits(variable: GraphVariable) -> tuple[float, float]:
    """Return the least and the greatest value that any element may have."""
    if not variable.value.size:
        return 0.0, 0.0
    return float(variable.support.low.min()), float(variable.support.high.max())


class FactorSurvey:
    """The factors that touch each element of a variable, as all its elements move together.

    ``contexts`` has points of every coordinate, shaped (context, 1, ...). The first are preferred.
    """

    def __init__(self, variable: GraphVariable, graph: FactorGraph, contexts: Values, budget: Budget) -> None:
        self._coordinate, self._limits, self._budget = variable.coordinate, limits(variable), budget
        touching = [factor.node for factor in graph.touching([variable])]
        functions = [node for node in graph.deterministics.values() if self._coordinate in node.inputs]
        factors = nodes.join(touching)
        self._program = Program([factors, nodes.join([nodes.constant([0.0]), *map(stable_log, functions)])])
        self._members = sparse.csr_array(dependence([factors], [self._coordinate])[0], dtype=float)
        count = max(2, int(_SURVEY_WORK / (len(_OFFSETS) * (_PEAKS + 2) * self._program.work)))
        self._contexts = {node: x[:count] for node, x in contexts.items()}
        current = nodes.flat(self._contexts[self._coordinate]).astype(float)

        rungs = np.union1d(_OFFSETS + np.clip(0, *self._limits), current[0, 0, 0] + _OFFSETS)
        rungs = np.unique(np.clip(rungs, *self._limits))
        rungs = np.union1d(rungs, self._landmarks(margins(touching, [self._coordinate], graph.smooth), rungs))
        ladder = self._profile(np.broadcast_to(rungs[:, None], (len(current), len(rungs), current.shape[2])))
        centres = np.concatenate([current, self._peaks(ladder)], axis=1)
        self._profiles = [ladder]
        self._profiles += [
            self._profile(centres[:, [i]] + _OFFSETS[:, None]) for i in range(centres.shape[1])
        ]
        self.is_ragged = is_ragged(touching, [self._coordinate], graph.smooth)
        if self.is_ragged:
            self._profiles.append(self._sweep(current[:_SWEEP_CONTEXTS]))

    @property
    def has_mass(self) -> bool:
        return any((profile.logs > -np.inf).any() for profile in self._profiles)

    @property
    def best(self) -> float:
        """The value with the highest density."""
        profile = max(self._profiles, key=lambda each: each.logs.max())
        return float(profile.values.flat[profile.logs.argmax()])

    @property
    def is_rising(self) -> bool:
        """Whether the density is highest at the far end of the ladder."""
        return abs(self.best) >= _FARTHEST and self.best not in self._limits

    def has_unswept_mass(self, depth: float) -> bool:
        """Return whether a ragged density has mass, down to some depth, near or past the sweep's ends."""
        if not self.is_ragged:
            return False
        swept = self._profiles[-1].values
        first, last = swept[:, 0].min(), swept[:, -1].max()
        outer = (1 - _INNER_SHARE) * (swept.shape[1] // 2)
        starts, ends = self.stretches(depth, power=0)
        is_open_below, is_open_above = first > self._limits[0], last < self._limits[1]
        return bool(
            (is_open_below and (starts < first + outer).any())
            or (is_open_above and (ends > last - outer).any())
        )

    def stretches(self, depth: float, power: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the starts and ends of intervals, which may overlap, that hold the mass down to some depth.

        They also hold its product with a power of the Deterministics.
        """
        starts, ends = [], []
        for tilt in {0, power}:
            heights = [p.logs + tilt * np.minimum(p.log_sizes, _LARGEST_LOG) for p in self._profiles]
            tops = np.max([each.max(axis=(0, 1)) for each in heights], axis=0)
            for profile, logs in zip(self._profiles, heights, strict=True):
                is_heavy = (logs >= tops - depth) & (profile.logs > -np.inf)
                steps = np.diff(np.moveaxis(is_heavy, 1, 2).astype(np.int8), prepend=0, append=0)
                values = np.moveaxis(profile.values, 1, 2)
                starts.append(values[steps[..., :-1] > 0])
                ends.append(values[steps[..., 1:] < 0])
        return np.concatenate(starts), np.concatenate(ends)

    def _landmarks(self, candidates: list[Margin], rungs: np.ndarray) -> np.ndarray:
        """Return the integers on both sides of each root of some margins, in the first context."""
        work = np.cumsum([Program([margin.node]).work for margin in candidates])
        chosen = candidates[: np.searchsorted(work, _MARGIN_WORK)]
        context = {node: x[:1] for node, x in self._contexts.items()}

        def values_at(places: np.ndarray) -> Values:
            counts = np.clip(places - _UNIT_SPACING, *self._limits).astype(int)
            ones = np.ones((1, *self._coordinate.shape), int)
            return {**context, self._coordinate: np.multiply.outer(counts, ones)}

        return find_landmarks(chosen, values_at, rungs + _UNIT_SPACING, _MOST_ROOTS).places - _UNIT_SPACING

    def _sweep(self, centres: np.ndarray) -> _Profile:
        """Return the density at every integer near some values, which are shaped (context, 1, element)."""
        affordable = _SWEEP_WORK / (2 * len(centres) * self._program.work)
        reach = int(np.clip(affordable, _SHORTEST_SWEEP, _LONGEST_SWEEP))
        lowest = np.maximum(centres - reach, self._limits[0])
        return self._profile(lowest + np.arange(2 * reach + 1)[:, None])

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
        """Return the density at values shaped (context, value, element), in as many contexts as they have."""
        values, coordinate = np.clip(values, *self._limits), self._coordinate
        contexts = {node: x[: len(values)] for node, x in self._contexts.items()}
        logs, log_sizes = np.empty(values.shape), np.empty((*values.shape[:2], 1))
        for batch in self._budget.batches(values.shape[1], len(values) * self._program.width):
            probes = values[:, batch].astype(int).reshape(len(values), -1, *coordinate.shape)
            terms, sizes = self._program({**contexts, coordinate: probes})
            totals = terms.reshape(-1, terms.shape[2]) @ self._members
            logs[:, batch] = totals.reshape(*terms.shape[:2], -1)
            log_sizes[:, batch] = np.fmax.reduce(sizes, axis=2, keepdims=True)
        return _Profile(values, np.nan_to_num(logs, nan=-np.inf, posinf=-np.inf, neginf=-np.inf), log_sizes)
