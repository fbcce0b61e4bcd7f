"""The Bayesian Interchange Format, as bnlearn, JavaBayes, aGrUM and pgmpy write it.

Reference: Cozman, "The Interchange Format for Bayesian Networks", version 0.15 (1998).
"""

import re
from collections.abc import Container, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from bothways._formats.networks.draft import Draft, Row, fault, numbers, within
from bothways._formats.networks.scanner import Scanner
from bothways._problems.network import Network

# BIF has no evidence, so it is kept in properties of these names.
EVIDENCE, LIKELIHOOD = "bothways_evidence", "bothways_likelihood"

_COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
_STRING = r'"[^"\n]*+"'
_SPACE = rf"(?:\s++|{_COMMENT})*+"


def _until(stops: str, also: str = "") -> str:
    """A pattern for text up to any of some characters, which do not count in strings or comments."""
    return rf'((?:[^{stops}"/]++|{_STRING}|{_COMMENT}|/(?![/*]){also})*+)'


_NAME = _until("{};")
_LABELS = _until("{};()", also=r'|\([^{};()"]*+\)')
_NUMBERS = _until("{};()")
_GAP = re.compile(rf"(?:[\s;]++|{_COMMENT})*+")
_NETWORK = re.compile(rf"network\b{_NAME}\{{", re.I)
_VARIABLE = re.compile(rf"variable\b{_NAME}\{{", re.I)
_DISCRETE = rf"type\b{_SPACE}discrete{_SPACE}\["
_TYPE = re.compile(rf"{_DISCRETE}{_SPACE}([0-9]{{1,18}}){_SPACE}\]{_SPACE}=?{_SPACE}\{{{_NAME}\}}", re.I)
_OTHER_TYPE = re.compile(rf"type\b{_SPACE}(?!discrete)(\w++)", re.I)
_PROBABILITY = re.compile(rf"probability{_SPACE}\({_LABELS}\){_SPACE}\{{", re.I)
_ROW = re.compile(rf"(?:\({_LABELS}\)|(?i:(table|default))\b){_NUMBERS}(?:;|(?=\}}))")
# A property runs to its semicolon. If that was forgotten, it must not swallow a statement on the next line.
_STATEMENT = (
    rf"(?:\([^()\n]*+\)|table|default)(?:{_SPACE}[0-9.][0-9.e+-]*+{_SPACE},?)++{_SPACE}[;}}]"
    rf"|{_DISCRETE}|property\b|(?:\}}{_SPACE}){{1,2}}+(?:(?:variable|probability|network)\b|\Z)"
)
_PROPERTY = re.compile(rf'property\b((?:[^;"\n]++|"(?:[^"\\\n]++|\\.)*+"|"|\n\s*+(?!{_STATEMENT}))*+)', re.I)
_FUNCTION = re.compile(r'[\s"]*+function\s++(noisy[\w-]*+|max|min|or|and|sum|plus)[\s"]*+', re.I)
# Most blocks have no quotes, comments or properties, and are taken whole. The other patterns read them too.
_PLAIN_VARIABLE = re.compile(
    r'variable ++([\w.-]++)\s*+\{\s*+type discrete *+\[ *+([0-9]{1,9}) *+\] *+\{([^{};"/]*+)\};\s*+\}'
)
_PLAIN_ROWS = re.compile(r'(?:\((?:[^{};()"/]++|/(?![/*]))*+\)[0-9., eE+-]*+;\s*+)++\}')
_CLOSE = re.compile(r"\}")
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|{_COMMENT}")
_ITEM = re.compile(r'"([^"]*)"|([^\s,"]+)')
_BEFORE_BAR = re.compile(rf'(?:{_STRING}|[^|"]++)*+')

Statements = tuple[list[tuple[str | None, list[str], int]], list[list[str]]]  # Rows, and whole tables.


class Plain(NamedTuple):
    """A block's rows, left as text until every variable is declared."""

    text: str
    line: int


def read(text: str) -> Network:
    """The network in a BIF file."""
    scanner, draft = Scanner(text, _GAP), Draft()
    blocks: list[tuple[str, int, Plain | Statements]] = []
    evidence, likelihoods = {}, {}
    inside_network = False  # One writer puts every other block between its braces.
    while inside_network or not scanner.finished:
        if match := scanner.take(_PLAIN_VARIABLE):
            draft.declare(match[1], _states(match[1], match[2], match[3], scanner.line), scanner.line)
        elif match := scanner.take(_VARIABLE):
            name = _unquoted(_uncommented(match[1]))
            properties = _variable(scanner, draft, name)
            if properties.get(EVIDENCE):
                evidence[name] = properties[EVIDENCE]
            elif LIKELIHOOD in properties:
                likelihoods[name] = numbers(properties[LIKELIHOOD].split(), scanner.line, name)
        elif match := scanner.take(_PROBABILITY):
            header, line = _uncommented(match[1]), scanner.line
            plain = scanner.take(_PLAIN_ROWS)
            body = Plain(plain[0], scanner.line) if plain else _statements(scanner, header)
            blocks.append((header, line, body))
        elif not inside_network and scanner.take(_NETWORK):
            inside_network = True
        elif inside_network and scanner.take(_CLOSE):
            inside_network = False
        elif not scanner.take(_PROPERTY):
            raise scanner.expected("a network, variable or probability block")
    for header, line, body in blocks:
        _table(draft, *_family(header, draft.states, line), body, line)
    network = draft.network()
    with within(f"property {EVIDENCE}"):
        network = network.given(evidence)
    with within(f"property {LIKELIHOOD}"):
        return network.given_likelihood(likelihoods)


