"""What the draws say about each quantity: its mean, and through ArviZ how far that can be trusted."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bothways._core import stack
from bothways._core.draws import Arrays, Draws
from bothways._core.quantities import Quantities
from bothways._judge import weights

BLOCKS = 1000  # Over all chains, the number of blocks of draws from whose means an ESS is found.
LEAST_BLOCKS = 8  # In each chain. A chain with fewer draws has no ESS.
LEAST_VISITS = 10  # To an event, before its own ESS is believed.
NOTABLE_ERROR = 2  # MCSEs. A smaller error needs no excuse, so the draws' rounding is not worked out for it.
_MOST_RAW = 300  # Quantities. Past this, the ESS is found from block means alone, which is far quicker.
_ESS_PER_FREEDOM = 10  # Effective draws for each degree of freedom in an estimate of the ESS.
_ENSEMBLE_ESS_PER_FREEDOM = 4  # Fewer, since the walkers taken as chains give an estimate to fall back on.
_VALUES_AT_ONCE = 200_000  # In one call to ArviZ, which takes a dozen times their memory.
# The fields of ``Quantities`` that become columns.
_STATED_FIELDS = (
    "mean",
    "variance",
    "probability",
    "least_sd",
    "resolution",
    "rounding",
    "reference_error",
    "reference_mcse",
)


class _Design(NamedTuple):
    """How some draws were made, as far as that bears on their error. See ``weights`` for the last two."""

    independent: bool = False
    ensemble: bool = False
    weights: np.ndarray | None = None
    live_points: np.ndarray | None = None
    copies: float = 1.0


class _Measures(NamedTuple):
    """What the draws show, with one number for each quantity in every array.

    Attributes
    ----------
    sampled, sampled_variance
        Its mean and its variance in the draws.
    visits
        How many separate stretches of the draws carry its variance. For a rare event, those are its visits.
    freedom
        The degrees of freedom of its ESS.
    """

    sampled: np.ndarray
    sampled_variance: np.ndarray
    ess: np.ndarray
    r_hat: np.ndarray
    visits: np.ndarray
    freedom: np.ndarray


def estimate(quantities: Sequence[Quantities], draws: Draws, deadline: float) -> pd.DataFrame:
    """Return a row for each quantity, or raise ``TimeoutError`` past the deadline.

    The columns are the numbers in ``Quantities``, with the mean as ``exact``; those in ``_Measures``; and
    ``is_rare``, for an event with too few visits to show its ESS. The ESS and the degrees of freedom are
    those that a test may count on.
    """
    rows = _plain_estimates(quantities, draws, deadline)
    is_rare = (rows.least_sd > 0) & ~(rows.visits >= LEAST_VISITS) & (not draws.independent)
    rows["is_rare"] = is_rare
    # A rare or constant event cannot show how sticky it is, so it takes the worst that others show.
    known_ess = rows.ess[~is_rare].dropna()
    assumed_ess = draws.count / 4 if draws.has_mixed_in_pilot else math.nan
    worst_ess = known_ess.min() if len(known_ess) else assumed_ess
    rows["ess"] = rows.ess.where(~is_rare, np.minimum(rows.ess.fillna(np.inf), worst_ess))
    # The ESS is itself an estimate, and Student's t allows for that.
    freedom_if_rare = rows.freedom[~is_rare].min() if draws.ensemble else np.nan
    freedom = np.fmin(rows.freedom, rows.visits).where(~is_rare, freedom_if_rare)
    rows["freedom"] = np.maximum(np.fmin(freedom, rows.ess / _ESS_PER_FREEDOM), 1)
    return rows


def effective_sizes(values: Iterable[np.ndarray], draws: Draws) -> np.ndarray:
    """Return the ESS of the mean of each quantity, in some (chain, draw, quantity) functions of the draws."""
    return _measure(values, _design(draws), raw=False).ess


def rounding_bias(quantities: Sequence[Quantities], draws: Draws, is_off: pd.Series) -> np.ndarray:
    """Return how far the rounding of the draws may have moved the mean of each quantity.

    That is worth the work only for a batch in which some quantity ``is_off``. The others get 0.
    """
    bias = np.zeros(len(is_off))
    if not draws.print_precision:
        return bias
    shifted: list[Draws] = []
    start = 0
    for batch in quantities:
        rows = slice(start, start + len(batch.names))
        start = rows.stop
        if np.asarray(is_off)[rows].any():
            if not shifted:
                shifted = [_shifted_by_rounding(draws, 1), _shifted_by_rounding(draws, -1)]
            values = np.asarray(batch.values(draws), float)
            changes = np.fmax(*(np.abs(batch.values(other) - values) for other in shifted))
            bias[rows] = np.average(np.nan_to_num(changes, posinf=0), axis=(0, 1), weights=draws.weights)
    return bias


def mixing(draws: Arrays) -> pd.DataFrame:
    """Return a row for each variable, with the ``ess`` and the ``r_hat`` of its worst element.

    They go by signs about the median, which no heavy tail can distort.
    """
    rows = {}
    for name, array in draws.items():
        values = array.reshape(*array.shape[:2], -1)
        middle = np.median(values, axis=(0, 1)) if values.dtype.kind == "f" else values.mean(axis=(0, 1))
        measures = _measure([values > middle], _Design(), raw=False)
        ess = np.min(measures.ess[measures.visits >= LEAST_VISITS], initial=np.inf)
        rows[name] = ess, np.nanmax([1, *measures.r_hat])
    return pd.DataFrame.from_dict(rows, orient="index", columns=["ess", "r_hat"])


def _plain_estimates(quantities: Sequence[Quantities], draws: Draws, deadline: float) -> pd.DataFrame:
    """Return a row for each quantity, with what is stated of it and what its own values show."""
    sizes = [len(batch.names) for batch in quantities]
    columns = {"variable": np.repeat([batch.variable for batch in quantities], sizes)}
    for field in _STATED_FIELDS:
        parts = [np.broadcast_to(getattr(batch, field), len(batch.names)) for batch in quantities]
        columns[field] = np.concatenate([[], *parts])
    values = (batch.values(draws) for batch in quantities if batch.names)
    columns |= _measure(values, _design(draws), raw=sum(sizes) <= _MOST_RAW, deadline=deadline)._asdict()
    index = pd.Index([name for batch in quantities for name in batch.names], name="quantity")
    return pd.DataFrame(columns, index).rename(columns={"mean": "exact"})


def _shifted_by_rounding(draws: Draws, sign: int) -> Draws:
    """Return the draws, each moved up (1) or down (-1) by as much as rounding may have moved it."""

    def shifted(arrays: Arrays) -> Arrays:
        precision = draws.print_precision
        return {
            name: values + sign * precision[name].error(values) if name in precision else values
            for name, values in arrays.items()
        }

    return replace(draws, posterior=shifted(draws.posterior), predicted=shifted(draws.predicted))


def _design(draws: Draws) -> _Design:
    if draws.independent:
        return _Design(independent=True)
    draw_weights = draws.weights
    return _Design(
        ensemble=draws.ensemble,
        weights=draw_weights,
        live_points=weights.live_points(draw_weights),
        copies=weights.copies(draws),
    )


def _measure(
    values: Iterable[np.ndarray], design: _Design, *, raw: bool, deadline: float = math.inf
) -> _Measures:
    """Measure each quantity in some (chain, draw, quantity) arrays.

    If ``raw``, the ESS is found from the draws themselves as well as from block means, and the lower counts.
    """
    parts = []
    for chunk in _chunks(values):
        parts.append(_measure_chunk(chunk, design, raw=raw))
        if time.monotonic() > deadline:
            raise TimeoutError
    fields = range(len(_Measures._fields))
    return _Measures(*(np.concatenate([[], *(part[field] for part in parts)]) for field in fields))


def _chunks(arrays: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Regroup (chain, draw, quantity) arrays as (quantity, chain, draw) floats of a bounded size."""
    rows: list[np.ndarray] = []
    for array in arrays:
        for row in np.moveaxis(array, -1, 0):
            rows.append(row)
            if len(rows) * row.size >= _VALUES_AT_ONCE:
                yield np.array(rows, dtype=float)
                rows = []
    if rows:
        yield np.array(rows, dtype=float)


