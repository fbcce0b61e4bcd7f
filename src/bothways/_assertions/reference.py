"""A third opinion: what ``solve`` gives for the problem that a claim is about."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bothways._assertions.laws.marginals import LEVELS, Rounding
from bothways._assertions.plan import SOLVING_TIME, CheckOptions
from bothways._core.assertion import Outcome, Status, Untestable
from bothways._core.draws import Draws
from bothways._core.errors import BothwaysError, ImpossibleEvidence, OutOfTime
from bothways._core.laws import Law, law_of
from bothways._core.marginal import Marginal
from bothways._core.marginals import Table, each
from bothways._core.quantities import LEAST_SD
from bothways._exact.interface import model_view
from bothways._exact.solve import solve
from bothways._judge import diagnosis
from bothways._problems.pymc_models import is_model

# The share of max_seconds that solving a PyMC model is worth: if the draws can test the claim about as well,
# and if they cannot. It is turned into counted work, so that the answer is the same on a busy machine.
BRIEF, PATIENT = 1 / 24, 1 / 4
_WORK_PER_SECOND = 4.5e7  # As the solver counts it, on one idle core.
_LEAST_WORK = 5 * _WORK_PER_SECOND  # What even a brief attempt gets, if a patient one would.
_COARSE = 1e-3  # In sds, or in probability. An answer with more error confirms no figure finer than itself.
_LEAST_ERROR = 1e-6  # In sds, or in probability. A user's own arithmetic is allowed this much.
_MOST_TYPED_ERROR = 0.02  # In sds: how far a short figure may be rounded, if the claim does not say.
_CONFIRMED = Outcome(Status.CONFIRMED, "the claim is what solve gives")


@dataclass(frozen=True)
class Reference:
    """A problem's exact answer, sought when it is first needed. ``Untestable`` if there is none."""

    problem: Callable[[], object]
    options: CheckOptions
    patience: float = PATIENT

    def exact(self, draws: Draws) -> Any:
        if isinstance(refusal := self._solved, Outcome):
            raise Untestable(f"solve has no answer ({refusal.cause})", refusal.advice, refusal.status)
        if is_model(self.problem()) and missed(self._solved, draws):
            raise Untestable("the draws found mass that solve's quadrature missed")
        return self._solved

    def marginal(self, name: str, draws: Draws) -> Marginal:
        given = self.asked(lambda: self.exact(draws).posterior.get(name))
        if isinstance(given, Mapping) and all(isinstance(state, str) for state in given):
            given = list(given.values())  # A network's draws hold the indices of its states.
        if given is None or (marginal := law_of(name, given).marginal) is None:
            raise Untestable("solve does not give it")
        if name in draws.posterior and math.prod(shape := draws.posterior[name].shape[2:]) != math.prod(
            marginal.shape
        ):
            raise BothwaysError(
                f"each draw of {name} has shape {shape}, but the variable has shape {marginal.shape}"
            )
        return marginal

    def predictive(self, name: str, data: Mapping[str, np.ndarray], draws: Draws) -> Marginal:
        exact = self.exact(draws)
        if not hasattr(exact, "predictive"):
            raise Untestable("solve does not give it")
        given = self.asked(
            lambda: exact.predictive(name, data or None) if is_model(self.problem()) else exact.predictive()
        )
        return self.asked(lambda: law_of(name, given)).marginal

    def log_evidence(self, draws: Draws) -> tuple[float, float]:
        """The value, and a bound on its error."""
        exact = self.exact(draws)
        if (value := self.asked(lambda: exact.log_evidence)) is None:
            raise Untestable("solve finds none, as under an improper prior")
        return value, exact.log_evidence_error + 1e-12 * abs(value)

    @cached_property
    def _solved(self) -> Any:
        problem, limits = self.problem(), dict(self.options.solve_options)
        if is_model(problem):
            whole = _WORK_PER_SECOND * self.options.max_seconds
            limits |= {
                "max_seconds": SOLVING_TIME * self.options.max_seconds,
                "max_work": max(self.patience * whole, min(_LEAST_WORK, PATIENT * whole)),
                "progressbar": False,
            }
        try:
            return self.asked(lambda: solve(problem, **limits))
        except Untestable as untestable:
            return untestable.outcome

    @staticmethod
    def asked(question: Callable[[], Any]) -> Any:
        try:
            return question()
        except ImpossibleEvidence:
            raise
        except OutOfTime:  # The verdict must not be one that a quicker machine would have overturned.
            raise Untestable("time ran out in solving", "Raise max_seconds.", Status.UNDECIDED) from None
        except BothwaysError as refusal:
            raise Untestable(str(refusal).split(". ")[0].split("; ")[0]) from None


def missed(exact: Any, draws: Draws) -> bool:
    """Whether more draws lie where quadrature saw no mass than its stated error allows."""
    view = model_view(exact)
    free = view.free
    if not (free and all(np.isfinite(draws.posterior.get(name, np.nan)).all() for name in free)):
        return False
    step = 1 + draws.count // 2000
    points = {
        name: draws.posterior[name].reshape(-1, *draws.posterior[name].shape[2:])[::step] for name in free
    }
    return bool(np.mean(Reference.asked(lambda: view.is_missed(points))) > max(0.005, 3 * exact.error))


