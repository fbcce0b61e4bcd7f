"""Tests of dependence with exact expectations: within one of SciPy's multivariate laws, or of independence.

A multivariate law fixes its correlations, or the marginals of some sums and quadratic forms. Independence
makes the chance of two events the product of their chances. If the draws are right, each average less that
exact figure is zero. This catches a wrong covariance, or a factorised answer to a posterior that is not.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

from bothways._assertions.laws.marginals import of_marginal
from bothways._assertions.laws.pairs import refuse_if_many, worst_pairs
from bothways._assertions.laws.quantiles import ULPS
from bothways._core.assertion import Untestable
from bothways._core.draws import Draws
from bothways._core.findings import Aspect, meanings
from bothways._core.laws import Joint
from bothways._core.marginal import Marginal
from bothways._core.marginals import Frozen, Table, flat_marginal
from bothways._core.quantities import NEAREST_ZERO, FunctionOfDraws, Quantities, events, flat, portions

_MOST_PAIRS = 200  # That are tested.
_MOST_SUMS = 40  # Fewer, since each has a marginal's many quantities.
_LEAST_VARIANCE = 0.04  # Of a product of signs, so that one which hardly varies does not look surprising.
_MOST_ROUNDED = 1e-3  # The chance of a draw so near the median that rounding decides its side.
_VARIABLE = "dependence"


class Piece(NamedTuple):
    """Some elements that are said to be independent of all other pieces.

    ``values`` are their draws, shaped (chain, draw, element). Each run of ``tied`` elements may be dependent
    within itself.
    """

    names: Sequence[str]
    values: np.ndarray
    marginal: Marginal
    tied: int = 1


class _ElementEvents(NamedTuple):
    """One event for each element: its wording, whether it happened at each draw, and its exact chance."""

    predicates: list[str]
    happened: np.ndarray
    chances: np.ndarray


def within(label: str, law: Joint, names: Sequence[str], values: FunctionOfDraws) -> Iterator[Quantities]:
    """Yield the quantities that test the dependence among the elements of a multivariate law."""
    if law.ellipse:
        yield from _of_elliptical(label, law, names, values)
    elif law.family in ("dirichlet", "multinomial"):
        yield from _of_shares(law, names, values)
    elif law.family in ("wishart", "invwishart"):
        yield from _of_wishart(label, law, values)
    else:
        raise Untestable(f"a {law.family} has no known marginals", "Give a log_density, or the moments.")


def has_dependence(law: Joint) -> bool:
    """Return whether a law says more than its marginals do. Two shares of one total do not."""
    return law.marginal is None or math.prod(law.shape) > (1 if law.ellipse else 2)


def independent(pieces: Sequence[Piece], weights: np.ndarray | None) -> Iterator[Quantities]:
    """Yield quantities that test whether events about independent elements coincide only by chance.

    Of many pairs, those that look most dependent are tested, and the rest share alpha with them.
    """
    size = sum(len(piece.names) for piece in pieces)
    refuse_if_many(2 * size)
    texts: list[str] = []  # This and the next have an entry for each event.
    elements: list[str] = []
    all_events, groups = [], []
    for number, piece in enumerate(pieces):
        for halves in _even_events(flat_marginal(piece.marginal, len(piece.names)), piece.values):
            texts += [f"{name} {words}" for name, words in zip(piece.names, halves.predicates, strict=True)]
            elements += piece.names
            all_events.append(halves)
            groups.append(number * size + np.arange(len(piece.names)) // piece.tied)
    happened = np.concatenate([halves.happened for halves in all_events], axis=-1)
    chances = np.concatenate([halves.chances for halves in all_events])
    signs = np.where(happened, np.float32(1), np.float32(-1)).reshape(-1, len(texts))
    mean_signs = 2 * chances - 1
    shares = np.ones((1, 1), np.float32) if weights is None else weights.reshape(-1, 1).astype(np.float32)

    def surprise(rows: slice, columns: slice) -> np.ndarray:
        observed = (signs[:, rows] * shares).T @ signs[:, columns] / len(signs)
        expected = np.outer(mean_signs[rows], mean_signs[columns])
        return np.abs(observed - expected) / np.sqrt(np.maximum(1 - expected**2, _LEAST_VARIANCE))

    first, second, candidates = worst_pairs(surprise, np.concatenate(groups), _MOST_PAIRS // 2)
    pairs = list(zip(first, second, strict=True))
    subjects = [f"the dependence between {elements[i]} and {elements[j]}" for i, j in pairs]
    # Events in lockstep are always alike, and a constant cannot be contradicted. How often both happen can.
    connectives = (
        ("just when", np.equal, (1 + mean_signs[first] * mean_signs[second]) / 2),
        ("and", np.logical_and, chances[first] * chances[second]),
    )
    for word, operation, joint_chances in connectives:
        for run in portions(len(pairs), 2 * len(texts)):
            coincidences = events(
                _VARIABLE,
                [f"P({texts[i]} {word} {texts[j]})" for i, j in pairs[run]],
                partial(_paired, operation, lambda _: happened, first[run], second[run]),
                joint_chances[run],
                meanings=meanings(Aspect.DEPENDENCE, subjects[run]),
            )
            yield replace(coincidences, passed_over=candidates - len(pairs) if run.start == 0 else 0)


def _paired(
    operation: Callable[..., np.ndarray],
    values: FunctionOfDraws,
    first: np.ndarray,
    second: np.ndarray,
    draws: Draws,
) -> np.ndarray:
    """Return an operation on each ``first`` element and its ``second``, shaped (chain, draw, pair)."""
    elements = values(draws)
    return operation(elements[..., first], elements[..., second])


def _even_events(law: Marginal, values: np.ndarray) -> Iterator[_ElementEvents]:
    """Yield events with a chance near a half: the likeliest states, or else being low and being central."""
    if isinstance(law, Table):
        likeliest = np.argsort(-law.chances, axis=-1, kind="stable").T
        count = 1 if len(law.values) == 2 else 2  # The second of two states says nothing more.
        for places in likeliest[:count]:
            states = law.values[places]
            predicates = [f"= {state:g}" for state in states]
            yield _ElementEvents(predicates, values == states, np.exp(law.log_density(states)))
        return
    low, median, high = law.ppf(np.array([[0.25], [0.5], [0.75]]))
    if law.discrete:
        median = np.where(law.cdf(median) > 0.75, median - 1, median)
        low = np.where(low < high, low, low - 1)
    at_median = law.cdf(np.nextafter(median, np.inf)) - law.cdf(np.nextafter(median, -np.inf))
    may_underflow = (np.abs(median) < NEAREST_ZERO) & (high - low < NEAREST_ZERO)
    is_usable = law.discrete | ~((at_median > _MOST_ROUNDED) | may_underflow)
    for predicate, lower, upper in (("is low", -np.inf, median), ("is central", low, high)):
        happened = (lower < values) & (values <= upper)
        chances = law.cdf(upper) - law.cdf(lower)
        yield _ElementEvents([predicate] * len(median), happened & is_usable, chances * is_usable)


def _largest_pairs(table: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the ``count`` largest entries above the diagonal, in order of place."""
    first, second = np.triu_indices(len(table), 1)
    chosen = np.sort(np.argsort(-table[first, second], kind="stable")[:count])
    return first[chosen], second[chosen]


