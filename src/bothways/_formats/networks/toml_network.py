"""Networks in TOML model files. A row's dotted key holds its parent states: ``table.yes.no = [0.9, 0.1]``.

Format 2 adds ``noisy_max``, a table in its compact form. A network with none is still written as format 1.
"""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError, listing, unknown
from bothways._formats.errors import error_at, within
from bothways._formats.networks.draft import Draft, TableRow
from bothways._problems.network import Network
from bothways._problems.noisy import NoisyMax
from bothways._problems.observations import as_states
from bothways._problems.structure import VariableError
from bothways._problems.tables import checked_table

FIRST_FORMAT = 1
NEWEST_FORMAT = 2
_HEADER = re.compile(r"""[ \t]*\[[ \t]*["']?(?:variables|evidence|likelihoods)\b""")


def read(document: Mapping[str, Any], text: str) -> Network:
    """Return the network in a parsed model file. The file's ``text`` serves to find line numbers."""
    _check_keys(document, ["variables", "evidence", "likelihoods", "kind", "format"], 0, "")
    variables = document.get("variables")
    if not isinstance(variables, dict):
        raise BothwaysError("a network needs a [variables.NAME] section for each variable")
    lines = _header_lines(text)
    draft = Draft()
    for name, section in variables.items():
        line = lines.get(("variables", name), 0)
        if not isinstance(section, dict):
            raise error_at(
                line, name, f"must be a section, [variables.{_key(name)}], with states and a table"
            )
        _check_keys(section, ["states", "parents", "table", "noisy_max"], line, name)
        draft.declare(name, _labels(section, "states", line, name), line)
    for name, section in variables.items():
        line = draft.lines[name]
        parents = _labels(section, "parents", line, name)
        if "table" in section and "noisy_max" in section:
            raise error_at(line, name, "has both a table and noisy_max; keep one")
        if "noisy_max" in section:
            draft.set_parents(name, parents, line, is_compact=True)
            draft.tables[name] = _read_noisy_max(section["noisy_max"], draft, name)
        elif "table" in section:
            draft.set_rows(name, parents, _table_rows(section["table"], parents, line, name), line)
        else:
            raise error_at(line, name, "has no table; give one")
    return _with_evidence(draft.build(), document, lines)


def _with_evidence(
    network: Network, document: Mapping[str, Any], lines: Mapping[tuple[str, ...], int]
) -> Network:
    """Return the network, given what the sections ``[evidence]`` and ``[likelihoods]`` hold."""
    evidence, likelihoods = document.get("evidence", {}), document.get("likelihoods", {})
    if not isinstance(evidence, dict):
        raise BothwaysError('evidence must be a section, [evidence], with lines such as Alarm = "yes"')
    with within(error_at(lines.get(("evidence",), 0), "evidence")):
        network = network.given({name: _observation(value, name) for name, value in evidence.items()})
    with within(error_at(lines.get(("likelihoods",), 0), "likelihoods")):
        if not isinstance(likelihoods, dict):
            raise BothwaysError("must be a section, with lines such as Xray = { yes = 0.8, no = 0.1 }")
        if twice := evidence.keys() & likelihoods.keys():
            raise BothwaysError(f"{listing(sorted(twice))} is under [evidence] too; keep one")
        return network.given_likelihood(likelihoods)


def write(network: Network) -> Iterator[str]:
    """Yield the lines of a model file that reads back as the same network."""
    has_noisy = any(isinstance(table, NoisyMax) for table in network.tables.values())
    yield from ('kind = "network"', f"format = {NEWEST_FORMAT if has_noisy else FIRST_FORMAT}")
    for name, table in network.tables.items():
        parents = network.parents[name]
        yield from ("", f"[variables.{_key(name)}]", f"states = {_array(network.states[name])}")
        if parents:
            yield f"parents = {_array(parents)}"
        if isinstance(table, NoisyMax):
            yield from _noisy_lines(table, network, name)
            continue
        keys = product(["table"], *(map(_key, network.states[parent]) for parent in parents))
        for key, row in zip(keys, table.reshape(-1, table.shape[-1]), strict=True):
            yield f"{'.'.join(key)} = {row.tolist()}"
    yield from _evidence_lines(network)


def _evidence_lines(network: Network) -> Iterator[str]:
    """Yield the sections ``[evidence]`` and ``[likelihoods]``, each only if it has entries."""
    evidence = [f"{_key(name)} = {_string(state)}" for name, state in network.evidence.items()]
    likelihoods = []
    for name, weights in network.likelihoods.items():
        if chosen := as_states(weights, network.states[name]):
            evidence.append(f"{_key(name)} = {_array(chosen)}")
        else:
            pairs = zip(network.states[name], weights, strict=True)
            cells = (f"{_key(state)} = {weight!r}" for state, weight in pairs)
            likelihoods.append(f"{_key(name)} = {{ {', '.join(cells)} }}")
    for section, lines in (("[evidence]", evidence), ("[likelihoods]", likelihoods)):
        if lines:
            yield from ("", section, *lines)


