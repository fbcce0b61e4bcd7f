"""The exact answers for each row of a table of cases."""

import math
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from bothways._core.errors import BothwaysError, ImpossibleEvidence, TooLarge
from bothways._exact.network.batches import Batches, Codes
from bothways._exact.network.memory import too_large
from bothways._exact.network.solution import check_network_options, solve_network
from bothways._formats.tables.cases import read_cases
from bothways._problems.cases import EvidenceTable
from bothways._problems.network import (
    DEFAULT_MAX_BYTES,
    Network,
    VariableNames,
    known_variables,
    observed_indices,
    with_evidence,
)

_ROWS_AT_ONCE = 2**16  # So few that their state indices take no room to speak of.
_READING_BYTES = 64  # For each row, while one column is read.
# Solving one case alone costs about as much for each variable as this many entries of a batch's tables.
# Past that it pays, since each case's own evidence cuts the network further than any shared plan can.
ENTRIES_PER_VARIABLE = 1500


def solve_cases(
    network: Network,
    cases: Any,
    *,
    query: VariableNames | None = None,
    method: str = "auto",
    max_bytes: float = DEFAULT_MAX_BYTES,
) -> pd.DataFrame:
    """Return the posteriors and the log evidence for each row of a table of cases.

    Each row's answer is that of ``solve(network.given(case))``, but the rows share the work where they can.

    Parameters
    ----------
    network
        The network. Its own evidence holds wherever a case says nothing about the variable.
    cases
        A DataFrame, a dict of columns, a list of dicts or the path of a CSV file. Each column is a variable,
        and each cell a state or a blank.
    query
        The variables whose posteriors are wanted; by default, all.
    method
        As for ``solve``. "enumeration" takes the cases one at a time.
    max_bytes
        The memory that the work and the result may take together.

    Returns
    -------
    DataFrame
        It has the index of ``cases``, a column for each (variable, state), and last ``"log_evidence"``.
        An impossible case has a log evidence of -inf, and NaN for each probability.

    Examples
    --------
    >>> import bothways as bw
    >>> net = bw.Network(
    ...     states={"Rain": ["yes", "no"], "Wet": ["yes", "no"]},
    ...     parents={"Wet": ["Rain"]},
    ...     tables={"Rain": [0.2, 0.8], "Wet": [[0.9, 0.1], [0.1, 0.9]]},
    ... )
    >>> bw.solve_cases(net, {"Wet": ["yes", "no", None]})["Rain", "yes"].round(3).tolist()
    [0.692, 0.027, 0.2]
    """
    if not isinstance(network, Network):
        raise BothwaysError(f"solve_cases takes a Network, then the cases; got a {type(network).__name__}")
    check_network_options(method, max_bytes)
    if query is None:
        names = list(network.states)
    else:
        names = list(dict.fromkeys(known_variables(network, query, where="query")))
    if isinstance(cases, str | PathLike):
        cases = read_cases(cases, network.states)
    table = EvidenceTable(cases, network.states)
    columns = [(name, state) for name in names for state in network.states[name]]
    columns.append(("log_evidence", ""))
    count = len(table.index)
    result_bytes = 8 * len(columns) * count
    if result_bytes >= max_bytes:
        advice = "name fewer variables in query (--query), or give fewer cases at a time"
        raise too_large(f"the answers for {count:,} cases", result_bytes, max_bytes, advice=advice)
    # Of the room that is left, a quarter is for reading and half for solving.
    room = max_bytes - result_bytes
    bytes_per_row = _READING_BYTES + 4 * len(table.columns)
    block = max(int(min(_ROWS_AT_ONCE, room / 4 / bytes_per_row)), 1)
    answers = np.empty((len(columns), count))
    plans: dict[tuple[str, ...], Batches | None] = {}  # The latest, by the columns that have no blank.
    for start in range(0, count, block):
        rows = slice(start, start + block)
        codes = _filled_with_evidence(network, table.codes(rows), min(block, count - start))
        complete = tuple(name for name, column in codes.items() if column.max() < len(network.states[name]))
        if method != "enumeration" and complete not in plans:
            plans = {complete: _shared_plan(network, codes, complete, names, room / 2)}
        if batches := plans.get(complete):
            batches.fill(answers[:, rows], codes)
            continue
        for row in range(start, min(start + block, count)):
            case = {name: column[row - start] for name, column in codes.items()}
            try:
                answers[:, row] = _solve_one_case(network, case, names, method, room)
            except TooLarge as error:
                raise TooLarge(f"cases: {table.row_text(row)}: {error}") from None
    labels = pd.MultiIndex.from_tuples(columns, names=["variable", "state"])
    return pd.DataFrame(answers.T, index=table.index, columns=labels, copy=False)


def _filled_with_evidence(network: Network, codes: dict[str, np.ndarray], count: int) -> Codes:
    """Write the network's own evidence into the blanks of ``count`` cases, and return them."""
    for name, state in observed_indices(network).items():
        if name in codes:
            codes[name][codes[name] == len(network.states[name])] = state
        else:
            codes[name] = np.broadcast_to(state, count)
    return codes


def _shared_plan(
    network: Network, codes: Codes, complete: Sequence[str], query: Sequence[str], max_bytes: float
) -> Batches | None:
    """Return one plan for all the cases, or None if they are better solved one at a time."""
    if not codes and not query and not network.likelihoods:
        return None
    always_seen = set(complete)
    sometimes_seen = dict.fromkeys(name for name in codes if name not in always_seen)
    try:
        batches = Batches(network, always_seen, sometimes_seen, query, max_bytes)
    except TooLarge:
        return None
    plan = batches.plan
    is_cheap = not plan.steps or plan.entries <= ENTRIES_PER_VARIABLE * len(plan.letters)
    return batches if is_cheap else None


def _solve_one_case(
    network: Network, case: dict[str, int], query: Sequence[str], method: str, max_bytes: float
) -> list[float]:
    """Return the probability of each state of each variable of the query, and then the log evidence."""
    states = network.states
    seen = {name: states[name][state] for name, state in case.items() if state < len(states[name])}
    try:
        exact = solve_network(with_evidence(network, seen, {}), method=method, max_bytes=max_bytes)
        probabilities = [chance for row in exact._marginals(query).values() for chance in row.values()]
        return [*probabilities, exact.log_evidence]
    except ImpossibleEvidence:
        return [math.nan] * sum(len(states[name]) for name in query) + [-math.inf]
