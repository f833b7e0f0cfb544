"""`relax`: solve a convex relaxation, and have the checker turn its duals into a bound."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from messagepassing import Budget, Evidence, FactorGraph, InputError, Model, OverBudget
from messagepassing.arrays import Floats
from messagepassing.cycles import ProjectionGraph
from messagepassing.display import Displayed, question_rows, table, time_row
from messagepassing.formats import PathLike, as_evidence, require_distinct, require_writable
from messagepassing.formats.files import write_nothing
from messagepassing.likelihoods import Likelihoods, likelihood_of, weighted
from messagepassing.regions import RegionGraph, RegionSpec, bethe
from messagepassing.threads import finishes, in_background, one_blas_thread
from polytope.output.wording import QUANTITIES, rounded
from polytope.programs import Termination
from polytope.proof.certificate import Certificate
from polytope.proof.checking import certify
from polytope.proof.derivation import Bound, Problem, Rejected
from polytope.proof.questions import OPTIONAL, Question
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.optima import optimum_from_dual
from polytope.proof.rules.relaxed import Optimum, Relaxed, RelaxedVerdict, full_name
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import conclude, pose, tolerance
from polytope.provers import tuning
from polytope.provers.relaxations.linear import exact_refutation
from polytope.provers.relaxations.outcomes import NOT_SOLVED, Request, SolvedProgram
from polytope.provers.relaxations.table import RELAXERS, requested
from polytope.provers.solving import DEFAULT_TIME_LIMIT, ask

FRACTIONAL = 1e-6  # how far below 1 the largest pseudo-marginal must be


@dataclass(frozen=True, eq=False)
class Relaxation(Displayed):
    """A relaxation of the MAP value (task `map`) or of ln Z (task `pr`)."""

    relaxation: str
    definition: str  # what the name leaves open, in words
    task: str
    evidence: tuple[tuple[int, int], ...]  # (variable, state), in ascending order
    status: Termination
    value: float | None  # the program's optimum, an estimate; where unfinished, the last one reached
    upper: float | None  # proved by the checker; None where no rule proves a bound
    optimum: Optimum  # proved: the relaxation's own optimum is in [lower, upper]
    marginals: tuple[Floats, ...] | None  # the optimal pseudo-marginals
    inequalities: int  # the number of cycle inequalities with a positive multiplier
    rounds: int
    seconds: float
    interrupted: bool
    cycles: tuple[tuple[int, ...], ...] = field(repr=False, metadata={"json": False})  # their variables
    factor_beliefs: Floats | None = field(repr=False, metadata={"json": False})  # as in `Beliefs`
    regions: RegionGraph = field(repr=False, metadata={"json": False})  # those of the program
    region_beliefs: Floats | None = field(repr=False, metadata={"json": False})  # for ln Z only
    certificate: Certificate | None = field(repr=False, metadata={"json": False})
    model: Model = field(repr=False, metadata={"json": False})
    likelihood: dict[int, Floats] | None = field(default=None, metadata=OPTIONAL)

    @property
    def finished(self) -> bool:
        return self.status.finished

    def lines(self) -> Iterator[str]:
        if self.status == "infeasible":
            cause = "no beliefs fit the model's zeros"
            yield f"infeasible: {cause}, so every assignment has weight zero ({self._how_far_checked()})"
        elif self.upper is not None:
            yield f"{self.status}: {QUANTITIES[self.task]} ≤ {rounded(self.upper, +1)}"
        elif self.relaxation == "region":
            yield f"{self.status}: no bound on ln Z follows from this free energy"
        else:
            yield f"{self.status}: no bound"
        rows = [
            ("relaxation", full_name(self.relaxation, self.definition)),
            *question_rows(self.model, self.evidence),
            ("optimum", self.optimum.text()),
        ]
        if self.marginals is not None:
            meaning = "an estimate" if self.finished else "the last reached, not the optimum"
            rows.append(("value", f"{self.value:.10g} ({meaning})"))
        if self.marginals is not None and self.task == "map":
            fractional = sum(bool(marginal.max() < 1 - FRACTIONAL) for marginal in self.marginals)
            rows.append(("fractional", f"{fractional:,} of {len(self.marginals):,} variables"))
        if "cycle" in self.relaxation:
            rows.append(("inequalities", f"{self.inequalities:,}"))
        if self.rounds > 1:
            rows.append(("programs solved", f"{self.rounds:,}"))
        yield from table([*rows, time_row(self.seconds, self.interrupted)])

    def _how_far_checked(self) -> str:
        if self.optimum.upper == -math.inf:
            return "checked"
        return "only the latter is checked" if self.upper == -math.inf else "not checked"


def relax(
    model: Model | PathLike,
    relaxation: str = "local",
    *,
    evidence: Evidence | PathLike | None = None,
    likelihood: Likelihoods | None = None,
    regions: RegionSpec | None = None,
    connected: bool = False,
    time_limit: float = DEFAULT_TIME_LIMIT,
    memory: int | str | None = None,
    certificate: PathLike | None = None,
) -> Relaxation:
    """Solve a relaxation of MAP or of ln Z, and prove an interval on its optimum.

    `regions` go with `region`. With `connected`, `sherali-adams:K` takes only connected sets of variables.
    """
    request = requested(relaxation, regions, connected)
    require_distinct([model, evidence, regions], [certificate])
    if certificate:
        require_writable(certificate)
    model = weighted(model, likelihood)
    started = time.perf_counter()
    question = ask(model, RELAXERS[request.name].task, evidence)
    budget = Budget.of(time_limit, memory)
    interrupted = False
    with one_blas_thread:  # as in `check`: the order of BLAS's sums depends on its threads
        solving = in_background(lambda: _proved(model, question, request, budget))
        try:
            finishes(solving, lambda: False)
        except KeyboardInterrupt:  # it ends as at the time limit, with the bound so far
            interrupted = True
            budget.stop()
            finishes(solving, lambda: False)
    root, outcome, bounds = solving.result()
    solution, built = outcome.solution, outcome.regions

    upper = proof = marginals = beliefs = None
    optimum = Optimum()
    if bounds:
        bound = meet(root, *bounds)
        verdict = conclude(model, replace(question, terms=root.terms), bound.interval)
        upper = verdict.upper if verdict.upper < math.inf else None
        proof = certify(model, verdict, bound)
        if isinstance(verdict, RelaxedVerdict):
            optimum = verdict.optimum
    if certificate and proof:
        proof.write(certificate)
    elif certificate:
        write_nothing(certificate, "this relaxation proved no bound")
    if solution.beliefs is not None:
        beliefs = built.factor_beliefs(solution.beliefs)[: root.layout.entry_count]
        observed = as_evidence(model, question.evidence)
        _, way_back = FactorGraph.of(model, observed, summing=question.task == "pr")
        marginals = model.layout.per_variable(way_back.marginals(beliefs[: root.layout.state_count]))
    binding = solution.cuts.binding(tuning.RELAX_LEAST_MULTIPLIER).cycles
    walks = ProjectionGraph(built.graph.layout).variables_round(binding)
    cycles = tuple(tuple(walk[walk < len(model.cardinalities)].tolist()) for walk in walks)  # no helpers
    return Relaxation(
        relaxation=request.title,
        definition="".join(term.definition(model) for term in root.terms if isinstance(term, Relaxed)),
        task=question.task,
        evidence=question.evidence,
        status=Termination.OPTIMAL if _is_confirmed(solution.value, optimum) else solution.status,
        value=solution.value,
        upper=upper,
        optimum=optimum,
        marginals=marginals,
        inequalities=len(cycles),
        rounds=solution.rounds,
        seconds=time.perf_counter() - started,
        interrupted=interrupted,
        cycles=cycles,
        factor_beliefs=beliefs,
        regions=built,
        region_beliefs=solution.beliefs if question.task == "pr" else None,
        certificate=proof,
        model=model,
        likelihood=likelihood_of(model),
    )


def _is_confirmed(value: float | None, optimum: Optimum) -> bool:
    """Whether the value is proved optimal, even if its solver had not met its own tolerances."""
    if value is None or optimum.lower is None or optimum.upper is None or not math.isfinite(value):
        return False
    return max(value, optimum.upper) - min(value, optimum.lower) <= tolerance(optimum.upper, None)


def _proved(
    model: Model, question: Question, request: Request, budget: Budget
) -> tuple[Problem, SolvedProgram, list[Bound]]:
    """The problem posed with the relaxation's term, the solved program, and all that was proved in time."""
    untimed = Budget(memory=budget.memory)
    root = pose(model, question, untimed)
    try:
        term = RELAXERS[request.name].term(request, root, budget)
        root = pose(model, question.with_terms(term), untimed)
        outcome = RELAXERS[request.name].solve(request, root, budget)
    except OverBudget as error:
        if not budget.spent:
            raise InputError(
                f"the model is too large for the relaxation `{request.title}`: {error}"
            ) from None
        bounds = [] if request.name == "region" else [factorwise(root)]
        with suppress(Rejected):  # the tables' maxima bound the optimum too, if it is over a polytope
            bounds += [optimum_from_dual(root, bound) for bound in bounds]
        return root, SolvedProgram(NOT_SOLVED, None, bethe(root.graph)), bounds
    bounds = [outcome.bound] if outcome.bound else []
    with suppress(OverBudget):
        for bound in outcome.prove(budget):
            bounds.append(bound)
    if outcome.solution.status is Termination.INFEASIBLE and meet(root, *bounds).upper > -math.inf:
        with suppress(OverBudget):
            if refuted := exact_refutation(root, budget):
                bounds.append(refuted)
    return root, outcome, bounds
