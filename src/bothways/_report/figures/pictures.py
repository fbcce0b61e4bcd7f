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
from bothways._report.figures.graph import Drawing, Node

Posterior = Mapping[str, Mapping[str, float]]

_BORDER, _TITLE_LINE, _TITLE_LETTER = 0.15, 0.2, 0.07  # Inches.
_DPI, _SCREEN_DPI = 160, 110  # Drawn finer than it is shown, for sharp screens.


def plot(network: Network, posterior: Posterior | None, variables: Sequence[str | Iterable[str]]) -> Figure:
    """A figure that belongs to pyplot, so that ``plt.show()`` shows it."""
    from matplotlib import pyplot

    around = [name for names in variables for name in known_variables(network, names)]
    return _figure(network, posterior, around, pyplot.figure)


def html(network: Network, exact: Any, table: Callable[[], str] | None = None) -> str:
    """The picture, and under it an answer's ``table`` or what the network is. It needs no other file."""
    try:
        figure = _figure(network, exact and exact.posterior, (), Figure)
        caption = table() if table else _text(str(network))
    except BothwaysError as error:  # Showing an object must not raise.
        return _text(f"{exact or network!r}\n{error}")
    picture = io.BytesIO()
    with stack.quietly():  # A name may have letters that the font lacks.
        figure.savefig(picture, format="png", dpi=_DPI)
    encoded, width = base64.b64encode(picture.getvalue()).decode(), figure.get_figwidth() * _SCREEN_DPI
    return (
        f'<img alt="The graph of the network" width="{width:.0f}" style="max-width: 100%" '
        f'src="data:image/png;base64,{encoded}">{caption}'
    )


def nodes_of(network: Network, posterior: Posterior | None) -> list[Node]:
    """What ``Drawing`` needs of each variable."""
    return [
        {
            "name": name,
            "parents": network.parents[name],
            "observed": network.evidence.get(name),
            "likelihood": network.likelihoods.get(name),
            "states": states,
            "chances": list((posterior or {}).get(name, {}).values()),
        }
        for name, states in network.states.items()
    ]


def _figure(
    network: Network, posterior: Posterior | None, around: Sequence[str], new_figure: Callable[..., Figure]
) -> Figure:
    informed = network.evidence or network.likelihoods
    title = "Network" if posterior is None else "Exact posterior" if informed else "Exact prior"
    drawing = Drawing(nodes_of(network, posterior), around, title)
    (across, down), lines = drawing.size, drawing.title
    width = max(across, _TITLE_LETTER * max(map(len, lines))) + 2 * _BORDER
    height = down + 2 * _BORDER + _TITLE_LINE * len(lines)
    # The axes have the drawing's own size, so that the text fits the boxes.
    figure = new_figure(figsize=(width, height), layout="none")
    drawing.draw(figure.add_axes(((1 - across / width) / 2, _BORDER / height, across / width, down / height)))
    return figure


def _text(words: str) -> str:
    return f"<pre>{escape(words)}</pre>"
