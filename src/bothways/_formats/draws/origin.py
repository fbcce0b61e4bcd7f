"""Whether a container's draws were made for the model as it stands: at its data, and in its variables.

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

from bothways._core.draws import Variable
from bothways._core.errors import BothwaysError, listing
from bothways._core.setting import BAMBI_ROWS, REWRITTEN_ROWS, Intercepts, Mismatch, Setting
from bothways._formats.draws.found import POSTERIOR, Found

Groups = Mapping[str, Mapping[Any, Any]]
Wanted = Mapping[str, Variable]

PREDICTIVE, PREDICTIONS = "posterior_predictive", "predictions"
CONSTANT, OBSERVED, NEW_CONSTANT = "constant_data", "observed_data", "predictions_constant_data"
CARRIED = (CONSTANT, OBSERVED, NEW_CONSTANT, PREDICTIONS)  # They mean nothing until there is a model.

_INTERFACE = "modeling_interface"
_MARKS = ("created_at", "inference_library", _INTERFACE)
_DRAW_DIMS = ("chain", "draw", "sample")
_SINGLE = 1e-6  # The relative error of data that went through single precision.
_SAMPLERS = ("pymc", "nutpie", "numpyro", "blackjax", "bothways")  # Those that sample a PyMC model.


def marks_of(groups: Groups) -> dict[str, dict[str, str]]:
    """Return the attributes of the groups of draws that show where they came from."""
    return {
        name: {key: str(value) for key, value in _attrs(groups.get(name)).items() if key in _MARKS}
        for name in (POSTERIOR, PREDICTIVE)
    }


def carried(found: Sequence[Found]) -> dict[str, xr.Dataset]:
    """Return the groups that only a model gives a meaning, and empty ones with the marks of the others."""
    groups = {name: xr.Dataset(attrs=marks) for name, marks in found[0].marks.items()} | found[0].carried
    if len(found) > 1 and groups.pop(PREDICTIONS, None) is not None:
        parts: list[Any] = [each.carried.get(PREDICTIONS) for each in found]
        with suppress(TypeError, ValueError):  # They are lacking in some files, or are of other shapes.
            joined = xr.concat(parts, "chain", data_vars="all", join="exact")
            groups[PREDICTIONS] = joined.assign_coords(chain=range(joined.sizes["chain"]))
    return groups


def mismatch_of(found: Sequence[Found], wanted: Wanted, setting: Setting) -> Mismatch:
    """Return all in which any of some chains differ from the model."""
    return Mismatch(
        tuple(dict.fromkeys(name for each in found for name in each.mismatch.settable)),
        tuple(dict.fromkeys(name for each in found for name in each.mismatch.fixed)),
        tuple(dict.fromkeys(name for each in found for name in each.mismatch.unrecorded)),
        any(_may_be_shifted(each, wanted, setting) for each in found),
        any(each.mismatch.is_overwritten for each in found),
    )


def _may_be_shifted(found: Found, wanted: Wanted, setting: Setting) -> bool:
    """Return whether the draws' intercepts may be uncentred, while the model's are centred.

    The shift is zero if the user centred the predictors, so such draws may still be right. Draws are refused
    if they are in Bambi's other set of variables, the one that the model is not in.
    """
    dims = {dim for along in found.coords.dims.values() for dim in along}
    is_reported = found.marks.get(POSTERIOR, {}).get(_INTERFACE) == "bambi" or REWRITTEN_ROWS in dims
    is_raw = not is_reported and found.library in _SAMPLERS
    if setting.intercepts == Intercepts.UNCENTRED and is_raw and BAMBI_ROWS in dims:
        raise BothwaysError(
            "these draws come straight from Bambi's PyMC model, whose intercept goes with centred predictors "
            "and is not what fit returns; give model.backend.model in place of the Bambi model"
        )
    if setting.intercepts != Intercepts.BAMBI_BACKEND:
        return setting.intercepts == Intercepts.CENTRED and is_reported
    offsets = tuple(name for name, v in wanted.items() if v.required and name.endswith("_offset"))
    if is_reported and offsets and not any(name.startswith(offsets) for _, name in found.parts[0]):
        raise BothwaysError(
            f"these draws are as Bambi's fit returns them, without {listing(offsets)}; "
            "give the Bambi model itself, in place of model.backend.model"
        )
    return not is_raw


def applicable(groups: Groups, wanted: Wanted, setting: Setting | None) -> tuple[Groups, Mismatch, list[str]]:
    """Return the groups with only what the answer is about, how their data differ from its, and notes.

    New observations are all put in ``posterior_predictive``. With no setting, there is no answer yet.
    """
    if setting is None:
        return groups, Mismatch(), []
    if not setting.has_model:
        merged = {**groups.get(PREDICTIONS, {}), **groups.get(PREDICTIVE, {})}
        return {**groups, PREDICTIVE: merged}, Mismatch(), []
    notes: list[str] = []
    mismatch = _mismatch(groups, setting, notes)
    posterior = _without_predicted_parameters(groups[POSTERIOR], wanted, notes)
    stale = [name for name, data in setting.inputs.items() if data & set(mismatch.settable)]
    posterior = _without(posterior, stale, wanted, "computed from other values of a pm.Data", notes)
    chosen: dict[str, Any] = {}
    for group in (PREDICTIONS, PREDICTIVE) if setting.predictive_data else (PREDICTIVE, PREDICTIONS):
        given = {n: v for n, v in groups.get(group, {}).items() if n in wanted and wanted[n].predicted}
        for name, values in given.items():
            if name in chosen:
                notes.append(f"The draws of {name} in {group} were not judged, since the other group's were.")
            elif cause := _objection(groups, group, name, setting):
                notes.append(f"The draws of {name} in {group} were not judged, since {cause}.")
            else:
                chosen[name] = _unlabelled(values) if setting.predictive_data else values
                if setting.predictive_data is None and _is_unrecorded(groups, group, name, setting):
                    mismatch = replace(mismatch, unrecorded=(*mismatch.unrecorded, name))
        if not _objection(groups, group, None, setting):  # Others may be elements, such as y[0].
            chosen = {n: v for n, v in groups.get(group, {}).items() if n not in given} | chosen
    return {**groups, POSTERIOR: posterior, PREDICTIVE: chosen}, mismatch, notes


def _mismatch(groups: Groups, setting: Setting, notes: list[str]) -> Mismatch:
    """Return the data in which the posterior's record differs from the model."""
    pairs = {
        **_pairs(groups.get(CONSTANT, {}), setting.constant_data),
        **_pairs(groups.get(OBSERVED, {}), setting.observed_data),
    }
    if "stan" in str(_attrs(groups[POSTERIOR]).get("inference_library")):  # It counts from one.
        pairs = {name: pair for name, pair in pairs.items() if not np.array_equal(pair[0], pair[1] + 1)}
    differing = dict.fromkeys(setting.responses.get(n, n) for n, pair in pairs.items() if not _is_same(*pair))
    settable = tuple(name for name in differing if name in setting.constant_data)
    fixed = tuple(name for name in differing if name not in settable)
    if is_overwritten := bool(setting.constant_data) and _is_record_rewritten(groups):
        settable = ()
    if names := listing([*settable, *fixed]):
        notes.append(f"The draws are on record as made at other values of {names} than the model holds.")
    return Mismatch(settable, fixed, is_overwritten=is_overwritten)


