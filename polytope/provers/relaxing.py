"""`relax`: solve a convex relaxation, and have the checker turn its duals into a bound."""

import math
import time
from dataclasses import dataclass, field, replace

import numpy as np

from messagepassing import Budget, Evidence, FactorGraph, InputError, Model, OverBudget, Settings
from messagepassing.arrays import Floats, Ints
from messagepassing.cycles import ProjectionGraph
from messagepassing.cycles.projection import MAX_LINKS
from messagepassing.cycles.separation import NEARBY, UNLIMITED
from messagepassing.display import Displayed
from messagepassing.formats import PathLike, as_evidence, as_model, require_distinct, require_writable
from messagepassing.formats.files import write_nothing
from messagepassing.maxproduct.methods import primal_dual
from messagepassing.regions import RegionGraph, RegionSpec, bethe, greedy_cover, region_graph
from messagepassing.regions.specs import DEFAULT_REGIONS
from messagepassing.sumproduct.gbp import double_loop
from messagepassing.sumproduct.trw import TrwDual
from messagepassing.tables import finite, slacks
from messagepassing.threads import finishes, in_background, one_blas_thread
from polytope import programs
from polytope.programs import ProgramSolution, Termination
from polytope.programs.room import require_room
from polytope.programs.solutions import SMALLEST_BELIEF
from polytope.proof.certificate import Certificate
from polytope.proof.checking import certify
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.entropy import sum_all
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.shifts import add_factors, propagate, shift
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import conclude, pose
from polytope.provers import partition, tuning
from polytope.provers.solving import DEFAULT_TIME_LIMIT, ask
from polytope.provers.tree_reweighting import mixture_bound, with_multipliers

TASKS = {"local": "map", "cycle": "map", "marginal": "map", "trw": "pr", "trw-cycle": "pr", "region": "pr"}
UNTIL_STABLE = 2**30  # rounds or iterations

NOT_SOLVED = ProgramSolution(Termination.UNFINISHED, rounds=0)
Result = tuple[ProgramSolution, Bound | None, RegionGraph]


@dataclass(frozen=True, eq=False)
class Relaxation(Displayed):
    """A relaxation of the MAP value (task `map`) or of ln Z (task `pr`)."""

    relaxation: str
    task: str
    evidence: tuple[tuple[int, int], ...]  # (variable, state), in ascending order
    status: Termination
    value: float | None  # the program's optimum, an estimate; where unfinished, the last one reached
    upper: float | None  # proved by the checker; None where no rule proves a bound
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

    @property
    def finished(self) -> bool:
        return self.status.finished


