"""From a PyMC model to its exact answer."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from bothways._core import stack
from bothways._core.draws import Coords, Points
from bothways._core.errors import BothwaysError, ImpossibleEvidence, Intractable, listing
from bothways._core.progress import progress
from bothways._core.text import for_stdout, printable
from bothways._exact.graph import modes, naming, predictive, reading, states
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Program
from bothways._exact.graph.laws import Law
from bothways._exact.graph.outer import Posterior
from bothways._exact.graph.queries import Query, query
from bothways._exact.graph.reading import Joint, Variable
from bothways._exact.graph.reduction import Reduced, reduce
from bothways._exact.graph.refinement import Refinement, Track
from bothways._exact.graph.rule import Misfit, Setting
from bothways._exact.graph.states import Window
from bothways._exact.solution import Exact
from bothways._model.evaluation import interpreting

_MOST_LINES = 12
# A window is wide enough when what lies past its ends could move no moment by more than this.
_NOTHING = 1e-12


class _Impossible(Intractable, ImpossibleEvidence):
    """No value of the variables can explain the data."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelSolution(Exact):
    """The exact answer for a PyMC model.

    Attributes
    ----------
    methods
        For each variable in ``posterior``: "conjugate", "Gaussian", "summed out" or "quadrature".
    """

    methods: Mapping[str, str]
    _evidence_error: float
    _observed: tuple[str, ...]
    _named: Mapping[str, str]
    _outer: Posterior | None = field(default=None)
    _progressbar: bool = False

    def __str__(self) -> str:
        named = [f"  {printable(name, 44)} ~ {text}" for name, text in self._named.items()]
        by_method: dict[str, list[str]] = {}
        for name, method in self.methods.items():
            by_method.setdefault(method, []).append(printable(name, 44))
        heading, *table = super().__str__().split("\n")
        lines = [heading, *named[:_MOST_LINES], *["  ..."] * (len(named) > _MOST_LINES), *table]
        lines.append("; ".join(f"{method}: {listing(names)}" for method, names in by_method.items()))
        lines += [f"numerical error at most {self.error:.2g} sd"] * bool(self.error)
        return for_stdout("\n".join([*filter(None, lines), *map(printable, self.untested)]))

    def __getstate__(self) -> dict[str, Any]:
        """The laws can be saved, but not the model's graph, which predicting needs."""
        return {**vars(self), "_outer": None, "_observed": ()}

    def predictive(self, name: str, data: Mapping[str, Any] | None = None) -> Any:
        """The law of each element of a new observation, ∫ p(y | θ) p(θ | data) dθ.

        Parameters
        ----------
        name
            An observed variable.
        data
            New values for some ``pm.Data``, by name. The posterior stays that of the model's own data.

        Raises
        ------
        Intractable
            If the integral cannot be found.
        """
        if (outer := self._outer) is None:
            raise BothwaysError("an answer that was pickled cannot predict; solve the model again")
        with _working(outer.budget, self._progressbar):
            asked = predictive.predictive_query(name, data or {}, outer.reduced)
            if (scalar := naming.scalar(outer)) and (law := scalar.student(asked, outer)):
                return law
            outer.budget.begin("predicting", [name])
            level = 0 if asked.numerical else max(0, outer.levels - 2 - outer.rough)
            return naming.frozen(Refinement(outer, {name: asked}, [name], level).run()[name].law())

    def _missed(self, points: Points) -> np.ndarray:
        """Which points lie where the answer has next to no mass, although the model has some."""
        count = len(next(iter(points.values())))
        if (outer := self._outer) is None or not count:
            return np.zeros(count, bool)
        reduced, missed = outer.reduced, np.zeros(count, bool)
        with _working(outer.budget, False):
            given = {v.value: nodes.widened(points[v.name])[:, None] for v in reduced.joint.variables}
            if outer.cover:
                coordinates = Program(v.forward or v.value for v in reduced.continuous)(given)
                missed = outer.cover.missed(np.hstack([nodes.rows(x, count) for x in coordinates]))
            beyond = np.zeros(count, bool)
            for variable, values in reduced.setting.states.items():
                seen = nodes.rows(given[variable.value], count)
                beyond |= ((seen < values[0]) | (seen > values[-1])).any(axis=1)
            if beyond.any():
                density = Program(term.node for term in reduced.joint.terms if term.role != "jacobian")
                missed[beyond] |= (
                    reading.total(density({k: x[beyond] for k, x in given.items()}))[:, 0] > -np.inf
                )
        return missed


