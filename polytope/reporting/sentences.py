"""The findings in words. A relaxation is called tight or loose only if its proved gap shows it."""

import math
from collections import Counter
from collections.abc import Sequence

from polytope.output.wording import infeasibility, interval, rounded
from polytope.reporting.results import Accuracy, Ladder, Rung, Study

GAP_DIGITS = 4
LARGE_GAP_DIGITS = 6  # so that tens of thousands need no exponent


def typeset(number: str) -> str:
    return number.replace("e-0", "e-").replace("-", "−").replace("inf", "∞")


def gap_text(rung: Rung) -> str:
    """The proved interval on a rung's gap, the same wherever it is shown."""
    if rung.gap_lower is None or rung.gap_upper is None:
        return "–"
    if rung.tight:
        return typeset(interval(min(rung.gap_lower, 0.0), rung.gap_upper, 1))
    is_large = 10**GAP_DIGITS <= rung.gap_upper < math.inf
    return typeset(interval(rung.gap_lower, rung.gap_upper, LARGE_GAP_DIGITS if is_large else GAP_DIGITS))


def model_finding(ladder: Ladder, has_evidence: bool) -> str:
    if ladder.status == "infeasible":
        return f"The model is infeasible: {infeasibility(has_evidence)}."
    local = ladder.rung("local")
    if local.tight:
        return f"The local relaxation is tight: it lies {gap_text(local)} nats above the MAP value."
    if local.upper is None and ladder.upper == math.inf:
        return "No bound on the MAP value was proved."
    if ladder.lower == -math.inf:
        return "No assignment of positive weight was found in time, nor a proof that there is none."
    if local.verdict is None:
        return f"The local relaxation gave no bound; {_remainder(ladder)}."
    place = f"it lies {gap_text(local)} nats above the MAP value"
    if local.verdict == "loose":
        opening = f"The local relaxation is loose: {place}{_share_of_value(local, ladder)}."
    else:
        opening = f"The local relaxation's gap is unfinished: {place}."
    return f"{opening} {_closing(ladder)}."


def _share_of_value(rung: Rung, ladder: Ladder) -> str:
    """The gap as a percentage, unless the value is so near 0 that this says nothing."""
    size = max(abs(ladder.lower), abs(ladder.upper))
    if not rung.gap_lower or rung.gap_lower >= size:
        return ""
    return f", which is at least {rounded(100 * rung.gap_lower / size, -1, 3)}% of that value's size"


def _closing(ladder: Ladder) -> str:
    cycle = ladder.rung("cycle")
    if cycle.tight and cycle.inequalities > 1:
        return f"{cycle.inequalities:,} cycle inequalities close the gap"
    if cycle.tight:
        return "1 cycle inequality closes the gap" if cycle.inequalities else "The cycle relaxation is tight"
    if cycle.verdict is None:
        return f"The cycle relaxation gave no bound; {_remainder(ladder)}"
    return f"With cycle inequalities the gap is {gap_text(cycle)}, {cycle.verdict}; {_remainder(ladder)}"


def _remainder(ladder: Ladder) -> str:
    if ladder.status == "solved":
        return "the solver proves the MAP value"
    return f"the MAP value stays open by {rounded(ladder.upper - ladder.lower, +1, 3)} nats"


def overall_finding(studies: Sequence[Study]) -> str:
    if len(studies) == 1:
        return studies[0].finding
    feasible = [study.map for study in studies if study.map.status != "infeasible"]
    local = Counter(ladder.rung("local").verdict or "unfinished" for ladder in feasible)
    closed = sum(ladder.rung("cycle").tight for ladder in feasible)
    unsolved = sum(ladder.status == "bounded" for ladder in feasible)
    counts = [f"tight on {local['tight']} of {len(studies)} models"]
    counts += [f"{verdict} on {local[verdict]}" for verdict in ("loose", "unfinished") if local[verdict]]
    clauses = [f"The local relaxation is {_joined(counts)}"]
    if closed:
        clauses.append(f"cycle inequalities close the gap on {closed}")
    if unsolved:
        clauses.append(f"the MAP value stays open on {unsolved}")
    if infeasible := len(studies) - len(feasible):
        clauses.append(f"{infeasible} {'is' if infeasible == 1 else 'are'} infeasible")
    return "; ".join(clauses) + "."


def methods_finding(methods: Sequence[Accuracy]) -> str:
    """Which methods are best. Several are named where the certified intervals do not tell them apart."""
    if all(method.stop is None for method in methods):
        return "No method gave an answer."
    best = {
        "the marginals": [method.title for method in methods if method.best_marginals],
        "ln Z": [method.title for method in methods if method.best_log_z],
    }
    sentences = []
    for quantity, titles in best.items():
        if not titles:
            sentences.append(f"On {quantity}, no method was shown to beat another.")
        else:
            tie = ", which were not told apart" if len(titles) > 1 else ""
            sentences.append(f"Best on {quantity}: {_joined(titles)}{tie}.")
    return " ".join(sentences)


def _joined(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
