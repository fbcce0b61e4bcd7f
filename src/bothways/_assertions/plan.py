"""An answer in the form in which it is tested, and the circumstances that shape it."""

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

Side = Callable[[], Sampling]  # The sampled side, which is built when it is first needed.
Labels = Callable[[str, Shape], list[str]]  # A name for each element of a variable.

# Nobody's favourite. With the seed that made the user's draws, our random numbers would depend on them.
_SEED = 0x626F746877617973
SOLVING_TIME = 0.75  # The share of max_seconds after which the clock stops solving, if more must follow.


@dataclass(frozen=True)
class CheckOptions:
    """How an answer is going to be tested.

    Attributes
    ----------
    sampler
        The name of the one that bothways is to run.
    foreign
        Whether the draws will come from the user instead.
    runs_model
        Whether the model is going to be run in any case, so that density checks cost little.
    solve_options
        For ``solve``.
    max_seconds
        For solving a PyMC model.
    variables
        The only ones that are to be judged, if the user chose some.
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
        """Whoever hands in draws, or chooses a sampler, is asking about them."""
        return self.foreign or self.sampler != "auto"

    def stop_joint_if_late(self) -> None:
        if time.monotonic() > self.deadline:
            cause = "time ran out before the joint was tested"
            raise Untestable(cause, "Raise max_seconds.", Status.UNDECIDED)

    def is_about(self, name: str) -> bool:
        return self.variables is None or name in self.variables

    def side(self, problem: object, keep: Sequence[str]) -> Side:
        return cache(partial(sampling_of, problem, self.sampler, keep, self.deadline))


@dataclass(frozen=True)
class Prediction:
    """How to draw a new observation for each draw of the posterior, and how many values that makes."""

    size: Callable[[], int]
    draw: Callable[[Arrays, np.random.Generator], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class TestPlan:
    """All that an answer asserts.

    Attributes
    ----------
    wanted
        What the draws must have, or may.
    marginals
        By variable, for plots. One of no shape stands for every element, and one that is flat for any shape.
    problem
        For plots; None for a PyMC model, which stays out of reports.
    log_evidence
        The true one and a bound on its error, for a sampler's estimate to be held to. It is None unless the
        answer is about a PyMC model, since another model of the same posterior may have another evidence.
    refusal
        Why ``solve`` has no answer for a PyMC model; None if there is an answer or a claim.
    """

    __test__ = False  # It is not a class of tests, though pytest takes it for one by its name.

    title: str
    assertions: Sequence[Assertion]
    side: Side
    about_draws: bool
    wanted: Mapping[str, Variable] = field(default_factory=dict)
    predictions: Mapping[str, Prediction] = field(default_factory=dict)
    marginals: Mapping[str, Marginal] = field(default_factory=dict)
    coords: Coords = field(default_factory=Coords)
    labels: Labels = Coords().names
    problem: object = None
    log_evidence: Callable[[Draws], tuple[float, float]] | None = None
    refusal: str | None = None

    @property
    def uses_draws(self) -> bool:
        """Whether draws would serve any test, if only as points at which to compare densities."""
        return any(assertion.test.uses_draws for assertion in self.assertions)

    def only(self, wanted: Callable[[Assertion], bool], cause: str) -> "TestPlan":
        """The same, testing only some assertions and those that they need. The rest get a cause."""
        chosen = {each for a in self.assertions if wanted(a) for each in (a, *a.needs)}
        new: dict[Assertion, Assertion] = {}
        for a in self.assertions:
            new[a] = replace(
                a,
                test=a.test if a in chosen else no_test(cause),
                required=a.required and a in chosen,
                follows_from=tuple(new[premise] for premise in a.follows_from),
                needs=tuple(new[premise] for premise in a.needs if a in chosen),
            )
        return replace(self, assertions=list(new.values()))


def title_of(problem: object) -> str:
    return (
        repr(problem).strip("<>") if type(problem).__repr__ is not object.__repr__ else type(problem).__name__
    )
