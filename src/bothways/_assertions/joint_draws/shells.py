"""The weight of a much wider or narrower part of the posterior, as of a spike and a slab.

Such a part has no peak of its own, and no valley parts it from the rest. But along a ray from the centre, the
log of the distance r has the density p(x) rᵈ in d dimensions, and there it stands apart as a shell. So that
is summed along rays through some draws: in all the real coordinates together, and in each alone. A shell that
the draws visit is weighed by a stretch that maps it onto the rest, which Barker's rule takes or refuses.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bothways._assertions.joint_draws.frames import LogDensity
from bothways._assertions.joint_draws.terrain import FARTHEST, LEAST_MASS, VALLEY, Terrain
from bothways._core.assertion import Status, Untestable

_RAYS_TOGETHER, _RAYS_ALONE = 16, 4
_SPACING = 0.3  # Of the log distances in one dimension. Their spread falls as the root of the dimension.
_SLIGHTED = 4  # Times its share of the draws. A few rays give the mass of a shell only roughly.
_SIDES = {"very near": -1, "very far from": 1}
_MEND = "The sampler may not cross between a narrow and a wide part of the posterior; start chains in each."


class Stretch(NamedTuple):
    """A map that multiplies the distance of some coordinates from a centre by ``exp(log_factor)``."""

    name: str
    moved: np.ndarray
    centre: np.ndarray
    log_factor: float

    def flow(self, log_density: LogDensity, vectors: np.ndarray, logp: np.ndarray) -> np.ndarray:
        """Return at each draw the chance of taking the stretch, less that of taking its inverse."""
        chances = []
        for log_factor in (self.log_factor, -self.log_factor):
            landed = vectors.copy()
            landed[:, self.moved] += np.expm1(log_factor) * (vectors - self.centre)[:, self.moved]
            chances.append(special.expit(log_density(landed) + len(self.moved) * log_factor - logp))
        return chances[0] - chances[1]


class _Shell(NamedTuple):
    """As one ray shows it: its shares of the mass and of the draws, and how far it is in log distance."""

    side: str
    mass: float
    share: float
    log_factor: float


def stretches_to_shells(
    terrain: Terrain, draws: np.ndarray, centre: np.ndarray, names: Sequence[str]
) -> Iterator[Stretch]:
    """Yield a stretch for each shell. ``Untestable`` if some draws of equal weight slight one."""
    real = np.flatnonzero(~terrain.whole)
    searches = [(real[[k]], _RAYS_ALONE, names[i]) for k, i in enumerate(real.tolist())]
    if len(real) > 1:
        searches.append((real, _RAYS_TOGETHER, "all axes"))
    for moved, rays, name in searches:
        found = list(_shells(terrain, draws, centre, moved, rays))
        for side in _SIDES:
            own = [shell for shell in found if shell.side == side]
            mass, share = sum(s.mass for s in own) / rays, sum(s.share for s in own) / rays
            # A few rays may graze a feature of some other shape, and overstate it.
            if 2 * len(own) >= rays and mass > LEAST_MASS + _SLIGHTED * share:
                cause = f"along {name}, about {mass:.1%} of the mass lies {side} the centre"
                raise Untestable(f"{cause}, with {share:.1%} of the draws", _MEND, Status.UNDECIDED)
            if share > LEAST_MASS:
                log_factor = sorted(shell.log_factor for shell in own)[len(own) // 2]
                yield Stretch(f"what lies {side} the centre along {name}", moved, centre, log_factor)


def _shells(
    terrain: Terrain, draws: np.ndarray, centre: np.ndarray, moved: np.ndarray, rays: int
) -> Iterator[_Shell]:
    """What lies beyond the first valley, each way along rays through some draws."""
    offsets = draws[:, moved] - centre[moved]
    radii = np.linalg.norm(np.linalg.solve(terrain.axes[np.ix_(moved, moved)].T, offsets.T), axis=0)
    half = np.arange(0, np.log(FARTHEST), _SPACING / np.sqrt(len(moved)))
    stretches, middle = np.r_[-half[:0:-1], half], len(half) - 1
    rows = np.argsort(offsets[:, 0], kind="stable")[(2 * np.arange(rays) + 1) * len(draws) // (2 * rays)]
    for row in rows[radii[rows] > 0]:
        points = np.tile(draws[row], (len(stretches), 1))
        points[:, moved] += np.expm1(stretches)[:, None] * offsets[row]
        masses = special.log_softmax(terrain.at(points) + len(moved) * stretches)
        for side, sign in _SIDES.items():
            logs = masses[middle::sign]
            if (floor := _valley(logs)) is not None:
                is_beyond = sign * radii > sign * radii[row] * np.exp(sign * half[floor])
                gap = half[floor + logs[floor:].argmax()] - half[logs[:floor].argmax()]
                yield _Shell(side, np.exp(logs[floor:]).sum(), is_beyond.mean(), sign * gap)


def _valley(logs: np.ndarray) -> int | None:
    """The lowest place of the first valley along a way, if there is one."""
    has_fallen = np.logical_or.accumulate(logs < np.maximum.accumulate(logs) - VALLEY)
    fallen = np.where(has_fallen, logs, np.inf)
    has_risen = logs > np.minimum.accumulate(fallen) + VALLEY
    return int(fallen[: has_risen.argmax()].argmin()) if has_risen.any() else None