def _variable(scanner: Scanner, draft: Draft, name: str) -> dict[str, str]:
    """Declare a variable from the inside of its block, and return its properties."""
    line, declared, properties = scanner.line, False, {}
    while not scanner.take(_CLOSE):
        if match := scanner.take(_TYPE):
            draft.declare(name, _states(name, match[1], _uncommented(match[2]), scanner.line), line)
            declared = True
        elif match := scanner.take(_PROPERTY):
            key, _, value = match[1].partition("=")
            properties[key.strip()] = _unquoted(value)
        elif match := scanner.take(_OTHER_TYPE):
            raise fault(scanner.line, name, f"is {match[1]}; only discrete variables can be read")
        else:
            raise scanner.expected("'type discrete [ n ] { states };', a property or '}'", name)
    if not declared:
        raise fault(line, name, "has no states; add 'type discrete [ n ] { states };'")
    return properties


def _states(name: str, count: str, listed: str, line: int) -> list[str]:
    states = _items(listed, int(count))
    if len(states) != int(count):
        raise fault(line, name, f"declares {count} states, but lists {len(states)}")
    return states


def _table(draft: Draft, name: str, parents: list[str], body: Plain | Statements, line: int) -> None:
    if isinstance(body, Plain):
        if (table := _by_columns(body.text, draft.states, name, parents)) is not None:
            draft.tables[name] = table.reshape(draft.family(name, parents, line))
            return
        body = _statements(Scanner(body.text, _GAP, body.line), name)
    rows, tables = body
    if not tables:
        labelled: list[Row] = [
            (None if labels is None else _items(labels, len(parents)), words, at)
            for labels, words, at in rows
        ]
        draft.labelled(name, parents, labelled, line)
    elif rows or len(tables) > 1:
        raise fault(line, name, "has a table and more numbers besides; keep either one table or the rows")
    else:
        draft.flat(name, parents, tables[0], line, child_first=True)


def _by_columns(
    text: str, states: Mapping[str, Sequence[str]], name: str, parents: list[str]
) -> np.ndarray | None:
    """Plain rows, read with no loop over them. None if any is irregular: reading one at a time says why."""
    words = text[:-1].replace(",", " ").replace("(", " ").replace(")", " ) ").replace(";", " ; ").split()
    count, labels = text.count(";"), len(parents)
    try:
        step = labels + len(states[name]) + 2
        columns = [words[start::step] for start in range(step)]
        if columns[labels] != [")"] * count or columns[-1] != [";"] * count:
            return None
        rows = dict(zip(zip(*columns[:labels], strict=True), range(count), strict=True))
        order = [rows[key] for key in product(*[states[parent] for parent in parents])]
        return np.array(columns[labels + 1 : -1], float).T.take(order, 0) if len(order) == count else None
    except (KeyError, ValueError):
        return None


def _statements(scanner: Scanner, header: str) -> Statements:
    """The rows and the whole tables inside a probability block."""
    rows, tables = [], []
    while True:
        if match := scanner.take(_ROW):
            labels, keyword, values = match.groups()
            words = _uncommented(values).replace(",", " ").split()
            if keyword and keyword.lower() == "table":
                tables.append(words)
            else:
                rows.append((labels and _uncommented(labels), words, scanner.line))
        elif scanner.take(_CLOSE):
            return rows, tables
        elif not (match := scanner.take(_PROPERTY)):
            raise scanner.expected(
                "a row or table that ends in ';', or '}'", header.partition("|")[0].strip()
            )
        elif function := _FUNCTION.fullmatch(match[1]):
            message = f"its table is given as the function {function[1]!r} (noisy-MAX), with rows missing"
            raise fault(scanner.line, header.partition("|")[0].strip(), f"{message}; export full tables")


def _family(header: str, declared: Container[str], line: int) -> tuple[str, list[str]]:
    """A variable and its parents. The bar is optional, and bare names may hold spaces."""
    before = _BEFORE_BAR.match(header)
    assert before
    parts = before[0].strip(), header[before.end() + 1 :].strip()
    first, rest = [[part] if part in declared else _items(part) for part in parts]
    if not first or (rest and len(first) > 1):
        raise fault(line, f"probability ({header}) must name one variable, then its parents")
    return first[0], first[1:] + rest


def _items(text: str, count: int = 0) -> list[str]:
    """The names in a list, whose commas and quotes are optional. ``count`` is how many are due."""
    if '"' in text:
        return [quoted or bare for quoted, bare in _ITEM.findall(text)]
    if "," in text or count == 1:
        return [name for item in text.split(",") if (name := item.strip())]
    return text.split()


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if text[:1] == '"' == text[-1:] else text


def _uncommented(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text) if "/" in text else text
