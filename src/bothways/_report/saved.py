"""Reports as strict JSON. NaN is written as null, and infinities as "inf" and "-inf"."""

import json
import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bothways._core.errors import BothwaysError
from bothways._judge.verdict import Verdict

FORMAT = 1
_FIELDS = (
    *("verdict", "title", "reason", "bound", "findings", "advice", "untested"),
    *("density", "divergences", "settings", "versions", "error"),
)
_TEXT = ("variable", "status", "problem")


def plain(value: Any) -> Any:
    """A value in JSON's own types."""
    if isinstance(value, str):
        return value
    if isinstance(value, pd.DataFrame):
        return {
            "index": list(value.index),
            "columns": {name: plain(value[name].to_numpy()) for name in value},
        }
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind == "f":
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


def core(report: Any) -> dict[str, Any]:
    """All but the summary, the distances and the plots, which take time to make."""
    return plain({"format": FORMAT, **{name: getattr(report, name) for name in (*_FIELDS, "table")}})


def whole(report: Any) -> dict[str, Any]:
    tables = {"summary": report.summary} | ({"distances": report.distances} if len(report.distances) else {})
    shortcuts = {"shortcuts": report._shortcuts} if report._shortcuts else {}
    return {**core(report), **plain(tables), "plots": report._panels, **shortcuts}


def dumps(report: Any) -> str:
    return json.dumps(whole(report), allow_nan=False) + "\n"


def read(path: str | PathLike[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A saved report's fields, and the attributes that it would otherwise work out from its draws."""
    try:
        document = json.loads(Path(path).read_bytes())
        version = document["format"]
        if version == FORMAT:
            fields = {name: document[name] for name in _FIELDS}
            fields |= {name: tuple(fields[name]) for name in ("findings", "untested")}
            fields |= {"verdict": Verdict(fields["verdict"]), "bound": float(fields["bound"])}
            fields["table"] = _frame(document["table"]).rename_axis("quantity")
            for key, entries in (
                ("max_seconds", fields["settings"]),
                *((k, fields["density"]) for k in fields["density"] or ()),
            ):
                if entries.get(key, 0) in (None, "inf", "-inf"):
                    entries[key] = float(entries[key] or "nan")
            lazy = {"summary": _frame(document["summary"]), "_panels": list(document["plots"])}
            if "distances" in document:
                lazy["distances"] = _frame(document["distances"]).rename_axis("scalar")
            return fields, lazy | {"_shortcuts": dict(document.get("shortcuts", {}))}
    except OSError as error:
        raise BothwaysError(f"{path}: cannot be read ({error.strerror})") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BothwaysError(f"{path}: is not a bothways report in JSON, or is damaged ({error!r})") from None
    if isinstance(version, int) and version > FORMAT:
        raise BothwaysError(f"{path}: format {version} is newer than format {FORMAT}; upgrade bothways")
    raise BothwaysError(f"{path}: is not a bothways report; its format is {version!r}")


def _frame(saved: Mapping[str, Any]) -> pd.DataFrame:
    columns = {
        name: cells if name in _TEXT else np.array(cells, float) for name, cells in saved["columns"].items()
    }
    return pd.DataFrame(columns, index=saved["index"])
