"""The compiled loops of data augmentation. ``cases`` hold one chain's states, shaped (case, variable)."""

import numpy as np

from bothways._sampled.learned.plan import MOST_WHOLE, Plan
from bothways._sampled.network.kernel import _compiled


@_compiled
def fill(plan: Plan, cases: np.ndarray, log_entries: np.ndarray, uniforms: np.ndarray) -> None:
    """Draw each block afresh, given the tables and the rest of its case. It takes one uniform number."""
    sizes, offsets, members, strides, blocks, items, _ = plan
    weights = np.empty(max(MOST_WHOLE, sizes.max()))
    for block in range(len(blocks)):
        case, start, middle, stop = blocks[block, 0], blocks[block, 1], blocks[block, 2], blocks[block, 3]
        count, highest = 1, -np.inf
        for item in range(start, middle):
            count *= sizes[items[item]]
            cases[case, items[item]] = 0
        for joint in range(count):
            total = 0.0
            for item in range(middle, stop):
                table = items[item]
                entry = offsets[table]
                for axis in range(members.shape[1]):
                    entry += strides[table, axis] * cases[case, members[table, axis]]
                total += log_entries[entry]
            weights[joint], highest = total, max(highest, total)
            for item in range(start, middle):  # Count on, with the first variable fastest.
                cases[case, items[item]] += 1
                if cases[case, items[item]] < sizes[items[item]]:
                    break
                cases[case, items[item]] = 0
        total = 0.0
        for joint in range(count):
            total += np.exp(weights[joint] - highest)
            weights[joint] = total
        chosen = 0
        while chosen < count - 1 and weights[chosen] <= uniforms[block] * total:
            chosen += 1
        for item in range(start, middle):
            cases[case, items[item]] = chosen % sizes[items[item]]
            chosen //= sizes[items[item]]


@_compiled
def tally(plan: Plan, cases: np.ndarray) -> np.ndarray:
    """Return how often the families with a filled blank use each entry."""
    _, offsets, members, strides, _, _, filled = plan
    counts = np.zeros(offsets[-1])
    for row in range(len(filled)):
        case, table = filled[row, 0], filled[row, 1]
        entry = offsets[table]
        for axis in range(members.shape[1]):
            entry += strides[table, axis] * cases[case, members[table, axis]]
        counts[entry] += 1
    return counts
