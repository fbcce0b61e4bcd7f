"""What the exact answers about a network assert."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import combinations

import numpy as np

from bothways._assertions.density import joint
from bothways._assertions.joint_draws import assertion as joint_draws
from bothways._assertions.laws.marginals import Rounding, of_variable
from bothways._assertions.plan import CheckOptions, SampledSide, TestPlan, title_of
from bothways._assertions.reference import Reference, refusals_as_untestable, same_chance
from bothways._core.assertion import (
    Assertion,
    ByDraws,
    Direct,
    Outcome,
    Outcomes,
    Part,
    Status,
    Untestable,
    Witness,
    no_test,
)
from bothways._core.draws import Draws, Points, Variable
from bothways._core.errors import ImpossibleEvidence, TooLarge
from bothways._core.marginals import Table
from bothways._core.quantities import LEAST_SD, Quantities, events
from bothways._core.text import element_names
from bothways._exact.interface import network_view
from bothways._exact.network.solution import NetworkExact
from bothways._problems.events import Event
from bothways._problems.names import model_names
from bothways._problems.network import Network, observed_indices

# With up to so many unobserved variables all pairs are tested; with more, only parents and their children.
_MOST_IN_SMALL_NETWORK = 15
# In a small network, a pair's joint of up to so many cells is tested whole. Any other has just a few tested.
_MOST_CELLS = 16
_FEW_CELLS = 2
# The least chance of the most probable assignment at which the draws bear on the log evidence.
_LEAST_TELLING_CHANCE = 0.1
_CHANGES_PER_POINT = 1.5  # The mean number of variables that are drawn afresh in a point of the probe.


def of_network(exact: NetworkExact, network: Network, options: CheckOptions) -> TestPlan:
    """Return the plan for a network: its density, every unobserved state, and joint states of pairs."""
    hidden = [name for name in network.variables if name not in network.evidence]
    side = options.side(network, hidden)
    chances = {name: np.array(list(exact.posterior[name].values())) for name in hidden}
    marginals = {name: Table(np.arange(len(row)), row) for name, row in chances.items()}
    # This is normalised by the answer's own log evidence, so its match with the model proves nothing of that.
    log_posterior = network_view(exact).log_posterior
    assertions = [joint.of_density(log_posterior, side, probe_of(network, side, options))]
    for name, marginal in marginals.items():
        assertions.append(of_variable(name, marginal, element_names, states=network.states[name]))
    if pairs := list(_of_pairs(exact, hidden)):
        test = ByDraws(lambda _: pairs)
        assertions.append(Assertion("the joints of pairs", Part.POSTERIOR, test, variables=tuple(hidden)))
    if options.about_draws:
        assertions += joint_draws.of_network(exact, hidden, options)
    return TestPlan(
        title=title_of(network),
        assertions=[*assertions, *_of_most_probable(exact, hidden)],
        side=side,
        about_draws=options.about_draws,
        wanted=wanted_of(network, lambda name: True),
        marginals=marginals,
        problem=network,
    )


def wanted_of(network: Network, is_needed: Callable[[str], bool]) -> dict[str, Variable]:
    """Return the variables to look for in a network's draws. Observed ones must match the evidence."""
    aliases = model_names(network.states)
    observed = observed_indices(network)
    return {
        name: Variable(
            states=states,
            alias=aliases[name],
            observed=observed.get(name),
            required=is_needed(name) and name not in observed,
        )
        for name, states in network.states.items()
    }


def probe_of(network: Network, side: SampledSide, options: CheckOptions) -> joint.Probe:
    """Return the function that chooses the points of a network's density check.

    Half are possible assignments. The rest are those with a variable changed here and there, so as to reach
    impossible ones.
    """

    def probe(draws: Draws) -> Points:
        rng = options.rng
        count = 4 * joint.MODEL_POINTS
        possible = joint.points_from_draws(draws, side().target, count, options) or side().explore(count, rng)
        points = {}
        for name, states in possible.items():
            is_changed = rng.random(count) < _CHANGES_PER_POINT / len(possible)
            random_states = rng.integers(len(network.states[name]), size=count)
            points[name] = np.concatenate([states, np.where(is_changed, random_states, states)], dtype=int)
        return points

    return probe


