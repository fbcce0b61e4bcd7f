"""What the exact answers about a network assert."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import combinations

import numpy as np

from bothways._assertions.density import joint
from bothways._assertions.joint_draws import assertion as joint_draws
from bothways._assertions.laws.marginals import Rounding, of_variable
from bothways._assertions.plan import CheckOptions, Side, TestPlan, title_of
from bothways._assertions.reference import Reference, same_chance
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

SMALL = 15  # Unobserved variables. Up to here all pairs are tested, and past it parents with their children.
CELLS, MOST_CELLS = 2, 16  # Tested of a pair's joint: in a large network or a large joint, and otherwise.
TELLING = 0.1  # The least chance of the most probable assignment at which the draws bear on the log evidence.


def of_network(exact: NetworkExact, network: Network, options: CheckOptions) -> TestPlan:
    """Every state of every unobserved variable, joint states of pairs, and the density."""
    hidden = [name for name in network.variables if name not in network.evidence]
    side = options.side(network, hidden)
    rows = {name: np.array(list(exact.posterior[name].values())) for name in hidden}
    marginals = {name: Table(np.arange(len(row)), row) for name, row in rows.items()}
    # It is normalised by its own log evidence, so the constant proves nothing about that.
    log_posterior = network_view(exact).log_posterior
    assertions = [joint.of_density(log_posterior, side, probe_of(network, side, options))]
    assertions += [
        of_variable(name, d, element_names, states=network.states[name]) for name, d in marginals.items()
    ]
    if pairs := list(_of_pairs(exact, hidden)):
        assertions.append(
            Assertion(
                "the joints of pairs", Part.POSTERIOR, ByDraws(lambda _: pairs), variables=tuple(hidden)
            )
        )
    if options.about_draws:
        assertions += joint_draws.of_network(exact, hidden, options)
    return TestPlan(
        title=title_of(network),
        assertions=[*assertions, *_of_best(exact, hidden)],
        side=side,
        about_draws=options.about_draws,
        wanted=wanted_of(network, lambda name: True),
        marginals=marginals,
        problem=network,
    )


def wanted_of(network: Network, needed: Callable[[str], bool]) -> dict[str, Variable]:
    """Every variable, by its states. Draws may repeat the evidence, but not contradict it."""
    aliases, observed = model_names(network.states), observed_indices(network)
    return {
        name: Variable(
            states=states,
            alias=aliases[name],
            observed=observed.get(name),
            required=needed(name) and name not in observed,
        )
        for name, states in network.states.items()
    }


def probe_of(network: Network, side: Side, options: CheckOptions) -> joint.Probe:
    """Possible states, and the same with a variable changed here and there, to reach impossible ones."""

    def probe(draws: Draws) -> Points:
        rng, count = options.rng, 4 * joint.POINTS
        known = joint.some_of(draws, side().target, count, options) or side().explore(count, rng)
        points = {}
        for name, column in known.items():
            changed, anew = (
                rng.random(count) < 1.5 / len(known),
                rng.integers(len(network.states[name]), size=count),
            )
            points[name] = np.concatenate([column, np.where(changed, anew, column)], dtype=int)
        return points

    return probe


def of_probability(
    network: Network, event: Event, given: Event, chance: float, rounding: Rounding, reference: Reference
) -> list[Assertion]:
    """That P(event | given) is r: by solve, and as the mean of r + 1[given] (1[event] - r) / P(given)."""
    name = f"P({event.text}{f' | {given.text}' * bool(given.variables)})"

    def by_solve(draws: Draws, earlier: Outcomes) -> Outcome:
        true = reference.asked(lambda: reference.exact(draws).probability(event, given=given))
        return same_chance(name, chance, true, rounding)

    def quantities(draws: Draws) -> Iterator[Quantities]:
        states, slack = {**observed_indices(network), **draws.posterior}, rounding(np.array(chance))
        met, both = (np.broadcast_to(e.holds(states), draws.shape)[..., None] for e in (given, event))
        if not (share := np.average(met[..., 0], weights=draws.weights)):
            if not reference.asked(lambda: reference.exact(draws).probability(given)):
                raise ImpossibleEvidence(f"claim: the condition of {name} has probability zero")
            raise Untestable(
                f"no draw met the condition of {name}", "Put the condition in the evidence.", Status.UNDECIDED
            )
        if share == 1:
            yield events("events", [name], lambda _: both, chance, rounding=slack)
            return
        # Errors are in the event's own sd. The few draws that meet the condition may understate their noise.
        variance, values = chance * (1 - chance), chance + met * (both - chance) / share
        unseen = max(variance, LEAST_SD**2) / share - max(variance, values.var())
        noise = math.sqrt(max(unseen, 0) / draws.count)
        yield Quantities(
            "events",
            [name],
            lambda _: values,
            chance,
            variance,
            least_sd=LEAST_SD,
            rounding=slack,
            reference_mcse=noise,
        )

    held = Assertion(
        f"{name} against solve", Part.POSTERIOR, Direct(by_solve, Witness.ANSWER), required=False
    )
    needed = tuple(v for v in dict.fromkeys(event.variables + given.variables) if v not in network.evidence)
    return [
        held,
        Assertion(name, Part.POSTERIOR, ByDraws(quantities), follows_from=(held,), variables=needed),
    ]


def _of_pairs(exact: NetworkExact, hidden: list[str]) -> Iterator[Quantities]:
    network, small = exact.problem, len(hidden) <= SMALL
    # A subgraph's edges come in an order that differs between processes.
    pairs = sorted(combinations(hidden, 2) if small else network.graph.subgraph(hidden).edges)
    for pair, table in zip(pairs, network_view(exact).pair_joints(pairs), strict=True):
        # The cells that independence would get most wrong are those that say most beyond the marginals.
        gaps = np.abs(table - np.outer(table.sum(axis=1), table.sum(axis=0))).ravel()
        flat = np.sort(
            np.argsort(-gaps, kind="stable")[: table.size if small and table.size <= MOST_CELLS else CELLS]
        )
        cells = dict(zip(pair, np.unravel_index(flat, table.shape), strict=True))
        names = [
            f"P({', '.join(f'{v}={network.states[v][states[i]]}' for v, states in cells.items())})"
            for i in range(len(flat))
        ]
        yield events("pairs", names, partial(_all_equal, cells), table.ravel()[flat])


def _of_best(exact: NetworkExact, hidden: list[str]) -> Iterator[Assertion]:
    """P(x* | e) = P(x*, e) / P(e), so how often the draws visit x* tests the log evidence too."""
    best, evidence, chance = "the most probable assignment", "the log evidence", 0.0
    cause = "the network is too large" if hidden else "every variable is observed"
    if 0 < len(hidden) <= SMALL and _has_map(exact):
        states = {
            name: np.array([exact.problem.states[name].index(state)]) for name, state in exact.map.items()
        }
        chance, cause = (
            math.exp(exact.map_log_probability - exact.log_evidence),
            "no assignment is common enough",
        )
        visits = [events("pairs", [f"P({best})"], partial(_all_equal, states), chance)]
        note = (
            f"The visits to {best} bear out {evidence}, {exact.log_evidence:.7g}."
            if chance >= TELLING
            else ""
        )
        yield Assertion(best, Part.POSTERIOR, ByDraws(lambda _: visits, note=note), variables=tuple(hidden))
    else:
        yield Assertion(best, Part.DENSITY, no_test(cause), required=False)
    if chance < TELLING:
        yield Assertion(evidence, Part.DENSITY, no_test(cause), required=False)


def _has_map(exact: NetworkExact) -> bool:
    """Whether the most probable assignment is within reach. Under a wide noisy node it may not be."""
    try:
        return bool(exact.map)
    except TooLarge:
        return False


def _all_equal(cells: Mapping[str, np.ndarray], draws: Draws) -> np.ndarray:
    equal = np.logical_and.reduce(
        [draws.posterior[name] == states[:, None, None] for name, states in cells.items()]
    )
    return np.moveaxis(equal, 0, -1)