def _measure_chunk(values: np.ndarray, design: _Design, *, raw: bool) -> _Measures:
    """Measure each row of (quantity, chain, draw) values, which are overwritten."""
    total, draw_weights = values[0].size, design.weights
    origin = values[:, 0, 0].copy()
    values -= origin[:, None, None]
    if draw_weights is None:
        shift = values.mean(axis=(1, 2))
    else:
        shift = np.einsum("qcd,cd->q", values, draw_weights) / total
    values -= shift[:, None, None]
    # The error of a mean is the plain mean of these, and ``noise`` is their variance.
    errors = values if draw_weights is None else values * draw_weights
    variance = np.einsum("qcd,qcd->q", errors, values) / total
    noise = variance if draw_weights is None else np.einsum("qcd,qcd->q", errors, errors) / total
    is_moving = (noise > 0) & (noise < np.inf)

    ess, r_hat, visits, freedom = np.full((4, len(values)), np.nan)
    if design.independent:
        ess[:] = total
        visits = _satterthwaite_freedom(values)
    elif is_moving.any() and values.shape[2] >= LEAST_BLOCKS:
        # They are standardised, since ArviZ takes values that differ by less than 1e-15 for constant.
        z = errors if is_moving.all() else errors[is_moving]
        z /= np.sqrt(noise[is_moving])[:, None, None]
        if design.live_points is None or draw_weights is None:
            ess[is_moving], r_hat[is_moving], visits[is_moving] = _measure_chains(z, raw=raw)
        else:
            # Each shrinkage of a nested run is known only to 1 / n, and scales all the weights after it.
            drifts = z.cumsum(axis=2) / design.live_points[:, None]
            ess[is_moving] = total / (1 + (drifts * drifts).mean(axis=(1, 2)))
            visits[is_moving] = _satterthwaite_freedom(z)
        if design.ensemble:
            ensemble_ess, freedom[is_moving] = _measure_ensemble(z)
            ess[is_moving] = np.fmin(ess[is_moving], ensemble_ess)
    if draw_weights is not None:
        # A quantity that happens to be small wherever the weights are large is given no credit for it.
        ess *= np.minimum(variance / noise, weights.kish_ess(draw_weights) / total)
        freedom = np.fmin(freedom, _satterthwaite_freedom(draw_weights[None]))
    ess /= design.copies
    return _Measures(origin + shift, variance, ess, r_hat, visits, np.fmin(freedom, ess / _ESS_PER_FREEDOM))


