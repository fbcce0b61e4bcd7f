"""The components of a mixture that the graph shows.

A narrow component attracts no ascent from outside it. A wide one may have no peak at all, if a narrow one
lies near its centre, and yet in many dimensions it has all its mass where the other has none. So each branch
of a node that blends log densities is climbed by itself.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from bothways._exact.graph.laplace.blends import branch_terms, reach
from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.laplace.newton import Mode
from bothways._exact.graph.laplace.widening import faint_terms
from bothways._exact.graph.methods.importance.modes import NoPeak, highest_mode
from bothways._exact.graph.methods.importance.outlying import FAR, may_count
from bothways._exact.graph.methods.importance.surface import Surface

# A branch is a known mode if their centres are within this many sds, and their log sds within this, in all.
_SAME_CENTRE, _SAME_SHAPE = 1.0, 1.0
# The mass about a branch's peak is judged at so many draws.
_DRAWS = 64


@dataclass(frozen=True, eq=False)
class Branch:
    """The log density with one branch in place of a blend. ``is_whole`` if it is then a component's."""

    surface: Surface
    is_whole: bool


def branches(integrand: Integrand) -> list[Branch]:
    every = branch_terms(integrand.program.outputs)
    return [Branch(Surface.of(integrand, each.terms), each.is_whole) for each in every]


def states(integrand: Integrand, peak: np.ndarray, frame: np.ndarray) -> list[Surface]:
    """Return the log density at those states of its indicators that may reach far from a peak."""
    return [Surface.of(integrand, terms) for terms in faint_terms(integrand, peak, frame)]


def hidden_modes(
    surface: Surface, known: list[Mode], parts: Sequence[Surface], given_states: Sequence[Surface]
) -> list[tuple[Mode, Surface]]:
    """Return the peak of each part that stands for mass unlike that of the known modes, and the part.

    Most states differ too little to need a component each, so those count only if they reach far.
    """
    normals = np.random.default_rng(0).normal(size=(_DRAWS, surface.dimension))
    hidden: list[tuple[Mode, Surface]] = []
    for part in [*parts, *given_states]:
        with suppress(NoPeak):
            mode = highest_mode(part, known[0].point[None], known[0].frame)
            if not is_component(part, surface, mode.point):
                continue
            if part in given_states and min(reach(mode, other) for other in known) < FAR:
                continue
            heights = surface.heights(mode.point + normals @ mode.frame.T) + (normals**2).sum(axis=1) / 2
            mode = replace(mode, height=float(np.median(heights)))
            is_new = not any(_are_alike(mode, other) for other in [*known, *(each for each, _ in hidden)])
            if mode.is_settled and is_new and may_count(mode, known[0]):
                hidden.append((mode, part))
    return hidden


def is_component(part: Surface, whole: Surface, point: np.ndarray) -> bool:
    """Return whether a branch is at most the whole density at its peak, as a mixture's component is."""
    return bool(part(point) < whole(point) + 1)


def _are_alike(first: Mode, second: Mode) -> bool:
    sizes = np.linalg.svd(np.linalg.solve(first.frame, second.frame), compute_uv=False)
    return bool(first.distance(second.point) < _SAME_CENTRE and np.linalg.norm(np.log(sizes)) < _SAME_SHAPE)
