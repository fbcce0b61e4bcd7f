"""The rule for independent beta, Dirichlet, gamma and inverse gamma elements.

Each has a log density that is linear in a few statistics, such as log x and x. The coefficients that the
data add are read from the model's terms at extreme values, and confirmed at others, at every point.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from bothways._core.errors import listing
from bothways._exact.gammas import log_rising
from bothways._exact.graph.expr import dependence, nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.reading import Term, Variable, total, touching
from bothways._exact.graph.rule import Misfit, Setting

_TINY, _SMALL, _NEAR_ONE = 2.0**-200, 2.0**-100, 1 - 2.0**-40
# The relative misfit that rounding can explain.
_TOLERANCE = 1e-10
# The logarithms of the values at which the form is confirmed have these sds.
_SPREADS = np.array([0.3, 1.0, 2.0, 4.0])
_SMOOTH = {*nodes.MOVES, "pick", "mul", "truediv", "reciprocal", "pow", "sqr", "sqrt", "abs", "sign"}
_SMOOTH |= {"neg", "log", "switch", "check"}
_SHIFTING = {"add", "sub", "log1p", "sum", "matmul", "scatter", "cumsum"}


@dataclass(frozen=True)
class Family:
    """A density ∝ exp Σ (parameter - offset) × statistic. Arrays are shaped (..., unit, component)."""

    name: str  # SciPy's.
    size: int = 1  # The values in a unit: more than one for a Dirichlet.

    @property
    def shares(self) -> bool:
        return self.name in ("beta", "dirichlet")

    def statistics(self, x: np.ndarray) -> np.ndarray:
        if self.name == "dirichlet":
            return np.log(x)
        pair = {"beta": lambda: (np.log(x), np.log1p(-x)), "gamma": lambda: (np.log(x), -x)}
        return np.concatenate(pair.get(self.name, lambda: (-np.log(x), -1 / x))(), axis=-1)

    @property
    def offset(self) -> np.ndarray:
        return np.array(1.0 if self.shares else [1.0 if self.name == "gamma" else -1.0, 0.0])

    def typical(self, parameters: np.ndarray) -> np.ndarray:
        if self.shares:
            return (parameters / parameters.sum(axis=-1, keepdims=True))[..., : self.size]
        return (parameters[..., :1] / parameters[..., 1:]) ** (1 if self.name == "gamma" else -1)

    def arbitrary(self, logs: np.ndarray) -> np.ndarray:
        return self.typical(np.exp(logs))

    @cached_property
    def probes(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of values that differ mainly in one statistic, and the map from those to coefficients."""
        if self.name == "dirichlet":
            pairs = np.stack(
                [np.where(np.eye(self.size), x, 1 / (self.size - 1)) for x in (_TINY, _SMALL)], 1
            )
        else:
            pairs = np.array([[_TINY, _SMALL], [_NEAR_ONE, 0.5] if self.shares else [1 / _TINY, 1]])[
                ..., None
            ]
            pairs = 1 / pairs if self.name == "invgamma" else pairs
        steps = self.statistics(pairs[:, 0]) - self.statistics(pairs[:, 1])
        return pairs.reshape(-1, self.size), np.linalg.inv(
            steps / steps.diagonal()[:, None]
        ) / steps.diagonal()

    def log_integral(self, prior: np.ndarray | None, added: np.ndarray) -> np.ndarray:
        """The log of the ratio of the posterior's normaliser to the prior's, for each unit."""
        if prior is None:
            a = added + self.offset
            if self.shares:
                return gammaln(a).sum(axis=-1) - gammaln(a.sum(axis=-1))
            return gammaln(a[..., 0]) - a[..., 0] * np.log(a[..., 1])
        if self.shares:
            return log_rising(prior, added).sum(axis=-1) - log_rising(prior.sum(axis=-1), added.sum(axis=-1))
        a, b, k, e = prior[..., 0], prior[..., 1], added[..., 0], added[..., 1]
        return log_rising(a, k) - a * np.log1p(e / b) - k * np.log(b + e)

    def marginals(self, parameters: np.ndarray) -> tuple[str, tuple[np.ndarray, ...]]:
        """SciPy's name and arguments for each element."""
        a, b = parameters[..., 0], parameters[..., 1]
        if self.name == "dirichlet":
            a = parameters.reshape(len(parameters), -1)
            b = (parameters @ (1 - np.eye(self.size))).reshape(a.shape)
        if self.shares:
            return "beta", (a, b)
        return self.name, (a, np.zeros((1, 1)), 1 / b if self.name == "gamma" else b)


@dataclass(frozen=True, eq=False)
class Member:
    variable: Variable
    family: Family
    prior: Node | None  # Its parameters. Without them, the prior is probed as the data are.

    @property
    def units(self) -> int:
        return self.variable.value.size // self.family.size


