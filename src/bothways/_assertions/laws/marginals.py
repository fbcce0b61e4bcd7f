"""The quantities that test draws against a marginal, or against moments alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from bothways._assertions.laws.oddities import of_oddities
from bothways._assertions.plan import Labels
from bothways._core.assertion import Assertion, ByDraws, Explanation, Part
from bothways._core.draws import Draws, Grain
from bothways._core.findings import Aspect, meanings, of_cdf, of_variances
from bothways._core.marginal import Marginal
from bothways._core.marginals import Table, each
from bothways._core.quantities import (
    LEAST_SD,
    NEAREST_ZERO,
    NEARLY_WHOLE,
    Quantities,
    Values,
    error_of_chance,
    events,
    flat,
    portions,
)
from bothways._core.text import resolved
from bothways._judge import diagnosis

Rounding = Callable[[np.ndarray], np.ndarray]  # How far each claimed figure may be from the truth.

LEVELS = np.array([0.001, 0.025, 0.16, 0.5, 0.84, 0.975, 0.999])
# The excess kurtosis past which an average of the draws, or of their squares, converges too slowly to judge.
HEAVIEST_FOR_MEAN, HEAVIEST_FOR_VARIANCE = 30, 7
TWO_POINT_KURTOSIS = -1.9  # Below this there are two equally likely values, and every square is the same.
MOST_STATES = 12
_MOST_SPREAD, _MOST_KURTOSIS = 9, 200  # The first in variances of the draws, with 1% clipped at each end.
ULPS = 4
# So near an end of the support, draws underflow or are rounded onto it: absolutely at zero, else relatively.
_NEAREST_END = 1e-6
_LEAST_ATOM = 1e-3
_RANK_LEVELS = np.arange(1, 16) / 16  # A rank in steps has an exact mean even where there are atoms.
_TOGETHER = 256  # Elements of one variable, to bound the memory of one evaluation.


def of_variable(
    name: str,
    marginal: Marginal,
    labels: Labels,
    *,
    follows_from: Sequence[Assertion] = (),
    required: bool = True,
    typed: bool = False,
    rounding: Rounding = np.zeros_like,
    states: Sequence[str] = (),
) -> Assertion:
    """That a variable has a marginal. If the user ``typed`` it, the usual slips are looked for."""

    def quantities(draws: Draws) -> Iterator[Quantities]:
        names = labels(name, draws.posterior[name].shape[2:])
        values = partial(posterior_of, name)
        return of_marginal(name, marginal, names, values, draws, rounding=rounding, states=states)

    def explain(draws: Draws, proved: bool) -> Explanation:
        values = draws.posterior[name]
        return diagnosis.from_draws(
            labels(name, values.shape[2:]), marginal, values, suggest=typed and not proved
        )

    return Assertion(
        f"the marginal of {name}",
        Part.POSTERIOR,
        ByDraws(quantities, explain),
        required=required,
        follows_from=tuple(follows_from),
        variables=(name,),
    )


def posterior_of(name: str, draws: Draws) -> np.ndarray:
    return flat(draws.posterior[name])


def of_marginal(
    variable: str,
    marginal: Marginal,
    names: Sequence[str],
    values: Values,
    draws: Draws | None = None,
    *,
    rounding: Rounding = np.zeros_like,
    states: Sequence[str] = (),
    print_precision: Grain | None = None,
) -> Iterator[Quantities]:
    """Moments and tails of every element, or each state that a table lists, and any oddity in ``draws``.

    ``print_precision`` is the rounding of the values, if the draws do not list it under ``variable``.
    """
    whole = each(marginal, len(names))
    for part in portions(len(names), _TOGETHER):
        d = whole.elements(np.arange(len(names))[part]) if len(names) > _TOGETHER else whole
        some, own = np.array(names[part], object), partial(_some, values, part)
        if isinstance(d, Table):
            for run in portions(len(d.values), MOST_STATES):
                yield _listed(
                    variable, Table(d.values[run], d.chances[..., run]), some, own, rounding, states
                )
            if draws and d.complete and not states:
                yield from _unlisted(variable, d, some, own, draws, rounding)
            # Each of many states is so rare that no error in it reaches the tolerance.
            if len(d.values) <= MOST_STATES or states or not d.complete or rounding(d.chances).any():
                continue
        cuts = d.ppf(LEVELS[:, None])
        yield from _shaped(variable, d, cuts, some, own)
        if draws:
            print_precision = print_precision or draws.print_precision.get(variable, Grain())
            yield from of_oddities(
                variable, d, cuts[[0, 2, 3, 4, -1]], names[part], own, draws, print_precision
            )


def of_moments(
    name: str, moments: Mapping[str, np.ndarray], labels: Labels, rounding: Rounding, draws: Draws
) -> Iterator[Quantities]:
    """Moments with no distribution behind them, whose own spread must come from the draws."""
    names = labels(name, draws.posterior[name].shape[2:])

    def squares(draws: Draws) -> np.ndarray:
        values = posterior_of(name, draws)
        return (values - np.average(values, axis=(0, 1), weights=draws.weights)) ** 2

    for moment, value in moments.items():
        value, slack = value.ravel(), rounding(value.ravel())
        if moment == "sd":
            value, slack = value**2, slack * (2 * value + slack)
        word, function = ("mean", partial(posterior_of, name)) if moment == "mean" else ("variance", squares)
        # A few wild draws would widen the very unit in which their error is counted, so it has a ceiling.
        most = (
            _MOST_SPREAD * _tamed_variance(draws.resample(posterior_of(name, draws)))
            if moment == "mean"
            else _MOST_KURTOSIS * value**2
        )
        variance = np.where(
            (most > 0) & (most < draws.resample(function(draws)).var(axis=(0, 1))), most, np.nan
        )
        meant = meanings(Aspect.MEAN if moment == "mean" else Aspect.VARIANCE, names)
        yield Quantities(
            name, [f"{word} of {n}" for n in names], function, value, variance, rounding=slack, meanings=meant
        )


def _tamed_variance(values: np.ndarray) -> np.ndarray:
    return values.clip(*np.quantile(values * 1.0, [0.01, 0.99], axis=(0, 1))).var(axis=(0, 1))


def _some(values: Values, part: slice, draws: Draws) -> np.ndarray:
    return np.asarray(values(draws)[..., part], dtype=float)


def _listed(
    variable: str, d: Table, names: np.ndarray, values: Values, rounding: Rounding, states: Sequence[str]
) -> Quantities:
    shown = [states[int(value)] if states else f"{value:.15g}" for value in d.values]
    return events(
        variable,
        [f"P({name}={state})" for name in names for state in shown],
        lambda draws: flat(values(draws)[..., None] == d.values),
        d.chances.ravel(),
        rounding=rounding(d.chances.ravel()),
    )


def _unlisted(
    variable: str, d: Table, names: np.ndarray, values: Values, draws: Draws, rounding: Rounding
) -> Iterator[Quantities]:
    """The first element with a draw that a complete table does not list."""
    if (seen := ~np.isin(values(draws), d.values).all(axis=(0, 1))).any():
        i = int(seen.argmax())
        yield events(
            variable,
            [f"P({names[i]} outside its support)"],
            lambda draws: ~np.isin(values(draws)[..., [i]], d.values),
            0.0,
            rounding=rounding(d.chances).sum(axis=-1).max(),
            reference_error=1e-9,
            meanings=meanings(Aspect.SUPPORT, [f"P({names[i]} outside its support)"]),
        )


def _shaped(
    variable: str, d: Marginal, cuts: np.ndarray, names: np.ndarray, values: Values
) -> Iterator[Quantities]:
    mean, variance, kurtosis = d.mean(), d.var(), d.kurtosis()
    sd, print_precision = np.sqrt(variance), ULPS * np.spacing(np.abs(cuts[3]))
    light = np.isfinite(variance) & (kurtosis <= HEAVIEST_FOR_MEAN)
    mean_error, sd_error = d.sampling_errors[:2] if d.sampling_errors else (d.error, d.error)
    yield Quantities(
        variable,
        [f"mean of {name}" for name in names[light]],
        lambda draws: values(draws)[..., light],
        mean[light],
        variance[light],
        resolution=print_precision[light],
        reference_error=mean_error * sd[light],
        meanings=meanings(Aspect.MEAN, names[light]),
    )
    even = light & (kurtosis <= HEAVIEST_FOR_VARIANCE) & (kurtosis > TWO_POINT_KURTOSIS) & (variance < 1e150)
    yield Quantities(
        variable,
        [f"variance of {name}" for name in names[even]],
        lambda draws: (values(draws) - mean)[..., even] ** 2,
        variance[even],
        (variance**2 * (kurtosis + 2))[even],
        resolution=(print_precision * (2 * sd + print_precision))[even],
        reference_error=2 * sd_error * (1 + sd_error) * variance[even],
        meanings=of_variances(names[even], mean[even]),
    )
    low, high = d.support()
    if d.discrete:
        yield from _counts(variable, d, cuts, names, values)
    else:
        yield from _tails(variable, d, cuts, light, names, values)
    if (np.isfinite(low) | np.isfinite(high)).any():
        label = names[0] if len(names) == 1 else f"any of {names[0]} to {names[-1]}"
        leeway = 1e-9 * (cuts[4] - cuts[2]) + print_precision

        def strays(draws: Draws) -> np.ndarray:
            return ((values(draws) < low - leeway) | (values(draws) > high + leeway)).any(
                axis=-1, keepdims=True
            )

        outside = [f"P({label} outside its support)"]
        meant = meanings(Aspect.SUPPORT, outside)
        yield events(variable, outside, strays, 0.0, reference_error=min(d.error, 1e-3), meanings=meant)


def _tails(
    variable: str, d: Marginal, cuts: np.ndarray, light: np.ndarray, names: np.ndarray, values: Values
) -> Iterator[Quantities]:
    width, span = (cuts[4] - cuts[2]) / 2, cuts[-1] - cuts[0]
    if not light.all():
        steps, rounding_bias = _safe_cuts(d, d.ppf(_RANK_LEVELS[:, None]), span)
        cells = np.diff(d.cdf(steps), axis=0, prepend=0, append=1)
        ranks = np.linspace(0, 1, len(cells))[:, None]
        mean = (cells * ranks).sum(axis=0)
        yield Quantities(
            variable,
            [f"mean rank of {name}" for name in names[~light]],
            lambda draws: (values(draws)[:, :, None] > steps).mean(axis=2)[..., ~light],
            mean[~light],
            (cells * (ranks - mean) ** 2).sum(axis=0)[~light],
            least_sd=LEAST_SD,
            resolution=rounding_bias.mean(axis=0)[~light],
            reference_error=_error_of(d, d.cdf(steps)).mean(axis=0)[~light],
            meanings=meanings(Aspect.LOCATION, names[~light]),
        )
    cuts, rounding_bias = _safe_cuts(d, cuts, span)
    chances, shown = d.cdf(cuts), np.diff(cuts, axis=0, prepend=-np.inf) > 0
    error = _error_of(d, chances)
    if d.error and not d.sampling_errors:
        # A quantile's error moves little probability where the density is low.
        step = d.error * np.where(light, np.sqrt(d.var()), width)
        error = np.minimum(d.error, np.maximum(d.cdf(cuts + step) - chances, chances - d.cdf(cuts - step)))
        error = np.maximum(error, error_of_chance(d.error, chances))
    scales = np.where(light, width, 0)
    yield events(
        variable,
        [f"P({names[i]} ≤ {resolved(cuts[k, i], scales[i] / 10, least=4)})" for k, i in np.argwhere(shown)],
        lambda draws: (values(draws)[:, :, None] <= cuts)[:, :, shown],
        chances[shown],
        resolution=rounding_bias[shown],
        reference_error=error[shown],
        meanings=[of_cdf(names[i], chances[k, i]) for k, i in np.argwhere(shown)],
    )


def _error_of(d: Marginal, chances: np.ndarray) -> np.ndarray:
    """A bound on the error of some of a marginal's probabilities."""
    if d.sampling_errors:
        return error_of_chance(d.sampling_errors.chance, chances)
    return np.full(chances.shape, d.error)


