"""The sampled side of a network that is learned from cases with blanks."""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

from bothways._core.sampler import Sampling
from bothways._core.target import Target
from bothways._problems.learned import LearnedNetwork
from bothways._sampled.learned.augmentation import Augmentation


def by_augmentation(problem: LearnedNetwork, of_model: Callable[[], Sampling]) -> Sampling:
    """Return chains of data augmentation. ``of_model`` gives the PyMC model's side, for density checks."""
    of_model = cache(of_model)
    return Sampling(
        cast(Target, _LazyTarget(problem, of_model)),
        Augmentation(problem).run,
        lambda count, rng: of_model().explore(count, rng),
        lambda: of_model().optimum(),
    )


class _LazyTarget:
    """A ``Target`` that builds the PyMC model only when more than names and shapes are asked of it.

    The chains need no model, and it may be too large to build.
    """

    def __init__(self, problem: LearnedNetwork, of_model: Callable[[], Sampling]) -> None:
        self._of_model = of_model
        self.free = list(problem.states)
        self.shapes = {name: prior.shape for name, prior in problem.prior_counts.items()}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._of_model().target, name)
