"""The exact answers about a network: P(x | e) = P(x, e) / P(e), its marginals and its maximum.

Reference: Koller and Friedman, Probabilistic Graphical Models (2009), section 2.1.5.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from bothways._core.draws import Coords
from bothways._core.errors import BothwaysError, ImpossibleEvidence, listing, unknown
from bothways._core.text import for_stdout
from bothways._exact.answer import Answer
from bothways._exact.draws import sample_container
from bothways._exact.expectation import Expectation, LazyDraws
from bothways._exact.network import evidence, independence, text
from bothways._exact.network.draws import draw_states
from bothways._exact.network.memory import too_large
from bothways._exact.network.queries import ENGINES, NetworkQueries
from bothways._exact.network.states import NamedPoint
from bothways._exact.summary import Entry
from bothways._problems import values
from bothways._problems.events import Event, WrittenEvent, parse_event
from bothways._problems.frozen import FrozenDict, assign
from bothways._problems.network import (
    DEFAULT_MAX_BYTES,
    Network,
    VariableNames,
    disjoint_sets,
    evidence_text,
    known_variables,
    observed_indices,
    unchecked_copy,
)

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

_DRAW_BATCH = 2**20  # Cases drawn at once. Their working arrays take about 100 bytes each.
_BYTES_PER_RANKED = 400  # For each variable of each assignment: its entries, and an alternative that waits.


def solve_network(
    network: Network, *, method: str = "auto", max_bytes: float = DEFAULT_MAX_BYTES
) -> "NetworkExact":
    """Return the exact answers about a network, each of which is computed when first asked for.

    Parameters
    ----------
    network
        The network and its evidence.
    method
        "elimination", which "auto" chooses, or "enumeration" of the whole joint.
    max_bytes
        An answer that would need more memory than this raises ``TooLarge`` before any is allocated.
    """
    check_network_options(method, max_bytes)
    return NetworkExact(network, method, max_bytes)


def check_network_options(method: object, max_bytes: object) -> None:
    """Raise ``BothwaysError`` unless ``method`` names an engine and ``max_bytes`` is a positive number."""
    if not isinstance(method, str) or method not in ENGINES:
        raise unknown("method", method, ENGINES)
    if not (isinstance(max_bytes, int | Real) and cast(float, max_bytes) > 0):
        raise BothwaysError(f"max_bytes must be a positive number of bytes; got {max_bytes!r}")


@dataclass(frozen=True, eq=False, repr=False)
class NetworkExact(Answer):
    """The exact answers about a network, given its evidence.

    Each is computed when first asked for, and may then raise ``ImpossibleEvidence`` or ``TooLarge``.

    Attributes
    ----------
    problem
        The network that was solved, with its evidence.

    Examples
    --------
    >>> import bothways as bw
    >>> net = bw.Network(
    ...     states={"Rain": ["yes", "no"], "Wet": ["yes", "no"]},
    ...     parents={"Wet": ["Rain"]},
    ...     tables={"Rain": [0.2, 0.8], "Wet": [[0.9, 0.1], [0.1, 0.9]]},
    ... )
    >>> print(bw.solve(net.given(Wet="yes")))
    Exact posterior given Wet=yes
      Rain  yes 0.692308   no 0.307692
    log evidence -1.347074
    >>> prior = bw.solve(net)
    >>> round(prior.probability({"Rain": "yes"}, given={"Wet": "yes"}), 3)
    0.692
    >>> prior.joint("Rain", "Wet").values.round(2).tolist()
    [[0.18, 0.02], [0.08, 0.72]]
    >>> [states for states, probability in prior.most_probable(k=2)]
    [{'Rain': 'no', 'Wet': 'no'}, {'Rain': 'yes', 'Wet': 'yes'}]
    >>> prior.independent("Rain", "Wet")
    False
    >>> prior.refactor(["Wet", "Rain"]).parents["Rain"]
    ('Wet',)
    """

    problem: Network
    _method: str
    _max_bytes: float
    _queries: NetworkQueries = field(init=False)

    def __post_init__(self) -> None:
        assign(self, _queries=NetworkQueries(self.problem, self._method, self._max_bytes))

    @cached_property
    def posterior(self) -> Mapping[str, Mapping[str, float]]:
        """The probability of each state of each variable, observed ones included."""
        return self._queries.posterior

    @cached_property
    def log_evidence(self) -> float:
        """log P(evidence). Likelihoods count at the scale in which they were given."""
        return self._queries.log_evidence

    @property
    def log_evidence_error(self) -> float:
        """A bound on the numerical error of ``log_evidence``, in nats. The sum is finite and complete."""
        return 0.0

    @cached_property
    def map(self) -> Mapping[str, str]:
        """The most probable joint assignment of the unobserved variables; one of them, if there are ties."""
        states = self.problem.states
        return FrozenDict({name: states[name][self._map_indices[name]] for name in self._unobserved})

    @cached_property
    def map_log_probability(self) -> float:
        """log P(map, evidence)."""
        return math.fsum(self._log_entries(self._map_indices))

    def probability(self, event: WrittenEvent, *, given: WrittenEvent | None = None) -> float:
        """Return the posterior probability of an event, without building the joint of its variables.

        Parameters
        ----------
        event
            A dict from variables to states is "and". A list in place of a state is "one of", and a list
            of such dicts is "or".
        given
            A further condition, written in the same way. It raises ``ImpossibleEvidence`` if it cannot hold.

        Returns
        -------
        float
            P(event | given, evidence).
        """
        if event is None:
            raise BothwaysError('probability needs an event, such as {"Rain": "yes"}')
        target = parse_event(event, self.problem.states)
        engine = self._queries.engine
        with self._condition(given) as conditions:
            log_total = float(engine.log_joint([], conditions)) if conditions else self._queries.log_total
        try:
            log_joint = float(engine.log_joint([], [target, *conditions]))
        except ImpossibleEvidence:
            return 0.0
        return math.exp(min(log_joint - log_total, 0.0))

    def most_probable(self, *variables: str, k: int = 1) -> list[tuple[dict[str, str], float]]:
        """Return the ``k`` most probable joint assignments of some variables.

        Parameters
        ----------
        *variables
            The variables to assign; by default, all that are not observed. The others are summed out, not
            maximised.
        k
            How many assignments are wanted. Fewer come back if fewer are possible.

        Returns
        -------
        list of (dict, float)
            The state of each variable, and the posterior probability of those states. The most probable
            come first, and ties come in any order.
        """
        states = self.problem.states
        count = values.integer("k", k, least=1)
        names = self._distinct_names(variables) or self._unobserved
        count = min(count, math.prod(len(states[name]) for name in names))
        needed = _BYTES_PER_RANKED * count * len(names)
        if count > 1 and needed > self._max_bytes:
            raise too_large(f"the best {count:,} assignments", needed, self._max_bytes, advice="lower k")
        assignments = []
        for indices, log_joint in self._ranked(names, count):
            probability = math.exp(min(log_joint - self._queries.log_total, 0.0))
            assignments.append(({name: states[name][indices[name]] for name in names}, probability))
        return assignments

    def joint(self, *variables: str, given: WrittenEvent | None = None) -> "xarray.DataArray":
        """Return the joint posterior of some variables, as a table.

        Parameters
        ----------
        *variables
            The variables on the table's axes, in order.
        given
            A further condition, written as for ``probability``.

        Returns
        -------
        xarray.DataArray
            P(variables | given, evidence). Each axis is labelled by its variable's states.
        """
        import xarray

        names = self._distinct_names(variables)
        if not names:
            raise BothwaysError("joint needs at least one variable")
        with self._condition(given) as conditions:
            table = self._queries.joint(names, conditions)
        return xarray.DataArray(
            table, dims=names, coords={name: list(self.problem.states[name]) for name in names}
        )

    def sample(self, draws: int = 1000, chains: int = 4, seed: int | None = None) -> Any:
        """Return independent draws of the joint posterior, in the container that ``pm.sample`` returns.


        Parameters
        ----------
        draws, chains
            The draws in each chain, and the number of chains.
        seed
            The same seed gives the same draws.

        Returns
        -------
        xarray.DataTree or arviz.InferenceData
            Its ``posterior`` has the index of each unobserved variable's state, shaped (chain, draw).

        Raises
        ------
        TooLarge
            If the draws would not fit in memory.
        """
        return sample_container(
            self._draw, draws=draws, chains=chains, seed=seed, coords=Coords(), data_groups={}
        )

    def independent(self, first: VariableNames, second: VariableNames, *, given: VariableNames = ()) -> bool:
        """Test whether two sets of variables are independent in the posterior.

        Unlike ``Network.d_separated`` this reads the numbers, to a relative 1e-9, and counts the evidence.

        Parameters
        ----------
        first, second
            Each is a variable or a list of variables.
        given
            Further variables to condition on. The three sets must not overlap.

        Returns
        -------
        bool
            Whether the two sets are independent at every possible state of the variables ``given``.
        """
        left, right, conditions = (
            [name for name in group if name not in self._queries.engine.fixed]
            for group in disjoint_sets(self.problem, first, second, given)
        )
        logs = self._queries.log_joint(left + right + conditions)
        return independence.are_independent(logs, range(len(left)), range(len(left), len(left + right)))

    def refactor(self, order: Iterable[str]) -> Network:
        """Factorise the same joint distribution by the chain rule, in another order of the variables.

        Parameters
        ----------
        order
            Every variable, once.

        Returns
        -------
        Network
            It has the same joint and evidence. Each variable has as parents only those earlier ones that it
            depends on.
        """
        names = self._distinct_names(order)
        if missing := self.problem.states.keys() - set(names):
            raise BothwaysError(f"the order must list every variable; add {listing(sorted(missing))}")
        without_evidence = unchecked_copy(self.problem, evidence=FrozenDict(), likelihoods=FrozenDict())
        prior = NetworkQueries(without_evidence, self._method, self._max_bytes)
        return independence.refactored(self.problem, names, prior.log_joint)

    def expectation(self, function: Callable[[Mapping[str, Any]], Any]) -> Expectation:
        """Return the posterior mean of a function of the states, from exact draws, with a bound on its error.

        For an event, ``probability`` gives the exact figure, however rare the event is.

        Parameters
        ----------
        function
            It takes a mapping from each variable to its state in each draw, and returns a number, a truth
            value or an array for each draw. States go by name: ``point["Rain"] == "yes"``, or
            ``np.isin(point["Age"], ["young", "adult"])``. For numbers, use ``point["Rain"].indices``, or
            ``.astype(float)`` if the names are numbers. An unknown state is refused.

        Returns
        -------
        Expectation
            Its ``value``, and an absolute ``error`` that holds with 99.9% confidence.
        """
        if not callable(function):
            raise BothwaysError('expectation needs a function, such as lambda point: point["Rain"] == "yes"')
        return super().expectation(lambda point: function(NamedPoint(point, self.problem.states)))

    def plot(self, *variables: Any, var_names: VariableNames | None = None) -> "Figure":  # type: ignore[override]
        """Draw the graph with each variable's posterior, or some marginals alone.

        Parameters
        ----------
        *variables
            If any are named, the graph is cut down to their neighbourhood.
        var_names
            In place of the graph, a panel of bars for each of these variables, chosen as for ``summary``.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if var_names is None:
            from bothways._report.figures import pictures

            return pictures.plot(self.problem, self.posterior, variables)
        if variables:
            raise BothwaysError("name variables for a part of the graph, or var_names for bars, but not both")
        return super().plot(var_names)

    def _repr_html_(self) -> str:
        from bothways._report.figures import pictures

        return pictures.html(self.problem, self, super()._repr_html_)

    def __repr__(self) -> str:
        return f"<NetworkExact of {self.problem!r}>"

    def __str__(self) -> str:
        hidden = {name: row for name, row in self.posterior.items() if name not in self.problem.evidence}
        return for_stdout(text.table(self.problem, hidden, self.log_evidence, most_rows=text.PRINTED_ROWS))

    def _heading(self) -> list[str]:
        return [text.title(self.problem)]

    def _notes(self) -> list[str]:
        return [f"log evidence {self.log_evidence:.7g}"]

    def _shown(self) -> list[Entry]:
        return self._entries(self._unobserved)

    @property
    def _unobserved(self) -> list[str]:
        return [name for name in self.problem.states if name not in self.problem.evidence]

    @property
    def _variables(self) -> list[str]:
        return list(self.problem.states)

    def _entries(self, names: Sequence[str]) -> list[Entry]:
        states, observed = self.problem.states, self.problem.evidence
        is_everything = states.keys() <= {*names, *observed}
        posterior = self.posterior if is_everything else self._marginals(names)
        method = "enumeration" if self._method == "enumeration" else "elimination"
        return [Entry.of_states(name, posterior[name], method) for name in names]

    def _point(self, rng: np.random.Generator, count: int, cluster: int) -> LazyDraws:
        observed = {
            name: np.broadcast_to(state, count) for name, state in observed_indices(self.problem).items()
        }
        return LazyDraws.of(self._draw(rng, count) | observed)

    def _draw(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        """Return the state indices of the unobserved variables, each shaped (count,)."""
        states, observed = self.problem.states, self.problem.evidence
        # Signed integers, so that a difference of two draws does not wrap round.
        drawn = {
            name: np.empty(count, np.min_scalar_type(-len(labels)))
            for name, labels in states.items()
            if name not in observed
        }
        for start in range(0, count, _DRAW_BATCH):
            batch = draw_states(self.problem, min(_DRAW_BATCH, count - start), rng, self._max_bytes)
            for name, indices in drawn.items():
                indices[start : start + _DRAW_BATCH] = batch[name]
        return drawn

    def _log_entries(self, states: Mapping[str, Any]) -> Iterator[Any]:
        """Yield the logarithm of each factor of P(x, evidence), given the state indices of every variable."""
        network = self.problem
        for name in network.states:
            yield evidence.log_entries(network, name, states)
        for name, weights in network.likelihoods.items():
            yield np.log(np.take(weights, states[name]))

    def _log_posterior(self, points: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return log P(x | evidence) at state indices of the unobserved variables, each shaped (point,)."""
        with np.errstate(divide="ignore"):
            terms = self._log_entries({**observed_indices(self.problem), **points})
            return np.atleast_1d(sum(terms) - self.log_evidence)

    @cached_property
    def _map_indices(self) -> dict[str, int]:
        return self._ranked(self.problem.variables, 1)[0][0]

    def _ranked(self, names: Sequence[str], count: int) -> list[tuple[dict[str, int], float]]:
        return self._queries.ranked(names, count)

    def _marginals(self, names: Collection[str]) -> Mapping[str, Mapping[str, float]]:
        return self._queries.marginals(names)

    def _pair_joints(self, pairs: Iterable[Sequence[str]]) -> list[np.ndarray]:
        return self._queries.pair_joints(pairs)

    @contextmanager
    def _condition(self, given: WrittenEvent | None) -> Iterator[list[Event]]:
        """Yield a condition as a list of no event or one, and name it in the error if it is impossible."""
        conditions = [] if given is None else [parse_event(given, self.problem.states, argument="given")]
        try:
            yield conditions
        except ImpossibleEvidence:
            self._queries.log_total  # noqa: B018 (This raises if the evidence is impossible by itself.)
            advice = "; change it or the tables"
            if observed := evidence_text(self.problem):
                advice = (
                    f": it contradicts the evidence {observed}; to replace evidence, solve network.given(...)"
                )
            raise ImpossibleEvidence(
                f"the condition {conditions[0].text} has probability 0{advice}"
            ) from None

    def _distinct_names(self, variables: Iterable[str]) -> list[str]:
        """Return some variables' names as a list. One that is unknown or repeated is refused."""
        names = known_variables(self.problem, variables)
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise BothwaysError(f"{listing(repeated)} is listed twice; give each variable once")
        return names
