"""The quantities that test how elements depend on one another: within a multivariate law, or not at all."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

from bothways._assertions.laws.marginals import ULPS, of_marginal
from bothways._assertions.laws.pairs import refuse_if_many, worst_pairs
from bothways._core.assertion import Untestable
from bothways._core.draws import Draws
from bothways._core.findings import Aspect, meanings
from bothways._core.laws import Joint
from bothways._core.marginal import Marginal
from bothways._core.marginals import Frozen, Table, each
from bothways._core.quantities import Quantities, Values, events, flat, portions

MOST_PAIRS = 200
MOST_SUMS = 40  # Each has a marginal's many quantities.
_VARIABLE = "dependence"


class Piece(NamedTuple):
    """Elements and their (chain, draw, element) draws. Each run of ``tied`` of them may be dependent."""

    names: Sequence[str]
    values: np.ndarray
    marginal: Marginal
    tied: int = 1


def within(label: str, law: Joint, names: Sequence[str], values: Values) -> Iterator[Quantities]:
    """The dependence among the elements of one of SciPy's multivariate distributions."""
    d = law.source
    if law.ellipse:
        yield from _elliptical(label, law, names, values)
    elif law.family in ("dirichlet", "multinomial"):
        sizes = d.alpha if law.family == "dirichlet" else d.p
        first, second = _largest_pairs(np.outer(sizes, sizes), MOST_SUMS)
        both = sizes[first] + sizes[second]
        labels = [f"{names[i]} + {names[j]}" for i, j in zip(first, second, strict=True)]
        for run in portions(len(labels), len(names)):
            own = both[run]
            sums = stats.beta(own, sizes.sum() - own) if law.family == "dirichlet" else stats.binom(d.n, own)
            added = partial(_paired, np.add, values, first[run], second[run])
            yield from of_marginal(_VARIABLE, Frozen(sums), labels[run], added)
    elif law.family in ("wishart", "invwishart"):
        yield from _wishart(label, law, values)
    else:
        raise Untestable(f"a {law.family} has no known marginals", "Give a log_density, or the moments.")


def has_dependence(law: Joint) -> bool:
    """Whether it says more than its marginals do. Two shares of one whole do not."""
    return law.marginal is None or math.prod(law.shape) > (1 if law.ellipse else 2)


