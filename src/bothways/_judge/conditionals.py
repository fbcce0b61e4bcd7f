"""One full conditional at one setting of the other variables, against the model's logp.

With the others held, the log joint less the conditional's log density is a constant. So this is the density
check, on a slice. The values of a block of variables are flattened into ``rows``, shaped (point, element).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

from bothways._core.draws import Points
from bothways._core.laws import Joint, Law, law_of
from bothways._core.marginals import Frozen, Table, flat_marginal
from bothways._core.target import Target
from bothways._judge import density, diagnosis

_DRAWN = 10  # Values from the conditional. Stretched copies of them reach its tails.
_STRETCHES = np.geomspace(2, 20, _DRAWN)[:, None]
_MOST_CHANGES = 400  # Values that differ from another in one element.
_PAST_EDGE = (0.05, 1e-5)  # In sds, how far beyond the ends of a support it is probed.
_FAINT = 30  # Nats. A probability this small rounds to zero beside one, on either side.
_PLAIN = 1e-12  # A relative difference between log densities that rounding always explains.
_MOST_RESIDUAL = 1e-6  # Nats. A log density that a family fits so closely is of that family.
_MOST_CONDITION = 1e8  # The condition number up to which a covariance is tried as a precision.
_EPSILON = np.finfo(float).eps


class _ExponentialFamily(NamedTuple):
    """A family's sufficient statistics, and its parameters from their coefficients in a log density."""

    statistics: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    parameters: Callable[[float, float], dict[str, float]]


_FAMILIES = {
    "norm": _ExponentialFamily(
        lambda x: (x, x * x), lambda a, b: {"mean": -a / (2 * b), "sd": (-2 * b) ** -0.5}
    ),
    "gamma": _ExponentialFamily(lambda x: (np.log(x), x), lambda a, b: {"shape": a + 1, "rate": -b}),
    "invgamma": _ExponentialFamily(lambda x: (np.log(x), 1 / x), lambda a, b: {"shape": -a - 1, "scale": -b}),
    "beta": _ExponentialFamily(
        lambda x: (np.log(x), np.log1p(-x)), lambda a, b: {"first shape": a + 1, "second shape": b + 1}
    ),
}


