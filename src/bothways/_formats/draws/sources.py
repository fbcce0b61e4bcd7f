"""Telling one kind of source from another: files, containers, dicts, tables, ensembles and bare arrays."""

import importlib.util
import math
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bothways._core.draws import OURS, STATE_INDICES, Coords, Draws, Variable, groups_of
from bothways._core.errors import BothwaysError, listing
from bothways._core.setting import Setting
from bothways._formats.draws import coda, ensembles, origin, stan, tables, weights
from bothways._formats.draws.found import LOGS, POSTERIOR, PREDICTED, STATS, Found, Key, Part
from bothways._formats.draws.text import scan
from bothways._formats.networks.draft import within

_GROUPS = {POSTERIOR: POSTERIOR, "sample_stats": STATS, origin.PREDICTIVE: PREDICTED}
_SMC_EVIDENCE = (STATS, "log_marginal_likelihood")
_HDF5 = b"\x89HDF"
_ZARR_MARKS = ("zarr.json", ".zgroup")  # At the top of a store, in formats 3 and 2.

Wanted = Mapping[str, Variable]


def gather(
    source: Any, wanted: Wanted, columns: Sequence[str] | None, setting: Setting | None
) -> list[Found]:
    """All that a source holds. ``wanted`` is by the source's names, and ``columns`` name those with none."""
    source = list(source) if isinstance(source, Iterator) else source
    several = source if isinstance(source, list | tuple) and len(source) else [source]
    if all(isinstance(each, str | PathLike) for each in several) and not _are_states(several, wanted):
        return _files(several, wanted, columns, setting)
    if all(isinstance(each, pd.DataFrame | Mapping) for each in several):
        return [_object(each, wanted, columns, setting) for each in several]
    return [_object(source, wanted, columns, setting)]


def _are_states(words: Sequence[Any], wanted: Wanted) -> bool:
    return any(words[0] in variable.states for variable in wanted.values())


def _files(
    paths: Sequence[Any], wanted: Wanted, columns: Sequence[str] | None, setting: Setting | None
) -> list[Found]:
    index, found = None, []
    # A CODA index is the smallest file, wherever the shell's wildcard has put it.
    smallest = min(paths, key=lambda path: Path(path).stat().st_size if Path(path).is_file() else -1)
    with within(smallest):
        if not _is_netcdf(smallest) and Path(smallest).is_file() and Path(smallest).stat().st_size < 2**24:
            index = coda.read_index(text) if coda.is_index(text := scan(smallest)) else None
        if index and len(paths) == 1:
            raise BothwaysError("is a CODA index; give the chain files after it")
    for path in paths:
        if not (index and path is smallest):
            with within(path):
                found.append(
                    coda.read_chain(scan(path), index) if index else _file(path, wanted, columns, setting)
                )
            found[-1].place = str(path)
    return found


def _file(path: Any, wanted: Wanted, columns: Sequence[str] | None, setting: Setting | None) -> Found:
    if Path(path).is_dir():
        if not any(Path(path, name).is_file() for name in _ZARR_MARKS):
            raise BothwaysError("is a folder, and no Zarr store; name the files in it")
        if importlib.util.find_spec("zarr") is None:
            raise BothwaysError("is a Zarr store, which needs the zarr package; run pip install zarr")
        return _groups(_stored(path, "a Zarr store", engine="zarr", consolidated=False), wanted, setting)
    if _is_netcdf(path):
        return _groups(_stored(path, "a netCDF-4 file", engine="h5netcdf"), wanted, setting)
    text = scan(path)
    return stan.read(text) if stan.is_stan(text) else tables.read(text, columns, wanted)


def _stored(path: Any, kind: str, **options: Any) -> dict[str, Any]:
    """Return the groups that xarray finds at a path, with those that are read in memory."""
    try:
        with xr.open_datatree(path, **options) as tree:
            groups = groups_of(tree) or {}
            read = (*_GROUPS, *origin.CARRIED)
            return {name: group.load() if name in read else group for name, group in groups.items()}
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise BothwaysError(f"cannot be read as {kind} of draws ({error})") from None


def _is_netcdf(path: Any) -> bool:
    try:
        with open(path, "rb") as stream:
            return stream.read(len(_HDF5)) == _HDF5 or Path(path).suffix.lower() == ".nc"
    except OSError:
        return False


