"""A product of composite Gauss-Legendre rules, on panels that end at every planted break.

Panels start as geometric ladders around the breaks. One is halved while the last Legendre coefficients of
the density on it are too large. On a discrete axis, each value is a panel with one node.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial import legendre

from .sketch import Axis

MAX_ROUNDS = 40  # Each round halves a panel, so this reaches any width that a recipe plants.
NEGLIGIBLE_LOG_MASS = -45.0  # An outer panel this far below the heaviest cannot move a second moment.
SMALLEST_RELATIVE_STEP = 1e-13  # The nodes of a narrower panel would round to its ends.


@dataclass(frozen=True)
class Effort:
    """How hard the rule works. The ladders' steps are multiples of an axis's scale."""

    orders: tuple  # The nodes in a panel, at the coarser and the finer resolution.
    cells: tuple  # The cells in a panel, over which the cdf is linear, at the same two.
    tolerance: float  # The share of the mass that one panel's interpolant may misplace.
    inner_steps: np.ndarray  # Around a break, to find a narrow mode beside it.
    edge_steps: np.ndarray  # Beside a bound, where the density may be unbounded.
    tail_steps: np.ndarray  # Toward an infinite end.
    can_trim: bool  # Whether outer panels without mass are dropped, to save time.


LINE = Effort(
    (8, 11), (128, 256), 1e-8, 4.0 ** np.arange(-6, 2), 4.0 ** np.arange(-50, 0), 3.0 ** np.arange(25), False
)
# The tails reach well past `reference.FAR`, or a moment that they cut short would seem to be contained.
PLANE = Effort((7, 8), (96, 192), 3e-5, np.ones(1), 8.0 ** np.arange(-6, 0), 4.0 ** np.arange(1, 21), True)


@cache
def gauss_legendre(order):
    """Return nodes and weights on (-1, 1), and the matrix from nodes' masses to Legendre coefficients."""
    nodes, weights = legendre.leggauss(order)
    return nodes, weights, legendre.legvander(nodes, order - 1) * (np.arange(order) + 0.5)


@dataclass(frozen=True)
class Rule:
    """The panels of one axis. `edges` has one more entry than there are panels."""

    axis: Axis
    edges: np.ndarray

    def nodes_and_weights(self, order):
        """Return two arrays shaped (panel, node)."""
        starts, widths = self.edges[:-1, None], np.diff(self.edges)[:, None]
        if self.axis.is_discrete:
            return starts, widths
        nodes, weights, _ = gauss_legendre(order)
        return starts + widths * (nodes + 1) / 2, widths * weights / 2


def to_point(axes, coordinates):
    """Return the variables' values, flattened, from one array of coordinates for each axis."""
    point = {axis.name: x.ravel() for axis, x in zip(axes, np.broadcast_arrays(*coordinates), strict=True)}
    for axis in axes:
        if axis.added_to:
            point[axis.name] = point[axis.name] + point[axis.added_to]
    return point


def log_masses(batched, rules, order):
    """Return the log of density times weight, with one array axis for the nodes of each rule."""
    nodes, weights = zip(*(rule.nodes_and_weights(order) for rule in rules), strict=True)
    point = to_point([rule.axis for rule in rules], np.ix_(*(x.ravel() for x in nodes)))
    log_weights = sum(np.ix_(*(np.log(w).ravel() for w in weights)))
    return batched.log_density(point).reshape(log_weights.shape) + log_weights


def fit_rules(batched, axes, effort):
    """Return a rule for each axis, and their log masses at the coarser resolution."""
    rules = [Rule(axis, _first_edges(axis, effort)) for axis in axes]
    for _ in range(MAX_ROUNDS):
        logs = log_masses(batched, rules, effort.orders[0])
        masses = np.exp(logs - logs.max())
        masses /= masses.sum()
        refined = [_refine(rule, np.moveaxis(masses, i, -1), effort) for i, rule in enumerate(rules)]
        if not any(is_split for _, is_split in refined):
            return rules, logs
        rules = [rule for rule, _ in refined]
    raise RuntimeError("The reference's panels did not settle.")


def _first_edges(axis, effort):
    if axis.is_discrete:
        return np.arange(axis.low, axis.high + 2, dtype=float)
    breaks = [x for x in axis.breaks if axis.low < x < axis.high]
    bounds = [x for x in (axis.low, axis.high) if np.isfinite(x)]
    ladders = [(x, effort.inner_steps) for x in breaks] + [(x, effort.edge_steps) for x in bounds]
    ladders.append((breaks[0], effort.tail_steps))
    edges = breaks + bounds
    for centre, steps in ladders:
        steps = steps[steps * axis.scale > SMALLEST_RELATIVE_STEP * abs(centre)] * axis.scale
        edges += [*(centre - steps), *(centre + steps)]
    edges = np.unique(edges)
    return edges[(edges >= axis.low) & (edges <= axis.high)]


def _refine(rule, masses, effort):
    """Return the next rule, and whether a panel was split. The last axis of `masses` is the rule's."""
    edges = rule.edges
    masses = masses.reshape(-1, len(edges) - 1, masses.shape[-1] // (len(edges) - 1))
    panel_masses = masses.sum(axis=(0, 2))
    middles = (edges[:-1] + edges[1:]) / 2
    # A far panel weighs more in the variance than in the mass.
    squares = (middles - middles[panel_masses.argmax()]) ** 2
    shares_of_variance = squares / max(panel_masses @ squares, np.finfo(float).tiny)
    leverage = 1 + shares_of_variance
    is_rough = np.zeros(len(middles), bool)
    if not rule.axis.is_discrete:
        last_coefficients = masses @ gauss_legendre(masses.shape[-1])[2][:, -2:]
        roughness = np.abs(last_coefficients).sum(axis=(0, 2))
        # Far out, PyMC's logp loses digits, and no halving would make it smooth.
        is_rough = roughness * np.minimum(leverage, 1e4) > effort.tolerance
        is_rough &= np.diff(edges) > 100 * SMALLEST_RELATIVE_STEP * np.abs(middles)
    if effort.can_trim:
        (kept,) = np.nonzero(panel_masses * leverage > np.exp(NEGLIGIBLE_LOG_MASS))
        edges = edges[max(kept[0] - 1, 0) : kept[-1] + 3]
    return replace(rule, edges=np.union1d(edges, middles[is_rough])), is_rough.any()
