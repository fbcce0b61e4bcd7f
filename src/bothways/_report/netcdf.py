"""A container of draws as a netCDF file.

h5netcdf spends milliseconds on each variable, and a network has hundreds. So xarray writes the groups and
their labels, and arrays of numbers are then added as HDF5 datasets, which is what netCDF-4 variables are.
"""

from pathlib import Path
from typing import Any

from bothways._core import containers


def write(draws: Any, path: Path) -> None:
    """Write an ArviZ container in which every axis has labels."""
    import h5py

    groups = containers.groups_of(draws) or {}
    by_h5py = {
        group_name: [name for name, array in group.data_vars.items() if _is_bare_numbers(array)]
        for group_name, group in groups.items()
    }
    for i, (group_name, group) in enumerate(groups.items()):
        mode = "w" if i == 0 else "a"
        group.drop_vars(by_h5py[group_name]).to_netcdf(path, mode, group=group_name, engine="h5netcdf")
    with h5py.File(path, "r+") as file:
        for group_name, group in groups.items():
            scales = {dim: file[group_name][dim] for dim in group.dims}  # HDF5's word for an axis's labels.
            for name in by_h5py[group_name]:
                variable = group.variables[name]
                dataset = file[group_name].create_dataset(name, data=variable.values)
                for axis, dim in zip(dataset.dims, variable.dims, strict=True):
                    axis.attach_scale(scales[dim])


def _is_bare_numbers(array: Any) -> bool:
    """Return whether a DataArray holds some integers or floats and no attributes, so needs no encoding."""
    return array.dtype.kind in "iuf" and array.size > 0 and not array.attrs