@contextmanager
def _working(budget: Budget, progressbar: bool) -> Iterator[None]:
    with stack.quietly(), interpreting(), progress(None, shown=progressbar) as update:
        budget.start(update)
        try:
            yield
        finally:
            budget.stop()


def solve_model(
    model: Any, *, max_bytes: float = 2e9, max_seconds: float = 120, progressbar: bool = True
) -> ModelSolution:
    for name, limit in (("max_bytes", max_bytes), ("max_seconds", max_seconds)):
        if isinstance(limit, bool) or not isinstance(limit, Real) or not limit > 0:
            raise BothwaysError(f"{name} must be a positive number, not {limit!r}")
    with _working(budget := Budget(max_bytes, max_seconds), progressbar):
        joint = reading.read(model, budget)
        windows, examples = states.windows(joint)
        excluded: set[tuple[str, Variable]] = set()
        while True:
            setting = Setting(
                joint.terms, {v: window.values for v, window in windows.items()}, examples, budget
            )
            reduced = reduce(joint, setting, excluded)
            try:
                parts, narrow = _answered(Posterior(reduced), windows)
            except Misfit as misfit:
                excluded |= {(misfit.block.method, variable) for variable in misfit.block.variables}
                continue
            except modes.Nowhere as nowhere:
                narrow = [v for v, window in windows.items() if window.open and len(window.values) < 2**14]
                if not narrow or nowhere.args[0]:
                    raise _nowhere(reduced, undefined=nowhere.args[0]) from None
            if not narrow:
                return ModelSolution(**parts, _coords=Coords.of_model(model), _progressbar=progressbar)
            windows |= {variable: windows[variable].wider(variable.name) for variable in narrow}


def _nowhere(reduced: Reduced, *, undefined: bool) -> Intractable:
    """Why no point has a finite density."""
    state = next(reduced.states(np.zeros((1, reduced.dimension)), np.array([reduced.cases - 1])))
    broken = [block for block, part in state.parts.items() if np.isnan(part.log).any()]
    if undefined and (broken or (reduced.blocks and not reduced.dimension)):
        return Intractable((broken or reduced.blocks)[0].fault())
    terms = reduced.joint.terms
    values = Program(term.node for term in terms)({**reduced.setting.examples, **state.given})
    hopeless = [
        t.owner for t, x in zip(terms, values, strict=True) if not np.isfinite(reading.total([x])).any()
    ]
    where = f"; look at {listing(dict.fromkeys(hopeless))}" if hopeless else ""
    if undefined:
        return Intractable(f"the model's log density is NaN or +inf{where}")
    if reduced.dimension:
        return Intractable(
            f"found no value of {listing(reduced.names)} at which the data are possible, so give "
            f"an initval if there is one{where}"
        )
    return _Impossible(f"the data are impossible at every value of the variables{where}")


