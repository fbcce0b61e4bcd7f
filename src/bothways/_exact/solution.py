"""What an exact answer holds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bothways._core.draws import Arrays, Coords
from bothways._core.errors import BothwaysError, listing
from bothways._core.laws import law_of
from bothways._core.marginals import Frozen
from bothways._core.text import for_stdout
from bothways._exact import summary
from bothways._exact.answer import Answer
from bothways._exact.draws import DataGroups, draw_lone_variable, sample_container
from bothways._exact.summary import Entry

ValuesByName = Mapping[str, Any]  # By variable name.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Exact(Answer):
    """An exact answer, as ``solve`` returns it for a model or a problem with data.

    It prints as a table. A family of your own returns one from the function that it registers with
    ``solve``; all the arguments are keywords, and only ``posterior`` is required. Each is also an attribute.

    Parameters
    ----------
    posterior
        For each variable, a frozen scipy.stats distribution, or a dict from states to probabilities.
    log_density
        The function that gives the joint log posterior density at one point, a dict by variable name. If it
        is left out, a check takes a lone variable's density from ``posterior``.
    log_evidence
        The log marginal likelihood; None under a flat prior, which leaves it undefined.
    log_evidence_error
        A bound on the numerical error of ``log_evidence``, in nats.
    map
        The joint mode of the density of the variables as they are named, as a dict by name.
    error
        A bound on the numerical error of means, sds and quantiles, in posterior sds, and of probabilities.
    untested
        Sentences that say what the answer leaves out, and why.

    Examples
    --------
    >>> import bothways as bw
    >>> from scipy import stats
    >>> exact = bw.Exact(posterior={"p": stats.beta(8, 4)})
    >>> exact
    <Exact posterior of p>
    >>> exact.summary().round(2)
       mean    sd  2.5%  97.5%  error       method
    p  0.67  0.13  0.39   0.89    0.0  closed form
    """

    posterior: ValuesByName
    log_density: Callable[[ValuesByName], float] | None = None
    log_evidence: float | None = None
    log_evidence_error: float = 0.0
    map: ValuesByName = field(default_factory=dict)
    error: float = 0.0
    untested: tuple[str, ...] = ()
    _coords: Coords = field(default_factory=Coords)

    def sample(self, draws: int = 1000, chains: int = 4, seed: int | None = None) -> Any:
        """Return independent draws of the joint posterior, in the container that ``pm.sample`` returns.

        Parameters
        ----------
        draws, chains
            The draws in each chain, and the number of chains.
        seed
            The same seed gives the same draws.

        Returns
        -------
        xarray.DataTree or arviz.InferenceData
            Whichever the installed PyMC uses. In its ``posterior`` group, each variable is shaped
            (chain, draw, ...). The data, if there are any, are in groups beside that.

        Raises
        ------
        TooLarge
            If the draws would not fit in memory.
        BothwaysError
            If the answer, from a family of your own, gives several marginals and so no joint distribution.
        """
        return sample_container(
            self._draw,
            draws=draws,
            chains=chains,
            seed=seed,
            coords=self._coords,
            data_groups=self._data_groups(),
        )

    def __repr__(self) -> str:
        return for_stdout(f"<Exact posterior of {listing(self.posterior)}>")

    def __str__(self) -> str:
        return for_stdout("\n".join([*self._heading(), *summary.as_lines(self._shown()), *self._notes()]))

    def _notes(self) -> list[str]:
        if self.log_evidence is None:
            return ["log evidence undefined"]
        return [f"log evidence {self.log_evidence:.8g}"]

    def _draw(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        drawn = draw_lone_variable(self.posterior, rng, count)
        return dict.fromkeys(self.posterior, drawn)

    def _data_groups(self) -> DataGroups:
        """Return the data that go with the draws, in groups such as "observed_data" and "constant_data"."""
        return {}

    def _names(self, variable: str, shape: tuple[int, ...]) -> list[str]:
        """Return a label for each element of a variable, in the order of ``ravel``."""
        return self._coords.names(variable, shape)

    @property
    def _variables(self) -> list[str]:
        return list(self.posterior)

    @property
    def _error_of_draws(self) -> float:
        return self.error

    def _entries(self, names: Sequence[str]) -> list[Entry]:
        entries = (self._entry(name, self.posterior[name]) for name in names)
        return [entry for entry in entries if entry]

    def _entry(self, name: str, distribution: Any) -> Entry | None:
        """Return a variable's marginal, or None if the law of an element is unknown."""
        method = "numerical" if self.error else "closed form"
        if isinstance(distribution, Mapping):
            return Entry.of_states(name, distribution, method, self.error)
        if (marginal := law_of(name, distribution).marginal) is None:
            return None
        return Entry(name, self._names(name, marginal.shape), marginal, method, self.error)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Conjugate(Exact):
    """The exact answer for a prior and rows of data, beside the ML estimate."""

    problem: Any
    _mle: ValuesByName | str  # Or why there is none.

    @property
    def mle(self) -> ValuesByName:
        """The maximum likelihood estimate, by variable. It raises ``BothwaysError`` if that is not unique."""
        if isinstance(self._mle, str):
            raise BothwaysError(f"there is no unique ML estimate: {self._mle}")
        return self._mle

    def predictive(self) -> Any:
        """Return the posterior predictive distribution of a new observation, ∫ p(y | θ) p(θ | data) dθ.

        Returns
        -------
        scipy.stats frozen distribution
            For a ``GaussianMean`` it is a normal or, if the noise is unknown, a Student-t.
        """
        return self._predictive(self._new_inputs())

    def _shown(self) -> list[Entry]:
        new = self._entry("y_new", self.predictive()) if self._predicts else None
        return [*super()._shown(), *([new] if new else [])]

    @property
    def _predicts(self) -> bool:
        """Whether the problem says which new observations to predict."""
        return True

    def _draw(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        """Return draws of each variable by itself. A family with dependent variables overrides this."""
        return {name: law.rvs(count, random_state=rng) for name, law in self.posterior.items()}

    def _factors(self, draws: Arrays) -> Mapping[str, tuple[np.ndarray, Frozen]]:
        """Return functions of the draws that are independent under the joint, each with its law.

        If one is a table, its rows are independent too.
        """
        return {}

    def _new_inputs(self) -> Any:
        """Return what a new observation's distribution depends on, such as its number of trials."""
        return None

    def _split(self, problem: Any) -> tuple[Any, np.ndarray]:
        """Return the inputs and the outputs in a problem's data."""
        raise NotImplementedError

    def _predictive(self, inputs: Any) -> Any:
        """Return the posterior predictive distribution at some inputs."""
        raise NotImplementedError

    def _observation(self, parameters: ValuesByName, inputs: Any) -> Any:
        """Return p(y | θ) at some inputs, with the leading axes of the parameters first."""
        raise NotImplementedError

    def _log_score(self, problem: Any, parameters: ValuesByName | None) -> np.ndarray:
        """Return the log density of each row of a problem's data, at some parameters or else on average.

        If ``parameters`` is None, the density is that of the posterior predictive.
        """
        inputs, outputs = self._split(problem)
        law = self._predictive(inputs) if parameters is None else self._observation(parameters, inputs)
        return Frozen(law).log_density(outputs)
