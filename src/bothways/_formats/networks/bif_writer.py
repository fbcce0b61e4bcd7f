"""Writing BIF that reads back exactly, and that other programs read too."""

import re
from collections.abc import Iterator, Sequence
from itertools import product

from bothways._core.errors import BothwaysError
from bothways._formats.networks.bif import EVIDENCE, LIKELIHOOD
from bothways._problems.network import Network
from bothways._problems.noisy import written_out

_BARE = re.compile(r"[\w.+<>=-]+")
_ADVICE = "rename it, or save as .toml, which holds any name"


def write(network: Network) -> Iterator[str]:
    """Yield the lines of a BIF file, with the evidence as properties and noisy nodes as full tables."""
    _check_names(network)
    yield from ("network unknown {", "}")
    for name, states in network.states.items():
        yield f"variable {_quoted(name)} {{"
        yield f"  type discrete [ {len(states)} ] {{ {_quoted_list(states)} }};"
        if name in network.evidence:
            yield f"  property {EVIDENCE} = {_quoted(network.evidence[name])};"
        if name in network.likelihoods:
            yield f"  property {LIKELIHOOD} = {' '.join(map(repr, network.likelihoods[name]))};"
        yield "}"
    for name, table in network.tables.items():
        parents = network.parents[name]
        labels = [network.states[parent] for parent in parents]
        rows = written_out(name, table).reshape(-1, table.shape[-1])
        yield f"probability ( {_quoted(name)}{' | ' if parents else ''}{_quoted_list(parents)} ) {{"
        # pgmpy ends a row's labels at the first parenthesis, quoted or not.
        if parents and not any(")" in state for states in labels for state in states):
            for states, row in zip(product(*labels), rows, strict=True):
                yield f"  ({_quoted_list(states)}) {', '.join(map(repr, row.tolist()))};"
        else:
            yield f"  table {', '.join(map(repr, rows.T.ravel().tolist()))};"
        yield "}"


def _check_names(network: Network) -> None:
    """Raise if a variable or a state has a name that BIF cannot hold.

    BIF has no escapes, and other readers drop its quotes before they split on punctuation.
    """
    lowered: dict[str, str] = {}
    for name, states in network.states.items():
        if not name.isprintable() or re.search(r'[ ",;|(){}]', name):
            raise BothwaysError(f"BIF cannot hold the variable name {name!r}; {_ADVICE}")
        if (twin := lowered.setdefault(name.lower(), name)) != name:
            raise BothwaysError(f"other programs would take {name!r} for {twin!r} in BIF; {_ADVICE}")
        for state in states:
            if not state.isprintable() or re.search(r'[",;{}]|^ | $|^$', state):
                raise BothwaysError(f"{name}: BIF cannot hold the state {state!r}; {_ADVICE}")


def _quoted(text: str) -> str:
    """Return a name in quotes, unless it can stand bare."""
    return text if _BARE.fullmatch(text) else f'"{text}"'


def _quoted_list(texts: Sequence[str]) -> str:
    return ", ".join(map(_quoted, texts))
