"""Reading CmdStan's CSV: one chain in a file, with its settings in the comments above the header.

Reference: the CmdStan User's Guide, "Stan CSV file format".
"""

import math
import re
from dataclasses import replace

from bothways._formats.draws import tables
from bothways._formats.draws.raw import STAN, TABLE, RawDraws
from bothways._formats.draws.text import DrawsText, frame_of, layout_of
from bothways._formats.errors import error_at

_APPROXIMATIONS = ("variational", "laplace", "pathfinder")
_STAN_COMMENT = re.compile(r"stan_version|method = (sample|optimize|variational)|Adaptation terminated")

_Settings = dict[str, tuple[int, str]]  # The line and the value of each key.


def is_stan(text: DrawsText) -> bool:
    """Return whether a file has any of the comments that CmdStan writes."""
    return any(map(_STAN_COMMENT.match, text.comments.values()))


def read(text: DrawsText) -> RawDraws:
    """Return a file's draws after the warm-up. Refuse a file that is cut short, or that holds no draws."""
    layout = layout_of(text)
    header = layout.headings
    header_line = layout.line
    draw_lines = text.under(header_line).lines
    settings = _settings(text, header_line)
    notes: list[str] = []
    line, method = settings.get("method", (header_line, "sample"))
    if method not in ("sample", *_APPROXIMATIONS):
        kind = "an optimiser's output" if method == "optimize" else f"the output of method = {method}"
        raise error_at(line, f"this is {kind}, not draws of a posterior; run Stan with method = sample")
    if _is_diagnostic_header(header):
        raise error_at(
            header_line, "this is a diagnostic file, on the unconstrained scale; give the output file"
        )
    if draw_lines and not text.rows[-1].endswith("\n") and draw_lines[-1] > max(text.comments):
        raise error_at(draw_lines[-1], "the file is cut short in this row; run the chain again")
    if method == "sample":
        draw_lines = _after_warm_up(text, draw_lines, settings, notes)
    else:
        if method == "variational":
            draw_lines = draw_lines[1:]  # Its first row is the mean.
        notes.append(f"These are draws of Stan's {method} approximation, not of a Markov chain.")
    if not draw_lines:
        raise error_at(text.lines[-1], "no draws follow; the file seems to be cut short")
    library = STAN if any(name.endswith("__") for name in header) else TABLE  # Its header may be retyped.
    frame = frame_of(
        text.under(draw_lines[0] - 1), layout
    )  # A column called chain or iter is a variable here.
    return replace(tables.read_frame(frame, frame.columns), library=library, notes=notes)


def _is_diagnostic_header(header: list[str]) -> bool:
    """Return whether the last column is a gradient ``g_x``, with a position ``x`` and a momentum ``p_x``."""
    name = header[-1].removeprefix("g_")
    return header[-1].startswith("g_") and name in header and f"p_{name}" in header


def _settings(text: DrawsText, header_line: int) -> _Settings:
    """Return the settings in the comments above the header. Of a key that recurs, the first counts."""
    settings = {}
    for number, comment in reversed(text.comments.items()):
        if number < header_line and (match := re.match(r"(\w+) *= *(\w+)", comment)):
            settings[match[1]] = number, match[2].lower()
    return settings


def _after_warm_up(
    text: DrawsText, draw_lines: list[int], settings: _Settings, notes: list[str]
) -> list[int]:
    """Return the line numbers of the draws that follow the warm-up, and check their count."""
    values = {key: value for key, (_, value) in settings.items()}

    def promised_rows(key: str) -> int:
        """Return the rows that a count of iterations leaves after thinning, or 0 if it is not given."""
        count = values.get(key, "")
        thin = values.get("thin", "1")
        return math.ceil(int(count) / max(int(thin), 1)) if count.isdigit() and thin.isdigit() else 0

    adaptation_ends = [
        number for number, comment in text.comments.items() if comment.startswith("Adaptation term")
    ]
    if len(adaptation_ends) > 1:
        raise error_at(adaptation_ends[1], "a second chain starts here; give each chain a file of its own")
    if adaptation_ends:
        warm_up = sum(row < adaptation_ends[0] for row in draw_lines)
    elif values.get("save_warmup") in ("1", "true") and values.get("algorithm") != "fixed_param":
        warm_up = promised_rows("num_warmup") or promised_rows("warmup")
    else:
        warm_up = 0
    kept = draw_lines[warm_up:]
    expected = promised_rows("num_samples")
    if len(kept) < expected and not any("Elapsed Time" in comment for comment in text.comments.values()):
        cause = f"the file ends after {len(kept):,} of its {expected:,} draws"
        raise error_at(text.lines[-1], f"{cause}; it was cut short, or Stan is still writing it")
    if expected and len(kept) != expected:
        notes.append(f"A file holds {len(kept):,} draws, though its settings say {expected:,}.")
    if warm_up:
        notes.append(f"The {warm_up:,} saved warm-up draws of a chain were dropped.")
    return kept
