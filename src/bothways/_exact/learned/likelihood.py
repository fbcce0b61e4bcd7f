"""The likelihood of cases with blanks, as a polynomial in the entries of the tables.

A blank with nothing seen below it sums to 1, and is dropped. A family that a case shows whole adds a count.
The other blanks of a case fall into *gaps*: sets that share no family with one another. Then

    L(θ) = ∏ θ^counts × ∏ over gaps (Σ over its completions ∏ θ^usage)^repeats

Rows that no gap ties together are independent in the posterior, so the gaps are sorted into *blocks*.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from bothways._core.errors import Intractable
from bothways._problems.learned import LearnedNetwork, case_codes
from bothways._problems.learned_cases import BLANK
from bothways._problems.structure import parents_first

SAMPLE_INSTEAD = "bothways.sample still draws from the posterior"
MOST_USAGE = 2**22  # Entries that the completions of all the distinct gaps use.

# The blank variables, and for each table that they touch: its variable, and the entry if all were at state 0.
Gap = tuple[tuple[int, ...], tuple[tuple[int, int], ...]]


class EntryLayout:
    """All the tables as one vector of entries, in the order of the variables, which go by number.

    Attributes
    ----------
    names, shapes, families
        For each variable: its name, its table's shape, and its parents followed by itself.
    strides
        For each table, how far a step in the state of each member of its family moves.
    order
        The variables, parents first.
    offsets
        Where each table starts in the vector, and last the vector's length.
    rows
        The number of each entry's row.
    """

    def __init__(self, problem: LearnedNetwork) -> None:
        self.names = list(problem.states)
        self.shapes = [problem.prior_counts[name].shape for name in self.names]
        number = {name: i for i, name in enumerate(self.names)}
        self.families = [[number[member] for member in (*problem.parents[name], name)] for name in self.names]
        self.strides = [
            {member: math.prod(shape[axis + 1 :]) for axis, member in enumerate(family)}
            for family, shape in zip(self.families, self.shapes, strict=True)
        ]
        self.order = [number[name] for name in parents_first(problem.parents)]
        self.offsets = np.cumsum([0, *map(math.prod, self.shapes)])
        widths = np.concatenate([np.full(math.prod(shape[:-1]), shape[-1]) for shape in self.shapes])
        self.rows = np.arange(len(widths)).repeat(widths)

    def flat(self, tables: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return one table for each variable as a vector."""
        return np.concatenate([np.ravel(tables[name]) for name in self.names], dtype=float)

    def tables(self, entries: np.ndarray) -> dict[str, np.ndarray]:
        """Return vectors shaped (..., entry) as tables."""
        parts = np.split(entries, self.offsets[1:-1], axis=-1)
        return {
            name: part.reshape(*entries.shape[:-1], *shape)
            for name, shape, part in zip(self.names, self.shapes, parts, strict=True)
        }

    def owners(self, entries: np.ndarray) -> np.ndarray:
        """Return the number of the variable whose table holds each entry."""
        return np.searchsorted(self.offsets, entries, "right") - 1


