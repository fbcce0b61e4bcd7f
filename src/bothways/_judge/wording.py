"""Findings as clauses for a report. A fault is said of the side that is blamed, or else as a difference."""

import math
from typing import NamedTuple

from bothways._core.findings import Aspect, Blamed, Finding, Misfit
from bothways._core.text import resolved
from bothways._judge.leading import BY_DENSITY

DRAWS, ANSWER = "the draws", "the exact answer"
FLOWS = (
    "Each flow in the table is the net drift of Metropolis steps taken from the draws. "
    "It is 0 if they follow the density."
)


class _Words(NamedTuple):
    """For a subject that is under, and then over, what it should be."""

    faults: tuple[str, str]
    comparisons: tuple[str, str]


_HEIGHT = _Words(("too low", "too high"), ("lower", "higher"))
_WIDTH = _Words(("too narrow", "too wide"), ("narrower", "wider"))
_WEIGHT = _Words(("too light", "too heavy"), ("lighter", "heavier"))
_NO_DIRECTION = _Words(("wrong", "wrong"), ("different", "different"))
_WORDS = {
    **dict.fromkeys((Aspect.MEAN, Aspect.LOCATION, Aspect.CORRELATION, Aspect.VALUE), _HEIGHT),
    **dict.fromkeys((Aspect.CLOSENESS, Aspect.DENSITY_LEVEL, Aspect.DENSITY_LOCATION), _HEIGHT),
    **dict.fromkeys((Aspect.VARIANCE, Aspect.WIDTH, Aspect.DENSITY_WIDTH), _WIDTH),
    Aspect.TAIL: _WEIGHT,
}


def fault(finding: Finding, *, of_draws: bool = True) -> str:
    """Return what is wrong on one side, with no figures, as in "theta is too narrow"."""
    words = _WORDS.get(finding.meaning.aspect, _NO_DIRECTION)
    return f"{finding.meaning.subject} is {words.faults[finding.is_high == of_draws]}"


def accusation(finding: Finding, blamed: Blamed) -> str:
    """Return a finding with its figures, as a fault of the side that is blamed."""
    if blamed == Blamed.EITHER or finding.meaning.aspect in BY_DENSITY:
        return difference(finding)
    of_draws = blamed == Blamed.DRAWS
    here, there = (DRAWS, ANSWER) if of_draws else (ANSWER, DRAWS)
    figures = _figures(finding, of_draws=of_draws)
    quoted = f": {figures} in {there}" if figures else ""
    return f"{fault(finding, of_draws=of_draws)} in {here}{quoted}{finding.remark}"


def difference(finding: Finding, sides: tuple[str, str] = (DRAWS, ANSWER), *, of_draws: bool = True) -> str:
    """Return a finding with its figures, and blame nobody. ``sides`` names the sampled and the exact one."""
    if finding.meaning.aspect in BY_DENSITY:
        return f"{fault(finding)} in {DRAWS}, going by the joint density{finding.remark}"
    word = _WORDS.get(finding.meaning.aspect, _NO_DIRECTION).comparisons[finding.is_high == of_draws]
    here, there = sides if of_draws else sides[::-1]
    figures = _figures(finding, of_draws=of_draws)
    quoted = f": {figures}" if figures else ""
    return f"{finding.meaning.subject} is {word} in {here} than in {there}{quoted}{finding.remark}"


def of_misfit(misfit: Misfit, blamed: Blamed, reference: str = DRAWS) -> str:
    """Return a misfit as a clause about the exact marginal if that is blamed, and else about the draws."""
    name, shift, sd, ratio, least = misfit
    has_shift, has_ratio = abs(shift / sd) > least, not math.exp(-least) <= ratio <= math.exp(least)
    factor = max(ratio, 1 / ratio) if ratio else math.inf
    is_wide, opening = ratio > 1, f"beside {reference}, the exact {name}"
    if blamed != Blamed.ANSWER:
        shift, sd, is_wide = -shift, sd * ratio or sd, not is_wide
        opening = f"beside {ANSWER}, the sampled {name}"
    parts = []
    if has_shift:
        way = "up" if shift > 0 else "down"
        parts.append(f"shifted {way} by {abs(shift):.3g} ({abs(shift / sd):.2g} sd)")
    if has_ratio:
        digits = max(3, 2 - math.floor(math.log10(factor - 1))) if factor < math.inf else 3
        words = _WIDTH.comparisons if blamed == Blamed.EITHER else _WIDTH.faults
        parts.append(f"{words[is_wide]} by a factor of {factor:.{digits}g}")
    return f"{opening} is {' and '.join(parts)}"


def sentence(clause: str) -> str:
    """Return a clause that opens with one of our own words as a sentence."""
    return f"{clause[0].upper()}{clause[1:]}."


def _figures(finding: Finding, *, of_draws: bool) -> str:
    """Return one side's figure against the other's; nothing, if they would mean little to a person."""
    measures = {
        **dict.fromkeys((Aspect.VALUE, Aspect.CORRELATION), ""),
        **dict.fromkeys((Aspect.TAIL, Aspect.SHAPE), f"{finding.quantity} is "),
        Aspect.MEAN: "its mean is ",
        Aspect.VARIANCE: "its sd is ",
    }
    if finding.meaning.aspect not in measures:
        return ""
    values = [finding.sampled, finding.exact] if of_draws else [finding.exact, finding.sampled]
    gap = abs(finding.sampled - finding.exact)
    if finding.meaning.aspect in (Aspect.MEAN, Aspect.CORRELATION):  # Quadrature gives 1e-14 for zero.
        values = [value if abs(value) > 1e-6 * gap else 0.0 for value in values]
    here, there = (resolved(value, gap / 3, least=3) for value in values)
    return f"{measures[finding.meaning.aspect]}{here}, against {there}"
