"""Assertions on answers, on beliefs in any form that `membership` takes, and on one step of a sampler."""

import functools
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from messagepassing import Evidence, InputError, Model, Query, write
from messagepassing.arrays import Floats
from messagepassing.formats import PathLike, as_evidence, as_query, write_atomically
from messagepassing.likelihoods import Likelihoods, weighted
from messagepassing.objectives import require_no_cutoff
from polytope.auditing import Audit, Ruling, audit
from polytope.auditing.claim_reader import Assignment, MarginalTables
from polytope.crosschecks import markov
from polytope.crosschecks.enumeration import possible_assignments
from polytope.crosschecks.fixed_points import FixedPoint, certify_fixed_point
from polytope.crosschecks.markov import Choose, FitCheck, MatrixCheck
from polytope.crosschecks.realisability import Membership, membership
from polytope.output.wording import QUANTITIES, interval, rounded

__tracebackhide__ = True

Source = Model | PathLike
Observed = Evidence | PathLike | None
Queried = Query | PathLike | None
States = tuple[int, ...]  # an assignment
FOLDER_VARIABLE = "POLYTOPE_FAILURES"
POLYTOPES = ("local", "cycle", "marginal")
MOVES_EXPECTED = 100  # of independent draws, before a chain that makes none counts as stuck
SHOWN_CHARACTERS = 300
SHOWN_ENTRIES = 64  # a model with no more is printed in the message
SHOWN_SCOPES = 12
_temporary_folder = functools.cache(tempfile.mkdtemp)  # one for the whole run


class _Case:
    """The model and the question of one assertion. A failure describes them, and leaves them on disk."""

    def __init__(
        self, model: Source, evidence: Observed, query: Queried = None, likelihood: Likelihoods | None = None
    ) -> None:
        self.model = weighted(model, likelihood)
        self.evidence = as_evidence(self.model, evidence)
        self.query = None if query is None else as_query(self.model, query)

    @contextmanager
    def checking(self) -> Iterator[None]:
        """An answer of the wrong shape is a fault of the code under test, like any other."""
        try:
            yield
        except InputError as error:
            raise self.failure(f"cannot be checked: {error}") from None

    def failure(self, *lines: str) -> AssertionError:
        try:
            saved = f"saved as {self._save()}"
        except (InputError, OSError) as error:
            saved = f"the model could not be saved: {error}"
        return AssertionError("\n  ".join([*lines, *_described(self.model), saved]))

    def _save(self) -> str:
        """The files are named by their content, so that no failure overwrites another's."""
        model = self.model
        require_no_cutoff(model, "a saved copy")
        folder = Path(os.environ.get(FOLDER_VARIABLE) or _temporary_folder(prefix="polytope-failures-"))
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{model.digest[:12]}.{'LG' if model.is_log else 'uai'}"
        write(Model(model.layout, model.entries, model.is_log), path)
        words = [str(path)]
        question = {"evidence": [*self.evidence.items()] or None, "query": self.query}
        for option, items in question.items():
            if items is not None:
                companion = path.with_suffix(f".{hash(tuple(items)) % 16**6:06x}.{option}")
                write_atomically(companion, " ".join(map(str, [len(items), *np.ravel(items)])) + "\n")
                words.append(f"--{option} {companion}")
        return " ".join(words)


class Options(TypedDict, total=False):
    """As for `audit`."""

    evidence: Observed
    likelihood: Likelihoods | None
    tolerance: float
    time_limit: float
    diagnose: bool


def assert_map(model: Source, assignment: Assignment, **options: Unpack[Options]) -> Audit:
    """The assignment has the greatest weight. Any of several tied optima passes."""
    return _confirmed(model, {"assignment": assignment}, task="map", **options)


def assert_marginal_map(
    model: Source, assignment: Assignment, query: Queried = None, **options: Unpack[Options]
) -> Audit:
    """The assignment is best once all but `query`, by default its own variables, are summed out."""
    return _confirmed(model, {"assignment": assignment}, task="mmap", query=query, **options)


