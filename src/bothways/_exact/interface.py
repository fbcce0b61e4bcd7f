"""What an exact answer offers to the tests and the reports, beyond what it offers to users.

Each kind of answer has a frozen record, and a function that makes it. Other layers use these, and never an
answer's underscore methods, which are the protocol between the classes of answers. Making a record computes
nothing: whatever takes work is a function in it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bothways._core.draws import Arrays, Coords, Points, Shape
from bothways._core.marginals import Frozen
from bothways._exact.answer import Answer
from bothways._exact.draws import JointDrawer
from bothways._exact.learned.answer import LearnedExact
from bothways._exact.learned.new_case import NewCase
from bothways._exact.network.evidence import log_scale
from bothways._exact.network.solution import NetworkExact
from bothways._exact.solution import Conjugate, Exact, ValuesByName
from bothways._exact.summary import Entry

if TYPE_CHECKING:  # They import PyMC.
    from bothways._exact.graph.answer import ModelSolution
    from bothways._model.density import ModelDensity


def labels_of(exact: Exact) -> Callable[[str, Shape], list[str]]:
    """Return the function that names each element of a variable, given the variable's name and shape."""
    return exact._names


def shown_entries(exact: Answer) -> list[Entry]:
    """Return the marginals that an answer prints, with that of a new observation if it has one."""
    return exact._shown()


@dataclass(frozen=True)
class ExactJoint:
    """The joint posterior of some variables.

    Attributes
    ----------
    draw
        Takes a generator and a count, and returns so many independent draws, of those variables at least.
    error
        A bound on the error of the draws, in probability.
    log_density
        Takes points of those variables, and returns the log density at each, or -inf where that is unknown.
        It is None if the answer has no such function.
    """

    draw: JointDrawer
    error: float = 0.0
    log_density: Callable[[Points], np.ndarray] | None = None


def joint_of(exact: Answer) -> ExactJoint:
    """Return the joint of all of an answer's variables, as draws alone."""
    return ExactJoint(exact._draw, exact._error_of_draws)


def joint_of_model(exact: "ModelSolution", names: Sequence[str], *, with_density: bool) -> ExactJoint:
    """Return the joint of some variables of a PyMC model. It has a density only if they are the free ones.

    No others are drawn, since a model's Deterministics may be far larger than the rest. An answer from
    ``solve_many`` solves its model again here, to find the error of its draws.
    """
    log_density = exact._log_density_at if with_density else None
    return ExactJoint(partial(exact._draw_some, names=names), exact._error_of_draws, log_density)


@dataclass(frozen=True, kw_only=True)
class ConjugateView:
    """What a built-in family with rows of data knows of its likelihood and of new observations.

    Attributes
    ----------
    mle
        The maximum likelihood estimate by variable, or None if it is not unique.
    why_no_mle
        The reason for that, or "".
    has_predictive
        Whether the problem says which new observations to predict, and their law is one of SciPy's.
    new_inputs
        Returns what the law of those depends on, such as rows of the design matrix or a number of trials.
    observation
        Takes parameters θ and inputs, and returns p(y | θ), with the parameters' leading axes first.
    predictive
        Takes inputs, and returns ∫ p(y | θ) p(θ | data) dθ.
    factors
        Takes draws, and returns functions of them that are independent under the joint, each with its law.
        If one is a table, its rows are independent too.
    """

    mle: ValuesByName | None
    why_no_mle: str
    has_predictive: bool
    new_inputs: Callable[[], Any]
    observation: Callable[[ValuesByName, Any], Any]
    predictive: Callable[[Any], Any]
    factors: Callable[[Arrays], Mapping[str, tuple[np.ndarray, Frozen]]]


def conjugate_view(exact: Conjugate) -> ConjugateView:
    """Return what other layers may know of the answer for a built-in family with rows of data."""
    return ConjugateView(
        mle=None if isinstance(exact._mle, str) else exact._mle,
        why_no_mle=exact._mle if isinstance(exact._mle, str) else "",
        has_predictive=exact._predicts,
        new_inputs=exact._new_inputs,
        observation=exact._observation,
        predictive=exact._predictive,
        factors=exact._factors,
    )