def _object(source: Any, wanted: Wanted, columns: Sequence[str] | None, setting: Setting | None) -> Found:
    if isinstance(source, Draws):
        kinds = {POSTERIOR: source.posterior, STATS: source.stats, PREDICTED: source.predicted}
        part = {(group, name): values for group, each in kinds.items() for name, values in each.items()}
        part |= {} if source.log_weights is None else {LOGS: source.log_weights}
        return Found([part], OURS, list(source.notes), source.coords, ensemble=source.ensemble)
    if isinstance(source, pd.DataFrame):
        return tables.of_frame(source if columns is None else _with_columns(source, columns), wanted)
    if hasattr(source, "get_chain"):
        steps = ensembles.steps_of(source)
        names = columns or ensembles.names_of(source)
        return ensembles.found_of(source, _groups({POSTERIOR: _named(steps, wanted, names, leading=2)}, {}))
    if (groups := groups_of(source)) is not None:
        return _groups(groups, wanted, setting)
    if isinstance(source, Mapping):
        has_groups = isinstance(source.get(POSTERIOR), Mapping)
        return _groups(source if has_groups else {POSTERIOR: source}, wanted, setting)
    if isinstance(source, list | tuple) or hasattr(source, "__array__"):
        return _groups({POSTERIOR: _named(source, wanted, columns)}, wanted)
    raise BothwaysError(
        "draws must be files, an ArviZ container, a DataFrame, an emcee sampler, an array, or a dict of "
        f"arrays shaped (chain, draw, ...), not a {type(source).__name__}"
    )


