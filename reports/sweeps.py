"""Time a sweep of belief propagation beside PGMax, and a grid of a million variables."""

import os
import time
import timeit
from collections.abc import Callable

import numpy as np

import messagepassing
from messagepassing import Model, generators
from reports.measuring import peak_kilobytes
from reports.tables import save_table

GRIDS = ((100, 2), (50, 16))  # side, states
FEW, OUR_MANY, PEER_MANY, TO_CONVERGE, REPEATS = 5, 205, 35, 100, 5
DAMPING = 0.5
Runner = Callable[[int], np.ndarray]  # sweeps → marginals


def ours(model: Model, schedule: str) -> Runner:
    def run(sweeps: int) -> np.ndarray:
        # Without damping the messages would reach their fixed point exactly, and stop early.
        options = {"schedule": schedule, "damping": 0.9}
        result = messagepassing.infer(model, "bp", iterations=sweeps, tolerance=0, **options)
        assert result.iterations == sweeps
        return result.beliefs.marginals

    return run


def pgmax(model: Model) -> Runner:
    import jax

    jax.config.update("jax_enable_x64", True)
    from pgmax import fgraph, fgroup, infer, vgroup

    graph, _ = messagepassing.FactorGraph.of(model)
    count, states = graph.layout.variable_count, int(model.cardinalities[0])
    variables = vgroup.NDVarArray(num_states=states, shape=(count,))
    peer = fgraph.FactorGraph(variable_groups=variables)
    scopes = [[variables[a], variables[b]] for a, b in graph.arcs[1].reshape(-1, 2).tolist()]
    tables = graph.theta[count * states :].reshape(-1, states, states)
    peer.add_factors(fgroup.PairwiseFactorGroup(variables_for_factors=scopes, log_potential_matrix=tables))
    solver = infer.build_inferer(peer.bp_state, backend="bp")
    start = solver.init(evidence_updates={variables: graph.unary.reshape(count, states)})
    sweep = jax.jit(solver.run, static_argnames=("num_iters", "damping", "temperature"))

    def run(sweeps: int) -> np.ndarray:
        arrays = sweep(start, num_iters=sweeps, damping=DAMPING, temperature=1.0)
        marginals = np.asarray(infer.get_marginals(solver.get_beliefs(arrays))[variables])
        assert marginals.dtype == np.float64
        return marginals.ravel()

    return run


def sweep_milliseconds(run: Runner, many: int) -> float:
    """The extra CPU time of more sweeps, which leaves out compilation, set-up and the beliefs."""

    def fastest(sweeps: int) -> float:
        return min(timeit.repeat(lambda: run(sweeps), number=1, repeat=REPEATS, timer=time.process_time))

    return 1e3 * (fastest(many) - fastest(FEW)) / (many - FEW)


def million() -> dict[str, object]:
    """This runs first, so that the process's peak memory is its own."""
    messagepassing.infer(generators.grid(30), "bp")
    started, cpu_started = time.perf_counter(), time.process_time()
    messagepassing.infer(generators.grid(1000), "bp", iterations=10)
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    return {
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
        "peak_megabytes": peak_kilobytes() / 1000,
    }


def compare(side: int, states: int) -> dict[str, object]:
    model = generators.grid(side, states=states, tables="random", coupling=0.5)
    peer = pgmax(model)
    theirs = sweep_milliseconds(peer, PEER_MANY)
    parallel, sequential = (
        sweep_milliseconds(ours(model, name), OUR_MANY) for name in ("parallel", "sequential")
    )
    difference = np.abs(peer(TO_CONVERGE) - messagepassing.infer(model, "bp").beliefs.marginals).max()
    return {
        "side": side,
        "states": states,
        "pgmax_ms": theirs,
        "parallel_ms": parallel,
        "sequential_ms": sequential,
        "speedup": theirs / max(parallel, sequential),
        "largest_difference": float(difference),
    }


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # one core each, so that CPU times compare
    for name, rows in (("sweeps-million", [million()]), ("sweeps", [compare(*grid) for grid in GRIDS])):
        print(*rows, sep="\n")
        save_table(rows, name)


if __name__ == "__main__":
    main()
