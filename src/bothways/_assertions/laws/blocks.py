"""Assertions for an answer that is given in blocks, each the law of one variable or of several together.

This module cuts the blocks into marginals, and says which tests of ``dependence`` apply within and between
them. Those catch draws whose marginals are right and whose joint is wrong.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from bothways._assertions.density.joint import Blocks
from bothways._assertions.joint_draws.assertion import of_law
from bothways._assertions.laws import dependence
from bothways._assertions.laws.dependence import Piece
from bothways._assertions.plan import CheckOptions, ElementLabeller
from bothways._core.assertion import Assertion, ByDraws, Part
from bothways._core.draws import Draws, Shape
from bothways._core.errors import BothwaysError
from bothways._core.laws import Joint
from bothways._core.marginal import Marginal
from bothways._core.quantities import Quantities, flat


def marginals_in(blocks: Blocks, shapes: Callable[[], Mapping[str, Shape]]) -> dict[str, Marginal]:
    """Return the marginal of each variable that has a known one. ``shapes`` is called only to cut a joint."""
    marginals: dict[str, Marginal] = {}
    for names, law in blocks.items():
        if len(names) == 1:
            if law.marginal:
                marginals[names[0]] = law.marginal
            continue
        ends = np.cumsum([0, *(math.prod(shapes()[name]) for name in names)])
        if ends[-1] != math.prod(law.shape):
            raise BothwaysError(
                f"the joint law of {', '.join(names)} has {math.prod(law.shape)} elements, "
                f"but those variables have {ends[-1]}"
            )
        if law.marginal:
            for name, start, end in zip(names, ends[:-1], ends[1:], strict=True):
                marginals[name] = law.marginal.elements(np.arange(start, end))
    return marginals


def of_dependence(
    blocks: Blocks,
    labels: ElementLabeller,
    follows_from: Sequence[Assertion],
    options: CheckOptions | None = None,
) -> Iterator[Assertion]:
    """Yield assertions of what each multivariate law says beyond its marginals.

    If ``options`` says that the draws are in question, they are held against exact draws of the law too.
    """

    def quantities(names: tuple[str, ...], law: Joint, draws: Draws) -> Iterator[Quantities]:
        elements = _element_names(names, labels, draws)
        return dependence.within(", ".join(names), law, elements, partial(_joined, names))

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
    """Return the assertion that the ``pieces`` of some draws are independent of one another."""
    test = ByDraws(lambda draws: dependence.independent(pieces(draws), draws.weights))
    return Assertion(
        "independence", Part.POSTERIOR, test, follows_from=tuple(follows_from), variables=tuple(variables)
    )


def pieces_of(blocks: Blocks, labels: ElementLabeller, draws: Draws) -> list[Piece]:
    """Return the blocks as the pieces of a test of independence. A multivariate law's elements are tied."""
    pieces = []
    for names, law in blocks.items():
        if law.marginal:
            elements = _element_names(names, labels, draws)
            tied = len(elements) if isinstance(law, Joint) else 1
            pieces.append(Piece(elements, _joined(names, draws), law.marginal, tied))
    return pieces


def _element_names(names: Sequence[str], labels: ElementLabeller, draws: Draws) -> list[str]:
    return [element for name in names for element in labels(name, draws.posterior[name].shape[2:])]


def _joined(names: Sequence[str], draws: Draws) -> np.ndarray:
    """Return the draws of some variables side by side, shaped (chain, draw, element)."""
    parts = [flat(draws.posterior[name]) for name in names]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
