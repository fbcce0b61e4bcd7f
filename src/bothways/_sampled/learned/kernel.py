"""The compiled loops of data augmentation. ``cases`` hold one chain's states, shaped (case, variable)."""

import numpy as np

from bothways._sampled.learned.plan import MOST_IN_ONE_BLOCK, AugmentationPlan
from bothways._sampled.network.kernel import compiled


@compiled
def fill(plan: AugmentationPlan, cases: np.ndarray, log_entries: np.ndarray, uniforms: np.ndarray) -> None:
    """Draw each block of blanks afresh in ``cases``, given the tables and the rest of its case.

    ``log_entries`` holds the logs of all the tables' entries, and ``uniforms`` one number for each block.
    """
    sizes, offsets, members, strides, blocks, items, _ = plan
    weights = np.empty(max(MOST_IN_ONE_BLOCK, sizes.max()))
    for block in range(len(blocks)):
        case, start, middle, stop = blocks[block, 0], blocks[block, 1], blocks[block, 2], blocks[block, 3]
        joint_states = 1
        highest = -np.inf
        for item in range(start, middle):
            joint_states *= sizes[items[item]]
            cases[case, items[item]] = 0
        for joint in range(joint_states):
            total = 0.0
            for item in range(middle, stop):
                table = items[item]
                entry = offsets[table]
                for axis in range(members.shape[1]):
                    entry += strides[table, axis] * cases[case, members[table, axis]]
                total += log_entries[entry]
            weights[joint] = total
            highest = max(highest, total)
            for item in range(start, middle):  # Count on, with the first variable fastest.
                cases[case, items[item]] += 1
                if cases[case, items[item]] < sizes[items[item]]:
                    break
                cases[case, items[item]] = 0
        total = 0.0
        for joint in range(joint_states):
            total += np.exp(weights[joint] - highest)
            weights[joint] = total
        chosen = 0
        while chosen < joint_states - 1 and weights[chosen] <= uniforms[block] * total:
            chosen += 1
        for item in range(start, middle):
            cases[case, items[item]] = chosen % sizes[items[item]]
            chosen //= sizes[items[item]]


@compiled
def tally(plan: AugmentationPlan, cases: np.ndarray) -> np.ndarray:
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
