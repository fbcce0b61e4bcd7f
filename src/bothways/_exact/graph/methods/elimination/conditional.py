"""The posterior of summed variables, as a product of one conditional law for each element."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import prod

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Values
from bothways._exact.graph.methods.elimination.convolution import Offsets, total_probabilities
from bothways._exact.graph.methods.elimination.tables import Elements, impossible_first
from bothways._exact.graph.methods.elimination.tree import Bucket, Tree
from bothways._exact.graph.model.factor_graph import Variable
from bothways._exact.graph.protocol import Conditional

# Takes log probabilities shaped (row, state), and an array of rows. Returns a state for each of those rows.
Choose = Callable[[np.ndarray, np.ndarray], np.ndarray]

_DRAW_COPIES = 4  # The arrays, each as large as the draws, that the search for their states holds at once.


class SummedConditional(Conditional):
    """The forward pass of the sum, and all that the backward pass gives.

    Parameters
    ----------
    unary
        For each variable, the log factors of its single elements, shaped (point, element, state).
    joint_tables
        A log table for each of the tree's scopes, shaped (point or 1, state, ...).
    """

    def __init__(
        self,
        elements: Elements,
        tree: Tree,
        unary: Mapping[Variable, np.ndarray],
        joint_tables: Sequence[np.ndarray],
        budget: Budget,
    ) -> None:
        self._elements, self._tree, self._unary, self._budget = elements, tree, unary, budget
        self._point_count = len(unary[elements.variables[0]])
        self._products: dict[int, np.ndarray] = {}  # Of each bucket, shaped (point, clique's states...).
        self._log_total = self._sum_out(joint_tables)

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
        point = np.arange(self._point_count)[:, None]
        total = np.where(np.isfinite(self._log_total), 0.0, self.log_normaliser[:, 0])[:, None]
        indices = {}
        for variable, states in self._elements.values.items():
            value = nodes.flat(values[variable.coordinate])
            index = indices[variable] = np.minimum(np.searchsorted(states, value), len(states) - 1)
            total = total + np.where((states[index] == value).all(axis=2), 0.0, -np.inf)
            free = np.flatnonzero(~self._is_linked[self._elements.span(variable)])
            total = total + self._log_unary[variable][point[..., None], free, index[:, :, free]].sum(axis=2)
        for element, bucket in self._tree.buckets.items():
            places = map(self._elements.locate, bucket.clique)
            clique_states = [indices[variable][:, :, position] for variable, position in places]
            total = total + self._log_conditionals[element][point, *clique_states]
        return total

    def log_probabilities(self, sources: tuple[Node, ...], elements: np.ndarray) -> np.ndarray:
        owners = {variable.value: variable for variable in self._elements.variables}
        numbers = np.arange(len(self._elements.sizes))
        chosen = np.concatenate([numbers[self._elements.span(owners[source])] for source in sources])[
            elements
        ]
        sizes = self._elements.sizes[chosen].tolist()
        self._budget.hold(self._point_count * prod(sizes), "the joint law of these elements")
        if self._is_linked[chosen].sum() > 1:
            # The number of a joint state is a total, to which each element adds its state times its stride.
            offsets = {e: np.arange(sizes[i]) * prod(sizes[i + 1 :]) for i, e in enumerate(chosen.tolist())}
            with np.errstate(divide="ignore"):
                return np.log(self.total_probabilities(offsets))
        logs = np.zeros((self._point_count, 1))
        for variable, position in map(self._elements.locate, chosen.tolist()):
            logs = logs[:, :, None] + self.log_marginals[variable][:, position, None, :]
            logs = logs.reshape(self._point_count, -1)
        return logs

    @cached_property
    def log_marginals(self) -> Mapping[Variable, np.ndarray]:
        """The log probability of each state of each variable, shaped (point, element, state)."""
        if not self._tree.buckets:
            return self._log_unary
        marginals = {variable: logs.copy() for variable, logs in self._log_unary.items()}
        of_neighbours: dict[int, np.ndarray] = {}  # The joint law of each waiting bucket's neighbours.
        for element, bucket in reversed(self._tree.buckets.items()):
            self._budget.tick()
            belief = np.exp(self._log_conditionals[element])
            if bucket.neighbours:
                belief *= of_neighbours.pop(element)[..., None]
            for child in bucket.children:
                of_neighbours[child] = _marginal(belief, bucket, self._tree.buckets[child].neighbours)
            variable, position = self._elements.locate(element)
            with np.errstate(divide="ignore"):
                marginals[variable][:, position] = np.log(_marginal(belief, bucket, [element]))
        return marginals

    def total_probabilities(self, offsets: Offsets) -> np.ndarray:
        """Return the law of a total to which some elements add their offsets, shaped (point, total)."""
        laws = dict(self._log_conditionals)
        for element in offsets.keys() - laws.keys():
            variable, position = self._elements.locate(element)
            laws[element] = self._log_unary[variable][:, position]
        return total_probabilities(self._tree, laws, offsets, self._point_count, self._budget)

    @np.errstate(all="ignore")
    def _sum_out(self, joint_tables: Sequence[np.ndarray]) -> np.ndarray:
        """Fill the buckets, and return the log total at each point, which is +inf where it is undefined."""
        total = np.zeros(self._point_count)
        for table, scope in zip(joint_tables, self._tree.scopes, strict=True):
            if not scope:
                total += table
        for variable, logs in self._unary.items():
            is_linked = self._is_linked[self._elements.span(variable)]
            free = logs[:, ~is_linked] if is_linked.any() else logs
            total += nodes.log_sum_exp(impossible_first(free), (2,)).sum(axis=1)

        messages: dict[int, np.ndarray] = {}
        for element, bucket in self._tree.buckets.items():
            self._budget.tick()
            variable, position = self._elements.locate(element)
            product = bucket.align(self._unary[variable][:, position], [element])
            for number in bucket.tables:
                product = product + bucket.align(joint_tables[number], self._tree.scopes[number])
            for child in bucket.children:
                product = product + bucket.align(messages.pop(child), self._tree.buckets[child].neighbours)
            product = self._products[element] = impossible_first(product)
            message = nodes.log_sum_exp(product, (product.ndim - 1,))
            if bucket.neighbours:
                messages[element] = message
            else:
                total += message
        return impossible_first(total)

    @cached_property
    def _is_linked(self) -> np.ndarray:
        is_linked = np.zeros(len(self._elements.sizes), bool)
        is_linked[self._tree.linked] = True
        return is_linked

    @cached_property
    def _log_unary(self) -> dict[Variable, np.ndarray]:
        """The laws of the elements that are not linked, shaped (point, element, state)."""
        return {variable: _normalised(impossible_first(logs)) for variable, logs in self._unary.items()}

    @cached_property
    def _log_conditionals(self) -> dict[int, np.ndarray]:
        """The law of each linked element, shaped (point, a state of each neighbour..., state)."""
        return {element: _normalised(product) for element, product in self._products.items()}

    def _choose_states(self, count: int, choose: Choose) -> Values:
        """Return values shaped (point, count, ...). The elements summed out last are chosen first."""
        elements, points = self._elements, self._point_count
        point = np.broadcast_to(np.arange(points)[:, None], (points, count))
        indices = np.empty((len(elements.sizes), points, count), np.intp)
        for variable, logs in self._log_unary.items():
            free = np.flatnonzero(~self._is_linked[elements.span(variable)])
            rows = point * variable.value.size + free[:, None, None]
            indices[elements.starts[variable] + free] = choose(logs.reshape(-1, logs.shape[2]), rows)
        for element, bucket in reversed(self._tree.buckets.items()):
            self._budget.tick()
            rows = point
            for neighbour, size in zip(bucket.neighbours, bucket.shape, strict=False):
                rows = rows * size + indices[neighbour]
            indices[element] = choose(self._log_conditionals[element].reshape(-1, bucket.shape[-1]), rows)

        values = {}
        for variable, states in elements.values.items():
            chosen = states[np.moveaxis(indices[elements.span(variable)], 0, 2)]
            values[variable.coordinate] = chosen.reshape(points, count, *variable.value.shape)
        return values


@np.errstate(all="ignore")
def _normalised(logs: np.ndarray) -> np.ndarray:
    """Return log probabilities along the last axis.

    A row that is impossible or undefined becomes uniform. It has no weight, and NaN would spread from it.
    """
    peak = logs.max(axis=-1, keepdims=True)
    shifted = np.where(np.isfinite(peak), logs - peak, 0.0)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def _marginal(belief: np.ndarray, bucket: Bucket, kept: Sequence[int]) -> np.ndarray:
    """Sum all but some elements out of probabilities that are shaped (point, clique's states...)."""
    return belief.sum(axis=tuple(1 + i for i, element in enumerate(bucket.clique) if element not in kept))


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
