"""The predictive of a new case, when blanks have tied some rows together.

    P(x | D) = ∏ over parts Σ_k w_k ∏ θ_k[the part's entries that x uses] × ∏ (the other entries' means)

That is again a product of tables, so it is written as a network. Each part gets a root whose states are its
components, and each table that a part shares gets an observed child, whose chance is the part's factor.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from bothways._core.errors import TooLarge
from bothways._core.text import for_stdout
from bothways._exact.graph.posterior.bounds import RISK
from bothways._exact.learned.likelihood import EntryLayout
from bothways._exact.learned.part import TiedPosterior
from bothways._exact.network.cases import solve_cases
from bothways._exact.network.queries import NetworkQueries
from bothways._exact.network.text import PRINTED_ROWS, table
from bothways._problems.network import DEFAULT_MAX_BYTES, Network

_REPLICATES = 32  # Into which draws are split, for a standard error.
_LEVERAGE = 4.0  # Mass that the draws misplace is taken to lie so many sds from the mean.
_MOST_ENTRIES = 2**25  # In the factors together.

Chances = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True, eq=False, repr=False)
class NewCase:
    """The answers about a new case, given part of it and the cases that were learned from.

    Attributes
    ----------
    problem
        The network of mean tables, with what is known of the case.
    posterior
        The probability of each state of each variable.
    log_evidence
        The log predictive probability of what is known.
    error, log_evidence_error
        With 99.9% confidence, bounds on the error of every probability, and of ``log_evidence``. They are 0
        if the posterior is a finite mixture.
    """

    problem: Network
    posterior: Chances
    log_evidence: float
    error: float
    log_evidence_error: float
    _standard_errors: Chances

    def __repr__(self) -> str:
        return f"<Predictive of a new case in {repr(self.problem).strip('<>')}>"

    def __str__(self) -> str:
        hidden = {name: row for name, row in self.posterior.items() if name not in self.problem.evidence}
        text = table(self.problem, hidden, self.log_evidence, most_rows=PRINTED_ROWS)
        if self.error:
            text += f"\nMonte Carlo error at most {self.error:.2g} in each probability"
        return for_stdout(text)


class _ExtendedNetwork(NamedTuple):
    """A network whose probabilities, times exp(log_scale), are the predictive's."""

    network: Network
    log_scale: float


def predicted(means: Network, parts: Sequence[TiedPosterior], layout: EntryLayout) -> NewCase:
    """Return the predictive, given the evidence on the network of mean tables.

    If any part is drawn, its draws are split into replicates, whose scatter gives the errors.
    """
    count = _REPLICATES if any(part.is_drawn for part in parts) else 1
    log_totals = np.empty(count)
    chances = []
    for replicate in range(count):
        network, log_scale = _extended_network(means, parts, layout, slice(replicate, None, count))
        exact = NetworkQueries(network, "elimination", DEFAULT_MAX_BYTES)
        log_totals[replicate] = exact.log_evidence + log_scale
        chances.append([chance for row in exact.marginals(layout.names).values() for chance in row.values()])
    shares = special.softmax(log_totals)
    pooled = shares @ chances

    # The standard error of each probability, which is a ratio, by the delta method. After those comes the
    # relative standard error of the total.
    residuals = np.column_stack([shares[:, None] * (chances - pooled), shares - 1 / count])
    errors = np.linalg.norm(residuals, axis=0) * math.sqrt(count / max(count - 1, 1))
    multiple = stats.t.isf(RISK / 2 / len(errors), _REPLICATES - 1)
    multiple += _LEVERAGE * sum(part.draw_error * math.sqrt(len(part.weights)) for part in parts)
    # Improbable evidence gives a few draws most of the weight, and then the replicates may all miss a rare
    # value. This is Bernstein's term for that, as in ``expectation``.
    errors[:-1] += multiple * errors[-1] ** 2
    relative_error = float(multiple * errors[-1])
    is_informed = bool(means.evidence or means.likelihoods)

    def labelled(numbers: np.ndarray) -> Chances:
        remaining = iter(numbers.tolist())
        by_variable = {}
        for name, labels in means.states.items():
            by_variable[name] = {state: next(remaining) for state in labels}
        return by_variable

    return NewCase(
        problem=means,
        posterior=labelled(pooled),
        log_evidence=float(special.logsumexp(log_totals) - math.log(count)) if is_informed else 0.0,
        error=min(float(multiple * errors[:-1].max()), 1.0),
        log_evidence_error=-math.log1p(-relative_error) if relative_error < 1 else math.inf,
        _standard_errors=labelled(errors),
    )


