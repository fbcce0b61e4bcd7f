"""Wide noisy-MAX nodes, for the chains and for the PyMC model. Neither uses the exact side's factorisation.

The chains play the definition out: each cause draws a level of its own, and further variables keep the
running maximum. The PyMC model gains no variable. With F the probability that a cause brings at most some
level, and f that it brings just that one, the node's law is ∏ F · (1 - ∏ (1 - f / F)).

Reference: Olesen and others, "A MUNIN network for the median nerve" (1989), on divorcing parents.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bothways._core.errors import TooLarge
from bothways._problems.network import Network, topological_order
from bothways._problems.noisy import MAX_NOISY_ENTRIES, NoisyMax

# Entries. A table up to this size is written out, since it leaves its parents free to move one at a time.
NARROW = 2**12

FamilyMember = str | int  # A variable's name, or the number of an auxiliary one. Those have no names.
FamilyTable = tuple[tuple[FamilyMember, ...], np.ndarray]  # Some parents and then their child, and its table.


def wide_nodes(network: Network) -> dict[str, NoisyMax]:
    """Return the compact tables that are not written out."""
    return {
        name: table
        for name, table in network.tables.items()
        if isinstance(table, NoisyMax)
        and (table.size > max(NARROW, _divorced_entries(table)) or table.can_underflow)
    }


def auxiliary_count(table: NoisyMax) -> int:
    """Return the number of variables that ``divorced`` adds for a table."""
    return 2 * len(table.causes)


def divorced(network: Network, name: str, table: NoisyMax, first: int) -> Iterator[FamilyTable]:
    """Yield small tables whose product, summed over variables numbered from ``first``, is a node's table.

    Parents come before their children, and the node itself is last.
    """
    if _divorced_entries(table) > MAX_NOISY_ENTRIES:
        raise TooLarge(
            f"{name}: sampling a noisy node of {len(table.causes):,} causes and {len(table.leak):,} states "
            f"needs over {MAX_NOISY_ENTRIES:,} table entries; give it fewer states"
        )
    states = np.arange(len(table.leak))
    higher = np.minimum if table.off else np.maximum
    maximum = np.eye(len(states))[higher.outer(states, states)]
    # Nodes that share causes take them in one order, which keeps the tables of a block small.
    laws = dict(zip(network.parents[name], table.causes, strict=True))
    causes = [parent for parent in topological_order(network) if parent in laws]
    running: list[FamilyMember] = [*range(first, first + auxiliary_count(table), 2), name]
    yield (first,), table.leak
    for place, cause in enumerate(causes):
        level = first + 2 * place + 1
        yield (cause, level), laws[cause]
        yield (running[place], level, running[place + 1]), maximum


def has_zeros(table: NoisyMax, family: Sequence[slice]) -> bool:
    """Return whether some entry of a part of the table is zero.

    ``family`` chooses the part, with a slice of states for each parent, and then one for the node.
    """
    *parents, node_states = family
    laws = [table.leak[None], *(rows[states] for rows, states in zip(table.causes, parents, strict=True))]
    # A level is ruled out if one cause is sure to pass it, or if none can bring just that level.
    is_passed = np.any([(_at_most(rows, table) == 0).any(axis=0) for rows in laws], axis=0)
    is_missed = np.all([(rows == 0).any(axis=0) for rows in laws], axis=0)
    return bool((is_passed | is_missed)[node_states].any())


def log_terms(table: NoisyMax) -> tuple[np.ndarray, np.ndarray]:
    """Return log F and log(1 - f / F), shaped (row, 2, state), and the row where each cause starts.

    Row 0 is the leak's. Then there is a row for each state of each cause.
    """
    laws = np.vstack([table.leak, *table.causes])
    at_most = _at_most(laws, table)
    share = np.divide(laws, at_most, out=np.zeros_like(laws), where=at_most > 0)
    with np.errstate(divide="ignore"):
        terms = np.stack([np.log(np.minimum(at_most, 1)), np.log1p(-share)], axis=1)
    return terms, np.cumsum([1, *table.shape[:-2]])


def underflows(network: Network, states: Mapping[str, Any]) -> np.ndarray:
    """Return where a wide node's probability is positive but below any normal double, shaped (point,)."""
    is_lost = np.asarray(False)
    for name, table in wide_nodes(network).items():
        terms, starts = log_terms(table)
        sums = terms[0, :, states[name]]
        for start, parent in zip(starts, network.parents[name], strict=True):
            sums = sums + terms[start + states[parent], :, states[name]]
        with np.errstate(divide="ignore"):
            logs = sums[..., 0] + np.log(-np.expm1(sums[..., 1]))
        is_lost = is_lost | ((logs > -np.inf) & (logs < np.log(np.finfo(float).tiny)))
    return is_lost


def _divorced_entries(table: NoisyMax) -> int:
    """Return the number of entries in all the tables of the running maximum."""
    return len(table.causes) * len(table.leak) ** 3


def _at_most(laws: np.ndarray, table: NoisyMax) -> np.ndarray:
    """Return F, the chance of at most each level, given laws shaped (row, state)."""
    return laws[:, table.rising].cumsum(axis=1)[:, table.rising]