def _with_columns(frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    if len(columns) != frame.shape[1]:
        raise BothwaysError(f"names lists {len(columns)} columns, but the draws have {frame.shape[1]}")
    return frame.set_axis(list(columns), axis=1)


def _named(array: Any, wanted: Wanted, columns: Sequence[str] | None, leading: int = 1) -> dict[str, Any]:
    """An array that has no name: the only variable needed, or the columns that the user lists."""
    needed = [name for name, variable in wanted.items() if variable.required and not variable.predicted]
    if columns is None and isinstance(getattr(array, "name", None), str) and len(needed) != 1:
        return {array.name: array}
    if columns is None and len(needed) > 1:
        raise BothwaysError(f"the draws have no names; list the columns in names=, from {listing(needed)}")
    if columns is None and needed and getattr(array, "shape", ())[1:] == (1,):
        columns = needed  # One column of draws.
    if columns is None or (len(columns) == 1 and _array("the array", array).shape[-1:] != (1,)):
        return {(columns or needed or ["x"])[0]: array}
    values = _array("the array", array)
    if values.ndim not in (leading + 1, 3) or values.shape[-1] != len(columns):
        raise BothwaysError(f"names lists {len(columns)} columns, but the draws have shape {values.shape}")
    return {name: np.atleast_2d(values[..., i]) for i, name in enumerate(columns)}


def _groups(groups: origin.Groups, wanted: Wanted, setting: Setting | None = None) -> Found:
    if POSTERIOR not in groups:
        raise BothwaysError(f"the draws have no posterior group, only {', '.join(groups) or 'nothing'}")
    marks = origin.marks_of(groups)
    groups, mismatch, notes = origin.applicable(groups, wanted, setting)
    given = {(kind, str(n)): v for group, kind in _GROUPS.items() for n, v in groups.get(group, {}).items()}
    # ArviZ's extract stacks the chains and the draws as one axis.
    given |= {
        key: v.unstack("sample")
        for key, v in given.items()
        if isinstance(v, xr.DataArray) and "sample" in v.dims and "draw" in v.indexes
    }
    loose = {**getattr(groups[POSTERIOR], "coords", {}), **groups}  # Other places where weights get put.
    given |= {(STATS, name): values for name, values in loose.items() if weights.is_name(str(name))}
    attrs = getattr(groups[POSTERIOR], "attrs", {})
    ours = STATE_INDICES in groups.get(origin.CONSTANT, ())
    return Found(
        _parts(given, wanted),
        library=OURS if ours else str(attrs.get("inference_library", "")),
        notes=[*str(attrs.get("bothways_notes", "")).splitlines(), *notes],
        coords=_coords(given),
        ensemble="bothways_ensemble" in attrs or attrs.get("inference_library") in ("emcee", "zeus"),
        marks=marks,
        mismatch=mismatch,
        carried={name: groups[name] for name in origin.CARRIED if isinstance(groups.get(name), xr.Dataset)},
        stage_evidences=_flattened(given.get(_SMC_EVIDENCE, [])),
    )


def _flattened(values: Any) -> list[float]:
    """Return all the numbers in an array. Runs of unequal length make it an array of lists."""
    cells = np.asarray(values, dtype=object).ravel()
    return [float(x) for cell in cells for x in np.ravel(cell) if isinstance(x, float | np.floating)]


def _parts(given: Mapping[Key, Any], wanted: Wanted) -> list[Part]:
    """Arrays shaped (chain, draw, ...). What is not needed and is no series of draws is passed over."""
    listed = [v for v in given.values() if isinstance(v, list | tuple) and all(map(np.ndim, v[:1]))]
    if ragged := [v for v in listed if len(set(map(np.size, v))) > 1]:
        if any(np.ndim(v[:1]) < 2 or len(v) != len(ragged[0]) for v in given.values()):
            raise BothwaysError("the chains differ in length, and the variables in their number of chains")
        return [_parts({k: [v[i]] for k, v in given.items()}, wanted)[0] for i in range(len(ragged[0]))]
    arrays = {key: _array(key[1], values) for key, values in given.items()}
    if _is_one_chain({name: v for (group, name), v in arrays.items() if group == POSTERIOR}, wanted):
        arrays = {key: values[None] for key, values in arrays.items()}
    part, shape = {}, next((values.shape[:2] for values in arrays.values() if values.ndim >= 2), (0, 0))
    for (group, name), values in arrays.items():
        if (
            weights.is_name(name)
            and name not in wanted
            and values.shape in ((math.prod(shape),), (*shape, 1))
            and (group == STATS or values.ndim == 1)
        ):
            values = values.reshape(shape)
        if values.ndim >= 2 and "draw" in getattr(given[group, name], "dims", ["draw"]):
            part[group, name] = values
        elif name in wanted or (values.ndim and _matters(group, name)):
            cause = f"the draws of {name} have shape {values.shape}, but need the axes chain and draw first"
            raise BothwaysError(f"{cause}; for one chain, pass draws[None]")
    sizes = sorted({values.shape[:2] for (group, _), values in part.items() if group == POSTERIOR})
    if len(sizes) > 1:
        raise BothwaysError(f"the variables differ in their (chain, draw) sizes: {sizes}")
    if not sizes or not math.prod(sizes[0]):
        raise BothwaysError(f"there are no draws{f'; their shape is {sizes[0]}' if sizes else ''}")
    for group, name in [key for key, values in part.items() if values.shape[:2] != sizes[0]]:
        if name in wanted or _matters(group, name):
            raise BothwaysError(f"the {group} {name} must be one for each (chain, draw) of the posterior")
        del part[group, name]
    return [part]


def _matters(group: str, name: str) -> bool:
    """Whether passing over it could change the verdict. Other statistics, as of SMC, may have any shape."""
    return weights.is_name(name) or (group == STATS and "diverg" in name)


def _is_one_chain(arrays: Mapping[str, np.ndarray], wanted: Wanted) -> bool:
    """Whether the arrays lack the axis of chains."""
    shapes = {name: wanted[name].shape for name in arrays if name in wanted and not wanted[name].predicted}
    if known := [arrays[name].shape[1:] == shape for name, shape in shapes.items() if shape is not None]:
        return all(known)
    return (
        any(values.ndim == 1 for values in arrays.values())
        and len({v.shape[:1] for v in arrays.values()}) == 1
    )


def _array(name: str, values: Any) -> np.ndarray:
    if isinstance(values, xr.DataArray) and "draw" in values.dims:
        values = (values if "chain" in values.dims else values.expand_dims("chain")).transpose(
            "chain", "draw", ...
        )
    try:
        return np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else np.asarray(values)
    except ValueError:
        raise BothwaysError(f"the draws of {name} differ in their shapes") from None


def _coords(given: Mapping[Key, Any]) -> Coords:
    dims: dict[str, list[str]] = {}
    labels: dict[str, list[Any]] = {}
    for (group, name), values in given.items():
        if isinstance(values, xr.DataArray) and group != STATS:
            dims[name] = [str(dim) for dim in values.dims if dim not in ("chain", "draw")]
            labels |= {dim: values.indexes[dim].tolist() for dim in dims[name] if dim in values.indexes}
    return Coords({name: along for name, along in dims.items() if along}, labels)
