"""Finding and applying the draws' weights. Integers count repeats, and others are importance weights."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError
from bothways._formats.draws.raw import (
    CODA,
    DIVERGING,
    LOG_WEIGHTS,
    POSTERIOR,
    STATS,
    TABLE,
    ArrayKey,
    ChainBlock,
    RawDraws,
    block_shape,
)

# The values that repeat counts may expand to. Past this they stay weights, which is also right.
MOST_REPEATED = 60_000_000
# The usual names of weights, in lower case and without dots, spaces and underscores.
_LOG_NAMES = {"logweight", "logweights", "logw", "logwt", "logwts", "lnweight", "lnweights", "lw"}
_LOG_NAMES |= {"logimportanceweight", "logimportanceweights", "importancelogweights"}
_NAMES = {"weight", "weights", "importanceweight", "importanceweights", "sampleweight", "sampleweights"}
_PARAMETER_NAMES = {"weight", "weights", "lw", "logw", "logwt", "logwts"}  # Models use these too.
_PRINT_ERROR = 1e-3  # The relative error of numbers that were printed with few digits.
# In nested sampling: a point's log likelihood, and the bound above which it was drawn.
DEATHS = (STATS, "logl")
BIRTHS = (STATS, "logl_birth")


def attach(raws: Sequence[RawDraws], log_weights: Any) -> None:
    """Put the user's log weights into each block, under ``LOG_WEIGHTS``.

    They may be shaped (chain, draw), or be a list with an array for each chain. They may also be flat, in
    which case they follow the rows of a table as those were before being sorted into chains.
    """
    try:
        is_by_chain = isinstance(log_weights, list | tuple) and np.ndim(log_weights[:1]) > 1
        values = np.concatenate(log_weights, dtype=float) if is_by_chain else np.asarray(log_weights, float)
    except (TypeError, ValueError):
        raise BothwaysError("log_weights must be numbers, one for each draw") from None
    shapes = [block_shape(block) for raw in raws for block in raw.blocks]
    chain_count = sum(chains for chains, _ in shapes)
    total = sum(map(math.prod, shapes))
    if values.size != total or (values.ndim > 1 and values.shape != (chain_count, total // chain_count)):
        is_one_length = len({draws for _, draws in shapes}) == 1
        needed = f"({chain_count}, {total // chain_count})" if is_one_length else f"({total},)"
        raise BothwaysError(f"log_weights has shape {values.shape}, but the draws need {needed}")
    if values.min() >= 0 and np.isclose(values.sum(), 1):
        raise BothwaysError("log_weights are positive and sum to 1, as weights do; pass their logarithms")
    is_by_row = values.ndim == 1 and not is_by_chain
    rest = values.ravel()
    for raw in raws:
        if is_by_row and raw.row_order is not None:
            rest = np.concatenate([rest[raw.row_order], rest[len(raw.row_order) :]])
        for block in raw.blocks:
            chains, draws = block_shape(block)
            block[LOG_WEIGHTS] = rest[: chains * draws].reshape(chains, draws)
            rest = rest[chains * draws :]


def without(block: ChainBlock, keys: Collection[ArrayKey]) -> ChainBlock:
    """Return a block without some of its arrays."""
    return {key: values for key, values in block.items() if key not in keys}


def is_weight_name(name: str) -> bool:
    """Return whether weights, or their logarithms, usually go by a name."""
    return _bare_name(name) in _NAMES or _bare_name(name) in _LOG_NAMES


def find_weights(
    block: ChainBlock, variables: Collection[str], library: str, renamed: Collection[str], notes: list[str]
) -> list[ArrayKey]:
    """Return the keys of the arrays in a block that hold weights. ``renamed`` are names that the user gave.

    A variable may have such a name too. Stan and BUGS write no weights among their variables, and other known
    samplers write none under a name that models use.
    """
    keys = []
    is_known_sampler = library not in ("", TABLE) or (STATS, "lp") in block
    never_has_weights = library == CODA or "stan" in library.lower()
    for (group, name), values in block.items():
        if values.ndim != 2 or name in variables or not is_weight_name(name):
            continue
        if values.dtype.kind not in "biuf":
            raise BothwaysError(f"the weights in {name} must be numbers, not {values.flat[0]!r}")
        is_marked = group == STATS or name[0] in "._" or (name in renamed and _bare_name(name) in _LOG_NAMES)
        is_variable = (
            never_has_weights
            or (is_known_sampler and _bare_name(name) in _PARAMETER_NAMES)
            or _is_log_of_variable(values, block, variables)
        )
        if is_marked or (group == POSTERIOR and not is_variable):
            keys.append((group, name))
        elif _bare_name(name) in _LOG_NAMES:
            notes.append(
                f"{name} was read as a variable; if it weights the draws, name it log_weight in names=."
            )
    return keys


def _is_log_of_variable(values: np.ndarray, block: ChainBlock, variables: Collection[str]) -> bool:
    """Return whether values shaped (chain, draw) are the logarithms of one of the model's scalars."""
    for (_, name), draws in block.items():
        is_scalar = name in variables and draws.shape == values.shape and draws.dtype.kind == "f"
        if is_scalar and np.allclose(np.exp(values), draws, rtol=_PRINT_ERROR, atol=0):
            return True
    return False


