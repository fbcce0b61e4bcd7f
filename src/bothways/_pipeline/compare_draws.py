"""One sampler against another, with no exact answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bothways._assertions.laws import pairs, samplers
from bothways._core.assertion import Assertion, ByDraws, Outcome, Part, Status, Untestable, no_test
from bothways._core.draws import Coords, Draws, Variable
from bothways._core.errors import BothwaysError, listing
from bothways._formats.draws.fitting import fitted
from bothways._formats.draws.reading import load
from bothways._judge import distances, weights
from bothways._judge.record import Record
from bothways._judge.samplers import SIDES, compared
from bothways._pipeline.compare import chosen_variables
from bothways._pipeline.reporting import checked_limits, report_of
from bothways._report.figures.marginals import of_two
from bothways._report.report import Report

MOST_LABELS = 1000  # Distinct words in one variable. A column with more holds remarks, not states.
_WILD = 0.005  # Far draws less likely than this rule out "agree". They blame nobody, so it is not alpha.
_NEITHER = (
    "Draws alone cannot say which is right. Check that both runs have the same model and data, and then "
    "test each sampler with compare or calibrate."
)


def compare_draws(
    a: Any,
    b: Any,
    *,
    alpha: float = 0.001,
    tolerance: float = 0.25,
    names: Mapping[str, str] | Sequence[str] | None = None,
    variables: Sequence[str] | None = None,
    burn_in: float | None = None,
) -> Report:
    """Say whether two samplers draw from one posterior, in each marginal and in the dependence of pairs.

    Both sides' Monte Carlo error counts, and neither is blamed. In ``report.table``, ``sampled`` is from
    ``a`` and ``exact`` from ``b``.

    Parameters
    ----------
    a, b
        Anything that ``compare`` takes as draws. To give one side weights, names or a burn-in of its own,
        pass it through ``read_draws``.
    alpha
        The highest acceptable chance of a wrong "disagree".
    tolerance
        For "agree", every difference must be shown to be under this many posterior sds.
    names
        ``b``'s name for some of ``a``'s variables, or a list that names the columns of an emcee sampler or
        an array on either side.
    variables
        Those to compare. By default, all that both sides have.
    burn_in
        The number, or the share, of draws to drop from the start of each chain of both.
    """
    limits = checked_limits(alpha, tolerance)
    for_b = None if isinstance(names, Mapping) or _has_names(b) else names
    for_a = None if for_b is not None and _has_names(a) else names
    loaded = [load(source, {}, names=own, burn_in=burn_in) for source, own in ((a, for_a), (b, for_b))]
    wanted, left_out = _wanted(loaded[0], loaded[1], variables)
    with np.errstate(all="ignore"):
        first = fitted(loaded[0], wanted, Coords())
        second = fitted(loaded[1], wanted, first.coords)
        first = replace(first, coords=second.coords)
        labels = {name: first.coords.names(name, first.posterior[name].shape[2:]) for name in wanted}
        states = {name: variable.states for name, variable in wanted.items() if variable.states}
        record = _judged(first, second, labels, states, left_out, limits)
    report = report_of(f"a: {_described(a)}, against b: {_described(b)}", record, limits, about_draws=True)
    counts = [draws.divergences for draws in (first, second) if draws.divergences is not None]
    of_sides = [
        f"{side}: {note}"
        for side, d in zip(SIDES, (first, second), strict=True)
        for note in (*d.notes, *weights.described(d))
    ]
    return replace(
        report,
        findings=(*of_sides, *(note for outcome in record.outcomes.values() for note in outcome.notes)),
        divergences=sum(counts) if counts else None,
        settings={**report.settings, "b_chains": second.shape[0], "b_draws": second.shape[1]},
        _states=states,
        _make_distances=partial(distances.between, first, second, labels, states),
        _make_marginals=partial(
            of_two, first, second, {n: v for n, v in labels.items() if n not in states}, record.table
        ),
    )


def _has_names(source: Any) -> bool:
    return not (hasattr(source, "get_chain") or isinstance(source, np.ndarray))


def _described(source: Any) -> str:
    paths = source if isinstance(source, list | tuple) else [source]
    return (
        listing((Path(path).name for path in paths), 2)
        if isinstance(paths[0], str | PathLike)
        else type(source).__name__
    )


def _wanted(a: Draws, b: Draws, variables: Any) -> tuple[dict[str, Variable], dict[str, str]]:
    """The variables to compare, and why each other is left out."""
    if not (common := [name for name in a.posterior if name in b.posterior]):
        raise BothwaysError(
            f"a and b have no variable in common: a has {listing(a.posterior, 12)}, and b has "
            f"{listing(b.posterior, 12)}. Match them with names= (--name)"
        )
    chosen, wanted = chosen_variables(variables, common), {}
    left_out = {name: "only a has it" for name in a.posterior if name not in common}
    left_out |= {name: "only b has it" for name in b.posterior if name not in common}
    left_out |= {name: "not among the variables chosen" for name in common if name not in chosen}
    for name in chosen:
        pair = a.posterior[name], b.posterior[name]
        shapes, worded = [v.shape[2:] for v in pair], [v.dtype.kind not in "biuf" for v in pair]
        if sorted(n for n in shapes[0] if n != 1) != sorted(n for n in shapes[1] if n != 1):
            raise BothwaysError(f"{name} has shape {shapes[0]} in a, but {shapes[1]} in b")
        if worded[0] != worded[1]:
            raise BothwaysError(f"{name} is text on one side and numbers on the other; give both in one form")
        states = tuple(np.union1d(*(v.astype(str) for v in pair)).tolist()) if worded[0] else ()
        if len(states) > MOST_LABELS or not pair[0].size:
            left_out[name] = "it holds neither numbers nor states"
        else:
            wanted[name] = Variable(shapes[0], states=states)
    return wanted, left_out


def _judged(
    first: Draws,
    second: Draws,
    labels: distances.Labels,
    states: distances.Labels,
    left_out: Mapping[str, str],
    limits: Mapping[str, float],
) -> Record:
    outcomes = {
        Assertion(name, Part.POSTERIOR, no_test(cause), required=False): Outcome(Status.UNTESTED, cause)
        for name, cause in left_out.items()
    }
    samples = pairs.thinned(first, samplers.POOLED), pairs.thinned(second, samplers.POOLED)
    quantities = [
        q for n, names in labels.items() for q in samplers.of_variable(n, names, states.get(n, ()), samples)
    ]
    try:
        quantities += samplers.of_dependence(labels, states, samples)
    except Untestable as untestable:
        outcomes[Assertion("the dependence", Part.POSTERIOR, no_test(""))] = untestable.outcome
    if not quantities:
        return Record(outcomes, first)
    table, whole = compared(quantities, first, second, **limits)
    same = Assertion("that a and b have one law", Part.POSTERIOR, ByDraws(lambda _: quantities))
    outcomes[same] = replace(whole, advice=_NEITHER) if whole.status == Status.CONTRADICTED else whole
    numbers = {name: names for name, names in labels.items() if name not in states}
    if whole.status == Status.CONFIRMED and (tails := _wild(first, second, numbers, limits["tolerance"])):
        outcomes[Assertion("the far tails", Part.POSTERIOR, no_test(""))] = tails
    return Record(outcomes, first, table)


def _wild(first: Draws, second: Draws, labels: distances.Labels, tolerance: float) -> Outcome | None:
    """A few wild draws on one side prove no difference, but they rule out agreement."""
    sides = first.resampled(), second.resampled()
    found = [
        (chance, label, f"{label} reaches {extreme:.4g} in {side}, far beyond the other side's draws")
        for side, own, other in zip(SIDES, sides, sides[::-1], strict=True)
        for name, names in labels.items()
        for chance, label, extreme in samplers.wild(name, names, own, other, tolerance)
    ]
    if not found:
        return None
    chance, _, cause = min(found)
    if chance * len(found) < _WILD:
        return Outcome(Status.UNDECIDED, cause, advice="Look for wild draws, or take more on both sides.")
    note = (
        f"The sds of {listing(label for _, label, _ in found)} differ by over {tolerance:.0%}, as tails so "
        "heavy allow by chance. Nothing is shown about those sds."
    )
    return Outcome(Status.CONFIRMED, notes=(note,))
