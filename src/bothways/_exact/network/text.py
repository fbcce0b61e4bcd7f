"""A network's posteriors, as a table to read."""

from collections.abc import Mapping
from itertools import islice

from bothways._core.text import printable
from bothways._problems.network import Network, evidence_text

_WIDTH = 100


def table(
    network: Network,
    posterior: Mapping[str, Mapping[str, float]],
    log_evidence: float,
    *,
    most_rows: int | None = None,
) -> str:
    """A title that gives the evidence, a line for each variable, and the log evidence."""
    shown = {name: printable(name, 30) for name in islice(posterior, most_rows)}
    width = max(map(len, shown.values()), default=0)
    lines = [title(network)]
    for name, label in shown.items():
        lines.append(f"  {label:{width}}  {_row_text(posterior[name], _WIDTH - width - 4)}")
    if len(posterior) > len(shown):
        lines.append(f"  ... and {len(posterior) - len(shown):,} more variables")
    return "\n".join([*lines, f"log evidence {log_evidence:.7g}"])


def title(network: Network) -> str:
    """One line that gives the evidence."""
    known = evidence_text(network)
    return printable(f"Exact posterior given {known}" if known else "Exact prior", _WIDTH)


def _row_text(row: Mapping[str, float], width: int) -> str:
    """All the states in order if they fit, and otherwise the most probable."""
    cells = {state: f"{printable(state, 24)} {probability:.6g}" for state, probability in row.items()}
    text, count = "   ".join(cells.values()), min(len(cells), width // 8)
    likeliest = sorted(row, key=row.__getitem__, reverse=True)
    while len(text) > width:
        count -= 1
        text = "   ".join(
            [*(cells[state] for state in islice(likeliest, count)), f"({len(row) - count} more)"]
        )
    return text