@dataclass(frozen=True, eq=False)
class Slice:
    """The model along the block of variables ``names``, with the others held at the one point ``setting``."""

    target: Target
    names: tuple[str, ...]
    setting: Points

    @cached_property
    def current(self) -> np.ndarray:
        """The block's value at the setting, as one flat row."""
        return np.concatenate([self.setting[name].ravel() for name in self.names])

    def at(self, rows: np.ndarray) -> Points:
        """Return a point of the model for each row: the setting, with the block's value replaced."""
        points = {name: np.repeat(column, len(rows), axis=0) for name, column in self.setting.items()}
        ends = np.cumsum([self.setting[name].size for name in self.names])
        for name, part in zip(self.names, np.split(rows, ends[:-1], axis=1), strict=True):
            points[name] = part.reshape(points[name].shape).astype(points[name].dtype)
        return points

    def log_joint(self, rows: np.ndarray) -> np.ndarray:
        """Return the model's log density at each row."""
        logp = self.target.log_joint(self.at(rows))
        undefined = np.flatnonzero(np.isnan(logp))  # As when a label indexes past the end.
        if undefined.size:
            is_allowed = self.target.allows(self.at(rows[undefined]))
            logp[undefined[~is_allowed]] = -np.inf
        return logp

    def drawn(self, law: Law, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return ``count`` rows drawn from a law of the block."""
        if isinstance(law, Joint) or not isinstance(law.marginal, Frozen):
            return law.draw(count, len(self.current), rng)
        # For many of SciPy's families a quantile is a slow search, which fails at extreme parameters.
        size = (count, *(law.shape or self.current.shape))
        return law.marginal.source.rvs(size=size, random_state=rng).reshape(count, -1)

    def probes(self, law: Law, rng: np.random.Generator) -> np.ndarray:
        """Return rows to compare at: draws of the law, far values, and tests of its support and states."""
        drawn = self.drawn(law, _DRAWN, rng)
        middle = drawn.mean(axis=0)
        rows = [self.current[None], drawn, middle + _STRETCHES * (drawn - middle)]
        if not isinstance(law, Joint):
            likeliest = drawn[law.log_density(drawn).argmax()]
            rows.append(_with_one_element_changed(likeliest, _edge_values(law, drawn), rng))
        return self._usable(np.concatenate(rows))

    def single_probes(self, law: Law, rng: np.random.Generator) -> np.ndarray:
        """Return rows to compare at, for a law of each element given all the others. Each changes one."""
        drawn = self.drawn(law, _DRAWN, rng)
        values = np.concatenate([drawn, _edge_values(law, drawn)])
        changed = _with_one_element_changed(self.current, values, rng)
        return self._usable(np.concatenate([self.current[None], changed]))

    def compared(self, law: Law, rows: np.ndarray) -> density.DensityComparison | None:
        """Compare a law with the model at some rows, or return None if too few of them have a density."""
        logp, logq = self.log_joint(rows), law.log_density(rows)
        is_underflow = _is_faint(logp) & _is_faint(logq) & (np.minimum(logp, logq) == -np.inf)
        rows, logp, logq = rows[~is_underflow], logp[~is_underflow], logq[~is_underflow]
        if (plain := _plain_match(logp, logq)) is not None:
            return plain
        name = ", ".join(self.names)

        def rounding(points: Points) -> np.ndarray:
            model_rounding = self.target.rounding(self.at(points[name]))
            if law.marginal and law.marginal.discrete and not isinstance(law, Joint):
                # A small probability that was found as 1 - p has lost its digits.
                log_chances = flat_marginal(law.marginal, len(self.current)).log_density(points[name])
                return model_rounding + 8 * _EPSILON * np.exp(-log_chances).sum(axis=1)
            return model_rounding

        return density.compare(
            lambda points: self.log_joint(points[name]),
            lambda points: law.log_density(points[name]),
            {name: rows},
            logp=logp,
            rounding=rounding,
            relative=law.relative_rounding,
        )

    def known_mistake(self, law: Law, rng: np.random.Generator) -> str:
        """Return, as a clause, the known mistake whose undoing makes the law fit; or nothing."""

        def fits(mended: Law) -> bool:
            result = self.compared(mended, self.probes(mended, rng))
            return result is not None and not result.problem and result.allowance < density.MOST_ROUNDING

        if isinstance(law, Joint):
            return next((mistake for mistake, mended in _undone_mistakes(law) if fits(mended)), "")
        if not law.marginal:
            return ""
        return diagnosis.known_mistake(law.marginal, lambda mended: fits(Law(mended)))

    def wrong_parameters(self, law: Law) -> tuple[int, list[tuple[str, float, float]]]:
        """Find an element along which the model is of the law's family, but with other parameters.

        Return its place, and the name, the claimed value and the model's value of each wrong parameter.
        The list is empty if there is no such element.
        """
        if isinstance(law, Joint) or not isinstance(law.marginal, Frozen):
            return 0, []
        if (family := _FAMILIES.get(law.marginal.source.dist.name)) is None:
            return 0, []
        quantiles = flat_marginal(law.marginal, len(self.current)).ppf(np.linspace(0.02, 0.98, 7)[:, None])
        for element, x in enumerate(quantiles.T[:_MOST_CHANGES]):
            rows = np.tile(self.current, (len(x), 1))
            rows[:, element] = x
            # Both log densities are regressed on the sufficient statistics.
            design = np.column_stack([np.ones_like(x), *family.statistics(x)])
            logs = np.column_stack([law.log_density(rows), self.log_joint(rows)])
            if not (np.isfinite(design).all() and np.isfinite(logs).all()):
                continue
            units = np.abs(design).max(axis=0)
            design /= units
            coefficients = np.linalg.lstsq(design, logs)[0]
            if np.abs(design @ coefficients - logs).max() < _MOST_RESIDUAL:
                claimed, true = (family.parameters(*column[1:] / units[1:]) for column in coefficients.T)
                wrong = [
                    (name, claimed[name], true[name])
                    for name in claimed
                    if not math.isclose(claimed[name], true[name], rel_tol=1e-5, abs_tol=1e-7)
                ]
                if wrong:
                    return element, wrong
        return 0, []

    def _usable(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows that are finite, as integers if the block is discrete."""
        rows = rows[np.isfinite(rows).all(axis=1)]
        return rows if self.current.dtype.kind == "f" else rows.round().astype(np.int64)


def _is_faint(logs: np.ndarray) -> np.ndarray:
    """Return whether each density rounds to zero beside the highest finite one."""
    return logs - np.max(logs[np.isfinite(logs)], initial=-np.inf) < -_FAINT


def _plain_match(logp: np.ndarray, logq: np.ndarray) -> density.DensityComparison | None:
    """Return a match so close that there is no need to measure the rounding, as most are; or else None."""
    is_finite = np.isfinite(logp)
    if is_finite.sum() < density.LEAST_POINTS or not np.array_equal(logp[~is_finite], logq[~is_finite]):
        return None
    gaps, sizes = (logp - logq)[is_finite], np.abs(logp[is_finite])
    allowed = _PLAIN * (100 + sizes)
    if not (np.abs(gaps - gaps[sizes.argmin()]) <= allowed).all():
        return None
    return density.DensityComparison(int(is_finite.sum()), allowance=float(allowed.min()))


def _edge_values(law: Law, drawn: np.ndarray) -> np.ndarray:
    """Return rows of values for each element: about the ends of its support, and its other states."""
    assert law.marginal
    marginal = flat_marginal(law.marginal, drawn.shape[1])
    low, high = marginal.support()
    steps = [1] if marginal.discrete else [share * drawn.std(axis=0) for share in _PAST_EDGE]
    rows = [end for step in steps for end in (low - step, high + step)]
    if not marginal.discrete:
        rows += [low + steps[-1], high - steps[-1]]
    if isinstance(marginal, Table):
        gaps = np.setdiff1d(marginal.values[:-1] + 1, marginal.values)
        rows += [np.full(drawn.shape[1], value) for value in (*marginal.values, *gaps)]
    elif marginal.discrete:
        rows += [drawn[0] + shift for shift in (-2, -1, 1, 2)] + [low, high]
    return np.array(rows, float)


def _with_one_element_changed(base: np.ndarray, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return copies of a row, each with one element taken from one of the rows of ``values``."""
    choices = np.argwhere(np.isfinite(values) & (values != base))
    sources, elements = rng.permutation(choices)[:_MOST_CHANGES].T
    rows = np.tile(base.astype(float), (len(elements), 1))
    rows[np.arange(len(rows)), elements] = values[sources, elements]
    return rows


def _undone_mistakes(law: Joint) -> Iterator[tuple[str, Law]]:
    """Yield each known mistake in a multivariate law, with the law that was then meant."""
    source = law.source
    if law.family == "multivariate_normal" and np.linalg.cond(source.cov) < _MOST_CONDITION:
        mended = stats.multivariate_normal(source.mean, np.linalg.inv(source.cov))
        yield "a precision was given where the covariance belongs", law_of("", mended)
    if law.family == "dirichlet":
        for step, direction in ((-1, "high"), (1, "low")):
            if (source.alpha + step > 0).all():
                mended = stats.dirichlet(source.alpha + step)
                yield f"the concentrations are too {direction} by 1", law_of("", mended)
