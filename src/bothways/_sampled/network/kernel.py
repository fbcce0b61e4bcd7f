"""The compiled inner loops: draw blocks from their conditionals, on flat arrays.

A block is drawn by summing its variables out one at a time, then drawing them in reverse. Each variable of
each block is a *step*, which adds up some tables of logarithms. Randomness comes in as an array of
uniforms, so that a test can read exact transition probabilities off this very code.

Reference: Dechter, "Bucket elimination: a unifying framework for reasoning" (1999).
"""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

# The columns of an array of steps. A step reads tables FIRST to LAST - 1, and writes table LAST.
STEP_COLUMNS = 6
ACTION, VARIABLE, SIZE, FIRST, LAST, CUMULATIVE = range(STEP_COLUMNS)
# The columns of SweepProgram.tables. The variable of the step that reads the table moves by STRIDE; the
# table's other axes are FIRST_AXIS to LAST_AXIS - 1.
TABLE_COLUMNS = 4
START, STRIDE, FIRST_AXIS, LAST_AXIS = range(TABLE_COLUMNS)
# The columns of SweepProgram.axes: a variable, how far a step in its state moves, and its number of states.
AXIS_COLUMNS = 3
AXIS_VARIABLE, AXIS_STRIDE, AXIS_SIZE = range(AXIS_COLUMNS)
# Actions: sum the variable out; draw it from the step's tables; draw it from ready cumulative rows.
SUM_OUT, DRAW, LOOK_UP = range(3)
BATCH = 64  # Draws, in the batch means that measure mixing.
_LEAST_VARIANCE = 0.002  # Of a state's indicator, lest one brief visit to a rare state count as slow mixing.


class SweepProgram(NamedTuple):
    """A sampler, laid out for the loops below."""

    tables: np.ndarray
    axes: np.ndarray
    values: np.ndarray  # Every table's entries. Position 0 is unused: as CUMULATIVE it means "none".
    labels: np.ndarray  # (variable, state) -> the network's index of that state.


def compiled(function: Callable[..., Any]) -> Any:
    """Return a function as numba compiles it on first use, with a cache on disk if there can be one."""
    # numba names its cache after the function. It fails on an old one that names a class that is gone.
    function.__qualname__ += f"_{zlib.crc32(repr(function.__annotations__).encode()):08x}"
    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:  # There is no folder in which numba may write its cache.
        return numba.njit(nogil=True, error_model="numpy")(function)


_inlined = numba.njit(inline="always", error_model="numpy")
_index = numba.uint64  # Unsigned indices spare numba a test for negative ones at every access.


@_inlined
def _row(tables: np.ndarray, axes: np.ndarray, table: int, state: np.ndarray) -> int:
    """Return the offset in a table that a state selects, along all axes but the step's own variable."""
    row = 0
    for axis in range(tables[table, FIRST_AXIS], tables[table, LAST_AXIS]):
        row += state[axes[axis, AXIS_VARIABLE]] * axes[axis, AXIS_STRIDE]
    return row


@compiled
def _weigh(
    program: SweepProgram, steps: np.ndarray, step: int, state: np.ndarray, weights: np.ndarray
) -> float:
    """Fill ``weights`` with cumulative weights of the step's variable; return the log of their unit."""
    tables, values, size = program.tables, program.values, steps[step, SIZE]
    for value in range(size):
        weights[value] = 0.0
    for table in range(steps[step, FIRST], steps[step, LAST]):
        start = tables[table, START] + _row(tables, program.axes, table, state)
        for value in range(size):
            weights[value] += values[_index(start + value * tables[table, STRIDE])]
    top = -np.inf
    for value in range(size):
        top = max(top, weights[value])
    total = 0.0
    for value in range(size):
        if weights[value] > -np.inf:
            total += 1.0 if weights[value] == top else np.exp(weights[value] - top)
        weights[value] = total
    return top


@compiled
def _draw(
    program: SweepProgram,
    steps: np.ndarray,
    step: int,
    state: np.ndarray,
    weights: np.ndarray,
    uniform: float,
) -> int:
    """Return the state of a step's variable that a uniform number picks from its conditional."""
    _weigh(program, steps, step, state, weights)
    pick, last = 0, steps[step, SIZE] - 1
    for value in range(last):
        pick += weights[value] <= uniform * weights[last]
    return pick


@compiled
def sum_out(
    program: SweepProgram, steps: np.ndarray, step: int, state: np.ndarray, weights: np.ndarray
) -> None:
    """Write a step's table, and its cumulative rows if it has any.

    ``state`` counts through the table's rows, and is left with the table's variables at zero.
    """
    tables, axes, values = program.tables, program.axes, program.values
    size, table, cumulative = steps[step, SIZE], steps[step, LAST], steps[step, CUMULATIVE]
    first, last = tables[table, FIRST_AXIS], tables[table, LAST_AXIS]
    rows = 1
    for axis in range(first, last):
        state[axes[axis, AXIS_VARIABLE]] = 0
        rows *= axes[axis, AXIS_SIZE]
    for row in range(rows):
        log_unit = _weigh(program, steps, step, state, weights)
        total = weights[size - 1]
        values[tables[table, START] + row] = log_unit + np.log(total) if total > 0 else -np.inf
        if cumulative and total > 0:
            for value in range(size):
                values[cumulative + row * size + value] = weights[value] / total
        for axis in range(first, last):
            state[axes[axis, AXIS_VARIABLE]] += 1
            if state[axes[axis, AXIS_VARIABLE]] < axes[axis, AXIS_SIZE]:
                break
            state[axes[axis, AXIS_VARIABLE]] = 0


