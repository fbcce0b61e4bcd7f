"""Time exact inference beside pyAgrum and pgmpy, on the networks that pgmpy ships.

Run ``python benchmarks/exact_networks.py [NAME ...]`` on Linux with the ``benchmarks`` extra installed.
The task is every posterior marginal, on one thread, from a loaded network: engine construction counts and
nothing is cached. Each network has two cases, up to 10 observed leaves and a quarter of all variables
observed. Each program runs in a process of its own, and its answer must match ours. Times are the least
CPU time of several runs, pyAgrum's is that of its faster engine, and a ratio above 1 favours bothways.

``--limits`` reports instead the time and memory of all our answers, long chains and a refused grid.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import math
import multiprocessing
import resource
import signal
import time
import tracemalloc
from functools import partial
from statistics import geometric_mean

import networkx as nx
import numpy as np
import pyagrum
from bnlearn_cases import cases, parser_for
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork

import bothways as bw

PEER_BYTES = 4 * 10**9
ROUNDS = 3


def with_bothways(network, evidence, hidden):
    def marginals():
        posterior = bw.solve(network.given(evidence)).posterior
        return [posterior[name] for name in hidden]

    return marginals, lambda row: list(row.values())


def with_pyagrum(engine, network, evidence, hidden):
    # Its file readers round to single precision, so the tables go in through its API.
    model = pyagrum.BayesNet()
    for name, states in network.states.items():
        model.add(pyagrum.LabelizedVariable(name, name, len(states)))
    for name, parents in network.parents.items():
        for parent in reversed(parents):
            model.addArc(parent, name)
        model.cpt(name).fillWith(network.tables[name].ravel().tolist())
    indices = {name: network.states[name].index(state) for name, state in evidence.items()}
    pyagrum.setNumberOfThreads(1)

    def marginals():
        inference = engine(model)
        inference.setEvidence(indices)
        inference.makeInference()
        return [inference.posterior(name) for name in hidden]

    return marginals, lambda row: row.tolist()


def with_pgmpy(network, evidence, hidden):
    model = DiscreteBayesianNetwork()
    model.add_nodes_from(network.variables)
    model.add_edges_from(network.graph.edges)
    for name, table in network.tables.items():
        *rows, size = table.shape
        model.add_cpds(TabularCPD(name, size, table.reshape(-1, size).T, list(network.parents[name]), rows))
    indices = {name: network.states[name].index(state) for name, state in evidence.items()}

    def marginals():
        inference = VariableElimination(model)
        return [inference.query([name], indices, show_progress=False) for name in hidden]

    return marginals, lambda row: row.values


PROGRAMS = {
    "bothways": with_bothways,
    "lazy": partial(with_pyagrum, pyagrum.LazyPropagation),
    "shafer": partial(with_pyagrum, pyagrum.ShaferShenoyInference),
    "pgmpy": with_pgmpy,
}


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def run_limited(program, network, evidence, limit, pipe):
    resource.setrlimit(resource.RLIMIT_AS, (PEER_BYTES, PEER_BYTES))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # A peer out of memory says so at length.
    marginals, numbers = program(network, evidence, [n for n in network.variables if n not in evidence])
    signal.alarm(limit)  # A timer on CPU time would coarsen the CPU clock.
    seconds, rows = timed(marginals)
    signal.alarm(0)
    again = [timed(marginals)[0] for _ in range(min(int(0.3 / seconds), 50))]
    pipe.send((min([seconds, *again]), np.concatenate([numbers(row) for row in rows])))


def measure(program, network, evidence, limit):
    """The least time and the marginals; infinity and None if the program fails or passes a limit."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    job = (program, network, evidence, limit, theirs)
    process = multiprocessing.get_context("fork").Process(target=run_limited, args=job)
    process.start()
    theirs.close()
    try:
        return ours.recv()
    except EOFError:
        return math.inf, None
    finally:
        process.join()


def race(network, evidence, limit):
    best, answers = {}, {}
    for _ in range(ROUNDS):
        for name, program in PROGRAMS.items():
            # Further rounds go only to the programs whose time can decide the ratio to pyAgrum.
            rival = min(best.get("lazy", 0), best.get("shafer", 0))
            if name not in best or name == "bothways" or (name != "pgmpy" and best[name] < 1.5 * rival):
                seconds, answers[name] = measure(program, network, evidence, limit)
                best[name] = min(seconds, best.get(name, math.inf))
    for name, answer in answers.items():
        if answer is not None:
            np.testing.assert_allclose(answer, answers["bothways"], rtol=0, atol=1e-9, err_msg=name)
    return best["bothways"], min(best["lazy"], best["shafer"]), best["pgmpy"]


def speed(chosen, limit):
    print(f"{'case':20}{'bothways ms':>13}{'pyAgrum ms':>13}{'ratio':>8}{'pgmpy ms':>13}{'ratio':>8}")
    times = []
    for label, _, network, evidence in chosen:
        ours, *peers = race(network, evidence, limit)
        times.append((ours, *peers))
        cells = [
            f"{t * 1e3:13.2f}{t / ours:8.1f}" if t < math.inf else f"{'unfinished':>13}{'':8}" for t in peers
        ]
        print(f"{label:20}{ours * 1e3:13.2f}{''.join(cells)}", flush=True)
    for title, column, floor in [("pyAgrum", 1, 0), ("pyAgrum over 100 ms", 1, 0.1), ("pgmpy", 2, 0)]:
        if ratios := [row[column] / row[0] for row in times if floor < row[column] < math.inf]:
            mean = geometric_mean(ratios)
            print(f"{title}: {len(ratios)} cases, geometric mean {mean:.2f}, lowest {min(ratios):.2f}")


def every_answer(network):
    exact = bw.solve(network)
    return exact.posterior, exact.log_evidence, exact.map


def edge_joints(network):
    return bw.solve(network)._pair_joints(network.graph.edges)


def cost(work, network):
    seconds, _ = timed(partial(work, network))
    tracemalloc.start()
    work(network)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:12.2f}{peak / 1e6:8.0f}"


def binary_network(graph):
    rng = np.random.default_rng(0)
    parents = {str(node): [str(parent) for parent in graph.pred[node]] for node in graph}
    tables = {name: rng.dirichlet([1, 1], size=[2] * len(listed)) for name, listed in parents.items()}
    return bw.Network(dict.fromkeys(parents, ("a", "b")), parents, tables)


def limits(chosen):
    print(f"{'case':20}{'answers s':>12}{'MB':>8}{'edges s':>12}{'MB':>8}")
    for label, _, network, evidence in chosen:
        print(
            f"{label:20}"
            + "".join(cost(work, network.given(evidence)) for work in (every_answer, edge_joints))
        )
    for length in (5_000, 50_000):
        graph = nx.path_graph(length, nx.DiGraph)
        graph.add_edges_from((step, f"seen {step}") for step in range(length))
        chain = binary_network(graph).given({f"seen {step}": "a" for step in range(length)})
        print(f"{f'chain of {length}':20}{cost(every_answer, chain)}")
    grid = binary_network(nx.DiGraph(list(nx.grid_2d_graph(30, 30).edges)))
    start = time.process_time()
    try:
        every_answer(grid)
    except bw.TooLarge as refusal:
        print(f"30 x 30 grid, after {time.process_time() - start:.2f} s: {refusal}")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=int, default=20, help="the time allowed for one answer")
    parser.add_argument("--limits", action="store_true")
    options = parser.parse_args()
    chosen = cases(options.names, options.cases)
    limits(chosen) if options.limits else speed(chosen, options.seconds)
