"""The memory limit, which is checked before any table is allocated."""

import math

from bothways._core.errors import TooLarge

MOST_BYTES = 2**50  # No machine has so much, so a full table is refused past it whatever the user's limit.


def too_large(work: str, needed: float, max_bytes: float, *, advice: str, bound: str = "about") -> TooLarge:
    """Return the error for work that needs more bytes than the limit allows.

    ``bound`` is "about" if ``needed`` is an estimate, and "over" if it is a lower bound.
    """
    return TooLarge(
        f"{work} would need {bound} {size_text(needed)} of memory, and the limit is {size_text(max_bytes)}; "
        f"raise max_bytes (--max-bytes), or {advice}"
    )


def size_text(count: float) -> str:
    """Return a number of bytes as text, to three significant figures.

    >>> size_text(2_000_000_000), size_text(12), size_text(2**2000)
    ('2 GB', '12 bytes', '10^602 bytes')
    """
    for power, unit in enumerate(["bytes", "kB", "MB", "GB", "TB", "PB"]):
        if count < 999.5 * 1000**power:
            return f"{count / 1000**power:.3g} {unit}"
    return f"10^{math.log10(count):.0f} bytes"
