"""Discrete Bayesian networks: P(x) = ∏ P(x_i | parents(x_i)), with evidence on some variables.

Users hold a ``Network``. The functions after the class are what the rest of the package needs of one.

Reference: Koller and Friedman, Probabilistic Graphical Models (2009), chapter 3.
"""

import math
import warnings
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from bothways._core.errors import BothwaysError, listing, unknown
from bothways._core.text import counted, for_stdout
from bothways._problems import observations, structure
from bothways._problems.frozen import FrozenDict, assign, once_per_problem, read_only
from bothways._problems.noisy import (
    ConditionalTable,
    EditableNoisyMax,
    NoisyMax,
    checked_noisy,
    is_same_table,
)
from bothways._problems.observations import Weights
from bothways._problems.tables import checked_table

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure
    from pgmpy.models import DiscreteBayesianNetwork
    from pyagrum import BayesNet

DEFAULT_MAX_BYTES = 2_000_000_000  # The memory that a question about a network may take.

VariableNames = str | Iterable[str]  # One variable, or several.


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Network:
    """A discrete Bayesian network, and what has been observed in it.

    A network never changes: ``given``, ``given_likelihood`` and ``do`` return new ones. Give it to ``solve``
    for its posterior, or to ``check`` to compare that with a sampler's.

    Parameters
    ----------
    states
        The state labels of each variable, as a dict of lists. They are kept as text.
    parents
        The parents of each variable, as a dict of lists. Roots may be left out.
    tables
        P(variable | parents) for each variable. The axes are the parents in order, then the variable. Each
        row must sum to 1 within 0.001, and is scaled to 1. What ``noisy_or`` returns keeps its compact form.
    evidence
        The observed state of some variables, or a list of states of which one holds.
    likelihoods
        For some other variables, the likelihood of each state, as in ``given_likelihood``.

    Attributes
    ----------
    states, parents, tables
        Read-only dicts with an entry for every variable.
    evidence
        The state of each variable whose state is known.
    likelihoods
        All other evidence, as a weight for each state. "One of these states" has weights of 0 and 1.

    Examples
    --------
    >>> import bothways as bw
    >>> net = bw.Network(
    ...     states={"Rain": ["yes", "no"], "Wet": ["yes", "no"]},
    ...     parents={"Wet": ["Rain"]},
    ...     tables={"Rain": [0.2, 0.8], "Wet": [[0.9, 0.1], [0.1, 0.9]]},
    ... )
    >>> wet = net.given(Wet="yes")
    >>> wet
    <Network: 2 variables, 1 edge, given Wet=yes>
    >>> round(bw.solve(wet).posterior["Rain"]["yes"], 3)
    0.692

    Wet grass is evidence of rain, but wetting the grass is not:

    >>> round(bw.solve(net.do(Wet="yes")).posterior["Rain"]["yes"], 3)
    0.2
    """

    states: Mapping[str, tuple[str, ...]]
    parents: Mapping[str, tuple[str, ...]]
    tables: Mapping[str, ConditionalTable]
    evidence: Mapping[str, str]
    likelihoods: Mapping[str, Weights]
    _order: tuple[str, ...]  # Parents before children.

    def __init__(
        self,
        states: Mapping[str, Sequence[str]],
        parents: Mapping[str, Sequence[str]] | None = None,
        tables: Mapping[str, ArrayLike] | None = None,
        *,
        evidence: Mapping[str, Any] | None = None,
        likelihoods: Mapping[str, Any] | None = None,
    ) -> None:
        labels = structure.checked_states(states)
        parent_names = structure.checked_parents({} if parents is None else parents, labels)
        assign(self, states=labels, parents=parent_names, _order=structure.parents_first(parent_names))
        tables = structure.mapping("tables", {} if tables is None else tables)
        known_variables(self, tables, where="tables")
        checked_tables: dict[str, ConditionalTable] = {}
        for name in labels:
            table = tables.get(name)
            if isinstance(table, EditableNoisyMax):
                table = table.frozen()
            if isinstance(table, NoisyMax):
                checked_tables[name] = checked_noisy(name, table, labels, parent_names)
            else:
                checked_tables[name] = checked_table(name, table, labels, parent_names)
        assign(self, tables=FrozenDict(checked_tables), evidence=FrozenDict(), likelihoods=FrozenDict())
        if evidence is not None or likelihoods is not None:
            observed = self._by_variable("evidence", evidence)
            weighted = self._by_variable("likelihoods", likelihoods)
            if twice := observed.keys() & weighted:
                raise BothwaysError(f"{listing(sorted(twice))} has both evidence and a likelihood; keep one")
            informed = self.given(evidence).given_likelihood(likelihoods)
            assign(self, evidence=informed.evidence, likelihoods=informed.likelihoods)

    @classmethod
    def from_pgmpy(cls, model: Any) -> "Network":
        """Convert a network from pgmpy.

        Parameters
        ----------
        model
            A ``DiscreteBayesianNetwork`` with a ``TabularCPD`` for every node.

        Returns
        -------
        Network
            It has the same names and states, as text, and each variable's parents in the order of its table.
        """
        from bothways._formats.networks import libraries

        return libraries.from_pgmpy(model)

    @classmethod
    def from_pyagrum(cls, bn: Any) -> "Network":
        """Convert a network from pyAgrum.

        Parameters
        ----------
        bn
            A ``BayesNet`` whose tables are filled.

        Returns
        -------
        Network
            It has the same names, and each variable's parents in the order of its table. Ranges and intervals
            become states by their labels.
        """
        from bothways._formats.networks import libraries

        return libraries.from_pyagrum(bn)

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables, in the order declared."""
        return tuple(self.states)

    @cached_property
    def graph(self) -> nx.DiGraph:
        """The structure, as a frozen networkx graph."""
        return nx.freeze(structure.graph_of(self.parents))

    @property
    def free_parameters(self) -> int:
        """How many numbers the tables need. A noisy node counts in its compact form."""
        count = 0
        for table in self.tables.values():
            if isinstance(table, NoisyMax):
                count += table.free_parameters
            else:
                rows = table.size // table.shape[-1]
                count += table.size - rows  # Each row sums to 1.
        return count

    @property
    def joint_parameters(self) -> int:
        """How many numbers the full joint would need: 2^n - 1 when all n variables are binary."""
        return math.prod(map(len, self.states.values())) - 1

    def given(self, evidence: Mapping[str, Any] | None = None, /, **named: Any) -> "Network":
        """Return a new network with more evidence. It replaces any earlier evidence on the same variables.

        Parameters
        ----------
        evidence, **named
            For each variable, its state, or a list of states of which one holds. None withdraws whatever
            evidence the variable has, a likelihood included. Use the dict for names that cannot be keywords.

        Returns
        -------
        Network
            It has the same structure and tables, and keeps the evidence on all other variables.

        Examples
        --------
        >>> die = Network({"Roll": [1, 2, 3, 4]}, tables={"Roll": [0.25] * 4})
        >>> die.given(Roll=[2, 4])
        <Network: 1 variable, 0 edges, given Roll in {2, 4}>
        >>> die.given(Roll=2).given(Roll=None) == die
        True
        """
        observed: dict[str, str] = {}
        likelihoods: dict[str, Weights] = {}
        withdrawn: set[str] = set()
        for name, value in self._by_variable("evidence", evidence, named).items():
            labels = self.states[name]
            if type(value) is str and value in labels:
                observed[name] = value
            elif value is None:
                withdrawn.add(name)
                if "None" in labels and name not in self.evidence and name not in self.likelihoods:
                    advice = 'to observe its state "None", put that in quotes'
                    warnings.warn(f"{name}: None withdraws evidence, and it has none; {advice}", stacklevel=2)
            else:
                allowed = observations.allowed(name, value, labels)
                if len(allowed) == 1:
                    observed[name] = allowed[0]
                else:
                    is_allowed = [label in allowed for label in labels]
                    likelihoods[name] = observations.checked_weights(name, is_allowed, labels)
        return with_evidence(self, observed, likelihoods, withdrawn)

    def given_likelihood(self, likelihoods: Mapping[str, Any] | None = None, /, **named: Any) -> "Network":
        """Return a new network with uncertain evidence, in place of any earlier evidence on those variables.

        Parameters
        ----------
        likelihoods, **named
            For each variable, P(what was seen | state) for every state, as a dict or a list. The numbers
            need not sum to 1. They multiply the joint, and are not the variable's new marginal.

        Returns
        -------
        Network
            It has the same structure and tables, and keeps the evidence on all other variables.

        Examples
        --------
        >>> import bothways as bw
        >>> net = bw.Network({"Ill": ["yes", "no"]}, tables={"Ill": [0.1, 0.9]})
        >>> tested = net.given_likelihood(Ill={"yes": 0.9, "no": 0.1})
        >>> round(bw.solve(tested).posterior["Ill"]["yes"], 3)
        0.5
        """
        weights = {
            name: observations.checked_weights(name, value, self.states[name])
            for name, value in self._by_variable("likelihoods", likelihoods, named).items()
        }
        return with_evidence(self, {}, weights)

    def do(self, settings: Mapping[str, str] | None = None, /, **named: str) -> "Network":
        """Return the network after an intervention, which sets some variables whatever their parents are.

        Parameters
        ----------
        settings, **named
            The one state to which each variable is set.

        Returns
        -------
        Network
            Each of those variables has no parents, no evidence, and a table that is certain of its state.
        """
        forced = {}
        for name, value in self._by_variable("settings", settings, named).items():
            allowed = [] if isinstance(value, dict) else observations.allowed(name, value, self.states[name])
            if len(allowed) != 1:
                raise BothwaysError(f"{name}: do sets a variable to one state; got {value!r}")
            forced[name] = allowed[0]
        certain_tables = {
            name: read_only(np.array([float(label == state) for label in self.states[name]]))
            for name, state in forced.items()
        }
        return unchecked_copy(
            self,
            parents=FrozenDict({**self.parents, **dict.fromkeys(forced, ())}),
            tables=FrozenDict({**self.tables, **certain_tables}),
            evidence=_without(self.evidence, forced),
            likelihoods=_without(self.likelihoods, forced),
        )

    def simulate(
        self, cases: int, *, seed: int | None = None, max_bytes: float = DEFAULT_MAX_BYTES
    ) -> "pandas.DataFrame":
        """Draw independent cases from the posterior, given the network's evidence.

        Parameters
        ----------
        cases
            How many rows to draw.
        seed
            The same seed gives the same table.
        max_bytes
            The memory that the table may take, and that eliminating the ancestors of the evidence may.

        Returns
        -------
        pandas.DataFrame
            A row for each case, and a column of state labels for each variable, observed or not.
        """
        from bothways._pipeline.cases import simulate

        return simulate(self, cases, seed, max_bytes)

    def d_separated(self, first: VariableNames, second: VariableNames, *, given: VariableNames = ()) -> bool:
        """Return whether the graph makes two sets of variables independent once a third is known.

        This is a question about structure, so the network's own evidence plays no part in it.

        Parameters
        ----------
        first, second
            A variable's name, or several names.
        given
            The variables that are taken as known. No variable may be in two of the three sets.

        Returns
        -------
        bool
            True if ``given`` blocks every path from ``first`` to ``second``.
        """
        return self.open_path(first, second, given=given) is None

    def open_path(
        self, first: VariableNames, second: VariableNames, *, given: VariableNames = ()
    ) -> tuple[str, ...] | None:
        """Return a path that shows why two sets of variables are not d-separated.

        Parameters
        ----------
        first, second, given
            As for ``d_separated``.

        Returns
        -------
        tuple of str, or None
            The variables along a shortest path from ``first`` to ``second`` that ``given`` leaves open, with
            both ends. None if there is no such path.
        """
        return structure.open_path(self.graph, *disjoint_sets(self, first, second, given))

    def markov_blanket(self, variable: str) -> frozenset[str]:
        """Return the variables that, once known, make one variable independent of all the rest.

        Parameters
        ----------
        variable
            The variable's name.

        Returns
        -------
        frozenset of str
            Its parents, its children and their other parents.
        """
        known_variables(self, [variable])
        families = [(child, *self.parents[child]) for child in (variable, *self.graph.successors(variable))]
        return frozenset().union(*families) - {variable}

    def save(self, path: str | PathLike[str]) -> None:
        """Write the network to a file that ``load`` can read.

        Parameters
        ----------
        path
            Its ending, ``.toml`` or ``.bif``, chooses the format. A further ``.gz`` compresses the file.
        """
        from bothways._formats.files import save_network

        save_network(self, path)

    def to_pgmpy(self) -> "DiscreteBayesianNetwork":
        """Convert the network for pgmpy.

        Returns
        -------
        pgmpy.models.DiscreteBayesianNetwork
            The structure and the full tables. Any evidence is left behind, with a warning.
        """
        from bothways._formats.networks import libraries

        return libraries.to_pgmpy(self)

    def to_pyagrum(self) -> "BayesNet":
        """Convert the network for pyAgrum.

        Returns
        -------
        pyagrum.BayesNet
            The structure and the full tables. Any evidence is left behind, with a warning.
        """
        from bothways._formats.networks import libraries

        return libraries.to_pyagrum(self)

    def plot(self, *variables: str) -> "Figure":
        """Draw the graph.

        Parameters
        ----------
        *variables
            If any are named, only their neighbourhood is drawn.

        Returns
        -------
        matplotlib.figure.Figure
            It belongs to pyplot, so ``plt.show()`` shows it.
        """
        from bothways._report.figures import pictures

        return pictures.plot(self, None, variables)

    def _repr_html_(self) -> str:
        from bothways._report.figures import pictures

        return pictures.html(self, None)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Network)
            and (self.states, self.parents, self.evidence) == (other.states, other.parents, other.evidence)
            and self.likelihoods == other.likelihoods
            and all(is_same_table(table, other.tables[name]) for name, table in self.tables.items())
        )

    def __hash__(self) -> int:
        return hash(frozenset(self.states.items()))

    def __repr__(self) -> str:
        edges = sum(map(len, self.parents.values()))
        given = f", given {evidence_text(self)}" if self.evidence or self.likelihoods else ""
        return for_stdout(
            f"<Network: {counted(len(self.states), 'variable')}, {counted(edges, 'edge')}{given}>"
        )

    def _by_variable(
        self, argument: str, entries: Any, named: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Return a dict (or None) and keywords as one dict, and refuse any key that is not a variable.

        ``argument`` is what an error calls the dict.
        """
        merged = {**structure.mapping(argument, {} if entries is None else entries), **(named or {})}
        if not merged.keys() <= self.states.keys():
            known_variables(self, merged)
        return merged


