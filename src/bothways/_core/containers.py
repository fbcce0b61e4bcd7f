"""ArviZ's containers: InferenceData before ArviZ 1, and a DataTree since."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bothways._core import stack
from bothways._core.draws import OUR_LIBRARY, SMC_EVIDENCE, Arrays, Coords, Draws, EvidenceRuns
from bothways._core.draws import groups_of as groups_of


def dataset(
    arrays: Arrays, coords: Coords | None = None, *, leading: Sequence[str] = ("chain", "draw")
) -> xr.Dataset:
    """Return arrays as a Dataset, labelled as ArviZ would. ``leading`` names the first axes of every array.

    An axis whose name is taken, by a variable or by an axis of another length, gets a trailing underscore.
    """
    coords = coords or Coords()
    variables = {}
    labels: dict[str, Any] = {}
    for name, array in arrays.items():
        shape = array.shape[len(leading) :]
        dims = list(leading)
        labels.update(zip(leading, map(np.arange, array.shape), strict=False))
        model_dims = coords.dims.get(name, ())
        for axis, axis_labels in enumerate(coords.along(name, shape)):
            model_dim = model_dims[axis] if len(model_dims) == len(shape) else None
            dim = model_dim or f"{name}_dim_{axis}"
            while dim in arrays or dim in dims or len(labels.get(dim, axis_labels)) != len(axis_labels):
                dim += "_"
            dims.append(dim)
            labels[dim] = [str(label) if isinstance(label, tuple) else label for label in axis_labels]
        variables[name] = dims, array
    return xr.Dataset(variables, labels)


def container(groups: Mapping[str, xr.Dataset]) -> Any:
    """Return some groups in the kind of container that the installed ``pm.sample`` returns."""
    if not stack.OLD_ARVIZ:
        return xr.DataTree.from_dict(dict(groups))
    data = stack.arviz().InferenceData()
    for name, group in groups.items():
        data[name] = group  # The constructor would drop a group that has no variables.
    return data


def container_of(draws: Draws, library: str = OUR_LIBRARY) -> Any:
    """Return a container that reads back as the same draws. Their names must be ones that ArviZ accepts."""
    attrs = {
        "inference_library": library,
        "bothways_notes": "\n".join(draws.notes),
        "bothways_ensemble": "yes" if draws.ensemble else "",
    }
    attrs = {key: text for key, text in attrs.items() if text}
    groups = {"posterior": dataset(draws.posterior, draws.coords).assign_attrs(attrs)}
    if draws.predicted:
        groups["posterior_predictive"] = dataset(draws.predicted, draws.coords)
    stats = dict(draws.stats)
    if draws.log_weights is not None:
        stats["log_weight"] = draws.log_weights
    if stats:
        groups["sample_stats"] = dataset(stats, draws.coords)
    if draws.evidence:
        sample_stats = groups.get("sample_stats", xr.Dataset())
        groups["sample_stats"] = sample_stats.assign({SMC_EVIDENCE: _by_stage(draws.evidence)})
    return container(groups)


def _by_stage(runs: EvidenceRuns) -> xr.DataArray:
    """Return SMC's estimates as PyMC records them: for each chain, NaN at every stage but the last."""
    values = np.full((len(runs.estimates), math.ceil(runs.stages)), np.nan)
    values[:, -1] = runs.estimates
    return xr.DataArray(values, {"chain": range(len(values)), "smc_stage": range(values.shape[1])})
