"""Posterior draws from any sampler, with the labels of their axes and what an answer needs of them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from bothways._core.setting import Mismatch, Setting

Arrays = Mapping[str, np.ndarray]  # By variable name, shaped (chain, draw, ...).
Points = Mapping[str, np.ndarray]  # By variable name, with the points along the first axis.
Shape = tuple[int, ...]

# The library whose draws of a network are known to be state indices, whatever the states are called.
OUR_LIBRARY = "bothways"
# A constant in a network's PyMC model. It travels with what ``pm.sample`` returns, and says the same.
STATE_INDICES = "bothways_state_indices"
# The statistic in which ``pm.sample_smc`` reports its log evidence.
SMC_EVIDENCE = "log_marginal_likelihood"


@dataclass(frozen=True)
class Coords:
    """A model's names for the axes of its variables, and its labels along them.

    Draws from outside are arranged to match these, and must have been made for the same ``setting``.
    """

    dims: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    labels: Mapping[str, Sequence[Hashable]] = field(default_factory=dict)
    setting: Setting = field(default_factory=Setting, compare=False, repr=False)

    @classmethod
    def of_model(cls, model: Any) -> "Coords":
        """Return the dims, labels and setting of a ``pm.Model``."""
        labels = {dim: labels for dim, labels in model.coords.items() if labels is not None}
        return cls(dict(model.named_vars_to_dims), labels, Setting.of_model(model))

    def along(self, name: str, shape: Shape) -> list[Sequence[Hashable]]:
        """Return the labels along each axis of a variable, or positions where it has no distinct labels."""
        dims = self.dims.get(name, ())
        if len(dims) != len(shape):
            return [range(size) for size in shape]
        axes: list[Sequence[Hashable]] = []
        for dim, size in zip(dims, shape, strict=True):
            labels = self.labels.get(dim or "", ())
            has_distinct_labels = len(labels) == len(set(map(str, labels))) == size
            axes.append(labels if has_distinct_labels else range(size))
        return axes

    def names(self, name: str, shape: Shape) -> list[str]:
        """Return a name for each element of a variable, in the order of ``ravel``.

        >>> Coords({"mu": ["county"]}, {"county": ["Kent", "Fife"]}).names("mu", (2,))
        ['mu[Kent]', 'mu[Fife]']
        """
        places = product(*self.along(name, shape))
        return [f"{name}[{', '.join(map(str, place))}]" if place else name for place in places]


@dataclass(frozen=True)
class Variable:
    """What an answer needs of one variable in the draws.

    Attributes
    ----------
    shape
        The shape of one draw, or None if any will do.
    states
        Its labels, if its values are their indices.
    observed
        The index of the state at which it was observed.
    alias
        Its name in the PyMC model, if that differs.
    required
        Whether draws that lack it are refused.
    predicted
        Whether it is a new observation.
    """

    shape: Shape | None = ()
    _: KW_ONLY
    states: tuple[str, ...] = ()
    observed: int | None = None
    alias: str | None = None
    required: bool = True
    predicted: bool = False


@dataclass(frozen=True)
class PrintPrecision:
    """The significant digits and the decimal places to which a variable's draws were rounded."""

    digits: float = math.inf
    decimals: float = math.inf

    def error(self, values: np.ndarray) -> np.ndarray:
        """Return how far rounding may have moved each value.

        >>> PrintPrecision(digits=4).error(np.array([61.91, 5002.0]))
        array([0.005, 0.5  ])
        """
        exponents = np.floor(np.log10(np.maximum(np.abs(values, dtype=float), 1e-300)))
        return 0.5 * 10.0 ** np.maximum(exponents + 1 - self.digits, -self.decimals)


@dataclass(frozen=True)
class EvidenceRuns:
    """The log evidence from each independent run of SMC, and the stages and particles that a run had."""

    estimates: tuple[float, ...]
    stages: float
    particles: int


