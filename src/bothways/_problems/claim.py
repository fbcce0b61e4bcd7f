"""A model, together with the answer that its author derived.

Users hold a ``Claim``. The rest of the package gets its parts, read into one form, from ``validated``.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from bothways._core.draws import Coords
from bothways._core.errors import BothwaysError
from bothways._core.laws import Law
from bothways._problems import claim_forms as forms
from bothways._problems import values
from bothways._problems.bambi import pymc_model_of
from bothways._problems.claim_forms import ClaimedProbability, ClaimedRounding
from bothways._problems.frozen import FrozenDict, assign
from bothways._problems.pymc_models import is_model
from bothways._problems.structure import mapping


@dataclass(frozen=True, eq=False, kw_only=True)
class ValidatedClaim:
    """The parts of a claim that users may write in several ways, each in the one form that tests take.

    Attributes
    ----------
    model
        The claim's PyMC model or problem, or None.
    subject_id
        The ``id`` of the model as it was given. A Bambi model is not kept, since it may not pickle.
    laws
        The posterior law of each variable, or tuple of variables, keyed by a tuple of names.
    predictive_laws
        The law of each new observation, by name.
    predictive_data
        The values of the ``pm.Data`` at which those are claimed; None if there is no predictive.
    probabilities
        What is claimed of events in a network.
    rounding
        How far each figure may be from the truth.
    """

    model: Any
    subject_id: int
    laws: Mapping[tuple[str, ...], Law]
    predictive_laws: Mapping[str, Law]
    predictive_data: Mapping[str, Any] | None
    probabilities: Sequence[ClaimedProbability]
    rounding: ClaimedRounding

    @property
    def coords(self) -> Coords:
        """The model's labels and data. They are read afresh, since its owner may have set new data."""
        if not is_model(self.model):
            return Coords()
        coords = Coords.of_model(self.model)
        return replace(coords, setting=replace(coords.setting, predictive_data=self.predictive_data))

    def is_scalar(self, name: str) -> bool:
        """Return whether a variable is known to be a scalar, which only a PyMC model can say."""
        return is_model(self.model) and not self.model[name].ndim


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

    Raises
    ------
    BothwaysError
        If the claim is empty or malformed, or names a variable that the model is known to lack or to observe.
        Whether it is true is not tested here: give it to ``check``, ``check_density`` or ``compare``.

    Examples
    --------
    Seven successes in ten trials, under a uniform prior, leave a Beta(8, 4) posterior:

    >>> import bothways as bw
    >>> from scipy import stats
    >>> problem = bw.BetaBinomial(7, 10)
    >>> bw.Claim(problem, posterior={"p": stats.beta(8, 4)})
    <Claim about BetaBinomial: 1 observation>

    A figure that was copied from a book is claimed only to its printed digits:

    >>> claim = bw.Claim(problem, moments={"p": {"mean": 0.667}}, digits=3)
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
    _validated: ValidatedClaim = field(init=False)

    def __post_init__(self) -> None:
        if isinstance(self.model, Claim):
            raise BothwaysError("a Claim is about a PyMC model or a problem, not about another Claim")
        subject_id = id(self.model)
        assign(self, model=pymc_model_of(self.model))
        if not (self.log_density is None or callable(self.log_density)):
            raise BothwaysError("log_density must be a function of a dict from variable name to value")
        rounding = forms.read_rounding(self.digits, self.decimals)
        _freeze_dicts(self)
        assign(self, _validated=_read_laws(self, subject_id, rounding))
        _check_shapes(self)
        _check_log_evidence(self)
        if _is_empty(self):
            raise BothwaysError("the claim is empty; give posterior, log_density, moments or predictive")

    def __repr__(self) -> str:
        if self.model is None:
            return "<Claim with no model>"
        subject = "a PyMC model" if is_model(self.model) else repr(self.model).strip("<>")
        return f"<Claim about {subject}>"


def validated(claim: Claim) -> ValidatedClaim:
    """Return a claim's laws, probabilities and rounding, as they were read when it was made."""
    return claim._validated


def _freeze_dicts(claim: Claim) -> None:
    """Replace each part that goes by variable with a checked, read-only dict, empty if it was left out."""
    model = claim.model
    posterior = _as_dict("posterior", claim.posterior)
    moments = _as_dict("moments", claim.moments)
    conditionals = _as_dict("conditionals", claim.conditionals)
    new_data = _as_dict("predictive_data", claim.predictive_data)
    predictive = forms.predictive_by_name(model, claim.predictive)

    new_data = forms.read_predictive_data(model, new_data, has_predictive=claim.predictive is not None)
    moments = {forms.read_name(model, name): forms.read_moments(name, form) for name, form in moments.items()}
    conditionals = {key: forms.read_conditional(model, key, form) for key, form in conditionals.items()}
    assign(
        claim,
        posterior=FrozenDict({key: _frozen(form) for key, form in posterior.items()}),
        predictive=FrozenDict({name: _frozen(form) for name, form in predictive.items()}),
        predictive_data=FrozenDict(new_data),
        moments=FrozenDict(moments),
        conditionals=FrozenDict(conditionals),
    )


def _read_laws(claim: Claim, subject_id: int, rounding: ClaimedRounding) -> ValidatedClaim:
    """Return the validated form of a claim whose dicts have been frozen."""
    model = claim.model
    laws = {}
    for key, form in claim.posterior.items():
        names = forms.read_names(model, key)
        laws[names] = forms.read_law(model, names, form, rounding)
    return ValidatedClaim(
        model=model,
        subject_id=subject_id,
        laws=laws,
        predictive_laws={
            name: forms.read_law(model, (name,), form, rounding) for name, form in claim.predictive.items()
        },
        predictive_data=claim.predictive_data if claim.predictive else None,
        probabilities=[forms.read_probability(model, form) for form in claim.probabilities or ()],
        rounding=rounding,
    )


def _check_shapes(claim: Claim) -> None:
    """Refuse moments that differ in shape from the law that is claimed for the same variable."""
    for name, moments in claim.moments.items():
        shape = forms.shape_of_moments(moments)
        law = validated(claim).laws.get((name,))
        if law and law.shape not in ((), shape):
            raise BothwaysError(f"claim: the moments of {name} have shape {shape}, not {law.shape}")


def _check_log_evidence(claim: Claim) -> None:
    """Check the log evidence and its standard error, and store them as floats."""
    if claim.log_evidence_se is not None:
        if claim.log_evidence is None:
            raise BothwaysError("log_evidence_se is the standard error of log_evidence; give that too")
        assign(claim, log_evidence_se=values.scale("log_evidence_se", claim.log_evidence_se))
    if claim.log_evidence is not None:
        assign(claim, log_evidence=values.number("log_evidence", claim.log_evidence))


def _is_empty(claim: Claim) -> bool:
    """Return whether nothing at all is claimed."""
    parts = claim.posterior, claim.moments, claim.predictive, claim.conditionals, claim.log_density
    return claim.log_evidence is None and not any(parts) and not validated(claim).probabilities


def _as_dict(argument: str, form: Any) -> Mapping[Any, Any]:
    """Return an argument that goes by variable name, or an empty dict for None. Anything else is refused."""
    return mapping(argument, {} if form is None else form)


def _frozen(form: Any) -> Any:
    """Return a read-only copy of a dict, and any other form unchanged."""
    return FrozenDict(form) if isinstance(form, Mapping) else form
