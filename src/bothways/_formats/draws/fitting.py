"""Fitting draws to an answer: its names, its shapes, its order of labels, and states as indices."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bothways._core.draws import Coords, Draws, PrintPrecision, Variable
from bothways._core.errors import BothwaysError, listing
from bothways._formats.draws import arrays, states
from bothways._formats.draws.raw import Wanted
from bothways._formats.errors import MAX_QUOTED

_POWERS = {"variance": 1, "sd": 0.5, "precision": -1}  # Each scale, as a power of the variance.
_MOST_LISTED = 12  # Variables that a message names.


def fit_to_answer(draws: Draws, wanted: Wanted, model: Coords) -> Draws:
    """Return draws from ``reading.load`` in the form that is ``wanted``, or raise if they do not fit it.

    Their axes and labels are put in the order of the ``model``. Numeric variables that nobody wants are kept.
    """
    available = dict(draws.posterior)
    dims = dict(draws.coords.dims)
    notes = list(draws.notes)
    for name, variable in wanted.items():
        if variable.alias != name and variable.alias in available:
            available[name] = available.pop(variable.alias)
            dims[name] = dims.get(variable.alias, ())
        if variable.predicted and name not in available and name in draws.predicted:
            available[name] = draws.predicted[name]
    print_precision = {
        name: arrays.print_precision_of(available[name])
        for name, variable in wanted.items()
        if name in available and not variable.states
    }
    _convert_scales(available, wanted, print_precision, notes)
    for name, variable in wanted.items():
        if variable.required and name not in available:
            raise _missing_variable_error(name, available, wanted)
    indices = states.state_indices(available, wanted, draws.sampler, notes)
    source_coords = Coords(dims, draws.coords.labels)
    kept = {}
    for name, variable in wanted.items():
        if name in available and variable.observed is None:
            aligned = arrays.align(name, indices.get(name, available[name]), source_coords, model)
            kept[name] = _in_wanted_shape(name, aligned, variable)
    others = {
        name: values
        for name, values in available.items()
        if name not in wanted and values.dtype.kind in "biuf"
    }
    if not draws.ensemble:
        arrays.refuse_if_swapped(kept or others)
    used_dims = {
        name: along for name, along in {**dims, **model.dims}.items() if name in kept or name in others
    }
    draws = replace(
        draws,
        posterior={name: values for name, values in kept.items() if not wanted[name].predicted} | others,
        predicted={name: values for name, values in kept.items() if wanted[name].predicted},
        sampler="",
        print_precision={name: precision for name, precision in print_precision.items() if precision},
        coords=Coords(used_dims, {**source_coords.labels, **model.labels}),
        notes=tuple(dict.fromkeys(notes)),
    )
    return arrays.separate_walkers(draws)


def _missing_variable_error(name: str, available: Iterable[str], wanted: Wanted) -> BothwaysError:
    needed = [other for other, variable in wanted.items() if variable.required]
    hint = ', such as {"sigma": "sd"} or {"tau": "precision"}' if name in _POWERS else ""
    return BothwaysError(
        f"the draws lack a variable, {name!r}: they have {listing(available, _MOST_LISTED)}, "
        f"and the model has {listing(needed, _MOST_LISTED)}. Match them with names= (--name){hint}, "
        "or judge some with variables= (--variable)"
    )


def _convert_scales(
    available: dict[str, np.ndarray],
    wanted: Wanted,
    print_precision: dict[str, PrintPrecision | None],
    notes: list[str],
) -> None:
    """Compute a missing sd, variance or precision from another of the three, changing the dicts in place."""
    spare = [
        name
        for name in _POWERS
        if name in available and name not in wanted and available[name].dtype.kind in "iuf"
    ]
    missing = [name for name in _POWERS if name in wanted and name not in available]
    for name, other in zip(missing, spare, strict=False):
        if wanted[name].required:
            values = available.pop(other)
            # A negative scale stays negative, so that it is still seen to be outside the support.
            available[name] = np.sign(values) * np.abs(values, dtype=float) ** (
                _POWERS[name] / _POWERS[other]
            )
            # Taking a power may cost a digit.
            precision = arrays.print_precision_of(values)
            print_precision[name] = PrintPrecision(precision.digits - 1) if precision else None
            notes.append(f"The draws of {name} were computed from those of {other}.")


def _in_wanted_shape(name: str, values: np.ndarray, variable: Variable) -> np.ndarray:
    """Return a variable's draws shaped (chain, draw, *shape), or raise if they are not such numbers."""
    if values.dtype.kind not in "biuf":
        raise BothwaysError(
            f"the draws of {name} must be real numbers, not such as {str(values.flat[0])[:MAX_QUOTED]!r}"
        )
    shape = values.shape[2:] if variable.shape is None else variable.shape
    are_both_single = math.prod(values.shape[2:]) == 1 and math.prod(shape) == 1
    if values.shape[2:] != shape and not are_both_single:
        raise BothwaysError(
            f"the draws of {name} have shape {values.shape}, but the answer needs (chain, draw) + {shape}"
        )
    return values.reshape(values.shape[:2] + shape)
