"""What a report holds. These fields are the keys of report.json and the columns of its CSV files."""

import math
from dataclasses import dataclass, field
from html import escape
from typing import Any

TIGHT = 1e-6  # a gap up to this share of 1 + |value| is within the LP solvers' own tolerance


def is_tight(upper: float, lower: float) -> bool:
    return upper == -math.inf or (lower > -math.inf and upper - lower <= TIGHT * (1 + abs(lower)))


@dataclass(frozen=True)
class Rung:
    """One upper bound, or the reason that there is none."""

    name: str
    upper: float | None = None  # proved
    gap: float | None = None  # down to the best proved lower bound; None for an unfinished relaxation
    tight: bool = False
    value: float | None = None  # the relaxation's optimum, an estimate; None unless it was reached
    inequalities: int = 0
    seconds: float | None = None
    skipped: str | None = None
    certificate: str | None = None  # relative to the report's folder
    command: str | None = None  # checks the certificate
    unfinished: bool = False  # the relaxation's optimum may lie anywhere below `upper`
    error: str | None = None  # the fault that crashed it; any bound still holds


@dataclass(frozen=True)
class Moment:
    seconds: float
    lower: float
    upper: float
    label: str


@dataclass(frozen=True)
class Ladder:
    """Ever tighter bounds on one quantity. The last rung is `solve`."""

    task: str
    status: str  # of this quantity alone: for ln Z, whatever is known of the marginals
    lower: float
    upper: float
    upper_from: str  # how `solve` proved its own upper bound
    rungs: tuple[Rung, ...]
    history: tuple[Moment, ...]

    def rung(self, name: str) -> Rung:
        return next(rung for rung in self.rungs if rung.name == name)


@dataclass(frozen=True)
class Accuracy:
    """One method against the certified answers. A variable's error is that of its worst state."""

    method: str
    stop: str | None = None
    error_at_least: float | None = None  # the largest over the judged variables lies between these two
    error_at_most: float | None = None
    log_z: float | None = None  # an estimate
    log_z_excess: float | None = None  # how far it lies above the certified interval, or below if negative
    seconds: float | None = None
    skipped: str | None = None
    error: str | None = None  # the fault that crashed it
    distances: Any = field(default=None, repr=False, metadata={"json": False})  # each one's least error


@dataclass(frozen=True)
class Comparison:
    """One cross-check."""

    name: str
    outcome: str  # passed, differs (as theory allows), failed, skipped or error
    difference: float | None
    note: str


@dataclass(frozen=True)
class Variable:
    name: str
    observed: bool
    map_state: str | None
    fractional: bool | None  # in the local relaxation's optimum
    likeliest_state: str | None
    probability_lower: float | None
    probability_upper: float | None


@dataclass(frozen=True)
class Study:
    """All that was found about one model."""

    model: str
    finding: str
    variable_count: int
    factor_count: int
    observed_count: int
    map: Ladder
    log_z: Ladder
    fractional_count: int | None
    violated_cycle_count: int | None
    marginal_width: float | None  # of the widest certified interval
    judged_count: int  # the free variables whose intervals are narrow enough to judge methods by
    methods: tuple[Accuracy, ...]
    crosschecks: tuple[Comparison, ...]
    variables: tuple[Variable, ...] = field(repr=False)
    seconds: float
    evidence: tuple[tuple[int, int], ...]  # (variable, state)
    observed: str  # the same by name, or "none"
    error: str | None  # each stage that crashed, with its fault


@dataclass(frozen=True)
class Report:
    finding: str
    page: str
    models: tuple[Study, ...]
    time_limit: float  # for each model
    interrupted: bool
    error: str | None  # that of each model that has one
    versions: dict[str, str]
    html: str = field(default="", repr=False, metadata={"json": False})

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{escape(self.html)}" style="width:100%;height:42rem;border:0"></iframe>'
