"""Draws from each component of a mixture in a few dimensions, to show what a lattice has missed.

A component that is wide in only some directions is a thin sheet. If it lies askew, it passes between the
points of a lattice and between the rays, and however faint, it may hold most of a variance.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special, stats
from scipy.stats import qmc

from bothways._exact.graph.expr.nodes import Program
from bothways._exact.graph.grids import Strays
from bothways._exact.graph.laplace.blends import branch_terms, reach
from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.laplace.newton import Mode, climb
from bothways._exact.graph.laplace.widening import faint_terms

# Each component has so many draws, from a Student's t with these degrees of freedom.
_DRAWS, _FREEDOM = 128, 2.0
# It needs none unless it reaches so many sds from the heaviest mode.
_FAR = 5.0


@dataclass(frozen=True, eq=False)
class _ComponentDensity:
    """A component's log density, in the form that Newton's method climbs."""

    integrand: Integrand
    program: Program

    @property
    def is_logarithmic(self) -> np.ndarray:
        return self.integrand.is_logarithmic

    @property
    def starts(self) -> np.ndarray:
        return self.integrand.starts

    def __call__(self, points: np.ndarray) -> np.ndarray:
        flat = points.reshape(-1, self.integrand.dimension)
        return self.integrand(flat, program=self.program).reshape(points.shape[:-1])

    def heights(self, points: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self(points), nan=-np.inf, neginf=-np.inf)


@dataclass(frozen=True, eq=False)
class Components:
    """Those of a density that lie far from its heaviest mode, each with its peak."""

    integrand: Integrand
    found: list[tuple[_ComponentDensity, Mode]]

    @classmethod
    def beyond(cls, bulk: Mode, integrand: Integrand) -> Self:
        wholes = [each.terms for each in branch_terms(integrand.program.outputs) if each.is_whole]
        found = []
        for terms in [*wholes, *faint_terms(integrand, bulk.point, bulk.frame)]:
            branch = _ComponentDensity(integrand, Program(terms))
            peaks = climb(branch, bulk.point[None], [], bulk.frame[None])
            found += [(branch, peak) for peak in peaks if peak.is_settled and reach(peak, bulk) > _FAR]
        return cls(integrand, found)

    @property
    def peaks(self) -> np.ndarray:
        """Shaped (component, axis)."""
        return np.reshape([mode.point for _, mode in self.found], (-1, self.integrand.dimension))

    def strays(self) -> Strays | None:
        if not self.found:
            return None
        dimension = self.integrand.dimension
        uniforms = qmc.Sobol(dimension + 1, rng=np.random.default_rng(0)).random(_DRAWS)
        scores = special.ndtri(uniforms[:, 1:]) * np.sqrt(
            _FREEDOM / stats.chi2.ppf(uniforms[:, :1], _FREEDOM)
        )
        log_proposal = stats.multivariate_t(np.zeros(dimension), df=_FREEDOM).logpdf(scores) + np.log(_DRAWS)
        points, log_weights = [], []
        for branch, mode in self.found:
            points.append(mode.point + scores @ mode.frame.T)
            logs = np.minimum(branch(points[-1]), self.integrand(points[-1]))
            log_weights.append(logs + np.linalg.slogdet(mode.frame)[1] - log_proposal)
        is_possible = np.concatenate(log_weights) > -np.inf
        values = self.integrand.values(np.vstack(points)[is_possible])
        return Strays(values, np.concatenate(log_weights)[is_possible]) if is_possible.any() else None
