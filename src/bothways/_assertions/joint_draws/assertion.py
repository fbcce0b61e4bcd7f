"""The assertion that draws follow a whole joint, and the choice of its test.

Where exact draws can be had, the draws are held against those. Otherwise they are held against the density
alone, by Stein's identities.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bothways._assertions.joint_draws import stein
from bothways._assertions.joint_draws.exact_draws import against_exact
from bothways._assertions.joint_draws.frames import principal_axes
from bothways._assertions.joint_draws.heights import heights, of_fractions, points_of
from bothways._assertions.joint_draws.rounding import with_rounding
from bothways._assertions.joint_draws.spaces import space_of
from bothways._assertions.joint_draws.steps import MOST_DIMENSIONS
from bothways._assertions.plan import CheckOptions, ElementLabeller, SampledSide
from bothways._assertions.reference import refusals_as_untestable
from bothways._core.assertion import Assertion, ByDraws, Part, Status, Untestable
from bothways._core.draws import Draws, Points, Shape
from bothways._core.laws import Joint
from bothways._core.quantities import Quantities
from bothways._core.target import Target, Unconstrained
from bothways._exact.interface import ExactJoint, joint_of, network_view
from bothways._exact.network.solution import NetworkExact

NAME = "the draws against the joint"
_BALANCED = "The draws are in balance with the joint density, and a search found no mode that they missed."
_EXPLORED_POINTS = 48  # From the model's side, as hints of other modes.
_LEAST_VARIANCE = 1e-9  # Standardised draws with less along some principal axis lie in a subspace.


def of_solution(
    exact: ExactJoint, names: Sequence[str], options: CheckOptions, *, follows_from: Sequence[Assertion] = ()
) -> Assertion:
    """Return the assertion that the draws of some variables follow the joint that ``solve`` found."""
    test = ByDraws(partial(_by_exact_draws, exact, names, options))
    premises = tuple(follows_from)
    return Assertion(
        NAME, Part.POSTERIOR, test, follows_from=premises, needs=premises, variables=tuple(names)
    )


def of_network(exact: NetworkExact, hidden: Sequence[str], options: CheckOptions) -> list[Assertion]:
    """Return the assertion about the joint of a network's unobserved variables; none, for a mere pair."""
    chosen = [name for name in hidden if options.is_about(name)]
    if len(chosen) <= 2:
        return []
    joint = joint_of(exact)
    if len(chosen) == len(hidden):
        joint = replace(joint, log_density=network_view(exact).log_posterior)
    return [of_solution(joint, chosen, options)]


def of_law(
    names: Sequence[str],
    law: Joint,
    labels: ElementLabeller,
    options: CheckOptions,
    *,
    follows_from: Sequence[Assertion],
) -> Assertion:
    """Return the assertion that some variables' draws match exact draws of a multivariate law of SciPy's."""

    def quantities(draws: Draws) -> Iterator[Quantities]:
        shapes = {name: draws.posterior[name].shape[2:] for name in names}

        def draw(count: int) -> Points:
            return _split(law.draw(count, math.prod(law.shape), options.rng), shapes)

        return against_exact(draw, 0.0, None, labels, options, draws)

    name = f"the joint law of {', '.join(names)}"
    premises = tuple(follows_from)
    return Assertion(name, Part.POSTERIOR, ByDraws(quantities), follows_from=premises, variables=tuple(names))


def of_model(
    side: SampledSide,
    options: CheckOptions,
    *,
    tied_by: Assertion,
    required: bool,
    solution: Callable[[Draws], ExactJoint | None] = lambda draws: None,
) -> Assertion:
    """Return the assertion that the draws follow the model's density.

    ``tied_by`` is the density check which shows that the answer's density is the model's. ``solution``
    returns the joint that ``solve`` finds for the model, or None.
    """

    def quantities(draws: Draws) -> Iterator[Quantities]:
        target = side().target
        _refuse_untestable(target, draws)
        exact = solution(draws)
        if exact is not None:
            exact = replace(exact, log_density=exact.log_density or partial(heights, target.unconstrained))
            try:  # They are listed at once, so that a refusal comes in time to fall back on the density.
                return iter(list(_by_exact_draws(exact, target.free, options, draws)))
            except Untestable as untestable:
                if untestable.outcome.status == Status.UNDECIDED:
                    raise
        explore = partial(side().explore, _EXPLORED_POINTS, options.rng)
        return by_density(target, options, draws, explore=explore)

    premises = (tied_by,)
    return Assertion(
        NAME, Part.POSTERIOR, ByDraws(quantities), required=required, follows_from=premises, needs=premises
    )


