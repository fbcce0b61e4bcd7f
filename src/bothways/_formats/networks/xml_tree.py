"""An XML parser that keeps line numbers, which ElementTree does not, and that refuses entities."""

import re
from dataclasses import dataclass, field
from typing import NoReturn
from xml.parsers import expat

from bothways._core.errors import BothwaysError
from bothways._formats.errors import error_at

_DECLARATION = re.compile(rb"\A(?:\xef\xbb\xbf)?(\s*+)(<\?xml\s[^>]*+>)", re.I)


@dataclass(slots=True)
class Element:
    """An element. Its tag and attribute names are in lower case, without a namespace."""

    tag: str
    attributes: dict[str, str]
    line: int
    children: list["Element"] = field(default_factory=list, repr=False)
    pieces: list[str] = field(default_factory=list, repr=False)

    @property
    def text(self) -> str:
        """The text directly inside, without padding."""
        return "".join(self.pieces).strip()

    def all(self, *tags: str) -> list["Element"]:
        """Return the children that have any of these tags."""
        return [child for child in self.children if child.tag in tags]

    def one(self, tag: str, variable: str = "") -> "Element":
        """Return the only child with this tag, or raise an error that names the ``variable``."""
        if len(matches := self.all(tag)) != 1:
            raise error_at(self.line, variable, f"<{self.tag}> needs one <{tag}>, but has {len(matches)}")
        return matches[0]


def parse(data: bytes) -> Element:
    """Return the root element of a file. The bytes are decoded as the XML declaration says."""
    parser = expat.ParserCreate()
    parser.buffer_text = parser.specified_attributes = True
    open_elements = [Element("", {}, 0)]

    def start(tag: str, attributes: dict[str, str]) -> None:
        lowered = {key.lower(): value for key, value in attributes.items()}
        element = Element(tag.rpartition(":")[2].lower(), lowered, parser.CurrentLineNumber)
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def refuse_entity(name: str, *_: object) -> NoReturn:
        message = f"uses the XML entity {name!r}; entities can expand without limit, so write its text out"
        raise error_at(parser.CurrentLineNumber, message)

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.CharacterDataHandler = lambda text: open_elements[-1].pieces.append(text)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        # XMLBIF 0.2 declares itself in capitals, and pasted files start with blank lines. XML forbids both.
        parser.Parse(_DECLARATION.sub(lambda match: match[2].lower() + match[1], data), True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        is_bad_token = error.code == expat.errors.codes[expat.errors.XML_ERROR_INVALID_TOKEN]
        hint = "; is it in the encoding that it declares (UTF-8 if none)?" if is_bad_token else ""
        raise error_at(error.lineno, f"is not valid XML: {cause}{hint}") from None
    except BothwaysError:
        raise
    except (LookupError, ValueError) as error:
        raise error_at(1, f"its encoding cannot be read ({error}); save it as UTF-8") from None
    return open_elements[0].children[0]