def topological_order(network: Network) -> tuple[str, ...]:
    """Return the variables with each parent before its children."""
    return network._order


@once_per_problem
def observed_indices(network: Network) -> Mapping[str, int]:
    """Return the index of the observed state of each variable whose state is known."""
    return {name: network.states[name].index(state) for name, state in network.evidence.items()}


def evidence_text(network: Network) -> str:
    """Return the known states and the likelihoods in words, or "" if there are none."""
    phrases = [f"{name}={state}" for name, state in network.evidence.items()]
    for name, weights in network.likelihoods.items():
        phrases.append(observations.weights_text(name, weights, network.states[name]))
    return listing(phrases)


def known_variables(network: Network, names: VariableNames, *, where: str = "") -> list[str]:
    """Return one name or several as a list, and refuse any that the network lacks.

    ``where`` says in the error which argument held the name.
    """
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in listed:
        if not isinstance(name, str):
            raise BothwaysError(f"give each variable by its name, as text; got {name!r}")
        if name not in network.states:
            raise unknown("variable", name, network.states, where=where)
    return listed


def disjoint_sets(
    network: Network, first: VariableNames, second: VariableNames, given: VariableNames | None
) -> list[list[str]]:
    """Return the three sets of a question about independence, each sorted, and refuse any that overlap."""
    groups = first, second, () if given is None else given
    sets = [sorted(set(known_variables(network, group))) for group in groups]
    seen: set[str] = set()
    for members in sets:
        if shared := seen.intersection(members):
            raise BothwaysError(f"{listing(sorted(shared))} appears in two of the sets; keep it in one")
        seen.update(members)
    return sets


