"""From cases to the posterior of the tables.

A row that no blank touches is Dirichlet(prior + counts), independently of the others. Each block of the rest
is a finite mixture if that is small enough, and is otherwise integrated numerically.

Reference: Heckerman, Geiger and Chickering, "Learning Bayesian networks" (1995).
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

from bothways._core.errors import Intractable, OutOfTime, listing
from bothways._core.marginals import Frozen
from bothways._exact.gammas import log_rising
from bothways._exact.graph.methods.importance import MAX_DIMENSION
from bothways._exact.learned import em
from bothways._exact.learned.answer import LearnedExact, normalised
from bothways._exact.learned.likelihood import SAMPLE_INSTEAD, EntryLayout, RowBlock, factorised
from bothways._exact.learned.mixture import mixture_of
from bothways._exact.learned.part import (
    CONJUGATE,
    IMPORTANCE,
    MIXTURE,
    EntryMarginal,
    TiedPosterior,
    TiedTableLaw,
)
from bothways._exact.solution import ValuesByName
from bothways._problems import values
from bothways._problems.learned import LearnedNetwork

MOST_DENSE = 2**24  # A block's completions times its entries, in the model that the solver gets.
NEGLIGIBLE_NATS = 25.0  # A second mode that is so many nats lower than the first is ignored.
_ROW_SUM_TOLERANCE = 1e-9  # A row whose sum is further from 1 than this is off the simplex.


def solve_learned(
    problem: LearnedNetwork, *, max_seconds: float = 120.0, progressbar: bool = True
) -> LearnedExact:
    """Return the posterior of a network's tables.

    The options apply only where blanks call for numerical integration.

    Raises
    ------
    Intractable
        If the blanks tie too many rows together, or leave the posterior with several modes.
    """
    options = {"max_seconds": values.limit("max_seconds", max_seconds), "progressbar": progressbar}
    layout = EntryLayout(problem)
    counts, blocks = factorised(problem, layout)
    concentration = layout.flat(problem.prior_counts) + counts
    parts = _solve_blocks(blocks, concentration, layout, options)

    alphas, count_tables = layout.tables(concentration), layout.tables(counts)
    laws = {
        name: stats.beta(alpha, alpha.sum(axis=-1, keepdims=True) - alpha) for name, alpha in alphas.items()
    }
    methods = dict.fromkeys(laws, CONJUGATE)
    for name, sources in _sources_by_table(parts, layout).items():
        laws[name] = TiedTableLaw(Frozen(laws[name]), sources)
        methods[name] = _least_exact({source.method for source in sources.values()})
    conjugate = concentration.copy()
    for part in parts:
        conjugate[part.entries] = np.nan
    log_evidence = sum(_log_evidence(problem.prior_counts[name], count_tables[name]) for name in count_tables)
    return LearnedExact(
        problem=problem,
        concentration=layout.tables(conjugate),
        posterior=laws,
        methods=methods,
        log_density=partial(_log_density, alphas, parts, layout),
        log_evidence=log_evidence + sum(part.log_evidence for part in parts),
        log_evidence_error=sum((part.log_evidence_error for part in parts), 0.0),
        error=max((part.error for part in parts), default=0.0),
        untested=tuple(sentence for part in parts for sentence in part.untested),
        map=_mode_tables(concentration - 1, blocks, layout),
        _mle=_mode_tables(counts, blocks, layout),
        _parts=parts,
        _layout=layout,
    )


def _least_exact(methods: set[str]) -> str:
    """Return importance sampling if it was used, or else any numerical method before a mixture."""
    return max(methods, key=lambda method: (method == IMPORTANCE, method != MIXTURE, method))


def _solve_blocks(
    blocks: Sequence[RowBlock], concentration: np.ndarray, layout: EntryLayout, options: Mapping[str, Any]
) -> list[TiedPosterior]:
    """Return a mixture for each block that allows one, and one numerical solution for all the rest."""
    mixtures = [mixture_of(block, concentration[block.entries]) for block in blocks]
    parts: list[TiedPosterior] = [mixture for mixture in mixtures if mixture]
    rest = [block for block, mixture in zip(blocks, mixtures, strict=True) if not mixture]
    if not rest:
        return parts
    try:
        for block in rest:
            _refuse_out_of_reach(block, layout)
        modes = [_only_mode(block, concentration[block.entries], layout) for block in rest]
        from bothways._exact.learned.numerical import SolvedBlocks

        return [*parts, SolvedBlocks(rest, concentration, modes, layout, options)]
    except Intractable as cause:
        kind = OutOfTime if isinstance(cause, OutOfTime) else Intractable
        raise kind(f"there are too many blanks for a finite mixture, and {cause}; {SAMPLE_INSTEAD}") from None


def _refuse_out_of_reach(block: RowBlock, layout: EntryLayout) -> None:
    """Raise ``Intractable`` if a block plainly cannot be integrated numerically."""
    if hidden := [layout.names[blank] for blank, share in block.blanks.items() if share == 1]:
        raise Intractable(
            f"{listing(hidden)} is never seen, so the cases cannot tell its states apart, and the posterior "
            "may have a mode for each way to name them"
        )
    dimension = len(block.entries) - len(block.widths)
    if dimension > MAX_DIMENSION:
        raise Intractable(
            f"they tie {dimension:,} parameters together, where importance sampling takes {MAX_DIMENSION}"
        )
    if block.sizes.sum() * len(block.entries) > MOST_DENSE:
        raise Intractable(
            f"summing over their {block.sizes.sum():,} completions at each point costs too much"
        )


def _only_mode(block: RowBlock, concentration: np.ndarray, layout: EntryLayout) -> np.ndarray:
    """Return the mode of the density of the log ratios, which lies inside the simplex for any prior.

    It raises ``Intractable`` if there is a second mode that matters.
    """
    climbs = em.climb_from_many_starts(block, concentration, layout)
    rivals = climbs.tables[climbs.is_settled & (climbs.heights > climbs.heights[0] - NEGLIGIBLE_NATS)]
    differs = (np.abs(rivals - rivals[:1]) > em.SAME).any(axis=0)
    if differs.any():
        names = [layout.names[owner] for owner in np.unique(layout.owners(block.entries[differs]))]
        raise Intractable(
            f"the posterior has several modes, which differ in the tables of {listing(names)}, as when a "
            "variable is seen in too few cases to tell its states apart"
        )
    return climbs.tables[0]


def _sources_by_table(
    parts: Sequence[TiedPosterior], layout: EntryLayout
) -> dict[str, dict[int, EntryMarginal]]:
    """Return the marginals of the tied entries, by variable and then by flat index in its table."""
    by_table: dict[str, dict[int, EntryMarginal]] = {}
    for part in parts:
        for entry, owner, source in zip(part.entries, layout.owners(part.entries), part.sources, strict=True):
            by_table.setdefault(layout.names[owner], {})[int(entry - layout.offsets[owner])] = source
    return by_table


def _mode_tables(
    counts: np.ndarray, blocks: Sequence[RowBlock], layout: EntryLayout
) -> dict[str, np.ndarray]:
    """Return the tables at which ∏ θ^counts times the blocks' likelihood is highest; NaN if not unique."""
    tables = {
        name: normalised(np.where((table >= 0).all(axis=-1, keepdims=True), table, np.nan))
        for name, table in layout.tables(counts).items()
    }
    entries = layout.flat(tables)
    for block in blocks:
        entries[block.entries] = em.estimate(block, counts[block.entries], layout)
    return layout.tables(entries)


def _log_evidence(prior: np.ndarray, counts: np.ndarray) -> float:
    """Return the log probability of one table's counts, in the order seen, under its Dirichlet prior."""
    return float(log_rising(prior, counts).sum() - log_rising(prior.sum(axis=-1), counts.sum(axis=-1)).sum())


def _log_beta(table: np.ndarray) -> float:
    """Return the log normaliser of a table of Dirichlet rows."""
    return float(special.gammaln(table).sum() - special.gammaln(table.sum(axis=-1)).sum())


def _log_density(
    alphas: Mapping[str, np.ndarray], parts: Sequence[TiedPosterior], layout: EntryLayout, point: ValuesByName
) -> float:
    """Return the log posterior density at some tables: that of the Dirichlet base, plus each part's ratio."""
    tables = [np.asarray(point[name]) for name in alphas]
    if any(table.min() < 0 or np.abs(table.sum(axis=-1) - 1).max() > _ROW_SUM_TOLERANCE for table in tables):
        return -np.inf
    base = float(
        sum(special.xlogy(alpha - 1, point[name]).sum() - _log_beta(alpha) for name, alpha in alphas.items())
    )
    entries = layout.flat(point)
    return base + sum(part.log_ratio(entries[part.entries]) for part in parts)
