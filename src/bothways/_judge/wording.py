"""Findings as clauses for a report. A fault is said of the side that is blamed, or else as a difference."""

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
_WORDS = {
    **dict.fromkeys((Aspect.MEAN, Aspect.LOCATION, Aspect.CORRELATION, Aspect.VALUE), _HEIGHT),
    **dict.fromkeys(
        (Aspect.SUPPORT, Aspect.CLOSENESS, Aspect.DENSITY_LEVEL, Aspect.DENSITY_LOCATION), _HEIGHT
    ),
    **dict.fromkeys((Aspect.VARIANCE, Aspect.WIDTH, Aspect.DENSITY_WIDTH), _WIDTH),
    Aspect.TAIL: _WEIGHT,
}


def fault(finding: Finding, *, of_draws: bool = True) -> str:
    """Return what is wrong on one side, with no figures, as in "theta is too narrow"."""
    words = _WORDS.get(finding.meaning.aspect)
    return f"{finding.meaning.subject} is {words.faults[finding.is_high == of_draws] if words else 'wrong'}"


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
    here, there = sides if of_draws else sides[::-1]
    if words := _WORDS.get(finding.meaning.aspect):
        relation = f"is {words.comparisons[finding.is_high == of_draws]} in {here} than in {there}"
    else:
        relation = f"is not the same in {here} as in {there}"
    figures = _figures(finding, of_draws=of_draws)
    quoted = f": {figures}" if figures else ""
    return f"{finding.meaning.subject} {relation}{quoted}{finding.remark}"


def in_brief(misfit: Misfit, side: str) -> str:
    """Return a misfit as a fault of the exact side, with no figures."""
    faults = [_HEIGHT.faults[misfit.shift > 0]] if misfit.shift else []
    if misfit.has_other_width:
        faults.append(_WIDTH.faults[misfit.exact_sd > misfit.sd])
    return f"{misfit.name} is {' and '.join(faults)} in {side}"


def of_misfit(misfit: Misfit, blamed: Blamed, reference: str = DRAWS, own: str = "exact") -> str:
    """Return a misfit as a sentence about the exact marginal if that is blamed, and else about the draws."""
    name, shift, own_sd, sd, has_other_width = misfit
    opening, parts = f"Beside {reference}, the {own} {name}", []
    if blamed != Blamed.ANSWER:
        opening, shift, own_sd, sd = f"Beside {ANSWER}, the sampled {name}", -shift, sd, own_sd
    if shift:
        way = "up" if shift > 0 else "down"
        parts.append(f"shifted {way} by {abs(shift):.3g} ({abs(shift / sd):.2g} sd)")
    if has_other_width:
        words = _WIDTH.comparisons if blamed == Blamed.EITHER else _WIDTH.faults
        factor = resolved(misfit.factor, (misfit.factor - 1) / 10, least=3)
        parts.append(f"{words[own_sd > sd]} by a factor of {factor}")
    return f"{opening} is {' and '.join(parts)}."


def _figures(finding: Finding, *, of_draws: bool) -> str:
    """Return one side's figure against the other's; nothing, if they would mean little to a person."""
    measures = {
        **dict.fromkeys((Aspect.SUPPORT, Aspect.VALUE, Aspect.CORRELATION), ""),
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