def _read_noisy_max(section: Any, draft: Draft, name: str) -> NoisyMax:
    """Return the table in a variable's ``noisy_max``: its state ``off``, the ``leak`` and the ``causes``."""
    line, parents, labels = draft.lines[name], draft.parents[name], draft.states[name]

    def values_at(value: Any, keys: Sequence[str], place: str) -> list[Any]:
        """Return the values of a TOML table, which must have just these keys."""
        if not isinstance(value, dict):
            raise error_at(line, name, f"{place} must have the keys {listing(keys)}")
        _check_keys(value, keys, line, f"{name}: {place}")
        if missing := [key for key in keys if key not in value]:
            raise error_at(line, name, f"{place}.{_key(missing[0])} is missing")
        return [value[key] for key in keys]

    def probabilities(value: Any, place: str) -> np.ndarray:
        """Return a list of probabilities, one for each of the variable's states."""
        if not _is_number_list(value) or len(value) != len(labels):
            raise error_at(line, name, f"{place} must be a list of {len(labels)} numbers, one for each state")
        where = f"{name}: {place}"
        try:
            return checked_table(where, value, {where: tuple(labels)}, {where: ()})
        except VariableError as error:
            raise error_at(line, error) from None

    off, leak, by_parent = values_at(section, ["off", "leak", "causes"], "noisy_max")
    off = _label(off, line, name)
    if off not in (labels[0], labels[-1]):
        raise error_at(line, name, f"noisy_max.off must be the first state or the last, not {off!r}")
    causes = []
    for parent, by_state in zip(parents, values_at(by_parent, parents, "noisy_max.causes"), strict=True):
        place = f"noisy_max.causes.{_key(parent)}"
        states = draft.states[parent]
        rows = zip(states, values_at(by_state, states, place), strict=True)
        causes.append(np.array([probabilities(row, f"{place}.{_key(state)}") for state, row in rows]))
    return NoisyMax(tuple(causes), probabilities(leak, "noisy_max.leak"), labels.index(off))


def _noisy_lines(table: NoisyMax, network: Network, name: str) -> Iterator[str]:
    yield f"noisy_max.off = {_string(network.states[name][table.off])}"
    yield f"noisy_max.leak = {table.leak.tolist()}"
    for parent, rows in zip(network.parents[name], table.causes, strict=True):
        for state, row in zip(network.states[parent], rows, strict=True):
            yield f"noisy_max.causes.{_key(parent)}.{_key(state)} = {row.tolist()}"


def _observation(value: Any, name: str) -> str | list[str]:
    """Return an entry of ``[evidence]`` as a state, or as a list of states of which one holds."""
    items = value if isinstance(value, list) else [value]
    if isinstance(value, dict) or (len(items) > 1 and any(isinstance(item, float) for item in items)):
        raise error_at(0, name, "give a state or a list of states, in quotes; numbers go under [likelihoods]")
    labels = [_label(item, 0, name) for item in items]
    return labels if isinstance(value, list) else labels[0]


def _check_keys(section: Mapping[str, Any], known: Sequence[str], line: int, name: str) -> None:
    for key in section:
        if key not in known:
            raise error_at(line, name, unknown("key", key, known))


def _header_lines(text: str) -> dict[tuple[str, ...], int]:
    """Return the line of each section, by its first two keys. tomllib keeps no line numbers."""
    lines: dict[tuple[str, ...], int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if _HEADER.match(line):
            with suppress(tomllib.TOMLDecodeError):  # It lay inside a string or an array.
                for section, inner in tomllib.loads(line).items():
                    lines.setdefault((section, *inner), number)
    return lines


def _labels(section: Mapping[str, Any], key: str, line: int, name: str) -> list[str]:
    """Return the list of names or states under a key, which is empty if the key is absent."""
    values = section.get(key, [])
    if not isinstance(values, list):
        raise error_at(line, name, f'give the {key} as a list, such as {key} = ["a", "b"]')
    return [_label(value, line, name) for value in values]


def _label(value: Any, line: int, name: str) -> str:
    """Return a name or a state as text. Integers and booleans keep their spelling; 0.10 would not."""
    if not isinstance(value, str | int):
        raise error_at(line, name, f"names and states are text, so put {value} in quotes")
    return value if isinstance(value, str) else str(value).lower()


def _table_rows(table: Any, parents: Sequence[str], line: int, name: str) -> Iterator[TableRow]:
    """Yield the rows of a table, which TOML holds as nested dicts with a level for each parent."""
    waiting: list[tuple[tuple[str, ...], Any]] = [((), table)]
    while waiting:
        labels, value = waiting.pop()
        if isinstance(value, dict) and len(labels) < len(parents):
            waiting += [((*labels, label), inner) for label, inner in reversed(value.items())]
        elif len(labels) == len(parents) and _is_number_list(value):
            yield labels, [repr(entry) for entry in value], line
        else:
            key = ".".join(["table", *map(_key, labels)])
            form = ".".join(["table", *(f"<state of {parent}>" for parent in parents)])
            hint = ""
            if isinstance(value, dict):
                hint = ", with quotes around a state that has a dot" if parents else ", or list the parents"
            raise error_at(line, name, f"{key} is not a row; write {form} = [one number per state]{hint}")


def _is_number_list(value: Any) -> bool:
    return isinstance(value, list) and all(type(entry) in (int, float) for entry in value)


def _string(text: str) -> str:
    # TOML's escapes are JSON's, except that TOML also forbids a bare DEL.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(text: str) -> str:
    """Return a name as a TOML key, in quotes if it needs them."""
    return text if re.fullmatch(r"[A-Za-z0-9_-]+", text) else _string(text)


def _array(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(_string, texts))}]"
