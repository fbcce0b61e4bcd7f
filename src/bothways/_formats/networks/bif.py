"""The Bayesian Interchange Format, as bnlearn, JavaBayes, aGrUM and pgmpy write it.

Reference: Cozman, "The Interchange Format for Bayesian Networks", version 0.15 (1998).
"""

import re
from collections.abc import Container, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from bothways._formats.errors import error_at, within
from bothways._formats.networks.draft import Draft, TableRow, parse_numbers
from bothways._formats.networks.scanner import Scanner
from bothways._problems.network import Network

# BIF has no evidence, so it is kept in properties of these names.
EVIDENCE, LIKELIHOOD = "bothways_evidence", "bothways_likelihood"

_COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
_STRING = r'"[^"\n]*+"'
_SPACE = rf"(?:\s++|{_COMMENT})*+"


def _until(stops: str, also: str = "") -> str:
    """Return a pattern that captures text up to any of ``stops``, outside strings and comments."""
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


class Statements(NamedTuple):
    """The statements in a probability block, with the probabilities still as words."""

    rows: list[tuple[str | None, list[str], int]]  # The labels (None for a default), the words and the line.
    tables: list[list[str]]


class PlainRows(NamedTuple):
    """A probability block with only plain rows, which are left as text until every variable is declared."""

    text: str
    line: int


def read(text: str) -> Network:
    """Return the network in the text of a BIF file, with any evidence that bothways saved in it."""
    scanner = Scanner(text, _GAP)
    draft = Draft()
    blocks: list[tuple[str, int, PlainRows | Statements]] = []
    evidence, likelihoods = {}, {}
    is_in_network = False  # One writer puts every other block between its braces.
    while is_in_network or not scanner.is_finished:
        if match := scanner.take(_PLAIN_VARIABLE):
            draft.declare(match[1], _split_states(match[1], match[2], match[3], scanner.line), scanner.line)
        elif match := scanner.take(_VARIABLE):
            name = _unquoted(_uncommented(match[1]))
            properties = _read_variable(scanner, draft, name)
            if properties.get(EVIDENCE):
                evidence[name] = properties[EVIDENCE]
            elif LIKELIHOOD in properties:
                likelihoods[name] = parse_numbers(properties[LIKELIHOOD].split(), scanner.line, name)
        elif match := scanner.take(_PROBABILITY):
            header, line = _uncommented(match[1]), scanner.line
            plain = scanner.take(_PLAIN_ROWS)
            body = PlainRows(plain[0], scanner.line) if plain else _read_statements(scanner, header)
            blocks.append((header, line, body))
        elif not is_in_network and scanner.take(_NETWORK):
            is_in_network = True
        elif is_in_network and scanner.take(_CLOSE):
            is_in_network = False
        elif not scanner.take(_PROPERTY):
            raise scanner.expected("a network, variable or probability block")
    for header, line, body in blocks:
        name, parents = _split_family(header, draft.states, line)
        _set_table(draft, name, parents, body, line)
    network = draft.build()
    with within(f"property {EVIDENCE}"):
        network = network.given(evidence)
    with within(f"property {LIKELIHOOD}"):
        return network.given_likelihood(likelihoods)


def _read_variable(scanner: Scanner, draft: Draft, name: str) -> dict[str, str]:
    """Declare a variable from the inside of its block, and return its properties."""
    line = scanner.line
    is_declared = False
    properties = {}
    while not scanner.take(_CLOSE):
        if match := scanner.take(_TYPE):
            draft.declare(name, _split_states(name, match[1], _uncommented(match[2]), scanner.line), line)
            is_declared = True
        elif match := scanner.take(_PROPERTY):
            key, _, value = match[1].partition("=")
            properties[key.strip()] = _unquoted(value)
        elif match := scanner.take(_OTHER_TYPE):
            raise error_at(scanner.line, name, f"is {match[1]}; only discrete variables can be read")
        else:
            raise scanner.expected("'type discrete [ n ] { states };', a property or '}'", name)
    if not is_declared:
        raise error_at(line, name, "has no states; add 'type discrete [ n ] { states };'")
    return properties


