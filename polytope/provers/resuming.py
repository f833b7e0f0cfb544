"""Carry on from an open proof: replay it, keep its bounds, and reopen its leaves or its slices."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import cast

import numpy as np

from messagepassing import Budget, InputError, Model, OverBudget
from messagepassing.budget import clock
from messagepassing.formats import PathLike
from messagepassing.threads import one_blas_thread
from polytope.output.serialising import plain
from polytope.proof.certificate import Certificate, lines_of
from polytope.proof.derivation import Bound, Problem, Rejected, Step, require
from polytope.proof.fields import has_digest, has_field_digest
from polytope.proof.questions import Question
from polytope.proof.replay import replay
from polytope.proof.rules.maxima import factorwise
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.proof_trees import Trace, TracedSplit, TreeNode
from polytope.provers.saving import certificate_of
from polytope.provers.scheduler import Prover, Scheduler, policy_for_components
from polytope.provers.searches import Search

RESUMED = "the resumed certificate"


class Resumption:
    """An earlier certificate. It is read and matched to the question before any kernel is compiled."""

    def __init__(
        self, source: Certificate | PathLike, model: Model, question: Question, blank: Ledger
    ) -> None:
        self._name = "the certificate" if isinstance(source, Certificate) else source
        with self._refusing(blank) as budget:
            self._certificate = (
                source if isinstance(source, Certificate) else Certificate.read(source, budget)
            )
            _require_same(self._certificate, certificate_of(model, question, blank.best()), model)

    def take_up(self, ledger: Ledger, search: Search | None, reopen: bool) -> Search | None:
        """Give the ledger all that is proved. With `reopen`, the search starts with what was left open."""
        with self._refusing(ledger) as budget, one_blas_thread:
            conclusion, trace = _replayed(self._certificate, ledger, budget)
        del self._certificate  # the ledger holds what is needed of it
        _offer(ledger, conclusion, trace)
        with suppress(OverBudget):
            if search and reopen and (unfinished := reopened(ledger, conclusion, trace)):
                return partial(_carry_on, unfinished, search)
        return search

    @contextmanager
    def _refusing(self, ledger: Ledger) -> Iterator[Budget]:
        """The ledger's budget, except that no offer stops it. A failure under it is bad input."""
        budget = Budget(ledger.budget.deadline, ledger.budget.memory, ledger.budget.threads)
        try:
            yield budget
        except (Rejected, OverBudget) as error:
            late = "the time ran out before it was replayed; give a longer limit"
            raise InputError(f"cannot resume from {self._name}: {late if budget.spent else error}") from None


def _carry_on(unfinished: Prover, search: Search, ledger: Ledger) -> None:
    with suppress(OverBudget):
        unfinished(ledger.budget)
    if not (ledger.answered or ledger.budget.spent):
        search(ledger)


def _require_same(certificate: Certificate, ours: Certificate, model: Model) -> None:
    if certificate.model != ours.model:
        is_of_model = has_field_digest(model, certificate.model) or has_digest(model, certificate.model)
        require(is_of_model, "it belongs to another model")
    theirs, asked = certificate.question, ours.question
    require(theirs.task == asked.task, f"it answers task {theirs.task}, not {asked.task}")
    require(theirs.evidence == asked.evidence, "it has other evidence")
    require(theirs.query == asked.query, "it has another query")
    stated, wanted = ({term.KEY: plain(vars(term)) for term in each.terms} for each in (theirs, asked))
    for key in sorted(stated | wanted):
        require(stated.get(key) == wanted.get(key), f"its question differs in `{key}`")
    require(certificate.model == ours.model, "it treats the shared tables otherwise; give the same memory")


def _replayed(certificate: Certificate, ledger: Ledger, budget: Budget) -> tuple[Bound, Trace]:
    """The witness goes first, so that the problems of closed leaves need not be kept."""
    problem, lines = ledger.problem.under(budget), dict(enumerate(certificate.steps, 1))
    is_maximum = problem.maximised.all() and not ledger.judge
    for number, line in lines.items():
        if is_maximum and (line.rule, line.premises) == ("fix", (0,)):
            [fixed] = replay([problem], {number: line}, [number])
            ledger.offer(factorwise(cast(Problem, fixed)), RESUMED)
    trace = Trace(ledger.cutoff if is_maximum else -math.inf if _is_sum(ledger) else math.inf)
    [conclusion] = replay([problem], lines, [len(lines)], trace)
    if not isinstance(conclusion, Bound) or conclusion.origin is not problem.origin:
        raise Rejected("its last step is not a bound on the question")
    return conclusion, trace


def _is_sum(ledger: Ledger) -> bool:
    return not ledger.problem.maximised.any()


def _offer(ledger: Ledger, best: Bound, trace: Trace) -> None:
    """The bounds within a ledger's `best` go in one by one, so that each can be dropped once it is beaten."""
    for bound in trace.premises(best) if cast(Step, best.step).rule == "meet" else [best]:
        ledger.offer(bound, RESUMED)
        if bound.interval.findings and bound.origin is ledger.problem.origin:
            ledger.offer_findings(bound, RESUMED)


