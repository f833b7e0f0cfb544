"""The posed problem of a large pairwise model, held with its tables still shared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, frozen
from messagepassing.budget import Budget
from messagepassing.fields.field import PairwiseField, field_digest, field_of, field_size, is_field
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from messagepassing.model import Model
from messagepassing.validation import MAX_ENTRIES
from polytope.proof.derivation import Origin, Problem, Rejected, Step, require
from polytope.proof.questions import Question
from polytope.proof.rounding import Balls, accumulate, logs_of

BYTES_PER_NUMBER = 24  # of the field: the messages of a step, and the sums that it makes of them
BYTES_PER_SUMMAND = 64  # of own tables that have to be added up
GENERAL_RULES = ("meet", "inherit")  # which read nothing of a problem's factors


class FieldOrigin(Origin):
    """It tells `certify` which digest the certificate must carry."""


@dataclass(frozen=True)
class _Unwritten:
    """Stands for a factor graph, and gives only the variables. A check also calls `require_suited`."""

    layout: Layout  # of the variables' own tables

    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Rejected("the rule needs the shared tables written out")


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldProblem(Problem):
    """The same problem as `pose` gives. Entry by entry, its θ lies between those of `low` and `high`.

    The fields keep the model's numbers for the states, which they call labels.
    """

    low: PairwiseField
    high: PairwiseField
    observed: Ints
    written_out: Callable[[Budget], Problem]

    def labels_of(self, assignment: Ints) -> Ints:
        return np.where(self.observed >= 0, self.observed, assignment)

    def assignment_of(self, labels: Ints) -> Ints:
        return np.where(self.observed >= 0, 0, labels)

    def states(self) -> Bools:
        """Which labels of each variable are its states. In order, they are the flat states."""
        labels = np.arange(self.high.label_count) - np.maximum(self.observed, 0)[:, None]
        return (labels >= 0) & (labels < self.layout.cardinalities[:, None])


def as_field_problem(problem: Problem) -> FieldProblem:
    require(isinstance(problem, FieldProblem), "the rule needs a posed problem with shared tables")
    return cast(FieldProblem, problem)


def require_suited(rule: str, premises: Iterable[object]) -> None:
    """A field's layout lists no couplings, so any other rule that read it would take them to be absent."""
    if any(isinstance(premise, FieldProblem) for premise in premises):
        suited = rule.startswith("field_") or rule in ("write_out", *GENERAL_RULES)
        require(suited, "the rule needs the shared tables written out")


def has_field_digest(model: Model, digest: str) -> bool:
    return is_field(model) and digest == field_digest(model)


def has_digest(model: Model, digest: str) -> bool:
    """A model too large ever to be written out has no certificate with the digest of its entries."""
    too_large = is_field(model) and model.layout.entry_count > MAX_ENTRIES
    return not too_large and digest == model.digest


def pose_field(
    model: Model, question: Question, budget: Budget, pose: Callable[[Model, Question, Budget], Problem]
) -> FieldProblem:
    """`pose` is called only if a step writes the tables out. Raises OverBudget if a field would not fit."""
    require(question.task != "mmap" and not question.terms, "shared tables take no query and no further term")
    budget.require_memory(BYTES_PER_NUMBER * field_size(model))
    observed = model.observed_states(dict(question.evidence))
    rounded = []  # whether each operation so far was inexact

    def field_on(side: Callable[[Balls], Floats]) -> PairwiseField:
        def end_of(balls: Balls) -> Floats:
            rounded.append(balls.radius.any())
            return side(balls)

        def add_up(size: int, targets: Ints, terms: Floats) -> Floats:
            budget.require_memory(BYTES_PER_SUMMAND * len(terms))
            return end_of(accumulate(size, targets, Balls.exact(terms)))

        return field_of(model, observed, lambda weights: end_of(logs_of(weights)), add_up)

    high = field_on(Balls.highs)
    low = field_on(Balls.lows) if any(rounded) else high
    count = len(observed)
    layout = Layout(np.where(observed >= 0, 1, model.cardinalities), np.arange(count + 1), np.arange(count))
    return FieldProblem(
        cast(FactorGraph, _Unwritten(layout)),
        np.zeros(0),
        frozen(np.full(count, question.task == "map")),
        budget,
        FieldOrigin(),
        step=Step("model", (), {}),
        low=low,
        high=high,
        observed=frozen(observed),
        written_out=lambda budget: pose(model, question, budget),
    )