def _answered(outer: Posterior, windows: Mapping[Variable, Window]) -> tuple[dict[str, Any], list[Variable]]:
    """The parts of the answer, or else the discrete variables whose windows are too narrow."""
    joint = outer.reduced.joint
    queries, omitted = _queries(outer)
    laws: dict[str, Any] = {}
    methods = {name: asked.method for name, asked in queries.items()}
    log_total, evidence_error = outer.grid(0).log_total, 0.0
    if scalar := naming.scalar(outer):
        laws = {name: law for name, asked in queries.items() if (law := scalar.student(asked, outer))}
        laws[scalar.variable.name], methods[scalar.variable.name] = scalar.law, "conjugate"
        log_total = scalar.log_total
    required = [v.name for v in joint.variables if v.name not in laws]
    refinement = Refinement(outer, {name: q for name, q in queries.items() if name not in laws}, required)
    if narrow := [
        v for v, window in windows.items() if _beyond(window, refinement.tracks[v.name]) > _NOTHING
    ]:
        return {}, narrow
    tracks = refinement.run()
    omitted |= {name: track.failure for name, track in tracks.items() if track.failure}
    tracks = {name: track for name, track in tracks.items() if not track.failure}
    error = max((track.error for track in tracks.values()), default=0.0)
    if required and not scalar:
        log_total = tracks[required[0]].log_total
        evidence_error = tracks[required[0]].evidence_error + tracks[required[0]].rounding
    for name, track in tracks.items():
        law = track.law()
        law.error = max([track.error, *(tracks[other].error for other in required)])
        if name in required:
            _bound(law, next(v for v in joint.variables if v.name == name), windows, outer)
        laws[name] = naming.frozen(law)
    untested = [
        f"{name} is left out: {why.removeprefix(name).lstrip(': ')}." for name, why in omitted.items()
    ]
    untested += [
        f"Some moments of {name} are left out: its tails are too heavy for them to exist or to converge."
        for name, track in tracks.items()
        if track.infinite[:2].any()
    ]
    dirichlets = {v.name for v in joint.variables if v.family == "Dirichlet"}
    named = {v.name: naming.described(laws[v.name], dirichlet=v.name in dirichlets) for v in joint.variables}
    return {
        "posterior": {name: laws[name] for name in queries if name in laws},
        "methods": {name: methods[name] for name in queries if name in laws},
        "log_evidence": None if joint.flat else log_total,
        "error": error,
        "untested": tuple(untested),
        "_evidence_error": evidence_error,
        "_observed": tuple(name for name, rv in joint.observed.items() if not predictive.obstacle(rv, joint)),
        "_named": {name: text for name, text in named.items() if text},
        "_outer": outer,
    }, []


def _queries(outer: Posterior) -> tuple[dict[str, Query], dict[str, str]]:
    """For each variable that has one; and for the other deterministics, why not."""
    joint: Joint = outer.reduced.joint
    queries, omitted = {v.name: query(v.value, outer.reduced) for v in joint.variables}, {}
    for name, node in joint.deterministics.items():
        try:
            if isinstance(node, str):
                raise Intractable(node)
            queries[name] = query(node, outer.reduced)
            queries[name].poles = not node.is_integer and outer.poles(node)
        except Intractable as error:
            outer.budget.tick()
            omitted[name] = str(error)
    return queries, omitted


def _beyond(window: Window, track: Track) -> float:
    """About how far the states past a window's open ends could move a moment."""
    if not (window.open and track.found):
        return 0.0
    law, length = track.found.law, window.high - window.low
    ends = [
        end for end, is_open in ((window.low, window.open_below), (window.high, window.open_above)) if is_open
    ]
    # The state next to the end counts too, in case only every other one is possible.
    mass = sum(law.pmf(end) + law.pmf(end + (1 if end == window.low else -1)) for end in ends)
    return float(np.max(mass * length * (1 + length**2 / np.maximum(law.var(), 1e-6))))


def _bound(law: Law, variable: Variable, windows: Mapping[Variable, Window], outer: Posterior) -> None:
    """Give a free variable's law the limits that its window or its transform sets."""
    if window := windows.get(variable):
        law._low[:] = -math.inf if window.open_below else window.low
        law._high[:] = math.inf if window.open_above else window.high
    elif variable.transform == "Simplex":
        law._low[:], law._high[:] = 0, 1
    elif variable.transform in ("Log", "LogOdds", "Interval") and len(variable.value.inputs) == 1:
        far = np.multiply.outer([[-1e4], [1e4]], np.ones(variable.coordinate.shape))
        ends = nodes.rows(Program([variable.value])({variable.coordinate: far})[0], 2)
        plain = np.abs(ends) == 1e4  # An interval with no finite end leaves the coordinate as it is.
        ends = np.where(plain.all(axis=0), ends * np.inf, ends)
        law._low, law._high = ends.min(axis=0), ends.max(axis=0)
