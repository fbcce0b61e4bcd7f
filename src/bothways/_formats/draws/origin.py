"""Finding whether a container's draws were made for the model as it is: at its data, in its variables.

PyMC writes the data beside the draws. ``predictions`` have their own, in ``predictions_constant_data``.
``posterior_predictive`` shares ``constant_data`` with the posterior: on extending a container, PyMC 5 keeps
the posterior's and PyMC 6 writes over it. The groups' times of creation tell which happened. Bambi writes no
data for its predictions, and shifts its intercepts after sampling.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bothways._core.errors import BothwaysError, listing
from bothways._core.setting import BAMBI_ROWS, REWRITTEN_ROWS, Intercepts, Mismatch, Setting
from bothways._formats.draws.raw import POSTERIOR, RawDraws, Wanted

ContainerGroups = Mapping[str, Mapping[Any, Any]]

PREDICTIVE, PREDICTIONS = "posterior_predictive", "predictions"
CONSTANT, OBSERVED, NEW_CONSTANT = "constant_data", "observed_data", "predictions_constant_data"
CARRIED = (CONSTANT, OBSERVED, NEW_CONSTANT, PREDICTIONS)  # They mean nothing until there is a model.

_INTERFACE = "modeling_interface"
_ORIGIN_ATTRS = ("created_at", "inference_library", _INTERFACE)
_DRAW_DIMS = ("chain", "draw", "sample")
_SINGLE_ERROR = 1e-6  # The relative error of data that went through single precision.
_DOUBLE_ERROR = _SINGLE_ERROR**2
_SAMPLERS = ("pymc", "nutpie", "numpyro", "blackjax", "bothways")  # Those that sample a PyMC model.


def origin_attrs(groups: ContainerGroups) -> dict[str, dict[str, str]]:
    """Return the attributes of the groups of draws that show where they came from."""
    return {
        name: {key: str(value) for key, value in _attrs(groups.get(name)).items() if key in _ORIGIN_ATTRS}
        for name in (POSTERIOR, PREDICTIVE)
    }


def groups_to_carry(raws: Sequence[RawDraws]) -> dict[str, xr.Dataset]:
    """Return what ``read_draws`` must keep, so that the draws can be held against a model later.

    That is the groups in ``CARRIED``, and for each group of draws an empty Dataset with its attributes.
    """
    groups = {name: xr.Dataset(attrs=attrs) for name, attrs in raws[0].origin_attrs.items()}
    groups |= raws[0].carried_groups
    if len(raws) > 1 and PREDICTIONS in groups:
        del groups[PREDICTIONS]
        predictions: list[Any] = [raw.carried_groups.get(PREDICTIONS) for raw in raws]
        with suppress(TypeError, ValueError):  # They are lacking in some files, or are of other shapes.
            joined = xr.concat(predictions, "chain", data_vars="all", join="exact")
            groups[PREDICTIONS] = joined.assign_coords(chain=range(joined.sizes["chain"]))
    return groups


def combined_mismatch(raws: Sequence[RawDraws], wanted: Wanted, setting: Setting) -> Mismatch:
    """Return every way in which any of the sources differs from the model, or may."""
    return Mismatch(
        tuple(dict.fromkeys(name for raw in raws for name in raw.mismatch.settable)),
        tuple(dict.fromkeys(name for raw in raws for name in raw.mismatch.fixed)),
        tuple(dict.fromkeys(name for raw in raws for name in raw.mismatch.unrecorded)),
        any(_may_be_shifted(raw, wanted, setting) for raw in raws),
        any(raw.mismatch.is_overwritten for raw in raws),
    )


def _may_be_shifted(raw: RawDraws, wanted: Wanted, setting: Setting) -> bool:
    """Return whether the draws' intercepts may be uncentred, while the model's are centred.

    The shift is zero if the user centred the predictors, so such draws may still be right. Draws are refused
    if they are in Bambi's other set of variables, the one that the model is not in.
    """
    dims = {dim for along in raw.coords.dims.values() for dim in along}
    is_from_fit = raw.origin_attrs.get(POSTERIOR, {}).get(_INTERFACE) == "bambi" or REWRITTEN_ROWS in dims
    is_from_sampler = not is_from_fit and raw.library in _SAMPLERS
    if setting.intercepts == Intercepts.UNCENTRED and is_from_sampler and BAMBI_ROWS in dims:
        raise BothwaysError(
            "these draws come straight from Bambi's PyMC model, whose intercept goes with centred predictors "
            "and is not what fit returns; give model.backend.model in place of the Bambi model"
        )
    if setting.intercepts != Intercepts.BAMBI_BACKEND:
        return setting.intercepts == Intercepts.CENTRED and is_from_fit
    offsets = tuple(
        name for name, variable in wanted.items() if variable.required and name.endswith("_offset")
    )
    if is_from_fit and offsets and not any(name.startswith(offsets) for _, name in raw.blocks[0]):
        raise BothwaysError(
            f"these draws are as Bambi's fit returns them, without {listing(offsets)}; "
            "give the Bambi model itself, in place of model.backend.model"
        )
    return not is_from_sampler


def select_applicable(
    groups: ContainerGroups, wanted: Wanted, setting: Setting | None
) -> tuple[ContainerGroups, Mismatch, list[str]]:
    """Return the groups with only the draws that the answer is about, how their data differ, and notes.

    New observations are all put in ``posterior_predictive``. A ``setting`` of None means that there is no
    answer yet, and nothing is left out.
    """
    if setting is None:
        return groups, Mismatch(), []
    if not setting.has_model:
        merged = {**groups.get(PREDICTIONS, {}), **groups.get(PREDICTIVE, {})}
        return {**groups, PREDICTIVE: merged}, Mismatch(), []
    notes: list[str] = []
    mismatch = _data_mismatch(groups, setting, notes)
    posterior = _without_predicted_parameters(groups[POSTERIOR], wanted, notes)
    stale = [name for name, data in setting.inputs.items() if data & set(mismatch.settable)]
    posterior = _without(posterior, stale, wanted, "computed from other values of a pm.Data", notes)
    predictions, unrecorded = _select_predictions(groups, wanted, setting, notes)
    selected = {**groups, POSTERIOR: posterior, PREDICTIVE: predictions}
    return selected, replace(mismatch, unrecorded=unrecorded), notes


def _select_predictions(
    groups: ContainerGroups, wanted: Wanted, setting: Setting, notes: list[str]
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Return the new observations that can be judged, and the names of those whose data are not on record."""
    chosen: dict[str, Any] = {}
    unrecorded = []
    best_first = (PREDICTIONS, PREDICTIVE) if setting.predictive_data else (PREDICTIVE, PREDICTIONS)
    for group in best_first:
        arrays = groups.get(group, {})
        claimed = {
            name: values for name, values in arrays.items() if name in wanted and wanted[name].predicted
        }
        for name, values in claimed.items():
            if name in chosen:
                notes.append(f"The draws of {name} in {group} were not judged, since the other group's were.")
            elif cause := _objection(groups, group, name, setting):
                notes.append(f"The draws of {name} in {group} were not judged, since {cause}.")
            else:
                chosen[name] = _unlabelled(values) if setting.predictive_data else values
                if setting.predictive_data is None and _is_unrecorded(groups, group, name, setting):
                    unrecorded.append(name)
        if not _objection(groups, group, None, setting):  # Others may be elements, such as y[0].
            chosen = {name: values for name, values in arrays.items() if name not in claimed} | chosen
    return chosen, tuple(unrecorded)


