"""A network whose tables are unknown: each row has a Dirichlet prior, and the cases may have blanks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError, TooLarge, unknown
from bothways._problems import structure, values
from bothways._problems.data import DataProblem, first_rows, row_count, with_data
from bothways._problems.frozen import FrozenDict, assign, read_only
from bothways._problems.learned_cases import BLANK, codes_of, columns_of, states_in
from bothways._problems.network import Network

MOST_ENTRIES = 2**22


@dataclass(frozen=True, eq=False, repr=False)
class LearnedNetwork(DataProblem):
    """The tables of a network of known structure. Each table is named after its variable.

    Parameters
    ----------
    states, parents
        As for ``Network``. A state that the cases never show keeps its place. If ``states`` is left out, each
        column is a variable, with the states that it shows. None does the same for one variable.
    cases
        A DataFrame, a dict of columns, a list of dicts or the path of a CSV file. Each cell is a state label
        or a blank. Blanks are taken to be missing at random.
    prior_counts
        The Dirichlet parameter of every entry, or a dict that gives each variable a number or a table.
        By default it is 1.
    equivalent_sample_size
        In place of ``prior_counts``, the BDeu prior: this many cases, spread evenly over each table.
    predict_given
        What is known about the new case whose other variables are predicted.
    held_out
        Further cases, on which ``shortcuts`` scores predictions.
    """

    states: Mapping[str, Sequence[str]] = None  # type: ignore[assignment]  # It is filled in below.
    parents: Mapping[str, Sequence[str]] = field(default_factory=dict)
    cases: Any = None
    _: KW_ONLY
    prior_counts: Any = None
    equivalent_sample_size: float | None = None
    predict_given: Any = None
    held_out: Any = None

    _codes: np.ndarray = field(init=False)  # What ``case_codes`` returns.

    _DATA = ("cases",)

    def __post_init__(self) -> None:
        states, columns = self._states_and_columns()
        parents = structure.checked_parents(self.parents or {}, states)
        shapes = {name: tuple(len(states[m]) for m in (*parents[name], name)) for name in states}
        if (entries := sum(map(math.prod, shapes.values()))) > MOST_ENTRIES:
            raise TooLarge(f"the tables have {entries:,} entries, and the limit is {MOST_ENTRIES:,}")
        if lone := [name for name in states if len(states[name]) < 2]:
            raise BothwaysError(f"{lone[0]} has one state, so there is nothing to learn; declare its others")
        uniform = Network(states, parents, {name: np.full(s, 1 / s[-1]) for name, s in shapes.items()})
        if uncertain := list((new_case := uniform.given(self.predict_given)).likelihoods):
            raise BothwaysError(f"predict_given: give {uncertain[0]} one state, and not a choice of several")
        size = self.equivalent_sample_size
        size = None if size is None else values.scale("equivalent_sample_size", size)
        codes = {name: codes_of(name, columns[name], labels) for name, labels in states.items()}
        cases = {name: read_only(np.array([*states[name], None], object)[codes[name]]) for name in states}
        assign(
            self,
            states=states,
            parents=parents,
            cases=FrozenDict(cases),
            _codes=read_only(np.column_stack(list(codes.values()))),
            prior_counts=_prior(self.prior_counts, size, shapes),
            equivalent_sample_size=size,
            predict_given=new_case.evidence,
        )
        self._check_held_out()

    def _states_and_columns(self) -> tuple[structure.Families, Mapping[str, Any]]:
        if self.states is None:
            columns = columns_of(self.cases, None, _joined(structure.mapping("parents", self.parents or {})))
            given: Mapping[str, Any] = dict.fromkeys(columns)
        else:
            given = structure.mapping("states", self.states)
            structure.checked_states({n: ["?"] if labels is None else labels for n, labels in given.items()})
            columns = columns_of(self.cases, list(given), ())
        states = {n: states_in(n, columns[n]) if labels is None else labels for n, labels in given.items()}
        return structure.checked_states(states), columns


def case_codes(problem: LearnedNetwork) -> np.ndarray:
    """Return the index of the state in each cell of the cases, or ``BLANK``, shaped (case, variable)."""
    return problem._codes


def has_blanks(problem: LearnedNetwork) -> bool:
    """Return whether any cell of the cases is blank."""
    return bool((problem._codes == BLANK).any())


@row_count.register
def _case_count(problem: LearnedNetwork) -> int:
    return len(problem._codes)


@first_rows.register
def _first_cases(problem: LearnedNetwork, count: int) -> DataProblem:
    return with_data(problem, {name: column[:count] for name, column in problem.cases.items()})


def _joined(parents: Mapping[str, Any]) -> list[str]:
    """Return the children, and then their parents. Malformed lists are refused later."""
    lists = (names if isinstance(names, list | tuple) else [names] for names in parents.values())
    return list(dict.fromkeys([*parents, *(n for names in lists for n in names if isinstance(n, str))]))


class _Implied(FrozenDict[str, np.ndarray]):
    """Prior counts that the user did not give. They yield to a sample size in ``dataclasses.replace``."""


def _prior(
    counts: Any, size: float | None, shapes: Mapping[str, tuple[int, ...]]
) -> Mapping[str, np.ndarray]:
    implied = counts is None or isinstance(counts, _Implied)
    if size is not None:
        if not implied:
            raise BothwaysError("give either prior_counts or equivalent_sample_size, and not both")
        counts = {name: size / math.prod(shape) for name, shape in shapes.items()}
    tables = _checked_prior(1.0 if counts is None else counts, shapes)
    return _Implied(tables) if implied else FrozenDict(tables)


def _checked_prior(prior: Any, shapes: Mapping[str, tuple[int, ...]]) -> Mapping[str, np.ndarray]:
    given = (
        prior if isinstance(prior, Mapping) else dict.fromkeys(shapes, values.scale("prior_counts", prior))
    )
    for name in given.keys() - shapes.keys():
        raise unknown("variable", name, shapes, where="prior_counts")
    tables = {}
    for name, shape in shapes.items():
        if name not in given:
            raise BothwaysError(f"prior_counts has nothing for {name}; give a number or a table")
        table = values.scales(f"prior_counts of {name}", given[name])
        if table.shape not in ((), shape[-1:], shape):
            raise BothwaysError(
                f"prior_counts of {name} has shape {table.shape}; its table has shape {shape}"
            )
        tables[name] = np.broadcast_to(table, shape)
    return tables
