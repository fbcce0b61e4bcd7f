"""What all plots share. The colours are Okabe and Ito's, which colour-blind readers can tell apart."""

from bothways._core.text import printable

EXACT, SAMPLED, ML, MAP, PALE = "#0072B2", "#E69F00", "#CC79A7", "#009E73", "#DDDDDD"


def label(text: str, width: int = 40) -> str:
    """A user's text, which matplotlib will not read as mathematics."""
    return printable(text, width).replace("$", r"\$")
