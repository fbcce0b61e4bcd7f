"""Independent draws from P(x | evidence), with no chain and no rejection.

The ancestors of the evidence are drawn from the roots of their elimination tree down, each from its exact
conditional. Every other variable then follows from its own table.

Reference: Dawid, "Applications of a general propagation algorithm for probabilistic expert systems" (1992).
"""

import math
from collections.abc import Mapping

import numpy as np

from bothways._exact.network import evidence
from bothways._exact.network.contraction import LOG_SUM, arranged
from bothways._exact.network.elimination import Elimination, Tree
from bothways._exact.network.memory import too_large
from bothways._problems.network import Network, topological_order

_COPIES = 3  # Of a table of conditionals: its logarithms, its weights and their running sums.


@np.errstate(divide="ignore", under="ignore")
def draw_states(
    network: Network, count: int, rng: np.random.Generator, max_bytes: float
) -> dict[str, np.ndarray]:
    """The state indices of every variable, in ``count`` cases."""
    fixed = evidence.fixed_states(network)
    evidence.check_observed_families(network, fixed)
    query = Elimination(network, fixed, max_bytes)
    if (needed := count * (len(query.network.states) - len(network.states))) > max_bytes:
        raise too_large("drawing these cases", needed, max_bytes, advice="draw fewer at a time")
    variables, network = network.variables, query.network
    drawn = {name: np.broadcast_to(state, count) for name, state in query.fixed.items()}
    if ancestors := query.relevant([]):
        drawn |= _from_tree(Tree(query, ancestors), count, rng, max_bytes)
    for name in topological_order(network):
        if name not in drawn:
            table, rows = network.tables[name], np.zeros(count, np.intp)
            for parent, size in zip(network.parents[name], table.shape, strict=False):
                rows = rows * size + drawn[parent]
            drawn[name] = _picked(table.reshape(-1, table.shape[-1]), rows, rng)
    return {name: drawn[name] for name in variables}


def _from_tree(
    tree: Tree, count: int, rng: np.random.Generator, max_bytes: float
) -> Mapping[str, np.ndarray]:
    tables, total = tree.in_logarithms([np.log2(table) for table in tree.inputs], LOG_SUM)
    if total == -math.inf:
        raise evidence.impossible(tree.network)
    letters, sizes = tree.plan.letters, [len(tree.network.states[name]) for name in tree.numbers]
    drawn: dict[int, np.ndarray] = {}
    for operands, removed, scope in tree.choices():
        # Cases that agree on the variables drawn earlier share one conditional.
        keys = np.zeros(count, np.intp)
        for variable in scope:
            keys = keys * sizes[variable] + drawn[variable]
        _, examples, rows = np.unique(keys, return_index=True, return_inverse=True)
        shape = [sizes[variable] for variable in removed]
        if (needed := 8 * _COPIES * len(examples) * math.prod(shape)) > max_bytes:
            raise too_large("drawing these cases", needed, max_bytes, advice="draw fewer at a time")
        logs = np.zeros([len(examples), *shape])
        for operand in operands:
            axes = tables[operand][1]
            known = [variable for variable in scope if letters[variable] in axes]
            order = "".join(
                [letters[variable] for variable in (*known, *removed) if letters[variable] in axes]
            )
            part = arranged(tables[operand], order)[tuple(drawn[variable][examples] for variable in known)]
            logs += part.reshape(-1, *(sizes[v] if letters[v] in axes else 1 for v in removed))
        logs = logs.reshape(len(examples), -1)
        logs -= logs.max(axis=1, keepdims=True)
        picks = np.unravel_index(_picked(np.exp2(logs), rows, rng), shape)
        drawn |= {
            v: pick.astype(np.min_scalar_type(sizes[v])) for v, pick in zip(removed, picks, strict=True)
        }
    return {name: drawn[number] for name, number in tree.numbers.items()}


def _picked(weights: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A column for each of some rows, in proportion to its weight, by a binary search of all rows at once."""
    sums, last = weights.cumsum(axis=1), weights.shape[1] - 1
    sums /= sums[:, -1:].copy()
    chance, low, high = rng.random(len(rows)), np.zeros_like(rows), np.full_like(rows, last)
    for _ in range(last.bit_length()):
        middle = (low + high) // 2
        beyond = sums[rows, middle] <= chance
        low, high = np.where(beyond, middle + 1, low), np.where(beyond, high, middle)
    return low.astype(np.min_scalar_type(last))
