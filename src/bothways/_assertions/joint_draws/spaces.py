"""The coordinates in which draws are held against a model's density."""

from dataclasses import replace

import numpy as np

from bothways._core.target import Target, Unconstrained


def space_of(target: Target) -> Unconstrained:
    """Return a target's coordinates. A PyMC model's gain a gradient, and its angles are kept to one turn."""
    from pymc.logprob.transforms import CircularTransform
    from pytensor.gradient import NullTypeGradError

    from bothways._model.target import ModelTarget

    space = target.unconstrained
    if not isinstance(target, ModelTarget):
        return space
    compiled = target.compiled
    ends = np.cumsum([part.size for part in compiled.split(compiled.start).values()])
    variables = dict(zip(target.free, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    is_angle = np.zeros(ends[-1], bool)
    for v, at in zip(compiled.free, variables.values(), strict=True):
        is_angle[at] = isinstance(target.model.rvs_to_transforms[v], CircularTransform)

    def log_density(vectors: np.ndarray) -> np.ndarray:
        is_past = (np.abs(vectors[:, is_angle]) > np.pi).any(axis=1)
        return np.where(is_past, -np.inf, space.log_density(vectors))

    def gradient(vectors: np.ndarray) -> np.ndarray | None:
        try:
            return compiled.logp_and_gradient(vectors)[1]
        except (NotImplementedError, NullTypeGradError):
            return None

    return replace(space, log_density=log_density, gradient=gradient, variables=variables)


@np.errstate(all="ignore")
def can_start(target: Target, count: int, rng: np.random.Generator) -> bool:
    """Return whether a density is finite at PyMC's initial point, or at any of so many scattered ones."""
    from bothways._model.target import ModelTarget

    space = target.unconstrained
    if isinstance(target, ModelTarget) and np.isfinite(space.log_density(target.compiled.start[None])).all():
        return True
    return bool(np.isfinite(space.log_density(space.vectors(target.scattered(count, rng)))).any())
