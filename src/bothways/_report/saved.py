"""Reports as strict JSON. NaN is written as null, and infinities as "inf" and "-inf"."""

import json
import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bothways._core.errors import BothwaysError
from bothways._judge.verdict import Verdict

if TYPE_CHECKING:
    from bothways._report.report import Report

FORMAT = 1
# The fields that are saved beside the table, in the order of the file.
_FIELDS = (
    "verdict",
    "title",
    "reason",
    "bound",
    "findings",
    "advice",
    "untested",
    "density",
    "divergences",
    "settings",
    "versions",
    "error",
)
_TEXT_COLUMNS = ("variable", "status", "problem")  # The other columns of a saved table hold floats.


def plain(value: Any) -> Any:
    """Return a value in JSON's own types. A DataFrame becomes a dict of its ``index`` and ``columns``."""
    if isinstance(value, str):
        return value
    if isinstance(value, pd.DataFrame):
        return {
            "index": list(value.index),
            "columns": {name: plain(value[name].to_numpy()) for name in value},
        }
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind == "f":
        # A long column is converted at once, and only its NaNs and infinities one by one.
        cells = value.tolist()
        for i in np.flatnonzero(~np.isfinite(value)):
            cells[i] = plain(cells[i])
        return cells
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def plain_fields(report: "Report") -> dict[str, Any]:
    """Return the format and a report's public fields in JSON's types: the part that is quick to make."""
    return plain({"format": FORMAT, **{name: getattr(report, name) for name in (*_FIELDS, "table")}})


def as_document(report: "Report") -> dict[str, Any]:
    """Return all that is saved of a report, in JSON's types. This works out its summary and its plots."""
    document = plain_fields(report)
    document["summary"] = plain(report.summary)
    if len(report.distances):
        document["distances"] = plain(report.distances)
    document["plots"] = report._panels
    if report._shortcuts:
        document["shortcuts"] = report._shortcuts
    return document


def dumps(report: "Report") -> str:
    """Return the text of a report's JSON file."""
    return json.dumps(as_document(report), allow_nan=False) + "\n"


def read(path: str | PathLike[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a saved report's fields, and the cached properties that it has no draws to work out again."""
    try:
        document = json.loads(Path(path).read_bytes())
        version = document["format"]
        if version == FORMAT:
            return _read_fields(document), _read_cached(document)
    except OSError as error:
        raise BothwaysError(f"{path}: cannot be read ({error.strerror})") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BothwaysError(f"{path}: is not a bothways report in JSON, or is damaged ({error!r})") from None
    if isinstance(version, int) and version > FORMAT:
        raise BothwaysError(f"{path}: format {version} is newer than format {FORMAT}; upgrade bothways")
    raise BothwaysError(f"{path}: is not a bothways report; its format is {version!r}")


def _read_fields(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of ``Report``, each in the type that it had before it was saved."""
    fields = {name: document[name] for name in _FIELDS}
    fields["findings"] = tuple(fields["findings"])
    fields["untested"] = tuple(fields["untested"])
    fields["verdict"] = Verdict(fields["verdict"])
    fields["bound"] = float(fields["bound"])
    fields["table"] = _read_frame(document["table"]).rename_axis("quantity")
    _restore_non_finite(fields["settings"], "max_seconds")
    for key in fields["density"] or ():
        _restore_non_finite(fields["density"], key)
    return fields


def _restore_non_finite(entries: dict[str, Any], key: str) -> None:
    """Turn an entry back into a float, if it is a saved NaN or infinity."""
    if entries.get(key, 0) in (None, "inf", "-inf"):
        entries[key] = float(entries[key] or "nan")


def _read_cached(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of ``Report``'s cached properties, by name."""
    cached = {"summary": _read_frame(document["summary"]), "_panels": list(document["plots"])}
    if "distances" in document:
        cached["distances"] = _read_frame(document["distances"]).rename_axis("scalar")
    cached["_shortcuts"] = dict(document.get("shortcuts", {}))
    return cached


def _read_frame(saved: Mapping[str, Any]) -> pd.DataFrame:
    """Return the DataFrame that ``plain`` turned into ``saved``."""
    columns = {
        name: cells if name in _TEXT_COLUMNS else np.array(cells, float)
        for name, cells in saved["columns"].items()
    }
    return pd.DataFrame(columns, index=saved["index"])