def _members(variable: Variable) -> list[Member]:
    """The families that a variable may belong to."""
    name, transform, shape, given = (
        variable.family,
        variable.transform,
        variable.value.shape,
        variable.parameters,
    )
    one = nodes.constant(1.0)

    def member(family: str, *parameters: Node) -> list[Member]:
        joined = nodes.join([nodes.broadcast(parameter, shape) for parameter in parameters])
        return [
            Member(variable, Family(family), nodes.take(joined, nodes.positions(joined).reshape(2, -1).T))
        ]

    if name == "Dirichlet" and shape[-1] > 1 and transform not in ("Chain", "Ordered"):
        prior = nodes.reshape(nodes.broadcast(given[0], shape), (variable.value.size // shape[-1], shape[-1]))
        return [Member(variable, Family("dirichlet", shape[-1]), prior)]
    if name == "Beta" and transform in ("", "LogOdds"):
        return member("beta", *given)
    if name in ("Gamma", "Exponential") and transform in ("", "Log"):
        return member(
            "gamma", given[0] if name == "Gamma" else one, nodes.elementwise("reciprocal", given[-1])
        )
    if name == "InvGamma" and transform in ("", "Log"):
        return member("invgamma", *given)
    if name == "Uniform" and transform in ("", "Interval") and given[0].equals(0) and given[1].equals(1):
        return member("beta", one, one)
    families = {"Log": ["gamma", "invgamma"], "LogOdds": ["beta"]}.get(transform, [])
    return [Member(variable, Family(family), None) for family in families]


def is_plain(terms: Sequence[Term], value: Node) -> bool:
    """Whether the terms are powers and logarithms of a value, so that nothing hides between probes."""
    shifted = {value: False}
    for node in nodes.ancestors([term.node for term in terms if term.role == "density"], [value]):
        if node is value or not (inside := [shifted[arg] for arg in node.args if arg in shifted]):
            continue
        if node.kind in nodes.COMPARISONS:
            limits = (-np.inf, np.inf) if any(inside) else (-np.inf, 0, 1, np.inf)
            if not any(arg.equals(*limits) for arg in node.args):
                return False
        elif node.kind in _SMOOTH | _SHIFTING:
            shifted[node] = any(inside) or node.kind in _SHIFTING
        elif node.kind not in ("isinf", "isnan", "eq", "neq"):
            return False
    return True


def claim(candidates: Sequence[Variable], setting: Setting) -> "Conjugate | None":
    def fitted(members: list[Member]) -> Conjugate | None:
        setting.budget.tick()
        with suppress(Misfit):
            block = Conjugate(members, setting)
            block.condition(setting.examples, len(next(iter(setting.examples.values()))))
            return block
        return None

    chosen: list[Member] = []
    for variable in sorted(candidates, key=lambda v: -v.value.size):
        for member in _members(variable):
            nested = any(
                a.prior and b.variable.coordinate in a.prior.inputs
                for other in chosen
                for a, b in [(member, other), (other, member)]
            )
            if not nested and is_plain(_probed([member], setting.terms), variable.value) and fitted([member]):
                chosen.append(member)
                break
    if not chosen or (block := fitted(chosen)):
        return block if chosen else None
    each, chosen = chosen[1:], chosen[:1]
    for member in each:
        chosen += [member] * bool(fitted([*chosen, member]))
    return fitted(chosen)


def _probed(members: Sequence[Member], terms: Sequence[Term]) -> list[Term]:
    known = {member.variable.name: member.prior is not None for member in members}
    return [
        term
        for term in touching(terms, [member.variable for member in members])
        if not (term.owner in known and (term.role == "jacobian" or known[term.owner]))
    ]


class Conjugate:
    method = "conjugate"

    def __init__(self, members: list[Member], setting: Setting) -> None:
        self.members, self.variables = members, [member.variable for member in members]
        self.terms, probed = touching(setting.terms, self.variables), _probed(members, setting.terms)
        data = nodes.join([nodes.constant([0.0]), *(term.node for term in probed if term.role != "guard")])
        self._program = Program([data, *(term.node for term in probed if term.role == "guard")])
        self._priors = Program(member.prior or nodes.constant(0.0) for member in members)
        self._starts = np.cumsum([0, *(member.units for member in members)])
        families = list(dict.fromkeys(member.family for member in members))
        kinds = np.repeat([families.index(member.family) for member in members], np.diff(self._starts))
        unit = np.repeat(np.arange(len(kinds)), [families[kind].size for kind in kinds])
        elements = dependence.dependence([data], [v.value for v in self.variables])[0]
        pattern = elements @ sparse.csr_array((np.ones(len(unit), bool), (np.arange(len(unit)), unit)))
        colour = dependence.colours(pattern, kinds)
        self._slots = dependence.slots(pattern, colour)
        self._families = [families[kinds[colour == c][0]] for c in range(self._slots.shape[1])]
        self._firsts = 1 + len(_SPREADS) + np.cumsum([0, *(len(f.probes[0]) for f in self._families)])
        self.work, self.width = self._firsts[-1] * self._program.work, self._firsts[-1] * self._program.width
        if 32 * self.width > setting.budget.bytes:
            raise Misfit(self)
        self.steps = self._program.calls
        rng = np.random.default_rng(0)
        self._values = [self._laid_out(i, colour, rng) for i in range(len(members))]

    def _laid_out(self, place: int, colour: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A member's values at each probe: the base, those that confirm, and then each colour's pairs."""
        member, colour = self.members[place], colour[self._starts[place] : self._starts[place + 1]]
        logs = np.zeros((self._firsts[-1], member.units, max(2, member.family.size)))
        logs[1 : self._firsts[0]] = _SPREADS[:, None, None] * rng.uniform(
            -1.7, 1.7, (len(_SPREADS), *logs.shape[1:])
        )
        values = member.family.arbitrary(logs)
        for c in np.unique(colour[colour >= 0]):
            values[self._firsts[c] : self._firsts[c + 1], colour == c] = member.family.probes[0][:, None]
        return values

    def _given(self, values: Sequence[np.ndarray]) -> dict[Node, np.ndarray]:
        return {
            v.value: x.reshape(x.shape[:2] + v.value.shape)
            for v, x in zip(self.variables, values, strict=True)
        }

    def _added(self, given: Values, points: int) -> list[np.ndarray]:
        """What the data add to each member's parameters."""
        data, *guards = self._program({**given, **self._given([x[None] for x in self._values])})
        data = np.broadcast_to(data, (points, self._firsts[-1], data.shape[2]))
        tried = data[:, 1 : self._firsts[0]]
        misfit, scale = tried - data[:, :1], 1 + np.abs(tried) + np.abs(data[:, :1])
        statistics = [
            m.family.statistics(x[: self._firsts[0]]) for m, x in zip(self.members, self._values, strict=True)
        ]
        added = [np.zeros((points, *t.shape[1:])) for t in statistics]
        for c, family in enumerate(self._families):
            pairs = data[:, self._firsts[c] : self._firsts[c + 1]]
            coefficients = (pairs[:, ::2] - pairs[:, 1::2]).mT @ family.probes[1].T
            owners = np.searchsorted(self._starts, self._slots[:, c], side="right") - 1
            for i in np.unique(owners[owners >= 0]):
                at = np.flatnonzero(owners == i)
                units, own = self._slots[at, c] - self._starts[i], coefficients[:, at]
                halves = np.round(2 * own) / 2  # Counts come out whole.
                own = np.where(np.abs(own - halves) < 1e-13 * np.abs(halves), halves, own)
                np.add.at(added[i].swapaxes(0, 1), units, own.swapaxes(0, 1))
                steps = (statistics[i][1:] - statistics[i][:1])[:, units]
                misfit[:, :, at] -= np.einsum("bes,pes->bpe", own, steps)
                scale[:, :, at] += np.einsum("bes,pes->bpe", np.abs(own), np.abs(steps))
        allowed = np.broadcast_to(total(guards) == 0, data.shape[:2])
        # Far out, a probe may overflow, which says nothing about the form.
        judged = (np.abs(data[:, 0]) < 1e100) & allowed[:, :1]
        fits = (np.abs(misfit) <= _TOLERANCE * scale).all(axis=1) & allowed.all(axis=1)[:, None]
        impossible = (data == -np.inf).all(axis=1) | ~allowed.any(axis=1)[:, None]
        partly = (np.isfinite(tried).any(axis=1) & (data[:, 0] == -np.inf)) | (
            allowed.any(axis=1) & ~allowed[:, 0]
        )[:, None]
        if (judged & ~fits).any() or partly.any():
            raise Misfit(self)
        void = impossible.any(axis=1)[:, None, None]
        return [np.where(void, 1.0, x) for x in added]

    def condition(self, given: Values, points: int) -> "Updated":
        added, log, parameters, typical = self._added(given, points), np.zeros(points), [], []
        for member, extra, prior in zip(self.members, added, self._priors(given), strict=True):
            family, known = member.family, prior[:, 0] if member.prior else None
            parameters.append(extra + (family.offset if known is None else known))
            typical.append(
                np.clip(family.typical(parameters[-1]), 1e-300, 1 - 2.0**-53 if family.shares else None)
            )
            logs = family.log_integral(known, extra) - (extra * family.statistics(typical[-1])).sum(axis=2)
            log += np.where((parameters[-1] > 0).all(axis=(1, 2)), logs.sum(axis=1), np.nan)
        centre = self._given([x[:, None] for x in typical])
        height = total(self._program({**given, **centre}))[:, 0]
        log = np.where((height == -np.inf) & ~np.isnan(log), -np.inf, log + height)
        return Updated(
            log, centre, {m.variable: (m.family, p) for m, p in zip(self.members, parameters, strict=True)}
        )

    def fault(self) -> str:
        return (
            f"the posterior of {listing(v.name for v in self.variables)} is improper, since the data do not "
            "bound it; give it a proper prior"
        )


@dataclass(eq=False)
class Updated:
    log: np.ndarray
    centre: Values
    laws: dict[Variable, tuple[Family, np.ndarray]]
    rounding: Any = 0.0
