"""MAP where every coupling is a parity check: the decoding LP, tightened by sums of checks."""

from contextlib import suppress

import numpy as np

from messagepassing import Budget, OverBudget, from_check_matrix
from messagepassing.arrays import Floats, Ints
from messagepassing.codes.checks import Code
from messagepassing.codes.inequalities import Inequalities, ordered_statistics, violated_by_sums
from polytope.programs.feldman import DecodingProgram
from polytope.proof.derivation import Bound, Problem
from polytope.proof.questions import Question
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.parities import add_parities
from polytope.proof.verdict import pose
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.searches import prover_for


def prove_likeliest_word(ledger: Ledger) -> None:
    """What the program leaves open, and any problem that is not a code, goes to the search for `map`."""
    if code := Code.of(ledger.problem.graph):
        with suppress(OverBudget):
            _decode(ledger, code, ledger.budget.fraction(tuning.DECODING_SHARE))
    if not ledger.done:
        prover_for("map")[0](ledger)


def _decode(ledger: Ledger, code: Code, budget: Budget) -> None:
    program = DecodingProgram(code)
    with suppress(OverBudget):
        _tighten(program, budget)
    cuts, multipliers = program.binding()
    label = f"{len(multipliers):,} parity inequalities"
    word = np.rint(program.point).astype(np.int64)
    is_solution = _offer_word(ledger, code, word, "the decoding LP")
    ledger.offer(_bound(ledger.problem, code, cuts, multipliers), label)
    if is_solution or ledger.done:
        return
    order = np.lexsort((np.abs(code.gains), np.abs(program.point - 0.5)))
    found = ordered_statistics(code.checks, word, order, ledger.budget)
    if isinstance(found, Inequalities):  # 0 ≥ 1, so a large multiple takes the bound below every score
        multiplier = 1 + 2 * np.abs(code.gains).sum(keepdims=True)
        ledger.offer(_bound(ledger.problem, code, found, multiplier), "checks that contradict each other")
    else:
        _offer_word(ledger, code, found, "ordered statistics")


def _tighten(program: DecodingProgram, budget: Budget) -> None:
    """Cut off fractional optima until one is a solution, or the cuts stop helping."""
    values: list[float] = []
    while program.solve(budget) and not program.is_integral:
        values.append(program.code.gains @ program.point)
        recent = values[-tuning.DECODING_PATIENCE :]
        progress = (recent[0] - recent[-1]) / (1 + np.abs(program.code.gains).mean())
        if len(values) > len(recent) and progress < tuning.DECODING_LEAST_PROGRESS:
            return
        cuts = violated_by_sums(program.code.checks, program.point, budget)
        if not (cuts.words.factor_count and program.add(cuts, budget)):
            return


def _offer_word(ledger: Ledger, code: Code, word: Ints, label: str) -> bool:
    """Returns whether the word meets every check."""
    completed = code.completed(word)
    if completed is not None:
        ledger.offer_assignment(ledger.problem, completed, label)
    return completed is not None


def _bound(problem: Problem, code: Code, cuts: Inequalities, multipliers: Floats) -> Bound:
    lengths, factors = code.links_of(cuts.sources.arities, cuts.sources.scope_variables)
    return factorwise(add_parities(problem, lengths, factors, cuts.ones, multipliers))


def warm_up() -> None:
    """Compile every kernel that the decoding LP can reach. The search for `map` warms up later."""
    triangle = from_check_matrix([[1, 1, 0], [0, 1, 1], [1, 0, 1]], 0.1)
    problem = pose(triangle, Question("map", ((3, 1), (4, 1), (5, 1))), Budget())
    prove_likeliest_word(Ledger(problem))
