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

BLOCKS = 1000  # Over all chains.
MOST_RAW = 300  # Quantities. Past this, the ESS is found from block means alone, which is far quicker.
PER_FREEDOM = 10  # Effective draws for each degree of freedom in an estimate of the ESS.
_PER_ENSEMBLE_FREEDOM = 4  # Fewer, since the walkers taken as chains give a second estimate to fall back on.
_TOGETHER = 200_000  # Values in one call to ArviZ, which takes a dozen times their memory.
_FIGURES = (
    *("mean", "variance", "probability", "least_sd", "resolution", "rounding"),
    *("reference_error", "reference_mcse"),
)


class _Design(NamedTuple):
    """How some draws were made, as far as that bears on their error. See ``weights`` for the last two."""

    independent: bool = False
    ensemble: bool = False
    weights: np.ndarray | None = None
    live_points: np.ndarray | None = None
    copies: float = 1.0


class _Measures(NamedTuple):
    """Of each quantity.

    Attributes
    ----------
    support
        How many separate stretches of the draws carry its variance.
    freedom
        The degrees of freedom of its ESS.
    """

    sampled: np.ndarray
    spread: np.ndarray
    ess: np.ndarray
    r_hat: np.ndarray
    support: np.ndarray
    freedom: np.ndarray


def estimate(quantities: Sequence[Quantities], draws: Draws, deadline: float = math.inf) -> pd.DataFrame:
    """A row per quantity, with what is exact and what is sampled. ``TimeoutError`` past the deadline."""
    sizes = [len(q.names) for q in quantities]
    columns = {"variable": np.repeat([q.variable for q in quantities], sizes)}
    for figure in _FIGURES:
        parts = [np.broadcast_to(getattr(q, figure), size) for q, size in zip(quantities, sizes, strict=True)]
        columns[figure] = np.concatenate([[], *parts])
    values = (q.values(draws) for q in quantities if q.names)
    columns |= _measured(values, _design(draws), raw=sum(sizes) <= MOST_RAW, deadline=deadline)._asdict()
    index = pd.Index([name for q in quantities for name in q.names], name="quantity")
    return pd.DataFrame(columns, index).rename(columns={"mean": "exact"})


def effective_sizes(values: Iterable[np.ndarray], draws: Draws) -> np.ndarray:
    """The ESS of the mean of each quantity, in some (chain, draw, quantity) functions of the draws."""
    return _measured(values, _design(draws), raw=False).ess


def rounding_bias(
    quantities: Sequence[Quantities], draws: Draws, doubtful: np.ndarray | pd.Series
) -> np.ndarray:
    """How far the draws' rounding may have moved each mean. Only ``doubtful`` ones are worth the work."""
    found, start = np.zeros(len(doubtful)), 0
    moved: list[Draws] = []
    for q in quantities if draws.print_precision else ():
        part = slice(start, start := start + len(q.names))
        if np.asarray(doubtful)[part].any():
            moved = moved or [_moved(draws, 1), _moved(draws, -1)]
            middle = np.asarray(q.values(draws), float)
            changes = np.fmax(*(np.abs(q.values(other) - middle) for other in moved))
            found[part] = np.average(np.nan_to_num(changes, posinf=0), axis=(0, 1), weights=draws.weights)
    return found


def _moved(draws: Draws, sign: int) -> Draws:
    posterior, predicted = (
        {
            n: v + sign * draws.print_precision[n].error(v) if n in draws.print_precision else v
            for n, v in group.items()
        }
        for group in (draws.posterior, draws.predicted)
    )
    return replace(draws, posterior=posterior, predicted=predicted)


def mixing(draws: Arrays) -> pd.DataFrame:
    """The ESS and R-hat of each variable's worst element, and whether any moved. They go by signs about the
    median, which no heavy tail can distort."""
    rows = {}
    for name, array in draws.items():
        values = array.reshape(*array.shape[:2], -1)
        middle = np.median(values, axis=(0, 1)) if values.dtype.kind == "f" else values.mean(axis=(0, 1))
        _, spread, ess, r_hat, support, _ = _measured([values > middle], _Design(), raw=False)
        rows[name] = np.min(ess[support >= 10], initial=np.inf), np.nanmax([1, *r_hat]), spread.any()
    return pd.DataFrame.from_dict(rows, orient="index", columns=["ess", "r_hat", "moved"])


def _design(draws: Draws) -> _Design:
    if draws.independent:
        return _Design(independent=True)
    given = draws.weights
    return _Design(False, draws.ensemble, given, weights.live_points(given), weights.copies(draws))


