"""A distribution in any form that people have, as the one form in which it is tested."""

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

MOST_GRID_ERROR = 1e-3  # What a grid may leave out. A coarser one has to answer for its own steps.
# A covariance that was computed by subtraction has lost digits before its condition number takes more.
_COVARIANCE_ROUNDING = 1000 * np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class Law:
    """A distribution of each element alone, which says nothing of how they depend on one another.

    Attributes
    ----------
    marginal
        None if the law of an element is unknown.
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
        return self.marginal.complete if isinstance(self.marginal, Table) else not self.step

    @property
    def normalised(self) -> bool:
        """Whether its density is known to integrate to one. A class that the user wrote may not."""
        kind = type(getattr(self.source, "dist", self.source))
        home = kind.__module__.startswith("scipy") and "<locals>" not in kind.__qualname__
        return home or isinstance(self.marginal, Table)

    @property
    def relative_rounding(self) -> float:
        """Of a difference between two of its log densities."""
        return 0.0

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """At each point along the first axis, with the elements taken as independent."""
        assert self.marginal
        shaped = points.reshape(len(points), *self.shape) if self.shape else points
        return self.marginal.log_density(shaped).reshape(len(points), -1).sum(axis=1)

    def draw(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        """Rows of ``size`` elements."""
        assert self.marginal
        return self.marginal.ppf(rng.random((count, *(self.shape or (size,))))).reshape(count, size)


class Joint(Law):
    """One of SciPy's multivariate distributions."""

    @property
    def family(self) -> str:
        return internals.multivariate_family(self.source)

    @cached_property
    def shape(self) -> Shape:
        return self.marginal.shape if self.marginal else np.shape(self.source.rvs(2, random_state=0))[1:]

    @cached_property
    def ellipse(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """The centre, the scales and the correlations of a normal or t."""
        if self.family not in ("multivariate_normal", "multivariate_t"):
            return None
        d = self.source
        centre, matrix = (d.loc, d.shape) if hasattr(d, "df") else (d.mean, d.cov)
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


def law_of(name: str, given: Any) -> Law:
    """Read a SciPy distribution of any kind, or a table: a dict by value, or the chances of 0, 1, 2, ...

    >>> law_of("x", {2: 0.25, 4: 0.75}).marginal.mean(), law_of("x", stats.dirichlet([1, 3])).marginal.mean()
    (np.float64(3.5), array([0.25, 0.75]))
    """
    if isinstance(given, Law):
        return given
    if isinstance(given, Marginal):
        return Law(given)
    if isinstance(given, Mapping | list | tuple | np.ndarray):
        return Law(_table(name, given))
    if hasattr(given, "xk"):  # From rv_discrete(values=...).
        return Law(_table(name, dict(zip(given.xk, given.pk, strict=True))))
    if _is_complete(given):
        given = given.freeze()
    if hasattr(given, "icdf") and hasattr(given, "sample"):
        law = Law(Modern(given), given)
    elif not internals.is_frozen(given):
        raise BothwaysError(
            f"{name} needs a frozen scipy.stats distribution, such as scipy.stats.norm(0, 1), "
            f"not {type(given).__name__}"
        )
    elif not hasattr(given, "ppf"):
        return Joint(_margins(given), given)
    elif isinstance(given.dist, stats.rv_histogram):
        step = internals.largest_bin_probability(given.dist)
        law = Law(Frozen(given, min(step, MOST_GRID_ERROR)), given, step)
    else:
        law = Law(Frozen(given), given)
    if np.isnan(given.support()).any():
        raise BothwaysError(f"the distribution of {name} has invalid parameters, such as a scale ≤ 0")
    return law


def grid_law(name: str, points: Any, heights: Any) -> Law:
    """A density known at some points, up to a constant."""
    points, heights = np.asarray(points, float), np.asarray(heights, float)
    if not (points.ndim == 1 and points.shape == heights.shape and len(points) > 2):
        raise BothwaysError(f"the grid of {name} needs as many heights as points, and at least three")
    if not (
        (np.diff(points) > 0).all() and heights.min() >= 0 and 0 < heights.sum() + np.ptp(points) < np.inf
    ):
        raise BothwaysError(f"the grid of {name} needs rising points, and heights that are not logarithms")
    edges = np.concatenate([points[:1], (points[1:] + points[:-1]) / 2, points[-1:]])
    return law_of(name, stats.rv_histogram((heights, edges), density=True))


class _Direction(stats.rv_continuous):
    def _argcheck(self, kappa: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return (kappa >= 0) & np.isfinite(centre)

    def _logpdf(self, x: np.ndarray, kappa: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return stats.vonmises.logpdf(x, kappa, centre)

    def _pdf(self, x: np.ndarray, kappa: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return stats.vonmises.pdf(x, kappa, centre)

    def _cdf(self, x: np.ndarray, kappa: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return stats.vonmises.cdf(x, kappa, centre) - stats.vonmises.cdf(-np.pi, kappa, centre)

    def _munp(self, n: int, kappa: np.ndarray, centre: np.ndarray) -> np.ndarray:
        x = np.linspace(-np.pi, np.pi, 20_001).reshape(-1, *[1] * np.broadcast(kappa, centre).ndim)
        return np.trapezoid(x**n * self._pdf(x, kappa, centre), dx=2 * np.pi / 20_000, axis=0)


def direction_law(von_mises: Frozen) -> Law:
    """A von Mises law on the turn from -π to π, where PyMC keeps an angle."""
    given = von_mises.parameters
    return Law(
        Frozen(_Direction(a=-math.pi, b=math.pi)(given["kappa"], given.get("loc", 0))), von_mises.source
    )


def _is_complete(given: Any) -> bool:
    """Whether it is a distribution with nothing left to choose, such as a histogram."""
    if not isinstance(given, stats.rv_continuous | stats.rv_discrete):
        return False
    return not given.numargs and getattr(stats, given.name, None) is not given


def _table(name: str, given: Any) -> Table:
    try:
        if isinstance(given, Mapping):
            values, chances = np.array(sorted(given.items()), float).T
        else:
            chances = np.array(given, float)
            values = np.arange(chances.shape[-1])
    except (TypeError, ValueError, IndexError):
        raise BothwaysError(f"the table of {name} must give a probability for each numeric value") from None
    if not (chances.size and (chances >= 0).all() and (chances <= 1 + 1e-12).all()):
        raise BothwaysError(f"the probabilities of {name} must lie between 0 and 1")
    return Table(values, chances)


def _margins(d: Any) -> Marginal | None:
    match internals.multivariate_family(d):
        case "multivariate_normal":
            return Frozen(stats.norm(d.mean, np.sqrt(np.diag(d.cov))))
        case "multivariate_t":
            return Frozen(stats.t(d.df, d.loc, np.sqrt(np.diag(d.shape))))
        case "dirichlet":
            return Frozen(stats.beta(d.alpha, d.alpha.sum() - d.alpha))
        case "multinomial":
            return Frozen(stats.binom(d.n, d.p))
    return None
