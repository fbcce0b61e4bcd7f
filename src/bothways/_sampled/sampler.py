"""Draws, modes and the MAP of any PyMC model, as ``check`` and ``sample`` need them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec

import numpy as np
from pytensor.gradient import NullTypeGradError
from scipy import optimize

from bothways._core import stack
from bothways._core.draws import Draws, Points
from bothways._core.errors import BothwaysError, SamplingFailed, unknown
from bothways._core.interrupts import interruptible
from bothways._core.sampler import CHAINS, stop_if_late
from bothways._model.prediction import from_prior
from bothways._model.target import ModelTarget
from bothways._sampled import hmc, libraries, modes
from bothways._sampled.whitening import LogDensityAndGradient, Whitened

SAMPLERS = ("auto", "hmc", "pymc", "nutpie")
MOST_WHITENED = 2000  # Dimensions.
MOST_DIVERGENT = 0.002  # Of HMC's draws, past which its steps are halved.
WORST_CONDITION = 1e3  # Of the correlations, past which NUTS with a diagonal scaling crawls.
_SINGULAR_CONDITION = 1e14  # Past it, a covariance has no Cholesky factor in double precision.
_PRIOR_STARTS, _SCATTERED_STARTS = 32, 16  # Of the search for other peaks.
_DISCRETE_CANDIDATES = 300  # Prior draws, among which the chains of a discrete model start.
# HMC's many chains are this much shorter than those of NUTS would be, with one step a draw and with more.
_LENGTH_AT_ONE_STEP, _LENGTH_AT_MORE_STEPS = 0.1, 0.15
_IMPOSSIBLE = 1e100  # The loss outside the support. A line search cannot back away from an infinite one.


class ModelSampler:
    """By default, whitened HMC where the posterior is continuous with one peak, and else ``pm.sample``."""

    def __init__(self, target: ModelTarget, sampler: str, deadline: float = math.inf) -> None:
        if sampler not in SAMPLERS:
            raise unknown("sampler", sampler, SAMPLERS)
        if sampler == "nutpie" and (target.model.discrete_value_vars or not find_spec("nutpie")):
            raise BothwaysError('sampler="nutpie" needs a continuous model, and nutpie: pip install nutpie')
        self.target, self.sampler, self._deadline = target, sampler, deadline
        self._compiled, self._real = target.compiled, ~target.compiled.is_integer
        self._nutpie = libraries.Nutpie(target)
        self._kernel: hmc.Hmc | None = None
        self._untuned = sampler in ("auto", "hmc") and self._real.all()

    @interruptible()
    @stack.quietly()
    def run(
        self, *, draws: int, chains: int | None, rng: np.random.Generator, deadline: float = math.inf
    ) -> Draws:
        """Run fresh chains. ``SamplingFailed`` if there is no start, or ``deadline`` passes too soon.

        With ``chains=None`` the sampler makes about as much of an ESS as ``CHAINS`` NUTS chains would.
        """
        peaks = self._prepared(deadline)
        if self._untuned and len(peaks) == 1:
            self._kernel = hmc.tuned(peaks[0], rng, deadline)
        self._untuned = False
        while kernel := self._kernel:
            share = _LENGTH_AT_ONE_STEP if kernel.steps == 1 else _LENGTH_AT_MORE_STEPS
            length = draws if chains else math.ceil(draws * share)
            z, stats = kernel.sample(length, chains or hmc.CHAINS, rng, deadline)
            if stats["diverging"].mean() < MOST_DIVERGENT:
                stats["acceptance_rate"] = np.nan_to_num(stats["acceptance_rate"])
                for chain in z:
                    chain[:] = kernel.frame.position(chain)
                return Draws(self.target.natural(z), str(kernel), stats, coords=self.target.coords)
            self._kernel = kernel.refined()
        if self.sampler == "hmc":
            raise SamplingFailed('HMC needs a smooth, continuous posterior with one peak; use sampler="pymc"')
        return self.by_library(draws=draws, chains=chains, rng=rng, deadline=deadline)

    @stack.quietly()
    def by_library(
        self, *, draws: int, chains: int | None, rng: np.random.Generator, deadline: float = math.inf
    ) -> Draws:
        """Run fresh chains of ``pm.sample`` or nutpie. They must repeat any contradiction that HMC finds."""
        peaks, chains = self._prepared(deadline), chains or CHAINS
        seed = int(rng.integers(2**31))
        if self.sampler == "nutpie":
            run = self._nutpie(draws=draws, chains=chains, seed=seed, deadline=deadline)
        else:
            covariance = self._covariance(peaks)
            if covariance is not None or len(self._peaks) > 1:
                starts = [
                    self._compiled.split(self._filled(peaks[i % len(peaks)].centre)) for i in range(chains)
                ]
            else:
                starts = [] if self._real.any() else self._discrete_starts(chains, rng)
            sample = partial(libraries.by_pymc, self.target, draws=draws, chains=chains, seed=seed)
            run = sample(deadline=deadline, starts=starts or None, covariance=covariance)
        return replace(run, trouble=self._trouble(run, rng))

    @stack.quietly()
    def explore(self, count: int, rng: np.random.Generator) -> Points:
        """Return ``count`` values of the free variables: around the peaks if any is found, else scattered."""
        if not (peaks := self._peaks_in_time()):
            return self.target.scattered(count, rng)
        steps = rng.normal(size=(count, len(peaks[0].centre))) * rng.choice([0.3, 1, 3], size=(count, 1))
        near = np.array([peaks[i % len(peaks)].position(step) for i, step in enumerate(steps)])
        vectors = self._filled(near)
        vectors[:, ~self._real] += rng.normal(size=(count, np.sum(~self._real)))
        return self.target.free_at(vectors)

    def optimum(self) -> Points | None:
        """Return the highest point that an optimiser reaches from any peak, as one row, or None."""
        if not (self._real.all() and (peaks := self._peaks_in_time())):
            return None
        objective = partial(self._compiled.logp_and_gradient, jacobian=False)
        maxima = np.array([_maximum(replace(peak, function=objective)) for peak in peaks])
        heights = np.nan_to_num(objective(maxima)[0], nan=-np.inf)
        return self.target.free_at(maxima[[heights.argmax()]])

    def _prepared(self, deadline: float) -> list[Whitened]:
        """Return the peaks that hold mass, after refusing a model that cannot be sampled."""
        self._deadline = deadline
        stop_if_late(deadline)
        if self.target.noise:
            raise SamplingFailed(
                f"{self.target.noise}, so MCMC on it is not exact; give the model all its data"
            )
        return modes.significant_peaks(self._peaks) if len(self._peaks) > 1 else self._peaks

    @stack.quietly()
    def _peaks_in_time(self) -> list[Whitened]:
        with suppress(SamplingFailed):
            return [] if self.target.noise else self._peaks
        return []

    @cached_property
    def _peaks(self) -> list[Whitened]:
        """The peaks in the real coordinates, with any integers at their start. No seed changes them."""
        rng, start = np.random.default_rng(0), self._compiled.start[self._real]
        if not 0 < len(start) <= MOST_WHITENED:
            return []
        stop_if_late(self._deadline)
        try:
            first = modes.first_peak(self._gradient, start, rng, self._deadline)
        except (NotImplementedError, NullTypeGradError):  # The model has no gradient.
            return []
        if not first or self.target.built_in:  # A conjugate posterior has one peak.
            return [first] if first else []
        spreads = np.geomspace(1, 30, _SCATTERED_STARTS)[:, None]
        starts = [start + rng.normal(size=(len(spreads), len(start))) * spreads]
        at_peak = self._compiled.natural(
            self._filled(first.centre[None]), [v.name for v in self._compiled.free]
        )
        for points in (from_prior(self._compiled, _PRIOR_STARTS, rng), modes.relabelled(at_peak)):
            if points:
                starts.append(self._compiled.images(points)[:, self._real])
        return modes.all_peaks(first, np.concatenate(starts), rng, self._deadline)

    @property
    def _gradient(self) -> LogDensityAndGradient:
        """The log density and its gradient, as a function of the real coordinates alone."""
        at_vectors = self._compiled.logp_and_gradient
        return at_vectors if self._real.all() else lambda real: at_vectors(self._filled(real))

    def _filled(self, real: np.ndarray) -> np.ndarray:
        """Return full vectors with these real coordinates, and any integers at their start."""
        vectors = np.tile(self._compiled.start, (*real.shape[:-1], 1))
        vectors[..., self._real] = real
        return vectors

    def _covariance(self, peaks: Sequence[Whitened]) -> np.ndarray | None:
        """Return a scaling for NUTS if HMC has shown one to be good, or if NUTS could not do without."""
        if len(peaks) != 1 or not self._real.all():
            return None
        axes = (self._kernel.frame if self._kernel else peaks[0]).axes
        condition = np.linalg.cond(axes / np.linalg.norm(axes, axis=0)) ** 2
        is_wanted = self._kernel is not None or condition > WORST_CONDITION
        return axes.T @ axes if is_wanted and condition < _SINGULAR_CONDITION else None

    def _discrete_starts(self, chains: int, rng: np.random.Generator) -> list[dict[str, np.ndarray]]:
        """Return possible states that lie far apart, so that a gap which traps a chain will show."""
        if prior := from_prior(self._compiled, _DISCRETE_CANDIDATES, rng):
            rows = self._compiled.images(prior)[np.isfinite(self._compiled.log_joint(prior))]
            if len(rows):
                chosen = [0]
                while len(chosen) < chains:
                    differences = (rows[:, None] != rows[chosen]).sum(axis=2)
                    chosen.append(differences.min(axis=1).argmax())
                return [self._compiled.split(rows[i]) for i in chosen]
        # An all-discrete model would otherwise sit at an impossible start, with no error.
        if not np.isfinite(self._compiled.log_joint(self._compiled.example)[0]):
            raise SamplingFailed("PyMC could not start: the model's logp is not finite there. Set initval")
        return []

    def _trouble(self, run: Draws, rng: np.random.Generator) -> str:
        """Return why the chains may have missed a mode or cannot weigh those that they found, if so."""
        # With integers, a peak is only that of one slice of the posterior.
        has_joint_peaks = self._real.all() and bool(self._peaks)
        if self.target.built_in or not self._real.any() or (has_joint_peaks and len(self._peaks) == 1):
            return ""
        points = {
            name: run.posterior[name].reshape(-1, *self.target.shapes[name]) for name in self.target.free
        }
        vectors = self.target.unconstrained.vectors(points)
        if has_joint_peaks:
            return modes.unweighed_modes_warning(self._peaks, vectors.reshape(*run.shape, -1))
        return modes.missed_mode_warning(self._compiled.logp, vectors, self._real, rng)


def _maximum(frame: Whitened) -> np.ndarray:
    """Return the maximum nearest the frame's centre. Without whitening, an optimiser can stop far short."""

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        (logp,), (gradient,) = frame(z[None])
        return (-logp, -gradient) if np.isfinite([logp, *gradient]).all() else (_IMPOSSIBLE, np.zeros_like(z))

    result = optimize.minimize(loss, np.zeros(len(frame.centre)), jac=True, method="L-BFGS-B", tol=1e-12)
    return frame.position(result.x)
