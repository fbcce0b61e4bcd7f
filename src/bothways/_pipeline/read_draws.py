"""Reading anyone's draws into ArviZ's container."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bothways._core import containers
from bothways._core.errors import BothwaysError
from bothways._formats.draws.reading import load
from bothways._problems.names import model_names


def read_draws(
    *sources: Any,
    names: Mapping[str, str] | Sequence[str] | None = None,
    log_weights: Any = None,
    burn_in: float | None = None,
) -> Any:
    """Read the output of Stan, JAGS, BUGS, Cobaya or emcee, or any table of draws, into ArviZ's container.

    Columns such as ``beta[1]`` or ``beta.1`` become arrays. What describes the sampler goes to
    ``sample_stats``, as do importance weights, under ``log_weight``. What was done in reading, such as
    dropping a warm-up, is in ``posterior.attrs["bothways_notes"]``. A container's ``predictions`` and
    groups of data are kept.

    Parameters
    ----------
    sources
        A file for each chain, after the index for CODA; a netCDF file or a Zarr store; or anything else
        that ``compare`` takes as draws.
    names
        A new name for some variables or columns, such as ``{"alpha": "w[0]"}``; or a list that names the
        columns of an array, an emcee sampler or a file with no header.
    log_weights
        The log of each draw's importance weight, up to a constant.
    burn_in
        The number, or the share, of draws to drop from the start of each chain. By default only an emcee
        sampler loses any.

    Returns
    -------
    xarray.DataTree or arviz.InferenceData
        The container that the installed ``pm.sample`` returns.

    Raises
    ------
    BothwaysError
        If a file is cut short, is ragged, or holds no draws. The message gives the file and the line.

    Examples
    --------
    >>> import pandas as pd, bothways as bw
    >>> table = pd.DataFrame({"beta[1]": [0.1, 0.4, 0.2], "beta[2]": [1.3, 1.1, 1.2]})
    >>> bw.read_draws(table, names={"beta": "w"})["posterior"]["w"].shape
    (1, 3, 2)
    """
    if not sources:
        raise BothwaysError("read_draws needs at least one file")
    source = sources[0] if len(sources) == 1 else sources
    draws = load(source, {}, names=names, log_weights=log_weights, burn_in=burn_in)
    safe_names = model_names(draws.posterior)
    posterior = {safe_names[name]: values for name, values in draws.posterior.items()}
    groups = containers.groups_of(containers.container_of(replace(draws, posterior=posterior), draws.sampler))
    assert groups is not None
    for name, group in draws.origin.items():
        if name in groups:
            groups[name] = groups[name].assign_attrs(group.attrs | groups[name].attrs)
        elif group.data_vars:
            past_burn_in = slice(-draws.shape[1], None)
            groups[name] = group.isel(draw=past_burn_in, missing_dims="ignore")
    return containers.container(groups)
