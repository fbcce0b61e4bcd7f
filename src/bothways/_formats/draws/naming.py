"""The names in a source: renaming them, telling statistics from variables, and making arrays of columns.

A column such as ``beta[1,2]`` or ``beta.1.2`` is one element of an array. Its stem is ``beta``, and its
subscripts are ``("1", "2")``. A subscript may be a label as well as a number.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from bothways._core.draws import Coords
from bothways._core.errors import BothwaysError, unknown
from bothways._formats.draws import weights
from bothways._formats.draws.raw import CODA, DIVERGING, POSTERIOR, STATS, TABLE, ArrayKey, ChainBlock

# ArviZ's name for each statistic, by the names that Stan, Turing, BlackJAX and TensorFlow Probability use.
_ARVIZ_NAMES = {
    **dict.fromkeys(("divergent", "is_divergent", "numerical_error", "has_divergence"), "diverging"),
    "accept_stat": "acceptance_rate",
    "stepsize": "step_size",
    "treedepth": "tree_depth",
    "n_leapfrog": "n_steps",
}
# Columns that describe the sampler, in tables that mix them with the variables.
_STATISTIC = re.compile(
    r"minuslog(post|prior).*|chi2(__.*)?|diverging|divergent|is_divergent|numerical_error|has_divergence"
    r"|(nom_)?step_size|stepsize|tree_depth|n_steps|acceptance_rate|is_accept|.*hamiltonian_energy.*"
    r"|perf_counter_(start|diff)|process_time_diff|step_size_bar|(max_)?energy_error|index_in_trajectory"
    r"|reached_max_treedepth|(largest|smallest)_eigval|divergences|logl_birth|nlive"
)
# Beside weights or births, these describe a nested run, if they rise or fall from row to row.
_NESTED_STATISTIC = re.compile(r"-?2?\*?log_?(l|like|likelihood|z|zerr|x|vol)")
_BRACKETS = re.compile(r"([^][]+?) *((?:\[[^][]+\])+)")
_DOTS = re.compile(r"(.+?)((?:\.\d+)+)")

Subscripts = tuple[str, ...]


def split_element(column: str, library: str = "") -> tuple[str, Subscripts]:
    """Return a column's stem and subscripts. In BUGS, and so in CODA, a dot is part of a name.

    >>> split_element("Z.2.3"), split_element("b[1, 2]"), split_element("mu.1", "coda")
    (('Z', ('2', '3')), ('b', ('1', '2')), ('mu.1', ()))
    """
    if match := _BRACKETS.fullmatch(column):
        return match[1], tuple(word.strip() for word in re.split(r",|\]\[", match[2][1:-1]))
    if library != CODA and (match := _DOTS.fullmatch(column)):
        return match[1], tuple(match[2][1:].split("."))
    return column, ()


def rename(block: ChainBlock, names: Mapping[str, str], library: str) -> ChainBlock:
    """Return a block under the user's names. Each old name may be that of a variable, or of one element."""
    if not names:
        return block
    new_names = {split_element(old, library): new for old, new in names.items()}
    with_renamed_elements = {stem for stem, subscripts in new_names if subscripts}
    used = set()
    renamed: ChainBlock = {}
    for (group, column), values in block.items():
        stem, subscripts = split_element(column, library)
        pieces = [(column, subscripts, values)]
        if values.ndim > 2 and column in with_renamed_elements:
            pieces = list(_elements(stem, values))
        for name, subscripts, piece in pieces:
            if (stem, subscripts) in new_names:
                used.add((stem, subscripts))
                name = new_names[stem, subscripts]
            elif (stem, ()) in new_names:
                used.add((stem, ()))
                name = _element_name(new_names[stem, ()], subscripts)
            if renamed.setdefault((group, name), piece) is not piece:
                raise BothwaysError(f"names: two of the draws' variables would both be called {name!r}")
    for old in names:
        if split_element(old, library) not in used:
            known = (name for _, column in block for name in (split_element(column, library)[0], column))
            where = "names goes from the draws' name to the model's"
            raise unknown("variable", old, dict.fromkeys(known), where=where)
    return renamed


def _elements(stem: str, values: np.ndarray) -> Iterator[tuple[str, Subscripts, np.ndarray]]:
    """Yield the name, the subscripts and the draws of each element of an array shaped (chain, draw, ...)."""
    for index in np.ndindex(values.shape[2:]):
        subscripts = tuple(map(str, index))
        yield _element_name(stem, subscripts), subscripts, values[:, :, *index]


def _element_name(stem: str, subscripts: Subscripts) -> str:
    return f"{stem}[{','.join(subscripts)}]"


def nested_run_columns(blocks: Sequence[ChainBlock], variables: Collection[str]) -> set[str]:
    """Return the names of the columns that describe a run of nested sampling.

    Such a column only rises or only falls, which tells it from a parameter that is called ``logZ``.
    """
    names = {name.lower() for _, name in blocks[0] if name not in variables}
    has_births = weights.BIRTHS[1] in names
    if not has_births and not any(map(weights.is_weight_name, names)):
        return set()
    keys = [key for key in blocks[0] if _NESTED_STATISTIC.fullmatch(key[1].lower())]
    nested = {key[1] for key in keys if all(_is_monotonic(block[key]) for block in blocks)}
    if has_births:
        nested |= {name for _, name in keys if name.lower() == weights.DEATHS[1]}
    if nested:
        nested |= {name for _, name in keys if name.lower().endswith("err")}
    return nested


