"""How far each sample of a dimod sample set is from the optimum. dimod is not imported here."""

import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from messagepassing import Evidence, InputError, Model
from messagepassing.arrays import Ints
from messagepassing.display import SHOWN, Row, table
from messagepassing.formats import PathLike, as_evidence, as_model
from messagepassing.likelihoods import likelihood_of
from messagepassing.objectives import Objective, objective_of, require_no_cutoff
from messagepassing.quadratic import from_dimod
from polytope.auditing.audits import Audit
from polytope.auditing.claim_reader import ClaimReader
from polytope.auditing.judge import GAP_SHARES, Judgement
from polytope.output.wording import interval
from polytope.proof.objectives import SourceValue, on_steps, outward_double, source_value, value_of
from polytope.provers.solving import solve


@dataclass(frozen=True)
class SampleGap:
    """The optimum is better than this sample by an amount between the two errors."""

    error_at_least: float
    error_at_most: float
    occurrences: int


@dataclass(frozen=True, eq=False)
class SampleAudit(Audit):
    """The verdict is on the best sample."""

    samples: tuple[SampleGap, ...]  # in the order of the sample set's `record`
    objective: SourceValue | None  # the optimum, as the model's source would state it

    def lines(self, *more: Row) -> Iterator[str]:
        reads = sum(sample.occurrences for sample in self.samples)
        close = [sample for sample in self.samples if sample.error_at_most <= self.tolerance]
        share = f"{sum(sample.occurrences for sample in close):,} of {reads:,} reads"
        if any(sample.error_at_most > 0 for sample in close):
            share += ", to within the tolerance"
        rows = [("optimum", self.objective.text)] if self.objective else []
        yield from super().lines(*rows, ("proved optimal", share), *more)
        yield "distance from the optimum, nearest first:"
        nearest = sorted(enumerate(self.samples), key=lambda pair: pair[1].error_at_most)[:SHOWN]
        yield from table(
            (f"sample {row}", interval(gap.error_at_least, gap.error_at_most), f"{gap.occurrences:,} read")
            for row, gap in nearest
        )
        if len(self.samples) > SHOWN:
            yield f"  … ({len(self.samples):,} samples in all; see `samples`)"


def audit_samples(
    source: Any,
    sample_set: Any,
    evidence: Evidence | PathLike | None,
    tolerance: float | None,
    **options: Any,
) -> SampleAudit:
    """`source` is a model, a file or a `BinaryQuadraticModel`, and `options` go to `solve`.

    The search goes on until it proves the optimum. The energies that the sample set reports are not used.
    """
    model = as_model(source) if isinstance(source, Model | str | os.PathLike) else from_dimod(source)
    if model.structured or not model.is_log or likelihood_of(model):
        raise InputError("a sample set needs a model of log-tables, as from `from_dimod` or a QUBO file")
    require_no_cutoff(model, "the audit of a sample set")
    started = time.perf_counter()
    observed = as_evidence(model, evidence)
    reader = ClaimReader(model, observed, None, "map", tolerance)
    rows = _states(model, sample_set)
    fits = (rows[:, list(observed)] == list(observed.values())).all(axis=1)
    values = [
        value_of(model, row) if fit else (-math.inf, -math.inf) for row, fit in zip(rows, fits, strict=True)
    ]
    best = max(range(len(rows)), key=values.__getitem__)
    claim = replace(reader.assignment(rows[best]), worth=values[best])
    gap = GAP_SHARES[0] * float(claim.tolerance)
    truth = solve(model, "map", evidence=observed, start=rows[best].tolist(), gap=gap, **options)

    judgement = Judgement(claim, truth)
    objective = objective_of(model) or Objective("value", 1)
    optimum = truth.lower, truth.upper
    gaps = tuple(
        SampleGap(*_distance(objective, optimum, value), count)
        for value, count in zip(values, sample_set.record.num_occurrences.tolist(), strict=True)
    )
    return SampleAudit(
        verdict=judgement.ruling,
        reason=f"of the samples, the best is number {best}: {judgement.reason}",
        causes=(),
        task="map",
        evidence=truth.evidence,
        query=None,
        tolerance=float(claim.tolerance),
        error_at_least=gaps[best].error_at_least,
        error_at_most=gaps[best].error_at_most,
        claimed_lower=values[best][0],
        claimed_upper=values[best][1],
        lower=truth.lower,
        upper=truth.upper,
        assignment=truth.assignment,
        marginals=None,
        seconds=time.perf_counter() - started,
        stop=truth.stop,
        error=truth.error,
        interrupted=truth.interrupted,
        model=model,
        certificate=truth.certificate,
        claim_certificate=None,
        samples=gaps,
        objective=source_value(model, "map", *optimum),
    )


def _states(model: Model, sample_set: Any) -> Ints:
    """A row for each sample, with the index of each variable's state. Everything is matched by label."""
    given = sample_set.record.sample
    if not len(given):
        raise InputError("the sample set is empty")
    rows = np.full((len(given), len(model.cardinalities)), -1)
    for label, column in zip(sample_set.variables, given.T, strict=True):
        variable = model.variable_labels.label(str(label))
        if variable is None or rows[0, variable] >= 0:
            cause = "which the model lacks" if variable is None else "twice"
            raise InputError(f"the samples have the variable {label!r:.40}, {cause}")
        labels = model.state_labels(variable)
        for value in np.unique(column):
            state = labels.label(str(value))
            if state is None:
                raise InputError(f"a sample gives {label!r:.40} the value {value}, not one of {labels.known}")
            rows[column == value, variable] = state
    if (missing := np.flatnonzero(rows[0] < 0)).size:
        raise InputError(f"the samples give no state to variable {model.variable_name(missing[0])}")
    return rows


def _distance(
    objective: Objective, optimum: tuple[float, float], value: tuple[float, float]
) -> tuple[float, float]:
    if value[1] == -math.inf:
        return math.inf, math.inf
    best_low, best_high = on_steps(objective, *optimum)
    own_low, own_high = on_steps(objective, *value)
    return max(outward_double(best_low - own_high, -1), 0.0), outward_double(best_high - own_low, +1)
