"""The best of two labellings, region by region."""

from messagepassing.arrays import Floats, Ints
from messagepassing.fields.wiring import Wiring
from messagepassing.kernels import kernel, subroutine


@subroutine
def _score(wiring: Wiring, unary: Floats, labels: Ints, region: Ints, marks: Ints, mark: int) -> float:
    """The terms of θ(labels) that touch the region, whose variables have the mark."""
    total = 0.0
    for variable in region:
        total += unary[variable, labels[variable]]
        for end in range(wiring.ends.offsets[variable], wiring.ends.offsets[variable + 1]):
            other = wiring.ends.neighbours[end]
            if marks[other] != mark or other < variable:
                entry = wiring.tables[wiring.kinds[end], labels[other], labels[variable]]
                total += wiring.scales[end] * entry
    return total


@kernel
def score_pass(wiring: Wiring, unary: Floats, labels: Ints, variables: Ints, forward: bool) -> float:
    """The terms of θ(labels) of these variables, and of the edges behind them."""
    total = 0.0
    for variable in variables:
        own = labels[variable]
        terms = unary[variable, own]
        for end in range(wiring.ends.offsets[variable], wiring.ends.offsets[variable + 1]):
            if wiring.earlier[end]:
                entry = wiring.tables[wiring.kinds[end], labels[wiring.ends.neighbours[end]], own]
                terms += wiring.scales[end] * entry
        total += terms
    return total


@kernel
def fuse(wiring: Wiring, unary: Floats, labels: Ints, rivals: Ints, marks: Ints, region: Ints) -> None:
    """Give `labels` those of `rivals` on each connected region where they differ and are no worse.

    No edge joins two such regions, so the result is at least as good as either labelling.
    `marks` and `region` are room for a number for each variable.
    """
    marks[:] = 0
    for start in range(len(labels)):
        if labels[start] == rivals[start] or marks[start]:
            continue
        mark = marks[start] = start + 1
        region[0], size, visited = start, 1, 0
        while visited < size:
            for end in range(wiring.ends.offsets[region[visited]], wiring.ends.offsets[region[visited] + 1]):
                other = wiring.ends.neighbours[end]
                if labels[other] != rivals[other] and not marks[other]:
                    marks[other], region[size] = mark, other
                    size += 1
            visited += 1
        members = region[:size]
        own_score = _score(wiring, unary, labels, members, marks, mark)
        if _score(wiring, unary, rivals, members, marks, mark) >= own_score:
            for variable in members:
                labels[variable] = rivals[variable]
