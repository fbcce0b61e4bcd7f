"""What the generator knows about a model because it planted it there."""

from dataclasses import dataclass, field

import numpy as np

MOMENT_MARGIN = 0.9  # A moment this far below the tail's index converges fast enough to be demanded.


@dataclass(frozen=True)
class Tail:
    """Bounds on a tail's index a, where P(|x| > t) falls as t ** -a. Moments of order under a exist."""

    at_least: float = np.inf
    at_most: float = np.inf

    def has_moment(self, order):
        """Return True or False where that is sure, and None for a borderline or unknown tail."""
        if self.at_least >= order + MOMENT_MARGIN:
            return True
        return False if self.at_most <= order else None

    def of_power(self, power):
        """Return the tail of |x| ** power, for a positive power."""
        return Tail(self.at_least / power, self.at_most / power)


LIGHT = Tail()


@dataclass(frozen=True)
class Axis:
    """One direction of the reference's grid, in the variable's own units.

    The density is smooth between `breaks`, and its modes lie near `breaks` or within a few `scale` of one.
    With `added_to`, the axis measures the variable's distance from that other variable.
    """

    name: str
    low: float
    high: float
    scale: float = 1.0
    breaks: tuple = ()
    is_discrete: bool = False
    added_to: str | None = None


@dataclass(frozen=True)
class Quantity:
    """A free variable or a Deterministic, with the names of the axes that it depends on."""

    name: str
    axes: tuple
    tail: Tail = LIGHT
    is_discrete: bool = False


@dataclass(frozen=True)
class Sketch:
    """A recipe's account of the model that it built.

    `second_view` is another grid over the same model, for quantities that the first would blur.
    """

    description: str
    axes: tuple
    quantities: tuple
    has_evidence: bool = True
    second_view: "Sketch | None" = None


@dataclass
class Parameter:
    """A continuous variable x = offset + unit * z, while its model is being built.

    `low`, `high`, `truth`, `width` and `breaks` are in terms of z, which is of order 1. Data are simulated at
    `truth`, and `width` is about the posterior's sd. Each part of the model adds what it plants.
    """

    name: str
    variable: object
    unit: float
    offset: float
    low: float
    high: float
    truth: float
    words: list
    tail: Tail = LIGHT
    width: float = 1.0
    breaks: list = field(default_factory=list)

    def natural(self, z):
        """Return the value of x at z."""
        return self.offset + self.unit * z

    def standard(self, rng):
        """Return the graph of z, in one of several spellings."""
        x, unit, offset = self.variable, self.unit, self.offset
        if offset:
            return pick(rng, [lambda: (x - offset) / unit, lambda: (offset - x) * (-1 / unit)])()
        if unit == 1:
            return x
        return pick(rng, [lambda: x / unit, lambda: (1 / unit) * x, lambda: x * 2 / (2 * unit)])()

    def near_truth(self, rng, widths=1.0):
        """Return a value of z in the support, about so many posterior widths from the truth."""
        low = max(self.truth - widths * self.width, self.low + 0.1 * min(self.truth - self.low, 1))
        high = min(self.truth + widths * self.width, self.high - 0.1 * min(self.high - self.truth, 1))
        return rng.uniform(low, high)

    def axis(self):
        """Return the axis that covers this parameter."""
        breaks = tuple(self.natural(z) for z in [self.truth, *self.breaks])
        return Axis(self.name, self.natural(self.low), self.natural(self.high), self.unit, breaks)

    def quantity(self):
        """Return the parameter itself as something to judge."""
        return Quantity(self.name, (self.name,), self.tail)

    def describe(self):
        """Return the words gathered so far, with the units."""
        offset = f", offset {self.offset:.0e}" if self.offset else ""
        return f"{self.name} (unit {self.unit:.0e}{offset}) ~ " + ", ".join(self.words)


def pick(rng, options):
    """Return one of the options, each with the same chance."""
    options = list(options)
    return options[rng.integers(len(options))]


def log_uniform(rng, low, high):
    """Return a number whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_unit(rng):
    """Return 1 for a third of the calls, and otherwise a unit between 1e-12 and 1e9."""
    return 1.0 if rng.random() < 1 / 3 else log_uniform(rng, 1e-12, 1e9)
