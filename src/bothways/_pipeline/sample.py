"""Sampling a problem, and the settings that every run shares."""

import math
import secrets
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from bothways import _stack
from bothways._errors import TooLarge
from bothways._pipeline.progress import progress
from bothways._problems import values
from bothways._problems.claim import Claim
from bothways._problems.names import model_names
from bothways._problems.network import Network

MOST_VALUES = 60_000_000  # In the draws of one run: 480 MB. A network's states take an eighth of the room.


def sample(
    problem: Any, *, seed: int | None = None, draws: int = 1000, chains: int = 4, sampler: str = "auto"
) -> Any:
    """Draw from a problem's posterior by MCMC, and return what ``pm.sample`` would.

    Parameters
    ----------
    seed
        The same seed gives the same draws.
    draws, chains
        The draws kept in each chain, and the number of chains.
    sampler
        "auto", "pymc" for PyMC's own steps, "gibbs" for a network, or "hmc" or "nutpie" for a continuous
        model.
    """
    draws, chains = values.whole("draws", draws, least=1), values.whole("chains", chains, least=1)
    rng = np.random.default_rng(checked_seed(seed))
    with _stack.quietly(), progress(None) as update:
        update("sampling", 0)
        source = sampler_for(problem, sampler, keep=None)
        refuse_if_large(draws * chains, room_for(source))
        run = source.run(draws=draws, chains=chains, rng=rng)
    if run.trouble:
        warnings.warn(run.trouble, RuntimeWarning, stacklevel=2)
    names = model_names(run.posterior)
    posterior = _stack.dataset({names[name]: column for name, column in run.posterior.items()})
    groups = {"posterior": posterior.assign_attrs(inference_library="bothways", sampler=run.sampler)}
    return _stack.container(groups | ({"sample_stats": _stack.dataset(run.stats)} if run.stats else {}))


def sampler_for(problem: Any, name: str, *, keep: Sequence[str] | None) -> Any:
    """The sampler of a problem. It is given the model alone, and never the exact answer."""
    subject = problem.model if isinstance(problem, Claim) else problem
    if isinstance(subject, Network):
        from bothways._sampled.network.sampler import NetworkSampler

        return NetworkSampler(subject, sampler=name)
    from bothways._sampled.build import build_model
    from bothways._sampled.evaluation import interpreting
    from bothways._sampled.sampler import ModelSampler

    with interpreting():
        model = build_model(problem)
    return ModelSampler(model, sampler=name, keep=keep, aliases=model_names(getattr(subject, "states", ())))


def checked_seed(seed: Any) -> int:
    """The seed or, for None, a fresh one that the report can record."""
    return secrets.randbelow(2**31) if seed is None else values.whole("seed", seed, least=0)


def room_for(source: Any, extra: int = 0) -> int:
    """How many draws fit in memory, if each has some extra values beside the sampled variables."""
    size = sum(map(math.prod, source.shapes.values())) / (8 if hasattr(source, "network") else 1)
    return int(MOST_VALUES / (size + extra + 4))


def refuse_if_large(count: int, room: int) -> None:
    if count > room:
        raise TooLarge(f"{count:,} draws of this model would pass the memory limit; ask for at most {room:,}")