@dataclass(frozen=True)
class Draws:
    """One set of chains, under the problem's own names, with the states of a network as indices.

    Attributes
    ----------
    posterior, predicted
        Draws of the variables, and of new observations.
    stats
        Sampler statistics shaped (chain, draw), such as ``diverging``.
    log_weights
        Importance weights shaped (chain, draw), up to a constant. A draw of weight zero only pads its
        chain, and is a copy of one that counts.
    print_precision
        The rounding of each variable that has fewer digits than a double.
    sampler
        The sampler, in words for the report.
    coords
        The names and labels of the variables' axes.
    independent
        Whether the draws are independent by construction, so that their ESS is their number.
    ensemble
        Whether the chains are walkers that move by one another.
    seen_to_mix
        Whether pilot chains from scattered starts mixed, which vouches for states too rare to be visited.
    trouble
        Why the sampler itself distrusts these draws. They then confirm and contradict nothing.
    notes
        What was done to them in reading, in sentences for the report.
    origin
        By group of the container that they were read from, a Dataset that shows what they were made for.
    mismatch
        How what they were made for differs from the model, or may differ.
    evidence
        The sampler's own estimates of the log evidence, if it makes any.
    """

    posterior: Arrays
    sampler: str = ""
    stats: Arrays = field(default_factory=dict)
    _: KW_ONLY
    predicted: Arrays = field(default_factory=dict)
    log_weights: np.ndarray | None = None
    print_precision: Mapping[str, PrintPrecision] = field(default_factory=dict)
    coords: Coords = field(default_factory=Coords)
    independent: bool = False
    ensemble: bool = False
    has_mixed_in_pilot: bool = False
    trouble: str = ""
    notes: tuple[str, ...] = ()
    origin: Mapping[str, Any] = field(default_factory=dict)
    mismatch: Mismatch = field(default_factory=Mismatch)
    evidence: EvidenceRuns | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""
        first = next(iter({**self.posterior, **self.predicted}.values()), np.empty((0, 0)))
        return first.shape[0], first.shape[1]

    @property
    def count(self) -> int:
        """The number of draws in all chains together."""
        return math.prod(self.shape)

    @property
    def divergences(self) -> int | None:
        """The number of divergent transitions, or None if the sampler does not record them."""
        return int(self.stats["diverging"].sum()) if "diverging" in self.stats else None

    @property
    def weights(self) -> np.ndarray | None:
        """The importance weights, scaled to a mean of one; None if there are none."""
        if self.log_weights is None:
            return None
        with np.errstate(invalid="ignore"):
            weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.mean()

    def resampled(self) -> "Draws":
        """Return draws of equal weight, by systematic resampling. They suit plots, but not tests."""
        if (places := self._resampling()) is None:
            return self
        posterior = {name: values[places] for name, values in self.posterior.items()}
        predicted = {name: values[places] for name, values in self.predicted.items()}
        return replace(self, posterior=posterior, predicted=predicted, stats={}, log_weights=None)

    def resample(self, values: np.ndarray) -> np.ndarray:
        """Return one function of the draws, shaped (chain, draw, ...), resampled in the same way."""
        return values if (places := self._resampling()) is None else values[places]

    def _resampling(self) -> tuple[np.ndarray, ...] | None:
        """Return the chain and the draw that each place takes, or None if there are no finite weights."""
        if (weights := self.weights) is None or not np.isfinite(weights).all():
            return None
        rows = np.searchsorted(weights.cumsum()[:-1], np.arange(self.count) + 0.5)
        return np.unravel_index(rows.reshape(self.shape), self.shape)


def groups_of(draws: Any) -> dict[str, Any] | None:
    """Return the groups of either kind of ArviZ container as Datasets, and None for anything else."""
    if type(draws).__name__ == "DataTree":
        if not draws.children:
            return {"posterior": draws.to_dataset()}
        return {name: child.to_dataset() for name, child in draws.children.items()}
    if type(draws).__name__ == "InferenceData":
        return {name: draws[name] for name in draws.groups()}
    return None
