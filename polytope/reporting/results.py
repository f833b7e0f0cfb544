"""What a report and a sweep hold. These fields are the keys of their JSON and the columns of their CSV."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from typing import Any

from messagepassing.display import Displayed, table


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
    unfinished: bool = False  # its solver stopped before the optimum; `verdict` says what was still proved
    error: str | None = None  # the fault that crashed it; any bound still holds
    optimum_lower: float | None = None  # proved: the relaxation's own optimum lies between these two
    optimum_upper: float | None = None
    gap_lower: float | None = None  # proved: its optimum less the true value lies between these two
    gap_upper: float | None = None
    verdict: str | None = None  # on that gap: tight, loose, or unfinished if neither was proved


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
    title: str = ""  # its name in full
    best_marginals: bool = False  # no method was shown to have a smaller largest error, and some a larger
    best_log_z: bool = False  # likewise, for the error in ln Z
    distances: Any = field(default=None, repr=False, metadata={"json": False})  # each one's least error


@dataclass(frozen=True)
class Miss:
    """One of the variables that a method gets most wrong, at its worst state."""

    method: str
    variable: str
    state: str
    estimate: float
    probability_lower: float  # proved
    probability_upper: float
    error_at_least: float
    error_at_most: float


@dataclass(frozen=True)
class Comparison:
    """One cross-check."""

    name: str
    outcome: str  # passed, differs (as theory allows), unconverged, failed, skipped or error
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
class StateMarginal:
    variable: str
    state: str
    observed: bool  # whether the variable is
    in_map: bool | None  # whether the best assignment found has this state
    probability_lower: float | None  # proved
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
    methods_finding: str  # which method is best
    errors: tuple[Miss, ...] = field(repr=False)  # by method, and then the largest first
    marginals: tuple[StateMarginal, ...] = field(repr=False)
    likelihood: str | None = None  # the soft evidence, by name
    evidence_file: str | None = None
    unused_evidence_file: str | None = None  # MODEL.evid, if it exists and no evidence was asked for


@dataclass(frozen=True)
class Report(Displayed):
    finding: str
    page: str
    models: tuple[Study, ...]
    time_limit: float  # for each model
    interrupted: bool
    error: str | None  # that of each model that has one
    versions: dict[str, str]
    html: str = field(default="", repr=False, metadata={"json": False})

    def lines(self) -> Iterator[str]:
        yield self.finding
        rows = []
        for study in self.models:
            if len(self.models) > 1:
                rows.append((study.model, study.finding))
            rows.append(("evidence", study.observed))
            if study.likelihood:
                rows.append(("likelihood", study.likelihood))
            if study.unused_evidence_file:
                rows.append(("not used", f"{study.unused_evidence_file}; to use it, give --own-evidence"))
            rows.append(("methods", study.methods_finding))
            rows += [("failed", check.name) for check in study.crosschecks if check.outcome == "failed"]
            if study.error:
                rows.append(("error", study.error))
        rows.append(("page", f"{self.page}, cut short by Ctrl-C" if self.interrupted else self.page))
        yield from table(rows)

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{escape(self.html)}" style="width:100%;height:42rem;border:0"></iframe>'


@dataclass(frozen=True)
class SweepRun:
    """One relaxation of one model of a family. Every bound is proved."""

    value: float | str  # of the parameter
    seed: int | None
    variable_count: int
    relaxation: str
    task: str  # map or pr
    verdict: str  # tight, loose or unfinished
    gap_lower: float  # the relaxation's optimum less the true value lies between these two
    gap_upper: float
    optimum_lower: float | None
    optimum_upper: float | None
    true_lower: float
    true_upper: float
    seconds: float | None  # of the relaxation
    skipped: str | None  # why it gave no bound
    error: str | None  # the fault that crashed it, or the search for the true value


@dataclass(frozen=True)
class SweepPoint:
    """One relaxation at one value, over all the seeds."""

    value: float | str
    relaxation: str
    task: str
    models: int  # of which so many have each verdict:
    tight: int
    loose: int
    unfinished: int
    mean_gap_lower: float
    mean_gap_upper: float