def log_predictive(
    means: Network, parts: Sequence[TiedPosterior], layout: EntryLayout, cases: Any
) -> np.ndarray:
    """Return the log predictive probability of what each of some cases shows."""
    network, log_scale = _extended_network(means, parts, layout, slice(None))
    return solve_cases(network, cases, query=[])["log_evidence"].to_numpy() + log_scale


def _extended_network(
    means: Network, parts: Sequence[TiedPosterior], layout: EntryLayout, draws: slice
) -> _ExtendedNetwork:
    """Return the network of mean tables, with a root for each part and a child for each table it shares.

    ``draws`` chooses among the components of a part that is drawn.
    """
    states: dict[str, Sequence[str]] = dict(means.states)
    parents, tables = dict(means.parents), dict(means.tables)
    prefix = "#" * (1 + max(map(len, states)))  # No variable has such a name.
    evidence = dict(means.evidence)
    log_scale = 0.0
    _refuse_if_large(parts, layout, draws)
    for number, part in enumerate(parts):
        chosen = draws if part.is_drawn else slice(None)
        weights = part.weights[chosen]
        root = f"{prefix}{number}"
        states[root] = list(map(str, range(len(weights))))
        tables[root] = weights / weights.sum()
        for name, is_tied, factor in _factors(part, chosen, layout):
            # The rows become uniform, and the constant that this brings in is taken out again.
            width = is_tied.shape[-1]
            tables[name] = np.where(is_tied, 1 / width, tables[name])
            chance = np.where(is_tied, factor, 1 / width)
            log_scale += math.log(width)
            child = f"{root} {name}"
            states[child] = ("yes", "no")
            evidence[child] = "yes"
            parents[child] = (root, *means.parents[name], name)
            tables[child] = np.stack([chance, 1 - chance], axis=-1)
    network = Network(states, parents, tables, evidence=evidence, likelihoods=means.likelihoods)
    return _ExtendedNetwork(network, log_scale)


def _factors(
    part: TiedPosterior, chosen: slice, layout: EntryLayout
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield the name of each table that a part shares, which entries are the part's, and their values.

    The values are shaped (component, *table), and are 0 at the other entries.
    """
    owners = layout.owners(part.entries)
    components = part.components[chosen]
    for owner in np.unique(owners):
        shape = layout.shapes[owner]
        places = part.entries[owners == owner] - layout.offsets[owner]
        is_tied = np.zeros(math.prod(shape), bool)
        is_tied[places] = True
        values = np.zeros((len(components), math.prod(shape)))
        values[:, places] = np.minimum(components[:, owners == owner], 1)
        yield layout.names[owner], is_tied.reshape(shape), values.reshape(-1, *shape)


def _refuse_if_large(parts: Sequence[TiedPosterior], layout: EntryLayout, draws: slice) -> None:
    """Raise ``TooLarge`` if the tables that ``_extended_network`` adds would have too many entries."""
    sizes = np.diff(layout.offsets)
    entries = 0
    for part in parts:
        count = len(part.weights[draws] if part.is_drawn else part.weights)
        entries += count * int(sizes[np.unique(layout.owners(part.entries))].sum())
    if entries > _MOST_ENTRIES:
        raise TooLarge(
            f"the predictive would need tables of {entries:,} entries, and the limit is {_MOST_ENTRIES:,}; "
            "the network of mean tables, .network, is close to it"
        )
