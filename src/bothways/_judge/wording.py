"""Findings as clauses for a report. A fault is said of the side that is blamed, or else as a difference."""

from typing import NamedTuple

from bothways._core.findings import Aspect, Blamed, Finding, MarginalDifference
from bothways._core.text import with_enough_digits
from bothways._judge.leading import BY_DENSITY

DRAWS, ANSWER = "the draws", "the exact answer"
FLOWS = (
    "Each flow in the table is the net drift of Metropolis steps taken from the draws. "
    "It is 0 if they follow the density."
)


class _Adjectives(NamedTuple):
    """Pairs of words: for a subject that is under what it should be, and for one that is over."""

    faults: tuple[str, str]
    comparisons: tuple[str, str]


_HEIGHT = _Adjectives(("too low", "too high"), ("lower", "higher"))
_WIDTH = _Adjectives(("too narrow", "too wide"), ("narrower", "wider"))
_WEIGHT = _Adjectives(("too light", "too heavy"), ("lighter", "heavier"))
_ADJECTIVES = {
    **dict.fromkeys((Aspect.MEAN, Aspect.LOCATION, Aspect.CORRELATION, Aspect.VALUE), _HEIGHT),
    **dict.fromkeys(
        (Aspect.SUPPORT, Aspect.CLOSENESS, Aspect.DENSITY_LEVEL, Aspect.DENSITY_LOCATION), _HEIGHT
    ),
    **dict.fromkeys((Aspect.VARIANCE, Aspect.WIDTH, Aspect.DENSITY_WIDTH), _WIDTH),
    Aspect.TAIL: _WEIGHT,
}


def fault(finding: Finding, *, of_draws: bool = True) -> str:
    """Return what is wrong with the draws, or else with the exact answer, as in "theta is too narrow"."""
    adjectives = _ADJECTIVES.get(finding.meaning.aspect)
    complaint = adjectives.faults[finding.is_high == of_draws] if adjectives else "wrong"
    return f"{finding.meaning.subject} is {complaint}"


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
    """Return a finding with its figures, and blame nobody.

    ``sides`` names the sampled side and the exact one. The clause is about the first if ``of_draws``.
    """
    if finding.meaning.aspect in BY_DENSITY:
        return f"{fault(finding)} in {DRAWS}, going by the joint density{finding.remark}"
    here, there = sides if of_draws else sides[::-1]
    if adjectives := _ADJECTIVES.get(finding.meaning.aspect):
        relation = f"is {adjectives.comparisons[finding.is_high == of_draws]} in {here} than in {there}"
    else:
        relation = f"is not the same in {here} as in {there}"
    figures = _figures(finding, of_draws=of_draws)
    quoted = f": {figures}" if figures else ""
    return f"{finding.meaning.subject} {relation}{quoted}{finding.remark}"


def in_brief(misfit: MarginalDifference, side: str) -> str:
    """Return a misfit as a fault of the exact side, with no figures."""
    faults = [_HEIGHT.faults[misfit.shift > 0]] if misfit.shift else []
    if misfit.has_other_width:
        faults.append(_WIDTH.faults[misfit.exact_sd > misfit.sd])
    return f"{misfit.name} is {' and '.join(faults)} in {side}"


def in_full(misfit: MarginalDifference, blamed: Blamed, reference: str = DRAWS, kind: str = "exact") -> str:
    """Return a misfit as a sentence about the exact marginal if that is blamed, and else about the draws.

    In the first case, the marginal is called by its ``kind`` and is set beside ``reference``.
    """
    if blamed == Blamed.ANSWER:
        opening = f"Beside {reference}, the {kind} {misfit.name}"
        shift, sd, reference_sd = misfit.shift, misfit.exact_sd, misfit.sd
    else:
        opening = f"Beside {ANSWER}, the sampled {misfit.name}"
        shift, sd, reference_sd = -misfit.shift, misfit.sd, misfit.exact_sd
    clauses = []
    if shift:
        direction = "up" if shift > 0 else "down"
        clauses.append(f"shifted {direction} by {abs(shift):.3g} ({abs(shift / reference_sd):.2g} sd)")
    if misfit.has_other_width:
        adjectives = _WIDTH.comparisons if blamed == Blamed.EITHER else _WIDTH.faults
        factor = with_enough_digits(misfit.factor, (misfit.factor - 1) / 10, least=3)
        clauses.append(f"{adjectives[sd > reference_sd]} by a factor of {factor}")
    return f"{opening} is {' and '.join(clauses)}."


def _figures(finding: Finding, *, of_draws: bool) -> str:
    """Return one side's figure against the other's; nothing, if they would mean little to a person."""
    lead_ins = {
        **dict.fromkeys((Aspect.SUPPORT, Aspect.VALUE, Aspect.CORRELATION), ""),
        **dict.fromkeys((Aspect.TAIL, Aspect.SHAPE), f"{finding.quantity} is "),
        Aspect.MEAN: "its mean is ",
        Aspect.VARIANCE: "its sd is ",
    }
    if finding.meaning.aspect not in lead_ins:
        return ""
    values = [finding.sampled, finding.exact] if of_draws else [finding.exact, finding.sampled]
    gap = abs(finding.sampled - finding.exact)
    if finding.meaning.aspect in (Aspect.MEAN, Aspect.CORRELATION):  # Quadrature gives 1e-14 for zero.
        values = [value if abs(value) > 1e-6 * gap else 0.0 for value in values]
    here, there = (with_enough_digits(value, gap / 3, least=3) for value in values)
    return f"{lead_ins[finding.meaning.aspect]}{here}, against {there}"