def _data_mismatch(groups: ContainerGroups, setting: Setting, notes: list[str]) -> Mismatch:
    """Return the data in which the posterior's record differs from the model."""
    pairs = {
        **_paired_data(groups.get(CONSTANT, {}), setting.constant_data),
        **_paired_data(groups.get(OBSERVED, {}), setting.observed_data),
    }
    if "stan" in str(_attrs(groups[POSTERIOR]).get("inference_library")):  # It counts from one.
        pairs = {name: pair for name, pair in pairs.items() if not np.array_equal(pair[0], pair[1] + 1)}
    differing = dict.fromkeys(
        setting.responses.get(name, name) for name, pair in pairs.items() if not _is_same(*pair)
    )
    settable = tuple(name for name in differing if name in setting.constant_data)
    fixed = tuple(name for name in differing if name not in settable)
    is_overwritten = bool(setting.constant_data) and _is_record_rewritten(groups)
    if is_overwritten:
        settable = ()
    if names := listing([*settable, *fixed]):
        notes.append(f"The draws are on record as made at other values of {names} than the model holds.")
    return Mismatch(settable, fixed, is_overwritten=is_overwritten)


def _objection(groups: ContainerGroups, group: str, name: str | None, setting: Setting) -> str:
    """Return why a group's draws of a variable are not at the answer's data, or "" if they may be.

    A ``name`` of None asks about the group as a whole.
    """
    new_data = setting.predictive_data or {}
    if group == PREDICTIONS or _is_record_rewritten(groups):
        record = groups.get(NEW_CONSTANT if group == PREDICTIONS else CONSTANT, {})
        pairs = _paired_data(record, {**setting.constant_data, **new_data})
        # Responses are resized to predict, and their values mean nothing.
        inputs = setting.inputs.get(name or "", set(setting.constant_data) - set(setting.responses.values()))
        differing = [
            data_name for data_name, pair in pairs.items() if data_name in inputs and not _is_same(*pair)
        ]
        if differing:
            return f"they were made at other values of {listing(differing)}"
        is_all_matched = bool(pairs) and len(pairs) == len(record)
        if group == PREDICTIONS and not new_data and not is_all_matched:
            return "they do not show that they were made at the model's data"
    elif setting.predictive_data is None and _is_from_bambi(groups.get(group)):
        return "nothing shows at which data they were made; a Claim of the predictive would test them"
    elif new_data and name is not None and _is_unrecorded(groups, group, name, setting):
        raise BothwaysError(
            f"nothing shows whether the draws of {name} in {group} were made at predictive_data; "
            "make them with predictions=True, which records their data"
        )
    observed = None if new_data or name is None else setting.observed_data.get(name)
    if observed is not None and isinstance(values := groups[group][name], xr.DataArray):
        sizes = [size for dim, size in values.sizes.items() if dim not in _DRAW_DIMS]
        if "draw" in values.dims and np.prod(sizes) != observed.size:
            return "they are for another number of observations"
    return ""


