"""Structured factors as chains of small tables, called links, that helper variables join.

Summing the helpers out gives each factor back exactly. They are numbered after the model's variables, so the
model's part of an assignment, or of an array over states, is always the front. `docs/rules/structured.md`
specifies the numbering, on which certificates depend.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, flattened, frozen, offsets_of, owners_of
from messagepassing.errors import InputError
from messagepassing.factors import Automaton, Clause, NoisyOr, StructuredFactor
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.restriction import Restriction, restrict, states_allowed
from messagepassing.validation import MAX_ENTRIES

# A step rounds three times (1 − strength, a product and a sum, all of them not negative), and a link has at
# most 12 steps. No product underflows unless it is exact or is added to 2⁻⁵⁴ or more. Zeros are exact.
NOISY_OR_ERROR = 2.0**-46
TOO_MANY_ENTRIES = f"the factors need more than {MAX_ENTRIES:,} entries, which is the limit"


class Chain(NamedTuple):
    """One factor's links. A member below the arity is a place in its `order`; the rest are helpers."""

    cuts: Ints
    helper_counts: Ints
    arities: Ints
    members: Ints
    weights: Floats


@dataclass(frozen=True, eq=False)
class Decomposition:
    """The model's tables followed by the links, on the model's variables followed by the helpers."""

    tables: Model
    structured: Sequence[StructuredFactor]
    chains: Sequence[Chain]
    _latest: dict[bytes, "HidingRestriction"] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def of(tables: Model, structured: Sequence[StructuredFactor], summing: bool) -> "Decomposition":
        """`summing` is false for MAP, where it pays to keep more noisy-ORs whole."""
        known: dict[object, Chain] = {}
        chains, size = [], tables.layout.entry_count
        for factor in structured:
            is_symmetric = not isinstance(factor, Clause | NoisyOr)
            key = (factor.KIND, len(factor.scope), factor.parameters) if is_symmetric else factor
            if key not in known:
                counts = tables.cardinalities[factor.order]
                known[key] = _chain(factor.automaton(counts), factor.cuts(counts, summing))
            chains.append(known[key])
            size += len(known[key].weights)
            if size > MAX_ENTRIES:
                raise InputError(TOO_MANY_ENTRIES)
        return Decomposition(tables, structured, chains)

    @cached_property
    def layout(self) -> Layout:
        given, (offsets, variables) = self.tables.layout, self.orders
        members = flattened((chain.members for chain in self.chains), np.int64)
        owners = owners_of(np.array([len(chain.members) for chain in self.chains]))
        past_scope = members - np.diff(offsets)[owners]
        scopes = given.variable_count + np.searchsorted(self.helper_owners, owners) + past_scope
        scopes[past_scope < 0] = variables[(offsets[owners] + members)[past_scope < 0]]
        counts = np.concatenate([given.cardinalities, *(chain.helper_counts for chain in self.chains)])
        arities = np.concatenate([given.arities, *(chain.arities for chain in self.chains)])
        return Layout(counts, offsets_of(arities), np.concatenate([given.scope_variables, scopes]))

    @cached_property
    def orders(self) -> tuple[Ints, Ints]:
        """(offsets, variables): the `order` of each structured factor."""
        arities = np.array([len(factor.scope) for factor in self.structured])
        variables = [variable for factor in self.structured for variable in factor.order]
        return offsets_of(arities), np.array(variables, np.int64)

    @cached_property
    def weights(self) -> Floats:
        """The links' entries."""
        return frozen(flattened(chain.weights for chain in self.chains))

    @cached_property
    def relative_errors(self) -> Floats:
        """How far each of `weights` can be from its exact value."""
        errors = [0.0 if factor.is_deterministic else NOISY_OR_ERROR for factor in self.structured]
        return frozen(np.repeat(errors, [len(chain.weights) for chain in self.chains]))

    @cached_property
    def log_entries(self) -> Floats:
        with np.errstate(divide="ignore"):
            return frozen(np.concatenate([self.tables.log_entries, np.log(self.weights)]))

    @cached_property
    def helper_owners(self) -> Ints:
        """The structured factor of each helper."""
        return owners_of(np.array([len(chain.cuts) for chain in self.chains]))

    @cached_property
    def determined(self) -> Bools:
        """Whether each helper has just one possible state once its factor's variables have theirs."""
        return np.array([factor.is_deterministic for factor in self.structured])[self.helper_owners]

    def maximised(self, queried: Bools) -> Bools:
        """Flags for the model's variables, extended to the helpers.

        A helper is summed. Its maximum is the same only where maximised variables determine it.
        """
        offsets, variables = self.orders
        has_summed = np.diff(offsets_of(np.where(queried[variables], 0, 1))[offsets]) > 0
        return np.concatenate([queried, self.determined & ~has_summed[self.helper_owners]])

    def completed(self, assignment: Ints) -> Ints:
        """An assignment of the model's variables with the helpers' states, which are −1 if undetermined."""
        pairs = zip(self.structured, self.chains, strict=True)
        helpers = (factor.run(assignment[factor.order])[chain.cuts - 1] for factor, chain in pairs)
        return np.concatenate([assignment, *helpers])

    def restricted(self, observed: Ints) -> "HidingRestriction":
        """The normal form, given the observed state of each of the model's variables, or −1.

        The latest is remembered, since one question is often posed more than once.
        """
        found = self._latest.get(observed.tobytes())
        if found is None:
            states = np.append(observed, np.full(len(self.helper_owners), -1))
            restriction = restrict(self.layout, states_allowed(self.layout, states))
            found = HidingRestriction(**vars(restriction), shown=self.tables.layout)
            self._latest.clear()
            self._latest[observed.tobytes()] = found
        return found

    def summed_gate(self, observed: Ints) -> NoisyOr | None:
        """A noisy-OR whose helpers have a maximum other than their sum. A child that is off fixes them."""
        for index in np.unique(self.helper_owners[~self.determined]):
            factor = self.structured[index]
            if isinstance(factor, NoisyOr) and observed[factor.child] != 1 - factor.on[-1]:
                return factor
        return None

    def require_maximisable(self, observed: Ints) -> None:
        if gate := self.summed_gate(observed):
            cause = f"the noisy-OR of variable {self.tables.variable_name(gate.child)}"
            excess = f"{len(gate.parents)} parents, too many for a method that only maximises"
            raise InputError(f"{cause} has {excess}: use solve")


