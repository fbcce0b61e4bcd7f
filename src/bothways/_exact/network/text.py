"""A network's posteriors, as a table to read."""

from collections.abc import Mapping
from itertools import islice

from bothways._core.text import printable
from bothways._problems.network import Network, evidence_text

PRINTED_ROWS = 20  # The variables that an answer shows when it is printed.
# In characters: a line, the name of a variable, that of a state, and a short state with its probability.
_WIDTH = 100
_NAME_WIDTH = 30
_STATE_WIDTH = 24
_SHORT_CELL = 8


def table(
    network: Network,
    posterior: Mapping[str, Mapping[str, float]],
    log_evidence: float,
    *,
    most_rows: int | None = None,
) -> str:
    """Return a title that gives the evidence, a line for each variable, and the log evidence."""
    shown = {name: printable(name, _NAME_WIDTH) for name in islice(posterior, most_rows)}
    width = max(map(len, shown.values()), default=0)
    lines = [title(network)]
    for name, label in shown.items():
        lines.append(f"  {label:{width}}  {_row_text(posterior[name], _WIDTH - width - 4)}")
    if len(posterior) > len(shown):
        lines.append(f"  ... and {len(posterior) - len(shown):,} more variables")
    return "\n".join([*lines, f"log evidence {log_evidence:.7g}"])


def title(network: Network) -> str:
    """Return one line that gives the evidence."""
    observed = evidence_text(network)
    return printable(f"Exact posterior given {observed}" if observed else "Exact prior", _WIDTH)


def _row_text(row: Mapping[str, float], width: int) -> str:
    """Return all the states in order if they fit in ``width``, and otherwise the most probable."""
    cells = {state: f"{printable(state, _STATE_WIDTH)} {chance:.6g}" for state, chance in row.items()}
    text = "   ".join(cells.values())
    likeliest = sorted(row, key=row.__getitem__, reverse=True)
    count = min(len(cells), width // _SHORT_CELL)
    while len(text) > width:
        count -= 1
        shown = [cells[state] for state in islice(likeliest, count)]
        text = "   ".join([*shown, f"({len(row) - count} more)"])
    return text
