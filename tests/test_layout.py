"""Each class has a name of its own, and no layer reads another's private attributes.

A layer is a top folder, such as ``_exact``.
The source is read without types, so an attribute goes by its name alone: a read is at fault if some other
layer defines that name, and the reader's own layer does not.
"""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

import bothways

PACKAGE = Path(bothways.__file__).parent


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def defined_attributes(tree):
    """Yield the names of the methods and fields of classes, and of attributes that are assigned."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr
        elif isinstance(node, ast.ClassDef):
            for statement in node.body:
                if isinstance(statement, ast.FunctionDef):
                    yield statement.name
                elif isinstance(statement, ast.Assign | ast.AnnAssign):
                    for name in ast.walk(statement):
                        if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store):
                            yield name.id


def attribute_reads(tree):
    """Yield the line and the name of each attribute that is read, with a dot or by a literal name."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name, ctx=ast.Load()):
                yield node.lineno, name
            case ast.Call(func=ast.Name(id="getattr" | "hasattr"), args=[_, ast.Constant(str(name)), *_]):
                yield node.lineno, name


def reads_across_layers(package):
    """Return a sentence for each read of a private attribute that only other layers define."""
    trees = {
        path.relative_to(package): ast.parse(path.read_text(encoding="utf-8"))
        for path in sorted(package.rglob("*.py"))
    }
    owners = defaultdict(set)
    for path, tree in trees.items():
        for name in filter(is_private, defined_attributes(tree)):
            owners[name].add(path.parts[0])
    return [
        f"{path.as_posix()}:{line} reads {name} of {', '.join(sorted(owners[name]))}"
        for path, tree in trees.items()
        for line, name in attribute_reads(tree)
        if name in owners and path.parts[0] not in owners[name]
    ]


def test_no_layer_reads_the_private_attributes_of_another():
    assert (PACKAGE / "_problems" / "network.py").exists()
    assert reads_across_layers(PACKAGE) == []


@pytest.mark.parametrize("read", ["network._order", "getattr(network, '_order')"])
@pytest.mark.parametrize(
    "definition",
    ["_order: tuple", "_order = ()", "def _order(self): ...", "def __init__(self): self._order = ()"],
)
def test_a_planted_read_is_found_only_in_another_layer(tmp_path, definition, read):
    sources = {
        "_problems/network.py": f"class Network:\n    {definition}",
        "_problems/reader.py": read,
        "_exact/network/reader.py": read,
    }
    for name, source in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    assert reads_across_layers(tmp_path) == ["_exact/network/reader.py:1 reads _order of _problems"]


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(path.name)
    assert homes["Network"] == ["network.py"]
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
