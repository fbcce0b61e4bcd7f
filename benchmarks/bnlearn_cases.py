"""The 24 bnlearn networks, as the pgmpy package ships them, with two sets of evidence each."""

import argparse
import json
from importlib.util import find_spec
from pathlib import Path

import networkx as nx
import numpy as np

import bothways as bw

SHIPPED = Path(find_spec("pgmpy").origin).parent / "utils" / "example_models"


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help="the networks to run; all by default")
    parser.add_argument(
        "--cases", type=Path, help='a folder of NAME.json: {"cases": [{"evidence": ...}, ...]}'
    )
    return parser


def drawn_evidence(network):
    """Up to 10 leaves, and a quarter of all variables, cut from one draw so that both are possible."""
    rng, draw = np.random.default_rng(0), {}
    for name in nx.topological_sort(network.graph):
        row = network.tables[name][tuple(draw[parent] for parent in network.parents[name])]
        draw[name] = rng.choice(len(row), p=row)
    names = rng.permutation(network.variables).tolist()
    leaves = [name for name in names if not network.graph.succ[name]]
    return [{n: network.states[n][draw[n]] for n in seen} for seen in (leaves[:10], names[: len(names) // 4])]


def cases(names, folder=None):
    """A label, the file, its network and the evidence, for each case."""
    for path in sorted(SHIPPED.glob("*.bif.gz")):
        name = path.name.removesuffix(".bif.gz")
        if name in names or not names:
            network = bw.load(path)
            both = drawn_evidence(network)
            if folder:
                listed = json.loads((folder / f"{name}.json").read_text())["cases"]
                both = [case["evidence"] for case in listed]
            for kind, evidence in zip(["leaves", "quarter"], both, strict=True):
                yield f"{name} {kind}", path, network, evidence
