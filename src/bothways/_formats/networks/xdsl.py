"""GeNIe's XDSL. Tables run with the first parent slowest and the variable fastest."""

import math
from itertools import islice

import numpy as np

from bothways._core.errors import unknown
from bothways._formats.networks.draft import Draft, fault, numbers
from bothways._formats.networks.xml_tree import Element
from bothways._problems.network import Network
from bothways._problems.noisy import NoisyMax
from bothways._problems.tables import ROW_TOLERANCE

_DYNAMIC = "a dynamic network cannot be read; unroll it in GeNIe first"
_KINDS = {"equation": "continuous (equation)", "mau": "utility", "noisyadder": "noisy-adder"}


def read(root: Element) -> Network:
    """The network under a ``smile`` element."""
    nodes, draft = root.one("nodes").children, Draft()
    for node in nodes:
        name = node.attributes.get("id", "")
        if "dynamic" in node.attributes:
            raise fault(node.line, name, _DYNAMIC)
        if node.tag not in ("cpt", "deterministic", "noisymax"):
            kind = _KINDS.get(node.tag, node.tag)
            raise fault(node.line, name, f"{kind} nodes cannot be read, only cpt, deterministic and noisymax")
        if not all(states := [state.attributes.get("id", "") for state in node.all("state")]):
            raise fault(node.line, name, "a state has no id")
        draft.declare(name, states, node.line)
    for section in root.all("dynamic"):
        if section.children:
            raise fault(section.line, _DYNAMIC)
    for node in nodes:
        name = node.attributes["id"]
        parents = node.one("parents", name).text.split() if node.all("parents") else []
        if node.tag == "deterministic":
            _deterministic(draft, name, parents, node.one("resultingstates", name))
        elif node.tag == "noisymax":
            _noisy_max(draft, name, parents, node)
        else:
            table = node.one("probabilities", name)
            draft.flat(name, parents, table.text.split(), table.line)
    return draft.network()


def _deterministic(draft: Draft, name: str, parents: list[str], results: Element) -> None:
    shape = draft.family(name, parents, results.line)
    states, rows = results.text.split(), math.prod(shape[:-1])
    if len(states) != rows:
        raise fault(results.line, name, f"has {len(states)} resulting states, but needs {rows}")
    index = {state: i for i, state in enumerate(draft.states[name])}
    for state in states:
        if state not in index:
            raise fault(results.line, unknown("state", state, index, where=name))
    chosen = np.array([index[state] for state in states])
    draft.tables[name] = (chosen[:, None] == np.arange(shape[-1])).reshape(shape)


def _noisy_max(draft: Draft, name: str, parents: list[str], node: Element) -> None:
    """``strengths`` lists each parent's states by index, strongest first. ``parameters`` has a law of the
    node for each entry of that list, and then the leak. The node's last state is "off"."""
    parameters = node.one("parameters", name)
    *sizes, levels = draft.family(name, parents, line := parameters.line, is_compact=True)
    laws = numbers(parameters.text.split(), line, name)
    if len(laws) != (sum(sizes) + 1) * levels:
        need = f"{levels} for each of the {sum(sizes)} states of its parents, and for the leak"
        raise fault(line, name, f"the noisy-MAX node has {len(laws)} parameters, but needs {need}")
    laws = laws.reshape(-1, levels)
    if not (sound := (laws >= 0).all(axis=1) & (np.abs(laws.sum(axis=1) - 1) <= ROW_TOLERANCE)).all():
        row = " ".join(f"{chance:g}" for chance in laws[sound.argmin()])
        raise fault(line, name, f"the noisy-MAX parameters {row} must be probabilities that sum to 1")
    *causes, (leak,) = np.split(laws / laws.sum(axis=1, keepdims=True), np.cumsum(sizes, dtype=int))
    for i, order in enumerate(_strengths(node, name, sizes)):
        # GeNIe fixes this row, so any other means that the file is laid out in some other way.
        if causes[i][-1, :-1].any():
            weakest = f"{parents[i]}={draft.states[parents[i]][order[-1]]}"
            message = f"the noisy-MAX parameters of {weakest}, the weakest state, must be 0 but for a last 1"
            raise fault(line, name, message)
        causes[i] = causes[i][np.argsort(order)]
    draft.tables[name] = NoisyMax(tuple(causes), leak, off=levels - 1)


def _strengths(node: Element, name: str, sizes: list[int]) -> list[list[int]]:
    if not node.all("strengths"):
        return [list(range(size)) for size in sizes]
    strengths = node.one("strengths", name)
    words = iter(strengths.text.split())
    orders = [list(islice(words, size)) for size in sizes]
    if list(words) or any(
        set(o) != set(map(str, range(size))) for o, size in zip(orders, sizes, strict=True)
    ):
        raise fault(
            strengths.line, name, "the strengths must list each parent's states once, counting from 0"
        )
    return [list(map(int, order)) for order in orders]
