"""A third opinion: what ``solve`` gives for the problem that a claim is about.

``Reference`` seeks that answer, and the ``same_`` functions hold a claim's figures to it. They take a
``Rounding``, which says how far each claimed figure may be from the truth, or 0 if the claim is silent.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from bothways._assertions.laws.marginals import Rounding
from bothways._assertions.laws.quantiles import LEVELS
from bothways._assertions.plan import SOLVING_TIME, CheckOptions
from bothways._core.assertion import Outcome, Status, Untestable
from bothways._core.draws import Draws
from bothways._core.errors import BothwaysError, ImpossibleEvidence, OutOfTime
from bothways._core.laws import Law, law_of
from bothways._core.marginal import Marginal
from bothways._core.marginals import Table, flat_marginal
from bothways._core.quantities import LEAST_SD
from bothways._exact.interface import model_view
from bothways._exact.solve import solve
from bothways._judge import diagnosis
from bothways._problems.pymc_models import is_model

# The share of max_seconds that solving a PyMC model is worth: if the draws can test the claim about as well,
# and if they cannot. It is turned into counted work, so that the answer is the same on a busy machine.
BRIEF = 1 / 24
PATIENT = 1 / 4
_WORK_PER_SECOND = 4.5e7  # As the solver counts it, on one idle core.
_LEAST_WORK = 5 * _WORK_PER_SECOND  # What even a brief attempt gets, if a patient one would.
_COARSE = 1e-3  # In sds, or in probability. An answer with more error confirms no figure finer than itself.
_LEAST_ERROR = 1e-6  # In sds, or in probability. A user's own arithmetic is allowed this much.
_MOST_TYPED_ERROR = 0.02  # In sds: how far a short figure may be rounded, if the claim does not say.
_NEAR_MISS = 0.05  # A figure that is off by less than this share of the truth may only have been rounded.
_TINY = 1e-300  # Keeps an allowance above zero.
# About so many draws are searched for mass that solve missed. A share under the second figure is let pass.
_SEARCHED_DRAWS = 2000
_LEAST_MISSED_SHARE = 0.005
_CONFIRMED = Outcome(Status.CONFIRMED, "the claim is what solve gives")


@dataclass(frozen=True)
class Reference:
    """A problem's exact answer, sought when it is first needed. Without one, methods raise ``Untestable``.

    They take the draws, since an answer is no reference if the draws found mass that it lacks.

    Attributes
    ----------
    problem
        Returns the problem to solve.
    patience
        The share of ``options.max_seconds`` that solving a PyMC model is worth.
    """

    problem: Callable[[], object]
    options: CheckOptions
    patience: float = PATIENT

    def exact(self, draws: Draws) -> Any:
        """Return what ``solve`` returned."""
        answer = self._answer_or_refusal
        if isinstance(answer, Outcome):
            raise Untestable(f"solve has no answer ({answer.cause})", answer.advice, answer.status)
        if is_model(self.problem()) and has_missed_mass(answer, draws):
            raise Untestable("the draws found mass that solve's quadrature missed")
        return answer

    def marginal(self, name: str, draws: Draws) -> Marginal:
        """Return a variable's exact marginal. Raise if its draws have another number of elements."""
        with refusals_as_untestable():
            law = self.exact(draws).posterior.get(name)
        if isinstance(law, Mapping) and all(isinstance(state, str) for state in law):
            law = list(law.values())  # A network's draws hold the indices of its states.
        marginal = None if law is None else law_of(name, law).marginal
        if marginal is None:
            raise Untestable("solve does not give it")
        if name in draws.posterior:
            shape = draws.posterior[name].shape[2:]
            if math.prod(shape) != math.prod(marginal.shape):
                raise BothwaysError(
                    f"each draw of {name} has shape {shape}, but the variable has shape {marginal.shape}"
                )
        return marginal

    def predictive(self, name: str, data: Mapping[str, np.ndarray], draws: Draws) -> Marginal:
        """Return the marginal of a new observation. For a PyMC model it is taken at any new ``data``."""
        exact = self.exact(draws)
        if not hasattr(exact, "predictive"):
            raise Untestable("solve does not give it")
        with refusals_as_untestable():
            law = exact.predictive(name, data or None) if is_model(self.problem()) else exact.predictive()
            return cast(Marginal, law_of(name, law).marginal)

    def log_evidence(self, draws: Draws) -> tuple[float, float]:
        """Return the log evidence, and a bound on its error that includes rounding."""
        exact = self.exact(draws)
        with refusals_as_untestable():
            log_evidence = exact.log_evidence
        if log_evidence is None:
            raise Untestable("solve finds none, as under an improper prior")
        return log_evidence, exact.log_evidence_error + 1e-12 * abs(log_evidence)

    @cached_property
    def _answer_or_refusal(self) -> Any:
        """The exact answer, or the ``Outcome`` that says why there is none. Either is sought only once."""
        problem = self.problem()
        limits = dict(self.options.solve_options)
        if is_model(problem):
            all_work = _WORK_PER_SECOND * self.options.max_seconds
            least_work = min(_LEAST_WORK, PATIENT * all_work)
            limits |= {
                "max_seconds": SOLVING_TIME * self.options.max_seconds,
                "max_work": max(self.patience * all_work, least_work),
                "progressbar": False,
            }
        try:
            with refusals_as_untestable():
                return solve(problem, **limits)
        except Untestable as untestable:
            return untestable.outcome