def _of_shares(law: Joint, names: Sequence[str], values: FunctionOfDraws) -> Iterator[Quantities]:
    """Yield tests of the sums of large pairs: a beta under a Dirichlet, a binomial under a multinomial."""
    is_dirichlet = law.family == "dirichlet"
    sizes = law.source.alpha if is_dirichlet else law.source.p
    first, second = _largest_pairs(np.outer(sizes, sizes), _MOST_SUMS)
    labels = [f"{names[i]} + {names[j]}" for i, j in zip(first, second, strict=True)]
    for run in portions(len(labels), len(names)):
        pooled = sizes[first[run]] + sizes[second[run]]
        if is_dirichlet:
            law_of_sums = stats.beta(pooled, sizes.sum() - pooled)
        else:
            law_of_sums = stats.binom(law.source.n, pooled)
        sums = partial(_paired, np.add, values, first[run], second[run])
        yield from of_marginal(_VARIABLE, Frozen(law_of_sums), labels[run], sums)


def _of_elliptical(
    label: str, law: Joint, names: Sequence[str], values: FunctionOfDraws
) -> Iterator[Quantities]:
    """Yield the strongest correlations of a normal or a t, and the spread along each principal axis.

    The axes test all the correlations at once.
    """
    assert law.ellipse
    centre, sd, correlation = law.ellipse
    is_normal = law.family == "multivariate_normal"
    float_error = float(np.max(ULPS * np.spacing(np.abs(centre)) / sd))
    first, second = _largest_pairs(np.abs(correlation), _MOST_PAIRS)
    rho = correlation[first, second]
    pairs = [(names[i], names[j]) for i, j in zip(first, second, strict=True)]

    def standardised(draws: Draws) -> np.ndarray:
        return (values(draws) - centre) / sd

    for run in portions(len(pairs), len(names)):
        subjects = [f"the correlation of {one} and {other}" for one, other in pairs[run]]
        if is_normal:
            yield Quantities(
                _VARIABLE,
                [f"correlation of {one}, {other}" for one, other in pairs[run]],
                partial(_paired, np.multiply, standardised, first[run], second[run]),
                rho[run],
                1 + rho[run] ** 2,
                resolution=2 * float_error,
                meanings=meanings(Aspect.CORRELATION, subjects),
            )
        else:  # Sheppard's formula holds whatever the tails.
            yield events(
                _VARIABLE,
                [f"P({one}, {other} on one side of their medians)" for one, other in pairs[run]],
                partial(_paired, _has_same_sign, standardised, first[run], second[run]),
                0.5 + np.arcsin(rho[run]) / np.pi,
                resolution=float_error + 1e-6,
                meanings=meanings(Aspect.CLOSENESS, subjects),
            )

    variances, axes = np.linalg.eigh(correlation)
    is_resolvable = variances > max(1e-10, (1e3 * float_error) ** 2)
    whitening = axes[:, is_resolvable] / np.sqrt(variances[is_resolvable])
    edge = stats.norm.ppf(0.84) if is_normal else stats.t.ppf(0.84, law.source.df)
    axis_names = [f"principal axis {i + 1}" for i in range(whitening.shape[1])]
    yield events(
        _VARIABLE,
        [f"P({label} central on {axis})" for axis in axis_names],
        lambda draws: np.abs(standardised(draws) @ whitening) < edge,
        0.68,
        meanings=meanings(Aspect.PATTERN, [f"the spread of {label} along {axis}" for axis in axis_names]),
    )


