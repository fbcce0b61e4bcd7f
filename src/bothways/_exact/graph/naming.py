"""Posteriors that have a name, as frozen SciPy laws."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from bothways._exact.graph.climbing import Mode
from bothways._exact.graph.laws import Law
from bothways._exact.graph.mixtures import Mixture
from bothways._exact.graph.outer import Posterior
from bothways._exact.graph.queries import Components, Query
from bothways._exact.graph.reading import Variable

# The statistics of each family, as functions of the logarithm or the log odds.
_STATISTICS = {
    ("Log", "gamma"): lambda u: (u, -np.exp(u)),
    ("Log", "invgamma"): lambda u: (-u, -np.exp(-u)),
    ("LogOdds", "beta"): lambda u: (special.log_expit(u), special.log_expit(-u)),
}
# The misfit of the log density that rounding can explain, beside a share of its size.
_MISFIT, _SHARE = 1e-10, 1e-13


def frozen(law: Law) -> Any:
    """A mixture of one component, or of one repeated, as SciPy's law. Any other law stays as it is."""
    if not isinstance(law, Mixture) or not all((p == p[:1]).all() for p in law._parameters):
        return law
    size = len(law._mean)
    found = getattr(stats, law._family)(
        *(np.broadcast_to(p[0], size).reshape(law.shape)[()] for p in law._parameters)
    )
    return found if np.all(law.var() != 0) and not np.isnan(found.support()).any() else law


@dataclass(frozen=True)
class Scalar:
    """The one variable left to quadrature, when what is left of it is gamma, inverse gamma or beta."""

    variable: Variable
    mode: Mode
    family: str
    a: float
    b: float
    log_total: float

    @property
    def law(self) -> Any:
        if self.family == "beta":
            return stats.beta(self.a, self.b)
        return getattr(stats, self.family)(self.a, scale=1 / self.b if self.family == "gamma" else self.b)

    def student(self, query: Query, posterior: Posterior) -> Any:
        """A normal law with a fixed mean and this variance or precision is Student's t; otherwise None."""
        if not (isinstance(query, Components) and query.family == "norm" and query.method == "Gaussian"):
            return None
        points = self.mode.point + self.mode.frame * np.array([[0], [-6], [-2], [2], [6.0]])
        states = posterior.reduced.states(points, np.zeros(len(points), int))
        parts = [query.gather(state, posterior.grid(0), state.log)[1:] for state in states]
        means, sds = (np.concatenate(x)[:, 0] for x in zip(*parts, strict=True))
        units = sds * np.exp(points / (2 if self.family == "gamma" else -2))
        steady = np.abs(means - means[0]) <= _MISFIT * sds[0] + 1e-15 * np.abs(means[0])
        if self.family == "beta" or not (
            steady.all() and np.allclose(units, units[0], _MISFIT, 0) and units.all()
        ):
            return None
        scale = units[0] * np.sqrt(self.b / self.a)
        return stats.t(2 * self.a, means[0].reshape(query.shape)[()], scale.reshape(query.shape)[()])


def scalar(posterior: Posterior) -> Scalar | None:
    reduced, cover = posterior.reduced, posterior.cover
    if not cover or reduced.dimension != 1 or reduced.cases > 1 or posterior.rough or len(cover.modes) > 1:
        return None
    grid, variable, mode = posterior.grid(0), reduced.continuous[0], cover.modes[0].point
    far = mode + np.array([[-8.0], [8.0]])
    points = np.vstack([grid.points[grid.logs > -25], far])
    logs = reduced.by_case(points)[:, 0]
    for (transform, family), statistics in _STATISTICS.items():
        if (
            variable.transform != transform
            or not np.isfinite(logs).all()
            or np.isfinite([cover.space.low, cover.space.high]).any()
        ):
            continue
        centre = np.ravel(statistics(mode))
        design = np.column_stack([np.ones(len(logs)), np.hstack(statistics(points)) - centre])
        scales = np.abs(design[:-2]).max(axis=0)
        fit = np.linalg.lstsq(design[:-2] / scales, logs[:-2] - grid.log_total)[0] / scales
        allowed = _MISFIT + _SHARE * np.abs(logs)
        allowed[-2:] = 1e-7 * (1 + np.abs(design[-2:]) @ np.abs(fit))
        if (np.abs(design @ fit + grid.log_total - logs) <= allowed).all() and (fit[1:] > 0).all():
            a, b = (x if abs(x - float(f"{x:.6g}")) > 1e-12 * x else float(f"{x:.6g}") for x in fit[1:])
            log = special.betaln(a, b) if family == "beta" else special.gammaln(a) - a * np.log(b)
            return Scalar(
                variable, cover.modes[0], family, a, b, float(grid.log_total + fit[0] - centre @ [a, b] + log)
            )
    return None


def described(law: Any, *, dirichlet: bool = False) -> str:
    """A frozen SciPy law in words, or nothing for another.

    >>> described(stats.gamma(9, scale=1 / 6))
    'Gamma(shape 9, rate 6)'
    """
    if isinstance(law, Law):
        return ""
    shapes, (loc, scale) = (
        law.dist._parse_args(*law.args, **law.kwds)[0],
        law.dist._parse_args(*law.args, **law.kwds)[1:],
    )
    name, parameters = {
        "norm": lambda: ("Normal", {"mean": loc, "sd": scale}),
        "t": lambda: ("StudentT", {"df": shapes[0], "location": loc, "scale": scale}),
        "gamma": lambda: ("Gamma", {"shape": shapes[0], "rate": 1 / scale}),
        "invgamma": lambda: ("InverseGamma", {"shape": shapes[0], "scale": scale}),
        "beta": lambda: (
            ("Dirichlet", {"": shapes[0]}) if dirichlet else ("Beta", {"alpha": shapes[0], "beta": shapes[1]})
        ),
    }[law.dist.name]()
    return f"{name}({', '.join(f'{key} {_numbers(value)}'.strip() for key, value in parameters.items())})"


def _numbers(values: Any) -> str:
    shown = [f"{value:.6g}" for value in np.ravel(values)[:5]]
    return shown[0] if np.ndim(values) == 0 else f"[{', '.join(shown[:4] + ['...'] * (len(shown) > 4))}]"
