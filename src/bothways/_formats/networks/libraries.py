"""Networks from and to the objects of pgmpy and pyAgrum. Each library is imported only when asked for.

Our tables have the parents' axes in order and then the variable's. pgmpy puts the variable's first. pyAgrum
lists the variable first too, but its arrays have their axes in the reverse of that order.
"""

import math
import warnings
from collections import Counter
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError, TooLarge
from bothways._formats.networks.draft import MAX_ENTRIES
from bothways._problems.network import Network, evidence_text
from bothways._problems.noisy import NoisyMax, written_out


def from_pgmpy(model: Any) -> Network:
    """Return the network in a ``DiscreteBayesianNetwork``. Names and states become text."""
    if not isinstance(model, _library("pgmpy.models").DiscreteBayesianNetwork):
        raise BothwaysError(f"from_pgmpy takes a DiscreteBayesianNetwork, not a {type(model).__name__}")
    for name, count in Counter(map(str, model.nodes)).items():
        if count > 1:
            raise BothwaysError(f"{name}: {count} variables have this name as text; rename them")
    cpds = {cpd.variable: cpd for cpd in model.get_cpds()}
    for node in model.nodes:
        if not isinstance(cpds.get(node), _library("pgmpy.factors.discrete").TabularCPD):
            raise BothwaysError(f"{node}: has no TabularCPD; add one, or fit the model")
    try:
        # Among other things, that a parent's states come in one order in every table.
        model.check_model()
    except ValueError as error:
        raise BothwaysError(f"pgmpy finds the model invalid: {error}") from None
    return Network(
        {str(node): cpds[node].state_names[node] for node in model.nodes},
        {str(node): cpds[node].variables[1:] for node in model.nodes},
        {str(node): np.moveaxis(np.asarray(cpds[node].values), 0, -1) for node in model.nodes},
    )


def to_pgmpy(network: Network) -> Any:
    """Return a network as a ``DiscreteBayesianNetwork``. Any evidence is left out, with a warning."""
    model = _library("pgmpy.models").DiscreteBayesianNetwork()
    factors = _library("pgmpy.factors.discrete")
    tables = _full_tables(network)
    _warn_of_evidence(network, "pgmpy", "to query()")
    model.add_nodes_from(network.variables)
    for name, table in tables.items():
        parents = list(network.parents[name])
        model.add_edges_from((parent, name) for parent in parents)
        cpd = factors.TabularCPD(
            name,
            table.shape[-1],
            table.reshape(-1, table.shape[-1]).T,
            evidence=parents or None,
            evidence_card=table.shape[:-1],
            state_names={member: list(network.states[member]) for member in (name, *parents)},
        )
        model.add_cpds(cpd)
    return model


def from_pyagrum(bn: Any) -> Network:
    """Return the network in a ``BayesNet``. Ranges and intervals become states by their labels."""
    gum = _library("pyagrum")
    if not isinstance(bn, gum.BayesNet):
        raise BothwaysError(f"from_pyagrum takes a BayesNet, not a {type(bn).__name__}")
    states, parents, tables = {}, {}, {}
    for node in sorted(bn.nodes()):
        cpt = bn.cpt(node)
        name, *parent_names = cpt.names
        if (size := math.prod(cpt.shape)) > MAX_ENTRIES:
            raise TooLarge(f"{name}: its table has {size:,} entries; the limit is {MAX_ENTRIES:,}")
        # A noisy or logical node stores no table, and toarray() on it reads stray memory.
        copy = gum.Tensor()
        for variable in cpt.variablesSequence():
            copy.add(variable)
        table = copy.fillWith(cpt).toarray()
        if not table.any():
            raise BothwaysError(f"{name}: its table was never filled; fill it, or learn the parameters")
        states[name] = bn.variable(node).labels()
        parents[name] = parent_names
        tables[name] = np.moveaxis(table.T, 0, -1)
    return Network(states, parents, tables)


def to_pyagrum(network: Network) -> Any:
    """Return a network as a ``BayesNet``. Any evidence is left out, with a warning."""
    gum = _library("pyagrum")
    tables = _full_tables(network)
    _warn_of_evidence(network, "pyAgrum", "to the inference engine")
    bn = gum.BayesNet()
    for name, labels in network.states.items():
        bn.add(gum.LabelizedVariable(name, name, list(labels)))
    for name, table in tables.items():
        for parent in network.parents[name]:
            bn.addArc(parent, name)
        bn.cpt(name).fillWith(np.moveaxis(table, -1, 0).ravel(order="F").tolist())
    return bn


def _full_tables(network: Network) -> dict[str, np.ndarray]:
    """Return every table written out, unless the noisy ones would be too large together."""
    noisy = {name: table.size for name, table in network.tables.items() if isinstance(table, NoisyMax)}
    if sum(noisy.values()) > MAX_ENTRIES:
        largest = max(noisy, key=noisy.__getitem__)
        raise TooLarge(
            f"{largest}: the conversion needs this noisy node of {len(network.parents[largest]):,} causes "
            f"as a full table, and such tables may have {MAX_ENTRIES:,} entries in all"
        )
    return {name: written_out(name, table) for name, table in network.tables.items()}


def _library(module: str) -> ModuleType:
    """Import a module of an optional library, or raise with advice on installing it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise BothwaysError(f"this needs {module.split('.')[0]} ({error}); install it with pip") from None


def _warn_of_evidence(network: Network, library: str, where: str) -> None:
    if evidence := evidence_text(network):
        message = f"a {library} network holds no evidence, so this is left out: {evidence}; pass it {where}"
        warnings.warn(message, stacklevel=4)
