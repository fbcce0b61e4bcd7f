"""A noisy-MAX table as a chain of small ones, so that elimination never meets its full table.

The chain starts at the leak. Each link reads one cause, and holds the highest level reached so far; the last
link is the effect itself. Every entry is a probability, so nothing cancels, however small the answer is.

Reference: Heckerman, "Causal independence for knowledge acquisition and inference" (1993).
"""

from collections.abc import Iterable, Mapping

import numpy as np

from bothways._exact.network.memory import too_large
from bothways._problems.network import Network, topological_order, unchecked_copy
from bothways._problems.noisy import ConditionalTable, NoisyMax, written_out


def is_chained(table: ConditionalTable) -> bool:
    """Return whether a table is noisy, and its chain is smaller or more precise than its full form."""
    return isinstance(table, NoisyMax) and (_chain_entries(table) < table.size or table.can_underflow)


def unfolded(
    network: Network, fixed: Mapping[str, int], max_bytes: float
) -> tuple[Network, Mapping[str, int]]:
    """Return a network of ordinary tables with the same joint, and the states that are fixed in it.

    The links are new variables, which come last and must be summed out. The evidence never mentions them.
    """
    noisy = {name: table for name, table in network.tables.items() if isinstance(table, NoisyMax)}
    if not noisy:
        return network, fixed
    # An effect that is off was off at every link, so its chain falls apart and ties no causes together.
    off = {name for name, table in noisy.items() if fixed.get(name) == table.off}
    chained = {name: table for name, table in noisy.items() if name in off or is_chained(table)}
    sizes = {name: _chain_entries(table) if name in chained else table.size for name, table in noisy.items()}
    needed = 8 * sum(sizes.values())
    if needed > max_bytes:
        largest = max(sizes, key=sizes.__getitem__)
        raise too_large(
            "the noisy tables", needed, max_bytes, advice=f"give {largest} fewer states or causes"
        )

    states, parents, tables = dict(network.states), dict(network.parents), dict(network.tables)
    fixed = dict(fixed)
    order = []
    prefix = "#" * max(map(len, states))  # No variable has so long a name.
    # Chains that read their shared causes in one order can be eliminated side by side.
    rank = {name: place for place, name in enumerate(topological_order(network))}
    for name in topological_order(network):
        if name in chained:
            table = chained[name]
            causes = sorted(zip(parents[name], table.causes, strict=True), key=lambda cause: rank[cause[0]])
            links = [f"{prefix}{len(states) + place}" for place in range(len(causes))]
            states |= dict.fromkeys(links, states[name])
            parents[links[0]], tables[links[0]] = (), table.leak
            for before, link, (cause, rows) in zip(links, [*links[1:], name], causes, strict=True):
                parents[link], tables[link] = (before, cause), _link(rows, table.rising)
            if name in off:
                fixed |= dict.fromkeys(links, table.off)
            order += links
        elif name in noisy:
            tables[name] = written_out(name, noisy[name])
        order.append(name)
    return unchecked_copy(network, states=states, parents=parents, tables=tables, order=tuple(order)), fixed


def tying_most(network: Network, names: Iterable[str], fixed: Mapping[str, int]) -> str:
    """Return the chained variable that has most of the named ones as its causes, or "" if none has two."""
    named = set(names)
    counts = {
        name: len(named.intersection(network.parents[name]))
        for name, table in network.tables.items()
        if isinstance(table, NoisyMax) and is_chained(table) and fixed.get(name) != table.off
    }
    return max((name for name in counts if counts[name] > 1), key=counts.__getitem__, default="")


def _chain_entries(table: NoisyMax) -> int:
    """Return the number of entries in all the links of a table's chain."""
    return len(table.leak) ** 2 * sum(map(len, table.causes))


def _link(rows: np.ndarray, rising: slice) -> np.ndarray:
    """Return P(level after | level before, cause), shaped (before, state of the cause, after).

    ``rows`` is the law of the level that the cause brings, shaped (state of the cause, level). ``rising``
    orders the levels from off upwards.
    """
    chances = rows[:, rising]
    levels = np.arange(chances.shape[1])
    link = np.where(levels > levels[:, None, None], chances, 0.0)
    link[levels, :, levels] = chances.cumsum(axis=1).T
    return np.ascontiguousarray(link[rising, :, rising])
