"""Sampling a problem, and the seed and the memory limit that every run has."""

import math
import secrets
import warnings
from typing import Any

import numpy as np

from bothways._core import containers
from bothways._core.errors import TooLarge
from bothways._core.progress import progress
from bothways._core.sampler import Sampling
from bothways._problems import values
from bothways._problems.names import model_names
from bothways._sampled.sampling import sampling_of

MOST_VALUES = 60_000_000  # In the draws of one run: 480 MB. A network's states take an eighth of the room.
_OVERHEAD = 4  # Values that every draw is allowed besides, as for the sampler's statistics.


def sample(
    problem: Any, *, seed: int | None = None, draws: int = 1000, chains: int = 4, sampler: str = "auto"
) -> Any:
    """Draw from a problem's posterior by MCMC, and return what ``pm.sample`` would.

    Parameters
    ----------
    problem
        A problem, a ``Claim``, a ``pm.Model`` or a Bambi model.
    seed
        The same seed gives the same draws.
    draws, chains
        The draws kept in each chain, and the number of chains.
    sampler
        "auto", "pymc" for PyMC's own steps, "gibbs" for a network, or "hmc" or "nutpie" for a continuous
        model. For a bare ``pm.Model``, "auto" is "pymc".

    Returns
    -------
    xarray.DataTree or arviz.InferenceData
        The installed PyMC's container, with the ``posterior``, any ``sample_stats`` and the model's data.

    Raises
    ------
    TooLarge
        If the draws would take over 480 MB.

    Examples
    --------
    >>> import bothways as bw
    >>> draws = bw.sample(bw.BetaBinomial(2, 10), draws=100, seed=1)
    >>> draws["posterior"]["p"].shape
    (4, 100)
    """
    draws = values.integer("draws", draws, least=1)
    chains = values.integer("chains", chains, least=1)
    rng = np.random.default_rng(checked_seed(seed))
    with progress(None) as update:
        update("sampling", 0)
        sampling = sampling_of(problem, sampler, None)
        refuse_if_large(draws, chains, room_for(sampling))
        run = sampling.draw(draws=draws, chains=chains, rng=rng)
    if run.trouble:
        warnings.warn(run.trouble, RuntimeWarning, stacklevel=2)
    names = model_names(run.posterior)
    renamed = {names[name]: column for name, column in run.posterior.items()}
    posterior = containers.dataset(renamed, run.coords)
    groups = {"posterior": posterior.assign_attrs(inference_library="bothways", sampler=run.sampler)}
    if run.stats:
        groups["sample_stats"] = containers.dataset(run.stats)
    for group, arrays in sampling.data().items():
        groups[group] = containers.dataset(arrays, run.coords, leading=())
    return containers.container(groups)


def checked_seed(seed: Any) -> int:
    """Return the seed or, for None, a fresh one that the report can record."""
    return secrets.randbelow(2**31) if seed is None else values.integer("seed", seed, least=0)


def room_for(sampling: Sampling, extra: int = 0) -> int:
    """Return how many draws fit in memory, if each has ``extra`` values beside the sampled variables."""
    elements = sum(map(math.prod, sampling.target.shapes.values()))
    doubles = elements * sampling.bytes_per_value / 8
    return int(MOST_VALUES / (doubles + extra + _OVERHEAD))


def refuse_if_large(draws: int, chains: int, room: int) -> None:
    """Refuse a run of more draws in all than there is room for."""
    if draws * chains > room:
        advice = f"ask for at most {room // chains:,} in each" if room >= chains else "sample a smaller model"
        raise TooLarge(
            f"{chains} chains of {draws:,} draws of this model would pass the memory limit; {advice}"
        )
