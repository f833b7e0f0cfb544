"""The steps that tests of proofs share: posing a question, writing a certificate, and checking it."""

import math

from messagepassing import Budget, generators
from polytope.output.serialising import plain
from polytope.proof import replay
from polytope.proof.certificate import Certificate, Line
from polytope.proof.checking import certify, check
from polytope.proof.derivation import Interval, Rejected
from polytope.proof.questions import Question
from polytope.proof.verdict import conclude, pose
from polytope.provers.ledger import Ledger


def posed(model, task="map", query=None, budget=None):
    return pose(model, Question(task, (), None if query is None else tuple(query)), budget or Budget())


def posed_relaxation(model, term):
    return pose(model, Question(term.TASKS[term.name], terms=(term,)), Budget())


def certificate_of(model, question, bound):
    """It claims what the bound proves."""
    return certify(model, conclude(model, question, bound.interval), bound)


def map_ledger(model, seconds=60, memory=None):
    return Ledger(posed(model, budget=Budget.of(seconds, memory, 1)))


def replayed_maximum(model, ledger):
    """The checker's verdict on the ledger's proof, which must have the ledger's bounds."""
    verdict = conclude(model, Question("map"), ledger.interval)
    checked = check(model, certify(model, verdict, ledger.best()))
    assert (checked.lower, checked.upper) == (verdict.lower, verdict.upper)
    return checked


def rechecked(model, certificate):
    """The verdict on a certificate that was written and read again."""
    return check(model, Certificate.from_bytes(certificate.to_bytes()))


def verdict_or_failure(model, certificate, **options):
    """In a form that can be compared."""
    try:
        return plain(check(model, certificate, **options))
    except Rejected as error:
        return str(error)


def ceiling_of(narrowed):
    """The most that an assignment with a dropped state can score."""
    return narrowed.origin.lift(Interval(upper=-math.inf)).upper


def replay_stand_ins(*stand_ins, memory=10**6):
    """Replay on two threads a step for each function, all from one small problem."""
    problem = posed(generators.grid(2), budget=Budget(memory=memory, threads=2))
    steps = dict(enumerate(stand_ins, 1))
    lines = dict.fromkeys(steps, Line("factorwise", (0,), {}))
    return replay.replay([problem], lines, list(steps), stand_ins=steps)