@contextmanager
def refusals_as_untestable() -> Iterator[None]:
    """Turn a refusal by the exact side into ``Untestable``. Impossible evidence stays an error."""
    try:
        yield
    except ImpossibleEvidence:
        raise
    except OutOfTime:  # The verdict must not be one that a quicker machine would have overturned.
        raise Untestable("time ran out in solving", "Raise max_seconds.", Status.UNDECIDED) from None
    except BothwaysError as refusal:
        first_clause = str(refusal).split(". ")[0].split("; ")[0]  # The report has no room for the rest.
        raise Untestable(first_clause) from None


def has_missed_mass(exact: Any, draws: Draws) -> bool:
    """Return whether more draws lie where a PyMC model's answer has no mass than its stated error allows.

    It is False unless there are finite draws of every free variable.
    """
    view = model_view(exact)
    if not (view.free and all(np.isfinite(draws.posterior.get(name, np.nan)).all() for name in view.free)):
        return False
    stride = 1 + draws.count // _SEARCHED_DRAWS
    points = {}
    for name in view.free:
        values = draws.posterior[name]
        points[name] = values.reshape(-1, *values.shape[2:])[::stride]
    with refusals_as_untestable():
        is_missed = view.is_missed(points)
    return bool(np.mean(is_missed) > max(_LEAST_MISSED_SHARE, 3 * exact.error))


def same_law(
    law: Law,
    exact: Marginal,
    labels_for: Callable[[int], Sequence[str]],
    rounding: Rounding,
    states: Sequence[str] = (),
) -> Outcome:
    """Hold a claimed marginal to the exact one: a table by its entries, and any other by its quantiles.

    ``labels_for`` takes a number of elements and labels them. ``states`` labels a network variable's values.
    """
    assert law.marginal
    size = max(math.prod(law.shape), math.prod(exact.shape))
    if math.prod(law.shape) not in (1, size):
        raise Untestable("solve gives it in another shape")
    claimed, true = flat_marginal(law.marginal, size), flat_marginal(exact, size)
    labels = labels_for(size)
    if isinstance(claimed, Table):
        return _same_table(claimed, true, exact.error, labels, rounding, states)
    if claimed.discrete != true.discrete:
        raise Untestable("only one of them is discrete")

    # These arrays are shaped (level, element). Rounding moves a continuous law along its axis, and changes a
    # discrete law's probabilities.
    quantiles = true.ppf(LEVELS[:, None])
    chances = true.cdf(quantiles)
    leeway = 0 if true.discrete else 2 * rounding(quantiles) + 16 * np.spacing(np.abs(quantiles)) + _TINY
    nearest_claimed = np.clip(chances, claimed.cdf(quantiles - leeway), claimed.cdf(quantiles + leeway))
    allowed = np.full_like(chances, _LEAST_ERROR + 2 * exact.error + law.step)
    if true.discrete:
        allowed = allowed + rounding(chances)

    def event(level: int, element: int) -> str:
        return f"P({labels[element]} ≤ {quantiles[level, element]:.6g})"

    outcome = _same_figures(event, nearest_claimed, chances, allowed)
    if outcome.status == Status.CONTRADICTED:
        worst = np.abs(nearest_claimed - chances).max(axis=0).argmax(keepdims=True)
        misfit = diagnosis.from_answer(labels[worst[0]], claimed.elements(worst), true.elements(worst))
        return replace(outcome, misfit=misfit)
    return _unless_coarse(outcome, exact.error, law.step)


def _same_table(
    claimed: Table,
    true: Marginal,
    error: float,
    labels: Sequence[str],
    rounding: Rounding,
    states: Sequence[str],
) -> Outcome:
    """Hold each entry of a claimed table to the exact probability, which is good to ``error``."""
    chances = np.exp(true.log_density(claimed.values[:, None])).T  # Shaped (element, value).
    sds = np.sqrt(chances * (1 - chances)).clip(LEAST_SD)
    allowed = _allowed_error(claimed.chances, rounding, sds)
    value_labels = [states[int(value)] if states else f"{value:g}" for value in claimed.values]

    def event(element: int, value: int) -> str:
        return f"P({labels[element]}={value_labels[value]})"

    outcome = _same_figures(event, claimed.chances, chances, allowed + error)
    return _unless_coarse(outcome, error, allowed.min())


