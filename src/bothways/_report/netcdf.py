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
    plain = {
        name: [n for n, v in group.data_vars.items() if v.dtype.kind in "iuf" and v.size and not v.attrs]
        for name, group in groups.items()
    }
    for i, (name, group) in enumerate(groups.items()):
        group.drop_vars(plain[name]).to_netcdf(path, "a" if i else "w", group=name, engine="h5netcdf")
    with h5py.File(path, "r+") as file:
        for name, group in groups.items():
            axes = {dim: file[name][dim] for dim in group.dims}
            for label in plain[name]:
                variable = group.variables[label]
                written = file[name].create_dataset(label, data=variable.values)
                for axis, dim in zip(written.dims, variable.dims, strict=True):
                    axis.attach_scale(axes[dim])
