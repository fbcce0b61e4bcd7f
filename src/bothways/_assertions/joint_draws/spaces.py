"""The unconstrained coordinates in which the Stein test holds draws against a model's density."""

from dataclasses import replace
from typing import Any

import numpy as np

from bothways._core.assertion import Status, Untestable
from bothways._core.target import Target, Unconstrained


def space_of(target: Target) -> Unconstrained:
    """Return a target's coordinates. A PyMC model's gain a gradient, and are kept from wrapping round."""
    from bothways._model.target import ModelTarget

    space = target.unconstrained
    if not isinstance(target, ModelTarget):
        return space
    compiled = target.compiled
    ends = np.cumsum([part.size for part in compiled.split(compiled.start).values()])
    variables = dict(zip(target.free, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    lows, highs = np.full(ends[-1], -np.inf), np.full(ends[-1], np.inf)
    for variable, columns in zip(compiled.free, variables.values(), strict=True):
        lows[columns], highs[columns] = _one_turn(variable, target.model.rvs_to_transforms[variable])
    cyclic = np.flatnonzero(np.isfinite(highs))

    def log_density(vectors: np.ndarray) -> np.ndarray:
        is_past = ((vectors[:, cyclic] < lows[cyclic]) | (vectors[:, cyclic] > highs[cyclic])).any(axis=1)
        try:
            return np.where(is_past, -np.inf, space.log_density(vectors))
        except Exception as error:  # A user's Op may raise anything, and the tests go far from the draws.
            cause = f"the model's log density raised {error!r} at a point that was tried"
            raise Untestable(cause, "Make it -inf where it has no value.", Status.UNDECIDED) from error

    def gradient(vectors: np.ndarray) -> np.ndarray | None:
        try:
            return compiled.logp_and_gradient(vectors)[1]
        except Exception:  # The gradient only says where to look, so the test can do without.
            return None

    return replace(space, log_density=log_density, gradient=gradient, variables=variables)


def _one_turn(variable: Any, transform: Any) -> tuple[float, float]:
    """Return the limits past which a coordinate repeats itself: an angle's, or its integer type's."""
    from bothways._model.graphs import is_circular

    dtype = np.dtype(variable.dtype)
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.pi, np.pi) if is_circular(transform, variable) else (-np.inf, np.inf)


@np.errstate(all="ignore")
def can_start(target: Target, count: int, rng: np.random.Generator) -> bool:
    """Return whether a density is finite at PyMC's initial point, or at any of ``count`` scattered ones."""
    from bothways._model.target import ModelTarget

    space = target.unconstrained
    if isinstance(target, ModelTarget) and np.isfinite(space.log_density(target.compiled.start[None])).all():
        return True
    return bool(np.isfinite(space.log_density(space.vectors(target.scattered(count, rng)))).any())
