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
from bothways._formats.networks.draft import Draft, Row, fault, within
from bothways._problems.network import Network
from bothways._problems.noisy import NoisyMax
from bothways._problems.observations import as_states
from bothways._problems.structure import VariableError
from bothways._problems.tables import checked_table

FIRST_FORMAT, FORMAT = 1, 2
_HEADER = re.compile(r"""[ \t]*\[[ \t]*["']?(?:variables|evidence|likelihoods)\b""")


def read(document: Mapping[str, Any], text: str) -> Network:
    """The network in a parsed model file. The text serves to find line numbers."""
    _check_keys(document, ["variables", "evidence", "likelihoods", "kind", "format"], 0, "")
    variables = document.get("variables")
    if not isinstance(variables, dict):
        raise BothwaysError("a network needs a [variables.NAME] section for each variable")
    lines = _header_lines(text)
    draft = Draft()
    for name, section in variables.items():
        line = lines.get(("variables", name), 0)
        if not isinstance(section, dict):
            raise fault(line, name, f"must be a section, [variables.{_key(name)}], with states and a table")
        _check_keys(section, ["states", "parents", "table", "noisy_max"], line, name)
        draft.declare(name, _labels(section, "states", line, name), line)
    for name, section in variables.items():
        line = draft.lines[name]
        parents = _labels(section, "parents", line, name)
        if "table" in section and "noisy_max" in section:
            raise fault(line, name, "has both a table and noisy_max; keep one")
        if "noisy_max" in section:
            draft.family(name, parents, line, is_compact=True)
            draft.tables[name] = _noisy_max(section["noisy_max"], draft, name)
        elif "table" in section:
            draft.labelled(name, parents, _rows(section["table"], parents, line, name), line)
        else:
            raise fault(line, name, "has no table; give one")
    network = draft.network()
    evidence, likelihoods = document.get("evidence", {}), document.get("likelihoods", {})
    if not isinstance(evidence, dict):
        raise BothwaysError('evidence must be a section, [evidence], with lines such as Alarm = "yes"')
    with within(fault(lines.get(("evidence",), 0), "evidence")):
        network = network.given({name: _observation(value, name) for name, value in evidence.items()})
    with within(fault(lines.get(("likelihoods",), 0), "likelihoods")):
        if not isinstance(likelihoods, dict):
            raise BothwaysError("must be a section, with lines such as Xray = { yes = 0.8, no = 0.1 }")
        if twice := evidence.keys() & likelihoods.keys():
            raise BothwaysError(f"{listing(sorted(twice))} is under [evidence] too; keep one")
        return network.given_likelihood(likelihoods)


def write(network: Network) -> Iterator[str]:
    """The lines of a model file that reads back as the same network."""
    has_noisy = any(isinstance(table, NoisyMax) for table in network.tables.values())
    yield from ('kind = "network"', f"format = {FORMAT if has_noisy else FIRST_FORMAT}")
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
    evidence = [f"{_key(name)} = {_string(state)}" for name, state in network.evidence.items()]
    likelihoods = []
    for name, weights in network.likelihoods.items():
        if chosen := as_states(weights, network.states[name]):
            evidence.append(f"{_key(name)} = {_array(chosen)}")
        else:
            cells = (
                f"{_key(s)} = {weight!r}" for s, weight in zip(network.states[name], weights, strict=True)
            )
            likelihoods.append(f"{_key(name)} = {{ {', '.join(cells)} }}")
    for section, lines in (("[evidence]", evidence), ("[likelihoods]", likelihoods)):
        if lines:
            yield from ("", section, *lines)


