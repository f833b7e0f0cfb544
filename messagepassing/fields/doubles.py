"""Max-product on a field in double precision: slower than `sweeps`, and fine enough to settle ties."""

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.fields.sweeps import Packed
from messagepassing.fields.wiring import Wiring
from messagepassing.kernels import kernel, subroutine
from messagepassing.sumproduct.updates import peak_of


@subroutine
def _max_marginal(wiring: Wiring, end: int, given: Floats, received: Floats) -> None:
    """received(b) = max over a of table(a, b) − given(a)."""
    kind, scale, least = wiring.kinds[end], wiring.scales[end], np.inf
    for label in range(len(given)):
        least = min(least, given[label])
    for label in range(len(given)):
        received[label] = scale * wiring.floors[kind] - least
    for place in range(wiring.raised_offsets[kind], wiring.raised_offsets[kind + 1]):
        entry = scale * wiring.raised_values[place] - given[wiring.raised_rows[place]]
        received[wiring.raised_columns[place]] = max(received[wiring.raised_columns[place]], entry)


@kernel
def precise_pass(
    wiring: Wiring,
    unary: Floats,
    packed: Packed,
    unit: float,
    messages: Floats,
    kept: float,
    variables: Ints,
    forward: bool,
) -> float:
    """`trws_pass` for finite tables. Hopeless labels are cut off about where `packed` has them."""
    count = unary.shape[1]
    belief = np.empty(count)
    for step in range(len(variables)):
        variable = variables[step if forward else len(variables) - 1 - step]
        first, last = wiring.ends.offsets[variable], wiring.ends.offsets[variable + 1]
        top, behind = peak_of(unary[variable], count), 0
        for label in range(count):
            belief[label] = max(
                unary[variable, label] - top, unit * (packed.unary[variable * packed.width + label] - 1)
            )
        for end in range(first, last):
            if wiring.earlier[end] == forward:
                _max_marginal(wiring, end, messages[wiring.ends.partners[end]], messages[end])
                top = peak_of(messages[end], count)
                for label in range(count):
                    messages[end, label] -= top
                behind += 1
            for label in range(count):
                belief[label] += messages[end, label]
        top, share = peak_of(belief, count), 1 / (max(behind, last - first - behind, 1) + kept)
        for end in range(first, last):
            if wiring.earlier[end] != forward:
                for label in range(count):
                    messages[end, label] -= share * (belief[label] - top)
    return 0.0


@kernel
def slack_pass(
    wiring: Wiring,
    unary: Floats,
    messages: np.ndarray,
    unit: float,
    labels: Ints,
    losses: Floats,
    variables: Ints,
    forward: bool,
) -> float:
    """An edge's second variable takes its max-marginal and its loss. Returns Σ max of the beliefs."""
    count = unary.shape[1]
    belief, given, received = np.empty(count), np.empty(count), np.empty(count)
    dual = 0.0
    for variable in variables:
        own, loss = labels[variable], 0.0
        for label in range(count):
            belief[label] = unary[variable, label]
        for end in range(wiring.ends.offsets[variable], wiring.ends.offsets[variable + 1]):
            neighbour = wiring.ends.neighbours[end]
            if neighbour > variable:
                for label in range(count):
                    belief[label] += unit * messages[end, label]
                continue
            for label in range(count):
                given[label] = unit * messages[wiring.ends.partners[end], label]
            _max_marginal(wiring, end, given, received)
            for label in range(count):
                belief[label] += received[label]
            entry = wiring.scales[end] * wiring.tables[wiring.kinds[end], labels[neighbour], own]
            loss += received[own] - (entry - given[labels[neighbour]])
        top = peak_of(belief, count)
        dual += top
        losses[variable] = loss + (top - belief[own]) if belief[own] > -np.inf else np.inf
    return dual