def _safe_cuts(d: Marginal, cuts: np.ndarray, span: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cuts moved off the ends of the support and past any atom, and the chance of a draw too near to tell."""
    ends = np.array(d.support(), float)
    gaps = np.fmax(np.minimum(_NEAREST_END * np.abs(ends), span / 1000), 2 * ULPS * np.spacing(np.abs(ends)))
    gaps = np.maximum(gaps, np.where(span > 1e10 * NEAREST_ZERO, NEAREST_ZERO, 1e-300))
    cuts = np.clip(cuts, ends[0] + gaps[0], ends[1] - gaps[1])
    margin = ULPS * np.spacing(np.abs(cuts))
    rounding_bias = d.cdf(cuts + margin) - d.cdf(cuts - margin)
    # A jump where there are digits to spare is an atom, as of a spike and a slab.
    atom = (rounding_bias > _LEAST_ATOM) & (span > 1e6 * margin)
    return np.where(atom, cuts + 1e3 * margin, cuts), np.where(atom, 0, rounding_bias)


def _nearly_whole(values: np.ndarray) -> np.ndarray:
    """Whole numbers in place of any that arithmetic has left a hair away, as in the sum of a simplex."""
    return np.where(np.abs(values - values.round()) <= NEARLY_WHOLE, values.round(), values)


def _counts(
    variable: str, d: Marginal, cuts: np.ndarray, names: np.ndarray, values: Values
) -> Iterator[Quantities]:
    """Every state of a narrow distribution on the integers, and the tails of any other discrete one."""
    states = np.round(cuts[0]) + np.arange(MOST_STATES)[:, None]
    chances = np.exp(d.log_density(states))
    narrow = (cuts[-1] - cuts[0] < MOST_STATES) & (chances.sum(axis=0) > LEVELS[-1] - 2 * LEVELS[0])
    shown = narrow & (states <= cuts[-1])
    yield events(
        variable,
        [f"P({names[i]} = {states[k, i]:.15g})" for k, i in np.argwhere(shown)],
        lambda draws: (_nearly_whole(values(draws))[:, :, None] == states)[:, :, shown],
        chances[shown],
        reference_error=_error_of(d, chances[shown]),
    )
    wide = ~narrow & (np.diff(cuts, axis=0, prepend=-np.inf) > 0)
    past = cuts + np.where(
        cuts % 1, 1e-9 * np.abs(cuts), 0
    )  # A fraction may be rounded another way in the draws.
    below = d.cdf(past)
    yield events(
        variable,
        [f"P({names[i]} ≤ {cuts[k, i]:.15g})" for k, i in np.argwhere(wide)],
        lambda draws: (values(draws)[:, :, None] <= past)[:, :, wide],
        below[wide],
        reference_error=_error_of(d, below[wide]),
        meanings=[of_cdf(names[i], below[k, i]) for k, i in np.argwhere(wide)],
    )
