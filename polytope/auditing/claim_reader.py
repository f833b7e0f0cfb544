"""From a result file, or from Python values, to a claim that fits its model."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from messagepassing import Inference, InputError, Model
from messagepassing.arguments import real_numbers, require_unmasked
from messagepassing.arrays import Floats
from messagepassing.codes.construction import bit_count
from messagepassing.errors import blaming
from messagepassing.formats import Index, PathLike, as_evidence, listed_evidence, read_result
from messagepassing.objectives import require_no_cutoff
from messagepassing.structured import tables_of
from messagepassing.validation import MAX_ENTRIES
from polytope.auditing.claims import COARSEST_TOLERANCE, AssignmentClaim, Claim, MarginalsClaim, ValueClaim

DEFAULT_TOLERANCE = 1e-6

Assignment = Mapping[Any, Any] | Iterable[int | str | None]
MarginalTables = Mapping[Any, ArrayLike] | Iterable[ArrayLike]


@dataclass(frozen=True)
class ClaimReader:
    """What the caller says beside the claim itself. `task` and `tolerance` are None if left to the claim."""

    model: Model
    evidence: dict[int, int]
    query: Sequence[int] | None  # in the caller's order, which a file of Merlin's follows
    task: str | None
    tolerance: float | None
    rounding: float | Floats = 0.0  # half the last digit of a file

    def __post_init__(self) -> None:
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise InputError(f"the tolerance must be finite and 0 or more, not {self.tolerance}")

    def result(self, result: PathLike | Inference) -> Claim:
        if not isinstance(result, str | os.PathLike):
            return self._inference(result)
        answer = read_result(result, self.model, self.query)
        with blaming(result):
            if self.task not in (None, answer.task):
                raise InputError(f"it answers the task {answer.task}, not {self.task}")
            reader = replace(self, task=answer.task, rounding=answer.rounding)
            if answer.log_z is not None:
                return reader.value(answer.log_z, answer.log_z)
            if answer.marginals is not None:
                return MarginalsClaim(**reader._fields("mar"), probabilities=answer.marginals)
            return reader.assignment(answer.assignment or ())

    def beliefs(self, beliefs: Any) -> Claim:
        """Each table but a variable's own is restated as the marginal of an added variable."""
        from polytope.crosschecks.pseudomarginals import Pseudomarginals  # only this claim needs the programs

        given = Pseudomarginals.read(self.model, beliefs, self.evidence)
        marginals: dict[int, Floats] = {}
        joints: list[tuple[list[int], Floats]] = []
        for factor in range(given.layout.factor_count):
            scope = given.layout.scope(factor).tolist()
            table = given.layout.table(given.entries, factor)
            if len(scope) == 1 and scope[0] not in marginals:
                marginals[scope[0]] = table
            elif scope:
                joints.append((scope, table))
        for index, (scope, table) in enumerate(joints, self.model.layout.variable_count):
            marginals[index] = table.ravel()
            for axis, variable in enumerate(scope):
                others = tuple(other for other in range(table.ndim) if other != axis)
                marginals.setdefault(variable, table.sum(axis=others))
        model = _with_indices(self.model, [scope for scope, _ in joints]) if joints else self.model
        return replace(self, model=model).marginals({Index(v): table for v, table in marginals.items()})

    def value(self, low: float | None, high: float | None, task: str | None = None) -> Claim:
        task = task or self.task or ("pr" if self.query is None else "mmap")
        if task == "mar":
            raise InputError("a value or a bound belongs to the task pr, map or mmap")
        return ValueClaim(**self._fields(task), worth=(_number(low, -math.inf), _number(high, math.inf)))

    def assignment(self, assignment: Assignment) -> Claim:
        """Observed variables may be left out. With a query, the states of other variables are dropped.

        A decoder's word may leave out the syndrome variables, which are then the parities of its bits.
        """
        model = self.model
        has_gaps = self.task == "mmap"
        if not isinstance(assignment, Mapping):
            listed = _listed(assignment, model, "an assignment needs a state", or_for=bit_count(model))
            assignment = listed_evidence(listed.values())
            has_gaps |= self.task is None and len(assignment.keys() | self.evidence.keys()) < len(listed)
        states = as_evidence(model, assignment, "the assignment")
        if self.query is None and not has_gaps:
            states = as_evidence(model, _with_syndrome(model, states), "the assignment")
        query = tuple(states) if self.query is None and has_gaps else self.query
        wanted = range(model.layout.variable_count) if query is None else query
        for variable in wanted:
            if variable not in states and variable not in self.evidence:
                raise InputError(f"the assignment gives no state to variable {model.variable_name(variable)}")
        fields = replace(self, query=query)._fields("map" if query is None else "mmap")
        return AssignmentClaim(**fields, states={v: states[v] for v in map(Index, wanted) if v in states})

    def marginals(self, marginals: MarginalTables) -> Claim:
        """A mapping may leave out the observed variables."""
        model = self.model
        if not isinstance(marginals, Mapping):
            require_unmasked(marginals, 2, "the marginals")
            marginals = _listed(marginals, model, "marginals need a table")
        given = {model.variable_index(key): table for key, table in marginals.items()}
        tables = [np.zeros(0)]
        for variable, count in enumerate(model.cardinalities.tolist()):
            if variable not in given and variable in self.evidence:
                given[variable] = np.arange(count) == self.evidence[variable]
            name = model.variable_name(variable)
            table = real_numbers(given.get(variable, ()), f"the marginal of variable {name}")
            if table.size != count:
                raise InputError(f"the marginals need {count} probabilities for variable {name}")
            tables.append(table.ravel())
        return MarginalsClaim(**self._fields("mar"), probabilities=np.concatenate(tables))

    def _inference(self, result: Inference) -> Claim:
        """Its answer to `task`: by default its assignment, or else its marginals."""
        if not isinstance(result, Inference):
            raise InputError("a result is a path, or what `infer` returns; give other claims by keyword")
        if result.assignment is not None and self.task in (None, "map", "mmap"):
            return self.assignment(result.assignment)
        if result.marginals is not None and self.task in (None, "mar"):
            return self.marginals(result.marginals)
        if result.log_z is not None and self.task in (None, "pr"):
            return self.value(result.log_z, result.log_z, "pr")
        raise InputError(f"the result of {result.method} has no answer to the task {self.task}")

    def _fields(self, task: str) -> dict[str, Any]:
        if self.task not in (None, task):
            raise InputError(f"the claim answers the task {task}, not {self.task}")
        if (task == "mmap") != (self.query is not None):
            raise InputError("a claim about marginal MAP needs a query, and no other takes one")
        leeway = DEFAULT_TOLERANCE + self.rounding if self.tolerance is None else self.tolerance
        tolerance = np.minimum(leeway, COARSEST_TOLERANCE) if self.tolerance is None else self.tolerance
        question = {"model": self.model, "task": task, "evidence": self.evidence, "query": self.query}
        return question | {"tolerance": tolerance, "leeway": leeway}


