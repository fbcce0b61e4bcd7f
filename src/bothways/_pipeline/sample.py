"""Sampling a problem, and the settings that every run shares."""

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
    """
    draws, chains = values.whole("draws", draws, least=1), values.whole("chains", chains, least=1)
    rng = np.random.default_rng(checked_seed(seed))
    with progress(None) as update:
        update("sampling", 0)
        source = sampling_of(problem, sampler, None)
        refuse_if_large(draws, chains, room_for(source))
        run = source.draw(draws=draws, chains=chains, rng=rng)
    if run.trouble:
        warnings.warn(run.trouble, RuntimeWarning, stacklevel=2)
    names = model_names(run.posterior)
    renamed = {names[name]: column for name, column in run.posterior.items()}
    posterior = containers.dataset(renamed, run.coords)
    groups = {"posterior": posterior.assign_attrs(inference_library="bothways", sampler=run.sampler)}
    if run.stats:
        groups["sample_stats"] = containers.dataset(run.stats)
    for group, arrays in source.data().items():
        groups[group] = containers.dataset(arrays, run.coords, leading=())
    return containers.container(groups)


def checked_seed(seed: Any) -> int:
    """The seed or, for None, a fresh one that the report can record."""
    return secrets.randbelow(2**31) if seed is None else values.whole("seed", seed, least=0)


def room_for(source: Sampling, extra: int = 0) -> int:
    """How many draws fit in memory, if each has some extra values beside the sampled variables."""
    size = sum(map(math.prod, source.target.shapes.values())) * source.bytes_per_value / 8
    return int(MOST_VALUES / (size + extra + 4))


def refuse_if_large(draws: int, chains: int, room: int) -> None:
    """Refuse a run of more draws in all than there is room for."""
    if draws * chains > room:
        advice = f"ask for at most {room // chains:,} in each" if room >= chains else "sample a smaller model"
        raise TooLarge(
            f"{chains} chains of {draws:,} draws of this model would pass the memory limit; {advice}"
        )