def assert_log_z(model: Source, value: float, **options: Unpack[Options]) -> Audit:
    """`value` is the natural log of the partition function."""
    return _confirmed(model, {"log_z": value}, task="pr", **options)


def assert_value(
    model: Source, value: float, task: str, *, query: Queried = None, **options: Unpack[Options]
) -> Audit:
    """`value` is the optimum of `map` or `mmap`, or ln Z for `pr`, as a natural log."""
    return _confirmed(model, {"value": value}, task=task, query=query, **options)


def assert_marginals(model: Source, marginals: MarginalTables, **options: Unpack[Options]) -> Audit:
    """There is a table for each variable, and every probability is right."""
    return _confirmed(model, {"marginals": marginals}, task="mar", **options)


def assert_bounds(
    model: Source,
    lower: float = -math.inf,
    upper: float = math.inf,
    *,
    task: str | None = None,
    query: Queried = None,
    **options: Unpack[Options],
) -> Audit:
    """The value of `task`, by default ln Z, lies between the bounds."""
    claim = {"lower": math.nan if lower is None else lower, "upper": math.nan if upper is None else upper}
    return _confirmed(model, claim, task=task, query=query, **options)


def assert_fixed_point(
    model: Source, beliefs: Any, *, evidence: Observed = None, **options: Any
) -> FixedPoint:
    """The beliefs are a fixed point of the free energy. Options are as for `certify_fixed_point`.

    The result's `radius` is proved. A failure shows it, as the distance to a fixed point that does exist.
    """
    case = _Case(model, evidence, likelihood=options.pop("likelihood", None))
    with case.checking():
        point = certify_fixed_point(case.model, beliefs, evidence=case.evidence, **options)
    if point.is_fixed_point:
        return point
    lines = [
        f"not shown to be a fixed point: {point.verdict}",
        f"consistency residual {point.consistency:.3g}, stationarity residual {point.stationarity:.3g}",
        "radius: no exact fixed point was proved nearby"
        if point.radius is None
        else f"radius {rounded(point.radius, +1, 3)}: an exact fixed point is proved to lie within it",
    ]
    if point.excluded:
        lines.append(f"{point.excluded} entries have no belief, although no zero rules them out")
    raise case.failure(*lines)


def assert_realisable(
    model: Source, beliefs: Any, *, within: str = "marginal", evidence: Observed = None, **options: Any
) -> Membership:
    """Some distribution has these marginals, or they lie `within` the `local` or the `cycle` polytope."""
    if within not in POLYTOPES:
        raise ValueError(f"within must be one of {POLYTOPES}, not {within!r}")
    case = _Case(model, evidence)
    with case.checking():
        result = membership(case.model, beliefs, evidence=case.evidence, **options)
    if getattr(result, within):
        return result
    broken = result.inequality
    if broken is None:
        reason = f"undecided: the beliefs were not shown to lie in the {within} polytope"
        if result.disputed is not None:
            reason = f"two tables disagree on the variables {result.disputed}"
        raise case.failure(reason)
    lines = [
        f"the beliefs lie outside the {broken.kind} polytope",
        f"this sum is always at least {broken.least:.9g}, but they give {broken.value:.9g}:",
    ]
    terms = [f"  {table.tolist()} on {scope}" for scope, table in dict(broken.coefficients).items()]
    if len(terms) > SHOWN_SCOPES:
        terms[SHOWN_SCOPES:] = ["  …"]
    raise case.failure(*lines, *terms)


