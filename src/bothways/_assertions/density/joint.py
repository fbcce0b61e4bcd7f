"""That an answer's joint density is the model's."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bothways._assertions.plan import CheckOptions, Side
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
from bothways._judge.density import LogDensity

Blocks = Mapping[tuple[str, ...], Law]  # The law of one variable, or of several together.
Probe = Callable[[Draws], Points]  # Points at which to compare densities. Any draws add to them.

POINTS = 24  # From the model's side.
_EACH = 16  # Points from the answer's side, of each kind.
_FAR = np.geomspace(4, 300, _EACH)  # In sds, both ways. A second mode may lie anywhere.


def of_density(log_density: LogDensity, side: Side, probe: Probe, *, kernel: bool = False) -> Assertion:
    """That a function is the joint. A ``kernel`` need not know where the variables are declared to lie."""

    def run(draws: Draws, earlier: Outcomes) -> Outcome:
        target, points = side().target, probe(draws)
        if kernel and points:
            allowed = target.allows(points)
            points = {name: column[allowed] for name, column in points.items()}
        return density.proportional(target, log_density, points)

    return Assertion("the density", Part.DENSITY, Direct(run, uses_draws=True))


def of_product(blocks: Blocks, side: Side, probe: Probe, *, independent: bool, required: bool) -> Assertion:
    """That the laws of the free variables, multiplied together, are the joint."""

    def run(draws: Draws, earlier: Outcomes) -> Outcome:
        target = side().target
        if not (used := joint_blocks(blocks, target, independent=independent)):
            raise Untestable(
                "the answer does not give the joint of all free variables",
                "Give a log_density, or the law of every free variable.",
            )
        points, relative = probe(draws), sum(law.relative_rounding for law in used.values())
        outcome = density.proportional(target, _product(used), points, relative=relative)
        if outcome.status == Status.CONTRADICTED and len(target.free) == 1:
            misfit, notes = _explained(next(iter(used.values())), target, points)
            return replace(outcome, notes=notes, misfit=misfit)
        return outcome

    return Assertion("the density", Part.DENSITY, Direct(run), required=required)


def joint_blocks(blocks: Blocks, target: Target, *, independent: bool) -> Blocks:
    """The laws whose product is the joint of the free variables; none, if they are only marginals."""
    used = {names: law for names, law in blocks.items() if set(names) <= set(target.free) and law.has_density}
    if sorted(name for names in used for name in names) != sorted(target.free):
        return {}
    size = sum(math.prod(target.shapes[name]) for name in target.free)
    lone = len(used) == 1 and (size == 1 or isinstance(next(iter(used.values())), Joint))
    return used if lone or independent else {}


def probe_of(
    blocks: Blocks,
    side: Side,
    options: CheckOptions,
    *,
    explore: bool,
    draw: Callable[[np.random.Generator, int], Points] | None = None,
) -> Probe:
    """Points of the answer and of the model: some stretched far out, some just past the answer's support.

    ``explore`` adds the model's modes, and ``draw`` gives points of the answer's joint.
    """
    rng = options.rng

    def probe(draws: Draws) -> Points:
        sampling = side()
        sets = [
            sampling.target.scattered(POINTS, rng),
            *([sampling.explore(2 * POINTS, rng)] if explore else []),
        ]
        sets += [visited] if (visited := some_of(draws, sampling.target, 2 * POINTS, options)) else []
        known = {
            name: np.concatenate([s[name] for s in sets[::-1]]).astype(c.dtype) for name, c in sets[0].items()
        }
        own = draw(rng, 3 * _EACH) if draw else _examples(blocks, sampling.target.shapes, known, rng)
        points = {}
        for name, column in known.items():
            core = np.asarray(own.get(name, column[np.arange(3 * _EACH) % len(column)]), float)
            core = core.reshape(-1, *column.shape[1:])
            far = _stretched(core, column.dtype.kind != "f", rng)
            # A joint knows its own support, which the ends of its marginals may lie far outside.
            law = None if draw and core.ndim > 1 else blocks.get((name,))
            joined = np.concatenate([far, _past_the_ends(law, core[:4]), column])
            points[name] = joined if column.dtype.kind == "f" else joined.round().astype(column.dtype)
        return points

    return probe


def some_of(draws: Draws, target: Target, count: int, options: CheckOptions) -> Points:
    """A few of our own draws from all along the chains, and the most extreme of the first variables."""
    if options.foreign or not all(
        np.isfinite(draws.posterior.get(name, np.nan)).all() for name in target.free
    ):
        return {}
    flat = {name: draws.posterior[name].reshape(-1, *target.shapes[name]) for name in target.free}
    firsts = [column.reshape(len(column), -1)[:, 0] for column in list(flat.values())[:4]]
    places = [int(place) for first in firsts for place in (first.argmin(), first.argmax())]
    places += np.linspace(0, draws.count - 1, count - len(places)).astype(int).tolist()
    return {name: column[places] for name, column in flat.items()}


def at_each(function: Callable[..., Any], states: Mapping[str, Sequence[str]], points: Points) -> np.ndarray:
    """A user's function of one point, at many. The states of a network go by label."""
    columns = [
        np.array(states[name], object)[column] if states else column for name, column in points.items()
    ]
    logs = []
    for row in zip(*columns, strict=True):
        try:
            logs.append(np.asarray(function(dict(zip(points, row, strict=True))), dtype=float).item())
        except (ArithmeticError, np.linalg.LinAlgError):
            logs.append(math.nan)  # As NumPy would answer, outside the support.
        except (ValueError, KeyError, TypeError, IndexError) as error:
            if not any(words in str(error) for words in ("math domain", "positive input", "negative input")):
                raise BothwaysError(
                    f"log_density failed ({error!r}); "
                    f"it takes a dict of {', '.join(points)} and returns one number"
                ) from error
            logs.append(math.nan)
    return np.array(logs)