def _has_same_sign(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first * second > 0


def _of_wishart(label: str, law: Joint, values: FunctionOfDraws) -> Iterator[Quantities]:
    """Yield tests of quadratic forms aᵀWa, each of which is a gamma, or an inverse gamma.

    Taking for a each axis, and the sum and the difference of each two, reaches every entry of W.
    """
    size, freedom = law.source.dim, law.source.df
    scale = np.reshape(law.source.scale, (size, size))
    units = np.diag(np.diag(scale) ** -0.5)
    forms = {f"{label}[{i}, {i}]": np.eye(size)[i] for i in range(size)}
    for i, j in zip(*np.triu_indices(size, 1), strict=True):
        forms[f"{label} along axes {i} + {j}"] = units[i] + units[j]
        forms[f"{label} along axes {i} - {j}"] = units[i] - units[j]
    vectors = np.array(list(forms.values()))
    outer_products = flat((vectors[:, :, None] * vectors[:, None, :])[None])[0]  # (form, entry)
    form_scales = outer_products @ scale.ravel()
    if law.family == "wishart":
        law_of_forms = stats.gamma(freedom / 2, scale=2 * form_scales)
    else:
        law_of_forms = stats.invgamma((freedom - size + 1) / 2, scale=form_scales / 2)
    yield from of_marginal(
        label, Frozen(law_of_forms), list(forms), lambda draws: values(draws) @ outer_products.T
    )
