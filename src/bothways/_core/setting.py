"""What a PyMC model's answer is for: its data, and what its intercepts mean.

Draws may have been made for other data, or with other intercepts, and this is what shows it.

A model is read through its attributes alone, so that PyMC need not be imported.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

BAMBI_ROWS = "__obs__"  # Bambi's name for the axis of the observations.
REWRITTEN_ROWS = "__row__"  # The same axis, once the model is in the variables that Bambi's fit returns.

_ZERO_MEAN = 1e-6  # As a share of a column's largest value. Centring large numbers leaves some rounding.


class Intercepts(Enum):
    """What a model's intercepts mean, where Bambi's output might mean another thing."""

    PLAIN = auto()  # Nothing is centred.
    CENTRED = auto()  # They go with centred predictors.
    BAMBI_BACKEND = auto()  # The same, in a model that Bambi wrote.
    UNCENTRED = auto()  # Bambi's model was rewritten, to give what its fit returns.


@dataclass(frozen=True)
class Mismatch:
    """How what some draws were made for differs from the model, or may.

    Attributes
    ----------
    settable
        The ``pm.Data`` that are on record with other values. The model's may have been set since.
    fixed
        The variables, observed as plain arrays, that are on record with other values.
    unrecorded
        The variables whose new observations read a ``pm.Data``, with no record of its value.
    may_be_shifted
        Whether Bambi's fit may have shifted the intercepts, while the model's go with centred predictors.
    is_overwritten
        Whether the record of the ``pm.Data`` that the posterior was fitted to has been written over.
    """

    settable: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()
    unrecorded: tuple[str, ...] = ()
    may_be_shifted: bool = False
    is_overwritten: bool = False


@dataclass(frozen=True)
class Setting:
    """The circumstances of an answer. By default there is no PyMC model, and nothing is known.

    Attributes
    ----------
    constant_data, observed_data
        The value of each ``pm.Data``, and of each observed variable that is given as an array.
    responses
        For each variable that is observed as a ``pm.Data``, the name of that.
    inputs
        For each observed variable and each ``Deterministic``, the other ``pm.Data`` that it depends on.
    predictive_data
        The values at which a predictive is claimed, where they are not the model's. None if none is claimed.
    """

    has_model: bool = False
    constant_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    observed_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    responses: Mapping[str, str] = field(default_factory=dict)
    inputs: Mapping[str, frozenset[str]] = field(default_factory=dict)
    predictive_data: Mapping[str, np.ndarray] | None = None
    intercepts: Intercepts = Intercepts.PLAIN

    @classmethod
    def of_model(cls, model: Any) -> "Setting":
        """Return the setting of a ``pm.Model``, as it stands. No array is copied."""
        observations = {v.name: _uncast(model.rvs_to_values.get(v, v)) for v in model.observed_RVs}
        constant = _arrays_of({v.name: v for v in model.data_vars})
        observed = _arrays_of(observations)
        responses = {name: v.name for name, v in observations.items() if v.name in constant}
        inputs = {name: data - {responses.get(name, "")} for name, data in _inputs_of(model).items()}
        intercepts = _intercepts_of(model, observed.values())
        return cls(True, constant, observed, responses, inputs, intercepts=intercepts)


def _inputs_of(model: Any) -> dict[str, frozenset[str]]:
    """Return the ``pm.Data`` among the ancestors of each observed variable and each ``Deterministic``."""
    data_names = {v: frozenset([v.name]) for v in model.data_vars}
    if not data_names:
        return {}
    for v in (*model.deterministics, *model.observed_RVs):
        data_names[v] = frozenset().union(
            *(data_names.get(leaf, ()) for leaf in _leaves([v], ends=data_names))
        )
    return {v.name: data_names[v] for v in (*model.deterministics, *model.observed_RVs)}


def _uncast(variable: Any) -> Any:
    """Return a variable as it was before PyMC changed its type."""
    while variable.owner and type(getattr(variable.owner.op, "scalar_op", None)).__name__ == "Cast":
        variable = variable.owner.inputs[0]
    return variable


def _arrays_of(variables: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return the numbers of those of some variables that are constant or shared."""
    arrays = {name: _array_of(variable) for name, variable in variables.items()}
    return {name: array for name, array in arrays.items() if array is not None}


def _array_of(variable: Any) -> np.ndarray | None:
    """Return the numbers of a constant or a shared variable, and None for anything else."""
    if variable.owner is not None:
        return None
    is_shared = hasattr(variable, "get_value")
    value = variable.get_value(borrow=True) if is_shared else getattr(variable, "data", None)
    return value if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else None


def _intercepts_of(model: Any, observed: Iterable[np.ndarray]) -> Intercepts:
    """Return what a model's intercepts mean, from Bambi's marks and from any centred predictors."""
    kinds = {BAMBI_ROWS: Intercepts.BAMBI_BACKEND, REWRITTEN_ROWS: Intercepts.UNCENTRED}
    kind = next((kind for dim, kind in kinds.items() if dim in model.coords), None)
    if kind is None and not any(v.name.endswith("Intercept") for v in model.free_RVs):
        return Intercepts.PLAIN
    row_counts = {array.shape[:1] for array in observed}
    arrays = map(_array_of, _leaves(model.observed_RVs))
    if any(array is not None and array.shape[:1] in row_counts and _is_centred(array) for array in arrays):
        return kind or Intercepts.CENTRED
    return Intercepts.PLAIN


def _leaves(outputs: list[Any], ends: Container[Any] = ()) -> Iterator[Any]:
    """Yield the ancestors of some graphs that have no inputs, or are among ``ends``, where the walk stops."""
    waiting, seen = list(outputs), set()
    while waiting:
        if (variable := waiting.pop()) not in seen:
            seen.add(variable)
            if variable.owner is None or variable in ends:
                yield variable
            else:
                waiting += variable.owner.inputs


def _is_centred(array: np.ndarray) -> bool:
    """Return whether an array, shaped (row, ...), varies about a mean of zero in every column."""
    if array.dtype.kind != "f" or not array.ndim or not array.any() or not np.isfinite(array).all():
        return False
    return bool((np.abs(array.mean(axis=0)) <= _ZERO_MEAN * np.abs(array).max(axis=0)).all())
