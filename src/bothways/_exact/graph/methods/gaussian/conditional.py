"""The normal law of a Gaussian block, at a batch of points of the variables that remain."""

import math
from functools import cached_property

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.groups import Groups
from bothways._exact.graph.methods.gaussian.banded import BandedCholesky
from bothways._exact.graph.methods.gaussian.system import ROUNDING, LinearSolution, System, at, batches
from bothways._exact.graph.protocol import Conditional

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# An element whose variance, given those before it, is under this share of its whole is fixed by them.
DETERMINED = 1e-14


class Normal(Conditional):
    """A mean and a Cholesky factor of the precision at each point."""

    def __init__(
        self, system: System, factors: Program, groups: Groups, values: Values, mode: LinearSolution
    ) -> None:
        self._system, self._factors, self._groups, self._values = system, factors, groups, values
        self._mode, self._cholesky = mode, mode.cholesky
        self._linearised: dict[Node, tuple[Values, np.ndarray, np.ndarray]] = {}

    @cached_property
    def log_normaliser(self) -> np.ndarray:
        mode = self._mode
        vectors = np.where(mode.is_solved[:, None], mode.mean, 0.0)[:, None]
        factors = self._factors({**self._values, **nodes.split_vectors(self._system.inputs, vectors)})
        peaks = self._groups.sum_factors(factors)
        logs = peaks + self._groups.sum_coordinates(self._log_widths)
        # A point that the other variables rule out needs no mode.
        is_impossible = (peaks == -np.inf) & ~mode.has_overflowed[:, None]
        return np.where(is_impossible, -np.inf, np.where(mode.is_solved[:, None], logs, np.nan))

    @cached_property
    def _log_widths(self) -> np.ndarray:
        """Each coordinate's share of the log of (2π)^(n/2) / √det P, shaped (point, order)."""
        return LOG_ROOT_TWO_PI + np.log(self._cholesky.scale / self._cholesky.pivots)

    @cached_property
    def error(self) -> np.ndarray:
        every = np.arange(self._system.order)
        variances = self._cholesky.covariances(every, every)
        inflation = variances / self._cholesky.scale**2
        inflation = np.where(self._mode.is_from_qr[:, None], np.sqrt(inflation), inflation)
        return ROUNDING * (inflation + np.abs(self._mode.mean) / np.sqrt(variances)).sum(axis=1)

    @cached_property
    def typical(self) -> Values:
        return nodes.split_vectors(self._system.inputs, self._mode.mean[:, None])

    def sample(self, rng: np.random.Generator, count: int) -> Values:
        mean = self._mode.mean
        deviations = self._cholesky.correlate(rng.standard_normal((*mean.shape, count)))
        return nodes.split_vectors(self._system.inputs, mean[:, None] + deviations.mT)

    def log_density(self, values: Values) -> np.ndarray:
        parts = [nodes.flat(values[source]) for source in self._system.inputs]
        lead = nodes.leading(parts)
        vectors = np.concatenate([np.broadcast_to(x, lead + x.shape[2:]) for x in parts], axis=2)
        normals = self._cholesky.whiten((vectors - self._mode.mean[:, None]).mT)
        return -(normals**2).sum(axis=1) / 2 - self._log_widths.sum(axis=1, keepdims=True)

    def sd(self, node: Node, values: Values) -> np.ndarray:
        """Return the sd of each element of a linear node, shaped (point, element)."""
        jacobian, cholesky = self._system.jacobian(node), self._cholesky
        entries = jacobian.entries(values)
        points, order = self._mode.mean.shape
        variances = np.zeros((points, node.size))
        if jacobian.is_dense:
            self._system.budget.hold(4 * points * order**2, "the covariance of the Gaussian block")
            variances += np.einsum("...ij,...ij->...i", entries @ cholesky.covariance, entries)
        else:
            for colour, columns in enumerate(jacobian.columns.T):
                covariances = cholesky.covariances(columns[:, None], jacobian.columns)
                variances += entries[..., colour] * (covariances * entries).sum(axis=2)
        if not isinstance(cholesky, BandedCholesky) and jacobian.count > 1:
            for batch in batches(self._mode.is_from_qr, node.size * order):  # There those sums would cancel.
                loadings = cholesky.loadings(jacobian.full(at(entries, batch)), batch)
                variances[batch] = (loadings**2).sum(axis=1)
        return np.sqrt(np.maximum(variances, 0))

    def transport(
        self, values: Values, sources: tuple[Node, ...], elements: np.ndarray, normals: np.ndarray
    ) -> np.ndarray:
        node = self._system.joined(sources)
        mean, entries = self._linearise(node, values)
        covariance = np.nan_to_num(self._covariance(node, entries, elements))
        return mean[:, None, elements] + normals @ _semidefinite_cholesky(covariance).mT

    def _linearise(self, node: Node, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Return a linear node's mean and entries. They are kept, since each call takes only a few rows."""
        kept = self._linearised.get(node)
        if kept is None or any(kept[0].get(key) is not value for key, value in values.items()):
            jacobian, merged = self._system.jacobian(node), {**self._values, **values}
            kept = dict(values), jacobian.evaluate(merged, self._mode.mean), jacobian.entries(merged)
            self._linearised[node] = kept
        return kept[1:]

    def _covariance(self, node: Node, entries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the covariance of a few elements of a linear node, shaped (point, row, row)."""
        jacobian, cholesky = self._system.jacobian(node), self._cholesky
        chosen = entries[:, rows]
        if jacobian.is_dense:
            covariance = chosen @ cholesky.covariance @ chosen.mT
        else:
            columns = jacobian.columns[rows]
            covariances = cholesky.covariances(columns[:, :, None, None], columns)
            covariance = np.einsum("...ic,...icjd,...jd->...ij", chosen, covariances, chosen)
        if not isinstance(cholesky, BandedCholesky) and len(points := np.flatnonzero(self._mode.is_from_qr)):
            loadings = cholesky.loadings(jacobian.full(at(entries, points), rows), points)
            covariance[points] = loadings.mT @ loadings
        return covariance


def _semidefinite_cholesky(covariance: np.ndarray) -> np.ndarray:
    """Return a Cholesky factor that allows for a singular matrix, and varies smoothly from point to point."""
    root = np.zeros(covariance.shape)
    for j in range(covariance.shape[-1]):
        rest = covariance[:, j:, j] - (root[:, j:, :j] @ root[:, j, :j, None])[..., 0]
        is_free = rest[:, :1] > DETERMINED * covariance[:, j, j, None]
        root[:, j:, j] = rest / np.sqrt(np.where(is_free, rest[:, :1], np.inf))
    return root