def same_moments(
    moments: Mapping[str, np.ndarray], exact: Marginal, labels: Sequence[str], rounding: Rounding
) -> Outcome:
    """Hold a variable's claimed "mean", "sd" or "variance" to the exact one, for each labelled element."""
    if len(labels) != math.prod(exact.shape):
        raise Untestable("solve gives it in another shape")
    variance = np.ravel(exact.var())
    half_spread = np.ravel(exact.ppf(0.84) - exact.ppf(0.16)) / 2  # It stands in for an infinite sd.
    sd = np.where(np.isfinite(variance), np.sqrt(variance), half_spread)
    # Each moment's true value, and the unit of its errors. An sd off by a share e puts the variance 2e off.
    truths = {
        "mean": (np.ravel(exact.mean()), sd),
        "sd": (np.sqrt(variance), sd),
        "variance": (variance, 2 * variance),
    }
    finest_claim = math.inf
    for moment, claimed in moments.items():
        true, unit = truths[moment]
        if not np.isfinite(true).all():
            label = labels[int(np.isfinite(true).argmin())]
            cause = f"solve finds no {moment} of {label}: its tails are too heavy"
            raise Untestable(cause, "Claim its distribution instead.", Status.UNDECIDED)
        claimed_to = _allowed_error(claimed.ravel(), rounding, unit)
        allowed = claimed_to + exact.error * unit + 1e-13 * np.abs(true)
        finest_claim = min(finest_claim, (claimed_to / unit).min())
        subjects = [f"the {moment} of {label}" for label in labels]
        outcome = _same_figures(subjects.__getitem__, claimed.ravel(), true, allowed)
        if outcome.status != Status.CONFIRMED:
            return outcome
    return _unless_coarse(_CONFIRMED, exact.error, finest_claim)


def same_chance(label: str, claimed: float, true: float, rounding: Rounding) -> Outcome:
    """Hold one claimed probability to the exact one."""
    sd = max(math.sqrt(true * (1 - true)), LEAST_SD)
    allowed = _allowed_error(np.array([claimed]), rounding, np.array([sd]))
    return _same_figures(lambda _: label, np.array([claimed]), np.array([true]), allowed)


def _same_figures(
    label_at: Callable[..., str], claimed: np.ndarray, true: np.ndarray, allowed: np.ndarray
) -> Outcome:
    """Confirm that every claimed figure is within ``allowed`` of the true one, or else name the worst.

    ``label_at`` takes an index on each axis of the arrays, and says what that figure is.
    """
    errors = np.abs(claimed - true)
    misfits = errors / allowed
    if not np.isfinite(misfits).all():
        raise Untestable("a figure is not finite")
    if misfits.max() <= 1:
        return _CONFIRMED
    worst = np.unravel_index(misfits.argmax(), misfits.shape)
    shared_digits = math.ceil(math.log10(max(abs(true[worst]) / errors[worst], 1)))
    digits = max(4, shared_digits + 2)
    cause = (
        f"solve gives {true[worst]:.{digits}g} for {label_at(*worst)}, "
        f"and the claim {claimed[worst]:.{digits}g}"
    )
    if errors[worst] < _NEAR_MISS * abs(true[worst]):
        hint = "If the claim is rounded, say how far with digits= or decimals=."
        return Outcome(Status.CONTRADICTED, cause, (hint,))
    return Outcome(Status.CONTRADICTED, cause)


def _unless_coarse(outcome: Outcome, error: float, claimed_to: float) -> Outcome:
    """Return the outcome, unless it confirms a claim that is finer than the exact answer's own ``error``.

    A coarse answer can contradict a claim, but cannot confirm more digits than it has itself.
    """
    if outcome.status == Status.CONFIRMED and error > max(claimed_to, _COARSE):
        raise Untestable(f"solve is good only to {error:.2g} sd")
    return outcome


def _allowed_error(claimed: np.ndarray, rounding: Rounding, unit: np.ndarray) -> np.ndarray:
    """Return how far each figure may be off: by the rounding claimed, or else by half its last typed digit.

    ``unit`` is the size of one sd, for each figure.
    """
    stated = rounding(claimed)
    if stated.any():
        return stated * (1 + 1e-9) + 1e-9 * unit
    decimals = [len(np.format_float_positional(value).partition(".")[2]) for value in claimed.ravel()]
    half_last_digit = 0.5 * 10.0 ** -np.reshape(decimals, claimed.shape)
    return np.minimum(half_last_digit, _MOST_TYPED_ERROR * unit) + _LEAST_ERROR * unit + _TINY
