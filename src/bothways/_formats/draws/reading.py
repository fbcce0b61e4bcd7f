"""The one way in for anyone's draws: gather, rename, weigh, join the chains, and fit them to the model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bothways._core.draws import Coords, Draws, Variable
from bothways._core.errors import BothwaysError, listing
from bothways._core.setting import Setting
from bothways._formats.draws import fitting, naming, origin, smc, sources, weights
from bothways._formats.draws.raw import (
    LOG_WEIGHTS,
    POSTERIOR,
    PREDICTED,
    STATS,
    TABLE,
    ChainBlock,
    RawDraws,
    Wanted,
    block_shape,
)


def read(source: Any, wanted: Wanted, *, coords: Coords | None = None, **options: Any) -> Draws:
    """Return the ``wanted`` variables in anyone's draws. Other numeric ones stay, to show the chains' health.

    Parameters
    ----------
    coords
        The model's. The draws are put in their order, and must have been made for their setting.
    options
        Those of ``load``.
    """
    coords = coords or Coords()
    with np.errstate(all="ignore"):
        return fitting.fit_to_answer(load(source, wanted, setting=coords.setting, **options), wanted, coords)


def load(
    source: Any,
    wanted: Wanted,
    *,
    names: Mapping[str, str] | Sequence[str] | None = None,
    log_weights: Any = None,
    burn_in: float | None = None,
    setting: Setting | None = None,
) -> Draws:
    """Return all that a source holds, labels included. ``sampler`` is the library that wrote it, if known.

    Parameters
    ----------
    wanted
        Here it only settles what a name or a bare array means.
    names
        The model's name for each of the draws' names, or a list that names the columns.
    log_weights
        One for each draw. They replace any weights that the source has.
    burn_in
        The number or the share of draws to drop from the start of each chain.
    setting
        That of the answer which the draws are to be held against, if there is one.
    """
    renames, columns = _renames_or_columns(names)
    variables = {variable.alias: variable for variable in wanted.values() if variable.alias} | dict(wanted)
    wanted_in_source = _under_source_names(wanted, variables, renames)
    raws = sources.gather(source, wanted_in_source, columns, setting)
    first = raws[0]
    notes = list(dict.fromkeys(note for raw in raws for note in raw.notes))
    evidence = smc.evidence_runs(raws, notes)
    for raw in raws:
        _refuse_if_unlike(raw, first)
    mismatch = origin.combined_mismatch(raws, wanted_in_source, setting or Setting())

    if first.library == TABLE:
        renames = _renames_by_case(first.blocks[0], variables) | renames
    _apply_names(raws, renames, variables)
    with np.errstate(all="ignore"):
        blocks = _take_weighted_blocks(raws, variables, renames, log_weights, notes)
        is_default = burn_in is None
        blocks = _drop_burn_in(blocks, first.burn_in if is_default else burn_in, notes, is_default=is_default)
        if LOG_WEIGHTS in blocks[0]:
            blocks = weights.pad_to_one_length(blocks)
    chains, coords = naming.assemble_arrays(_join(blocks, notes), variables, first.library)

    all_log_weights = chains.pop(LOG_WEIGHTS, None)
    groups: dict[str, dict[str, np.ndarray]] = {POSTERIOR: {}, STATS: {}, PREDICTED: {}}
    for (group, name), values in chains.items():
        groups[group][name] = values
    if not groups[POSTERIOR]:
        raise BothwaysError(f"the draws hold no variables, only {listing(groups[STATS]) or 'weights'}")
    dims = {renames.get(name, name): along for name, along in first.coords.dims.items()}
    return Draws(
        groups[POSTERIOR],
        first.library,
        groups[STATS],
        predicted=groups[PREDICTED],
        log_weights=all_log_weights,
        coords=Coords({**dims, **coords.dims}, {**first.coords.labels, **coords.labels}),
        ensemble=first.is_ensemble,
        notes=tuple(notes),
        origin={} if setting else origin.groups_to_carry(raws),
        mismatch=mismatch,
        evidence=evidence,
    )


def _renames_or_columns(names: Any) -> tuple[dict[str, str], list[str] | None]:
    """Return what ``names=`` gives: new names for old ones if it is a dict, or else the columns' names."""
    if names is None:
        return {}, None
    if isinstance(names, Mapping) and all(isinstance(new, str) for new in names.values()):
        return {str(old): new for old, new in names.items()}, None
    if np.ndim(names) == 1 and all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
        return {}, list(map(str, names))
    raise BothwaysError(
        f"names must be a dict from the draws' names to the model's, or a list of names; got {names!r}"
    )


def _under_source_names(wanted: Wanted, variables: Wanted, renames: Mapping[str, str]) -> Wanted:
    """Return what is wanted, by the names before ``renames``. ``variables`` has the aliases too."""
    # A column that the user names is a variable, even if it looks like row numbers.
    by_old_name = {old: Variable(None, required=False) for old in renames if not weights.is_weight_name(old)}
    by_old_name |= {old: variables[new] for old, new in renames.items() if new in variables}
    taken = {*renames, *renames.values()}
    return by_old_name | {name: variable for name, variable in wanted.items() if name not in taken}


