"""Goodness-of-fit tests of draws against a known marginal, or against claimed moments alone.

Each test is a function of a draw whose expectation the marginal gives: the value, its squared distance from
the mean, or the indicator of a state or a tail. If the draws are right, its average less that expectation is
zero, up to Monte Carlo error. This catches a wrong location, scale or shape, and draws outside the support.
A moment is left out where the tails are too heavy for its average to converge.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from bothways._assertions.laws.oddities import of_oddities
from bothways._assertions.laws.quantiles import (
    HIGH,
    LEVELS,
    LOW,
    MEDIAN,
    MOST_STATES,
    ULPS,
    of_continuous,
    of_discrete,
)
from bothways._assertions.plan import ElementLabeller
from bothways._core.assertion import Assertion, ByDraws, Explanation, Part
from bothways._core.draws import Draws, PrintPrecision
from bothways._core.findings import Aspect, meanings, meanings_of_variances
from bothways._core.marginal import Marginal
from bothways._core.marginals import Table, flat_marginal
from bothways._core.quantities import FunctionOfDraws, Quantities, events, flat, portions
from bothways._judge import diagnosis

Rounding = Callable[[np.ndarray], np.ndarray]  # How far each claimed figure may be from the truth.

# The excess kurtosis past which an average of the draws, or of their squares, converges too slowly to judge.
HEAVIEST_FOR_MEAN, HEAVIEST_FOR_VARIANCE = 30, 7
TWO_POINT_KURTOSIS = -1.9  # Below this there are two equally likely values, and every square is the same.
_LARGEST_VARIANCE = 1e150  # The square of a much larger one would overflow.
# For claimed moments, ceilings on the variance of a draw, and on that of its squared distance from the mean.
_MOST_SPREAD = 9  # In variances of the draws, with 1% clipped at each end.
_MOST_KURTOSIS = 200  # In squares of the claimed variance.
_MOST_SUPPORT_ERROR = 1e-3  # The largest share of draws outside the support that a law's error excuses.
_ELEMENTS_AT_ONCE = 256  # Of one variable, to bound the memory of one evaluation.


def of_variable(
    name: str,
    marginal: Marginal,
    labels: ElementLabeller,
    *,
    follows_from: Sequence[Assertion] = (),
    required: bool = True,
    typed: bool = False,
    rounding: Rounding = np.zeros_like,
    states: Sequence[str] = (),
) -> Assertion:
    """Return the assertion that the posterior draws of a variable follow ``marginal``.

    If the user ``typed`` the marginal, a contradiction is searched for the usual mistakes in a formula.
    ``states`` holds the labels of a categorical variable, whose draws are their indices.
    """

    def quantities(draws: Draws) -> Iterator[Quantities]:
        names = labels(name, draws.posterior[name].shape[2:])
        values = partial(posterior_of, name)
        return of_marginal(name, marginal, names, values, draws, rounding=rounding, states=states)

    def explain(draws: Draws, is_proved: bool) -> Explanation:
        values = draws.posterior[name]
        names = labels(name, values.shape[2:])
        return diagnosis.from_draws(names, marginal, values, suggest=typed and not is_proved)

    return Assertion(
        f"the marginal of {name}",
        Part.POSTERIOR,
        ByDraws(quantities, explain),
        required=required,
        follows_from=tuple(follows_from),
        variables=(name,),
    )


def posterior_of(name: str, draws: Draws) -> np.ndarray:
    """Return a variable's posterior draws, shaped (chain, draw, element)."""
    return flat(draws.posterior[name])