def reopened(ledger: Ledger, best: Bound, trace: Trace) -> Prover | None:
    """A prover for what is unfinished in an earlier ledger's `best`, which this ledger has been offered."""
    own = trace.unwrapped([best])[::-1]  # unfinished work comes last
    if ledger.answered or not own:
        return None
    if _is_sum(ledger):
        sliced = (
            bound for bound in own if (split := trace.split_of(bound)) and split.step.rule == "condition"
        )
        return next((_slices(ledger, bound, trace) for bound in sliced), None)
    if not ledger.problem.maximised.all():
        return None
    least = min(own, key=lambda bound: bound.about(ledger.problem.origin).upper)
    split = trace.split_of(least)
    if split and split.step.rule == "components":
        return _components(ledger, least, split, trace)
    root = split.problem if split else trace.problems.get(least.step)
    if root is None or root.origin not in least.origin.lineage():
        return None
    return _tree(ledger, root.under(ledger.budget), least, trace)


def _tree(ledger: Ledger, root: Problem, bound: Bound, trace: Trace) -> Prover | None:
    """The tree, beside a rival that starts afresh, since it may have led only because time was short."""
    from polytope.provers.map.branch_and_bound import BranchAndBound, argument_bytes, proof_allowance
    from polytope.provers.map.strategies import Reopening, search_that_wrote

    lines = lines_of(cast(Step, bound.step), [cast(Step, root.step)])
    name = search_that_wrote({line.rule for line in lines}, root)
    if name is None:
        return None
    reopening = Reopening(name, ledger, root)
    allowance = argument_bytes(line.arguments for line in lines)[0] + proof_allowance(ledger.budget)
    tree = BranchAndBound(ledger, reopening.leaf(root, factorwise(root)), name, allowance)
    tree.lead()
    if item := tree.take():
        tree.graft(item, bound, trace, reopening.leaf)

    def rival(turn: Budget) -> bool:
        return tree.is_unfinished and _afresh(ledger, turn)

    return Scheduler(ledger, [(tree, 1.0), (rival, tuning.AFRESH_WEIGHT)])


def _afresh(ledger: Ledger, turn: Budget) -> bool:
    """A prover: the whole search for a maximum, from its start, for one turn."""
    from polytope.provers.map import prove_maximum

    began, allowed = clock(), turn.seconds_left
    with suppress(OverBudget):
        attempt = ledger.reporting(ledger.problem.under(turn), ledger.gap)
        if ledger.assignment is not None:
            attempt.offer_assignment(attempt.problem, ledger.assignment)
        prove_maximum(attempt)
    return not ledger.closed and clock() - began > allowed / 2  # if so, it was time that it lacked


class ThenAfresh:
    """A component's prover: what was reopened, if anything was, and then the whole search."""

    leads = False

    def __init__(self, ledger: Ledger, first: Prover | None) -> None:
        self._ledger, self._first = ledger, first

    @property
    def has_spare_work(self) -> bool:
        return getattr(self._first, "has_spare_work", False)

    def __call__(self, turn: Budget) -> bool:
        if (first := self._first) and first(turn):
            return True
        self._first = None
        return not self._ledger.closed and (first is not None or _afresh(self._ledger, turn))


def _components(ledger: Ledger, bound: Bound, split: TracedSplit, trace: Trace) -> Prover | None:
    bounds = trace.premises(bound)
    parts = [trace.components[each.origin.nearest_part()[0]].under(ledger.budget) for each in bounds]
    sizes = np.array([each.layout.variable_count for each in parts])
    if split.problem is None or not sizes.all():
        return None
    pieces = ledger.split(split.problem.under(ledger.budget), split.step.arguments["labels"], parts)
    for piece, each in zip(pieces, bounds, strict=True):
        _offer(piece, each, trace)
    provers = [
        (ThenAfresh(piece, reopened(piece, each, trace)), np.sqrt(size))
        for piece, each, size in zip(pieces, bounds, sizes, strict=True)
        if not piece.closed
    ]
    return Scheduler(ledger, provers, policy_for_components(sizes, ledger.budget.threads))


def _slices(ledger: Ledger, bound: Bound, trace: Trace) -> Prover | None:
    root, whole = TreeNode(bound), cast(TracedSplit, trace.split_of(bound)).problem
    leaves = list(trace.regrow(root, bound))
    if whole is None:
        return None
    ledger.hold(root, bound)
    return partial(_finish_sum, ledger, root, whole, leaves, trace)


def _finish_sum(
    ledger: Ledger, root: TreeNode, whole: Problem, leaves: list[TreeNode], trace: Trace, turn: Budget
) -> bool:
    """Sum the slices that have only a rough bound, along the tree of a finished one where that fits."""
    from polytope.provers.partition.contraction import Planner, Slice, seconds_for_sums, sum_slices
    from polytope.provers.partition.exact import EXACT

    steps, marginals = [cast(Step, node.bound.step) for node in leaves], ledger.wants_marginals
    trees = {
        len(each.arguments["left"]): each.arguments for each in map(_unmet, steps) if each.rule == "contract"
    }
    rough = [
        (node, trace.problems[step])
        for node, step in zip(leaves, steps, strict=True)
        if step.rule == "factorwise" and step in trace.problems
    ]
    slices = []
    for node, problem in rough:
        planner = Planner(problem.graph, marginals)
        if known := trees.get(problem.layout.factor_count):
            planner.start_from(known["left"], known["right"], turn)
        if planner.tree is None or planner.tree.seconds * len(rough) > seconds_for_sums(whole, turn):
            planner.search(turn.fraction(1 / len(rough)))
        if planner.tree is None:
            return False
        slices.append(Slice(node, problem, planner.tree))
    if slices:
        ledger.offer(sum_slices(root, whole.under(turn), slices, marginals, ledger), EXACT)
    return False


def _unmet(step: Step) -> Step:
    """A worker's sum comes within a `meet`."""
    return step.premises[-1] if step.rule == "meet" else step
