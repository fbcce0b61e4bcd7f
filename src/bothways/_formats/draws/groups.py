"""Reading groups of named arrays, as an ArviZ container or a dict holds them, into blocks of chains."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bothways._core.draws import OUR_LIBRARY, STATE_INDICES, Coords
from bothways._core.errors import BothwaysError
from bothways._core.setting import Setting
from bothways._formats.draws import origin, smc
from bothways._formats.draws.raw import (
    POSTERIOR,
    PREDICTED,
    STATS,
    ArrayKey,
    ChainBlock,
    RawDraws,
    Wanted,
    block_shape,
)
from bothways._formats.draws.weights import is_weight_name

# Our group for each of ArviZ's.
GROUPS_OF_DRAWS = {POSTERIOR: POSTERIOR, "sample_stats": STATS, origin.PREDICTIVE: PREDICTED}


def read_groups(groups: origin.ContainerGroups, wanted: Wanted, setting: Setting | None = None) -> RawDraws:
    """Return the draws in groups that have ArviZ's names, less any made for another ``setting``."""
    if POSTERIOR not in groups:
        raise BothwaysError(f"the draws have no posterior group, only {', '.join(groups) or 'nothing'}")
    origin_attrs = origin.origin_attrs(groups)
    groups, mismatch, notes = origin.select_applicable(groups, wanted, setting)
    entries = _entries(groups)
    attrs = getattr(groups[POSTERIOR], "attrs", {})
    is_ours = STATE_INDICES in groups.get(origin.CONSTANT, ())
    blocks = _blocks(entries, wanted)
    chain_count = sum(block_shape(block)[0] for block in blocks)
    return RawDraws(
        blocks,
        library=OUR_LIBRARY if is_ours else str(attrs.get("inference_library", "")),
        notes=[*str(attrs.get("bothways_notes", "")).splitlines(), *notes],
        coords=_coords(entries),
        is_ensemble="bothways_ensemble" in attrs or attrs.get("inference_library") in ("emcee", "zeus"),
        origin_attrs=origin_attrs,
        mismatch=mismatch,
        carried_groups={
            name: groups[name] for name in origin.CARRIED if isinstance(groups.get(name), xr.Dataset)
        },
        stage_evidences=smc.split_into_runs(entries.get(smc.STATISTIC, []), chain_count),
    )


def as_array(name: str, values: Any) -> np.ndarray:
    """Return a variable's draws as an array, with NaN where masked, and any axes chain and draw first."""
    if isinstance(values, xr.DataArray) and "draw" in values.dims:
        if "chain" not in values.dims:
            values = values.expand_dims("chain")
        values = values.transpose("chain", "draw", ...)
    try:
        return np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else np.asarray(values)
    except ValueError:
        raise BothwaysError(f"the draws of {name} differ in their shapes") from None


def _entries(groups: origin.ContainerGroups) -> dict[ArrayKey, Any]:
    """Return all that may be draws, statistics or weights, each still a DataArray, an array or a list."""
    entries = {}
    for arviz_group, group in GROUPS_OF_DRAWS.items():
        for name, values in groups.get(arviz_group, {}).items():
            # ArviZ's extract stacks the chains and the draws as one axis.
            is_stacked = (
                isinstance(values, xr.DataArray) and "sample" in values.dims and "draw" in values.indexes
            )
            entries[group, str(name)] = values.unstack("sample") if is_stacked else values
    elsewhere = {**getattr(groups[POSTERIOR], "coords", {}), **groups}  # Other places where weights get put.
    return entries | {
        (STATS, name): values for name, values in elsewhere.items() if is_weight_name(str(name))
    }


def _blocks(entries: Mapping[ArrayKey, Any], wanted: Wanted) -> list[ChainBlock]:
    """Return the entries as one block or, if they list chains of unequal length, as one for each chain."""
    ragged = [values for values in entries.values() if _is_ragged(values)]
    if not ragged:
        return [_block(entries, wanted)]
    chain_count = len(ragged[0])
    if any(np.ndim(values[:1]) < 2 or len(values) != chain_count for values in entries.values()):
        raise BothwaysError("the chains differ in length, and the variables in their number of chains")
    return [
        _block({key: [values[chain]] for key, values in entries.items()}, wanted)
        for chain in range(chain_count)
    ]


