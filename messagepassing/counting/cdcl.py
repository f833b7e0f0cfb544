"""Conflict-driven clause learning on nogoods, which keeps the hints that prove each lemma.

The solver holds a model of all the nogoods, and `satisfy` repairs it to agree with new assumptions.
Propagation leaves no nogood of two literals violated, so the repair looks only at the longer ones.
In the kernels, `+ 0` widens a 32-bit field to the 64 bits of the other integers.
"""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Ints, offsets_of
from messagepassing.cubes import Cubes
from messagepassing.kernels import kernel, subroutine

NONE = -1
SATISFIED, REFUTED, PAUSED = range(3)
DECAY = 0.97  # of all activities, at each conflict
EASY_CONFLICTS = 20  # in one call; after them, each conflict is followed by decisions on the most active
FOCUSED_DECISIONS = 12  # so many of them
RESTART_CONFLICTS = 128
LEMMA_LIFE = 2000  # conflicts for which a long lemma stays watched without being used, beyond a tenth of all
SHORT_LEMMA = 4  # literals; these are watched for good

NOGOOD = np.dtype(
    [
        ("start", np.int32),  # in `members`
        ("end", np.int32),
        ("watched", np.int32, 2),
        ("following", np.int32, 2),  # 2 · nogood + side for the next watch of the same literal
        ("used", np.int32),  # the number of conflicts when it last took part in one
        ("hints_end", np.int32),  # its hints, the last first, follow those of the nogood before it
    ]
)
BOOLEAN_FIELDS = [
    ("activity", float),
    ("level", np.int32),
    ("reason", np.int32),
    ("phase", np.uint8),  # its latest value
    ("seen", bool),
    ("derivable", bool),
    ("varies", bool),  # whether two models have differed on it
]
BOOLEAN = np.dtype(BOOLEAN_FIELDS, align=True)
COUNT_NAMES = [
    "originals",
    "nogoods",
    "trail",
    "head",  # the literals of the trail that have been propagated
    "level",
    "facts",  # the literals of level 0 that have their own lemma
    "conflicts",
    "struggle",  # the conflicts since `satisfy` last had an answer
    "focus",  # the decisions still to be made on the most active Booleans
    "has_model",
    "work",
    "pause_at",  # so much work
]
COUNTS = np.dtype([*((name, np.int64) for name in COUNT_NAMES), ("increment", float)])


class Solver(NamedTuple):
    nogoods: np.ndarray  # the originals, then the lemmas
    members: np.ndarray
    hints: np.ndarray  # rows of an implied literal (NONE for the conflict) and its reason
    watches: np.ndarray  # each literal's first
    pair_offsets: Ints  # by literal, into `pairs`
    pairs: np.ndarray  # rows of the literal that it implies, and the nogood of two that does so
    wide_offsets: Ints  # by literal, into `wides`
    wides: np.ndarray  # the other original nogoods that hold it
    true: np.ndarray  # by literal
    booleans: np.ndarray
    model: np.ndarray
    trail: np.ndarray
    level_starts: np.ndarray
    counts: np.ndarray  # one record


def solver_of(cubes: Cubes) -> Solver:
    count, originals = cubes.boolean_count, cubes.nogood_count
    nogoods = np.zeros(originals + 1, NOGOOD)
    nogoods["start"][:-1] = cubes.offsets[:originals]
    nogoods["end"][:-1] = cubes.offsets[1 : originals + 1]

    ends = cubes.literals_of(cubes.pairs).reshape(-1, 2)
    pairs = np.column_stack([ends[:, ::-1].ravel() ^ 1, np.repeat(cubes.pairs, 2)])
    wides = cubes.tracked[cubes.tracked < originals]
    counts = np.zeros(1, COUNTS)
    counts["originals"] = counts["nogoods"] = originals
    counts["increment"] = 1
    solver = Solver(
        nogoods,
        cubes.literals.astype(np.int32),
        np.zeros((0, 2), np.int32),
        np.full(2 * count, NONE, np.int32),
        *_by_literal(ends.ravel(), pairs, count),
        *_by_literal(cubes.literals_of(wides), np.repeat(wides, cubes.lengths[wides]), count),
        true=np.zeros(2 * count, bool),
        booleans=np.zeros(count, BOOLEAN),
        model=np.zeros(count, np.uint8),
        trail=np.zeros(count, np.int32),
        level_starts=np.zeros(count + 3, np.int32),
        counts=counts,
    )
    _start(solver, wides)
    return solver


