"""The blocked Gibbs sampler as a PyMC step method."""

import math
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods.compound import BlockedStep, Competence
from pytensor.tensor.random.basic import CategoricalRV

from bothways._core import internals
from bothways._core.errors import BothwaysError, TooLarge
from bothways._problems.names import model_names
from bothways._problems.network import Network, topological_order
from bothways._sampled.network.functional import completed
from bothways._sampled.network.gibbs import Gibbs
from bothways._sampled.network.posterior import posterior_of
from bothways._sampled.network.reading import network_in
from bothways._sampled.network.starts import Starts


class StartedCategoricalRV(CategoricalRV):
    """A Categorical of a network with zeros. Chains start at a chosen state, unless its parents rule it out.

    ``initval`` would do the same, but ``pm.do`` and ``pm.observe`` refuse a model that has any.
    """

    __props__ = (*CategoricalRV.__props__, "start")

    def __new__(cls, *args: Any, **props: Any) -> "StartedCategoricalRV":
        internals.offer_step_method(_DefaultStep)  # Unpickling a model comes here too, but not to __init__.
        return super().__new__(cls)

    def __init__(self, start: int, **props: Any) -> None:
        super().__init__(**props)
        self.start = start


class _StartedCategorical(pm.Discrete):
    """Defining this class tells PyMC where to start a ``StartedCategoricalRV``."""

    rv_type = StartedCategoricalRV

    @staticmethod
    def support_point(variable: Any, *size_and_p: Any) -> Any:
        start, p = variable.owner.op.start, size_and_p[-1]
        return pt.where(p[..., start] > 0, start, p.argmax(axis=-1))


class _NotANetwork(BothwaysError):
    """The model is not one that ``BlockedGibbs`` can read as a network."""


def register(model: pm.Model, network: Network) -> None:
    """Spare the step from reading the tables back out of a model, for as long as that gains no term."""
    model._bothways_origin = network, _terms(model)


def _terms(model: pm.Model) -> int:
    return len(model.basic_RVs) + len(model.potentials)


def _network_of(model: pm.Model) -> Network | None:
    """Return the network that a model stands for, or None if it stands for none."""
    network, terms = getattr(model, "_bothways_origin", (None, None))
    return network if terms == _terms(model) else network_in(model)


