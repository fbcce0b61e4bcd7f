"""Reading the log evidence that ``pm.sample_smc`` reports.

Each chain is an independent run. The statistic ``log_marginal_likelihood`` has a value for each stage:
NaN at first, and at the last stage the run's estimate.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from bothways._core.draws import SMC_EVIDENCE, EvidenceRuns
from bothways._core.errors import listing
from bothways._core.text import counted
from bothways._formats.draws.raw import STATS, ArrayKey, RawDraws, block_shape

STATISTIC: ArrayKey = (STATS, SMC_EVIDENCE)


def split_into_runs(statistic: Any, chain_count: int) -> list[list[float]]:
    """Return the values at each run's stages. Runs with no value at all are left out.

    The statistic is shaped (run, stage), or has one cell for each run: a number, or a list if the runs differ
    in length.
    """
    if isinstance(statistic, xr.DataArray) and "chain" in statistic.dims:
        statistic = statistic.transpose("chain", ...)
    cells = np.asarray(statistic, dtype=object)
    is_cell_per_run = cells.size == chain_count or any(map(np.ndim, cells.flat))
    runs = map(_floats, cells.flat if is_cell_per_run else np.atleast_2d(cells))
    return [stages for stages in runs if stages]


def _floats(values: Any) -> list[float]:
    return [float(value) for value in np.ravel(values) if isinstance(value, float | np.floating)]


def evidence_runs(raws: Sequence[RawDraws], notes: list[str]) -> EvidenceRuns | None:
    """Return SMC's estimates if each chain has one that is finite. If it has others, add a note on why not.

    The finite estimates are never judged without the rest, since choosing runs by their result biases them.
    """
    runs = [stages for raw in raws for stages in raw.stage_evidences]
    if not runs:
        return None
    shapes = [block_shape(block) for raw in raws for block in raw.blocks]
    estimates = [estimate for stages in runs for estimate in _estimates(stages)]
    not_finite = [estimate for estimate in estimates if not math.isfinite(estimate)]
    if not len(estimates) == len(runs) == sum(chains for chains, _ in shapes):
        cause = "the draws do not hold one estimate of it for each chain"
    elif not_finite:
        values = listing(dict.fromkeys(map(str, not_finite)))
        cause = f"it is not finite ({values}) in {len(not_finite):,} of {counted(len(runs), 'chain')}"
    else:
        mean_stages = sum(map(len, runs)) / len(runs)
        return EvidenceRuns(tuple(estimates), mean_stages, min(draws for _, draws in shapes))
    notes.append(f"SMC's log evidence was not checked, since {cause}.")
    return None


def _estimates(stages: Sequence[float]) -> list[float]:
    """Return the values that a run reports. If every stage has NaN, then NaN is its estimate."""
    reported = [value for value in stages if not math.isnan(value)]
    return reported if reported else [math.nan]
