"""How fast the samplers mix, how fast Gibbs runs, and how near annealing comes to ln Z."""

import math
import time

import matplotlib.pyplot as plt
import numpy as np

from messagepassing import FactorGraph, Settings, generators
from messagepassing.elimination import exact
from messagepassing.sampling import Auxiliary, ChainFlipping, Gibbs, Swaps, SwendsenWang
from messagepassing.sampling.chains import autocorrelation_time, trace_r_hat
from messagepassing.sampling.methods import ais
from reports.figures import save_figure
from reports.tables import save_table

CHAINS, RECORDS = 4, 1500
LONGEST_STRIDE = 64  # sweeps between records
SIDE, NODES = 8, 12
AGREEMENTS = [0.2, 0.4, 0.6, 0.75, math.log(1 + math.sqrt(2)), 1.05, 1.3]
SHARPNESSES = [1, 2, 4, 8, 16, 32]


def measure(sampler, observe):
    """The longest autocorrelation time of the observed quantities, in sweeps.

    The stride grows until records are nearly independent, or the chains are given up as not mixed.
    """
    rng, stride = np.random.default_rng(0), 1
    states = [sampler.uniform_state(rng) for _ in range(CHAINS)]
    while True:
        traces = np.array(
            [[record(sampler, x, stride, rng, observe) for _ in range(RECORDS)] for x in states]
        )
        traces = traces[:, RECORDS // 5 :].transpose(2, 0, 1)
        longest = max(map(autocorrelation_time, traces))
        mixed = longest < RECORDS / 30 and max(map(trace_r_hat, traces)) < 1.05
        if mixed or stride == LONGEST_STRIDE:
            return {"sweeps": longest * stride, "mixed": mixed}
        stride *= 8


def record(sampler, state, stride, rng, observe):
    sampler.advance(state, np.ones(stride), rng)
    return observe(state)


def ising_rows():
    for agreement in AGREEMENTS:
        model = generators.grid(SIDE, coupling=agreement / 2, field=0, frustration=0, distribution="constant")
        graph = FactorGraph.of(model)[0]
        for name, sampler in {"Gibbs": Gibbs, "auxiliary": Auxiliary, "Swendsen-Wang": SwendsenWang}.items():
            figures = measure(sampler(graph), lambda x: (x.sum(), abs(2 * x.sum() - len(x))))
            yield {"model": "ising", "strength": agreement, "sampler": name, **figures}


def matching_rows():
    uniform = np.random.default_rng(1).random((NODES, NODES))
    for sharpness in SHARPNESSES:
        for name, sampler in {"chain flipping": ChainFlipping, "swaps": Swaps}.items():
            figures = measure(sampler.of(sharpness * uniform), np.copy)
            yield {"model": "matching", "strength": sharpness, "sampler": name, **figures}


def ring_rows():
    """Node u likes u and u + 1 alike, so the two best matchings differ in every match."""
    liked = np.eye(NODES // 2) + np.roll(np.eye(NODES // 2), 1, axis=1)
    for cost in [1, 2, 3, 4, 6, 8, 10]:
        for name, sampler in {"chain flipping": ChainFlipping, "swaps": Swaps}.items():
            yield {
                "model": "ring",
                "strength": cost,
                "sampler": name,
                **measure(sampler.of(cost * (1 - liked)), np.copy),
            }


def plot(rows):
    panels = {
        "ising": (f"Ising model, {SIDE}×{SIDE}", "coefficient of 1[xᵢ = xⱼ]"),
        "matching": (f"Matching, {NODES} nodes, random costs", "largest cost"),
        "ring": (f"Matching, ring of {NODES // 2}", "cost off the ring"),
    }
    figure, axes = plt.subplots(1, len(panels), figsize=(10, 3.3), sharey=True)
    for panel, (model, (title, label)) in zip(axes, panels.items(), strict=True):
        for name in dict.fromkeys(row["sampler"] for row in rows if row["model"] == model):
            own = [row for row in rows if (row["model"], row["sampler"]) == (model, name)]
            x, y, mixed = (np.array([row[key] for row in own]) for key in ("strength", "sweeps", "mixed"))
            [line] = panel.plot(x, y, "o-", label=name, markersize=4)
            panel.plot(x[~mixed], y[~mixed], "o", color=line.get_color(), markerfacecolor="white")
        panel.set(title=title, xlabel=label, yscale="log")
        panel.legend()
    axes[0].set_ylabel("autocorrelation time (sweeps)")
    save_figure(figure, "mixing")


def speed_rows():
    graph, rng = FactorGraph.of(generators.spin_glass(100))[0], np.random.default_rng(0)
    sampler = Gibbs(graph)
    state, started = sampler.uniform_state(rng), time.process_time()
    sampler.advance(state, np.ones(2000), rng)
    yield {
        "figure": "Gibbs, million updates a second",
        "value": 2000 * len(state) / 1e6 / (time.process_time() - started),
    }
    for seed in range(3):
        graph, started = FactorGraph.of(generators.spin_glass(10, seed=seed))[0], time.process_time()
        beliefs = ais(graph, Settings(seed=seed))
        yield {"figure": f"AIS {seed}, seconds", "value": time.process_time() - started}
        yield {"figure": f"AIS {seed}, error", "value": beliefs.log_z - exact(graph, Settings()).log_z}
        yield {"figure": f"AIS {seed}, standard error", "value": beliefs.residual}


def main():
    rows = [*ising_rows(), *matching_rows(), *ring_rows()]
    save_table(rows, "mixing")
    plot(rows)
    save_table(speed_rows(), "mixing-speed")


if __name__ == "__main__":
    main()
