"""Names: the user's for the source's, the sampler's own columns, and arrays from columns like ``beta[1]``."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from bothways._core.draws import Coords
from bothways._core.errors import BothwaysError, unknown
from bothways._formats.draws import weights
from bothways._formats.draws.found import CODA, POSTERIOR, STATS, TABLE, Key, Part

# ArviZ's name for each statistic, by the names that Stan, Turing, BlackJAX and TensorFlow Probability use.
_ARVIZ = {
    **dict.fromkeys(("divergent", "is_divergent", "numerical_error", "has_divergence"), "diverging"),
    "accept_stat": "acceptance_rate",
    "stepsize": "step_size",
    "treedepth": "tree_depth",
    "n_leapfrog": "n_steps",
}
_STATISTIC = re.compile(
    r"minuslog(post|prior).*|chi2(__.*)?|diverging|divergent|is_divergent|numerical_error|has_divergence"
    r"|(nom_)?step_size|stepsize|tree_depth|n_steps|acceptance_rate|is_accept|.*hamiltonian_energy.*"
    r"|perf_counter_(start|diff)|process_time_diff|step_size_bar|(max_)?energy_error|index_in_trajectory"
    r"|reached_max_treedepth|(largest|smallest)_eigval|divergences|logl_birth|nlive"
)
# Beside weights or births, these describe a nested run, if they rise or fall from row to row.
_NESTED = re.compile(r"-?2?\*?log_?(l|like|likelihood|z|zerr|x|vol)")
_BRACKETS = re.compile(r"([^][]+?) *((?:\[[^][]+\])+)")
_DOTS = re.compile(r"(.+?)((?:\.\d+)+)")

Place = tuple[str, ...]


def element(column: str, library: str = "") -> tuple[str, Place]:
    """A column's variable, and its place in that.

    >>> element("Z.2.3"), element("b[1, 2]"), element("mu.1", "coda")
    (('Z', ('2', '3')), ('b', ('1', '2')), ('mu.1', ()))
    """
    if found := _BRACKETS.fullmatch(column):
        return found[1], tuple(word.strip() for word in re.split(r",|\]\[", found[2][1:-1]))
    if library != CODA and (found := _DOTS.fullmatch(column)):
        return found[1], tuple(found[2][1:].split("."))
    return column, ()


def renamed(part: Part, names: Mapping[str, str], library: str) -> Part:
    """A part under the user's names. Each may be that of a variable, or of one element."""
    if not names:
        return part
    asked, used = {element(old, library): new for old, new in names.items()}, set()
    result: Part = {}
    for (group, column), values in part.items():
        stem, place = element(column, library)
        pieces = {(column, place): values}
        if values.ndim > 2 and any(old == column and where for old, where in asked):
            places = {tuple(map(str, index)): index for index in np.ndindex(values.shape[2:])}
            pieces = {(f"{stem}[{','.join(p)}]", p): values[:, :, *index] for p, index in places.items()}
        for (name, place), piece in pieces.items():
            if (stem, place) in asked:
                used.add((stem, place))
                name = asked[stem, place]
            elif (stem, ()) in asked:
                used.add((stem, ()))
                name = f"{asked[stem, ()]}[{','.join(place)}]"
            if result.setdefault((group, name), piece) is not piece:
                raise BothwaysError(f"names: two of the draws' variables would both be called {name!r}")
    for old in (old for old in names if element(old, library) not in used):
        known = dict.fromkeys(name for _, column in part for name in (element(column, library)[0], column))
        raise unknown("variable", old, known, where="names goes from the draws' name to the model's")
    return result


def nested_columns(parts: Sequence[Part], variables: Collection[str]) -> set[str]:
    """Return the names that describe a nested run. A parameter called ``logZ`` does not move one way."""
    names = {name.lower() for _, name in parts[0] if name not in variables}
    has_births = weights.BIRTHS[1] in names
    if not has_births and not any(map(weights.is_name, names)):
        return set()
    keys = [key for key in parts[0] if _NESTED.fullmatch(key[1].lower())]
    nested = {key[1] for key in keys if all(_is_monotonic(part[key]) for part in parts)}
    nested |= {name for _, name in keys if has_births and name.lower() == weights.DEATHS[1]}
    return nested | {name for _, name in keys if nested and name.lower().endswith("err")}


