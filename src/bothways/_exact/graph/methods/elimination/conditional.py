"""The posterior of summed variables, as a product of one conditional law for each element."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import prod

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import kernels, nodes
from bothways._exact.graph.expr.nodes import Node, Values
from bothways._exact.graph.methods.elimination.convolution import Offsets, total_probabilities
from bothways._exact.graph.methods.elimination.forward import normalised, sum_out
from bothways._exact.graph.methods.elimination.stages import Schedule
from bothways._exact.graph.methods.elimination.tables import Elements, impossible_first
from bothways._exact.graph.model.factor_graph import GraphVariable
from bothways._exact.graph.protocol import Conditional

# Takes log probabilities shaped (row, state), and an array of rows. Returns a state for each of those rows.
Choose = Callable[[np.ndarray, np.ndarray], np.ndarray]

_DRAW_COPIES = 4  # The arrays, each as large as the draws, that the search for their states holds at once.


class SummedConditional(Conditional):
    """The sum over all the elements, and all that a pass back through the tree gives.

    Parameters
    ----------
    unary
        For each variable, the log factors of its single elements, shaped (point, state, element).
    stacks
        The schedule's other stacks, which follow those.
    """

    def __init__(
        self,
        elements: Elements,
        schedule: Schedule,
        unary: Mapping[GraphVariable, np.ndarray],
        stacks: Sequence[np.ndarray],
        budget: Budget,
    ) -> None:
        self._elements, self._schedule, self._unary, self._budget = elements, schedule, unary, budget
        self._point_count = len(unary[elements.variables[0]])
        self._first_message = len(unary) + len(stacks)
        self._forward = sum_out(schedule, [*unary.values(), *stacks], self._point_count, budget)
        self._log_total = self._add_the_rest(stacks)

    @property
    def log_normaliser(self) -> np.ndarray:
        return np.where(self._log_total == np.inf, np.nan, self._log_total)[:, None]

    @cached_property
    def typical(self) -> Values:
        """Each element's likeliest state given those chosen before it, so the whole is possible."""
        return self._choose_states(1, lambda logs, rows: logs.argmax(axis=1)[rows])

    def sample(self, rng: np.random.Generator, count: int) -> Values:
        self._budget.hold(_DRAW_COPIES * self._point_count * count * len(self._elements.sizes), "these draws")
        return self._choose_states(count, lambda logs, rows: _draw_states(logs, rows, rng))

    def log_density(self, values: Values) -> np.ndarray:
        point = np.arange(self._point_count)[:, None, None]
        total = np.where(np.isfinite(self._log_total), 0.0, self.log_normaliser[:, 0])[:, None]
        parts = []
        for variable, states in self._elements.values.items():
            value, free = nodes.flat(values[variable.coordinate]), self._free(variable)
            index = np.minimum(np.searchsorted(states, value), len(states) - 1)
            total = total + np.where((states[index] == value).all(axis=2), 0.0, -np.inf)
            total = total + self._log_unary[variable][point, index[:, :, free], free].sum(axis=2)
            parts.append(index)
        indices = kernels.concatenate(*parts)
        for stage, logs in zip(self._schedule.stages, self._log_conditionals, strict=True):
            clique_states = [indices[:, :, members] for members in stage.cliques.T]
            total = total + logs[point, *clique_states, np.arange(len(stage.cliques))].sum(axis=2)
        return total

    def log_probabilities(self, sources: tuple[Node, ...], elements: np.ndarray) -> np.ndarray:
        owners = {variable.value: variable for variable in self._elements.variables}
        numbers = np.arange(len(self._elements.sizes))
        chosen = np.concatenate([numbers[self._elements.span(owners[source])] for source in sources])[
            elements
        ]
        sizes = self._elements.sizes[chosen].tolist()
        self._budget.hold(self._point_count * prod(sizes), "the joint law of these elements")
        if self._schedule.is_linked[chosen].sum() > 1:
            # The number of a joint state is a total, to which each element adds its state times its stride.
            offsets = {e: np.arange(sizes[i]) * prod(sizes[i + 1 :]) for i, e in enumerate(chosen.tolist())}
            with np.errstate(divide="ignore"):
                return np.log(self.total_probabilities(offsets))
        logs = np.zeros((self._point_count, 1))
        for variable, position in map(self._elements.locate, chosen.tolist()):
            logs = logs[:, :, None] + self.log_marginals[variable][:, None, :, position]
            logs = logs.reshape(self._point_count, -1)
        return logs

    @cached_property
    def log_marginals(self) -> Mapping[GraphVariable, np.ndarray]:
        """The log probability of each state of each variable, shaped (point, state, element)."""
        if not (stages := self._schedule.stages):
            return self._log_unary
        marginals = [
            self._log_unary[variable].copy() if len(self._free(variable)) else np.empty(logs.shape)
            for variable, logs in self._unary.items()
        ]
        # The joint law of each bucket's neighbours.
        around = [np.ones((self._point_count, *stage.shape[:-1], len(stage.cliques))) for stage in stages]
        for stage in reversed(range(len(stages))):
            self._budget.tick()
            beliefs = self._forward.laws(stage) * around.pop()[..., None, :]
            for feed in stages[stage].feeds:
                if feed.stack >= self._first_message:
                    around[feed.stack - self._first_message][..., feed.rows] = feed.marginals(beliefs)
                elif feed.stack < len(marginals):
                    with np.errstate(divide="ignore"):
                        marginals[feed.stack][..., feed.rows] = np.log(feed.marginals(beliefs))
        return dict(zip(self._unary, marginals, strict=True))

    def total_probabilities(self, offsets: Offsets) -> np.ndarray:
        """Return the law of a total to which some elements add their offsets, shaped (point, total)."""
        return total_probabilities(
            self._schedule.tree, self._log_law, offsets, self._point_count, self._budget
        )

    def _log_law(self, element: int) -> np.ndarray:
        """Return an element's conditional law, shaped (point, a state of each neighbour..., state)."""
        if element in self._schedule.places:
            stage, row = self._schedule.places[element]
            return self._log_conditionals[stage][..., row]
        variable, position = self._elements.locate(element)
        return self._log_unary[variable][..., position]

    def _free(self, variable: GraphVariable) -> np.ndarray:
        """Return the flat positions of a variable's elements that are not linked."""
        return np.flatnonzero(~self._schedule.is_linked[self._elements.span(variable)])

    @np.errstate(all="ignore")
    def _add_the_rest(self, stacks: Sequence[np.ndarray]) -> np.ndarray:
        """Return the log total at each point, with what no bucket takes. It is +inf where it is undefined."""
        total = self._forward.log_total + sum(stack.sum(axis=1) for stack in stacks if stack.ndim == 2)
        for variable, logs in self._unary.items():
            free = self._free(variable)
            logs = logs if len(free) == logs.shape[2] else logs[..., free]
            total += nodes.log_sum_exp(impossible_first(logs), (1,)).sum(axis=1)
        return impossible_first(total)

    @cached_property
    def _log_unary(self) -> dict[GraphVariable, np.ndarray]:
        """The laws of the elements that are not linked, shaped (point, state, element)."""
        return {variable: normalised(impossible_first(logs)) for variable, logs in self._unary.items()}

    @cached_property
    def _log_conditionals(self) -> list[np.ndarray]:
        """The laws of each stage's elements, shaped (point, a state of each neighbour..., state, bucket)."""
        return [self._forward.log_laws(stage) for stage in range(len(self._schedule.stages))]

    def _choose_states(self, count: int, choose: Choose) -> Values:
        """Return values shaped (point, count, ...). The elements summed out last are chosen first."""
        elements, points = self._elements, self._point_count
        point = np.broadcast_to(np.arange(points)[:, None], (points, count))
        indices = np.empty((len(elements.sizes), points, count), np.intp)

        def chosen(logs: np.ndarray, cases: np.ndarray, columns: np.ndarray) -> np.ndarray:
            """Return states for some positions on the last axis, in cases that run over the first axes."""
            return choose(
                logs.mT.reshape(-1, logs.shape[-2]), cases * logs.shape[-1] + columns[:, None, None]
            )

        for variable, logs in self._log_unary.items():
            free = self._free(variable)
            indices[elements.starts[variable] + free] = chosen(logs, point, free)
        for stage, logs in zip(self._schedule.stages[::-1], self._log_conditionals[::-1], strict=True):
            self._budget.tick()
            cases = point
            for neighbours, size in zip(stage.cliques.T[:-1], stage.shape, strict=False):
                cases = cases * size + indices[neighbours]
            indices[stage.cliques[:, -1]] = chosen(logs, cases, np.arange(len(stage.cliques)))

        values = {}
        for variable, states in elements.values.items():
            drawn = states[np.moveaxis(indices[elements.span(variable)], 0, 2)]
            values[variable.coordinate] = drawn.reshape(points, count, *variable.value.shape)
        return values


def _draw_states(logs: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a state from each of some rows of log probabilities, by a binary search of all of them at once."""
    size = logs.shape[1]
    cumulative = np.exp(logs).cumsum(axis=1)
    cumulative = (cumulative / cumulative[:, -1:]).ravel()
    uniform, first = rng.random(rows.shape), rows * size
    # The state drawn is the count of running totals at or below the uniform, so it never has zero mass.
    state = np.zeros(rows.shape, np.intp)
    for bit in reversed(range((size - 1).bit_length())):
        last_passed = np.minimum(state + (2**bit - 1), size - 1)
        state += (cumulative[first + last_passed] <= uniform) * 2**bit
    return state
