"""What can be asked of any exact answer, given its marginals and its joint draws."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bothways._exact import summary
from bothways._exact.expectation import Expectation, FunctionOfDraws, LazyDraws, expectation_of
from bothways._exact.summary import Entry

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Answer(ABC):
    """The base of all exact answers. A subclass supplies the marginals and the joint draws."""

    def summary(self, var_names: str | Iterable[str] | None = None) -> "pd.DataFrame":
        """Return a table with a row for each element of each variable, labelled as ArviZ labels it.

        A variable with named states has a row for each state, whose mean is the state's probability.

        Parameters
        ----------
        var_names
            The variables to show; by default, all. "~name" leaves one out.

        Returns
        -------
        pandas.DataFrame
            The columns are ``mean``, ``sd``, the ends ``2.5%`` and ``97.5%`` of the central interval,
            ``error`` (in posterior sds) and ``method``. A moment that does not exist is NaN or infinite.

        Examples
        --------
        >>> import bothways as bw
        >>> bw.solve(bw.GaussianMean([1.0, 3.0], noise_sd=1)).summary().round(2)
            mean    sd  2.5%  97.5%  error       method
        mu   2.0  0.71  0.61   3.39    0.0  closed form
        """
        return summary.data_frame(self._entries(summary.chosen_names(var_names, self._variables)))

    def expectation(self, function: FunctionOfDraws) -> Expectation:
        """Return the posterior mean of any function of the variables, with a bound on its error.

        It is an average over exact joint draws, with fixed seeds. They are enough for an error of 0.005 in
        a probability, or of about 0.01 of the function's sd, unless so many would take too long.

        Parameters
        ----------
        function
            It takes a mapping from names to arrays, each with the draws along its first axis. It returns a
            number, a truth value or an array for each draw.

        Returns
        -------
        Expectation
            Its ``value``, and an absolute ``error`` that holds with 99.9% confidence. That is infinite if the
            function is not an event, and is the same at nearly every draw.

        Raises
        ------
        Intractable
            If the function is not finite, or its tail is too heavy for draws to bound its mean.

        Examples
        --------
        >>> import bothways as bw
        >>> exact = bw.solve(bw.GaussianMean([1.0, 3.0], noise_sd=1))
        >>> above = exact.expectation(lambda point: point["mu"] > 2)
        >>> abs(above.value - 0.5) < above.error <= 0.005
        True
        """
        return expectation_of(function, self._point, self._error_of_draws)

    def plot(self, var_names: str | Iterable[str] | None = None) -> "Figure":
        """Draw the marginals: a density for a scalar, and a forest plot for a vector.

        Parameters
        ----------
        var_names
            The variables to show, as for ``summary``.

        Returns
        -------
        matplotlib.figure.Figure
            The figure with those marginals.
        """
        from bothways._report.figures import answers

        return answers.figure(self._entries(summary.chosen_names(var_names, self._variables)))

    def _repr_html_(self) -> str:
        return summary.as_html(self._shown(), self._heading(), self._notes())

    def _heading(self) -> list[str]:
        """Return the lines above the printed table."""
        return ["Exact posterior"]

    @abstractmethod
    def _notes(self) -> list[str]:
        """Return the lines below the printed table."""

    def _shown(self) -> list[Entry]:
        """Return the marginals that the printed table shows."""
        return self._entries(self._variables)

    @property
    @abstractmethod
    def _variables(self) -> list[str]:
        """The names of the variables that have marginals."""

    @abstractmethod
    def _entries(self, names: Sequence[str]) -> list[Entry]:
        """Return the marginals of some variables."""

    @abstractmethod
    def _draw(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        """Return independent draws of the joint posterior, by name, each shaped (count, ...)."""

    @property
    def _error_of_draws(self) -> float:
        """A bound on the error of the joint draws, in probability."""
        return 0.0

    def _point(self, rng: np.random.Generator, count: int, cluster: int) -> LazyDraws:
        """Return ``count`` joint draws. Each run of ``cluster`` draws may share its outer variables."""
        return LazyDraws.of(self._draw(rng, count))
