"""The log density at each draw, and the draws that lie where it is zero or all but zero."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from bothways._core.assertion import Status, Untestable
from bothways._core.draws import Draws, Grain, Points
from bothways._core.findings import Aspect, Meaning
from bothways._core.quantities import NEAREST_ZERO, NEARLY_WHOLE, Quantities, Values, events
from bothways._core.target import Unconstrained

Height = Callable[[Points], np.ndarray]  # A log density, which is -inf wherever it is unknown.

_NUDGES = 8
_MOST_NUDGED = 200  # Draws. The rest go as most of these do.
# Right draws lie this far below the rest about once in a billion: nats, and multiples of their own spread.
_DEPTH, _SPREADS = 12, 5


def points_of(draws: Draws, shapes: Mapping[str, tuple[int, ...]]) -> Points:
    return {name: draws.posterior[name].reshape(draws.count, *shape) for name, shape in shapes.items()}


def refuse_unless_finite(values: Mapping[str, np.ndarray]) -> None:
    for name, column in values.items():
        if not np.isfinite(column).all():
            raise Untestable(f"the draws of {name} hold NaN or infinite values", status=Status.UNDECIDED)


def heights(space: Unconstrained, points: Points) -> np.ndarray:
    """The log density, with the Jacobian. It is -inf where that is unknown, as on the edge of the support."""
    vectors = np.asarray(space.vectors(points), float)
    usable, found = np.isfinite(vectors).all(axis=1), np.full(len(vectors), -np.inf)
    if usable.any():
        found[usable] = space.log_density(vectors if usable.all() else vectors[usable])
    return np.where(np.isnan(found), -np.inf, found)


def nudged(
    points: Points, print_precision: Mapping[str, Grain], rng: np.random.Generator, way: int = 0
) -> Points:
    """Points that rounding may have turned into these: all higher, all lower or, by default, at random."""
    moved = dict(points)
    for name, values in points.items():
        if values.dtype.kind == "f":
            error = (
                print_precision.get(name, Grain()).error(values)
                + 4 * np.spacing(np.abs(values))
                + NEAREST_ZERO
            )
            moved[name] = values + error * (way or rng.uniform(-1, 1, values.shape))
    return moved


def of_strays(
    height: Height, points: Points, logp: np.ndarray, draws: Draws, rng: np.random.Generator
) -> Quantities:
    """The draws at which the density is zero, unless rounding has put them there."""
    strays = logp == -np.inf
    if len(rows := np.flatnonzero(strays)):
        tried = rng.permutation(rows)[:_MOST_NUDGED]
        some = {name: values[tried] for name, values in points.items()}
        ways = (1, -1, *[0] * _NUDGES)
        excused = np.any([height(nudged(some, draws.print_precision, rng, way)) > -np.inf for way in ways], 0)
        strays[rows] = excused.mean() < 0.5
        strays[tried] = ~excused
    meant = [Meaning(Aspect.DENSITY_LEVEL, "the share of impossible points")]
    return events(
        "joint", ["P(a draw where the joint density is zero)"], _fixed(strays, draws), 0.0, meanings=meant
    )


def of_fractions(integers: Points, draws: Draws) -> Iterator[Quantities]:
    """The draws of integer variables that are not whole. A model's density would round them."""
    for name, values in integers.items():
        if values.dtype.kind == "f" and (is_off := np.abs(values - values.round()) > NEARLY_WHOLE).any():
            happened = is_off.reshape(draws.count, -1).any(axis=1)
            label = f"P({name} is not a whole number)"
            meant = [Meaning(Aspect.DENSITY_LEVEL, f"the share of values of {name} that are not whole")]
            yield events("joint", [label], _fixed(happened, draws), 0.0, meanings=meant)


def floor_of(usual: np.ndarray, *, is_exact: bool = False) -> float:
    """A log density that lies far below the ``usual`` ones.

    Exact ones are few but right, so the floor lies well under the lowest of them.
    """
    low, middle = np.quantile(usual, [0.05, 0.5])
    return float((usual.min() - _DEPTH if is_exact else low) - _DEPTH - _SPREADS * (middle - low))


def of_depths(logp: np.ndarray, exact: np.ndarray, draws: Draws) -> Iterator[Quantities]:
    """Any draws whose log density is far below that of ``exact`` ones. Bounded quantities overlook a few."""
    if not len(exact := exact[np.isfinite(exact)]):
        return
    if (deep := np.isfinite(logp) & (logp < floor_of(exact, is_exact=True))).any():
        found = events(
            "joint", ["P(a draw where the joint density is all but zero)"], _fixed(deep, draws), 0.0
        )
        # The chance is a guess, so the rarity of one such draw must convict nobody.
        yield replace(
            found,
            reference_mcse=1e-9,
            meanings=[Meaning(Aspect.DENSITY_LEVEL, "the share of all but impossible points")],
        )


def _fixed(happened: np.ndarray, draws: Draws) -> Values:
    return lambda _: happened.reshape(*draws.shape, 1)
