"""An exact answer alone, as ``bothways solve`` prints it.

``_text`` and ``_fields`` serve any ``Exact``. An answer that has more to say registers its own.
"""

import csv
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, TextIO

import pandas as pd

from bothways._core.errors import TooLarge
from bothways._core.text import aligned, printable, with_enough_digits
from bothways._exact.interface import conjugate_view, network_view, shown_entries
from bothways._exact.learned.answer import LearnedExact
from bothways._exact.network.solution import NetworkExact
from bothways._exact.network.text import table
from bothways._exact.solution import Conjugate, Exact
from bothways._problems.learned import has_blanks
from bothways._report.saved import plain

_LEAST_LOG = -700  # A probability with a lower log is near underflow, and is shown as exp(log).
_LEAST_DOUBT = 1e-6  # A probability that is nearer to 1 may be shown as 1.
_ASSIGNMENT_WIDTH = 300  # Letters, for the most probable assignment.
_MOST_IN_SEVEN_DIGITS = 1e6  # A larger estimate is shown with all its digits.


@dataclass(frozen=True)
class Queried:
    """The answers about some of a network's variables, with the others summed out."""

    exact: NetworkExact
    names: Sequence[str]


def as_text(exact: Any, shortcuts: Any = None, path: pd.DataFrame | None = None) -> str:
    """Return an answer as text, then any results of ``bothways.shortcuts`` and ``bothways.estimate_path``."""
    # The shortcuts give ML and MAP themselves, so the answer does not repeat them.
    parts = [_text(exact)] if shortcuts is None else [str(exact), str(shortcuts)]
    if path is not None:
        rows = [["n  parameter", *path.columns]]
        for (seen, name), estimates in path.iterrows():
            rows.append([f"{seen}  {printable(name)}", *(f"{value:.6g}" for value in estimates)])
        parts.append("\n".join(["As data accumulate", *aligned(rows)]))
    return "\n\n".join(parts)


def as_json(exact: Any, shortcuts: Any = None, path: pd.DataFrame | None = None) -> dict[str, Any]:
    """Return what ``as_text`` shows, in JSON's types."""
    result = _fields(exact)
    if shortcuts is not None:
        scores = shortcuts.log_predictive_density
        result["shortcuts"] = {
            "estimates": shortcuts.estimates.to_dict("index"),
            "intervals": {" ".join(key): column.to_dict() for key, column in shortcuts.intervals.items()},
            "log_predictive_density": None if scores is None else scores.to_dict(),
        }
    if path is not None:
        result["path"] = path.reset_index().to_dict("records")
    return plain(result)


def write_cases_csv(answers: pd.DataFrame, stream: TextIO) -> None:
    """Write the result of ``solve_cases`` as CSV.

    A row holds a case's label, each probability, the log evidence, and a note if the case is impossible.
    """
    writer = csv.writer(stream, lineterminator="\n")
    columns = answers.columns[:-1]  # Each is a variable and a state. The last column is the log evidence.
    writer.writerow([answers.index.name or "case", *map("=".join, columns), "log_evidence", "note"])
    for label, chances, log_evidence in _cases(answers):
        if chances is None:
            blanks = [""] * len(columns)
            writer.writerow([label, *blanks, log_evidence, "impossible"])
        else:
            writer.writerow([label, *chances, log_evidence, ""])


def write_cases_json(answers: pd.DataFrame, stream: TextIO) -> None:
    """Write the result of ``solve_cases`` as one JSON document, a case at a time."""
    columns = list(answers.columns[:-1])
    separator = ""
    stream.write('{"cases": [')
    for label, chances, log_evidence in _cases(answers):
        case: dict[str, Any] = {"case": label, "impossible": True, "log_evidence": None, "posterior": None}
        if chances is not None:
            case |= {"impossible": False, "log_evidence": log_evidence, "posterior": {}}
            for (name, state), chance in zip(columns, chances, strict=True):
                case["posterior"].setdefault(name, {})[state] = chance
        stream.write(f"{separator}\n{json.dumps(case, allow_nan=False)}")
        separator = ","
    stream.write("\n]}\n")


def _cases(answers: pd.DataFrame) -> Iterator[tuple[Any, list[float] | None, float]]:
    """Yield each case's label, its probabilities or None if it is impossible, and its log evidence.

    Cases that the file gave no labels are counted from 1.
    """
    labels = answers.index + 1 if isinstance(answers.index, pd.RangeIndex) else answers.index
    for label, row in zip(labels, answers.to_numpy(), strict=True):
        *chances, log_evidence = row.tolist()
        is_impossible = log_evidence == -math.inf
        yield label, None if is_impossible else chances, log_evidence


@singledispatch
def _text(exact: Any) -> str:
    """Return an answer as text, with any point estimates that it has."""
    return str(exact)


