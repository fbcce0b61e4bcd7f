"""Judging one sampler against another, with no exact answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bothways._assertions.laws.samplers import of_same_law
from bothways._assertions.laws.wild_draws import of_far_tails
from bothways._core.assertion import Assertion, Part, Status, no_test
from bothways._core.draws import Coords, Draws, Variable
from bothways._core.errors import BothwaysError, listing
from bothways._formats.draws.fitting import fit_to_answer
from bothways._formats.draws.reading import load
from bothways._judge import distances
from bothways._judge.record import judge
from bothways._pipeline.arguments import checked_limits, chosen_variables
from bothways._pipeline.reporting import report_of
from bothways._report.figures.marginals import of_two
from bothways._report.report import Report

MOST_LABELS = 1000  # Distinct words in one variable. A column with more holds remarks, not states.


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

    Both sides' Monte Carlo error counts, and neither is blamed. "Agree" does not show that either is right.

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
        The variables to compare. By default, all that both sides have.
    burn_in
        The number, or the share, of draws to drop from the start of each chain of both.

    Returns
    -------
    Report
        The verdict and its grounds. In its ``table``, ``sampled`` is from ``a`` and ``exact`` from ``b``.

    Raises
    ------
    BothwaysError
        If the sides have no variable in common, or give one variable in different shapes.

    Examples
    --------
    >>> import numpy as np, bothways as bw
    >>> a, b = np.random.default_rng(1).normal(size=(2, 4, 1000))
    >>> print(bw.compare_draws({"x": a}, {"x": b}).verdict)
    agree
    >>> print(bw.compare_draws({"x": a}, {"x": 1.5 * b}).verdict)
    disagree
    """
    limits = checked_limits(alpha, tolerance)
    b_names = None if isinstance(names, Mapping) or _has_names(b) else names
    a_names = None if b_names is not None and _has_names(a) else names
    first = load(a, {}, names=a_names, burn_in=burn_in)
    second = load(b, {}, names=b_names, burn_in=burn_in)
    wanted, left_out = _variables_to_compare(first, second, variables)
    with np.errstate(all="ignore"):
        first = fit_to_answer(first, wanted, Coords())
        second = fit_to_answer(second, wanted, first.coords)
    first = replace(first, coords=second.coords)
    labels = {name: first.coords.names(name, first.posterior[name].shape[2:]) for name in wanted}
    states = {name: variable.states for name, variable in wanted.items() if variable.states}
    numeric_labels = {name: labels[name] for name in wanted if name not in states}

    assertions = [
        Assertion(name, Part.POSTERIOR, no_test(cause), required=False) for name, cause in left_out.items()
    ]
    if wanted:
        assertions.append(of_same_law(labels, states, second))
    record = judge(assertions, first, second=second, **limits)
    if set(record.table.status) == {Status.CONFIRMED}:  # Wild draws can only withhold an agreement.
        tails = judge([of_far_tails(numeric_labels, second, limits["tolerance"])], first)
        record = replace(record, outcomes={**record.outcomes, **tails.outcomes})

    title = f"a: {_source_name(a)}, against b: {_source_name(b)}"
    return replace(
        report_of(title, record, limits, about_draws=True),
        _states=states,
        _make_distances=partial(distances.between, first, second, labels, states),
        _make_marginals=partial(of_two, first, second, numeric_labels, record.table),
    )


def _has_names(source: Any) -> bool:
    """Return whether some draws name their variables, as an emcee sampler and a bare array do not."""
    return not (hasattr(source, "get_chain") or isinstance(source, np.ndarray))


def _source_name(source: Any) -> str:
    """Return the names of the files that hold some draws, or else the name of their type."""
    paths = source if isinstance(source, list | tuple) else [source]
    if isinstance(paths[0], str | PathLike):
        return listing((Path(path).name for path in paths), 2)
    return type(source).__name__


def _variables_to_compare(a: Draws, b: Draws, variables: Any) -> tuple[dict[str, Variable], dict[str, str]]:
    """Return the shape and the states of each variable to compare, and why each other one is left out."""
    common = [name for name in a.posterior if name in b.posterior]
    if not common:
        raise BothwaysError(
            f"a and b have no variable in common: a has {listing(a.posterior, 12)}, and b has "
            f"{listing(b.posterior, 12)}. Match them with names= (--name)"
        )
    chosen = chosen_variables(variables, common)
    left_out = {name: "only a has it" for name in a.posterior if name not in common}
    left_out |= {name: "only b has it" for name in b.posterior if name not in common}
    left_out |= {name: "not among the variables chosen" for name in common if name not in chosen}
    wanted = {}
    for name in chosen:
        in_a, in_b = a.posterior[name], b.posterior[name]
        if _long_axes(in_a) != _long_axes(in_b):
            raise BothwaysError(f"{name} has shape {in_a.shape[2:]} in a, but {in_b.shape[2:]} in b")
        if _is_text(in_a) != _is_text(in_b):
            raise BothwaysError(f"{name} is text on one side and numbers on the other; give both in one form")
        states = tuple(np.union1d(in_a.astype(str), in_b.astype(str)).tolist()) if _is_text(in_a) else ()
        if len(states) > MOST_LABELS or not in_a.size:
            left_out[name] = "it holds neither numbers nor states"
        else:
            wanted[name] = Variable(in_a.shape[2:], states=states)
    return wanted, left_out


def _long_axes(values: np.ndarray) -> list[int]:
    """Return the sorted lengths, other than 1, of a variable's axes in (chain, draw, ...) values."""
    return sorted(length for length in values.shape[2:] if length != 1)


def _is_text(values: np.ndarray) -> bool:
    return values.dtype.kind not in "biuf"
