"""The findings in words. A relaxation is called loose only if its optimum was reached, and lies too high."""

import math
from collections.abc import Sequence

from polytope.output.wording import infeasibility, rounded
from polytope.reporting.results import Ladder, Study, is_tight

UNFINISHED = "the cycle relaxation was not solved"


def model_finding(ladder: Ladder, has_evidence: bool) -> str:
    if ladder.status == "infeasible":
        return f"The model is infeasible: {infeasibility(has_evidence)}."
    local = ladder.rung("local")
    if local.tight:
        return "The local relaxation is tight: it proves the MAP value by itself."
    if ladder.lower == -math.inf:
        return "No assignment of positive weight was found in time, nor a proof that there is none."
    if local.value is None:
        return f"The local relaxation was not solved; {_remainder(ladder, 'the gap')}."
    if is_tight(local.value, ladder.upper):
        return f"The local relaxation gives the best upper bound found; {_remainder(ladder, 'the gap')}."
    excess = local.value - ladder.upper
    at_least = ladder.status != "solved"
    if excess < abs(ladder.upper):
        size = _figure(100 * excess / abs(ladder.upper), 2, at_least) + "%"
    else:
        size = _figure(excess, 3, at_least) + " nats"
    return f"The local relaxation is loose by {size}; {_closing(ladder, local.value)}."


def _closing(ladder: Ladder, local_value: float) -> str:
    cycle = ladder.rung("cycle")
    if cycle.upper is None or not cycle.inequalities or is_tight(local_value, cycle.upper):
        verdict = "cycle inequalities do not help" if cycle.value is not None else UNFINISHED
        return f"{verdict}, and {_remainder(ladder, 'it')}"
    subject = f"{cycle.inequalities:,} cycle inequalities close"
    if cycle.inequalities == 1:
        subject = "1 cycle inequality closes"
    if cycle.tight:
        return f"{subject} it"
    closed = (local_value - cycle.upper) / (local_value - ladder.lower)
    share = _figure(min(100 * closed, 99), 2, cycle.unfinished or ladder.status != "solved") + "%"
    if cycle.unfinished:
        return f"{UNFINISHED}, but closes {share} of the gap, and {_remainder(ladder, 'it')}"
    return f"{subject} {share} of the gap, and {_remainder(ladder, 'the rest')}"


def _remainder(ladder: Ladder, gap: str) -> str:
    if ladder.status == "solved":
        return f"the solver closes {gap}"
    return f"the MAP value stays open by {rounded(ladder.upper - ladder.lower, +1, 3)} nats"


def _figure(value: float, digits: int, at_least: bool) -> str:
    if at_least:
        return f"at least {rounded(value, -1, digits)}"
    nearest = float(f"{value:.{digits}g}")
    return f"{nearest:g}"


def _settled(ladder: Ladder) -> bool:
    """Whether it is known how tight the local and the cycle relaxation are."""
    rungs = [ladder.rung("local"), ladder.rung("cycle")]
    return rungs[0].tight or all(rung.tight or rung.value is not None for rung in rungs)


def overall_finding(studies: Sequence[Study]) -> str:
    if len(studies) == 1:
        return studies[0].finding
    feasible = [study.map for study in studies if study.map.status != "infeasible"]
    local = sum(ladder.rung("local").tight for ladder in feasible)
    cycle = sum(ladder.rung("cycle").tight for ladder in feasible)
    unfinished = sum(not _settled(ladder) for ladder in feasible)
    unsolved = sum(ladder.status == "bounded" for ladder in feasible)
    clauses = [f"The local relaxation is tight on {local} of {len(studies)} models"]
    if cycle:
        clauses.append(f"cycle inequalities close {cycle}{' more' if local else ''}")
    if unfinished:
        clauses.append(f"a relaxation was not solved on {unfinished}")
    if unsolved:
        clauses.append(f"the MAP value stays open on {unsolved}")
    return "; ".join(clauses) + "."
