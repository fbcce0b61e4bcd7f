"""What a failed test says is wrong, kept as a kind and some figures until it is known which side to blame."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple


class Blamed(Enum):
    """The side to which a report attributes a fault."""

    DRAWS = auto()
    ANSWER = auto()
    EITHER = auto()


class Aspect(Enum):
    """What a quantity measures of its subject. A higher quantity means a higher value of the aspect."""

    SUPPORT = auto()  # The chance of a value that should never be seen.
    MEAN = auto()
    VARIANCE = auto()
    LOCATION = auto()  # Judged by ranks, which give no figure on the variable's own scale.
    WIDTH = auto()  # Judged by ranks too.
    TAIL = auto()
    SHAPE = auto()  # It has no direction.
    CORRELATION = auto()
    CLOSENESS = auto()  # It rises with a correlation, but is not one.
    DEPENDENCE = auto()  # It has no direction.
    VALUE = auto()  # The quantity speaks for itself, as a state's probability does.
    PATTERN = auto()  # It has no direction, and is less plain than any of those above.
    # The rest are seen through the joint density alone.
    DENSITY_LEVEL = auto()
    DENSITY_LOCATION = auto()
    DENSITY_WIDTH = auto()
    DENSITY_PATTERN = auto()  # It has no direction.


class Meaning(NamedTuple):
    """What it means for one quantity to be off.

    Attributes
    ----------
    subject
        What is then wrong, as a noun phrase: "theta[0]", or "the upper tail of theta[0]".
    sign
        -1 if the quantity falls as its subject rises.
    centre
        For a variance, the point about which it is taken; NaN if that is each side's own mean.
    is_flow
        Whether it is a flow of Metropolis steps, which a report has to explain.
    """

    aspect: Aspect
    subject: str
    sign: int = 1
    centre: float = math.nan
    is_flow: bool = False


@dataclass(frozen=True)
class Finding:
    """The contradicted quantity that a report leads with.

    Attributes
    ----------
    variable, quantity
        The names in its row of the report's table.
    is_high
        Whether the subject is higher, wider or heavier in the draws than it should be.
    sampled, exact
        The figures to quote. Those of a variance are sds.
    remark
        A clause to follow the rest.
    """

    meaning: Meaning
    variable: str
    quantity: str
    is_high: bool
    sampled: float
    exact: float
    remark: str = ""


class MarginalDifference(NamedTuple):
    """How an exact marginal differs from a reference, going by their quantiles.

    Attributes
    ----------
    shift
        The exact median less the reference's; 0 if that is not worth a mention.
    exact_sd, sd
        Half the width of the central 68%, in the exact marginal and in the reference. Both are above 0.
    has_other_width
        Whether those differ by enough to mention.
    """

    name: str
    shift: float
    exact_sd: float
    sd: float
    has_other_width: bool

    @property
    def factor(self) -> float:
        """The ratio of the greater width to the lesser."""
        return max(self.exact_sd / self.sd, self.sd / self.exact_sd)


def meanings(aspect: Aspect, subjects: Iterable[str]) -> list[Meaning]:
    """Return the same meaning for each of some subjects."""
    return [Meaning(aspect, subject) for subject in subjects]


def meanings_of_variances(names: Iterable[str], centres: Iterable[float]) -> list[Meaning]:
    """Return the meanings of some elements' mean squares about fixed centres."""
    return [
        Meaning(Aspect.VARIANCE, name, centre=centre) for name, centre in zip(names, centres, strict=True)
    ]


TAIL_MASS = 0.05  # Past a cut with more than this beyond it, a heavy tail may hold too little mass.


def meaning_of_cdf(name: str, chance: float) -> Meaning:
    """Return the meaning of the quantity P(name ≤ cut), whose exact value is ``chance``."""
    if chance < TAIL_MASS:
        return Meaning(Aspect.TAIL, f"the lower tail of {name}")
    if chance > 1 - TAIL_MASS:
        return Meaning(Aspect.TAIL, f"the upper tail of {name}", sign=-1)
    return Meaning(Aspect.SHAPE, f"the distribution of {name}")
