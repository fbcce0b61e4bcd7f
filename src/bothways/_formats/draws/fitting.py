"""A source's variables as an answer needs them: by its names, in its shapes, with states as indices."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from bothways._core.draws import Coords, Draws, Grain, Variable
from bothways._core.errors import BothwaysError, listing
from bothways._formats.draws import arrays, states

Wanted = Mapping[str, Variable]

_POWERS = {"variance": 1, "sd": 0.5, "precision": -1}  # Each scale, as a power of the variance.


def fitted(draws: Draws, wanted: Wanted, model: Coords) -> Draws:
    """The draws that ``reading.load`` gave, checked against what is wanted."""
    found, notes, dims = dict(draws.posterior), list(draws.notes), dict(draws.coords.dims)
    for name, variable in wanted.items():
        if variable.alias != name and variable.alias in found:
            found[name], dims[name] = found.pop(variable.alias), dims.get(variable.alias, ())
        if variable.predicted and name not in found and name in draws.predicted:
            found[name] = draws.predicted[name]
    print_precision = {n: arrays.grain_of(found[n]) for n, v in wanted.items() if n in found and not v.states}
    _convert_scales(found, wanted, print_precision, notes)
    for name, variable in wanted.items():
        if variable.required and name not in found:
            raise _lacking(name, found, wanted)
    indices, own = states.indexed(found, wanted, draws.sampler, notes), Coords(dims, draws.coords.labels)
    kept = {
        name: _shaped(name, arrays.aligned(name, indices.get(name, found[name]), own, model), variable)
        for name, variable in wanted.items()
        if name in found and variable.observed is None
    }
    others = {name: v for name, v in found.items() if name not in wanted and v.dtype.kind in "biuf"}
    if not draws.ensemble:
        arrays.refuse_if_swapped(kept or others)
    used = {name: along for name, along in {**dims, **model.dims}.items() if name in kept or name in others}
    draws = replace(
        draws,
        posterior={name: values for name, values in kept.items() if not wanted[name].predicted} | others,
        predicted={name: values for name, values in kept.items() if wanted[name].predicted},
        sampler="",
        print_precision={name: each for name, each in print_precision.items() if each},
        coords=Coords(used, {**own.labels, **model.labels}),
        notes=tuple(dict.fromkeys(notes)),
    )
    return arrays.unwoven(draws)


def _lacking(name: str, found: Iterable[str], wanted: Wanted) -> BothwaysError:
    needed = [other for other, variable in wanted.items() if variable.required]
    hint = ', such as {"sigma": "sd"} or {"tau": "precision"}' * (name in _POWERS)
    return BothwaysError(
        f"the draws lack a variable, {name!r}: they have {listing(found, 12)}, and the model has "
        f"{listing(needed, 12)}. Match them with names= (--name){hint}, or judge some with variables= "
        "(--variable)"
    )


def _convert_scales(
    found: dict[str, np.ndarray], wanted: Wanted, print_precision: dict[str, Grain | None], notes: list[str]
) -> None:
    """An sd, a variance or a precision stands in for either of the others."""
    spare = [
        name for name in _POWERS if name in found and name not in wanted and found[name].dtype.kind in "iuf"
    ]
    for name, other in zip((n for n in _POWERS if n in wanted and n not in found), spare, strict=False):
        if wanted[name].required:
            values = found.pop(other)
            # A negative scale stays negative, so that it is still seen to be outside the support.
            found[name] = np.sign(values) * np.abs(values, dtype=float) ** (_POWERS[name] / _POWERS[other])
            print_precision[name] = (own := arrays.grain_of(values)) and Grain(own.digits - 1)
            notes.append(f"The draws of {name} were computed from those of {other}.")


def _shaped(name: str, values: np.ndarray, variable: Variable) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise BothwaysError(
            f"the draws of {name} must be real numbers, not such as {str(values.flat[0])[:40]!r}"
        )
    shape = values.shape[2:] if variable.shape is None else variable.shape
    if values.shape[2:] != shape and not (math.prod(values.shape[2:]) == 1 == math.prod(shape)):
        raise BothwaysError(
            f"the draws of {name} have shape {values.shape}, but the answer needs (chain, draw) + {shape}"
        )
    return values.reshape(values.shape[:2] + shape)