def independent(pieces: Sequence[Piece], weights: np.ndarray | None) -> Iterator[Quantities]:
    """That two events about independent elements happen alike as often as chance has it.

    Of many pairs, those that look most dependent are tested, and the rest share alpha with them.
    """
    refuse_if_many(2 * (size := sum(len(piece.names) for piece in pieces)))
    texts, seen, parts, groups = [], [], [], []
    owners: list[str] = []
    for number, piece in enumerate(pieces):
        for words, happened, chance in _telling_events(each(piece.marginal, len(piece.names)), piece.values):
            texts += [f"{name} {word}" for name, word in zip(piece.names, words, strict=True)]
            owners += piece.names
            seen.append(happened)
            parts.append(chance)
            groups.append(number * size + np.arange(len(piece.names)) // piece.tied)
    happened, chances, group = np.concatenate(seen, axis=-1), np.concatenate(parts), np.concatenate(groups)
    signs, means = np.where(happened, np.float32(1), np.float32(-1)).reshape(-1, len(texts)), 2 * chances - 1
    shares = np.ones((1, 1), np.float32) if weights is None else weights.reshape(-1, 1).astype(np.float32)

    def surprise(rows: slice, columns: slice) -> np.ndarray:
        found = (signs[:, rows] * shares).T @ signs[:, columns] / len(signs)
        expected = np.outer(means[rows], means[columns])
        return np.abs(found - expected) / np.sqrt(np.maximum(1 - expected**2, 0.04))

    first, second, candidates = worst_pairs(surprise, group, MOST_PAIRS // 2)
    pairs = [(texts[i], texts[j]) for i, j in zip(first, second, strict=True)]
    subjects = [
        f"the dependence between {owners[i]} and {owners[j]}" for i, j in zip(first, second, strict=True)
    ]
    # Events in lockstep are always alike, and a constant cannot be contradicted. How often both happen can.
    kinds = (
        ("just when", np.equal, (1 + means[first] * means[second]) / 2),
        ("and", np.logical_and, chances[first] * chances[second]),
    )
    for word, operation, chance in kinds:
        for run in portions(len(pairs), 2 * len(texts)):
            both = partial(_paired, operation, lambda _: happened, first[run], second[run])
            tested = events(_VARIABLE, [f"P({a} {word} {b})" for a, b in pairs[run]], both, chance[run])
            meant = meanings(Aspect.DEPENDENCE, subjects[run])
            yield replace(tested, passed_over=(candidates - len(pairs)) * (run.start == 0), meanings=meant)


def _paired(
    operation: Callable[..., np.ndarray], values: Values, first: np.ndarray, second: np.ndarray, draws: Draws
) -> np.ndarray:
    found = values(draws)
    return operation(found[..., first], found[..., second])


def _telling_events(d: Marginal, values: np.ndarray) -> Iterator[tuple[list[str], np.ndarray, np.ndarray]]:
    """Events of a chance near a half, which show location and spread: their words, outcomes and chances."""
    if isinstance(d, Table):
        ranked = np.argsort(-d.chances, axis=-1, kind="stable").T
        for places in ranked[: 1 if len(d.values) == 2 else 2]:
            states = d.values[places]
            yield [f"= {state:g}" for state in states], values == states, np.exp(d.log_density(states))
        return
    low, middle, high = d.ppf(np.array([[0.25], [0.5], [0.75]]))
    if d.discrete:
        middle, low = np.where(d.cdf(middle) > 0.75, middle - 1, middle), np.where(low < high, low, low - 1)
    blurred = d.cdf(np.nextafter(middle, np.inf)) - d.cdf(np.nextafter(middle, -np.inf)) > 1e-3
    usable = d.discrete | ~(blurred | (np.abs(middle) < 1e-30) & (high - low < 1e-30))
    for word, lower, upper in (("is low", -np.inf, middle), ("is central", low, high)):
        happened, chance = (lower < values) & (values <= upper), d.cdf(upper) - d.cdf(lower)
        yield [word] * len(middle), happened & usable, chance * usable


def _largest_pairs(sizes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(len(sizes), 1)
    chosen = np.sort(np.argsort(-sizes[first, second], kind="stable")[:count])
    return first[chosen], second[chosen]


def _elliptical(label: str, law: Joint, names: Sequence[str], values: Values) -> Iterator[Quantities]:
    """The strongest correlations, and the spread along each principal axis, which tests them all at once."""
    assert law.ellipse
    (centre, sd, correlation), normal = law.ellipse, law.family == "multivariate_normal"
    print_precision = float(np.max(ULPS * np.spacing(np.abs(centre)) / sd))
    first, second = _largest_pairs(np.abs(correlation), MOST_PAIRS)
    rho, pairs = (
        correlation[first, second],
        [f"{names[i]}, {names[j]}" for i, j in zip(first, second, strict=True)],
    )

    subjects = [f"the correlation of {names[i]} and {names[j]}" for i, j in zip(first, second, strict=True)]

    def standard(draws: Draws) -> np.ndarray:
        return (values(draws) - centre) / sd

    def same_side(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a * b > 0

    for run in portions(len(pairs), len(names)):
        both = partial(_paired, np.multiply if normal else same_side, standard, first[run], second[run])
        if normal:
            labels = [f"correlation of {pair}" for pair in pairs[run]]
            yield Quantities(
                _VARIABLE,
                labels,
                both,
                rho[run],
                1 + rho[run] ** 2,
                resolution=2 * print_precision,
                meanings=meanings(Aspect.CORRELATION, subjects[run]),
            )
        else:  # Sheppard's formula holds whatever the tails.
            labels = [f"P({pair} on one side of their medians)" for pair in pairs[run]]
            yield events(
                _VARIABLE,
                labels,
                both,
                0.5 + np.arcsin(rho[run]) / np.pi,
                resolution=print_precision + 1e-6,
                meanings=meanings(Aspect.CLOSENESS, subjects[run]),
            )

    sizes, axes = np.linalg.eigh(correlation)
    resolvable = sizes > max(1e-10, (1e3 * print_precision) ** 2)
    axes = axes[:, resolvable] / np.sqrt(sizes[resolvable])
    edge = stats.norm.ppf(0.84) if normal else stats.t.ppf(0.84, law.source.df)
    labels = [f"P({label} central on principal axis {i + 1})" for i in range(axes.shape[1])]
    meant = meanings(
        Aspect.PATTERN, [f"the spread of {label} along principal axis {i + 1}" for i in range(len(labels))]
    )
    yield events(_VARIABLE, labels, lambda draws: np.abs(standard(draws) @ axes) < edge, 0.68, meanings=meant)


def _wishart(label: str, law: Joint, values: Values) -> Iterator[Quantities]:
    """Each form aᵀWa is a gamma, or an inverse gamma. Sums and differences of two axes reach every entry."""
    d, size = law.source, law.source.dim
    scale = np.reshape(d.scale, (size, size))
    units = np.diag(np.diag(scale) ** -0.5)
    forms = {f"{label}[{i}, {i}]": np.eye(size)[i] for i in range(size)}
    for i, j in zip(*np.triu_indices(size, 1), strict=True):
        forms |= {
            f"{label} along axes {i} {sign} {j}": units[i] + units[j] * int(f"{sign}1") for sign in "+-"
        }
    vectors = np.array(list(forms.values()))
    squares = flat((vectors[:, :, None] * vectors[:, None, :])[None])[0]
    sizes = squares @ scale.ravel()
    laws = (
        stats.gamma(d.df / 2, scale=2 * sizes)
        if law.family == "wishart"
        else stats.invgamma((d.df - size + 1) / 2, scale=sizes / 2)
    )
    yield from of_marginal(label, Frozen(laws), list(forms), lambda draws: values(draws) @ squares.T)
