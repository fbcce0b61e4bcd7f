"""Writing BIF that reads back exactly, and that other programs read too."""

import re
from collections.abc import Iterator, Sequence
from itertools import product

from bothways._core.errors import BothwaysError
from bothways._formats.networks.bif import EVIDENCE, LIKELIHOOD
from bothways._problems.network import Network
from bothways._problems.noisy import written_out

_BARE = re.compile(r"[\w.+<>=-]+")
_MEND = "rename it, or save as .toml, which holds any name"


def write(network: Network) -> Iterator[str]:
    """The lines of a BIF file."""
    _check_names(network)
    yield from ("network unknown {", "}")
    for name, states in network.states.items():
        yield f"variable {_word(name)} {{"
        yield f"  type discrete [ {len(states)} ] {{ {_words(states)} }};"
        if name in network.evidence:
            yield f"  property {EVIDENCE} = {_word(network.evidence[name])};"
        if name in network.likelihoods:
            yield f"  property {LIKELIHOOD} = {' '.join(map(repr, network.likelihoods[name]))};"
        yield "}"
    for name, table in network.tables.items():
        parents = network.parents[name]
        labels = [network.states[parent] for parent in parents]
        rows = written_out(name, table).reshape(-1, table.shape[-1])
        yield f"probability ( {_word(name)}{' | ' if parents else ''}{_words(parents)} ) {{"
        # pgmpy ends a row's labels at the first parenthesis, quoted or not.
        if parents and not any(")" in state for states in labels for state in states):
            for states, row in zip(product(*labels), rows, strict=True):
                yield f"  ({_words(states)}) {', '.join(map(repr, row.tolist()))};"
        else:
            yield f"  table {', '.join(map(repr, rows.T.ravel().tolist()))};"
        yield "}"


def _check_names(network: Network) -> None:
    """BIF has no escapes, and other readers drop its quotes before they split on punctuation."""
    lowered: dict[str, str] = {}
    for name, states in network.states.items():
        if not name.isprintable() or re.search(r'[ ",;|(){}]', name):
            raise BothwaysError(f"BIF cannot hold the variable name {name!r}; {_MEND}")
        if (twin := lowered.setdefault(name.lower(), name)) != name:
            raise BothwaysError(f"other programs would take {name!r} for {twin!r} in BIF; {_MEND}")
        for state in states:
            if not state.isprintable() or re.search(r'[",;{}]|^ | $|^$', state):
                raise BothwaysError(f"{name}: BIF cannot hold the state {state!r}; {_MEND}")


def _word(text: str) -> str:
    return text if _BARE.fullmatch(text) else f'"{text}"'


def _words(texts: Sequence[str]) -> str:
    return ", ".join(map(_word, texts))
