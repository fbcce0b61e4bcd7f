"""Confirming, at the user's own data, a fault that replicates have shown in a sampler.

Replicates have new observed values and the model's old constants. If a constant was computed from the data,
as a lagged predictor is, a sampler that computes it again is right for the user's data and wrong for every
replicate. At the user's data the two cannot differ, so a fault that shows there too is the sampler's.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from bothways._assertions.simulation.balance import of_balance
from bothways._assertions.simulation.features import Features
from bothways._core.assertion import Outcome, Status
from bothways._core.draws import Draws, Points
from bothways._core.errors import BothwaysError
from bothways._judge.record import Judgement, judge
from bothways._judge.verdict import having
from bothways._model.simulation.data import may_depend_on, observed_data
from bothways._model.simulation.simulator import simulator

_CHAINS = 4
_FIRST_LENGTH = 250  # Of each chain. It is doubled after each look, and the first half is left out.
_MOST_VALUES = 2 * 10**7  # Draws times features.
_ADVICE = (
    "If a constant of the model was computed from the observed values, as a lagged predictor is, the model "
    "cannot be simulated: have the sampler take it as fixed, or use a distribution such as pm.AR. If none "
    "was, the sampler is at fault; observe zeros to have it judged by the replicates alone."
)


class ChainRunner(NamedTuple):
    """A way to run the user's sampler at fixed data.

    Attributes
    ----------
    run
        From the data and a generator, it yields one chain's draws, a few at a time.
    most
        The most draws to make, over all chains.
    """

    run: Callable[[Points, np.random.Generator], Iterator[Points]]
    most: int


def with_blame_confirmed(
    record: Judgement,
    model: pm.Model,
    features: Features,
    chains: ChainRunner,
    settings: Mapping[str, Any],
    deadline: float,
) -> Judgement:
    """Return the record, with its contradictions undecided if the model's constants may have caused them."""
    if not (wrong := having(record.outcomes, Status.CONTRADICTED)):
        return record
    data = observed_data(model)
    if not may_depend_on(model, data):
        return record
    with suppress(BothwaysError, StopIteration, TimeoutError):  # The sampler failed there, or was too slow.
        if _is_wrong_at(data, model, features, chains, settings, deadline):
            return record
    doubt = "time ran out before that was" if time.monotonic() > deadline else "that was not"
    cause = f"on simulated data, {record.outcomes[wrong[0]].cause}; but {doubt} shown at the observed data"
    undecided = Outcome(Status.UNDECIDED, cause, advice=_ADVICE)
    return replace(record, outcomes=dict.fromkeys(record.outcomes, undecided))


def _is_wrong_at(
    data: Points,
    model: pm.Model,
    features: Features,
    chains: ChainRunner,
    settings: Mapping[str, Any],
    deadline: float,
) -> bool:
    """Return whether chains that have mixed are shown not to follow the posterior, or leave its support."""
    simulated = simulator(model)
    rng = np.random.default_rng(settings["seed"])
    runs = [chains.run(data, chain_rng) for chain_rng in rng.spawn(_CHAINS)]
    drawn: list[dict[str, list[np.ndarray]]] = [{name: [] for name in simulated.free} for _ in runs]
    longest = min(chains.most, _MOST_VALUES // len(features.names)) // _CHAINS
    looks = max((longest // _FIRST_LENGTH).bit_length(), 1)
    for look in range(looks):
        length = _FIRST_LENGTH * 2**look
        for run, chain in zip(runs, drawn, strict=True):
            while len(chain[simulated.free[0]]) < length:
                if time.monotonic() > deadline:
                    raise TimeoutError
                more = next(run)
                for name, values in chain.items():
                    values.extend(more[name])
        arrays = {name: np.array([chain[name][:length] for chain in drawn]) for name in simulated.free}
        if not all(np.isfinite(values).all() for values in arrays.values()):
            return False
        # The second quarter of the chains sets the scales, and the second half is judged.
        quarter, half = length // 4, length // 2
        earlier = {name: np.concatenate(values[:, quarter:half]) for name, values in arrays.items()}
        draws = Draws({name: values[:, half:] for name, values in arrays.items()})
        assertions = of_balance(simulated, features, data, earlier, rng)
        record = judge(assertions, draws, alpha=settings["alpha"] / looks, deadline=deadline)
        if having(record.outcomes, Status.CONTRADICTED):
            return True
    return False
