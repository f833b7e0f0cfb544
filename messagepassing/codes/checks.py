"""Parity checks on bits: finding them in a factor graph, and solving those that have one unknown bit."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of
from messagepassing.graph import FactorGraph
from messagepassing.kernels import find_root, kernel
from messagepassing.layout import Layout


class Checks(NamedTuple):
    """Check k says that the bits in factor k of the layout sum to `odd[k]`, modulo 2."""

    layout: Layout
    odd: Bools

    @staticmethod
    def of_cells(cardinalities: Ints, rows: Ints, bits: Ints, odd: Bools) -> "Checks":
        """From the ones of a matrix, row by row."""
        return Checks(Layout(cardinalities, offsets_of(np.bincount(rows, minlength=len(odd))), bits), odd)

    def peeled(self, states: Ints) -> Ints | None:
        """Solve each check that has one bit in state −1, while there is one. None if a check is violated."""
        states, _, holds = self.peeling(states)
        return states if holds else None

    def peeling(self, states: Ints) -> tuple[Ints, Ints, bool]:
        """The new states, the slots that were solved in turn, and whether every complete check holds."""
        layout, states = self.layout, states.copy()
        solved = np.empty(len(self.odd), np.int64)
        scopes = layout.scope_offsets, layout.scope_variables, layout.slot_factors
        count, holds = _peel(*scopes, *layout.incidence, self.odd.astype(np.int64), states, solved)
        return states, solved[:count], holds


@dataclass(frozen=True, eq=False)
class Code:
    """A factor graph whose couplings are all parity checks: θ(x) = a constant + gains · x where they hold.

    A variable with no gain that lies in just two checks only joins them into one longer check. So the chains
    of `decomposition.py` become whole checks again, and so do those that a user has written out.
    """

    graph: FactorGraph
    gains: Floats
    factors: Ints  # the couplings, and the own tables that have a zero
    links: Checks  # one for each of those
    is_joint: Bools  # for each variable, whether it only joins two links
    owners: Ints  # for each link, its whole check
    checks: Checks  # the whole ones, with ascending scopes

    @staticmethod
    def of(graph: FactorGraph) -> "Code | None":
        layout, count = graph.layout, graph.layout.variable_count
        if not graph.is_binary or (layout.cardinalities[graph.arcs[1]] < 2).any():
            return None
        first, last = graph.theta[layout.state_offsets[:-1]], graph.theta[layout.state_offsets[1:] - 1]
        is_fixed = np.minimum(first, last) == -np.inf
        factors = np.concatenate([np.flatnonzero(is_fixed), np.arange(count, layout.factor_count)])
        odd = np.empty(len(factors), bool)
        if not _are_checks(graph.theta, layout.table_offsets, factors, odd):
            return None
        links = Checks(layout.only(factors), odd)
        gains = np.where(is_fixed, 0, last) - np.where(is_fixed, 0, first)
        is_joint = (gains == 0) & ~is_fixed & (np.diff(links.layout.incidence[0]) == 2)
        roots = np.arange(len(factors))
        _join(*links.layout.incidence, links.layout.slot_factors, is_joint, roots)
        owners = (np.cumsum(roots == np.arange(len(roots))) - 1)[roots]
        return Code(graph, gains, factors, links, is_joint, owners, _sums(links, owners, is_joint))

    def completed(self, bits: Ints) -> Ints | None:
        """As `Checks.peeled`, for the joints."""
        return self.links.peeled(np.where(self.is_joint, -1, bits))

    def links_of(self, counts: Ints, checks: Ints) -> tuple[Ints, Ints]:
        """Groups of whole checks as groups of the graph's factors: the size of each, and their members."""
        sizes = np.bincount(self.owners, minlength=len(self.checks.odd))
        members = Layout(sizes[:0], offsets_of(sizes), self.factors[np.argsort(self.owners, kind="stable")])
        lengths = np.bincount(owners_of(counts), sizes[checks], len(counts)).astype(np.int64)
        return lengths, members.scope_variables[members.slots_of(checks)]

    def messages(self, rewards: Floats) -> Floats:
        """What each of `graph.arcs` adds to its variable's state 1, given that for each slot of `checks`.

        The messages at the joints gather each whole check's maximum in one link.
        """
        links, checks = self.links.layout, self.checks.layout
        count = links.variable_count
        keys = np.append(checks.slot_factors * count + checks.scope_variables, len(self.owners) * count)
        wanted = self.owners[links.slot_factors] * count + links.scope_variables
        places = np.searchsorted(keys, wanted)
        moved = np.where(keys[places] == wanted, np.append(rewards, 0)[places], 0.0)
        scopes = links.scope_offsets, links.scope_variables, links.slot_factors
        solved = self.links.peeling(np.where(self.is_joint, -1, 0))[1]
        _pass_along_joints(*scopes, *links.incidence, self.links.odd, solved, moved)
        return moved[len(moved) - len(self.graph.arcs[1]) :]


