"""GeNIe's XDSL. Tables run with the first parent slowest and the variable fastest."""

import math
from itertools import islice

import numpy as np

from bothways._core.errors import unknown
from bothways._formats.errors import error_at
from bothways._formats.networks.draft import Draft, parse_numbers
from bothways._formats.networks.xml_tree import Element
from bothways._problems.network import Network
from bothways._problems.noisy import NoisyMax
from bothways._problems.tables import ROW_TOLERANCE

_DYNAMIC_REFUSAL = "a dynamic network cannot be read; unroll it in GeNIe first"
_KIND_NAMES = {"equation": "continuous (equation)", "mau": "utility", "noisyadder": "noisy-adder"}


def read(root: Element) -> Network:
    """Return the network under a ``smile`` element."""
    nodes = root.one("nodes").children
    draft = Draft()
    for node in nodes:
        name = node.attributes.get("id", "")
        if "dynamic" in node.attributes:
            raise error_at(node.line, name, _DYNAMIC_REFUSAL)
        if node.tag not in ("cpt", "deterministic", "noisymax"):
            kind = _KIND_NAMES.get(node.tag, node.tag)
            raise error_at(
                node.line, name, f"{kind} nodes cannot be read, only cpt, deterministic and noisymax"
            )
        states = [state.attributes.get("id", "") for state in node.all("state")]
        if not all(states):
            raise error_at(node.line, name, "a state has no id")
        draft.declare(name, states, node.line)
    for section in root.all("dynamic"):
        if section.children:
            raise error_at(section.line, _DYNAMIC_REFUSAL)
    for node in nodes:
        name = node.attributes["id"]
        parents = node.one("parents", name).text.split() if node.all("parents") else []
        if node.tag == "deterministic":
            _set_deterministic(draft, name, parents, node.one("resultingstates", name))
        elif node.tag == "noisymax":
            _set_noisy_max(draft, name, parents, node)
        else:
            table = node.one("probabilities", name)
            draft.set_flat_table(name, parents, table.text.split(), table.line)
    return draft.build()


def _set_deterministic(draft: Draft, name: str, parents: list[str], results: Element) -> None:
    """Set a table of 0s and 1s, from the state that each combination of the parents results in."""
    shape = draft.set_parents(name, parents, results.line)
    states = results.text.split()
    rows = math.prod(shape[:-1])
    if len(states) != rows:
        raise error_at(results.line, name, f"has {len(states)} resulting states, but needs {rows}")
    index = {state: i for i, state in enumerate(draft.states[name])}
    for state in states:
        if state not in index:
            raise error_at(results.line, unknown("state", state, index, where=name))
    chosen = np.array([index[state] for state in states])
    draft.tables[name] = (chosen[:, None] == np.arange(shape[-1])).reshape(shape)


def _set_noisy_max(draft: Draft, name: str, parents: list[str], node: Element) -> None:
    """Set the compact table of a noisy-MAX node, whose last state is "off".

    ``strengths`` lists each parent's states by index, strongest first. ``parameters`` has a distribution of
    the node for each entry of that list, and then one for the leak.
    """
    parameters = node.one("parameters", name)
    line = parameters.line
    *sizes, levels = draft.set_parents(name, parents, line, is_compact=True)
    laws = parse_numbers(parameters.text.split(), line, name)
    if len(laws) != (sum(sizes) + 1) * levels:
        need = f"{levels} for each of the {sum(sizes)} states of its parents, and for the leak"
        raise error_at(line, name, f"the noisy-MAX node has {len(laws)} parameters, but needs {need}")
    laws = laws.reshape(-1, levels)
    is_valid = (laws >= 0).all(axis=1) & (np.abs(laws.sum(axis=1) - 1) <= ROW_TOLERANCE)
    if not is_valid.all():
        row = " ".join(f"{chance:g}" for chance in laws[is_valid.argmin()])
        raise error_at(line, name, f"the noisy-MAX parameters {row} must be probabilities that sum to 1")
    laws = laws / laws.sum(axis=1, keepdims=True)
    *causes, (leak,) = np.split(laws, np.cumsum(sizes, dtype=int))
    for i, order in enumerate(_strengths(node, name, sizes)):
        # GeNIe fixes this row, so any other means that the file is laid out in some other way.
        if causes[i][-1, :-1].any():
            weakest = f"{parents[i]}={draft.states[parents[i]][order[-1]]}"
            message = f"the noisy-MAX parameters of {weakest}, the weakest state, must be 0 but for a last 1"
            raise error_at(line, name, message)
        causes[i] = causes[i][np.argsort(order)]
    draft.tables[name] = NoisyMax(tuple(causes), leak, off=levels - 1)


def _strengths(node: Element, name: str, sizes: list[int]) -> list[list[int]]:
    """Return the indices of each parent's states, strongest first. By default they are in order."""
    if not node.all("strengths"):
        return [list(range(size)) for size in sizes]
    strengths = node.one("strengths", name)
    words = iter(strengths.text.split())
    orders = [list(islice(words, size)) for size in sizes]
    has_spare_words = bool(list(words))
    expected = [set(map(str, range(size))) for size in sizes]
    if has_spare_words or list(map(set, orders)) != expected:
        raise error_at(
            strengths.line, name, "the strengths must list each parent's states once, counting from 0"
        )
    return [list(map(int, order)) for order in orders]
