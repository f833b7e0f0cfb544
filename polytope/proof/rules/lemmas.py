"""Learnt nogoods, checked all at once from hints as in LRAT (Cruz-Filipe et al. 2017).

A step gives a literal and a reason, which is a nogood. The step's premises are the reason's literals, less
the negation of its own. Wherever the premises hold and the nogood does not, the step's literal holds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Ints, in_runs, offsets_of, owners_of, ranges
from messagepassing.budget import Budget
from messagepassing.cubes import Cubes
from polytope.proof.derivation import Interval, Problem, require, require_indices, rule
from polytope.proof.ragged import NONE, Ragged
from polytope.proof.rules.shifts import BYTES_PER_TERM, RUN_TERMS, without


class Steps(NamedTuple):
    """A row of literals for each derivation, and a reason for each literal."""

    literals: Ragged
    reasons: Ints


@rule
def entail(
    problem: Problem,
    lemma_lengths: Ints,
    lemma_literals: Ints,
    hint_counts: Ints,
    hint_literals: Ints,
    hint_reasons: Ints,
) -> Problem:
    """Make a zero of each state that a nogood of one literal forbids, and of the constant if one is empty."""
    cubes = Cubes.of(problem.graph, problem.budget)
    nogoods = proved_nogoods(
        cubes, problem.budget, lemma_lengths, lemma_literals, hint_counts, hint_literals, hint_reasons
    )
    forbidden = nogoods.rows(np.flatnonzero(nogoods.lengths == 1))
    zeros = np.flatnonzero(np.isin(cubes.state_literals, forbidden))
    if not nogoods.lengths.all():
        zeros = np.append(zeros, problem.layout.entry_count)
    return problem.child(without(problem, zeros), Interval.unchanged)


def proved_nogoods(
    cubes: Cubes,
    budget: Budget,
    lemma_lengths: Ints,
    lemma_literals: Ints,
    hint_counts: Ints,
    hint_literals: Ints,
    hint_reasons: Ints,
) -> Ragged:
    """The cubes' nogoods, and then the lemmas. None of them holds in any assignment of positive weight."""
    originals, literal_count = cubes.nogood_count, 2 * cubes.boolean_count
    budget.require(BYTES_PER_TERM * (len(lemma_lengths) + len(lemma_literals) + len(hint_literals)))
    lemmas = Ragged.of(lemma_lengths, lemma_literals, "lemmas' literals")
    hints = Ragged.of(hint_counts, hint_literals, "hints")
    _validate(lemmas, hints, hint_reasons, originals, literal_count)

    lengths = np.append(cubes.lengths[:originals], lemma_lengths)
    nogoods = Ragged.of(
        lengths, np.append(cubes.literals[: cubes.offsets[originals]], lemma_literals), "nogoods"
    )
    units = np.flatnonzero(lengths == 1)
    known_after = np.full(literal_count, len(lengths))  # the first nogood that forbids the literal's negation
    np.minimum.at(known_after, nogoods.rows(units) ^ 1, units)

    for rows, premises in _open_premises(
        _derivations(lemmas, hints, hint_reasons), nogoods, literal_count, budget
    ):
        require(np.all(known_after[premises] < originals + rows), "a hint's premise is not known")
    return nogoods


def _validate(lemmas: Ragged, hints: Ragged, reasons: Ints, originals: int, literal_count: int) -> None:
    require(len(hints.lengths) == len(lemmas.lengths), "each lemma needs a count of hints")
    require(len(reasons) == len(hints.values), "each hint needs a reason")
    require_indices(lemmas.values, literal_count, "a lemma's literal")
    require_indices(hints.values - NONE, literal_count - NONE, "a hint's literal")
    require(
        hints.lengths.all() and np.all(hints.values[hints.offsets[1:] - 1] == NONE), "a lemma has no conflict"
    )
    is_earlier = (reasons >= 0) & (reasons < originals + owners_of(hints.lengths))
    require(is_earlier.all(), "a hint's reason is not an earlier nogood")


def _derivations(lemmas: Ragged, hints: Ragged, hint_reasons: Ints) -> Steps:
    """Each lemma's literals as assumptions, and then its hints."""
    lengths = lemmas.lengths + hints.lengths
    offsets = offsets_of(lengths)
    literals, reasons = np.full((2, offsets[-1]), NONE)
    literals[ranges(offsets[:-1], lemmas.lengths)] = lemmas.values
    hinted = ranges(offsets[:-1] + lemmas.lengths, hints.lengths)
    literals[hinted], reasons[hinted] = hints.values, hint_reasons
    return Steps(Ragged(lengths, offsets, literals), reasons)


def _open_premises(
    steps: Steps, nogoods: Ragged, literal_count: int, budget: Budget
) -> Iterator[tuple[Ints, Ints]]:
    """In runs, each premise that no earlier step of its derivation gives: the row, and the literal."""
    derivations = steps.literals
    sizes = np.append(nogoods.lengths, 0)[steps.reasons]  # an assumption has no premise
    costs = np.diff(offsets_of(sizes + 1)[derivations.offsets])
    for rows in in_runs(np.arange(len(costs)), costs, RUN_TERMS):
        budget.require(BYTES_PER_TERM * costs[rows].sum())
        places = derivations.places(rows)
        literals, count = derivations.values[places], len(places)
        require(len(rows) * (literal_count + 1) * count < 2**62, "a derivation is too long")
        owners = owners_of(derivations.lengths[rows])
        users = owners_of(sizes[places])
        premises = nogoods.values[ranges(nogoods.offsets[steps.reasons[places]], sizes[places])]
        is_premise = premises != literals[users] ^ 1
        users, premises = users[is_premise], premises[is_premise]

        # Keys order the steps by row, literal and place, so a search finds the first that gives a premise.
        firsts = owners * (literal_count + 1) - NONE
        given = np.append(np.sort((firsts + literals) * count + np.arange(count)), 2**63 - 1)
        wanted = (firsts[users] + premises) * count
        is_open = given[np.searchsorted(given, wanted)] >= wanted + users
        yield rows[owners[users[is_open]]], premises[is_open]
