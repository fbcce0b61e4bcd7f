"""Whether an answer lies within its own stated error of the reference."""

import time
import traceback
from dataclasses import dataclass

import numpy as np

import bothways as bw

from .reference import LEVELS

FLOAT32_SHIFT = 5e-6  # PyMC 5 may compute a constant in float32, so its log evidence is no surer than this.


@dataclass(frozen=True)
class Outcome:
    """`kind` is "right", "wrong" or "refused", and `reasons` says why. `seconds` is the CPU time of solve."""

    kind: str
    seconds: float
    reasons: tuple = ()
    error: float = np.nan
    left_out: tuple = ()


def judge(case, solve=bw.solve):
    """Solve the case's model and return the outcome. A crash is wrong."""
    start = time.process_time()
    try:
        exact = solve(case.model, progressbar=False)
        seconds = time.process_time() - start
        misses = find_misses(exact, case.reference)
    except bw.BothwaysError as refusal:
        return Outcome("refused", time.process_time() - start, (str(refusal),))
    except Exception as crash:
        place = traceback.extract_tb(crash.__traceback__)[-1]
        reason = f"crash: {crash!r} at {place.filename}:{place.lineno}"
        return Outcome("wrong", time.process_time() - start, (reason,))
    left_out = tuple(name for name in case.reference.marginals if name not in exact.posterior)
    misses += [f"{rv.name} is missing" for rv in case.model.free_RVs if rv.name in left_out]
    return Outcome("wrong" if misses else "right", seconds, tuple(misses), exact.error, left_out)


def find_misses(exact, reference):
    """Return a line for each figure that is further off than the stated error and the reference's allow."""
    misses = list(_evidence_misses(exact, reference))
    for name, marginal in reference.marginals.items():
        if name in exact.posterior:
            allowed = exact.error + reference.accuracies[name]
            lines = _law_misses(exact.posterior[name], marginal, allowed)
            misses += [f"{name}: {line} (allowed {allowed:.1e})" for line in lines]
    return misses


def _evidence_misses(exact, reference):
    stated, right = exact.log_evidence, reference.log_evidence
    if stated is None or right is None:
        is_right = stated is right
    else:
        allowed = exact.log_evidence_error + reference.log_evidence_accuracy + FLOAT32_SHIFT
        is_right = abs(stated - right) <= allowed
    if not is_right:
        yield f"log evidence is {stated}, not {right}"


def _law_misses(law, marginal, allowed):
    moments = float(law.mean()), float(law.std())
    for order, (label, stated) in enumerate(zip(["mean", "sd"], moments, strict=True), 1):
        has_moment = marginal.quantity.tail.has_moment(order)
        if has_moment is not None and has_moment != np.isfinite(stated):
            yield f"{label} is {stated}, but it {'exists' if has_moment else 'does not exist'}"
    yield from _probability_misses(law, marginal, allowed)
    if marginal.is_nearly_constant:
        return
    has_sd = np.isfinite(marginal.sd) and (np.isfinite(moments[1]) or marginal.quantity.tail.has_moment(2))
    unit = marginal.sd if has_sd else marginal.width
    for label, stated, right in zip(["mean", "sd"], moments, [marginal.mean, marginal.sd], strict=True):
        if np.isfinite(stated) and abs(stated - right) > allowed * unit:
            yield f"{label} is {stated:.9g}, not {right:.9g}: off by {abs(stated - right) / unit:.1e} sd"
    yield from _quantile_misses(law, marginal, marginal.quantile_units(has_sd), allowed)


def _probability_misses(law, marginal, allowed):
    cells = marginal.cells
    for x in marginal.probes():
        figures = [("cdf", law.cdf(x), cells.cdf(x))]
        if marginal.quantity.is_discrete:
            figures.append(("pmf", law.pmf(x), cells.mass @ (cells.low == x)))
        for label, stated, right in figures:
            if not abs(stated - right) <= allowed:
                yield f"{label}({x:.9g}) is {stated:.9g}, not {right:.9g}"


def _quantile_misses(law, marginal, units, allowed):
    cells = marginal.cells
    is_loose = cells.is_between_modes(LEVELS) | marginal.quantity.is_discrete
    for i, (level, stated) in enumerate(zip(LEVELS, law.ppf(LEVELS), strict=True)):
        right = marginal.quantiles[i]
        if abs(stated - right) <= allowed * units[i]:
            continue
        below = cells.cdf(np.nextafter(stated, -np.inf))
        if not (is_loose[i] and below - allowed <= level <= cells.cdf(stated) + allowed):
            miss = abs(stated - right) / units[i]
            yield f"ppf({level}) is {stated:.9g}, not {right:.9g}: off by {miss:.1e} sd"
