"""The density check. At any point, the model's log joint minus the exact log posterior is the log evidence.

No chain is needed, so the only noise is rounding. The model bounds its own, and the rest is measured: two
points a hair apart differ by rounding alone.

Reference: Chib, "Marginal likelihood from the Gibbs output" (1995), who calls this the basic marginal
likelihood identity.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bothways._core.assertion import Outcome, Status, Untestable
from bothways._core.draws import Points
from bothways._core.places import place
from bothways._core.target import Target
from bothways._core.text import counted

LogDensityAtPoints = Callable[[Points], np.ndarray]  # It gives one number for each point.

_DEEPEST = 600  # Nats below the peak. Further down, SciPy's densities underflow.
MOST_ROUNDING = 0.02  # Nats. More could hide an error that is worth knowing of.
LEAST_POINTS = 8  # At which a continuous density must be compared.
_LEAST_ROUNDING = 1e-10  # Nats. So much is allowed at every point.
_RELATIVE_ROUNDING = 1e-12  # So is this share of the size of each log density.
_NEAR_PEAK = 1e-4  # Nats. An optimiser that gets this close has found the same mode.


@dataclass(frozen=True)
class DensityComparison:
    """The figures of the check.

    Attributes
    ----------
    points
        The number of points at which the densities were compared.
    problem
        How the densities differ; empty if they do not.
    spread
        The range of the difference between the log densities.
    log_evidence, allowance
        The constant, if they differ by one, and how far rounding may have moved it.
    allows_impossible
        Whether the problem is that the claimed density has mass where the model's has none.
    """

    points: int
    problem: str = ""
    spread: float = math.nan
    log_evidence: float = math.nan
    allowance: float = math.nan
    allows_impossible: bool = False

    def figures(self) -> dict[str, Any]:
        """Return what a report keeps as its ``density``."""
        return {name: value for name, value in asdict(self).items() if name != "allows_impossible"}


def check_proportional(
    target: Target, claimed: LogDensityAtPoints, points: Points, *, relative: float = 0.0
) -> Outcome:
    """Test at some points that a claimed log density is the target's, up to a constant.

    The claim may be off by rounding in the share ``relative`` of its depth below the peak.
    """
    if target.noise:
        raise Untestable(f"the model's log density is random ({target.noise})", "Check it on all the data.")
    logp = target.log_joint(points)
    result = compare(
        target.log_joint, claimed, points, logp=logp, rounding=target.rounding, relative=relative
    )
    if result is None:
        raise Untestable("too few points were found at which it is finite")
    if result.problem:
        return Outcome(Status.CONTRADICTED, result.problem, density=result.figures())
    if result.allowance > MOST_ROUNDING:
        raise Untestable(
            f"rounding could move it by {result.allowance:.2g}, which would hide an error",
            "Use double precision, centre the data, or add more jitter to a covariance.",
        )
    note = f"The densities match to {result.spread:.1g} at {counted(result.points, 'point')}."
    return Outcome(Status.CONFIRMED, "the densities match", (note,), density=result.figures())


def compare(
    model: LogDensityAtPoints,
    claimed: LogDensityAtPoints,
    points: Points,
    *,
    logp: np.ndarray,
    rounding: LogDensityAtPoints | None = None,
    relative: float = 0.0,
) -> DensityComparison | None:
    """Compare two log densities at some points, or return None if too few of those are finite.

    ``logp`` is the model's log density at the points, and ``rounding`` gives a bound on its rounding error.
    ``relative`` is as in ``check_proportional``.
    """
    logq = claimed(points)
    logq = np.where(np.isnan(logq), -np.inf, logq)
    is_usable = ~np.isnan(logp) & (logp < np.inf) & (logq < np.inf)

    def has_mass(logs: np.ndarray) -> np.ndarray:
        return is_usable & (logs > np.max(logs[is_usable], initial=-np.inf) - _DEEPEST)

    if (is_missed := has_mass(logp) & (logq == -np.inf)).any():
        where = place(points, int(is_missed.argmax()))
        problem = f"the model has mass where the exact density is zero, as at {where}"
        return DensityComparison(int(is_usable.sum()), problem)
    if (is_impossible := has_mass(logq) & (logp == -np.inf)).any():
        where = place(points, int(is_impossible.argmax()))
        problem = f"the exact density has mass where the model's is zero, as at {where}"
        return DensityComparison(int(is_usable.sum()), problem, allows_impossible=True)

    kept = np.flatnonzero(has_mass(logp) | has_mass(logq))
    is_continuous = any(column.dtype.kind == "f" for column in points.values())
    if len(kept) < (LEAST_POINTS if is_continuous else 1):
        return None
    points = {name: column[kept] for name, column in points.items()}
    logp, logq = logp[kept], logq[kept]
    gaps = logp - logq
    allowed = _LEAST_ROUNDING + _RELATIVE_ROUNDING * (np.abs(logp) + np.abs(logq))
    allowed += relative * (1 + logq.max() - logq)
    if is_continuous:
        allowed += _measured_rounding(model, claimed, points, gaps, logq)
    if rounding:
        allowed += np.nan_to_num(rounding(points), nan=np.inf, posinf=np.inf)

    spread = float(np.ptp(gaps))
    if (gaps - allowed).max() > (gaps + allowed).min():  # No one constant is within every allowance.
        problem = (
            f"the exact density is not proportional to the model's: their log ratio varies by {spread:.2g}"
        )
        return DensityComparison(len(kept), problem, spread)
    surest = int(allowed.argmin())
    return DensityComparison(len(kept), "", spread, float(gaps[surest]), float(allowed[surest]))


def check_map(target: Target, mode: Mapping[str, object], optimum: Callable[[], Points | None]) -> Outcome:
    """Test a MAP against the point that an optimiser reaches.

    The optimiser can refute it by finding a higher point, but not by stopping at a lower one.
    """
    point = {name: np.asarray(mode[name])[None] for name in target.free if name in mode}
    height = target.log_joint(point)[0] if len(point) == len(target.free) and not target.noise else np.nan
    if not np.isfinite(height):
        raise Untestable("it is not unique, or lies on the edge of the support")
    reached = optimum()
    gain = np.nan if reached is None else target.log_joint(reached)[0] - height
    rounding = 1e-8 + 4 * (_RELATIVE_ROUNDING * abs(height) + target.rounding(point)[0])
    if gain > rounding:
        cause = f"an optimiser finds a point whose log density is {gain:.2g} above that of the MAP"
        return Outcome(Status.CONTRADICTED, cause)
    if not gain > -_NEAR_PEAK - rounding:
        raise Untestable("the optimiser stopped short of it")
    note = "An optimiser finds the same MAP in PyMC's density."
    return Outcome(Status.CONFIRMED, "the MAP is PyMC's", (note,))


def _measured_rounding(
    model: LogDensityAtPoints, claimed: LogDensityAtPoints, points: Points, gaps: np.ndarray, logq: np.ndarray
) -> np.ndarray:
    """Return what rounding can do to the gap between the log densities at each point.

    It enters in evaluating them, which a tiny step shows, and in the answer's own parameters, for which a
    nudge to the last digits of the point stands in.
    """
    rng = np.random.default_rng(0)

    def step(column: np.ndarray) -> np.ndarray:
        # A step towards the most probable point keeps any constraint, such as a sum of one.
        return column + 1e-6 * (column[logq.argmax()] - column)

    def nudge(column: np.ndarray) -> np.ndarray:
        return column + 8 * np.spacing(column) * rng.choice([-1, 1], column.shape)

    def moved(move: Callable[[np.ndarray], np.ndarray]) -> Points:
        return {name: move(column) if column.dtype.kind == "f" else column for name, column in points.items()}

    stepped = moved(step)
    jitter = np.nan_to_num(np.abs(model(stepped) - claimed(stepped) - gaps), nan=0, posinf=0)
    changes = [claimed(moved(nudge)) - logq for _ in range(3)]
    sensitivity = np.nan_to_num(np.abs(changes), nan=0, posinf=0).max(axis=0)
    return 4 * (jitter + np.quantile(jitter, 0.75)) + 2 * (sensitivity + np.median(sensitivity))