def by_density(
    target: Target, options: CheckOptions, draws: Draws, *, explore: Callable[[], Points]
) -> Iterator[Quantities]:
    """Yield the quantities that hold draws against a model's density alone.

    ``explore`` returns points from which to search for modes that the draws missed.
    """
    _refuse_untestable(target, draws)
    points = points_of(draws, {name: target.shapes[name] for name in target.free})
    example = target.scattered(1, options.rng)
    integers = [name for name, value in example.items() if value.dtype.kind != "f"]
    yield from of_fractions({name: points[name] for name in integers}, draws)
    yield from _of_balance(space_of(target), points, draws, options, explore)


def of_density(log_density: Callable[[Points], np.ndarray], options: CheckOptions) -> Assertion:
    """Return the assertion that the draws follow a log density, when there is no model.

    Every variable in the draws is taken to be the density's, and an element is taken for an integer if all of
    its draws are.
    """

    def quantities(draws: Draws) -> Iterator[Quantities]:
        shapes = {name: values.shape[2:] for name, values in draws.posterior.items()}
        labels = [label for name, shape in shapes.items() for label in draws.coords.names(name, shape)]
        points = points_of(draws, shapes)
        rows = _joined(points)
        is_integer = (rows % 1 == 0).all(axis=0)
        _refuse_subspace(rows, is_integer)
        flags = _split(is_integer[None], shapes)
        dtypes = {name: int if flags[name].all() else float for name in shapes}

        def log_density_at(vectors: np.ndarray) -> np.ndarray:
            arrays = _split(np.where(is_integer, vectors.round(), vectors), shapes)
            return log_density({name: values.astype(dtypes[name]) for name, values in arrays.items()})

        indices = _split(np.arange(len(labels))[None], shapes)
        columns = {name: indices[name].ravel() for name in shapes}
        space = Unconstrained(_joined, log_density_at, is_integer, labels, variables=columns)
        return _of_balance(space, points, draws, options, explore=dict)

    return Assertion(NAME, Part.POSTERIOR, ByDraws(quantities, note=_BALANCED))


def _of_balance(
    space: Unconstrained, points: Points, draws: Draws, options: CheckOptions, explore: Callable[[], Points]
) -> Iterator[Quantities]:
    """Return the quantities of Stein's identities, each allowed the bias of draws rounded in print."""
    quantities = stein.of_density_alone(space, points, draws, options, explore)
    return with_rounding(quantities, space, points, draws, options.rng)


def _refuse_subspace(rows: np.ndarray, is_integer: np.ndarray) -> None:
    """Raise ``Untestable`` if the real elements of draws, shaped (point, element), fill only a subspace."""
    count, size = rows.shape
    has_principal_axes = size <= min(MOST_DIMENSIONS, count - 1) and np.isfinite(rows).all()
    if not has_principal_axes or is_integer.all():
        return
    _, variances, _ = principal_axes(rows[:, ~is_integer])
    if variances.min() < _LEAST_VARIANCE:
        cause = "the draws lie in a subspace, which only a model can describe"
        raise Untestable(cause, "Give the claim a model.", Status.UNDECIDED)


def _refuse_untestable(target: Target, draws: Draws) -> None:
    """Raise ``Untestable`` unless the model's density has one definite value at each draw."""
    if missing := [name for name in target.free if name not in draws.posterior]:
        raise Untestable(f"the draws lack {missing[0]}", f"Return draws of {missing[0]} too.")
    if target.noise:
        raise Untestable(f"the model's log density is random ({target.noise})")


def _by_exact_draws(
    exact: ExactJoint, names: Sequence[str], options: CheckOptions, draws: Draws
) -> Iterator[Quantities]:
    """Return the quantities that hold the draws of some variables against exact draws from ``solve``."""

    def draw(count: int) -> Points:
        with refusals_as_untestable():
            drawn = exact.draw(options.rng, count)
        if missing := [name for name in names if name not in drawn]:
            raise Untestable(f"solve gives no draws of {missing[0]}")
        return {name: drawn[name] for name in names}

    return against_exact(draw, exact.error, exact.log_density, draws.coords.names, options, draws)


def _split(rows: np.ndarray, shapes: Mapping[str, Shape]) -> Points:
    """Cut an array shaped (point, element) into one for each variable, shaped (point, ...)."""
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    parts = np.split(rows, ends[:-1], axis=1)
    return {name: part.reshape(len(rows), *shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def _joined(points: Points) -> np.ndarray:
    """Return the elements of all variables side by side as floats, shaped (point, element)."""
    columns = [values.reshape(len(values), -1) for values in points.values()]
    return np.concatenate(columns, axis=1, dtype=float)
