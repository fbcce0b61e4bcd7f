"""The posterior's figures by brute force, at two resolutions, whose difference is the stated accuracy."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from .density import BatchedModel
from .rules import LINE, PLANE, fit_rules, gauss_legendre, log_masses, to_point
from .sketch import Quantity

LEVELS = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])
# At one level the two resolutions may agree by chance, so they are compared at these relative shifts of it.
NEARBY = np.array([-0.031, -0.012, 0.0, 0.007, 0.023])
NORMAL_90_WIDTH = 3.29  # The central 90% of a normal law, in sds.
ROUNDING = 1e-6  # Offsets and unbounded densities cost both resolutions the same digits.
LIGHTEST_PANEL = 1e-11  # Lighter panels cannot move a quantile, and are not cut into cells.
INSET = 1e-9  # A panel's outer cells end this far inside it, and so on the right side of a jump.
FAR = 1e5  # A moment is trusted if little of it comes from beyond so many central widths.


@dataclass(frozen=True)
class Cells:
    """A law as masses, each spread evenly from `low` to `high`. An atom has `low == high`."""

    low: np.ndarray
    high: np.ndarray
    mass: np.ndarray

    def cdf(self, x):
        """Return P(value <= x) for one number x."""
        is_cut = (self.low < x) & (x < self.high)
        shares = (x - self.low[is_cut]) / (self.high[is_cut] - self.low[is_cut])
        return self.mass @ (self.high <= x) + self.mass[is_cut] @ shares

    def quantiles(self, levels):
        """Return the least values at which the cdf reaches each level, by bisection."""
        brackets = zip(self._ranked(self.low, levels), self._ranked(self.high, levels), strict=True)
        return np.array([self._bisect(level, *ends) for level, ends in zip(levels, brackets, strict=True)])

    def is_between_modes(self, levels):
        """Return, for each level, whether the density there is under half of a peak on either side."""
        grid = np.linspace(0.001, 0.999, 500)
        gaps = np.diff(self._ranked((self.low + self.high) / 2, grid))
        places = np.searchsorted(grid, levels) - 1
        return np.array([gaps[i] > 2 * max(gaps[:i].min(), gaps[i + 1 :].min()) for i in places])

    def _ranked(self, values, levels):
        order = np.argsort(values, kind="stable")
        return values[order[np.searchsorted(self.mass[order].cumsum(), levels)]]

    def _bisect(self, level, low, high):
        is_near = (self.high >= low) & (self.low <= high)
        near = Cells(self.low[is_near], self.high[is_near], self.mass[is_near])
        level -= self.mass @ (self.high < low)
        if near.cdf(low) >= level:
            return low
        for _ in range(24):
            middle = (low + high) / 2
            low, high = (low, middle) if near.cdf(middle) >= level else (middle, high)
        return high


@dataclass(frozen=True)
class Marginal:
    """The figures of one quantity. A moment that the grid did not contain is NaN."""

    quantity: Quantity
    mean: float
    sd: float
    quantiles: np.ndarray
    cells: Cells

    @property
    def width(self):
        """The unit of errors where there is no sd."""
        return (self.quantiles[-2] - self.quantiles[1]) / NORMAL_90_WIDTH

    @property
    def is_nearly_constant(self):
        """Whether one value has nearly all the mass, so that an sd is no fair unit for errors."""
        is_atom = (self.cells.low == self.cells.high) & (self.cells.low == self.quantiles[3])
        return self.cells.mass @ is_atom > 1 - 1e-4

    def quantile_units(self, has_sd):
        """Return the unit of each quantile's error, as the manual defines it."""
        if has_sd:
            return np.full(len(LEVELS), self.sd)
        return np.maximum(self.width, np.abs(self.quantiles - self.quantiles[3]) / 4)

    def probes(self):
        """Return where to compare cdfs: just above each quantile, so that rounding cannot move an atom."""
        if self.quantity.is_discrete:
            return np.unique(self.quantiles)
        return self.quantiles + 1e-12 * np.abs(self.quantiles)


@dataclass(frozen=True)
class Reference:
    """The marginals by name, the accuracy of each in sds or probability, and the log evidence in nats."""

    marginals: dict
    accuracies: dict
    log_evidence: float | None
    log_evidence_accuracy: float

    @property
    def accuracy(self):
        """The worst accuracy of any figure."""
        return max(self.log_evidence_accuracy, *self.accuracies.values())