def _measure_chains(z: np.ndarray, *, raw: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ESS, the R-hat and the visits of each row of standardised (quantity, chain, draw) values."""
    count, chains, draws = z.shape
    length = max(1, min(chains * draws // BLOCKS, draws // LEAST_BLOCKS))
    stride = min(math.ceil(chains * draws / _VALUES_AT_ONCE), length)  # Over one, only for very many draws.
    # Averaging in blocks first keeps a slow, faint drift from being cut off with the noise.
    blocks = _block_means(z, length)
    effective_blocks = stack.diagnostic("ess", blocks, "mean")
    ess = effective_blocks / blocks.var(axis=(1, 2))
    if raw and length > 1:
        fine = _block_means(z, stride)
        fine_variance = 1 if stride == 1 else fine.var(axis=(1, 2))
        ess = np.fmin(ess, stack.diagnostic("ess", fine, "mean") / fine_variance)
    thinned = z[:, :, ::stride]
    if chains == 1:  # R-hat needs two.
        thinned = thinned[:, :, thinned.shape[2] % 2 :].reshape(count, 2, -1)
    r_hat = np.nan_to_num(stack.diagnostic("rhat", thinned, "split"), nan=np.inf, posinf=np.inf)
    efficiency = np.minimum(effective_blocks / blocks[0].size, 1)
    visits = np.nan_to_num(_satterthwaite_freedom(blocks) * efficiency, nan=1)
    return np.fmin(ess, chains * draws), r_hat, visits


def _block_means(z: np.ndarray, length: int) -> np.ndarray:
    """Average (quantity, chain, draw) values in blocks of ``length`` draws, less any first few left over."""
    if length == 1:
        return z
    return z[:, :, z.shape[2] % length :].reshape(*z.shape[:2], -1, length).mean(axis=-1)


def _measure_ensemble(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's ESS and its degrees of freedom, by the one chain that the walkers' mean makes."""
    means = z.mean(axis=1, keepdims=True)
    effective_steps = stack.diagnostic("ess", means, "mean")
    return effective_steps / means.var(axis=(1, 2)), effective_steps / _ENSEMBLE_ESS_PER_FREEDOM


def _satterthwaite_freedom(centred: np.ndarray) -> np.ndarray:
    """Return the degrees of freedom of each row's sum of squares. For a rare event, they count its visits."""
    squares = centred * centred
    return squares.sum(axis=(1, 2)) ** 2 / np.einsum("qcd,qcd->q", squares, squares)
