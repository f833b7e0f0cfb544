"""MPLP (Globerson and Jaakkola 2007): block coordinate descent on the dual, a parent factor at a time."""

from messagepassing.arrays import Floats, Ints
from messagepassing.kernels import kernel
from messagepassing.maxproduct.arcs import Arcs, max_marginal, share_of_child, transfer


@kernel
def sweep_parents(
    arcs: Arcs, tables: Floats, messages: Floats, amounts: Floats, offsets: Ints, sweeps: int
) -> None:
    """Each of a parent's k children gets max-marginal(θ_p + Σ_c θ_c) / k.

    Parent p has the arcs `offsets[p] : offsets[p + 1]`, and `amounts` has room for all their messages.
    """
    for _ in range(sweeps):
        for parent in range(len(offsets) - 1):
            first, end = offsets[parent], offsets[parent + 1]
            for arc in range(first, end):
                share_of_child(arcs, tables, arc, 1.0, amounts)
                transfer(arcs, tables, messages, arc, amounts)
            for arc in range(first, end):
                max_marginal(arcs, tables, arc, amounts[arcs.message_offsets[arc] :])
            for place in range(arcs.message_offsets[first], arcs.message_offsets[end]):
                amounts[place] /= end - first
            for arc in range(first, end):
                transfer(arcs, tables, messages, arc, amounts[arcs.message_offsets[arc] :])