def brute_force(model, sketch):
    """Return the reference for a model, given what its recipe planted."""
    batched = BatchedModel(model)
    effort = LINE if len(sketch.axes) == 1 else PLANE
    rules, coarse_logs = fit_rules(batched, sketch.axes, effort)
    logs = [coarse_logs, log_masses(batched, rules, effort.orders[1])]
    evidences = [special.logsumexp(x) for x in logs]
    masses = [np.exp(x - evidence) for x, evidence in zip(logs, evidences, strict=True)]
    marginals, accuracies = {}, {}
    if sketch.second_view:
        second = brute_force(model, sketch.second_view)
        marginals, accuracies = dict(second.marginals), dict(second.accuracies)
    for quantity in sketch.quantities:
        coarse, fine = (
            _marginal(batched, rules, quantity, masses[i], effort.orders[i], effort.cells[i]) for i in (0, 1)
        )
        marginals[quantity.name] = fine
        accuracies[quantity.name] = _difference(coarse, fine) + ROUNDING
    evidence_accuracy = abs(evidences[1] - evidences[0]) + ROUNDING
    return Reference(marginals, accuracies, evidences[1] if sketch.has_evidence else None, evidence_accuracy)


def _difference(coarse, fine):
    gaps = [abs(coarse.cells.cdf(x) - fine.cells.cdf(x)) for x in fine.probes()]
    if fine.is_nearly_constant:
        return max(gaps)
    has_sd = np.isfinite(fine.sd)
    gaps += [abs(coarse.mean - fine.mean) / (fine.sd if has_sd else fine.width), abs(coarse.sd / fine.sd - 1)]
    if not fine.quantity.is_discrete:
        levels = (LEVELS + np.outer(NEARBY, np.minimum(LEVELS, 1 - LEVELS))).ravel()
        quantiles = fine.cells.quantiles(levels)
        units = np.tile(fine.quantile_units(has_sd), len(NEARBY))
        shifts = np.abs(coarse.cells.quantiles(levels) - quantiles) / units
        gaps += list(shifts[~fine.cells.is_between_modes(levels)])
        gaps += [abs(coarse.cells.cdf(x) - fine.cells.cdf(x)) for x in quantiles + 1e-12 * np.abs(quantiles)]
    return np.nanmax(gaps)


def _marginal(batched, rules, quantity, masses, order, cell_count):
    """Return one quantity's figures, from masses with one array axis for each rule."""
    masses = masses.sum(axis=tuple(i for i, r in enumerate(rules) if r.axis.name not in quantity.axes))
    rules = [rule for rule in rules if rule.axis.name in quantity.axes]
    nodes = [rule.nodes_and_weights(order)[0].ravel() for rule in rules]
    point = to_point([rule.axis for rule in rules], np.ix_(*nodes))
    has_mass = masses.ravel() > 0
    values, weights = batched.value(quantity.name, point)[has_mass], masses.ravel()[has_mass]
    if quantity.is_discrete:
        cells = Cells(values, values, weights)
    else:
        cell_count //= 3 ** (len(rules) - 1)  # Summing over rows averages out the cells' error.
        cells = _cut_into_cells(batched, rules, quantity, masses, order, cell_count)
    quantiles = cells.quantiles(LEVELS)
    mean = quantiles[3] + weights @ (values - quantiles[3])
    distances = np.abs(values - quantiles[3])
    is_far = distances > FAR * (quantiles[-1] - quantiles[0])
    moments = [mean, np.sqrt(weights @ (values - mean) ** 2)]
    for power in (1, 2):
        terms = weights * distances**power
        is_contained = terms @ is_far <= ROUNDING * terms.sum()
        if not (quantity.tail.has_moment(power) or is_contained):
            moments[power - 1] = np.nan
    return Marginal(quantity, *moments, quantiles, cells)


@cache
def _cell_matrix(order, cell_count):
    """Return the matrix from the masses at a panel's nodes to those of its cells, by interpolation."""
    integrals = legendre.legint(gauss_legendre(order)[2], axis=1)
    return np.diff(legendre.legval(np.linspace(-1, 1, cell_count + 1), integrals.T), axis=1)


def _cut_into_cells(batched, rules, quantity, masses, order, cell_count):
    """Cut each panel of the last rule, which is continuous, at each node of the rule before it."""
    edges = rules[-1].edges
    masses = masses.reshape(-1, len(edges) - 1, order)
    rows, panels = np.nonzero(masses.sum(axis=-1) > LIGHTEST_PANEL)
    shares = np.linspace(0, 1, cell_count + 1).clip(INSET, 1 - INSET)
    ends = edges[panels, None] + np.diff(edges)[panels, None] * shares
    outer = [rule.nodes_and_weights(order)[0].ravel()[rows, None] for rule in rules[:-1]]
    point = to_point([rule.axis for rule in rules], [*outer, ends])
    values = batched.value(quantity.name, point).reshape(ends.shape)
    low, high = np.minimum(values[:, :-1], values[:, 1:]), np.maximum(values[:, :-1], values[:, 1:])
    return Cells(low.ravel(), high.ravel(), (masses[rows, panels] @ _cell_matrix(order, cell_count)).ravel())
