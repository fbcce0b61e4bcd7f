"""The one way in for anyone's draws: gather, rename, weigh, join the chains, and fit them to the model."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bothways._core.draws import Coords, Draws, EvidenceRuns, Variable
from bothways._core.errors import BothwaysError, listing
from bothways._core.setting import Setting
from bothways._formats.draws import fitting, naming, origin, sources, weights
from bothways._formats.draws.found import LOGS, POSTERIOR, PREDICTED, STATS, TABLE, Found, Part, size

Names = Mapping[str, str] | Sequence[str] | None
Wanted = Mapping[str, Variable]


def read(source: Any, wanted: Wanted, *, coords: Coords | None = None, **options: Any) -> Draws:
    """Take what an answer needs from anyone's draws. Other numeric variables stay, for the chains' health.

    Parameters
    ----------
    coords
        The model's, whose order the draws are put in, and whose setting they are held against.
    options
        Those of ``load``.
    """
    coords = coords or Coords()
    with np.errstate(all="ignore"):
        return fitting.fitted(load(source, wanted, setting=coords.setting, **options), wanted, coords)


def load(
    source: Any,
    wanted: Wanted,
    *,
    names: Names = None,
    log_weights: Any = None,
    burn_in: float | None = None,
    setting: Setting | None = None,
) -> Draws:
    """All that a source holds, labels included. Its ``sampler`` is the library that wrote it, if known.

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
    renames, columns = _checked(names)
    known = {**{v.alias: v for v in wanted.values() if v.alias}, **wanted}
    # A column that the user names is a variable, even if it looks like row numbers.
    theirs = {old: Variable(None, required=False) for old in renames if not weights.is_name(old)}
    theirs |= {old: known[new] for old, new in renames.items() if new in known}
    theirs |= {n: v for n, v in wanted.items() if n not in renames.values() and n not in renames}
    found = sources.gather(source, theirs, columns, setting)
    evidence = _evidence_runs(found)
    first, notes = found[0], list(dict.fromkeys(note for each in found for note in each.notes))
    for each in found:
        _refuse_if_unlike(each, first)
    mismatch = origin.mismatch_of(found, theirs, setting or Setting())
    if first.library == TABLE:
        renames = _by_case(first.parts[0], known) | renames
    for each in found:
        each.parts = [naming.renamed(part, renames, first.library) for part in each.parts]
    nested = naming.nested_columns([part for each in found for part in each.parts], known)
    for each in found:
        each.parts = [naming.with_statistics(part, known, first.library, nested) for part in each.parts]
    with np.errstate(all="ignore"):
        keys = weights.named(first.parts[0], known, first.library, renames.values(), notes)
        if log_weights is not None:
            for each in found:
                each.parts = [{k: v for k, v in part.items() if k not in keys} for part in each.parts]
            weights.attach(found, log_weights)
            notes += [f"log_weights took the place of the draws' own {name}." for _, name in keys]
            keys = [LOGS]
        parts = [each.parts.pop(0) for each in found for _ in range(len(each.parts))]
        if not keys and weights.BIRTHS in parts[0]:
            parts, keys = list(map(weights.nested, parts)), [LOGS]
            notes.append("The points of a nested run were weighted, by their logL and logL_birth.")
        parts = weights.weighed(parts, keys, notes) if keys else parts
        parts = _burnt(parts, first.burn_in if burn_in is None else burn_in, notes, chosen=burn_in is None)
        parts = weights.filled(parts) if LOGS in parts[0] else parts
    whole, coords = naming.assembled(_joined(parts, notes), known, first.library)
    logs = whole.pop(LOGS, None)
    groups = {
        g: {n: v for (group, n), v in whole.items() if group == g} for g in (POSTERIOR, STATS, PREDICTED)
    }
    if not groups[POSTERIOR]:
        raise BothwaysError(f"the draws hold no variables, only {listing(groups[STATS]) or 'weights'}")
    dims = {renames.get(name, name): along for name, along in first.coords.dims.items()}
    return Draws(
        groups[POSTERIOR],
        first.library,
        groups[STATS],
        predicted=groups[PREDICTED],
        log_weights=logs,
        coords=Coords({**dims, **coords.dims}, {**first.coords.labels, **coords.labels}),
        ensemble=first.ensemble,
        notes=tuple(notes),
        origin={} if setting else origin.carried(found),
        mismatch=mismatch,
        evidence=evidence,
    )