def _is_monotonic(values: np.ndarray) -> bool:
    """Return whether chains of numbers, shaped (chain, draw), only rise or only fall."""
    if values.ndim != 2 or values.dtype.kind not in "iuf":
        return False
    ever_rises = (values[:, 1:] > values[:, :-1]).any()
    ever_falls = (values[:, 1:] < values[:, :-1]).any()
    return bool(ever_rises != ever_falls)


def separate_statistics(
    block: ChainBlock, variables: Collection[str], library: str, nested: Collection[str]
) -> ChainBlock:
    """Return a block in which what describes the sampler is in the group ``STATS``, under ArviZ's names.

    ``nested`` is from ``nested_run_columns``. A statistic that is not one number for each draw is dropped.
    """
    separated: ChainBlock = {}
    is_mixed = library in ("", TABLE)  # A known library keeps them apart, or marks them as Stan does.
    for (group, name), values in block.items():
        is_listed = is_mixed and values.ndim == 2 and (name in nested or _STATISTIC.fullmatch(name.lower()))
        describes_sampler = name.endswith("__") or is_listed
        if group == STATS or (group == POSTERIOR and name not in variables and describes_sampler):
            group = STATS
            name = name.lower().removesuffix("__")
            name = _ARVIZ_NAMES.get(name, name)
        if (group, name) == DIVERGING:
            if values.dtype.kind not in "biuf":
                raise BothwaysError(f"divergences must be marked by 0 and 1, not by {values.flat[0]!r}")
            # Several steps, or several columns, may each record divergences.
            has_diverged = (values > 0).reshape(*values.shape[:2], -1).any(axis=-1)
            values = has_diverged | separated.get(DIVERGING, False)
        if group != STATS or (values.ndim == 2 and values.dtype.kind in "biuf"):
            separated[group, name] = values
    return separated


def assemble_arrays(block: ChainBlock, variables: Collection[str], library: str) -> tuple[ChainBlock, Coords]:
    """Return a block in which columns that fill a whole array are that array, and the new arrays' coords.

    Other columns stay as they are. The block that is passed in is emptied as its columns are copied.
    """
    assembled: ChainBlock = {}
    dims: dict[str, list[str]] = {}
    labels: dict[str, list[Hashable]] = {}
    for (group, stem), columns in _columns_by_stem(block, variables, library).items():
        if () in columns and len(columns) > 1 and stem in variables:
            element = next(column for subscripts, column in columns.items() if subscripts)
            raise BothwaysError(f"the draws have both {stem!r} and {element!r}; rename one with names=")
        axes = [_axis_subscripts(words) for words in zip(*columns, strict=False)]
        shape = tuple(map(len, axes))
        is_ragged = len(set(map(len, columns))) > 1
        if not axes or is_ragged or math.prod(shape) != len(columns):
            assembled |= {(group, column): block.pop((group, column)) for column in columns.values()}
            continue
        stacked = np.stack([block.pop((group, columns[subscripts])) for subscripts in product(*axes)])
        assembled[group, stem] = np.moveaxis(stacked, 0, -1).reshape(*stacked.shape[1:], *shape)
        dims[stem] = [f"{stem}_dim_{i}" for i in range(len(axes))]
        for dim, axis in zip(dims[stem], axes, strict=True):
            if along := _axis_labels(axis):
                labels[dim] = along
    return assembled, Coords(dims, labels)


def _columns_by_stem(
    block: ChainBlock, variables: Collection[str], library: str
) -> dict[ArrayKey, dict[Subscripts, str]]:
    """Return, for each group and stem, the name of the column that has each tuple of subscripts."""
    by_stem: dict[ArrayKey, dict[Subscripts, str]] = defaultdict(dict)
    for (group, column), values in block.items():
        is_whole_variable = column in variables or values.ndim > 2
        stem, subscripts = (column, ()) if is_whole_variable else split_element(column, library)
        earlier = by_stem[group, stem].setdefault(subscripts, column)
        if earlier != column:
            raise BothwaysError(f"the columns {earlier!r} and {column!r} are one element")
    return by_stem


def _axis_subscripts(words: tuple[str, ...]) -> list[str]:
    """Return the distinct subscripts of one axis: numbers in rising order, or labels as they first come."""
    distinct = list(dict.fromkeys(words))
    return sorted(distinct, key=int) if all(map(str.isdecimal, distinct)) else distinct


def _axis_labels(axis: Sequence[str]) -> list[Hashable]:
    """Return an axis's subscripts as its labels, or no labels if they only count from 0 or from 1."""
    if not all(map(str.isdecimal, axis)):
        return list(axis)
    numbers = list(map(int, axis))
    is_counting = numbers[0] <= 1 and numbers[-1] - numbers[0] == len(numbers) - 1
    return [] if is_counting else list(numbers)