def assert_sampler(
    model: Source,
    step: Callable[[States, np.random.Generator], Iterable[int]],
    *,
    evidence: Observed = None,
    likelihood: Likelihoods | None = None,
    reversible: bool = False,
    samples: int = 20_000,
    error_rate: float = 1e-6,
    seed: int = 0,
) -> FitCheck:
    """`step(state, rng)` moves, and leaves the model's distribution unchanged, by a test on its samples.

    A sampler of independent draws ignores `state`. A right one fails with chance `error_rate` at most.
    """
    case = _Case(model, evidence, likelihood=likelihood)
    states, target = _target(case)
    moves = []

    def counted(state: States, rng: np.random.Generator) -> States:
        outcome = tuple(map(int, step(state, rng)))
        moves.append(outcome != state)
        return outcome

    with case.checking():
        fit = markov.check_samples(
            counted, states, target, reversible=reversible, samples=samples, error_rate=error_rate, seed=seed
        )
    if not fit.passed:
        raise case.failure(f"the samples do not fit the model (p = {fit.p_value:.2g})", fit.worst)
    if not any(moves) and samples * (1 - target @ target) > MOVES_EXPECTED:
        raise case.failure(f"the sampler never moved in {samples:,} steps")
    return fit


def assert_kernel(
    model: Source,
    step: Callable[[States, Choose], Iterable[int]],
    *,
    evidence: Observed = None,
    likelihood: Likelihoods | None = None,
    reversible: bool = False,
    irreducible: bool = True,
    tolerance: float = 1e-12,
) -> MatrixCheck:
    """The exact transition matrix of `step(state, choose)` leaves the model's distribution unchanged.

    The step takes all its randomness from `choose(weights)`, which returns an index.
    """
    case = _Case(model, evidence, likelihood=likelihood)
    states, target = _target(case)
    with case.checking():
        matrix = markov.exact_matrix(lambda state, choose: tuple(map(int, step(state, choose))), states)
    check = markov.check_matrix(matrix, target, tolerance=tolerance)
    faults = []
    if not check.stationary:
        faults.append(f"one step changes the distribution by {check.stationarity_error:.3g}")
    if reversible and not check.reversible:
        faults.append(f"detailed balance fails by {check.balance_error:.3g}")
    if irreducible and not check.irreducible:
        faults.append("the chain cannot reach every possible assignment")
    if faults:
        raise case.failure(*faults)
    return check


def _target(case: _Case) -> tuple[list[States], Floats]:
    rows, scores = possible_assignments(case.model, case.evidence)
    if not len(rows):
        raise InputError("every assignment has weight zero, so there is no distribution to sample")
    weights = np.exp(scores - scores.max())
    return [*map(tuple, rows.tolist())], weights / weights.sum()


def _confirmed(model: Source, claim: dict[str, Any], **options: Any) -> Audit:
    """The audit of a claim, which passes only if that confirms it."""
    case = _Case(
        model, options.pop("evidence", None), options.pop("query", None), options.pop("likelihood", None)
    )
    with case.checking():
        result = audit(case.model, evidence=case.evidence, query=case.query, **claim, **options)
    if result.verdict is Ruling.CONFIRMED:
        return result
    lines = [f"{result.verdict}: {result.reason}", *(f"likely cause: {cause}" for cause in result.causes)]
    lines += [f"claimed {name}: {_brief(value)}" for name, value in claim.items()]
    if result.error:
        lines.append(f"a search crashed: {result.error}")
    elif result.verdict is Ruling.UNDECIDED:
        lines.append(f"that does not prove it within {result.tolerance:g}: raise time_limit or tolerance")
    elif result.assignment is not None:
        lines.append(f"best found: {_brief(result.assignment)}")
    lines.append(f"{QUANTITIES[result.task]} in {interval(result.lower, result.upper)}")
    lines.append(f"evidence: {_brief(case.evidence or 'none')}")
    case.query = result.query  # an assignment may imply it
    raise case.failure(*lines)


def _brief(value: object) -> str:
    with np.printoptions(legacy="1.25"):  # 1, not np.int64(1)
        text = " ".join(str(value).split())
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + " …"


def _described(model: Model) -> Iterator[str]:
    if model.structured or len(model.entries) + model.layout.variable_count > SHOWN_ENTRIES:
        yield repr(model)
        return
    yield f"cardinalities {model.cardinalities.tolist()}"
    for factor in range(model.layout.factor_count):
        table = model.layout.table(model.entries, factor).tolist()
        yield f"{'logs' if model.is_log else 'weights'} on {model.layout.scope(factor).tolist()}: {table}"
