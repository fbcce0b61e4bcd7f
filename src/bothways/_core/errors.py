"""Refusals, and the wording they share."""

import difflib
from collections.abc import Iterable
from itertools import islice


class BothwaysError(ValueError):
    """Input that bothways refuses. The message names the cause and the mend."""


class ImpossibleEvidence(BothwaysError):
    """The evidence has probability zero, so there is no posterior."""


class TooLarge(BothwaysError):
    """The work would pass a stated limit. Nothing has been allocated for it."""


class Intractable(BothwaysError):
    """The model has no exact answer that can be found. The message names the variables in the way."""


class OutOfTime(Intractable):
    """The clock stopped the solver. With more time, or on a quicker machine, there may be an answer."""


class SamplingFailed(BothwaysError):
    """No usable draws could be made. ``check`` turns this into an inconclusive verdict."""


class SamplingOutOfTime(SamplingFailed):
    """The deadline passed before the sampler had made any draws."""


def listing(items: Iterable[object], limit: int = 8) -> str:
    """Join the first few items for a message."""
    shown = [str(item) for item in islice(items, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")


def unknown(kind: str, name: object, known: Iterable[str], *, where: str = "") -> BothwaysError:
    """The error for a misspelt name, with the nearest known one.

    >>> str(unknown("state", "Yse", ["yes", "no"], where="Alarm"))
    "Alarm: unknown state 'Yse'; did you mean 'yes'?"
    """
    known = list(known)
    folded = {choice.casefold(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    hint = f"did you mean {folded[nearest[0]]!r}?" if nearest else f"choose from {listing(known)}"
    return BothwaysError(f"{where + ': ' if where else ''}unknown {kind} {name!r}; {hint}")