def _product(blocks: Blocks) -> LogDensity:
    def log_density(points: Points) -> np.ndarray:
        return np.sum(
            [
                law.log_density(np.hstack([points[name].reshape(len(points[name]), -1) for name in names]))
                for names, law in blocks.items()
            ],
            axis=0,
        )

    return log_density


def _examples(blocks: Blocks, shapes: Mapping[str, Shape], free: Points, rng: np.random.Generator) -> Points:
    examples: dict[str, np.ndarray] = {}
    for names, law in blocks.items():
        if set(names) <= set(free):
            ends = np.cumsum([math.prod(shapes[name]) for name in names])
            rows = law.draw(3 * _EACH, int(ends[-1]), rng)
            if isinstance(law.marginal, Table):  # Its rare states too.
                rows[_EACH : 2 * _EACH] = rng.choice(law.marginal.values, rows[:_EACH].shape)
                rows[:_EACH] = np.resize(law.marginal.values, _EACH)[:, None]
            examples.update(zip(names, np.split(rows, ends[:-1], axis=1), strict=True))
    return examples


def _stretched(core: np.ndarray, whole: bool, rng: np.random.Generator) -> np.ndarray:
    """Some points as they are, some three times as far from the middle, and some marching far out."""
    middle = core.mean(axis=0) if core.ndim > 1 else np.median(core)
    plain, wide, far = np.split(core - middle, 3)
    sizes = np.linalg.norm(far.reshape(_EACH, -1), axis=1)
    far = (far.T * _FAR * np.nan_to_num(np.median(sizes) / sizes, nan=1, posinf=1)).T
    stretched = np.concatenate([3 * wide, far, -far])
    # Stretching alone would never move an integer that the answer holds to one value.
    return middle + np.concatenate([plain, stretched + whole * rng.integers(-1, 2, stretched.shape)])


def _past_the_ends(law: Law | None, four: np.ndarray) -> np.ndarray:
    if law is None or law.marginal is None or isinstance(law, Joint):
        return four
    (low, high), d = law.marginal.support(), law.marginal
    step = 1 if d.discrete else (d.ppf(0.75) - d.ppf(0.25)) / 20
    ends = [
        np.resize(end, four.shape[1:]) for end in (low - step, high + step, low - 5 * step, high + 5 * step)
    ]
    return np.where(np.isfinite(ends), ends, four)


def _explained(law: Law, target: Target, points: Points) -> Explanation:
    """How the marginal of a model's only variable is wrong."""
    (name,), shape = target.free, target.shapes[target.free[0]]
    if isinstance(law.marginal, Table):
        return Explanation(notes=("If these probabilities are rounded, say so with digits= or decimals=.",))
    if law.marginal is None or isinstance(law, Joint):
        return Explanation()
    logp, found = target.log_joint(points), None

    def fits(other: Any) -> bool:
        result = density.compare(
            target.log_joint, _product({(name,): Law(other)}), points, logp=logp, rounding=target.rounding
        )
        return result is not None and not result.problem

    if math.prod(shape) == 1:
        found = diagnosis.from_density(
            name, law.marginal, lambda x: target.log_joint({name: x.reshape(-1, *shape)})
        )
    return Explanation(found, tuple(diagnosis.slips(law.marginal, fits)))
