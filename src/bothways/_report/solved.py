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
from bothways._core.text import aligned, printable, resolved
from bothways._exact.interface import conjugate_view, network_view, shown_entries
from bothways._exact.learned.answer import LearnedExact
from bothways._exact.network.solution import NetworkExact
from bothways._exact.network.text import table
from bothways._exact.solution import Conjugate, Exact
from bothways._problems.learned import has_blanks
from bothways._report.saved import plain

_LEAST_LOG = -700  # Of a probability that a double holds in full.
_LEAST_DOUBT = 1e-6  # A probability that is nearer to 1 may be shown as 1.


@dataclass(frozen=True)
class Queried:
    """The answers about some of a network's variables, with the others summed out."""

    exact: NetworkExact
    names: Sequence[str]


def as_text(exact: Any, shortcuts: Any = None, path: Any = None) -> str:
    # The shortcuts give the estimates themselves.
    parts = [_text(exact) if shortcuts is None else str(exact)]
    if shortcuts is not None:
        parts.append(str(shortcuts))
    if path is not None:
        rows = [[f"{n}  {printable(name)}", *(f"{v:.6g}" for v in row)] for (n, name), row in path.iterrows()]
        parts.append("\n".join(["As data accumulate", *aligned([["n  parameter", *path.columns], *rows])]))
    return "\n\n".join(parts)


def as_json(exact: Any, shortcuts: Any = None, path: Any = None) -> dict[str, Any]:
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
    """A row for each case: its label, each probability, the log evidence, and a note if it is impossible."""
    writer, columns = csv.writer(stream, lineterminator="\n"), answers.columns[:-1]
    writer.writerow([answers.index.name or "case", *map("=".join, columns), "log_evidence", "note"])
    for label, row, log_evidence in _cases(answers):
        cells = [""] * len(columns) if row is None else row
        writer.writerow([label, *cells, log_evidence, "impossible" if row is None else ""])


def write_cases_json(answers: pd.DataFrame, stream: TextIO) -> None:
    """The same as one document, written a case at a time."""
    columns, gap = list(answers.columns[:-1]), ""
    stream.write('{"cases": [')
    for label, row, log_evidence in _cases(answers):
        case: dict[str, Any] = {"case": label, "impossible": True, "log_evidence": None, "posterior": None}
        if row is not None:
            case |= {"impossible": False, "log_evidence": log_evidence, "posterior": {}}
            for (name, state), chance in zip(columns, row, strict=True):
                case["posterior"].setdefault(name, {})[state] = chance
        stream.write(f"{gap}\n{json.dumps(case, allow_nan=False)}")
        gap = ","
    stream.write("\n]}\n")


def _cases(answers: pd.DataFrame) -> Iterator[tuple[Any, list[float] | None, float]]:
    """Each label, counted from 1 if the file gave none; the probabilities, if any; and the log evidence."""
    labels = answers.index + 1 if isinstance(answers.index, pd.RangeIndex) else answers.index
    for label, numbers in zip(labels, answers.to_numpy(), strict=True):
        *row, log_evidence = numbers.tolist()
        yield label, None if log_evidence == -math.inf else row, log_evidence


@singledispatch
def _text(exact: Any) -> str:
    return str(exact)


@singledispatch
def _fields(exact: Any) -> dict[str, Any]:
    names = [name for name in ("log_evidence", "error", "methods", "untested") if hasattr(exact, name)]
    tables = {name: row for name, row in exact.posterior.items() if isinstance(row, Mapping)}
    return {"posterior": _figures(exact) | tables, **{name: getattr(exact, name) for name in names}}


@_text.register
def _conjugate_text(exact: Conjugate) -> str:
    family = conjugate_view(exact)
    mle = f"none, since {family.why_no_mle}" if family.mle is None else _point(family.mle)
    return f"{exact}\nMAP: {_point(exact.map)}\nML: {mle}"


@_fields.register
def _conjugate_fields(exact: Conjugate) -> dict[str, Any]:
    estimates = {"map": exact.map, "mle": conjugate_view(exact).mle}
    return {"log_evidence": exact.log_evidence, "posterior": _figures(exact), **estimates}


_text.register(LearnedExact, str)


@_fields.register
def _learned_fields(exact: LearnedExact) -> dict[str, Any]:
    try:
        predictive = exact.predictive().posterior
    except TooLarge:  # The tables are still an answer.
        predictive = None
    fields = _conjugate_fields(exact) | {"predictive": predictive}
    names = ("methods", "error", "log_evidence_error", "untested") if has_blanks(exact.problem) else ()
    return fields | {name: getattr(exact, name) for name in names}


@_text.register
def _network_text(exact: NetworkExact) -> str:
    hidden = {name: row for name, row in exact.posterior.items() if name not in exact.problem.evidence}
    return _with_best(exact, _network_fields(exact) | {"posterior": hidden})


@_fields.register
def _network_fields(exact: NetworkExact) -> dict[str, Any]:
    fields = {"log_evidence": exact.log_evidence, "map": None, "posterior": exact.posterior}
    try:
        return fields | {"map": exact.map, "map_log_probability": exact.map_log_probability}
    except TooLarge:  # A wide noisy node can be summed over, but not maximised over.
        return fields | {"map_log_probability": None}


@_text.register
def _queried_text(queried: Queried) -> str:
    return _with_best(queried.exact, _queried_fields(queried))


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
    entries = [entry for entry in shown_entries(exact) if not entry.has_states]
    return {label: row for entry in entries for label, row in entry.figures().items()}


def _with_best(exact: NetworkExact, fields: Mapping[str, Any]) -> str:
    text = table(exact.problem, fields["posterior"], fields["log_evidence"])
    if not fields["map"]:
        return text + "\nmost probable: too costly to find within --max-bytes" * (fields["map"] is None)
    best = printable(", ".join(f"{name}={state}" for name, state in fields["map"].items()), 300)
    log_chance = min(fields["map_log_probability"] - fields["log_evidence"], 0.0)
    chance = resolved(math.exp(log_chance), max(-math.expm1(log_chance), _LEAST_DOUBT), least=3)
    shown = chance if log_chance > _LEAST_LOG else f"exp({log_chance:.7g})"
    return f"{text}\nmost probable: {best} (posterior probability {shown})"


def _point(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {_numbers(plain(value))}" for name, value in point.items())


def _numbers(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_numbers, value))}]"
    return (
        "not unique"
        if value is None
        else f"{float(value):.15g}"
        if abs(float(value)) > 1e6
        else f"{value:.7g}"
    )