def of_marginal(
    variable: str,
    marginal: Marginal,
    names: Sequence[str],
    values: FunctionOfDraws,
    draws: Draws | None = None,
    *,
    rounding: Rounding = np.zeros_like,
    states: Sequence[str] = (),
    print_precision: PrintPrecision | None = None,
) -> Iterator[Quantities]:
    """Yield the quantities that test each element: its moments and tails, or each state of a table.

    ``values`` gives the elements, shaped (chain, draw, element), and ``names`` has a name for each. If
    ``draws`` are passed, they are also searched for oddities. ``print_precision`` is the rounding of the
    values, if the draws do not list it under ``variable``.
    """
    full_law = flat_marginal(marginal, len(names))
    for batch in portions(len(names), _ELEMENTS_AT_ONCE):
        law = full_law.elements(np.arange(len(names))[batch]) if len(names) > _ELEMENTS_AT_ONCE else full_law
        batch_names = np.array(names[batch], object)
        batch_values = partial(_selected, values, batch)
        if isinstance(law, Table):
            for run in portions(len(law.values), MOST_STATES):
                table = Table(law.values[run], law.chances[..., run])
                yield _of_listed_states(variable, table, batch_names, batch_values, rounding, states)
            if draws and law.complete and not states:
                yield from _of_unlisted_states(variable, law, batch_names, batch_values, draws, rounding)
            # Each of many states is so rare that no error in it reaches the tolerance. So a long table of
            # numbers, if it is complete and not rounded, goes on to the tests of its moments and tails.
            if len(law.values) <= MOST_STATES or states or not law.complete or rounding(law.chances).any():
                continue
        quantiles = law.ppf(LEVELS[:, None])
        yield from _of_shape(variable, law, quantiles, batch_names, batch_values)
        if draws:
            print_precision = print_precision or draws.print_precision.get(variable, PrintPrecision())
            bulk = quantiles[[0, LOW, MEDIAN, HIGH, -1]]
            yield from of_oddities(variable, law, bulk, names[batch], batch_values, draws, print_precision)


def of_moments(
    name: str, moments: Mapping[str, np.ndarray], labels: ElementLabeller, rounding: Rounding, draws: Draws
) -> Iterator[Quantities]:
    """Yield the quantities that test a claimed mean, sd or variance with no distribution behind it.

    The spread of each quantity must then come from the draws. A few wild draws would widen the very unit in
    which their error is counted, so that has a ceiling.
    """
    names = labels(name, draws.posterior[name].shape[2:])

    def squares(draws: Draws) -> np.ndarray:
        values = posterior_of(name, draws)
        return (values - np.average(values, axis=(0, 1), weights=draws.weights)) ** 2

    for moment, figures in moments.items():
        claimed = figures.ravel()
        slack = rounding(claimed)
        if moment == "sd":
            slack = slack * (2 * claimed + slack)
            claimed = claimed**2
        values: FunctionOfDraws
        if moment == "mean":
            word, aspect = "mean", Aspect.MEAN
            values = partial(posterior_of, name)
            ceiling = _MOST_SPREAD * _winsorised_variance(draws.resample(values(draws)))
        else:
            word, aspect = "variance", Aspect.VARIANCE
            values = squares
            ceiling = _MOST_KURTOSIS * claimed**2
        is_capped = (ceiling > 0) & (ceiling < draws.resample(values(draws)).var(axis=(0, 1)))
        yield Quantities(
            name,
            [f"{word} of {element}" for element in names],
            values,
            claimed,
            np.where(is_capped, ceiling, np.nan),
            rounding=slack,
            meanings=meanings(aspect, names),
        )


def _winsorised_variance(values: np.ndarray) -> np.ndarray:
    """Return the variance of each element of (chain, draw, element) values, with 1% clipped at each end."""
    return values.clip(*np.quantile(values * 1.0, [0.01, 0.99], axis=(0, 1))).var(axis=(0, 1))


def _selected(values: FunctionOfDraws, elements: slice, draws: Draws) -> np.ndarray:
    return np.asarray(values(draws)[..., elements], dtype=float)


def _of_listed_states(
    variable: str,
    table: Table,
    names: np.ndarray,
    values: FunctionOfDraws,
    rounding: Rounding,
    states: Sequence[str],
) -> Quantities:
    """Return the event that each element is in each state of a table."""
    state_names = [states[int(value)] if states else f"{value:.15g}" for value in table.values]
    return events(
        variable,
        [f"P({name}={state})" for name in names for state in state_names],
        lambda draws: flat(values(draws)[..., None] == table.values),
        table.chances.ravel(),
        rounding=rounding(table.chances.ravel()),
    )