def _is_unrecorded(groups: ContainerGroups, group: str, name: str, setting: Setting) -> bool:
    """Return whether PyMC may have predicted a variable at other data, and left no record of them."""
    is_from_pymc = group == PREDICTIVE and _attrs(groups[group]).get("inference_library") == "pymc"
    return is_from_pymc and bool(setting.inputs.get(name)) and not _is_record_rewritten(groups)


def _is_record_rewritten(groups: ContainerGroups) -> bool:
    """Return whether the groups of data were written with ``posterior_predictive``, after the posterior."""
    predicted_at = str(_attrs(groups.get(PREDICTIVE)).get("created_at", ""))
    recorded_at = str(_attrs(groups.get(CONSTANT)).get("created_at", ""))
    is_from_pymc = _attrs(groups.get(PREDICTIVE)).get("inference_library") == "pymc"
    return is_from_pymc and bool(predicted_at) and predicted_at <= recorded_at


def _without_predicted_parameters(posterior: Any, wanted: Wanted, notes: list[str]) -> Any:
    """Return a posterior without what Bambi's ``predict`` writes there, at any data and with no record."""
    if not _is_from_bambi(posterior) or BAMBI_ROWS not in posterior.dims:
        return posterior
    names = [name for name, values in posterior.items() if BAMBI_ROWS in values.dims]
    return _without(posterior, names, wanted, "which Bambi's predict may have computed at other data", notes)


def _without(posterior: Any, names: Sequence[str], wanted: Wanted, cause: str, notes: list[str]) -> Any:
    """Return a posterior without some variables, except those that the answer requires."""
    required = {name for name, variable in wanted.items() if variable.required}
    unasked = [name for name in names if name in posterior and name not in required]
    if not unasked:
        return posterior
    notes.append(f"Left out: {listing(unasked)}, {cause}.")
    if isinstance(posterior, xr.Dataset):
        return posterior.drop_vars(unasked)
    return {name: values for name, values in posterior.items() if name not in unasked}


def _paired_data(record: Mapping[Any, Any], data: Mapping[str, np.ndarray]) -> dict[str, tuple[Any, Any]]:
    """Return the recorded numbers and the model's, for each name that has both."""
    recorded = {name: np.asarray(values) for name, values in record.items() if name in data}
    return {
        name: (np.squeeze(values).astype(float), np.squeeze(data[name]).astype(float))
        for name, values in recorded.items()
        if values.dtype.kind in "biuf"
    }


def _is_same(recorded: np.ndarray, current: np.ndarray) -> bool:
    """Return whether recorded data are the model's, but for rounding."""
    if recorded.shape != current.shape:
        return False
    # Only numbers in single precision get its leeway, since a shift may be small beside large data.
    with np.errstate(over="ignore"):
        is_single = any(
            np.array_equal(data, data.astype(np.float32), equal_nan=True) for data in (recorded, current)
        )
    is_integer = all((data % 1 == 0).all() for data in (recorded, current))
    leeway = _SINGLE_ERROR if is_single and not is_integer else _DOUBLE_ERROR
    return np.allclose(recorded, current, rtol=leeway, atol=0, equal_nan=True)


def _unlabelled(values: Any) -> Any:
    """Return draws at new data without their labels, which are not those of the model's rows."""
    if not isinstance(values, xr.DataArray):
        return values
    dims = [dim for dim in values.dims if dim not in _DRAW_DIMS]
    return values.drop_vars(dims, errors="ignore").rename({dim: f"{dim}_new" for dim in dims})


def _is_from_bambi(group: Any) -> bool:
    return bool(_attrs(group).get(_INTERFACE) == "bambi")


def _attrs(group: Any) -> Mapping[str, Any]:
    return getattr(group, "attrs", {})
