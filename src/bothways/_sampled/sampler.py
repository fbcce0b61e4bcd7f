"""Draws, densities and modes of any PyMC model, as ``check`` and ``sample`` need them."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.exceptions import SamplingError
from pytensor.gradient import NullTypeGradError
from pytensor.graph.replace import vectorize_graph

from bothways import _stack
from bothways._errors import BothwaysError, SamplingFailed, unknown
from bothways._sampled import hmc, whitening
from bothways._sampled.compiled import Points, compiled
from bothways._sampled.evaluation import Logp, interpreting
from bothways._sampled.run import CHAINS, Run, stop_if_late

SAMPLERS = ("auto", "hmc", "pymc", "nutpie")
MOST_WHITENED = 2000  # Dimensions.


class ModelSampler:
    """Samples a model's free variables, and the Deterministics in ``keep``: all of them, if that is None.

    ``aliases`` gives the model's name for any variable that the problem calls otherwise.
    "auto" is whitened HMC where the posterior is continuous with one peak, and otherwise ``pm.sample``.
    """

    def __init__(
        self, model: pm.Model, *, sampler: str, keep: Sequence[str] | None, aliases: Mapping[str, str]
    ) -> None:
        if sampler not in SAMPLERS:
            raise unknown("sampler", sampler, SAMPLERS)
        if sampler == "nutpie" and (model.discrete_value_vars or not find_spec("nutpie")):
            raise BothwaysError('sampler="nutpie" needs a continuous model, and nutpie: pip install nutpie')
        if not model.free_RVs:
            raise BothwaysError("the model has no free variable, so there is nothing to sample")
        self.model, self.sampler = model, sampler
        self._aliases, self._own = aliases, {alias: name for name, alias in aliases.items()}
        self._free = [v.name for v in model.free_RVs]
        self._names = self._free + [v.name for v in model.deterministics if keep is None or v.name in keep]
        self.free = [self._own.get(name, name) for name in self._free]
        if reserved := {"chain", "draw"}.intersection(self._names):
            raise BothwaysError(f"ArviZ reserves the name {reserved.pop()!r}; rename that variable")
        self._compiled = compiled(model)
        self._kernel: hmc.Hmc | None = None
        self._peaks: list[np.ndarray] = []
        self._untuned = sampler in ("auto", "hmc")
        self._deadline = math.inf

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each variable that is sampled."""
        return {name: v.shape for name, v in self._natural(self._compiled.start, self._names).items()}

    def run(
        self, *, draws: int, chains: int | None, rng: np.random.Generator, deadline: float = math.inf
    ) -> Run:
        """Run fresh chains. ``SamplingFailed`` if there is no start, or ``deadline`` passes too soon.

        With ``chains=None`` the sampler makes about as much of an ESS as ``CHAINS`` NUTS chains would.
        """
        self._deadline = deadline
        if self._untuned and self._frame:
            self._peaks = whitening.other_peaks(self._frame, self._compiled.start, rng)
            self._kernel = None if self._peaks else hmc.tuned(self._frame, rng, deadline)
        self._untuned = False
        while kernel := self._kernel:
            length = draws if chains else math.ceil(draws * (0.1 if kernel.steps == 1 else 0.15))
            z, stats = kernel.sample(length, chains or hmc.CHAINS, rng, deadline)
            if stats["diverging"].mean() < 0.002:
                stats["acceptance_rate"] = np.nan_to_num(stats["acceptance_rate"])
                return Run(self._natural(kernel.frame.position(z), self._names), str(kernel), stats)
            self._kernel = replace(kernel, steps=2 * kernel.steps) if kernel.steps < hmc.MOST_STEPS else None
        if self.sampler == "hmc":
            raise SamplingFailed('HMC needs a smooth, continuous posterior with one peak; use sampler="pymc"')
        return self._by_pymc(draws, chains or CHAINS, rng)

    def scattered(self, count: int, rng: np.random.Generator, *, near_peak: bool) -> Points:
        """Values of the free variables, found without a chain: around the start, or the posterior's peak."""
        start = self._compiled.start
        steps = rng.normal(size=(count, len(start))) * rng.choice([0.3, 1, 3], size=(count, 1))
        vectors = self._frame.position(steps) if near_peak and self._frame else start + steps
        points = self._natural(vectors, self._free)
        whole = ["int" in v.dtype for v in self.model.free_RVs]
        return {
            name: column.round().astype(int) if rounded else column
            for (name, column), rounded in zip(points.items(), whole, strict=True)
        }

    def log_joint(self, points: Points) -> np.ndarray:
        """The model's logp at values of the free variables, on their natural scales."""
        return self._compiled.log_joint({self._aliases.get(name, name): c for name, c in points.items()})

    def optimum(self) -> Points | None:
        """The point that ``pm.find_MAP`` reaches, as one row. It works in whitened coordinates, since its
        default method stops far short on a badly scaled model."""
        if not (frame := self._frame):
            return None
        with interpreting(), pm.Model(model=None) as whitened:
            z = pm.Flat("z", shape=len(frame.centre))
            pm.Potential("logp", Logp(replace(frame, function=self._compiled.map_objective))(z)[0])
            found = _stack.find_map(whitened, tol=1e-12)["z"]
        return self._natural(frame.position(found[None]), self._free)

    def size_of(self, variable: Any) -> int:
        """The number of values in one draw of a random variable."""
        shape = variable.type.shape
        with interpreting():
            return math.prod(variable.shape.eval() if None in shape else shape)

    def predict(self, variable: Any, posterior: Points, rng: np.random.Generator) -> np.ndarray:
        """A draw of a random variable for each (chain, draw) of the posterior."""
        seed = int(rng.integers(2**31))
        if variable.name in self.free:
            return posterior[variable.name]
        if variable.name in self.model.named_vars:
            draws = _stack.container({"posterior": _stack.dataset({n: posterior[n] for n in self.free})})
            with interpreting():
                drawn = pm.sample_posterior_predictive(
                    draws, model=self.model, var_names=[variable.name], random_seed=seed, progressbar=False
                )
            return drawn["posterior_predictive"][variable.name].to_numpy()
        given = {v: pytensor.shared(posterior[v.name]) for v in self.model.free_RVs}
        with interpreting():
            return pm.draw(vectorize_graph(variable, given), random_seed=seed)

    def _natural(self, vectors: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        return {self._own.get(name, name): c for name, c in self._compiled.natural(vectors, names).items()}

    @cached_property
    def _frame(self) -> whitening.Whitened | None:
        if not self.model.discrete_value_vars and len(self._compiled.start) <= MOST_WHITENED:
            with suppress(NotImplementedError, NullTypeGradError):  # The model has no gradient.
                return whitening.at_peak(
                    self._compiled.logp_and_gradient, self._compiled.start, self._deadline
                )
        return None

    def _by_pymc(self, draws: int, chains: int, rng: np.random.Generator) -> Run:
        library = "nutpie" if self.sampler == "nutpie" else "pymc"
        watch = {"callback": lambda **_: stop_if_late(self._deadline)} if library == "pymc" else {}
        try:
            starts = self._starts(chains, rng)
            result = pm.sample(
                draws,
                tune=1000,
                chains=chains,
                cores=1,
                model=self.model,
                nuts_sampler=library,
                initvals=starts,
                var_names=self._names,
                random_seed=int(rng.integers(2**31)),
                quiet=True,
                progressbar=False,
                compute_convergence_checks=False,
                **watch,
            )
        except SamplingError as error:
            raise SamplingFailed(f"PyMC could not start: {str(error).splitlines()[0]} Set initval") from error
        posterior = {self._own.get(name, name): result["posterior"][name].to_numpy() for name in self._names}
        if next(iter(posterior.values())).shape[:2] != (chains, draws):
            raise KeyboardInterrupt  # pm.sample swallows it, and returns what it has.
        recorded: Any = (_stack.groups_of(result) or {}).get("sample_stats", {})  # Some steps record none.
        stats = {str(name): values.to_numpy() for name, values in recorded.items() if values.ndim == 2}
        nuts = "tree_depth" in stats and not self.model.discrete_value_vars
        return Run(
            posterior, "nutpie" if library == "nutpie" else f"PyMC's {'NUTS' if nuts else 'steps'}", stats
        )

    def _starts(self, chains: int, rng: np.random.Generator) -> list[dict[str, np.ndarray]] | None:
        """Starts on each side of any gap that could trap a chain; None to leave them to PyMC."""
        if self._peaks and self._frame:
            peaks = [self._frame.centre, *self._peaks]
            return [self._compiled.split(peaks[chain % len(peaks)]) for chain in range(chains)]
        if self.model.continuous_value_vars:
            return None
        with interpreting(), suppress(NotImplementedError):  # A prior cannot be drawn from.
            prior = pm.draw(self.model.free_RVs, 300, random_seed=int(rng.integers(2**31)))
            points = dict(zip(self.free, prior, strict=True))
            if len(possible := np.flatnonzero(np.isfinite(self.log_joint(points)))):
                rows, chosen = np.column_stack([column.reshape(300, -1) for column in prior]), [possible[0]]
                while len(chosen) < chains:
                    apart = (rows[possible, None] != rows[chosen]).sum(axis=2).min(axis=1)
                    chosen.append(possible[apart.argmax()])
                return [{name: column[i] for name, column in points.items()} for i in chosen]
        # An all-discrete model would otherwise sit at an impossible start, with no error.
        self.model.check_start_vals(self.model.initial_point())
        return None