class BlockedGibbs(BlockedStep):
    """Blocked Gibbs sampling for a model that ``build_model`` made from a network.

    The model may since have been through ``pm.do`` or ``pm.observe``.

    Blocks and thinning are chosen when the step is made, so it needs no tuning. It always moves all of the
    model's variables. A chain that is handed an impossible state restarts from a possible one.

    Parameters
    ----------
    vars, blocked, initial_point, compile_kwargs
        Accepted because PyMC passes them to every step; they change nothing.
    model
        The model, if the step is made outside its ``with`` block.
    rng
        A seed or generator for calling ``step`` directly. ``pm.sample`` replaces it for each chain.

    Raises
    ------
    BothwaysError
        If the model has a random variable that is not one Categorical, or a potential on its variables.
    TooLarge
        If the model has been changed, and one of its tables is too large to be read back.

    Examples
    --------
    >>> import bothways as bw
    >>> net = bw.Network(
    ...     states={"Rain": ["yes", "no"], "Wet": ["yes", "no"]},
    ...     parents={"Wet": ["Rain"]},
    ...     tables={"Rain": [0.2, 0.8], "Wet": [[0.9, 0.1], [0.1, 0.9]]},
    ... )
    >>> model = bw.build_model(net.given(Wet="yes"))
    >>> step = bw.BlockedGibbs(model=model, rng=1)
    >>> point, statistics = step.step({"Rain": np.array(0)})
    >>> int(point["Rain"]) in (0, 1)
    True
    >>> draws = pm.sample(step=step, model=model)  # doctest: +SKIP
    """

    name = "blocked_gibbs"
    default_tune_steps = 0

    def __init__(
        self,
        vars: Any = None,
        *,
        model: pm.Model | None = None,
        rng: Any = None,
        blocked: bool = True,
        initial_point: Any = None,
        compile_kwargs: Any = None,
    ) -> None:
        model = pm.modelcontext(model)
        network = _network_of(model)
        if network is None:
            raise _NotANetwork(
                "BlockedGibbs needs a model that build_model made from a Network, with no other kind of "
                "random variable or potential added since; use PyMC's own steps for any other"
            )
        self.vars = model.value_vars
        self.rng = np.random.default_rng(rng)
        self._network = network
        free = {variable.name for variable in model.free_RVs}
        # The model's name for each free variable, by its name in the network.
        self._free = {name: key for name, key in model_names(network.variables).items() if key in free}
        self._functions = {
            name: network.tables[name].argmax(axis=-1)
            for name in topological_order(network)
            if name not in self._free and name not in network.evidence
        }
        self._data = [
            (variable, variable.get_value()) for variable in model.data_vars if hasattr(variable, "get_value")
        ]
        self._gibbs = Gibbs(Starts(posterior_of(network)))
        # A fixed seed here leaves pm.sample's random_seed in sole charge of the draws.
        self._moves = self._gibbs.tuned(np.random.default_rng(0), math.inf)
        self._state = np.zeros((1, 0), np.uint32)
        self._last: dict[str, int] = {}
        if self._moves.trouble:
            warnings.warn(self._moves.trouble, RuntimeWarning, stacklevel=2)

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[dict[str, Any]]]:
        """Return the next draw of a chain.

        Parameters
        ----------
        point
            The last draw: the index of each free variable's state, by its name in the model.

        Returns
        -------
        point : dict
            The next draw, in the same form.
        statistics : list of dict
            One empty dict, since the step reports no statistics.
        """
        free = {name: int(point[key]) for name, key in self._free.items()}
        if not all(np.array_equal(data.get_value(borrow=True), value) for data, value in self._data):
            raise BothwaysError("the model's data have changed since this step was made; make a new one")
        if free != self._last:
            self._state = self._state_at(free)
        indices = self._moves.plan.run(self._state, 1, self._moves.thin, self.rng)
        drawn = self._gibbs.posterior.named(indices.ravel().tolist())
        self._last = {name: drawn[name] for name in self._free}
        moved = {key: np.array(drawn[name], point[key].dtype) for name, key in self._free.items()}
        return point | moved, [{}]

    def _state_at(self, free: dict[str, int]) -> np.ndarray:
        """Return a point as the kernel's states, shaped (1, variable); a fresh start if it is impossible."""
        posterior = self._gibbs.posterior
        if all(0 <= state < len(self._network.states[name]) for name, state in free.items()):
            states = completed(self._network, self._functions, free)
            domains = posterior.named(posterior.domains)
            positions = np.concatenate(
                [np.flatnonzero(domain == states[name]) for name, domain in domains.items()]
            )
            if len(positions) == len(domains):
                state = np.zeros((1, len(posterior.domains)), np.uint32)
                state[0, : len(positions)] = positions
                self._gibbs.draw_auxiliary(state, self.rng)
                if posterior.is_possible(state).all():
                    return state
        return self._gibbs.warm_states(self._moves, 1, self.rng, math.inf)


class _DefaultStep(BlockedStep):
    """What PyMC assigns to a network with zeros. It asks by variable, but the whole model decides."""

    name = BlockedGibbs.name

    def __new__(cls, vars: Any, *, model: pm.Model, **options: Any) -> Any:
        if len(vars) == len(model.value_vars):
            with suppress(_NotANetwork, TooLarge):
                return BlockedGibbs(vars, model=model, **options)
        message = "PyMC's single-site steps will sample this model, and the zeros in its tables can trap them"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return pm.CategoricalGibbsMetropolis(vars, model=model, **options)

    @staticmethod
    def competence(var: Any, has_grad: bool = False) -> int:
        is_ours = isinstance(var.owner.op, StartedCategoricalRV)
        return Competence.IDEAL + 1 if is_ours else Competence.INCOMPATIBLE