def _refuse_if_unlike(raw: RawDraws, first: RawDraws) -> None:
    """Raise unless a source has the same variables, shapes and coords as the first."""
    block, first_block = raw.blocks[0], first.blocks[0]
    if unshared := sorted(block.keys() ^ first_block.keys()):
        having, lacking = (raw, first) if unshared[0] in block else (first, raw)
        _, name = unshared[0]
        cause = f"has no {name}, but {having.source_name} has"
        raise BothwaysError(f"{lacking.source_name}: {cause}; give chains of one run")
    has_other_shapes = any(block[key].shape[2:] != first_block[key].shape[2:] for key in first_block)
    if has_other_shapes or raw.coords != first.coords:
        cause = f"has other shapes or coords than {first.source_name}"
        raise BothwaysError(f"{raw.source_name}: {cause}; give chains of one run")


def _renames_by_case(block: ChainBlock, variables: Wanted) -> dict[str, str]:
    """Return the model's name for each heading that was typed in another letter case."""
    stems = {naming.split_element(column)[0] for _, column in block}
    unmatched = stems - set(variables)
    renames = {}
    for name in set(variables) - stems:
        matches = [stem for stem in unmatched if stem.casefold() == name.casefold()]
        if len(matches) == 1:
            renames[matches[0]] = name
    return renames


def _apply_names(raws: Sequence[RawDraws], renames: Mapping[str, str], variables: Wanted) -> None:
    """Rename the arrays of all the sources in place, and move the sampler's statistics to their group."""
    library = raws[0].library
    for raw in raws:
        raw.blocks = [naming.rename(block, renames, library) for block in raw.blocks]
    nested = naming.nested_run_columns([block for raw in raws for block in raw.blocks], variables)
    for raw in raws:
        raw.blocks = [naming.separate_statistics(block, variables, library, nested) for block in raw.blocks]


def _take_weighted_blocks(
    raws: Sequence[RawDraws],
    variables: Wanted,
    renames: Mapping[str, str],
    log_weights: Any,
    notes: list[str],
) -> list[ChainBlock]:
    """Return all the blocks, with any weights as repeats or under ``LOG_WEIGHTS``.

    The sources are emptied, so that each array is freed once a later stage has copied it.
    """
    keys = weights.find_weights(raws[0].blocks[0], variables, raws[0].library, renames.values(), notes)
    if len(keys) == len(raws[0].blocks[0]):
        raise BothwaysError("the draws hold no variables, only weights")
    if log_weights is not None:
        for raw in raws:
            raw.blocks = [weights.without(block, keys) for block in raw.blocks]
        weights.attach(raws, log_weights)
        notes += [f"log_weights took the place of the draws' own {name}." for _, name in keys]
        keys = [LOG_WEIGHTS]
    blocks = []
    for raw in raws:
        blocks += raw.blocks
        raw.blocks = []
    if not keys and weights.BIRTHS in blocks[0]:
        blocks = [weights.weigh_nested_run(block) for block in blocks]
        keys = [LOG_WEIGHTS]
        notes.append("The points of a nested run were weighted, by their logL and logL_birth.")
    return weights.apply_weights(blocks, keys, notes) if keys else blocks


def _drop_burn_in(
    blocks: list[ChainBlock], burn_in: Any, notes: list[str], *, is_default: bool
) -> list[ChainBlock]:
    """Return the chains without their first draws. ``burn_in`` is a count, or a share of the shortest."""
    shortest = min(block_shape(block)[1] for block in blocks)
    is_number = isinstance(burn_in, int | float | np.integer | np.floating) and not isinstance(burn_in, bool)
    if not (is_number and 0 <= burn_in < shortest and (burn_in < 1 or burn_in % 1 == 0)):
        raise BothwaysError(
            f"burn_in must be a share under 1, or a count under {shortest:,}; got {burn_in!r}"
        )
    count = int(burn_in * shortest if burn_in < 1 else burn_in)
    if not count:
        return blocks
    advice = "; burn_in= sets another number" if is_default else ""
    notes.append(f"The first {count:,} steps were dropped as burn-in{advice}.")
    return [{key: values[:, count:] for key, values in block.items()} for block in blocks]


def _join(blocks: list[ChainBlock], notes: list[str]) -> ChainBlock:
    """Return all chains as one block, cut to the shortest. The blocks are emptied as they are copied."""
    lengths = [block_shape(block)[1] for block in blocks]
    shortest = min(lengths)
    if shortest < max(lengths):
        notes.append(f"Chains of up to {max(lengths):,} draws were cut to their first {shortest:,}.")
    if len(blocks) == 1:
        return blocks[0]
    return {
        key: np.concatenate([block.pop(key)[:, :shortest] for block in blocks]) for key in list(blocks[0])
    }
