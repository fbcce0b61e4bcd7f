"""The density check: an answer's joint density against the model's, at chosen points. It needs no chain.

By Bayes' rule, the model's log joint less the log posterior is the log evidence at every point. So if the
answer is right, the range of that difference is zero, up to rounding. This catches any mistake in a formula,
however small, and a support that is too wide or too narrow. ``_judge.density`` makes the comparison; this
module builds the answer's density and chooses the points.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bothways._assertions.density.breakdowns import ARITHMETIC_ERRORS, is_math_domain_error
from bothways._assertions.plan import CheckOptions, SampledSide
from bothways._core.assertion import (
    Assertion,
    Direct,
    Explanation,
    Outcome,
    Outcomes,
    Part,
    Status,
    Untestable,
)
from bothways._core.draws import Draws, Points, Shape
from bothways._core.errors import BothwaysError
from bothways._core.laws import Joint, Law
from bothways._core.marginals import Table
from bothways._core.target import Target
from bothways._judge import density, diagnosis
from bothways._judge.density import LogDensityAtPoints

Blocks = Mapping[tuple[str, ...], Law]  # The law of one variable, or of several together.
Probe = Callable[[Draws], Points]  # Gives points at which to compare densities. Any draws add to them.

MODEL_POINTS = 24  # From the model's side.
_PER_KIND = 16  # Points from the answer's side, of each of three kinds: plain, wide and far.
_ANSWER_POINTS = 3 * _PER_KIND
_FAR = np.geomspace(4, 300, _PER_KIND)  # In sds, both ways. A second mode may lie anywhere.
_VARIABLES_WITH_EXTREMES = 4  # So many have the draws at their lowest and highest among the points.


def of_density(
    log_density: LogDensityAtPoints, side: SampledSide, probe: Probe, *, kernel: bool = False
) -> Assertion:
    """Return the assertion that a function is the model's log joint, up to a constant.

    A ``kernel`` need not know where the variables are declared to lie, so it is tried only there.
    """

    def run(draws: Draws, earlier: Outcomes) -> Outcome:
        target = side().target
        points = probe(draws)
        if kernel and points:
            is_allowed = target.allows(points)
            points = {name: column[is_allowed] for name, column in points.items()}
        return density.check_proportional(target, log_density, points)

    return Assertion("the density", Part.DENSITY, Direct(run, uses_draws=True))


def of_product(
    blocks: Blocks, side: SampledSide, probe: Probe, *, independent: bool, required: bool
) -> Assertion:
    """Return the assertion that the laws of the free variables, multiplied together, are the posterior."""

    def run(draws: Draws, earlier: Outcomes) -> Outcome:
        target = side().target
        factors = joint_blocks(blocks, target, independent=independent)
        if not factors:
            raise Untestable(
                "the answer does not give the joint of all free variables",
                "Give a log_density, or the law of every free variable.",
            )
        points = probe(draws)
        relative = sum(law.relative_rounding for law in factors.values())
        outcome = density.check_proportional(target, _log_product(factors), points, relative=relative)
        if outcome.status == Status.CONTRADICTED and len(target.free) == 1:
            misfit, notes = _explanation(next(iter(factors.values())), target, points)
            return replace(outcome, notes=notes, misfit=misfit)
        return outcome

    return Assertion("the density", Part.DENSITY, Direct(run), required=required)


def joint_blocks(blocks: Blocks, target: Target, *, independent: bool) -> Blocks:
    """Return the laws whose product is the joint of the free variables; none, if they are only marginals."""
    factors = {
        names: law for names, law in blocks.items() if set(names) <= set(target.free) and law.has_density
    }
    if sorted(name for names in factors for name in names) != sorted(target.free):
        return {}
    size = sum(math.prod(target.shapes[name]) for name in target.free)
    is_one_joint = len(factors) == 1 and (size == 1 or isinstance(next(iter(factors.values())), Joint))
    return factors if is_one_joint or independent else {}


def probe_of(
    blocks: Blocks,
    side: SampledSide,
    options: CheckOptions,
    *,
    explore: bool,
    draw: Callable[[np.random.Generator, int], Points] | None = None,
) -> Probe:
    """Return a function that gives points of both the answer and the model.

    Some of the answer's are stretched far out, and some lie just past its support. ``explore`` adds the
    model's modes, and ``draw`` gives points of the answer's joint.
    """
    rng = options.rng

    def model_points(draws: Draws) -> Points:
        sampling = side()
        scattered = sampling.target.scattered(MODEL_POINTS, rng)
        sources = [scattered]
        if explore:
            sources.insert(0, sampling.explore(2 * MODEL_POINTS, rng))
        if visited := points_from_draws(draws, sampling.target, 2 * MODEL_POINTS, options):
            sources.insert(0, visited)
        return {
            name: np.concatenate([source[name] for source in sources]).astype(column.dtype)
            for name, column in scattered.items()
        }

    def probe(draws: Draws) -> Points:
        from_model = model_points(draws)
        if draw:
            from_answer = draw(rng, _ANSWER_POINTS)
        else:
            from_answer = _draw_blocks(blocks, side().target.shapes, from_model, rng)
        points = {}
        for name, column in from_model.items():
            is_integer = column.dtype.kind != "f"
            stand_ins = column[np.arange(_ANSWER_POINTS) % len(column)]  # If the answer has no law for it.
            typical = np.asarray(from_answer.get(name, stand_ins), float).reshape(-1, *column.shape[1:])
            stretched = _stretched(typical, is_integer, rng)
            # A joint knows its own support, which the ends of its marginals may lie far outside.
            law = None if draw and typical.ndim > 1 else blocks.get((name,))
            joined = np.concatenate([stretched, _past_the_ends(law, typical[:4]), column])
            points[name] = joined.round().astype(column.dtype) if is_integer else joined
        return points

    return probe


def points_from_draws(draws: Draws, target: Target, count: int, options: CheckOptions) -> Points:
    """Return ``count`` of our own draws: the extremes of the first variables, and others evenly spaced.

    There are none if the draws are the user's, or if any is missing or not finite.
    """
    if options.foreign:
        return {}
    if not all(np.isfinite(draws.posterior.get(name, np.nan)).all() for name in target.free):
        return {}
    points = {name: draws.posterior[name].reshape(-1, *target.shapes[name]) for name in target.free}
    rows = []
    for column in list(points.values())[:_VARIABLES_WITH_EXTREMES]:
        first_element = column.reshape(len(column), -1)[:, 0]
        rows += [int(first_element.argmin()), int(first_element.argmax())]
    rows += np.linspace(0, draws.count - 1, count - len(rows)).astype(int).tolist()
    return {name: column[rows] for name, column in points.items()}


def log_density_at_each(
    function: Callable[..., Any], states: Mapping[str, Sequence[str]], points: Points
) -> np.ndarray:
    """Return a user's log density of one point, at each of many. A network's ``states`` are passed by label.

    Where its arithmetic fails the result is NaN, as NumPy would answer outside the support.
    """
    columns = [
        np.array(states[name], object)[column] if states else column for name, column in points.items()
    ]
    log_densities = []
    for row in zip(*columns, strict=True):
        point = dict(zip(points, row, strict=True))
        try:
            log_densities.append(np.asarray(function(point), dtype=float).item())
        except ARITHMETIC_ERRORS:
            log_densities.append(math.nan)
        except (ValueError, KeyError, TypeError, IndexError) as error:
            if not is_math_domain_error(error):
                raise BothwaysError(
                    f"log_density failed ({error!r}); "
                    f"it takes a dict of {', '.join(points)} and returns one number"
                ) from error
            log_densities.append(math.nan)
    return np.array(log_densities)


def _log_product(blocks: Blocks) -> LogDensityAtPoints:
    """Return the log density of independent blocks."""

    def log_density(points: Points) -> np.ndarray:
        terms = []
        for names, law in blocks.items():
            rows = np.hstack([points[name].reshape(len(points[name]), -1) for name in names])
            terms.append(law.log_density(rows))
        return np.sum(terms, axis=0)

    return log_density


def _draw_blocks(
    blocks: Blocks, shapes: Mapping[str, Shape], free: Points, rng: np.random.Generator
) -> Points:
    """Return draws, shaped (point, element), from each block whose variables are all among the ``free``."""
    points: dict[str, np.ndarray] = {}
    for names, law in blocks.items():
        if set(names) <= set(free):
            ends = np.cumsum([math.prod(shapes[name]) for name in names])
            rows = law.draw(_ANSWER_POINTS, int(ends[-1]), rng)
            if isinstance(law.marginal, Table):  # Its rare states are wanted too.
                rows[_PER_KIND : 2 * _PER_KIND] = rng.choice(law.marginal.values, rows[:_PER_KIND].shape)
                rows[:_PER_KIND] = np.resize(law.marginal.values, _PER_KIND)[:, None]
            points.update(zip(names, np.split(rows, ends[:-1], axis=1), strict=True))
    return points


def _stretched(typical: np.ndarray, is_integer: bool, rng: np.random.Generator) -> np.ndarray:
    """Return a third of some points as they are, a third three times as far out, and the rest far out."""
    centre = typical.mean(axis=0) if typical.ndim > 1 else np.median(typical)
    plain, wide, far = np.split(typical - centre, 3)
    lengths = np.linalg.norm(far.reshape(_PER_KIND, -1), axis=1)
    far = (far.T * _FAR * np.nan_to_num(np.median(lengths) / lengths, nan=1, posinf=1)).T
    offsets = np.concatenate([3 * wide, far, -far])
    jitter = rng.integers(-1, 2, offsets.shape)
    if is_integer:  # Stretching alone would never move an integer that the answer holds to one value.
        offsets = offsets + jitter
    return centre + np.concatenate([plain, offsets])


def _past_the_ends(law: Law | None, typical: np.ndarray) -> np.ndarray:
    """Return four values, two just past each end of a law's support. Four ``typical`` ones fill any gaps."""
    if law is None or law.marginal is None or isinstance(law, Joint):
        return typical
    marginal = law.marginal
    low, high = marginal.support()
    step = 1 if marginal.discrete else (marginal.ppf(0.75) - marginal.ppf(0.25)) / 20
    outside = [
        np.resize(value, typical.shape[1:])
        for value in (low - step, high + step, low - 5 * step, high + 5 * step)
    ]
    return np.where(np.isfinite(outside), outside, typical)


def _explanation(law: Law, target: Target, points: Points) -> Explanation:
    """Return how the law of a model's only variable is wrong, and any known mistake that would do that."""
    if isinstance(law.marginal, Table):
        return Explanation(notes=("If these probabilities are rounded, say so with digits= or decimals=.",))
    if law.marginal is None or isinstance(law, Joint):
        return Explanation()
    (name,) = target.free
    shape = target.shapes[name]
    logp = target.log_joint(points)

    def fits(other: Any) -> bool:
        log_density = _log_product({(name,): Law(other)})
        result = density.compare(target.log_joint, log_density, points, logp=logp, rounding=target.rounding)
        return result is not None and not result.problem

    misfit = None
    if math.prod(shape) == 1:
        misfit = diagnosis.from_density(
            name, law.marginal, lambda x: target.log_joint({name: x.reshape(-1, *shape)})
        )
    return Explanation(misfit, tuple(diagnosis.notes_on_mistake(law.marginal, fits)))
