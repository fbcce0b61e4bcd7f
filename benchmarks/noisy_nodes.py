"""Time all the marginals of a noisy-OR's causes, given that the effect is on, beside pyAgrum.

Run ``python benchmarks/noisy_nodes.py`` with the ``benchmarks`` extra installed. Each time is the least CPU
time of a few runs on a network that is already built. pyAgrum gets its own compact node, and is not asked
about more causes than its full table could hold.
"""

import math
import time

import numpy as np
import pyagrum as gum

import bothways as bw

CAUSES = (5, 10, 15, 20, 60, 1000)
MOST_FOR_PYAGRUM = 20
LEAK, RUNS = 0.01, 3


def ours(priors, strengths):
    tables = {name: [1 - prior, prior] for name, prior in priors.items()}
    tables["effect"] = bw.noisy_or(strengths, leak=LEAK, on=1)
    network = bw.Network(dict.fromkeys(tables, ("0", "1")), {"effect": list(priors)}, tables)

    def marginals():
        posterior = bw.solve(network.given(effect="1")).posterior
        return [posterior[name]["1"] for name in priors]

    return marginals


def pyagrums(priors, strengths):
    bn = gum.BayesNet()
    bn.addNoisyORNet(gum.LabelizedVariable("effect", "", 2), LEAK)
    for (name, prior), strength in zip(priors.items(), strengths, strict=True):
        bn.cpt(bn.add(name, 2)).fillWith([1 - prior, prior])
        bn.addWeightedArc(name, "effect", strength)

    def marginals():
        engine = gum.LazyPropagation(bn)
        engine.setNumberOfThreads(1)
        engine.setEvidence({"effect": 1})
        engine.makeInference()
        return [engine.posterior(name)[1] for name in priors]

    return marginals


def timed(work):
    least = math.inf
    for _ in range(RUNS):
        start = time.process_time()
        answer = work()
        least = min(least, time.process_time() - start)
    return least, np.array(answer)


def main():
    for count in CAUSES:
        rng = np.random.default_rng(count)
        priors = {f"c{i}": rng.uniform(0.01, 0.1) for i in range(count)}
        strengths = rng.uniform(0.1, 0.9, count).tolist()
        seconds, answer = timed(ours(priors, strengths))
        line = f"{count:5} causes {1000 * seconds:8.2f} ms"
        if count <= MOST_FOR_PYAGRUM:
            peer_seconds, peer_answer = timed(pyagrums(priors, strengths))
            gap = np.abs(answer - peer_answer).max()
            line += f"   {peer_seconds / seconds:8.2f} times pyAgrum's speed; answers within {gap:.0e}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