def _sums(links: Checks, owners: Ints, is_joint: Bools) -> Checks:
    """The sum of each owner's links, in which a bit cancels if it occurs twice."""
    layout, count = links.layout, links.layout.variable_count
    keys = owners[layout.slot_factors] * count + layout.scope_variables
    keys, repeats = np.unique(keys[~is_joint[layout.scope_variables]], return_counts=True)
    odd = np.bincount(owners, links.odd) % 2 == 1
    rows, bits = np.divmod(keys[repeats % 2 == 1], count)
    return Checks.of_cells(layout.cardinalities, rows, bits, odd)


@kernel
def _are_checks(theta: Floats, table_offsets: Ints, factors: Ints, odd: Bools) -> bool:
    """Whether each table has one finite value at all entries of one parity, and zeros at the rest."""
    for k, factor in enumerate(factors):
        start, size = table_offsets[factor], table_offsets[factor + 1] - table_offsets[factor]
        odd[k] = theta[start] == -np.inf
        if size < 2 or theta[start + odd[k]] == -np.inf:
            return False
        value = theta[start + odd[k]]
        for entry in range(size):
            folded = entry
            for shift in (32, 16, 8, 4, 2, 1):
                folded ^= folded >> shift
            if theta[start + entry] != (value if folded & 1 == odd[k] else -np.inf):
                return False
    return True


@kernel
def _join(incidence_offsets: Ints, slots: Ints, slot_links: Ints, is_joint: Bools, roots: Ints) -> None:
    """Join links into trees. A variable that would close a cycle is no joint."""
    for variable in range(len(is_joint)):
        if is_joint[variable]:
            first = find_root(roots, slot_links[slots[incidence_offsets[variable]]])
            second = find_root(roots, slot_links[slots[incidence_offsets[variable] + 1]])
            is_joint[variable] = first != second
            roots[second] = first
    for link in range(len(roots)):
        roots[link] = find_root(roots, link)


@kernel
def _peel(
    offsets: Ints,
    bits: Ints,
    slot_checks: Ints,
    incidence_offsets: Ints,
    incident_slots: Ints,
    missing: Ints,
    states: Ints,
    solved: Ints,
) -> tuple[int, bool]:
    """`missing` is the parity that each check's unknown bits must make up."""
    unknown, ready = np.zeros(len(missing), np.int64), np.empty(len(missing), np.int64)
    waiting = count = 0
    for check in range(len(missing)):
        for slot in range(offsets[check], offsets[check + 1]):
            unknown[check] += states[bits[slot]] < 0
            missing[check] ^= states[bits[slot]] > 0
        if unknown[check] == 1:
            ready[waiting] = check
            waiting += 1
    while waiting:
        waiting -= 1
        check = ready[waiting]
        for slot in range(offsets[check], offsets[check + 1]):
            bit = bits[slot]
            if states[bit] >= 0:
                continue
            states[bit] = missing[check]
            solved[count] = slot
            count += 1
            for place in range(incidence_offsets[bit], incidence_offsets[bit + 1]):
                other = slot_checks[incident_slots[place]]
                missing[other] ^= states[bit]
                unknown[other] -= 1
                if unknown[other] == 1:
                    ready[waiting] = other
                    waiting += 1
    for check in range(len(missing)):
        if missing[check] and not unknown[check]:
            return count, False
    return count, True


@kernel
def _pass_along_joints(
    offsets: Ints,
    bits: Ints,
    slot_links: Ints,
    incidence_offsets: Ints,
    incident_slots: Ints,
    odd: Bools,
    solved: Ints,
    moved: Floats,
) -> None:
    """Min-sum: a link's best entry takes each bit that pays, and flips the cheapest to mend its parity."""
    for joint in solved:
        link, cheapest = slot_links[joint], np.inf
        best_state = odd[link]
        for slot in range(offsets[link], offsets[link + 1]):
            if slot != joint:
                cheapest = min(cheapest, abs(moved[slot]))
                best_state ^= moved[slot] < 0
        message = cheapest if best_state else -cheapest
        for place in range(incidence_offsets[bits[joint]], incidence_offsets[bits[joint] + 1]):
            moved[incident_slots[place]] = message if incident_slots[place] == joint else -message