def of_probability(
    network: Network, event: Event, given: Event, chance: float, rounding: Rounding, reference: Reference
) -> list[Assertion]:
    """Return the two assertions that P(event | given) is the claimed ``chance``, r.

    One holds it to ``solve``. The other holds it to the draws, as the mean of
    r + 1[given] (1[event] - r) / P(given), where P(given) is the share of draws that meet the condition.
    """
    name = f"P({event.text} | {given.text})" if given.variables else f"P({event.text})"

    def compare_with_solve(draws: Draws, earlier: Outcomes) -> Outcome:
        with refusals_as_untestable():
            true = reference.exact(draws).probability(event, given=given)
        return same_chance(name, chance, true, rounding)

    def quantities(draws: Draws) -> Iterator[Quantities]:
        states = {**observed_indices(network), **draws.posterior}
        slack = rounding(np.array(chance))
        meets_condition = np.broadcast_to(given.holds(states), draws.shape)[..., None]
        is_in_event = np.broadcast_to(event.holds(states), draws.shape)[..., None]
        share = np.average(meets_condition[..., 0], weights=draws.weights)
        if not share:
            with refusals_as_untestable():
                is_possible = bool(reference.exact(draws).probability(given))
            if not is_possible:
                raise ImpossibleEvidence(f"claim: the condition of {name} has probability zero")
            raise Untestable(
                f"no draw met the condition of {name}", "Put the condition in the evidence.", Status.UNDECIDED
            )
        if share == 1:
            yield events("events", [name], lambda _: is_in_event, chance, rounding=slack)
            return
        # Errors are in the event's own sd. The few draws that meet the condition may understate their noise.
        variance = chance * (1 - chance)
        values = chance + meets_condition * (is_in_event - chance) / share
        unseen_variance = max(variance, LEAST_SD**2) / share - max(variance, values.var())
        yield Quantities(
            "events",
            [name],
            lambda _: values,
            chance,
            variance,
            least_sd=LEAST_SD,
            rounding=slack,
            reference_mcse=math.sqrt(max(unseen_variance, 0) / draws.count),
        )

    test = Direct(compare_with_solve, Witness.ANSWER)
    by_solve = Assertion(f"{name} against solve", Part.POSTERIOR, test, required=False)
    mentioned = dict.fromkeys(event.variables + given.variables)
    hidden = tuple(variable for variable in mentioned if variable not in network.evidence)
    by_draws = Assertion(
        name, Part.POSTERIOR, ByDraws(quantities), follows_from=(by_solve,), variables=hidden
    )
    return [by_solve, by_draws]


def _of_pairs(exact: NetworkExact, hidden: list[str]) -> Iterator[Quantities]:
    """Yield the probabilities of some joint states, for each pair of unobserved variables that is tested."""
    network = exact.problem
    is_small = len(hidden) <= _MOST_IN_SMALL_NETWORK
    # They are sorted, since a subgraph's edges come in an order that differs between processes.
    pairs = sorted(combinations(hidden, 2) if is_small else network.graph.subgraph(hidden).edges)
    for (first, second), table in zip(pairs, network_view(exact).pair_joints(pairs), strict=True):
        # The cells that independence would get most wrong are those that say most beyond the marginals.
        gaps = np.abs(table - np.outer(table.sum(axis=1), table.sum(axis=0))).ravel()
        count = table.size if is_small and table.size <= _MOST_CELLS else _FEW_CELLS
        cells = np.sort(np.argsort(-gaps, kind="stable")[:count])
        rows, columns = np.unravel_index(cells, table.shape)
        names = [
            f"P({first}={network.states[first][row]}, {second}={network.states[second][column]})"
            for row, column in zip(rows, columns, strict=True)
        ]
        yield events("pairs", names, partial(_visits, {first: rows, second: columns}), table.ravel()[cells])


def _of_most_probable(exact: NetworkExact, hidden: list[str]) -> Iterator[Assertion]:
    """Yield the assertion about the most probable assignment x*, and list the log evidence if it is untested.

    P(x* | e) = P(x*, e) / P(e), so how often the draws visit x* tests the log evidence too, if x* is common.
    """
    subject = "the most probable assignment"
    if not (0 < len(hidden) <= _MOST_IN_SMALL_NETWORK and _has_map(exact)):
        cause = "the network is too large" if hidden else "every variable is observed"
        yield Assertion(subject, Part.DENSITY, no_test(cause), required=False)
        yield Assertion("the log evidence", Part.DENSITY, no_test(cause), required=False)
        return
    states = {name: np.array([exact.problem.states[name].index(state)]) for name, state in exact.map.items()}
    chance = math.exp(exact.map_log_probability - exact.log_evidence)
    quantities = [events("pairs", [f"P({subject})"], partial(_visits, states), chance)]
    note = ""
    if chance >= _LEAST_TELLING_CHANCE:
        note = f"The visits to {subject} bear out the log evidence, {exact.log_evidence:.7g}."
    yield Assertion(
        subject, Part.POSTERIOR, ByDraws(lambda _: quantities, note=note), variables=tuple(hidden)
    )
    if chance < _LEAST_TELLING_CHANCE:
        too_rare = no_test("no assignment is common enough")
        yield Assertion("the log evidence", Part.DENSITY, too_rare, required=False)


def _has_map(exact: NetworkExact) -> bool:
    """Return whether the most probable assignment is within reach. Under a wide noisy node it may not be."""
    try:
        return bool(exact.map)
    except TooLarge:
        return False


def _visits(assignments: Mapping[str, np.ndarray], draws: Draws) -> np.ndarray:
    """Return whether each draw is in each of some joint states, shaped (chain, draw, assignment).

    ``assignments`` holds, for each of some variables, the index of its state in each of them.
    """
    matches = [draws.posterior[name] == states[:, None, None] for name, states in assignments.items()]
    return np.moveaxis(np.logical_and.reduce(matches), 0, -1)
