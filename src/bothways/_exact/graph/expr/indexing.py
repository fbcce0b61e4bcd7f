"""Operations that move elements about, understood by running them on the elements' positions.

Only operations that never look at their elements or cast them are run in this way.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bothways._core.errors import Intractable
from bothways._exact.graph.expr import nodes, scalars
from bothways._exact.graph.expr.nodes import Node, constant, positions, take
from bothways._exact.graph.expr.opaque import CHANGING_SHAPE, Perform, is_varying, performer, plain


def moved(apply: Any, source: Node, settings: Sequence[Any]) -> list[Node]:
    """Return the outputs of an operation that rearranges its first argument, as its other ones say."""
    perform, values = performer(apply), [plain(setting) for setting in settings]
    if not source.inputs:
        return [constant(result) for result in perform(plain(source), *values)]
    return [take(source, np.asarray(index)) for index in perform(positions(source), *values)]


def indexed(apply: Any, source: Node, index: Sequence[Any]) -> list[Node]:
    """Return ``source[index]``. Integer indices may vary, but masks and the ends of slices may not."""
    varying = [place for place, arg in enumerate(index) if is_varying(arg)]
    if not varying:
        return moved(apply, source, index)
    slice_ends = _slice_ends(apply.op)
    if any(place in slice_ends or apply.inputs[1 + place].dtype == "bool" for place in varying):
        raise Intractable(CHANGING_SHAPE)
    return [_picked(performer(apply), source, index, varying)]


def joined(parts: Sequence[Node], axis: int) -> Node:
    """Return some nodes concatenated along an axis."""
    starts = np.cumsum([0, *(part.size for part in parts[:-1])])
    places = [positions(part) + start for part, start in zip(parts, starts, strict=True)]
    return take(nodes.join(parts), np.concatenate(places, axis))


def stacked(parts: Sequence[Node], outer_shape: nodes.Shape) -> Node:
    """Return nodes of one shape as a single node, shaped (*outer_shape, *their shape)."""
    if any(part.shape != parts[0].shape for part in parts):
        raise Intractable(CHANGING_SHAPE)
    return nodes.reshape(nodes.join(parts), outer_shape + parts[0].shape)


def filled(apply: Any, base: Node, value: Node, settings: Sequence[Any]) -> Node:
    """Return an array with a scalar written along a diagonal."""
    places = performer(apply)(positions(base), np.array(base.size), *map(plain, settings))[0]
    return take(
        nodes.join([base, scalars.cast(value, apply.inputs[1].dtype, apply.outputs[0].dtype)]), places
    )


def updated(apply: Any, base: Node, new: Node, index: Sequence[Any], *, is_advanced: bool) -> Node | None:
    """Return an array after ``base[index] = new`` or ``base[index] += new``, or None if untranslated."""
    op, dtype, new_dtype = apply.op, apply.outputs[0].dtype, apply.inputs[1].dtype
    is_sum = not op.set_instead_of_inc
    if any(map(is_varying, index)):
        return None
    if is_sum and (dtype == "bool" or not np.can_cast(new_dtype, dtype, "same_kind")):
        return None
    new = scalars.cast(new, new_dtype, dtype)
    targets = _targets(apply, base, index, is_advanced)
    padded = np.broadcast_shapes(targets.shape, (1,) * len(new.shape))
    sources, targets = np.broadcast_to(positions(new), padded).ravel(), targets.ravel()
    if not targets.size:
        return base
    if not is_sum or getattr(op, "ignore_duplicates", False):  # The last write to each place wins.
        targets, last = np.unique(targets[::-1], return_index=True)
        sources = sources[::-1][last]
    if is_sum:
        increments = nodes.scatter(take(new, sources), targets, base.shape)
        is_integer = base.is_integer and new.is_integer
        return scalars.wrapped(nodes.elementwise("add", base, increments, is_integer=is_integer), dtype)
    places = np.arange(base.size)
    places[targets] = base.size + sources
    return take(nodes.join([base, new]), places.reshape(base.shape))


def _targets(apply: Any, base: Node, index: Sequence[Any], is_advanced: bool) -> np.ndarray:
    """Return the flat positions that an update writes to, by reading with the same index."""
    values = [plain(arg) for arg in index]
    if not hasattr(apply.op, "idx_list"):  # In PyTensor 2, the inputs of an advanced index are all of it.
        return np.asarray(positions(base)[tuple(values)])
    reader = (AdvancedSubtensor if is_advanced else Subtensor)(apply.op.idx_list)
    reading = reader.make_node(apply.inputs[0], *apply.inputs[2:])
    return np.asarray(performer(reading)(positions(base), *values)[0])


def _slice_ends(op: Any) -> set[int]:
    """Return which of the index inputs of an operation are the start, stop or step of a slice."""
    are_ends: list[bool] = []
    for entry in getattr(op, "idx_list", ()):
        if isinstance(entry, slice):
            are_ends += [True for end in (entry.start, entry.stop, entry.step) if end is not None]
        else:
            are_ends.append(False)
    return {place for place, is_end in enumerate(are_ends) if is_end}


def _picked(perform: Perform, source: Node, index: Sequence[Any], varying: Sequence[int]) -> Node:
    """Return elements at an index that varies.

    A flat position is linear in each index, so a few runs of the operation give its strides.
    """

    def run(which: int | None = None, value: Any = 0) -> np.ndarray:
        values = [
            np.zeros(arg.shape, int) + (value if place == which else 0) if place in varying else plain(arg)
            for place, arg in enumerate(index)
        ]
        return np.asarray(perform(positions(source), *values)[0])

    base = run()
    if not base.size:
        return take(source, base)
    offsets, parts, axes = np.zeros(1, int), [], []
    for place in varying:
        span = (run(place, -1) - base).flat[0]
        stride = (run(place, 1) - base).flat[0] if span else 1
        # Which element of the index each result follows is read one binary digit at a time.
        follows = np.zeros(base.shape, int)
        for digit in range((index[place].size - 1).bit_length() if span else 0):
            bits = positions(index[place]) >> digit & 1
            follows += (run(place, bits) - base) // stride << digit
        parts.append(take(index[place], follows))
        axes.append((stride, span // stride + 1))
        offsets = (offsets[:, None] + np.arange(0, span + 1, stride)).ravel()

    def kernel(at: np.ndarray, *values: np.ndarray) -> np.ndarray:
        for value, (stride, length) in zip(values, axes, strict=True):
            is_inside = (-length <= value) & (value < length)
            at = at + np.where(is_inside, value % length * stride, -source.size)
        return at.astype(int)

    position = nodes.elementwise("position", constant(base), *parts, kernel=kernel, is_integer=True)
    return nodes.pick(source, position, (base, offsets))
