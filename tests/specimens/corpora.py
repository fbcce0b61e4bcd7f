"""The collections of PyMC models in ``../shared``, and the distance of an answer from their references."""

import json
import runpy
from pathlib import Path

import numpy as np

SHARED = Path(__file__).resolve().parents[3] / "shared" / "models"


def collection(name, folder=SHARED):
    """The module's names, and the expected figures of each of its models."""
    return runpy.run_path(str(folder / f"{name}.py")), json.loads(
        (folder / f"{name}_expected.json").read_text()
    )


def real_error(exact, variables):
    """The largest, in sds or probability. It is NaN if a moment is given or withheld wrongly."""
    errors = []
    for name, expected in variables.items():
        law = exact.posterior[name]
        if "states" in expected:
            tables = np.atleast_1d(expected["states"])
            errors += [
                np.ravel(law.pmf(int(k)))[i] - p for i, table in enumerate(tables) for k, p in table.items()
            ]
            continue
        scale = expected.get("sd") or np.subtract(expected["q95"], expected["q05"]) / 3.29
        for key, found in {
            "mean": law.mean(),
            "sd": law.std(),
            "q05": law.ppf(0.05),
            "q95": law.ppf(0.95),
        }.items():
            if key in expected:
                errors += [*np.ravel((found - expected[key]) / scale)]
            elif key in ("mean", "sd") and np.isfinite(found).any():
                errors.append(np.nan)
    return np.abs(errors).max()


def distance(found, reference):
    if found is None:
        return np.nan
    pairs = [(found[name], known) for name, known in reference.items()]
    return max(
        np.max(np.abs(ours[key] - known[key]) / known["sd"])
        for ours, known in pairs
        for key in ("mean", "sd")
    )