def relax(
    model: Model | PathLike,
    relaxation: str = "local",
    *,
    evidence: Evidence | PathLike | None = None,
    regions: RegionSpec | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    memory: int | str | None = None,
    certificate: PathLike | None = None,
) -> Relaxation:
    """Solve `local`, `cycle` or `marginal` for MAP, or `trw`, `trw-cycle` or `region` for ln Z."""
    name = relaxation.lower()
    if name not in TASKS:
        raise InputError(f"there is no relaxation {relaxation!r}; choose from {', '.join(TASKS)}")
    if regions is not None and name != "region":
        raise InputError(f"regions go with the relaxation `region`, not with `{name}`")
    require_distinct([model, evidence, regions], [certificate])
    if certificate:
        require_writable(certificate)
    model = as_model(model)
    started = time.perf_counter()
    question = ask(model, TASKS[name], evidence)
    budget = Budget.of(time_limit, memory)
    root = pose(model, question, Budget(memory=budget.memory))
    interrupted = False
    with one_blas_thread:  # as in `check`: the order of BLAS's sums depends on its threads
        solving = in_background(lambda: _solved(name, root, regions or DEFAULT_REGIONS, budget))
        try:
            finishes(solving, lambda: False)
        except KeyboardInterrupt:  # it ends as at the time limit, with the bound so far
            interrupted = True
            budget.stop()
            finishes(solving, lambda: False)
    try:
        solution, bound, built = solving.result()
    except OverBudget as error:
        if not budget.spent:
            raise InputError(f"the model is too large for the relaxation `{name}`: {error}") from None
        solution, built = NOT_SOLVED, bethe(root.graph)
        bound = None if name == "region" else factorwise(root)

    upper = proof = marginals = beliefs = None
    if bound is not None:
        bound = meet(root, bound)
        verdict = conclude(model, question, bound.interval)
        upper, proof = verdict.upper, certify(model, verdict, bound)
    if certificate and proof:
        proof.write(certificate)
    elif certificate:
        write_nothing(certificate, "this relaxation proved no bound")
    if solution.beliefs is not None:
        beliefs = built.factor_beliefs(solution.beliefs)
        way_back = FactorGraph.of(model, as_evidence(model, question.evidence))[1]
        marginals = model.layout.per_variable(way_back.marginals(beliefs[: root.layout.state_count]))
    binding = solution.cuts.binding(tuning.RELAX_LEAST_MULTIPLIER).cycles
    cycles = tuple(tuple(cycle.tolist()) for cycle in ProjectionGraph(root.layout).variables_round(binding))
    return Relaxation(
        relaxation=name,
        task=question.task,
        evidence=question.evidence,
        status=solution.status,
        value=solution.value,
        upper=upper,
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
    )


def _solved(name: str, root: Problem, spec: RegionSpec, budget: Budget) -> Result:
    problem = propagate(root, UNTIL_STABLE)
    if TASKS[name] == "map":
        program = getattr(programs, f"{name}_program")(problem.graph, budget=budget)
        solution, bound, regions = _linear(problem, program, budget)
    elif name == "region":
        solution, bound, regions = _regional(problem, spec, budget)
    else:
        solution, bound, regions = _reweighted(problem, name == "trw-cycle", budget)
    if solution.status is Termination.INFEASIBLE:  # then no assignment is possible, and Z = 0
        bound = partition.exact_sum(sum_all(problem), budget=budget)
    return solution, bound, regions


def _linear(problem: Problem, program: programs.Program, budget: Budget) -> Result:
    regions = program.regions
    solution = program.solve(budget.fraction(tuning.RELAX_SOLVING_SHARE))
    if solution.status is Termination.INFEASIBLE:
        return solution, None, regions
    if solution.beliefs is None:
        # Message passing gives duals of the local relaxation, and so a bound, in the time that is left.
        settings = Settings(budget=budget.fraction(1 / 2))
        messages = primal_dual(problem.graph, settings).messages
        assert messages is not None
        return solution, factorwise(shift(problem, *problem.graph.arcs, messages)), regions
    problem, factors = _onto(regions, with_multipliers(problem, solution.cuts))
    parents, children, messages = program.consistency.shift(solution.duals["consistency"])
    return solution, factorwise(shift(problem, factors[parents], factors[children], messages)), regions


def _onto(regions: RegionGraph, problem: Problem) -> tuple[Problem, Ints]:
    """The problem with its tables moved into regions and its zeros spread, and the factor of each region."""
    layout, count = regions.layout, problem.layout.factor_count
    if layout is problem.layout:
        return problem, np.arange(count)
    wide = layout.arities > 1
    theta = problem.graph.theta
    moved = finite(theta) - tuning.RELAX_UNMOVED_SHARE * finite(-slacks(problem.layout, theta))
    added = layout.only(np.flatnonzero(wide))
    factors = np.where(wide, count + np.cumsum(wide) - 1, layout.scope_variables[layout.scope_offsets[:-1]])
    homes, own = factors[regions.homes], np.arange(count)
    problem = shift(add_factors(problem, added.arities, added.scope_variables), homes, own, -moved)
    arcs = np.append(homes, factors[regions.parents]), np.append(own, factors[regions.children])
    return propagate(problem, UNTIL_STABLE, *arcs), factors


