"""A model, together with the answer that its author derived."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from bothways._core.draws import Coords
from bothways._core.errors import BothwaysError, listing, unknown
from bothways._core.laws import Joint, Law, direction_law, grid_law, law_of
from bothways._core.marginals import Frozen, Table
from bothways._problems import events, values
from bothways._problems.bambi import pymc_model_of
from bothways._problems.frozen import FrozenDict, assign, read_only
from bothways._problems.network import Network
from bothways._problems.structure import mapping

MOMENTS = ("mean", "sd", "variance")
_SUM_LEEWAY = 1e-3  # In a table's total, beyond the rounding that is claimed.


def is_model(problem: object) -> bool:
    """Whether it is a ``pm.Model``. Asking imports no PyMC."""
    return hasattr(problem, "named_vars") and hasattr(problem, "free_RVs")


@dataclass(frozen=True, eq=False, repr=False)
class Claim:
    """A PyMC model or a bothways problem, and what is claimed about it. Give any of the parts.

    Parameters
    ----------
    model
        A ``pm.Model``, which is never changed, a Bambi model or a problem. For ``compare`` it may be None.
    posterior
        For each variable, a SciPy distribution of the variable's shape, or one for all its elements; a dict
        from states to probabilities, or a list of those of the states 0, 1, 2 and so on; or a grid, as a
        pair of points and heights. Under a tuple of names, a multivariate distribution of them all.
    log_density
        The joint log posterior density of the free variables on their natural scales. It takes a dict
        from name to value, and need not be normalised.
    log_evidence
        The log marginal likelihood.
    log_evidence_se
        Its standard error, if it is an estimate, as from SMC or nested sampling.
    predictive
        The distribution of a new observation, in any form that ``posterior`` takes. If the model observes
        several variables, a dict by name.
    predictive_data
        The values of some ``pm.Data`` at which the predictive is claimed, by name.
    moments
        For each variable, a dict with any of ``"mean"``, ``"sd"`` and ``"variance"``.
    conditionals
        For a variable or a tuple of them, a function from a dict of the free variables to its full
        conditional.
    probabilities
        For a network, a list of ``(event, probability)`` or ``(event, given, probability)``.
    digits, decimals
        How many significant digits, or decimal places, of the moments, probabilities and log evidence
        are claimed to be right.
    independent
        Claim also that the joint posterior is the product of the marginals.
    """

    model: Any
    posterior: Any = None
    _: KW_ONLY
    log_density: Callable[[Mapping[str, Any]], float] | None = None
    log_evidence: float | None = None
    log_evidence_se: float | None = None
    predictive: Any = None
    predictive_data: Any = None
    moments: Any = None
    conditionals: Any = None
    probabilities: Any = None
    digits: int | None = None
    decimals: int | None = None
    independent: bool = False
    _subject_id: int = field(init=False)  # Of the model as it was given. Bambi's may not pickle.
    _laws: Mapping[tuple[str, ...], Law] = field(init=False)
    _predictive_laws: Mapping[str, Law] = field(init=False)
    _events: Sequence[tuple[events.Event, events.Event, float]] = field(init=False)

    def __post_init__(self) -> None:
        if isinstance(self.model, Claim):
            raise BothwaysError("a Claim is about a PyMC model or a problem, not about another Claim")
        assign(self, _subject_id=id(self.model), model=pymc_model_of(self.model))
        if not (self.log_density is None or callable(self.log_density)):
            raise BothwaysError("log_density must be a function of a dict from variable name to value")
        if self.digits is not None and self.decimals is not None:
            raise BothwaysError("give digits or decimals, not both")
        for name, least in (("digits", 1), ("decimals", 0)):
            if getattr(self, name) is not None:
                values.whole(name, getattr(self, name), least=least, most=17)
        posterior, moments, conditionals, data = (
            mapping(name, {} if getattr(self, name) is None else getattr(self, name))
            for name in ("posterior", "moments", "conditionals", "predictive_data")
        )
        predictive = self._by_observation()
        assign(
            self,
            posterior=FrozenDict({key: _kept(given) for key, given in posterior.items()}),
            predictive=FrozenDict({name: _kept(given) for name, given in predictive.items()}),
            predictive_data=FrozenDict({name: self._new_data(name, value) for name, value in data.items()}),
            moments=FrozenDict({self._known(n): _checked_moments(n, m) for n, m in moments.items()}),
            conditionals=FrozenDict({key: self._conditional(key, f) for key, f in conditionals.items()}),
            _laws={self._block(key): self._law(self._block(key), given) for key, given in posterior.items()},
            _predictive_laws={name: self._law((name,), given) for name, given in predictive.items()},
            _events=[self._event(entry) for entry in self.probabilities or ()],
        )
        self._check_fit()
        if self.log_evidence_se is not None:
            if self.log_evidence is None:
                raise BothwaysError("log_evidence_se is the standard error of log_evidence; give that too")
            assign(self, log_evidence_se=values.scale("log_evidence_se", self.log_evidence_se))
        if self.log_evidence is not None:
            assign(self, log_evidence=values.number("log_evidence", self.log_evidence))
        elif not (posterior or moments or predictive or conditionals or self._events or self.log_density):
            raise BothwaysError("the claim is empty; give posterior, log_density, moments or predictive")

    def __repr__(self) -> str:
        if self.model is None:
            return "<Claim with no model>"
        return f"<Claim about {'a PyMC model' if self._is_pymc else repr(self.model).strip('<>')}>"

    @property
    def _is_pymc(self) -> bool:
        return is_model(self.model)

    @property
    def _coords(self) -> Coords:
        if not self._is_pymc:
            return Coords()
        coords, data = Coords.of_model(self.model), self.predictive_data if self.predictive else None
        return replace(coords, setting=replace(coords.setting, predictive_data=data))

    @property
    def _observed(self) -> list[str]:
        """PyMC 5 lists an observed variable again after it has drawn from the posterior predictive."""
        return list(dict.fromkeys(v.name for v in self.model.observed_RVs))

    @property
    def _rounded(self) -> bool:
        return self.digits is not None or self.decimals is not None

    def _rounding(self, value: np.ndarray) -> np.ndarray:
        """Half a unit in the last place that is claimed."""
        value = np.abs(np.asarray(value, dtype=float))
        if self.digits is None:
            return np.full_like(value, 0 if self.decimals is None else 0.5 * 10.0**-self.decimals)
        return 0.5 * 10 ** (np.floor(np.log10(np.where(value > 0, value, 1))) + 1 - self.digits)

    def _is_scalar(self, name: str) -> bool:
        return self._is_pymc and not self.model[name].ndim

    def _known(self, name: str) -> str:
        """The name, unless the model is known to lack it or to observe it."""
        if isinstance(self.model, Network):
            known, observed = list(self.model.states), list(self.model.evidence)
        elif self._is_pymc:
            observed = self._observed
            known = [v.name for v in (*self.model.free_RVs, *self.model.deterministics)] + observed
        elif isinstance(name, str):
            return name
        else:
            raise BothwaysError(f"claim: give each variable by its name, as text; got {name!r}")
        if name not in known:
            raise unknown("variable", name, known, where="claim")
        if name in observed:
            raise BothwaysError(f"claim: {name} is observed, so it has no posterior; leave it out")
        return name

    def _block(self, key: Any) -> tuple[str, ...]:
        names = tuple(map(self._known, key if isinstance(key, tuple) and key else [key]))
        if len(set(names)) < len(names):
            raise BothwaysError(f"claim: {key!r} names a variable twice")
        return names

    def _law(self, names: tuple[str, ...], given: Any) -> Law:
        name, variable = listing(names), self.model[names[0]] if self._is_pymc else None
        if isinstance(self.model, Network) and (len(names) > 1 or not isinstance(given, Mapping)):
            hint = "; a joint event goes in probabilities=" * (len(names) > 1)
            raise BothwaysError(f"claim: give {name} as a dict from state to probability{hint}")
        if hasattr(given, "iloc") and given.ndim == 1:
            given = given.to_dict()
        if (grid := _grid_in(given)) and (variable is None or "float" in variable.dtype):
            law = grid_law(name, *grid)
        elif isinstance(given, Mapping):
            table = {self._state(name, s): values.number(f"P({name}={s})", p) for s, p in given.items()}
            law = law_of(name, table)
        else:
            law = law_of(name, given)
        if len(names) > 1 and not isinstance(law, Joint):
            raise BothwaysError(
                f"claim: ({name}) needs a multivariate distribution, or else a law under each name"
            )
        if isinstance(law.marginal, Table):
            self._check_total(name, law.marginal, listed=isinstance(given, list | tuple | np.ndarray))
        family = law.marginal.source.dist.name if isinstance(law.marginal, Frozen) else ""
        angle = variable is not None and getattr(variable.owner.op, "name", "") == "vonmises"
        if family.startswith("vonmises") and angle:
            assert isinstance(law.marginal, Frozen)
            return (
                direction_law(law.marginal) if np.all(law.marginal.parameters.get("scale", 1) == 1) else law
            )
        if family == "vonmises":
            raise BothwaysError(f"claim: SciPy's vonmises repeats for ever; give {name} as a vonmises_line")
        return law

    def _check_total(self, name: str, table: Table, *, listed: bool) -> None:
        totals, leeway = table.chances.sum(axis=-1), self._rounding(table.chances).sum(axis=-1) + _SUM_LEEWAY
        complete = listed or (
            isinstance(self.model, Network) and len(table.values) == len(self.model.states[name])
        )
        if (wrong := (totals > 1 + leeway) | (complete & (totals < 1 - leeway))).any():
            hint = "; to list only some states, give a dict" * bool(listed and totals.max() < 1)
            raise BothwaysError(
                f"claim: the probabilities of {name} sum to {totals[wrong].flat[0]:.6g}, not 1{hint}"
            )

    def _state(self, name: str, state: Any) -> int:
        if isinstance(self.model, Network):
            if str(state) not in self.model.states[name]:
                raise unknown("state", state, self.model.states[name], where=f"claim: {name}")
            return self.model.states[name].index(str(state))
        if not isinstance(state, int | np.integer | np.bool_):
            hint = "; a mean or sd goes in moments=" if state in MOMENTS else ""
            raise BothwaysError(f"claim: the states of {name} are whole numbers, not {state!r}{hint}")
        return int(state)

    def _by_observation(self) -> Mapping[str, Any]:
        given = {} if self.predictive is None else self.predictive
        if isinstance(self.model, Network) and self.predictive:
            raise BothwaysError(
                "claim: a network has no predictive; give the posterior of an unobserved variable"
            )
        if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
            observed = self._observed if self._is_pymc else ["y_new"]
            if len(observed) != 1:
                raise BothwaysError("claim: give predictive as a dict, naming the variable to be predicted")
            given = {observed[0]: given}
        known = list(self.model.named_vars) if self._is_pymc else ["y_new"]
        for name in given:
            if name not in known and self.model is not None:
                raise unknown("variable", name, known, where="claim: predictive")
        return given

    def _new_data(self, name: str, value: Any) -> np.ndarray:
        if not (self._is_pymc and self.predictive is not None):
            raise BothwaysError("claim: predictive_data needs a PyMC model and a predictive")
        if name not in (known := [v.name for v in self.model.data_vars]):
            raise unknown("pm.Data", name, known, where="claim: predictive_data")
        return read_only(np.array(value))

    def _conditional(self, key: Any, function: Any) -> Callable[..., Any]:
        if self.model is None or isinstance(self.model, Network):
            raise BothwaysError("claim: conditionals need a PyMC model; build_model gives that of a network")
        if not callable(function):
            name = listing(self._block(key))
            raise BothwaysError(
                f"claim: give the conditional of {name} as a function of a dict of the free variables"
            )
        self._block(key)
        return function

    def _event(self, entry: Any) -> tuple[events.Event, events.Event, float]:
        if not (isinstance(self.model, Network) and isinstance(entry, tuple | list) and len(entry) in (2, 3)):
            raise BothwaysError(
                "claim: probabilities is for a network: "
                "a list of (event, probability) or (event, given, probability)"
            )
        if not 0 <= (chance := values.number("claim: a probability", entry[-1])) <= 1:
            raise BothwaysError(f"claim: a probability must lie between 0 and 1; got {chance:g}")
        given = events.parsed(entry[1] if len(entry) == 3 else None, self.model.states, argument="given")
        return events.parsed(entry[0], self.model.states), given, chance

    def _check_fit(self) -> None:
        """The parts must not contradict one another."""
        for name, moments in self.moments.items():
            shape, law = next(iter(moments.values())).shape, self._laws.get((name,))
            if law and law.shape not in ((), shape):
                raise BothwaysError(f"claim: the moments of {name} have shape {shape}, not {law.shape}")


def _kept(given: Any) -> Any:
    return FrozenDict(given) if isinstance(given, Mapping) else given


def _grid_in(given: Any) -> tuple[Any, Any] | None:
    """The points and the heights of a pair of them, or of a dict whose keys are floats."""
    if isinstance(given, Mapping) and given and all(isinstance(key, float) for key in given):
        return sorted(given), [given[key] for key in sorted(given)]
    if isinstance(given, tuple) and len(given) == 2 and all(np.ndim(part) == 1 for part in given):
        return given
    return None


def _checked_moments(name: str, given: Any) -> Mapping[str, np.ndarray]:
    if not isinstance(given, Mapping) or not given:
        raise BothwaysError(f'claim: give the moments of {name} as a dict, such as {{"mean": 0.45}}')
    for moment in given.keys() - set(MOMENTS):
        raise unknown("moment", moment, MOMENTS, where=f"claim: {name}")
    checked = {}
    for moment, value in given.items():
        where = f"claim: the {moment} of {name}"
        array = values.numbers(where, value, ndim=8).reshape(np.shape(value))
        checked[moment] = array if moment == "mean" else values.scales(where, array)
    if len({array.shape for array in checked.values()}) > 1:
        raise BothwaysError(f"claim: the moments of {name} differ in shape; give each the variable's shape")
    return FrozenDict(checked)
