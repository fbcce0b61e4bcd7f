"""Chains by ``pm.sample`` and by nutpie, kept to a deadline."""

import math
import re
import time
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.exceptions import SamplingError

from bothways._core import containers, internals, stack
from bothways._core.draws import Draws
from bothways._core.errors import SamplingFailed, SamplingOutOfTime
from bothways._core.interrupts import POLL_SECONDS, Interrupted, interruptible
from bothways._core.sampler import stop_if_late
from bothways._model.evaluation import COMPILING
from bothways._model.target import ModelTarget

TUNE = 1000
_TUNE_STEP_SIZE = 300  # Tuning draws when the scales are given, and only the step size is to be found.
_PLANNED_SHARE = 0.8  # Of the time that is left. Later chains may run more slowly than the first.


@interruptible()
def by_pymc(
    target: ModelTarget,
    *,
    draws: int,
    chains: int,
    seed: int,
    deadline: float,
    starts: list[dict[str, np.ndarray]] | None = None,
    covariance: np.ndarray | None = None,
) -> Draws:
    """Return chains from ``pm.sample``, with its own choice of steps or with NUTS scaled by a covariance.

    ``starts`` gives the value variables at which each chain begins. If time is short, the chains have fewer
    than ``draws``.
    """
    model = target.model
    tune = TUNE if covariance is None else _TUNE_STEP_SIZE
    stop_if_late(deadline)
    with stack.quietly(), ExitStack() as compiling:
        compiling.enter_context(COMPILING)
        compiling.enter_context(pytensor.config.change_flags(traceback__limit=0))
        compiling.enter_context(internals.protecting_inner_graphs(model.basic_RVs))
        clock = _Clock(tune + draws, chains, deadline, compiling)
        try:
            result = pm.sample(
                draws,
                tune=tune,
                chains=chains,
                cores=1,
                blas_cores=None,
                model=model,
                step=None if covariance is None else pm.NUTS(model=model, scaling=covariance, is_cov=True),
                nuts_sampler="pymc",
                init="adapt_diag" if starts else "auto",  # Jitter could move a start to another mode.
                initvals=[_as_tensors(start) for start in starts] if starts else starts,
                var_names=target.kept,
                random_seed=seed,
                progressbar=False,
                compute_convergence_checks=False,
                callback=clock,
            )
        except SamplingError as error:
            cause = re.split("[:!\n]", str(error))[0]
            raise SamplingFailed(f"PyMC could not start: {cause}. Set initval") from error
        except ValueError as error:
            if not internals.is_lack_of_draws(error):  # Only an interrupt brings that about.
                raise
    if clock.finished < chains:
        raise Interrupted  # pm.sample swallowed it in the last chain.
    is_nuts = not model.discrete_value_vars and "tree_depth" in _statistics(result)
    scaled = "" if covariance is None else " (scaled by the curvature)"
    return _draws(target, result, f"PyMC's {'NUTS' if is_nuts else 'steps'}{scaled}")


def _as_tensors(start: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return a start as tensors. PyMC hands it to a transform as it is, and LKJ's fails on an array."""
    return {name: pt.as_tensor(value) for name, value in start.items()}


class _Clock:
    """The callback of ``pm.sample``, which keeps it to a deadline.

    Chains run in turn, so all are cut to the length that the first reached in its share of the time.
    """

    def __init__(self, length: int, chains: int, deadline: float, compiling: ExitStack) -> None:
        self.length = length  # Of each chain, tuning included.
        self.chains = chains
        self.deadline = deadline
        self.compiling = compiling  # It is closed at the first draw, to let other threads compile.
        self.first_deadline = math.nan  # That of the first chain. It is set at the first draw.
        self.finished = 0  # The number of chains that have ended.

    def __call__(self, trace: Any, draw: Any) -> None:
        """Note one draw, and end its chain if that is long enough or out of time."""
        if draw.chain != self.finished:
            raise Interrupted  # pm.sample swallowed it, and has gone on to the next chain.
        now = time.monotonic()
        if math.isnan(self.first_deadline):
            self.compiling.close()
            self.first_deadline = now + _PLANNED_SHARE * (self.deadline - now) / self.chains
        stop_if_late(self.deadline)
        is_cut = self.finished == 0 and not draw.tuning and now > self.first_deadline
        if is_cut or draw.draw_idx + 1 == self.length:
            self.length = draw.draw_idx + 1
            self.finished += 1
            raise KeyboardInterrupt  # PyMC's documented way to end a chain.


class Nutpie:
    """nutpie's NUTS, compiled once for all rounds."""

    def __init__(self, target: ModelTarget) -> None:
        self.target = target

    @interruptible()
    def __call__(self, *, draws: int, chains: int, seed: int, deadline: float) -> Draws:
        """Return tuned chains, or raise ``SamplingFailed`` if they do not end by the deadline."""
        import nutpie

        stop_if_late(deadline)
        options = {"draws": draws, "chains": chains, "seed": seed, "tune": TUNE, "save_warmup": False}
        with stack.quietly():
            job = nutpie.sample(self._compiled, cores=1, progress_bar=False, blocking=False, **options)
            try:
                result = _awaited(job, deadline)
            except RuntimeError as error:
                raise SamplingFailed(f"nutpie failed: {str(error).splitlines()[0]}") from error
            except BaseException:
                job.cancel()  # Its chains run in threads of their own.
                raise
        return _draws(self.target, result, "nutpie")

    @cached_property
    def _compiled(self) -> Any:
        import nutpie

        model = self.target.model
        with (
            COMPILING,
            pytensor.config.change_flags(traceback__limit=0),
            internals.protecting_inner_graphs(model.basic_RVs),
        ):
            return nutpie.compile_pymc_model(model, var_names=self.target.kept)


def _awaited(job: Any, deadline: float) -> Any:
    """Return nutpie's result. The waits are short, since only the main thread can be interrupted in one."""
    while time.monotonic() < deadline:
        with suppress(TimeoutError):
            return job.wait(timeout=POLL_SECONDS)
    raise SamplingOutOfTime("time ran out before nutpie had finished; allow more seconds")


def _statistics(result: Any) -> dict[str, np.ndarray]:
    """Return the sampler statistics that are shaped (chain, draw)."""
    recorded: Any = (containers.groups_of(result) or {}).get("sample_stats", {})  # Some steps record none.
    return {str(name): values.to_numpy() for name, values in recorded.items() if values.ndim == 2}


def _draws(target: ModelTarget, result: Any, sampler: str) -> Draws:
    posterior = {target.problem_name(name): result["posterior"][name].to_numpy() for name in target.kept}
    return Draws(posterior, sampler, _statistics(result), coords=target.coords)
