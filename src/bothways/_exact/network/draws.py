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
from bothways._exact.network.elimination import Elimination, EliminationTree
from bothways._exact.network.memory import too_large
from bothways._problems.network import Network, topological_order

_COPIES = 3  # Of a table of conditionals: its logarithms, its weights and their running sums.


@np.errstate(divide="ignore", under="ignore")
def draw_states(
    network: Network, count: int, rng: np.random.Generator, max_bytes: float
) -> dict[str, np.ndarray]:
    """Return ``count`` independent draws of the state index of every variable, each shaped (count,)."""
    fixed = evidence.fixed_states(network)
    evidence.check_observed_families(network, fixed)
    engine = Elimination(network, fixed, max_bytes)
    needed = count * (len(engine.network.states) - len(network.states))  # A byte for each link of a chain.
    if needed > max_bytes:
        raise too_large("drawing these cases", needed, max_bytes, advice="draw fewer at a time")
    variables = network.variables
    network = engine.network  # Its noisy tables are unfolded.
    drawn = {name: np.broadcast_to(state, count) for name, state in engine.fixed.items()}
    if ancestors := engine.relevant([]):
        drawn |= _draw_from_tree(EliminationTree(engine, ancestors), count, rng, max_bytes)
    for name in topological_order(network):
        if name not in drawn:
            table = network.tables[name]
            rows = np.zeros(count, np.intp)
            for parent, size in zip(network.parents[name], table.shape, strict=False):
                rows = rows * size + drawn[parent]
            drawn[name] = _draw_columns(table.reshape(-1, table.shape[-1]), rows, rng)
    return {name: drawn[name] for name in variables}


def _draw_from_tree(
    tree: EliminationTree, count: int, rng: np.random.Generator, max_bytes: float
) -> Mapping[str, np.ndarray]:
    """Return draws of the state indices of a tree's free variables, each shaped (count,)."""
    tables, total = tree.in_logarithms([np.log2(table) for table in tree.inputs], LOG_SUM)
    if total == -math.inf:
        raise evidence.impossible(tree.network)
    letters = tree.plan.letters
    sizes = [len(tree.network.states[name]) for name in tree.numbers]
    drawn: dict[int, np.ndarray] = {}
    for operands, removed, scope in tree.choices():
        # Cases that agree on the variables drawn earlier share one conditional.
        keys = np.zeros(count, np.intp)
        for variable in scope:
            keys = keys * sizes[variable] + drawn[variable]
        _, examples, rows = np.unique(keys, return_index=True, return_inverse=True)
        shape = [sizes[variable] for variable in removed]
        needed = 8 * _COPIES * len(examples) * math.prod(shape)
        if needed > max_bytes:
            raise too_large("drawing these cases", needed, max_bytes, advice="draw fewer at a time")
        logs = np.zeros([len(examples), *shape])
        for operand in operands:
            axes = tables[operand][1]
            earlier = [variable for variable in scope if letters[variable] in axes]
            order = "".join(
                [letters[variable] for variable in (*earlier, *removed) if letters[variable] in axes]
            )
            part = arranged(tables[operand], order)[tuple(drawn[variable][examples] for variable in earlier)]
            broadcast_shape = [sizes[variable] if letters[variable] in axes else 1 for variable in removed]
            logs += part.reshape(-1, *broadcast_shape)
        logs = logs.reshape(len(examples), -1)
        logs -= logs.max(axis=1, keepdims=True)
        picks = np.unravel_index(_draw_columns(np.exp2(logs), rows, rng), shape)
        for variable, pick in zip(removed, picks, strict=True):
            drawn[variable] = pick.astype(np.min_scalar_type(sizes[variable]))
    return {name: drawn[number] for name, number in tree.numbers.items()}


def _draw_columns(weights: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a column in proportion to its weight for each of some rows, by one binary search of them all."""
    cumulative = weights.cumsum(axis=1)
    cumulative /= cumulative[:, -1:].copy()
    uniforms = rng.random(len(rows))
    last = weights.shape[1] - 1
    low, high = np.zeros_like(rows), np.full_like(rows, last)
    for _ in range(last.bit_length()):
        middle = (low + high) // 2
        is_beyond = cumulative[rows, middle] <= uniforms
        low, high = np.where(is_beyond, middle + 1, low), np.where(is_beyond, high, middle)
    return low.astype(np.min_scalar_type(last))