def weigh_nested_run(block: ChainBlock) -> ChainBlock:
    """Return a nested run's dead points in order of likelihood, with log weights from their births.

    With n points alive, a death shrinks the prior volume by n / (n + 1). A point's weight is its likelihood
    times the volume that it took away. Reference: Skilling (2006), "Nested sampling for general Bayesian
    computation".
    """
    if DEATHS not in block or block_shape(block)[0] > 1 or not (block[BIRTHS] <= block[DEATHS]).all():
        advice = (
            "give one run in each table, with a logL that is never under its logL_birth, or give log_weights="
        )
        raise BothwaysError(f"these are a nested run's points, but their weights cannot be found; {advice}")
    order = np.argsort(block[DEATHS][0], kind="stable")
    block = {key: values[:, order] for key, values in block.items()}
    deaths = block[DEATHS][0]
    births = np.sort(block[BIRTHS][0])
    # The points born before each death. Those that were drawn from the whole prior are there from the start.
    born = np.maximum(np.searchsorted(births, deaths), np.sum(births == births[0]))
    alive = np.maximum(born - np.arange(len(deaths)), 1)
    log_volumes = np.cumsum(np.log(alive / (alive + 1)))
    return block | {LOG_WEIGHTS: (deaths + log_volumes - np.log(alive))[None]}


def apply_weights(blocks: list[ChainBlock], keys: list[ArrayKey], notes: list[str]) -> list[ChainBlock]:
    """Return the chains with their repeats written out, or else with their log weights under ``LOG_WEIGHTS``.

    ``keys`` say where the weights are. If there are several, all must give the same weights up to a factor.
    """
    key, *other_keys = keys
    _, name = key
    log_weights = [_as_log_weights(key, block[key]) for block in blocks]
    for other in other_keys:
        pairs = zip(blocks, log_weights, strict=True)
        gaps = np.concatenate(
            [(_as_log_weights(other, block[other]) - logs).ravel() for block, logs in pairs]
        )
        if np.ptp(gaps[np.isfinite(gaps)]) > _PRINT_ERROR:
            raise BothwaysError(f"{name} and {other[1]} are different weights; rename one with names=")
    weights = [block[key] for block in blocks]
    blocks = [without(block, keys) for block in blocks]
    if _bare_name(name) in _NAMES and _can_repeat(blocks[0], weights):
        notes.append(f"Each draw was repeated as often as its {name} says.")
        return [
            chain for block, counts in zip(blocks, weights, strict=True) for chain in _repeat(block, counts)
        ]
    if key != LOG_WEIGHTS:
        notes.append(f"The draws were weighted by {name}; if that is a parameter, rename it with names=.")
    return [block | {LOG_WEIGHTS: logs} for block, logs in zip(blocks, log_weights, strict=True)]


def _can_repeat(first_block: ChainBlock, weights: list[np.ndarray]) -> bool:
    """Return whether the blocks' weights are counts that leave no chain empty, and can be written out."""
    if not all((counts % 1 == 0).all() and counts.any(axis=1).all() for counts in weights):
        return False
    values_per_draw = sum(values[0, 0].size for values in first_block.values() if values.dtype != object) + 1
    return sum(counts.sum(dtype=float) for counts in weights) * values_per_draw <= MOST_REPEATED


def _repeat(block: ChainBlock, counts: np.ndarray) -> Iterator[ChainBlock]:
    """Yield each chain of a block, with its draws repeated by ``counts``, which is shaped (chain, draw)."""
    for chain, repeats in zip(_single_chains(block), counts, strict=True):
        yield {key: np.repeat(values, repeats.astype(int), axis=1) for key, values in chain.items()}


def pad_to_one_length(blocks: list[ChainBlock]) -> list[ChainBlock]:
    """Return weighted chains of one length, without their draws of weight zero.

    Cutting would bias a nested run, whose draws are in order. So a short chain is filled up with copies
    that have no weight.
    """
    chains = [chain for block in blocks for chain in _single_chains(block)]
    highest = max(
        np.nan_to_num(chain[LOG_WEIGHTS], nan=0, posinf=0, neginf=-np.inf).max() for chain in chains
    )
    kept = [np.flatnonzero(np.exp(chain[LOG_WEIGHTS][0] - highest) != 0) for chain in chains]
    lengths = {len(rows) for rows in kept} | {block_shape(block)[1] for block in blocks}
    if highest == -np.inf or len(lengths) == 1:
        return blocks
    longest = max(map(len, kept))
    padded_chains = []
    for chain, rows in zip(chains, kept, strict=True):
        if not len(rows):
            continue
        padded = {key: values[:, np.resize(rows, longest)] for key, values in chain.items()}
        padded[LOG_WEIGHTS][:, len(rows) :] = -np.inf
        if DIVERGING in padded:
            padded[DIVERGING][:, len(rows) :] = False
        padded_chains.append(padded)
    return padded_chains


def _bare_name(name: str) -> str:
    return name.lower().replace("_", "").replace(".", "").replace(" ", "")


def _as_log_weights(key: ArrayKey, values: np.ndarray) -> np.ndarray:
    """Return weights as logarithms, which their name may say that they are already."""
    if _bare_name(key[1]) in _LOG_NAMES:
        return values.astype(float)
    if (values < 0).any():
        advice = (
            "if it holds logarithms, or is a parameter, rename it with names= (to log_weight, for logarithms)"
        )
        raise BothwaysError(
            f"{key[1]} was taken for the draws' weights, but holds {np.nanmin(values):g}; {advice}"
        )
    return np.log(values, dtype=float)


def _single_chains(block: ChainBlock) -> Iterator[ChainBlock]:
    """Yield each chain of a block as a block of its own."""
    return ({key: values[i : i + 1] for key, values in block.items()} for i in range(block_shape(block)[0]))