@dataclass(frozen=True, eq=False)
class RowBlock:
    """A block: some whole rows, and the gaps that tie them together.

    Its methods take tables as arrays shaped (..., entry of the block).

    Attributes
    ----------
    entries
        The places of the rows' entries in the layout, in rising order.
    widths
        The number of entries in each row.
    usage
        Which entries each completion uses, shaped (completion, entry). A gap's completions are adjacent.
    sizes, repeats
        For each gap, its number of completions, and the number of cases that have it.
    blanks
        For each variable that is blank in a gap, by number, the share of all the cases that leave it blank.
    """

    entries: np.ndarray
    widths: np.ndarray
    usage: sparse.csr_array
    sizes: np.ndarray
    repeats: np.ndarray
    blanks: Mapping[int, float]

    @cached_property
    def gap_starts(self) -> np.ndarray:
        """The row of ``usage`` at which each gap's completions start."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def row_starts(self) -> np.ndarray:
        """The entry at which each row starts."""
        return np.cumsum(self.widths) - self.widths

    def row_totals(self, tables: np.ndarray) -> np.ndarray:
        """Return the sum of each entry's row."""
        return np.add.reduceat(tables, self.row_starts, axis=-1).repeat(self.widths, axis=-1)

    @np.errstate(divide="ignore", invalid="ignore")
    def expectation(self, tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gaps' log likelihood and expected counts, at tables shaped (point, entry)."""
        logs = self.usage @ np.log(tables).T
        highest = np.maximum(np.maximum.reduceat(logs, self.gap_starts), np.finfo(float).min)
        terms = np.exp(logs - highest.repeat(self.sizes, axis=0))
        totals = np.add.reduceat(terms, self.gap_starts)
        shares = terms * np.where(totals > 0, self.repeats[:, None] / totals, 0).repeat(self.sizes, axis=0)
        with np.errstate(over="ignore"):
            return self.repeats @ (highest + np.log(totals)), (self.usage.T @ shares).T

    def log_beta(self, concentration: np.ndarray) -> np.ndarray:
        """Return the log normaliser of the rows' Dirichlet laws."""
        totals = np.add.reduceat(concentration, self.row_starts, axis=-1)
        return special.gammaln(concentration).sum(axis=-1) - special.gammaln(totals).sum(axis=-1)


def factorised(problem: LearnedNetwork, layout: EntryLayout) -> tuple[np.ndarray, list[RowBlock]]:
    """Return the count of each entry in the families that were seen whole, and the blocks of the rest.

    Raises
    ------
    Intractable
        If the gaps have too many completions to list.
    """
    codes = case_codes(problem)
    is_blank = codes == BLANK
    is_relevant = ~is_blank  # In each case, the variables that are seen, and their ancestors.
    for variable in reversed(layout.order):
        is_relevant[:, layout.families[variable]] |= is_relevant[:, [variable]]
    counts = np.zeros(layout.offsets[-1])
    for variable, family in enumerate(layout.families):
        seen_whole = codes[:, family][~is_blank[:, family].any(axis=1)]
        cells = np.ravel_multi_index(tuple(seen_whole.T), layout.shapes[variable])
        counts[layout.offsets[variable] : layout.offsets[variable + 1]] = np.bincount(
            cells, minlength=math.prod(layout.shapes[variable])
        )
    gapped = np.flatnonzero((is_blank & is_relevant).any(axis=1))
    if not len(gapped):
        return counts, []
    _, firsts, repeats = np.unique(codes[gapped], axis=0, return_index=True, return_counts=True)
    gaps: Counter[Gap] = Counter()
    usage = 0
    for case, repeat in zip(gapped[firsts], repeats.tolist(), strict=True):
        for gap in _gaps(codes[case].tolist(), np.flatnonzero(is_relevant[case]).tolist(), layout):
            if gap not in gaps:
                blanks, touched = gap
                usage += len(touched) * math.prod(layout.shapes[blank][-1] for blank in blanks)
            gaps[gap] += repeat
        if usage > MOST_USAGE:
            raise Intractable(f"the blanks can be filled in too many ways to sum over; {SAMPLE_INSTEAD}")
    return counts, _blocks(gaps, layout, is_blank.mean(axis=0))


def _gaps(case: list[int], tables: list[int], layout: EntryLayout) -> Iterator[Gap]:
    """Yield the gaps of one case, given the tables that matter to it."""
    gaps: list[tuple[set[int], list[tuple[int, int]]]] = []
    for table in tables:
        strides = layout.strides[table]
        if blanks := {member for member in strides if case[member] == BLANK}:
            cell = sum(case[member] * stride for member, stride in strides.items() if member not in blanks)
            touched = [(table, cell)]
            apart = []
            for other_blanks, other_touched in gaps:
                if blanks.isdisjoint(other_blanks):
                    apart.append((other_blanks, other_touched))
                else:
                    blanks, touched = blanks | other_blanks, touched + other_touched
            gaps = [*apart, (blanks, touched)]
    for blanks, touched in gaps:
        yield tuple(sorted(blanks)), tuple(sorted(touched))


def _completions(gap: Gap, layout: EntryLayout) -> np.ndarray:
    """Return the entries that each completion uses, shaped (completion, table)."""
    blanks, touched = gap
    states = np.indices([layout.shapes[blank][-1] for blank in blanks]).reshape(len(blanks), -1)
    strides = [[layout.strides[table].get(blank, 0) for table, _ in touched] for blank in blanks]
    return states.T @ strides + [layout.offsets[table] + cell for table, cell in touched]


def _blocks(gaps: Mapping[Gap, int], layout: EntryLayout, blank_shares: np.ndarray) -> list[RowBlock]:
    """Sort the gaps, each with its number of repeats, into blocks that share no row."""
    distinct = list(gaps)
    repeats = np.array(list(gaps.values()))
    used = [_completions(gap, layout) for gap in distinct]
    first_rows = layout.rows[[cells[0, 0] for cells in used]]
    # A graph of rows, which joins the first that a gap uses to all the others that it uses.
    ties = first_rows.repeat([cells.size for cells in used]), layout.rows[np.concatenate(used, axis=None)]
    graph = sparse.coo_array((np.ones(len(ties[0])), ties), shape=(layout.rows[-1] + 1,) * 2)
    labels = connected_components(graph, directed=False)[1]
    blocks = []
    for label in np.unique(labels[first_rows]):
        members = np.flatnonzero(labels[first_rows] == label)
        entries = np.flatnonzero(labels[layout.rows] == label)
        completions = [used[member] for member in members]
        columns = np.searchsorted(entries, np.concatenate(completions, axis=None))
        entries_per_completion = [cells.shape[1] for cells in completions for _ in cells]
        ends = np.cumsum([0, *entries_per_completion])
        blocks.append(
            RowBlock(
                entries=entries,
                widths=np.unique(layout.rows[entries], return_counts=True)[1],
                usage=sparse.csr_array((np.ones(len(columns)), columns, ends), (len(ends) - 1, len(entries))),
                sizes=np.array([len(cells) for cells in completions]),
                repeats=repeats[members],
                blanks={blank: blank_shares[blank] for member in members for blank in distinct[member][0]},
            )
        )
    return blocks
