"""The forms in which users write the parts of a ``Claim``, read and checked against its model.

Throughout, ``model`` is a PyMC model, a problem or None, and ``form`` is what the user wrote.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bothways._core.draws import Coords
from bothways._core.errors import BothwaysError, listing, unknown
from bothways._core.label_order import refuse_other_order
from bothways._core.laws import Joint, Law, direction_law, grid_law, law_of
from bothways._core.marginals import Frozen, Table
from bothways._problems import events, values
from bothways._problems.frozen import FrozenDict, read_only
from bothways._problems.network import Network
from bothways._problems.pymc_models import is_model, observed_names

MOMENTS = ("mean", "sd", "variance")
_SUM_LEEWAY = 1e-3  # How far a table's total may be from 1, beyond the rounding that is claimed.
_MAX_DIGITS = 17  # A double holds no more.
_MAX_MOMENT_AXES = 8


@dataclass(frozen=True)
class ClaimedRounding:
    """How many significant digits, or decimal places, of a claim's figures are said to be right."""

    digits: int | None
    decimals: int | None

    @property
    def is_stated(self) -> bool:
        """Whether the claim says that its figures are rounded."""
        return self.digits is not None or self.decimals is not None

    def __call__(self, figures: np.ndarray) -> np.ndarray:
        """Return half a unit in the last claimed place of each figure, or 0 if no rounding is stated."""
        sizes = np.abs(np.asarray(figures, dtype=float))
        if self.digits is None:
            return np.full_like(sizes, 0 if self.decimals is None else 0.5 * 10.0**-self.decimals)
        leading_place = np.floor(np.log10(np.where(sizes > 0, sizes, 1)))
        return 0.5 * 10 ** (leading_place + 1 - self.digits)


class ClaimedProbability(NamedTuple):
    """The claim that P(event | given) is ``probability``, in a network."""

    event: events.Event
    given: events.Event
    probability: float


def read_rounding(digits: int | None, decimals: int | None) -> ClaimedRounding:
    """Return the rounding that ``digits`` or ``decimals`` states. At most one of them may be given."""
    if digits is not None and decimals is not None:
        raise BothwaysError("give digits or decimals, not both")
    if digits is not None:
        values.integer("digits", digits, least=1, most=_MAX_DIGITS)
    if decimals is not None:
        values.integer("decimals", decimals, least=0, most=_MAX_DIGITS)
    return ClaimedRounding(digits, decimals)


def read_name(model: Any, name: str) -> str:
    """Return a variable's name, unless the model is known to lack the variable or to observe it."""
    if isinstance(model, Network):
        observed = list(model.evidence)
        known = list(model.states)
    elif is_model(model):
        observed = observed_names(model)
        known = [variable.name for variable in (*model.free_RVs, *model.deterministics)] + observed
    elif isinstance(name, str):
        return name
    else:
        raise BothwaysError(f"claim: give each variable by its name, as text; got {name!r}")
    if name not in known:
        raise unknown("variable", name, known, where="claim")
    if name in observed:
        raise BothwaysError(f"claim: {name} is observed, so it has no posterior; leave it out")
    return name


def read_names(model: Any, key: Any) -> tuple[str, ...]:
    """Return the variables in a key of ``posterior`` or ``conditionals``: a name, or a tuple of names."""
    listed = key if isinstance(key, tuple) and key else [key]
    names = tuple(read_name(model, name) for name in listed)
    if len(set(names)) < len(names):
        raise BothwaysError(f"claim: {key!r} names a variable twice")
    return names


def read_law(model: Any, names: tuple[str, ...], form: Any, rounding: ClaimedRounding) -> Law:
    """Return the law of some variables, from a SciPy distribution, a table of probabilities or a grid."""
    name = listing(names)
    variable = model[names[0]] if is_model(model) else None
    if isinstance(model, Network) and (len(names) > 1 or not isinstance(form, Mapping)):
        hint = "; a joint event goes in probabilities=" if len(names) > 1 else ""
        raise BothwaysError(f"claim: give {name} as a dict from state to probability{hint}")
    if hasattr(form, "iloc") and form.ndim == 1:  # A pandas Series.
        form = form.to_dict()

    grid = _grid_in(form)
    if grid and (variable is None or "float" in variable.dtype):
        law = grid_law(name, *grid)
    elif isinstance(form, Mapping):
        table = {
            _state_index(model, name, state): values.number(f"P({name}={state})", probability)
            for state, probability in form.items()
        }
        law = law_of(name, table)
    else:
        law = law_of(name, form)

    if len(names) > 1 and not isinstance(law, Joint):
        raise BothwaysError(
            f"claim: ({name}) needs a multivariate distribution, or else a law under each name"
        )
    if isinstance(law.marginal, Table):
        is_list = isinstance(form, list | tuple | np.ndarray)
        _check_total(model, name, law.marginal, rounding, is_list=is_list)
    return _wrapped_if_angle(name, law, variable)


def read_moments(name: str, form: Any) -> Mapping[str, np.ndarray]:
    """Return some of a variable's mean, sd and variance, as arrays of one shape."""
    if not isinstance(form, Mapping) or not form:
        raise BothwaysError(f'claim: give the moments of {name} as a dict, such as {{"mean": 0.45}}')
    if unknown_moments := form.keys() - set(MOMENTS):
        raise unknown("moment", unknown_moments.pop(), MOMENTS, where=f"claim: {name}")
    checked = {}
    for moment, value in form.items():
        where = f"claim: the {moment} of {name}"
        array = values.numbers(where, value, ndim=_MAX_MOMENT_AXES).reshape(np.shape(value))
        checked[moment] = array if moment == "mean" else values.scales(where, array)
    if len({array.shape for array in checked.values()}) > 1:
        raise BothwaysError(f"claim: the moments of {name} differ in shape; give each the variable's shape")
    return FrozenDict(checked)


