"""The density check. At any point, the model's log joint minus the exact log posterior is the log evidence.

No chain is needed, so the only noise is rounding. The model bounds its own, and the rest is measured: two
points a hair apart differ by rounding alone.

Reference: Chib, "Marginal likelihood from the Gibbs output" (1995), who calls this the basic marginal
likelihood identity.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass

import numpy as np

from bothways._core.assertion import Outcome, Status, Untestable
from bothways._core.draws import Points
from bothways._core.places import place
from bothways._core.target import Target
from bothways._core.text import counted

LogDensity = Callable[[Points], np.ndarray]

DEEPEST = 600  # Nats below the peak. Further down, SciPy's densities underflow.
MOST_ROUNDING = 0.02  # Nats. More could hide an error that is worth knowing of.
LEAST_POINTS = 8  # Of a continuous density.
_LEAST_ROUNDING, _RELATIVE_ROUNDING = 1e-10, 1e-12
_NEAR_PEAK = 1e-4  # Nats. An optimiser that gets this close has found the same mode.


@dataclass(frozen=True)
class Density:
    """The figures of the check.

    Attributes
    ----------
    problem
        How the densities differ; empty if they do not.
    spread
        The range of the difference between them.
    log_evidence, allowance
        The constant, if they differ by one, and how far rounding may have moved it.
    """

    points: int
    problem: str = ""
    spread: float = math.nan
    log_evidence: float = math.nan
    allowance: float = math.nan


def proportional(target: Target, claimed: LogDensity, points: Points, *, relative: float = 0.0) -> Outcome:
    """Whether a log density is the target's, up to a constant. Its own rounding may be ``relative``."""
    if target.noise:
        raise Untestable(f"the model's log density is random ({target.noise})", "Check it on all the data.")
    logp = target.log_joint(points)
    result = compare(
        target.log_joint, claimed, points, logp=logp, rounding=target.rounding, relative=relative
    )
    if result is None:
        raise Untestable("too few points were found at which it is finite")
    if result.problem:
        return Outcome(Status.CONTRADICTED, result.problem, density=asdict(result))
    if result.allowance > MOST_ROUNDING:
        raise Untestable(
            f"rounding could move it by {result.allowance:.2g}, which would hide an error",
            "Use double precision, centre the data, or add more jitter to a covariance.",
        )
    note = f"The densities match to {result.spread:.1g} at {counted(result.points, 'point')}."
    return Outcome(Status.CONFIRMED, "the densities match", (note,), density=asdict(result))


def compare(
    model: LogDensity,
    claimed: LogDensity,
    points: Points,
    *,
    logp: np.ndarray,
    rounding: LogDensity | None = None,
    relative: float = 0.0,
) -> Density | None:
    """Compare two log densities, the model's being ``logp`` at the points; None if too few are finite."""
    logq = claimed(points)
    logq = np.where(np.isnan(logq), -np.inf, logq)
    usable = ~np.isnan(logp) & (logp < np.inf) & (logq < np.inf)
    matters = [usable & (logs > np.max(logs[usable], initial=-np.inf) - DEEPEST) for logs in (logp, logq)]
    for here, absent, words in (
        (matters[0], logq, "the model has mass where the exact density is zero"),
        (matters[1], logp, "the exact density has mass where the model's is zero"),
    ):
        if (strays := np.flatnonzero(here & (absent == -np.inf))).size:
            return Density(int(usable.sum()), f"{words}, as at {place(points, strays[0])}")
    kept = np.flatnonzero(matters[0] | matters[1])
    continuous = any(column.dtype.kind == "f" for column in points.values())
    if len(kept) < (LEAST_POINTS if continuous else 1):
        return None
    chosen, logp, logq = {name: column[kept] for name, column in points.items()}, logp[kept], logq[kept]
    gaps = logp - logq
    allowed = _LEAST_ROUNDING + _RELATIVE_ROUNDING * (np.abs(logp) + np.abs(logq))
    allowed += relative * (1 + logq.max() - logq)
    if continuous:
        allowed += _measured_rounding(model, claimed, chosen, gaps, logq)
    if rounding:
        allowed += np.nan_to_num(rounding(chosen), nan=np.inf, posinf=np.inf)
    surest, spread = int(allowed.argmin()), float(np.ptp(gaps))
    if (gaps - allowed).max() > (gaps + allowed).min():
        return Density(
            len(kept),
            f"the exact density is not proportional to the model's: their log ratio varies by {spread:.2g}",
            spread,
        )
    return Density(len(kept), "", spread, float(gaps[surest]), float(allowed[surest]))


def peak(target: Target, mode: Mapping[str, object], optimum: Callable[[], Points | None]) -> Outcome:
    """An optimiser can refute a MAP by finding a higher point, but not by stopping at a lower one."""
    point = {name: np.asarray(mode[name])[None] for name in target.free if name in mode}
    height = target.log_joint(point)[0] if len(point) == len(target.free) and not target.noise else np.nan
    if not np.isfinite(height):
        raise Untestable("it is not unique, or lies on the edge of the support")
    found = optimum()
    gain = np.nan if found is None else target.log_joint(found)[0] - height
    noise = 1e-8 + 4 * (_RELATIVE_ROUNDING * abs(height) + target.rounding(point)[0])
    if gain > noise:
        cause = f"an optimiser finds a point whose log density is {gain:.2g} above that of the MAP"
        return Outcome(Status.CONTRADICTED, cause)
    if not gain > -_NEAR_PEAK - noise:
        raise Untestable("the optimiser stopped short of it")
    return Outcome(
        Status.CONFIRMED, "the MAP is PyMC's", ("An optimiser finds the same MAP in PyMC's density.",)
    )


def _measured_rounding(
    model: LogDensity, claimed: LogDensity, points: Points, gaps: np.ndarray, logq: np.ndarray
) -> np.ndarray:
    """What rounding can do to each gap: in evaluating the densities, and in the answer's own parameters."""
    rng = np.random.default_rng(0)

    def moved(move: Callable[[np.ndarray], np.ndarray]) -> Points:
        return {name: move(column) if column.dtype.kind == "f" else column for name, column in points.items()}

    # A step towards the most probable point keeps any constraint, such as a sum of one.
    near = moved(lambda column: column + 1e-6 * (column[logq.argmax()] - column))
    jitter = np.nan_to_num(np.abs(model(near) - claimed(near) - gaps), nan=0, posinf=0)
    nudged = [moved(lambda c: c + 8 * np.spacing(c) * rng.choice([-1, 1], c.shape)) for _ in range(3)]
    slope = np.nan_to_num(np.abs([claimed(other) - logq for other in nudged]), nan=0, posinf=0).max(axis=0)
    return 4 * (jitter + np.quantile(jitter, 0.75)) + 2 * (slope + np.median(slope))