def _noisy_max(section: Any, draft: Draft, name: str) -> NoisyMax:
    """Return the table in a variable's ``noisy_max``: its state ``off``, the ``leak`` and the ``causes``."""
    line, parents, labels = draft.lines[name], draft.parents[name], draft.states[name]

    def entries(value: Any, keys: Sequence[str], place: str) -> list[Any]:
        if not isinstance(value, dict):
            raise fault(line, name, f"{place} must have the keys {listing(keys)}")
        _check_keys(value, keys, line, f"{name}: {place}")
        if missing := [key for key in keys if key not in value]:
            raise fault(line, name, f"{place}.{_key(missing[0])} is missing")
        return [value[key] for key in keys]

    def law(value: Any, place: str) -> np.ndarray:
        is_row = isinstance(value, list) and all(type(entry) in (int, float) for entry in value)
        if not is_row or len(value) != len(labels):
            raise fault(line, name, f"{place} must be a list of {len(labels)} numbers, one for each state")
        where = f"{name}: {place}"
        try:
            return checked_table(where, value, {where: tuple(labels)}, {where: ()})
        except VariableError as error:
            raise fault(line, error) from None

    off, leak, listed = entries(section, ["off", "leak", "causes"], "noisy_max")
    if (off := _label(off, line, name)) not in (labels[0], labels[-1]):
        raise fault(line, name, f"noisy_max.off must be the first state or the last, not {off!r}")
    causes = []
    for parent, by_state in zip(parents, entries(listed, parents, "noisy_max.causes"), strict=True):
        place, states = f"noisy_max.causes.{_key(parent)}", draft.states[parent]
        rows = zip(states, entries(by_state, states, place), strict=True)
        causes.append(np.array([law(row, f"{place}.{_key(state)}") for state, row in rows]))
    return NoisyMax(tuple(causes), law(leak, "noisy_max.leak"), labels.index(off))


def _noisy_lines(table: NoisyMax, network: Network, name: str) -> Iterator[str]:
    yield f"noisy_max.off = {_string(network.states[name][table.off])}"
    yield f"noisy_max.leak = {table.leak.tolist()}"
    for parent, rows in zip(network.parents[name], table.causes, strict=True):
        for state, row in zip(network.states[parent], rows, strict=True):
            yield f"noisy_max.causes.{_key(parent)}.{_key(state)} = {row.tolist()}"


def _observation(value: Any, name: str) -> str | list[str]:
    """A state, or a list of states."""
    items = value if isinstance(value, list) else [value]
    if isinstance(value, dict) or (len(items) > 1 and any(isinstance(item, float) for item in items)):
        raise fault(0, name, "give a state or a list of states, in quotes; numbers go under [likelihoods]")
    return [_label(item, 0, name) for item in value] if isinstance(value, list) else _label(value, 0, name)


def _check_keys(section: Mapping[str, Any], known: Sequence[str], line: int, name: str) -> None:
    for key in section:
        if key not in known:
            raise fault(line, name, unknown("key", key, known))


def _header_lines(text: str) -> dict[tuple[str, ...], int]:
    """The line of each section, by its first two keys. tomllib keeps no lines."""
    lines: dict[tuple[str, ...], int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if _HEADER.match(line):
            with suppress(tomllib.TOMLDecodeError):  # It lay inside a string or an array.
                for section, inner in tomllib.loads(line).items():
                    lines.setdefault((section, *inner), number)
    return lines


def _labels(section: Mapping[str, Any], key: str, line: int, name: str) -> list[str]:
    values = section.get(key, [])
    if not isinstance(values, list):
        raise fault(line, name, f'give the {key} as a list, such as {key} = ["a", "b"]')
    return [_label(value, line, name) for value in values]


def _label(value: Any, line: int, name: str) -> str:
    """Text as it stands. Whole numbers and booleans keep their spelling; 0.10 would not."""
    if not isinstance(value, str | int):
        raise fault(line, name, f"names and states are text, so put {value} in quotes")
    return value if isinstance(value, str) else str(value).lower()


def _rows(table: Any, parents: Sequence[str], line: int, name: str) -> Iterator[Row]:
    waiting: list[tuple[tuple[str, ...], Any]] = [((), table)]
    while waiting:
        labels, value = waiting.pop()
        if isinstance(value, dict) and len(labels) < len(parents):
            waiting += [((*labels, label), inner) for label, inner in reversed(value.items())]
        elif (
            len(labels) == len(parents)
            and isinstance(value, list)
            and all(type(entry) in (int, float) for entry in value)
        ):
            yield labels, [repr(entry) for entry in value], line
        else:
            found = ".".join(["table", *map(_key, labels)])
            form = ".".join(["table", *(f"<state of {parent}>" for parent in parents)])
            hint = (
                ", with quotes around a state that has a dot" if isinstance(value, dict) and parents else ""
            )
            hint = hint or (", or list the parents" if isinstance(value, dict) else "")
            raise fault(line, name, f"{found} is not a row; write {form} = [one number per state]{hint}")


def _string(text: str) -> str:
    # TOML's escapes are JSON's, except that TOML also forbids a bare DEL.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z0-9_-]+", text) else _string(text)


def _array(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(_string, texts))}]"
