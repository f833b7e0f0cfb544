"""What a model's values mean in the terms of its source: a cost, an energy, or a count of solutions."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from messagepassing.errors import InputError
from messagepassing.model import Model
from messagepassing.structured import tables_of


class Cutoff(NamedTuple):
    """A bound that forbids some assignments by their total, which the model's tables still allow."""

    least_allowed: float  # θ(x) is at least this for each x that is allowed
    most_forbidden: float  # and at most this for each that is forbidden


@dataclass(frozen=True)
class Objective:
    """The source's value of x is `sign` · θ(x). If `sign` is 0, the source asks for Z itself."""

    name: str
    sign: int
    step: Fraction = Fraction(0)  # the source's values are multiples of this, unless it is 0
    rounding: float = 0.0  # the most that reading decimals as doubles has moved any θ(x)
    cutoff: Cutoff | None = None


def with_objective(model: Model, objective: Objective) -> Model:
    """Mark a model that has just been built. Its digest stays the same, and models made from it are plain."""
    vars(tables_of(model))["objective"] = objective
    return model


def objective_of(model: Model) -> Objective | None:
    from messagepassing.likelihoods import prior_of  # it loads the readers, which load this module

    return vars(tables_of(prior_of(model))).get("objective")


def cutoff_of(model: Model) -> Cutoff | None:
    objective = objective_of(model)
    return objective.cutoff if objective else None


def require_no_cutoff(model: Model, what: str) -> None:
    if cutoff_of(model):
        cause = f"{what} cannot honour the file's bound on the total cost"
        raise InputError(f"{cause}: loosen the bound until no total reaches it")
