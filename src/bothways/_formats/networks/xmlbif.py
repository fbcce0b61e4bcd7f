"""XMLBIF. Version 0.3 runs a table with the variable fastest, and 0.2 with the variable slowest."""

from bothways._formats.errors import error_at
from bothways._formats.networks.draft import Draft, TableRow
from bothways._formats.networks.xml_tree import Element
from bothways._problems.network import Network


def read(root: Element) -> Network:
    """Return the network under a ``BIF`` element, or under a bare ``NETWORK``."""
    version = root.attributes.get("version", "").strip()
    if version not in ("", "0.2", "0.20", "0.3", "0.30"):
        raise error_at(root.line, f"XMLBIF {version} cannot be read, only 0.2 and 0.3")
    body = root if root.tag == "network" else root.one("network")
    draft = Draft()
    for variable in body.all("variable"):
        name = variable.one("name").text
        kinds = [variable.attributes.get("type", "nature"), *(tag.text for tag in variable.all("type"))]
        for kind in kinds:
            if kind.lower() not in ("nature", "discrete", "chance"):
                raise error_at(
                    variable.line, name, f"{kind} nodes cannot be read, only discrete chance nodes"
                )
        draft.declare(name, [state.text for state in variable.all("outcome", "value")], variable.line)
    for block in body.all("definition", "probability"):
        name = block.one("for").text
        parents = [parent.text for parent in block.all("given")]
        if entries := block.all("entry", "default"):
            if block.all("table"):
                raise error_at(block.line, name, "has both a table and entries; keep one or the other")
            draft.set_rows(name, parents, [_row(entry, name) for entry in entries], block.line)
        else:
            table = block.one("table", name)
            is_old = version.startswith("0.2") if version else block.tag == "probability"
            draft.set_flat_table(name, parents, table.text.split(), table.line, child_first=is_old)
    return draft.build()


def _row(entry: Element, name: str) -> TableRow:
    """Return the row in an ``ENTRY`` element, or in a ``DEFAULT``."""
    labels = [value.text for value in entry.all("value")] if entry.tag == "entry" else None
    return labels, entry.one("table", name).text.split(), entry.line