def _of_unlisted_states(
    variable: str, table: Table, names: np.ndarray, values: FunctionOfDraws, draws: Draws, rounding: Rounding
) -> Iterator[Quantities]:
    """Yield the event of a value that a complete table does not list, for the first element that has one."""
    has_unlisted = ~np.isin(values(draws), table.values).all(axis=(0, 1))
    if not has_unlisted.any():
        return
    element = int(has_unlisted.argmax())
    labels = [f"P({names[element]} outside its support)"]
    yield events(
        variable,
        labels,
        lambda draws: ~np.isin(values(draws)[..., [element]], table.values),
        0.0,
        rounding=rounding(table.chances).sum(axis=-1).max(),
        reference_error=1e-9,
        meanings=meanings(Aspect.SUPPORT, labels),
    )


def _of_shape(
    variable: str, law: Marginal, quantiles: np.ndarray, names: np.ndarray, values: FunctionOfDraws
) -> Iterator[Quantities]:
    """Yield the mean, the variance, the quantiles and the support. ``quantiles`` is (level, element)."""
    mean, variance, kurtosis = law.mean(), law.var(), law.kurtosis()
    sd = np.sqrt(variance)
    float_error = ULPS * np.spacing(np.abs(quantiles[MEDIAN]))
    mean_error, sd_error = law.sampling_errors[:2] if law.sampling_errors else (law.error, law.error)

    is_light = np.isfinite(variance) & (kurtosis <= HEAVIEST_FOR_MEAN)
    yield Quantities(
        variable,
        [f"mean of {name}" for name in names[is_light]],
        lambda draws: values(draws)[..., is_light],
        mean[is_light],
        variance[is_light],
        resolution=float_error[is_light],
        reference_error=mean_error * sd[is_light],
        meanings=meanings(Aspect.MEAN, names[is_light]),
    )

    is_squared = is_light & (kurtosis <= HEAVIEST_FOR_VARIANCE) & (kurtosis > TWO_POINT_KURTOSIS)
    is_squared &= variance < _LARGEST_VARIANCE
    yield Quantities(
        variable,
        [f"variance of {name}" for name in names[is_squared]],
        lambda draws: (values(draws) - mean)[..., is_squared] ** 2,
        variance[is_squared],
        (variance**2 * (kurtosis + 2))[is_squared],
        resolution=(float_error * (2 * sd + float_error))[is_squared],
        reference_error=2 * sd_error * (1 + sd_error) * variance[is_squared],
        meanings=meanings_of_variances(names[is_squared], mean[is_squared]),
    )

    if law.discrete:
        yield from of_discrete(variable, law, quantiles, names, values)
    else:
        yield from of_continuous(variable, law, quantiles, is_light, names, values)
    leeway = 1e-9 * (quantiles[HIGH] - quantiles[LOW]) + float_error
    yield from _of_support(variable, law, leeway, names, values)


def _of_support(
    variable: str, law: Marginal, leeway: np.ndarray, names: np.ndarray, values: FunctionOfDraws
) -> Iterator[Quantities]:
    """Yield the event that any element is more than ``leeway`` outside the support, if that has an end."""
    low, high = law.support()
    if not (np.isfinite(low) | np.isfinite(high)).any():
        return

    def is_outside(draws: Draws) -> np.ndarray:
        elements = values(draws)
        return ((elements < low - leeway) | (elements > high + leeway)).any(axis=-1, keepdims=True)

    subject = names[0] if len(names) == 1 else f"any of {names[0]} to {names[-1]}"
    labels = [f"P({subject} outside its support)"]
    yield events(
        variable,
        labels,
        is_outside,
        0.0,
        reference_error=min(law.error, _MOST_SUPPORT_ERROR),
        meanings=meanings(Aspect.SUPPORT, labels),
    )