@compiled
def advance(
    program: SweepProgram,
    steps: np.ndarray,
    states: np.ndarray,
    uniforms: np.ndarray,
    out: np.ndarray,
    done: int,
) -> None:
    """Run the steps once for each draw, moving ``states``, which are shaped (chain, variable).

    ``uniforms`` is shaped (chain, draw, step that draws). The network's state indices are written to ``out``,
    which is shaped (variable, chain, draw), after the ``done`` draws that it already holds.
    """
    tables, axes, values, labels = program.tables, program.axes, program.values, program.labels
    weights = np.empty(labels.shape[1])
    for chain in range(len(states)):
        state = states[chain]
        for draw in range(uniforms.shape[1]):
            used = 0
            for step in range(len(steps)):
                if steps[step, ACTION] == SUM_OUT:
                    sum_out(program, steps, step, state, weights)
                    continue
                size = steps[step, SIZE]
                uniform = uniforms[chain, draw, _index(used)]
                pick = 0
                used += 1
                if steps[step, ACTION] == LOOK_UP:
                    start = steps[step, CUMULATIVE] + size * _row(tables, axes, steps[step, LAST], state)
                    for value in range(size - 1):
                        pick += values[_index(start + value)] <= uniform
                else:
                    pick = _draw(program, steps, step, state, weights, uniform)
                state[steps[step, VARIABLE]] = pick
            for variable in range(len(state)):
                out[variable, chain, _index(done + draw)] = labels[variable, state[variable]]


@compiled
def advance_by_fours(
    program: SweepProgram,
    steps: np.ndarray,
    states: np.ndarray,
    uniforms: np.ndarray,
    out: np.ndarray,
    done: int,
) -> None:
    """Do what ``advance`` does, for a multiple of four chains and steps that sum nothing out.

    Four chains take each step together. It is decoded once, and their look-ups overlap in the processor.
    The chains' states are a, b, c and d. Before such a letter, u is the chain's uniforms, x the one for this
    step, r its cumulative row and p its pick. They are scalars so that they stay in registers.
    """
    tables, axes, values, labels = program.tables, program.axes, program.values, program.labels
    weights = np.empty(labels.shape[1])
    for first in range(0, len(states), 4):
        a, b, c, d = states[first], states[first + 1], states[first + 2], states[first + 3]
        ua, ub, uc, ud = uniforms[first], uniforms[first + 1], uniforms[first + 2], uniforms[first + 3]
        for draw in range(uniforms.shape[1]):
            for step in range(len(steps)):
                variable, size = steps[step, VARIABLE], steps[step, SIZE]
                if steps[step, ACTION] == DRAW:
                    a[variable] = _draw(program, steps, step, a, weights, ua[draw, step])
                    b[variable] = _draw(program, steps, step, b, weights, ub[draw, step])
                    c[variable] = _draw(program, steps, step, c, weights, uc[draw, step])
                    d[variable] = _draw(program, steps, step, d, weights, ud[draw, step])
                    continue
                ra = rb = rc = rd = _index(steps[step, CUMULATIVE])
                for axis in range(
                    tables[steps[step, LAST], FIRST_AXIS], tables[steps[step, LAST], LAST_AXIS]
                ):
                    other, stride = axes[axis, AXIS_VARIABLE], axes[axis, AXIS_STRIDE] * size
                    ra, rb, rc, rd = (
                        ra + a[other] * stride,
                        rb + b[other] * stride,
                        rc + c[other] * stride,
                        rd + d[other] * stride,
                    )
                pa = pb = pc = pd = 0
                xa, xb, xc, xd = ua[draw, step], ub[draw, step], uc[draw, step], ud[draw, step]
                for value in range(_index(size - 1)):
                    pa += values[ra + value] <= xa
                    pb += values[rb + value] <= xb
                    pc += values[rc + value] <= xc
                    pd += values[rd + value] <= xd
                a[variable], b[variable], c[variable], d[variable] = pa, pb, pc, pd
            at, chain = _index(done + draw), _index(first)
            for variable in range(len(a)):
                out[variable, chain, at], out[variable, chain + _index(1), at] = (
                    labels[variable, a[variable]],
                    labels[variable, b[variable]],
                )
                out[variable, chain + _index(2), at], out[variable, chain + _index(3), at] = (
                    labels[variable, c[variable]],
                    labels[variable, d[variable]],
                )


@compiled
def autocorrelation_time(
    draws: np.ndarray, variables: np.ndarray, labels: np.ndarray, sizes: np.ndarray
) -> float:
    """Return the variance of batch means over what independent draws would give, for the slowest state.

    ``draws`` is shaped (variable, chain, draw). Batches of all chains are measured from one mean, so chains
    that disagree count as slow.
    """
    batches = draws.shape[2] // BATCH
    count = draws.shape[1] * batches
    slowest = 0.0
    for variable in variables:
        for label in labels[variable, : sizes[variable]]:
            total, squares = 0.0, 0.0
            for chain in range(draws.shape[1]):
                for batch in range(batches):
                    visits = 0
                    for draw in range(BATCH):
                        visits += draws[variable, chain, _index(batch * BATCH + draw)] == label
                    total += visits
                    squares += visits * visits
            share = total / (count * BATCH)
            variance = (squares - total**2 / count) / (count - 1)
            slowest = max(slowest, variance / BATCH / max(share * (1 - share), _LEAST_VARIANCE))
    return slowest