def _split_states(name: str, count: str, listed: str, line: int) -> list[str]:
    """Return the states in a list, or raise if there are not as many as ``count`` declares."""
    states = _split_names(listed, int(count))
    if len(states) != int(count):
        raise error_at(line, name, f"declares {count} states, but lists {len(states)}")
    return states


def _set_table(draft: Draft, name: str, parents: list[str], body: PlainRows | Statements, line: int) -> None:
    """Give a variable its parents, and the table in the body of its probability block."""
    if isinstance(body, PlainRows):
        if (table := _regular_table(body.text, draft.states, name, parents)) is not None:
            draft.tables[name] = table.reshape(draft.set_parents(name, parents, line))
            return
        body = _read_statements(Scanner(body.text, _GAP, body.line), name)
    rows, tables = body
    if not tables:
        labelled: list[TableRow] = []
        for labels, words, row_line in rows:
            states = None if labels is None else _split_names(labels, len(parents))
            labelled.append((states, words, row_line))
        draft.set_rows(name, parents, labelled, line)
    elif rows or len(tables) > 1:
        raise error_at(line, name, "has a table and more numbers besides; keep either one table or the rows")
    else:
        draft.set_flat_table(name, parents, tables[0], line, child_first=True)


def _regular_table(
    text: str, states: Mapping[str, Sequence[str]], name: str, parents: list[str]
) -> np.ndarray | None:
    """Return plain rows as an array shaped (parent states, state), reading a whole column at a time.

    Return None if any row is irregular. The slower reading, row by row, then says why.
    """
    words = text[:-1].replace(",", " ").replace("(", " ").replace(")", " ) ").replace(";", " ; ").split()
    row_count = text.count(";")
    closing = len(parents)  # A row's words are its labels, ")", its probabilities and ";".
    try:
        width = len(parents) + len(states[name]) + 2
        columns = [words[start::width] for start in range(width)]
        if columns[closing] != [")"] * row_count or columns[-1] != [";"] * row_count:
            return None
        row_labels = zip(*columns[:closing], strict=True)
        rows = dict(zip(row_labels, range(row_count), strict=True))
        order = [rows[labels] for labels in product(*[states[parent] for parent in parents])]
        if len(order) != row_count:
            return None
        return np.array(columns[closing + 1 : -1], float).T.take(order, 0)
    except (KeyError, ValueError):
        return None


def _read_statements(scanner: Scanner, header: str) -> Statements:
    """Return the rows and the whole tables in a probability block, and move past its closing brace."""
    name = header.partition("|")[0].strip()
    rows, tables = [], []
    while True:
        if match := scanner.take(_ROW):
            labels, keyword, values = match.groups()
            words = _uncommented(values).replace(",", " ").split()
            if keyword and keyword.lower() == "table":
                tables.append(words)
            else:
                rows.append((None if labels is None else _uncommented(labels), words, scanner.line))
        elif scanner.take(_CLOSE):
            return Statements(rows, tables)
        elif match := scanner.take(_PROPERTY):
            if function := _FUNCTION.fullmatch(match[1]):
                message = f"its table is given as the function {function[1]!r} (noisy-MAX), with rows missing"
                raise error_at(scanner.line, name, f"{message}; export full tables")
        else:
            raise scanner.expected("a row or table that ends in ';', or '}'", name)


def _split_family(header: str, declared: Container[str], line: int) -> tuple[str, list[str]]:
    """Return the variable and the parents in ``A | B, C``. The bar is optional; names may hold spaces."""
    before = _BEFORE_BAR.match(header)
    assert before
    parts = before[0].strip(), header[before.end() + 1 :].strip()
    first, rest = [[part] if part in declared else _split_names(part) for part in parts]
    if not first or (rest and len(first) > 1):
        raise error_at(line, f"probability ({header}) must name one variable, then its parents")
    return first[0], first[1:] + rest


def _split_names(text: str, count: int = 0) -> list[str]:
    """Return the names in a list, whose commas and quotes are optional. ``count`` is how many are due."""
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
