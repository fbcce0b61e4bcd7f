"""Independent draws of an exact answer, in the container that ``pm.sample`` returns.

Independent draws need no chains. They are cut into some only because ArviZ's tools expect them.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bothways._core.draws import OUR_LIBRARY, Coords, Points
from bothways._core.errors import BothwaysError, TooLarge, listing
from bothways._core.laws import Joint, law_of
from bothways._core.marginals import Table
from bothways._exact.network.memory import size_text
from bothways._problems import values
from bothways._problems.names import model_names

# Takes a generator and a count, and returns the draws of each variable, shaped (count, ...).
JointDrawer = Callable[[np.random.Generator, int], Points]
DataGroups = Mapping[str, Mapping[str, np.ndarray]]  # By group, such as "observed_data", and then by name.

MAX_DRAW_BYTES = 2e9  # In the draws of one request. It is also the default limit on solving.
_INDEX_BYTES = 8  # The container numbers each draw.


def sample_container(
    draw: JointDrawer, *, draws: int, chains: int, seed: int | None, coords: Coords, data_groups: DataGroups
) -> Any:
    """Check a request for draws, make them, and return them with the data.

    A name that ArviZ would reject or drop, such as "chain", is changed as it is by ``bothways.sample``.
    """
    from bothways._core import containers  # It imports xarray, which solving does not need.

    draws = values.integer("draws", draws, least=1)
    chains = values.integer("chains", chains, least=1)
    rng = np.random.default_rng(None if seed is None else values.integer("seed", seed, least=0))
    _refuse_if_large(draw, draws, chains)

    drawn = draw(rng, chains * draws)
    posterior = {name: array.reshape(chains, draws, *array.shape[1:]) for name, array in drawn.items()}
    dataset = containers.dataset(*_renamed(posterior, coords))
    groups = {
        "posterior": dataset.assign_attrs(inference_library=OUR_LIBRARY, sampler="independent exact draws")
    }
    for group, arrays in data_groups.items():
        if arrays:
            copies = {name: np.array(array) for name, array in arrays.items()}
            groups[group] = containers.dataset(*_renamed(copies, coords), leading=())
    return containers.container(groups)


def draw_lone_variable(posterior: Mapping[str, Any], rng: np.random.Generator, count: int) -> np.ndarray:
    """Return draws, shaped (count, ...), of a posterior that is given as the law of its only variable."""
    if len(posterior) != 1:
        raise _no_joint(f"the marginals of {listing(posterior) or 'no variables'}")
    ((name, distribution),) = posterior.items()
    law = law_of(name, distribution)
    size = int(np.prod(law.shape))
    if size > 1 and not isinstance(law, Joint):
        raise _no_joint(f"the marginals of the {size} elements of {name}")
    if isinstance(law.marginal, Table):
        return _draw_from_table(name, law.marginal, rng, count).reshape(count, *law.shape)
    drawn = law.draw(count, size, rng).reshape(count, *law.shape)
    is_count = not isinstance(law, Joint) and law.marginal is not None and law.marginal.discrete
    return _as_integers(drawn) if is_count else drawn


def _draw_from_table(name: str, table: Table, rng: np.random.Generator, count: int) -> np.ndarray:
    """Return states drawn from one variable's table of probabilities, which must sum to 1."""
    probabilities = table.chances.ravel()
    total = probabilities.sum()
    if not table.complete:
        raise BothwaysError(
            f"the probabilities of {name} add up to {total:.10g}; to sample, they must add to 1"
        )
    return rng.choice(_as_integers(table.values), size=count, p=probabilities / total)


def _as_integers(states: np.ndarray) -> np.ndarray:
    """Return values of a discrete law as integers, if that is what they are."""
    with np.errstate(invalid="ignore"):
        integers = states.astype(np.int64)
    return integers if np.array_equal(integers, states) else states


def _no_joint(marginals: str) -> BothwaysError:
    """Return the error for an answer that has only these marginals, and so cannot be sampled."""
    return BothwaysError(
        f"this answer gives only {marginals}, which do not determine a joint distribution to sample; give "
        "one variable with a multivariate law, such as scipy.stats.multivariate_normal, or use "
        "bothways.sample(problem) for MCMC"
    )


def _refuse_if_large(draw: JointDrawer, draws: int, chains: int) -> None:
    """Refuse a request that would not fit in memory, going by the size of one draw."""
    example = draw(np.random.default_rng(0), 1)
    bytes_per_draw = _INDEX_BYTES + sum(array.nbytes for array in example.values())
    needed = bytes_per_draw * draws * chains
    if needed > MAX_DRAW_BYTES:
        max_draws = int(MAX_DRAW_BYTES // bytes_per_draw)
        raise TooLarge(
            f"{chains:,} chains of {draws:,} draws would need {size_text(needed)} of memory, and the limit "
            f"is {size_text(MAX_DRAW_BYTES)}; ask for at most {max_draws:,} draws in all, and call again "
            "with another seed for more"
        )


def _renamed(arrays: Mapping[str, np.ndarray], coords: Coords) -> tuple[dict[str, np.ndarray], Coords]:
    """Return some arrays and their coords, under names that ArviZ keeps."""
    names = model_names(arrays)
    dims = {names[name]: coords.dims[name] for name in arrays if name in coords.dims}
    return {names[name]: array for name, array in arrays.items()}, replace(coords, dims=dims)
