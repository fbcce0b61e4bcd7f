"""That some variables, alone or together, have the laws that an answer gives them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from bothways._assertions.density.joint import Blocks
from bothways._assertions.joint_draws.assertion import of_law
from bothways._assertions.laws import dependence
from bothways._assertions.laws.dependence import Piece
from bothways._assertions.plan import CheckOptions, Labels
from bothways._core.assertion import Assertion, ByDraws, Part
from bothways._core.draws import Draws, Shape
from bothways._core.errors import BothwaysError
from bothways._core.laws import Joint
from bothways._core.marginal import Marginal
from bothways._core.quantities import Quantities, flat


def marginals_in(blocks: Blocks, shapes: Callable[[], Mapping[str, Shape]]) -> dict[str, Marginal]:
    """The marginal of each variable that has a known one. The shapes are needed only to cut up a joint."""
    found: dict[str, Marginal] = {}
    for names, law in blocks.items():
        if len(names) == 1:
            found |= {names[0]: law.marginal} if law.marginal else {}
            continue
        ends = np.cumsum([0, *(math.prod(shapes()[name]) for name in names)])
        if ends[-1] != math.prod(law.shape):
            raise BothwaysError(
                f"the joint law of {', '.join(names)} has {math.prod(law.shape)} elements, "
                f"but those variables have {ends[-1]}"
            )
        for name, start, end in zip(names, ends, ends[1:], strict=False):
            found |= {name: law.marginal.elements(np.arange(start, end))} if law.marginal else {}
    return found


def of_dependence(
    blocks: Blocks, labels: Labels, follows_from: Sequence[Assertion], options: CheckOptions | None = None
) -> Iterator[Assertion]:
    """What each multivariate law says beyond its marginals.

    Where an ``options`` is about the draws, they are held against exact draws of the law too.
    """

    def quantities(names: tuple[str, ...], law: Joint, draws: Draws) -> Iterator[Quantities]:
        return dependence.within(
            ", ".join(names), law, _elements(names, labels, draws), partial(_joined, names)
        )

    for names, law in blocks.items():
        if isinstance(law, Joint) and dependence.has_dependence(law):
            yield Assertion(
                f"the joint law of {', '.join(names)}",
                Part.POSTERIOR,
                ByDraws(partial(quantities, names, law)),
                follows_from=tuple(follows_from),
                variables=names,
            )
            if options and options.about_draws and math.prod(law.shape) > 2:
                yield of_law(names, law, labels, options, follows_from=follows_from)


def of_independence(
    pieces: Callable[[Draws], Sequence[Piece]], variables: Sequence[str], follows_from: Sequence[Assertion]
) -> Assertion:
    test = ByDraws(lambda draws: dependence.independent(pieces(draws), draws.weights))
    return Assertion(
        "independence", Part.POSTERIOR, test, follows_from=tuple(follows_from), variables=tuple(variables)
    )


def pieces_of(blocks: Blocks, labels: Labels, draws: Draws) -> list[Piece]:
    """Laws as the pieces of a test of independence. The elements of a multivariate one go together."""
    pieces = []
    for names, law in blocks.items():
        if law.marginal:
            elements = _elements(names, labels, draws)
            tied = len(elements) if isinstance(law, Joint) else 1
            pieces.append(Piece(elements, _joined(names, draws), law.marginal, tied))
    return pieces


def _elements(names: Sequence[str], labels: Labels, draws: Draws) -> list[str]:
    return [element for name in names for element in labels(name, draws.posterior[name].shape[2:])]


def _joined(names: Sequence[str], draws: Draws) -> np.ndarray:
    parts = [flat(draws.posterior[name]) for name in names]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
