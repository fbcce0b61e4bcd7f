"""XMLBIF. Version 0.3 runs a table with the variable fastest, and 0.2 with the variable slowest."""

from bothways._formats.networks.draft import Draft, Row, fault
from bothways._formats.networks.xml_tree import Element
from bothways._problems.network import Network


def read(root: Element) -> Network:
    """The network under a ``BIF`` element, or a bare ``NETWORK``."""
    version = root.attributes.get("version", "").strip()
    if version not in ("", "0.2", "0.20", "0.3", "0.30"):
        raise fault(root.line, f"XMLBIF {version} cannot be read, only 0.2 and 0.3")
    body, draft = root if root.tag == "network" else root.one("network"), Draft()
    for variable in body.all("variable"):
        name = variable.one("name").text
        for kind in (variable.attributes.get("type", "nature"), *(tag.text for tag in variable.all("type"))):
            if kind.lower() not in ("nature", "discrete", "chance"):
                raise fault(variable.line, name, f"{kind} nodes cannot be read, only discrete chance nodes")
        draft.declare(name, [state.text for state in variable.all("outcome", "value")], variable.line)
    for block in body.all("definition", "probability"):
        name = block.one("for").text
        parents = [given.text for given in block.all("given")]
        if entries := block.all("entry", "default"):
            if block.all("table"):
                raise fault(block.line, name, "has both a table and entries; keep one or the other")
            draft.labelled(name, parents, [_row(entry, name) for entry in entries], block.line)
        else:
            table = block.one("table", name)
            old = version.startswith("0.2") if version else block.tag == "probability"
            draft.flat(name, parents, table.text.split(), table.line, child_first=old)
    return draft.network()


def _row(entry: Element, name: str) -> Row:
    labels = [value.text for value in entry.all("value")] if entry.tag == "entry" else None
    return labels, entry.one("table", name).text.split(), entry.line
