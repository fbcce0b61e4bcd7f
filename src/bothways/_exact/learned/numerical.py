"""Blocks with too many blanks for a finite mixture, written as a PyMC model and handed to its solver.

The blanks are summed out, so the model has only the rows. The solver integrates it by quadrature or by
importance sampling, audits the answer, and states its error.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bothways._core.errors import Intractable, listing
from bothways._core.laws import law_of
from bothways._exact.graph.solve import solve_model
from bothways._exact.interface import joint_of
from bothways._exact.learned.likelihood import EntryLayout, RowBlock
from bothways._exact.learned.part import EntryMarginal
from bothways._model.evaluation import interpreting
from bothways._problems.names import model_names

PREDICTING_DRAWS = 2**14  # The draws of the tables over which a new case's probabilities are averaged.


class SolvedBlocks:
    """The ``TiedPosterior`` of some blocks, found numerically.

    ``concentration`` runs over the whole layout. ``modes`` holds each block's mode, where the solver starts.
    """

    is_drawn = True

    def __init__(
        self,
        blocks: Sequence[RowBlock],
        concentration: np.ndarray,
        modes: Sequence[np.ndarray],
        layout: EntryLayout,
        options: Mapping[str, Any],
    ) -> None:
        self._blocks = blocks
        self.entries = np.concatenate([block.entries for block in blocks])
        model = _build_model(blocks, concentration, modes, layout)
        self._names = [variable.name for variable in model.free_RVs]
        solution = solve_model(model, **options)
        laws = {name: law_of(name, solution.posterior[name]).marginal for name in self._names}
        if divergent := [name for name, law in laws.items() if law is None or np.isnan(law.mean()).any()]:
            raise Intractable(f"the means of {listing(divergent)} do not converge")
        self.sources: Sequence[EntryMarginal] = [
            EntryMarginal(law, element, solution.methods[name])
            for name, law in laws.items()
            if law
            for element in range(np.prod(law.shape))
        ]
        assert solution.log_evidence is not None
        self.log_evidence, self.log_evidence_error = solution.log_evidence, solution.log_evidence_error
        self.error, self.untested = solution.error, solution.untested
        self._joint = joint_of(solution)
        self.draw_error = self._joint.error
        self.components = self.draw(np.random.default_rng(0), PREDICTING_DRAWS)
        self.weights = np.full(PREDICTING_DRAWS, 1 / PREDICTING_DRAWS)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        drawn = self._joint.draw(rng, count)
        return np.hstack([drawn[name].reshape(count, -1) for name in self._names])

    def log_ratio(self, tables: np.ndarray) -> float:
        ends = np.cumsum([len(block.entries) for block in self._blocks])
        by_block = np.split(tables[None], ends[:-1], axis=1)
        log_likelihoods = []
        for block, entries in zip(self._blocks, by_block, strict=True):
            log_likelihood, _ = block.expectation(entries)
            log_likelihoods.append(log_likelihood[0])
        return float(sum(log_likelihoods) - self.log_evidence)


@interpreting()
def _build_model(
    blocks: Sequence[RowBlock], concentration: np.ndarray, modes: Sequence[np.ndarray], layout: EntryLayout
) -> pm.Model:
    """Return a model with a Potential for each block, and a Dirichlet for its rows of each table.

    Each Dirichlet is named after its table.
    """
    names = list(model_names(layout.names).values())
    with pm.Model(model=None) as model:
        for block, mode in zip(blocks, modes, strict=True):
            owners = layout.owners(block.entries)
            logs = []
            for owner in np.unique(owners):
                shape = (-1, layout.shapes[owner][-1])
                is_in_table = owners == owner
                rows = pm.Dirichlet(
                    _unused_name(names[owner], model),
                    concentration[block.entries[is_in_table]].reshape(shape),
                    initval=mode[is_in_table].reshape(shape),
                )
                logs.append(pt.log(rows).ravel())
            pm.Potential(_unused_name("the blanks", model), _log_likelihood(block, pt.concatenate(logs)))
    return model


def _log_likelihood(block: RowBlock, logs: Any) -> Any:
    """Return the graph of a block's log likelihood, given that of the logs of its entries.

    Gaps with equally many completions are summed together, by one product of matrices.
    """
    terms = []
    for size in np.unique(block.sizes).tolist():
        gaps = np.flatnonzero(block.sizes == size)
        usage = block.usage[(block.gap_starts[gaps] + np.arange(size)[:, None]).ravel()].toarray()
        chances = pt.exp(pt.dot(usage, logs)).reshape((size, len(gaps))).sum(axis=0)
        terms.append(pt.dot(pt.log(chances), block.repeats[gaps].astype(float)))
    return sum(terms)


def _unused_name(name: str, model: pm.Model) -> str:
    while name in model.named_vars:
        name += "'"
    return name