def _measured(
    values: Iterable[np.ndarray], design: _Design, *, raw: bool, deadline: float = math.inf
) -> _Measures:
    parts = []
    for chunk in _chunks(values):
        parts.append(_measure(chunk, design, raw=raw))
        if time.monotonic() > deadline:
            raise TimeoutError
    return _Measures(
        *(np.concatenate([[], *(part[i] for part in parts)]) for i in range(len(_Measures._fields)))
    )


def _chunks(arrays: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """(chain, draw, quantity) arrays, regrouped as (quantity, chain, draw) floats of a bounded size."""
    held: list[np.ndarray] = []
    for array in arrays:
        for row in np.moveaxis(array, -1, 0):
            held.append(row)
            if len(held) * row.size >= _TOGETHER:
                yield np.array(held, dtype=float)
                held = []
    if held:
        yield np.array(held, dtype=float)


def _measure(values: np.ndarray, design: _Design, *, raw: bool) -> _Measures:
    """Of each row of (quantity, chain, draw) values, which are overwritten."""
    count, total, given = len(values), values[0].size, design.weights
    origin = values[:, 0, 0].copy()
    values -= origin[:, None, None]
    shift = values.mean(axis=(1, 2)) if given is None else np.einsum("qcd,cd->q", values, given) / total
    values -= shift[:, None, None]
    errors = values if given is None else values * given
    spread = np.einsum("qcd,qcd->q", errors, values) / total
    noise = spread if given is None else np.einsum("qcd,qcd->q", errors, errors) / total
    ess, r_hat, support, freedom = np.full((4, count), np.nan)
    if design.independent:
        ess[:], support = total, _carrying(values)
    elif (moving := (noise > 0) & (noise < np.inf)).any() and values.shape[2] >= 8:
        # ArviZ takes values that differ by less than 1e-15 for constant.
        z = errors if moving.all() else errors[moving]
        z /= np.sqrt(noise[moving])[:, None, None]
        if design.live_points is None or given is None:
            ess[moving], r_hat[moving], support[moving] = _of_chains(z, raw=raw)
        else:
            # Each shrinkage of a nested run is known only to 1 / n, and scales all the weights after it.
            drifts = z.cumsum(axis=2) / design.live_points[:, None]
            ess[moving], support[moving] = total / (1 + (drifts * drifts).mean(axis=(1, 2))), _carrying(z)
        if design.ensemble:
            together, freedom[moving] = _of_walkers(z)
            ess[moving] = np.fmin(ess[moving], together)
    if given is not None:
        # A quantity that happens to be small wherever the weights are large is given no credit for it.
        ess *= np.minimum(spread / noise, weights.kish(given) / total)
        freedom = np.fmin(freedom, _carrying(given[None]))
    ess /= design.copies
    return _Measures(origin + shift, spread, ess, r_hat, support, np.fmin(freedom, ess / PER_FREEDOM))


def _of_chains(z: np.ndarray, *, raw: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ESS, R-hat and support of standardised rows."""
    count, chains, draws = z.shape
    length = max(1, min(chains * draws // BLOCKS, draws // 8))
    step = min(math.ceil(chains * draws / _TOGETHER), length)  # Over one, only for very many draws.
    blocks = _block_means(z, length)
    # Averaging in blocks first keeps a slow, faint drift from being cut off with the noise.
    effective_blocks = stack.diagnostic("ess", blocks, "mean")
    ess = effective_blocks / blocks.var(axis=(1, 2))
    if raw and length > 1:
        fine = _block_means(z, step)
        ess = np.fmin(
            ess, stack.diagnostic("ess", fine, "mean") / (1 if fine is z else fine.var(axis=(1, 2)))
        )
    some = z[:, :, ::step]
    halves = some if chains > 1 else some[:, :, some.shape[2] % 2 :].reshape(count, 2, -1)
    r_hat = np.nan_to_num(stack.diagnostic("rhat", halves, "split"), nan=np.inf, posinf=np.inf)
    support = np.nan_to_num(_carrying(blocks) * np.minimum(effective_blocks / blocks[0].size, 1), nan=1)
    return np.fmin(ess, chains * draws), r_hat, support


def _block_means(z: np.ndarray, length: int) -> np.ndarray:
    if length == 1:
        return z
    return z[:, :, z.shape[2] % length :].reshape(*z.shape[:2], -1, length).mean(axis=-1)


def _of_walkers(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ESS and its degrees of freedom, by the one chain that an ensemble's mean makes."""
    means = z.mean(axis=1, keepdims=True)
    steps = stack.diagnostic("ess", means, "mean")
    return steps / means.var(axis=(1, 2)), steps / _PER_ENSEMBLE_FREEDOM


def _carrying(centred: np.ndarray) -> np.ndarray:
    """Satterthwaite's degrees of freedom. For a rare event, they count the separate visits."""
    squares = centred * centred
    return squares.sum(axis=(1, 2)) ** 2 / np.einsum("qcd,qcd->q", squares, squares)
