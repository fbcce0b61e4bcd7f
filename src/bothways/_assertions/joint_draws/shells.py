"""A Stein test of the weight of a much wider or narrower part of the posterior, as of a spike and a slab.

Such a part has no peak of its own, and no valley parts it from the rest. But along a ray from the centre, the
log of the distance r has the density p(x) rᵈ in d dimensions, and there it stands apart as a shell. So that
is summed along rays through some draws: in all the real coordinates together, and in each alone.

A shell that the draws visit is weighed by a stretch that maps it onto the rest, which Barker's rule takes or
refuses. If it has its right weight, the net flow has mean zero. This catches a sampler that seldom enters the
spike, or seldom leaves it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bothways._assertions.joint_draws.frames import RowLogDensity
from bothways._assertions.joint_draws.terrain import FARTHEST, LEAST_MASS, VALLEY, Terrain
from bothways._core.assertion import Status, Untestable

_RAYS_TOGETHER, _RAYS_ALONE = 16, 4  # In all the real coordinates, and in each.
_SPACING = 0.3  # Of the log distances in one dimension. Their spread falls as the root of the dimension.
_SLIGHTED = 4  # A shell may hold so many times its share of the draws. A few rays give its mass only roughly.
_INWARDS, _OUTWARDS = -1, 1
_WHERE = {_INWARDS: "very near", _OUTWARDS: "very far from"}
_ADVICE = "The sampler may not cross between a narrow and a wide part of the posterior; start chains in each."


class Stretch(NamedTuple):
    """A map that multiplies the ``moved`` coordinates' distance from a centre by ``exp(log_factor)``."""

    name: str
    moved: np.ndarray
    centre: np.ndarray
    log_factor: float

    def flow(self, log_density: RowLogDensity, vectors: np.ndarray, logp: np.ndarray) -> np.ndarray:
        """Return at each draw the chance of taking the stretch, less that of taking its inverse."""
        chances = []
        for log_factor in (self.log_factor, -self.log_factor):
            landed = vectors.copy()
            landed[:, self.moved] += np.expm1(log_factor) * (vectors - self.centre)[:, self.moved]
            log_jacobian = len(self.moved) * log_factor
            chances.append(special.expit(log_density(landed) + log_jacobian - logp))
        return chances[0] - chances[1]


class _Shell(NamedTuple):
    """A shell as one ray shows it. ``log_factor`` is how far its peak is from the rest, in log distance."""

    direction: int
    share_of_mass: float
    share_of_draws: float
    log_factor: float


def stretches_to_shells(
    terrain: Terrain, draws: np.ndarray, centre: np.ndarray, names: Sequence[str]
) -> Iterator[Stretch]:
    """Yield a stretch for each shell that some draws visit. Raise ``Untestable`` if they slight one.

    ``draws`` are of equal weight, shaped (draw, coordinate).
    """
    reals = np.flatnonzero(~terrain.is_integer)
    searches = [(np.array([i]), _RAYS_ALONE, names[i]) for i in reals.tolist()]
    if len(reals) > 1:
        searches.append((reals, _RAYS_TOGETHER, "all axes"))
    for moved, rays, name in searches:
        both_ways = list(_shells(terrain, draws, centre, moved, rays))
        for direction, where in _WHERE.items():
            shells = [shell for shell in both_ways if shell.direction == direction]
            mass = sum(shell.share_of_mass for shell in shells) / rays
            share = sum(shell.share_of_draws for shell in shells) / rays
            # A few rays may graze a feature of some other shape, and overstate it.
            if 2 * len(shells) >= rays and mass > LEAST_MASS + _SLIGHTED * share:
                cause = f"along {name}, about {mass:.1%} of the mass lies {where} the centre"
                raise Untestable(f"{cause}, with {share:.1%} of the draws", _ADVICE, Status.UNDECIDED)
            if share > LEAST_MASS:
                log_factor = sorted(shell.log_factor for shell in shells)[len(shells) // 2]
                yield Stretch(f"what lies {where} the centre along {name}", moved, centre, log_factor)


def _shells(
    terrain: Terrain, draws: np.ndarray, centre: np.ndarray, moved: np.ndarray, rays: int
) -> Iterator[_Shell]:
    """Yield what lies beyond the first valley, inwards and outwards, on rays through evenly spaced draws."""
    offsets = draws[:, moved] - centre[moved]
    radii = np.linalg.norm(np.linalg.solve(terrain.axes[np.ix_(moved, moved)].T, offsets.T), axis=0)
    one_way = np.arange(0, np.log(FARTHEST), _SPACING / np.sqrt(len(moved)))
    log_factors = np.r_[-one_way[:0:-1], one_way]
    at_draw = len(one_way) - 1  # Where the factor is 1.
    rows = np.argsort(offsets[:, 0], kind="stable")[(2 * np.arange(rays) + 1) * len(draws) // (2 * rays)]
    for row in rows[radii[rows] > 0]:
        points = np.tile(draws[row], (len(log_factors), 1))
        points[:, moved] += np.expm1(log_factors)[:, None] * offsets[row]
        log_masses = special.log_softmax(terrain.log_density(points) + len(moved) * log_factors)
        for direction in (_INWARDS, _OUTWARDS):
            logs = log_masses[at_draw::direction]
            floor = _first_valley(logs)
            if floor is None:
                continue
            is_beyond = direction * radii > direction * radii[row] * np.exp(direction * one_way[floor])
            gap = one_way[floor + logs[floor:].argmax()] - one_way[logs[:floor].argmax()]
            yield _Shell(direction, np.exp(logs[floor:]).sum(), is_beyond.mean(), direction * gap)


def _first_valley(logs: np.ndarray) -> int | None:
    """Return the index of the floor of the first valley in a row of log densities, if there is one."""
    has_fallen = np.logical_or.accumulate(logs < np.maximum.accumulate(logs) - VALLEY)
    fallen = np.where(has_fallen, logs, np.inf)
    has_risen = logs > np.minimum.accumulate(fallen) + VALLEY
    return int(fallen[: has_risen.argmax()].argmin()) if has_risen.any() else None