@dataclass(frozen=True, eq=False)
class HidingRestriction(Restriction):
    """A restriction of a decomposition, whose way back leaves the helpers out."""

    shown: Layout

    def assignment(self, restricted: Ints) -> Ints:
        return super().assignment(restricted)[: self.shown.variable_count]

    def marginals(self, restricted: Floats) -> Floats:
        return super().marginals(restricted)[: self.shown.state_count]


def full_table(factor: StructuredFactor, cardinalities: Ints) -> Floats:
    """The factor's weights, with an axis for each variable of its scope. A noisy-OR's are rounded."""
    counts = cardinalities[factor.order]
    table = _chain(factor.automaton(counts), range(0)).weights.reshape(counts)
    return table.transpose([factor.order.index(variable) for variable in factor.scope])


def _chain(automaton: Automaton, cuts: range) -> Chain:
    """A link is on the variables between two cuts, the helper before them, and the helper after them."""
    arity = len(automaton.steps)
    tables, scopes = [], []
    for link, (first, last) in enumerate(pairwise([0, *cuts, arity])):
        steps, scope = automaton.steps[first:last], list(range(first, last))
        if link == 0:
            steps = [automaton.start[None, None, :], *steps]
        else:
            scope = [*scope, arity + link - 1]
        if link == len(cuts):
            steps = [*steps, automaton.end[:, None, None]]
        else:
            scope = [*scope, arity + link]
        tables.append(reduce(_composed, steps))
        scopes.append(scope)
    return Chain(
        cuts=np.array(cuts, np.int64),
        helper_counts=np.array([len(table) for table in tables[1:]], np.int64),
        arities=np.array([len(scope) for scope in scopes]),
        members=np.array([member for scope in scopes for member in scope], np.int64),
        weights=flattened(table.swapaxes(0, 1).ravel() for table in tables),
    )


def _composed(first: Floats, second: Floats) -> Floats:
    """Two steps as one, which reads the joint state of their variables."""
    return np.einsum("axb,byc->axyc", first, second).reshape(len(first), -1, second.shape[2])