def _with_indices(model: Model, scopes: list[list[int]]) -> Model:
    """The model with a variable for each scope: the index of its joint state, which changes no weight."""
    require_no_cutoff(model, "the audit of joint beliefs")
    plain = tables_of(model)
    layout = plain.layout
    counts = model.cardinalities.tolist()
    names = [model.variable_name(variable) for variable in range(len(counts))]
    states = [[model.state_name(variable, state) for state in range(n)] for variable, n in enumerate(counts)]
    tables = [(scope, layout.table(plain.entries, factor)) for factor, scope in enumerate(layout.scopes())]
    zero = -np.inf if model.is_log else 0.0
    one = 0.0 if model.is_log else 1.0
    room = MAX_ENTRIES
    for number, scope in enumerate(scopes):
        joint_states = np.indices([counts[variable] for variable in scope]).reshape(len(scope), -1)
        room -= joint_states.shape[1] * sum(counts[variable] for variable in scope)
        if room < 0:
            raise InputError("these beliefs are too large to audit; audit the variables' marginals")
        for variable, own in zip(scope, joint_states, strict=True):
            agrees = own[:, None] == np.arange(counts[variable])
            tables.append(([len(counts), variable], np.where(agrees, one, zero)))
        counts.append(joint_states.shape[1])
        names.append(f"joint {number} on {tuple(names[variable] for variable in scope)}")
        states.append([str(key) for key in itertools.product(*(states[variable] for variable in scope))])
    items: list[Any] = [*tables, *model.structured]
    return Model.from_tables(counts, items, log=model.is_log, variable_names=names, state_names=states)


def _with_syndrome(model: Model, states: dict[int, int]) -> dict[int, int]:
    """If the states are just a code's bits, with its syndrome variables too."""
    count = bit_count(model)
    if count is None or len(states) != count or max(states, default=-1) >= count:
        return states
    parities = [
        (factor.parameters[0] + sum(states[bit] for bit in factor.scope[:-1])) % 2
        for factor in model.structured
    ]
    return states | {Index(variable): Index(parity) for variable, parity in enumerate(parities, count)}


def _listed(values: Iterable[Any], model: Model, need: str, or_for: int | None = None) -> dict[Index, Any]:
    if not isinstance(values, Iterable) or isinstance(values, str):
        raise InputError(f"{need} for each variable, but this is {values!r:.60}")
    listed = values.tolist() if hasattr(values, "tolist") else list(values)
    if len(listed) not in (model.layout.variable_count, or_for):
        raise InputError(f"{need} for each of {model.layout.variable_count} variables, not {len(listed)}")
    return {Index(variable): value for variable, value in enumerate(listed)}


def _number(value: Any, default: float) -> float:
    try:
        return default if value is None else float(value)
    except (TypeError, ValueError):
        raise InputError(f"a claimed value must be a number, not {value!r:.60}") from None
