"""Structured factors at full size: LDPC words, surface-code shots and a diagnosis network, beside peers."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import highspy
import numpy as np
from scipy import sparse

import polytope
from messagepassing import Model, decode_syndrome, from_check_matrix, from_stim, infer
from messagepassing.factors import NoisyOr
from reports.measuring import timed
from reports.tables import save_table

Row = dict[str, object]
BITS = 1000
# For each degree of the checks, flip probabilities below BP's threshold
CHANNELS = {6: (0.03, 0.06), 32: (0.002, 0.004)}
CAUSES, FINDINGS = 200, 12


def row(case: str, method: str, runs: list[tuple[float, bool]]) -> Row:
    """From the seconds of each run, and whether it succeeded."""
    seconds, successes = np.array(runs).T
    median, slow, slowest = np.percentile(1000 * seconds, [50, 90, 100]).tolist()
    figures = {"median_ms": median, "p90_ms": slow, "most_ms": slowest}
    print(f"{case:32}{method:22}{median:9.2f}{slow:9.2f}{slowest:9.1f}  {successes.sum():.0f}/{len(runs)}")
    return {"case": case, "method": method, **figures, "successes": int(successes.sum()), "runs": len(runs)}


def regular_code(degree: int, rng: np.random.Generator) -> np.ndarray:
    """Each bit in three checks, from a random matching of their sockets. Double edges cancel."""
    checks = rng.permutation(3 * BITS) // degree
    matrix = np.zeros((checks.max() + 1, BITS), np.uint8)
    np.bitwise_xor.at(matrix, (checks, np.arange(3 * BITS) // 3), 1)
    return matrix


def ldpc_words(degree: int, chance: float, words: int, seed: int) -> Iterator[Row]:
    """A word counts as a success if it is the one that was sent, or for a bound if it is proved."""
    from ldpc import BpDecoder

    rng = np.random.default_rng(seed)
    matrix = regular_code(degree, rng)
    model = from_check_matrix(matrix, chance)
    peer = BpDecoder(matrix, error_rate=chance, max_iter=50, bp_method="product_sum")
    errors = (rng.random((words + 1, BITS)) < chance).astype(np.uint8)
    syndromes = list(errors @ matrix.T % 2)
    cases = [dict(enumerate(syndrome.tolist(), BITS)) for syndrome in syndromes]
    methods: dict[str, tuple[Callable, list, Callable]] = {  # the call, its inputs, and whether it succeeded
        "ldpc": (peer.decode, syndromes, np.array_equal),
        "decode_syndrome": (
            lambda syndrome: decode_syndrome(model, syndrome),
            syndromes,
            lambda word, error: np.array_equal(word.bits, error),
        ),
        "infer bp": (
            lambda case: infer(model, "bp", evidence=case, iterations=50),
            cases,
            lambda result, error: np.array_equal(np.argmax(result.marginals[:BITS], axis=1), error),
        ),
        "relax local": (
            lambda case: polytope.relax(model, evidence=case, time_limit=2),
            cases,
            lambda result, _: result.finished,
        ),
        "solve map": (
            lambda case: polytope.solve(model, evidence=case, time_limit=1),
            cases,
            lambda result, _: result.status == "solved",
        ),
    }
    for method, (call, inputs, succeeded) in methods.items():
        results = zip((timed(call, given) for given in inputs), errors, strict=True)
        runs = [(taken, succeeded(result, error)) for (taken, result), error in results]
        yield row(f"LDPC, degree {degree}, p = {chance}", method, runs[1:])  # the first loads the code


def integer_program(model: Model, errors: int, syndrome: np.ndarray, costs: np.ndarray) -> float:
    """The least cost by HiGHS, over H x − 2 z = syndrome with whole z."""
    checks = [factor.scope[:-1] for factor in model.structured[: len(syndrome)]]
    cells = np.repeat(np.arange(len(checks)), [*map(len, checks)]), np.concatenate(checks)
    parity_checks = sparse.csr_array((np.ones(len(cells[0])), cells))
    rows = sparse.hstack([parity_checks, -2 * sparse.eye(len(checks))]).tocsr()
    count, highs = errors + len(checks), highspy.Highs()
    highs.silent()
    highs.setOptionValue("mip_rel_gap", 0.0)
    highs.addVars(count, np.zeros(count), np.append(np.ones(errors), [len(bits) // 2 for bits in checks]))
    highs.changeColsCost(errors, np.arange(errors), costs)
    highs.changeColsIntegrality(count, np.arange(count), np.full(count, highspy.HighsVarType.kInteger))
    highs.addRows(len(checks), syndrome, syndrome, rows.nnz, rows.indptr, rows.indices, rows.data)
    highs.run()
    return highs.getObjectiveValue()


def surface_code_errors() -> Any:
    """The detector error model of distance 5, with 5 rounds and p = 0.003."""
    import stim

    kinds = "after_clifford_depolarization", "before_round_data_depolarization"
    noise = dict.fromkeys([*kinds, "before_measure_flip_probability", "after_reset_flip_probability"], 0.003)
    circuit = stim.Circuit.generated("surface_code:rotated_memory_z", distance=5, rounds=5, **noise)
    return circuit.detector_error_model()


def surface_code(shots: int, seed: int) -> Iterator[Row]:
    """A peer's shot counts as a success if its error is as likely as the one proved most likely."""
    from tesseract_decoder import tesseract

    dem = surface_code_errors()
    model, peer = from_stim(dem), tesseract.TesseractConfig(dem=dem).compile_decoder()
    chances = np.array([each.args_copy()[0] for each in dem.flattened() if each.type == "error"])
    costs = np.log1p(-chances) - np.log(chances)
    runs: dict[str, list[tuple[float, bool]]] = defaultdict(list)
    for shot, syndrome in enumerate(dem.compile_sampler(seed=seed).sample(shots + 1)[0]):
        evidence = {f"D{index}": fired for index, fired in enumerate(syndrome)}
        taken, solution = timed(polytope.solve, model, evidence=evidence)
        runs["solve map"].append((taken, solution.status == "solved"))
        least = costs @ solution.assignment[: len(costs)]
        taken, verdict = timed(polytope.check, model, solution.certificate)
        runs["check"].append((taken, verdict.status == "solved"))
        taken, errors = timed(peer.decode_to_errors, syndrome)
        runs["Tesseract"].append((taken, abs(costs[errors].sum() - least) < 1e-5))
        if shot <= shots // 10:
            taken, cost = timed(integer_program, model, len(costs), syndrome.astype(float), costs)
            runs["HiGHS"].append((taken, abs(cost - least) < 1e-5))
    for method, timings in runs.items():
        yield row("surface code, d = 5, p = 0.003", method, timings[1:])