def _evidence_runs(found: Sequence[Found]) -> EvidenceRuns | None:
    """Return what SMC reports, if that is one log evidence for each chain."""
    recorded = [value for each in found for value in each.stage_evidences]
    estimates = tuple(filter(math.isfinite, recorded))
    sizes = [size(part) for each in found for part in each.parts]
    if len(estimates) != sum(chains for chains, _ in sizes):
        return None
    return EvidenceRuns(estimates, len(recorded) / len(estimates), min(draws for _, draws in sizes))


def _checked(names: Any) -> tuple[dict[str, str], list[str] | None]:
    if names is None:
        return {}, None
    if isinstance(names, Mapping) and all(isinstance(new, str) for new in names.values()):
        return {str(old): new for old, new in names.items()}, None
    if np.ndim(names) == 1 and all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
        return {}, list(map(str, names))
    raise BothwaysError(
        f"names must be a dict from the draws' names to the model's, or a list of names; got {names!r}"
    )


def _refuse_if_unlike(found: Found, first: Found) -> None:
    if odd := sorted(found.parts[0].keys() ^ first.parts[0].keys()):
        having, lacking = (found, first) if odd[0] in found.parts[0] else (first, found)
        raise BothwaysError(
            f"{lacking.place}: has no {odd[0][1]}, but {having.place} has; give chains of one run"
        )
    shapes = [[each.parts[0][key].shape[2:] for key in first.parts[0]] for each in (found, first)]
    if shapes[0] != shapes[1] or found.coords != first.coords:
        raise BothwaysError(
            f"{found.place}: has other shapes or coords than {first.place}; give chains of one run"
        )


def _by_case(part: Part, known: Wanted) -> dict[str, str]:
    """A typed header may differ from the model in its letter case alone."""
    stems = {naming.element(column)[0] for _, column in part}
    close = {
        name: [s for s in stems - set(known) if s.casefold() == name.casefold()]
        for name in set(known) - stems
    }
    return {found[0]: name for name, found in close.items() if len(found) == 1}


def _burnt(parts: list[Part], burn_in: Any, notes: list[str], *, chosen: bool) -> list[Part]:
    shortest = min(size(part)[1] for part in parts)
    number = isinstance(burn_in, int | float | np.integer | np.floating) and not isinstance(burn_in, bool)
    if not (number and 0 <= burn_in < shortest and (burn_in < 1 or burn_in % 1 == 0)):
        raise BothwaysError(
            f"burn_in must be a share under 1, or a count under {shortest:,}; got {burn_in!r}"
        )
    if not (count := int(burn_in * shortest if burn_in < 1 else burn_in)):
        return parts
    notes.append(
        f"The first {count:,} steps were dropped as burn-in{'; burn_in= sets another number' * chosen}."
    )
    return [{key: values[:, count:] for key, values in part.items()} for part in parts]


def _joined(parts: list[Part], notes: list[str]) -> Part:
    """All chains, cut to the length of the shortest. The parts are emptied as they are copied."""
    lengths = [size(part)[1] for part in parts]
    if (shortest := min(lengths)) < max(lengths):
        notes.append(f"Chains of up to {max(lengths):,} draws were cut to their first {shortest:,}.")
    if len(parts) == 1:
        return parts[0]
    return {key: np.concatenate([part.pop(key)[:, :shortest] for part in parts]) for key in list(parts[0])}