def shape_of_moments(moments: Mapping[str, np.ndarray]) -> tuple[int, ...]:
    """Return the shape that all of a variable's claimed moments have."""
    return next(iter(moments.values())).shape


def predictive_by_name(model: Any, form: Any) -> Mapping[str, Any]:
    """Return the claimed predictive of each observed variable, still as it was written."""
    if form is None:
        return {}
    if isinstance(model, Network) and form:
        raise BothwaysError(
            "claim: a network has no predictive; give the posterior of an unobserved variable"
        )
    is_by_name = isinstance(form, Mapping) and all(isinstance(name, str) for name in form)
    if not is_by_name:
        observed = observed_names(model) if is_model(model) else ["y_new"]
        if len(observed) != 1:
            raise BothwaysError("claim: give predictive as a dict, naming the variable to be predicted")
        form = {observed[0]: form}
    known = list(model.named_vars) if is_model(model) else ["y_new"]
    for name in form:
        if name not in known and model is not None:
            raise unknown("variable", name, known, where="claim: predictive")
    return form


def read_predictive_data(
    model: Any, data: Mapping[str, Any], *, has_predictive: bool
) -> dict[str, np.ndarray]:
    """Return the new values of some ``pm.Data``, as read-only arrays."""
    if not data:
        return {}
    if not (is_model(model) and has_predictive):
        raise BothwaysError("claim: predictive_data needs a PyMC model and a predictive")
    known = [variable.name for variable in model.data_vars]
    for name in data:
        if name not in known:
            raise unknown("pm.Data", name, known, where="claim: predictive_data")
    refuse_other_order(Coords.of_model(model), [variable.name for variable in model.free_RVs], data)
    return {name: read_only(np.array(form)) for name, form in data.items()}


def read_conditional(model: Any, key: Any, form: Any) -> Callable[..., Any]:
    """Return the function that gives the full conditional of the variables in ``key``."""
    if model is None or isinstance(model, Network):
        raise BothwaysError("claim: conditionals need a PyMC model; build_model gives that of a network")
    names = read_names(model, key)
    if not callable(form):
        raise BothwaysError(
            f"claim: give the conditional of {listing(names)} as a function of a dict of the free variables"
        )
    return form


def read_probability(model: Any, form: Any) -> ClaimedProbability:
    """Return one entry of ``probabilities``: ``(event, probability)`` or ``(event, given, probability)``."""
    if not (isinstance(model, Network) and isinstance(form, tuple | list) and len(form) in (2, 3)):
        raise BothwaysError(
            "claim: probabilities is for a network: "
            "a list of (event, probability) or (event, given, probability)"
        )
    probability = values.number("claim: a probability", form[-1])
    if not 0 <= probability <= 1:
        raise BothwaysError(f"claim: a probability must lie between 0 and 1; got {probability:g}")
    condition = form[1] if len(form) == 3 else None
    given = events.parse_event(condition, model.states, argument="given")
    return ClaimedProbability(events.parse_event(form[0], model.states), given, probability)


def _grid_in(form: Any) -> tuple[Any, Any] | None:
    """Return the points and the heights in a pair of them, or in a dict whose keys are floats; else None."""
    if isinstance(form, Mapping) and form and all(isinstance(key, float) for key in form):
        return sorted(form), [form[key] for key in sorted(form)]
    if isinstance(form, tuple) and len(form) == 2 and all(np.ndim(part) == 1 for part in form):
        return form
    return None


def _state_index(model: Any, name: str, state: Any) -> int:
    """Return the number by which draws give a state: its place in a network, and otherwise itself."""
    if isinstance(model, Network):
        if str(state) not in model.states[name]:
            raise unknown("state", state, model.states[name], where=f"claim: {name}")
        return model.states[name].index(str(state))
    if not isinstance(state, int | np.integer | np.bool_):
        hint = "; a mean or sd goes in moments=" if state in MOMENTS else ""
        raise BothwaysError(f"claim: the states of {name} are whole numbers, not {state!r}{hint}")
    return int(state)


def _check_total(model: Any, name: str, table: Table, rounding: ClaimedRounding, *, is_list: bool) -> None:
    """Refuse probabilities that sum to more than 1, or to less if they are given for every state."""
    totals = table.chances.sum(axis=-1)
    leeway = rounding(table.chances).sum(axis=-1) + _SUM_LEEWAY
    has_every_state = is_list or (isinstance(model, Network) and len(table.values) == len(model.states[name]))
    is_wrong = (totals > 1 + leeway) | (has_every_state & (totals < 1 - leeway))
    if is_wrong.any():
        hint = "; to list only some states, give a dict" if is_list and totals.max() < 1 else ""
        raise BothwaysError(
            f"claim: the probabilities of {name} sum to {totals[is_wrong].flat[0]:.6g}, not 1{hint}"
        )


def _wrapped_if_angle(name: str, law: Law, variable: Any) -> Law:
    """Return a von Mises law as that of a direction, if the variable is an angle, and any other unchanged."""
    if not isinstance(law.marginal, Frozen):
        return law
    family = law.marginal.source.dist.name
    is_angle = variable is not None and getattr(variable.owner.op, "name", "") == "vonmises"
    if family.startswith("vonmises") and is_angle:
        is_unscaled = np.all(law.marginal.parameters.get("scale", 1) == 1)
        return direction_law(law.marginal) if is_unscaled else law
    if family == "vonmises":
        raise BothwaysError(f"claim: SciPy's vonmises repeats for ever; give {name} as a vonmises_line")
    return law