def _is_ragged(values: Any) -> bool:
    """Return whether a value is a list of chains that differ in size."""
    is_list_of_chains = isinstance(values, list | tuple) and all(map(np.ndim, values[:1]))
    return is_list_of_chains and len(set(map(np.size, values))) > 1


def _block(entries: Mapping[ArrayKey, Any], wanted: Wanted) -> ChainBlock:
    """Return arrays shaped (chain, draw, ...). What is not needed and is no series of draws is left out."""
    arrays = {(group, name): as_array(name, values) for (group, name), values in entries.items()}
    posterior = {name: values for (group, name), values in arrays.items() if group == POSTERIOR}
    if _lacks_chain_axis(posterior, wanted):
        arrays = {key: values[None] for key, values in arrays.items()}
    shape = next((values.shape[:2] for values in arrays.values() if values.ndim >= 2), (0, 0))
    block = {}
    for (group, name), values in arrays.items():
        # Weights may come flat, or as a column.
        is_flat = values.shape == (math.prod(shape),)
        is_column = group == STATS and values.shape == (*shape, 1)
        if (is_flat or is_column) and is_weight_name(name) and name not in wanted:
            values = values.reshape(shape)
        if values.ndim >= 2 and "draw" in getattr(entries[group, name], "dims", ["draw"]):
            block[group, name] = values
        elif name in wanted or (values.ndim and _affects_verdict(group, name)):
            cause = f"the draws of {name} have shape {values.shape}, but need the axes chain and draw first"
            raise BothwaysError(f"{cause}; for one chain, pass draws[None]")
    shape = _posterior_shape(block)
    for group, name in [key for key, values in block.items() if values.shape[:2] != shape]:
        if name in wanted or _affects_verdict(group, name):
            raise BothwaysError(f"the {group} {name} must be one for each (chain, draw) of the posterior")
        del block[group, name]
    return block


def _posterior_shape(block: ChainBlock) -> tuple[int, ...]:
    """Return the (chain, draw) sizes of the posterior's arrays, or raise if they differ or are empty."""
    shapes = sorted({values.shape[:2] for (group, _), values in block.items() if group == POSTERIOR})
    if not shapes:
        raise BothwaysError("there are no draws")
    if len(shapes) > 1:
        raise BothwaysError(f"the variables differ in their (chain, draw) sizes: {shapes}")
    if not math.prod(shapes[0]):
        raise BothwaysError(f"there are no draws; their shape is {shapes[0]}")
    return shapes[0]


def _affects_verdict(group: str, name: str) -> bool:
    """Return whether an array holds weights or divergences. Other statistics may have any shape."""
    return is_weight_name(name) or (group == STATS and "diverg" in name)


def _lacks_chain_axis(arrays: Mapping[str, np.ndarray], wanted: Wanted) -> bool:
    """Return whether the posterior's arrays are shaped (draw, ...), going by any wanted shapes."""
    shapes = {name: wanted[name].shape for name in arrays if name in wanted and not wanted[name].predicted}
    fits = [arrays[name].shape[1:] == shape for name, shape in shapes.items() if shape is not None]
    if fits:
        return all(fits)
    lengths = {values.shape[:1] for values in arrays.values()}
    return len(lengths) == 1 and any(values.ndim == 1 for values in arrays.values())


def _coords(entries: Mapping[ArrayKey, Any]) -> Coords:
    """Return the names and the labels of the variables' axes, for those that are DataArrays."""
    dims: dict[str, list[str]] = {}
    labels: dict[str, list[Any]] = {}
    for (group, name), values in entries.items():
        if isinstance(values, xr.DataArray) and group != STATS:
            dims[name] = [str(dim) for dim in values.dims if dim not in ("chain", "draw")]
            labels |= {dim: values.indexes[dim].tolist() for dim in dims[name] if dim in values.indexes}
    return Coords({name: along for name, along in dims.items() if along}, labels)
