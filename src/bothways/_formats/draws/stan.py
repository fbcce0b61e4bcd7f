"""CmdStan's CSV: one chain in a file, with its settings in the comments above the header.

Reference: the CmdStan User's Guide, "Stan CSV file format".
"""

import math
import re
from dataclasses import replace

from bothways._formats.draws import tables
from bothways._formats.draws.found import STAN, TABLE, Found
from bothways._formats.draws.text import Text, frame_of, layout_of
from bothways._formats.networks.draft import fault

_APPROXIMATE = ("variational", "laplace", "pathfinder")
_MARK = re.compile(r"stan_version|method = (sample|optimize|variational)|Adaptation terminated")
Settings = dict[str, tuple[int, str]]  # The line and the value of each key.


def is_stan(text: Text) -> bool:
    return any(map(_MARK.match, text.comments.values()))


def read(text: Text) -> Found:
    """The draws after the warm-up."""
    layout = layout_of(text)
    header, top, rows = layout.headings, layout.line, text.under(layout.line).lines
    settings = _settings(text, top)
    notes: list[str] = []
    line, method = settings.get("method", (top, "sample"))
    if method not in ("sample", *_APPROXIMATE):
        kind = "an optimiser's output" if method == "optimize" else f"the output of method = {method}"
        raise fault(line, f"this is {kind}, not draws of a posterior; run Stan with method = sample")
    if {f"p_{header[-1][2:]}", header[-1][2:]} <= set(header) and header[-1].startswith("g_"):
        raise fault(top, "this is a diagnostic file, on the unconstrained scale; give the output file")
    if rows and not text.rows[-1].endswith("\n") and rows[-1] > max(text.comments):
        raise fault(rows[-1], "the file is cut short in this row; run the chain again")
    if method == "sample":
        rows = _after_warm_up(text, rows, settings, notes)
    else:
        rows = rows[method == "variational" :]  # Its first row is the mean.
        notes.append(f"These are draws of Stan's {method} approximation, not of a Markov chain.")
    if not rows:
        raise fault(text.lines[-1], "no draws follow; the file seems to be cut short")
    library = STAN if any(name.endswith("__") for name in header) else TABLE  # Its header may be retyped.
    frame = frame_of(text.under(rows[0] - 1), layout)  # A column called chain or iter is a variable here.
    return replace(tables.of_frame(frame, frame.columns), library=library, notes=notes)


def _settings(text: Text, top: int) -> Settings:
    settings = {}
    for number, comment in reversed(text.comments.items()):
        if number < top and (found := re.match(r"(\w+) *= *(\w+)", comment)):
            settings[found[1]] = number, found[2].lower()
    return settings


def _after_warm_up(text: Text, rows: list[int], settings: Settings, notes: list[str]) -> list[int]:
    values = {key: value for key, (_, value) in settings.items()}

    def promised(key: str) -> int:
        """The settings count iterations, before thinning."""
        count, thin = values.get(key, ""), values.get("thin", "1")
        return math.ceil(int(count) / max(int(thin), 1)) if count.isdigit() and thin.isdigit() else 0

    marks = [number for number, comment in text.comments.items() if comment.startswith("Adaptation term")]
    if len(marks) > 1:
        raise fault(marks[1], "a second chain starts here; give each chain a file of its own")
    if marks:
        warm = sum(row < marks[0] for row in rows)
    else:
        saved = values.get("save_warmup") in ("1", "true") and values.get("algorithm") != "fixed_param"
        warm = saved * (promised("num_warmup") or promised("warmup"))
    kept, expected = rows[warm:], promised("num_samples")
    if len(kept) < expected and not any("Elapsed Time" in comment for comment in text.comments.values()):
        cause = f"the file ends after {len(kept):,} of its {expected:,} draws"
        raise fault(text.lines[-1], f"{cause}; it was cut short, or Stan is still writing it")
    if expected and len(kept) != expected:
        notes.append(f"A file holds {len(kept):,} draws, though its settings say {expected:,}.")
    if warm:
        notes.append(f"The {warm:,} saved warm-up draws of a chain were dropped.")
    return kept
