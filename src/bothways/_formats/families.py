"""Model files for problems with data. Their keys are the arguments of the problem's class."""

import dataclasses
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError, unknown
from bothways._formats.errors import within
from bothways._formats.tables.columns import read_columns
from bothways._problems.counts import BetaBinomial, GammaPoisson
from bothways._problems.data import data_fields
from bothways._problems.gaussian import GaussianMean
from bothways._problems.learned import LearnedNetwork
from bothways._problems.learned_cases import WEIGHT_HEADINGS
from bothways._problems.regression import LinearRegression

KINDS: dict[str, Any] = {
    "gaussian_mean": GaussianMean,
    "linear_regression": LinearRegression,
    "beta_binomial": BetaBinomial,
    "gamma_poisson": GammaPoisson,
    "learned_network": LearnedNetwork,
}
# The keys of a [data] section, in the order of the class's data arguments, each with any default.
_DATA_KEYS: dict[str, dict[str, Any]] = {
    "gaussian_mean": {"values": None},
    "linear_regression": {"x": None, "y": None},
    "beta_binomial": {"successes": None, "trials": None},
    "gamma_poisson": {"counts": None, "exposure": 1.0},
}
_CSV_SETTINGS = ("separator", "decimal", "encoding", "header_line")


def read(kind: str, document: dict[str, Any], folder: Path) -> Any:
    """Return the problem in a parsed model file. CSV files are found relative to ``folder``."""
    family = KINDS[kind]
    elsewhere = (*data_fields(family), "states", "parents")
    fields = [field for field in dataclasses.fields(family) if field.init and field.name not in elsewhere]
    is_network = family is LearnedNetwork
    sections = ["data", "variables"] if is_network else ["data"]
    _check_keys(document, ["kind", "format", *sections, *(field.name for field in fields)])
    required = [field.name for field in fields if field.default is dataclasses.MISSING]
    for key in (*sections, *required):
        if key not in document:
            raise BothwaysError(f"a {kind} file needs {key}; add it")
    arguments = {field.name: document[field.name] for field in fields if field.name in document}
    if is_network:
        arguments |= _structure(document["variables"])
    data: tuple[Any, ...]
    for key in ("data", "held_out"):
        if key in document:
            with within(f"[{key}]"):
                section = document[key]
                if not isinstance(section, dict):
                    keys = " and ".join(_DATA_KEYS.get(kind, ["file"]))
                    raise BothwaysError(f"must be a section, with {keys}")
                if is_network:
                    data = (_cases(section, arguments["states"], folder),)
                else:
                    data = _data(section, kind, folder)
            arguments |= dict(zip(data_fields(family), data, strict=True)) if key == "data" else {key: data}
    return family(**arguments)


def _check_keys(section: Mapping[str, Any], known: list[str]) -> None:
    for key in section:
        if key not in known:
            raise unknown("key", key, known)


def _from_csv(
    section: Mapping[str, Any], names: list[str], folder: Path, *, numeric: bool
) -> Mapping[str, Any]:
    """Return the named columns of the CSV file that a section points to."""
    if not isinstance(section.get("file"), str):
        raise BothwaysError('columns are named, so give their CSV file, as file = "data.csv"')
    settings = {key: section[key] for key in _CSV_SETTINGS if key in section}
    path = folder / section["file"]
    also = () if numeric else WEIGHT_HEADINGS  # A table of cases may have a column of weights.
    return read_columns(path, list(dict.fromkeys(names)), numeric=numeric, also=also, **settings)


def _data(section: Mapping[str, Any], kind: str, folder: Path) -> tuple[Any, ...]:
    """Return the data arguments of a problem's class, in order, from a section such as ``[data]``.

    Each key holds numbers, the name of a CSV column, or a list of such names.
    """
    _check_keys(section, [*_DATA_KEYS[kind], "file", *_CSV_SETTINGS])
    data = {key: section.get(key, default) for key, default in _DATA_KEYS[kind].items()}
    headings = {}  # Of the keys that name columns.
    for key, value in data.items():
        if value is None:
            raise BothwaysError(f"needs {key}: a list of numbers, or the name of a column in a CSV file")
        entries = value if isinstance(value, list) else [value]
        if any(isinstance(entry, str) for entry in entries):
            headings[key] = entries
    if headings or "file" in section:
        columns = _from_csv(section, list(chain.from_iterable(headings.values())), folder, numeric=True)
        for key, names in headings.items():
            data[key] = np.column_stack([columns[name] for name in names])
    return tuple(data.values())


def _structure(variables: Any) -> dict[str, Any]:
    """Return a learned network's ``states`` and ``parents``. States of None are taken from the cases."""
    if not isinstance(variables, dict) or not all(isinstance(entry, dict) for entry in variables.values()):
        raise BothwaysError("a network needs a [variables.NAME] section for each variable")
    for name, section in variables.items():
        with within(name):
            _check_keys(section, ["states", "parents"])
    return {
        "states": {name: section.get("states") for name, section in variables.items()},
        "parents": {name: section.get("parents", ()) for name, section in variables.items()},
    }


def _cases(section: Mapping[str, Any], states: Mapping[str, Any], folder: Path) -> Any:
    """Return a column for each variable of a learned network, from the key ``cases`` or from a CSV file."""
    if "cases" in section:
        _check_keys(section, ["cases"])
        return section["cases"]
    _check_keys(section, ["cases", "file", *_CSV_SETTINGS])
    return _from_csv(section, list(states), folder, numeric=False)