@dataclass(frozen=True, kw_only=True)
class LearnedView:
    """How the tables of a ``LearnedNetwork`` were found.

    Attributes
    ----------
    has_tied_rows
        Whether blanks make some rows depend on one another. If not, each row is an independent Dirichlet.
    is_closed_form
        Whether the posterior is a finite mixture of Dirichlets, with no part of it found numerically.
    """

    has_tied_rows: bool
    is_closed_form: bool


def learned_view(exact: LearnedExact) -> LearnedView:
    """Return what other layers may know of the answer for a ``LearnedNetwork``."""
    return LearnedView(has_tied_rows=bool(exact._parts), is_closed_form=exact._is_closed_form)


def standard_errors(predictive: NewCase | NetworkExact, name: str) -> list[float] | float:
    """Return the Monte Carlo standard error of a new case's probability of each state of a variable."""
    if isinstance(predictive, NewCase):
        return list(predictive._standard_errors[name].values())
    return 0.0


@dataclass(frozen=True, kw_only=True)
class NetworkView:
    """What a solved network can say about some of its variables, without the cost of all the others.

    Attributes
    ----------
    log_posterior
        Takes state indices of the unobserved variables, each shaped (point,), and returns
        log P(x | evidence).
    marginals
        Takes names, and returns the probability of each state of each.
    pair_joints
        Takes pairs of names, and returns the table of each pair's posterior joint.
    most_probable
        Takes names, and returns their most probable states, with the others summed out, and
        log P(those states, evidence).
    """

    log_posterior: Callable[[Points], np.ndarray]
    marginals: Callable[[Collection[str]], Mapping[str, Mapping[str, float]]]
    pair_joints: Callable[[Iterable[Sequence[str]]], list[np.ndarray]]
    most_probable: Callable[[Sequence[str]], tuple[dict[str, str], float]]


def network_view(exact: NetworkExact) -> NetworkView:
    """Return what other layers may ask of a solved ``Network``."""

    def most_probable(names: Sequence[str]) -> tuple[dict[str, str], float]:
        indices, score = exact._ranked(names, 1)[0]
        states = {name: exact.problem.states[name][indices[name]] for name in names}
        return states, score + log_scale(exact.problem)

    return NetworkView(
        log_posterior=exact._log_posterior,
        marginals=exact._marginals,
        pair_joints=exact._pair_joints,
        most_probable=most_probable,
    )


@dataclass(frozen=True, kw_only=True)
class ModelView:
    """What a solved PyMC model knows of the model.

    Attributes
    ----------
    free, derived
        The names of its free variables, and of its Deterministics.
    predictable
        The names of the observed variables whose predictives can be found.
    coords
        Its labels, and the data for which it was solved.
    formulas
        Returns PyMC's own graphs of the model, with those data.
    is_missed
        Takes points of the free variables, and returns which of them have found mass that the answer lacks.
    """

    free: tuple[str, ...]
    derived: tuple[str, ...]
    predictable: tuple[str, ...]
    coords: Coords
    formulas: Callable[[], "ModelDensity"]
    is_missed: Callable[[Points], np.ndarray]


def model_view(exact: "ModelSolution") -> ModelView:
    """Return what other layers may know of a solved PyMC model."""
    return ModelView(
        free=exact._free,
        derived=exact._derived,
        predictable=exact._predictable,
        coords=exact._coords,
        formulas=exact._formulas,
        is_missed=exact._missed,
    )


def with_solver(exact: "ModelSolution", solve: Callable[[], "ModelSolution"]) -> "ModelSolution":
    """Return an answer that calls ``solve``, once, if it is asked for what its laws alone cannot give.

    It is for an answer that left its model's graphs behind, in a worker or in a batch of data sets.
    """
    return exact._with_solver(solve)
