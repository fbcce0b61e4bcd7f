"""What all plots share. The colours are Okabe and Ito's, which colour-blind readers can tell apart."""

from typing import TYPE_CHECKING

from bothways._core.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EXACT = "#0072B2"  # Blue.
SAMPLED = "#E69F00"  # Orange.
ML = "#CC79A7"  # Reddish purple.
MAP = "#009E73"  # Green.
PALE = "#DDDDDD"  # Grey, for bands and backgrounds.


def label(text: str, width: int = 40) -> str:
    """Return a user's text cut to ``width`` letters, in a form that matplotlib will not read as TeX."""
    return printable(text, width).replace("$", r"\$")


def tidy(axes: "Axes") -> None:
    """Hide the top and the right of a plot's frame, and make the labels of its ticks small."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
