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
from bothways._core.errors import SamplingFailed
from bothways._core.interrupts import POLL_SECONDS, Interrupted, interruptible
from bothways._core.sampler import stop_if_late
from bothways._model.evaluation import COMPILING
from bothways._model.target import ModelTarget

TUNE = 1000
_TUNE_STEP_SIZE = 300  # Where the scales are given.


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
    """``pm.sample`` with its own choice of steps or, given a covariance, NUTS with that as its scaling."""
    model, tune = target.model, TUNE if covariance is None else _TUNE_STEP_SIZE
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
                initvals=starts and [_as_tensors(start) for start in starts],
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
    nuts = not model.discrete_value_vars and "tree_depth" in _statistics(result)
    scaled = "" if covariance is None else " (scaled by the curvature)"
    return _draws(target, result, f"PyMC's {'NUTS' if nuts else 'steps'}{scaled}")


def _as_tensors(start: dict[str, np.ndarray]) -> dict[str, Any]:
    """PyMC hands a start to its transform as it is, and that of an LKJ prior fails on an array."""
    return {name: pt.as_tensor(value) for name, value in start.items()}


class _Clock:
    """Called at each draw. Chains run in turn, so all are cut to what the first could draw in its share."""

    def __init__(self, length: int, chains: int, deadline: float, compiling: ExitStack) -> None:
        self.length, self.chains, self.deadline, self.compiling = length, chains, deadline, compiling
        self.share, self.finished = math.nan, 0

    def __call__(self, trace: Any, draw: Any) -> None:
        if draw.chain != self.finished:
            raise Interrupted  # pm.sample swallowed it, and has gone on to the next chain.
        now = time.monotonic()
        if math.isnan(self.share):
            self.compiling.close()
            self.share = now + 0.8 * (self.deadline - now) / self.chains
        stop_if_late(self.deadline)
        cut = not self.finished and not draw.tuning and now > self.share
        if cut or draw.draw_idx + 1 == self.length:
            self.length, self.finished = draw.draw_idx + 1, self.finished + 1
            raise KeyboardInterrupt  # PyMC's documented way to end a chain.


class Nutpie:
    """nutpie's NUTS, compiled once for all rounds."""

    def __init__(self, target: ModelTarget) -> None:
        self.target = target

    @interruptible()
    def __call__(self, *, draws: int, chains: int, seed: int, deadline: float) -> Draws:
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
    raise SamplingFailed("time ran out before nutpie had finished; allow more seconds")


def _statistics(result: Any) -> dict[str, np.ndarray]:
    recorded: Any = (containers.groups_of(result) or {}).get("sample_stats", {})  # Some steps record none.
    return {str(name): values.to_numpy() for name, values in recorded.items() if values.ndim == 2}


def _draws(target: ModelTarget, result: Any, sampler: str) -> Draws:
    posterior = {target.own.get(name, name): result["posterior"][name].to_numpy() for name in target.kept}
    return Draws(posterior, sampler, _statistics(result), coords=target.coords)
