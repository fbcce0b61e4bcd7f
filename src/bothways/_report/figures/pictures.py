"""A network, or its exact posterior, as a figure or in a notebook. Nothing is sampled."""

import base64
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from typing import Any

from matplotlib.figure import Figure

from bothways._core import stack
from bothways._core.errors import BothwaysError
from bothways._problems.network import Network, known_variables
from bothways._report.figures.graph import Drawing, NodeData

StateChances = Mapping[str, Mapping[str, float]]  # The probability of each state, by variable.

# Lengths, in inches.
_BORDER = 0.15
_TITLE_LINE_HEIGHT = 0.2
_TITLE_LETTER_WIDTH = 0.07
# A picture is drawn finer than it is shown, for sharp screens.
_DRAWN_DPI = 160
_SHOWN_DPI = 110


def plot(
    network: Network, posterior: StateChances | None, variables: Sequence[str | Iterable[str]]
) -> Figure:
    """Return a figure of a network, with bars if there is a ``posterior``. It belongs to pyplot.

    If any ``variables`` are named, singly or in lists, only they and their Markov blankets are drawn.
    """
    from matplotlib import pyplot

    around = [name for names in variables for name in known_variables(network, names)]
    return _figure(network, posterior, around, pyplot.figure)


def html(network: Network, exact: Any, table: Callable[[], str] | None = None) -> str:
    """Return a network's picture as HTML that needs no other file, with bars unless ``exact`` is None.

    Under it goes the HTML that ``table`` returns, or else the network's own text.
    """
    try:
        posterior = None if exact is None else exact.posterior
        figure = _figure(network, posterior, (), Figure)
        caption = table() if table else _preformatted(str(network))
    except BothwaysError as error:  # Showing an object must not raise.
        subject = network if exact is None else exact
        return _preformatted(f"{subject!r}\n{error}")
    picture = io.BytesIO()
    with stack.quietly():  # A name may have letters that the font lacks.
        figure.savefig(picture, format="png", dpi=_DRAWN_DPI)
    encoded = base64.b64encode(picture.getvalue()).decode()
    width = figure.get_figwidth() * _SHOWN_DPI
    return (
        f'<img alt="The graph of the network" width="{width:.0f}" style="max-width: 100%" '
        f'src="data:image/png;base64,{encoded}">{caption}'
    )


def nodes_of(network: Network, posterior: StateChances | None) -> list[NodeData]:
    """Return what ``Drawing`` needs to know of each variable."""
    posterior = posterior or {}
    return [
        {
            "name": name,
            "parents": network.parents[name],
            "observed": network.evidence.get(name),
            "likelihood": network.likelihoods.get(name),
            "states": states,
            "chances": list(posterior.get(name, {}).values()),
        }
        for name, states in network.states.items()
    ]


def _figure(
    network: Network, posterior: StateChances | None, around: Sequence[str], new_figure: Callable[..., Figure]
) -> Figure:
    """Return a figure, made by ``new_figure``, that is just large enough for the drawing and its title."""
    if posterior is None:
        title = "Network"
    elif network.evidence or network.likelihoods:
        title = "Exact posterior"
    else:
        title = "Exact prior"
    drawing = Drawing(nodes_of(network, posterior), around, title)
    drawing_width, drawing_height = drawing.size
    title_width = _TITLE_LETTER_WIDTH * max(map(len, drawing.title))
    width = max(drawing_width, title_width) + 2 * _BORDER
    height = drawing_height + 2 * _BORDER + _TITLE_LINE_HEIGHT * len(drawing.title)
    figure = new_figure(figsize=(width, height), layout="none")
    # The axes have the drawing's own size, so that the text fits the boxes.
    left, bottom = (1 - drawing_width / width) / 2, _BORDER / height
    drawing.draw(figure.add_axes((left, bottom, drawing_width / width, drawing_height / height)))
    return figure


def _preformatted(words: str) -> str:
    return f"<pre>{escape(words)}</pre>"
