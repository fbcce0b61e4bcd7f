"""The posterior of a network's tables, as the user holds it.

A new case uses each table once. So if the rows are independent, as they are without blanks,
∫ P(x, e | θ) p(θ | D) dθ is P(x, e) in the network of mean tables. The predictive P(x | e, D), a ratio of two
such integrals, is then inference in that network.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bothways._core.draws import Arrays
from bothways._core.errors import BothwaysError, TooLarge, listing
from bothways._core.marginals import Frozen
from bothways._core.text import for_stdout, printable
from bothways._exact.graph.posterior.bounds import RISK
from bothways._exact.learned.likelihood import EntryLayout
from bothways._exact.learned.new_case import NewCase, log_predictive, predicted
from bothways._exact.learned.part import IMPORTANCE, TiedPosterior
from bothways._exact.network.solution import NetworkExact, solve_network
from bothways._exact.solution import Conjugate, ValuesByName
from bothways._exact.summary import Entry, error_lines, methods_line
from bothways._problems.learned import LearnedNetwork, case_codes
from bothways._problems.network import Network, known_variables, observed_indices

_SCORE_ROUNDING = 1e-12  # Two log scores that are this close differ by rounding alone.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedExact(Conjugate):
    """The exact answer for a ``LearnedNetwork``.

    ``posterior`` holds the marginal of every table entry. A row of ``mle`` or ``map`` is NaN where that
    estimate is not unique, as for parent states that no case shows.

    Attributes
    ----------
    concentration
        The Dirichlet parameters, shaped like the tables. They are NaN in a row that blanks tie to others.
    methods
        For each table: "conjugate", "Dirichlet mixture", or the numerical method that found it. If any is
        "importance sampling", ``error`` is a 99.9% confidence bound.

    Examples
    --------
    >>> import bothways as bw
    >>> problem = bw.LearnedNetwork(
    ...     states={"Rain": ["yes", "no"], "Wet": ["yes", "no"]},
    ...     parents={"Wet": ["Rain"]},
    ...     cases={"Rain": ["yes", "yes", "no"], "Wet": ["yes", "yes", "no"]},
    ... )
    >>> exact = bw.solve(problem)
    >>> exact.row("Wet", Rain="yes").alpha.tolist()
    [3.0, 1.0]
    >>> round(exact.predictive(Wet="yes").posterior["Rain"]["yes"], 3)
    0.771
    """

    concentration: Mapping[str, np.ndarray]
    methods: Mapping[str, str]
    _parts: Sequence[TiedPosterior]
    _layout: EntryLayout

    @cached_property
    def network(self) -> Network:
        """The network of posterior mean tables, with no evidence."""
        tables = {}
        for name, alphas in self.concentration.items():
            has_tied_rows = np.isnan(alphas).any()
            tables[name] = normalised(self.posterior[name].mean() if has_tied_rows else alphas)
        return Network(self.problem.states, self.problem.parents, tables)

    def row(self, variable: str, given: Mapping[str, str] | None = None, /, **named: str) -> Any:
        """Return the posterior of one row of a table.

        Parameters
        ----------
        variable
            The variable whose table holds the row.
        given, **named
            The state of each of its parents, as a dict or as keywords.

        Returns
        -------
        distribution
            A frozen ``scipy.stats.dirichlet``. A row that blanks tie to others is not Dirichlet, and for that
            this gives the marginals of its entries.
        """
        network = self.network.given(given, **named)
        parents = network.parents[known_variables(network, variable)[0]]
        if set(network.evidence) != set(parents):
            raise BothwaysError(f"a row of {variable} is chosen by its parents: {listing(parents) or 'none'}")
        alphas = self.concentration[variable]
        place = tuple(observed_indices(network)[parent] for parent in parents)
        if np.isnan(alphas[place]).any():
            return self.posterior[variable].elements(np.arange(alphas.size).reshape(alphas.shape)[place])
        return stats.dirichlet(alphas[place])

    def predictive(self, given: Mapping[str, str] | None = None, /, **named: str) -> NetworkExact | NewCase:
        """Return the answers about a new case, with the tables integrated out.

        Parameters
        ----------
        given, **named
            The states that are known in the new case, as a dict or as keywords. By default they are the
            problem's ``predict_given``.

        Returns
        -------
        NetworkExact or NewCase
            Both have ``posterior`` and ``log_evidence``. It is a ``NewCase``, which also bounds its errors
            but has no methods for other questions, if blanks tie some rows together.
        """
        evidence = self.problem.predict_given if given is None and not named else given
        means = self.network.given(evidence, **named)
        return predicted(means, self._parts, self._layout) if self._parts else solve_network(means)

    def __str__(self) -> str:
        try:
            new_case = str(self.predictive())
        except TooLarge as refusal:
            new_case = str(refusal)
        return for_stdout(f"{super().__str__()}\nA new case: {new_case}")

    def _notes(self) -> list[str]:
        lines = super()._notes()
        if self._parts:
            lines.append(methods_line(self.methods))
        lines += error_lines(self.error, RISK if IMPORTANCE in self.methods.values() else None)
        return [*lines, *map(printable, self.untested)]

    def _entry(self, name: str, distribution: Any) -> Entry | None:
        entry = super()._entry(name, distribution)
        if entry is None:
            return None
        return replace(entry, method=self.methods[name], error=entry.marginal.error)

    @property
    def _error_of_draws(self) -> float:
        return sum((part.draw_error for part in self._parts), 0.0)

    @property
    def _predicts(self) -> bool:
        return False  # Its predictive is a network, and no scipy distribution.

    @property
    def _is_closed_form(self) -> bool:
        return not any(part.is_drawn for part in self._parts)

    def _names(self, variable: str, shape: tuple[int, ...]) -> list[str]:
        """Return a label for each entry of a variable's table, such as "θ(Wet=yes | Rain=no)"."""
        axes = []
        for name in (*self.problem.parents[variable], variable):
            axes.append([f"{name}={state}" for state in self.problem.states[name]])
        labels = []
        for *given, outcome in product(*axes):
            labels.append(f"θ({outcome} | {', '.join(given)})" if given else f"θ({outcome})")
        return labels

    def _draw(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        entries = np.empty((count, self._layout.offsets[-1]))
        start = 0
        for table in self.concentration.values():
            for row in table.reshape(-1, table.shape[-1]):
                if not np.isnan(row[0]):
                    entries[:, start : start + len(row)] = rng.dirichlet(row, count)
                start += len(row)
        for part in self._parts:
            entries[:, part.entries] = part.draw(rng, count)
        return self._layout.tables(entries)

    def _factors(self, draws: Arrays) -> dict[str, tuple[np.ndarray, Frozen]]:
        """Return each table's draws with its law. The rows are independent only if no blank ties any."""
        return {name: (draws[name], Frozen(law)) for name, law in self.posterior.items()}

    def _log_score(self, problem: LearnedNetwork, parameters: ValuesByName | None) -> np.ndarray:
        """Return the log probability of each case at some tables or, if they are None, by the predictive."""
        columns = zip(problem.states.items(), case_codes(problem).T, strict=True)
        cases = pd.DataFrame(
            {name: pd.Categorical.from_codes(codes, labels) for (name, labels), codes in columns}
        )
        if parameters is None:
            return log_predictive(self.network, self._parts, self._layout, cases)
        # A score is defined if it is the same whatever the undefined rows hold.
        rng = np.random.default_rng(0)
        scores = []
        for _ in range(2):
            tables = {
                name: np.where(np.isnan(table), normalised(1 + rng.random(table.shape)), table)
                for name, table in parameters.items()
            }
            network = Network(problem.states, problem.parents, tables)
            scores.append(log_predictive(network, (), self._layout, cases))
        is_defined = np.isclose(scores[0], scores[1], rtol=_SCORE_ROUNDING, atol=_SCORE_ROUNDING)
        return np.where(is_defined, scores[0], np.nan)


def normalised(table: np.ndarray) -> np.ndarray:
    """Return a table whose rows sum to 1. A row of zeros becomes NaN."""
    with np.errstate(invalid="ignore"):
        return table / table.sum(axis=-1, keepdims=True)
