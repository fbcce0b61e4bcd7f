"""The pass up the tree, which gives the total and each element's conditional law.

In logarithms it is always right, and costs an exponential for each entry of each clique. With each table
scaled to a peak of 1, it only multiplies, and is several times quicker. That way is given up as soon as a
product could underflow, or an entry is undefined.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.methods.elimination.stages import Schedule, aligned
from bothways._exact.graph.methods.elimination.tables import impossible_first

# A product of scaled tables may fall so many nats below 1. Doubles lose digits past 708.
MAX_DEPTH = 600.0
# Scaling takes more calls to NumPy, which pays only for stages that average this many entries at one point.
MIN_SCALED_ENTRIES = 32


@dataclass(frozen=True, eq=False)
class Forward:
    """The sum over the linked elements.

    Attributes
    ----------
    log_total
        Shaped (point,). It is +inf where it is undefined, or NaN if it is also impossible.
    products
        Of each stage's tables, shaped (point, a state of each neighbour..., state, bucket).
    is_scaled
        Whether those are in some unit for each bucket. Otherwise they are logarithms.
    """

    log_total: np.ndarray
    products: list[np.ndarray]
    is_scaled: bool

    def laws(self, stage: int) -> np.ndarray:
        """Return the conditional laws of a stage's elements, shaped as its product is."""
        product = self.products[stage]
        if not self.is_scaled:
            return np.exp(normalised(product))
        totals = product.sum(axis=-2, keepdims=True)
        if totals.all():
            return product / totals
        return np.where(totals > 0, product, 1.0) / np.where(totals > 0, totals, product.shape[-2])

    @np.errstate(divide="ignore")
    def log_laws(self, stage: int) -> np.ndarray:
        """Return the logarithms of ``laws``, which keep their digits however small those are."""
        return np.log(self.laws(stage)) if self.is_scaled else normalised(self.products[stage])


@np.errstate(all="ignore")
def normalised(logs: np.ndarray) -> np.ndarray:
    """Return log probabilities along the last axis but one.

    A law that is impossible or undefined becomes uniform. It has no weight, and NaN would spread from it.
    """
    peak = logs.max(axis=-2, keepdims=True)
    shifted = np.where(np.isfinite(peak), logs - peak, 0.0)
    return shifted - np.log(np.exp(shifted).sum(axis=-2, keepdims=True))


@np.errstate(all="ignore")
def sum_out(schedule: Schedule, stacks: Sequence[np.ndarray], points: int, budget: Budget) -> Forward:
    """Run the stages on the stacks that the factors give."""
    is_large = schedule.tree.entries >= MIN_SCALED_ENTRIES * max(len(schedule.stages), 1)
    scaled = _in_units(schedule, stacks, points, budget) if is_large else None
    return scaled or _in_logarithms(schedule, stacks, points, budget)


def _in_logarithms(schedule: Schedule, given: Sequence[np.ndarray], points: int, budget: Budget) -> Forward:
    stacks, products, total = list(given), [], np.zeros(points)
    for stage in schedule.stages:
        budget.tick()
        product = np.zeros((points, *stage.shape, len(stage.cliques)))
        for feed in stage.feeds:
            product[..., feed.targets] += aligned(feed.gather(stacks, np.add), feed.axes, len(stage.shape))
        products.append(product := impossible_first(product))
        stacks.append(nodes.log_sum_exp(product, (product.ndim - 2,)))
        if len(stage.shape) == 1:
            total += stacks[-1].sum(axis=1)
    return Forward(total, products, is_scaled=False)


def _in_units(schedule: Schedule, given: Sequence[np.ndarray], points: int, budget: Budget) -> Forward | None:
    stacks, products, total = list(given), [], np.zeros(points)
    depths: dict[int, float] = {}  # How far the least of each stage's messages, zeros aside, lies below 1.
    for stage in schedule.stages:
        budget.tick()
        product, depth = np.ones((points, *stage.shape, len(stage.cliques))), 0.0
        for feed in stage.feeds:
            if feed.stack < len(given):
                logs = feed.gather(stacks, np.add)
                peaks = _peaks(logs)
                if not np.isfinite(peaks).all():
                    return None
                total += peaks.reshape(len(peaks), -1).sum(axis=1)
                logs = logs - peaks
                depth -= _least_above(logs, -np.inf)
                tables = np.exp(logs, out=logs)
            else:
                depth += depths[feed.stack] * (1 if feed.counts is None else feed.counts.max())
                tables = feed.gather(stacks, np.multiply)
            if depth > MAX_DEPTH:
                return None
            product[..., feed.targets] *= aligned(tables, feed.axes, len(stage.shape))
        messages = product.sum(axis=-2)
        peaks = _peaks(messages)
        if not peaks.all():
            return None
        total += np.log(peaks).reshape(points, -1).sum(axis=1)
        messages /= peaks
        depths[len(stacks)] = -math.log(_least_above(messages, 0.0))
        products.append(product)
        stacks.append(messages)
    return Forward(total, products, is_scaled=True)


def _peaks(stack: np.ndarray) -> np.ndarray:
    """Return the greatest entry of each table of a stack, with as many axes as that."""
    return stack.max(axis=tuple(range(1, stack.ndim - 1)), keepdims=True)


def _least_above(values: np.ndarray, floor: float) -> float:
    least = values.min()
    return float(least if least > floor else np.where(values > floor, values, np.inf).min())