def same_law(
    law: Law,
    exact: Marginal,
    names: Callable[[int], Sequence[str]],
    rounding: Rounding,
    states: Sequence[str] = (),
) -> Outcome:
    """Hold a claimed marginal to the exact one: a table by its entries, and any other by its quantiles."""
    assert law.marginal
    size = max(math.prod(law.shape), math.prod(exact.shape))
    if math.prod(law.shape) not in (1, size):
        raise Untestable("solve gives it in another shape")
    claimed, true, labels = each(law.marginal, size), each(exact, size), names(size)
    if isinstance(claimed, Table):
        chances = np.exp(true.log_density(claimed.values[:, None])).T
        allowed = _allowed(claimed.chances, rounding, np.sqrt(chances * (1 - chances)).clip(LEAST_SD))
        shown = [states[int(value)] if states else f"{value:g}" for value in claimed.values]
        outcome = same_figures(
            lambda i, k: f"P({labels[i]}={shown[k]})", claimed.chances, chances, allowed + exact.error
        )
        return _unless_coarse(outcome, exact.error, allowed.min())
    if claimed.discrete != true.discrete:
        raise Untestable("only one of them is discrete")
    cuts = true.ppf(LEVELS[:, None])
    chances, leeway = (
        true.cdf(cuts),
        0 if true.discrete else 2 * rounding(cuts) + 16 * np.spacing(np.abs(cuts)) + 1e-300,
    )
    nearest = np.clip(chances, claimed.cdf(cuts - leeway), claimed.cdf(cuts + leeway))
    allowed = np.full_like(chances, _LEAST_ERROR + 2 * exact.error + law.step) + true.discrete * rounding(
        chances
    )
    outcome = same_figures(lambda k, i: f"P({labels[i]} ≤ {cuts[k, i]:.6g})", nearest, chances, allowed)
    if outcome.status == Status.CONTRADICTED:
        worst = np.abs(nearest - chances).max(axis=0).argmax(keepdims=True)
        misfit = diagnosis.from_answer(labels[worst[0]], claimed.elements(worst), true.elements(worst))
        return replace(outcome, misfit=misfit)
    return _unless_coarse(outcome, exact.error, law.step)


def same_moments(
    moments: Mapping[str, np.ndarray], exact: Marginal, names: Sequence[str], rounding: Rounding
) -> Outcome:
    """Hold claimed moments to the exact ones."""
    if len(names) != math.prod(exact.shape):
        raise Untestable("solve gives it in another shape")
    variance = np.ravel(exact.var())
    sd = np.where(np.isfinite(variance), np.sqrt(variance), np.ravel(exact.ppf(0.84) - exact.ppf(0.16)) / 2)
    truths = {
        "mean": (np.ravel(exact.mean()), sd),
        "sd": (np.sqrt(variance), sd),
        "variance": (variance, 2 * variance),
    }
    finest = math.inf
    for moment, claimed in moments.items():
        true, unit = truths[moment]
        if not np.isfinite(true).all():
            name = names[int(np.isfinite(true).argmin())]
            cause = f"solve finds no {moment} of {name}: its tails are too heavy"
            raise Untestable(cause, "Claim its distribution instead.", Status.UNDECIDED)
        claimed_to = _allowed(claimed.ravel(), rounding, unit)
        allowed = claimed_to + exact.error * unit + 1e-13 * np.abs(true)
        finest = min(finest, (claimed_to / unit).min())
        labels = [f"the {moment} of {name}" for name in names]
        if (outcome := same_figures(labels.__getitem__, claimed.ravel(), true, allowed)) is not _CONFIRMED:
            return outcome
    return _unless_coarse(_CONFIRMED, exact.error, finest)


def same_chance(name: str, claimed: float, true: float, rounding: Rounding) -> Outcome:
    """Hold one claimed probability to the exact one."""
    allowed = _allowed(np.array([claimed]), rounding, np.array([max(math.sqrt(true * (1 - true)), LEAST_SD)]))
    return same_figures(lambda _: name, np.array([claimed]), np.array([true]), allowed)


def same_figures(
    name: Callable[..., str], claimed: np.ndarray, true: np.ndarray, allowed: np.ndarray
) -> Outcome:
    if not np.isfinite(misfit := np.abs(claimed - true) / allowed).all():
        raise Untestable("a figure is not finite")
    if misfit.max() <= 1:
        return _CONFIRMED
    worst = np.unravel_index(misfit.argmax(), misfit.shape)
    digits = max(4, 2 + math.ceil(math.log10(max(abs(true[worst] / (claimed - true)[worst]), 1))))
    cause = (
        f"solve gives {true[worst]:.{digits}g} for {name(*worst)}, and the claim {claimed[worst]:.{digits}g}"
    )
    close = abs(claimed - true)[worst] < 0.05 * abs(true[worst])
    return Outcome(
        Status.CONTRADICTED,
        cause,
        ("If the claim is rounded, say how far with digits= or decimals=.",) * int(close),
    )


def _unless_coarse(outcome: Outcome, error: float, claimed_to: float) -> Outcome:
    """A coarse answer can contradict a claim, but cannot confirm more digits than it has itself."""
    if outcome.status == Status.CONFIRMED and error > max(claimed_to, _COARSE):
        raise Untestable(f"solve is good only to {error:.2g} sd")
    return outcome


def _allowed(claimed: np.ndarray, rounding: Rounding, unit: np.ndarray) -> np.ndarray:
    """The digits claimed or, if the claim does not say, those that were typed."""
    if (stated := rounding(claimed)).any():
        return stated * (1 + 1e-9) + 1e-9 * unit
    places = [len(np.format_float_positional(value).partition(".")[2]) for value in claimed.ravel()]
    typed = 0.5 * 10.0 ** -np.reshape(places, claimed.shape)
    return np.minimum(typed, _MOST_TYPED_ERROR * unit) + _LEAST_ERROR * unit + 1e-300