def _by_literal(literals: Ints, values: Ints, count: int) -> tuple[Ints, np.ndarray]:
    offsets = offsets_of(np.bincount(literals, minlength=2 * count))
    return offsets, values[np.argsort(literals, kind="stable")].astype(np.int32)


def grown(array: np.ndarray, size: int) -> np.ndarray:
    """The array, or a longer copy if it has fewer than `size` rows."""
    if len(array) >= size:
        return array
    longer = np.zeros((2 * size, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def with_room(solver: Solver, work: int) -> Solver:
    """The solver, ready for a call that pauses after about so much more work."""
    counts = solver.counts[0]
    counts["pause_at"] = counts["work"] + work
    last, room = solver.nogoods[max(counts["nogoods"] - 1, 0)], 64 * (len(solver.trail) + 2)
    return solver._replace(
        nogoods=grown(solver.nogoods, counts["nogoods"] + room),
        members=grown(solver.members, int(last["end"]) + 4 * room),
        hints=grown(solver.hints, int(last["hints_end"]) + 4 * room),
    )


@subroutine
def must_pause(solver: Solver) -> bool:
    """Whether the work is done, or there might be no room for a lemma and the facts that it gives."""
    counts, room = solver.counts[0], 2 * len(solver.trail) + 2
    last = solver.nogoods[max(counts.nogoods - 1, 0)]
    is_full = counts.nogoods + room > len(solver.nogoods) or last.end + room > len(solver.members)
    return is_full or last.hints_end + room > len(solver.hints) or counts.work > counts.pause_at


@subroutine
def has_bit(bits: Ints, place: int) -> bool:
    return bits[place >> 6] >> (place & 63) & 1 == 1


@subroutine
def is_free(solver: Solver, literal: int) -> bool:
    return not (solver.true[literal] or solver.true[literal ^ 1])


@subroutine
def assign(solver: Solver, literal: int, reason: int) -> None:
    counts, boolean = solver.counts[0], solver.booleans[literal >> 1]
    solver.true[literal] = True
    boolean.level = counts.level
    boolean.reason = reason
    solver.trail[counts.trail] = literal
    counts.trail += 1


@subroutine
def open_level(solver: Solver, literal: int, reason: int) -> None:
    counts = solver.counts[0]
    counts.level += 1
    solver.level_starts[counts.level] = counts.trail
    assign(solver, literal, reason)


@subroutine
def backtrack(solver: Solver, level: int) -> None:
    counts = solver.counts[0]
    if counts.level > level:
        start = solver.level_starts[level + 1]
        for literal in solver.trail[start : counts.trail]:
            solver.true[literal] = False
            solver.booleans[literal >> 1].phase = literal & 1
        counts.trail = start
        counts.head = min(counts.head, start)
        counts.level = level


@subroutine
def _watch(solver: Solver, number: int) -> None:
    """Watch the first two literals. A nogood of one is watched twice."""
    nogood = solver.nogoods[number]
    for side in range(2):
        literal = solver.members[min(nogood.start + side, nogood.end - 1)]
        nogood.watched[side] = literal
        nogood.following[side] = solver.watches[literal]
        solver.watches[literal] = 2 * number + side


@kernel
def _start(solver: Solver, wides: Ints) -> None:
    for number in wides:
        _watch(solver, number)
        nogood = solver.nogoods[number]
        if nogood.end - nogood.start == 1 and is_free(solver, nogood.watched[0] + 0):
            assign(solver, nogood.watched[0] ^ 1, number)


@subroutine
def _visit_watches(solver: Solver, literal: int, scope: Ints) -> int:
    """Move the watches of a literal that has become true, and return a violated nogood or NONE."""
    counts, true = solver.counts[0], solver.true
    stale = counts.conflicts - LEMMA_LIFE - counts.conflicts // 10
    previous, watch = NONE, solver.watches[literal] + 0
    while watch != NONE:
        counts.work += 1
        number, side = watch >> 1, watch & 1
        nogood = solver.nogoods[number]
        following, other = nogood.following[side] + 0, nogood.watched[1 - side] + 0
        is_long_lemma = number >= counts.originals and nogood.end - nogood.start > SHORT_LEMMA
        unlink = is_long_lemma and nogood.used < stale  # whether the watch quits this literal's list
        if not (unlink or true[other ^ 1]):
            for member in solver.members[nogood.start : nogood.end]:
                if not true[member] and member != other:
                    nogood.watched[side] = member
                    nogood.following[side] = solver.watches[member]
                    solver.watches[member] = watch
                    unlink = True
                    break
            if not unlink and true[other]:
                return number
            if not unlink and has_bit(scope, other >> 1):  # a lemma may reach into another component
                assign(solver, other ^ 1, number)
        if not unlink:
            previous = watch
        elif previous == NONE:
            solver.watches[literal] = following
        else:
            solver.nogoods[previous >> 1].following[previous & 1] = following
        watch = following
    return NONE


@subroutine
def _propagate(solver: Solver, scope: Ints) -> int:
    """Unit propagation, with the nogoods of two literals first. Returns a violated nogood, or NONE."""
    counts = solver.counts[0]
    paired = counts.head
    while counts.head < counts.trail:
        while paired < counts.trail:
            literal = solver.trail[paired]
            paired += 1
            start, end = solver.pair_offsets[literal], solver.pair_offsets[literal + 1]
            counts.work += 4 + end - start
            for pair in range(start, end):
                implied = solver.pairs[pair, 0] + 0
                if not solver.true[implied]:
                    if solver.true[implied ^ 1]:
                        return solver.pairs[pair, 1] + 0
                    assign(solver, implied, solver.pairs[pair, 1] + 0)
        conflict = _visit_watches(solver, solver.trail[counts.head] + 0, scope)
        if conflict != NONE:
            return conflict
        counts.head += 1
    return NONE


@subroutine
def _begin_lemma(solver: Solver, conflict: int) -> int:
    """A lemma with no literal yet, whose last hint is the violated nogood."""
    counts = solver.counts[0]
    last, lemma = solver.nogoods[counts.nogoods - 1], solver.nogoods[counts.nogoods]
    lemma.start = lemma.end = last.end
    lemma.used = counts.conflicts
    solver.hints[last.hints_end, 0] = NONE
    solver.hints[last.hints_end, 1] = conflict
    lemma.hints_end = last.hints_end + 1
    counts.nogoods += 1
    return counts.nogoods - 1


@subroutine
def _extend_lemma(solver: Solver, number: int, literal: int) -> None:
    solver.members[solver.nogoods[number].end] = literal
    solver.nogoods[number].end += 1


@subroutine
def _record_facts(solver: Solver) -> None:
    """Give each literal of level 0 a lemma of its own, so that other lemmas can leave it out."""
    counts = solver.counts[0]
    while counts.level == 0 and counts.facts < counts.trail:
        literal = solver.trail[counts.facts]
        counts.facts += 1
        _extend_lemma(solver, _begin_lemma(solver, solver.booleans[literal >> 1].reason + 0), literal ^ 1)


@subroutine
def _mark(solver: Solver, number: int, implied: int) -> int:
    """Mark a nogood's literals as seen, and return how many new ones are of the current level."""
    counts, nogood, new = solver.counts[0], solver.nogoods[number], 0
    nogood.used = counts.conflicts
    for member in solver.members[nogood.start : nogood.end]:
        boolean = solver.booleans[member >> 1]
        if member != implied ^ 1 and not boolean.seen and boolean.level > 0:
            boolean.seen = True
            new += boolean.level == counts.level
    return new


@subroutine
def _mark_derivable(solver: Solver) -> None:
    """Find the literals of earlier levels that follow from those seen, by their reasons alone."""
    for literal in solver.trail[solver.level_starts[1] : solver.level_starts[solver.counts[0].level]]:
        boolean = solver.booleans[literal >> 1]
        boolean.derivable = boolean.reason != NONE
        if boolean.derivable:
            reason = solver.nogoods[boolean.reason]
            for member in solver.members[reason.start : reason.end]:
                other = solver.booleans[member >> 1]
                if not (other.seen or other.derivable or other.level == 0):
                    boolean.derivable = False
                    break


@subroutine
def _learn(solver: Solver, conflict: int) -> int:
    """The minimised lemma of the first unique implication point, with its literals from the latest back."""
    counts = solver.counts[0]
    counts.conflicts += 1
    counts.increment /= DECAY
    if counts.increment > 1e100:
        for number in range(len(solver.booleans)):
            solver.booleans[number].activity /= counts.increment
        counts.increment = 1
    number = _begin_lemma(solver, conflict)
    if counts.level == 0:
        return number
    lemma, unresolved = solver.nogoods[number], _mark(solver, conflict, NONE)
    counts.work += 4 * counts.trail
    for place in range(counts.trail - 1, solver.level_starts[1] - 1, -1):
        literal = solver.trail[place] + 0
        boolean = solver.booleans[literal >> 1]
        if not boolean.seen:
            continue
        boolean.seen = False
        is_current = boolean.level == counts.level
        unresolved -= is_current
        if is_current or not boolean.derivable:
            boolean.activity += counts.increment
        resolves = unresolved > 0 if is_current else boolean.derivable
        if resolves:
            solver.hints[lemma.hints_end, 0] = literal
            solver.hints[lemma.hints_end, 1] = boolean.reason
            lemma.hints_end += 1
            unresolved += _mark(solver, boolean.reason + 0, literal)
        else:
            _extend_lemma(solver, number, literal)
            if is_current:
                _mark_derivable(solver)
    _watch(solver, number)
    return number


@subroutine
def _most_active(solver: Solver, scope: Ints) -> int:
    """The most active free Boolean in its latest phase, or NONE."""
    best, most = NONE, -1.0
    solver.counts[0].work += len(solver.booleans)
    for number in range(len(solver.booleans)):
        boolean = solver.booleans[number]
        if boolean.activity > most and has_bit(scope, number) and is_free(solver, 2 * number):
            best, most = 2 * number + boolean.phase, boolean.activity
    return best


@subroutine
def _repair(solver: Solver, literal: int) -> int:
    """A decision against a nogood of this literal that the trail, completed by the model, would violate."""
    if solver.model[literal >> 1] == literal & 1:
        return NONE
    for number in solver.wides[solver.wide_offsets[literal] : solver.wide_offsets[literal + 1]]:
        solver.counts[0].work += 2
        nogood, best, most = solver.nogoods[number], NONE, -1.0
        for member in solver.members[nogood.start : nogood.end]:
            if solver.true[member]:
                continue
            if solver.true[member ^ 1] or solver.model[member >> 1] != member & 1:
                best = NONE
                break
            if solver.booleans[member >> 1].activity > most:
                best, most = member ^ 1, solver.booleans[member >> 1].activity
        if best != NONE:
            return best
    return NONE


@subroutine
def satisfy(solver: Solver, base: int, scope: Ints, repairs: bool) -> int:
    """Find a model that agrees with the levels up to `base`, changing only the Booleans in `scope`.

    SATISFIED leaves those levels, with what was learnt to follow from them. REFUTED undoes level `base`, and
    the last lemma then implies a literal; at level 0 it is empty. After PAUSED, call again.
    Unless it `repairs`, it only propagates.
    """
    counts = solver.counts[0]
    repaired, unassigned = solver.level_starts[base] + 0, 0  # how far each kind of decision has come
    while not must_pause(solver):
        conflict = _propagate(solver, scope)
        _record_facts(solver)
        if conflict != NONE:
            number = _learn(solver, conflict)
            if counts.level == base:
                backtrack(solver, max(base - 1, 0))
                counts.struggle = counts.focus = 0
                return REFUTED
            lemma = solver.nogoods[number]
            second = solver.booleans[lemma.watched[1] >> 1].level if lemma.end - lemma.start > 1 else 0
            backtrack(solver, max(second, base))
            assign(solver, lemma.watched[0] ^ 1, number)
            counts.struggle += 1
            is_hard = counts.struggle > EASY_CONFLICTS or not counts.has_model
            counts.focus = FOCUSED_DECISIONS if is_hard else 0
            if counts.struggle % RESTART_CONFLICTS == 0:
                backtrack(solver, base)
            repaired, unassigned = solver.level_starts[base] + 0, 0
            continue
        if not repairs:
            return SATISFIED

        decision = NONE
        if counts.focus > 0:
            counts.focus -= 1
            decision = _most_active(solver, scope)
        while decision == NONE and not counts.has_model and unassigned < len(solver.booleans):
            if is_free(solver, 2 * unassigned):
                decision = 2 * unassigned + solver.booleans[unassigned].phase
            unassigned += 1
        while decision == NONE and repaired < counts.trail:
            decision = _repair(solver, solver.trail[repaired] + 0)
            repaired += decision == NONE
        if decision == NONE:
            for literal in solver.trail[solver.level_starts[base] : counts.trail]:
                if counts.has_model and solver.model[literal >> 1] != literal & 1:
                    solver.booleans[literal >> 1].varies = True
                solver.model[literal >> 1] = literal & 1
            backtrack(solver, base)
            counts.has_model = True
            counts.struggle = counts.focus = 0
            return SATISFIED
        open_level(solver, decision, NONE)
    return PAUSED
