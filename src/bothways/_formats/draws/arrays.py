"""Finding what the arrays themselves show: swapped axes, interleaved walkers, another order, and rounding."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from bothways._core.draws import Arrays, Coords, Draws, PrintPrecision
from bothways._core.errors import BothwaysError, listing

_FEWEST_STEPS = 20  # No shorter chain could be judged, whichever axis its steps lay along.
_SURE_Z = 5  # Standard errors by which a correlation must stand out.
_LEAST_CORRELATION = 0.1  # A smaller one hardly moves the ESS.
_FEWEST_WALKERS = 4  # ArviZ's ESS copes with fewer that are interleaved.
_MOST_INSPECTED = 10  # Variables that are tested for swapped axes.
_MOST_DIGITS = 10  # Past this, rounding is the business of double precision.
_LEAST_ROUNDED_INTEGER = 1000  # No sampler prints under four digits, so a smaller integer is exact.
_SAMPLE_SIZE = 500  # Values that are searched for digits.
_SMALLEST, _LARGEST = 1e-290, 1e290  # Values in between can be scaled by powers of ten without overflow.
_SCALING_ERROR = 4e-15  # The relative error that such scaling may leave.


def refuse_if_swapped(arrays: Arrays) -> None:
    """Raise if arrays seem to be shaped (draw, chain, ...), and not (chain, draw, ...).

    Steps that were taken for chains would pass for independent, and every error would look too large.
    """
    for name, values in islice(arrays.items(), _MOST_INSPECTED):
        chains, draws = values.shape[:2]
        if chains < _FEWEST_STEPS or not values.size:
            return
        has_many_short_chains = draws < _FEWEST_STEPS <= chains / 2
        if has_many_short_chains or _is_correlated_across_chains(values.reshape(chains, draws, -1)[..., 0]):
            raise BothwaysError(
                f"the draws of {name} have shape {values.shape}, read as {chains:,} chains, "
                "and their axes look swapped; pass draws.swapaxes(0, 1), or an emcee sampler itself"
            )


def _is_correlated_across_chains(values: np.ndarray) -> bool:
    """Return whether values, shaped (chain, draw), are more like the next chain's than the next draw's."""
    is_high = np.where(values > np.median(values), 1.0, 0.0)
    z = (is_high - is_high.mean()) / (is_high.std() or 1)
    across = np.mean(z[1:] * z[:-1])
    along = np.mean(z[:, 1:] * z[:, :-1])
    return bool(across > max(along, 0) + _SURE_Z / math.sqrt(z.size) and across > _LEAST_CORRELATION)


def separate_walkers(draws: Draws) -> Draws:
    """Return one chain as several walkers, if its rows take them in turn as emcee's flat chain does.

    Such draws would pass for independent, since each is unlike the next few. They show themselves by a peak
    in the autocovariance, at a lag of the number of walkers.
    """
    if draws.shape[0] > 1 or draws.log_weights is not None or draws.count < _FEWEST_WALKERS * _FEWEST_STEPS:
        return draws
    scalars = (values.reshape(draws.count, -1)[:, 0] for values in draws.posterior.values() if values.size)
    series = next(scalars, np.zeros(draws.count))
    is_high = 1.0 * (series > np.median(series))
    spectrum = np.abs(np.fft.rfft(is_high - is_high.mean(), 2 * draws.count)) ** 2
    autocovariance = np.fft.irfft(spectrum)[: draws.count // _FEWEST_STEPS + 1]
    walkers = 1 + int(autocovariance[1:].argmax())
    lead = autocovariance[walkers] - np.abs(autocovariance[1:walkers]).max(initial=0)
    least_lead = autocovariance[0] * max(_LEAST_CORRELATION, _SURE_Z / math.sqrt(draws.count))
    if walkers < _FEWEST_WALKERS or not lead > least_lead:
        return draws
    rows = np.arange(draws.count % walkers, draws.count).reshape(-1, walkers).T

    def by_walker(arrays: Arrays) -> Arrays:
        return {name: values[0, rows] for name, values in arrays.items()}

    return replace(
        draws,
        posterior=by_walker(draws.posterior),
        predicted=by_walker(draws.predicted),
        stats=by_walker(draws.stats),
        ensemble=True,
        notes=(*draws.notes, f"The rows take {walkers:,} walkers in turn, and were sorted into them."),
    )


def align(name: str, values: np.ndarray, source: Coords, model: Coords) -> np.ndarray:
    """Return a variable's draws, shaped (chain, draw, ...), with their axes and labels in the model's order.

    An axis that shares no label with the model's is left as it is. One that shares only some is refused,
    unless its labels are mere positions.
    """
    dims = list(source.dims.get(name, ()))
    model_dims = list(model.dims.get(name, ()))
    if not len(dims) == len(model_dims) == values.ndim - 2:
        return values
    if dims != model_dims and set(dims) == set(model_dims) and len(set(model_dims)) == len(model_dims):
        values = values.transpose(0, 1, *(2 + dims.index(dim) for dim in model_dims))
        dims = model_dims
    for axis, (dim, model_dim) in enumerate(zip(dims, model_dims, strict=True), 2):
        labels = _as_text(source.labels.get(dim or "", ()))
        model_labels = _as_text(model.labels.get(model_dim or "", ()))
        are_positions = labels in (_as_text(range(len(labels))), _as_text(range(1, len(labels) + 1)))
        if (
            labels == model_labels
            or set(labels).isdisjoint(model_labels)
            or (are_positions and dim != model_dim)
        ):
            continue
        if sorted(labels) == sorted(model_labels) and len(set(model_labels)) == len(model_labels):
            places = {label: i for i, label in enumerate(labels)}
            values = values.take([places[label] for label in model_labels], axis)
        elif not are_positions:
            raise BothwaysError(
                f"the draws of {name} are for {listing(labels)}, "
                f"but the model's {model_dim} is {listing(model_labels)}"
            )
    return values


def _as_text(labels: Sequence[Hashable]) -> list[str]:
    return list(map(str, labels))


def print_precision_of(values: np.ndarray) -> PrintPrecision | None:
    """Return the precision to which a variable's draws were printed or stored, or None if it is a double's.

    >>> precision = print_precision_of(np.array([[61.91, 7.003, 1204.0]]))
    >>> precision.digits, precision.decimals
    (4, 3)
    """
    if values.dtype.kind != "f" or not values.size:
        return None
    places = np.linspace(0, values.size - 1, min(values.size, _SAMPLE_SIZE)).astype(int)
    sample = values.flat[places].astype(float)
    sample = sample[(np.abs(sample) > _SMALLEST) & (np.abs(sample) < _LARGEST)]
    if not len(sample) or ((sample % 1 == 0).all() and np.abs(sample).max() < _LEAST_ROUNDED_INTEGER):
        return None
    exponents = np.floor(np.log10(np.abs(sample)))
    # Row k has k + 1 digits before the point, so it is an integer if the value has no more digits than that.
    scaled = sample / 10.0**exponents * 10.0 ** np.arange(_MOST_DIGITS)[:, None]
    is_integer = np.abs(scaled - scaled.round()) <= _SCALING_ERROR * np.abs(scaled)
    if is_integer[-1].all():
        digits = is_integer.argmax(axis=0) + 1
        return PrintPrecision(int(digits.max()), int((digits - 1 - exponents).max()))
    for dtype, significant_digits in ((np.float16, 3), (np.float32, 7)):
        if (sample.astype(dtype) == sample).all():
            return PrintPrecision(significant_digits)
    return None