def _is_monotonic(values: np.ndarray) -> bool:
    """Return whether chains of numbers, shaped (chain, draw), only rise or only fall."""
    if values.ndim != 2 or values.dtype.kind not in "iuf":
        return False
    return bool((values[:, 1:] > values[:, :-1]).any() != (values[:, 1:] < values[:, :-1]).any())


def with_statistics(part: Part, variables: Collection[str], library: str, nested: Collection[str]) -> Part:
    """The same, with what describes the sampler set apart from the posterior, under ArviZ's names."""
    result: Part = {}
    mixed = library in ("", TABLE)  # A known library keeps them apart, or marks them as Stan does.
    for (group, name), values in part.items():
        is_listed = mixed and values.ndim == 2 and (name in nested or _STATISTIC.fullmatch(name.lower()))
        describes = name.endswith("__") or is_listed
        if group == STATS or (group == POSTERIOR and name not in variables and describes):
            group, name = STATS, name.lower().removesuffix("__")
            name = _ARVIZ.get(name, name)
        if (group, name) == (STATS, "diverging"):
            if values.dtype.kind not in "biuf":
                raise BothwaysError(f"divergences must be marked by 0 and 1, not by {values.flat[0]!r}")
            values = (values > 0).reshape(*values.shape[:2], -1).any(axis=-1) | result.get(
                (group, name), False
            )
        if group != STATS or (values.ndim == 2 and values.dtype.kind in "biuf"):
            result[group, name] = values
    return result


def assembled(part: Part, variables: Collection[str], library: str) -> tuple[Part, Coords]:
    """Columns that fill a whole array, as that array. The part is emptied as they are copied."""
    members: dict[Key, dict[Place, str]] = defaultdict(dict)
    for (group, column), values in part.items():
        whole = column in variables or values.ndim > 2
        stem, place = (column, ()) if whole else element(column, library)
        if members[group, stem].setdefault(place, column) != column:
            raise BothwaysError(f"the columns {members[group, stem][place]!r} and {column!r} are one element")
    result: Part = {}
    dims: dict[str, list[str]] = {}
    labels: dict[str, list[Hashable]] = {}
    for (group, stem), columns in members.items():
        if () in columns and len(columns) > 1 and stem in variables:
            other = next(column for place, column in columns.items() if place)
            raise BothwaysError(f"the draws have both {stem!r} and {other!r}; rename one with names=")
        axes = [_axis(words) for words in zip(*columns, strict=False)]
        shape = tuple(map(len, axes))
        if not axes or len(set(map(len, columns))) > 1 or math.prod(shape) != len(columns):
            result |= {(group, column): part.pop((group, column)) for column in columns.values()}
            continue
        order = sorted(
            columns, key=lambda place: [axis[word] for axis, word in zip(axes, place, strict=True)]
        )
        stacked = np.stack([part.pop((group, columns[place])) for place in order])
        result[group, stem] = np.moveaxis(stacked, 0, -1).reshape(*stacked.shape[1:], *shape)
        dims[stem] = [f"{stem}_dim_{i}" for i in range(len(axes))]
        labels |= {dim: along for dim, axis in zip(dims[stem], axes, strict=True) if (along := _labels(axis))}
    return result, Coords(dims, labels)


def _axis(words: tuple[str, ...]) -> dict[str, int]:
    """The position of each index or label."""
    distinct = list(dict.fromkeys(words))
    return {
        word: i
        for i, word in enumerate(
            sorted(distinct, key=int) if "".join(distinct).isdecimal() and all(distinct) else distinct
        )
    }


def _labels(axis: Mapping[str, int]) -> list[Hashable]:
    """Nothing for plain indices, whether counted from 0 or from 1."""
    if not all(map(str.isdecimal, axis)):
        return list(axis)
    numbers = list(map(int, axis))
    return [] if numbers[0] <= 1 and numbers[-1] - numbers[0] == len(numbers) - 1 else list(numbers)
