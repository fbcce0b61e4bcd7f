"""The exact answers about a network: P(x | e) = P(x, e) / P(e), its marginals and its maximum.

Reference: Koller and Friedman, Probabilistic Graphical Models (2009), section 2.1.5.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from numbers import Real
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from bothways._core.draws import Coords
from bothways._core.errors import BothwaysError, ImpossibleEvidence, listing, unknown
from bothways._core.text import for_stdout
from bothways._exact.answer import Answer
from bothways._exact.draws import sample_container
from bothways._exact.expectation import Expectation, Point
from bothways._exact.network import chains, evidence, independence, text
from bothways._exact.network.draws import draw_states
from bothways._exact.network.elimination import Elimination
from bothways._exact.network.enumeration import Enumeration
from bothways._exact.network.memory import too_large
from bothways._exact.network.states import NamedPoint
from bothways._exact.summary import Entry
from bothways._problems import values
from bothways._problems.events import Event, Written, parsed
from bothways._problems.frozen import FrozenDict, assign
from bothways._problems.network import (
    DEFAULT_MAX_BYTES,
    Names,
    Network,
    disjoint_sets,
    evidence_text,
    known_variables,
    observed_indices,
    unchecked_copy,
)

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

_ENGINES: dict[str, type[Elimination | Enumeration]] = {
    "auto": Elimination,
    "enumeration": Enumeration,
    "elimination": Elimination,
}
_MOST_ROWS = 20
_DRAW_BATCH = 2**20  # Cases drawn at once. Their working arrays take about 100 bytes each.
_BYTES_PER_RANKED = 400  # For each variable of each assignment: its entries, and an alternative that waits.


def solve_network(
    network: Network, *, method: str = "auto", max_bytes: float = DEFAULT_MAX_BYTES
) -> "NetworkExact":
    """The exact answers about a network, each computed when first asked for.

    Parameters
    ----------
    network
        The network and its evidence.
    method
        "elimination", which "auto" chooses, or "enumeration" of the whole joint.
    max_bytes
        An answer that would need more memory than this raises ``TooLarge`` before any is allocated.
    """
    checked_options(method, max_bytes)
    return NetworkExact(network, method, max_bytes)


def checked_options(method: object, max_bytes: object) -> None:
    """Refuse a method or a limit that is not one."""
    if not isinstance(method, str) or method not in _ENGINES:
        raise unknown("method", method, _ENGINES)
    if not (isinstance(max_bytes, int | Real) and cast(float, max_bytes) > 0):
        raise BothwaysError(f"max_bytes must be a positive number of bytes; got {max_bytes!r}")


@dataclass(frozen=True, eq=False, repr=False)
class NetworkExact(Answer):
    """The exact answers about a network, given its evidence.

    Any of them may raise ``ImpossibleEvidence`` or ``TooLarge``.

    Examples
    --------
    >>> net = Network(
    ...     states={"Rain": ["yes", "no"], "Wet": ["yes", "no"]},
    ...     parents={"Wet": ["Rain"]},
    ...     tables={"Rain": [0.2, 0.8], "Wet": [[0.9, 0.1], [0.1, 0.9]]},
    ... )
    >>> print(solve_network(net.given(Wet="yes")))
    Exact posterior given Wet=yes
      Rain  yes 0.692308   no 0.307692
    log evidence -1.347074
    """

    problem: Network
    _method: str
    _max_bytes: float
    _engine: Elimination | Enumeration = field(init=False)

    def __post_init__(self) -> None:
        fixed = evidence.fixed_states(self.problem)
        evidence.check_observed_families(self.problem, fixed)
        assign(self, _engine=_ENGINES[self._method](self.problem, fixed, self._max_bytes))

    @cached_property
    def posterior(self) -> Mapping[str, Mapping[str, float]]:
        """The probability of each state of each variable, observed ones included."""
        return self._marginals(self.problem.states)

    @cached_property
    def log_evidence(self) -> float:
        """log P(evidence). Likelihoods count at the scale in which they were given."""
        return self._log_total + evidence.log_scale(self.problem)

    @property
    def log_evidence_error(self) -> float:
        """A bound on the numerical error of ``log_evidence``, in nats. The sum is finite and complete."""
        return 0.0

    @cached_property
    def map(self) -> Mapping[str, str]:
        """The most probable joint assignment of the unobserved variables; one of them, if there are ties."""
        states, observed = self.problem.states, self.problem.evidence
        return FrozenDict({name: states[name][self._best[name]] for name in states if name not in observed})

    @cached_property
    def map_log_probability(self) -> float:
        """log P(map, evidence)."""
        return math.fsum(self._log_entries(self._best))

    def probability(self, event: Written, *, given: Written | None = None) -> float:
        """P(event | given, evidence). The joint of the event's variables is not built.

        Parameters
        ----------
        event
            A dict from variables to states is "and". A list in place of a state is "one of", and a list
            of such dicts is "or".
        given
            A further condition, written in the same way. It raises ``ImpossibleEvidence`` if it cannot hold.
        """
        if event is None:
            raise BothwaysError('probability needs an event, such as {"Rain": "yes"}')
        asked = parsed(event, self.problem.states)
        with self._condition(given) as conditions:
            total = float(self._engine.log_joint([], conditions)) if conditions else self._log_total
        try:
            return math.exp(min(float(self._engine.log_joint([], [asked, *conditions])) - total, 0.0))
        except ImpossibleEvidence:
            return 0.0

    def most_probable(self, *variables: str, k: int = 1) -> list[tuple[dict[str, str], float]]:
        """The ``k`` most probable assignments of some variables, each with its posterior probability.

        Parameters
        ----------
        *variables
            The others are summed out, not maximised. By default, all that are not observed.
        k
            How many are wanted. Fewer come back if fewer are possible. Ties come in any order.
        """
        states, count = self.problem.states, values.whole("k", k, least=1)
        names = self._each_once(variables) or [name for name in states if name not in self.problem.evidence]
        count = min(count, math.prod(len(states[name]) for name in names))
        if count > 1 and (needed := _BYTES_PER_RANKED * count * len(names)) > self._max_bytes:
            raise too_large(f"the best {count:,} assignments", needed, self._max_bytes, advice="lower k")
        return [
            ({name: states[name][best[name]] for name in names}, math.exp(min(score - self._log_total, 0.0)))
            for best, score in self._ranked(names, count)
        ]

    def joint(self, *variables: str, given: Written | None = None) -> "xarray.DataArray":
        """P(variables | given, evidence), with one labelled axis per variable.

        Parameters
        ----------
        *variables
            The axes, in order.
        given
            A further condition, written as for ``probability``.
        """
        import xarray

        names = self._each_once(variables)
        if not names:
            raise BothwaysError("joint needs at least one variable")
        with self._condition(given) as conditions:
            table = self._joint(names, conditions)
        return xarray.DataArray(
            table, dims=names, coords={name: list(self.problem.states[name]) for name in names}
        )

    def sample(self, draws: int = 1000, chains: int = 4, seed: int | None = None) -> Any:
        """Return independent draws of the joint posterior, in the container that ``pm.sample`` returns.

        Each variable that is not observed is given by the index of its state.

        Parameters
        ----------
        draws, chains
            The draws in each chain, and the number of chains.
        seed
            The same seed gives the same draws.

        Raises
        ------
        TooLarge
            If the draws would not fit in memory.
        """
        return sample_container(
            self._draw, draws=draws, chains=chains, seed=seed, coords=Coords(), data_groups={}
        )

    def independent(self, first: Names, second: Names, *, given: Names = ()) -> bool:
        """Whether two sets are independent in the posterior, for every state of the variables ``given``.

        Unlike ``Network.d_separated`` this reads the numbers, to a relative 1e-9, and counts the evidence.
        """
        left, right, known = (
            [name for name in group if name not in self._engine.fixed]
            for group in disjoint_sets(self.problem, first, second, given)
        )
        logs = self._log_joint(left + right + known)
        return independence.holds(logs, range(len(left)), range(len(left), len(left + right)))

    def refactor(self, order: Iterable[str]) -> Network:
        """The same joint and evidence, factorised by the chain rule in another order of the variables.

        Each variable keeps as parents only those earlier ones that it depends on.
        """
        names = self._each_once(order)
        if missing := self.problem.states.keys() - set(names):
            raise BothwaysError(f"the order must list every variable; add {listing(sorted(missing))}")
        prior = NetworkExact(
            unchecked_copy(self.problem, evidence=FrozenDict(), likelihoods=FrozenDict()),
            self._method,
            self._max_bytes,
        )
        return independence.refactored(self.problem, names, prior._log_joint)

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

    def plot(self, *variables: Any, var_names: Names | None = None) -> "Figure":  # type: ignore[override]
        """Return a matplotlib figure of the graph with each posterior, or of some marginals alone.

        Parameters
        ----------
        *variables
            The graph is cut down to their neighbourhood.
        var_names
            In place of the graph, a panel of bars for each of these variables, chosen as for ``summary``.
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
        return for_stdout(text.table(self.problem, hidden, self.log_evidence, most_rows=_MOST_ROWS))

    def _heading(self) -> list[str]:
        return [text.title(self.problem)]

    def _notes(self) -> list[str]:
        return [f"log evidence {self.log_evidence:.7g}"]

    def _shown(self) -> list[Entry]:
        return self._entries([name for name in self.problem.states if name not in self.problem.evidence])

    @property
    def _variables(self) -> list[str]:
        return list(self.problem.states)

    def _entries(self, names: Sequence[str]) -> list[Entry]:
        states, observed = self.problem.states, self.problem.evidence
        is_whole = states.keys() <= {*names, *observed}
        posterior = self.posterior if is_whole else self._marginals(names)
        method = "enumeration" if isinstance(self._engine, Enumeration) else "elimination"
        return [Entry.of_states(name, posterior[name], method) for name in names]

    def _point(self, rng: np.random.Generator, count: int, cluster: int) -> Point:
        observed = {
            name: np.broadcast_to(state, count) for name, state in observed_indices(self.problem).items()
        }
        return Point.of(self._draw(rng, count) | observed)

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
        """The logarithms of the factors of P(x, evidence), at the state indices of every variable."""
        network = self.problem
        for name in network.states:
            yield evidence.log_entries(network, name, states)
        for name, weights in network.likelihoods.items():
            yield np.log(np.take(weights, states[name]))

    def _log_posterior(self, points: Mapping[str, np.ndarray]) -> np.ndarray:
        """log P(x | evidence) at (n,) state indices of the unobserved variables."""
        with np.errstate(divide="ignore"):
            terms = self._log_entries({**observed_indices(self.problem), **points})
            return np.atleast_1d(sum(terms) - self.log_evidence)

    @cached_property
    def _best(self) -> dict[str, int]:
        return self._ranked(self.problem.variables, 1)[0][0]

    def _ranked(self, names: Sequence[str], count: int) -> list[tuple[dict[str, int], float]]:
        """The best few state indices of some variables and the fixed ones, scored as by the engine."""
        fixed = evidence.fixed_states(self.problem)
        found = list(islice(self._engine.best_first([name for name in names if name not in fixed]), count))
        if not found:
            raise evidence.impossible(self.problem)
        return [({**best, **fixed}, score) for best, score in found]

    @cached_property
    def _log_total(self) -> float:
        """The log evidence as the engine has it, without the scale of the likelihoods."""
        informed = self.problem.evidence or self.problem.likelihoods
        return min(float(self._engine.log_joint([])), 0.0) if informed else 0.0

    def _marginals(self, names: Collection[str]) -> Mapping[str, Mapping[str, float]]:
        """The posteriors of some variables, at no cost for those that have no bearing on them."""
        states, fixed = self.problem.states, self._engine.fixed
        groups = [(name,) for name in names if name not in fixed]
        weights, posterior = iter(self._engine.weights(groups, few=len(names) < len(states))), {}
        for name in names:
            if name in fixed:
                row = [0.0] * len(states[name])
                row[fixed[name]] = 1.0
            else:
                row = next(weights).tolist()
                total = sum(row)
                row = [weight / total for weight in row]
            posterior[name] = FrozenDict(zip(states[name], row, strict=True))
        return FrozenDict(posterior)

    def _pair_joints(self, pairs: Iterable[Sequence[str]]) -> list[np.ndarray]:
        """The posterior joint of each pair. All parent-child pairs with ordinary tables cost one pass."""
        parents, fixed = self.problem.parents, self._engine.fixed
        wanted = [(first, second) for first, second in pairs]
        edges = [
            (parent, child)
            for pair in wanted
            for parent, child in (pair, pair[::-1])
            if parent in parents[child] and parent not in fixed and child not in fixed
        ]
        chained = {name for name, table in self.problem.tables.items() if chains.is_chained(table)}
        plain = [edge for edge in edges if edge[1] not in chained]
        found = dict(zip(plain, self._engine.weights(plain) if plain else [], strict=True))
        for effect in chained.intersection(child for _, child in edges):
            found |= self._joints_with(effect, [parent for parent, child in edges if child == effect])
        joints = {}
        for edge, weights in found.items():
            joints[edge] = weights / weights.sum()
            joints[edge[::-1]] = joints[edge].T
        for first, second in wanted:
            if first in fixed or second in fixed:
                left, right = (list(self.posterior[name].values()) for name in (first, second))
                joints[first, second] = np.outer(left, right)
        return [joints[pair] if pair in joints else self._joint(pair) for pair in wanted]

    def _joints_with(self, effect: str, causes: Sequence[str]) -> dict[tuple[str, str], np.ndarray]:
        """The posterior joint of each cause with an effect, by one pass for each state of the effect."""
        states = self.problem.states
        joints = {(cause, effect): np.zeros((len(states[cause]), len(states[effect]))) for cause in causes}
        for column, (state, chance) in enumerate(self.posterior[effect].items()):
            if chance:
                given = NetworkExact(self.problem.given({effect: state}), self._method, self._max_bytes)
                for cause, row in given._marginals(causes).items():
                    joints[cause, effect][:, column] = chance * np.array(list(row.values()))
        return joints

    def _joint(self, names: Sequence[str], events: Sequence[Event] = ()) -> np.ndarray:
        logs = self._log_joint(names, events)
        with np.errstate(under="ignore"):
            weights = np.exp(logs - logs.max())
            return weights / weights.sum()

    def _log_joint(self, names: Sequence[str], events: Sequence[Event] = ()) -> np.ndarray:
        """log P(names, events, evidence) as the engine has it. The names may include observed variables."""
        shape, fixed = [len(self.problem.states[name]) for name in names], self._engine.fixed
        # The table, and the copies that normalising it or testing it for independence will make.
        if (needed := 64 * math.prod(shape)) > min(self._max_bytes, 2**50):
            work = f"the joint of {len(names)} variables"
            raise too_large(work, needed, self._max_bytes, advice="ask about fewer")
        free = self._engine.log_joint([name for name in names if name not in fixed], events)
        logs = np.full(shape, -np.inf)
        logs[tuple(fixed.get(name, slice(None)) for name in names)] = free
        return logs

    @contextmanager
    def _condition(self, given: Written | None) -> Iterator[list[Event]]:
        """A condition, as a list of events. If it proves impossible, the error says so."""
        conditions = [] if given is None else [parsed(given, self.problem.states, argument="given")]
        try:
            yield conditions
        except ImpossibleEvidence:
            self._log_total  # noqa: B018 (This raises if the evidence is impossible by itself.)
            advice = "; change it or the tables"
            if known := evidence_text(self.problem):
                advice = (
                    f": it contradicts the evidence {known}; to replace evidence, solve network.given(...)"
                )
            raise ImpossibleEvidence(
                f"the condition {conditions[0].text} has probability 0{advice}"
            ) from None

    def _each_once(self, variables: Iterable[str]) -> list[str]:
        names = known_variables(self.problem, variables)
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise BothwaysError(f"{listing(repeated)} is listed twice; give each variable once")
        return names
