"""Which moments exist. A grid cannot tell, since a tail too faint for it to reach may still deny a mean.

A moment is infinite if its integrand does not fall along some ray: one from the mode of a tabulated part, or
one along a single coordinate of the model with the others fixed, outward or towards a pole.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np
from scipy import sparse, special

from bothways._exact.compound import LawFamily
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.margins import Feature, find_landmarks, margins
from bothways._exact.graph.expr.nodes import Node, Program, Values, elementwise
from bothways._exact.graph.expr.scalars import stable_log
from bothways._exact.graph.grids import Resolution, Strays, WeightedPoints
from bothways._exact.graph.laplace import tails
from bothways._exact.graph.laplace.integrand import FARTHEST, reach_of
from bothways._exact.graph.model.factor_graph import GraphVariable
from bothways._exact.graph.posterior.joint import IndependentPart, Posterior, at_rows
from bothways._exact.graph.posterior.laws import PosteriorLaw, component_moments
from bothways._exact.graph.posterior.queries import ComponentQuery, GroupQuery, Query
from bothways._exact.graph.protocol import NamedLaw, conditional_in

ORDERS = np.array([1, 2, 4])

# A component of one of these families can lack a moment. Another's is infinite only by overflow.
_HEAVY_TAILED = ("t", "cauchy", "halfcauchy", "invgamma", "pareto")
# A value is far out if it is this many sds from the mean.
_FAR_OUT = 10
# A moment that falls this many times more slowly than the mass has no standard error, or barely has one.
_SLOW = 1.9
# Strays are few, and a grid may hold some of them by luck. So those that it misses count this many times.
_STRAY_SAFETY = 3.0
# So many elements of a variable are moved in turn: as many as this much work pays for, within these limits.
_ELEMENT_WORK, _FEWEST_ELEMENTS, _MOST_ELEMENTS = 3e7, 4, 128
# Poles are looked for along at most so many elements, at so many places, and so many are approached.
_MOST_POLE_ELEMENTS, _POLE_PLACES, _MOST_POLES = 8, 97, 8
# A pole is approached to e to the minus these, in sds, but no nearer than so many doubles.
_POLE_STAGES, _NEAREST_DOUBLES = np.array([6.0, 8, 10, 12, 14, 18]), 1e4
# A group's rays have these steps in the log distance: for a function with one of these operations, whose
# moments may come from a narrow stretch far out, and for any other.
_STEEP, _FINE_STEP, _COARSE_STEP = ("exp", "expm1", "exp2", "pow", "sinh", "cosh", "opaque"), 0.4, 1.5
# No power of a distance along a ray makes up for so many nats of mass.
_OUTWEIGHED = 2000.0
# A slope in the log distance above minus this is level.
_LEVEL = 0.01
# A point says nothing if the groups' integrals have more error than this each.
_MOST_GROUP_ERROR = 0.01
# Counts are followed no farther than doubles hold every integer.
_LARGEST_COUNT = 2.0**50


@dataclass(frozen=True)
class FarField:
    """What a query comes to along the rays of the tabulated parts.

    Attributes
    ----------
    log_masses
        Shaped (ray, stage).
    log_moments
        The log of E|x|^order given each point, shaped (order, element, ray, stage).
    log_shares
        Of the points that fall at each stage. If None, they follow the mass.
    strays
        For each part that has any, their log masses; their log moments, shaped (order, element, point); and
        the same of their negative values alone.
    """

    log_masses: np.ndarray
    log_moments: np.ndarray
    log_shares: np.ndarray | None = None
    strays: Sequence[tuple["_Unheld", np.ndarray, np.ndarray]] = ()

    def diverges(self) -> np.ndarray:
        """Return whether each moment is infinite, shaped (order, element)."""
        return np.array([tails.diverges(tails.RADII, self.log_masses, each) for each in self.log_moments])

    @cached_property
    def slowness(self) -> np.ndarray:
        """How many times more slowly than the mass the first two moments fall, shaped (order, element)."""
        return np.fmax.reduce(self._slowness_by_ray, axis=2, initial=1)

    @cached_property
    def _slowness_by_ray(self) -> np.ndarray:
        logs = self.log_masses + self.log_moments[:2]
        # Both slopes are taken where the moment is last known. Past that, rounding may have spoilt the mass.
        mass_slopes = tails.end_slopes(tails.RADII, np.where(np.isnan(logs), np.nan, self.log_masses))[0]
        slopes = tails.end_slopes(tails.RADII, logs)[0]
        return np.where(slopes < 0, mass_slopes / slopes, 1)

    def unseen(self, draws: float) -> np.ndarray:
        """Return the share of the first two moments that lies beyond so many draws, shaped (order, element).

        It is 0 where the moment of twice the order exists, since a standard error then covers it.
        """
        slowness = self._slowness_by_ray
        by_ray = np.where(slowness > _SLOW, np.exp(self._log_masses_past(draws) / slowness), 0)
        shares = np.fmax(draws ** (-1 / self.slowness), np.fmax.reduce(by_ray, axis=2, initial=0))
        return np.where(self.diverges()[1:], shares, 0)

    def _log_masses_past(self, draws: float) -> np.ndarray:
        """Return the log mass on each ray where the last of so many draws falls; NaN if that is unknown."""
        log_shares = self.log_masses if self.log_shares is None else self.log_shares
        spare, each = log_shares + np.log(draws), np.arange(len(log_shares))
        last = np.where(spare[:, :-1] > 0, np.arange(len(tails.RADII) - 1), 0).max(axis=1)
        way = spare[each, last] / (spare[each, last] - spare[each, last + 1])
        log_masses = (1 - way) * self.log_masses[each, last] + way * self.log_masses[each, last + 1]
        return np.where((spare[each, last] > 0) & (way <= 1), np.minimum(log_masses, 0), np.nan)

    def beyond(self, law: PosteriorLaw, depth: float) -> np.ndarray:
        """Return about how much of the first two moments lies past a valley, where the points do not reach.

        They reach where their share is less than ``depth`` nats down.
        """
        log_gaps = _log_gaps(self.log_moments, law)
        logs = self.log_masses + log_gaps
        is_rising = np.diff(self.log_masses + self.log_moments[:2], prepend=np.inf) > 0
        is_far = log_gaps[0] > np.log(_FAR_OUT * np.sqrt(law.variances))[:, None, None]
        log_shares = self.log_masses if self.log_shares is None else self.log_shares
        counted = np.where(is_rising & is_far & (log_shares < -depth), logs, -np.inf)
        return np.exp(counted.max(axis=(2, 3), initial=-np.inf))

    def missed(self, law: PosteriorLaw, resolution: Resolution) -> np.ndarray:
        """Return a bound on the mass and the first two moments of the strays that some grids do not hold."""
        totals = np.zeros((3, self.log_moments.shape[1]))
        means = law.means[:, None]
        for unheld, log_moments, log_negatives in self.strays:
            log_masses = unheld.at(resolution)
            totals[0] += np.exp(log_masses).sum()
            totals[1:] += np.nansum(np.exp(log_masses + _log_gaps(log_moments, law)), axis=2)
            # Those gaps are between sizes. A value on the other side of zero from the mean lies farther off.
            sizes, negatives = np.exp([log_moments[0], log_negatives[0]])
            opposites = np.where(means < 0, sizes - negatives, negatives)
            extras = 2 * np.minimum(opposites, np.abs(means)), 4 * opposites * np.abs(means)
            totals[1:] += np.nansum(np.exp(log_masses) * extras, axis=2)
        return _STRAY_SAFETY * totals


def _log_gaps(log_moments: np.ndarray, law: PosteriorLaw) -> np.ndarray:
    """Return about log E|x - mean|^order for orders 1 and 2, from arrays shaped (order, element, ...)."""
    orders = ORDERS[:2].reshape(-1, *(1,) * (log_moments.ndim - 1))
    sizes, means = log_moments[:2] / orders, np.log(np.abs(law.means)).reshape(-1, *orders.shape[2:])
    larger = np.fmax(sizes, means)
    gaps = larger + np.log(-np.expm1(-np.fmin(np.abs(sizes - means), np.inf)))
    return np.where(np.isnan(sizes), np.nan, orders * gaps)


class _Unheld:
    """The share of the posterior that each stray of a part stands for, where a grid has no mass."""

    def __init__(
        self, posterior: Posterior, part: IndependentPart, parts: Sequence[IndependentPart], strays: Strays
    ) -> None:
        self._posterior, self._step, self._strays = posterior, part[0], strays
        self._dimensions = [each[0].dimension for each in parts if each[0].dimension]
        self._known: dict[Resolution, np.ndarray] = {}

    def at(self, resolution: Resolution) -> np.ndarray:
        """Return their logs, shaped (point,)."""
        if len(self._dimensions) > 1:  # The grids of a product are coarser.
            resolution = replace(resolution, dimension=sum(self._dimensions))
        if resolution not in self._known:
            root, strays = self._posterior.root(self._step, resolution), self._strays
            logs = root.log_density({node: x.swapaxes(0, 1) for node, x in strays.values.items()})[0]
            log_masses = strays.log_weights - root.log_normaliser[0]
            self._known[resolution] = np.where(logs > -np.inf, -np.inf, log_masses)
        return self._known[resolution]


def far_fields(asked: Mapping[str, Query]) -> dict[str, FarField]:
    """Return what each query with no bound comes to far from the modes, if there are rays to follow.

    Queries that have the same parts share the work of conditioning on each point of a ray.
    """
    groups: dict[tuple[tuple[IndependentPart, ...], str], dict[str, ComponentQuery]] = {}
    for name, whole in asked.items():
        if (query := whole.pointwise) is not None:
            alone = name if isinstance(query, GroupQuery) else ""  # It chooses its own points.
            groups.setdefault((query.parts, alone), {})[name] = query
    fields = {}
    for (parts, _), group in groups.items():
        queries = list(group.values())
        posterior, masses, shares, moments, strays = queries[0].posterior, [], [], [], []
        for part in parts:
            if rays := posterior.root(part[0], Resolution()).rays():
                masses.append(rays.log_masses)
                shares.append(rays.log_masses if rays.log_shares is None else rays.log_shares)
                moments.append(_along(rays.values, rays.log_masses, part, queries))
            if rays and rays.strays:
                at_strays = partial(_along, rays.strays.values, np.zeros(len(rays.strays.log_weights)), part)
                sizes, negatives = at_strays(queries), at_strays(queries, only_negative=True)
                strays.append((_Unheld(posterior, part, parts, rays.strays), sizes, negatives))
        for place, name in enumerate(group if masses else ()):
            own = np.concatenate([of_part[place] for of_part in moments], axis=2)
            own_strays = [(unheld, sizes[place], negatives[place]) for unheld, sizes, negatives in strays]
            fields[name] = FarField(np.concatenate(masses), own, np.concatenate(shares), own_strays)
    return fields


def _along(
    places: Values,
    masses: np.ndarray,
    part: IndependentPart,
    queries: Sequence[ComponentQuery],
    *,
    only_negative: bool = False,
) -> list[np.ndarray]:
    """Return each query's log moments at places with these log masses, shaped (order, element, ...).

    With ``only_negative``, a component counts only if its mean is negative. For a group that is not known.
    """
    posterior, log_masses = queries[0].posterior, masses.ravel()
    if only_negative and isinstance(queries[0], GroupQuery):
        return [np.full((len(ORDERS), queries[0].size, *masses.shape), np.nan)]
    sizes = [
        _GroupSizes(query) if isinstance(query, GroupQuery) else _LogSizes(query, only_negative=only_negative)
        for query in queries
    ]
    noises = list(map(_rim_noise, queries))
    log_moments = [np.full((log_masses.size, len(ORDERS), query.size), -np.inf) for query in queries]
    known = np.flatnonzero(log_masses > sizes[0].least_log_mass)
    if len(known):
        starts = replace(WeightedPoints.single()[0 * known], values=at_rows(places, known), parent=known)
        points, fixed = posterior.expanded(part, starts, np.inf), _elsewhere(part, queries[0])
        shared = Program(dict.fromkeys(node for each in sizes for node in each.shared))
        width = max(query.program.width * len(noise) for query, noise in zip(queries, noises, strict=True))
        for batch in posterior.budget.batches(len(points), width, max(q.program.calls for q in queries)):
            own = points[batch]
            values = {**fixed, **own.values}
            values |= dict(zip(shared.outputs, shared(values), strict=True))
            for size, noise, totals in zip(sizes, noises, log_moments, strict=True):
                logs = size(values, len(own), noise) + own.log_weights[:, None]
                np.logaddexp.at(totals, own.parent, logs.swapaxes(0, 1))
    for totals in log_moments:
        totals[np.setdiff1d(np.arange(log_masses.size), known)] = np.nan
    return [np.moveaxis(x, 0, -1).reshape(*x.shape[1:], *masses.shape) for x in log_moments]


def _rim_noise(query: ComponentQuery) -> WeightedPoints:
    """Return a query's own points. On several axes, only some of those at the rim, which alone can matter."""
    noise = query.noise(Resolution())
    if query.dimension <= 1:
        return noise
    noise = noise[noise.edge_weight > 0]
    return noise[:: 1 + len(noise) // 256]


def _elsewhere(part: IndependentPart, query: ComponentQuery) -> Values:
    """Return typical values of all that a query depends on outside one part."""
    posterior = query.posterior
    values = dict(posterior.fixed())
    for other in (each for each in query.parts if each is not part):
        if other[0].is_random:  # It has no lattice.
            drawn = [node for step in other for v in step.variables for node in (v.coordinate, v.value)]
            values |= {node: posterior.scale_draws[node][:1] for node in drawn}
        else:
            heaviest = posterior.points([other], Resolution())
            values |= heaviest[heaviest.log_weights.argmax(keepdims=True)].values
    return values


class _LogSizes:
    """The log of E|x|^order at some points, shaped (order, point, element). NaN where it overflows."""

    least_log_mass = -np.inf  # Of the points that are worth looking at.

    def __init__(self, query: ComponentQuery, *, only_negative: bool) -> None:
        self._query, self._only_negative, expansion = query, only_negative, query.expansion
        outputs = list(expansion.outputs)
        if query.family == "point":  # Its log, and then the value itself if its sign is wanted.
            outputs = [stable_log(outputs[0]), *outputs[: int(only_negative)]]
        self.shared = [s.conditional for s in query.posterior.closed_forms if s.conditional in query.reached]
        self._program = Program([*self.shared, expansion.log_weight, *outputs])

    def __call__(self, values: Values, count: int, noise: WeightedPoints) -> np.ndarray:
        results = self._program({**values, **{node: x.swapaxes(0, 1) for node, x in noise.values.items()}})
        errors = sum(conditional_in(each).error for each in results[: len(self.shared)])
        log_weights, *parameters = (nodes.flat(x).astype(float) for x in results[len(self.shared) :])
        family = self._query.family
        logs = _log_component_sizes(family, parameters)
        if self._only_negative:
            means = parameters[1] if family == "point" else component_moments(family, parameters)[0]
            logs = np.where(means < 0, logs, -np.inf)
        log_weights = log_weights + noise.log_weights[:, None]
        totals = np.logaddexp.reduce(np.where(log_weights > -np.inf, log_weights + logs, -np.inf), axis=2)
        totals = np.where(np.reshape(errors, (-1, 1)) < tails.MOST_NOISE, totals, np.nan)
        return np.broadcast_to(totals, (len(ORDERS), count, self._query.size))


class _GroupSizes:
    """The same for a function of one group, from rays into that group's own tails."""

    shared: Sequence[Node] = ()  # It conditions on its own, a few points at a time.

    def __init__(self, query: GroupQuery) -> None:
        self._query, outputs = query, query.groupwise.outputs
        if query.family == "point":  # The logarithm must see through the transforms, which would overflow.
            opened = {v.value: v.value.args[0] for v in query.groupwise.step.variables if v.is_transformed}
            self._program = Program(map(stable_log, nodes.substitute(outputs, opened)))
        else:
            self._program = Program(outputs)
        is_steep = query.family == "lognorm" or any(
            node.kind in _STEEP and query.groupwise.step.touches(node) for node in nodes.ancestors(outputs)
        )
        self._step, self.least_log_mass = (_FINE_STEP, -np.inf) if is_steep else (_COARSE_STEP, -_OUTWEIGHED)

    def __call__(self, values: Values, count: int, noise: WeightedPoints) -> np.ndarray:
        groupwise, totals = self._query.groupwise, np.empty((len(ORDERS), count, self._query.size))
        for rows, conditional in groupwise.conditionals(values, count):
            places, log_masses = conditional.group_rays(self._step)
            log_masses = log_masses[..., groupwise.group_of]
            parameters = self._program({**groupwise.at_rows(values, rows), **places})
            logs = _log_component_sizes(self._query.family, [nodes.flat(x).astype(float) for x in parameters])
            logs = log_masses + logs.reshape(len(ORDERS), -1, *log_masses.shape[1:])
            logs = np.where(log_masses > -np.inf, logs, -np.inf)
            # What has not begun to fall at the end of a ray is infinite under a power law, and else unknown.
            is_rising = logs[..., -1, :] > logs[..., -2, :] - _LEVEL * self._step
            unbounded = np.where(log_masses[..., -1, :] > -_OUTWEIGHED, np.inf, np.nan)
            logs[..., -1, :] = np.where(is_rising, unbounded, logs[..., -1, :])
            is_sound = np.reshape(conditional.error, (-1, 1)) < _MOST_GROUP_ERROR * log_masses.shape[3]
            totals[:, rows] = np.where(is_sound, logs.max(axis=(2, 3)), np.nan)
        return totals


def _log_component_sizes(family: LawFamily, parameters: Sequence[np.ndarray]) -> np.ndarray:
    """Return about log E|x|^order under some laws, shaped (order, ...). A point is given by its log."""
    if family == "point":
        return ORDERS[:, None, None, None] * np.where(parameters[0] == np.inf, np.nan, parameters[0])
    if family in ("lognorm", "weibull_min"):
        return _log_power_moments(family, parameters)
    means, variances = np.broadcast_arrays(*component_moments(family, parameters))
    sizes = np.abs(means) + np.sqrt(np.where(np.isfinite(variances), variances, 0))
    logs = ORDERS[:, None, None, None] * np.log(np.where(np.isfinite(sizes), sizes, np.nan))
    if not isinstance(family, str):
        return reduce(np.fmax, (_log_component_sizes(*tail) for tail in family.tails(parameters)), logs)
    if family not in _HEAVY_TAILED:
        return logs
    is_known = np.all(np.broadcast_arrays(*(np.abs(p) < FARTHEST for p in parameters)), axis=0)
    is_known &= (parameters[0] != 0) & (parameters[-1] != 0)
    return np.where(is_known & ~np.isfinite([means, variances, variances]), np.inf, logs)


def _log_power_moments(family: LawFamily, parameters: Sequence[np.ndarray]) -> np.ndarray:
    """Return log E x^order, shaped (order, ...), for a log-normal or Weibull law, whose moments overflow."""
    orders, (shape, _, scale) = ORDERS[:, None, None, None], parameters
    standard = (orders * shape) ** 2 / 2 if family == "lognorm" else special.gammaln(1 + orders / shape)
    logs = standard + orders * np.log(scale)
    return np.where(np.isfinite(logs), logs, np.nan)


def diverges_along_coordinates(asked: Query) -> np.ndarray:
    """Return whether each moment is infinite along one coordinate of the model, shaped (order, element).

    The other coordinates are held at the first of some joint draws, whose spread sets the scale.
    """
    is_infinite = np.zeros((len(ORDERS), asked.size), bool)
    if (query := asked.pointwise) is None:
        return is_infinite
    graph = query.posterior.graph
    unlisted = [v for v in graph.variables if not v.is_discrete or graph.states[v].is_rim.any()]
    for node in (node for node in _sizes(query.asked) if _may_hide_tails(node, query)):
        for variable in (variable for variable in unlisted if variable.coordinate in node.inputs):
            axes = _Axes(variable, nodes.broadcast(node, query.shape), query.posterior)
            for distances, log_masses, log_sizes in axes.rays():
                is_seen = np.array([tails.diverges(distances, log_masses, k * log_sizes) for k in ORDERS])
                # What holds of the elements that were moved may hold of those that were not.
                is_infinite |= is_seen | (is_seen.any(axis=1, keepdims=True) & axes.is_unseen)
    return is_infinite


def _sizes(law: NamedLaw) -> Sequence[Node]:
    """Return nodes such that a mixture of a law lacks each moment that one of them lacks."""
    if not isinstance(law.family, str):
        return [
            node
            for name, own in law.family.tails(law.parameters)
            for node in _sizes(NamedLaw(name, tuple(own)))
        ]
    match law.family, law.parameters:
        case "beta" | "bernoulli" | "binom" | "betabinom", _:
            return ()
        case "gamma", (shape, _, scale):
            return [elementwise("mul", shape, scale)]
        case "invgamma", (shape, _, scale):
            return [elementwise("truediv", scale, shape)]
        case "geom", (chance,):
            return [elementwise("reciprocal", chance)]
        case "nbinom", (count, chance):
            failures = elementwise("mul", count, elementwise("sub", nodes.constant(1.0), chance))
            return [elementwise("truediv", failures, chance)]
    return law.parameters[-2:]  # A value, a rate, two limits, or a location and a scale.


def _may_hide_tails(node: Node, query: ComponentQuery) -> bool:
    """Return whether a node may have tails that neither its named laws nor the parts' rays show."""
    graph = query.posterior.graph
    if isinstance(query, GroupQuery):
        return True
    if query.asked.family == "point" and any(node is variable.value for variable in graph.variables):
        return False
    if query.family == "point" or query.has_noise:
        return True
    return bool(query.parts and margins([node], node.inputs, graph.smooth))


class _Axes:
    """The model's log density and the log size of a node, as one element of a variable moves."""

    def __init__(self, variable: GraphVariable, node: Node, posterior: Posterior) -> None:
        graph, self._budget, draws = posterior.graph, posterior.budget, posterior.scale_draws
        self._variable, self._node, self._graph = variable, node, graph
        self._base = {v.coordinate: draws[v.coordinate][:1] for v in graph.variables}
        self._program = Program([stable_log(node), *(factor.node for factor in graph.touching([variable]))])
        spread = nodes.flat(draws[variable.coordinate])[:, 0].astype(float)
        self._origin, self._sds = spread[0], np.fmax(spread.std(axis=0), float(variable.is_discrete))
        pattern = sparse.csc_array(dependence([node], [variable.coordinate])[0])
        used = np.flatnonzero(np.diff(pattern.indptr))
        self._poles = [
            m for m in margins([node], [variable.coordinate], graph.smooth) if m.feature > Feature.PEAK
        ]
        self._poles *= not variable.is_discrete and any(m.feature == Feature.POLE for m in self._poles)
        most = np.clip(
            _ELEMENT_WORK / (10 * len(tails.RADII) * self._program.work), _FEWEST_ELEMENTS, _MOST_ELEMENTS
        )
        self._elements = used[:: 1 + len(used) // int(most + 1)]
        self._pole_elements = self._elements[:: 1 + len(self._elements) // (_MOST_POLE_ELEMENTS + 1)]
        seen = self._pole_elements if self._poles else self._elements
        self.is_unseen = np.diff(sparse.csr_array(pattern[:, np.setdiff1d(used, seen)]).indptr) > 0

    def rays(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield distances, log masses shaped (ray, stage), and log sizes shaped (element, ray, stage)."""
        if not len(self._elements):
            return
        reach = reach_of(self._variable, self._graph)
        reach = np.clip(reach, -_LARGEST_COUNT, _LARGEST_COUNT) if self._variable.is_discrete else reach
        is_log = (reach[1] < FARTHEST) & (not self._variable.is_discrete)
        elements, signs = np.repeat(self._elements, 2), np.tile([[-1], [1]], (len(self._elements), 1))
        steps = np.where(
            is_log[elements, None], tails.RADII, self._sds[elements, None] * np.sinh(tails.RADII)
        )
        places = self._origin[elements, None] + signs * steps
        is_known = (reach[0, elements, None] <= places) & (places <= reach[1, elements, None])
        logs, log_sizes = self._at(elements, np.where(is_known, places, np.nan))
        yield tails.RADII, logs + ~is_log[elements, None] * tails.RADII, log_sizes
        for element in self._pole_elements if self._poles else ():
            yield self._towards_poles(element, reach[:, element])

    def _towards_poles(self, element: int, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        steps = self._sds[element] * np.sinh(np.linspace(-1, 1, _POLE_PLACES) * tails.RADII[8])
        grid = np.unique(np.clip(self._origin[element] + steps, *reach))
        roots = find_landmarks(
            self._poles, lambda x: self._values(np.full(len(x), element), x), grid, _MOST_POLES
        )
        gaps = np.outer([-1, 1], self._sds[element] * np.exp(-_POLE_STAGES))
        places = (roots.above[:, None, None] + gaps).reshape(-1, len(_POLE_STAGES))
        is_known = np.abs(gaps[0]) > _NEAREST_DOUBLES * np.spacing(np.abs(places))
        logs, log_sizes = self._at(np.full(len(places), element), np.where(is_known, places, np.nan))
        return _POLE_STAGES, logs - _POLE_STAGES, log_sizes

    def _values(self, elements: np.ndarray, places: np.ndarray) -> Values:
        coordinate = self._variable.coordinate
        moved = np.tile(self._origin, (len(places), 1))
        moved[np.arange(len(places)), elements] = places
        moved = np.nan_to_num(moved).round().astype(int) if coordinate.is_integer else moved
        return {**self._base, coordinate: moved.reshape(len(places), 1, *coordinate.shape)}

    def _at(self, elements: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density at places shaped (ray, stage), and the log size of each element there."""
        elements, flat = np.repeat(elements, places.shape[1]), places.ravel()
        logs, log_sizes = np.empty(len(flat)), np.empty((len(flat), self._node.size))
        for batch in self._budget.batches(len(flat), self._program.width, self._program.calls):
            sizes, *factors = self._program(self._values(elements[batch], flat[batch]))
            logs[batch], log_sizes[batch] = nodes.total(factors)[:, 0], nodes.flat(sizes)[:, 0]
        logs[np.isnan(flat) | (logs == np.inf)] = np.nan
        log_sizes[log_sizes == np.inf] = np.nan
        return logs.reshape(places.shape), log_sizes.T.reshape(self._node.size, *places.shape)