def with_evidence(
    network: Network,
    states: Mapping[str, str],
    likelihoods: Mapping[str, Weights],
    withdrawn: Iterable[str] = (),
) -> Network:
    """Return a copy in which some variables have a known state, a likelihood, or no evidence at all.

    This takes the place of any evidence that they had. Unlike ``Network.given``, it checks nothing.
    """
    return unchecked_copy(
        network,
        evidence=_without({**network.evidence, **states}, {*likelihoods, *withdrawn}),
        likelihoods=_without({**network.likelihoods, **likelihoods}, {*states, *withdrawn}),
    )


def unchecked_copy(
    network: Network,
    *,
    states: Mapping[str, tuple[str, ...]] | None = None,
    parents: Mapping[str, tuple[str, ...]] | None = None,
    tables: Mapping[str, ConditionalTable] | None = None,
    evidence: Mapping[str, str] | None = None,
    likelihoods: Mapping[str, Weights] | None = None,
    order: tuple[str, ...] | None = None,
) -> Network:
    """Return a copy with some fields replaced by values that are already valid.

    ``order`` is the copy's topological order. It is not worked out again, so give it with new variables.
    """
    copy = object.__new__(Network)
    assign(
        copy,
        states=network.states if states is None else states,
        parents=network.parents if parents is None else parents,
        tables=network.tables if tables is None else tables,
        evidence=network.evidence if evidence is None else evidence,
        likelihoods=network.likelihoods if likelihoods is None else likelihoods,
        _order=network._order if order is None else order,
    )
    return copy


def _without(entries: Mapping[str, Any], names: Container[str]) -> FrozenDict[str, Any]:
    """Return a read-only copy of a dict, without some of its keys."""
    if names and entries:
        entries = {name: entry for name, entry in entries.items() if name not in names}
    return FrozenDict(entries)
