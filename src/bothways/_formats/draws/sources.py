"""Choosing the reader for a source of draws: files, a container, a dict, a table, an ensemble or an array."""

import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bothways._core.draws import OUR_LIBRARY, Draws, groups_of
from bothways._core.errors import BothwaysError, listing
from bothways._core.setting import Setting
from bothways._formats.draws import coda, ensembles, origin, stan, tables
from bothways._formats.draws.groups import GROUPS_OF_DRAWS, as_array, read_groups
from bothways._formats.draws.raw import (
    LOG_WEIGHTS,
    POSTERIOR,
    PREDICTED,
    STATS,
    RawDraws,
    Wanted,
)
from bothways._formats.draws.text import scan
from bothways._formats.errors import within

_HDF5_SIGNATURE = b"\x89HDF"
_ZARR_MARKS = ("zarr.json", ".zgroup")  # At the top of a store, in formats 3 and 2.
_MAX_INDEX_BYTES = 2**24  # A larger file is no CODA index, and is not read an extra time to find out.


def gather(
    source: Any, wanted: Wanted, columns: Sequence[str] | None, setting: Setting | None
) -> list[RawDraws]:
    """Return the draws in a source, or in each of a list of files, DataFrames or dicts.

    ``wanted`` is keyed by the source's names. ``columns`` name the columns of a source that has no names.
    """
    if isinstance(source, Iterator):
        source = list(source)
    items = source if isinstance(source, list | tuple) and len(source) else [source]
    if all(isinstance(item, str | PathLike) for item in items) and not _are_states(items, wanted):
        return _read_files(items, wanted, columns, setting)
    if all(isinstance(item, pd.DataFrame | Mapping) for item in items):
        return [_read_object(item, wanted, columns, setting) for item in items]
    return [_read_object(source, wanted, columns, setting)]


def _are_states(words: Sequence[Any], wanted: Wanted) -> bool:
    """Return whether some strings are draws of a variable's states, and not the paths of files."""
    return any(words[0] in variable.states for variable in wanted.values())


def _read_files(
    paths: Sequence[Any], wanted: Wanted, columns: Sequence[str] | None, setting: Setting | None
) -> list[RawDraws]:
    """Return the draws in each file. If one of the files is a CODA index, the others are its chains."""
    # A CODA index is the smallest file, wherever the shell's wildcard has put it.
    smallest = min(paths, key=lambda path: Path(path).stat().st_size if Path(path).is_file() else -1)
    with within(smallest):
        index = _coda_index(smallest)
        if index and len(paths) == 1:
            raise BothwaysError("is a CODA index; give the chain files after it")
    raws = []
    for path in paths:
        if index and path is smallest:
            continue
        with within(path):
            raw = coda.read_chain(scan(path), index) if index else _read_file(path, wanted, columns, setting)
        raw.source_name = str(path)
        raws.append(raw)
    return raws


def _coda_index(path: Any) -> coda.CodaIndex | None:
    """Return the CODA index in a file, or None if the file is something else."""
    if _is_netcdf(path) or not Path(path).is_file() or Path(path).stat().st_size >= _MAX_INDEX_BYTES:
        return None
    text = scan(path)
    return coda.read_index(text) if coda.is_index(text) else None


def _read_file(path: Any, wanted: Wanted, columns: Sequence[str] | None, setting: Setting | None) -> RawDraws:
    """Return the draws in a Zarr store, a netCDF file, CmdStan's CSV or any other table."""
    if Path(path).is_dir():
        if not any(Path(path, name).is_file() for name in _ZARR_MARKS):
            raise BothwaysError("is a folder, and no Zarr store; name the files in it")
        if importlib.util.find_spec("zarr") is None:
            raise BothwaysError("is a Zarr store, which needs the zarr package; run pip install zarr")
        return read_groups(
            _open_groups(path, "a Zarr store", engine="zarr", consolidated=False), wanted, setting
        )
    if _is_netcdf(path):
        return read_groups(_open_groups(path, "a netCDF-4 file", engine="h5netcdf"), wanted, setting)
    text = scan(path)
    return stan.read(text) if stan.is_stan(text) else tables.read(text, columns, wanted)