def _reweighted(problem: Problem, all_cycles: bool, budget: Budget) -> Result:
    """Descend on the dual, solve the program from its inequalities, and polish the program's duals."""
    solving = budget.fraction(tuning.RELAX_SOLVING_SHARE)
    head_start = budget.fraction(tuning.RELAX_HEAD_START_SHARE)
    forests = greedy_cover(problem.graph)
    regions = bethe(problem.graph, forests.appearance)
    require_room(regions, budget)
    if not len(regions.parents) or factorwise(problem).upper == -math.inf:
        solution = programs.free_energy_program(regions, budget=budget).solve(solving)
        return solution, factorwise(problem), regions
    dual = TrwDual(problem.graph, problem.maximised, forests)
    if all_cycles and dual.projection.link_count <= MAX_LINKS:
        _gather_cycles(dual, head_start)
    dual.minimise(tuning.RELAX_POLISHING_ITERATIONS, head_start)
    try:
        split = programs.split_entropy(regions, solving)
        program = replace(programs.free_energy_program(regions, split, budget=solving), all_cycles=all_cycles)
        solution = program.solve(solving, dual.cuts.cycles)
    except OverBudget:
        if not solving.spent:
            raise
        solution = NOT_SOLVED
    if solution.status is Termination.INFEASIBLE:
        return solution, None, regions
    if solution.finished and solution.beliefs is not None:
        dual.cuts = solution.cuts
        dual.messages = _messages(program, split.conditional, solution.beliefs, solution.duals["consistency"])
    iterations = tuning.RELAX_POLISHING_ITERATIONS if solution.finished else UNTIL_STABLE
    dual.minimise(iterations, budget.fraction(1 / 2))
    return solution, mixture_bound(problem, dual), regions


def _gather_cycles(dual: TrwDual, budget: Budget) -> None:
    """Find most of the inequalities on the dual, where a round costs far less than a conic program."""
    for violation in tuning.RELAX_VIOLATIONS:
        if dual.minimise(tuning.RELAX_POLISHING_ITERATIONS, budget) == -math.inf or budget.spent:
            return
        dual.separate(NEARBY, violation, budget, tuning.RELAX_SPARE_SLACK)
        dual.separate(UNLIMITED, violation, budget, tuning.RELAX_SPARE_SLACK)


def _messages(program: programs.Program, conditional: Floats, beliefs: Floats, duals: Floats) -> Floats:
    """Messages that give every forest the optimum's marginals, from the duals y of consistency.

    At the optimum θ_f − Σ_v (y_fv + (ρ_f − c_fv) ln b_v) = ρ_f ln(b_f / Π_v b_v) up to a constant,
    where c weighs the `conditional` entropies.
    """
    regions, layout = program.regions, program.regions.layout
    logs = np.log(np.maximum(beliefs[layout.entries_of(regions.children)], SMALLEST_BELIEF))
    weights = regions.counting[regions.parents] - conditional
    return program.consistency.shift(duals)[2] + np.repeat(weights, layout.sizes[regions.children]) * logs


def _regional(problem: Problem, spec: RegionSpec, budget: Budget) -> Result:
    """Concavity proves no bound. But the free energy of a junction tree is ln Z, which elimination bounds."""
    regions = region_graph(problem.graph, spec, budget)
    require_room(regions, budget)
    split = programs.split_entropy(regions, budget)
    start = None
    if not split.concave:
        settings = Settings(budget=budget.fraction(1 / 3))
        start = double_loop(problem.graph, settings, regions=regions).region_beliefs
    solution = programs.maximise_free_energy(regions, split, start, budget=budget)
    exact = solution.beliefs is not None and not regions.reweighted and programs.is_acyclic(regions)
    return solution, partition.exact_sum(problem, budget=budget) if exact else None, regions
