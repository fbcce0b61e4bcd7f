"""The assertion that draws follow a whole joint, and the choice of its test."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bothways._assertions.joint_draws import stein
from bothways._assertions.joint_draws.exact_draws import against_exact
from bothways._assertions.joint_draws.frames import principal
from bothways._assertions.joint_draws.heights import heights, of_fractions, points_of
from bothways._assertions.joint_draws.rounding import with_rounding
from bothways._assertions.joint_draws.spaces import space_of
from bothways._assertions.joint_draws.steps import MOST_DIMENSIONS
from bothways._assertions.plan import CheckOptions, Labels, Side
from bothways._assertions.reference import Reference
from bothways._core.assertion import Assertion, ByDraws, Part, Status, Untestable
from bothways._core.draws import Draws, Points, Shape
from bothways._core.laws import Joint
from bothways._core.quantities import Quantities
from bothways._core.target import Target, Unconstrained
from bothways._exact.interface import ExactJoint, joint_of, network_view
from bothways._exact.network.solution import NetworkExact

NAME = "the draws against the joint"
_BALANCED = "The draws are in balance with the joint density, and a search found no mode that they missed."
_EXPLORED = 48  # Points from the model's side, as hints of other modes.


def of_solution(
    exact: ExactJoint, names: Sequence[str], options: CheckOptions, *, follows_from: Sequence[Assertion] = ()
) -> Assertion:
    """That some variables have the joint that ``solve`` found."""
    test, premises = ByDraws(partial(_by_exact_draws, exact, names, options)), tuple(follows_from)
    return Assertion(
        NAME, Part.POSTERIOR, test, follows_from=premises, needs=premises, variables=tuple(names)
    )


def of_network(exact: NetworkExact, hidden: Sequence[str], options: CheckOptions) -> list[Assertion]:
    """The same for the unobserved variables of a network, if there are more than a pair."""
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
    labels: Labels,
    options: CheckOptions,
    *,
    follows_from: Sequence[Assertion],
) -> Assertion:
    """That some variables have one of SciPy's multivariate laws, in more than the figures that are known."""

    def quantities(draws: Draws) -> Iterator[Quantities]:
        shapes = {name: draws.posterior[name].shape[2:] for name in names}

        def draw(count: int) -> Points:
            return _split(law.draw(count, math.prod(law.shape), options.rng), shapes)

        return against_exact(draw, 0.0, None, labels, options, draws)

    name, premises = f"the joint law of {', '.join(names)}", tuple(follows_from)
    return Assertion(name, Part.POSTERIOR, ByDraws(quantities), follows_from=premises, variables=tuple(names))


def of_model(
    side: Side,
    options: CheckOptions,
    *,
    tied_by: Assertion,
    required: bool,
    solution: Callable[[Draws], ExactJoint | None] = lambda draws: None,
) -> Assertion:
    """That the draws follow the model's density, to which a density check has tied the answer's.

    ``solution`` gives what ``solve`` finds for the model, or None.
    """

    def quantities(draws: Draws) -> Iterator[Quantities]:
        target = side().target
        _refuse_untestable(target, draws)
        if (exact := solution(draws)) is not None:
            exact = replace(exact, log_density=exact.log_density or partial(heights, target.unconstrained))
            try:
                return iter(list(_by_exact_draws(exact, target.free, options, draws)))
            except Untestable as untestable:
                if untestable.outcome.status == Status.UNDECIDED:
                    raise
        return by_density(target, options, draws, explore=partial(side().explore, _EXPLORED, options.rng))

    tied = (tied_by,)
    return Assertion(
        NAME, Part.POSTERIOR, ByDraws(quantities), required=required, follows_from=tied, needs=tied
    )


def by_density(
    target: Target, options: CheckOptions, draws: Draws, *, explore: Callable[[], Points]
) -> Iterator[Quantities]:
    """The quantities that hold draws against a model's density alone. ``explore`` hints at other modes."""
    _refuse_untestable(target, draws)
    points = points_of(draws, {name: target.shapes[name] for name in target.free})
    integers = [name for name, like in target.scattered(1, options.rng).items() if like.dtype.kind != "f"]
    yield from of_fractions({name: points[name] for name in integers}, draws)
    yield from _balanced(space_of(target), points, draws, options, explore)


def of_density(log_density: Callable[[Points], np.ndarray], options: CheckOptions) -> Assertion:
    """The same with no model. Every variable in the draws is then taken to be the density's."""

    def quantities(draws: Draws) -> Iterator[Quantities]:
        shapes = {name: values.shape[2:] for name, values in draws.posterior.items()}
        names = [element for name, shape in shapes.items() for element in draws.coords.names(name, shape)]
        rows = _joined(points := points_of(draws, shapes))
        whole = (rows % 1 == 0).all(axis=0)
        kinds = {name: int if part.all() else float for name, part in _split(whole[None], shapes).items()}

        def at(vectors: np.ndarray) -> np.ndarray:
            parts = _split(np.where(whole, vectors.round(), vectors), shapes)
            return log_density({name: part.astype(kinds[name]) for name, part in parts.items()})

        is_fitted = len(names) <= min(MOST_DIMENSIONS, len(rows) - 1)
        if (
            is_fitted
            and np.isfinite(rows).all()
            and not whole.all()
            and principal(rows[:, ~whole])[1].min() < 1e-9
        ):
            cause = "the draws lie in a subspace, which only a model can describe"
            raise Untestable(cause, "Give the claim a model.", Status.UNDECIDED)
        variables = {name: own.ravel() for name, own in _split(np.arange(len(names))[None], shapes).items()}
        space = Unconstrained(_joined, at, whole, names, variables=variables)
        return _balanced(space, points, draws, options, dict)

    return Assertion(NAME, Part.POSTERIOR, ByDraws(quantities, note=_BALANCED))


def _balanced(
    space: Unconstrained, points: Points, draws: Draws, options: CheckOptions, explore: Callable[[], Points]
) -> Iterator[Quantities]:
    found = stein.balanced(space, points, draws, options, explore)
    return with_rounding(found, space, points, draws, options.rng)


def _refuse_untestable(target: Target, draws: Draws) -> None:
    if missing := [name for name in target.free if name not in draws.posterior]:
        raise Untestable(f"the draws lack {missing[0]}", f"Return draws of {missing[0]} too.")
    if target.noise:
        raise Untestable(f"the model's log density is random ({target.noise})")


def _by_exact_draws(
    exact: ExactJoint, names: Sequence[str], options: CheckOptions, draws: Draws
) -> Iterator[Quantities]:
    def draw(count: int) -> Points:
        drawn = Reference.asked(partial(exact.draw, options.rng, count))
        if missing := [name for name in names if name not in drawn]:
            raise Untestable(f"solve gives no draws of {missing[0]}")
        return {name: drawn[name] for name in names}

    return against_exact(draw, exact.error, exact.log_density, draws.coords.names, options, draws)


def _split(rows: np.ndarray, shapes: Mapping[str, Shape]) -> Points:
    parts = np.split(rows, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1], axis=1)
    return {name: part.reshape(len(rows), *shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def _joined(points: Points) -> np.ndarray:
    return np.concatenate(
        [values.reshape(len(values), -1) for values in points.values()], axis=1, dtype=float
    )
