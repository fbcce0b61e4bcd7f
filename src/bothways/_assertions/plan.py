"""``TestPlan``, an answer in the form in which it is tested, and ``CheckOptions``, which shape the plan.

A function named ``of_x`` in this folder returns the plan, the assertions or the quantities that test an x.
"""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from bothways._core.assertion import Assertion, Status, Untestable, no_test
from bothways._core.draws import Arrays, Coords, Draws, Shape, Variable
from bothways._core.marginal import Marginal
from bothways._core.sampler import Sampling
from bothways._sampled.sampling import sampling_of

SampledSide = Callable[[], Sampling]  # Returns the sampled side, which is built when it is first needed.
ElementLabeller = Callable[
    [str, Shape], list[str]
]  # Takes a variable's name and shape, and labels its elements.

# A seed that no user is likely to choose. With the seed of their draws, our numbers would depend on them.
_SEED = 0x626F746877617973
SOLVING_TIME = 0.75  # The share of max_seconds after which the clock stops solving, if more must follow.


@dataclass(frozen=True)
class CheckOptions:
    """How an answer is going to be tested.

    Attributes
    ----------
    rng
        The source of the tests' own random numbers.
    sampler
        The name of the sampler that bothways is to run.
    foreign
        Whether the draws will come from the user instead.
    runs_model
        Whether the model is going to be run in any case, so that density checks cost little.
    deadline
        When the check should end, on the clock of ``time.monotonic``.
    solve_options
        The keyword arguments that the user gave for ``solve``.
    max_seconds
        The time allowed for solving a PyMC model or a learned network.
    variables
        The only variables that are to be judged, if the user chose some.
    """

    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(_SEED))
    sampler: str = "auto"
    foreign: bool = False
    runs_model: bool = True
    deadline: float = math.inf
    solve_options: Mapping[str, object] = field(default_factory=dict)
    max_seconds: float = 120.0
    progressbar: bool = False
    variables: Collection[str] | None = None

    @property
    def about_draws(self) -> bool:
        """Whether the draws themselves are in question: the user handed them in, or chose their sampler."""
        return self.foreign or self.sampler != "auto"

    def stop_joint_if_late(self) -> None:
        """End a test of the joint as undecided, if the deadline has passed."""
        if time.monotonic() > self.deadline:
            cause = "time ran out before the joint was tested"
            raise Untestable(cause, "Raise max_seconds.", Status.UNDECIDED)

    def is_about(self, name: str) -> bool:
        """Return whether a variable is among those to be judged."""
        return self.variables is None or name in self.variables

    def side(self, problem: object, keep: Sequence[str]) -> SampledSide:
        """Return a function that builds the sampled side once. Its draws will hold the names in ``keep``."""
        return cache(partial(sampling_of, problem, self.sampler, keep, self.deadline))


@dataclass(frozen=True)
class Prediction:
    """How to make predictive draws of one observed variable.

    Attributes
    ----------
    size
        Returns the number of values in one new observation, or 0 if it cannot be drawn or is too large.
    draw
        Takes draws of the posterior and a generator, and returns a new observation for each draw.
    """

    size: Callable[[], int]
    draw: Callable[[Arrays, np.random.Generator], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class TestPlan:
    """All that an answer asserts, and what is needed to test it and to report on it.

    Attributes
    ----------
    assertions
        Each comes after any that it needs or follows from.
    side
        Returns the sampled side.
    about_draws
        Whether the draws themselves are in question, and not only the answer.
    wanted
        The variables to look for in the draws, each marked as required or not.
    predictions
        How to make predictive draws, by variable.
    marginals
        The exact marginals by variable, for plots. A scalar one stands for every element, and a flat one for
        a variable of any shape.
    coords, labels
        The labels of the variables' axes, and the function that labels their elements.
    problem
        The problem to plot; None for a PyMC model, which stays out of reports.
    log_evidence
        Returns the exact log evidence and a bound on its error, for a sampler's estimate to be held to. It is
        None unless the answer is about a PyMC model, since another model of the same posterior may have
        another evidence.
    refusal
        Why ``solve`` has no answer for a PyMC model; None if there is an answer or a claim.
    """

    __test__ = False  # It is not a class of tests, though pytest takes it for one by its name.

    title: str
    assertions: Sequence[Assertion]
    side: SampledSide
    about_draws: bool
    wanted: Mapping[str, Variable] = field(default_factory=dict)
    predictions: Mapping[str, Prediction] = field(default_factory=dict)
    marginals: Mapping[str, Marginal] = field(default_factory=dict)
    coords: Coords = field(default_factory=Coords)
    labels: ElementLabeller = Coords().names
    problem: object = None
    log_evidence: Callable[[Draws], tuple[float, float]] | None = None
    refusal: str | None = None

    @property
    def uses_draws(self) -> bool:
        """Whether draws would serve any test, if only as points at which to compare densities."""
        return any(assertion.test.uses_draws for assertion in self.assertions)

    def only(self, is_wanted: Callable[[Assertion], bool], cause: str) -> "TestPlan":
        """Return a plan that tests only some assertions, and those that they need.

        The rest stay in it, to be listed as untested for the given ``cause``.
        """
        tested: set[Assertion] = set()
        for assertion in filter(is_wanted, self.assertions):
            tested.update((assertion, *assertion.needs))
        # Assertions refer to one another by identity, so each copy must refer to the copies of its premises.
        copies: dict[Assertion, Assertion] = {}
        for assertion in self.assertions:
            is_tested = assertion in tested
            copies[assertion] = replace(
                assertion,
                test=assertion.test if is_tested else no_test(cause),
                required=assertion.required and is_tested,
                follows_from=tuple(copies[premise] for premise in assertion.follows_from),
                needs=tuple(copies[premise] for premise in assertion.needs) if is_tested else (),
            )
        return replace(self, assertions=list(copies.values()))


def title_of(problem: object) -> str:
    """Return a problem's ``repr`` without angle brackets, or the name of its class if it defines none."""
    if type(problem).__repr__ is object.__repr__:
        return type(problem).__name__
    return repr(problem).strip("<>")
