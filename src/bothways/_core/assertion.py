"""Assertions, which are what an answer says is true, and the outcomes of testing them.

An answer is a list of assertions, and each gets exactly one outcome. The verdict, the blame and the list of
what was not checked all follow from the outcomes.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from bothways._core.draws import Draws
from bothways._core.findings import Blamed, Finding, MarginalDifference
from bothways._core.quantities import Quantities


class Part(Enum):
    """What an assertion is about."""

    POSTERIOR = auto()
    PREDICTIVE = auto()
    DENSITY = auto()  # The joint, a full conditional, the log evidence or the MAP.
    CHAINS = auto()  # Their health.


class Witness(Enum):
    """What an assertion is held against."""

    DRAWS = auto()
    MODEL = auto()  # Its log density.
    ANSWER = auto()  # What solve gives.


class Status(StrEnum):
    """How the test of an assertion ended."""

    CONFIRMED = "confirmed"
    CONTRADICTED = "contradicted"
    UNDECIDED = "undecided"
    UNTESTED = "untested"


@dataclass(frozen=True)
class Outcome:
    """What came of one test.

    Attributes
    ----------
    cause
        The reason for the status, as a clause for the report.
    notes
        What else was found, as sentences.
    advice
        What to do about it, if the test knows better than the judge.
    growth
        If undecided, by what factor to multiply the draws; inf if more would not help.
    density
        The figures of a density check.
    is_partial
        If undecided, whether that is only for want of draws or of reach, with no sign of a fault.
    finding, misfit
        If contradicted, the plainest quantity that failed, and how a marginal is off. They are put into words
        once the blame is known.
    blames
        The side that its own ``advice`` blames.
    """

    status: Status
    cause: str = ""
    notes: tuple[str, ...] = ()
    _: KW_ONLY
    advice: str = ""
    growth: float = math.inf
    density: Mapping[str, float | str] | None = None
    is_partial: bool = False
    finding: Finding | None = None
    misfit: MarginalDifference | None = None
    blames: Blamed = Blamed.EITHER


class Explanation(NamedTuple):
    """How a marginal is off, and sentences on the known mistakes that would account for it."""

    misfit: MarginalDifference | None = None
    notes: tuple[str, ...] = ()


class Untestable(Exception):
    """Raised inside a test that cannot be made. Its ``outcome`` becomes that of the test."""

    def __init__(
        self, cause: str, advice: str = "", status: Status = Status.UNTESTED, *, is_partial: bool = False
    ) -> None:
        self.outcome = Outcome(status, cause, advice=advice, is_partial=is_partial)


@dataclass(frozen=True)
class ByDraws:
    """A test that compares some quantities' averages over the draws with their exact means.

    Attributes
    ----------
    quantities
        A function from the draws to the quantities to test. If it yields some and then ends the test as
        undecided, those can still contradict the assertion.
    explain
        A function that says how the draws differ, if they do. It takes the draws, and whether the formula
        is known to be right.
    note
        What to say if the draws do not differ.
    """

    quantities: Callable[[Draws], Iterable[Quantities]]
    explain: Callable[[Draws, bool], Explanation] = lambda draws, proved: Explanation()
    note: str = ""
    against = Witness.DRAWS
    uses_draws = True


@dataclass(frozen=True)
class Direct:
    """A test with no Monte Carlo error. ``run`` takes any draws, and the outcomes of earlier tests."""

    run: Callable[[Draws, "Outcomes"], Outcome]
    against: Witness = Witness.MODEL
    uses_draws: bool = False  # Whether it is worth sampling for.


@dataclass(frozen=True, eq=False)
class Assertion:
    """One thing that is said to be true.

    Attributes
    ----------
    name
        The words under which a report lists it, if it is not checked.
    part
        What it is about.
    test
        How it is tested.
    required
        Whether "agree" needs it tested. If it is tested, it must hold in any case.
    follows_from
        Assertions of which any one, if confirmed, shows that its formula is right.
    needs
        Assertions that must be confirmed before its test means anything.
    variables, predicted
        The names whose draws it needs: from the posterior, and as new observations.
    """

    name: str
    part: Part
    test: ByDraws | Direct
    _: KW_ONLY
    required: bool = True
    follows_from: tuple["Assertion", ...] = ()
    needs: tuple["Assertion", ...] = ()
    variables: tuple[str, ...] = ()
    predicted: tuple[str, ...] = ()


Outcomes = Mapping[Assertion, Outcome]


def no_test(cause: str, advice: str = "", against: Witness = Witness.MODEL) -> Direct:
    """Return a test whose outcome is always "untested", for a reason that is known beforehand."""
    return Direct(lambda draws, earlier: Outcome(Status.UNTESTED, cause, advice=advice), against)
