"""Finding the draws' weights. Whole numbers are repeats in a chain, and others are importance weights."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError
from bothways._formats.draws.found import CODA, LOGS, POSTERIOR, STATS, TABLE, Found, Key, Part, size

MOST_REPEATED = (
    60_000_000  # Values that repeat counts may expand to. Past it they stay weights, as is also right.
)
# In lower case, without dots, spaces and underscores.
_LOG_NAMES = {"logweight", "logweights", "logw", "logwt", "logwts", "lnweight", "lnweights", "lw"}
_LOG_NAMES |= {"logimportanceweight", "logimportanceweights", "importancelogweights"}
_NAMES = {"weight", "weights", "importanceweight", "importanceweights", "sampleweight", "sampleweights"}
_COMMON = {"weight", "weights", "lw", "logw", "logwt", "logwts"}  # Models call their parameters so, too.
_PRINTED = 1e-3  # The relative error of numbers that were printed with few digits.
DEATHS, BIRTHS = (STATS, "logl"), (STATS, "logl_birth")


def attach(found: list[Found], log_weights: Any) -> None:
    """Put the user's log weights beside the draws. One for each row of a table will do."""
    try:
        ragged = isinstance(log_weights, list | tuple) and np.ndim(log_weights[:1]) > 1
        given = np.concatenate(log_weights, dtype=float) if ragged else np.asarray(log_weights, float)
    except (TypeError, ValueError):
        raise BothwaysError("log_weights must be numbers, one for each draw") from None
    sizes = [size(part) for each in found for part in each.parts]
    chains, total = sum(c for c, _ in sizes), sum(c * d for c, d in sizes)
    if given.size != total or (given.ndim > 1 and given.shape != (chains, total // chains)):
        shape = f"({chains}, {total // chains})" if len({d for _, d in sizes}) == 1 else f"({total},)"
        raise BothwaysError(f"log_weights has shape {given.shape}, but the draws need {shape}")
    if given.min() >= 0 and np.isclose(given.sum(), 1):
        raise BothwaysError("log_weights are positive and sum to 1, as weights do; pass their logarithms")
    rest, by_row = given.ravel(), given.ndim == 1 and not ragged
    for each in found:
        if by_row and each.order is not None:
            rest = np.concatenate([rest[each.order], rest[len(each.order) :]])
        for part in each.parts:
            chains, draws = size(part)
            part[LOGS], rest = rest[: chains * draws].reshape(chains, draws), rest[chains * draws :]


def is_name(name: str) -> bool:
    """Whether weights usually go by it."""
    return _plain(name) in _NAMES or _plain(name) in _LOG_NAMES


def named(
    part: Part, variables: Collection[str], library: str, renamed: Collection[str], notes: list[str]
) -> list[Key]:
    """Return where a part has weights. ``renamed`` are the names that the user gave.

    Stan and BUGS write none among their variables, and other known samplers none under a common name.
    """
    keys = []
    is_chain = library not in ("", TABLE) or (STATS, "lp") in part
    has_none = library == CODA or "stan" in library.lower()
    for (group, name), values in part.items():
        if values.ndim != 2 or name in variables or not is_name(name):
            continue
        if values.dtype.kind not in "biuf":
            raise BothwaysError(f"the weights in {name} must be numbers, not {values.flat[0]!r}")
        is_marked = group == STATS or name[0] in "._" or (name in renamed and _plain(name) in _LOG_NAMES)
        is_variable = (
            has_none or (is_chain and _plain(name) in _COMMON) or _is_log_of(values, part, variables)
        )
        if is_marked or (group == POSTERIOR and not is_variable):
            keys.append((group, name))
        elif _plain(name) in _LOG_NAMES:
            notes.append(
                f"{name} was read as a variable; if it weights the draws, name it log_weight in names=."
            )
    return keys


def _is_log_of(values: np.ndarray, part: Part, variables: Collection[str]) -> bool:
    """Return whether some values are the logarithms of one of the model's scalars."""
    scalars = (own for (_, name), own in part.items() if name in variables and own.shape == values.shape)
    return any(own.dtype.kind == "f" and np.allclose(np.exp(values), own, _PRINTED, 0) for own in scalars)


def nested(part: Part) -> Part:
    """Return a nested run's dead points in order of likelihood, with log weights from their births.

    With n points alive, a death shrinks the prior volume by n / (n + 1). A point's weight is its likelihood
    times the volume that it took away. Reference: Skilling (2006), "Nested sampling for general Bayesian
    computation".
    """
    if DEATHS not in part or size(part)[0] > 1 or not (part[BIRTHS] <= part[DEATHS]).all():
        advice = (
            "give one run in each table, with a logL that is never under its logL_birth, or give log_weights="
        )
        raise BothwaysError(f"these are a nested run's points, but their weights cannot be found; {advice}")
    order = np.argsort(part[DEATHS][0], kind="stable")
    part = {key: values[:, order] for key, values in part.items()}
    deaths, births = part[DEATHS][0], np.sort(part[BIRTHS][0])
    born = np.maximum(np.searchsorted(births, deaths), np.sum(births == births[0]))
    alive = np.maximum(born - np.arange(len(deaths)), 1)
    log_volumes = np.cumsum(np.log(alive / (alive + 1)))
    return part | {LOGS: (deaths + log_volumes - np.log(alive))[None]}


def weighed(parts: list[Part], keys: list[Key], notes: list[str]) -> list[Part]:
    """The chains with their repeats written out, or with their log weights under ``LOGS``."""
    (key, *others), name = keys, keys[0][1]
    logs = [_logs(key, part[key]) for part in parts]
    for other in others:
        gaps = np.concatenate(
            [(_logs(other, p[other]) - own).ravel() for p, own in zip(parts, logs, strict=True)]
        )
        if np.ptp(gaps[np.isfinite(gaps)]) > 1e-3:
            raise BothwaysError(f"{name} and {other[1]} are different weights; rename one with names=")
    counts = [part[key] for part in parts]
    parts = [{k: values for k, values in part.items() if k not in keys} for part in parts]
    if _plain(name) in _NAMES and all((each % 1 == 0).all() and each.any(axis=1).all() for each in counts):
        width = sum(values[0, 0].size for values in parts[0].values() if values.dtype != object) + 1
        if sum(each.sum(dtype=float) for each in counts) * width <= MOST_REPEATED:
            notes.append(f"Each draw was repeated as often as its {name} says.")
            return [
                {k: np.repeat(values, row.astype(int), axis=1) for k, values in chain.items()}
                for part, each in zip(parts, counts, strict=True)
                for chain, row in zip(_chains(part), each, strict=True)
            ]
    if key != LOGS:
        notes.append(f"The draws were weighted by {name}; if that is a parameter, rename it with names=.")
    return [part | {LOGS: own} for part, own in zip(parts, logs, strict=True)]


def filled(parts: list[Part]) -> list[Part]:
    """Weighted chains of one length, without their draws of weight zero.

    Cutting would bias a nested run, whose draws are in order. So a short chain is filled up with copies
    that have no weight.
    """
    chains = [chain for part in parts for chain in _chains(part)]
    top = max(np.nan_to_num(chain[LOGS], nan=0, posinf=0, neginf=-np.inf).max() for chain in chains)
    kept = [np.flatnonzero(np.exp(chain[LOGS][0] - top) != 0) for chain in chains]
    if top == -np.inf or {len(rows) for rows in kept} == {size(part)[1] for part in parts} == {len(kept[0])}:
        return parts
    longest, result = max(map(len, kept)), []
    for chain, rows in zip(chains, kept, strict=True):
        if len(rows):
            result.append({key: values[:, np.resize(rows, longest)] for key, values in chain.items()})
            result[-1][LOGS][:, len(rows) :] = -np.inf
            if (STATS, "diverging") in chain:
                result[-1][STATS, "diverging"][:, len(rows) :] = False
    return result


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace(".", "").replace(" ", "")


def _logs(key: Key, values: np.ndarray) -> np.ndarray:
    if _plain(key[1]) in _LOG_NAMES:
        return values.astype(float)
    if (values < 0).any():
        advice = (
            "if it holds logarithms, or is a parameter, rename it with names= (to log_weight, for logarithms)"
        )
        raise BothwaysError(
            f"{key[1]} was taken for the draws' weights, but holds {np.nanmin(values):g}; {advice}"
        )
    return np.log(values, dtype=float)


def _chains(part: Part) -> Iterator[Part]:
    return ({key: values[i : i + 1] for key, values in part.items()} for i in range(size(part)[0]))