def diagnosis_network(rng: np.random.Generator) -> Model:
    chances = rng.uniform(0.001, 0.1, CAUSES)
    priors = np.arange(CAUSES)[:, None], np.column_stack([1 - chances, chances])
    gates = [
        NoisyOr(rng.choice(CAUSES, 40, replace=False), CAUSES + finding, rng.uniform(0.1, 0.9, 40), leak=0.01)
        for finding in range(FINDINGS)
    ]
    return Model.from_tables([2] * (CAUSES + FINDINGS), [priors, *gates])


def diagnoses(networks: int, seed: int) -> Iterator[Row]:
    rng, runs = np.random.default_rng(seed), []
    evidence = dict.fromkeys(range(CAUSES, CAUSES + FINDINGS), 1)
    for _ in range(networks + 1):
        model = diagnosis_network(rng)
        taken, solution = timed(polytope.solve, model, "mar", evidence=evidence, time_limit=10)
        runs.append((taken, solution.status == "solved"))
    yield row(f"noisy-OR, {CAUSES} causes", "solve mar", runs[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20, help="words for each code; ten times as many shots")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    runs, seed = options.runs, options.seed
    rows = [*surface_code(10 * runs, seed), *diagnoses(1 + runs // 5, seed)]
    for degree, chances in CHANNELS.items():
        for chance in chances:
            rows += ldpc_words(degree, chance, runs, seed)
    save_table(rows, "codes")


if __name__ == "__main__":
    main()