def _open_groups(path: Any, kind: str, **options: Any) -> dict[str, Any]:
    """Return the groups that xarray finds at a path, having loaded those that are needed."""
    try:
        with xr.open_datatree(path, **options) as tree:
            groups = groups_of(tree) or {}
            needed = (*GROUPS_OF_DRAWS, *origin.CARRIED)
            return {name: group.load() if name in needed else group for name, group in groups.items()}
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise BothwaysError(f"cannot be read as {kind} of draws ({error})") from None


def _is_netcdf(path: Any) -> bool:
    try:
        with open(path, "rb") as stream:
            return stream.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE or Path(path).suffix.lower() == ".nc"
    except OSError:
        return False


def _read_object(
    source: Any, wanted: Wanted, columns: Sequence[str] | None, setting: Setting | None
) -> RawDraws:
    """Return the draws in a Python object of any kind that ``compare`` takes."""
    if isinstance(source, Draws):
        by_group = {POSTERIOR: source.posterior, STATS: source.stats, PREDICTED: source.predicted}
        block = {
            (group, name): values for group, arrays in by_group.items() for name, values in arrays.items()
        }
        if source.log_weights is not None:
            block[LOG_WEIGHTS] = source.log_weights
        return RawDraws([block], OUR_LIBRARY, list(source.notes), source.coords, is_ensemble=source.ensemble)
    if isinstance(source, pd.DataFrame):
        return tables.read_frame(source if columns is None else _with_columns(source, columns), wanted)
    if hasattr(source, "get_chain"):
        steps = ensembles.steps_of(source)
        names = columns or ensembles.names_of(source)
        walkers = read_groups({POSTERIOR: _name_array(steps, wanted, names, leading=2)}, {})
        return ensembles.as_ensemble(source, walkers)
    if (groups := groups_of(source)) is not None:
        return read_groups(groups, wanted, setting)
    if isinstance(source, Mapping):
        has_groups = isinstance(source.get(POSTERIOR), Mapping)
        return read_groups(source if has_groups else {POSTERIOR: source}, wanted, setting)
    if isinstance(source, list | tuple) or hasattr(source, "__array__"):
        return read_groups({POSTERIOR: _name_array(source, wanted, columns)}, wanted)
    raise BothwaysError(
        "draws must be files, an ArviZ container, a DataFrame, an emcee sampler, an array, or a dict of "
        f"arrays shaped (chain, draw, ...), not a {type(source).__name__}"
    )


def _with_columns(frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    if len(columns) != frame.shape[1]:
        raise BothwaysError(f"names lists {len(columns)} columns, but the draws have {frame.shape[1]}")
    return frame.set_axis(list(columns), axis=1)


def _name_array(
    array: Any, wanted: Wanted, columns: Sequence[str] | None, leading: int = 1
) -> dict[str, Any]:
    """Return a bare array as a dict: under the only variable needed, or split into the user's ``columns``.

    The columns lie along the last axis. Before it come the chains and the draws or, if ``leading`` is 1,
    perhaps the draws alone.
    """
    needed = [name for name, variable in wanted.items() if variable.required and not variable.predicted]
    if columns is None and isinstance(getattr(array, "name", None), str) and len(needed) != 1:
        return {array.name: array}
    if columns is None and len(needed) > 1:
        raise BothwaysError(f"the draws have no names; list the columns in names=, from {listing(needed)}")
    if columns is None and needed and getattr(array, "shape", ())[1:] == (1,):
        columns = needed  # One column of draws.
    if columns is None or (len(columns) == 1 and as_array("the array", array).shape[-1:] != (1,)):
        names = columns or needed or ["x"]
        return {names[0]: array}
    values = as_array("the array", array)
    if values.ndim not in (leading + 1, 3) or values.shape[-1] != len(columns):
        raise BothwaysError(f"names lists {len(columns)} columns, but the draws have shape {values.shape}")
    return {name: np.atleast_2d(values[..., i]) for i, name in enumerate(columns)}