def _objection(groups: Groups, group: str, name: str | None, setting: Setting) -> str:
    """Return why a group's draws of a variable are not at the answer's data, or nothing if they may be."""
    new = setting.predictive_data or {}
    if group == PREDICTIONS or _is_record_rewritten(groups):
        record = groups.get(NEW_CONSTANT if group == PREDICTIONS else CONSTANT, {})
        pairs = _pairs(record, {**setting.constant_data, **new})
        # Responses are resized to predict, and their values mean nothing.
        read = setting.inputs.get(name or "", set(setting.constant_data) - set(setting.responses.values()))
        if differing := [n for n, pair in pairs.items() if n in read and not _is_same(*pair)]:
            return f"they were made at other values of {listing(differing)}"
        if group == PREDICTIONS and not new and not (pairs and len(pairs) == len(record)):
            return "they do not show that they were made at the model's data"
    elif setting.predictive_data is None and _is_bambis(groups.get(group)):
        return "nothing shows at which data they were made; a Claim of the predictive would test them"
    elif new and name is not None and _is_unrecorded(groups, group, name, setting):
        raise BothwaysError(
            f"nothing shows whether the draws of {name} in {group} were made at predictive_data; "
            "make them with predictions=True, which records their data"
        )
    observed = None if new or name is None else setting.observed_data.get(name)
    if observed is not None and isinstance(values := groups[group][name], xr.DataArray):
        sizes = [size for dim, size in values.sizes.items() if dim not in _DRAW_DIMS]
        if "draw" in values.dims and np.prod(sizes) != observed.size:
            return "they are for another number of observations"
    return ""


