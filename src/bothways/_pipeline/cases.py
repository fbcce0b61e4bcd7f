"""Tables of cases drawn from a network."""

import numpy as np
import pandas as pd

from bothways._exact.network.draws import draw_states
from bothways._exact.network.memory import too_large
from bothways._problems import values
from bothways._problems.network import Network

_BYTES_PER_CELL = 12  # A state index, and a reference to its label.
_BYTES_PER_ROW = 100  # The working arrays of one variable.


def simulate(network: Network, cases: int, seed: int | None, max_bytes: float) -> pd.DataFrame:
    """Return a row of state labels for each case drawn from a network, for ``Network.simulate``."""
    count = values.integer("cases", cases, least=0)
    max_bytes = values.limit("max_bytes", max_bytes)
    rng = np.random.default_rng(None if seed is None else values.integer("seed", seed, least=0))
    needed = count * (_BYTES_PER_CELL * len(network.states) + _BYTES_PER_ROW)
    if needed > max_bytes:
        raise too_large(f"{count:,} cases", needed, max_bytes, advice="draw fewer at a time")
    drawn = draw_states(network, max(count, 1), rng, max_bytes)
    columns = {
        name: pd.Index(labels).array.take(drawn.pop(name)[:count]) for name, labels in network.states.items()
    }
    return pd.DataFrame(columns, copy=False)
