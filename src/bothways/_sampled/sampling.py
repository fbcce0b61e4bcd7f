"""The sampled side of a problem of any family."""

import math
from collections.abc import Sequence
from functools import partial, singledispatch
from typing import Any

from bothways._core.errors import unknown
from bothways._core.sampler import Sampling
from bothways._problems.bambi import pymc_model_of
from bothways._problems.claim import Claim
from bothways._problems.learned import LearnedNetwork, has_blanks
from bothways._problems.names import model_names
from bothways._problems.network import Network
from bothways._problems.pymc_models import is_model

KeptNames = Sequence[str] | None  # The Deterministics to draw, or None for all.

# The samplers of a ``LearnedNetwork`` whose cases have blanks.
_BY_AUGMENTATION = ("auto", "gibbs")
_WITH_BLANKS = (*_BY_AUGMENTATION, "hmc", "pymc", "nutpie")


@singledispatch
def sampling_of(problem: Any, sampler: str, keep: KeptNames, deadline: float = math.inf) -> Sampling:
    """Return a problem's target density together with the named sampler for it.

    Of the Deterministics, those in ``keep`` are drawn, or all if it is None. ``deadline`` limits the search
    for modes behind ``explore`` and ``optimum``.
    """
    problem = pymc_model_of(problem)
    if is_model(problem) and sampler == "auto":
        sampler = "pymc"  # Whoever hands in a model alone is asking about PyMC's sampler.
    return _sampling_of_model(problem, sampler, keep, deadline)


@sampling_of.register
def _(problem: Claim, sampler: str, keep: KeptNames, deadline: float = math.inf) -> Sampling:
    if is_model(problem.model):
        return _sampling_of_model(problem.model, sampler, keep, deadline)
    return sampling_of(problem.model, sampler, keep, deadline)


@sampling_of.register
def _(problem: Network, sampler: str, keep: KeptNames, deadline: float = math.inf) -> Sampling:
    from bothways._sampled.network.sampler import network_sampling

    return network_sampling(problem, sampler)


@sampling_of.register
def _(problem: LearnedNetwork, sampler: str, keep: KeptNames, deadline: float = math.inf) -> Sampling:
    if not has_blanks(problem):
        return _sampling_of_model(problem, sampler, keep, deadline)
    if sampler not in _WITH_BLANKS:
        raise unknown("sampler", sampler, _WITH_BLANKS)
    if sampler not in _BY_AUGMENTATION:
        return _sampling_of_model(problem, sampler, keep, deadline, is_conjugate=False)
    from bothways._sampled.learned.sampling import by_augmentation

    return by_augmentation(problem, partial(_sampling_of_model, problem, "auto", keep, deadline))


def _sampling_of_model(
    problem: Any, sampler: str, keep: KeptNames, deadline: float, *, is_conjugate: bool = True
) -> Sampling:
    """Return the sampling of the PyMC model that ``build_model`` makes of a problem.

    Unless ``is_conjugate``, even a built-in family's model is searched for several modes.
    """
    from bothways._model.target import ModelTarget
    from bothways._sampled.build import build_model, is_built_in, new_observation
    from bothways._sampled.sampler import ModelSampler

    model = build_model(problem)
    target = ModelTarget(
        model,
        keep=keep,
        aliases=model_names(problem.states) if isinstance(problem, LearnedNetwork) else {},
        new=partial(new_observation, problem, model),
        built_in=is_conjugate and is_built_in(problem),
    )
    chains = ModelSampler(target, sampler, deadline)
    confirm = chains.by_library if sampler == "auto" else None
    return Sampling(target, chains.run, chains.explore, chains.optimum, confirm, data=target.data)
