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

MAX_LEARNED_ENTRIES = 2**22  # In all the tables together.


@dataclass(frozen=True, eq=False, repr=False)
class LearnedNetwork(DataProblem):
    """A discrete Bayesian network of known structure, whose tables are to be learned from cases.

    Each row of each table has an independent Dirichlet prior. In the answer, each table is named after its
    variable, and its axes are the parents in order, then the variable.

    Parameters
    ----------
    states
        The state labels of each variable. A state that the cases never show keeps its place. If ``states`` is
        left out, each column is a variable, with the states that it shows. None does that for one variable.
    parents
        The parents of each variable. Roots may be left out.
    cases
        A DataFrame, a dict of columns, a list of dicts or the path of a CSV file. Each cell is a state label
        or a blank. Blanks are taken to be missing at random.
    prior_counts
        The Dirichlet parameter of every entry, or a dict that gives each variable a number, a row or a table.
        By default it is 1.
    equivalent_sample_size
        In place of ``prior_counts``, the BDeu prior: this many cases, spread evenly over each table.
    predict_given
        The known states of the new case whose other variables are predicted, as a dict by variable.
    held_out
        Further cases, on which ``shortcuts`` scores predictions.

    Examples
    --------
    >>> import bothways as bw
    >>> cases = {"Rain": ["yes", "no", "no", "no"], "Wet": ["yes", "no", "no", "yes"]}
    >>> learned = bw.LearnedNetwork(parents={"Wet": ["Rain"]}, cases=cases)
    >>> learned.states["Wet"]
    ('no', 'yes')
    >>> bw.solve(learned).network.tables["Wet"].round(2)  # The posterior mean of P(Wet | Rain).
    array([[0.6 , 0.4 ],
           [0.33, 0.67]])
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
        shapes = _table_shapes(states, parents)
        # A network of uniform tables refuses a cycle, and reads ``predict_given`` as evidence.
        uniform_tables = {name: np.full(shape, 1 / shape[-1]) for name, shape in shapes.items()}
        new_case = Network(states, parents, uniform_tables).given(self.predict_given)
        if uncertain := list(new_case.likelihoods):
            raise BothwaysError(f"predict_given: give {uncertain[0]} one state, and not a choice of several")
        sample_size = self.equivalent_sample_size
        if sample_size is not None:
            sample_size = values.scale("equivalent_sample_size", sample_size)
        codes = {name: codes_of(name, columns[name], labels) for name, labels in states.items()}
        # BLANK is -1, and so picks the None that follows the states.
        cases = {name: read_only(np.array([*states[name], None], object)[codes[name]]) for name in states}
        assign(
            self,
            states=states,
            parents=parents,
            cases=FrozenDict(cases),
            _codes=read_only(np.column_stack(list(codes.values()))),
            prior_counts=_prior_counts(self.prior_counts, sample_size, shapes),
            equivalent_sample_size=sample_size,
            predict_given=new_case.evidence,
        )
        self._check_held_out()

    def _states_and_columns(self) -> tuple[structure.NamesByVariable, Mapping[str, Any]]:
        """Return each variable's states, as declared or as its column shows them, and the columns."""
        if self.states is None:
            in_graph = _variables_in(structure.mapping("parents", self.parents or {}))
            columns = columns_of(self.cases, None, in_graph)
            declared: Mapping[str, Any] = dict.fromkeys(columns)
        else:
            declared = structure.mapping("states", self.states)
            # What is declared is checked before the cases are read. "?" stands in for the states to come.
            structure.checked_states(
                {name: ["?"] if labels is None else labels for name, labels in declared.items()}
            )
            columns = columns_of(self.cases, list(declared), ())
        states = {
            name: states_in(name, columns[name]) if labels is None else labels
            for name, labels in declared.items()
        }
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


def _variables_in(parents: Mapping[str, Any]) -> list[str]:
    """Return the children, and then their parents, each once. Malformed lists are refused later."""
    variables = list(parents)
    for listed in parents.values():
        names = listed if isinstance(listed, list | tuple) else [listed]
        variables += [name for name in names if isinstance(name, str)]
    return list(dict.fromkeys(variables))


def _table_shapes(
    states: structure.NamesByVariable, parents: structure.NamesByVariable
) -> dict[str, tuple[int, ...]]:
    """Return the shape of each table. Refuse too many entries in all, and a variable with only one state."""
    shapes = {name: tuple(len(states[member]) for member in (*parents[name], name)) for name in states}
    entries = sum(map(math.prod, shapes.values()))
    if entries > MAX_LEARNED_ENTRIES:
        raise TooLarge(f"the tables have {entries:,} entries, and the limit is {MAX_LEARNED_ENTRIES:,}")
    for name, labels in states.items():
        if len(labels) < 2:
            raise BothwaysError(f"{name} has one state, so there is nothing to learn; declare its others")
    return shapes


class _ImpliedCounts(FrozenDict[str, np.ndarray]):
    """Prior counts that the user did not give. They yield to a sample size in ``dataclasses.replace``."""


def _prior_counts(
    counts: Any, sample_size: float | None, shapes: Mapping[str, tuple[int, ...]]
) -> Mapping[str, np.ndarray]:
    """Return the Dirichlet parameters, shaped like the tables: the user's counts, the BDeu prior, or ones."""
    is_implied = counts is None or isinstance(counts, _ImpliedCounts)
    if sample_size is not None:
        if not is_implied:
            raise BothwaysError("give either prior_counts or equivalent_sample_size, and not both")
        counts = {name: sample_size / math.prod(shape) for name, shape in shapes.items()}
    tables = _broadcast_counts(1.0 if counts is None else counts, shapes)
    return _ImpliedCounts(tables) if is_implied else FrozenDict(tables)


def _broadcast_counts(counts: Any, shapes: Mapping[str, tuple[int, ...]]) -> Mapping[str, np.ndarray]:
    """Return checked counts of each table's shape, from one number or a dict of numbers, rows or tables."""
    if not isinstance(counts, Mapping):
        counts = dict.fromkeys(shapes, values.scale("prior_counts", counts))
    if unknown_names := counts.keys() - shapes.keys():
        raise unknown("variable", unknown_names.pop(), shapes, where="prior_counts")
    tables = {}
    for name, shape in shapes.items():
        if name not in counts:
            raise BothwaysError(f"prior_counts has nothing for {name}; give a number or a table")
        table = values.scales(f"prior_counts of {name}", counts[name])
        if table.shape not in ((), shape[-1:], shape):
            raise BothwaysError(
                f"prior_counts of {name} has shape {table.shape}; its table has shape {shape}"
            )
        tables[name] = np.broadcast_to(table, shape)
    return tables