def _is_unrecorded(groups: Groups, group: str, name: str, setting: Setting) -> bool:
    """Return whether PyMC may have predicted a variable at other data, and left no record of them."""
    is_pymcs = group == PREDICTIVE and _attrs(groups[group]).get("inference_library") == "pymc"
    return is_pymcs and bool(setting.inputs.get(name)) and not _is_record_rewritten(groups)


def _is_record_rewritten(groups: Groups) -> bool:
    """Return whether the groups of data were written with ``posterior_predictive``, after the posterior."""
    times = [str(_attrs(groups.get(name)).get("created_at", "")) for name in (PREDICTIVE, CONSTANT)]
    is_pymcs = _attrs(groups.get(PREDICTIVE)).get("inference_library") == "pymc"
    return is_pymcs and all(times) and times[0] <= times[1]


def _without_predicted_parameters(posterior: Any, wanted: Wanted, notes: list[str]) -> Any:
    """Return a posterior without what Bambi's ``predict`` writes there, at any data and with no record."""
    if not _is_bambis(posterior) or BAMBI_ROWS not in posterior.dims:
        return posterior
    names = [name for name, values in posterior.items() if BAMBI_ROWS in values.dims]
    return _without(posterior, names, wanted, "which Bambi's predict may have computed at other data", notes)


def _without(posterior: Any, names: Sequence[str], wanted: Wanted, cause: str, notes: list[str]) -> Any:
    """Return a posterior without some variables, except those that the answer requires."""
    if not (unasked := [n for n in names if n in posterior and not (n in wanted and wanted[n].required)]):
        return posterior
    notes.append(f"Left out: {listing(unasked)}, {cause}.")
    if isinstance(posterior, xr.Dataset):
        return posterior.drop_vars(unasked)
    return {name: values for name, values in posterior.items() if name not in unasked}


def _pairs(record: Mapping[Any, Any], data: Mapping[str, np.ndarray]) -> dict[str, tuple[Any, Any]]:
    """Return the recorded numbers and the model's, for each name that has both."""
    found = {name: np.asarray(values) for name, values in record.items() if name in data}
    return {
        name: (np.squeeze(values).astype(float), np.squeeze(data[name]).astype(float))
        for name, values in found.items()
        if values.dtype.kind in "biuf"
    }


def _is_same(recorded: np.ndarray, own: np.ndarray) -> bool:
    if recorded.shape != own.shape:
        return False
    # Only numbers in single precision get its leeway, since a shift may be small beside large data.
    with np.errstate(over="ignore"):
        is_single = any(np.array_equal(x, x.astype(np.float32), equal_nan=True) for x in (recorded, own))
    is_whole = all((x % 1 == 0).all() for x in (recorded, own))
    leeway = _SINGLE if is_single and not is_whole else _SINGLE**2
    return np.allclose(recorded, own, rtol=leeway, atol=0, equal_nan=True)


def _unlabelled(values: Any) -> Any:
    """Return draws at new data without their labels, which are not those of the model's rows."""
    if not isinstance(values, xr.DataArray):
        return values
    dims = [dim for dim in values.dims if dim not in _DRAW_DIMS]
    return values.drop_vars(dims, errors="ignore").rename({dim: f"{dim}_new" for dim in dims})


def _is_bambis(group: Any) -> bool:
    return bool(_attrs(group).get(_INTERFACE) == "bambi")


def _attrs(group: Any) -> Mapping[str, Any]:
    return getattr(group, "attrs", {})
