"""The rule that adds multiples of Feldman's inequalities, for parity checks and for sums of them."""

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, owners_of, ranges
from polytope.proof.derivation import Interval, Problem, require, require_indices, rule
from polytope.proof.rounding import Balls, sum_down
from polytope.proof.rules.shifts import require_room, with_terms


@rule
def add_parities(problem: Problem, lengths: Ints, factors: Ints, ones: Bools, multipliers: Floats) -> Problem:
    """Add λ·(the number of variables at which x differs from a word − 1) for each word, so θ(x) only grows.

    Each word has a list of factors, of which each allows just one parity of its variables. Their sum fixes
    the parity of the variables that occur an odd number of times, and the word has the other parity there.
    """
    layout = problem.layout
    require(np.all(lengths > 0) and sum(lengths.tolist()) == len(factors), "the lengths do not fit")
    require(len(multipliers) == len(lengths), "each word needs a multiplier")
    require(np.all(multipliers >= 0), "a multiplier is negative")
    odd = _validated_parities(problem, factors)
    words, variables = _validated_words(problem, owners_of(lengths), factors, odd, ones)

    # Rounding Σλ down adds a little more to θ, which an upper bound allows.
    terms = Balls.exact(np.append(multipliers[words], -sum_down(multipliers)))
    targets = np.append(layout.state_offsets[variables] + ~ones, layout.entry_count)
    return problem.child(with_terms(problem, targets, terms), Interval.upper_only)


def _validated_parities(problem: Problem, factors: Ints) -> Bools:
    """For each factor, whether the entries that are not zeros have an odd number of variables in state 1."""
    layout = problem.layout
    require_indices(factors, layout.factor_count, "a factor")
    require_room(problem.budget, layout, factors)
    counts = layout.cardinalities[layout.scope_variables[layout.slots_of(factors)]]
    require(np.all(counts == 2), "a variable of a check does not have two states")
    sizes = layout.sizes[factors]
    possible = problem.graph.theta[layout.entries_of(factors)] > -np.inf
    kinds = 2 * owners_of(sizes) + np.bitwise_count(ranges(0, sizes)) % 2
    has_even, has_odd = np.bincount(kinds[possible], minlength=2 * len(factors)).reshape(-1, 2).T > 0
    require(not (has_even & has_odd).any(), "a factor allows both parities")
    return has_odd


def _validated_words(
    problem: Problem, owners: Ints, factors: Ints, odd: Bools, ones: Bools
) -> tuple[Ints, Ints]:
    """The word and the variable that each of `ones` belongs to."""
    layout, count = problem.layout, problem.layout.variable_count
    keys = (
        np.repeat(owners, layout.arities[factors]) * count + layout.scope_variables[layout.slots_of(factors)]
    )
    keys, repeats = np.unique(keys, return_counts=True)
    words, variables = np.divmod(keys[repeats % 2 == 1], count)
    require(len(ones) == len(variables), f"the words need {len(variables)} states")
    sums = np.bincount(np.append(owners, words), np.append(odd, ones))
    require(np.all(sums % 2 == 1), "a word has the parity that its checks allow")
    return words, variables
