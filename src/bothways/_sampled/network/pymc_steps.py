"""PyMC's own single-site steps on the model's own logp, from dispersed starts and against a deadline."""

import time

import numpy as np
import pymc as pm

from bothways._core.sampler import stop_if_late
from bothways._problems.names import model_names
from bothways._problems.network import Network
from bothways._sampled.network.functional import completed, functional_nodes

WARM_UP = 200  # The sweeps that are thrown away.


class PymcSteps:
    """The steps that PyMC gives to categorical variables, compiled once for many runs."""

    def __init__(self, network: Network, model: pm.Model) -> None:
        self._network = network
        self._functions = functional_nodes(network)
        free = {variable.name for variable in model.free_RVs}
        self._free = {name: key for name, key in model_names(network.variables).items() if key in free}
        sizes = {model[key]: len(network.states[name]) for name, key in self._free.items()}
        groups = {
            pm.BinaryGibbsMetropolis: [variable for variable, size in sizes.items() if size == 2],
            pm.CategoricalGibbsMetropolis: [variable for variable, size in sizes.items() if size > 2],
        }
        with model:
            self._steps = [method(variables) for method, variables in groups.items() if variables]

    def __str__(self) -> str:
        return "PyMC's " + (" and ".join(type(step).__name__ for step in self._steps) or "steps")

    def sample(
        self, starts: list[dict[str, int]], draws: int, rng: np.random.Generator, deadline: float
    ) -> dict[str, np.ndarray]:
        """Return the state indices of the unobserved variables, each shaped (chain, draw).

        The chains take turns, so that all are equally long if ``deadline`` cuts them short.
        """
        points = [{key: np.array(start[name]) for name, key in self._free.items()} for start in starts]
        for step in self._steps:
            step.rng = rng
        kept: list[np.ndarray] = []
        for draw in range(-WARM_UP, draws):
            if not kept:
                stop_if_late(deadline)
            elif time.monotonic() > deadline:
                break
            for step in self._steps:
                points = [step.step(point)[0] for point in points]
            if draw >= 0:
                kept.append(np.array([[point[key] for key in self._free.values()] for point in points]))
        states = completed(
            self._network, self._functions, dict(zip(self._free, np.array(kept).T, strict=True))
        )
        dtype = np.min_scalar_type(-max(map(len, self._network.states.values())))
        return {name: states[name].astype(dtype) for name in (*self._free, *self._functions)}