@singledispatch
def _fields(exact: Any) -> dict[str, Any]:
    """Return the entries of an answer's JSON document, which may still hold NumPy's types."""
    names = [name for name in ("log_evidence", "error", "methods", "untested") if hasattr(exact, name)]
    tables = {name: law for name, law in exact.posterior.items() if isinstance(law, Mapping)}
    return {"posterior": _figures(exact) | tables, **{name: getattr(exact, name) for name in names}}


@_text.register
def _conjugate_text(exact: Conjugate) -> str:
    family = conjugate_view(exact)
    mle = f"none, since {family.why_no_mle}" if family.mle is None else _estimate_text(family.mle)
    return f"{exact}\nMAP: {_estimate_text(exact.map)}\nML: {mle}"


@_fields.register
def _conjugate_fields(exact: Conjugate) -> dict[str, Any]:
    estimates = {"map": exact.map, "mle": conjugate_view(exact).mle}
    return {"log_evidence": exact.log_evidence, "posterior": _figures(exact), **estimates}


_text.register(LearnedExact, str)  # It is a Conjugate, but its MAP and ML are left out of the text.


@_fields.register
def _learned_fields(exact: LearnedExact) -> dict[str, Any]:
    try:
        predictive = exact.predictive().posterior
    except TooLarge:  # The tables are still an answer.
        predictive = None
    fields = _conjugate_fields(exact) | {"predictive": predictive}
    if has_blanks(exact.problem):
        for name in ("methods", "error", "log_evidence_error", "untested"):
            fields[name] = getattr(exact, name)
    return fields


@_text.register
def _network_text(exact: NetworkExact) -> str:
    hidden = {name: row for name, row in exact.posterior.items() if name not in exact.problem.evidence}
    return _table_with_map(exact, _network_fields(exact) | {"posterior": hidden})


@_fields.register
def _network_fields(exact: NetworkExact) -> dict[str, Any]:
    fields = {"log_evidence": exact.log_evidence, "map": None, "posterior": exact.posterior}
    try:
        return fields | {"map": exact.map, "map_log_probability": exact.map_log_probability}
    except TooLarge:  # A wide noisy node can be summed over, but not maximised over.
        return fields | {"map_log_probability": None}


@_text.register
def _queried_text(queried: Queried) -> str:
    return _table_with_map(queried.exact, _queried_fields(queried))


@_fields.register
def _queried_fields(queried: Queried) -> dict[str, Any]:
    view = network_view(queried.exact)
    fields = {"log_evidence": queried.exact.log_evidence, "posterior": view.marginals(queried.names)}
    try:
        states, log_probability = view.most_probable(queried.names)
    except TooLarge:  # The marginals, which cost less, are still worth having.
        return fields | {"map": None, "map_log_probability": None}
    return fields | {"map": states, "map_log_probability": log_probability}


def _figures(exact: Exact) -> dict[str, dict[str, float]]:
    """Return the mean, sd and 95% interval of each numeric element, by its label."""
    figures: dict[str, dict[str, float]] = {}
    for entry in shown_entries(exact):
        if not entry.has_states:
            figures |= entry.figures()
    return figures


def _table_with_map(exact: NetworkExact, fields: Mapping[str, Any]) -> str:
    """Return the marginals in a network's ``fields`` as a table, above its most probable assignment."""
    text = table(exact.problem, fields["posterior"], fields["log_evidence"])
    if fields["map"] is None:
        return f"{text}\nmost probable: too costly to find within --max-bytes"
    if not fields["map"]:  # There is nothing left to assign.
        return text
    assignment = ", ".join(f"{name}={state}" for name, state in fields["map"].items())
    log_chance = min(fields["map_log_probability"] - fields["log_evidence"], 0.0)
    if log_chance > _LEAST_LOG:
        doubt = max(-math.expm1(log_chance), _LEAST_DOUBT)
        chance = with_enough_digits(math.exp(log_chance), doubt, least=3)
    else:
        chance = f"exp({log_chance:.7g})"
    shown = printable(assignment, _ASSIGNMENT_WIDTH)
    return f"{text}\nmost probable: {shown} (posterior probability {chance})"


def _estimate_text(estimate: Mapping[str, Any]) -> str:
    """Return a point estimate as text, such as ``w = [1, 2], variance = 3``."""
    return ", ".join(f"{name} = {_numbers_text(plain(value))}" for name, value in estimate.items())


def _numbers_text(value: Any) -> str:
    """Return a number or nested lists, as ``plain`` gives them, as text. None stands for NaN there."""
    if isinstance(value, list):
        return f"[{', '.join(map(_numbers_text, value))}]"
    if value is None:
        return "not unique"
    number = float(value)
    return f"{number:.15g}" if abs(number) > _MOST_IN_SEVEN_DIGITS else f"{number:.7g}"
