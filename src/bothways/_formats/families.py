"""Model files for problems with data. Their keys are the arguments of the problem's class."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError, unknown
from bothways._formats.networks.draft import within
from bothways._formats.tables.columns import read_columns
from bothways._problems.counts import BetaBinomial, GammaPoisson
from bothways._problems.data import data_fields
from bothways._problems.gaussian import GaussianMean
from bothways._problems.learned import LearnedNetwork
from bothways._problems.learned_cases import WEIGHTS
from bothways._problems.regression import LinearRegression

KINDS: dict[str, Any] = {
    "gaussian_mean": GaussianMean,
    "linear_regression": LinearRegression,
    "beta_binomial": BetaBinomial,
    "gamma_poisson": GammaPoisson,
    "learned_network": LearnedNetwork,
}
# The keys of a [data] section, in the order of the class's data arguments, each with any default.
_COLUMNS: dict[str, dict[str, Any]] = {
    "gaussian_mean": {"values": None},
    "linear_regression": {"x": None, "y": None},
    "beta_binomial": {"successes": None, "trials": None},
    "gamma_poisson": {"counts": None, "exposure": 1.0},
}
_STRUCTURE = (("states", None), ("parents", ()))  # With their defaults. The cases then give the states.
_CSV_SETTINGS = ("separator", "decimal", "encoding", "header_line")


def read(kind: str, document: dict[str, Any], folder: Path) -> Any:
    """The problem in a parsed model file. CSV files are found relative to ``folder``."""
    family = KINDS[kind]
    elsewhere = (*data_fields(family), "states", "parents")
    fields = [f for f in dataclasses.fields(family) if f.init and f.name not in elsewhere]
    structure = ["variables"] if family is LearnedNetwork else []
    _check_keys(document, ["kind", "format", "data", *structure, *(f.name for f in fields)])
    for key in ("data", *structure, *(f.name for f in fields if f.default is dataclasses.MISSING)):
        if key not in document:
            raise BothwaysError(f"a {kind} file needs {key}; add it")
    arguments = {f.name: document[f.name] for f in fields if f.name in document}
    if structure:
        arguments |= _structure(document["variables"])
    for key in ("data", "held_out"):
        if key in document:
            with within(f"[{key}]"):
                if not isinstance(section := document[key], dict):
                    raise BothwaysError(
                        f"must be a section, with {' and '.join(_COLUMNS.get(kind, ['file']))}"
                    )
                data = (
                    _cases(section, arguments["states"], folder)
                    if structure
                    else _data(section, kind, folder)
                )
            if key == "data":
                arguments |= dict(zip(data_fields(family), data, strict=True))
            else:
                arguments[key] = data
    return family(**arguments)


def _check_keys(section: Mapping[str, Any], known: list[str]) -> None:
    for key in section:
        if key not in known:
            raise unknown("key", key, known)


def _from_csv(
    section: Mapping[str, Any], names: list[str], folder: Path, *, numeric: bool
) -> Mapping[str, Any]:
    if not isinstance(section.get("file"), str):
        raise BothwaysError('columns are named, so give their CSV file, as file = "data.csv"')
    settings = {key: section[key] for key in _CSV_SETTINGS if key in section}
    path, also = folder / section["file"], () if numeric else WEIGHTS
    return read_columns(path, list(dict.fromkeys(names)), numeric=numeric, also=also, **settings)


def _data(section: Mapping[str, Any], kind: str, folder: Path) -> tuple[Any, ...]:
    """Each key holds numbers, the name of a CSV column, or a list of such names."""
    _check_keys(section, [*_COLUMNS[kind], "file", *_CSV_SETTINGS])
    given = {key: section.get(key, default) for key, default in _COLUMNS[kind].items()}
    named = {}
    for key, value in given.items():
        if value is None:
            raise BothwaysError(f"needs {key}: a list of numbers, or the name of a column in a CSV file")
        listed = value if isinstance(value, list) else [value]
        if any(isinstance(entry, str) for entry in listed):
            named[key] = listed
    if named or "file" in section:
        columns = _from_csv(
            section, [name for listed in named.values() for name in listed], folder, numeric=True
        )
        given |= {key: np.column_stack([columns[name] for name in listed]) for key, listed in named.items()}
    return tuple(given.values())


def _structure(variables: Any) -> dict[str, Any]:
    if not isinstance(variables, dict) or not all(isinstance(v, dict) for v in variables.values()):
        raise BothwaysError("a network needs a [variables.NAME] section for each variable")
    for name, section in variables.items():
        with within(name):
            _check_keys(section, ["states", "parents"])
    return {key: {name: v.get(key, default) for name, v in variables.items()} for key, default in _STRUCTURE}


def _cases(section: Mapping[str, Any], states: Mapping[str, Any], folder: Path) -> tuple[Any]:
    """The columns are named after the variables: in a CSV file, or in a table ``cases`` of lists."""
    _check_keys(section, ["cases"] if "cases" in section else ["cases", "file", *_CSV_SETTINGS])
    return (
        section["cases"] if "cases" in section else _from_csv(section, list(states), folder, numeric=False),
    )
