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
from bothways._exact.learned.likelihood import Block, Layout
from bothways._exact.learned.part import Source
from bothways._model.evaluation import interpreting
from bothways._problems.names import model_names

PREDICTING_DRAWS = 2**14


class SolvedBlocks:
    """A ``Part``. ``concentration`` runs over the whole layout, and ``modes`` holds each block's."""

    is_drawn = True

    def __init__(
        self,
        blocks: Sequence[Block],
        concentration: np.ndarray,
        modes: Sequence[np.ndarray],
        layout: Layout,
        options: Mapping[str, Any],
    ) -> None:
        self.entries, self._blocks = np.concatenate([block.entries for block in blocks]), blocks
        model = _model(blocks, concentration, modes, layout)
        self._names = [variable.name for variable in model.free_RVs]
        self._solution = solution = solve_model(model, **options)
        laws = {name: law_of(name, solution.posterior[name]).marginal for name in self._names}
        if loose := [name for name, law in laws.items() if law is None or np.isnan(law.mean()).any()]:
            raise Intractable(f"the means of {listing(loose)} do not converge")
        self.sources: Sequence[Source] = [
            Source(law, element, solution.methods[name])
            for name, law in laws.items()
            if law
            for element in range(np.prod(law.shape))
        ]
        assert solution.log_evidence is not None
        self.log_evidence, self.log_evidence_error = solution.log_evidence, solution.log_evidence_error
        self.error, self.untested = solution.error, solution.untested
        self.draw_error = solution._error_of_draws
        self.components = self.draw(np.random.default_rng(0), PREDICTING_DRAWS)
        self.weights = np.full(PREDICTING_DRAWS, 1 / PREDICTING_DRAWS)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        drawn = self._solution._draw(rng, count)
        return np.hstack([drawn[name].reshape(count, -1) for name in self._names])

    def log_ratio(self, tables: np.ndarray) -> float:
        parts = np.split(tables[None], np.cumsum([len(block.entries) for block in self._blocks])[:-1], axis=1)
        logs = [block.expectation(part)[0][0] for block, part in zip(self._blocks, parts, strict=True)]
        return float(sum(logs) - self.log_evidence)


@interpreting()
def _model(
    blocks: Sequence[Block], concentration: np.ndarray, modes: Sequence[np.ndarray], layout: Layout
) -> pm.Model:
    """Each block has a variable for its rows of each table, named after the table, and a Potential."""
    names = list(model_names(layout.names).values())
    with pm.Model(model=None) as model:
        for block, mode in zip(blocks, modes, strict=True):
            owners, logs = layout.owners(block.entries), []
            for owner in np.unique(owners):
                shape, is_own = (-1, layout.shapes[owner][-1]), owners == owner
                rows = pm.Dirichlet(
                    _unused(names[owner], model),
                    concentration[block.entries[is_own]].reshape(shape),
                    initval=mode[is_own].reshape(shape),
                )
                logs.append(pt.log(rows).ravel())
            pm.Potential(_unused("the blanks", model), _log_likelihood(block, pt.concatenate(logs)))
    return model


def _log_likelihood(block: Block, logs: Any) -> Any:
    """Gaps with equally many completions are summed together, by one product of matrices."""
    terms = []
    for size in np.unique(block.sizes).tolist():
        gaps = np.flatnonzero(block.sizes == size)
        usage = block.usage[(block.gap_starts[gaps] + np.arange(size)[:, None]).ravel()].toarray()
        chances = pt.exp(pt.dot(usage, logs)).reshape((size, len(gaps))).sum(axis=0)
        terms.append(pt.dot(pt.log(chances), block.repeats[gaps].astype(float)))
    return sum(terms)


def _unused(name: str, model: pm.Model) -> str:
    while name in model.named_vars:
        name += "'"
    return name
