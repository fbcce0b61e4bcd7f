"""The Hugin NET language, as Hugin, SamIam, bnlearn and pgmpy write it.

Tables run with the first parent slowest and the variable fastest.
"""

import re
from itertools import pairwise

from bothways._formats.errors import error_at
from bothways._formats.networks.draft import Draft
from bothways._formats.networks.scanner import Scanner
from bothways._problems.network import Network

_COMMENT = r"%[^\n]*+"
_STRING = r'"(?:[^"\\]++|\\(?s:.))*+"'
_SPACE = rf"(?:\s++|{_COMMENT})*+"
_NAME = r'[^\s%"(){}|=;]++'
_GAP = re.compile(rf"(?:[\s;]++|{_COMMENT})*+")
_NET = re.compile(rf"net{_SPACE}\{{")
_CLASS = re.compile(rf"class\s++{_NAME}{_SPACE}\{{")
_NODE = re.compile(rf"(?:discrete\s++)?node\s++({_NAME}){_SPACE}\{{")
_OTHER_NODE = re.compile(
    rf"(?:discrete\s++)?(continuous|decision|utility|function|instance|temporal)\s++(?:node\s++)?+({_NAME})"
)
_POTENTIAL = re.compile(rf"potential{_SPACE}\(((?:[^(){{}}%]++|{_COMMENT})*+)\){_SPACE}\{{")
_ATTRIBUTE = re.compile(rf'({_NAME}){_SPACE}=((?:[^;"%{{}}]++|{_STRING}|{_COMMENT})*+)(?:;|(?=\}}))')
_CLOSE = re.compile(r"\}")
_WORD = re.compile(rf'{_COMMENT}|({_STRING}|[^\s%"(),]++)')


def read(text: str) -> Network:
    """Return the network in the text of a NET file."""
    scanner = Scanner(text, _GAP)
    draft = Draft()
    potentials = []
    is_in_class = bool(scanner.take(_CLASS))
    while not (scanner.take(_CLOSE) if is_in_class else scanner.is_finished):
        if match := scanner.take(_NODE):
            line = scanner.line
            draft.declare(match[1], _states(_read_attributes(scanner, match[1])), line)
        elif match := scanner.take(_POTENTIAL):
            line = scanner.line
            before, _, after = re.sub(_COMMENT, "", match[1]).partition("|")
            if len(names := _words(before)) != 1:
                raise error_at(line, f"potential ({before.strip()}) must name one variable before the bar")
            potentials.append((names[0], _words(after), _read_attributes(scanner, names[0]), line))
        elif scanner.take(_NET):
            _read_attributes(scanner, "")
        elif is_in_class and scanner.take(_ATTRIBUTE):
            continue
        elif match := scanner.take(_OTHER_NODE):
            raise error_at(
                scanner.line, match[2], f"{match[1]} nodes cannot be read, only discrete chance nodes"
            )
        else:
            raise scanner.expected("a net, node or potential block")
    if not scanner.is_finished:
        raise scanner.expected("the end, since a file may hold one class")
    for name, parents, attributes, line in potentials:
        if "data" not in attributes:
            cause = "an expression (model_data) in place of data" if "model_data" in attributes else "no data"
            raise error_at(line, name, f"the potential has {cause}; save the network with its tables filled")
        if "normal" in attributes["data"]:
            raise error_at(line, name, "normal(...) is continuous; only discrete tables can be read")
        draft.set_flat_table(name, parents, attributes["data"], line)
    return draft.build()


def _read_attributes(scanner: Scanner, name: str) -> dict[str, list[str]]:
    """Return the words of each attribute in a block, and move past its closing brace."""
    attributes = {}
    while not scanner.take(_CLOSE):
        if not (match := scanner.take(_ATTRIBUTE)):
            raise scanner.expected("'name = value;' or '}'", name)
        if match[1] in ("states", "data") and match[1] in attributes:
            raise error_at(scanner.line, name, f"{match[1]} is given twice")
        attributes[match[1]] = _words(match[2])
        if match[1] in ("states", "data") and "=" in re.sub(f"{_STRING}|{_COMMENT}", "", match[2]):
            raise error_at(scanner.line, name, f"{match[1]} lacks its ';'")
    return attributes


def _words(text: str) -> list[str]:
    """Return the words and the unquoted strings in some text, without parentheses and comments."""
    words = filter(None, _WORD.findall(text))
    return [re.sub(r'\\(["\\])', r"\1", word[1:-1]) if word[0] == '"' else word for word in words]


def _states(attributes: dict[str, list[str]]) -> list[str]:
    """Return a node's labels or, where a numbered or interval node leaves them blank, its values."""
    states, values = attributes.get("states", []), attributes.get("state_values", [])
    if any(states) or not values:
        return states
    if attributes.get("subtype") == ["interval"]:
        return [f"{low} - {high}" for low, high in pairwise(values)]
    return values
