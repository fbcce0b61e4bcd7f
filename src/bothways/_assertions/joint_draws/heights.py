"""The log density at each draw (its height), and tests for draws where the density is zero or all but zero.

The share of right draws that lie there is zero. Such draws may be too few to move any bounded average, so
they are counted apart. This catches a constraint that a sampler ignores, and a rare wild draw.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from bothways._core.assertion import Status, Untestable
from bothways._core.draws import Draws, Points, PrintPrecision
from bothways._core.findings import Aspect, Meaning
from bothways._core.quantities import INTEGER_TOLERANCE, NEAREST_ZERO, Quantities, events
from bothways._core.target import Unconstrained

Height = Callable[[Points], np.ndarray]  # A log density, which is -inf wherever it is unknown.

_RANDOM_NUDGES = 8  # Of each impossible draw, to see whether rounding excuses it.
_MOST_NUDGED = 200  # Draws. The rest go as most of these do.
# Right draws lie this far below the rest about once in a billion: nats, and multiples of their own spread.
_DEPTH, _SPREADS = 12, 5


def points_of(draws: Draws, shapes: Mapping[str, tuple[int, ...]]) -> Points:
    """Return the draws of some variables chain after chain, each shaped (draw, *shape)."""
    return {name: draws.posterior[name].reshape(draws.count, *shape) for name, shape in shapes.items()}


def refuse_unless_finite(values: Mapping[str, np.ndarray]) -> None:
    """Raise ``Untestable`` if any variable has a NaN or an infinite value."""
    for name, column in values.items():
        if not np.isfinite(column).all():
            raise Untestable(f"the draws of {name} hold NaN or infinite values", status=Status.UNDECIDED)


def heights(space: Unconstrained, points: Points) -> np.ndarray:
    """Return the log density at each point, with the Jacobian.

    It is -inf where it is unknown, as on the edge of the support.
    """
    vectors = np.asarray(space.vectors(points), float)
    is_finite = np.isfinite(vectors).all(axis=1)
    logp = np.full(len(vectors), -np.inf)
    if is_finite.any():
        logp[is_finite] = space.log_density(vectors if is_finite.all() else vectors[is_finite])
    return np.where(np.isnan(logp), -np.inf, logp)


def nudged(
    points: Points,
    print_precision: Mapping[str, PrintPrecision],
    rng: np.random.Generator,
    direction: int = 0,
) -> Points:
    """Return points that rounding may have turned into these: all higher (1), all lower (-1) or at random."""
    moved = dict(points)
    for name, values in points.items():
        if values.dtype.kind == "f":
            printing_error = print_precision.get(name, PrintPrecision()).error(values)
            error = printing_error + 4 * np.spacing(np.abs(values)) + NEAREST_ZERO
            shares = direction if direction else rng.uniform(-1, 1, values.shape)
            moved[name] = values + error * shares
    return moved


def of_impossible(
    height: Height, points: Points, logp: np.ndarray, draws: Draws, rng: np.random.Generator
) -> Quantities:
    """Return the event that the density at a draw is zero, unless rounding has put the draw there."""
    is_impossible = logp == -np.inf
    if len(rows := np.flatnonzero(is_impossible)):
        tried = rng.permutation(rows)[:_MOST_NUDGED]
        suspects = {name: values[tried] for name, values in points.items()}
        is_excused = np.zeros(len(tried), bool)
        for direction in [1, -1] + [0] * _RANDOM_NUDGES:
            is_excused |= height(nudged(suspects, draws.print_precision, rng, direction)) > -np.inf
        is_impossible[rows] = is_excused.mean() < 0.5
        is_impossible[tried] = ~is_excused
    label = "P(a draw where the joint density is zero)"
    return _never(label, "the share of impossible points", is_impossible, draws)


def of_fractions(integers: Points, draws: Draws) -> Iterator[Quantities]:
    """Yield the event of a fraction, for each integer variable that has one. A model would round it."""
    for name, values in integers.items():
        if values.dtype.kind != "f":
            continue
        is_fraction = np.abs(values - values.round()) > INTEGER_TOLERANCE
        if is_fraction.any():
            subject = f"the share of values of {name} that are not whole"
            happened = is_fraction.reshape(draws.count, -1).any(axis=1)
            yield _never(f"P({name} is not a whole number)", subject, happened, draws)


def floor_of(usual: np.ndarray, *, is_exact: bool = False) -> float:
    """Return a log density that lies far below the ``usual`` ones.

    Those of exact draws are few but right, so the floor then lies well under the lowest of them.
    """
    low, median = np.quantile(usual, [0.05, 0.5])
    lowest = usual.min() - _DEPTH if is_exact else low
    return float(lowest - _DEPTH - _SPREADS * (median - low))


def of_depths(logp: np.ndarray, exact_logp: np.ndarray, draws: Draws) -> Iterator[Quantities]:
    """Yield the event of a log density far below those of exact draws, if any draw has one."""
    exact_logp = exact_logp[np.isfinite(exact_logp)]
    if not len(exact_logp):
        return
    is_deep = np.isfinite(logp) & (logp < floor_of(exact_logp, is_exact=True))
    if is_deep.any():
        label = "P(a draw where the joint density is all but zero)"
        deep = _never(label, "the share of all but impossible points", is_deep, draws)
        # The chance is a guess, so the rarity of one such draw must convict nobody.
        yield replace(deep, reference_mcse=1e-9)


def _never(label: str, subject: str, happened: np.ndarray, draws: Draws) -> Quantities:
    """Return an event of probability zero, given whether it ``happened`` at each draw."""
    return events(
        "joint",
        [label],
        lambda _: happened.reshape(*draws.shape, 1),
        0.0,
        meanings=[Meaning(Aspect.DENSITY_LEVEL, subject)],
    )
