"""Reading a distribution, in any form in which a user may give it, as a ``Law`` that can be tested."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from bothways._core import internals
from bothways._core.draws import Shape
from bothways._core.errors import BothwaysError
from bothways._core.marginal import Marginal
from bothways._core.marginals import Frozen, Modern, Table

MOST_GRID_ERROR = 1e-3  # The largest error that a grid is excused. The steps of a coarser one count.
# A covariance that was computed by subtraction has lost digits before its condition number takes more.
_COVARIANCE_ROUNDING = 1000 * np.finfo(float).eps
_PROBABILITY_ROUNDING = 1e-12  # By which arithmetic may leave a probability above 1.
_ANGLE_STEPS = 20_000  # In the trapezoid rule for the moments of an angle.


@dataclass(frozen=True, eq=False)
class Law:
    """A distribution of each element alone, which says nothing of how they depend on one another.

    Attributes
    ----------
    marginal
        The distribution of each element, or None if that is unknown.
    source
        What the user gave.
    step
        For a grid, the largest probability of one cell. A grid has no density to speak of.
    """

    marginal: Marginal | None
    source: Any = None
    step: float = 0.0

    @property
    def shape(self) -> Shape:
        assert self.marginal
        return self.marginal.shape

    @property
    def has_density(self) -> bool:
        """Whether ``log_density`` can be relied on: it cannot for a grid, or a table that omits values."""
        return self.marginal.complete if isinstance(self.marginal, Table) else not self.step

    @property
    def normalised(self) -> bool:
        """Whether its density is known to integrate to one. A class that the user wrote may not."""
        kind = type(getattr(self.source, "dist", self.source))
        is_from_scipy = kind.__module__.startswith("scipy") and "<locals>" not in kind.__qualname__
        return is_from_scipy or isinstance(self.marginal, Table)

    @property
    def relative_rounding(self) -> float:
        """The relative error that rounding may cause in a difference of two of its log densities."""
        return 0.0

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Return the log density of (point, ...) values, with the elements taken as independent."""
        assert self.marginal
        shaped = points.reshape(len(points), *self.shape) if self.shape else points
        return self.marginal.log_density(shaped).reshape(len(points), -1).sum(axis=1)

    def draw(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return independent draws, shaped (count, size), where ``size`` is the number of elements."""
        assert self.marginal
        return self.marginal.ppf(rng.random((count, *(self.shape or (size,))))).reshape(count, size)


class Joint(Law):
    """A law with dependent elements, whose ``source`` is one of SciPy's multivariate distributions."""

    @property
    def family(self) -> str:
        return internals.multivariate_family(self.source)

    @cached_property
    def shape(self) -> Shape:
        return self.marginal.shape if self.marginal else np.shape(self.source.rvs(2, random_state=0))[1:]

    @cached_property
    def ellipse(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """The centre, the scales and the correlations of a normal or a t, and None for other families."""
        if self.family not in ("multivariate_normal", "multivariate_t"):
            return None
        if self.family == "multivariate_t":
            centre, matrix = self.source.loc, self.source.shape
        else:
            centre, matrix = self.source.mean, self.source.cov
        sd = np.sqrt(np.diag(matrix))
        return centre, sd, np.clip(matrix / np.outer(sd, sd), -1, 1)

    @property
    def relative_rounding(self) -> float:
        if self.ellipse is None or not np.isfinite(self.ellipse[2]).all():
            return 0.0
        return float(_COVARIANCE_ROUNDING * np.linalg.cond(self.ellipse[2]))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        function = getattr(self.source, "logpmf", None) or self.source.logpdf
        logs = np.full(len(points), -np.inf)
        for i, point in enumerate(points):
            try:
                logs[i] = np.sum(function(point.reshape(self.shape or point.shape)))
            except ValueError:  # SciPy refuses a point outside the support.
                continue
        return logs

    def draw(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        return np.reshape(self.source.rvs(size=count, random_state=rng), (count, size))


def law_of(name: str, source: Any) -> Law:
    """Read a SciPy distribution of any kind, or a table: a dict by value, or the chances of 0, 1, 2, ...

    >>> law_of("x", {2: 0.25, 4: 0.75}).marginal.mean(), law_of("x", stats.dirichlet([1, 3])).marginal.mean()
    (np.float64(3.5), array([0.25, 0.75]))
    """
    if isinstance(source, Law):
        return source
    if isinstance(source, Marginal):
        return Law(source)
    if isinstance(source, Mapping | list | tuple | np.ndarray):
        return Law(_table(name, source))
    if hasattr(source, "xk"):  # From rv_discrete(values=...).
        return Law(_table(name, dict(zip(source.xk, source.pk, strict=True))))
    if _needs_no_parameters(source):
        source = source.freeze()
    if hasattr(source, "icdf") and hasattr(source, "sample"):
        law = Law(Modern(source), source)
    elif not internals.is_frozen(source):
        raise BothwaysError(
            f"{name} needs a frozen scipy.stats distribution, such as scipy.stats.norm(0, 1), "
            f"not {type(source).__name__}"
        )
    elif not hasattr(source, "ppf"):
        return Joint(_marginal_of(source), source)
    elif isinstance(source.dist, stats.rv_histogram):
        step = internals.largest_bin_probability(source.dist)
        law = Law(Frozen(source, min(step, MOST_GRID_ERROR)), source, step)
    else:
        law = Law(Frozen(source), source)
    if np.isnan(source.support()).any():
        raise BothwaysError(f"the distribution of {name} has invalid parameters, such as a scale ≤ 0")
    return law


def grid_law(name: str, points: Any, heights: Any) -> Law:
    """Return the law of a density that is known, up to a constant, at some points in rising order."""
    points, heights = np.asarray(points, float), np.asarray(heights, float)
    if not (points.ndim == 1 and points.shape == heights.shape and len(points) > 2):
        raise BothwaysError(f"the grid of {name} needs as many heights as points, and at least three")
    is_rising = (np.diff(points) > 0).all()
    if not (is_rising and heights.min() >= 0 and 0 < heights.sum() + np.ptp(points) < np.inf):
        raise BothwaysError(f"the grid of {name} needs rising points, and heights that are not logarithms")
    edges = np.concatenate([points[:1], (points[1:] + points[:-1]) / 2, points[-1:]])
    return law_of(name, stats.rv_histogram((heights, edges), density=True))


class _Direction(stats.rv_continuous):
    """A von Mises distribution on [-π, π]. The methods are those that SciPy asks a subclass for."""

    def _argcheck(self, kappa: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return (kappa >= 0) & np.isfinite(centre)

    def _logpdf(self, x: np.ndarray, kappa: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return stats.vonmises.logpdf(x, kappa, centre)

    def _pdf(self, x: np.ndarray, kappa: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return stats.vonmises.pdf(x, kappa, centre)

    def _cdf(self, x: np.ndarray, kappa: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return stats.vonmises.cdf(x, kappa, centre) - stats.vonmises.cdf(-np.pi, kappa, centre)

    def _munp(self, n: int, kappa: np.ndarray, centre: np.ndarray) -> np.ndarray:
        x = np.linspace(-np.pi, np.pi, _ANGLE_STEPS + 1).reshape(-1, *[1] * np.broadcast(kappa, centre).ndim)
        return np.trapezoid(x**n * self._pdf(x, kappa, centre), dx=2 * np.pi / _ANGLE_STEPS, axis=0)


def direction_law(von_mises: Frozen) -> Law:
    """Return a von Mises law on the turn from -π to π, where PyMC keeps an angle."""
    parameters = von_mises.parameters
    direction = _Direction(a=-math.pi, b=math.pi)(parameters["kappa"], parameters.get("loc", 0))
    return Law(Frozen(direction), von_mises.source)


def _needs_no_parameters(distribution: Any) -> bool:
    """Return whether an unfrozen distribution has nothing left to choose, as a histogram has not."""
    if not isinstance(distribution, stats.rv_continuous | stats.rv_discrete):
        return False
    return not distribution.numargs and getattr(stats, distribution.name, None) is not distribution


def _table(name: str, table: Any) -> Table:
    """Read a dict of probabilities by value, or an array whose last axis runs over 0, 1, 2, ..."""
    try:
        if isinstance(table, Mapping):
            values, chances = np.array(sorted(table.items()), float).T
        else:
            chances = np.array(table, float)
            values = np.arange(chances.shape[-1])
    except (TypeError, ValueError, IndexError):
        raise BothwaysError(f"the table of {name} must give a probability for each numeric value") from None
    if not (chances.size and (chances >= 0).all() and (chances <= 1 + _PROBABILITY_ROUNDING).all()):
        raise BothwaysError(f"the probabilities of {name} must lie between 0 and 1")
    return Table(values, chances)


def _marginal_of(joint: Any) -> Marginal | None:
    """Return the marginals of a multivariate distribution, or None if its family is not known here."""
    match internals.multivariate_family(joint):
        case "multivariate_normal":
            return Frozen(stats.norm(joint.mean, np.sqrt(np.diag(joint.cov))))
        case "multivariate_t":
            return Frozen(stats.t(joint.df, joint.loc, np.sqrt(np.diag(joint.shape))))
        case "dirichlet":
            return Frozen(stats.beta(joint.alpha, joint.alpha.sum() - joint.alpha))
        case "multinomial":
            return Frozen(stats.binom(joint.n, joint.p))
    return None
